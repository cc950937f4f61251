"""A cell's devices as the lines of a tree: root complexes, switches and devices, with their links and holders."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from msgspec import Struct

from numafit.cycle.explain.devices import HeldDevice
from numafit.model.topology import PciDevice, Topology
from numafit.render.marks import printable
from numafit.render.text import counted, some_of

_KINDS = {"03": "GPU", "12": "accelerator", "0b40": "accelerator", "02": "NIC", "0c06": "NIC", "0108": "NVMe drive"}
_BMC_VENDORS = ("1a03", "102b")  # ASPEED and Matrox: a server's console, not a GPU
_MOST_ALIKE = 4  # free neighbours of one kind; more, such as a NIC's virtual functions, share a line


class DeviceLine(Struct, frozen=True):
    branches: str  # the lines of the tree, in front of the label
    label: str
    note: str = ""
    holders: tuple[str, ...] = ()


def kind_of(pci: PciDevice) -> str:
    """Empty for one that no pod asks for."""
    return "" if pci.vendor in _BMC_VENDORS else _KINDS.get(pci.class_id[:4]) or _KINDS.get(pci.class_id[:2], "")


def device_lines(
    topology: Topology, held: Sequence[HeldDevice], *, others: bool = True
) -> dict[int | None, tuple[DeviceLine, ...]]:
    """By cell id. None has the devices with no affinity, and those whose cell is not known yet.

    Without `others`, only the held ones are drawn.
    """
    tree = _DeviceTree(topology, held)
    only = topology.cells[0].id if len(topology.cells) == 1 else None
    by_cell: dict[int | None, list[PciDevice]] = {}
    for pci in sorted(
        filter(tree.shows if others else tree.holds, topology.pci),
        key=lambda pci: (not pci.path, pci.path, pci.address),
    ):
        by_cell.setdefault(only if pci.cell is None else pci.cell, []).append(pci)
    lines = {cell: list(tree.lines(devices)) for cell, devices in by_cell.items()}
    addresses = {pci.address for pci in topology.pci}
    outside: dict[tuple[int | None, str, str, bool], list[str]] = {}
    for each in held:
        if each.guessed or each.address not in addresses:
            cell = only if each.guessed or each.cell is None else each.cell
            outside.setdefault((cell, each.source, each.holder, each.guessed), []).append(each.id)
    for (cell, source, holder, guessed), ids in outside.items():
        label, note = (f"{len(ids)} {source}", "the kubelet picks") if guessed else (source, some_of(ids))
        lines.setdefault(cell, []).append(DeviceLine("", printable(label), printable(note), (printable(holder),)))
    return {cell: tuple(found) for cell, found in lines.items()}


class _DeviceTree:
    def __init__(self, topology: Topology, held: Iterable[HeldDevice]) -> None:
        self._held: dict[str, list[HeldDevice]] = {}
        for each in held:
            if not each.guessed:
                self._held.setdefault(each.address, []).append(each)
        self._links: dict[str, dict[str, list[str]]] = {}
        for number, link in enumerate(topology.links):
            for address in link.addresses:
                self._links.setdefault(address, {}).setdefault(link.kind, []).append(str(number))
        self._bridges = {step for pci in topology.pci for step in pci.path}

    def holds(self, pci: PciDevice) -> bool:
        return pci.address in self._held

    def shows(self, pci: PciDevice) -> bool:
        if pci.address in self._held or pci.address in self._links:
            return True
        # A typed NodeTopology may give no class.
        return bool(pci.path and (kind_of(pci) or not pci.class_id)) and pci.address not in self._bridges

    def lines(self, devices: Sequence[PciDevice]) -> Iterator[DeviceLine]:
        """`devices` are sorted by path."""
        for root, group in groupby(devices, key=lambda pci: pci.path[:1]):
            if root:
                yield DeviceLine("", printable(root[0]))
                yield from self._below(list(group), 1, "")
            else:
                yield from (self._line("", [pci]) for pci in group)

    def _below(self, devices: list[PciDevice], depth: int, indent: str) -> Iterator[DeviceLine]:
        """Only the bridges at which the tree forks are drawn. Each is the upstream port of a switch."""
        children = list(self._children(devices, depth))
        for index, (group, fork) in enumerate(children, 1):
            branch, further = ("└─ ", "   ") if index == len(children) else ("├─ ", "│  ")
            if fork:
                yield DeviceLine(indent + branch, "switch", printable(group[0].path[fork - 1]))
                yield from self._below(group, fork, indent + further)
            else:
                yield self._line(indent + branch, group)

    def _children(self, devices: list[PciDevice], depth: int) -> Iterator[tuple[list[PciDevice], int]]:
        """The devices of each child, with the length of its path if it is a switch."""
        for _, members in groupby(devices, key=lambda pci: pci.path[depth : depth + 1]):
            group = list(members)
            first, last = group[0].path, group[-1].path
            if first != last:
                yield group, next((at for at, step in enumerate(first) if step != last[at]), len(first))
                continue
            for _, run in groupby(group, key=self._likeness):  # the functions of one card
                alike = list(run)
                yield from [(alike, 0)] if len(alike) > _MOST_ALIKE else (([pci], 0) for pci in alike)

    def _likeness(self, pci: PciDevice) -> str:
        return pci.address if pci.address in self._held or pci.address in self._links else kind_of(pci)

    def _line(self, branches: str, alike: Sequence[PciDevice]) -> DeviceLine:
        kind, address = kind_of(alike[0]) or "device", alike[0].address
        if len(alike) > 1:
            return DeviceLine(branches, counted(len(alike), kind), printable(f"{address} to {alike[-1].address}"))
        held = self._held.get(address, ())
        links = (f"{name} {','.join(groups)}" for name, groups in self._links.get(address, {}).items())
        note = "  ".join((address, *links, *dict.fromkeys(each.source for each in held)))
        return DeviceLine(branches, kind, printable(note), tuple(dict.fromkeys(printable(one.holder) for one in held)))
