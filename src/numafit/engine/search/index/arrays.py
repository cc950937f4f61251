"""What is free on every node, as one array for each resource."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from numafit.engine.kubelet import UNKNOWN_MEMORY
from numafit.engine.nodes.machine import Machine
from numafit.engine.nodes.node_info import NodeInfo
from numafit.engine.nodes.state import NodeState
from numafit.engine.nodes.traits import NodeTraits, traits_of
from numafit.model.placement import Mode
from numafit.model.resources import CPU, MEMORY, PODS

Floats: TypeAlias = NDArray[np.float64]  # exact up to 8 PiB, and scorers need no conversion
Ints: TypeAlias = NDArray[np.intp]
Bools: TypeAlias = NDArray[np.bool_]
_Scalar = TypeVar("_Scalar", bound=np.generic)

# Grids beside the resources' own.
POOL = "shared pool"  # row 0 has all CPUs that are not exclusive, on a pin node
BINDABLE = "bindable CPUs"
CLAIMABLE = "free devices of DRA drivers"
SPARE = "spare CPU"  # row 0 has the millicores that one more borrower could expect
MANAGED = "managed "  # a prefix: the books of the kubelet's memory manager


class Arrays:
    """A column is a node, in the order of their names.

    In a grid, row 0 is the node's total and row 1 + n is its cell at position n. A cell that a node lacks holds -1.
    A grid never has less than the exact fit could use, so it never rules out a node that fits.
    """

    def __init__(self, claimable: Callable[[NodeInfo], tuple[int, ...]]) -> None:
        """`claimable` gives a node's rows of that grid, or none if it has no such devices."""
        self._claimable = claimable
        self.entries: list[NodeInfo] = []
        self.rows = 1
        self.grids: dict[str, Floats] = {}
        self.allocatable: dict[str, Floats] = {}
        self.all_traits: list[NodeTraits] = []
        self.traits: Ints = np.zeros(0, np.intp)  # an index into `profiles`
        self.cell_count: Ints = np.zeros(0, np.intp)
        self.roomiest_cell: Floats = np.zeros(0)  # the most that any of a node's cells has in the CPU grid
        self.equivalence_class: Ints = np.zeros(0, np.intp)  # equal where only name, labels and taints differ
        self.awaiting_report: Bools = np.zeros(0, np.bool_)
        self.writes = 0  # grows with every change
        self.written: Ints = np.zeros(0, np.intp)  # for each column, `writes` when it last changed
        self._largest_cell: dict[str, Floats] = {}
        self._scales: dict[str, float] = {}
        self._sizes_changed = False
        self._traits_ids: dict[NodeTraits, int] = {}
        self._kinds: dict[NodeInfo, Hashable] = {}
        self._classes = _EquivalenceClasses()

    @property
    def class_count(self) -> int:
        return self._classes.size

    def grid(self, key: str) -> Floats:
        if key not in self.grids:
            self.grids[key] = self._blank(self.rows, len(self.entries))
        return self.grids[key]

    def free(self, resource: str) -> Floats:
        return self.grids[resource][0].clip(0) if resource in self.grids else np.zeros(len(self.entries))

    def capacity(self, resource: str) -> Floats:
        return self.allocatable.get(resource, np.zeros(len(self.entries)))

    def scale(self, resource: str) -> float:
        """The most of a resource that one cell of the fleet can hold. A node without a report counts as one cell."""
        if resource not in self._scales:
            sizes = self._largest_cell.get(resource, np.zeros(0))
            self._scales[resource] = float(sizes[sizes < UNKNOWN_MEMORY / 2].max(initial=1))
        return self._scales[resource]

    def rearrange(self, entries: list[NodeInfo]) -> Ints:
        """Change the set of nodes, and return their earlier columns. New ones have -1, and must be updated next."""
        before = np.array([entry.column for entry in entries], np.intp)
        for arrays in (self.grids, self.allocatable, self._largest_cell):
            arrays.update({key: moved(array, before) for key, array in arrays.items()})
        self.traits, self.cell_count, self.equivalence_class, self.written = (
            moved(array, before) for array in (self.traits, self.cell_count, self.equivalence_class, self.written)
        )
        self.roomiest_cell = moved(self.roomiest_cell, before)
        self.awaiting_report = moved(self.awaiting_report, before)
        for entry in set(self.entries) - set(entries):
            entry.column = -1
            self._kinds.pop(entry, None)
            self._classes.leave(entry)
        for column, entry in enumerate(entries):
            entry.column = column
        self.entries, self._sizes_changed, self.writes = entries, True, self.writes + 1
        return before

    def update(self, entries: Iterable[NodeInfo]) -> None:
        for entry in entries:
            self._write(entry)
        if self._sizes_changed:
            self._sizes_changed = False
            self._scales.clear()
            for resource, sizes in list(self.allocatable.items()):  # one that no node has must not count in a score
                if resource not in (CPU, MEMORY, PODS) and not sizes.any():
                    del self.allocatable[resource], self._largest_cell[resource]

    def _write(self, entry: NodeInfo) -> None:
        assert entry.node
        column, state, requested = entry.column, entry.state_with_nominated, entry.taken
        self.written[column] = self.writes = self.writes + 1
        kind = (entry.node.allocatable, state and state.machine)
        if self._kinds.get(entry) != kind:
            self._kinds[entry] = kind
            self._reset(entry, state)
        for resource, amount in entry.node.allocatable:
            self.grids[resource][0, column] = amount - requested.get(resource, 0)
        for key, cells in _cell_rooms(state) if state else ():
            self.grid(key)[1 : len(cells) + 1, column] = cells
            if key == CPU:
                self.roomiest_cell[column] = max(cells)
        if state and state.machine.mode is Mode.PIN:
            self.grids[POOL][0, column] = (state.pool | state.unassigned).bit_count() * 1000
        self.grid(SPARE)[0, column] = _spare(state, self.grids[CPU][0, column])
        if (claimable := self._claimable(entry)) or CLAIMABLE in self.grids:
            self.grid(CLAIMABLE)[:, column] = (*claimable, *[0] * (self.rows - len(claimable)))
        traits = traits_of(state)
        if traits not in self._traits_ids:
            self._traits_ids[traits] = len(self.all_traits)
            self.all_traits.append(traits)
        self.traits[column] = self._traits_ids[traits]
        self.awaiting_report[column] = entry.awaiting_report
        # Nominations and a live agent make a fit depend on more than the state.
        alone = entry.nominated or (entry.has_live_agent and entry.holdings)
        self.equivalence_class[column] = self._classes.join(
            entry, entry if alone else (state, kind[0], frozenset(requested.items()), claimable)
        )

    def _reset(self, entry: NodeInfo, state: NodeState | None) -> None:
        assert entry.node
        column, cells = entry.column, len(state.machine.ids) if state else 0
        if cells >= self.rows:
            padding = self._blank(cells + 1, len(self.entries))[self.rows :]
            self.grids = {key: np.concatenate([grid, padding]) for key, grid in self.grids.items()}
            self.rows = cells + 1
        for grid in self.grids.values():
            grid[0, column], grid[1:, column] = 0, -1
        for sizes in (*self.allocatable.values(), *self._largest_cell.values()):
            sizes[column] = 0
        self.cell_count[column], self.roomiest_cell[column] = cells, -1
        largest = _largest_rooms(state.machine) if state else {}
        for resource, amount in ((CPU, 0), (MEMORY, 0), (PODS, 0), *entry.node.allocatable):
            if resource not in self.allocatable:
                self.grid(resource)
                self.allocatable[resource], self._largest_cell[resource] = np.zeros((2, len(self.entries)))
            self.allocatable[resource][column] = amount
            self._largest_cell[resource][column] = min(amount, largest.get(resource, amount))
        self._sizes_changed = True

    @staticmethod
    def _blank(rows: int, columns: int) -> Floats:
        grid = np.full((rows, columns), -1.0)
        grid[0] = 0
        return grid


def moved(array: NDArray[_Scalar], before: Ints) -> NDArray[_Scalar]:
    """Each column from where it was `before`, and zeros for -1."""
    result, (kept,) = np.zeros((*array.shape[:-1], len(before)), array.dtype), (before >= 0).nonzero()
    result[..., kept] = array[..., before[kept]]
    return result


def _spare(state: NodeState | None, unrequested: float) -> float:
    """Until an agent has measured it, what nobody requested and what is lent are taken to be idle."""
    if state is None:
        return unrequested
    if state.spare_cpu is not None:
        return state.spare_cpu / (state.borrowers + 1)
    lent = (state.borrowable & state.lent).bit_count() * 1000 if state.lent else 0
    return (unrequested + lent) / (state.borrowers + 1)


@lru_cache(maxsize=256)
def _largest_rooms(machine: Machine) -> dict[str, int]:
    return {key: max(rooms) for key, rooms in _cell_rooms(NodeState.empty(machine))}


def _cell_rooms(state: NodeState) -> Iterator[tuple[str, Sequence[int]]]:
    machine = state.machine
    rooms = state.exclusive_room()
    if machine.isolated:
        isolated = state.unassigned & machine.isolated
        rooms = [room + (isolated & cpus).bit_count() for room, cpus in zip(rooms, machine.cpus, strict=True)]
    yield CPU, [room * 1000 for room in rooms]
    if machine.mode is Mode.PIN:
        pool, bindable = state.pool, state.bindable
        pool_room = zip(state.pool_room(), machine.cpus, strict=True)
        yield POOL, [max(0, room) if pool & cpus else -1 for room, cpus in pool_room]
        yield BINDABLE, [(bindable & cpus).bit_count() for cpus in machine.cpus]
    for resource, free in zip(machine.memory, state.memory, strict=True):
        if min(free) <= 0:
            free = tuple(max(0, room) if has else -1 for room, has in zip(free, machine.has_memory, strict=True))
        yield resource, free
        if machine.settings.static_memory:
            yield MANAGED + resource, state.books.free(resource)
    for resource in machine.devices:
        local, anywhere = state.free_devices(resource)
        yield resource, [count + anywhere for count in local]


class _EquivalenceClasses:
    """Small dense numbers for the distinct keys that nodes have now."""

    def __init__(self) -> None:
        self.size = 0
        self._key_of: dict[NodeInfo, Hashable] = {}
        self._classes: dict[Hashable, list[int]] = {}  # key: [number, members]
        self._unused: list[int] = []

    def join(self, entry: NodeInfo, key: Hashable) -> int:
        self.leave(entry)
        if (found := self._classes.get(key)) is None:
            found = self._classes[key] = [self._unused.pop() if self._unused else self.size, 0]
            self.size = max(self.size, found[0] + 1)
        found[1] += 1
        self._key_of[entry] = key
        return found[0]

    def leave(self, entry: NodeInfo) -> None:
        if (key := self._key_of.pop(entry, None)) is not None:
            found = self._classes[key]
            found[1] -= 1
            if not found[1]:
                self._unused.append(self._classes.pop(key)[0])
