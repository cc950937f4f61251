"""Prices for free room: a slot for a kind of pod is dear if many ask for it and little of the fleet can offer it."""

from collections import Counter

import numpy as np

from numafit.engine.kubelet import UNKNOWN_MEMORY
from numafit.engine.plugins.fragmentation.slots import HEAVIEST, SlotValue, TabulatedSlotValue, slots
from numafit.engine.search.index.arrays import Arrays, Bools, Floats, Ints
from numafit.engine.search.index.sites import ScoreContext, Sites
from numafit.model.resources import CPU, MEMORY, is_memory

_SMALL_FLEET = 32  # nodes
_MOST_EXACT_CELLS = 1000
_MOST_SAMPLED = 1024  # nodes, and cells, that the supply of slots is counted on
_MOST_KINDS, _MOST_NODE_KINDS, _MOST_OTHER_RESOURCES = 32, 8, 3
# Large nodes would be broken up before the first large pod shows itself, so each kind of node counts as a fraction
# of a pod that fills it, but for what DaemonSets take.
_UNSEEN_PODS, _UNSEEN_FILL = 0.02, 0.9
_LEAST_SHARE = 1e-3  # keeps the weights within the range of whole numbers


def is_small(arrays: Arrays) -> bool:
    return len(arrays.entries) <= _SMALL_FLEET


class Prices:
    """Kinds that fit in a cell are counted cell by cell, and larger ones node by node."""

    def __init__(self, context: ScoreContext) -> None:
        arrays = context.arrays
        kinds = [kind for kind in context.mix.kinds() if kind[1].keys() <= arrays.allocatable.keys()]
        self.resources = _resources(kinds, context.devices)
        columns = _sample(len(arrays.entries))
        sizes = np.array([arrays.allocatable[name] for name in self.resources])
        sizes[sizes > UNKNOWN_MEMORY / 2] = 0
        self._per_total = np.divide(1, total := sizes.sum(axis=1), out=np.zeros(len(sizes)), where=total > 0)

        counts = np.array([count for count, _ in kinds], np.float64)
        needs = np.array([[asked.get(name, 0) for _, asked in kinds] for name in self.resources], np.float64)
        # The root keeps a rare large kind among many common small ones.
        kept = self._heaviest(needs, np.sqrt(counts), _MOST_KINDS)
        needs, counts = needs[:, kept], counts[kept]
        beside = _beside_devices(needs, counts, np.array([name in context.devices for name in self.resources]))
        cell = np.array([arrays.scale(name) for name in self.resources])
        wide = ((needs > cell[:, None]) & (self._per_total > 0)[:, None]).any(axis=0)
        if not is_small(arrays):
            unseen = self._node_kinds(sizes[:, columns])
            needs = np.concatenate([needs, unseen], axis=1)
            counts = np.append(counts, np.full(unseen.shape[1], _UNSEEN_PODS))
            wide = np.append(wide, np.ones(unseen.shape[1], np.bool_))

        supply = _supply(arrays, self.resources, columns, needs, wide) + 1
        share = self._share(needs)
        weights = counts * share / supply / np.maximum(supply * share, _LEAST_SHARE) ** 2
        weights = np.ceil(weights * (HEAVIEST / weights.max())) if weights.any() else weights
        self._fleet_worth = float((weights * supply).sum())
        largest = None if arrays.cell_count.sum() + (arrays.cell_count == 0).sum() <= _MOST_EXACT_CELLS else sizes
        self._in_cells = _slot_value(needs[:, ~wide], weights[~wide], beside, largest)
        self._on_nodes = _slot_value(needs[:, wide], weights[wide], np.zeros_like(beside), largest)

    def points(self, sites: Sites) -> Floats:
        """0 if no slot is lost, and about 50 if the pod takes its own share of all that are left."""
        asked = dict(sites.context.request.total)
        taken = np.array([[asked.get(name, 0)] for name in self.resources], np.float64)
        grids = [sites.context.arrays.grid(name) for name in self.resources]
        nodes = _gather(grids, sites.column)
        np.maximum(nodes, 0, out=nodes)
        loss = self._on_nodes.loss(nodes, taken) if self._on_nodes else np.zeros(len(sites))
        if self._in_cells:
            cells = _gather(grids, sites.row * grids[0].shape[1] + sites.column)
            loss += self._in_cells.loss(_within(cells, nodes), taken)
        usual = 1 + self._fleet_worth * float(self._per_total @ taken[:, 0]) / len(taken)
        return 100 * loss / (loss + usual)

    def _share(self, needs: Floats) -> Floats:
        """Each kind's fractions of the fleet's resources, added up."""
        share: Floats = (self._per_total[:, None] * needs).sum(axis=0)
        return share

    def _heaviest(self, needs: Floats, factors: Floats | float, most: int) -> Ints:
        heft = self._share(needs) * factors
        order = np.argsort(-heft, kind="stable")[:most]
        return order[heft[order] > 0]

    def _node_kinds(self, sizes: Floats) -> Floats:
        # Like machines differ by a few pages of memory.
        _, distinct = np.unique(np.rint(32 * np.log2(self._share(sizes) + 1e-12)), return_index=True)
        needs = sizes[:, distinct]
        needs[:2] = np.floor(needs[:2] * _UNSEEN_FILL)
        return needs[:, self._heaviest(needs, 1, _MOST_NODE_KINDS)]


def _resources(kinds: list[tuple[int, dict[str, int]]], devices: tuple[str, ...]) -> tuple[str, ...]:
    """CPU and memory, with the devices and hugepages that most pods ask for."""
    askers: Counter[str] = Counter()
    for count, asked in kinds:
        for name in asked:
            askers[name] += count
    others = [name for name, _ in askers.most_common() if name in devices or (is_memory(name) and name != MEMORY)]
    return CPU, MEMORY, *others[:_MOST_OTHER_RESOURCES]


def _beside_devices(needs: Floats, counts: Floats, is_device: Bools) -> Floats:
    """For each device, a column of the CPU and memory that the commonest kind asks for with one of them."""
    beside = np.zeros((len(needs), len(needs)))
    for device in np.flatnonzero(is_device & needs.any(axis=1)):
        usual = needs[:, (counts * (needs[device] > 0)).argmax()]
        beside[:2, device] = usual[:2] // usual[device]
    return beside


def _gather(grids: list[Floats], index: Ints) -> Floats:
    rooms = np.empty((len(grids), len(index)))
    for grid, room in zip(grids, rooms, strict=True):
        grid.take(index, out=room, mode="clip")  # the mode that needs no buffer
    return rooms


def _within(cells: Floats, nodes: Floats) -> Floats:
    """Unbound pods take from the node's totals alone, and what a report leaves out may be in any cell."""
    np.copyto(cells, nodes, where=cells < 0)
    return np.minimum(cells, nodes, out=cells)


def _sample(count: int) -> Ints:
    if count <= _MOST_SAMPLED:
        return np.arange(count)
    # Steps of the golden ratio fall in step with no pattern in the nodes' names.
    return (np.arange(_MOST_SAMPLED) * 0.6180339887 % 1 * count).astype(np.intp)


def _supply(arrays: Arrays, resources: tuple[str, ...], columns: Ints, needs: Floats, wide: Bools) -> Floats:
    """How many slots the fleet has for each kind."""
    grids = np.array([arrays.grid(name).take(columns, axis=1) for name in resources])
    nodes, cell_count = np.maximum(grids[:, 0], 0), arrays.cell_count.take(columns)
    real = np.arange(arrays.rows)[:, None] <= cell_count
    real[0] = cell_count == 0  # a node without a report counts as one cell
    cells = _within(grids, nodes[:, None])[:, real]
    sample = _sample(cells.shape[1])
    supply = np.empty(len(wide))
    supply[wide] = slots(needs[:, wide], nodes).sum(axis=1)
    supply[~wide] = slots(needs[:, ~wide], cells[:, sample]).sum(axis=1) * (cells.shape[1] / len(sample))
    return supply * (len(arrays.entries) / len(columns))


def _slot_value(needs: Floats, weights: Floats, beside: Floats, node_sizes: Floats | None) -> SlotValue | None:
    if not len(weights):
        return None
    if node_sizes is None:
        return SlotValue(needs, weights, beside)
    largest = node_sizes.max(axis=1)
    # A resource whose amounts are all unknown limits nothing.
    return TabulatedSlotValue(needs * (largest > 0)[:, None], weights, beside, np.maximum(largest, 1))
