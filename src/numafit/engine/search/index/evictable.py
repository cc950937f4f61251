"""What evictions could free on every node, so that preemption looks closely only where it can work."""

import math
from collections.abc import Callable, Container, Sized

import numpy as np

from numafit.engine.nodes.node_info import NodeInfo
from numafit.engine.search.index.arrays import CLAIMABLE, POOL, Arrays, Floats
from numafit.engine.search.index.cell_minimums import minimums_table
from numafit.model.cpuset import union
from numafit.model.request import Request
from numafit.model.resources import CPU, PODS, is_memory


def gains_of(entry: NodeInfo, uid: str, claimed: Sized) -> dict[tuple[str, int], int]:
    """The most that the totals and the cells' CPUs and memory gain if this pod goes, by grid and row."""
    gains = {(name, 0): amount for name, amount in ((PODS, 1), *entry.pods[uid].pod.request.total)}
    if claimed:
        gains[CLAIMABLE, 0] = len(claimed)
    if (holding := entry.holdings.get(uid)) and entry.state:
        machine = entry.state.machine
        pooled = (machine.position[cell] for cell, _ in holding.pool_cells if cell in machine.position)
        cpus = union(container.cpus for container in holding.containers) | machine.cpus_in(pooled)
        for position in machine.positions_of(cpus):
            gains[CPU, position + 1] = (cpus & machine.cpus[position]).bit_count() * 1000
        gains[POOL, 0] = holding.exclusive_cpus.bit_count() * 1000
        for charge in holding.charges:
            if charge.resource in machine.memory_kinds and charge.cell in machine.position:
                gains[charge.resource, machine.position[charge.cell] + 1] = charge.amount
    return gains


class Shortfall:
    """What a request lacks on each node: in its totals, and in each cell where it must make do with one."""

    def __init__(
        self, arrays: Arrays, request: Request, served: Container[str] = (), lacking: Floats | float = 0
    ) -> None:
        """`lacking` counts devices for its claims, which also give the `served` resources where no node offers them."""
        plan = minimums_table(request, tuple(arrays.all_traits))
        *needs, whole = plan.table[: len(plan.keys) + 1].take(arrays.traits, axis=1)
        self.one_cell = whole == 0
        totals = {CPU: 0, PODS: 1, **dict(request.total)}
        in_cells = {key: need for key, need in zip(plan.keys, needs, strict=True) if key == CPU or is_memory(key)}
        self.grids: dict[str, Floats] = {}
        for key in totals.keys() | in_cells.keys():
            room = arrays.grids.get(key, np.zeros((arrays.rows, len(arrays.entries))))
            self.grids[key] = in_cells.get(key, -math.inf) - room
            self.grids[key][0] = totals[key] - room[0] if totals.get(key) else 0
            if key in served:
                self.grids[key][0] *= arrays.capacity(key) > 0
        self.grids[CLAIMABLE] = np.zeros_like(self.grids[CPU])
        self.grids[CLAIMABLE][0] = lacking
        pool, exclusive = arrays.free(POOL), np.nan_to_num(in_cells[CPU], posinf=0)
        self.grids[POOL] = np.zeros_like(self.grids[CPU])  # one CPU must stay in it
        self.grids[POOL][0] = np.where((pool > 0) & (exclusive > 0), exclusive + 1000 - pool, 0)

    def ways(self, column: int) -> tuple[list[tuple[str, int]], Floats]:
        """The grids and rows that are short on a node, and for each way to fit there what victims must free of them."""
        short = {
            (key, row): lack for key, grid in self.grids.items() for row, lack in enumerate(grid[:, column].tolist())
        }
        rows = range(1, len(self.grids[CPU])) if self.one_cell[column] else (0,)
        keys = [key for key, lack in short.items() if lack > 0]
        ways = [[short[key] if key[1] in (0, row) else 0 for key in keys] for row in rows]
        return keys, np.array(ways).reshape(len(rows), len(keys))


class Evictable:
    """Sums over each node's pods of a priority up to `highest`."""

    def __init__(self, arrays: Arrays, highest: float, claimed: Callable[[str], Sized]) -> None:
        """`claimed` gives the devices of a pod's claims, by its UID."""
        self._claimed = claimed
        self._highest, self.shape = highest, (arrays.rows, len(arrays.entries))
        self.stale = set(arrays.entries)
        self.lowest_priority, self.latest_start = np.zeros((2, len(arrays.entries)))  # infinite with no such pod
        self.terminating = np.zeros(len(arrays.entries), np.bool_)
        self._gains: dict[str, Floats] = {}  # [0]: of all of them together; [1]: of the largest

    def refresh(self) -> None:
        for entry in self.stale:
            if entry.node:
                self._write(entry)
        self.stale.clear()

    def gains(self, resource: str) -> Floats:
        """What its grid gains if all of them go."""
        return self._gains[resource][0] if resource in self._gains else np.zeros(self.shape)

    def fewest(self, shortfall: Shortfall) -> Floats:
        """For each node, how many of them must go at least; infinite where all are not enough."""
        (hosts,) = np.isfinite(self.lowest_priority).nonzero()
        counts, fewest = np.zeros((self.shape[0], len(hosts))), np.full(self.shape[1], np.inf)
        for key, grid in shortfall.grids.items():
            if ((short := grid.take(hosts, axis=1)) > 0).any():
                together, largest = self._gains[key].take(hosts, axis=2) if key in self._gains else np.zeros((2, 1, 1))
                least = np.where(short > together, np.inf, np.ceil(short / np.maximum(largest, 1)))
                np.maximum(counts, least, out=counts)
        in_a_cell = np.where(shortfall.one_cell.take(hosts), counts[1:].min(axis=0, initial=np.inf), 0)
        fewest[hosts] = np.maximum(counts[0], in_a_cell)
        return fewest

    def _write(self, entry: NodeInfo) -> None:
        column = entry.column
        pods = [each.pod for each in entry.pods.values() if (each.pod.priority or 0) <= self._highest]
        self.lowest_priority[column] = min((pod.priority or 0 for pod in pods), default=math.inf)
        self.latest_start[column] = max((pod.started or math.inf for pod in pods), default=math.inf)
        self.terminating[column] = any(pod.terminating for pod in pods)
        for grids in self._gains.values():
            grids[..., column] = 0
        gains = [gains_of(entry, pod.uid, self._claimed(pod.uid)) for pod in pods]
        for key, row in set().union(*gains):
            if key not in self._gains:
                self._gains[key] = np.zeros((2, *self.shape))
            amounts = [each.get((key, row), 0) for each in gains]
            self._gains[key][:, row, column] = sum(amounts), max(amounts)
