"""The half of the agent that needs no API server: look at the node, then set its cgroups right."""

import asyncio
import logging
from contextlib import suppress
from itertools import count

from numafit.agent.decide import machine_of
from numafit.agent.enforcer import Enforcer
from numafit.agent.markers import RELEASED, RELEASED_LOCALLY, RELEASING
from numafit.agent.metrics import AgentMetrics
from numafit.agent.options import Paths
from numafit.agent.plugin import RuntimePlugin
from numafit.agent.reconciler import Reconciler
from numafit.agent.state import Store
from numafit.agent.steering import Steering
from numafit.agent.survey import Survey, View
from numafit.host.files import read_file
from numafit.host.interrupts import Interrupts
from numafit.host.usage import cell_usage, cgroup_usage
from numafit.model.resources import MEMORY

log = logging.getLogger(__name__)

_POD_POLL, _CONTAINER_POLL = 0.25, 0.01  # seconds between looks for a cgroup that is about to appear
_FULLEST = 0.9  # of a cell's free memory, that pages are moved into


class Controller:
    def __init__(self, node: str, paths: Paths, store: Store, *, strict_reservation: bool = False) -> None:
        self.paths, self.store, self.metrics = paths, store, AgentMetrics()
        self.state = store.load(read_file(paths.procfs / "sys/kernel/random/boot_id").decode().strip())
        self.state.node = node
        self.survey = Survey(paths, strict_reservation)
        self.enforcer = Enforcer(node, store, self.state, self.metrics)
        self.plugin = RuntimePlugin(self.enforcer, self.survey.cgroups.own_container, self.survey.read_checkpoints)
        self.reconciler = Reconciler(self.survey.cgroups, self.enforcer, self.plugin)
        self.steering = Steering(Interrupts(paths.interrupts or paths.procfs / "irq"), self.enforcer)
        self.configured = asyncio.Event()  # the machine is known, so the runtime can be answered

    async def step(self, pods_known: bool) -> View:
        """Until `pods_known`, a pod that the API server does not list may only be one that we have not heard of."""
        enforcer, state = self.enforcer, self.state
        enforcer.changed.clear()
        listed = enforcer.listed()
        admitted = self._in_runtime() | {uid for uid in listed if state.tenants[uid].admitted}
        view = await asyncio.to_thread(self.survey.look, state.kubelet or {}, listed, admitted)
        self._configure(view)
        enforcer.follow(view.admitted, view.checkpoints)
        if pods_known:
            enforcer.forget_pods(state.tenants.keys() - listed - enforcer.listed() - view.running - self._in_runtime())
        for uid in filter(enforcer.moving, list(view.scan.pods)):
            if not await asyncio.to_thread(self._pages_fit, view, uid, state.tenants[uid].claim.placement.cells):
                enforcer.leave_pages(uid)
        await self.reconciler.sweep(view.scan)
        await self.steering.sweep(view)
        return view

    async def outdated(self, view: View | None) -> None:
        """Returns once another step is due.

        Without NRI nothing announces a container before it runs. Its cgroup is made a little earlier, so the cgroups of
        pods that follow their devices are watched until those pods have started.
        """
        changed = self.enforcer.changed
        if view is None or not (starting := self._starting()):
            await changed.wait()
        elif pods := [view.scan.pods[uid] for uid in starting if uid in view.scan.pods]:
            for _ in range(round(_POD_POLL / _CONTAINER_POLL)) if len(pods) < len(starting) else count():
                if changed.is_set() or any(map(self.survey.cgroups.has_new_container, pods)):
                    return
                await asyncio.sleep(_CONTAINER_POLL)
        else:
            with suppress(TimeoutError):
                await asyncio.wait_for(changed.wait(), _POD_POLL)

    def _starting(self) -> list[str]:
        if self.plugin.connected or not self.enforcer.enforcing:
            return []
        return [uid for uid, tenant in self.state.tenants.items() if tenant.awaits_containers]

    def halted(self) -> str:
        if not self.enforcer.released:
            return self.enforcer.contested
        if self.state.unrestored:
            causes = [failure.message for failure in self.reconciler.failures.values()]
            causes += filter(None, [self.steering.problem])
            cause = min(causes, default="waiting for the runtime to take its values back through NRI")
            what = "cgroups and interrupts" if self.state.interrupts else "cgroups"
            return f"{RELEASING}: {self.state.unrestored} {what} are not restored yet; {cause}"
        return RELEASED if self.state.node_released else RELEASED_LOCALLY

    def _configure(self, view: View) -> None:
        hardware, enforcer = view.hardware, self.enforcer
        released = self.state.node_released or self.store.release_marker.exists()
        changed = released != enforcer.released
        machine = machine_of(hardware.topology, hardware.settings, hardware.kubelet.reserved_cpus, view.scan)
        enforcer.configure(machine, released)
        if changed:
            log.info("releasing every pin" if released else "pinning again")
            self.plugin.flush()
        self.configured.set()

    def _pages_fit(self, view: View, uid: str, ids: tuple[int, ...]) -> bool:
        """A pod whose memory is not confined may use more than it asked for, and must not be killed for a move."""
        cells = [cell for cell in view.hardware.topology.cells if cell.id in ids]
        used = cell_usage(self.paths.sysfs, cells)
        room = sum(
            cell.memory - used[cell.id, MEMORY] - sum(size * pages for size, pages in cell.hugepages)
            for cell in cells
            if cell.memory
        )
        own = cgroup_usage(self.survey.cgroups, view.scan.pods[uid].path, ())
        return sum(amount for (cell, _), amount in own.items() if cell not in ids) <= room * _FULLEST

    def _in_runtime(self) -> set[str]:
        return {live.pod for live in self.plugin.containers.values()}
