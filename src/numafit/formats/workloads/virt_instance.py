"""The fields of a KubeVirt VirtualMachineInstance that shape its pod."""

from typing import Any

from msgspec import Struct, field

from numafit.formats.core.request import Resources
from numafit.formats.workloads.parts import OwningObject, ReplicaCount
from numafit.model.resources import Quantity


class GuestCpuFeature(Struct):
    name: str
    policy: str = ""


class _GuestCpu(Struct, rename="camel"):
    sockets: ReplicaCount = 0
    cores: ReplicaCount = 0
    threads: ReplicaCount = 0
    model: str = ""
    features: list[GuestCpuFeature] = []
    dedicated_cpu_placement: bool = False
    isolate_emulator_thread: bool = False
    realtime: dict[str, Any] | None = None


class _Pages(Struct, rename="camel"):
    page_size: Quantity


class _ReservedOverhead(Struct, rename="camel"):
    added_overhead: Quantity = 0


class _GuestMemory(Struct, rename="camel"):
    guest: Quantity | None = None
    hugepages: _Pages | None = None
    reserved_overhead: _ReservedOverhead = field(default_factory=_ReservedOverhead)


class _GuestResources(Resources, rename="camel"):
    overcommit_guest_overhead: bool = False


class _ClaimedDevice(Struct, rename="camel"):
    claim_name: str = ""
    request_name: str = ""


class _HostDevice(_ClaimedDevice, rename="camel"):
    device_name: str = ""


class _Interface(Struct, rename="camel"):
    model: str = ""
    sriov: dict[str, Any] | None = None
    passt_binding: dict[str, Any] | None = None


class _GuestSwitch(Struct):
    enabled: bool = True
    persistent: bool = False


class _Lun(Struct):
    reservation: bool = False


class _GuestDisk(Struct):
    name: str = ""
    lun: _Lun = field(default_factory=_Lun)


class _GuestDevices(Struct, rename="camel"):
    gpus: list[_HostDevice] = []
    host_devices: list[_HostDevice] = []
    interfaces: list[_Interface] = []
    disks: list[_GuestDisk] = []
    filesystems: list[_GuestDisk] = []
    autoattach_pod_interface: bool = True
    autoattach_graphics_device: bool = True
    autoattach_serial_console: bool = True
    autoattach_vsock: bool = field(default=False, name="autoattachVSOCK")
    log_serial_console: bool = True
    tpm: _GuestSwitch | None = None

    @property
    def all_interfaces(self) -> list[_Interface]:
        return self.interfaces or [_Interface()] * self.autoattach_pod_interface


class _IoThreads(Struct, rename="camel"):
    supplemental_pool_thread_count: ReplicaCount = 0


class _MachineType(Struct):
    type: str = ""


class _VolumeSource(Struct, rename="camel"):
    name: str = ""
    claim_name: str = ""
    image: str = ""
    hotpluggable: bool = False


class _KernelBoot(Struct):
    container: _VolumeSource | None = None


class _Bootloader(Struct):
    efi: _GuestSwitch = field(default_factory=_GuestSwitch)


class _Firmware(Struct, rename="camel"):
    kernel_boot: _KernelBoot = field(default_factory=_KernelBoot)
    bootloader: _Bootloader = field(default_factory=_Bootloader)


class _Hyperv(Struct):
    evmcs: _GuestSwitch | None = None


class _GuestFeatures(Struct):
    hyperv: _Hyperv = field(default_factory=_Hyperv)


class _SevPolicy(Struct, rename="camel"):
    encrypted_state: bool = False


class _Sev(Struct):
    policy: _SevPolicy = field(default_factory=_SevPolicy)


class _LaunchSecurity(Struct):
    sev: _Sev | None = None
    snp: dict[str, Any] | None = None
    tdx: dict[str, Any] | None = None


class _GuestDomain(Struct, rename="camel"):
    cpu: _GuestCpu = field(default_factory=_GuestCpu)
    memory: _GuestMemory = field(default_factory=_GuestMemory)
    resources: _GuestResources = field(default_factory=_GuestResources)
    devices: _GuestDevices = field(default_factory=_GuestDevices)
    io_threads: _IoThreads = field(default_factory=_IoThreads)
    io_threads_policy: str = ""
    machine: _MachineType = field(default_factory=_MachineType)
    firmware: _Firmware = field(default_factory=_Firmware)
    features: _GuestFeatures = field(default_factory=_GuestFeatures)
    launch_security: _LaunchSecurity | None = None

    @property
    def encryption(self) -> list[str]:
        """What a node must support, by the names in its labels."""
        asked = self.launch_security or _LaunchSecurity()
        kinds = {
            "sev": asked.sev is not None or asked.snp is not None,
            "sev-es": asked.sev is not None and asked.sev.policy.encrypted_state,
            "sev-snp": asked.snp is not None,
            "tdx": asked.tdx is not None,
        }
        return [name for name, needed in kinds.items() if needed]


class _Overlay(Struct, rename="camel"):
    persistent_volume_claim: _VolumeSource | None = None


class _GuestVolume(Struct, rename="camel"):
    name: str
    container_disk: _VolumeSource | None = None
    persistent_volume_claim: _VolumeSource | None = None
    data_volume: _VolumeSource | None = None
    ephemeral: _Overlay = field(default_factory=_Overlay)
    downward_metrics: dict[str, Any] | None = None
    container_path: dict[str, Any] | None = None

    @property
    def claim(self) -> str:
        """The claim that the launcher mounts, if any. Another pod mounts a hotplugged one."""
        source = self.persistent_volume_claim or self.data_volume or self.ephemeral.persistent_volume_claim
        return source.claim_name or source.name if source and not source.hotpluggable else ""


class _Multus(Struct, rename="camel"):
    network_name: str = ""


class _GuestNetwork(Struct, rename="camel"):
    multus: _Multus | None = None
    resource_claim: _ClaimedDevice = field(default_factory=_ClaimedDevice)


class _GuestProbe(Struct):
    exec: dict[str, Any] | None = None


class GuestSpec(Struct, rename="camel"):
    domain: _GuestDomain
    architecture: str = ""
    hostname: str = ""
    node_selector: dict[str, Any] = {}
    affinity: dict[str, dict[str, Any]] = {}
    volumes: list[_GuestVolume] = []
    networks: list[_GuestNetwork] = []
    liveness_probe: _GuestProbe = field(default_factory=_GuestProbe)
    readiness_probe: _GuestProbe = field(default_factory=_GuestProbe)


class _InstanceStatus(Struct):
    phase: str = ""


class GuestInstance(OwningObject):
    spec: GuestSpec
    status: _InstanceStatus = field(default_factory=_InstanceStatus)
