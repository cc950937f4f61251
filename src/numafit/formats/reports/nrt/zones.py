"""A NodeResourceTopology's zones, and the machine that their counts describe."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

from msgspec import Struct, structs

from numafit.formats.annotations.placement import Amount
from numafit.formats.parsing.schema import at, resource_name
from numafit.formats.reports.topology import MAX_CELLS
from numafit.model.cpuset import MAX_ID, ids_of, lowest, union
from numafit.model.errors import InputError, shown
from numafit.model.kubelet import KubeletSettings
from numafit.model.placement import Charge
from numafit.model.resources import (
    CPU,
    HUGEPAGES,
    MEMORY,
    Quantity,
    amounts,
    is_extended,
    is_memory,
    parse_amount,
    parse_quantity,
)
from numafit.model.topology import Cell, Device, Topology

API_VERSION = "topology.node.k8s.io/v1alpha2"
KIND = "NodeResourceTopology"
CELL_ZONE = "Node"
POLICY = "topologyManagerPolicy"
SCOPE = "topologyManagerScope"
FINGERPRINT = "nodeTopologyPodsFingerprint"

MAX_DEVICES = 4096  # of one resource in one zone; plugins that count memory in bytes have more, and are not aligned

_NAME = re.compile(r"node-([0-9]{1,4})")


class _Resource(Struct):
    name: str
    capacity: Quantity | None = None
    allocatable: Quantity | None = None
    available: Quantity | None = None


class _Distance(Struct):
    name: str
    value: Amount


class Zone(Struct):
    name: str
    type: str
    costs: list[_Distance] = []
    resources: list[_Resource] = []


class ZoneResource(Struct, frozen=True):
    """What is fixed about a zone."""

    cell: int
    distances: tuple[tuple[int, int], ...]
    capacity: tuple[tuple[str, int], ...]
    allocatable: tuple[tuple[str, int], ...]


def zone_name(cell: int) -> str:
    return f"node-{cell}"


def read_zones(zones: Sequence[Zone]) -> tuple[tuple[ZoneResource, ...], tuple[Charge, ...]]:
    """The cells by ascending id, and what is in use in them."""
    stocks: dict[int, ZoneResource] = {}
    used: list[Charge] = []
    for index, zone in enumerate(zones):
        if zone.type != CELL_ZONE:
            continue
        cell = _cell_id(zone.name)
        if cell is None:
            raise InputError(
                f"zones[{index}].name: {shown(zone.name)} names no NUMA node; write node-0, node-1 and so on"
            )
        if cell in stocks:
            raise InputError(f"zones[{index}].name: {zone.name} appears twice; list it once")
        rows = sorted(
            {row[0]: row for row in at(f"zones[{index}].resources", _read_resources, zone.resources)}.values()
        )
        costs = {other: cost.value for cost in zone.costs if (other := _cell_id(cost.name)) is not None}
        capacity, allocatable = tuple([row[:2] for row in rows]), tuple([(row[0], row[2]) for row in rows])
        stocks[cell] = ZoneResource(cell, tuple(sorted(costs.items())), capacity, allocatable)
        used += [Charge(cell, name, taken) for name, _, _, taken in rows if taken]
    if len(stocks) > MAX_CELLS:
        raise InputError(f"zones: {len(stocks)} NUMA nodes are past the limit of {MAX_CELLS}; list only real ones")
    return tuple(stocks[cell] for cell in sorted(stocks)), tuple(sorted(used, key=lambda charge: charge.cell))


@lru_cache(maxsize=1024)
def _cell_id(name: str) -> int | None:
    match = _NAME.fullmatch(name)
    return int(match[1]) if match else None


def _read_resources(resources: Iterable[_Resource]) -> list[tuple[str, int, int, int]]:
    rows = [_read_resource(entry.name, entry.capacity, entry.allocatable, entry.available) for entry in resources]
    return [row for row in rows if row]


@lru_cache(maxsize=4096)
def _read_resource(name: str, *given: Quantity | None) -> tuple[str, int, int, int] | None:
    """(name, capacity, allocatable, in use), or None for a resource that the kubelet does not align."""
    if not (name == CPU or is_memory(name) or is_extended(name)):
        return None
    if None in given:
        raise InputError(f"{shown(name)} lacks an amount; give capacity, allocatable and available")
    unit = 1000 if name == CPU else 1
    capacity, allocatable, available = (
        # node-feature-discovery goes below zero when the kubelet lists more than it has.
        0 if str(value).startswith("-") and field == 2 else at(name, parse_amount, name, value) // unit * unit
        for field, value in enumerate(given)
    )
    if is_extended(name) and max(capacity, allocatable) > MAX_DEVICES:
        return None
    return resource_name(name), max(capacity, allocatable), allocatable, max(0, allocatable - available)


def cell_of(stock: ZoneResource, memory_is_known: bool) -> Cell:
    """Without its CPUs."""
    capacity, allocatable = dict(stock.capacity), dict(stock.allocatable)
    sizes = {
        parse_quantity(name.removeprefix(HUGEPAGES)): total
        for name, total in stock.capacity
        if name.startswith(HUGEPAGES)
    }
    hugepages = tuple(sorted((size, -(-total // size)) for size, total in sizes.items() if size and total))
    # Writers differ on whether the capacity includes hugepages. The allocatable amount never does.
    memory = max(capacity.get(MEMORY, 0), allocatable.get(MEMORY, 0) + sum(size * pages for size, pages in hugepages))
    return Cell(stock.cell, 0, memory if memory_is_known else None, hugepages, stock.distances)


def lists_memory(stocks: Iterable[ZoneResource]) -> bool:
    return any(name == MEMORY and total for stock in stocks for name, total in stock.capacity)


@lru_cache(maxsize=1024)
def made_up_machine(stocks: tuple[ZoneResource, ...], policies: KubeletSettings) -> tuple[Topology, KubeletSettings]:
    """A machine with those counts. The kubelet offers a resource by cell only if one of its managers has it."""
    if sum(dict(stock.capacity).get(CPU, 0) for stock in stocks) // 1000 > MAX_ID:
        raise InputError(f"zones: the CPUs number more than the limit of {MAX_ID}; give cpu in whole CPUs")
    static_memory = lists_memory(stocks)
    cells, reserved_memory = [], []
    devices: list[Device] = []
    first_cpu = reserved_cpus = 0
    for stock in stocks:
        capacity, allocatable = dict(stock.capacity), dict(stock.allocatable)
        count = capacity.get(CPU, 0) // 1000
        cell = structs.replace(cell_of(stock, static_memory), cpus=(1 << count) - 1 << first_cpu)
        cells.append(cell)
        first_cpu += count
        reserved_cpus |= lowest(cell.cpus, count - allocatable.get(CPU, 0) // 1000)
        totals = {resource_name(f"{HUGEPAGES}{size}"): size * pages for size, pages in cell.hugepages}
        totals[MEMORY] = (cell.memory or 0) - sum(totals.values())
        if static_memory and (
            limits := amounts({name: total - allocatable.get(name, 0) for name, total in totals.items()})
        ):
            reserved_memory.append((cell.id, limits))
        devices += [
            Device(name, f"{cell.id}-{index}", (cell.id,), healthy=index < allocatable[name])
            for name, total in stock.capacity
            if is_extended(name)
            for index in range(total)
        ]
    online = union(cell.cpus for cell in cells)
    static_cpus = online != reserved_cpus
    topology = Topology(
        cells=tuple(cells),
        cores=tuple(1 << cpu for cpu in ids_of(online)),
        sockets=(online,) if online else (),
        devices=tuple(devices),
    )
    return topology, structs.replace(
        policies,
        static_cpus=static_cpus,
        static_memory=static_memory,
        reserved_cpus=reserved_cpus if static_cpus else 0,
        reserved_memory=tuple(reserved_memory),
    )
