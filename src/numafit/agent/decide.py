"""Which placements stand, and what each container's cgroup should hold. No I/O and no clock."""

from collections.abc import Collection, Iterable, Mapping

from msgspec import Struct, structs

from numafit.host.cgroups import Scan
from numafit.host.setting import UNLIMITED, Setting
from numafit.model.cpuset import CpuSet, format_list, lowest_id, mask_of, union
from numafit.model.errors import shown
from numafit.model.kubelet import KubeletSettings
from numafit.model.lending import borrowable
from numafit.model.placement import ContainerPlacement, Mode, Placement
from numafit.model.repin import charged_memory
from numafit.model.report import Conflict
from numafit.model.topology import Topology


class NodeCpus(Struct, frozen=True):
    """The CPUs and memory that pods may be given."""

    cpus: CpuSet
    cell_cpus: dict[int, CpuSet]
    mems: CpuSet  # the cells that have memory
    reserved: CpuSet = 0
    isolated: CpuSet = 0
    strict_reservation: bool = False
    static_cpus: bool = False
    static_memory: bool = False
    cores: tuple[CpuSet, ...] = ()
    has_idle: bool = False  # the kernel can run a cgroup at idle priority

    @property
    def shareable(self) -> CpuSet:
        return self.cpus & ~self.isolated & ~(self.reserved if self.strict_reservation else 0)


def machine_of(topology: Topology, settings: KubeletSettings, reserved: CpuSet, scan: Scan) -> NodeCpus:
    allowed = scan.allowed  # no container can leave the cpuset above all pods
    return NodeCpus(
        cpus=topology.online & (allowed.cpus or -1),
        cell_cpus={cell.id: cell.cpus for cell in topology.cells},
        mems=mask_of(cell.id for cell in topology.cells if cell.memory != 0) & (allowed.mems or -1),
        reserved=reserved,
        isolated=topology.isolated,
        strict_reservation=settings.strict_cpu_reservation,
        static_cpus=settings.static_cpus,
        static_memory=settings.static_memory,
        cores=topology.cores,
        has_idle=scan.has_idle,
    )


class PodPlacement(Struct, frozen=True):
    """A pod's placement, with what is needed to judge it."""

    uid: str
    key: str  # namespace/name
    placement: Placement = Placement()
    unreadable: str = ""  # why its annotation cannot be read, or none of its alternatives can be applied
    requests: Mapping[str, int] = {}  # millicores by container
    complete: bool = False  # `requests` has every container: it is the API server's view, not the runtime's
    strict: bool = False  # it would rather not run than run unpinned
    alternatives: tuple[Placement, ...] = ()  # `placement` is empty until it is one of these
    astray: str = ""  # a warning, if that one was not planned for its devices
    before: Placement | None = None  # the earlier revision, which stands until `placement` can be granted
    moving: bool = False  # it has left a cell, and its pages have yet to follow
    memory: int = 0  # the bytes that the kubelet has allocated to it, if known
    idles: bool = False  # its cgroup has been seen to run at idle priority

    @property
    def undecided(self) -> bool:
        return bool(self.alternatives) and not self.placement.containers

    @property
    def bound(self) -> list[ContainerPlacement]:
        entries = (entry for entry in self.placement.containers if not entry.init)
        return [entry for entry in entries if entry.cpus or entry.follows_pool or entry.mems]


class Allotment(Struct, frozen=True):
    pool: CpuSet = 0
    granted: dict[str, PodPlacement] = {}  # by UID, in order of precedence; other systems' placements too
    settings: dict[str, dict[str, Setting]] = {}  # by UID and container name, for the placements that we enforce
    refused: dict[str, Conflict] = {}
    outgrown: tuple[Conflict, ...] = ()  # incumbents that keep their CPUs, although they would be refused now
    unnamed: dict[str, Setting] = {}  # by UID, for a container whose name is not known yet
    borrowable: CpuSet = 0
    idle: frozenset[str] = frozenset()  # the pods that are to run at idle priority

    def container(self, uid: str, name: str) -> Setting:
        """Nothing while no pod is pinned, so that installing numafit changes no workload."""
        if not self.settings or (uid in self.granted and uid not in self.settings):
            return Setting()
        own = self.settings.get(uid, {}).get(name) if name else self.unnamed.get(uid)
        return (own or Setting()).over(Setting(self.pool or None))

    def pod(self, uid: str) -> Setting:
        """The pod's own quota would throttle a container whose quota is lifted."""
        lifted = any(setting.quota for setting in self.settings.get(uid, {}).values())
        return Setting(quota=UNLIMITED if lifted else None, idle=uid in self.idle or None)


def allot(machine: NodeCpus, claims: Iterable[PodPlacement], incumbents: Collection[str] = ()) -> Allotment:
    """Earlier claims win. `incumbents` passed every check before, and are not unpinned because the rules moved.

    A changed placement takes only what is free. Until it can, the pod keeps what it had.
    """
    claims = list(claims)
    standing = [structs.replace(each, placement=each.before, moving=False) if each.before else each for each in claims]
    allotment, waiting = _allot(machine, standing, incumbents), []
    for at, claim in enumerate(claims):
        if claim.before:
            others = [other for other in allotment.granted.values() if other.uid != claim.uid]
            taken = union(other.placement.exclusive_cpus for other in others)
            conflict = _unusable(machine, claim) or _overlap(claim, taken, others) or _improper(machine, claim, taken)
            if conflict and claim.placement.exclusive_cpus != claim.before.exclusive_cpus:
                waiting.append(Conflict(claim.uid, f"its new placement is not applied: {conflict.message}"))
            else:
                standing[at] = structs.replace(claim, before=None)
                allotment = _allot(machine, standing, incumbents)
    return structs.replace(allotment, outgrown=(*allotment.outgrown, *waiting))


def _allot(machine: NodeCpus, claims: Iterable[PodPlacement], incumbents: Collection[str]) -> Allotment:
    granted: dict[str, PodPlacement] = {}
    refused: dict[str, Conflict] = {}
    outgrown = []
    exclusive = 0
    for claim in claims:
        if not claim.placement.foreign:
            if not _ours(machine, claim):
                continue
            conflict = _unusable(machine, claim) or _overlap(claim, exclusive, granted.values())
            if not conflict and (conflict := _improper(machine, claim, exclusive)) and claim.uid in incumbents:
                outgrown.append(Conflict(claim.uid, f"{conflict.message}; it keeps its CPUs until it is placed again"))
                conflict = None
            if conflict:
                refused[claim.uid] = conflict
                continue
        granted[claim.uid] = claim
        exclusive |= claim.placement.exclusive_cpus
    pool = machine.shareable & ~exclusive or machine.cpus & ~exclusive
    lent = union(claim.placement.lent_cpus for claim in granted.values()) & machine.shareable if machine.has_idle else 0
    borrowers = {uid for uid, claim in granted.items() if claim.placement.terms.borrows}
    with_lent = borrowable(pool, exclusive, lent, machine.cores) if lent or borrowers else pool
    # A borrower gets lent CPUs only once the kernel is known to give them back.
    shared = {uid: with_lent if granted[uid].idles else with_lent & pool or pool for uid in borrowers}
    settings = {
        uid: {entry.name: _setting(machine, claim, entry, shared.get(uid, pool), pool) for entry in claim.bound}
        for uid, claim in granted.items()
        if not claim.placement.foreign
    }
    unnamed = {uid: _near_devices(machine, granted[uid], pool) for uid in settings if granted[uid].alternatives}
    return Allotment(
        pool,
        granted,
        settings,
        refused,
        tuple(outgrown),
        unnamed | {uid: Setting(shared[uid] & pool or None) for uid in borrowers},
        with_lent,
        frozenset(borrowers if machine.has_idle else ()),
    )


def _near_devices(machine: NodeCpus, claim: PodPlacement, pool: CpuSet) -> Setting:
    """Without NRI a container's name comes only after it has started, but its cells are known before."""
    cells = union(machine.cell_cpus.get(cell, 0) for cell in claim.placement.cells)
    return Setting((pool | claim.placement.exclusive_cpus) & cells & machine.cpus or None)


def _ours(machine: NodeCpus, claim: PodPlacement) -> bool:
    """Whether it asks anything of us, as opposed to foretelling what the kubelet does."""
    asks = any(entry.cpus or entry.follows_pool or not machine.static_memory for entry in claim.bound)
    return bool(claim.unreadable) or (asks and claim.placement.mode is not Mode.PREDICT)


def _unusable(machine: NodeCpus, claim: PodPlacement) -> Conflict | None:
    if machine.static_cpus:
        return Conflict(claim.uid, "the kubelet's static CPU manager sets the cpusets on this node; recreate the pod")
    if claim.unreadable:
        return Conflict(claim.uid, claim.unreadable)
    taken = 0
    for entry in claim.bound:
        name = shown(entry.name, 70)
        if claim.complete and entry.name not in claim.requests:
            return Conflict(claim.uid, f"it has no container {name} to place; recreate the pod")
        if entry.exclusive and (entry.follows_pool or not entry.cpus & machine.cpus):
            return Conflict(claim.uid, f"container {name} has no exclusive CPU that is online; recreate the pod")
        if entry.exclusive and (twice := entry.cpus & taken):
            return Conflict(claim.uid, f"two of its containers claim CPU {lowest_id(twice)}; recreate the pod")
        taken |= entry.cpus if entry.exclusive else 0
    return None


def _overlap(claim: PodPlacement, exclusive: CpuSet, granted: Iterable[PodPlacement]) -> Conflict | None:
    wanted = claim.placement.exclusive_cpus
    if not wanted & exclusive:
        return None
    holder = next(other for other in granted if other.placement.exclusive_cpus & wanted)
    cpus = format_list(holder.placement.exclusive_cpus & wanted)
    return Conflict(claim.uid, f"CPUs {cpus} are held by pod {holder.key}; waiting until they are free", holder.uid)


def _improper(machine: NodeCpus, claim: PodPlacement, exclusive: CpuSet) -> Conflict | None:
    wanted = claim.placement.exclusive_cpus
    cause = ""
    if reserved := wanted & machine.reserved:
        cause = f"CPUs {format_list(reserved)} are reserved for the system"
    elif absent := wanted & ~machine.cpus:
        cause = f"CPUs {shown(format_list(absent))} are offline or closed to pods"
    elif wanted and not machine.shareable & ~exclusive & ~wanted:
        cause = f"taking CPUs {format_list(wanted)} leaves no CPU in the shared pool"
    else:
        for entry in claim.bound:
            if entry.exclusive and not _covered(claim, entry):
                asked = claim.requests[entry.name] / 1000
                cause = f"container {entry.name} asks for {asked:g} CPUs but is placed on {entry.cpus.bit_count()}"
    return Conflict(claim.uid, cause) if cause else None


def _covered(claim: PodPlacement, entry: ContainerPlacement) -> bool:
    """Whether the container asked for as many CPUs as it is given, as far as is known."""
    return entry.name not in claim.requests or claim.requests[entry.name] >= entry.cpus.bit_count() * 1000


def _setting(
    machine: NodeCpus, claim: PodPlacement, entry: ContainerPlacement, shared: CpuSet, pool: CpuSet
) -> Setting:
    mems = None if machine.static_memory else _mems(machine, claim, entry) & machine.mems or None
    if entry.exclusive:
        # A container that was resized below its CPUs needs its quota again.
        return Setting(entry.cpus & machine.cpus, mems, UNLIMITED if _covered(claim, entry) else None)
    if entry.follows_pool:
        if claim.placement.terms.borrows and not claim.placement.pool_cells:
            return Setting(shared or None, mems)
        cells = [cell for cell, _ in claim.placement.pool_cells] or claim.placement.cells
        near = union(machine.cell_cpus.get(cell, 0) for cell in cells)
        return Setting(shared & near or pool & near or None, mems)
    return Setting(entry.cpus & pool & ~machine.reserved or None, mems)


def _mems(machine: NodeCpus, claim: PodPlacement, entry: ContainerPlacement) -> CpuSet:
    placement = claim.placement
    # A pod that has outgrown its cells' charges could be killed there, and the scheduler may be away.
    if (placement.unmet and not entry.mems) or (entry.mems and 0 < charged_memory(placement) < claim.memory):
        return machine.mems
    # The kernel moves pages only when their cell is closed to them, so even unconfined memory is narrowed once.
    return mask_of(entry.mems or (placement.cells if claim.moving else ()))
