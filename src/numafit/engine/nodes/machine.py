"""A topology with its kubelet's settings, and everything that follows from the two alone."""

from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache

from numafit.engine.constraints.table import Cache
from numafit.engine.kubelet import UNKNOWN_MEMORY, Kubelet
from numafit.model.cpuset import CpuSet, ids_of, union
from numafit.model.kubelet import KubeletSettings
from numafit.model.placement import Mode
from numafit.model.resources import CPU, MEMORY, PODS, Amounts, amounts, hugepages_resource
from numafit.model.topology import Device, Topology

LOCAL, _SAME_SOCKET, _REMOTE = 10, 12, 21  # the usual firmware values, for a machine that gives none


class Machine:
    """Compared by identity: `machine_for` gives identical machines one object.

    Per-cell tuples are in the order of `topology.cells`. An index into them is a *position*, never a cell id.
    """

    def __init__(self, topology: Topology, settings: KubeletSettings, counts_only: bool) -> None:
        self.topology = topology
        self.settings = settings
        self.counts_only = counts_only
        self.kubelet = Kubelet(topology, settings)
        self.mode = Mode.PREDICT if settings.static_cpus else Mode.PIN
        self.ids = tuple(cell.id for cell in topology.cells)
        self.position = {id_: position for position, id_ in enumerate(self.ids)}
        self.cpus = tuple(cell.cpus for cell in topology.cells)
        self.has_memory = tuple(cell.memory != 0 for cell in topology.cells)
        self.cpus_with_memory = sum(cell.cpus for cell in topology.cells if cell.memory != 0)
        self.reserved = self.kubelet.reserved_cpus
        self.isolated = topology.isolated if self.mode is Mode.PIN else 0  # the kubelet ignores isolcpus
        self.pool = topology.online & ~self.isolated & ~(self.reserved if settings.strict_cpu_reservation else 0)
        self.threads_per_core = max((core.bit_count() for core in topology.cores), default=1)
        self.memory = self._pod_memory()
        self.page_sizes = {hugepages_resource(size): size for cell in topology.cells for size, _ in cell.hugepages}
        self.memory_kinds = {resource: kind for kind, resource in enumerate(self.memory)}
        self.distances = Cache(self._distances_from, len(self.ids))  # by position
        self.nearest = Cache(self._nearest_to, len(self.ids))  # for each position, all by distance, itself first
        self.devices: dict[str, list[Device]] = {}
        for device in topology.devices:
            self.devices.setdefault(device.resource, []).append(device)

    @cached_property
    def cell_at(self) -> dict[int, int]:
        """Each CPU's position."""
        return {cpu: position for position, cpus in enumerate(self.cpus) for cpu in ids_of(cpus)}

    @cached_property
    def cores(self) -> tuple[tuple[CpuSet, ...], ...]:
        """Each cell's cores."""
        return _within(self.cpus, self.topology.cores)

    @cached_property
    def caches(self) -> tuple[tuple[CpuSet, ...], ...]:
        """Each cell's parts of the L3 groups. CPUs in no known group form one more."""
        return _within(self.cpus, (*self.topology.l3, union(self.cpus) & ~union(self.topology.l3)))

    @cached_property
    def has_small_caches(self) -> bool:
        return any(len(groups) > 1 for groups in self.caches)

    @cached_property
    def _sockets(self) -> list[CpuSet]:
        """The CPUs of the sockets that each cell lies in."""
        return [union(sockets) for sockets in _touching(self.cpus, self.topology.sockets)]

    def _distances_from(self, here: int) -> list[int]:
        assumed = [_SAME_SOCKET if self._sockets[here] & cpus else _REMOTE for cpus in self.cpus]
        assumed[here], given = LOCAL, dict(self.topology.cells[here].distances)
        return [given.get(id_, distance) for id_, distance in zip(self.ids, assumed, strict=True)]

    def _nearest_to(self, here: int) -> list[int]:
        return sorted(range(len(self.ids)), key=lambda there: -1 if there == here else self.distances[here][there])

    @cached_property
    def device_homes(self) -> dict[tuple[str, str], tuple[int, ...]]:
        """The positions that each (resource, id) is local to."""
        home = self.home_of
        return {
            (device.resource, device.id): tuple(sorted({home(cell) for cell in device.cells if cell in self.position}))
            for device in self.topology.devices
        }

    def home_of(self, cell: int) -> int:
        """The position that a device in this cell is local to. A cell without CPUs stands for the nearest with some."""
        here = self.position[cell]
        return here if self.cpus[here] else next((near for near in self.nearest[here] if self.cpus[near]), here)

    def cpus_in(self, positions: Iterable[int]) -> CpuSet:
        return sum(self.cpus[position] for position in positions)

    def positions_of(self, cpus: CpuSet) -> list[int]:
        return [position for position, own in enumerate(self.cpus) if own & cpus]

    def spread_of(self, positions: Sequence[int]) -> int:
        """Lower is closer together, among sets of one size."""
        return sum(self.distances[here][there] for here in positions for there in positions)

    @cached_property
    def implied_allocatable(self) -> Amounts:
        """What its Node would offer: everything but the reservations."""
        settings, reserved = self.settings, dict(self.settings.reserved)
        offered = {resource: min(UNKNOWN_MEMORY, sum(cells)) for resource, cells in self.memory.items()}
        # reservedMemory says where the other reservations lie, so the two are not added.
        placed = sum(dict(limits).get(MEMORY, 0) for _, limits in settings.reserved_memory)
        offered[MEMORY] -= max(0, reserved.get(MEMORY, 0) + settings.eviction_memory - placed)
        reserved_cpu = self.reserved.bit_count() * 1000 if settings.reserved_cpus else reserved.get(CPU, 0)
        offered[CPU] = self.topology.online.bit_count() * 1000 - reserved_cpu
        offered[PODS] = settings.max_pods
        offered["ephemeral-storage"] = UNKNOWN_MEMORY  # a topology says nothing of disks
        for resource, devices in self.devices.items():
            offered[resource] = sum(device.healthy for device in devices)
        return amounts({resource: max(0, amount) for resource, amount in offered.items()})

    def _pod_memory(self) -> dict[str, tuple[int, ...]]:
        allocatable = self.kubelet.allocatable_memory
        has_both = any(cpus and memory for cpus, memory in zip(self.cpus, self.has_memory, strict=True))
        if self.mode is Mode.PREDICT or not has_both:
            return dict(allocatable)
        return {
            resource: tuple(amount if cpus else 0 for amount, cpus in zip(cells, self.cpus, strict=True))
            for resource, cells in allocatable.items()
        }


@lru_cache(maxsize=1024)
def machine_for(topology: Topology, settings: KubeletSettings, counts_only: bool = False) -> Machine:
    return Machine(topology, settings, counts_only)


def _touching(cells: Sequence[CpuSet], groups: Sequence[CpuSet]) -> list[list[CpuSet]]:
    """For each cell, the groups that have some of its CPUs, in their order."""
    number = {cpu: index for index, group in enumerate(groups) for cpu in ids_of(group)}
    return [[groups[at] for at in sorted({number[cpu] for cpu in ids_of(cpus) if cpu in number})] for cpus in cells]


def _within(cells: Sequence[CpuSet], groups: Sequence[CpuSet]) -> tuple[tuple[CpuSet, ...], ...]:
    return tuple(
        tuple(group & cpus for group in own) for cpus, own in zip(cells, _touching(cells, groups), strict=True)
    )
