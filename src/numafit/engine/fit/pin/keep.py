"""Gives a running pod's containers their new number of CPUs, changing as few as possible."""

from collections.abc import Mapping, Sequence

from numafit.engine.fit.pin.cpus import Picker
from numafit.engine.fit.pin.wants import Wants
from numafit.engine.nodes.state import NodeState, bind_once_more
from numafit.model.cpuset import CpuSet, lowest, union


def keep_cpus(
    state: NodeState, wants: Wants, positions: Sequence[int], had: Mapping[str, CpuSet]
) -> dict[str, CpuSet] | None:
    """`state` leaves the pod out, and `had` has each container's CPUs."""
    machine = state.machine
    picker, within = Picker(machine, positions, wants.smt), machine.cpus_in(positions)
    assigned: dict[str, CpuSet] = {}
    for containers, kind in ((wants.exclusive, ~machine.isolated), (wants.isolated, machine.isolated)):
        free = picker.open(state.unassigned & within & kind)
        for each in containers:
            assigned[each.name] = picker.pick_most(had.get(each.name, 0) & free, each.bound_cpus)
            free = picker.without(free, assigned[each.name])
        for each in containers:
            if containers is wants.exclusive and state.pool_load:
                free = _within_spare(state, picker, free, union(assigned.values()))
            if not (cpus := _grown(state, picker, assigned[each.name], free, each.bound_cpus)):
                return None
            assigned[each.name], free = cpus, picker.without(free, cpus)

    free, bound = picker.without(state.bindable & within, union(assigned.values())), state.bound
    for each in wants.shareable:
        own, count = had.get(each.name, 0) & free, each.bound_cpus
        if wants.whole_caches:
            own = picker.pick_caches(own, count, bound) or own
            missing = count - own.bit_count()
            cpus = own | (picker.pick_caches(free & ~_groups(state, own), missing, bound) if missing > 0 else 0)
        else:
            own = picker.pick_most(own, count)
            cpus = own | picker.pick_least_bound(picker.without(free, own), count - own.bit_count(), bound)
        if cpus.bit_count() < count:
            return None
        assigned[each.name], bound = cpus, bind_once_more(bound, cpus)
    return assigned


def _grown(state: NodeState, picker: Picker, own: CpuSet, free: CpuSet, count: int) -> CpuSet:
    """It fills its cores, then its L3 groups, then its cells."""
    machine = state.machine
    if picker.packs_cores:
        own |= lowest(free & _cores(state, own), count - own.bit_count())
    for near in (_groups(state, own), machine.cpus_in(machine.positions_of(own)), machine.cpus_with_memory, free):
        own |= picker.pick_most(picker.without(free & near, own), count - own.bit_count())
    return own if own.bit_count() == count else 0


def _within_spare(state: NodeState, picker: Picker, free: CpuSet, taken: CpuSet) -> CpuSet:
    """Without what a cell must leave to its `cell` pods."""
    for cpus, spare in zip(state.machine.cpus, state.exclusive_room(), strict=True):
        if (free & cpus).bit_count() > (left := spare // picker.cost - (taken & cpus).bit_count()):
            free = free & ~cpus | picker.pick_most(free & cpus, left)
    return free


def _cores(state: NodeState, cpus: CpuSet) -> CpuSet:
    return union(core for cores in state.machine.cores for core in cores if core & cpus)


def _groups(state: NodeState, cpus: CpuSet) -> CpuSet:
    return union(group for groups in state.machine.caches for group in groups if group & cpus)
