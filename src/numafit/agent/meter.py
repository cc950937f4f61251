"""Measures what pods really use, for the report and for the metrics."""

import asyncio
import time

from numafit.agent.controller import Controller
from numafit.agent.idle import IdleMeter
from numafit.agent.metrics import PodSample
from numafit.agent.report import active_pods
from numafit.agent.survey import View
from numafit.agent.unplanned import charged, unplanned
from numafit.host.usage import Usage, cell_usage, cgroup_usage, throttled_seconds
from numafit.model.placement import Charge, Placement
from numafit.model.resources import MEMORY

_REMEASURE_SECONDS = 30.0


class Meter:
    def __init__(self, controller: Controller) -> None:
        self._controller, self._cgroups = controller, controller.survey.cgroups
        self._unplanned: tuple[Charge, ...] = ()
        self._hugepages: dict[tuple[int, str], int] = {}
        self._due = 0.0
        self.idle = IdleMeter(controller)

    async def unplanned(self, view: View) -> tuple[Charge, ...]:
        """Reading every pod's use is slow, so it is done now and then, and at once when hugepages move."""
        topology, tenants = view.hardware.topology, self._controller.state.tenants
        used = cell_usage(self._controller.paths.sysfs, topology.cells)
        hugepages = {key: amount for key, amount in used.items() if key[1] != MEMORY}
        if hugepages != self._hugepages or time.monotonic() >= self._due:
            self._hugepages, self._due = hugepages, time.monotonic() + _REMEASURE_SECONDS
            charges = {
                uid: charged(
                    tenants[uid].claim.placement if uid in tenants else Placement(), view.checkpoints.pods.get(uid, ())
                )
                for uid in active_pods(view, tenants) & view.scan.pods.keys()
            }
            pods = ((charge, self._usage(view, uid)) for uid, charge in charges.items() if charge)
            self._unplanned = await asyncio.to_thread(
                unplanned, topology, view.hardware.settings, used, pods, self._unplanned
            )
        return self._unplanned

    async def samples(self, view: View) -> list[PodSample]:
        """For each pod that has CPUs of its own or a binding, whether from us or from the kubelet."""
        await self.idle.sample(view)
        tenants, pinned = self._controller.state.tenants, {}
        for uid in active_pods(view, tenants) & view.scan.pods.keys() & tenants.keys():
            claim = tenants[uid].claim
            given = [entry.cpus for entry in view.checkpoints.pods.get(uid, ()) if entry.cpus]
            cells = {cell.id for cell in view.hardware.topology.cells for cpus in given if cell.cpus & cpus}
            if cells or claim.bound:
                pinned[claim.key] = (
                    uid,
                    cells or set(claim.placement.cells or self._controller.enforcer.machine.cell_cpus),
                )
        return await asyncio.to_thread(lambda: [self._sample(view, key, *pinned[key]) for key in sorted(pinned)])

    def _sample(self, view: View, key: str, uid: str, cells: set[int]) -> PodSample:
        pod, usage = view.scan.pods[uid], self._usage(view, uid)
        local = sum(amount for (cell, _), amount in usage.items() if cell in cells)
        throttled = throttled_seconds(self._cgroups, [pod.path, *pod.containers.values()])
        namespace, _, name = key.partition("/")
        return PodSample(namespace, name, throttled, local, usage.total() - local, self.idle.totals.get(uid))

    def _usage(self, view: View, uid: str) -> Usage:
        sizes = {size for cell in view.hardware.topology.cells for size, pages in cell.hugepages if pages}
        return cgroup_usage(self._cgroups, view.scan.pods[uid].path, sizes)
