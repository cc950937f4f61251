"""A pod's needs against each cell's room: the form in which sets of cells are chosen and refusals are worded."""

from collections.abc import Iterable, Sequence

from msgspec import Struct

from numafit.engine.fit.cell_cover import Cover
from numafit.engine.nodes.state import NodeState
from numafit.model.refusal import Reason, Refusal
from numafit.model.request import Request
from numafit.model.resources import CPU


class Need(Struct, frozen=True):
    """The chosen cells' rooms must add up to `amount`."""

    resource: str
    amount: int
    rooms: Sequence[int]
    reason: Reason = Reason.CELL_RESOURCE
    kind: str = ""  # qualifies the resource in a refusal: " on whole cores"

    def short(self, where: str, available: int) -> Refusal:
        return Refusal(self.reason, f"needs {{need}}{self.kind}{where}", self.resource, self.amount, available)


def cpu_need(count: int, rooms: Iterable[int], reason: Reason = Reason.CELL_RESOURCE, kind: str = "") -> Need:
    return Need(CPU, count * 1000, [room * 1000 for room in rooms], reason, kind)


def memory_needs(state: NodeState, request: Request) -> list[Need]:
    """Only for the kinds of memory that the topology knows; the node's totals cover the others."""
    return [
        Need(resource, amount, state.free_memory(resource, strict=request.alignment.strict))
        for resource, amount in request.total
        if resource in state.machine.memory_kinds
    ]


def device_needs(state: NodeState, request: Request) -> list[Need]:
    needs = []
    for resource, amount in request.total:
        if resource in state.machine.devices:
            local, anywhere = state.free_devices(resource)
            if any(local):
                needs.append(Need(resource, min(amount, sum(local) + anywhere) - anywhere, local))
    return needs


def cover_of(needs: Sequence[Need], candidates: Sequence[int], given: Sequence[int] = ()) -> Cover:
    """The search among `candidates` for what the `given` positions leave uncovered."""
    rooms = [tuple(need.rooms[position] for need in needs) for position in candidates]
    return Cover(rooms, tuple(need.amount - room_in(need, given) for need in needs))


def room_in(need: Need, positions: Iterable[int]) -> int:
    return sum(max(0, need.rooms[position]) for position in positions)


def fewest_cells(needs: Sequence[Need], cell_count: int) -> int:
    """How many cells cover the needs; all of them, if none do."""
    if any(all(need.rooms[position] >= need.amount for need in needs) for position in range(cell_count)):
        return 1
    found = cover_of(needs, range(cell_count)).fewest()
    return cell_count if found is None else max(1, len(found))


def short_in_total(needs: Iterable[Need], cell_count: int) -> Refusal | None:
    for need in needs:
        if (available := room_in(need, range(cell_count))) < need.amount:
            return need.short("; all cells together have {available}", available)
    return None


def short_in_one(needs: Iterable[Need], positions: Sequence[int], where: str = "") -> Refusal | None:
    """The first need that none of the cells meets which meet the earlier ones."""
    best = "the best cell"
    for need in needs:
        enough = [position for position in positions if need.rooms[position] >= need.amount]
        if not enough:
            available = max((need.rooms[position] for position in positions), default=0)
            return need.short(where or f" in one cell; {best} has {{available}}", available)
        if len(enough) < len(positions):
            best = "the best cell with enough of the rest"
        positions = enough
    return None


def too_many_cells(needed: int, allowed: int) -> Refusal:
    return Refusal(
        Reason.TOO_MANY_CELLS, "would span {needed} cells, and its policy allows {available}", "cells", needed, allowed
    )
