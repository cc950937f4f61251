"""The pod that KubeVirt, with its default configuration, makes for a VirtualMachineInstance."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import Any

from msgspec import Struct, field

from numafit.formats.core.request import Resources
from numafit.formats.parsing.schema import Document, at, convert, resource_list, resource_name
from numafit.formats.workloads.parts import (
    Manifest,
    OwningObject,
    PodTemplate,
    ReplicaCount,
    Surroundings,
    container,
    pod,
)
from numafit.model.resources import CPU, HUGEPAGES, MEMORY, Quantity, format_amount, parse_quantity

SCHEDULABLE = "kubevirt.io/schedulable"
_DEVICE, _STORAGE = "devices.kubevirt.io/", "ephemeral-storage"
_EVEN_CPUS = "alpha.kubevirt.io/EmulatorThreadCompleteToEvenParity"
_COPIED = "affinity tolerations topologySpreadConstraints priorityClassName schedulerName resourceClaims"
_VCPUS_PER_CPU = 10
_MIB, _LOGS = 1 << 20, 50_000_000
_PROCESSES_MIB = 248  # the launcher and its monitor, libvirt, QEMU and one I/O thread
_CONSOLE_LOG = {CPU: "5m", MEMORY: "35M"}, {CPU: "15m", MEMORY: "60M"}
_DISK = {CPU: "1m", MEMORY: "1M"}, {CPU: "10m", MEMORY: "40M"}


class _CpuFeature(Struct):
    name: str
    policy: str = "require"


class _GuestCpu(Struct, rename="camel"):
    sockets: ReplicaCount = 0
    cores: ReplicaCount = 0
    threads: ReplicaCount = 0
    model: str = ""
    features: list[_CpuFeature] = []
    dedicated_cpu_placement: bool = False
    isolate_emulator_thread: bool = False
    realtime: dict[str, Any] | None = None


class _Pages(Struct, rename="camel"):
    page_size: Quantity


class _GuestMemory(Struct):
    guest: Quantity | None = None
    hugepages: _Pages | None = None


class _GuestResources(Resources, rename="camel"):
    overcommit_guest_overhead: bool = False


class _HostDevice(Struct, rename="camel"):
    device_name: str = ""
    claim_name: str = ""


class _Interface(Struct):
    model: str = "virtio"
    sriov: dict[str, Any] | None = None


class _GuestDevices(Struct, rename="camel"):
    gpus: list[_HostDevice] = []
    host_devices: list[_HostDevice] = []
    interfaces: list[_Interface] = []
    autoattach_pod_interface: bool = True
    autoattach_graphics_device: bool = True
    autoattach_serial_console: bool = True
    log_serial_console: bool = True
    tpm: dict[str, Any] | None = None


class _IoThreads(Struct, rename="camel"):
    supplemental_pool_thread_count: ReplicaCount = 0


class _MachineType(Struct):
    type: str = ""


class _GuestDomain(Struct, rename="camel"):
    cpu: _GuestCpu = field(default_factory=_GuestCpu)
    memory: _GuestMemory = field(default_factory=_GuestMemory)
    resources: _GuestResources = field(default_factory=_GuestResources)
    devices: _GuestDevices = field(default_factory=_GuestDevices)
    io_threads: _IoThreads = field(default_factory=_IoThreads)
    machine: _MachineType = field(default_factory=_MachineType)


class _VolumeSource(Struct, rename="camel"):
    name: str = ""
    claim_name: str = ""
    image: str = ""
    hotpluggable: bool = False


class _GuestVolume(Struct, rename="camel"):
    name: str
    container_disk: _VolumeSource | None = None
    persistent_volume_claim: _VolumeSource | None = None
    data_volume: _VolumeSource | None = None


class _InstanceSpec(Struct, rename="camel"):
    domain: _GuestDomain
    architecture: str = ""
    node_selector: dict[str, Any] = {}
    volumes: list[_GuestVolume] = []


class _InstanceStatus(Struct):
    phase: str = ""


class _Instance(OwningObject):
    spec: _InstanceSpec
    status: _InstanceStatus = field(default_factory=_InstanceStatus)


def instance(document: Document, surroundings: Surroundings) -> Iterator[Manifest]:
    """Where no node runs KubeVirt yet, every node is taken to offer its labels, devices and scratch space."""
    found = convert(document, _Instance)
    if found.status.phase in ("Succeeded", "Failed"):
        return
    meta, spec, devices = found.metadata, found.spec, found.spec.domain.devices
    installed = surroundings.has_label(SCHEDULABLE)
    requests, limits, guaranteed = at("spec.domain", _sizes, spec, _EVEN_CPUS in meta.annotations)
    limits |= Counter(each.device_name for each in (*devices.gpus, *devices.host_devices) if each.device_name)
    if installed:
        requests[_STORAGE] = requests.get(_STORAGE, 0) + _LOGS
        limits |= {_STORAGE: limits[_STORAGE] + _LOGS} if _STORAGE in limits else {}
        limits |= dict.fromkeys(_own_devices(devices), 1)
    claims = dict.fromkeys(each.claim_name for each in (*devices.gpus, *devices.host_devices) if each.claim_name)
    resources = {"requests": _written(requests), "limits": _written(limits), "claims": [{"name": c} for c in claims]}

    def helper(name: str, image: str, sizes: tuple[Document, Document]) -> Manifest:
        scratch = {_STORAGE: _LOGS} if installed and sizes is _DISK else {}
        return container(name, image, {**sizes[guaranteed], **scratch}, sizes[1])

    disks = [helper(f"volume{v.name}", v.container_disk.image, _DISK) for v in spec.volumes if v.container_disk]
    logs = helper("guest-console-log", "", _CONSOLE_LOG) | {"restartPolicy": "Always"}
    own = {key: document["spec"][key] for key in _COPIED.split() if document["spec"].get(key)} | {
        "containers": [{"name": "compute", "resources": resources}, *disks],
        "initContainers": [logs] if devices.autoattach_serial_console and devices.log_serial_console else [],
        "nodeSelector": (_node_labels(spec, surroundings) if installed else {}) | spec.node_selector,
        "volumes": [
            {"name": volume.name, "persistentVolumeClaim": {"claimName": source.claim_name or source.name}}
            for volume in spec.volumes
            if (source := volume.persistent_volume_claim or volume.data_volume) and not source.hotpluggable
        ],
    }
    labels = {"kubevirt.io": "virt-launcher", "vm.kubevirt.io/name": meta.name}
    yield pod(found, f"virt-launcher-{meta.name}", PodTemplate(own, meta), labels)


def _sizes(spec: _InstanceSpec, even: bool) -> tuple[dict[str, int], dict[str, int], bool]:
    """The requests and limits of the container that runs the guest, and whether the pod is to be Guaranteed."""
    domain, cpu = spec.domain, spec.domain.cpu
    limits = resource_list(domain.resources.limits, "resources.limits")
    requests = {name: limits[name] for name in (CPU, MEMORY) if name in limits}
    requests |= resource_list(domain.resources.requests, "resources.requests")
    guaranteed = cpu.dedicated_cpu_placement or all(0 < requests.get(n, 0) == limits.get(n) for n in (CPU, MEMORY))
    shape = [count for count in (cpu.sockets, cpu.cores, cpu.threads) if count]
    vcpus = math.prod(shape) if shape else math.ceil(limits.get(CPU, requests.get(CPU, 1000)) / 1000)
    threads = vcpus + (pool := domain.io_threads.supplemental_pool_thread_count)
    guest = parse_quantity(domain.memory.guest or 0)
    memory = requests.get(MEMORY) or guest
    if cpu.dedicated_cpu_placement:
        emulator = (2 if even and (threads + pool) % 2 == 0 else 1) if cpu.isolate_emulator_thread else 0
        requests[CPU] = limits[CPU] = (threads + emulator) * 1000
        limits[MEMORY] = memory
    requests.setdefault(CPU, threads * 1000 // _VCPUS_PER_CPU)
    overhead, backed = _overhead(spec, requests.get(MEMORY, 0), vcpus, guaranteed), 0
    if pages := domain.memory.hugepages:
        backed = min(memory, guest or memory)
        name = resource_name(f"{HUGEPAGES}{pages.page_size}")
        requests[name] = limits[name] = backed
    requests[MEMORY] = memory - backed + overhead * bool(pages or not domain.resources.overcommit_guest_overhead)
    if MEMORY in limits:
        limits[MEMORY] += overhead - (backed if guest or not pages else limits[MEMORY])
    return requests, limits, guaranteed


def _overhead(spec: _InstanceSpec, requested: int, vcpus: int, guaranteed: bool) -> int:
    devices = spec.domain.devices
    passes_through = devices.gpus or devices.host_devices or any(each.sriov is not None for each in devices.interfaces)
    extras = (
        (devices.autoattach_graphics_device, 32),
        (spec.architecture == "arm64", 128),
        (passes_through, 1024),
        (devices.tpm is not None, 53),
        (guaranteed, 100),
    )
    page_tables = math.ceil(requested / 1000) * 1000 // 512
    return page_tables + (_PROCESSES_MIB + 8 * vcpus + sum(mib for needed, mib in extras if needed)) * _MIB


def _own_devices(devices: _GuestDevices) -> Iterator[str]:
    interfaces = devices.interfaces or [_Interface()] * devices.autoattach_pod_interface
    yield f"{_DEVICE}kvm"
    if interfaces:
        yield f"{_DEVICE}tun"
    if any(each.model == "virtio" for each in interfaces):
        yield f"{_DEVICE}vhost-net"


def _node_labels(spec: _InstanceSpec, surroundings: Surroundings) -> dict[str, str]:
    cpu, keys = spec.domain.cpu, [SCHEDULABLE]
    if cpu.dedicated_cpu_placement:  # the label has been renamed
        keys.append("kubevirt.io/cpumanager" if surroundings.has_label("kubevirt.io/cpumanager") else "cpumanager")
    if cpu.model not in ("", "host-model", "host-passthrough"):
        keys.append(f"cpu-model.node.kubevirt.io/{cpu.model}")
    keys += [f"cpu-feature.node.kubevirt.io/{each.name}" for each in cpu.features if each.policy == "require"]
    if spec.domain.machine.type and surroundings.has_label(prefix := "machine-type.node.kubevirt.io/"):
        keys.append(prefix + spec.domain.machine.type)
    if cpu.realtime is not None:
        keys.append("kubevirt.io/realtime")
    return dict.fromkeys(keys, "true") | ({"kubernetes.io/arch": spec.architecture} if spec.architecture else {})


def _written(amounts: dict[str, int]) -> dict[str, str]:
    return {name: format_amount(name, amount) for name, amount in amounts.items()}
