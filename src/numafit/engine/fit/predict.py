"""The fit on a predict node: what the kubelet will do, tested against what the pod asked for."""

from collections.abc import Sequence
from functools import lru_cache

from msgspec import structs

from numafit.engine.fit.cell_needs import cpu_need, device_needs, fewest_cells, memory_needs, room_in, too_many_cells
from numafit.engine.fit.pin.cpus import capacity
from numafit.engine.fit.result import (
    MEMORYLESS_WARNING,
    Fit,
    admit,
    all_charges,
    cpu_weights,
    guess_warnings,
    held_positions,
    memory_charges,
    unknown_device_cell,
    unsure_devices,
    with_claimed_cells,
)
from numafit.engine.nodes.machine import Machine
from numafit.engine.nodes.state import NodeState
from numafit.model.cpuset import CpuSet, union
from numafit.model.placement import Charge, ContainerPlacement, Mode, Placement
from numafit.model.refusal import Reason, Refusal
from numafit.model.request import CpuBindPolicy, Policy, Qos, Request, Smt


def fit_predict(state: NodeState, request: Request) -> Fit | Refusal:
    machine, alignment = state.machine, request.alignment
    admission = admit(state, request)
    if isinstance(admission, Refusal):
        return admission
    guessed = unsure_devices(state, request, admission)
    placement = held_placement(state, request, admission.containers, admission.memory, guessed)
    own_cells, placement = placement.cells, with_claimed_cells(placement, request)
    positions = [machine.position[cell] for cell in placement.cells]
    remote = False
    if alignment.bind:
        cpus = union(container.cpus for container in admission.containers if not container.init)
        remote = bool(cpus & ~machine.cpus_with_memory)
        if refusal := _unmet_binding(machine, request, cpus) or _unmet_policy(state, request, placement, cpus):
            return refusal
        astray = _may_go_astray(machine, placement)
        if remote or astray:
            placement = structs.replace(placement, warnings=(MEMORYLESS_WARNING,) * remote + guess_warnings(astray))
        if astray:  # it may well end up across cells
            return Fit(placement, None, max(2, len(positions)), remote)
    return Fit(placement, positions[0] if own_cells and len(positions) == 1 else None, max(1, len(positions)), remote)


def held_placement(
    state: NodeState,
    request: Request | None,
    containers: tuple[ContainerPlacement, ...],
    managed: Sequence[Charge],
    guessed: tuple[str, ...] = (),
) -> Placement:
    """The placement of a pod whose containers hold this. Unmanaged memory is charged where the kernel will put it."""
    machine, memory = state.machine, managed
    if request and not managed and (weights := cpu_weights(machine, containers)):
        nearest = machine.nearest[max(weights, key=weights.__getitem__)]
        memory = memory_charges(state, request, weights, (*weights, *nearest))
    return Placement(
        mode=machine.mode,
        cells=tuple(machine.ids[position] for position in held_positions(machine, containers)),
        containers=containers,
        charges=all_charges(machine, containers, memory),
        guessed=guessed,
    )


def cannot_bind(request: Request, small_caches: bool) -> Refusal | None:
    """Why no static kubelet, whatever is free, gives the pod the binding that it insists on."""
    alignment = request.alignment
    if not alignment.insists:
        return None
    if request.qos is not Qos.GUARANTEED or not any(container.exclusive for container in request.containers):
        cause = "binds only Guaranteed pods with a whole number of CPUs"
    elif alignment.bind is CpuBindPolicy.CELL or (alignment.bind is CpuBindPolicy.CACHE and small_caches):
        cause = f"has no {alignment.bind} binding"
    else:
        return None
    return Refusal(Reason.KUBELET_CANNOT_BIND, f"the static CPU manager {cause}; use a node in {Mode.PIN} mode")


def _unmet_binding(machine: Machine, request: Request, cpus: CpuSet) -> Refusal | None:
    alignment = request.alignment
    if not cpus and alignment.insists:
        return Refusal(Reason.KUBELET_CANNOT_BIND, "the static CPU manager skips pods that have pod-level resources")
    if alignment.isolated and cpus & ~machine.topology.isolated:
        return Refusal(Reason.ISOLATED_CPUS, "the kubelet would not give it isolated CPUs")
    if alignment.smt and alignment.smt_required:
        if machine.counts_only:
            return Refusal(Reason.SMT, "its report does not say which CPUs share a core; run the numafit agent")
        if capacity(machine.topology.cores, cpus, alignment.smt) < cpus.bit_count():
            wanted = "whole cores" if alignment.smt is Smt.FULL else "one thread a core"
            wanted += ", with the siblings left idle" * (alignment.smt is Smt.ISOLATE)
            return Refusal(Reason.SMT, f"the kubelet would not give it {wanted}")
    return None


def _may_go_astray(machine: Machine, placement: Placement) -> tuple[str, ...]:
    """The device resources that may come from any cell. A strict kubelet keeps its choice within the fewest."""
    return () if machine.settings.policy in (Policy.RESTRICTED, Policy.SINGLE_NUMA_NODE) else placement.guessed


def _unmet_policy(state: NodeState, request: Request, placement: Placement, cpus: CpuSet) -> Refusal | None:
    machine = state.machine
    if not request.alignment.strict:
        return None
    if cpus & ~machine.cpus_with_memory:
        return Refusal(Reason.MEMORYLESS_CELL, "the kubelet would give it CPUs of a cell that has no memory")
    if astray := _may_go_astray(machine, placement):
        return unknown_device_cell(astray[0])
    if len(placement.cells) > 1:
        single = request.alignment.policy is Policy.SINGLE_NUMA_NODE
        allowed = 1 if single else request.claimed.allowed or _cells_when_empty(machine, request, cpus.bit_count())
        if len(placement.cells) > allowed:
            return too_many_cells(len(placement.cells), allowed)
    managed = any(container.blocks for container in placement.containers)
    positions = held_positions(machine, placement.containers) if managed else machine.positions_of(cpus)
    for need in memory_needs(state, request):
        if (available := room_in(need, positions)) < need.amount:
            return need.short(" beside the CPUs that the kubelet picks, where {available} is free", available)
    return None


@lru_cache(maxsize=4096)
def _cells_when_empty(machine: Machine, request: Request, cpu_count: int) -> int:
    empty = NodeState.empty(machine)
    free = empty.unassigned & machine.cpus_with_memory
    cpus = cpu_need(cpu_count, ((free & own).bit_count() for own in machine.cpus))
    return fewest_cells([cpus, *memory_needs(empty, request), *device_needs(empty, request)], len(machine.ids))
