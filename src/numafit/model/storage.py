"""Volumes, claims and what limits them, as far as scheduling reads them."""

from msgspec import Struct

from numafit.model.constraints import ClaimSpec, NodeTerm, Selector, VolumeId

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
