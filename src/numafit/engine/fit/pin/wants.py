"""What a bound pod wants of a pin node's CPUs, and the needs that this puts on the cells."""

import math
from collections.abc import Sequence
from functools import lru_cache

from msgspec import Struct, structs

from numafit.engine.fit.cell_needs import Need, cpu_need
from numafit.engine.fit.pin.cpus import capacity, cost_of_a_cpu
from numafit.engine.nodes.state import NodeState
from numafit.model.cpuset import CpuSet
from numafit.model.refusal import Reason
from numafit.model.request import Container, CpuBindPolicy, Request, Smt
from numafit.model.resources import CPU

_SMT_KINDS = {
    None: "",
    Smt.FULL: " on whole cores",
    Smt.SPREAD: " on separate cores",
    Smt.ISOLATE: " on cores of their own",
}


class Wants(Struct, frozen=True):
    exclusive: tuple[Container, ...] = ()  # those that take from the shared pool
    isolated: tuple[Container, ...] = ()  # the exclusive ones that take isolated CPUs instead
    shareable: tuple[Container, ...] = ()
    whole_caches: bool = False
    pool: int | None = None  # the millicores of a `cell` binding
    smt: Smt | None = None


@lru_cache(maxsize=4096)
def wants_of(request: Request, small_caches: bool) -> Wants:
    alignment = request.alignment
    bound = sorted((each for each in request.containers if each.bound_cpus), key=lambda each: -each.bound_cpus)
    if alignment.bind is CpuBindPolicy.CELL or not bound:
        return Wants(pool=dict(request.total).get(CPU, 0))
    if alignment.bind is CpuBindPolicy.CACHE and small_caches:
        return Wants(shareable=tuple(bound), whole_caches=True, smt=alignment.smt)
    exclusive = tuple(each for each in bound if each.exclusive)
    shareable = tuple(each for each in bound if not each.exclusive)
    if alignment.isolated:
        return Wants(isolated=exclusive, shareable=shareable, smt=alignment.smt)
    return Wants(exclusive=exclusive, shareable=shareable, smt=alignment.smt)


def with_isolated_cpus(wants: Wants, available: int) -> list[Wants]:
    """The ways to move whole containers onto isolated CPUs, fewest CPUs first: they are for those who require them."""
    ways = {0: wants}
    for container in wants.exclusive if available else ():
        for count, way in list(ways.items()):
            if count + container.bound_cpus <= available:
                rest = tuple(other for other in way.exclusive if other is not container)
                moved = structs.replace(way, exclusive=rest, isolated=(*way.isolated, container))
                ways.setdefault(count + container.bound_cpus, moved)
    return [ways[count] for count in sorted(ways)]


def cpu_count(containers: Sequence[Container]) -> int:
    return sum(container.bound_cpus for container in containers)


def cpu_needs(state: NodeState, wants: Wants, usable: CpuSet) -> list[Need]:
    """`usable` has the CPUs of the cells that may give any."""
    machine, smt = state.machine, wants.smt
    reason, kind = Reason.SMT if smt else Reason.CELL_RESOURCE, _SMT_KINDS[smt]

    def rooms(free: CpuSet) -> list[int]:
        free &= usable
        if smt is None:
            return [(free & cpus).bit_count() for cpus in machine.cpus]
        return [capacity(cores, free, smt) for cores in machine.cores]

    needs = []
    if wants.exclusive:
        room = rooms(state.unassigned & ~machine.isolated)
        if state.pool_load:
            steps = [math.gcd(*map(int.bit_count, cores)) or 1 if smt is Smt.FULL else 1 for cores in machine.cores]
            limits = [
                (spare - spare % step) // cost_of_a_cpu(machine, smt)
                for spare, step in zip(state.exclusive_room(), steps, strict=True)
            ]
            room = list(map(min, room, limits))
        needs.append(cpu_need(cpu_count(wants.exclusive), room, reason, kind))
    if wants.isolated:
        room = rooms(state.unassigned & machine.isolated)
        needs.append(cpu_need(cpu_count(wants.isolated), room, Reason.ISOLATED_CPUS, f" isolated{kind}"))
    if wants.shareable:
        count = cpu_count(wants.exclusive) + wants.shareable[0].bound_cpus
        needs.append(cpu_need(count, rooms(state.bindable), reason, f" to bind{kind}"))
    if smt is Smt.FULL and (odd := sum(each.bound_cpus % 2 for each in wants.exclusive)):
        free = state.unassigned & usable & ~machine.isolated
        room = [sum(core.bit_count() % 2 for core in cores if core & free == core) for cores in machine.cores]
        needs.append(cpu_need(odd, room, reason, " on a one-thread core to make an odd count of whole cores"))
    if wants.pool is not None:
        room = [amount if cpus & usable else 0 for amount, cpus in zip(state.pool_room(), machine.cpus, strict=True)]
        needs.append(cpu_need(1, rooms(state.pool), Reason.SHARED_POOL, " of the shared pool"))
        if wants.pool:
            needs.insert(0, Need(CPU, wants.pool, room, Reason.SHARED_POOL, " of the shared pool"))
    return needs
