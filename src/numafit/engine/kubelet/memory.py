"""The Static memory manager."""

from collections import Counter
from collections.abc import Mapping
from functools import lru_cache, partial
from typing import TypeAlias

from numafit.engine.kubelet.books import UNKNOWN_MEMORY, Capacity, MemoryBooks
from numafit.engine.kubelet.hints import Hint, Hints
from numafit.engine.kubelet.search import CellMask, HintNeed, complete, fewest, lowest_set
from numafit.model.cpuset import ids_of
from numafit.model.kubelet import KubeletSettings
from numafit.model.resources import MEMORY, Amounts, hugepages_resource
from numafit.model.topology import Topology

Reusable: TypeAlias = Mapping[tuple[CellMask, str], int]
"""What a pod's plain init containers leave to its later ones, by exact set of cells and resource."""


def memory_capacity(topology: Topology, settings: KubeletSettings) -> Capacity:
    reserved: Counter[tuple[int, str]] = Counter()
    for cell_id, limits in settings.reserved_memory:
        reserved.update({(cell_id, resource): amount for resource, amount in limits})
    totals = {
        MEMORY: [
            None if cell.memory is None else cell.memory - sum(size * pages for size, pages in cell.hugepages)
            for cell in topology.cells
        ]
    }
    for size in sorted({size for cell in topology.cells for size, _ in cell.hugepages}):
        totals[hugepages_resource(size)] = [size * dict(cell.hugepages).get(size, 0) for cell in topology.cells]
    allocatable = tuple(
        tuple(
            UNKNOWN_MEMORY if total is None else max(0, total - reserved[cell.id, resource])
            for cell, total in zip(topology.cells, row, strict=True)
        )
        for resource, row in totals.items()
    )
    return Capacity(tuple(cell.id for cell in topology.cells), tuple(totals), allocatable)


@lru_cache(maxsize=4096)
def _width(capacity: Capacity, wanted: Amounts) -> int:
    empty = MemoryBooks.empty(capacity)
    count = len(capacity.cell_ids)
    return fewest([HintNeed(size, empty.free(resource)) for resource, size in wanted], (1 << count) - 1) or count


def memory_hints(books: MemoryBooks, wanted: Amounts, reusable: Reusable) -> Hints:
    needs = [HintNeed(size, books.free(resource)) for resource, size in wanted]
    unused = alone = 0
    fixed = []
    for cell, group in enumerate(books.groups):
        bit = 1 << cell
        if not books.assignments[cell]:
            unused |= bit
        elif group == bit and not reusable:
            alone |= bit
        elif group not in fixed and books.allows(group) and _covers(needs, wanted, group, reusable):
            fixed.append(group)
    if alone:
        for need in needs:
            alone &= need.single_cells()
        fixed += [1 << cell for cell in ids_of(alone)]
    return Hints([resource for resource, _ in wanted], needs, unused, _width(books.capacity, wanted), fixed)


def _covers(needs: list[HintNeed], wanted: Amounts, cells: CellMask, reusable: Reusable) -> bool:
    return all(
        need.supply(cells) + reusable.get((cells, resource), 0) >= size
        for need, (resource, size) in zip(needs, wanted, strict=True)
    )


def choose_memory_cells(books: MemoryBooks, wanted: Amounts, reusable: Reusable, hint: Hint) -> CellMask:
    """The cells of a container's blocks, or 0 if the kubelet fails to allocate them."""
    cells, preferred = hint.cells, hint.preferred
    if not cells or not _has_free(books, wanted, cells):
        hints = memory_hints(books, wanted, reusable)
        cells = _best_hint(hints, containing=cells)
        if preferred and cells.bit_count() != hints.width:
            return 0
    # The kubelet does not check one cell against the group rule here.
    return cells if not cells & cells - 1 or books.allows(cells) else 0


def _has_free(books: MemoryBooks, wanted: Amounts, cells: CellMask) -> bool:
    members = ids_of(cells)
    for resource, size in wanted:
        free = books.free(resource)
        if sum([free[cell] for cell in members]) < size:
            return False
    return True


def _best_hint(hints: Hints, containing: CellMask) -> CellMask:
    """The memory manager's own choice, which ignores distances."""
    if not containing and (cells := hints.single_cells()):
        return cells & -cells
    found = [group for group in hints.fixed if not containing & ~group]
    if not containing & ~hints.among and (size := fewest(hints.needs, hints.among, containing)):
        found.append(lowest_set(partial(complete, hints.needs), hints.among, size, containing) or 0)
    return min(found, key=lambda cells: (cells.bit_count(), cells), default=0)
