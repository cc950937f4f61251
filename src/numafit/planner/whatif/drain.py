"""`kubectl drain --ignore-daemonsets --force`: each pod is evicted as soon as its disruption budget allows."""

import math
from collections import deque
from collections.abc import Sequence

from numafit.cycle.cache.cluster import Cluster
from numafit.model.batch import DisruptionBudget
from numafit.model.constraints import PodSelector
from numafit.model.outcomes import NodeChange, Removal
from numafit.model.owners import Comeback, comeback, workload_of
from numafit.model.pod import Phase, Pod
from numafit.planner.run import PlanRun, affected


def status_offsets(cluster: Cluster) -> dict[str, int]:
    """How far each budget's status is from what the pods show, since the files do not say which of them are ready."""
    return {
        key: budget.allowed - max(0, _room(cluster, budget, {}))
        for key, budget in cluster.disruptions.budgets.items()
        if budget.allowed is not None
    }


class Drain:
    def __init__(
        self, run: PlanRun, nodes: Sequence[str], offsets: dict[str, int], scales: dict[tuple[str, str], int]
    ) -> None:
        """`scales` has the count of each workload whose pods do not show it, by namespace and "Kind/name"."""
        self._run, self._nodes, self._offsets, self._scales = run, nodes, offsets, scales
        self._disruptions = run.cluster.disruptions
        self._room: dict[str, int] = {}  # by budget; below 0 where it lacks pods
        self._queues: dict[tuple[str, ...], deque[tuple[Pod, str]]] = {}  # by the budgets that cover the pods
        for node in nodes:
            for uid in run.cluster.ledger.entries[node].pods:
                if comeback(pod := run.cluster.given[uid]) is not Comeback.WITH_NODE:
                    budgets = () if pod.terminating or _starting(pod) else sorted(self._disruptions.covering(pod))
                    self._queues.setdefault(tuple(budgets), deque()).append((pod, node))
        run.watchers.append(self._count)

    def step(self) -> bool:
        """Says whether it has evicted a pod."""
        evicted = []
        for budgets, pods in self._queues.items():
            while pods and not budgets[1:] and (not budgets or self._allowed(budgets[0]) > 0):
                pod, node = pods.popleft()
                if pod.uid in self._run.cluster.pods:
                    self._run.end(pod)
                    evicted.append((pod, node))
        for pod, node in evicted:
            if outlives(pod):
                self._run.replace(pod, node, "no controller brings it back, so `kubectl drain` needs --force")
        return bool(evicted)

    def outcome(self) -> list[NodeChange]:
        blocked: dict[str, list[tuple[Pod, str]]] = {node: [] for node in self._nodes}
        for budgets, pods in self._queues.items():
            for pod, node in pods:
                blocked[node] += [(pod, self._why(budgets))] * (pod.uid in self._run.cluster.pods)
        return [
            NodeChange(node, Removal.DRAIN, not pods, tuple(affected(pod, node, why) for pod, why in pods))
            for node, pods in blocked.items()
        ]

    def _why(self, budgets: tuple[str, ...]) -> str:
        names = " and ".join(self._disruptions.budgets[key].name for key in budgets[:2])
        if budgets[1:]:
            return f"the API server evicts no pod that two disruption budgets cover, as {names} do"
        cluster = self._run.cluster
        pods = _covered(cluster, self._disruptions.budgets[budgets[0]])
        waiting = next((pod for pod in pods if pod.uid not in cluster.ledger.node_of), None)
        return f"PodDisruptionBudget {names} allows no eviction" + (f" while {waiting.name} waits" if waiting else "")

    def _allowed(self, key: str) -> int:
        if key not in self._room:
            room = _room(self._run.cluster, self._disruptions.budgets[key], self._scales)
            self._room[key] = room + self._offsets.get(key, 0)
        return self._room[key]

    def _count(self, pod: Pod, sign: int) -> None:
        for key in self._disruptions.covering(pod) if self._room and not (pod.terminating or _starting(pod)) else ():
            if key in self._room:
                self._room[key] += sign


def outlives(pod: Pod) -> bool:
    """Whether its end is news. A pod that is being deleted has been replaced already, unless its name is needed."""
    return not pod.terminating or pod.owner.startswith("StatefulSet/")


def _starting(pod: Pod) -> bool:
    """A budget neither counts nor protects it. A typed pod has no phase, and is taken to run."""
    return pod.phase is Phase.PENDING and bool(pod.created > 0 and pod.node)


def _covered(cluster: Cluster, budget: DisruptionBudget) -> list[Pod]:
    selector, labelled = PodSelector(budget.selector, frozenset([budget.namespace])), cluster.disruptions.labelled
    pods = (pod for pod, _ in labelled.candidates(selector))
    return [pod for pod in pods if labelled.matches(selector, pod) and not (pod.ended or pod.terminating)]


def _room(cluster: Cluster, budget: DisruptionBudget, scales: dict[tuple[str, str], int]) -> int:
    """As the disruption controller counts: the healthy pods, less those that must stay."""
    pods = _covered(cluster, budget)
    healthy = sum(pod.uid in cluster.ledger.node_of and not _starting(pod) for pod in pods)
    owners = [(pod.namespace, workload_of(pod)) for pod in pods]
    expected = sum(owner not in scales for owner in owners) + sum(scales.get(owner, 0) for owner in set(owners))
    if budget.max_unavailable is not None:
        return healthy - max(0, expected - _pods(budget.max_unavailable, expected))
    return healthy - _pods(budget.min_available or 0, expected)


def _pods(amount: int | float, expected: int) -> int:
    return amount if isinstance(amount, int) else math.ceil(round(amount * expected, 6))
