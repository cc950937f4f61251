"""What a pod asks of a node: the one request type that every annotation dialect is translated into."""

from enum import StrEnum

from msgspec import Struct, structs

from numafit.model.resources import Amounts, amounts


class Policy(StrEnum):
    NONE = "none"
    BEST_EFFORT = "best-effort"
    RESTRICTED = "restricted"
    SINGLE_NUMA_NODE = "single-numa-node"


class CpuBindPolicy(StrEnum):
    CORES = "cores"
    CACHE = "cache"
    CELL = "cell"


class Smt(StrEnum):
    FULL = "full"
    SPREAD = "spread"
    ISOLATE = "isolate"


class Qos(StrEnum):
    GUARANTEED = "Guaranteed"
    BURSTABLE = "Burstable"
    BEST_EFFORT = "BestEffort"


class Role(StrEnum):
    INIT = "init"
    SIDECAR = "sidecar"
    APP = "app"


class Container(Struct, frozen=True):
    name: str
    role: Role = Role.APP
    cpu: int = 0  # the request, in millicores
    cpu_limit: int = 0  # millicores; 0 is none
    memory: Amounts = ()  # requests of memory and hugepages
    devices: Amounts = ()  # limits of extended resources
    guaranteed: bool = False  # its own CPU and memory requests equal its limits

    @property
    def bound_cpus(self) -> int:
        """How many CPUs `cores` gives it on a pin node."""
        return 0 if self.role is Role.INIT or self.cpu_limit % 1000 else self.cpu_limit // 1000

    @property
    def exclusive(self) -> bool:
        """Whether those CPUs are its alone."""
        return self.cpu == self.cpu_limit and self.bound_cpus > 0


class Alignment(Struct, frozen=True):
    """A pod's annotations with the defaults filled in. With neither policy nor binding, the kubelet decides."""

    policy: Policy | None = None
    bind: CpuBindPolicy | None = None
    bind_explicit: bool = False  # named by the pod, not implied by its policy
    smt: Smt | None = None
    smt_required: bool = True  # Koordinator has a preferred form
    isolated: bool = False
    follows: bool = True  # it is planned for each cell that its devices may come from; a gang may do without
    lends: bool = False
    borrows: bool = False  # with no `bind`, it has the whole node's pool
    quiet: bool = False  # interrupts are steered off its CPUs
    apart: str = ""  # it shares no cell with a pod that has the same, which includes their namespace

    @property
    def insists(self) -> bool:
        """Whether it would rather wait than run unbound."""
        return self.strict or self.bind_explicit or bool(self.apart)

    @property
    def strict(self) -> bool:
        return self.policy is Policy.SINGLE_NUMA_NODE or self.policy is Policy.RESTRICTED


class ClaimedCells(Struct, frozen=True):
    """The cells of the devices that the pod's resource claims would get on one node."""

    cells: tuple[int, ...] = ()  # an id for each device that has one
    allowed: int = 0  # how many cells `restricted` allows, given what the pod and its devices need on the empty machine
    users: tuple[tuple[str, int], ...] = ()  # (container, cell)


class Request(Struct, frozen=True, cache_hash=True):
    """Pods with equal requests fit the same cells, so this is also the key of every per-shape cache."""

    containers: tuple[Container, ...]  # init containers and sidecars as listed, then app containers
    qos: Qos
    total: Amounts  # what the node's totals are charged, overhead included, without the pod count
    alignment: Alignment = Alignment()
    pod_level: Amounts = ()  # spec.resources.requests, where the pod has them
    overhead: Amounts = ()
    claimed: ClaimedCells = ClaimedCells()  # set only for a fit
    pending: Amounts = ()  # the part of `total` that a resize asks for and the kubelet has not allocated

    @property
    def allocated(self) -> "Request":
        """What a running pod's cells are charged for. Its containers are at that size already."""
        if not self.pending:
            return self
        pending = dict(self.pending)
        total = amounts({name: amount - pending.get(name, 0) for name, amount in self.total})
        return structs.replace(self, total=total, pending=())
