"""Moves, as a table and as data."""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
from rich.console import RenderableType

from numafit.cycle.defrag.proposal import Relief
from numafit.model.moves import MoveOrder, OrderPhase, Place
from numafit.render.pods import short_name
from numafit.render.text import Columns, Prose, counted, some_of


def moves_as_data(reliefs: Sequence[Relief], orders: Sequence[MoveOrder] | None) -> dict[str, Any]:
    helped = [relief for relief in reliefs if relief.plan.places]
    data = {
        "moves": [
            {key: value for key, value in msgspec.to_builtins(move).items() if key not in ("uid", "owner")}
            for relief in helped
            for move in relief.plan.moves
        ],
        "unblocks": [pod.key for relief in helped for pod in relief.pods],
        "waiting": [
            {"namespace": pod.namespace, "name": pod.name, "message": relief.message}
            for relief in reliefs
            if not relief.plan.places
            for pod in relief.pods
        ],
        "warnings": [f"{relief.pods[0].key}: {relief.message}" for relief in helped if relief.message],
    }
    if orders is not None:
        data["orders"] = [{"name": each.name, "phase": each.phase, "message": each.message} for each in orders]
    return data


def draw_moves(
    reliefs: Sequence[Relief], orders: Sequence[MoveOrder] | None, *, live: bool
) -> Iterator[RenderableType]:
    table, helped = Columns(("POD", "HOW", "FROM", "TO", "FOR")), [each for each in reliefs if each.plan.places]
    moves = [(move, relief) for relief in helped for move in relief.plan.moves]
    for move, relief in moves:
        table.add(short_name(move.key), move.how, _where(move.source), _where(move.target), _names([relief], 1))
    if moves:
        yield table
        yield Prose(f"{counted(len(moves), 'move')} would let {_names(helped)} start.")
    for message in dict.fromkeys(relief.message for relief in reliefs if relief.message):
        yield Prose(f"{_names([relief for relief in reliefs if relief.message == message])}: {message}.", "yellow")
    if not reliefs:
        yield Prose("No pod waits for room.")
    for order in orders or ():
        yield Prose(f"MoveOrder {order.name}: {order.phase}" + f"; {order.message}" * bool(order.message))
    if any(order.phase in (OrderPhase.PENDING, OrderPhase.MOVING) for order in orders or ()):
        yield Prose("The scheduler carries them out. Follow it with: kubectl get moveorders --watch")
    elif moves and live and orders is None:
        yield Prose("Nothing has changed. To have them made, add --apply.")


def _where(place: Place) -> str:
    cells = f", cell{'s' * (len(place.cells) > 1)} {','.join(map(str, place.cells))}"
    return place.node + cells * bool(place.cells)


def _names(reliefs: Sequence[Relief], most: int = 4) -> str:
    return some_of([short_name(pod.key) for relief in reliefs for pod in relief.pods], most)
