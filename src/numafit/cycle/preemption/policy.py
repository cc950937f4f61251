"""Who may be evicted, whom an eviction drags along, and what it costs."""

import math
from collections import Counter
from collections.abc import Callable, Container, Iterable, Sequence
from typing import TypeAlias

from numafit.cycle.cache.cluster import Cluster
from numafit.cycle.gangs.min_member import MinMember
from numafit.engine.nodes.node_info import NodeInfo
from numafit.model.pod import GangRole, Pod

Cost: TypeAlias = tuple[float, float, float, float]
"""The highest priority evicted, how many, the sum of their priorities, and how long the oldest has run."""

FREE: Cost = -math.inf, 0, 0, -math.inf


class EvictionPolicy:
    """The rules by which any pod makes way, as when asking whether a gang could ever fit. It serves one attempt."""

    def __init__(self, cluster: Cluster, preemptor: Pod, among: Callable[[Pod], bool] = bool) -> None:
        self.cluster, self.preemptor, self._among = cluster, preemptor, among
        self.highest: float = math.inf  # no pod of a higher priority may go
        self.hosts: set[NodeInfo] | None = None  # the only nodes that have pods which may go
        self.whole: set[str] = set()  # the gangs that have been evicted whole
        self.denied = False  # some set of pods was refused although each of them may go

    def may_go(self, pod: Pod) -> bool:
        own_gang = pod.group and pod.group_key == self.preemptor.group_key
        return not own_gang and not pod.owner.startswith(("DaemonSet/", "Node/")) and self._among(pod)

    def price(self, pods: Sequence[Pod]) -> Cost | None:
        """With all who go if these do; None if that is not allowed."""
        return self.cost(pods)

    def broken_gangs(self, pods: Iterable[Pod]) -> list[str]:
        """Those that fall below their minimum without these pods, and so go whole."""
        return []

    def evict(self, pods: Sequence[Pod]) -> list[Pod]:
        """Count them as gone, and return them with all who must follow."""
        return list(pods)

    def cost(self, pods: Iterable[Pod]) -> Cost:
        """Pods that are already leaving cost nothing."""
        staying = (pod for pod in pods if not self.cluster.disruptions.is_leaving(pod))
        return _total((pod.priority or 0, 1, pod.priority or 0, -(pod.started or math.inf)) for pod in staying)


class GuardedPolicy(EvictionPolicy):
    """In every real eviction, no disruption budget is overdrawn, and a gang keeps its minimum or goes whole."""

    def __init__(self, cluster: Cluster, preemptor: Pod) -> None:
        super().__init__(cluster, preemptor)
        self._allowed: dict[str, int] = {}  # what is left of each budget
        self._tasks: dict[str, Counter[GangRole]] = {}  # and of each gang
        self._whole_prices: dict[str, tuple[Cost, Counter[str]] | None] = {}

    def wants(self, pod: Pod) -> bool:
        raise NotImplementedError

    def may_go(self, pod: Pod) -> bool:
        disruptions = self.cluster.disruptions
        if not self.wants(pod) or pod.owner.startswith("Node/") or pod.uid in disruptions.refused:
            return False
        if pod.group and pod.group_key == self.preemptor.group_key:
            return False
        within = not disruptions.budgets or self._within_budgets(self._charges([pod]))
        return disruptions.is_leaving(pod) or (pod.preemptable and within)

    def price(self, pods: Sequence[Pod]) -> Cost | None:
        if not (self.cluster.disruptions.budgets or any(pod.group for pod in pods)):
            return self.cost(pods)
        broken = self.broken_gangs(pods)
        others = [pod for pod in pods if pod.group_key not in broken]
        parts = [(self.cost(others), self._charges(others)), *filter(None, map(self._price_of_whole, broken))]
        if len(parts) > len(broken) and self._within_budgets(sum((charges for _, charges in parts), Counter())):
            return _total(cost for cost, _ in parts)
        self.denied = True
        return None

    def evict(self, pods: Sequence[Pod]) -> list[Pod]:
        going = self.with_gangs(pods)
        self.whole.update(self.broken_gangs(pods))
        for key, tasks in self._by_gang(going).items():
            self._tasks[key] = self._tasks[key] - tasks
            self._whole_prices.pop(key, None)
        for key, count in self._charges(going).items():
            self._allowed[key] -= count
        return going

    def with_gangs(self, pods: Sequence[Pod]) -> list[Pod]:
        gangs = map(self._running, self.broken_gangs(pods))
        return list({pod.uid: pod for each in (pods, *gangs) for pod in each}.values())

    def _by_gang(self, pods: Iterable[Pod]) -> dict[str, Counter[GangRole]]:
        cluster, tasks = self.cluster, dict[str, Counter[GangRole]]()
        for pod in pods if cluster.config.rules.gangs else ():
            if pod.group_key in cluster.groups and not cluster.disruptions.is_leaving(pod):
                tasks.setdefault(pod.group_key, Counter())[pod.role] += 1
        return tasks

    def broken_gangs(self, pods: Iterable[Pod]) -> list[str]:
        groups, going = self.cluster.groups, self._by_gang(pods)
        for key in going.keys() - self._tasks.keys():
            self._tasks[key] = Counter(pod.role for pod in self.cluster.counted_members(key))
        return [key for key, tasks in going.items() if not MinMember(groups[key], self._tasks[key] - tasks).met]

    def _running(self, key: str) -> list[Pod]:
        return [pod for pod in self.cluster.counted_members(key) if not pod.ended]

    def _price_of_whole(self, key: str) -> tuple[Cost, Counter[str]] | None:
        if key not in self._whole_prices:
            pods = self._running(key)
            self._whole_prices[key] = (self.cost(pods), self._charges(pods)) if all(map(self.may_go, pods)) else None
        return self._whole_prices[key]

    def _charges(self, pods: Iterable[Pod]) -> Counter[str]:
        disruptions = self.cluster.disruptions
        return Counter(key for pod in pods if not disruptions.is_leaving(pod) for key in disruptions.covering(pod))

    def _within_budgets(self, charges: Counter[str]) -> bool:
        for key in charges.keys() - self._allowed.keys():
            self._allowed[key] = self.cluster.disruptions.allowed(key)
        return all(count <= self._allowed[key] for key, count in charges.items())


class LowerPriority(GuardedPolicy):
    """Preemption. Where queues share the cluster it stays inside the preemptor's own."""

    def __init__(self, cluster: Cluster, preemptor: Pod) -> None:
        super().__init__(cluster, preemptor)
        ledger, self._inside = cluster.ledger, cluster.config.rules.shared
        present = (priority for priority, count in ledger.priorities.items() if count)
        self.highest = max((each for each in present if each < (preemptor.priority or 0)), default=-math.inf)
        if self._inside and preemptor.queue and self.highest > -math.inf:
            lower = filter(self.wants, cluster.quota.pods[preemptor.queue].values())
            self.hosts = {ledger.node_of[pod.uid] for pod in lower if pod.uid in ledger.node_of}
            self.highest = self.highest if self.hosts else -math.inf

    def wants(self, pod: Pod) -> bool:
        return (pod.priority or 0) <= self.highest and (not self._inside or pod.queue == self.preemptor.queue)


def units_of(pods: Iterable[Pod], whole: Container[str]) -> list[list[Pod]]:
    """The pods that go or stay together, given the gangs that go `whole`."""
    units: dict[str, list[Pod]] = {}
    for pod in pods:
        units.setdefault(pod.group_key if pod.group_key in whole else pod.uid, []).append(pod)
    return list(units.values())


def _total(costs: Iterable[Cost]) -> Cost:
    total = FREE
    for top, count, priorities, age in costs:
        total = max(top, total[0]), count + total[1], priorities + total[2], max(age, total[3])
    return total
