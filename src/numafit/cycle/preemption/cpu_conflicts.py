"""Evicts a pod whose exclusive CPUs the agent keeps refusing because another pod has them."""

import math
from collections.abc import Iterator

from numafit.cycle.cache.cluster import Cluster
from numafit.model.pod import Pod

PATIENCE = 60.0  # seconds; long enough for a force-deleted incumbent to stop


class Conflicts:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._due: dict[str, float] = {}

    @property
    def next_due(self) -> float:
        return min(self._due.values(), default=math.inf)

    def evictions(self, now: float) -> Iterator[tuple[Pod, str]]:
        cluster, due, self._due = self._cluster, self._due, {}
        for node in sorted(cluster.conflicted):
            entry = cluster.ledger.entries.get(node)
            if not (entry and entry.report and entry.report.conflicts):
                cluster.conflicted.remove(node)
                continue
            # A report speaks only for the pods of its own node.
            for conflict in entry.report.conflicts if entry.has_live_agent else ():
                placed = entry.pods.get(conflict.uid)
                if not (conflict.incumbent and placed) or cluster.disruptions.is_leaving(placed.pod):
                    continue
                if now >= (deadline := due.get(conflict.uid, now + PATIENCE)):
                    yield placed.pod, f"its CPUs on {node} belong to another pod: {conflict.message}"
                else:
                    self._due[conflict.uid] = deadline
