"""What every node's devices offer one demand, as arrays that are kept up to date node by node."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from numafit.engine.allocators.dra.books import DeviceBooks
from numafit.engine.allocators.dra.demand import DeviceDemand
from numafit.engine.allocators.dra.inventory import NodeDevices
from numafit.engine.allocators.dra.options import Combination, DeviceOptions, options_of
from numafit.engine.allocators.dra.pools import reaches
from numafit.engine.allocators.dra.problem import DeviceChoice, Problem
from numafit.engine.nodes.node_info import NodeInfo
from numafit.engine.search.index.arrays import Arrays, Bools, Floats
from numafit.model.refusal import Reason, Refusal

ALTERNATIVE, WIDTH, CLOSENESS, BROKEN = range(4)  # the planes of `costs`

_ELSEWHERE = "cannot reach the devices that its claim {detail} has already"
_MOST_CODES = 20_000


class DemandIndex:
    """Columns and rows are those of `arrays`. A cell that cannot give all the devices costs infinitely much."""

    def __init__(self, books: DeviceBooks, demand: DeviceDemand, arrays: Arrays) -> None:
        self.demand, self.entries = demand, arrays.entries
        self.classes = {each.name: each for each in demand.classes}
        self.stale = set(arrays.entries)
        size = len(arrays.entries)
        self.options: list[DeviceOptions | None] = [None] * size
        self.code = np.zeros(size, np.intp)  # equal for nodes whose devices offer the same
        self.lacking = np.zeros(size)
        self.failing: Bools = np.zeros(size, np.bool_)
        self.costs = np.zeros((4, arrays.rows, size))
        self._books = books
        self._refused = np.zeros(size, np.intp)
        self._refusals: dict[Refusal | None, int] = {None: 0}
        self._codes: dict[DeviceOptions | None, int] = {}
        self._problems: dict[int, tuple[NodeDevices, Problem]] = {}

    def suits(self, arrays: Arrays) -> bool:
        return self.entries is arrays.entries and self.costs.shape[1] == arrays.rows and len(self._codes) < _MOST_CODES

    def refresh(self) -> None:
        for entry in sorted(self.stale, key=lambda entry: entry.column):
            if entry.node:
                self._write(entry)
        self.stale.clear()

    def refusals(self) -> Iterator[tuple[Refusal, Bools]]:
        """The nearest misses first, as they speak for their groups."""
        counts = np.bincount(self._refused, minlength=len(self._refusals))
        found = [(refusal, number) for refusal, number in self._refusals.items() if refusal and counts[number]]
        for refusal, number in sorted(found, key=lambda pair: (-pair[0].available, str(pair[0]))):
            yield refusal, self._refused == number

    def _write(self, entry: NodeInfo) -> None:
        assert entry.node
        column, options, refusal = entry.column, None, None
        for claim in self.demand.claims:
            if claim.allocation and not reaches(claim.allocation.reach, entry.node):
                refusal = Refusal(Reason.NO_DEVICES, _ELSEWHERE, detail=claim.name)
        if refusal is None:
            devices, known = self._books.devices_of(entry), self._problems.get(column)
            if known is None or known[0] is not devices:
                claims = self.demand.claims_where(dict(entry.node.allocatable))
                known = self._problems[column] = devices, devices.problem(claims, self.classes)
            options = options_of(known[1], devices.use(self._books.holders))
            refusal = options.refusal
            if refusal is None:
                costs = _site_costs(options, devices.machine.ids if devices.machine else ())
                self.costs[:, : costs.shape[1], column] = costs
        self.options[column] = options
        self.code[column] = self._codes.setdefault(options, len(self._codes))
        self.lacking[column], self.failing[column] = (options.lacking, bool(options.error)) if options else (0, False)
        self._refused[column] = self._refusals.setdefault(refusal, len(self._refusals))


@lru_cache(maxsize=8192)
def _site_costs(options: DeviceOptions, cells: tuple[int, ...]) -> Floats:
    first = options.combinations[0]
    rows = [_planes(first, options.anywhere(first))]
    for cell in cells:
        found = (_planes(each, choice) for each in options.combinations if (choice := options.in_cell(each, cell)))
        rows.append(next(found, (np.inf,) * 4))
    return np.array(rows).T


def _planes(combination: Combination, choice: DeviceChoice) -> tuple[float, ...]:
    cost, closeness = choice.cost, 0
    for value in (cost.unlinked, cost.to_nic, cost.from_nic, cost.pairs):
        closeness = closeness << 13 | min(value, (1 << 13) - 1)
    alternative = sum(number / 8**place for place, number in enumerate(combination.numbers))
    return alternative, cost.width, closeness, cost.links_broken + cost.groups_broken / (cost.groups_broken + 1)
