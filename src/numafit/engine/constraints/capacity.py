"""The largest volume that a storage class can provision for each node."""

import numpy as np
from numpy.typing import NDArray

from numafit.engine.constraints.catalog import store
from numafit.engine.constraints.table import Cache, NodeTable
from numafit.model.constraints import Operator, Selector
from numafit.model.storage import StorageCapacity


class Capacities:
    def __init__(self) -> None:
        self._table = NodeTable(())
        self._objects: dict[str, StorageCapacity] = {}
        self._sizes: dict[str, dict[Selector, dict[str, int]]] = {}  # by class, nodes and object
        self.largest: Cache[str, NDArray[np.int64]] = Cache(self._largest)

    def set_table(self, table: NodeTable) -> None:
        self._table = table
        self.largest.clear()

    def set_capacity(self, capacity: StorageCapacity, present: bool) -> None:
        if old := store(self._objects, capacity.name, capacity, present):
            by_nodes = self._sizes[old.storage_class]
            del by_nodes[old.nodes][old.name]
            if not by_nodes[old.nodes]:
                del by_nodes[old.nodes]
            self.largest.pop(old.storage_class, None)
        if present:
            by_nodes = self._sizes.setdefault(capacity.storage_class, {})
            by_nodes.setdefault(capacity.nodes, {})[capacity.name] = capacity.largest_volume
            self.largest.pop(capacity.storage_class, None)

    def _largest(self, storage_class: str) -> NDArray[np.int64]:
        table = self._table
        largest = np.zeros(table.size, np.int64)
        by_label: dict[str, dict[str, int]] = {}
        for nodes, sizes in self._sizes.get(storage_class, {}).items():
            size = max(sizes.values())
            # Local storage has one object for each node, too many to give each its own mask.
            if len(nodes.requirements) == 1 and (only := nodes.requirements[0]).operator is Operator.IN:
                by_value = by_label.setdefault(only.key, {})
                for value in only.values:
                    by_value[value] = max(size, by_value.get(value, 0))
            else:
                largest = np.maximum(largest, table.selected(nodes) * size)
        for key, by_value in by_label.items():
            column = table.labels[key]
            by_code = np.array([0 if value is None else by_value.get(value, 0) for value in column.numbers], np.int64)
            largest = np.maximum(largest, by_code[column.codes])
        return largest
