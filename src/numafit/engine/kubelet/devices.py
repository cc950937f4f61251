"""The device manager. Among equally placed devices its choice is arbitrary."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from numafit.engine.kubelet.hints import Hints
from numafit.engine.kubelet.search import CellMask, HintNeed, fewest
from numafit.model.cpuset import ids_of, lowest_id, mask_of
from numafit.model.topology import Topology


class DevicePool:
    """The devices of one resource."""

    def __init__(self, resource: str, topology: Topology) -> None:
        self.resource = resource
        self._count = len(topology.cells)
        self._all = (1 << self._count) - 1
        devices = [device for device in topology.devices if device.resource == resource]
        index = {cell.id: position for position, cell in enumerate(topology.cells)}
        self._homes = {d.id: mask_of(index[cell] for cell in d.cells if cell in index) for d in devices}
        self._placed = {device.id for device in devices if device.cells}  # even on a cell that does not exist
        self._healthy = [(resource, id_) for id_ in sorted((d.id for d in devices if d.healthy), key=self.order)]
        self._widths: dict[int, int] = {}

    def order(self, id_: str) -> tuple[int, int, int, str]:
        """Our guess at the kubelet's choice: the lowest cell, then the lowest id, with gpu-2 before gpu-10."""
        return lowest_id(self._homes[id_] or 1 << self._count), self._homes[id_], len(id_), id_

    def free(self, taken: Collection[tuple[str, str]]) -> list[str]:
        return [key[1] for key in self._healthy if key not in taken]

    def hints(self, count: int, free: Sequence[str], reusable: Sequence[str]) -> Hints | None:
        """None if the resource has no topology."""
        if not self._placed:
            return None
        needs = [self._need(count, [*free, *reusable])]
        needs += [self._need(1, [id_]) for id_ in reusable if id_ in self._placed]
        wanted = min(count, len(self._homes) + 1)
        if wanted not in self._widths:
            self._widths[wanted] = fewest([self._need(wanted, self._homes)], self._all) or self._count
        return Hints((self.resource,), needs, self._all, self._widths[wanted])

    def _need(self, count: int, ids: Collection[str]) -> HintNeed:
        per_cell = [0] * self._count
        spanning: dict[CellMask, int] = {}
        for id_ in ids:
            homes = self._homes[id_]
            if homes & homes - 1:
                spanning[homes] = spanning.get(homes, 0) + 1
            elif homes:
                per_cell[homes.bit_length() - 1] += 1
        return HintNeed(count, per_cell, list(spanning.items()))

    def tiers(self, free: Sequence[str], cells: CellMask) -> Iterator[Sequence[str]]:
        """The free devices in the order that the kubelet uses them up."""
        if not cells:
            yield free
            return
        yield [id_ for id_ in free if self._homes[id_] & cells]
        yield [id_ for id_ in free if id_ in self._placed and not self._homes[id_] & cells]
        yield [id_ for id_ in free if id_ not in self._placed]

    def scattered(self, ids: Sequence[str], cells: CellMask) -> bool:
        """Whether it is open which cells a choice among these ends up in."""
        homes = {self._homes[id_] for id_ in ids}
        in_one_cell = len(ids_of(cells)) == 1 and all(home & cells for home in homes)
        return len(homes) > 1 and not in_one_cell

    def choices(self, ids: Sequence[str], count: int) -> Iterator[list[str]]:
        """Every way to take `count` of them that differs in cells, lowest cells first."""
        kinds = Counter(self._homes[id_] for id_ in ids)
        return _splits([[id_ for id_ in ids if self._homes[id_] == home] for home in kinds], count)


def _splits(kinds: Sequence[list[str]], count: int) -> Iterator[list[str]]:
    if not count:
        yield []
        return
    first, *others = kinds
    least = max(0, count - sum(map(len, others)))
    for taken in range(min(count, len(first)), least - 1, -1):
        for rest in _splits(others, count - taken):
            yield first[:taken] + rest
