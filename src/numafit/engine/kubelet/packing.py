"""The static CPU manager's packed choice of CPUs, quirks included."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest

from numafit.model.cpuset import CpuSet, ids_of, lowest, union
from numafit.model.kubelet import KubeletSettings
from numafit.model.topology import Topology


class _Take:
    __slots__ = ("free", "missing", "taken")

    def __init__(self, free: CpuSet, count: int) -> None:
        self.free = free
        self.missing = count
        self.taken = 0

    def add(self, cpus: CpuSet) -> None:
        self.taken |= cpus
        self.free &= ~cpus
        self.missing -= cpus.bit_count()

    def add_whole(self, units: Iterable[CpuSet], size: int = 0) -> None:
        """Take the units that look wholly free and are not too large.

        Given a `size`, the kubelet compares the free count with that average. Where units are uneven it then hands out
        CPUs that are reserved or taken (k8s#140495), and so does this.
        """
        free = self.free
        for unit in units:
            count = unit.bit_count()
            if count <= self.missing and (unit & free).bit_count() == (size or count) and not unit & self.taken:
                self.add(unit)
                if not self.missing:
                    return


def _fullest_first(units: Iterable[CpuSet], free: CpuSet) -> list[CpuSet]:
    """Those with a free CPU. The sort is stable, so ties keep the order of ids."""
    found = [unit for unit in units if unit & free]
    if len(found) > 1:
        found.sort(key=lambda unit: (unit & free).bit_count())
    return found


class Packer:
    def __init__(self, topology: Topology, settings: KubeletSettings) -> None:
        self.cells = [cell.cpus for cell in topology.cells if cell.cpus]
        self.cpus = union(self.cells)  # the kubelet does not see CPUs that are in no cell
        self.cores = self._visible(topology.cores)
        self.sockets = self._visible(topology.sockets) or self.cells
        caches = self._visible(topology.l3) or self.sockets
        count = self.cpus.bit_count()
        self.threads = max(1, count // max(1, len(self.cores)))
        self._socket_size = count // max(1, len(self.sockets))
        self._cache_size = count // max(1, len(caches))
        self._across_cores = settings.distribute_cpus_across_cores
        self._core_by_core = self._across_cores and settings.release >= (1, 38)  # k8s#140766; before, by CPU id
        self._by_cache = settings.prefer_align_cpus_by_uncorecache

        self._cells_first = len(self.sockets) >= len(self.cells)
        self._outer, inner = (self.cells, self.sockets) if self._cells_first else (self.sockets, self.cells)
        self._inner = {outer: [unit for unit in inner if unit & outer] for outer in self._outer}
        self._smallest = min((unit.bit_count() for unit in (*self.cells, *self.sockets)), default=0)
        self._cores = {unit: [core for core in self.cores if core & unit] for unit in (*inner, *caches)}
        self._caches = {cell: [cache for cache in caches if cache & cell] for cell in self.cells}

    def _visible(self, units: Sequence[CpuSet]) -> list[CpuSet]:
        return [unit & self.cpus for unit in units if unit & self.cpus]

    def take(self, free: CpuSet, count: int) -> CpuSet:
        """`count` CPUs from `free`, which has enough."""
        take = _Take(free, count)
        if count >= self._smallest:
            sizes = (0, self._socket_size) if self._cells_first else (self._socket_size, 0)
            take.add_whole(_fullest_first(self._outer, free), sizes[0])
            take.add_whole(self._inner_units(take.free), sizes[1])
        if self._by_cache and take.missing:
            self._take_caches(take)
        if take.missing >= self.threads and not self._across_cores:
            take.add_whole(self._cores_with(take.free, self.threads), self.threads)
        if take.missing:
            for unit in self._for_single_threads(take.free):
                take.add(lowest(unit & take.free, take.missing))
                if not take.missing:
                    break
        return take.taken

    def sorted_cells(self, free: CpuSet) -> list[CpuSet]:
        return _fullest_first(self.cells, free) if self._cells_first else self._inner_units(free)

    def sorted_sockets(self, free: CpuSet) -> list[CpuSet]:
        return self._inner_units(free) if self._cells_first else _fullest_first(self.sockets, free)

    def _for_single_threads(self, free: CpuSet) -> Iterable[CpuSet]:
        if not self._across_cores:
            return self._sorted_cores(free)
        return self._in_laps(free) if self._core_by_core else self.sorted_sockets(free)

    def _in_laps(self, free: CpuSet) -> Iterator[CpuSet]:
        """In each socket, a thread of every core before a second of any."""
        for socket in self.sorted_sockets(free):
            threads = [ids_of(core & free) for core in _fullest_first(self.cores, free & socket)]
            for lap in zip_longest(*threads):
                yield from (1 << cpu for cpu in lap if cpu is not None)

    def _inner_units(self, free: CpuSet) -> list[CpuSet]:
        units: list[CpuSet] = []
        for outer in _fullest_first(self._outer, free):
            for unit in _fullest_first(self._inner[outer], free):
                if unit & outer & free and unit not in units:
                    units.append(unit)
        return units

    def _cores_with(self, free: CpuSet, threads: int) -> Iterator[CpuSet]:
        for unit in self._inner_units(free):
            for core in self._cores[unit]:
                if (core & free).bit_count() == threads:
                    yield core

    def _sorted_cores(self, free: CpuSet) -> Iterator[CpuSet]:
        for unit in self._inner_units(free):
            yield from _fullest_first(self._cores[unit], free)

    def _sorted_caches(self, free: CpuSet) -> list[CpuSet]:
        return [
            cache
            for cell in self.sorted_cells(free)
            for cache in _fullest_first(self._caches[cell], free)
            if cache & cell & free
        ]

    def _take_caches(self, take: _Take) -> None:
        for cache in self._sorted_caches(take.free):
            if take.missing >= self._cache_size:
                take.add_whole(self._sorted_caches(take.free))
            if not take.missing:
                return
            cores = [core for core in self._cores[cache] if core & take.free]
            cpus = union(cores[: -(-take.missing // self.threads)]) & take.free
            if take.missing % 2 and self.threads > 1 and cpus.bit_count() > take.missing:
                cpus ^= 1 << ids_of(cpus)[-1]
            if cpus.bit_count() == take.missing:
                take.add(cpus)
                return
