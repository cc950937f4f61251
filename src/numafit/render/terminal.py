"""A machine in a terminal. Colour only repeats what the letters say, so nothing is lost without it."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from rich import box
from rich.console import Console, ConsoleOptions, Group, RenderableType
from rich.panel import Panel
from rich.table import Table
from rich.text import Text

from numafit.render.device_tree import DeviceLine
from numafit.render.machine_view import CellView, MachineView, SocketView, Thread
from numafit.render.marks import Key, Mark

_WIDEST = 120
_WIDEST_CPU_LIST = 24


def draw_machine(view: MachineView) -> RenderableType:
    """For `Console.print`. It fits itself to the console's width."""
    parts: list[RenderableType] = [Text.assemble((view.name, "bold"), "  ", view.summary), _Sockets(view)]
    if view.legend:
        parts.append(_legend(view.legend))
    if view.distances and not view.shows_owners:
        parts += [Text("Distances", "bold"), _distances(view.distances)]
    return Group(*parts)


def draw_devices(lines: Iterable[DeviceLine], colour_of: Callable[[str], str] = lambda _: "") -> RenderableType:
    def pieces(line: DeviceLine) -> Iterator[Text]:
        yield Text.assemble("  ", (line.branches, "dim"), line.label)
        yield from (Text(part, "dim") for part in line.note.split("  ") if part)
        yield from (Text(holder, f"bold {colour_of(holder)}") for holder in line.holders)

    return Group(*(_Flow(pieces(line), "  ", " " * (len(line.branches) + 4)) for line in lines))


class _Flow:
    """Pieces in rows, none of them split at the end of a row."""

    def __init__(self, pieces: Iterable[Text], gap: str = " ", indent: str = "") -> None:
        self._pieces, self._gap, self._indent = list(pieces), gap, indent

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Text]:
        row = Text()
        for piece in self._pieces:
            if not row:
                row = Text.assemble(piece)
            elif row.cell_len + len(self._gap) + piece.cell_len > options.max_width:
                yield row
                row = Text.assemble(self._indent, piece)
            else:
                row = Text.assemble(row, self._gap, piece)
        yield row


class _Sockets:
    """Columns line up across the whole machine, so that a glance compares its cells."""

    def __init__(self, view: MachineView) -> None:
        self._view = view
        groups = [group for socket in view.sockets for cell in socket.cells for group in cell.groups]
        self._label_width = max((len(group.label) for group in groups), default=0)
        self._list_width = min(_WIDEST_CPU_LIST, max((len(group.cpus) for group in groups), default=0))
        self._core_width = max((len(_ids(core)) for group in groups for core in group.cores), default=0)
        self._core_gap = "  " if any(len(core) > 1 for group in groups for core in group.cores) else " "

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Panel]:
        for socket in self._view.sockets:
            yield self._socket(socket, min(options.max_width, _WIDEST))

    def _socket(self, socket: SocketView, width: int) -> Panel:
        body = Group(*(part for cell in socket.cells for part in self._cell(cell)))
        title = Text(socket.title, "bold not dim")
        return Panel(body, box.ROUNDED, title=title, title_align="left", border_style="dim", width=width)

    def _cell(self, cell: CellView) -> Iterator[RenderableType]:
        yield from (_heading(cell), self._cores(cell))
        if cell.devices:
            yield draw_devices(cell.devices, self._view.colour_of)

    def _cores(self, cell: CellView) -> Table:
        table = Table.grid(expand=True)
        table.add_column(width=2)
        table.add_column(width=self._label_width + 2, style="dim", overflow="fold")
        if self._view.shows_owners:
            table.add_column(width=self._list_width, style="dim", overflow="fold")
            table.add_column(width=2)
        table.add_column(ratio=1, overflow="fold")
        for group in cell.groups:
            if self._view.shows_owners:
                cores = (Text.assemble(*(_symbol(thread.mark) for thread in core)) for core in group.cores)
                table.add_row("", Text(group.label), _cpu_list(group.cpus), "", _Flow(cores))
            else:
                ids = (Text.assemble(" " * (self._core_width - len(text)), text) for text in map(_ids, group.cores))
                table.add_row("", Text(group.label), _Flow(ids, self._core_gap))
        return table


def _heading(cell: CellView) -> _Flow:
    warning = [Text(cell.warning, "bold yellow")] if cell.warning else []
    return _Flow([Text(cell.title, "bold cyan"), *map(Text, cell.facts), *warning], gap="  ", indent="    ")


def _ids(core: Sequence[Thread]) -> Text:
    return Text(",").join(Text(thread.label, thread.mark.colour) for thread in core)


def _symbol(mark: Mark) -> Text:
    return Text(
        mark.symbol, f"#101418 on {mark.colour}" if mark.solid else f"bold {mark.colour}" if mark.colour else "dim"
    )


def _cpu_list(cpus: str) -> _Flow:
    return _Flow(map(Text, cpus.replace(",", ", ").split()), gap="")


def _legend(keys: Sequence[Key]) -> Table:
    table = Table.grid(padding=(0, 0, 0, 2), pad_edge=True)
    table.add_column(no_wrap=True)
    table.add_column(overflow="fold")
    table.add_column(no_wrap=True, style="dim")
    table.add_column(overflow="fold", width=min(_WIDEST_CPU_LIST, 2 + max(len(key.cpus) for key in keys)))
    for key in keys:
        table.add_row(Text.assemble(_symbol(key.mark)), Text(key.mark.meaning), key.note, _cpu_list(key.cpus))
    return table


def _distances(rows: Sequence[Sequence[str]]) -> Table:
    table = Table.grid(padding=(0, 0, 0, 1), pad_edge=True)
    for index in range(len(rows)):
        table.add_column(justify="right", min_width=3, style="" if index else "dim")
    for index, row in enumerate(rows):
        table.add_row(*row, style="" if index else "dim")
    return table
