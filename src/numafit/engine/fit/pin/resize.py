"""Plans a pod that was resized in place again, on its node. It keeps what it has, and never loses its place."""

from collections.abc import Iterable, Iterator
from functools import lru_cache

from msgspec import structs

from numafit.engine.fit.pin.fit import Held, fit_again
from numafit.engine.fit.pin.wants import wants_of
from numafit.engine.fit.result import Fit
from numafit.engine.nodes.machine import Machine
from numafit.engine.nodes.state import NodeState
from numafit.model.cpuset import format_list, mask_of, union
from numafit.model.placement import Charge, ContainerPlacement, Placement
from numafit.model.repin import charged_memory, settled
from numafit.model.request import CpuBindPolicy, Policy, Request
from numafit.model.resources import MEMORY

_REMEDY = "make it smaller, or recreate it so that it is placed anew"


@lru_cache(maxsize=4096)
def outgrown(machine: Machine, placement: Placement, request: Request) -> bool:
    """Whether the placement was planned for a pod of another size."""
    way, total = placement.ways[0], dict(request.total)
    if charged_memory(way) not in (0, total.get(MEMORY, 0)):
        return True
    wants = wants_of(_as_bound(request, way), machine.has_small_caches)
    if wants.pool is not None:
        return any(map(_is_fixed, way.containers)) or sum(load for _, load in way.pool_cells) not in (0, wants.pool)
    has = {each.name: each for each in way.containers if _is_fixed(each)}
    wanted = (*wants.exclusive, *wants.isolated, *wants.shareable)
    if has.keys() != {each.name for each in wanted}:
        return True
    for each in wanted:
        cpus, count = has[each.name].cpus, each.bound_cpus
        if wants.whole_caches:
            smallest = min(
                filter(None, ((cpus & group).bit_count() for one in machine.caches for group in one)), default=0
            )
            if not cpus.bit_count() - smallest < count <= cpus.bit_count():
                return True
        elif (cpus.bit_count(), has[each.name].exclusive) != (count, each.exclusive):
            return True
    return False


def refit(state: NodeState, request: Request, held: Placement, charged: Iterable[Charge]) -> Placement:
    """`state` leaves the pod out, and `charged` is for its old size. Wishes that cannot hold are named in `unmet`."""
    held, request = settled(held), _as_bound(request, held)
    home, state = held.home or held.cells, _with_room_for(state, charged)
    if placement := _first_fit(state, request, held, home):
        return placement
    policy, alignment = request.alignment.policy, request.alignment
    where = f"cell{'s' * (len(home) > 1)} {format_list(mask_of(home))}"
    broken = (
        f"its new size does not fit {where}, so its policy {policy} does not hold and its memory may be in any cell"
    )
    causes = [broken] * alignment.strict
    loose = structs.replace(request, alignment=structs.replace(alignment, policy=Policy.BEST_EFFORT))
    fits = ((_first_fit(state, attempt, held, held.cells), lack) for attempt, lack in _fallbacks(state, loose, held))
    placement, lack = next((pair for pair in fits if pair[0]), (None, ""))
    if placement is None:
        containers = tuple(each if each.blocks else structs.replace(each, mems=()) for each in held.containers)
        placement, lack = structs.replace(held, containers=containers), "the node's cells have no room for its new size"
    unmet = "; ".join(filter(None, (*causes, lack)))
    return structs.replace(placement, unmet=f"{unmet}; {_REMEDY}", home=home) if unmet else placement


def _fallbacks(state: NodeState, request: Request, held: Placement) -> Iterator[tuple[Request, str]]:
    """Requests that ask less and less, each with what it lacks."""
    yield request, ""
    if request.alignment.apart:
        request = structs.replace(request, alignment=structs.replace(request.alignment, apart=""))
        yield request, "it shares a cell with a pod that it keeps apart from"
    if request.alignment.smt:
        request = structs.replace(request, alignment=structs.replace(request.alignment, smt=None))
        yield request, "the free cores do not allow its SMT choice"
    has = {each.name: each.cpus.bit_count() for each in held.containers if _is_fixed(each)}
    missing = sum(max(0, each.bound_cpus - has.get(each.name, 0)) for each in request.containers)
    for more in reversed(range(min(missing, state.unassigned.bit_count() + 1))):
        containers, short = [], []
        for each in request.containers:
            count = min(each.bound_cpus, has.get(each.name, 0) + more)
            more -= max(0, count - has.get(each.name, 0))
            if count < each.bound_cpus:
                short.append(each.name)
                each = structs.replace(each, cpu=count * 1000 if each.exclusive else 0, cpu_limit=count * 1000)
            containers.append(each)
        lack = f"{', '.join(short)} has fewer CPUs of its own than its limit, since no more are free"
        yield structs.replace(request, containers=tuple(containers)), lack


def _first_fit(state: NodeState, request: Request, held: Placement, cells: tuple[int, ...]) -> Placement | None:
    """It stays in as many of `cells` as its CPUs need. Those of its devices and managed memory are among them."""
    machine = state.machine
    had = {each.name: each.cpus for each in held.containers if _is_fixed(each)}
    own, wanted = union(had.values()), sum(each.bound_cpus for each in request.containers)
    positions = [machine.position[cell] for cell in cells if cell in machine.position]
    positions.sort(key=lambda position: -(own & machine.cpus[position]).bit_count())
    if not request.claimed.allowed:
        while own and positions[1:] and (own & machine.cpus_in(positions[:-1])).bit_count() >= wanted:
            positions.pop()
    # A `restricted` pod that has shrunk may no longer have as many cells.
    for count in range(len(positions), 0, -1) if request.alignment.strict else (len(positions),):
        if isinstance(fit := fit_again(state, request, Held(held, tuple(positions[:count]), had)), Fit):
            return structs.replace(fit.placement, terms=held.terms)
        if request.claimed.allowed:
            break
    return None


def _with_room_for(state: NodeState, charged: Iterable[Charge]) -> NodeState:
    """What it is charged already stays its own, whatever others have grown to or are measured to use."""
    machine, memory = state.machine, [list(cells) for cells in state.memory]
    unplanned = {(each.cell, each.resource): each.amount for each in state.unplanned}
    for charge in charged:
        if charge.resource in machine.memory_kinds and (at := machine.position.get(charge.cell)) is not None:
            free = memory[machine.memory_kinds[charge.resource]]
            free[at] = max(free[at], charge.amount)
            if (key := (charge.cell, charge.resource)) in unplanned:
                unplanned[key] = min(unplanned[key], free[at] - charge.amount)
    left = tuple(structs.replace(each, amount=unplanned[each.cell, each.resource]) for each in state.unplanned)
    return structs.replace(state, memory=tuple(map(tuple, memory)), unplanned=left)


def _as_bound(request: Request, placement: Placement) -> Request:
    """CPUs of its own stay so, even if its annotations have been edited."""
    if request.alignment.bind is CpuBindPolicy.CELL and any(map(_is_fixed, placement.containers)):
        return structs.replace(request, alignment=structs.replace(request.alignment, bind=CpuBindPolicy.CORES))
    return request


def _is_fixed(container: ContainerPlacement) -> bool:
    return bool(container.cpus) and not (container.init or container.follows_pool)
