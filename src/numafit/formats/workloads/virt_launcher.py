"""The pod that KubeVirt, with its default configuration, makes for a VirtualMachineInstance."""

import uuid
from collections import Counter
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct, structs

from numafit.formats.annotations.markers import NOT_COUNTED
from numafit.formats.core.pod import DEFAULT_NAMESPACE
from numafit.formats.kinds import Kind, describe
from numafit.formats.parsing.schema import Document, Metadata, at, convert, text_of
from numafit.formats.workloads.keys import sha1_of
from numafit.formats.workloads.parts import (
    Manifest,
    PodTemplate,
    Surroundings,
    appended,
    container,
    pod,
    volume_claim,
)
from numafit.formats.workloads.pod_affinity import REQUIRED, with_term
from numafit.formats.workloads.virt_instance import GuestInstance, GuestSpec
from numafit.formats.workloads.virt_sizes import guest_sizes
from numafit.model.errors import InputError, shown
from numafit.model.resources import CPU, MEMORY, format_amount

SCHEDULABLE, INSTANCE_ID = "kubevirt.io/schedulable", "vmi.kubevirt.io/id"
FEATURE, RESERVATION = "cpu-feature.node.kubevirt.io/", "pr.kubevirt.io/"
POD_PREFIX, STATE_CLAIM, GUEST_CONTAINER = "virt-launcher-", "persistent-state-for-", "compute"
NETWORK: Kind = ("k8s.cni.cncf.io", "NetworkAttachmentDefinition")

_DEVICE, _STORAGE = "devices.kubevirt.io/", "ephemeral-storage"
_ARCH, _MACHINE = "kubernetes.io/arch", "machine-type.node.kubevirt.io/"
_MACHINE_TYPES = {"amd64": "q35", "arm64": "virt", "s390x": "s390-ccw-virtio"}
_EVEN_CPUS = "alpha.kubevirt.io/EmulatorThreadCompleteToEvenParity"
_HOOKS = "hooks.kubevirt.io/hookSidecars"
_COPIED = ("tolerations", "topologySpreadConstraints", "priorityClassName", "schedulerName", "resourceClaims")
_LOGS = 50_000_000
_STATE = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "10Mi"}}}

# Requests and limits. In a Guaranteed pod the limits stand for both.
_CONSOLE_LOG = {CPU: "5m", MEMORY: "35M"}, {CPU: "15m", MEMORY: "60M"}
_DISK = {CPU: "1m", MEMORY: "1M"}, {CPU: "10m", MEMORY: "40M"}
_FILESYSTEM = {CPU: "10m", MEMORY: "1M"}, {CPU: "100m", MEMORY: "80M"}
_GUARANTEED_HOOK = {CPU: "200m", MEMORY: "64M"}


class _HookClaim(Struct):
    name: str


class _HookSidecar(Struct):
    image: str = ""
    pvc: _HookClaim | None = None


class _NodeTerms(Struct, rename="camel"):
    node_selector_terms: list[dict[str, Any]] = []


def instance(document: Document, surroundings: Surroundings) -> Iterator[Manifest]:
    """Where no node runs KubeVirt yet, every node is taken to offer its labels, devices and scratch space."""
    found = convert(document, GuestInstance)
    if found.status.phase in ("Succeeded", "Failed"):
        return
    meta, namespace = found.metadata, found.metadata.namespace or DEFAULT_NAMESPACE
    spec = structs.replace(found.spec, architecture=found.spec.architecture or _usual_architecture(surroundings))
    installed, hooks = surroundings.has_label(SCHEDULABLE), _hooks(meta)
    requests, limits, guaranteed = at("spec.domain", guest_sizes, spec, _EVEN_CPUS in meta.annotations)
    networks = [(name, _network(name, namespace, surroundings)) for name in _network_names(spec)]
    limits = {**Counter(_passed_devices(spec, [each for _, each in networks if each])), **limits}
    if installed:
        requests[_STORAGE] = requests.get(_STORAGE, 0) + _LOGS
        limits |= {_STORAGE: limits[_STORAGE] + _LOGS} if _STORAGE in limits else {}
        limits |= {_DEVICE + name: 1 for name in _own_devices(spec)}
    resources = {"requests": _written(requests), "limits": _written(limits), "claims": _device_claims(spec)}
    claims = {volume.name: volume.claim for volume in spec.volumes if volume.claim}
    luns = [claims[disk.name] for disk in spec.domain.devices.disks if disk.lun.reservation and disk.name in claims]
    # KubeVirt has the claim's UID here, which a claim that is only planned lacks.
    reserved = {f"{RESERVATION}{uuid.uuid5(uuid.NAMESPACE_URL, f'{namespace}/{lun}')}": "" for lun in luns}
    claims |= {hook.pvc.name: hook.pvc.name for hook in hooks if hook.pvc}
    if _keeps_state(spec):
        claims["vm-state"] = STATE_CLAIM + meta.name
        yield volume_claim(claims["vm-state"], meta.namespace, _STATE, {})
    affinity = _apart_from(spec.affinity, list(reserved))
    own = {key: document["spec"][key] for key in _COPIED if document["spec"].get(key)} | {
        "containers": [{"name": GUEST_CONTAINER, "resources": resources}, *_helpers(spec, hooks, guaranteed)],
        "initContainers": list(_first_helpers(spec, guaranteed, {_STORAGE: _LOGS} if installed else {})),
        "nodeSelector": _node_selector(spec, surroundings),
        "affinity": _avoiding(affinity, list(_unwanted_labels(spec))) if installed else affinity,
        "volumes": [{"name": name, "persistentVolumeClaim": {"claimName": claim}} for name, claim in claims.items()],
    }
    host = spec.hostname or meta.name.partition(".")[0][:63]
    labels = {"kubevirt.io": "virt-launcher", "vm.kubevirt.io/name": host, INSTANCE_ID: _label_for(meta.name)}
    unknown = ", ".join(dict.fromkeys(shown(name) for name, each in networks if each is None))
    note = f"any device that the network {unknown} needs is not counted; add its {NETWORK[1]} to the files"
    marks = {NOT_COUNTED: note} if unknown else {}
    yield pod(found, POD_PREFIX + meta.name, PodTemplate(own, meta), labels | reserved, marks)


def _label_for(name: str) -> str:
    return name if len(name) <= 63 else f"{name[:54]}-{sha1_of(name)[:8]}"


def _usual_architecture(surroundings: Surroundings) -> str:
    """KubeVirt takes that of its own operator, which the nodes' machine types suggest."""
    return next((arch for arch, name in _MACHINE_TYPES.items() if surroundings.has_label(_MACHINE + name)), "")


def _hooks(meta: Metadata) -> list[_HookSidecar]:
    if _HOOKS not in meta.annotations:
        return []
    try:
        listed = msgspec.json.decode(text_of(meta.annotations[_HOOKS]))
    except msgspec.DecodeError:
        raise InputError(f"metadata.annotations: {_HOOKS} is not JSON; write a list of sidecars") from None
    return convert(listed or [], list[_HookSidecar], f"metadata.annotations.{_HOOKS}")


def _helpers(spec: GuestSpec, hooks: list[_HookSidecar], guaranteed: bool) -> Iterator[Manifest]:
    shared = {each.name for each in spec.domain.devices.filesystems}
    for volume in spec.volumes:
        if volume.name in shared and volume.container_path is None:
            yield container(f"virtiofs-{volume.name}", "", _FILESYSTEM[guaranteed], _FILESYSTEM[1])
    for index, hook in enumerate(hooks):
        yield container(f"hook-sidecar-{index}", hook.image, _GUARANTEED_HOOK if guaranteed else {})


def _first_helpers(spec: GuestSpec, guaranteed: bool, scratch: Document) -> Iterator[Manifest]:
    """Disks are image volumes, so their containers end before the guest starts."""
    devices = spec.domain.devices
    if devices.autoattach_serial_console and devices.log_serial_console:
        logs = container("guest-console-log", "", _CONSOLE_LOG[guaranteed], _CONSOLE_LOG[1])
        yield logs | {"restartPolicy": "Always"}
    images = {volume.name: volume.container_disk for volume in spec.volumes}
    for name, source in (images | {"kernel-boot-volume": spec.domain.firmware.kernel_boot.container}).items():
        if source:
            yield container(f"volume{name}", source.image, {**_DISK[guaranteed], **scratch}, _DISK[1])


def _keeps_state(spec: GuestSpec) -> bool:
    tpm = spec.domain.devices.tpm
    return bool(tpm and tpm.enabled and tpm.persistent) or spec.domain.firmware.bootloader.efi.persistent


def _network_names(spec: GuestSpec) -> list[str]:
    return [each.multus.network_name for each in spec.networks if each.multus and each.multus.network_name]


def _network(written: str, namespace: str, surroundings: Surroundings) -> Document | None:
    home, _, name = written.rpartition("/")
    return surroundings.find(NETWORK, home or namespace, name)


def _passed_devices(spec: GuestSpec, networks: list[Document]) -> Iterator[str]:
    devices = spec.domain.devices
    yield from (each.device_name for each in (*devices.gpus, *devices.host_devices) if each.device_name)
    for found in networks:
        meta = at(describe(found), convert, found["metadata"], Metadata, "metadata")
        if resource := text_of(meta.annotations.get("k8s.v1.cni.cncf.io/resourceName")):
            yield resource


def _device_claims(spec: GuestSpec) -> list[Manifest]:
    users = (*spec.domain.devices.gpus, *spec.domain.devices.host_devices, *(n.resource_claim for n in spec.networks))
    asked = dict.fromkeys((each.claim_name, each.request_name) for each in users if each.claim_name)
    return [{"name": claim, "request": request} for claim, request in asked]


def _own_devices(spec: GuestSpec) -> list[str]:
    devices = spec.domain.devices
    needs = {
        "kvm": True,
        "tun": bool(devices.all_interfaces),
        "vhost-net": any(each.model in ("", "virtio") for each in devices.all_interfaces),
        "vhost-vsock": devices.autoattach_vsock,
        "sev": "sev" in spec.domain.encryption,
        "tdx": "tdx" in spec.domain.encryption,
        "pr-helper": any(disk.lun.reservation for disk in devices.disks),
    }
    return [name for name, needed in needs.items() if needed]


def _node_selector(spec: GuestSpec, surroundings: Surroundings) -> Manifest:
    arch = {_ARCH: spec.architecture.lower()} if spec.architecture and surroundings.has_label(_ARCH) else {}
    if not surroundings.has_label(SCHEDULABLE):
        return arch | spec.node_selector
    return {SCHEDULABLE: "true"} | arch | spec.node_selector | dict.fromkeys(_wanted_labels(spec, surroundings), "true")


def _wanted_labels(spec: GuestSpec, surroundings: Surroundings) -> Iterator[str]:
    domain, cpu = spec.domain, spec.domain.cpu
    if cpu.dedicated_cpu_placement:  # the label has been renamed
        yield "kubevirt.io/cpumanager" if surroundings.has_label("kubevirt.io/cpumanager") else "cpumanager"
    if cpu.model not in ("", "host-model", "host-passthrough"):
        yield f"cpu-model.node.kubevirt.io/{cpu.model}"
    yield from _features(spec, "require")
    if (machine := domain.machine.type or _MACHINE_TYPES.get(spec.architecture)) and surroundings.has_label(_MACHINE):
        yield _MACHINE + machine
    if cpu.realtime is not None:
        yield "kubevirt.io/realtime"
    yield from (f"kubevirt.io/{name}" for name in domain.encryption)
    if domain.launch_security and spec.architecture == "s390x":
        yield "kubevirt.io/s390-pv"


def _unwanted_labels(spec: GuestSpec) -> Iterator[str]:
    model = spec.domain.cpu.model
    if model == "host-model" or (not model and spec.architecture != "arm64"):  # arm64 passes the host's CPU through
        yield "node-labeller.kubevirt.io/obsolete-host-model"
    yield from _features(spec, "forbid")


def _features(spec: GuestSpec, policy: str) -> list[str]:
    policies = {each.name: each.policy or "require" for each in spec.domain.cpu.features}
    if (evmcs := spec.domain.features.hyperv.evmcs) and evmcs.enabled:
        policies["vmx"] = "require"
    return [FEATURE + name for name, its in policies.items() if its == policy]


def _avoiding(affinity: Manifest, labels: list[str]) -> Manifest:
    """Node terms are alternatives, so each gets the rule."""
    if not labels:
        return affinity
    nodes, absent = affinity.get("nodeAffinity", {}), [{"key": key, "operator": "DoesNotExist"} for key in labels]
    terms = convert(nodes.get(REQUIRED) or {}, _NodeTerms, f"spec.affinity.nodeAffinity.{REQUIRED}")
    narrowed = [term | appended(term, "matchExpressions", absent) for term in terms.node_selector_terms or [{}]]
    return affinity | {"nodeAffinity": nodes | {REQUIRED: {"nodeSelectorTerms": narrowed}}}


def _apart_from(affinity: Manifest, labels: list[str]) -> Manifest:
    for key in labels:
        selector = {"matchExpressions": [{"key": key, "operator": "Exists"}]}
        affinity = with_term(affinity, "podAntiAffinity", selector, "kubernetes.io/hostname")
    return affinity


def _written(amounts: dict[str, int]) -> dict[str, str]:
    return {name: format_amount(name, amount) for name, amount in amounts.items()}
