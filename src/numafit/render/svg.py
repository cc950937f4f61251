"""A machine as SVG. It has no script, style sheet, id or link, so any number of them can stand in one HTML page."""

import textwrap
from collections.abc import Iterable, Sequence
from html import escape
from typing import NamedTuple

from rich.cells import cell_len

from numafit.render.device_tree import DeviceLine
from numafit.render.machine_view import CellView, GroupView, MachineView, SocketView, Thread
from numafit.render.marks import Key, Mark

_WIDTH = 1120
_PAD = 8
_LINE = 17
_TILE_HEIGHT = 20
_CHARACTER = 7.3  # of a 12px monospace font, which lets text be measured without a font at hand
_FONT = "ui-monospace, SFMono-Regular, Menlo, Consolas, DejaVu Sans Mono, monospace"
_INK, _FAINT, _WARNING, _BORDER = "#1f2328", "#59636e", "#b35900", "#c8d1da"


class _Box(NamedTuple):
    width: int
    height: int
    body: str


def machine_svg(view: MachineView) -> str:
    """An `<svg>` element, which is also a whole file."""
    cores = [core for socket in view.sockets for cell in socket.cells for group in cell.groups for core in group.cores]
    tile = _text_width(max((thread.label for core in cores for thread in core), key=len, default="")) + 6
    parts = [
        _flow([_text(view.name, bold=True), _text(view.summary, _FAINT)], _WIDTH, 14),
        _flow([_socket(view, socket, tile) for socket in view.sockets], _WIDTH, 12),
    ]
    if view.legend:
        parts.append(_grid([_key(key) for key in view.legend]))
    if view.distances and not view.shows_owners:
        parts.append(_stack([_text("Distances", bold=True), _distances(view.distances)], 2))
    page = _framed(_stack(parts, 12), "#ffffff", "none", 16)
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{page.width}" height="{page.height}" '
        f'viewBox="0 0 {page.width} {page.height}" role="img" font-family="{_FONT}" font-size="12" fill="{_INK}">'
        f"<title>{escape(view.name)}: {escape(view.summary)}</title>{page.body}</svg>\n"
    )


def _socket(view: MachineView, socket: SocketView, tile: int) -> _Box:
    cells = _flow([_cell(view, cell, tile) for cell in socket.cells], _WIDTH - 2 * _PAD, _PAD)
    return _framed(_stack([_text(socket.title, bold=True), cells], 4), "#eef1f5", _BORDER, _PAD)


def _cell(view: MachineView, cell: CellView, tile: int) -> _Box:
    room = _WIDTH - 4 * _PAD
    groups = _flow([_group(group, tile, room) for group in cell.groups], room, 6)
    heading = [_text(cell.title, "#0550ae", bold=True), *(_text(fact, _FAINT) for fact in cell.facts)]
    if cell.warning:
        heading.append(_text(cell.warning, _WARNING, bold=True))
    rows = [_flow(heading, max(groups.width, 280), 14, row_gap=0), *([groups] if cell.groups else [])]
    if cell.devices:
        rows.append(_stack([_device(view, line, room) for line in cell.devices], 0))
    return _framed(_stack(rows, 4), "#ffffff", _WARNING if cell.warning else _BORDER, _PAD)


def _device(view: MachineView, line: DeviceLine, room: int) -> _Box:
    indent = _text_width(line.branches)
    words = [_text(line.label), *(_text(part, _FAINT) for part in line.note.split("  ") if part)]
    parts = [word._replace(height=_TILE_HEIGHT, body=_moved(word, 0, 1)) for word in words]
    for holder in line.holders:
        mark = Mark("", holder, view.colour_of(holder) or _BORDER, solid=True)
        parts.append(_tile(holder, mark, _text_width(holder) + 8))
    row = _flow(parts, room - indent, 10, 0)
    strokes = []
    for column, character in enumerate(line.branches):
        x = round((column + 0.5) * _CHARACTER)
        strokes += [f"M{x} 0V{_TILE_HEIGHT // 2 if character == '└' else row.height}"] * (character in "│├└")
        strokes += [f"M{x} {_TILE_HEIGHT // 2}h13"] * (character in "├└")
    branches = f'<path d="{"".join(strokes)}" fill="none" stroke="{_FAINT}"/>' if strokes else ""
    return _Box(indent + row.width, row.height, branches + _moved(row, indent, 0))


def _group(group: GroupView, tile: int, room: int) -> _Box:
    cores = _flow([_stack([_thread(thread, tile) for thread in core], 0) for core in group.cores], room - 10, 3, 6)
    if not group.label:
        return cores
    return _framed(_stack([_text(group.label, _FAINT), cores], 1), "#f6f8fa", "#dde3e9", 5)


def _thread(thread: Thread, width: int) -> _Box:
    tile = _tile(thread.label, thread.mark, width)
    return tile._replace(body=f"<g><title>CPU {thread.cpu}: {escape(thread.mark.meaning)}</title>{tile.body}</g>")


def _tile(label: str, mark: Mark, width: int) -> _Box:
    if mark.solid:
        paint = f'fill="{mark.colour}" stroke="#ffffff"'
    elif mark.colour:
        paint = f'fill="{mark.colour}" fill-opacity=".2" stroke="{mark.colour}" stroke-dasharray="3 2"'
    else:
        paint = f'fill="#ffffff" stroke="{_BORDER}"'
    return _Box(
        width,
        _TILE_HEIGHT,
        f'<rect width="{width}" height="{_TILE_HEIGHT}" rx="2" {paint}/><text x="{width / 2:g}" y="14" font-size="11" '
        f'text-anchor="middle" fill="{_INK if mark.colour else _FAINT}">{escape(label)}</text>',
    )


def _key(key: Key) -> _Box:
    tile = _tile(key.mark.symbol if key.mark.colour else "", key.mark, _text_width(key.mark.symbol) + 14)
    detail = textwrap.wrap(f"{key.note} {key.cpus}".strip().replace(",", ", "), 48)
    lines = [_text(line) for line in textwrap.wrap(key.mark.meaning, 100)]
    lines += [_text(line.replace(", ", ","), _FAINT) for line in detail]
    return _flow([tile, _stack(lines, -3)], _WIDTH, 6)


def _distances(rows: Sequence[Sequence[str]]) -> _Box:
    def entry(row: int, column: int) -> _Box:
        return _text(rows[row][column], _INK if row and column else _FAINT)._replace(width=36)

    size = range(len(rows))
    return _stack([_flow([entry(row, column) for column in size], _WIDTH, 0) for row in size], 0)


def _text_width(text: str) -> int:
    return round(cell_len(text) * _CHARACTER)


def _text(text: str, colour: str = _INK, bold: bool = False) -> _Box:
    weight = ' font-weight="bold"' if bold else ""
    return _Box(_text_width(text), _LINE, f'<text y="13" fill="{colour}"{weight}>{escape(text)}</text>')


def _framed(inner: _Box, fill: str, stroke: str, pad: int) -> _Box:
    width, height = inner.width + 2 * pad, inner.height + 2 * pad
    frame = f'<rect width="{width}" height="{height}" rx="6" fill="{fill}" stroke="{stroke}"/>'
    return _Box(width, height, frame + _moved(inner, pad, pad))


def _grid(boxes: Sequence[_Box]) -> _Box:
    widest = max(box.width for box in boxes)
    return _flow([box._replace(width=widest) for box in boxes], _WIDTH, 20, 6)


def _stack(boxes: Iterable[_Box], gap: int) -> _Box:
    return _flow(boxes, 0, gap)


def _flow(boxes: Iterable[_Box], room: int, gap: int, row_gap: int | None = None) -> _Box:
    """Left to right, in rows no wider than `room` unless one box is."""
    x = y = width = height = 0
    body = []
    for box in boxes:
        if x and x + box.width > room:
            x, y = 0, height + (gap if row_gap is None else row_gap)
        body.append(_moved(box, x, y))
        width, height = max(width, x + box.width), max(height, y + box.height)
        x += box.width + gap
    return _Box(width, height, "".join(body))


def _moved(box: _Box, x: int, y: int) -> str:
    return f'<g transform="translate({x} {y})">{box.body}</g>' if x or y else box.body
