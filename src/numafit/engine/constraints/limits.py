"""How many volumes of each CSI driver a node has, against its limit."""

from collections.abc import Iterable, Iterator

import numpy as np

from numafit.engine.constraints.catalog import store
from numafit.engine.constraints.node_counts import NodeCounts
from numafit.engine.constraints.table import FilterMask, NodeTable
from numafit.model.constraints import VolumeId
from numafit.model.refusal import Reason, Refusal
from numafit.model.storage import CsiNode


class VolumeLimits:
    def __init__(self) -> None:
        self._table = NodeTable(())
        self._nodes: dict[str, CsiNode] = {}
        self._ceilings: NodeCounts[str] = NodeCounts()  # by driver: the limit plus 1, since 0 means that there is none
        self._mounted: NodeCounts[VolumeId] = NodeCounts()  # by pods
        self._held: NodeCounts[VolumeId] = NodeCounts()  # by pods or attachments
        self._totals: NodeCounts[str] = NodeCounts()  # distinct held volumes, by driver

    def set_table(self, table: NodeTable) -> None:
        self._table = table
        self._ceilings.set_table(table)
        self._totals.set_table(table)

    def set_node(self, node: CsiNode, present: bool) -> None:
        old = store(self._nodes, node.name, node, present)
        for sign, limits in ((-1, old.limits if old else {}), (1, node.limits if present else {})):
            for driver, limit in limits.items():
                self._ceilings.add(driver, node.name, sign * (limit + 1))

    def mount(self, volume: VolumeId, node: str, change: int) -> None:
        self._mounted.add(volume, node, change)
        self.attach(volume, node, change)

    def attach(self, volume: VolumeId, node: str, change: int) -> None:
        if self._held.add(volume, node, change) in (0, change):
            self._totals.add(volume.driver, node, 1 if change > 0 else -1)

    def refusals(self, volumes: Iterable[VolumeId]) -> Iterator[FilterMask]:
        by_driver: dict[str, set[VolumeId]] = {}
        for volume in volumes:
            if volume.driver in self._ceilings:
                by_driver.setdefault(volume.driver, set()).add(volume)
        for driver, wanted in by_driver.items():
            new = np.full(self._table.size, len(wanted), np.int32)
            for volume in wanted:
                # As in kube-scheduler, a volume that is attached but used by no pod there still counts as new.
                new -= self._table.named(self._mounted.nodes(volume))
            ceiling = self._ceilings.arrays[driver]
            over = (ceiling > 0) & (new > 0) & (self._totals.arrays[driver] + new >= ceiling)
            yield Refusal(Reason.VOLUME_LIMIT, "would exceed the max volume count of {resource}", driver), over
