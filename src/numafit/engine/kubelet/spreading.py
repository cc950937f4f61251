"""The option distribute-cpus-across-numa: equal shares from as few cells as possible."""

from collections.abc import Sequence
from itertools import combinations

from numafit.engine.kubelet.packing import Packer
from numafit.model.cpuset import CpuSet

_FEW = 8


def take_spread(packer: Packer, free: CpuSet, count: int, group: int) -> CpuSet:
    """`count` CPUs from `free`, dealt out `group` at a time."""
    if count % group:
        return packer.take(free, count)
    cells = packer.sorted_cells(free)
    sizes = [(cell & free).bit_count() for cell in cells]
    groups_a_cell = _ceil(_ceil(packer.cpus.bit_count(), group), len(packer.cells))
    for width in range(_ceil(count // group, groups_a_cell), min(count // group, len(cells)) + 1):
        # The kubelet tries every combination for the most even leftovers, which the roomiest cells give.
        chosen = _roomiest(range(len(cells)), sizes, width)
        share = count // width // group * group
        if min(sizes[cell] for cell in chosen) < share or sum(sizes[cell] // group for cell in chosen) < count // group:
            continue
        left = {cell: sizes[cell] - share for cell in chosen}
        turns = [(cell, share) for cell in chosen]
        turns += [(cell, group) for cell in _deal_remainder(left, (count - share * width) // group, group)]
        taken = 0
        for cell, amount in turns:
            taken |= packer.take(cells[cell] & free & ~taken, amount)
        return taken
    return packer.take(free, count)


def _ceil(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def _roomiest(cells: Sequence[int], sizes: Sequence[int] | dict[int, int], count: int) -> list[int]:
    return sorted(sorted(cells, key=lambda cell: -sizes[cell])[:count])


def _deal_remainder(left: dict[int, int], turns: int, group: int) -> list[int]:
    """The cell of each further group: round-robin over the subset that leaves the cells most even."""
    able = [cell for cell, size in left.items() if size >= group]
    deals = []
    for width in range(len(able), 0, -1):
        # Over several laps a cell that runs dry passes its turn on, which can beat the roomiest cells.
        subsets = combinations(able, width) if width < turns and len(able) <= _FEW else [_roomiest(able, left, width)]
        for subset in subsets:
            dealt = [cell for lap in range(1, turns + 1) for cell in subset if left[cell] >= lap * group][:turns]
            if len(dealt) == turns:
                deals.append(dealt)
    return min(
        deals, key=lambda dealt: sum((size - group * dealt.count(cell)) ** 2 for cell, size in left.items()), default=[]
    )
