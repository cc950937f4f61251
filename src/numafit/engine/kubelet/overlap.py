"""Which sets of cells are the intersection of one hint from each resource, as `best-effort` merges them.

A cell is outside the intersection if some resource does without it. So the question is whether the other cells can be
dealt out among the resources, each of which can spare only what it has beyond its need.
"""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate

from msgspec import Struct

from numafit.engine.kubelet.search import CellMask, HintNeed, complete, meets
from numafit.model.cpuset import ids_of


class Family(Struct):
    """The hints of one resource: every subset of `among` that meets the needs."""

    needs: Sequence[HintNeed]
    among: CellMask


def overlap(
    families: Sequence[Family], common: CellMask, kept: CellMask, optional: CellMask, room: int
) -> CellMask | None:
    """Any intersection with `common` that holds `kept` and at most `room` optional cells."""
    if len(families) == 1:
        found = complete(families[0].needs, kept | families[0].among & ~common, optional, room)
        return None if found is None else found & common
    if any(meets(family.needs, kept | family.among & ~common) for family in families):
        return kept  # one resource does without all the others
    dealer = _Dealer(families, common & ~kept, optional)
    stays = dealer.deal(0, [family.among for family in families], room)
    return None if stays is None else kept | stays


class _Dealer:
    def __init__(self, families: Sequence[Family], cells: CellMask, optional: CellMask) -> None:
        self.families = families
        self.optional = optional
        # A cell that some resource has no use for is dropped at no cost. The others go hardest first.
        by_family = [_costs(family) for family in families]
        costs = {cell: min(each[cell] for each in by_family) for cell in ids_of(cells)}
        self.cells = sorted(
            (cell for cell, cost in costs.items() if cost), key=lambda c: (optional >> c & 1, -costs[c])
        )
        self.failed: dict[int, list[tuple[int, ...]]] = {}

    def deal(self, position: int, left: list[CellMask], room: int) -> CellMask | None:
        """The optional cells that stay, when those from `position` on are dealt out."""
        rest = self.cells[position:]
        if len(rest) <= room and all(self.optional >> cell & 1 for cell in rest):
            return sum(1 << cell for cell in rest)
        spare = [
            [need.supply(cells) - need.amount for need in f.needs] for f, cells in zip(self.families, left, strict=True)
        ]
        state = (room, *(amount for amounts in spare for amount in amounts), *self._reach(left))
        failed = self.failed.setdefault(position, [])
        if any(all(map(int.__le__, state, other)) for other in failed):
            return None
        capacity = [_capacity(family, amounts, rest) for family, amounts in zip(self.families, spare, strict=True)]
        if sum(capacity) + room >= len(rest):
            bit = 1 << rest[0]
            for index in sorted(range(len(left)), key=lambda i: _strain(self.families[i], spare[i], rest[0])):
                if meets(self.families[index].needs, left[index] ^ bit):
                    after = [*left[:index], left[index] ^ bit, *left[index + 1 :]]
                    if (stays := self.deal(position + 1, after, room)) is not None:
                        return stays
            if room and self.optional & bit and (stays := self.deal(position + 1, left, room - 1)) is not None:
                return stays | bit
        failed.append(state)
        return None

    def _reach(self, left: list[CellMask]) -> list[int]:
        """How many cells each multi-cell device can still be reached through."""
        return [
            (homes & cells).bit_count()
            for family, cells in zip(self.families, left, strict=True)
            for need in family.needs
            for homes, _ in need.spanning
        ]


def _costs(family: Family) -> list[float]:
    """For each cell, the largest share of what a need can spare that goes with it."""
    spare = [need.supply(family.among) - need.amount + 1 for need in family.needs]
    shares = ([gain / amount for gain in need.gains()] for need, amount in zip(family.needs, spare, strict=True))
    return [max(each) for each in zip(*shares, strict=True)]


def _strain(family: Family, spare: Sequence[int], cell: int) -> float:
    return max(need.per_cell[cell] / (amount + 1) for need, amount in zip(family.needs, spare, strict=True))


def _capacity(family: Family, spare: Sequence[int], cells: Sequence[int]) -> int:
    """At most how many of the cells it can do without."""
    return min(
        bisect_right(list(accumulate(sorted([need.per_cell[cell] for cell in cells]))), amount)
        for need, amount in zip(family.needs, spare, strict=True)
    )
