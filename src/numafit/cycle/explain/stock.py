"""What a node and each of its cells have left."""

from typing import NamedTuple, TypeAlias

from numafit.engine.kubelet import UNKNOWN_MEMORY
from numafit.engine.nodes.node_info import NodeInfo
from numafit.engine.nodes.state import NodeState
from numafit.engine.search.index.arrays import Arrays
from numafit.model.resources import CPU, is_extended, is_memory


class Left(NamedTuple):
    free: int
    total: int


Stock: TypeAlias = dict[str, Left]
"""By resource. Memory of unknown size is left out."""


def node_stock(entry: NodeInfo) -> Stock:
    """The part of its allocatable that no pod requests."""
    return {
        resource: Left(max(0, total - entry.requested.get(resource, 0)), total)
        for resource, total in (entry.node.allocatable if entry.node else ())
        if (resource == CPU or is_memory(resource) or is_extended(resource)) and total < UNKNOWN_MEMORY // 2
    }


def cell_stocks(arrays: Arrays, entry: NodeInfo) -> dict[int, Stock]:
    """By cell id. A free CPU is one that could become exclusive."""
    if (state := entry.state) is None:
        return {}
    machine = state.machine
    cpus = arrays.grid(CPU)[1 : len(machine.ids) + 1, entry.column].astype(int).tolist()
    rows = {CPU: (cpus, [(own & ~machine.reserved).bit_count() * 1000 for own in machine.cpus])}
    for resource, totals in machine.memory.items():
        rows[resource] = list(state.free_memory(resource)), list(totals)
    for resource in machine.devices:
        rows[resource] = state.free_devices(resource)[0], NodeState.empty(machine).free_devices(resource)[0]
    return {
        cell: {
            resource: Left(max(0, free[position]), total[position])
            for resource, (free, total) in rows.items()
            if total[position] < UNKNOWN_MEMORY // 2
        }
        for position, cell in enumerate(machine.ids)
    }
