"""The hardware half of a NodeTopology's `spec`."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Annotated, Any

from msgspec import Meta, Struct, field

from numafit.formats.annotations.placement import Amount, CellId
from numafit.formats.parsing.schema import ListText, at, cpu_list
from numafit.model.cpuset import CpuSet, format_list, ids_of, lowest_id, union
from numafit.model.errors import InputError, shown
from numafit.model.resources import HUGEPAGES, Quantity, format_bytes, parse_quantity
from numafit.model.topology import Cell, Device, Link, PciDevice, Topology

MAX_CELLS = 1024
MAX_PATH_STEPS = 256  # each bridge takes one of a domain's buses

_Name = Annotated[str, Meta(min_length=1)]
PciPath = Annotated[list[_Name], Meta(max_length=MAX_PATH_STEPS)]


class _Cell(Struct, forbid_unknown_fields=True):
    id: CellId
    cpus: ListText = ""
    memory: Quantity | None = None
    hugepages: dict[str, Amount] = {}
    distances: dict[CellId, Amount] = {}


class _Pci(Struct, forbid_unknown_fields=True):
    address: _Name
    cell: int | None = None
    vendor: str = ""
    device: str = ""
    class_id: str = field(default="", name="class")
    path: PciPath = []


class LinkEntry(Struct, forbid_unknown_fields=True):
    kind: _Name
    addresses: list[_Name]


class _Device(Struct, forbid_unknown_fields=True):
    resource: str
    id: str | int
    cells: list[int] = []
    healthy: bool = True
    address: str = ""


class _CoreType(Struct, forbid_unknown_fields=True):
    name: str
    cpus: ListText


class Spec(Struct, rename="camel", forbid_unknown_fields=True):
    cells: Annotated[list[_Cell], Meta(min_length=1, max_length=MAX_CELLS)]
    cores: list[ListText] = []
    sockets: list[ListText] = []
    l3: list[ListText] = []
    isolated: ListText = ""
    core_types: list[_CoreType] = []
    pci: list[_Pci] = []
    links: list[LinkEntry] = []
    devices: list[_Device] = []
    kubelet: dict[str, Any] = {}


def read_topology(spec: Spec) -> Topology:
    cells = sorted((_read_cell(cell, f"spec.cells[{index}]") for index, cell in enumerate(spec.cells)), key=_cell_id)
    _check_unique("spec.cells", "cell id", (cell.id for cell in cells))
    in_cells = _disjoint([cell.cpus for cell in cells], "spec.cells")
    listed = _groups(spec.cores, "spec.cores")
    cores = _sorted([*listed, *(1 << cpu for cpu in ids_of(in_cells & ~union(listed)))])
    online = union(cores)
    sockets = [socket & online for socket in _groups(spec.sockets, "spec.sockets")]
    in_sockets = union(sockets)
    known = {cell.id for cell in cells}
    _check_unique("spec.devices", "device", (f"{device.resource} {device.id}" for device in spec.devices))
    return Topology(
        cells=tuple(cells),
        cores=cores,
        sockets=_sorted([*sockets, *(cell.cpus & ~in_sockets for cell in cells)]),
        l3=_sorted(group & online for group in _groups(spec.l3, "spec.l3")),
        isolated=cpu_list(spec.isolated, "spec.isolated") & online,
        core_types=tuple((kind.name, cpu_list(kind.cpus, "spec.coreTypes") & online) for kind in spec.core_types),
        # Firmware and device plugins name cells that do not exist, and -1 for none: both mean no affinity.
        pci=tuple(_read_pci(pci, pci.cell if pci.cell in known else None) for pci in spec.pci),
        devices=tuple(
            Device(unit.resource, str(unit.id), tuple(sorted(known & {*unit.cells})), unit.healthy, unit.address)
            for unit in spec.devices
        ),
        links=tuple(Link(link.kind, tuple(sorted(set(link.addresses)))) for link in spec.links),
    )


def write_topology(topology: Topology) -> dict[str, Any]:
    spec = {
        "cells": [_write_cell(cell) for cell in topology.cells],
        "cores": [format_list(core) for core in topology.cores],
        "sockets": [format_list(socket) for socket in topology.sockets],
        "l3": [format_list(group) for group in topology.l3],
        "isolated": format_list(topology.isolated),
        "coreTypes": [{"name": name, "cpus": format_list(cpus)} for name, cpus in topology.core_types],
        "pci": [_write_pci(pci) for pci in topology.pci],
        "links": [{"kind": link.kind, "addresses": list(link.addresses)} for link in topology.links],
        "devices": [
            {"resource": device.resource, "id": device.id, "cells": list(device.cells)}
            | ({} if device.healthy else {"healthy": False})
            | ({"address": device.address} if device.address else {})
            for device in topology.devices
        ],
    }
    return {key: value for key, value in spec.items() if value}


def _read_cell(cell: _Cell, path: str) -> Cell:
    memory = None if cell.memory is None else at(f"{path}.memory", parse_quantity, cell.memory)
    hugepages = sorted(
        (at(f"{path}.hugepages", parse_quantity, size.removeprefix(HUGEPAGES)), pages)
        for size, pages in cell.hugepages.items()
    )
    _check_unique(f"{path}.hugepages", "page size", (format_bytes(size) for size, _ in hugepages))
    in_pages = sum(size * pages for size, pages in hugepages)
    if memory is not None and in_pages > memory:
        raise InputError(
            f"{path}: the hugepages take {format_bytes(in_pages)}, more than the memory of {shown(cell.memory)}; "
            "give hugepages as a count of pages, and include them in memory"
        )
    cpus = cpu_list(cell.cpus, f"{path}.cpus")
    return Cell(cell.id, cpus, memory, tuple(hugepages), tuple(sorted(cell.distances.items())))


def _write_cell(cell: Cell) -> dict[str, Any]:
    entry: dict[str, Any] = {"id": cell.id, "cpus": format_list(cell.cpus)}
    if cell.memory is not None:
        entry["memory"] = format_bytes(cell.memory)
    if cell.hugepages:
        entry["hugepages"] = {format_bytes(size): pages for size, pages in cell.hugepages}
    if cell.distances:
        entry["distances"] = {str(other): distance for other, distance in cell.distances}
    return entry


def _read_pci(pci: _Pci, cell: int | None) -> PciDevice:
    return PciDevice(pci.address, cell, pci.vendor, pci.device, pci.class_id, tuple(pci.path))


def _write_pci(pci: PciDevice) -> dict[str, Any]:
    entry = {"address": pci.address, "cell": pci.cell, "vendor": pci.vendor, "device": pci.device}
    named = {**entry, "class": pci.class_id, "path": list(pci.path)}
    return {key: value for key, value in named.items() if value not in (None, "", [])}


def _groups(lists: Sequence[ListText], path: str) -> list[CpuSet]:
    groups = [cpu_list(text, f"{path}[{index}]") for index, text in enumerate(lists)]
    _disjoint(groups, path)
    return groups


def _disjoint(groups: Iterable[CpuSet], path: str) -> CpuSet:
    seen = 0
    for group in groups:
        if twice := seen & group:
            raise InputError(f"{path}: CPUs {format_list(twice)} are in two entries; list each CPU once")
        seen |= group
    return seen


def _check_unique(path: str, what: str, values: Iterable[object]) -> None:
    for value, count in Counter(values).most_common(1):
        if count > 1:
            raise InputError(f"{path}: {what} {value} appears {count} times; list it once")


def _sorted(groups: Iterable[CpuSet]) -> tuple[CpuSet, ...]:
    return tuple(sorted(filter(None, groups), key=lowest_id))


def _cell_id(cell: Cell) -> int:
    return cell.id
