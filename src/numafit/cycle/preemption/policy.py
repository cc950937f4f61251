"""Who may be evicted, whom an eviction drags along, and what it costs."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TypeAlias

from numafit.cycle.cache.cluster import Cluster
from numafit.cycle.gangs.min_member import MinMember
from numafit.model.batch import DisruptionBudget
from numafit.model.pod import Pod

Cost: TypeAlias = tuple[float, int, int, float]
"""The highest priority evicted, how many, the sum of their priorities, and how long the oldest has run."""


class EvictionPolicy:
    """The rules by which any pod makes way, as when asking whether a gang could ever fit."""

    def __init__(self, cluster: Cluster, preemptor: Pod) -> None:
        self.cluster, self.preemptor = cluster, preemptor
        self.highest: float = math.inf  # no pod of a higher priority may go

    def may_go(self, pod: Pod) -> bool:
        own_gang = pod.group and pod.group_key == self.preemptor.group_key
        return not own_gang and not pod.owner.startswith(("DaemonSet/", "Node/"))

    def with_gang_members(self, pods: Sequence[Pod]) -> list[Pod] | None:
        """All who go if these do; None if that is not allowed."""
        return list(pods)

    def cost(self, pods: Iterable[Pod]) -> Cost:
        """Pods that are already leaving cost nothing."""
        staying = [pod for pod in pods if not self.cluster.is_leaving(pod)]
        priorities = [pod.priority or 0 for pod in staying]
        started = min((pod.started or math.inf for pod in staying), default=math.inf)
        return max(priorities, default=-math.inf), len(staying), sum(priorities), -started


class LowerPriority(EvictionPolicy):
    """Preemption's rules: no disruption budget is overdrawn, and a gang keeps its minimum or goes whole."""

    def __init__(self, cluster: Cluster, preemptor: Pod) -> None:
        super().__init__(cluster, preemptor)
        present = (priority for priority, count in cluster.ledger.priorities.items() if count)
        self.highest = max((each for each in present if each < (preemptor.priority or 0)), default=-math.inf)
        self._standing: dict[str, list[Pod]] = {}
        self._allowed: dict[str, int] = {}
        self._budgets: dict[str, list[DisruptionBudget]] = {}

    def may_go(self, pod: Pod) -> bool:
        if (pod.priority or 0) >= (self.preemptor.priority or 0) or pod.owner.startswith("Node/"):
            return False
        if pod.group and pod.group_key not in self._standing:  # noted before a trial takes any member away
            self._standing[pod.group_key] = self.cluster.counted_members(pod.group_key)
        if pod.group and pod.group_key == self.preemptor.group_key:
            return False
        return self.cluster.is_leaving(pod) or (pod.preemptable and self._within_budgets([pod]))

    def with_gang_members(self, pods: Sequence[Pod]) -> list[Pod] | None:
        going = {pod.uid: pod for pod in pods}
        for key in dict.fromkeys(pod.group_key for pod in pods if pod.group and not self.cluster.is_leaving(pod)):
            group = self.cluster.groups.get(key) if self.cluster.config.rules.gangs else None
            rest = [member for member in self._standing[key] if member.uid not in going]
            if group and not MinMember(group, rest).met:
                running = [member for member in rest if not member.ended]
                if not all(map(self.may_go, running)):
                    return None
                going |= {member.uid: member for member in running}
        return list(going.values()) if self._within_budgets(going.values()) else None

    def budgets_of(self, pod: Pod) -> list[DisruptionBudget]:
        if pod.uid not in self._budgets:
            budgets = self.cluster.budgets.values()
            self._budgets[pod.uid] = [budget for budget in budgets if _covers(budget, pod)]
        return self._budgets[pod.uid]

    def _within_budgets(self, pods: Iterable[Pod]) -> bool:
        if not self.cluster.budgets:
            return True
        spent = Counter(
            budget.key for pod in pods if not self.cluster.is_leaving(pod) for budget in self.budgets_of(pod)
        )
        for key in spent.keys() - self._allowed.keys():
            self._allowed[key] = self._disruptions_allowed(self.cluster.budgets[key])
        return all(count <= self._allowed[key] for key, count in spent.items())

    def _disruptions_allowed(self, budget: DisruptionBudget) -> int:
        cluster = self.cluster
        if budget.allowed is not None:
            return budget.allowed - cluster.budgets_spent[budget.key]
        covered = [pod for pod in cluster.pods.values() if not pod.ended and _covers(budget, pod)]
        healthy = sum(bool(pod.node or pod.uid in cluster.assumed) and not cluster.is_leaving(pod) for pod in covered)
        # Evicted pods come back as replacements, so they still count as expected.
        expected = sum(not cluster.is_leaving(pod) for pod in covered) + cluster.budgets_spent[budget.key]
        if budget.max_unavailable is not None:
            return healthy - expected + _pods(budget.max_unavailable, expected)
        return healthy - _pods(budget.min_available or 0, expected)


def _covers(budget: DisruptionBudget, pod: Pod) -> bool:
    return budget.namespace == pod.namespace and budget.selector.matches(pod.labels)


def _pods(amount: int | float, expected: int) -> int:
    return amount if isinstance(amount, int) else math.ceil(round(amount * expected, 6))
