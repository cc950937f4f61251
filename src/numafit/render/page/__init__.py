"""A plan as one HTML page. It carries data, not markup, and its script draws only what is on view."""

import base64
import hashlib
from collections.abc import Sequence
from importlib.resources import files
from string import Template
from typing import Any

import msgspec

from numafit.cycle.explain.stock import Stock
from numafit.engine.nodes.ledger import Ledger
from numafit.model.resources import CPU, describe_amount
from numafit.model.topology import Topology
from numafit.render.device_tree import DeviceLine, device_lines
from numafit.render.fleet import NodeView, fleet_view
from numafit.render.machine_view import NO_KNOWN_CELL, machine_view
from numafit.render.marks import assign_marks
from numafit.render.plan_text import PlanEntry, by_reason, summary, volume_remarks
from numafit.render.pods import asks, cells_held, cpus_held, short_name


def plan_page(outcomes: Sequence[PlanEntry], ledger: Ledger) -> str:
    assets = {name: (files(__name__) / f"page.{name}").read_text("utf-8") for name in ("html", "css", "js")}
    hashes = {f"{name}_hash": _digest(assets[name]) for name in ("css", "js")}
    # With no "<", nothing in a name can end the element that holds the data.
    data = msgspec.json.encode(_data(outcomes, ledger)).decode().replace("<", "\\u003c")
    return Template(assets["html"]).substitute(assets | hashes, data=data)


def _digest(text: str) -> str:
    return base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()


def _data(outcomes: Sequence[PlanEntry], ledger: Ledger) -> dict[str, Any]:
    layouts: dict[Topology, int] = {}  # identical machines share one
    trees: dict[tuple[DeviceLine, ...], int] = {}
    planned = {each.pod.key: each for each in outcomes if each.node}
    nodes = [_node(node, planned, layouts, trees) for node in fleet_view(ledger)]
    waiting = [
        {"message": message, "pods": [(short_name(pod.key), asks(pod.request)) for pod in pods]}
        for message, pods in by_reason([each for each in outcomes if not each.node]).items()
    ]
    shared = {"layouts": list(map(_layout, layouts)), "trees": list(trees)}
    return {"summary": summary(outcomes), "waiting": waiting, "nodes": nodes, **shared}


def _layout(topology: Topology) -> dict[str, Any]:
    view = machine_view("", topology)
    cells = [
        {
            "title": cell.title,
            "socket": socket.title,
            "warning": cell.warning,
            "groups": [
                (group.label, [[thread.cpu for thread in core] for core in group.cores]) for group in cell.groups
            ],
        }
        for socket in view.sockets
        for cell in socket.cells
        if cell.title != NO_KNOWN_CELL
    ]
    return {"summary": view.summary, "cells": cells}


def _node(
    node: NodeView,
    planned: dict[str, PlanEntry],
    layouts: dict[Topology, int],
    trees: dict[tuple[DeviceLine, ...], int],
) -> dict[str, Any]:
    data: dict[str, Any] = {
        "name": node.name,
        "mode": node.mode,
        "labels": [f"{key}={value}" for key, value in node.labels.items()],
        "notes": node.notes,
        "stock": _amounts(node.stock),
        "cells": {f"Cell {id_}": _amounts(stock) for id_, stock in node.cells.items()},
        "cpus": [
            (stock[CPU].free // 1000, stock[CPU].total // 1000) for stock in node.cells.values() if stock[CPU].total
        ],
        "pods": [
            {
                "name": short_name(holder.key),
                "cells": cells_held(holder.placement),
                "cpus": cpus_held(holder.placement),
            }
            | (_news(planned[holder.key]) if holder.key in planned else {})
            for holder in node.holders
        ],
    }
    if machine := node.machine:
        marks, legend = assign_marks(machine.topology, node.owners, machine.reserved)
        numbers = {key.mark: number for number, key in enumerate(legend)}
        data["layout"] = layouts.setdefault(machine.topology, len(layouts))
        data["legend"] = [msgspec.structs.astuple(key.mark) for key in legend]
        data["marks"] = [numbers[marks[cpu]] if cpu in marks else -1 for cpu in range(max(marks, default=-1) + 1)]
        data["devices"] = {
            NO_KNOWN_CELL if cell is None else f"Cell {cell}": trees.setdefault(lines, len(trees))
            for cell, lines in device_lines(machine.topology, node.devices).items()
        }
    return data


def _news(outcome: PlanEntry) -> dict[str, Any]:
    preempts = [f"preempts {short_name(key)}" for key in outcome.preempts]
    return {
        "asks": asks(outcome.pod.request),
        "remarks": [*preempts, *volume_remarks(outcome), *outcome.placement.warnings],
    }


def _amounts(stock: Stock) -> list[str]:
    return [
        f"{describe_amount(name, free)}/{describe_amount(name, total)} {'CPUs' if name == CPU else name}"
        for name, (free, total) in stock.items()
        if total
    ]
