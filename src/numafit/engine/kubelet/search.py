"""Find the kubelet's favourite set of cells without listing every set, as it does."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from msgspec import Struct

from numafit.model.cpuset import ids_of, lowest

CellMask: TypeAlias = int

Completion: TypeAlias = Callable[[CellMask, CellMask, int], CellMask | None]
"""Given the cells to keep, the optional ones and how many of those may join: any valid set, or None."""


class HintNeed(Struct):
    """An amount that a set of cells must supply."""

    amount: int
    per_cell: Sequence[int]
    spanning: Sequence[tuple[CellMask, int]] = ()  # devices on several cells, which count once if any is in the set

    def supply(self, cells: CellMask) -> int:
        total = sum([self.per_cell[cell] for cell in ids_of(cells)])
        for homes, count in self.spanning:
            if homes & cells:
                total += count
        return total

    def gains(self, beside: CellMask = 0) -> Sequence[int]:
        """What each cell would add to those."""
        if not self.spanning:
            return self.per_cell
        gains = list(self.per_cell)
        for homes, count in self.spanning:
            if not homes & beside:
                for cell in ids_of(homes):
                    gains[cell] += count
        return gains

    def single_cells(self) -> CellMask:
        """The cells that meet it alone."""
        amount, cells, bit = self.amount, 0, 1
        for gain in self.gains():
            if gain >= amount:
                cells |= bit
            bit <<= 1
        return cells

    def no_worse(self, cell: int, other: int) -> bool:
        return self.per_cell[cell] >= self.per_cell[other] and all(
            homes >> cell & 1 or not homes >> other & 1 for homes, _ in self.spanning
        )


def meets(needs: Sequence[HintNeed], cells: CellMask) -> bool:
    return all(need.supply(cells) >= need.amount for need in needs)


def complete(needs: Sequence[HintNeed], kept: CellMask, optional: CellMask, room: int) -> CellMask | None:
    """Any set that meets the needs with `kept` and at most `room` optional cells."""
    short = [(need, missing) for need in needs if (missing := need.amount - need.supply(kept)) > 0]
    if not short:
        return kept
    unmet = [need for need, _ in short]
    gains = [([min(gain, missing) / missing for gain in need.gains(kept)]) for need, missing in short]
    worth = [sum(shares) for shares in zip(*gains, strict=True)]
    cells = sorted(ids_of(optional), key=lambda cell: -worth[cell])
    while room and cells and _within_reach([*gains, worth], [1] * len(gains) + [len(gains)], cells, room):
        best, *cells = cells
        optional = sum(1 << cell for cell in cells)
        if (found := complete(unmet, kept | 1 << best, optional, room - 1)) is not None:
            return found
        # What failed with this cell fails with any that offers no more.
        cells = [cell for cell in cells if not all(need.no_worse(best, cell) for need in unmet)]
    return None


def _within_reach(rows: Sequence[Sequence[float]], goals: Sequence[int], cells: Sequence[int], room: int) -> bool:
    # Only a bound, so the margin for rounding costs no exactness.
    return all(
        sum(sorted([row[cell] for cell in cells])[-room:]) >= goal - 1e-12
        for row, goal in zip(rows, goals, strict=True)
    )


def fewest(needs: Sequence[HintNeed], among: CellMask, kept: CellMask = 0) -> int | None:
    """The size of the smallest set that contains `kept` and meets the needs."""
    if not meets(needs, among):
        return None
    optional = among & ~kept
    size = among.bit_count()
    while size > max(1, kept.bit_count()):
        found = complete(needs, kept, optional, size - 1 - kept.bit_count())
        if found is None:
            break
        size = max(1, found.bit_count())
    return size


def lowest_set(completion: Completion, among: CellMask, size: int, kept: CellMask = 0) -> CellMask | None:
    """The valid set of `size` cells with the lowest mask value. Adding a cell to a valid set must keep it valid."""
    optional, room = among & ~kept, size - kept.bit_count()
    if not 0 <= room <= optional.bit_count():
        return None
    if completion(first := kept | lowest(optional, room), 0, 0) is not None:
        return first
    witness = completion(kept, optional, room)
    if witness is None:
        return None
    while room and optional.bit_count() > room:
        top = 1 << optional.bit_length() - 1
        optional ^= top
        if witness & top:
            without = completion(kept, optional, room)
            if without is None:
                kept, room = kept | top, room - 1
            else:
                witness = without
    return kept | lowest(optional, room)
