"""A greedy pass in which a member that finds no room evicts for it."""

import math
from collections.abc import Iterator, Sequence
from itertools import chain

from numafit.cycle.cache.quota import charge_of
from numafit.cycle.decisions import FitError
from numafit.cycle.placement.attempt import UNDIAGNOSED, Attempt, Strategy
from numafit.cycle.placement.state import Assignment, CycleState
from numafit.cycle.preemption.policy import EvictionPolicy
from numafit.cycle.preemption.victim_search import VictimSearch
from numafit.engine.search.index.arrays import Bools
from numafit.model.pod import Pod


class EvictingAttempt(Attempt):
    def __init__(self, state: CycleState, strategy: Strategy, policy: EvictionPolicy) -> None:
        super().__init__(state, strategy)
        self.policy, self.victims = policy, list[Pod]()
        self.evicts = policy
        self._paid = -math.inf
        self._searches: dict[int, VictimSearch] = {}  # by kind of member
        self._queue_pods: dict[tuple[str, str], Iterator[Pod]] = {}  # by queue and resource

    def evict(self, pods: Sequence[Pod]) -> None:
        """The policy must have priced them."""
        ledger, going = self.state.ledger, self.policy.evict(pods)
        for victim in going:
            for search in self._searches.values():
                search.evicted_from(ledger.node_of[victim.uid])
            ledger.remove(victim.uid)
        self.victims += going
        if (top := self.policy.cost(going)[0]) > self._paid:
            self._paid, self._searches = top, {}

    def evict_if_allowed(self, pod: Pod) -> bool:
        allowed = pod.uid in self.state.ledger.node_of and self.policy.may_go(pod) and self.policy.price([pod])
        if allowed:
            self.evict([pod])
        return bool(allowed)

    def _assign(self, pod: Pod, within: Bools | None) -> Assignment | FitError:
        """A member may evict and still fail. Those victims are spared again if the gang gets its minimum without it."""
        if not self._free_quota(pod):
            return UNDIAGNOSED
        result = super()._assign(pod, within)
        if isinstance(result, FitError) and (victims := self._search(pod, within).cheapest(pod, within)):
            self.evict(victims)
            return super()._assign(pod, within)  # an evicted gang also frees other nodes
        return result

    def _search(self, pod: Pod, within: Bools | None) -> VictimSearch:
        kind = self.state.kinds[pod.uid]
        search = (self._searches.get(kind) if within is None else None) or VictimSearch(
            self.state, self.policy, self._paid
        )
        if within is None and not pod.constraints.pod_terms:  # or else each member changes which nodes are of use
            self._searches[kind] = search
        return search

    def _free_quota(self, pod: Pod) -> bool:
        """Evict from the pod's queue, or from under the ancestor that is full, until there is room."""
        while refusal := self.state.cluster.quota.refusal(pod):
            if (key := (refusal.detail, refusal.resource)) not in self._queue_pods:
                self._queue_pods[key] = self._cheapest_first(*key)
            if not any(self.state.budget.spend() and self.evict_if_allowed(each) for each in self._queue_pods[key]):
                return False
        return True

    def _cheapest_first(self, queue: str, resource: str) -> Iterator[Pod]:
        state, policy, ranked = self.state, self.policy, []
        quota = state.cluster.quota
        below = [pods for name, pods in quota.pods.items() if queue in quota.tree.chain(name)]
        for uid, pod in chain.from_iterable(pods.items() for pods in below):
            amount = charge_of(pod).get(resource, 0)
            if amount and uid in state.ledger.node_of and policy.may_go(pod) and (cost := policy.price([pod])):
                ranked.append((cost[0], cost[1], -amount, cost[3], uid, pod))
        return (pod for *_, pod in sorted(ranked))
