"""The answers to the container runtime. None of them waits for the API server."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec import Struct

from numafit.agent.enforcer import Enforcer
from numafit.agent.tenants import Tenant, tenant_from_runtime
from numafit.host.checkpoints import Checkpoints
from numafit.host.nri import RuntimeContainer, Session, Updates
from numafit.host.setting import Setting
from numafit.model.errors import NumafitError

log = logging.getLogger(__name__)

_RECONNECT_SECONDS = 1.0


class _Live(Struct):
    pod: str
    sandbox: str
    held: Setting  # what the runtime has, and restores when it next touches the cgroup
    goal: Setting | None = None  # the goal that `held` was last brought to


class RuntimePlugin:
    def __init__(self, enforcer: Enforcer, own_container: str, checkpoints: Callable[[], Checkpoints]) -> None:
        self.connected = False
        self.containers: dict[str, _Live] = {}
        self._enforcer, self._own_container, self._checkpoints = enforcer, own_container, checkpoints
        self._session: asyncio.Task[None] | None = None

    async def run(self, socket: Path) -> None:
        """Stay registered until cancelled. NRI may be off, or be turned on later."""
        complaint = ""
        while True:
            self._session = asyncio.create_task(Session(self, self._enforcer.metrics.replied).run(socket))
            try:
                await asyncio.wait([self._session])
            finally:
                self._session.cancel()
            was_connected, self.connected, self.containers = self.connected, False, {}
            if was_connected:
                self._enforcer.changed.set()
            if self._session.cancelled():
                continue
            if (error := self._session.exception()) and not isinstance(error, OSError):
                raise error
            cause = "the runtime hung up" if error is None else str(error) or "timed out"
            if was_connected or cause != complaint:
                log.info("NRI is not available; writing cgroups directly", extra={"socket": socket, "cause": cause})
            complaint = cause
            await asyncio.sleep(_RECONNECT_SECONDS / 10 if was_connected else _RECONNECT_SECONDS)

    def flush(self) -> None:
        """Register again, since Synchronize is the one call that a plugin can bring about."""
        if self._session and self.connected:
            self._session.cancel()

    def behind(self, container_id: str, goal: Setting) -> bool:
        """Whether the runtime may still hold values of ours other than `goal`."""
        live = self.containers.get(container_id)
        return bool(goal.unlike(live.held)) if live else not self.connected

    def synchronize(self, containers: Sequence[RuntimeContainer]) -> Updates:
        self.connected, self.containers = True, {}
        tenants = self._enforcer.state.tenants
        for container in containers:
            tenant = self._track(container)
            self._follow(tenant)
            in_place = any(entry.cpus == container.setting.cpus for entry in tenant.claim.bound)
            if in_place and tenant.rank is None:  # an incumbent, although the state was lost
                tenant.rank = len(tenants)
        self._enforcer.rethink()
        log.info("registered with the runtime", extra={"containers": len(containers)})
        return self._updates()

    def create(self, container: RuntimeContainer) -> Updates:
        enforcer = self._enforcer
        tenant = self._track(container)
        trouble, claim = self._follow(tenant), tenant.claim
        if container.setting.cpus and enforcer.wanted(claim.uid, container.id).cpus:
            # The runtime fails a container whose cpuset two plugins set.
            enforcer.give_way(f"another program gave pod {claim.key} a cpuset as it started")
        if cause := trouble or enforcer.refusal(claim, container.name):
            self.forget(container.id)
            enforcer.metrics.refusals.inc()
            log.warning("refused a container", extra={"pod": claim.key, "cause": cause})
            raise NumafitError(cause)
        return self._updates(starting=container.id)

    def resize(self, container: RuntimeContainer) -> Updates:
        self._track(container)
        return self._updates()

    def stop(self, container_id: str) -> Updates:
        self.forget(container_id)
        return self._updates()

    def forget(self, id_: str) -> None:
        self.containers = {key: live for key, live in self.containers.items() if id_ not in (key, live.sandbox)}
        self._enforcer.changed.set()

    def started(self) -> None:
        self._enforcer.changed.set()

    def _track(self, container: RuntimeContainer) -> Tenant:
        enforcer, given = self._enforcer, container.setting
        tenant = enforcer.learn(tenant_from_runtime(container, enforcer.node))
        tenant.names[container.id] = container.name
        held = Setting(given.cpus or enforcer.machine.cpus, given.mems or enforcer.machine.mems, given.quota)
        self.containers[container.id] = _Live(container.pod.uid, container.sandbox, held)
        enforcer.changed.set()
        return tenant

    def _follow(self, tenant: Tenant) -> str:
        """Why the pod's devices cannot be told, if so. The kubelet records them before it makes any container."""
        if tenant.claim.undecided:
            try:
                self._enforcer.follow([tenant.claim.uid], self._checkpoints())
            except NumafitError as error:
                return str(error) if self._enforcer.enforcing else ""
        return ""

    def _updates(self, starting: str = "") -> Updates:
        """Everything that the runtime holds wrongly, so that neighbours move in the same reply."""
        enforcer, updates = self._enforcer, {}
        for key, live in self.containers.items():
            goal = enforcer.goal(live.pod, key)
            # Our own container follows its pod's cpuset, and we could not undo one that the runtime gave it.
            if goal == live.goal or key == self._own_container:
                continue
            # The runtime would wait for the pages to move, or on cgroup v1 leave them behind.
            if enforcer.moving(live.pod) and key != starting:
                continue
            change = enforcer.plan(live.pod, key, goal, live.held)
            enforcer.note_pinned(live.pod, key, late=change.cpus is not None and key != starting)
            live.held, live.goal = change.over(live.held), goal
            if change:
                updates[key] = change
                enforcer.state.records[key].nri = True
        if updates:
            enforcer.save()
        return updates
