"""Why no node took a pod: the nodes grouped by the first rule that refused them, without a fit of each."""

from collections.abc import Iterator

import numpy as np
from msgspec import Struct

from numafit.engine.entry import insufficient
from numafit.engine.fit import ruled_out
from numafit.engine.index.arrays import Bools, Ints
from numafit.engine.index.outlook import outlooks
from numafit.engine.search import Search
from numafit.model.refusal import Reason, Refusal
from numafit.model.resources import PODS, describe_amount

_MOST_CELLS_SHOWN = 8


class Tally(Struct, frozen=True):
    refusal: Refusal  # that of the nearest miss
    count: int
    nearest: str  # the node that it was said of
    cells: str = ""  # what that node's cells have free of the refusal's resource

    def __str__(self) -> str:
        cells = f" (free in the cells of {self.nearest}: {self.cells})" if self.cells else ""
        own_subject = self.refusal.reason is Reason.NODE_RESOURCE
        return f"{self.count} {'' if own_subject else 'node(s) '}{self.refusal}{cells}"


def tally(search: Search) -> list[Tally]:
    """After `search.best()` found nothing. The largest group comes first."""
    groups: dict[tuple[Reason, str, str, str], Tally] = {}
    for refusal, count, column in _refusals(search):
        key = (refusal.reason, refusal.resource, refusal.template, refusal.detail)
        if (other := groups.get(key)) and other.refusal.available >= refusal.available:
            groups[key] = Tally(other.refusal, other.count + count, other.nearest, other.cells)
        else:
            name = search.arrays.entries[column].name
            groups[key] = Tally(refusal, count + (other.count if other else 0), name, _cells(search, refusal, column))
    return sorted(groups.values(), key=lambda group: -group.count)


def message(tallies: list[Tally], node_count: int) -> str:
    shown = "; ".join(map(str, tallies[:6])) + ("; and more" if len(tallies) > 6 else "")
    return f"0/{node_count} nodes are available: {shown or 'there are no nodes'}."


def _refusals(search: Search) -> Iterator[tuple[Refusal, int, int]]:
    """(refusal, how many nodes, the column of one of them)."""
    arrays, request = search.arrays, search.pod.request
    left = np.ones(len(arrays.entries), np.bool_)

    def take(nodes: Bools) -> Ints:
        columns = np.flatnonzero(left & nodes)
        left[columns] = False
        return columns

    for refusal, nodes in search.barriers():
        if len(columns := take(nodes)):
            yield refusal, len(columns), columns[0]
    for number, profile in enumerate(arrays.profiles):
        if (reason := ruled_out(profile, request)) and len(columns := take(arrays.profile == number)):
            yield reason, len(columns), columns[0]
    for resource, amount in ((PODS, 1), *request.total):
        free = arrays.grids[resource][0] if resource in arrays.allocatable else np.zeros(len(left))
        if len(columns := take(free < amount)):
            best = columns[free[columns].argmax()]
            yield insufficient(resource, amount, int(free[best])), len(columns), best

    twins = np.bincount(arrays.twin[left], minlength=arrays.twin_count)
    for column, refusal in search.refused.items():
        if left[column] and (count := int(twins[arrays.twin[column]])):
            twins[arrays.twin[column]] = 0
            yield refusal, count, column
    left &= twins.take(arrays.twin) > 0
    yield from _short_in_cells(search, np.flatnonzero(left))


def _short_in_cells(search: Search, columns: Ints) -> Iterator[tuple[Refusal, int, int]]:
    """The nodes that the grids ruled out, by the first grid that did. An exact fit of the best of them words it."""
    arrays = search.arrays
    if not len(columns):
        return
    plan = outlooks(search.pod.request, tuple(arrays.profiles))
    cells = np.ones((arrays.rows - 1, len(columns)), np.bool_)
    left = np.ones(len(columns), np.bool_)
    for key, need in zip(plan.keys, plan.table.take(arrays.profile[columns], axis=1), strict=False):
        rooms = np.where(cells, arrays.grid(key)[1:].take(columns, axis=1), -np.inf)
        cells = (rooms >= need) & cells
        short = left if key == plan.keys[-1] else left & ~cells.any(axis=0)
        for profile in np.unique(arrays.profile[columns[short]]):
            group = np.flatnonzero(short & (arrays.profile[columns] == profile))
            best = int(columns[group[rooms[:, group].max(axis=0).argmax()]])
            if isinstance(refusal := search.fit(best), Refusal):
                yield refusal, len(group), best
        left = left & ~short


def _cells(search: Search, refusal: Refusal, column: int) -> str:
    arrays = search.arrays
    count = arrays.cell_count[column]
    in_cells = refusal.reason in (Reason.CELL_RESOURCE, Reason.KUBELET_TOPOLOGY)
    if not (in_cells and refusal.resource in arrays.allocatable and 1 < count <= _MOST_CELLS_SHOWN):
        return ""
    free = arrays.grids[refusal.resource][1 : count + 1, column]
    return ", ".join(describe_amount(refusal.resource, max(0, int(amount))) for amount in free)
