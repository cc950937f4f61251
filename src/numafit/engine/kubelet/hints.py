"""A resource's topology hints, described instead of listed."""

from collections.abc import Sequence

from msgspec import Struct

from numafit.engine.kubelet.search import CellMask, HintNeed, fewest, meets


class Hints(Struct):
    """Every subset of `among` that meets the needs, and the sets in `fixed`."""

    resources: Sequence[str]  # of the first needs; the kubelet merges one copy of the hints for each
    needs: Sequence[HintNeed]
    among: CellMask
    width: int  # a hint is preferred if it has this many cells
    fixed: Sequence[CellMask] = ()  # memory's cells and groups that are in use, which no other hint overlaps
    sockets: int = 0  # under align-by-socket, a hint on this many sockets is preferred too

    def has(self, cells: CellMask) -> bool:
        return cells in self.fixed or (not cells & ~self.among and meets(self.needs, cells))

    def exist(self) -> bool:
        return bool(self.fixed) or (self.among != 0 and meets(self.needs, self.among))

    def single_cells(self) -> CellMask:
        cells = self.among
        for need in self.needs:
            cells &= need.single_cells()
        for group in self.fixed:
            if not group & group - 1:
                cells |= group
        return cells

    def narrowest(self) -> int:
        """The size of the smallest hint, which must exist."""
        if self.single_cells():
            return 1
        sizes = [group.bit_count() for group in self.fixed]
        return min(filter(None, [*sizes, fewest(self.needs, self.among)]))


class Hint(Struct, frozen=True):
    """The topology manager's decision."""

    cells: CellMask  # 0 is any
    preferred: bool
