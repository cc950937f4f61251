"""How much of the pinned CPUs' time goes unused, and how much of it borrowers take."""

import asyncio
from collections.abc import Iterable, Mapping
from time import monotonic
from typing import NamedTuple

from numafit.agent.audit.counters import cpu_totals
from numafit.agent.controller import Controller
from numafit.agent.metrics import CpuTime
from numafit.agent.report import active_pods
from numafit.agent.survey import View
from numafit.host.usage import CpuTicks, cpu_ticks
from numafit.model.cpuset import CpuSet, ids_of, union

WINDOW = 60.0  # seconds, and so the least time between two reports that the measure causes
_LEAST_STEP, _STEPS_IN_A_NODE = 500, 16  # millicores


class _Reading(NamedTuple):
    cpus: Mapping[int, CpuTicks]
    used: Mapping[str, float]  # CPU seconds, by cgroup
    time: float = 0


class IdleMeter:
    def __init__(self, controller: Controller) -> None:
        self.totals: dict[str, CpuTime] = {}  # by UID, since the agent started
        self._controller = controller
        self._last = _Reading({}, {})
        self._since, self._spare_seconds = monotonic(), 0.0
        self._spare: int | None = None
        self._lock = asyncio.Lock()

    async def spare(self, view: View) -> int | None:
        """The millicores that borrowers had or could have had. None where no pod lends or borrows."""
        if (elapsed := monotonic() - self._since) >= WINDOW:
            whole = bool(self._last.cpus)
            await self.sample(view)
            measured, self._since, self._spare_seconds = self._spare_seconds / elapsed * 1000, monotonic(), 0.0
            step = max(_LEAST_STEP, self._controller.enforcer.machine.cpus.bit_count() * 1000 // _STEPS_IN_A_NODE)
            terms = (claim.placement.terms for claim in self._controller.enforcer.allotment.granted.values())
            if not (whole and any(each.lends or each.borrows for each in terms)):
                self._spare = None
            elif self._spare is None or abs(measured - self._spare) >= step:  # so that noise causes no write
                self._spare = round(measured / step) * step
        elif not self._last.cpus:
            await self.sample(view)
        return self._spare

    async def sample(self, view: View) -> None:
        """Add the time since the last call to the totals."""
        enforcer = self._controller.enforcer
        tenants, granted = enforcer.state.tenants, enforcer.allotment.granted if enforcer.enforcing else {}
        owned: dict[str, CpuSet] = {}
        lenders: dict[str, list[str]] = {}  # the cgroups of their exclusive containers
        borrowers: dict[str, str] = {}
        for uid in active_pods(view, tenants) & view.scan.pods.keys() & tenants.keys():
            pod, claim = view.scan.pods[uid], granted.get(uid)
            held = claim.placement.containers if claim else view.checkpoints.pods.get(uid, ())
            own = {entry.name: entry.cpus for entry in held if entry.exclusive and not entry.init}
            if own:
                owned[uid] = union(own.values())
            if claim and claim.placement.terms.lends:
                lenders[uid] = [path for id_, path in pod.containers.items() if tenants[uid].names.get(id_) in own]
            if claim and claim.placement.terms.borrows:
                borrowers[uid] = pod.path
        paths = [*borrowers.values(), *(path for each in lenders.values() for path in each)]
        async with self._lock:
            last, now = self._last, await asyncio.to_thread(self._read, paths)
            self._last = now

        def ticks(cpus: CpuSet) -> CpuTicks:
            pairs = [(last.cpus[cpu], now.cpus[cpu]) for cpu in ids_of(cpus) if cpu in last.cpus and cpu in now.cpus]
            return CpuTicks(max(0, sum(b.idle - a.idle for a, b in pairs)), sum(b.lost - a.lost for a, b in pairs))

        def used(groups: Iterable[str]) -> float:
            return sum(
                max(0, now.used[path] - last.used.get(path, 0)) for path in groups if last.cpus and path in now.used
            )

        borrowed = used(borrowers.values())
        self._spare_seconds += ticks(enforcer.allotment.borrowable).idle + borrowed
        before, self.totals = self.totals, {}
        for uid in owned.keys() | borrowers.keys():
            total, spent = before.get(uid, CpuTime()), ticks(owned.get(uid, 0))
            if uid in before:
                # cgroup v2 does not count time by CPU, so what ran there beside the owner is taken to be borrowers.
                busy = (now.time - last.time) * owned.get(uid, 0).bit_count() - sum(spent)
                lent = min(borrowed, max(0, busy - used(lenders[uid]))) if uid in lenders else 0
                took = used([borrowers[uid]]) if uid in borrowers else 0
                total = CpuTime(total.idle + spent.idle, total.lent + lent, total.borrowed + took)
            self.totals[uid] = total

    def _read(self, paths: Iterable[str]) -> _Reading:
        totals = {path: cpu_totals(self._controller.survey.cgroups, path) for path in paths}
        used = {path: each.seconds for path, each in totals.items() if each and each.seconds is not None}
        return _Reading(cpu_ticks(self._controller.paths.procfs), used, monotonic())
