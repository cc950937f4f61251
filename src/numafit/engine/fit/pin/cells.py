"""Which cells: the fewest, then the closest together, then the caller's preference."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from math import comb
from typing import Any

from numafit.engine.fit.cell_needs import Need, cover_of, room_in
from numafit.engine.nodes.machine import Machine

_MOST_SETS = comb(8, 4)  # so the closest set is exact up to 8 cells
_MOST_PAIRS = 64 * 64 + 1  # of cells whose distances are compared; no kubelet runs on more than 64 cells

Positions = tuple[int, ...]


def smallest_sets(
    machine: Machine, needs: Sequence[Need], anchors: Positions, limit: int, preference: Callable[[Positions], Any]
) -> Iterator[Positions]:
    """Sets of at most `limit` positions that hold the anchors and cover the needs, best first.

    Larger sets follow, because picking can still fail on cores of unequal size.
    """
    if len(anchors) > limit:
        return
    if anchors:
        if all(room_in(need, anchors) >= need.amount for need in needs):
            yield anchors
    else:
        fitting: Sequence[int] = range(len(machine.ids))
        for need in needs:
            fitting = [position for position in fitting if need.rooms[position] >= need.amount]
        yield from sorted(((position,) for position in fitting), key=preference)

    smallest = max(1, len(anchors)) + 1
    if smallest > limit:
        return
    useful = [
        position
        for position in range(len(machine.ids))
        if position not in anchors and any(need.rooms[position] > 0 for need in needs)
    ]
    cover = cover_of(needs, useful, anchors)
    if (fewest := cover.fewest(limit - len(anchors))) is None:
        return
    for size in range(max(smallest, len(anchors) + len(fewest)), min(limit, len(anchors) + len(useful)) + 1):
        added = size - len(anchors)
        exact: Iterator[Positions] = ((*anchors, *(useful[index] for index in found)) for found in cover.of_size(added))
        if comb(len(useful), added) > _MOST_SETS:
            seeds = anchors[:1] or useful[:: 1 + len(useful) * size // _MOST_PAIRS]
            grown = (_grown(machine, needs, anchors or (seed,), size) for seed in seeds)
            exact = chain(islice(exact, 1), filter(None, grown))
        sets = {tuple(sorted(found)) for found in exact}
        spreads = {found: machine.spread_of(found[:: 1 + size * size // _MOST_PAIRS]) for found in sets}
        for spread in sorted(set(spreads.values())):
            yield from sorted((found for found in sets if spreads[found] == spread), key=preference)


def _grown(machine: Machine, needs: Sequence[Need], start: Positions, size: int) -> Positions | None:
    """`start` with its nearest cells that each give their share of what is missing, if `size` of them are enough."""
    chosen = list(start)
    missing = [need.amount - room_in(need, start) for need in needs]
    for position in machine.nearest[start[0]]:
        if len(chosen) == size:
            break
        gains = [max(0, need.rooms[position]) for need in needs]
        left = size - len(chosen)
        if position not in start and any(0 < lack <= gain * left for lack, gain in zip(missing, gains, strict=True)):
            chosen.append(position)
            missing = [lack - gain for lack, gain in zip(missing, gains, strict=True)]
    return tuple(chosen) if len(chosen) == size and max(missing) <= 0 else None
