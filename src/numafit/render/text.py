"""The pieces that every command's text is made of."""

from collections.abc import Iterable, Sequence

from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.segment import Segment
from rich.text import Text

from numafit.render.marks import printable

_WIDEST_TEXT = 120
_GAP = 2

TableCell = str | tuple[str, str]  # with a style


class Columns:
    """A table as kubectl prints one: nothing is cut or folded, so that `grep` works. Rich's own is slow for a fleet."""

    def __init__(self, headings: Sequence[str], indent: int = 0) -> None:
        self._indent = " " * indent
        self._rows: list[list[tuple[str, str]] | Prose] = []
        if headings:
            self.add(*((heading, "bold") for heading in headings))

    def add(self, *cells: TableCell) -> None:
        styled = ((cell, "") if isinstance(cell, str) else cell for cell in cells)
        self._rows.append([(printable(text), style) for text, style in styled])

    def remark(self, text: str, style: str = "") -> None:
        self._rows.append(Prose(text, style, indent=len(self._indent) + 2))

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        widths: dict[int, int] = {}
        for row in self._rows:
            for index, (text, _) in enumerate(row if isinstance(row, list) else ()):
                widths[index] = max(widths.get(index, 0), cell_len(text))
        for row in self._rows:
            if isinstance(row, Prose):
                yield row
                continue
            owed = len(self._indent)
            for index, (text, style) in enumerate(row):
                if text:
                    yield Segment(" " * owed)
                    yield Segment(text, console.get_style(style) if style else None)
                    owed = 0
                owed += widths[index] + _GAP - cell_len(text)
            yield Segment.line()


class Prose:
    """Wrapped text with a hanging indent."""

    def __init__(self, text: str, style: str = "", *, indent: int = 0, label: str = "") -> None:
        self._text, self._style, self._label = printable(text), style, " " * indent + label

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        room = max(20, min(options.max_width, _WIDEST_TEXT) - len(self._label))
        for index, line in enumerate(Text(self._text, self._style).wrap(console, room)):
            line.rstrip()
            yield Text.assemble(" " * len(self._label) if index else (self._label, "bold"), line)


def spaced(sections: Iterable[RenderableType]) -> Group:
    """With an empty line between each two."""
    return Group(*[part for section in sections for part in ("", section)][1:])


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def some_of(names: Sequence[str], most: int = 4) -> str:
    return ", ".join(names) if len(names) <= most + 1 else f"{', '.join(names[:most])} and {len(names) - most} more"


def joined(ids: Iterable[int]) -> str:
    return ",".join(map(str, ids))
