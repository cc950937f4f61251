"""What a picture of a machine shows, whatever it is drawn on: sockets, cells, cores, devices and their owners."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from msgspec import Struct

from numafit.cycle.explain.devices import HeldDevice
from numafit.model.cpuset import CpuSet, format_list, ids_of, lowest_id, mask_of, union
from numafit.model.resources import MEMORY, describe_amount, format_bytes
from numafit.model.topology import Cell, Topology
from numafit.render.device_tree import DeviceLine, device_lines, kind_of
from numafit.render.marks import CpuOwner, Key, Mark, assign_marks, printable, short_list
from numafit.render.text import counted

NO_KNOWN_CELL = "No known cell"
_MOST_CELLS_IN_MATRIX = 16


class CellStock(Struct, frozen=True):
    """How much of a cell's memory, hugepages or devices is left."""

    resource: str
    free: int
    total: int


class Thread(Struct, frozen=True):
    cpu: int
    mark: Mark

    @property
    def label(self) -> str:
        """Its id, and its mark unless it is free."""
        return f"{self.cpu}{self.mark.symbol if self.mark.colour else ''}"


class GroupView(Struct, frozen=True):
    """A cell's cores that share an L3 cache and a core type."""

    label: str
    cpus: str
    cores: tuple[tuple[Thread, ...], ...]


class CellView(Struct, frozen=True):
    title: str
    facts: tuple[str, ...]
    warning: str
    groups: tuple[GroupView, ...]
    devices: tuple[DeviceLine, ...] = ()


class SocketView(Struct, frozen=True):
    """The cells of one socket, or of several where a cell spans them."""

    title: str
    cells: tuple[CellView, ...]


class MachineView(Struct, frozen=True):
    """Every text in it is printable, but not escaped for any medium."""

    name: str
    summary: str
    sockets: tuple[SocketView, ...]
    legend: tuple[Key, ...]
    distances: tuple[tuple[str, ...], ...]  # a table with its headings; empty where it says nothing or is too wide
    shows_owners: bool

    def colour_of(self, holder: str) -> str:
        """That of its CPUs, if it has any."""
        return next((key.mark.colour for key in self.legend if key.note and key.mark.meaning == holder), "")


def machine_view(
    name: str,
    topology: Topology,
    owners: Iterable[CpuOwner] | None = None,
    reserved: CpuSet = 0,
    usage: Mapping[int, Sequence[CellStock]] | None = None,
    held: Sequence[HeldDevice] = (),
) -> MachineView:
    """`usage` is by cell id. With no `owners`, not even an empty list, it shows the hardware alone."""
    marks, legend = assign_marks(topology, owners, reserved)
    devices = device_lines(topology, held)
    by_title: dict[str, list[CellView]] = {}
    for cell in sorted(topology.cells, key=lambda cell: (not cell.cpus, _sockets(topology, cell.cpus))):
        warning = "no memory" if cell.cpus and cell.memory == 0 else ""
        facts = _facts(topology, cell, (usage or {}).get(cell.id, ()))
        view = CellView(
            f"Cell {cell.id}", facts, warning, _groups(topology, cell.cpus, marks), devices.get(cell.id, ())
        )
        by_title.setdefault(_socket_title(topology, cell.cpus), []).append(view)
    if stray := topology.online & ~union(cell.cpus for cell in topology.cells):
        facts = (counted(stray.bit_count(), "CPU"),)
        view = CellView("No cell", facts, "never pinned", _groups(topology, stray, marks))
        by_title.setdefault(_socket_title(topology, stray), []).append(view)
    if None in devices:
        by_title["Other devices"] = [CellView(NO_KNOWN_CELL, (), "", (), devices[None])]
    return MachineView(
        name=printable(name),
        summary=_summary(topology),
        sockets=tuple(SocketView(title, tuple(cells)) for title, cells in by_title.items()),
        legend=legend,
        distances=_distances(topology.cells),
        shows_owners=owners is not None,
    )


def _summary(topology: Topology) -> str:
    parts = [
        counted(len(topology.sockets), "socket"),
        counted(len(topology.cells), "cell"),
        *([counted(len(topology.l3), "L3 group")] if topology.l3 else []),
        counted(len(topology.cores), "core"),
        counted(topology.online.bit_count(), "CPU"),
    ]
    if memory := sum(cell.memory or 0 for cell in topology.cells):
        parts.append(describe_amount(MEMORY, memory))
    return ", ".join(parts)


def _sockets(topology: Topology, cpus: CpuSet) -> list[int]:
    return [index for index, socket in enumerate(topology.sockets) if socket & cpus]


def _socket_title(topology: Topology, cpus: CpuSet) -> str:
    sockets = _sockets(topology, cpus)
    if not sockets:
        return "Socket unknown" if cpus else "Cells without CPUs"
    return f"Socket{'s' * (len(sockets) > 1)} {format_list(mask_of(sockets))}"


def _facts(topology: Topology, cell: Cell, usage: Sequence[CellStock]) -> tuple[str, ...]:
    facts = [counted(cell.cpus.bit_count(), "CPU")] if cell.cpus else []
    if usage:
        return (*facts, *(_left(entry) for entry in usage if entry.total))
    if cell.memory:
        facts.append(describe_amount(MEMORY, cell.memory))
    facts += [f"{count} x {format_bytes(size)} pages" for size, count in cell.hugepages if count]
    offered = Counter(printable(device.resource) for device in topology.devices if cell.id in device.cells)
    fitted = Counter(kind for pci in topology.pci if pci.cell == cell.id and (kind := kind_of(pci)))
    facts += [f"{count} {resource}" for resource, count in sorted(offered.items())]
    facts += [counted(count, kind) for kind, count in sorted(fitted.items()) if not offered]
    return tuple(facts)


def _left(usage: CellStock) -> str:
    free, total = (describe_amount(usage.resource, max(0, amount)) for amount in (usage.free, usage.total))
    return f"{printable(usage.resource)} {free} of {total} free"


def _groups(topology: Topology, cpus: CpuSet, marks: Mapping[int, Mark]) -> tuple[GroupView, ...]:
    by_label: dict[str, list[CpuSet]] = {}
    for core in sorted(filter(None, (core & cpus for core in topology.cores)), key=lowest_id):
        cache = next((f"L3 {index}" for index, group in enumerate(topology.l3) if group & core), "")
        kind = next((printable(name) for name, group in topology.core_types if group & core), "")
        by_label.setdefault(f"{cache} {kind}".strip(), []).append(core)
    return tuple(
        GroupView(
            label,
            short_list(union(cores)),
            tuple(tuple(Thread(cpu, marks[cpu]) for cpu in ids_of(core)) for core in cores),
        )
        for label, cores in by_label.items()
    )


def _distances(cells: Sequence[Cell]) -> tuple[tuple[str, ...], ...]:
    if not 1 < len(cells) <= _MOST_CELLS_IN_MATRIX or not any(cell.distances for cell in cells):
        return ()
    rows = [(str(cell.id), *(str(dict(cell.distances).get(other.id, "?")) for other in cells)) for cell in cells]
    return (("cell", *(str(cell.id) for cell in cells)), *rows)
