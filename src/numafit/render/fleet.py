"""What the nodes have free and who holds the rest, as plain values for any medium."""

from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import Struct

from numafit.cycle.explain.devices import HeldDevice, held_devices
from numafit.cycle.explain.placed import holding_with_claims
from numafit.cycle.explain.stock import Stock, cell_stocks, node_stock
from numafit.engine.nodes.ledger import Ledger
from numafit.engine.nodes.machine import Machine
from numafit.engine.nodes.node_info import UNEXPLAINED, NodeInfo
from numafit.formats.annotations.placement import write_cpusets
from numafit.model.placement import Placement
from numafit.model.resources import CPU
from numafit.render.machine_view import CellStock, MachineView, machine_view
from numafit.render.marks import CpuOwner
from numafit.render.pods import short_name

NO_REPORT = "no report"


class Holder(Struct, frozen=True):
    key: str
    placement: Placement
    devices: tuple[HeldDevice, ...] = ()


class NodeView(Struct, frozen=True):
    name: str
    mode: str
    labels: dict[str, str]
    notes: tuple[str, ...]
    stock: Stock
    cells: dict[int, Stock]
    holders: tuple[Holder, ...]
    machine: Machine | None  # None where the ids of its CPUs are unknown

    @property
    def owners(self) -> list[CpuOwner]:
        """A `cell` binding is left out: its CPUs are the cell's whole shared pool, and would hide the free ones."""
        return [
            CpuOwner(short_name(holder.key), container.cpus, container.exclusive)
            for holder in self.holders
            for container in holder.placement.containers
            if container.cpus and not container.follows_pool
        ]

    @property
    def devices(self) -> list[HeldDevice]:
        return [device for holder in self.holders for device in holder.devices]

    def core_map(self) -> MachineView | None:
        if self.machine is None:
            return None
        usage = {
            cell: [CellStock(resource, *left) for resource, left in stock.items() if resource != CPU]
            for cell, stock in self.cells.items()
        }
        name = f"{self.name} ({self.mode})"
        return machine_view(name, self.machine.topology, self.owners, self.machine.reserved, usage, self.devices)

    def to_dict(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "mode": None if self.mode == NO_REPORT else self.mode,
            "notes": list(self.notes),
            **stocks_as_data(self.stock, self.cells),
            "pods": [
                dict(zip(("namespace", "name"), holder.key.split("/", 1), strict=True))
                | as_data(holder.placement, holder.devices)
                for holder in self.holders
            ],
        }


def node_view(ledger: Ledger, entry: NodeInfo) -> NodeView:
    machine = entry.state.machine if entry.state else None
    return NodeView(
        name=entry.name,
        mode=str(machine.mode) if machine else NO_REPORT,
        labels=entry.node.labels if entry.node else {},
        notes=tuple(_notes(entry)),
        stock=node_stock(entry),
        cells=cell_stocks(ledger.arrays, entry),
        holders=tuple(_holder(ledger, entry, uid, key) for uid, key in _names(entry).items()),
        machine=None if machine is None or machine.counts_only else machine,
    )


def fleet_view(ledger: Ledger) -> list[NodeView]:
    return [node_view(ledger, entry) for entry in ledger.arrays.entries]


def as_data(placement: Placement, devices: Sequence[HeldDevice]) -> dict[str, Any]:
    """Units that the kubelet has yet to pick are left out."""
    known = [
        {"source": each.source, "id": each.id, "address": each.address or None, "cell": each.cell}
        for each in devices
        if not each.guessed
    ]
    return write_cpusets(placement) | ({"devices": known} if known else {})


def stocks_as_data(stock: Stock, cells: dict[int, Stock]) -> dict[str, Any]:
    """CPUs are counted as such, and memory in bytes."""

    def number(resource: str, amount: int) -> float:
        return amount if resource != CPU else amount / 1000 if amount % 1000 else amount // 1000

    def numbers(of: Stock) -> dict[str, Any]:
        return {name: {"free": number(name, free), "total": number(name, total)} for name, (free, total) in of.items()}

    return {"resources": numbers(stock), "cells": [{"id": id_, "resources": numbers(of)} for id_, of in cells.items()]}


def _holder(ledger: Ledger, entry: NodeInfo, uid: str, key: str) -> Holder:
    holding = holding_with_claims(ledger, entry, uid)
    return Holder(key, holding, held_devices(ledger, entry, holding, short_name(key)))


def _names(entry: NodeInfo) -> dict[str, str]:
    """By UID. A pod that was deleted by force is known only to the report."""
    names = {uid: resident.pod.key for uid, resident in entry.pods.items()}
    for pod in entry.report.pods if entry.report else ():
        if pod.uid in entry.holdings.keys() - names.keys() - {UNEXPLAINED}:
            names[pod.uid] = f"{pod.namespace}/{pod.name or pod.uid} (deleted)"
    return names


def _notes(entry: NodeInfo) -> Iterator[str]:
    node, report, state = entry.node, entry.report, entry.state
    if node and node.unschedulable:
        yield "cordoned"
    if state and state.no_binding:
        yield str(state.no_binding)
    if state and state.machine.settings.too_new:
        yield state.machine.settings.too_new
    if report:
        if report.counts_only:
            yield "its report has counts, but no CPU ids"
        if report.kubelet.unknown:
            yield f"numafit cannot predict its kubelet's {', '.join(report.kubelet.unknown)}"
        yield from (f"a placement is refused: {conflict.message}" for conflict in report.conflicts)
        yield from report.agent.warnings if report.agent else ()
