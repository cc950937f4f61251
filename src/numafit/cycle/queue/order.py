"""Which queue, which job and which pod goes first."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

from numafit.cycle.queue.active import Order

if TYPE_CHECKING:
    from numafit.cycle.cache.cluster import Cluster


class QueueOrder:
    def __init__(self, cluster: "Cluster") -> None:
        self._cluster = cluster

    def place_of(self, uid: str) -> tuple[str, str, Order]:
        pod, rules = self._cluster.pods[uid], self._cluster.config.rules
        order = -pod.rank_in_job * rules.priority_order, self._created(uid), self._cluster.queue.pods[uid]
        return pod.queue if rules.sharing else "", pod.group_key or uid, order

    def job_order(self, uid: str) -> Order:
        """A gang that was cut short goes first, since it holds room that it cannot use."""
        cluster = self._cluster
        pod, rules = cluster.pods[uid], cluster.config.rules
        group = cluster.groups.get(pod.group_key) if pod.group else None
        short = group is not None and (minimum := cluster.min_member(group)).started and not minimum.met
        share = cluster.quota.dominant_share(pod.group_key) if group and rules.drf else 0
        priority = (pod.priority or 0) * rules.priority_order
        return not short, -priority, share, self._created(uid), cluster.queue.pods[uid]

    def queue_order(self) -> Callable[[str], Order]:
        return self._cluster.quota.tree.rank

    def _created(self, uid: str) -> float:
        pod = self._cluster.pods[uid]
        group = self._cluster.groups.get(pod.group_key) if pod.group else None
        return min(pod.created or math.inf, (group and group.created) or math.inf)
