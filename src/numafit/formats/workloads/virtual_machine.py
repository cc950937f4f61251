"""KubeVirt's objects that start VirtualMachineInstances."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct, field

from numafit.formats.core.pod import DEFAULT_NAMESPACE
from numafit.formats.kinds import Kind, describe
from numafit.formats.parsing.schema import Document, Metadata, at, convert
from numafit.formats.workloads.parts import (
    CannotExpand,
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
from numafit.model.errors import shown
from numafit.model.resources import Quantity, parse_quantity

_API = "kubevirt.io/v1"
INSTANCE_TYPES: tuple[Kind, Kind] = (
    ("instancetype.kubevirt.io", "VirtualMachineClusterInstancetype"),
    ("instancetype.kubevirt.io", "VirtualMachineInstancetype"),
)
_STOPPED = ("Halted", "Manual", "WaitAsReceiver")


class _TypeName(Struct):
    name: str = ""
    kind: str = ""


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
    instancetype: _TypeName | None = None
    data_volume_templates: list[_DataVolume] = []


class _MachineStatus(Struct):
    created: bool = False


class _VirtualMachine(OwningObject):
    spec: _MachineSpec
    status: _MachineStatus = field(default_factory=_MachineStatus)


class _TypeMemory(Struct, rename="camel"):
    guest: Quantity
    hugepages: dict[str, Any] | None = None
    overcommit_percent: ReplicaCount = 0


class _TypeCpu(Struct, rename="camel"):
    guest: ReplicaCount
    model: str | None = None
    dedicated: bool | None = field(default=None, name="dedicatedCPUPlacement")
    isolate_emulator_thread: bool | None = None
    realtime: dict[str, Any] | None = None


class _TypeSpec(Struct, rename="camel"):
    cpu: _TypeCpu
    memory: _TypeMemory
    gpus: list[Any] | None = None
    host_devices: list[Any] | None = None
    node_selector: dict[str, Any] | None = None
    scheduler_name: str | None = None
    annotations: dict[str, Any] = {}


class _FleetSpec(Struct, rename="camel"):
    replicas: ReplicaCount = 1
    template: dict[str, Any] = {}
    virtual_machine_template: dict[str, Any] = {}


class _MachineFleet(OwningObject):
    spec: _FleetSpec


def virtual_machine(document: Document, surroundings: Surroundings) -> Iterator[Manifest | Child]:
    found = convert(document, _VirtualMachine)
    meta, spec, template = found.metadata, found.spec, found.spec.template
    started = spec.run_strategy == "Manual" and found.status.created
    if not (started or (spec.run_strategy not in _STOPPED if spec.run_strategy else spec.running)):
        return
    if spec.instancetype:
        template = merged(template, _sized(spec.instancetype, meta.namespace or DEFAULT_NAMESPACE, surroundings))
    for volume in spec.data_volume_templates:
        yield volume_claim(volume.metadata.name, meta.namespace, volume.spec.pvc or volume.spec.storage or {}, {})
    yield Child(child(found, _API, "VirtualMachineInstance", meta.name, template))


def replica_set(document: Document, _: Surroundings) -> Iterator[Child]:
    found = convert(document, _MachineFleet)
    check_replicas(found.spec.replicas, "spec.replicas")
    for index in range(found.spec.replicas):
        yield Child(child(found, _API, "VirtualMachineInstance", f"{found.metadata.name}-{index}", found.spec.template))


def pool(document: Document, _: Surroundings) -> Iterator[Child]:
    found = convert(document, _MachineFleet)
    check_replicas(found.spec.replicas, "spec.replicas")
    template = found.spec.virtual_machine_template
    spec = convert(template.get("spec"), _MachineSpec, "spec.virtualMachineTemplate.spec")
    disks = [volume.metadata.name for volume in spec.data_volume_templates]
    for index in range(found.spec.replicas):
        own = _renamed(template, {disk: f"{disk}-{index}" for disk in disks}) if disks else template
        yield Child(child(found, _API, "VirtualMachine", f"{found.metadata.name}-{index}", own))


def _renamed(value: Any, names: dict[str, str]) -> Any:
    """Each machine of a pool has its own data volumes."""
    if isinstance(value, dict):
        return {key: _renamed(item, names) for key, item in value.items()}
    if isinstance(value, list):
        return [_renamed(item, names) for item in value]
    return names.get(value, value) if isinstance(value, str) else value


def _sized(wanted: _TypeName, namespace: str, surroundings: Surroundings) -> Manifest:
    """What an instance type adds to a machine's template."""
    if not wanted.name:
        raise CannotExpand("its instance type is inferred from a volume; write spec.instancetype.name")
    namespaced = wanted.kind.lower().removesuffix("s") == INSTANCE_TYPES[1][1].lower()
    kind = INSTANCE_TYPES[namespaced]
    if (manifest := surroundings.find(kind, namespace if namespaced else "", wanted.name)) is None:
        raise CannotExpand(f"its {kind[1]} {shown(wanted.name)} is not in the files; add it")
    spec = at(describe(manifest), convert, manifest.get("spec"), _TypeSpec, "spec")
    cpu, memory = spec.cpu, spec.memory
    request = parse_quantity(memory.guest) * (100 - memory.overcommit_percent) // 100
    domain = {
        "cpu": {
            "sockets": cpu.guest,
            "model": cpu.model,
            "dedicatedCpuPlacement": cpu.dedicated,
            "isolateEmulatorThread": cpu.isolate_emulator_thread,
            "realtime": cpu.realtime,
        },
        "memory": {"guest": memory.guest, "hugepages": memory.hugepages},
        "resources": {"requests": {"memory": request}} if memory.overcommit_percent else None,
        "devices": {"gpus": spec.gpus, "hostDevices": spec.host_devices},
    }
    placed = {"domain": domain, "nodeSelector": spec.node_selector, "schedulerName": spec.scheduler_name}
    return {"metadata": {"annotations": spec.annotations}, "spec": placed}
