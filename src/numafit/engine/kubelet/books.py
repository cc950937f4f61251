"""The memory manager's state: bytes in use, and the groups that tie cells together."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Self

from msgspec import Struct

from numafit.engine.kubelet.search import CellMask
from numafit.model.cpuset import ids_of, mask_of
from numafit.model.placement import Charge, ContainerPlacement
from numafit.model.report import MemoryCell

UNKNOWN_MEMORY = 1 << 56  # 64 cells of it still add up within 64 bits


class Capacity(Struct, frozen=True, cache_hash=True):
    cell_ids: tuple[int, ...]
    resources: tuple[str, ...]
    allocatable: tuple[tuple[int, ...], ...]  # by resource, then by cell

    def mask(self, cell_ids: Sequence[int]) -> CellMask:
        return mask_of(index for index, id_ in enumerate(self.cell_ids) if id_ in cell_ids)


class MemoryBooks(Struct, frozen=True, cache_hash=True):
    capacity: Capacity
    balances: tuple[tuple[int, ...], ...]  # free bytes by resource, then by cell; negative if overdrawn
    groups: tuple[CellMask, ...]  # by cell: the cells of its latest block, or itself
    assignments: tuple[int, ...]  # by cell: how many blocks name it

    @classmethod
    def empty(cls, capacity: Capacity) -> Self:
        count = len(capacity.cell_ids)
        return cls(capacity, capacity.allocatable, tuple(1 << cell for cell in range(count)), (0,) * count)

    @property
    def grouped(self) -> bool:
        return any(group & group - 1 for group in self.groups)

    def free(self, resource: str) -> tuple[int, ...]:
        if resource not in self.capacity.resources:
            return (0,) * len(self.groups)
        balances = self.balances[self.capacity.resources.index(resource)]
        return balances if min(balances) >= 0 else tuple(max(0, balance) for balance in balances)

    def hold(self, containers: Iterable[ContainerPlacement]) -> "MemoryBooks":
        books = self
        for resource, size, cells in self._blocks(containers):
            books = books.charged(resource, size, cells)
        return books

    def charged(self, resource: str, size: int, cells: CellMask) -> "MemoryBooks":
        """With one more block, which fills its cells in ascending order."""
        members = ids_of(cells)
        groups, assignments, balances = list(self.groups), list(self.assignments), list(self.balances)
        for cell in members:
            groups[cell] = cells
            assignments[cell] += 1
        if resource in self.capacity.resources:
            row = self.capacity.resources.index(resource)
            free = list(balances[row])
            for cell in members:
                taken = size if cell == members[-1] else min(size, max(0, free[cell]))
                free[cell] -= taken
                size -= taken
            balances[row] = tuple(free)
        return MemoryBooks(self.capacity, tuple(balances), tuple(groups), tuple(assignments))

    def release(self, containers: Iterable[ContainerPlacement]) -> "MemoryBooks":
        """Cells give back in ascending order, whichever pod their bytes were charged to."""
        groups, assignments = list(self.groups), list(self.assignments)
        balances = dict(zip(self.capacity.resources, map(list, self.balances), strict=True))
        allocatable = dict(zip(self.capacity.resources, self.capacity.allocatable, strict=True))
        for resource, size, cells in self._blocks(containers):
            for cell in ids_of(cells):
                assignments[cell] = max(0, assignments[cell] - 1)
                if not assignments[cell]:
                    groups[cell] = 1 << cell
                if resource in balances:
                    returned = min(size, max(0, allocatable[resource][cell] - balances[resource][cell]))
                    balances[resource][cell] += returned
                    size -= returned
        if any(self.assignments) and not any(assignments):
            return MemoryBooks.empty(self.capacity)
        return MemoryBooks(self.capacity, tuple(map(tuple, balances.values())), tuple(groups), tuple(assignments))

    def corrected(self, cells: Sequence[MemoryCell]) -> "MemoryBooks":
        """With the kubelet's own split and groups, which depend on pods that are long gone."""
        groups, assignments = list(self.groups), list(self.assignments)
        balances = dict(zip(self.capacity.resources, map(list, self.balances), strict=True))
        for reported in cells:
            for cell in ids_of(self.capacity.mask([reported.cell])):
                groups[cell] = self.capacity.mask(reported.group) | 1 << cell
                if groups[cell] != 1 << cell:
                    assignments[cell] = max(1, assignments[cell])
                for resource, free in reported.free:
                    if resource in balances:
                        balances[resource][cell] = free
        return MemoryBooks(self.capacity, tuple(map(tuple, balances.values())), tuple(groups), tuple(assignments))

    def taken_since(self, earlier: "MemoryBooks") -> tuple[Charge, ...]:
        charges = []
        for resource, old, new in zip(self.capacity.resources, earlier.balances, self.balances, strict=True):
            if old != new:
                cells = zip(self.capacity.cell_ids, old, new, strict=True)
                charges += [Charge(id_, resource, was - now) for id_, was, now in cells if was != now]
        return tuple(charges)

    def allows(self, cells: CellMask) -> bool:
        """The group rule: cells in use take new blocks only on exactly the set that they already have."""
        return all(self.groups[cell] == cells or not self.assignments[cell] for cell in ids_of(cells))

    def _blocks(self, containers: Iterable[ContainerPlacement]) -> Iterator[tuple[str, int, CellMask]]:
        for container in containers:
            for block in container.blocks:
                if cells := self.capacity.mask(block.cells):
                    yield block.resource, max(0, block.bytes), cells
