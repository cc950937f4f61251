"""The best devices for one pod on one node, by branch and bound.

Subsets are never listed. Interchangeable devices count as one, and a branch is cut once its bound cannot beat the best
set so far. With many unlike devices the search stops early, and that set stands.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from itertools import combinations
from operator import or_

from numafit.engine.allocators.dra.candidates import Candidates, Remaining
from numafit.engine.allocators.dra.problem import DeviceChoice, DeviceCost, DeviceUse, Problem, Want
from numafit.engine.fit.cell_cover import fewest_by_one
from numafit.model.cpuset import ids_of, mask_of

# A step is one look at one device.
_STEPS_TO_IMPROVE, _STEPS_TO_FIND = 30_000, 200_000

_Picks = tuple[tuple[int, int], ...]  # (want, device)


def cell_count(cells: int) -> float:
    return max(1, cells.bit_count())


class Chooser:
    """`width_of` says how many cells the pod takes with its devices in a mask of cells; infinite if it cannot."""

    def __init__(
        self, problem: Problem, use: DeviceUse, wants: Sequence[Want], width_of: Callable[[int], float] = cell_count
    ) -> None:
        self.gave_up = False  # nothing was found, but something may exist
        self._problem, self._use, self._wants, self._width_of = problem, use, wants, width_of
        self._layout = layout = problem.layout
        self._candidates = Candidates(problem, wants)
        # NICs go last, since they follow the others.
        self._order = sorted(range(len(wants)), key=lambda w: not wants[w].selected & ~layout.nics)
        self._whole = [[mask for mask in each if not mask & use.used] for each in (layout.link_groups, layout.groups)]
        self._best: DeviceChoice | None = None
        self._steps = self._limit = self._extra = 0
        self._twins: list[int] = []

    def best(self, within: int = -1, *, any_will_do: bool = False) -> DeviceChoice | None:
        self._best, self._steps, self._limit = None, 0, _STEPS_TO_FIND
        self._extra = 0 if any_will_do else _STEPS_TO_IMPROVE
        if start := self._candidates.start(self._use, within):
            self._twins = self._interchangeable(start)
            # A quick descent from each first device, so that a search that stops early has seen the whole machine.
            for greedy in (False,) if any_will_do else (True, False):
                self._extend(start, (), greedy=greedy)
        self.gave_up = self._best is None and self._steps > self._limit
        return self._best

    def _extend(self, left: Remaining, picks: _Picks, *, greedy: bool) -> None:
        chosen = (*self._problem.fixed, *(device for _, device in picks))
        self._steps += 4 + sum(map(int.bit_count, left.masks))
        if not self._may_win(self._bounds(left, chosen)):
            return
        if (w := next((w for w in self._order if left.needs[w]), None)) is None:
            self._limit = self._limit if self._best else self._steps + self._extra - 1
            by_want = tuple(tuple(sorted(i for v, i in picks if v == w)) for w in range(len(self._wants)))
            self._best = DeviceChoice(DeviceCost(*self._bounds(left, chosen)), by_want)  # type: ignore[arg-type]
            return
        for device in sorted(ids_of(left.masks[w]), key=self._promise(left, chosen)):
            if self._steps > self._limit or left.masks[w].bit_count() < left.needs[w]:
                return
            if left.masks[w] >> device & 1:
                if after := self._candidates.picking(left, w, device):
                    self._extend(after, (*picks, (w, device)), greedy=greedy)
                    if greedy and picks:
                        return
                self._steps += 4
                # Every set in which this want has this device, or one like it, has now been seen.
                masks = (mask & ~self._twins[device] if v == w else mask for v, mask in enumerate(left.masks))
                left = left._replace(masks=tuple(masks))

    def _may_win(self, bounds: Iterator[float]) -> bool:
        if self._best is None:
            return next(bounds) < math.inf
        return next((own < best for own, best in zip(bounds, self._best.cost, strict=True) if own != best), False)

    def _promise(self, left: Remaining, chosen: Sequence[int]) -> Callable[[int], tuple[float, ...]]:
        """The order in which to try devices."""
        layout, cells, have = self._layout, self._cells(chosen), mask_of(chosen)
        nics = reduce(or_, left.masks, have) & layout.nics
        others = [(i, layout.nearest(i, have & nics) if have & nics else math.inf) for i in ids_of(have & ~nics)]

        def key(device: int) -> tuple[float, ...]:
            ways, bit = layout.ways[device], 1 << device
            if bit & nics:
                near = 0, sum(min(way, ways[i]) for i, way in others), layout.nearest(device, have & ~nics)
            else:
                near = (have & ~nics & ~layout.linked[device]).bit_count(), layout.nearest(device, nics), 0
            width = self._width_of(cells | layout.cell_bits[device])
            return width, *near, sum(ways[i] for i in chosen), *self._broken(have | bit)

        return key

    def _bounds(self, left: Remaining, chosen: Sequence[int]) -> Iterator[float]:
        """For each field of the cost, the least that it can come to. With nothing left to pick, it is exact."""
        layout, have, cells = self._layout, mask_of(chosen), self._cells(chosen)
        open_ = [(mask, need) for mask, need in zip(left.masks, left.needs, strict=True) if need]
        yield max(self._width_of(cells), cells.bit_count() + self._more_cells(cells, open_))

        nics = [i for i in chosen if layout.nics >> i & 1]
        others = [i for i in chosen if not layout.nics >> i & 1]
        open_nics = [(mask, need) for mask, need in open_ if not mask & ~layout.nics]
        open_others = [(mask, need) for mask, need in open_ if not mask & layout.nics]
        yield self._unlinked(others, open_others)

        possible = reduce(or_, left.masks, have)
        both = bool((nics or open_nics) and (others or open_others))
        for own, wanted, side in ((others, open_others, layout.nics), (nics, open_nics, ~layout.nics)):
            ways = {i: layout.nearest(i, possible & side) for i in ids_of(possible & ~side)} if both else {}
            yield sum(ways[i] for i in own) + _least(wanted, ways.__getitem__) if both else 0

        yield self._pairs(chosen, open_)
        yield from self._broken(have)

    def _more_cells(self, cells: int, open_: Sequence[tuple[int, int]]) -> int:
        outside = [mask for cell, mask in self._layout.in_cell.items() if not cells >> cell & 1]
        more = 0
        for mask, need in open_:
            rooms = [(mask & devices).bit_count() for devices in outside]
            more = max(more, fewest_by_one(rooms, need - mask.bit_count() + sum(rooms)) or 0)
        return more

    def _unlinked(self, chosen: Sequence[int], open_: Sequence[tuple[int, int]]) -> int:
        linked, coming = self._layout.linked, sum(need for _, need in open_)
        if not self._layout.link_groups:
            return math.comb(len(chosen) + coming, 2)
        among = reduce(or_, (mask for mask, _ in open_), 0)
        partners = 0 if among & self._repeatable else coming - 1

        def twice(device: int) -> int:
            to_chosen = sum(not linked[device] >> i & 1 for i in chosen)
            return 2 * to_chosen + max(0, partners - (linked[device] & among).bit_count())

        return sum(not linked[a] >> b & 1 for a, b in combinations(chosen, 2)) + -(-_least(open_, twice) // 2)

    def _pairs(self, chosen: Sequence[int], open_: Sequence[tuple[int, int]]) -> int:
        layout, among = self._layout, reduce(or_, (mask for mask, _ in open_), 0)
        partners = 0 if among & self._repeatable else sum(need for _, need in open_) - 1

        def twice(device: int) -> int:
            total, missing = 2 * sum(layout.ways[device][i] for i in chosen), partners
            for way, devices in layout.rings[device]:
                count = min(missing, (devices & among & ~(1 << device)).bit_count())
                total, missing = total + way * count, missing - count
            return total

        return sum(layout.ways[a][b] for a, b in combinations(chosen, 2)) + -(-_least(open_, twice) // 2)

    @property
    def _repeatable(self) -> int:
        """The devices that may be picked more than once."""
        return -1 if any(want.admin for want in self._wants) else self._problem.shared

    def _broken(self, have: int) -> Iterator[int]:
        return (sum(bool(group & have) for group in groups) for groups in self._whole)

    def _cells(self, chosen: Sequence[int]) -> int:
        return reduce(or_, map(self._layout.cell_bits.__getitem__, chosen), 0)

    def _interchangeable(self, start: Remaining) -> list[int]:
        """For each device, itself and those that no rule and no cost can tell from it."""
        problem, alone = self._problem, self._repeatable
        keys: list[object] = []
        for i, place in enumerate(self._layout.places):
            wanted = tuple(mask >> i & 1 for mask in start.masks)
            values = tuple(rule.values[i] for rule in problem.rules)
            keys.append(i if alone >> i & 1 else (place, wanted, values, problem.counters and problem.counters[i]))
        masks: dict[object, int] = {}
        for i, key in enumerate(keys):
            masks[key] = masks.get(key, 0) | 1 << i
        return [masks[key] for key in keys]


def _least(open_: Sequence[tuple[int, int]], price: Callable[[int], int]) -> int:
    """If each want had its cheapest devices."""
    return sum(sum(sorted(map(price, ids_of(mask)))[:need]) for mask, need in open_)
