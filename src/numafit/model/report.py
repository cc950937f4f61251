"""What a node says about itself: its hardware, its kubelet, and who holds what."""

from enum import IntEnum, StrEnum

from msgspec import Struct

from numafit.model.kubelet import KubeletSettings
from numafit.model.placement import Charge, ContainerPlacement
from numafit.model.topology import Topology

NO_DEVICE_CHECKPOINT = "no device is given out, since the kubelet's record of who holds them is missing"  # a warning


class Source(IntEnum):
    """Where a node has several reports, the highest wins."""

    NODE_RESOURCE_TOPOLOGY = 1
    NUMATOPOLOGY = 2
    NODE_TOPOLOGY = 3


class Feature(StrEnum):
    """What an agent says that it can do. That of release 0.1 names none."""

    REPIN = "repin"  # it applies a changed placement to a running pod, and reports the revision
    BORROW = "borrow"  # it knows a borrower's placement
    LEND = "lend"  # the kernel can run a cgroup at idle priority
    INTERRUPTS = "interrupts"  # it may write to /proc/irq


class ReportedPod(Struct, frozen=True):
    """A pod that is active on the node. It is listed even if it holds nothing, which confirms its admission."""

    uid: str
    namespace: str = ""
    name: str = ""
    containers: tuple[ContainerPlacement, ...] = ()
    revision: int = 0  # of the placement that is wholly in force


class Conflict(Struct, frozen=True):
    """A placement that the agent does not enforce."""

    uid: str
    message: str
    incumbent: str = ""  # the UID of the pod that holds its CPUs, if that is the cause


class MemoryCell(Struct, frozen=True):
    """The kubelet's memory manager's own books for one cell, which depend on the order of past pods."""

    cell: int
    group: tuple[int, ...]
    free: tuple[tuple[str, int], ...]


class Counts(Struct, frozen=True):
    """Use per cell from a report that does not say which pod holds what."""

    used: tuple[Charge, ...] = ()
    cpus: int = 0  # the CPUs in use, where the report has ids
    fingerprint: str = ""  # of the pods that it covers
    exclusive_only: bool = False  # the fingerprint leaves out pods with no exclusive resources


class AgentStatus(Struct, frozen=True):
    """Present only if numafit's agent published the report. Its heartbeat is then expected."""

    version: str = ""
    boot_id: str = ""
    enforcement: str = ""  # "nri", "cgroup", or "" where the agent only reports
    halted: str = ""  # why it has stopped enforcing on a pin node, which then takes no pinned pods
    warnings: tuple[str, ...] = ()
    follows_devices: bool = False  # it applies a placement's alternatives
    features: frozenset[str] = frozenset()


class NodeReport(Struct, frozen=True):
    name: str
    topology: Topology
    kubelet: KubeletSettings = KubeletSettings()
    source: Source = Source.NODE_TOPOLOGY
    counts_only: bool = False  # the topology's CPU and device ids are made up and never shown
    labels: dict[str, str] = {}
    agent: AgentStatus | None = None
    pods: tuple[ReportedPod, ...] = ()
    conflicts: tuple[Conflict, ...] = ()
    memory_cells: tuple[MemoryCell, ...] = ()
    unplanned: tuple[Charge, ...] = ()  # unreclaimable memory and hugepages in use beyond what is charged there
    counts: Counts | None = None
    spare_cpu: int | None = None  # the millicores that borrowers lately had or could have had, where measured
    kubelet_version: str = ""  # as the Node gives it

    @property
    def follows_devices(self) -> bool:
        """A NodeTopology that no agent published stands for a node with this release's agent."""
        return self.agent.follows_devices if self.agent else self.source is Source.NODE_TOPOLOGY

    def offers(self, feature: Feature) -> bool:
        """Likewise."""
        return feature in self.agent.features if self.agent else self.source is Source.NODE_TOPOLOGY
