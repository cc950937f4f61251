"""The agent's report, from one view of the node."""

from collections.abc import Iterator, Mapping, Sequence

from msgspec import structs

from numafit.agent.controller import Controller
from numafit.agent.decide import Allotment
from numafit.agent.survey import View
from numafit.agent.tenants import Tenant
from numafit.model.cpuset import ids_of
from numafit.model.placement import IDLE_SIBLINGS, Charge, ContainerPlacement
from numafit.model.report import (
    NO_DEVICE_CHECKPOINT,
    AgentStatus,
    Conflict,
    Feature,
    MemoryCell,
    NodeReport,
    ReportedPod,
)
from numafit.model.topology import Device

_MOST_WARNINGS = 20
_NO_IDLE = "no CPU is lent, since the kernel cannot run a cgroup at idle priority; use Linux 5.15 or later"


def build_report(
    controller: Controller,
    view: View,
    devices: Sequence[Device],
    unplanned: tuple[Charge, ...],
    problems: Sequence[str],
    version: str,
) -> NodeReport:
    enforcer, tenants, hardware = controller.enforcer, controller.state.tenants, view.hardware
    allotment = Allotment() if enforcer.released else enforcer.allotment
    active = active_pods(view, tenants)
    failures = controller.reconciler.failures
    # A placement counts as in force only if the kernel said so when it was read back.
    failed = {failure.pod: failure.message for key, failure in failures.items() if enforcer.placed(failure.pod, key)}
    conflicts = [*allotment.refused.values(), *allotment.outgrown, *map(Conflict, failed, failed.values())]
    if devices and not view.checkpoints.knows_devices:  # any of them may be held
        devices = [structs.replace(device, healthy=False) for device in devices]
        problems = [f"{NO_DEVICE_CHECKPOINT}: {controller.paths.device_checkpoint()}", *problems]
    warnings = [
        *view.problems,
        *filter(None, [*problems, controller.store.problem, controller.steering.problem]),
        *[_NO_IDLE] * (not view.scan.has_idle and any(each.placement.lent_cpus for each in allotment.granted.values())),
        *(f"numafit does not know the kubelet setting {setting}" for setting in hardware.settings.unknown),
        *_misplaced(view, devices),
        *sorted(tenants[uid].claim.astray for uid in active & tenants.keys() if tenants[uid].claim.astray),
        *sorted(failure.message for failure in failures.values() if failure.pod not in failed),
    ]
    enforcement = "" if hardware.settings.static_cpus else "nri" if controller.plugin.connected else "cgroup"
    halted = controller.halted()
    if enforcement and not halted and view.scan.allowed.cpus is None:
        halted = f"{controller.paths.cgroups} has no cpuset for kubepods; check --cgroup-root and the cpuset controller"
    features = dict.fromkeys((Feature.REPIN, Feature.BORROW), bool(enforcement))
    features |= {
        Feature.LEND: bool(enforcement) and view.scan.has_idle,
        Feature.INTERRUPTS: controller.steering.available,
    }
    pods = (_pod(uid, tenants.get(uid), view, Allotment() if uid in failed else allotment) for uid in active)
    return NodeReport(
        name=enforcer.node,
        topology=structs.replace(hardware.topology, devices=_devices(view, devices, active)),
        kubelet=hardware.settings,
        agent=AgentStatus(
            version,
            controller.state.boot_id,
            enforcement,
            halted,
            tuple(warnings[:_MOST_WARNINGS]),
            follows_devices=bool(enforcement),
            features=frozenset(feature for feature, offered in features.items() if offered),
        ),
        pods=tuple(sorted(pods, key=lambda pod: pod.uid)),
        conflicts=tuple(sorted(conflicts, key=lambda conflict: (conflict.uid, conflict.message))),
        memory_cells=_memory_cells(view, active),
        unplanned=unplanned,
    )


def active_pods(view: View, tenants: Mapping[str, Tenant]) -> set[str]:
    return {uid for uid in view.admitted if (not tenants[uid].ended if uid in tenants else uid in view.running)}


def _pod(uid: str, tenant: Tenant | None, view: View, allotment: Allotment) -> ReportedPod:
    held = {entry.name: entry for entry in view.checkpoints.pods.get(uid, ())}
    if tenant is None:
        return ReportedPod(uid, containers=tuple(held.values()))
    for entry in allotment.granted[uid].bound if uid in allotment.granted else ():
        given = held.get(entry.name, ContainerPlacement(entry.name))
        if (setting := allotment.settings.get(uid, {}).get(entry.name)) is not None:
            entry = structs.replace(entry, cpus=setting.cpus or 0, mems=tuple(ids_of(setting.mems or 0)))
        held[entry.name] = structs.replace(
            entry, mems=given.mems or entry.mems, blocks=given.blocks, devices=given.devices
        )
    if uid in allotment.granted and (idle := allotment.granted[uid].placement.idle_siblings):
        held[IDLE_SIBLINGS] = ContainerPlacement(IDLE_SIBLINGS, idle, exclusive=True, init=True)
    namespace, _, name = tenant.claim.key.partition("/")
    containers = tuple(structs.replace(entry, init=entry.init or entry.name in tenant.inits) for entry in held.values())
    return ReportedPod(tenant.api_uid, namespace, name, containers, tenant.applied)


def _devices(view: View, healthy: Sequence[Device], active: set[str]) -> tuple[Device, ...]:
    """PodResources leaves out a device that has failed, although a pod may hold it."""
    held = (structs.replace(unit, healthy=False) for uid in active for unit in view.checkpoints.devices.get(uid, ()))
    known = {cell.id for cell in view.hardware.topology.cells}
    return tuple(
        structs.replace(device, cells=tuple(cell for cell in device.cells if cell in known))
        for _, device in sorted({(device.resource, device.id): device for device in (*held, *healthy)}.items())
    )


def _misplaced(view: View, devices: Sequence[Device]) -> Iterator[str]:
    known = {-1, *(cell.id for cell in view.hardware.topology.cells)}
    for resource, cell in sorted({(device.resource, cell) for device in devices for cell in device.cells}):
        if cell not in known:
            yield f"a {resource} device claims cell {cell}, which does not exist; it is taken to have no affinity"


def _memory_cells(view: View, active: set[str]) -> tuple[MemoryCell, ...]:
    """The kubelet's books without the pods that are not reported, as it will have them at its next admission."""
    if not view.hardware.settings.static_memory or not view.checkpoints.memory_cells:
        return ()
    checkpoints, books = view.checkpoints, view.hardware.kubelet.empty_books
    ids, resources = books.capacity.cell_ids, books.capacity.resources
    assignments = tuple(checkpoints.assignments.get(cell, 0) for cell in ids)
    books = structs.replace(books.corrected(checkpoints.memory_cells), assignments=assignments)
    books = books.release(entry for uid, held in checkpoints.pods.items() if uid not in active for entry in held)
    return tuple(
        MemoryCell(
            cell,
            tuple(ids[member] for member in ids_of(books.groups[index])),
            tuple((resource, books.free(resource)[index]) for resource in resources),
        )
        for index, cell in enumerate(ids)
    )
