"""A machine's hardware. Ids are the kernel's and may have gaps, so never use one as a list index."""

from msgspec import Struct

from numafit.model.cpuset import CpuSet, union


class Cell(Struct, frozen=True):
    """A NUMA node."""

    id: int
    cpus: CpuSet = 0
    memory: int | None = None  # bytes, hugepages included; None is unknown
    hugepages: tuple[tuple[int, int], ...] = ()  # (page bytes, pages), by ascending size
    distances: tuple[tuple[int, int], ...] = ()  # (cell id, distance), by ascending id


class PciDevice(Struct, frozen=True):
    address: str
    cell: int | None = None  # None is no affinity
    vendor: str = ""  # the three ids are lower-case hex without 0x
    device: str = ""
    class_id: str = ""
    path: tuple[str, ...] = ()  # the root complex, then the bridges from the top down; empty is unknown


class Link(Struct, frozen=True):
    """PCI devices with a direct link between all of them."""

    kind: str  # such as "nvlink"
    addresses: tuple[str, ...]  # sorted


class Device(Struct, frozen=True):
    """One unit of a device plugin's resource."""

    resource: str
    id: str
    cells: tuple[int, ...] = ()  # empty is no affinity
    healthy: bool = True
    address: str = ""  # of its PCI device, where that is known and is not its id


class Topology(Struct, frozen=True, cache_hash=True):
    """Cells are sorted by id, and groups of CPUs by their lowest CPU. Only online CPUs appear."""

    cells: tuple[Cell, ...]
    cores: tuple[CpuSet, ...]  # covers every online CPU, also those in no cell
    sockets: tuple[CpuSet, ...]
    l3: tuple[CpuSet, ...] = ()  # empty is unknown
    isolated: CpuSet = 0
    core_types: tuple[tuple[str, CpuSet], ...] = ()  # fastest first; empty where all cores are alike
    pci: tuple[PciDevice, ...] = ()
    devices: tuple[Device, ...] = ()
    links: tuple[Link, ...] = ()  # a device may be in several

    @property
    def online(self) -> CpuSet:
        return union(self.cores)
