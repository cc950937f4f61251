"""The cheapest set of pods whose eviction makes one pod fit."""

from collections.abc import Hashable, Iterator, Sequence
from itertools import chain, combinations, islice

from msgspec import Struct

from numafit.cycle.cluster import Cluster
from numafit.cycle.seating import fit_here
from numafit.cycle.victims import Cost, Victims
from numafit.engine.cover import fewest_by_one
from numafit.engine.entry import NodeEntry
from numafit.engine.fit import NO_LEANING, ruled_out
from numafit.engine.outcome import Fit
from numafit.engine.profile import profile_of
from numafit.engine.search import fit_on
from numafit.model.pod import Pod
from numafit.model.refusal import Reason
from numafit.model.resources import PODS

CURABLE = frozenset(
    (Reason.HOST_PORT, Reason.POD_ANTI_AFFINITY, Reason.TOPOLOGY_SPREAD, Reason.VOLUME_LIMIT, Reason.VOLUME_CONFLICT)
)
_MOST_SUBSETS = 256  # of one node's pods: all of them, for up to 8
_MOST_RIVALS = 100  # unlike nodes that are still tried once one works, as in kube-scheduler


class Eviction(Struct, frozen=True):
    entry: NodeEntry
    victims: list[Pod]  # with those that were `already` going
    cost: Cost


def cheapest_eviction(cluster: Cluster, pod: Pod, rules: Victims, already: Sequence[Pod] = ()) -> Eviction | None:
    """`already` are out of the ledger, and count against budgets and gangs."""
    best: Eviction | None = None
    rivals, seen = 0, set()
    for bound, node in sorted(_candidates(cluster, pod, rules, already), key=lambda pair: pair[0]):
        if best and (bound > best.cost[:2] or rivals >= _MOST_RIVALS):
            break
        if (signature := node.signature()) not in seen:
            seen.add(signature)
            rivals += best is not None
            if (found := node.cheapest()) and (best is None or found.cost < best.cost):
                best = found
    return best


def _candidates(
    cluster: Cluster, pod: Pod, rules: Victims, already: Sequence[Pod]
) -> Iterator[tuple[tuple[float, int], "_Node"]]:
    """Each node where eviction might help, with the least that it could cost."""
    ignored = cluster.config.rules.ignored
    refusals = [each for each in cluster.ledger.constraints.refusals(pod) if each[0].reason not in ignored]
    top, count, *_ = rules.cost(already)
    for column, entry in enumerate(cluster.ledger.arrays.entries):
        pods = [resident.pod for resident in entry.residents.values() if rules.may_go(resident.pod)]
        reasons = {refusal.reason for refusal, nodes in refusals if nodes[column]} if pods else None
        if reasons is None or reasons - CURABLE or ruled_out(profile_of(entry.state), pod.request):
            continue
        if (fewest := _fewest_for_totals(entry, pod, pods)) is not None:
            staying = [other.priority or 0 for other in pods if not cluster.is_leaving(other)]
            bound = (max(top, min(staying)), count + max(1, fewest)) if len(staying) == len(pods) else (top, count)
            yield bound, _Node(cluster, pod, rules, already, entry, pods, constrained=bool(reasons))


def _fewest_for_totals(entry: NodeEntry, pod: Pod, others: Sequence[Pod]) -> int | None:
    """How many of the others must go for the node's totals alone; None if all are not enough."""
    allocatable, fewest = dict(entry.node.allocatable if entry.node else ()), 0
    for resource, amount in ((PODS, 1), *pod.request.total):
        if (short := amount + entry.requested.get(resource, 0) - allocatable.get(resource, 0)) > 0:
            sizes = [1 if resource == PODS else dict(other.request.total).get(resource, 0) for other in others]
            if (count := fewest_by_one(sizes, short)) is None:
                return None
            fewest = max(fewest, count)
    return fewest


class _Node(Struct):
    cluster: Cluster
    pod: Pod
    rules: Victims
    already: Sequence[Pod]
    entry: NodeEntry
    pods: list[Pod]
    constrained: bool  # an ordinary constraint refuses the node, which only the real ledger can judge

    def signature(self) -> Hashable:
        """Equal for nodes that must have the same answer."""
        if self.constrained or self.cluster.budgets or any(pod.group for pod in self.pods):
            return self.entry
        holdings = self.entry.holdings
        pods = ((self.rules.cost([pod]), pod.request, holdings.get(pod.uid)) for pod in self.pods)
        return int(self.cluster.ledger.arrays.twin[self.entry.column]), tuple(pods)

    def cheapest(self) -> Eviction | None:
        greedy = (self._priced(self._sparing(order)) for order in self._orders()) if self._fits(self.pods) else ()
        best = min(filter(None, greedy), key=lambda eviction: eviction.cost, default=None)
        # Sparing one by one can miss a cheaper set, and more evictions do not always help a kubelet's choice.
        cheapest_first = sorted(self.pods, key=self._cost_alone)
        sizes = range(1, len(self.pods) + 1 if best is None else min(len(self.pods), best.cost[1] + 1) + 1)
        if best is None and 1 << len(self.pods) > _MOST_SUBSETS and not self.cluster.budgets:
            return None
        subsets = islice(chain.from_iterable(combinations(cheapest_first, size) for size in sizes), _MOST_SUBSETS)
        for subset in subsets:
            found = self._priced(subset)
            if found and (best is None or found.cost < best.cost) and self._fits(subset):
                best = found
        return best

    def _orders(self) -> Iterator[list[Pod]]:
        """Orders in which to spare pods: the dearest first, and for each cell those outside it first."""
        dearest = sorted(self.pods, key=self._cost_alone, reverse=True)
        yield dearest
        holdings = self.entry.holdings
        cells = {pod.uid: holdings[pod.uid].cells if pod.uid in holdings else () for pod in self.pods}
        for cell in sorted(set(chain.from_iterable(cells.values()))):
            yield sorted(dearest, key=lambda pod: cell in cells[pod.uid] or not cells[pod.uid])

    def _sparing(self, order: Sequence[Pod]) -> list[Pod]:
        going = list(order)
        for pod in order:
            rest = [other for other in going if other is not pod]
            going = rest if self._fits(rest) else going
        return going

    def _cost_alone(self, pod: Pod) -> tuple[bool, Cost]:
        found = self._priced([pod])
        return found is None, found.cost if found else self.rules.cost([pod])

    def _priced(self, pods: Sequence[Pod]) -> Eviction | None:
        victims = self.rules.closure([*self.already, *pods])
        return None if victims is None else Eviction(self.entry, victims, self.rules.cost(victims))

    def _fits(self, going: Sequence[Pod]) -> bool:
        if _fewest_for_totals(self.entry, self.pod, going) is None:
            return False
        if not self.constrained:
            return isinstance(fit_on(self.entry.without(pod.uid for pod in going), self.pod), Fit)
        with self.cluster.ledger.trial():
            for pod in going:
                self.cluster.ledger.remove(pod.uid)
            return isinstance(fit_here(self.cluster, self.pod, self.entry, NO_LEANING), Fit)
