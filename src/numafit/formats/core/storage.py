"""Namespaces and the storage objects that bear on where a pod may run."""

from collections.abc import Callable
from typing import Annotated, Any

from msgspec import Meta, Struct, field

from numafit.engine.constraints import ClusterObject
from numafit.formats.core.pod import DEFAULT_NAMESPACE
from numafit.formats.core.selectors import LabelSelector, NodeSelector, Scalar, label_selector, node_terms, one_of
from numafit.formats.core.volumes import CSI_DRIVERS, OLD_CLASS, ClaimFields, CloudSource, claim_spec
from numafit.formats.parsing.schema import Document, Metadata, at, convert, text_of, texts
from numafit.model.constraints import (
    FILESYSTEM,
    NOTHING,
    Namespace,
    NodeTerm,
    Operator,
    Requirement,
    Selector,
    VolumeId,
)
from numafit.model.resources import Quantity, parse_quantity
from numafit.model.storage import (
    SELECTED_NODE,
    ZONE_LABELS,
    CsiDriver,
    CsiNode,
    PersistentVolume,
    PersistentVolumeClaim,
    StorageCapacity,
    StorageClass,
    VolumeAttachment,
)

_GROUP = "storage.k8s.io"
_BIND_COMPLETED = "pv.kubernetes.io/bind-completed"
_DEFAULT_CLASS = ("storageclass.kubernetes.io/is-default-class", "storageclass.beta.kubernetes.io/is-default-class")
_NO_PROVISIONER = "kubernetes.io/no-provisioner"
_LATE = "WaitForFirstConsumer"


class _Object(Struct, rename="camel"):
    metadata: Metadata


def read_namespace(document: Document) -> Namespace:
    meta = convert(document, _Object).metadata
    return Namespace(meta.name, texts(meta.labels))


class _Csi(Struct, rename="camel"):
    driver: str
    volume_handle: Scalar


class _VolumeAffinity(Struct):
    required: NodeSelector | None = None


class _ClaimRef(Struct):
    name: str
    namespace: str = DEFAULT_NAMESPACE
    uid: str = ""


class _VolumeSpec(CloudSource, rename="camel"):
    csi: _Csi | None = None
    node_affinity: _VolumeAffinity = field(default_factory=_VolumeAffinity)
    claim_ref: _ClaimRef | None = None
    storage_class_name: str = ""
    capacity: dict[str, Quantity] = {}
    access_modes: list[str] = []
    volume_mode: str = FILESYSTEM
    volume_attributes_class_name: str = ""


class _Status(Struct):
    phase: str = ""


class _Volume(_Object):
    spec: _VolumeSpec
    status: _Status = field(default_factory=_Status)


def read_volume(document: Document) -> PersistentVolume:
    found = convert(document, _Volume)
    meta, spec, labels, claim = found.metadata, found.spec, texts(found.metadata.labels), found.spec.claim_ref
    terms = node_terms(spec.node_affinity.required, "spec.nodeAffinity.required")
    zones = ((key, frozenset(map(str.strip, labels[key].split("__")))) for key in ZONE_LABELS if key in labels)
    return PersistentVolume(
        name=meta.name,
        id=VolumeId(spec.csi.driver, text_of(spec.csi.volume_handle)) if spec.csi else spec.migrated,
        # Kubernetes tests a volume against the node's labels alone, so matchFields has no effect.
        affinity=None if terms is None else tuple(NodeTerm(term.labels) for term in terms),
        zones=tuple((key, values) for key, values in zones if "" not in values),
        claim=f"{claim.namespace}/{claim.name}" if claim else "",
        claim_uid=claim.uid if claim else "",
        storage_class=text_of(meta.annotations.get(OLD_CLASS, spec.storage_class_name)),
        size=at("spec.capacity.storage", parse_quantity, spec.capacity.get("storage", 0)),
        access_modes=frozenset(spec.access_modes),
        volume_mode=spec.volume_mode,
        attributes_class=spec.volume_attributes_class_name,
        labels=labels,
        # The controller would make a volume available that was never stored.
        available=found.status.phase == "Available" or not (found.status.phase or meta.uid),
        terminating=meta.deletion_timestamp is not None,
    )


class _Claim(_Object):
    spec: ClaimFields
    status: _Status = field(default_factory=_Status)


def read_claim(document: Document) -> PersistentVolumeClaim:
    found = convert(document, _Claim)
    meta = found.metadata
    return PersistentVolumeClaim(
        namespace=meta.namespace or DEFAULT_NAMESPACE,
        name=meta.name,
        spec=claim_spec(found.spec, meta.annotations, "spec"),
        uid=meta.uid,
        # No controller has seen a manifest that was never stored, so naming a volume is enough there.
        bound=bool(found.spec.volume_name) and (_BIND_COMPLETED in meta.annotations or not meta.uid),
        selected_node=text_of(meta.annotations.get(SELECTED_NODE)),
        owner_uid=next((owner.uid for owner in meta.owner_references if owner.controller), ""),
        lost=found.status.phase == "Lost",
        terminating=meta.deletion_timestamp is not None,
    )


class _TopologyLabel(Struct):
    key: str
    values: list[Scalar]


class _Topology(Struct, rename="camel"):
    match_label_expressions: list[_TopologyLabel] = []


class _StorageClass(_Object, rename="camel"):
    provisioner: str
    volume_binding_mode: str = "Immediate"
    allowed_topologies: list[_Topology] = []


def read_storage_class(document: Document) -> StorageClass:
    found = convert(document, _StorageClass)
    provisioner, annotations = found.provisioner, found.metadata.annotations
    return StorageClass(
        name=found.metadata.name,
        driver="" if provisioner == _NO_PROVISIONER else CSI_DRIVERS.get(provisioner, provisioner),
        late_binding=one_of(found.volume_binding_mode, ("Immediate", _LATE), "volumeBindingMode") == _LATE,
        topologies=tuple(map(_topology_term, found.allowed_topologies)) or None,
        default=any(text_of(annotations.get(key)) == "true" for key in _DEFAULT_CLASS),
        created=found.metadata.created,
    )


def _topology_term(found: _Topology) -> NodeTerm:
    requirements = tuple(
        Requirement(label.key, Operator.IN, frozenset(map(text_of, label.values)))
        for label in found.match_label_expressions
    )
    return NodeTerm(Selector(requirements) if requirements else NOTHING)


class _Allocatable(Struct):
    count: Annotated[int, Meta(ge=0, lt=1 << 31)] | None = None


class _NodeDriver(Struct):
    name: str
    allocatable: _Allocatable = field(default_factory=_Allocatable)


class _CsiNodeSpec(Struct):
    drivers: list[_NodeDriver] | None = None


class _CsiNode(_Object):
    spec: _CsiNodeSpec


def read_csi_node(document: Document) -> CsiNode:
    found = convert(document, _CsiNode)
    counts = ((driver.name, driver.allocatable.count) for driver in found.spec.drivers or ())
    return CsiNode(found.metadata.name, {driver: count for driver, count in counts if count is not None})


class _DriverSpec(Struct, rename="camel"):
    storage_capacity: bool = False


class _Driver(_Object):
    spec: _DriverSpec = field(default_factory=_DriverSpec)


def read_csi_driver(document: Document) -> CsiDriver:
    found = convert(document, _Driver)
    return CsiDriver(found.metadata.name, found.spec.storage_capacity)


class _Capacity(_Object, rename="camel"):
    storage_class_name: str
    node_topology: LabelSelector | None = None
    capacity: Quantity = 0
    maximum_volume_size: Quantity | None = None


def read_capacity(document: Document) -> StorageCapacity:
    found = convert(document, _Capacity)
    meta, largest = found.metadata, found.maximum_volume_size
    path, size = ("capacity", found.capacity) if largest is None else ("maximumVolumeSize", largest)
    return StorageCapacity(
        name=f"{meta.namespace or DEFAULT_NAMESPACE}/{meta.name}",
        storage_class=found.storage_class_name,
        nodes=label_selector(found.node_topology, "nodeTopology"),
        largest_volume=at(path, parse_quantity, size),
    )


class _AttachmentSpec(Struct, rename="camel"):
    attacher: str
    node_name: str
    source: dict[str, Any] = {}


class _Attachment(_Object):
    spec: _AttachmentSpec


def read_attachment(document: Document) -> VolumeAttachment:
    found = convert(document, _Attachment)
    spec = found.spec
    volume = text_of(spec.source.get("persistentVolumeName"))
    return VolumeAttachment(found.metadata.name, spec.node_name, spec.attacher, volume)


READERS: dict[tuple[str, str], Callable[[Document], ClusterObject]] = {
    ("", "Namespace"): read_namespace,
    ("", "PersistentVolume"): read_volume,
    ("", "PersistentVolumeClaim"): read_claim,
    (_GROUP, "StorageClass"): read_storage_class,
    (_GROUP, "CSINode"): read_csi_node,
    (_GROUP, "CSIDriver"): read_csi_driver,
    (_GROUP, "CSIStorageCapacity"): read_capacity,
    (_GROUP, "VolumeAttachment"): read_attachment,
}
"""By API group and kind."""

RESOURCES: dict[tuple[str, str], str] = {
    ("", "Namespace"): "/api/v1/namespaces",
    ("", "PersistentVolume"): "/api/v1/persistentvolumes",
    ("", "PersistentVolumeClaim"): "/api/v1/persistentvolumeclaims",
    (_GROUP, "StorageClass"): f"/apis/{_GROUP}/v1/storageclasses",
    (_GROUP, "CSINode"): f"/apis/{_GROUP}/v1/csinodes",
    (_GROUP, "CSIDriver"): f"/apis/{_GROUP}/v1/csidrivers",
    (_GROUP, "CSIStorageCapacity"): f"/apis/{_GROUP}/v1/csistoragecapacities",
    (_GROUP, "VolumeAttachment"): f"/apis/{_GROUP}/v1/volumeattachments",
}
"""The API path that lists each kind of `READERS` across all namespaces."""
