"""The topology manager: merge the resources' hints under a policy."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import combinations
from math import comb

from numafit.engine.kubelet.hints import Hint, Hints
from numafit.engine.kubelet.overlap import Family, overlap
from numafit.engine.kubelet.search import CellMask, Completion, complete, fewest, lowest_set, meets
from numafit.model.cpuset import ids_of, lowest, mask_of, union
from numafit.model.kubelet import KubeletSettings
from numafit.model.request import Policy
from numafit.model.topology import Topology

_MOST_COMPARED = comb(8, 4)  # so the closest set is exact on up to 8 cells


class TopologyManager:
    def __init__(self, topology: Topology, settings: KubeletSettings) -> None:
        self._policy = settings.policy
        self._all = (1 << len(topology.cells)) - 1
        self._sockets = [
            mask_of(index for index, cell in enumerate(topology.cells) if cell.cpus & socket)
            for socket in topology.sockets
        ]
        self._distances: list[list[int]] = []
        if settings.prefer_closest_numa_nodes:
            rows = [dict(cell.distances) for cell in topology.cells]
            self._distances = [
                [row.get(other.id, 10 if other is cell else 20) for other in topology.cells]
                for cell, row in zip(topology.cells, rows, strict=True)
            ]

    def merge(self, resources: Sequence[Hints]) -> Hint | None:
        """The merged hint, or None if the policy rejects it."""
        if self._policy is Policy.SINGLE_NUMA_NODE:
            cells = self._single_cells(resources)
            if not cells:
                return None
            return Hint(cells & -cells if resources and self._all > 1 else 0, True)
        if cells := self._preferred(resources) if resources else self._all:
            return Hint(cells, True)
        if self._policy is Policy.RESTRICTED:
            return None
        return Hint(self._unpreferred([hints for hints in resources if hints.exist()]) or self._all, False)

    def _single_cells(self, resources: Sequence[Hints]) -> CellMask:
        cells = self._all
        for hints in resources:
            cells &= hints.single_cells() if hints.width == 1 else 0
        return cells

    def _preferred(self, resources: Sequence[Hints]) -> CellMask:
        """The best set that is a preferred hint of every resource."""
        if cells := self._single_cells(resources):
            return self._best([1 << cell for cell in ids_of(cells)]) if self._distances else cells & -cells
        by_socket = next((hints for hints in resources if hints.sockets), None)
        widths = {hints.width for hints in resources if hints is not by_socket}
        if len(widths) > 1:
            return 0
        if by_socket is None or widths == {by_socket.width}:
            return self._common(resources, self._all, widths.pop())
        if not widths and (cells := self._common(resources, self._all, by_socket.width)):
            return cells
        return self._on_fewest_sockets(resources, by_socket, next(iter(widths), 0))

    def _on_fewest_sockets(self, resources: Sequence[Hints], cpus: Hints, width: int) -> CellMask:
        """The best set that align-by-socket prefers. `width` is the other resources', or 0 if there are none."""
        if all(socket.bit_count() == 1 for socket in self._sockets):
            return 0  # sockets then prefer nothing that the CPUs' own width does not
        best = 0
        for within in sorted(map(union, combinations(self._sockets, cpus.sockets))):
            if within.bit_count() < width or not all(meets(hints.needs, within) or hints.fixed for hints in resources):
                continue
            size = width or fewest(cpus.needs, within) or 0
            if best and not self._distances and self._rank(best) < self._rank(lowest(within, size)):
                continue
            cells = self._common(resources, within, size)
            if sum(bool(cells & socket) for socket in self._sockets) == cpus.sockets:
                best = self._best([best, cells])
        return best

    def _common(self, resources: Sequence[Hints], among: CellMask, size: int) -> CellMask:
        """The best set of that size that is a hint of every resource."""
        found = [
            group
            for hints in resources
            for group in hints.fixed
            if group.bit_count() == size and not group & ~among and all(other.has(group) for other in resources)
        ]
        for hints in resources:
            among &= hints.among
        needs = [need for hints in resources for need in hints.needs]
        return self._best([*found, self._search(partial(complete, needs), among, size)])

    def _unpreferred(self, resources: Sequence[Hints]) -> CellMask:
        """The best intersection of one hint from each: as near as can be to the widest of their narrowest hints."""
        if not resources:
            return 0
        target = max(hints.narrowest() for hints in resources)
        found = []
        for families, among in self._alternatives(resources):
            for family in families:
                among &= family.among
            if not families:
                found.append(among)
            elif among:
                found.append(self._search(partial(overlap, families, among), among, min(target, among.bit_count())))
        sizes = {cells.bit_count() for cells in found if cells}
        size = min(sizes, key=lambda size: (size > target, abs(size - target)), default=0)
        return self._best([cells for cells in found if cells.bit_count() == size])

    def _alternatives(self, resources: Sequence[Hints]) -> Iterator[tuple[list[Family], CellMask]]:
        """Memory's hint is one of its fixed sets, or lies among its unused cells."""
        plain = [Family(hints.needs, hints.among) for hints in resources if not hints.fixed for _ in hints.resources]
        memory = next((hints for hints in resources if hints.fixed), None)
        if memory is None:
            yield plain, self._all
            return
        for group in memory.fixed:
            yield plain, group
        if memory.among and memory.has(memory.among):
            yield plain + [Family(memory.needs, memory.among)] * len(memory.resources), self._all

    def _search(self, completion: Completion, among: CellMask, size: int) -> CellMask:
        first = lowest_set(completion, among, size)
        if first is None or not self._distances:
            return first or 0
        cells = ids_of(among)
        if comb(len(cells), size) <= _MOST_COMPARED:
            rivals = {mask_of(chosen) for chosen in combinations(cells, size)}
        else:
            rivals = {mask_of(sorted(cells, key=self._distances[seed].__getitem__)[:size]) for seed in cells}
        ranked = sorted(rivals | {first}, key=self._rank)
        return next(rival for rival in ranked if rival == first or completion(rival, 0, 0) is not None)

    def _best(self, sets: Sequence[CellMask]) -> CellMask:
        return min(filter(None, sets), key=self._rank, default=0)

    def _rank(self, cells: CellMask) -> tuple[int, int, CellMask]:
        members = ids_of(cells) if self._distances else ()
        return cells.bit_count(), sum([self._distances[a][b] for a in members for b in members]), cells
