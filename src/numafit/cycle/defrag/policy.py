"""Which pods may be moved, how, and at what cost."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from numafit.cycle.cache.cluster import Cluster
from numafit.cycle.preemption.policy import FREE, Cost, GuardedPolicy
from numafit.cycle.repins import can_repin
from numafit.model.moves import MovePolicy
from numafit.model.owners import move_policy
from numafit.model.placement import Mode
from numafit.model.pod import GangRole, Pod
from numafit.model.resources import CPU

_EVICTION = 2**33  # more than any difference of priorities
_A_MILLICORE = 1e-5  # so that size decides among pods of one priority


class Movable(GuardedPolicy):
    """Fewer moves cost less; then fewer evictions, lower priorities and smaller pods. No gang is broken."""

    def __init__(self, cluster: Cluster, waiting: Pod, among: Callable[[Pod], bool] = bool) -> None:
        super().__init__(cluster, waiting)
        self._among = among
        self._settled_before = cluster.moves.now - cluster.config.rules.defrag.cooldown

    def may_go(self, pod: Pod) -> bool:
        if not self.wants(pod):
            return False
        return (pod.move is MovePolicy.REPIN or super().may_go(pod)) and self._among(pod)

    def wants(self, pod: Pod) -> bool:
        """All rules but those of budgets and gangs, which may hold again in a moment."""
        cluster, how = self.cluster, move_policy(pod)
        if how is MovePolicy.NEVER or (pod.moved and pod.moved > self._settled_before):
            return False
        if pod.uid not in cluster.pods or pod.uid in cluster.queue.pods or cluster.disruptions.is_leaving(pod):
            return False
        if how is MovePolicy.REPIN:
            return self._can_repin(pod)
        # The Eviction API refuses a pod that has several budgets.
        one_budget = not cluster.disruptions.budgets or len(cluster.disruptions.covering(pod)) < 2
        return pod.preemptable and one_budget and self._places_replacement(pod)

    def price(self, pods: Sequence[Pod]) -> Cost | None:
        if self.broken_gangs(pods):
            self.denied = True
            return None
        return super().price(pods)

    def cost(self, pods: Iterable[Pod]) -> Cost:
        prices = [
            _EVICTION * (pod.move is not MovePolicy.REPIN)
            + (pod.priority or 0)
            + _A_MILLICORE * dict(pod.request.total).get(CPU, 0)
            for pod in pods
        ]
        return (math.inf, len(prices), sum(prices), 0) if prices else FREE

    def _by_gang(self, pods: Iterable[Pod]) -> dict[str, Counter[GangRole]]:
        return super()._by_gang(_evicted(pods))

    def _charges(self, pods: Iterable[Pod]) -> Counter[str]:
        return super()._charges(_evicted(pods))

    def _can_repin(self, pod: Pod) -> bool:
        entry = self.cluster.ledger.node_of.get(pod.uid)
        placement = entry and entry.pods[pod.uid].placement
        if not (entry and placement and placement.mode is Mode.PIN and pod.request.alignment.bind and can_repin(entry)):
            return False
        changing = placement.unsettled or pod.uid in self.cluster.repinning or pod.request.pending
        return not (changing or placement.foreign or pod.claims or placement.claims)

    def _places_replacement(self, pod: Pod) -> bool:
        """Another scheduler would not heed the room that is kept. A plan places the pods that were never stored."""
        return not pod.resource_version or pod.scheduler in (
            self.cluster.names or (self.preemptor.scheduler, "numafit")
        )


def _evicted(pods: Iterable[Pod]) -> list[Pod]:
    return [pod for pod in pods if pod.move is not MovePolicy.REPIN]
