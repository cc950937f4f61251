"""Brings cgroups to their goals and reads them back. It works alone where NRI is off."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable, Iterable
from time import monotonic
from typing import NamedTuple

from numafit.agent.enforcer import Enforcer
from numafit.agent.plugin import RuntimePlugin
from numafit.host.cgroups import Cgroups, PodCgroup, Scan
from numafit.host.setting import UNLIMITED, Setting
from numafit.model.cpuset import format_list

log = logging.getLogger(__name__)

STRIKES, STRIKE_SECONDS = 5, 120.0  # one cpuset undone this often within this time has another writer
_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 60.0


class Failure(NamedTuple):
    pod: str
    message: str
    goal: Setting
    pause: float
    retry_at: float


class _Job(NamedTuple):
    uid: str
    key: str
    pod: PodCgroup
    path: str
    goal: Setting


class Reconciler:
    """Cgroups are read and written in a thread: moving a container's memory can take longer than NRI waits."""

    def __init__(self, cgroups: Cgroups, enforcer: Enforcer, plugin: RuntimePlugin) -> None:
        self.failures: dict[str, Failure] = {}
        self._cgroups, self._enforcer, self._plugin = cgroups, enforcer, plugin
        self._confirmed: dict[str, Setting] = {}
        self._strikes: dict[str, deque[float]] = {}

    async def sweep(self, scan: Scan) -> None:
        """Stops early if the goals change meanwhile, which also asks for the next sweep."""
        enforcer = self._enforcer
        revision = enforcer.revision
        jobs = self._jobs(scan)
        readings = await asyncio.to_thread(lambda: [self._attempt(job, self._read) for job in jobs])
        if enforcer.revision != revision:
            return
        changes = [
            (job, change)
            for job, now in zip(jobs, readings, strict=True)
            if job.goal == enforcer.goal(job.uid, job.key) and (change := self._judge(job, now))
        ]
        enforcer.save()
        # Neighbours leave before the owner arrives.
        for job, change in sorted(changes, key=lambda pair: self._turn(pair[0])):
            if enforcer.revision != revision:
                break
            await self._apply(job, change)
        if enforcer.revision == revision:
            enforcer.confirm({failure.pod for failure in self.failures.values()})
        enforcer.save()

    def _turn(self, job: _Job) -> tuple[bool, bool]:
        return self._enforcer.placed(job.uid, job.key), job.goal.quota == UNLIMITED

    def _jobs(self, scan: Scan) -> list[_Job]:
        everything = [
            _Job(uid, key, pod, path, self._enforcer.goal(uid, key))
            for uid, pod in scan.pods.items()
            for key, path in (*pod.containers.items(), (uid, pod.path))
        ]
        goals = {job.key: job.goal for job in everything}
        self._forget_the_gone(scan, goals)
        now = monotonic()
        waiting = {key for key, failure in self.failures.items() if now < failure.retry_at}
        return [job for job in everything if job.goal and job.key not in waiting]

    def _forget_the_gone(self, scan: Scan, goals: dict[str, Setting]) -> None:
        state, plugin = self._enforcer.state, self._plugin
        for key, record in list(state.records.items()):
            # The runtime creates a container some time before its cgroup.
            expected = key in plugin.containers or (record.nri and not plugin.connected and record.pod in scan.pods)
            if not (goals.get(key, expected) or (key in goals and self._enforcer.contested)):
                del state.records[key]
        self.failures = {key: failure for key, failure in self.failures.items() if failure.goal == goals.get(key)}
        self._confirmed = {key: goal for key, goal in self._confirmed.items() if goal == goals.get(key)}
        self._strikes = {key: times for key, times in self._strikes.items() if key in self._confirmed}

    def _judge(self, job: _Job, now: Setting | str | None) -> Setting | None:
        if not isinstance(now, Setting):
            self._fail(job, now)
            return None
        enforcer = self._enforcer
        change = enforcer.plan(job.uid, job.key, job.goal, now)
        enforcer.note_pinned(job.uid, job.key, late=change.cpus is not None)
        if not change:
            self._succeed(job)
        elif job.key in self._confirmed and (change.cpus or change.mems):
            self._strike(job, now)
        return change

    def _strike(self, job: _Job, now: Setting) -> None:
        live = self._plugin.containers.get(job.key)
        if live and (live.held.cpus, live.held.mems) == (now.cpus or live.held.cpus, now.mems or live.held.mems):
            return  # an earlier value of our own, which the runtime applied late or again
        times = self._strikes.setdefault(job.key, deque(maxlen=STRIKES))
        times.append(monotonic())
        if len(times) == STRIKES and times[-1] - times[0] < STRIKE_SECONDS and self._enforcer.enforcing:
            self._enforcer.give_way(f"another program keeps changing {job.path}, last to {_describe(now)}")

    async def _apply(self, job: _Job, change: Setting) -> None:
        def write(job: _Job) -> Setting:
            self._cgroups.write(job.pod, job.path, change)
            return self._read(job)

        now = await asyncio.to_thread(self._attempt, job, write)
        if not isinstance(now, Setting):
            self._fail(job, now)
        elif missed := change.unlike(now):
            self._fail(job, f"it has {_describe(now.only(missed))} after {_describe(missed)} was written")
        else:
            # systemd puts a pod's own quota back whenever one of its containers starts, which is no news.
            if job.key in self._confirmed and job.key != job.uid:
                self._enforcer.metrics.drift.inc()
                log.info("repaired drift", extra={"cgroup": job.path, "restored": _describe(change)})
            self._succeed(job)

    def _read(self, job: _Job) -> Setting:
        return self._cgroups.read(job.path, job.goal)

    def _attempt(self, job: _Job, action: Callable[[_Job], Setting]) -> Setting | str | None:
        """The result, the cause of a failure, or None if the cgroup has gone."""
        try:
            return action(job)
        except OSError as error:
            return error.strerror if self._cgroups.exists(job.path) else None

    def _succeed(self, job: _Job) -> None:
        self.failures.pop(job.key, None)
        self._confirmed[job.key] = job.goal
        if job.goal.idle is not None:
            self._enforcer.note_idle(job.uid, job.goal.idle)
        records = self._enforcer.state.records
        if job.key in records and not self._enforcer.wanted(job.uid, job.key):
            records[job.key].pinned = False
            if not (records[job.key].nri and self._plugin.behind(job.key, job.goal)):
                del records[job.key]

    def _fail(self, job: _Job, cause: str | None) -> None:
        self._confirmed.pop(job.key, None)
        if job.goal.idle:
            self._enforcer.note_idle(job.uid, False)
        if cause is None:
            return
        last = self.failures.get(job.key)
        pause = min(2 * last.pause, _LONGEST_PAUSE) if last else _FIRST_PAUSE
        message = f"cannot set cgroup {job.path}: {cause}"
        self.failures[job.key] = Failure(job.uid, message, job.goal, pause, monotonic() + pause)
        self._enforcer.metrics.write_errors.inc()
        if last is None:
            log.warning("cannot set a cgroup", extra={"cgroup": job.path, "cause": cause})


def _describe(setting: Setting) -> str:
    parts: Iterable[tuple[str, int | None, Callable[[int], str]]] = (
        ("CPUs", setting.cpus, format_list),
        ("memory cells", setting.mems, format_list),
        ("quota", setting.quota, str),
        ("idle priority", setting.idle, str),
    )
    return ", ".join(f"{name} {show(value)}" for name, value, show in parts if value is not None)
