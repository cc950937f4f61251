"""The places where a pod might land, as parallel arrays: what the ranking plugins score."""

from collections.abc import Iterator, Mapping
from functools import reduce
from operator import and_, or_

import numpy as np
from msgspec import Struct

from numafit.engine.plugins.fragmentation.workload import WorkloadMix
from numafit.engine.search.index.arrays import Arrays, Bools, Floats, Ints
from numafit.engine.search.index.cell_minimums import least_cpus, minimums_table
from numafit.model.request import Request

_MOST_PADDING = 20_000  # cells, beyond which it pays to take narrow and wide nodes apart


class ScoreContext(Struct, frozen=True):
    """What is the same for every site of one decision."""

    arrays: Arrays
    request: Request
    mix: WorkloadMix
    devices: tuple[str, ...]  # the fleet's resources that count as devices
    preferences: Mapping[str, Floats]  # kube-scheduler's scores for the pod's preferred terms, by column
    broken_groups: Floats | None = None  # for a pod with claims: the whole groups of devices that it breaks, as a grid
    hypernode_emptiness: Floats | None = None  # by column, where the configuration packs by HyperNode


class Sites:
    """A site is one cell of a node (row 1 + its position), or the node as a whole (row 0).

    A site's cost must depend on that site alone, and must not fall as its width grows: the search relies on both.
    """

    def __init__(self, context: ScoreContext, column: Ints, row: Ints, width: Floats) -> None:
        self.context = context
        self.column = column
        self.row = row
        self.width = width  # the least number of cells
        self._flat = row * len(context.arrays.entries) + column

    def __len__(self) -> int:
        return len(self.column)

    def only(self, keep: Bools | Ints) -> "Sites":
        return Sites(self.context, self.column[keep], self.row[keep], self.width[keep])

    def free(self, resource: str) -> Floats:
        """What the site has free before the pod comes. CPU is in millicores."""
        free: Floats = self.context.arrays.grid(resource).take(self._flat)
        np.maximum(free, 0, out=free)
        return free

    def node_free(self, resource: str) -> Floats:
        free: Floats = self.context.arrays.grid(resource)[0].take(self.column)
        return free

    def node_use(self, resource: str, amount: float) -> Floats:
        """The share of the node's allocatable that is requested once `amount` is added; 0 where it has none."""
        allocatable = self.context.arrays.capacity(resource).take(self.column)
        used = allocatable - self.node_free(resource) + amount
        return np.where(allocatable > 0, np.minimum(1, used / np.maximum(allocatable, 1)), 0.0)


def may_have_sites(arrays: Arrays, request: Request) -> Bools:
    """A first sieve. Most nodes of a busy fleet have the CPUs in total, but in no one cell."""
    return arrays.roomiest_cell >= least_cpus(request, tuple(arrays.all_traits))


def sites_on(context: ScoreContext, columns: Ints) -> Sites:
    """Every outcome that the exact fit can have on these nodes, and few others."""
    cell_counts = context.arrays.cell_count.take(columns)
    widest = int(cell_counts.max(initial=0))
    if widest * len(columns) < _MOST_PADDING or (wide := cell_counts * 4 > widest).mean() > 0.25:
        return _sites_on(context, columns, widest + 1)
    # A few nodes of many cells must not make all the others as slow to look at.
    parts = sites_on(context, columns[wide]), sites_on(context, columns[~wide])
    column, row, width = map(np.concatenate, zip(*((part.column, part.row, part.width) for part in parts), strict=True))
    return Sites(context, column, row, width)


def _sites_on(context: ScoreContext, columns: Ints, rows: int) -> Sites:
    arrays = context.arrays
    plan = minimums_table(context.request, tuple(arrays.all_traits))
    table, count = plan.table.take(arrays.traits.take(columns), axis=1), len(plan.keys)
    needs, (whole, complete, gathered) = table[:count], table[count : count + 3]
    rooms = [arrays.grid(key)[1:rows].take(columns, axis=1) for key in plan.keys]

    possible = np.empty((rows, len(columns)), np.bool_)
    cells = np.greater_equal(rooms[0], needs[0], out=possible[1:])
    for room, need in zip(rooms[1 : plan.kubelet_keys], needs[1 : plan.kubelet_keys], strict=True):
        cells &= room >= need
    if rows > 1 and plan.cutoffs:
        cut_off = _cut_off(plan.cutoffs, rooms, iter(table[count + 3 :]))
        cells[1:] &= ~cut_off[:-1]
        whole[(cells & cut_off).any(axis=0) & (complete > 0)] = 0
    for key in plan.devices:
        cells &= (rooms[key] >= np.maximum(rooms[key], 0).sum(axis=0)) | (gathered == 0) | (needs[key] < 0)
    for room, need in zip(rooms[plan.kubelet_keys :], needs[plan.kubelet_keys :], strict=True):
        cells &= room >= need

    if (spread := whole > 1).any() and len(tight := np.flatnonzero(spread & ~cells.any(axis=0))):
        whole[tight] = _least_width([room[:, tight] for room in rooms], [need[tight] for need in needs])
    possible[0] = whole > 0
    row, at = np.nonzero(possible)
    return Sites(context, columns.take(at), row, np.where(row, 1.0, whole.take(at)))


def _cut_off(cutoffs: tuple[tuple[int, ...], ...], rooms: list[Floats], needs: Iterator[Floats]) -> Bools:
    """Whether each cell, or a lower one, meets one of the stops."""
    met = [reduce(and_, [rooms[at] >= next(needs) for at in indexes]) for indexes in cutoffs]
    cut_off: Bools = np.logical_or.accumulate(reduce(or_, met), axis=0)
    return cut_off


def _least_width(rooms: list[Floats], needs: list[Floats]) -> Floats:
    """How many cells the neediest resource takes by itself, but at least two; 0 if all are not enough."""
    width = np.full(len(needs[0]), 2.0)
    for room, need in zip(rooms, needs, strict=True):
        totals = np.sort(np.maximum(room, 0), axis=0)[::-1].cumsum(axis=0)
        width = np.maximum(width, np.where(totals[-1] < need, np.inf, (totals < need).sum(axis=0) + 1))
    return np.where(np.isinf(width), 0, width)
