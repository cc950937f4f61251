"""A machine's topology as its kernel shows it, which is also what the kubelet sees."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import dropwhile
from pathlib import Path

from numafit.formats.parsing.schema import at
from numafit.formats.reports.topology import MAX_CELLS, MAX_PATH_STEPS
from numafit.host.cpugroups import by_speed, core_types, cores_of, disjoint, parse_mask, sockets_of
from numafit.host.sysfs_tree import Tree, open_tree
from numafit.model.cpuset import MAX_ID, CpuSet, format_list, ids_of, mask_of, parse_list, union
from numafit.model.errors import InputError
from numafit.model.topology import Cell, PciDevice, Topology

CPUS = "sys/devices/system/cpu"
CELLS = "sys/devices/system/node"
PCI = "sys/bus/pci/devices"
MACHINE_MEMINFO = "proc/meminfo"
MACHINE_HUGEPAGES = "sys/kernel/mm/hugepages"

# Each in the newest kernels' spelling first. `core_id` is no use: it repeats across sockets and ARM clusters.
_CORE_FILES = ("core_cpus_list", "thread_siblings_list", "core_cpus", "thread_siblings")
_PACKAGE_FILES = ("package_cpus_list", "core_siblings_list", "package_cpus", "core_siblings")
_INTEL_TYPES = ("cpu_core", "cpu_atom", "cpu_lowpower")
_SPEED_FILES = ("cpu_capacity", "cpufreq/cpuinfo_max_freq")
_MEM_TOTAL = re.compile(r"MemTotal:\s*([0-9]{1,15}) kB")
_PAGE_FOLDER = re.compile(r"hugepages-([1-9][0-9]{0,9})kB")
_NUMBER = re.compile(r"-?[0-9]{1,15}")
_PCI_ROOT = re.compile(r"pci[0-9a-f]{4,8}:[0-9a-f]{2}")
_PCI_ADDRESS = re.compile(r"[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")

log = logging.getLogger(__name__)


def read_machine(root: Path) -> Topology:
    """`root` is `/`, `/sys`, a copy of either, or a tar archive of one."""
    return at(str(root), _read_machine, open_tree(root))


def change_token(root: Path) -> object:
    """Unequal to an earlier one once CPUs, memory, hugepages or PCI devices come or go. It reads no per-CPU file."""
    tree = open_tree(root)
    cells = [f"{CELLS}/node{id_}" for id_ in _numbered(tree, CELLS, "node")]
    memory = [(_memory(tree, f"{cell}/meminfo"), _hugepages(tree, f"{cell}/hugepages")) for cell in cells]
    return (
        tree.read(f"{CPUS}/online") or format_list(_online(tree)),
        tuple(cells),
        tuple(memory) or (_memory(tree, MACHINE_MEMINFO), _hugepages(tree, MACHINE_HUGEPAGES)),
        tuple(tree.names(PCI)),
    )


def _read_machine(tree: Tree) -> Topology:
    online = _online(tree)
    if not online:
        raise InputError(f"{CPUS} shows no online CPU; give a complete copy, such as --capture makes")
    cpus = ids_of(online)
    cells = _cells(tree, online)
    return Topology(
        cells=cells,
        cores=cores_of((_group(tree, cpu, "topology", _CORE_FILES) for cpu in cpus), online),
        sockets=sockets_of(_packages(tree, cpus), (cell.cpus for cell in cells), online),
        l3=disjoint((_l3(tree, cpu) for cpu in cpus), online, "an L3 cache"),
        isolated=_cpus(tree, CPUS, "isolated") & online,
        core_types=_core_types(tree, online),
        pci=tuple(_pci(tree, {cell.id for cell in cells})),
    )


def _online(tree: Tree) -> CpuSet:
    if listed := _cpus(tree, CPUS, "online"):
        return listed
    cpus = [cpu for cpu in _numbered(tree, CPUS, "cpu") if tree.read(f"{CPUS}/cpu{cpu}/online") != "0"]
    # The kernel removes an offline CPU's topology folder. Some sandboxes give none to any CPU.
    return mask_of([cpu for cpu in cpus if tree.names(f"{CPUS}/cpu{cpu}/topology")] or cpus)


def _packages(tree: Tree, cpus: list[int]) -> list[CpuSet]:
    by_id: defaultdict[int, CpuSet] = defaultdict(int)
    unnumbered = []
    for cpu in cpus:
        package = _number(tree, f"{CPUS}/cpu{cpu}/topology/physical_package_id")
        if package is None:
            unnumbered.append(_group(tree, cpu, "topology", _PACKAGE_FILES))
        else:
            by_id[package] |= 1 << cpu  # -1, on POWER and s390, is one socket to the kubelet too
    return [*by_id.values(), *unnumbered]


def _l3(tree: Tree, cpu: int) -> CpuSet:
    folder = f"{CPUS}/cpu{cpu}/cache"
    for index in reversed(_numbered(tree, folder, "index")):
        if tree.read(f"{folder}/index{index}/level") == "3":
            return _group(tree, cpu, f"cache/index{index}", ("shared_cpu_list", "shared_cpu_map"))
    return 0


def _core_types(tree: Tree, online: CpuSet) -> tuple[tuple[str, CpuSet], ...]:
    if named := core_types(_cpus(tree, f"sys/devices/{name}", "cpus") & online for name in _INTEL_TYPES):
        return named
    for file in _SPEED_FILES:
        speeds = {cpu: _number(tree, f"{CPUS}/cpu{cpu}/{file}") or 0 for cpu in ids_of(online)}
        if all(speeds.values()) and (found := core_types(by_speed(speeds))):
            return found
    return ()


def _cells(tree: Tree, online: CpuSet) -> tuple[Cell, ...]:
    ids = _numbered(tree, CELLS, "node")
    if not ids:  # a kernel built without NUMA
        return (_cell(tree, 0, online, MACHINE_MEMINFO, MACHINE_HUGEPAGES, ()),)
    if len(ids) > MAX_CELLS:
        raise InputError(f"{CELLS} has {len(ids)} cells, past Linux's limit of {MAX_CELLS}; give a real machine's copy")
    cells, free = [], online
    for id_ in ids:
        folder = f"{CELLS}/node{id_}"
        cpus = (_cpus(tree, folder, "cpulist", "cpumap") or mask_of(_numbered(tree, folder, "cpu"))) & online
        if twice := cpus & ~free:
            log.warning("cell %d lists CPUs %s of an earlier cell, which keeps them", id_, format_list(twice))
        distances = _distances(tree, id_, ids)
        cells.append(_cell(tree, id_, cpus & free, f"{folder}/meminfo", f"{folder}/hugepages", distances))
        free &= ~cpus
    if stray := online & ~union(cell.cpus for cell in cells):
        log.warning("CPUs %s are in no cell, so no pod will be pinned to them", format_list(stray))
    return tuple(cells)


def _cell(tree: Tree, id_: int, cpus: CpuSet, meminfo: str, pages: str, distances: tuple[tuple[int, int], ...]) -> Cell:
    memory, hugepages = _memory(tree, meminfo), _hugepages(tree, pages)
    in_pages = sum(size * count for size, count in hugepages)
    if memory is not None and memory < in_pages:
        log.warning("cell %d has less MemTotal than hugepages, so its memory is taken to be just those pages", id_)
        memory = in_pages
    return Cell(id_, cpus, memory, hugepages, distances)


def _memory(tree: Tree, meminfo: str) -> int | None:
    total = _MEM_TOTAL.search(tree.read(meminfo) or "")
    return int(total[1]) << 10 if total else None


def _hugepages(tree: Tree, folder: str) -> tuple[tuple[int, int], ...]:
    sizes = sorted(int(match[1]) for match in map(_PAGE_FOLDER.fullmatch, tree.names(folder)) if match)
    return tuple(
        (size << 10, max(0, _number(tree, f"{folder}/hugepages-{size}kB/nr_hugepages") or 0)) for size in sizes
    )


def _distances(tree: Tree, id_: int, ids: list[int]) -> tuple[tuple[int, int], ...]:
    """The row has one entry for each cell in order, whatever the gaps in their ids."""
    row = (tree.read(f"{CELLS}/node{id_}/distance") or "").split()
    if len(row) == len(ids) and all(re.fullmatch(r"[0-9]{1,9}", entry) for entry in row):
        return tuple(zip(ids, map(int, row), strict=True))
    if row:
        log.warning("cell %d has %d distances for %d cell(s), so they are left out", id_, len(row), len(ids))
    return ()


def _pci(tree: Tree, cells: set[int]) -> Iterator[PciDevice]:
    for address in tree.names(PCI):
        cell = _number(tree, f"{PCI}/{address}/numa_node")
        if cell is not None and cell >= 0 and cell not in cells:
            log.warning("PCI device %r names cell %d, which does not exist, so it has no affinity", address, cell)
        vendor, device, class_id = (
            (tree.read(f"{PCI}/{address}/{name}") or "").lower().removeprefix("0x")
            for name in ("vendor", "device", "class")
        )
        yield PciDevice(address, cell if cell in cells else None, vendor, device, class_id, pci_path(tree, address))


def pci_path(tree: Tree, address: str) -> tuple[str, ...]:
    """A root complex may hang from a platform or VMBus device, and Intel's VMD puts a second one under the first."""
    steps = list(dropwhile(lambda step: not _PCI_ROOT.fullmatch(step), tree.link(f"{PCI}/{address}").split("/")))
    bridges = (step for step in steps if _PCI_ADDRESS.fullmatch(step) and step != address)
    return (*steps[:1], *bridges)[:MAX_PATH_STEPS]


def _group(tree: Tree, cpu: int, folder: str, files: tuple[str, ...]) -> CpuSet:
    """A CPU's siblings, with itself even where firmware leaves it out."""
    siblings = _cpus(tree, f"{CPUS}/cpu{cpu}/{folder}", *files)
    return siblings and siblings | 1 << cpu


def _cpus(tree: Tree, folder: str, *files: str) -> CpuSet:
    """From the first of the files that has anything in it."""
    for file in files:
        text = tree.read(f"{folder}/{file}")
        if text and text != "(null)":  # how some kernels print an empty set
            is_list = file.endswith("list") or file in ("online", "isolated", "cpus")
            return at(f"{folder}/{file}", parse_list if is_list else parse_mask, text)
    return 0


def _number(tree: Tree, path: str) -> int | None:
    text = tree.read(path)
    return int(text) if text and _NUMBER.fullmatch(text) else None


def _numbered(tree: Tree, folder: str, prefix: str) -> list[int]:
    ids = sorted(
        int(name[len(prefix) :]) for name in tree.names(folder) if re.fullmatch(rf"{prefix}(0|[1-9][0-9]*)", name)
    )
    if ids and ids[-1] > MAX_ID:
        raise InputError(f"{folder}/{prefix}{ids[-1]} is past the id limit of {MAX_ID}; give a real machine's copy")
    return ids
