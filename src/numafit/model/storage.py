"""Volumes, claims and what limits them, as far as scheduling reads them."""

from msgspec import Struct

from numafit.model.constraints import FILESYSTEM, ClaimSpec, NodeTerm, Selector, VolumeId
from numafit.model.node import Node

SELECTED_NODE = "volume.kubernetes.io/selected-node"
ZONE_LABELS = {  # each with the label that has replaced it
    "failure-domain.beta.kubernetes.io/zone": "topology.kubernetes.io/zone",
    "failure-domain.beta.kubernetes.io/region": "topology.kubernetes.io/region",
    "topology.kubernetes.io/zone": "topology.kubernetes.io/zone",
    "topology.kubernetes.io/region": "topology.kubernetes.io/region",
}


class PersistentVolume(Struct, frozen=True):
    name: str
    id: VolumeId | None = None  # None if no CSI driver attaches it
    affinity: tuple[NodeTerm, ...] | None = None  # None is every node
    zones: tuple[tuple[str, frozenset[str]], ...] = ()  # its zone and region labels, each with its values
    claim: str = ""  # the claim that it is reserved for, as "namespace/name"
    claim_uid: str = ""
    storage_class: str = ""
    size: int = 0  # 0 in the snapshots of release 0.1, which have none of the fields from the class on
    access_modes: frozenset[str] = frozenset()
    volume_mode: str = FILESYSTEM
    attributes_class: str = ""
    labels: dict[str, str] = {}
    available: bool = False  # its phase
    terminating: bool = False

    def reaches(self, node: Node) -> bool:
        return self.affinity is None or any(term.labels.matches(node.labels) for term in self.affinity)

    def can_hold(self, spec: ClaimSpec) -> bool:
        """What Kubernetes asks even of a volume that is reserved for the claim."""
        alike = self.volume_mode == spec.volume_mode and self.attributes_class == spec.attributes_class
        return alike and self.size >= spec.size and not self.terminating

    def suits(self, spec: ClaimSpec) -> bool:
        """What it asks of a free volume of the claim's class."""
        return self.can_hold(spec) and spec.access_modes <= self.access_modes and spec.selector.matches(self.labels)

    def is_reserved_for(self, claim: "PersistentVolumeClaim") -> bool:
        return self.claim == claim.key and self.claim_uid in ("", claim.uid)


class PersistentVolumeClaim(Struct, frozen=True):
    namespace: str
    name: str
    spec: ClaimSpec = ClaimSpec()
    uid: str = ""  # empty in a manifest that was never stored
    bound: bool = False
    selected_node: str = ""
    owner_uid: str = ""
    lost: bool = False
    terminating: bool = False

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"


class VolumePick(Struct, frozen=True):
    """How a late-binding claim gets its volume, now that its pod has a node."""

    claim: PersistentVolumeClaim
    node: Node
    volume: PersistentVolume | None = None  # None is a new one from the provisioner


class StorageClass(Struct, frozen=True):
    name: str
    driver: str = ""  # the provisioner; empty if there is none
    late_binding: bool = False  # WaitForFirstConsumer
    topologies: tuple[NodeTerm, ...] | None = None  # None is every node
    default: bool = False
    created: float = 0.0


class CsiNode(Struct, frozen=True):
    name: str
    limits: dict[str, int] = {}  # volumes by driver


class CsiDriver(Struct, frozen=True):
    name: str
    reports_capacity: bool = False


class StorageCapacity(Struct, frozen=True):
    name: str  # with its namespace
    storage_class: str
    nodes: Selector
    largest_volume: int


class VolumeAttachment(Struct, frozen=True):
    name: str
    node: str
    driver: str
    volume: str  # the PersistentVolume's name
