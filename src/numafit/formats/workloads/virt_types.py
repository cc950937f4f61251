"""What KubeVirt's instance types and preferences write into a machine's template."""

import struct
from typing import Annotated, Any, TypeAlias, TypeVar

from msgspec import Meta, Struct, field

from numafit.formats.kinds import Kind, describe
from numafit.formats.parsing.schema import Document, at, convert
from numafit.formats.workloads.parts import CannotExpand, Manifest, ReplicaCount, Surroundings
from numafit.formats.workloads.virt_instance import GuestCpuFeature
from numafit.model.errors import shown
from numafit.model.resources import Quantity, parse_quantity

_T = TypeVar("_T")
_Scopes: TypeAlias = tuple[Kind, Kind]  # the cluster's kind, and a namespace's

_GROUP = "instancetype.kubevirt.io"
INSTANCE_TYPES: _Scopes = (_GROUP, "VirtualMachineClusterInstancetype"), (_GROUP, "VirtualMachineInstancetype")
PREFERENCES: _Scopes = (_GROUP, "VirtualMachineClusterPreference"), (_GROUP, "VirtualMachinePreference")

# Beside what it sets, an instance type allows none of these in the template.
_SIZES = (
    "cpu.cores",
    "cpu.threads",
    *(f"resources.{a}.{b}" for a in ("requests", "limits") for b in ("cpu", "memory")),
)
# By the field of the template's spec, the field of a preference that fills it in.
_PREFERRED = {
    "architecture": "preferredArchitecture",
    "domain.machine.type": "machine.preferredMachineType",
    "domain.launchSecurity": "preferredLaunchSecurity",
    "domain.features.hyperv.evmcs": "features.preferredHyperv.evmcs",
    "domain.devices.tpm": "devices.preferredTPM",
    "domain.devices.autoattachGraphicsDevice": "devices.preferredAutoattachGraphicsDevice",
    "domain.devices.autoattachPodInterface": "devices.preferredAutoattachPodInterface",
    "domain.devices.autoattachSerialConsole": "devices.preferredAutoattachSerialConsole",
}


class TypeName(Struct):
    name: str = ""
    kind: str = ""


class _TypeMemory(Struct, rename="camel"):
    guest: Quantity
    hugepages: dict[str, Any] | None = None
    overcommit_percent: Annotated[int, Meta(ge=0, le=100)] = 0


class _TypeCpu(Struct, rename="camel"):
    guest: ReplicaCount
    model: str | None = None
    dedicated: bool | None = field(default=None, name="dedicatedCPUPlacement")
    isolate_emulator_thread: bool | None = None
    realtime: dict[str, Any] | None = None


class _TypeSpec(Struct, rename="camel"):
    cpu: _TypeCpu
    memory: _TypeMemory
    gpus: list[Any] = []
    host_devices: list[Any] = []
    io_threads: dict[str, Any] = {}
    io_threads_policy: str | None = None
    launch_security: dict[str, Any] | None = None
    node_selector: dict[str, Any] = {}
    scheduler_name: str = ""
    annotations: dict[str, Any] = {}


def sized(template: Manifest, wanted: TypeName, namespace: str, surroundings: Surroundings) -> Manifest:
    """The template with its instance type."""
    found = _named(INSTANCE_TYPES, "instancetype", wanted, namespace, surroundings)
    spec = at(describe(found), convert, found.get("spec"), _TypeSpec, "spec")
    cpu, memory = spec.cpu, spec.memory
    domain = {
        "cpu.sockets": cpu.guest,
        "cpu.model": cpu.model,
        "cpu.dedicatedCpuPlacement": cpu.dedicated,
        "cpu.isolateEmulatorThread": cpu.isolate_emulator_thread,
        "cpu.realtime": cpu.realtime,
        "memory.guest": memory.guest,
        "memory.hugepages": memory.hugepages,
        "resources.requests.memory": _overcommitted(memory) if memory.overcommit_percent else None,
        "devices.gpus": spec.gpus or None,
        "devices.hostDevices": spec.host_devices or None,
        "ioThreads.supplementalPoolThreadCount": spec.io_threads.get("supplementalPoolThreadCount"),
        "ioThreadsPolicy": spec.io_threads_policy,
        "launchSecurity": spec.launch_security,
    }
    values = {f"spec.domain.{path}": value for path, value in domain.items() if value is not None}
    placed = {"spec.nodeSelector": spec.node_selector, "spec.schedulerName": spec.scheduler_name}
    values |= {path: value for path, value in placed.items() if value}
    for path in (*values, *(f"spec.domain.{each}" for each in _SIZES)):
        if _value(template, path) not in (None, "", 0, []):
            raise CannotExpand(f"KubeVirt refuses spec.template.{path} beside its {describe(found)}; remove one")
    for path, value in values.items():
        template = _with(template, path, value)
    return _annotated(template, spec.annotations)


def preference(wanted: TypeName, namespace: str, surroundings: Surroundings) -> Document:
    return _named(PREFERENCES, "preference", wanted, namespace, surroundings)


def preferred(template: Manifest, found: Document) -> Manifest:
    """The template with what it leaves open filled in from a preference."""

    def wish(path: str) -> Any:
        return at(describe(found), _value, found, f"spec.{path}")

    def fill(path: str, value: object) -> Manifest:
        return _with(template, path, value) if value is not None and _value(template, path) in (None, "") else template

    for path, source in _PREFERRED.items():
        template = fill(f"spec.{path}", wish(source))
    if _value(template, "spec.domain.firmware.bootloader.bios") is None and not wish("firmware.preferredUseBios"):
        template = fill("spec.domain.firmware.bootloader.efi", wish("firmware.preferredEfi"))
    if features := wish("cpu.preferredCPUFeatures"):
        wished = at(describe(found), convert, features, list[GuestCpuFeature], "spec.cpu.preferredCPUFeatures")
        own = _items(template, path := "spec.domain.cpu.features", list[GuestCpuFeature])
        policies = {each.name: each.policy for each in own}
        policies |= {each.name: each.policy for each in wished if each.name not in policies}
        template = _with(template, path, [{"name": name, "policy": policy} for name, policy in policies.items()])
    if model := wish("devices.preferredInterfaceModel"):
        interfaces = _items(template, path := "spec.domain.devices.interfaces", list[Manifest])
        if not interfaces and _value(template, "spec.domain.devices.autoattachPodInterface") is not False:
            interfaces = [{"name": "default"}]
        template = _with(template, path, [each | {"model": each.get("model") or model} for each in interfaces])
    return _annotated(template, at(describe(found), convert, wish("annotations") or {}, Manifest, "spec.annotations"))


def preferred_storage(found: Document) -> Manifest:
    """What a preference adds to the claims of a machine's data volumes."""
    name = at(describe(found), _value, found, "spec.volumes.preferredStorageClassName")
    return {"storageClassName": name} if name else {}


def _named(kinds: _Scopes, key: str, wanted: TypeName, namespace: str, surroundings: Surroundings) -> Document:
    if not wanted.name:
        raise CannotExpand(f"its {key} is inferred from a volume; write spec.{key}.name")
    namespaced = wanted.kind.lower().removesuffix("s") == kinds[1][1].lower()
    kind = kinds[namespaced]
    if (found := surroundings.find(kind, namespace if namespaced else "", wanted.name)) is None:
        raise CannotExpand(f"its {kind[1]} {shown(wanted.name)} is not in the files; add it")
    return found


def _overcommitted(memory: _TypeMemory) -> int:
    """KubeVirt works this out in single precision."""

    def single(number: float) -> float:
        return float(struct.unpack("f", struct.pack("f", number))[0])

    return int(single(single(parse_quantity(memory.guest)) * single(1 - single(memory.overcommit_percent / 100))))


def _annotated(template: Manifest, annotations: Manifest) -> Manifest:
    own = convert(_value(template, "metadata.annotations") or {}, dict[Any, Any], "spec.template.metadata.annotations")
    return _with(template, "metadata.annotations", annotations | own)


def _items(template: Manifest, path: str, shape: type[_T]) -> _T:
    return convert(_value(template, path) or [], shape, f"spec.template.{path}")


def _value(document: Document, path: str) -> Any:
    """None if it is absent."""
    above, _, key = path.rpartition(".")
    return (convert(_value(document, above) or {}, dict[Any, Any], above) if above else document).get(key)


def _with(document: Manifest, path: str, value: object) -> Manifest:
    """A copy, since the machines of a pool share one template."""
    above, _, key = path.rpartition(".")
    if not above:
        return document | {key: value}
    return _with(document, above, convert(_value(document, above) or {}, dict[Any, Any], above) | {key: value})
