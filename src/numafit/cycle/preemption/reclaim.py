"""Volcano's `reclaim`: a queue that is within its share takes room back from those that are over theirs."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence

from numafit.cycle.cache.cluster import Cluster
from numafit.cycle.cache.quota import charge_of
from numafit.cycle.preemption.policy import Cost, GuardedPolicy, units_of
from numafit.model.pod import Pod
from numafit.model.resources import PODS

_CRITICAL = 2_000_000_000  # the priority of system-cluster-critical


def may_reclaim(cluster: Cluster, members: Sequence[Pod]) -> bool:
    """Whether their queue deserves them: it must name one of their resources, and have room in all that it names."""
    tree, queue = cluster.quota.tree, members[0].queue
    deserved, asked = tree.deserved.get(queue, {}), _charges(members)
    named = [name for name in asked if name in deserved and name != PODS]
    within = all(tree.used(queue, name) + asked[name] <= deserved[name] for name in named)
    return bool(named) and within and all(pod.queue == queue for pod in members)


class Reclaim(GuardedPolicy):
    """The reclaimer stays within its share, so what it takes is never taken back."""

    def __init__(self, cluster: Cluster, preemptor: Pod) -> None:
        super().__init__(cluster, preemptor)
        self._tree, sharing = cluster.quota.tree, cluster.config.rules.sharing
        self._levels = sharing.levels if sharing else 0
        self._nested = bool(sharing and sharing.nested)
        self._own = self._tree.chain(preemptor.queue)
        self._gone: dict[str, Counter[str]] = {}  # by queue: what it is charged for but does not keep running
        ledger, is_leaving = cluster.ledger, cluster.disruptions.is_leaving
        self._over = {name for name, pods in cluster.quota.pods.items() if pods and self._may_lose(name)}
        pods = [pod for name in self._over for pod in cluster.quota.pods[name].values()]
        self._count_gone(pod for pod in pods if pod.uid not in ledger.node_of or is_leaving(pod))
        self.hosts = {ledger.node_of[pod.uid] for pod in pods if pod.uid in ledger.node_of}
        self.highest = math.inf if self.hosts else -math.inf

    def wants(self, pod: Pod) -> bool:
        if self.cluster.disruptions.is_leaving(pod):
            return True
        critical = (
            pod.namespace == "kube-system" or (pod.priority or 0) >= _CRITICAL or pod.owner.startswith("DaemonSet/")
        )
        return pod.queue in self._over and not critical

    def price(self, pods: Sequence[Pod]) -> Cost | None:
        if (cost := super().price(pods)) is None:
            return None
        broken, taken = self.broken_gangs(pods), dict[str, Counter[str]]()
        staying = (pod for pod in self.with_gangs(pods) if not self.cluster.disruptions.is_leaving(pod))
        units = [(unit[0].queue, _charges(unit)) for unit in units_of(staying, broken)]
        # The largest goes last, since only the last may take its queue below its share.
        for queue, charge in sorted(units, key=lambda unit: self._size(unit[1])):
            if not self._gives(queue, charge, taken):
                self.denied = True
                return None
        return cost

    def evict(self, pods: Sequence[Pod]) -> list[Pod]:
        going = super().evict(pods)
        # The ledger is about to take them out of their queues' use.
        self._count_gone(filter(self.cluster.disruptions.is_leaving, going), -1)
        return going

    def _may_lose(self, name: str) -> bool:
        deserved, asked = self._tree.deserved.get(name, {}), charge_of(self.preemptor).keys() - {PODS}
        over = any(self._tree.used(name, resource) > deserved.get(resource, 0) for resource in asked)
        return over and name not in self._own and self._tree.queues[name].reclaimable

    def _gives(self, queue: str, charge: Counter[str], taken: dict[str, Counter[str]]) -> bool:
        chain = [name for name in self._tree.chain(queue) if name not in self._own]
        for level, name in enumerate(chain if self._nested else chain[:1]):
            lost = self._gone.get(name, Counter()) + taken.setdefault(name, Counter())
            kept = {resource: self._tree.used(name, resource) - lost[resource] for resource in charge}
            deserved = self._tree.deserved.get(name, {})
            named = [resource for resource in charge if resource in deserved and resource != PODS]
            # What a queue has no share of at all it only borrows.
            wanted = [resource for resource in named if resource in charge_of(self.preemptor)]
            if level <= self._levels and named and not any(kept[resource] > deserved[resource] for resource in wanted):
                return False
            if any(
                key in charge and kept[key] - charge[key] < least for key, least in self._tree.queues[name].guarantee
            ):
                return False
            taken[name] += charge
        return True

    def _size(self, charge: Counter[str]) -> float:
        return max(amount / self._tree.total.get(name, math.inf) for name, amount in charge.items())

    def _count_gone(self, pods: Iterable[Pod], sign: int = 1) -> None:
        for pod in pods:
            for name in self._tree.chain(pod.queue) if pod.queue in self._over else ():
                self._gone.setdefault(name, Counter()).update({key: sign * n for key, n in charge_of(pod).items()})


def _charges(pods: Iterable[Pod]) -> Counter[str]:
    total: Counter[str] = Counter()
    for pod in pods:
        total.update(charge_of(pod))
    return total
