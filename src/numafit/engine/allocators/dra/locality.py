"""Where claimed devices sit: their cells, their PCIe paths and the links between them."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property, lru_cache
from typing import TypeVar

from msgspec import Struct

from numafit.engine.nodes.machine import Machine
from numafit.model.cpuset import MAX_ID, ids_of, mask_of
from numafit.model.dra import SliceDevice

K = TypeVar("K", bound=Hashable)

_STANDARD = "resource.kubernetes.io/"
_CELL_NAMES = ("numanode", "numanodeid", "numa")
_ADDRESS_NAMES = ("pcibusid", "pciaddress", "pciaddr", "pciebusid")
_ADDRESS = re.compile(r"(?:0*([0-9a-f]{4,}):)?([0-9a-f]{2}:[0-9a-f]{2}\.[0-7])")
_NIC_WORDS = re.compile(r"\b(net|dranet|nics?|rdma|ifname|sriov\w*|network\w*)\b", re.IGNORECASE)
_NETWORK_CLASSES = ("02", "0c06")  # PCI's network controllers, and InfiniBand

# Ways that no path measures. Each is longer than any that the one before stands for.
SAME_ROOT, SAME_CELL, OTHER_CELL = 16, 32, 48


class DevicePlace(Struct, frozen=True):
    cell: int | None = None
    path: tuple[str, ...] = ()  # the root complex, then the bridges if the agent has reported them
    links: frozenset[int] = frozenset()  # indexes into the topology's links
    nic: bool = False
    parts_of: tuple[int, ...] = ()  # numbers for the hardware that it shares with other devices or claims


def pci_address(device: SliceDevice) -> str:
    """As the kernel writes it, or empty."""
    match = _ADDRESS.fullmatch(str(_attribute(device, "pciBusID", _ADDRESS_NAMES)).lower())
    return f"{match[1] or '0000'}:{match[2]}" if match else ""


def places_of(devices: Sequence[SliceDevice], machine: Machine | None) -> tuple[DevicePlace, ...]:
    parts: dict[Hashable, int] = {}
    places = []
    for device in devices:
        shared = [(device.id[:2], counter_set) for counter_set, _, _ in device.counters] + [device.id] * device.shared
        numbers = tuple(sorted({parts.setdefault(part, len(parts)) for part in shared}))
        cell, root = _attribute(device, "numaNode", _CELL_NAMES), _attribute(device, "pcieRoot", ("pcieroot",))
        nic = _names_a_nic(device.id.driver, tuple(device.attributes))
        places.append(_place(machine, str(cell), pci_address(device), str(root), nic, numbers))
    return tuple(places)


@lru_cache(maxsize=4096)
def _place(
    machine: Machine | None, told: str, address: str, root: str, nic: bool, parts: tuple[int, ...]
) -> DevicePlace:
    cell = int(told) if told.isdecimal() and int(told) <= MAX_ID else None
    if machine is None:
        return DevicePlace(cell, (root,) * bool(root), nic=nic, parts_of=parts)
    pci = machine.topology.pci
    own = next((each for each in pci if each.address == address), None)
    under_root = {each.cell for each in pci if each.path[:1] == (root,)} - {None}
    guesses = (cell, own and own.cell, under_root.pop() if len(under_root) == 1 else None)
    known = next((each for each in guesses if isinstance(each, int) and each in machine.position), None)
    return DevicePlace(
        None if known is None else machine.ids[machine.home_of(known)],
        own.path if own and own.path else (root,) * bool(root),
        frozenset(number for number, link in enumerate(machine.topology.links) if address in link.addresses),
        own.class_id.startswith(_NETWORK_CLASSES) if own and own.class_id else nic,
        parts,
    )


def _attribute(device: SliceDevice, standard: str, others: tuple[str, ...]) -> str | int:
    """The first value that is known. A driver writes -1 for a cell that is not, and lists its own cell first."""
    for name in _spellings(tuple(device.attributes), standard, others):
        if (value := device.attributes[name].values[0]) not in (-1, "-1", ""):
            return value
    return ""


@lru_cache(maxsize=1024)
def _spellings(names: tuple[str, ...], standard: str, others: tuple[str, ...]) -> list[str]:
    found = (name for name in names if name.rpartition("/")[2].lower() in others)
    return sorted(found, key=lambda name: (name != _STANDARD + standard, name))


@lru_cache(maxsize=1024)
def _names_a_nic(driver: str, attributes: tuple[str, ...]) -> bool:
    """For a device whose PCI class no report gives. Drivers of every kind borrow `dra.net/numaNode`."""
    return any(_NIC_WORDS.search(text) for text in (driver, *(name.rpartition("/")[2] for name in attributes)))


def way_between(one: DevicePlace, other: DevicePlace) -> int:
    """The bridges between two devices, or a larger number where that is not known."""
    if one.path and other.path and one.path[0] == other.path[0]:
        if len(one.path) == 1 or len(other.path) == 1:
            return SAME_ROOT
        common = sum(one.path[: depth + 1] == other.path[: depth + 1] for depth in range(len(one.path)))
        return min(SAME_ROOT - 1, len(one.path) + len(other.path) - 2 * common)
    return SAME_CELL if one.cell == other.cell or one.cell is None or other.cell is None else OTHER_CELL


class DeviceLayout:
    """The places of a node's devices. Sets of devices are bit masks. `layout_of` gives like nodes one object."""

    def __init__(self, places: tuple[DevicePlace, ...]) -> None:
        self.places = places
        self.nics = mask_of(index for index, place in enumerate(places) if place.nic)
        self.unplaced = mask_of(index for index, place in enumerate(places) if place.cell is None)
        self.in_cell = _grouped((place.cell,) if place.cell is not None else () for place in places)
        self.cell_bits = [0 if place.cell is None else 1 << place.cell for place in places]
        self.link_groups = sorted(set(_grouped(place.links for place in places).values()))

    @cached_property
    def linked(self) -> list[int]:
        """For each device, the others that it has a direct link to."""
        masks = [0] * len(self.places)
        for group in self.link_groups:
            for index in ids_of(group):
                masks[index] |= group & ~(1 << index)
        return masks

    @cached_property
    def groups(self) -> list[int]:
        """The devices below each bridge and root, in each cell, and on each piece of shared hardware."""
        below = _grouped([place.path[: depth + 1] for depth in range(len(place.path))] for place in self.places)
        several = (mask for mask in (*below.values(), *self.in_cell.values()) if mask.bit_count() > 1)
        return sorted({*several, *_grouped(place.parts_of for place in self.places).values()})

    @cached_property
    def ways(self) -> list[list[int]]:
        rows = {place: [way_between(place, other) for other in self.places] for place in set(self.places)}
        return [rows[place] for place in self.places]

    @cached_property
    def rings(self) -> list[list[tuple[int, int]]]:
        """For each device, (way, the devices that far from it), the nearest first."""
        rows = {id(row): row for row in self.ways}
        rings = {key: sorted(_grouped((way,) for way in row).items()) for key, row in rows.items()}
        return [rings[id(row)] for row in self.ways]

    def nearest(self, index: int, among: int) -> int:
        for way, devices in self.rings[index]:
            if devices & among:
                return way
        return 0


@lru_cache(maxsize=1024)
def layout_of(places: tuple[DevicePlace, ...]) -> DeviceLayout:
    return DeviceLayout(places)


def _grouped(keys: Iterable[Iterable[K]]) -> dict[K, int]:
    masks: defaultdict[K, int] = defaultdict(int)
    for index, own in enumerate(keys):
        for key in own:
            masks[key] |= 1 << index
    return dict(masks)
