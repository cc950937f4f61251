"""The fleet's part of a plan's page: each node's room, pods and core map."""

from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import zip_longest
from typing import Any

from msgspec import structs

from numafit.cycle.explain.stock import Left, Stock
from numafit.engine.nodes.ledger import Ledger
from numafit.engine.nodes.node_info import NodeInfo
from numafit.model.owners import workload_of
from numafit.model.pod import Pod
from numafit.model.resources import CPU
from numafit.model.topology import Topology
from numafit.render.device_tree import DeviceLine, device_lines
from numafit.render.fleet import Holder, NodeView, node_view
from numafit.render.gpus import claimable_gpus, is_gpu, is_gpu_driver
from numafit.render.machine_view import NO_KNOWN_CELL, machine_view
from numafit.render.marks import assign_marks
from numafit.render.plan_text import PlanEntry, volume_remarks
from numafit.render.pods import asks, cells_held, claims_held, cpus_held, short_name

GPUS = "GPUs"  # of every resource and driver together


class FleetData:
    """What many nodes or pods have in common is listed once, and named by its number."""

    def __init__(self, ledger: Ledger, planned: Mapping[str, PlanEntry]) -> None:
        self._ledger, self._planned = ledger, planned
        self._layouts: dict[Topology, int] = {}
        self._trees: dict[tuple[DeviceLine, ...], int] = {}
        self._asks: dict[str, int] = {}

    def to_dict(self) -> dict[str, Any]:
        return {
            "nodes": [self._node(entry) for entry in self._ledger.arrays.entries],
            "layouts": list(map(_layout, self._layouts)),
            "trees": list(self._trees),
            "asks": list(self._asks),
        }

    def _node(self, entry: NodeInfo) -> dict[str, Any]:
        node = node_view(self._ledger, entry)
        # The holders begin with the node's pods. Names do not tell them apart: a replacement may have its forerunner's.
        pods = list(zip_longest(node.holders, (each.pod for each in entry.pods.values())))
        stock, added = dict(node.stock), self._added(node, pods)
        gpus = [claimable_gpus(self._ledger, entry)[0], *(stock[name] for name in stock if is_gpu(name))]
        if total := sum(each.total for each in gpus):
            stock[GPUS] = Left(sum(each.free for each in gpus), total)
        data: dict[str, Any] = {
            "name": node.name,
            "mode": node.mode,
            "labels": [f"{key}={value}" for key, value in node.labels.items()],
            "notes": node.notes,
            "taints": [f"{each.key}:{each.effect}" for each in entry.node.taints] if entry.node else [],
            "closed": bool(entry.node and entry.node.unschedulable),
            "stock": {name: (*left, added[name]) for name, left in stock.items() if left.total},
            "cells": {f"Cell {id_}": _within(cell, stock) for id_, cell in node.cells.items()},
            "pods": [self._pod(holder, pod) for holder, pod in pods],
        }
        return data | self._core_map(node, entry)

    def _added(self, node: NodeView, pods: Iterable[tuple[Holder, Pod | None]]) -> Counter[str]:
        """What the plan's own pods take."""
        added: Counter[str] = Counter()
        for holder, pod in pods:
            if pod and pod.uid in self._planned:
                for name, amount in pod.request.total:
                    added[name] += amount
                    added[GPUS] += amount * (is_gpu(name) and name in node.stock)
                added[GPUS] += sum(is_gpu_driver(each.source) for each in holder.devices)
        return added

    def _pod(self, holder: Holder, pod: Pod | None) -> dict[str, Any]:
        data: dict[str, Any] = {
            "key": holder.key,
            "cells": cells_held(holder.placement),
            "cpus": cpus_held(holder.placement),
        }
        if pod:
            data["asks"] = self._asks.setdefault(asks(pod.request), len(self._asks))
            data["workload"] = workload_of(pod)
        if pod and (outcome := self._planned.get(pod.uid)):
            data["remarks"] = [
                *(f"preempts {short_name(key)}" for key in outcome.preempts),
                *volume_remarks(outcome),
                *(f"claim {claim}" for claim in claims_held(outcome.placement)),
                *outcome.placement.warnings,
            ]
        return data

    def _core_map(self, node: NodeView, entry: NodeInfo) -> dict[str, Any]:
        if not ((machine := node.machine) and (state := entry.state)):
            return {}
        marks, legend = assign_marks(machine.topology, node.owners, machine.reserved)
        numbers = {key.mark: number for number, key in enumerate(legend)}
        exclusive = sum(each.placement.ways[0].exclusive_cpus.bit_count() for each in node.holders) * 1000
        return {
            "layout": self._layouts.setdefault(machine.topology, len(self._layouts)),
            "legend": [structs.astuple(key.mark) for key in legend],
            "marks": [numbers[marks[cpu]] if cpu in marks else -1 for cpu in range(max(marks, default=-1) + 1)],
            "pool": (max(0, entry.requested.get(CPU, 0) - exclusive), state.bindable.bit_count() * 1000),
            "devices": {
                NO_KNOWN_CELL if cell is None else f"Cell {cell}": self._trees.setdefault(lines, len(self._trees))
                for cell, lines in device_lines(machine.topology, node.devices).items()
            },
        }


def _within(cell: Stock, node: Stock) -> dict[str, tuple[int, int]]:
    """Pods of the shared pool are charged to no cell, so a cell can give no more than its node has left."""
    return {name: (min(left.free, node.get(name, left).free), left.total) for name, left in cell.items() if left.total}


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
