"""The volumes in a pod's spec, and the parts that they share with claims and PersistentVolumes."""

from collections.abc import Iterator, Mapping
from typing import Any

from msgspec import Struct, field

from numafit.formats.core.selectors import LabelSelector, Scalar, label_selector
from numafit.formats.parsing.schema import Metadata, at, text_of
from numafit.model.constraints import EVERYTHING, FILESYSTEM, ClaimSpec, ClaimUse, Disk, VolumeId
from numafit.model.resources import Quantity, parse_quantity

VOLUME_KEYS = frozenset(
    {"persistentVolumeClaim", "ephemeral", "iscsi", "rbd"}
    | {"awsElasticBlockStore", "gcePersistentDisk", "azureDisk", "cinder", "portworxVolume"}
)
"""The volume types that bear on scheduling."""

CSI_DRIVERS = {
    "kubernetes.io/aws-ebs": "ebs.csi.aws.com",
    "kubernetes.io/gce-pd": "pd.csi.storage.gke.io",
    "kubernetes.io/azure-disk": "disk.csi.azure.com",
    "kubernetes.io/cinder": "cinder.csi.openstack.org",
    "kubernetes.io/portworx-volume": "pxd.portworx.com",
}
"""The drivers that have taken over Kubernetes' built-in volume plugins."""

OLD_CLASS = "volume.beta.kubernetes.io/storage-class"


class _CloudDisk(Struct, rename="camel"):
    volume_id: str = field(default="", name="volumeID")
    pd_name: str = ""
    disk_uri: str = field(default="", name="diskURI")
    read_only: bool = False

    @property
    def handle(self) -> str:
        return self.volume_id.rpartition("/")[2] or self.pd_name or self.disk_uri


class CloudSource(Struct, rename="camel"):
    aws_elastic_block_store: _CloudDisk | None = None
    gce_persistent_disk: _CloudDisk | None = None
    azure_disk: _CloudDisk | None = None
    cinder: _CloudDisk | None = None
    portworx_volume: _CloudDisk | None = None

    @property
    def migrated(self) -> VolumeId | None:
        disks = self.aws_elastic_block_store, self.gce_persistent_disk, self.azure_disk, self.cinder
        by_driver = zip(CSI_DRIVERS.values(), (*disks, self.portworx_volume), strict=True)
        return next((VolumeId(driver, disk.handle) for driver, disk in by_driver if disk), None)


class _Resources(Struct):
    requests: dict[str, Quantity] = {}


class ClaimFields(Struct, rename="camel"):
    storage_class_name: str | None = None
    access_modes: list[str] = []
    resources: _Resources = field(default_factory=_Resources)
    volume_name: str = ""
    selector: LabelSelector | None = None
    volume_mode: str = FILESYSTEM
    volume_attributes_class_name: str = ""


class _EphemeralTemplate(Struct):
    spec: ClaimFields
    metadata: Metadata = field(default_factory=Metadata)


class _Ephemeral(Struct, rename="camel"):
    volume_claim_template: _EphemeralTemplate


class _ClaimSource(Struct, rename="camel"):
    claim_name: Scalar


class _Iscsi(Struct, rename="camel"):
    iqn: str
    read_only: bool = False


class _Rbd(Struct, rename="camel"):
    monitors: list[str]
    image: str
    pool: str = "rbd"
    read_only: bool = False


class Volume(CloudSource, rename="camel"):
    name: Scalar = ""
    persistent_volume_claim: _ClaimSource | None = None
    ephemeral: _Ephemeral | None = None
    iscsi: _Iscsi | None = None
    rbd: _Rbd | None = None


def claim_spec(found: ClaimFields, annotations: Mapping[Any, Any], path: str) -> ClaimSpec:
    return ClaimSpec(
        storage_class=text_of(annotations[OLD_CLASS]) if OLD_CLASS in annotations else found.storage_class_name,
        size=at(f"{path}.resources.requests.storage", parse_quantity, found.resources.requests.get("storage", 0)),
        access_modes=frozenset(found.access_modes),
        volume=found.volume_name,
        selector=label_selector(found.selector, f"{path}.selector") if found.selector else EVERYTHING,
        volume_mode=found.volume_mode,
        attributes_class=found.volume_attributes_class_name,
    )


def claim_uses(volumes: list[Volume], pod_name: str) -> Iterator[ClaimUse]:
    for i, volume in enumerate(volumes):
        if volume.persistent_volume_claim:
            yield ClaimUse(text_of(volume.persistent_volume_claim.claim_name))
        elif volume.ephemeral:
            template = volume.ephemeral.volume_claim_template
            path = f"spec.volumes[{i}].ephemeral.volumeClaimTemplate.spec"
            spec = claim_spec(template.spec, template.metadata.annotations, path)
            yield ClaimUse(f"{pod_name}-{text_of(volume.name)}", spec)


def disks(volumes: list[Volume]) -> Iterator[Disk]:
    for volume in volumes:
        if ebs := volume.aws_elastic_block_store:
            yield Disk(f"EBS volume {ebs.volume_id}")  # never shared, even by readers
        if gce := volume.gce_persistent_disk:
            yield Disk(f"GCE disk {gce.pd_name}", gce.read_only)
        if iscsi := volume.iscsi:
            yield Disk(f"iSCSI target {iscsi.iqn}", iscsi.read_only)
        if rbd := volume.rbd:
            yield from (Disk(f"RBD image {rbd.pool}/{rbd.image} at {host}", rbd.read_only) for host in rbd.monitors)
