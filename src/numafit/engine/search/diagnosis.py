"""Why no node took a pod: the nodes grouped by the first rule that refused them, without a fit of each."""

from collections.abc import Iterator

import numpy as np
from msgspec import Struct, structs

from numafit.engine.fit.fit import ruled_out
from numafit.engine.nodes.node_info import insufficient
from numafit.engine.search.index.arrays import Bools, Ints
from numafit.engine.search.index.cell_minimums import minimums_table
from numafit.engine.search.prospects import remoteness
from numafit.engine.search.search import Search
from numafit.model.refusal import Reason, Refusal
from numafit.model.resources import PODS, describe_amount

_MOST_CELLS_SHOWN = 8
_OWN_SUBJECTS = ("the ", "its ", "no ", "nothing ", "isolated ")  # of refusals that are whole sentences


class NodeGroup(Struct, frozen=True):
    refusal: Refusal  # that of the nearest miss
    count: int
    nearest: str  # the node that it was said of
    cells: str = ""  # what that node's cells have free of the refusal's resource

    def __str__(self) -> str:
        cells = f" (free in the cells of {self.nearest}: {self.cells})" if self.cells else ""
        if self.refusal.reason is Reason.NODE_RESOURCE:
            return f"{self.count} {self.refusal}"
        colon = ":" * self.refusal.template.startswith(_OWN_SUBJECTS)
        return f"{self.count} node(s){colon} {self.refusal}{cells}"


def diagnose(search: Search) -> list[NodeGroup]:
    """After `search.best()` found nothing. The nodes that could hold the pod come first, and then the largest group."""
    groups: dict[tuple[Reason, str, str, str], NodeGroup] = {}
    members: dict[tuple[Reason, str, str, str], list[Bools | Ints]] = {}
    for refusal, count, column, nodes in _refusals(search):
        key = (refusal.reason, refusal.resource, refusal.template, refusal.detail)
        members.setdefault(key, []).append(nodes)
        if (best := (other := groups.get(key))) is None or best.refusal.available < refusal.available:
            best = NodeGroup(refusal, 0, search.arrays.entries[column].name, _cells(search, refusal, column))
        groups[key] = structs.replace(best, count=count + (other.count if other else 0))
    if len(groups) < 2:
        return list(groups.values())
    remote = remoteness(search.filters)
    order = {key: (min(remote[nodes].min() for nodes in members[key]), -group.count) for key, group in groups.items()}
    return [groups[key] for key in sorted(order, key=order.__getitem__)]


def message(diagnosis: list[NodeGroup], node_count: int) -> str:
    shown = "; ".join(map(str, diagnosis[:6])) + ("; and more" if len(diagnosis) > 6 else "")
    return f"0/{node_count} nodes are available: {shown or 'there are no nodes'}."


def _refusals(search: Search) -> Iterator[tuple[Refusal, int, int, Bools | Ints]]:
    """(refusal, how many nodes, the column of the nearest miss, a node of each kind among them)."""
    arrays = search.arrays
    left = np.ones(len(arrays.entries), np.bool_)
    for refusal, nodes in search.filters.masks:
        if count := np.count_nonzero(refused := left & nodes):
            yield refusal, int(count), int(refused.argmax()), refused
            left &= ~nodes

    # From here on equivalent nodes fare alike, so one stands for all.
    columns = search.representatives(left.nonzero()[0])
    counts = np.bincount(search.classes[left]).take(search.classes.take(columns))
    for refusal, group, nearest in _groups(search, columns):
        yield refusal, int(counts[group].sum()), int(columns[nearest]), columns[group]


def _groups(search: Search, columns: Ints) -> Iterator[tuple[Refusal, Ints, int]]:
    """(refusal, indexes into `columns`, the index of the nearest miss)."""
    arrays, request = search.arrays, search.filters.site_request
    all_traits, left = arrays.traits.take(columns), np.ones(len(columns), np.bool_)

    def take(nodes: Bools) -> Ints:
        (group,) = (left & nodes).nonzero()
        left[group] = False
        return group

    for number in dict.fromkeys(all_traits.tolist()):  # by name, since the numbers depend on history
        if (refusal := ruled_out(arrays.all_traits[number], request)) and len(group := take(all_traits == number)):
            yield refusal, group, group[0]
    for resource, amount in ((PODS, 1), *request.total):
        free = arrays.free(resource).take(columns)
        offered = arrays.capacity(resource).take(columns) > 0 if resource in search.filters.served else True
        if len(group := take((free < amount) & offered)):
            nearest = group[free[group].argmax()]
            yield insufficient(resource, amount, int(free[nearest])), group, nearest
    by_class = {search.classes[column]: refusal for column, refusal in search.refused.items()}
    for index in take(np.isin(search.classes[columns], list(by_class))) if by_class else ():
        yield by_class[search.classes[columns[index]]], np.array([index]), index

    if not left.any():
        return
    # The rest were ruled out by a grid. An exact fit of the best of each kind words it.
    plan = minimums_table(request, tuple(arrays.all_traits))
    cells = np.ones((arrays.rows - 1, len(columns)), np.bool_)
    for key, need in zip(plan.keys, plan.table.take(all_traits, axis=1), strict=False):
        if not left.any():
            return
        rooms = np.where(cells, arrays.grid(key)[1:].take(columns, axis=1), -np.inf)
        cells &= rooms >= need
        short = take(left if key == plan.keys[-1] else np.asarray(~cells.any(axis=0)))
        most = rooms.max(axis=0, initial=-np.inf)  # no node may have cells, after a search that ran out of steps
        for number in dict.fromkeys(all_traits[short].tolist()):
            group = short[all_traits[short] == number]
            nearest = group[most[group].argmax()]
            if isinstance(outcome := search.fit(int(columns[nearest])), Refusal):
                yield outcome, group, nearest


def _cells(search: Search, refusal: Refusal, column: int) -> str:
    arrays = search.arrays
    count = arrays.cell_count[column]
    in_cells = refusal.reason in (Reason.CELL_RESOURCE, Reason.KUBELET_TOPOLOGY)
    if not (in_cells and refusal.resource in arrays.allocatable and 1 < count <= _MOST_CELLS_SHOWN):
        return ""
    free = arrays.grids[refusal.resource][1 : count + 1, column]
    amounts = [max(0, int(amount)) for amount in free]
    *cells, total, said = (
        describe_amount(refusal.resource, amount) for amount in (*amounts, sum(amounts), max(0, refusal.available))
    )
    # The refusal may count something else, such as the CPUs that can be shared, which these would seem to contradict.
    return ", ".join(cells) if said in (*cells, total) else ""
