"""The cheapest set of pods whose eviction makes one pod fit."""

import math
from collections.abc import Hashable, Iterator, Sequence
from itertools import chain, combinations, islice

import numpy as np
from msgspec import Struct, structs

from numafit.cycle.cache.cluster import Cluster
from numafit.cycle.placement.pod import fit_here
from numafit.cycle.preemption.policy import Cost, EvictionPolicy
from numafit.engine.fit.fit import NO_PREFERENCE, fit
from numafit.engine.fit.result import Fit
from numafit.engine.nodes.node_info import NodeInfo
from numafit.engine.search.index.evictable import Gains, Shortfall, gains_of
from numafit.engine.search.search import fit_on
from numafit.model.pod import Pod
from numafit.model.refusal import Reason

_CURABLE = frozenset(
    (Reason.HOST_PORT, Reason.POD_ANTI_AFFINITY, Reason.TOPOLOGY_SPREAD, Reason.VOLUME_LIMIT, Reason.VOLUME_CONFLICT)
)
_MOST_SUBSETS = 256  # of one node's pods: all of them, for up to 8
_MOST_RIVALS = 100  # unlike nodes that are still tried once one works, as in kube-scheduler
_MOST_LONG_SHOTS = 8  # nodes where evicting everyone fails, and fewer are tried in case the kubelet then chooses better


class Eviction(Struct, frozen=True):
    entry: NodeInfo
    victims: list[Pod]  # with those that were `already` going
    cost: Cost


def cheapest_eviction(
    cluster: Cluster, pod: Pod, rules: EvictionPolicy, already: Sequence[Pod] = ()
) -> Eviction | None:
    """`already` are out of the ledger, and count against budgets and gangs."""
    best: Eviction | None = None
    rivals, long_shots, seen = 0, 0, set()
    if not cluster.ledger.arrays.entries:
        return None
    shortfall = Shortfall(cluster.ledger.arrays, pod.request)
    for bound, entry, constrained in _candidates(cluster, pod, rules, already, shortfall):
        if best and (bound >= best.cost or rivals >= _MOST_RIVALS):
            break
        if long_shots >= _MOST_LONG_SHOTS and not fits_once_empty(entry, pod):
            continue
        node = _NodeVictims(cluster, pod, rules, already, entry, shortfall.ways(entry.column), constrained=constrained)
        if not (node.pods and node.may_fit(node.pods)) or (signature := node.signature()) in seen:
            continue
        seen.add(signature)
        rivals += best is not None
        sure = node.fits(node.pods)
        long_shots += not sure
        if sure or long_shots <= _MOST_LONG_SHOTS:
            best = node.cheapest(best, sure=sure)
    return best


def fits_once_empty(entry: NodeInfo, pod: Pod) -> bool:
    """Keeps a search off nodes where it would try every set of pods in vain."""
    allocatable, state = dict(entry.node.allocatable if entry.node else ()), entry.state
    if any(allocatable.get(resource, 0) < amount for resource, amount in pod.request.total):
        return False
    empty = state and structs.replace(state.empty(state.machine), no_binding=state.no_binding)
    return isinstance(fit(empty, pod.request), Fit)


def _candidates(
    cluster: Cluster, pod: Pod, rules: EvictionPolicy, already: Sequence[Pod], shortfall: Shortfall
) -> Iterator[tuple[Cost, NodeInfo, bool]]:
    """Each node where eviction might help, by the least that it could cost, and whether a constraint refuses it."""
    ledger, arrays = cluster.ledger, cluster.ledger.arrays
    evictable = ledger.evictable(rules.highest)
    fewest, constrained = evictable.fewest(shortfall), np.zeros(len(arrays.entries), np.bool_)
    for refusal, nodes in ledger.constraints.refusals(pod):
        if refusal.reason not in cluster.config.rules.ignored:
            constrained |= nodes
            fewest = fewest if refusal.reason in _CURABLE else np.where(nodes, np.inf, fewest)
    leaving = evictable.terminating.copy()
    leaving[[home.column for uid in cluster.evicting if (home := ledger.node_of.get(uid)) and home.node]] = True

    (columns,) = np.isfinite(fewest).nonzero()
    count, lowest = np.maximum(fewest[columns], 1), evictable.lowest_priority[columns]
    top, spent, total, start = paid = rules.cost(already)
    least = np.maximum(top, lowest), spent + count, total + count * lowest
    bounds = np.array([*least, np.maximum(start, -evictable.latest_start[columns])])
    bounds[:, leaving[columns]] = np.array(paid)[:, None]  # a pod that is leaving anyway costs nothing
    for index in np.lexsort(bounds[::-1]):
        yield tuple(bounds[:, index].tolist()), arrays.entries[columns[index]], bool(constrained[columns[index]])


class _NodeVictims:
    def __init__(
        self,
        cluster: Cluster,
        pod: Pod,
        rules: EvictionPolicy,
        already: Sequence[Pod],
        entry: NodeInfo,
        ways: list[Gains],
        *,
        constrained: bool,
    ) -> None:
        """`constrained`: an ordinary constraint refuses the node, which only the real ledger can judge."""
        self._cluster, self._pod, self._rules, self._already = cluster, pod, rules, already
        self._entry, self._ways, self._constrained = entry, ways, constrained
        self.pods = [resident.pod for resident in entry.pods.values() if rules.may_go(resident.pod)]
        self._gains = {other.uid: gains_of(entry, other.uid) for other in self.pods}

    def signature(self) -> Hashable:
        """Equal for nodes that must have the same answer."""
        if self._constrained or self._cluster.budgets or any(pod.group for pod in self.pods):
            return self._entry
        holdings = self._entry.holdings
        pods = ((self._rules.cost([pod]), pod.request, holdings.get(pod.uid)) for pod in self.pods)
        return int(self._cluster.ledger.arrays.equivalence_class[self._entry.column]), tuple(pods)

    def cheapest(self, best: Eviction | None, *, sure: bool) -> Eviction | None:
        """This node's, if it is cheaper than `best`. `sure` says that evicting all of its `pods` works."""
        if sure and (best is None or self._subset_count(best) > _MOST_SUBSETS):
            greedy = (self._priced(self._sparing(order)) for order in self._orders())
            best = min(filter(None, (best, *greedy)), key=lambda eviction: eviction.cost, default=None)
        if best is None and 1 << len(self.pods) > _MOST_SUBSETS and not self._cluster.budgets:
            return None
        # Sparing one by one can miss a cheaper set, and more evictions do not always help a kubelet's choice.
        pods, most = self._worth_trying(best)
        pods.sort(key=self._cost_alone)
        for subset in islice(chain.from_iterable(combinations(pods, n + 1) for n in range(most)), _MOST_SUBSETS):
            found = self._priced(subset) if self.may_fit(subset) else None
            if found and (best is None or found.cost < best.cost) and self.fits(subset):
                best = found
        return best

    def may_fit(self, going: Sequence[Pod]) -> bool:
        gains = [self._gains[pod.uid] for pod in going]
        return any(all(sum([each[at] for each in gains]) >= short for at, short in way.items()) for way in self._ways)

    def fits(self, going: Sequence[Pod]) -> bool:
        if not self.may_fit(going):
            return False
        if not self._constrained:
            return isinstance(fit_on(self._entry.without(pod.uid for pod in going), self._pod), Fit)
        with self._cluster.ledger.trial():
            for pod in going:
                self._cluster.ledger.remove(pod.uid)
            return isinstance(fit_here(self._cluster, self._pod, self._entry, NO_PREFERENCE), Fit)

    def _worth_trying(self, best: Eviction | None) -> tuple[list[Pod], int]:
        """The pods that a set cheaper than `best` can have, and how many of them at most."""
        if best is None:
            return self.pods.copy(), len(self.pods)
        top, count, *_ = best.cost
        paid, spent, *_ = self._rules.cost(self._already)
        alone = [(pod, self._rules.cost([pod])[0]) for pod in self.pods]
        pods = [pod for pod, priority in alone if priority <= top]
        if paid < top and self.may_fit([pod for pod, priority in alone if priority < top]):
            return pods, len(pods)
        return pods, min(len(pods), count - spent + sum(map(self._cluster.is_leaving, pods)))

    def _subset_count(self, best: Eviction) -> int:
        pods, most = self._worth_trying(best)
        return sum(math.comb(len(pods), n + 1) for n in range(most))

    def _orders(self) -> Iterator[list[Pod]]:
        """Orders in which to spare pods: the dearest first, and for each cell those outside it first."""
        dearest = sorted(self.pods, key=self._cost_alone, reverse=True)
        yield dearest
        holdings = self._entry.holdings
        cells = {pod.uid: holdings[pod.uid].cells if pod.uid in holdings else () for pod in self.pods}
        for cell in sorted(set(chain.from_iterable(cells.values()))):
            yield sorted(dearest, key=lambda pod: cell in cells[pod.uid] or not cells[pod.uid])

    def _sparing(self, order: Sequence[Pod]) -> list[Pod]:
        going = list(order)
        for pod in order:
            rest = [other for other in going if other is not pod]
            going = rest if self.fits(rest) else going
        return going

    def _cost_alone(self, pod: Pod) -> tuple[bool, Cost]:
        found = self._priced([pod])
        return found is None, found.cost if found else self._rules.cost([pod])

    def _priced(self, pods: Sequence[Pod]) -> Eviction | None:
        victims = self._rules.with_gang_members([*self._already, *pods])
        return None if victims is None else Eviction(self._entry, victims, self._rules.cost(victims))
