"""Exact search for small sets of cells that together cover a vector of needs.

Subsets are never listed: a branch is cut when even its best remaining cells fall short, or when a need that is
no larger has already failed there.
"""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from operator import ge
from typing import TypeAlias

Vector: TypeAlias = tuple[int, ...]

_SCALE = 1 << 20


def fewest_by_one(rooms: Sequence[int], need: int) -> int | None:
    """How many of the largest rooms cover one need."""
    totals = accumulate(sorted(rooms, reverse=True), initial=0)
    return next((count for count, total in enumerate(totals) if total >= need), None)


class Cover:
    """`rooms` has one vector for each cell. Sets are tuples of indexes into it, and earlier cells are tried first."""

    def __init__(self, rooms: Sequence[Vector], need: Vector) -> None:
        self._need = tuple(max(0, amount) for amount in need)
        self._rooms = [tuple(max(0, min(pair)) for pair in zip(room, self._need, strict=True)) for room in rooms]
        self._axes = list(zip(*((*room, self._weight(room, round_up=True)) for room in self._rooms), strict=True))
        self._totals = [list(accumulate(axis, initial=0)) for axis in self._axes]
        self._best: dict[tuple[int, int], list[int]] = {}
        self._failed: dict[tuple[int, int], list[Vector]] = {}

    def fewest(self, limit: int | None = None) -> tuple[int, ...] | None:
        """The first of the smallest covers, if one has at most `limit` cells."""
        counts = [fewest_by_one([room[axis] for room in self._rooms], need) for axis, need in enumerate(self._need)]
        if None in counts:
            return None
        most = len(self._rooms) if limit is None else min(limit, len(self._rooms))
        for size in range(max(filter(None, counts), default=0), most + 1):
            for found in self.of_size(size):
                return found
        return None

    def of_size(self, size: int) -> Iterator[tuple[int, ...]]:
        """Every cover of exactly `size` cells, in lexicographic order."""
        found, path = 0, [(-1, self._need, self._branches(0, size, self._need), 0)]
        while path:  # not by recursion, which a set of a thousand cells would overflow
            (last, need, branches, found_before), left = path[-1], size + 1 - len(path)
            if left and (branch := next(branches, None)):
                path.append((*branch, self._branches(branch[0] + 1, left - 1, branch[1]), found))
                continue
            if not left and not any(need):
                found += 1
                yield tuple(step[0] for step in path[1:])
            elif left and found == found_before:
                self._failed.setdefault((last + 1, left), []).append(need)
            path.pop()

    def _branches(self, start: int, left: int, need: Vector) -> Iterator[tuple[int, Vector]]:
        """Each cell that may come next, with what is still needed after it."""
        if any(all(map(ge, need, smaller)) for smaller in self._failed.get((start, left), ())):
            return
        bounded = (*need, self._weight(need, round_up=False))
        for index in range(start, len(self._rooms) - left + 1):
            if not all(self._can_give(axis, index, left, amount) for axis, amount in enumerate(bounded)):
                return
            yield index, tuple(max(0, amount - room) for amount, room in zip(need, self._rooms[index], strict=True))

    def _weight(self, vector: Vector, *, round_up: bool) -> int:
        """All axes as shares of the need, added up. It cuts sets that are good on each axis but not on all at once."""
        return sum(part * _SCALE // whole + round_up for part, whole in zip(vector, self._need, strict=True) if whole)

    def _can_give(self, axis: int, start: int, count: int, amount: int) -> bool:
        """Whether the best `count` cells from `start` on have the amount."""
        if self._totals[axis][start + count] - self._totals[axis][start] >= amount:
            return True
        if (axis, start) not in self._best:
            self._best[axis, start] = list(accumulate(sorted(self._axes[axis][start:], reverse=True), initial=0))
        return self._best[axis, start][count] >= amount
