"""Exact search for small sets of cells that together cover a vector of needs.

Subsets are never listed: a branch is cut when even its best remaining cells fall short, or when a need that is
no larger has already failed there.
"""

from bisect import insort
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
        self._best_from: list[list[list[int]]] = []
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
        if not self._best_from:
            self._best_from = self._suffix_sums()
        return self._extend((), 0, size, self._need)

    def _extend(self, chosen: tuple[int, ...], start: int, left: int, need: Vector) -> Iterator[tuple[int, ...]]:
        if not left:
            if not any(need):
                yield chosen
            return
        failed = self._failed.setdefault((start, left), [])
        if any(all(map(ge, need, smaller)) for smaller in failed):
            return
        bounded, found = (*need, self._weight(need, round_up=False)), False
        for index in range(start, len(self._rooms) - left + 1):
            if any(sums[left] < amount for sums, amount in zip(self._best_from[index], bounded, strict=True)):
                break
            rest = tuple(max(0, amount - room) for amount, room in zip(need, self._rooms[index], strict=True))
            for cover in self._extend((*chosen, index), index + 1, left - 1, rest):
                found = True
                yield cover
        if not found:
            failed.append(need)

    def _weight(self, vector: Vector, *, round_up: bool) -> int:
        """All axes as shares of the need, added up. It cuts sets that are good on each axis but not on all at once."""
        return sum(part * _SCALE // whole + round_up for part, whole in zip(vector, self._need, strict=True) if whole)

    def _suffix_sums(self) -> list[list[list[int]]]:
        """[start][axis][k]: the most that k cells from `start` on can give."""
        ascending: list[list[int]] = [[] for _ in range(len(self._need) + 1)]
        sums = []
        for room in reversed(self._rooms):
            for values, value in zip(ascending, (*room, self._weight(room, round_up=True)), strict=True):
                insort(values, value)
            sums.append([list(accumulate(reversed(values), initial=0)) for values in ascending])
        return sums[::-1]
