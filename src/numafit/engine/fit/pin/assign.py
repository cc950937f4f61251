"""Gives each container its CPUs within the chosen cells."""

from collections.abc import Mapping, Sequence

from numafit.engine.fit.pin.cpus import Picker
from numafit.engine.fit.pin.wants import Wants, cpu_count
from numafit.engine.fit.result import split
from numafit.engine.nodes.state import NodeState, bind_once_more
from numafit.model.cpuset import CpuSet
from numafit.model.request import Container


def assign_cpus(
    state: NodeState, wants: Wants, positions: Sequence[int], weights: Mapping[int, int], beside: Mapping[str, CpuSet]
) -> dict[str, CpuSet] | None:
    """`positions` are the cells that may give CPUs. `weights` has those that the pod's devices or memory are in.

    `beside` has, for each container of a pod that spans cells, the CPUs that are local to its own devices.
    """
    machine = state.machine
    picker = Picker(machine, positions, wants.smt)
    within = machine.cpus_in(positions)
    assigned: dict[str, CpuSet] = {}
    for containers, kind in ((wants.exclusive, ~machine.isolated), (wants.isolated, machine.isolated)):
        if not containers:
            continue
        free = picker.open(state.unassigned & within & kind)
        if len(positions) > 1 and containers is wants.exclusive and state.pool_load:
            spare = state.exclusive_room()
            free = sum(
                picker.pick_most(free & machine.cpus[position], spare[position] // picker.cost)
                for position in positions
            )
        share = _share(state, picker, free, cpu_count(containers), positions, weights, ())
        near = _deal_beside_devices(picker, share, containers, beside)
        if not (picked := near or _deal(picker, share, containers) or _deal(picker, free, containers)):
            return None
        assigned |= picked

    taken = sum(assigned.values())
    free, bound = state.bindable & within & ~taken & ~picker.idle_siblings(taken), state.bound
    for container in wants.shareable:
        count = container.bound_cpus
        if wants.whole_caches:
            cpus = picker.pick_caches(free, count, bound)
        else:
            local = free & beside.get(container.name, 0)
            alone = len(machine.positions_of(local)) == 1 and picker.capacity(local) >= count
            share = local if alone else _share(state, picker, free, count, positions, weights, bound)
            cpus = picker.pick_least_bound(share, count, bound) or picker.pick_least_bound(free, count, bound)
        if not cpus:
            return None
        assigned[container.name], bound = cpus, bind_once_more(bound, cpus)
    return assigned


def _share(
    state: NodeState,
    picker: Picker,
    free: CpuSet,
    count: int,
    positions: Sequence[int],
    weights: Mapping[int, int],
    bound: Sequence[CpuSet],
) -> CpuSet:
    """The part of `free` to use: in proportion to the weights, and as little as possible of a memoryless cell."""
    machine = state.machine
    if len(positions) == 1 or not (weights or not all(machine.has_memory[position] for position in positions)):
        return free
    rooms = [picker.capacity(free & cpus) for cpus in machine.cpus]
    order = sorted(positions, key=lambda position: (not machine.has_memory[position], position not in weights))
    local = {position: weight for position, weight in weights.items() if machine.has_memory[position]}
    # Whole cores where the count allows, so that the split leaves no half core in each cell.
    step = machine.threads_per_core if picker.packs_cores and count % machine.threads_per_core == 0 else 1
    if step * sum(rooms[position] // step for position in local) < count or count < step * len(local):
        step = 1
    quotas = split(count // step, local, [room // step for room in rooms], order)
    return sum(
        picker.pick_least_bound(free & machine.cpus[position], quota * step, bound)
        for position, quota in quotas.items()
    )


def _deal_beside_devices(
    picker: Picker, free: CpuSet, containers: Sequence[Container], beside: Mapping[str, CpuSet]
) -> dict[str, CpuSet] | None:
    """Every container first takes what it can beside its own devices, and then the rest from anywhere."""
    if len(containers) == 1 or not any(beside.values()):
        return None
    dealt = {}
    for container in sorted(containers, key=lambda container: beside[container.name].bit_count()):
        dealt[container.name] = picker.pick_most(free & beside[container.name], container.bound_cpus)
        free = picker.without(free, dealt[container.name])
    for container in containers:
        if missing := container.bound_cpus - dealt[container.name].bit_count():
            if not (cpus := picker.pick(free, missing)):
                return None
            dealt[container.name], free = dealt[container.name] | cpus, picker.without(free, cpus)
    return dealt


def _deal(picker: Picker, free: CpuSet, containers: Sequence[Container]) -> dict[str, CpuSet] | None:
    """Each container in the fewest L3 groups; and the pod too, where that costs no container anything."""
    apart = _deal_in_turn(picker, free, containers)
    if not apart or len(containers) == 1 or picker.groups_touched(sum(apart.values())) == 1:
        return apart
    together = _deal_in_turn(picker, picker.fewest_groups(free, cpu_count(containers)), containers)
    return min(apart, together or apart, key=lambda dealt: picker.untidiness(dealt.values()))


def _deal_in_turn(picker: Picker, free: CpuSet, containers: Sequence[Container]) -> dict[str, CpuSet] | None:
    dealt = {}
    for container in containers:
        if not (cpus := picker.pick(free, container.bound_cpus)):
            return None
        dealt[container.name], free = cpus, picker.without(free, cpus)
    return dealt
