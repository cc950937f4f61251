"""The option distribute-cpus-across-numa: equal shares from as few cells as possible."""

from collections.abc import Iterable, Sequence
from itertools import combinations

from numafit.engine.kubelet.packing import Packer
from numafit.model.cpuset import CpuSet, union
from numafit.model.kubelet import KubeletSettings

_FEW = 8


def take_spread(packer: Packer, settings: KubeletSettings, free: CpuSet, count: int, hinted: int = 0) -> CpuSet | None:
    """`count` CPUs from `free`, or None if the kubelet would never finish. Its hint has `hinted` cells."""
    group = packer.threads if settings.full_pcpus_only else 1
    if count % group:
        return packer.take(free, count)
    cells = packer.sorted_cells(free)
    groups_a_cell = _ceil(_ceil(packer.cpus.bit_count(), group), len(packer.cells))
    least, most = _ceil(count // group, groups_a_cell), min(count // group, len(cells))
    if settings.release >= (1, 38) and hinted <= most:  # k8s#139456
        least = max(least, hinted)
    spread = _Spread(packer, settings, cells, free, count, group)
    for width in range(least, most + 1):
        turns = spread.turns(width)
        if turns is None:
            return None
        if turns:
            taken = 0
            for cell, amount in turns:
                taken |= packer.take(cells[cell] & free & ~taken, amount)
            return taken
    return packer.take(free, count)


class _Spread:
    """Shares one request among cells, `group` CPUs at a time. A cell is an index into `cells`."""

    def __init__(
        self, packer: Packer, settings: KubeletSettings, cells: list[CpuSet], free: CpuSet, count: int, group: int
    ) -> None:
        self._count, self._group, self._cells = count, group, cells
        self._sizes = [(cell & free).bit_count() for cell in cells]
        self._sockets = packer.sockets if settings.align_by_socket and settings.release >= (1, 37) else []  # k8s#139778
        self._may_hang = settings.release < (1, 38) and sum(size % group for size in self._sizes) >= group  # k8s#140730

    def turns(self, width: int) -> list[tuple[int, int]] | None:
        """Each (cell, CPUs) over the best `width` cells; empty if none will do, and None if the kubelet would hang."""
        sizes, group = self._sizes, self._group
        even_share = self._count // width // group * group
        if self._may_hang and len(sizes) > _FEW and sum(sorted(sizes)[-width:]) >= self._count:
            spare = [size - even_share for size in sizes]  # as if any of them could be chosen together
            if _never_ends(spare, self._count - even_share * width, group):
                return None
        best: list[tuple[int, int]] = []
        best_rank = None
        for chosen in self._candidates(width):
            share = min(even_share, *(sizes[cell] // group * group for cell in chosen))
            enough = sum(sizes[cell] // group for cell in chosen) >= self._count // group
            if not enough or (share < even_share and not self._sockets):
                continue
            left, remainder = {cell: sizes[cell] - share for cell in chosen}, self._count - share * width
            if self._may_hang and _never_ends(left.values(), remainder, group):
                return None
            turns = [(cell, share) for cell in chosen]
            turns += [(cell, group) for cell in _deal_remainder(left, remainder // group, group)]
            after = list(sizes)
            for cell, amount in turns:
                after[cell] -= amount
            cpus = union(self._cells[cell] for cell in chosen)
            apart = sum(socket & cpus != 0 for socket in self._sockets) > 1
            rank = apart, sum(size * size for size in after)
            if best_rank is None or rank < best_rank:
                best, best_rank = turns, rank
                if not apart and len(set(after)) == 1:  # the kubelet looks no further, so nothing later hangs it
                    break
        return best

    def _candidates(self, width: int) -> Iterable[Sequence[int]]:
        """The kubelet tries every combination for the most even leftovers, which the roomiest cells give."""
        everywhere = range(len(self._cells))
        if (self._sockets or self._may_hang) and len(everywhere) <= _FEW:
            return combinations(everywhere, width)
        homes = [[cell for cell in everywhere if self._cells[cell] & socket] for socket in self._sockets]
        return sorted(_roomiest(cells, self._sizes, width) for cells in (everywhere, *homes) if len(cells) >= width)


def _never_ends(left: Iterable[int], remainder: int, group: int) -> bool:
    """Whether some of the cells have the remainder between them, but not in whole groups. The kubelet tries all."""
    most = {0: 0}  # by the CPUs in whole groups that some cells have, the most that they can have in all
    for size in left:
        if size >= group:
            for whole, total in list(most.items()):
                if (with_it := whole + size - size % group) < remainder:
                    most[with_it] = max(most.get(with_it, 0), total + size)
    return 0 < remainder <= max(most.values())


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
