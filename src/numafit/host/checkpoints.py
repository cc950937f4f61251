"""The kubelet's state files. Unlike PodResources, they name pods by UID and include init containers."""

from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import Struct, field

from numafit.model.cpuset import parse_list
from numafit.model.errors import NumafitError
from numafit.model.kubelet import KubeletSettings
from numafit.model.placement import ContainerPlacement, MemoryBlock
from numafit.model.report import MemoryCell
from numafit.model.topology import Device

T = TypeVar("T")

CPU_FILE = "cpu_manager_state"
MEMORY_FILE = "memory_manager_state"
DEVICE_FILE = "device-plugins/kubelet_internal_checkpoint"


class _Cpus(Struct, rename="camel"):
    policy_name: str = ""
    entries: dict[str, dict[str, str]] | None = None


class _CheckpointBlock(Struct, rename="camel"):
    numa_affinity: list[int]
    type: str
    size: int = 0


class _Table(Struct):
    free: int = 0


class _Books(Struct):
    assignments: int = field(default=0, name="numberOfAssignments")
    tables: dict[str, _Table] = field(default={}, name="memoryMap")
    cells: tuple[int, ...] = ()


class _Memory(Struct, rename="camel"):
    policy_name: str = ""
    machine_state: dict[int, _Books] | None = None
    entries: dict[str, dict[str, list[_CheckpointBlock]]] | None = None


class _DeviceEntry(Struct):
    uid: str = field(name="PodUID")
    container: str = field(name="ContainerName")
    resource: str = field(name="ResourceName")
    ids: dict[int, list[str]] = field(name="DeviceIDs")  # by cell; -1 is none


class _DeviceData(Struct):
    entries: list[_DeviceEntry] | None = field(default=None, name="PodDeviceEntries")


class _Devices(Struct):
    data: _DeviceData = field(default_factory=_DeviceData, name="Data")


class Checkpoints(Struct, frozen=True):
    cpu_policy: str = ""  # empty where the file is absent
    memory_policy: str = ""
    pods: dict[str, tuple[ContainerPlacement, ...]] = {}  # by UID; ended pods linger here
    memory_cells: tuple[MemoryCell, ...] = ()
    assignments: dict[int, int] = {}  # how many memory blocks name each cell
    devices: dict[str, tuple[Device, ...]] = {}  # by UID

    def require(self, settings: KubeletSettings) -> None:
        """A file that is missing must not read as "nobody holds anything"."""
        for needed, found, name in (
            (settings.static_cpus, self.cpu_policy, CPU_FILE),
            (settings.static_memory, self.memory_policy, MEMORY_FILE),
        ):
            if needed and not found:
                raise NumafitError(f"the kubelet's {name} is missing; check that --kubelet-root is its folder")


def read_checkpoints(root: Path) -> Checkpoints:
    cpus, memory = _load(root / CPU_FILE, _Cpus), _load(root / MEMORY_FILE, _Memory)
    held: dict[str, dict[str, ContainerPlacement]] = {}

    def entry(uid: str, name: str) -> ContainerPlacement:
        return held.setdefault(uid, {}).get(name, ContainerPlacement(name))

    for uid, lists in (cpus.entries or {}).items():
        held[uid] = {name: ContainerPlacement(name, parse_list(text), exclusive=True) for name, text in lists.items()}
    for uid, by_name in (memory.entries or {}).items():
        for name, found in by_name.items():
            blocks = sorted((b.type, b.size, tuple(sorted(b.numa_affinity))) for b in found)
            mems = tuple(sorted({cell for block in found for cell in block.numa_affinity}))
            held[uid][name] = msgspec.structs.replace(
                entry(uid, name), mems=mems, blocks=tuple(MemoryBlock(*block) for block in blocks)
            )
    devices: dict[str, tuple[Device, ...]] = {}
    for given in _load(root / DEVICE_FILE, _Devices).data.entries or ():
        units, before = _units(given), entry(given.uid, given.container)
        devices[given.uid] = devices.get(given.uid, ()) + units
        held[given.uid][given.container] = msgspec.structs.replace(
            before, devices=tuple(sorted({*before.devices, *((unit.resource, unit.id) for unit in units)}))
        )
    pods = {uid: tuple(containers[name] for name in sorted(containers)) for uid, containers in held.items()}
    books = sorted((memory.machine_state or {}).items())
    cells = tuple(
        MemoryCell(cell, found.cells, tuple((name, table.free) for name, table in found.tables.items()))
        for cell, found in books
    )
    assignments = {cell: found.assignments for cell, found in books}
    return Checkpoints(cpus.policy_name, memory.policy_name, pods, cells, assignments, devices)


def _units(entry: _DeviceEntry) -> tuple[Device, ...]:
    cells: dict[str, list[int]] = {}
    for cell, ids in sorted(entry.ids.items()):
        for id_ in ids:
            cells.setdefault(id_, []).extend([cell] if cell >= 0 else [])
    return tuple(Device(entry.resource, id_, tuple(found)) for id_, found in cells.items())


def _load(file: Path, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(file.read_bytes(), type=kind)
    except FileNotFoundError:
        return kind()
    except (OSError, msgspec.DecodeError) as error:
        raise NumafitError(f"cannot read the kubelet's {file.name} ({error}); see the kubelet's log") from None
