"""The kubelet's state files. Unlike PodResources, they name pods by UID and include init containers."""

from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import Struct, field

from numafit.engine.kubelet.pod_pool import POOL
from numafit.model.cpuset import parse_list, union
from numafit.model.errors import NumafitError
from numafit.model.kubelet import KubeletSettings
from numafit.model.placement import ContainerPlacement, MemoryBlock
from numafit.model.report import MemoryCell
from numafit.model.topology import Device

T = TypeVar("T")

CPU_FILE = "cpu_manager_state"
MEMORY_FILE = "memory_manager_state"


class _ManagerState(Struct, rename="camel"):
    policy_name: str = ""
    data: str = ""  # newer kubelets' whole state, as JSON; the fields beside it are a part, kept for a downgrade


class _PodCpus(Struct, rename="camel"):
    cpu_set: str = ""


class _Cpus(_ManagerState):
    entries: dict[str, dict[str, str]] | None = None
    pod_entries: dict[str, _PodCpus] | None = None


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


class _PodMemory(Struct, rename="camel"):
    memory_blocks: list[_CheckpointBlock] = []


class _Memory(_ManagerState):
    machine_state: dict[int, _Books] | None = None
    entries: dict[str, dict[str, list[_CheckpointBlock]]] | None = None
    pod_entries: dict[str, _PodMemory] | None = None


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
    knows_devices: bool = False  # the kubelet writes that file as soon as a device plugin registers

    def require(self, settings: KubeletSettings) -> None:
        """A file that is missing must not read as "nobody holds anything"."""
        for needed, found, name in (
            (settings.static_cpus, self.cpu_policy, CPU_FILE),
            (settings.static_memory, self.memory_policy, MEMORY_FILE),
        ):
            if needed and not found:
                raise NumafitError(f"the kubelet's {name} is missing; check that --kubelet-root is its folder")


def read_checkpoints(root: Path, device_file: Path) -> Checkpoints:
    cpus, memory = _load(root / CPU_FILE, _Cpus) or _Cpus(), _load(root / MEMORY_FILE, _Memory) or _Memory()
    device_state = _load(device_file, _Devices)
    held: dict[str, dict[str, ContainerPlacement]] = {}

    def entry(uid: str, name: str) -> ContainerPlacement:
        return held.setdefault(uid, {}).get(name, ContainerPlacement(name, init=name == POOL))

    for uid, lists in (cpus.entries or {}).items():
        held[uid] = {name: ContainerPlacement(name, parse_list(text), exclusive=True) for name, text in lists.items()}
    # A pod with pod-level resources holds one allocation, which its containers' entries divide, or repeat.
    for uid, pool in (cpus.pod_entries or {}).items():
        if rest := parse_list(pool.cpu_set) & ~union(each.cpus for each in held.setdefault(uid, {}).values()):
            held[uid][POOL] = ContainerPlacement(POOL, rest, exclusive=True, init=True)
    pooled = memory.pod_entries or {}
    for uid, by_name in (memory.entries or {}).items():
        for name, found in by_name.items():
            held[uid][name] = _with_memory(entry(uid, name), found, charged=uid not in pooled)
    for uid, whole in pooled.items():
        held[uid][POOL] = _with_memory(entry(uid, POOL), whole.memory_blocks, charged=True)
    devices: dict[str, tuple[Device, ...]] = {}
    for given in (device_state or _Devices()).data.entries or ():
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
    return Checkpoints(
        cpus.policy_name, memory.policy_name, pods, cells, assignments, devices, device_state is not None
    )


def _with_memory(entry: ContainerPlacement, found: list[_CheckpointBlock], *, charged: bool) -> ContainerPlacement:
    blocks = sorted((block.type, block.size, tuple(sorted(block.numa_affinity))) for block in found if charged)
    mems = tuple(sorted({cell for block in found for cell in block.numa_affinity}))
    return msgspec.structs.replace(entry, mems=mems, blocks=tuple(MemoryBlock(*block) for block in blocks))


def _units(entry: _DeviceEntry) -> tuple[Device, ...]:
    cells: dict[str, list[int]] = {}
    for cell, ids in sorted(entry.ids.items()):
        for id_ in ids:
            cells.setdefault(id_, []).extend([cell] if cell >= 0 else [])
    return tuple(Device(entry.resource, id_, tuple(found)) for id_, found in cells.items())


def _load(file: Path, kind: type[T]) -> T | None:
    try:
        state = msgspec.json.decode(file.read_bytes(), type=kind)
        return msgspec.json.decode(state.data, type=kind) if isinstance(state, _ManagerState) and state.data else state
    except FileNotFoundError:
        return None
    except (OSError, msgspec.DecodeError) as error:
        raise NumafitError(f"cannot read the kubelet's {file.name} ({error}); see the kubelet's log") from None
