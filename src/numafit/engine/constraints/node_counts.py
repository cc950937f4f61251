"""Counts by node, kept up to date as pods come and go."""

from collections.abc import Mapping
from typing import Generic

import numpy as np

from numafit.engine.constraints.table import Cache, CountArray, K, NodeTable


def bump(counts: dict[K, int], key: K, change: int) -> int:
    """Add to a count, which is stored only while it is not 0, and return it."""
    if total := counts.get(key, 0) + change:
        counts[key] = total
    else:
        counts.pop(key, None)
    return total


class NodeCounts(Generic[K]):
    """For each key, a count by node name. The counts of recently read keys are also kept as arrays."""

    def __init__(self) -> None:
        self._counts: dict[K, dict[str, int]] = {}
        self._table = NodeTable(())
        self.arrays: Cache[K, CountArray] = Cache(self._array)

    def __contains__(self, key: K) -> bool:
        return key in self._counts

    def set_table(self, table: NodeTable) -> None:
        self._table = table
        self.arrays.clear()

    def nodes(self, key: K) -> Mapping[str, int]:
        return self._counts.get(key, {})

    def add(self, key: K, node: str, change: int) -> int:
        """Returns the node's new count."""
        counts = self._counts.setdefault(key, {})
        total = bump(counts, node, change)
        if not counts:
            del self._counts[key]
        array = self.arrays.get(key)
        if array is not None and (position := self._table.positions.get(node)) is not None:
            array[position] = total
        return total

    def forget(self, key: K) -> None:
        self._counts.pop(key, None)
        self.arrays.pop(key, None)

    def _array(self, key: K) -> CountArray:
        array, positions = np.zeros(self._table.size, np.int32), self._table.positions
        for node, count in self.nodes(key).items():
            if node in positions:
                array[positions[node]] = count
        return array
