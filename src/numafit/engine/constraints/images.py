"""The preference for nodes that already have a pod's images."""

import numpy as np

from numafit.engine.constraints.node_counts import NodeCounts
from numafit.engine.constraints.table import MAX_SCORE, Cache, NodeTable, Scores

_SMALLEST, _LARGEST = 23 << 20, 1000 << 20  # kube-scheduler's range of bytes for one container


class Images:
    """A node lists up to a hundred names, so after a change only the nodes whose list differs are read again."""

    def __init__(self) -> None:
        self._table, self._stale = NodeTable(()), False
        self._by_node: dict[str, tuple[tuple[str, int], ...]] = {}
        self._holders: NodeCounts[str] = NodeCounts()
        self._sizes: dict[str, int] = {}
        self.scores: Cache[tuple[str, ...], Scores | None] = Cache(self._score)  # None where all nodes are alike

    def set_table(self, table: NodeTable) -> None:
        self._table, self._stale = table, True
        self._holders.set_table(table)
        self.scores.clear()

    def _score(self, images: tuple[str, ...]) -> Scores | None:
        if self._stale:
            self._catch_up()
        held = [image for image in images if image in self._sizes]
        if not held:
            return None
        total, largest = np.zeros(self._table.size), _LARGEST * len(images)
        for image in held:
            # An image counts by its share of the nodes, so that the one node that has it does not get every pod.
            share = len(self._holders.nodes(image)) / self._table.size
            total += (self._holders.arrays[image] > 0) * np.floor(self._sizes[image] * share)
        scores = np.floor(MAX_SCORE * (total.clip(_SMALLEST, largest) - _SMALLEST) / (largest - _SMALLEST))
        return scores if scores.min() < scores.max() else None

    def _catch_up(self) -> None:
        before, now = self._by_node, {node.name: node.images for node in self._table.nodes if node.images}
        for listed, other, change in ((before, now, -1), (now, before, 1)):
            for node, images in listed.items():
                if (same := other.get(node)) is not images and same != images:
                    self._count(node, images, change)
        self._by_node, self._stale = now, False

    def _count(self, node: str, images: tuple[tuple[str, int], ...], change: int) -> None:
        for name, size in images:
            self._holders.add(name, node, change)
            if name in self._holders:
                self._sizes.setdefault(name, size)
            else:
                del self._sizes[name]
