"""Who holds what on a node, worked out from its pods and its report, in whichever order they came."""

from collections.abc import Container, Mapping, Sequence
from functools import lru_cache

from msgspec import Struct, structs

from numafit.engine.fit.predict import held_placement
from numafit.engine.fit.result import admit, cpu_weights
from numafit.engine.nodes.machine import Machine
from numafit.engine.nodes.state import NodeState
from numafit.model.alternatives import device_cells, matching
from numafit.model.placement import NO_TERMS, Charge, ContainerPlacement, Mode, Placement
from numafit.model.pod import Phase, Pod
from numafit.model.refusal import Refusal
from numafit.model.repin import scaled
from numafit.model.report import NodeReport, ReportedPod
from numafit.model.request import Request
from numafit.model.resources import CPU, MEMORY


class PodInfo(Struct, frozen=True):
    pod: Pod
    placement: Placement | None  # planned or predicted; None if another scheduler bound the pod


def settle(
    empty: NodeState, report: NodeReport, residents: Mapping[str, PodInfo], ended: Container[str]
) -> tuple[dict[str, Placement], NodeState]:
    """Holdings by UID, and the state that they add up to. `residents` is in the order of binding."""
    holdings, state, machine = dict[str, Placement](), empty, empty.machine
    if empty.machine.devices and not report.follows_devices:
        state = structs.replace(state, follows=False)
    running = [pod for pod in report.pods if pod.uid not in ended]
    uncounted: list[Placement] = []  # most holdings do not depend on the state, and are added to it together

    def counted() -> NodeState:
        nonlocal state
        state = state.holding_all(uncounted)
        uncounted.clear()
        return state

    for reported in running:
        resident = residents.get(reported.uid)
        before = state if resident and resident.placement and _stands_alone(machine, resident) else counted()
        uncounted.append(holdings.setdefault(reported.uid, _as_reported(before, reported, resident)))
    state = counted()
    if report.memory_cells and len(running) == len(report.pods):
        state = structs.replace(state, books=state.books.corrected(report.memory_cells))
    # Known placements go first, so that a guess for another scheduler's pod steers around them.
    unreported = [resident for uid, resident in residents.items() if uid not in holdings]
    for resident in sorted(unreported, key=lambda resident: _planned(empty.machine, resident) is None):
        before = counted() if uncounted and not _stands_alone(machine, resident) else state
        uncounted.append(holdings.setdefault(resident.pod.uid, expected_holding(before, resident)))
    return holdings, counted()


def _stands_alone(machine: Machine, resident: PodInfo | None) -> bool:
    """Whether what it holds is the same whatever the other pods hold."""
    if resident is None or machine.mode is not Mode.PIN or machine.settings.static_memory:
        return False
    if (placement := resident.placement) is None:
        return _unmanaged(machine, resident.pod.request) is not None
    return placement.mode is Mode.PIN and bool(placement.charges) and not placement.foreign


@lru_cache(maxsize=4096)
def _unmanaged(machine: Machine, request: Request) -> Placement | None:
    """The holding of a pod to which the kubelet gives nothing of its own, or None for any other."""
    settings, empty = machine.settings, NodeState.empty(machine)
    if settings.static_cpus or settings.static_memory or any(name in machine.devices for name, _ in request.total):
        return None
    admission = admit(empty, request)
    return None if isinstance(admission, Refusal) else held_placement(empty, request, admission.containers, ())


def expected_holding(state: NodeState, resident: PodInfo) -> Placement:
    """What a pod holds until a report says otherwise."""
    machine, request = state.machine, resident.pod.request.allocated
    if placement := _planned(machine, resident):
        total = dict(request.total)
        placement = scaled(placement, total.get(CPU, 0), total.get(MEMORY, 0))
    if placement is None:
        if unmanaged := _unmanaged(machine, request):
            return unmanaged
        admission = admit(state, request)
        if isinstance(admission, Refusal):
            return Placement(machine.mode)  # the kubelet will fail it, or has room that we cannot see
        placement = held_placement(state, request, admission.containers, admission.memory, admission.guessed)
    elif placement.foreign or not (
        placement.charges or placement.pool_cells or placement.terms.borrows
    ):  # only its CPUs were written down
        memory = [charge for charge in placement.charges if charge.resource in machine.memory]
        derived = held_placement(state, request, placement.containers, memory)
        placement = structs.replace(placement, cells=placement.cells or derived.cells, charges=derived.charges)
    return once_started(state, placement) if resident.pod.phase is Phase.RUNNING else placement


def once_started(state: NodeState, placement: Placement) -> Placement:
    """Starting frees the init containers' memory, but not their CPUs or devices."""
    if not any(container.init and container.blocks for container in placement.containers):
        return placement
    containers = tuple(structs.replace(each, blocks=()) if each.init else each for each in placement.containers)
    charges = held_placement(state, None, containers, _block_charges(state, containers)).charges
    return structs.replace(placement, containers=containers, charges=charges)


def mispredicted(machine: Machine, predicted: Placement | None, reported: ReportedPod) -> bool:
    if predicted is None or predicted.mode is not Mode.PREDICT or machine.counts_only:
        return False
    real = {container.name: (container.cpus, container.mems) for container in reported.containers}
    return any(real.get(each.name, (0, ())) != (each.cpus, each.mems) for each in predicted.containers if not each.init)


def _applied(machine: Machine, placement: Placement, reported: ReportedPod) -> Placement | None:
    """The alternative that the report shows: by its CPUs, and where those do not tell, as the agent picks it."""

    def fixed(containers: Sequence[ContainerPlacement]) -> dict[str, int]:
        return {each.name: each.cpus for each in containers if each.cpus and not (each.init or each.follows_pool)}

    cpus = fixed(reported.containers)
    ways = [way for way in placement.alternatives if not cpus or fixed(way.containers) == cpus]
    if len(ways) == 1:
        return ways[0]
    has_devices = any(each.devices for each in reported.containers)
    return matching(ways, device_cells(reported.containers, machine.topology.devices)) if has_devices else None


def _planned(machine: Machine, resident: PodInfo) -> Placement | None:
    """Its placement, unless the kubelet has changed mode since, which voids it."""
    placement = resident.placement
    if placement is None or placement.mode not in (machine.mode, None):
        return None
    says_something = placement.mode is Mode.PIN or any(container.cpus for container in placement.containers)
    return placement if says_something or (placement.mode and not placement.charges) else None


def _as_reported(state: NodeState, reported: ReportedPod, resident: PodInfo | None) -> Placement:
    machine, containers = state.machine, reported.containers
    managed = _block_charges(state, containers)
    planned = resident and _planned(machine, resident)
    if resident and planned and machine.mode is Mode.PIN:
        # An agent that cannot follow holds all alternatives too.
        if planned.alternatives and state.follows and (applied := _applied(machine, planned, reported)):
            resident = PodInfo(resident.pod, structs.replace(applied, warnings=planned.warnings, device_cells=()))
        # The plan holds its CPUs even before the agent enforces it. Devices and managed memory are the kubelet's.
        planned = expected_holding(state, resident)
        containers = _with_kubelet_parts(planned.containers, containers)
        memory = managed or [charge for charge in planned.charges if charge.resource in machine.memory]
        real = held_placement(state, None, containers, memory)
        if planned.terms.borrows:  # it is not in every cell that it may run in
            real = held_placement(state, None, tuple(structs.replace(each, cpus=0) for each in containers), memory)
        cells = tuple(sorted({*planned.cells, *real.cells}))
        return structs.replace(planned, cells=cells, containers=containers, charges=real.charges, guessed=())
    placement = held_placement(state, resident.pod.request.allocated if resident else None, containers, managed)
    following = cpu_weights(machine, (each for each in containers if each.follows_pool))
    terms = resident.placement.terms if resident and resident.placement else NO_TERMS
    return structs.replace(
        placement, pool_cells=tuple((machine.ids[position], 0) for position in following), terms=terms
    )


def _with_kubelet_parts(
    planned: Sequence[ContainerPlacement], reported: Sequence[ContainerPlacement]
) -> tuple[ContainerPlacement, ...]:
    real = {container.name: container for container in reported}
    merged = []
    for container in planned:
        seen = real.pop(container.name, ContainerPlacement(container.name))
        mems = seen.mems if seen.blocks else container.mems
        merged.append(structs.replace(container, mems=mems, blocks=seen.blocks, devices=seen.devices))
    return (*merged, *real.values())


def _block_charges(state: NodeState, containers: Sequence[ContainerPlacement]) -> list[Charge]:
    if not any(container.blocks for container in containers):
        return []
    before, after = state.books, state.books.hold(containers)
    return [
        Charge(cell, resource, had - has)
        for resource in state.machine.memory
        for cell, had, has in zip(state.machine.ids, before.free(resource), after.free(resource), strict=True)
        if had > has
    ]
