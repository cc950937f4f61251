"""What each queue and each job uses, against its limits and its share. Room that is kept for a pod counts as used."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache

from numafit.cycle.cache.queue_tree import QueueTree
from numafit.cycle.cache.shares import ByQueue
from numafit.engine.constraints.node_counts import bump
from numafit.engine.plugins.rules import Sharing
from numafit.model.batch import ROOT_QUEUE, Queue
from numafit.model.pod import Pod
from numafit.model.refusal import Reason, Refusal
from numafit.model.resources import PODS, Amounts

_OVER_CAPABILITY = "needs {need}, and the capability of queue {detail} has {available} left"
_OVER_CEILING = "needs {need}, and the guarantees of other queues leave queue {detail} {available} more"
_OVER_SHARE = "needs {need}, and the share of queue {detail} has {available} left while other queues ask for theirs"


class Quota:
    def __init__(self, total: Callable[[], dict[str, int]]) -> None:
        self.queues: dict[str, Queue] = {}
        self.by_namespace: dict[str, str] = {}  # the queue of the pods there that name none
        self.pods: defaultdict[str, dict[str, Pod]] = defaultdict(dict)  # by queue and UID, placed or nominated
        self.demand: ByQueue = {}  # of each queue's own pods, running or waiting
        self.jobs: ByQueue = {}  # use by PodGroup
        self.sharing: Sharing | None = None
        self._read_total = total
        self._own: ByQueue = {}
        self._sharers: dict[tuple[str, str, str], int] = {}  # how many pods of a queue or job have one claim
        self._uncapped: frozenset[str] = frozenset()
        self.outdate()

    def outdate(self) -> None:
        """Call when the queues, the nodes or the configuration have changed. All that is dropped here is derived."""
        self._tree: QueueTree | None = None

    def set_queue(self, name: str, queue: Queue | None) -> bool:
        if changed := self.queues.get(name) != queue:
            self.queues = {key: each for key, each in (self.queues | {name: queue}).items() if each}
            self.by_namespace = {ns: key for key in sorted(self.queues)[::-1] for ns in self.queues[key].namespaces}
            self.outdate()
        return changed

    def count(self, pod: Pod, sign: int) -> None:
        """Only the ledger calls it."""
        if pod.group:
            self._add("job", self.jobs, pod.group_key, pod, sign)
        if pod.queue:
            charge = self._add("use", self._own, pod.queue, pod, sign)
            self.pods[pod.queue][pod.uid] = pod
            if sign < 0:
                del self.pods[pod.queue][pod.uid]
            if self._tree and pod.queue in self._tree.queues:
                self._tree.count(pod.queue, charge, sign)
            else:
                self.outdate()

    def count_demand(self, pod: Pod, sign: int) -> None:
        if pod.queue and not (pod.ended or (pod.problem and not pod.node)):
            self._add("demand", self.demand, pod.queue, pod, sign)
            if self._tree and pod.queue in self._tree.queues:
                self._tree.outdate_shares()
            else:
                self.outdate()

    @property
    def tree(self) -> QueueTree:
        if self._tree is None:
            named = {name: Queue(name) for name in (ROOT_QUEUE, *self.demand, *self._own)}
            named |= {queue.parent: Queue(queue.parent) for queue in self.queues.values() if queue.parent}
            self._tree = QueueTree(named | self.queues, self._own, self.demand, self._read_total(), self.sharing)
        return self._tree

    def refusal(self, pod: Pod) -> Refusal | None:
        """If it has a resource, its `detail` names the queue that is full."""
        if not pod.queue:
            return None
        tree, asked = self.tree, self._charge("use", pod.queue, pod)
        for name in tree.chain(pod.queue):
            if not (queue := tree.queues.get(name) or Queue(name)).open:
                return Refusal(Reason.QUEUE, "queue {detail} is closed; open it, or use another", detail=name)
            for resource, most in tree.limits.get(name, {}).items():
                if asked.get(resource, 0) > max(0, left := most - tree.used(name, resource)):
                    text = _OVER_CAPABILITY if (resource, most) in queue.capability else _OVER_CEILING
                    return Refusal(Reason.QUEUE, text, resource, asked[resource], left, name)
        for resource, most in tree.deserved.get(pod.queue, {}).items() if self.sharing and self.sharing.caps else ():
            left = most - self._own.get(pod.queue, {}).get(resource, 0)
            # With no rival, the share is only cut by the cluster's size, and the nodes' own refusals say more.
            if asked.get(resource, 0) > max(0, left) and resource not in self._uncapped and most < tree.total[resource]:
                return Refusal(Reason.QUEUE, _OVER_SHARE, resource, asked[resource], left, pod.queue)
        return None

    def idle(self, pod: Pod) -> frozenset[str]:
        """The resources of which its queue asks for more than its share, while no queue uses any."""
        capped = pod.queue and self.sharing and self.sharing.caps
        shares = self.tree.deserved.get(pod.queue, {}) if capped else {}
        contended = (name for name in shares if shares[name] < self.demand.get(pod.queue, {}).get(name, 0))
        return frozenset(name for name in contended if not self.tree.used(ROOT_QUEUE, name))

    @contextmanager
    def uncapped(self, resources: frozenset[str]) -> Iterator[None]:
        self._uncapped = resources
        try:
            yield
        finally:
            self._uncapped = frozenset()

    def dominant_share(self, group_key: str) -> float:
        total = self.tree.total
        return max(
            (amount / total[name] for name, amount in self.jobs.get(group_key, {}).items() if name in total), default=0
        )

    def _add(self, account: str, table: ByQueue, key: str, pod: Pod, sign: int) -> Mapping[str, int]:
        """A shared claim is charged with the first of its pods to come, and given back with the last to go."""
        charge = self._charge(account, key, pod)
        if pod.claimed:
            for claim in {claim for claim, _ in pod.claimed if claim}:
                bump(self._sharers, (account, key, claim), sign)
            charge = charge if sign > 0 else self._charge(account, key, pod)
        amounts = table.setdefault(key, {})
        for resource, amount in charge.items():
            bump(amounts, resource, sign * amount)
        if not amounts:
            del table[key]
        return charge

    def _charge(self, account: str, key: str, pod: Pod) -> Mapping[str, int]:
        unpaid = pod.claimed and tuple(each for each in pod.claimed if (account, key, each[0]) not in self._sharers)
        return _charge(pod.request.total, unpaid)


def charge_of(pod: Pod) -> Mapping[str, int]:
    return _charge(pod.request.total, pod.claimed)


@lru_cache(maxsize=4096)
def _charge(total: Amounts, claimed: tuple[tuple[str, Amounts], ...]) -> Mapping[str, int]:
    return dict(sum((Counter(dict(each)) for _, each in claimed), Counter({PODS: 1, **dict(total)})))
