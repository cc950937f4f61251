"""The fleet, or one node, in a terminal."""

from collections.abc import Iterator, Sequence

from rich.console import RenderableType

from numafit.cycle.explain.stock import Left, Stock
from numafit.model.resources import CPU, MEMORY, describe_amount
from numafit.render.fleet import NodeView
from numafit.render.pods import cells_held, cpus_held, short_name
from numafit.render.terminal import draw_machine
from numafit.render.text import Columns, Prose, TableCell, spaced

STOCK_HEADINGS = ("CELL", "FREE CPUS", "", "MEMORY", "OTHER")
_BAR = 8


def draw_fleet(nodes: Sequence[NodeView]) -> RenderableType:
    if not nodes:
        return Prose("There are no nodes.")
    table = Columns(("NODE", "MODE", "PODS", *STOCK_HEADINGS))
    for node in nodes:
        for index, row in enumerate(stock_rows(node.stock, node.cells)):
            table.add(*(("", "", "") if index else ((node.name, "bold"), node.mode, str(len(node.holders)))), *row)
        for note in node.notes:
            table.remark(note, "yellow")
    return table


def draw_node(node: NodeView) -> RenderableType:
    pods = Columns(("POD", "CELLS", "CPUS"))
    for holder in node.holders:
        pods.add(short_name(holder.key), cells_held(holder.placement) or "-", cpus_held(holder.placement))
    core_map = node.core_map()
    return spaced([*([draw_machine(core_map)] if core_map else []), draw_fleet([node]), *[pods] * bool(node.holders)])


def stock_rows(stock: Stock, cells: dict[int, Stock]) -> Iterator[tuple[TableCell, ...]]:
    """The node's totals, then each cell that has something for pods."""
    for label, of in (("all", stock), *cells.items()):
        if label == "all" or any(left.total for left in of.values()):
            others = (f"{name} {_share(name, of)}" for name in of if name not in (CPU, MEMORY) and of[name].total)
            yield str(label), _share(CPU, of), _bar(of.get(CPU)), _share(MEMORY, of), ", ".join(others)


def _share(resource: str, stock: Stock) -> str:
    return "/".join(describe_amount(resource, amount) for amount in stock[resource]) if resource in stock else "?"


def _bar(left: Left | None) -> TableCell:
    """A dot is free, as in the core map. Only a full cell has none, and only an empty one nothing else."""
    if not (left and left.total):
        return ""
    free = min(_BAR - (left.free < left.total), -(-_BAR * left.free // left.total))
    return "|" * (_BAR - free) + "." * free, "green" if free > _BAR // 4 else "yellow" if free else "red"
