"""A host and a guest as plain values. Sets of cells, like sets of CPUs, are masks of the kernel's ids."""

from enum import IntEnum, StrEnum

from msgspec import Struct

from numafit.model.cpuset import CpuSet


class CpuPolicy(StrEnum):
    SHARED = "shared"
    DEDICATED = "dedicated"
    MIXED = "mixed"


class ThreadPolicy(StrEnum):
    PREFER = "prefer"
    ISOLATE = "isolate"
    REQUIRE = "require"


class DeviceAffinity(StrEnum):
    """Where a device may be when the guest's own cells have too few."""

    REQUIRED = "required"  # nowhere else
    LEGACY = "legacy"  # on no cell
    SOCKET = "socket"  # on the same sockets
    PREFERRED = "preferred"  # anywhere


class PageWish(IntEnum):
    """Page sizes that the host cell decides. The numbers are those of Nova's requests."""

    UNSET = 0
    SMALL = -1
    LARGE = -2
    ANY = -3


class Pages(Struct, frozen=True):
    size_kib: int
    total: int
    free: int


class HostCell(Struct, frozen=True):
    id: int
    memory_mib: int
    used_mib: int = 0
    pages: tuple[Pages, ...] = ()  # smallest size first
    shared: CpuSet = 0
    shared_vcpus: int = 0  # already running on `shared`
    dedicated: CpuSet = 0
    pinned: CpuSet = 0
    cores: tuple[CpuSet, ...] = ()
    socket: int | None = None
    physnets: frozenset[str] = frozenset()
    tunnel: bool = False

    @property
    def unpinned(self) -> CpuSet:
        return self.dedicated & ~self.pinned


class Pool(Struct, frozen=True):
    """Free PCI devices of one kind in one place."""

    cell: int | None
    free: int
    provider: str | None = None  # its resource provider in Placement


class Host(Struct, frozen=True):
    cells: tuple[HostCell, ...]
    pools: tuple[Pool, ...] = ()
    cpu_ratio: float | None = None
    ram_ratio: float | None = None
    packs: bool = False  # the compute node tries its fullest cells first

    def free_devices(self, cells: CpuSet) -> int:
        return sum(pool.free for pool in self.pools if pool.cell is not None and cells >> pool.cell & 1)


class GuestCell(Struct, frozen=True):
    memory_mib: int
    shared: int = 0
    dedicated: int = 0
    emulator: int = 0  # dedicated CPUs for the emulator's own threads
    page_kib: int = PageWish.UNSET
    cpu_policy: CpuPolicy = CpuPolicy.SHARED
    thread_policy: ThreadPolicy = ThreadPolicy.PREFER

    @property
    def is_pinned(self) -> bool:
        return self.cpu_policy is not CpuPolicy.SHARED


class Guest(Struct, frozen=True):
    """A guest without cells has no NUMA topology, and floats over the whole host."""

    cells: tuple[GuestCell, ...] = ()
    ids: tuple[int, ...] = ()  # of the cells, as the request has them: a moving guest's are its old host's
    physnets: frozenset[str] = frozenset()
    tunnel: bool = False
    follows_sockets: bool = False  # some device request has socket affinity


class DeviceRequest(Struct, frozen=True):
    """One request as it applies to one host. Pools are named by their position in `Host.pools`."""

    count: int
    matching: tuple[int, ...]
    withheld: frozenset[int] = frozenset()  # match, but must be asked for by type, as physical functions must
    affinity: DeviceAffinity = DeviceAffinity.LEGACY
    providers: tuple[str, ...] = ()  # one for each device, if Placement chose them


class Landing(Struct, frozen=True):
    cells: tuple[int, ...]  # the host cell of each guest cell
    devices: tuple[int, ...]  # how many are taken from each pool
