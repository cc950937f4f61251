"""KubeVirt's objects that start VirtualMachineInstances."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct, field

from numafit.formats.core.pod import DEFAULT_NAMESPACE
from numafit.formats.kinds import Kind
from numafit.formats.parsing.schema import Document, Metadata, convert
from numafit.formats.workloads.parts import (
    Child,
    Manifest,
    OwningObject,
    ReplicaCount,
    Surroundings,
    check_replicas,
    child,
    merged,
    volume_claim,
)
from numafit.formats.workloads.virt_launcher import NETWORK
from numafit.formats.workloads.virt_types import (
    INSTANCE_TYPES,
    PREFERENCES,
    TypeName,
    preference,
    preferred,
    preferred_storage,
    sized,
)

REPLICA_SET: Kind = ("kubevirt.io", "VirtualMachineInstanceReplicaSet")
REFERRED_TO: tuple[Kind, ...] = (*INSTANCE_TYPES, *PREFERENCES, NETWORK)
CLUSTER_WIDE: tuple[Kind, ...] = (INSTANCE_TYPES[0], PREFERENCES[0])

_API = "kubevirt.io/v1"
_LONGEST_STEM = 58  # the API server cuts a generateName there
_STOPPED = ("Halted", "Manual", "WaitAsReceiver")
_DATA_VOLUME_NAMES = (
    ("dataVolumeTemplates", "metadata", "name"),
    ("volumes", "dataVolume", "name"),
    ("volumes", "persistentVolumeClaim", "claimName"),
)


class _DataVolumeSpec(Struct):
    pvc: dict[str, Any] | None = None
    storage: dict[str, Any] | None = None


class _DataVolume(Struct):
    metadata: Metadata
    spec: _DataVolumeSpec = field(default_factory=_DataVolumeSpec)


class _MachineSpec(Struct, rename="camel"):
    template: dict[str, Any]
    running: bool = False
    run_strategy: str = ""
    instancetype: TypeName | None = None
    preference: TypeName | None = None
    data_volume_templates: list[_DataVolume] = []


class _MachineStatus(Struct):
    created: bool = False


class _VirtualMachine(OwningObject):
    spec: _MachineSpec
    status: _MachineStatus = field(default_factory=_MachineStatus)


class _FleetSpec(Struct, rename="camel"):
    replicas: ReplicaCount = 1
    paused: bool = False
    template: dict[str, Any] = {}
    virtual_machine_template: dict[str, Any] = {}


class _FleetStatus(Struct):
    replicas: ReplicaCount = 0


class _MachineFleet(OwningObject):
    spec: _FleetSpec
    status: _FleetStatus = field(default_factory=_FleetStatus)

    def indexes(self) -> range:
        """While it is paused, its controller makes no more machines than it has."""
        check_replicas(wanted := self.spec.replicas, "spec.replicas")
        return range(min(wanted, self.status.replicas) if self.spec.paused else wanted)


def virtual_machine(document: Document, surroundings: Surroundings) -> Iterator[Manifest | Child]:
    found = convert(document, _VirtualMachine)
    meta, spec, template = found.metadata, found.spec, found.spec.template
    started = spec.run_strategy == "Manual" and found.status.created
    if not (started or (spec.run_strategy not in _STOPPED if spec.run_strategy else spec.running)):
        return
    namespace, storage = meta.namespace or DEFAULT_NAMESPACE, {}
    if spec.instancetype:
        template = sized(template, spec.instancetype, namespace, surroundings)
    if spec.preference:
        wishes = preference(spec.preference, namespace, surroundings)
        template, storage = preferred(template, wishes), preferred_storage(wishes)
    for volume in spec.data_volume_templates:
        claim = merged(storage, volume.spec.pvc or volume.spec.storage or {})
        yield volume_claim(volume.metadata.name, meta.namespace, claim, {})
    yield Child(child(found, _API, "VirtualMachineInstance", meta.name, template))


def replica_set(document: Document, _: Surroundings) -> Iterator[Child]:
    found = convert(document, _MachineFleet)
    for index in found.indexes():
        yield Child(child(found, _API, "VirtualMachineInstance", f"{found.metadata.name}-{index}", found.spec.template))


def replica_template(document: Document) -> Metadata:
    """The metadata of a replica set's instances. A random ending follows the name."""
    found = convert(document, _MachineFleet)
    meta = convert(found.spec.template.get("metadata") or {}, Metadata, "spec.template.metadata")
    return Metadata(name=(meta.name or meta.generate_name or found.metadata.name)[:_LONGEST_STEM], labels=meta.labels)


def pool(document: Document, _: Surroundings) -> Iterator[Child]:
    found = convert(document, _MachineFleet)
    template = found.spec.virtual_machine_template
    spec = convert(template.get("spec"), _MachineSpec, "spec.virtualMachineTemplate.spec")
    disks = [volume.metadata.name for volume in spec.data_volume_templates]
    for index in found.indexes():
        own = _renamed(template, {disk: f"{disk}-{index}" for disk in disks}) if disks else template
        yield Child(child(found, _API, "VirtualMachine", f"{found.metadata.name}-{index}", own))


def _renamed(value: Any, names: dict[str, str], path: tuple[str, ...] = ()) -> Any:
    """Each machine of a pool has its own data volumes. A label or a disk of the same name stays as it is."""
    if isinstance(value, dict):
        return {key: _renamed(item, names, (*path[-2:], key)) for key, item in value.items()}
    if isinstance(value, list):
        return [_renamed(item, names, path) for item in value]
    return names.get(value, value) if isinstance(value, str) and path in _DATA_VOLUME_NAMES else value
