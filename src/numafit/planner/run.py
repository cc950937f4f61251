"""One pass of the scheduling cycle and the controllers over a cluster, with a record of what came of each pod."""

import math
from collections.abc import Callable, Iterable
from itertools import count

from msgspec import structs

from numafit.cycle.cache.cluster import Cluster
from numafit.cycle.cycle import Cycle
from numafit.cycle.decisions import Bind, Decision, GaveUp, Preempt, Wait
from numafit.cycle.gangs.admission import Gang
from numafit.cycle.placement.bind_order import reserve
from numafit.cycle.placement.gang import place_gang
from numafit.cycle.placement.state import CycleState
from numafit.engine.nodes.published import as_it_stands
from numafit.model.outcomes import AffectedPod
from numafit.model.owners import Comeback, comeback, successor, workload_of
from numafit.model.pod import Pod
from numafit.model.refusal import Reason
from numafit.planner.plan import PlannedPod
from numafit.planner.quotas import QuotaRules, QuotaUse

_NOTES = {
    Comeback.RETRIED: "its job counts the loss of the pod before it as a failure, and may give up instead",
    Comeback.UNKNOWN: "numafit does not know its controller, and takes it to replace the pod",
}
_RETRIES_AT_FIRST, _RETRIES_PER_STEP = 1000.0, 0.25
_MOST_RETURNS = 8  # of one pod, so that queues that reclaim from each other come to an end


def heir_of(pod: Pod) -> Pod | None:
    """The pod that would take its place on another node."""
    if (fate := comeback(pod)) in (Comeback.NEVER, Comeback.WITH_NODE):
        return None
    notes = dict.fromkeys((*pod.notes, _NOTES[fate])) if fate in _NOTES else pod.notes
    return structs.replace(successor(pod), notes=tuple(notes))


def affected(pod: Pod, node: str, message: str) -> AffectedPod:
    return AffectedPod(pod.namespace, pod.name, node, message, workload_of(pod))


class PlanRun:
    """It changes the cluster and nothing else, so an overlay undoes it. A pod starts and ends at once."""

    def __init__(self, cluster: Cluster, quotas: QuotaRules, origins: dict[str, str], *, victims_return: bool) -> None:
        """`origins` has, by UID, the node of the pod that each pending one replaces."""
        self.cluster = cluster
        self.lost: list[AffectedPod] = []
        self.made: list[str] = []  # UIDs
        self.watchers: list[Callable[[Pod, int], None]] = []  # told when a pod takes a node (1) or leaves it (-1)
        self._rules, self._quotas = quotas, QuotaUse(quotas, cluster)
        self._cycle, self._turns, self._victims_return = Cycle(cluster, live=False), count(1), victims_return
        self._parked: list[str] = []  # waiting pods that are out of the queue
        self._retries = _RETRIES_AT_FIRST
        self._heirs: dict[str, str] = {}
        self._updates: dict[str, Pod] = {}
        self._results = {
            uid: PlannedPod(cluster.pods[uid], moved_from=origins.get(uid, "")) for uid in cluster.queue.pods
        }
        cluster.queue.retry(self._results)

    @property
    def planned(self) -> tuple[PlannedPod, ...]:
        homes = self.cluster.ledger.node_of
        return tuple(
            structs.replace(each, placement=as_it_stands(homes[uid], each.placement))
            if (each.placement.pool_cells or each.placement.terms.borrows) and uid in homes
            else each
            for uid, each in self._results.items()
        )

    @property
    def waiting(self) -> list[PlannedPod]:
        return [each for each in self._results.values() if not each.node]

    def latest(self, uid: str) -> str:
        """The pod itself, or the last that has taken its place."""
        while uid in self._heirs:
            uid = self._heirs[uid]
        return uid

    def node(self, pod: Pod) -> str:
        home = self.cluster.ledger.node_of.get(self.latest(pod.uid))
        return home.name if home else ""

    def create(self, pod: Pod, moved_from: str = "") -> None:
        self._add(self._quotas.admit(pod), moved_from)

    def create_first(self, pod: Pod) -> None:
        """It is placed before any pod that waits, if it fits."""
        self.create(pod)
        if pod.uid in self.cluster.queue.pods:
            placed = place_gang(CycleState(self.cluster, Gang([self.cluster.pods[pod.uid]])))
            for each in placed if isinstance(placed, list) else ():
                self._record(reserve(self.cluster, each))

    def end(self, pod: Pod, *, completed: bool = False) -> None:
        """A pod of this plan leaves no entry, unless it has `completed`."""
        uid = self.latest(pod.uid)
        if (entry := self._results.get(uid)) and completed:
            self._results[uid] = structs.replace(entry, completes=True)
        elif entry:
            del self._results[uid]
        if known := self.cluster.given.get(uid):
            self._gone(known, self.node(known))
            self.cluster.end(uid)

    def renew(self, updates: dict[str, Pod]) -> None:
        """By UID, what replaces a pod in place of its own like. It holds for those that have been lost already."""
        self._updates |= updates
        for entry in filter(None, map(self._results.get, updates)):
            if entry.moved_from:
                self.end(entry.pod)
                self.replace(entry.pod, entry.moved_from, "")

    def replace(self, pod: Pod, node: str, fate: str) -> None:
        """For a pod that has ended. `fate` says how, should nothing bring it back."""
        if update := self._updates.pop(pod.uid, None):
            self._heirs[pod.uid] = update.uid
            self.create(update, node)
        elif heir := heir_of(pod):
            self._heirs[pod.uid] = heir.uid
            self._rules.inherit(pod.uid, heir.uid)
            self._quotas.take_over(heir)
            self._add(heir, node)
        else:
            self.lost.append(affected(pod, node, fate))

    def settle(self, *, thorough: bool = True) -> None:
        """Decide every pod that can be decided now.

        A rollout of thousands of steps would try every waiting pod at each. Unless `thorough`, those sit some out.
        """
        waiting = len(self._parked) + len(self.cluster.queue.unschedulable)
        self._retries += _RETRIES_PER_STEP
        if thorough or waiting <= self._retries:
            self._retries -= 0 if thorough else waiting
            self._unpark()
        else:
            self._park(self.cluster.queue.unschedulable)
        self._decide()

    def _decide(self) -> None:
        self._quotas.retry()
        while self._cycle.next_due < math.inf:
            victims = [pair for decision in self._cycle.step(now=0, limit=1024) for pair in self._record(decision)]
            for victim, node, why in victims:
                self._gone(victim, node)
                if self._victims_return and victim.uid.count(" again") < _MOST_RETURNS:
                    self._bring_back(victim, node, why)
            self._quotas.retry()

    def settle_the_new(self) -> None:
        """The answers of the pods that wait stand, whatever room has appeared."""
        self._park(self.cluster.queue.unschedulable)
        self._decide()

    def finish(self) -> None:
        self._unpark()

    def _park(self, uids: Iterable[str]) -> None:
        for uid in list(uids):
            self.cluster.queue.remove(uid)
            self._parked.append(uid)

    def _unpark(self) -> None:
        parked, self._parked = self._parked, []
        for uid in parked:
            if uid in self.cluster.pods and uid not in self.cluster.ledger.node_of:
                self.cluster.queue.add(uid)

    def _add(self, pod: Pod, moved_from: str) -> None:
        self.cluster.apply(pod)
        self.made.append(pod.uid)
        if pod.uid in self.cluster.queue.pods:
            self._results[pod.uid] = PlannedPod(self.cluster.pods[pod.uid], moved_from=moved_from)

    def _gone(self, pod: Pod, node: str) -> None:
        self._quotas.release(pod)
        for watcher in self.watchers if node else ():
            watcher(pod, -1)

    def _bring_back(self, victim: Pod, node: str, why: str) -> None:
        if (entry := self._results.get(victim.uid)) is None:
            self.replace(victim, node, f"{why}, and no controller brings it back")
        elif heir_of(victim):
            del self._results[victim.uid]
            self.replace(victim, entry.moved_from, "")

    def _record(self, decision: Decision) -> list[tuple[Pod, str, str]]:
        """Returns its victims, each with its node and the cause."""
        pod, results, turn = decision.pod, self._results, next(self._turns)
        planned, victims = results[pod.uid], []
        if isinstance(decision, Bind):
            results[pod.uid] = PlannedPod(
                pod,
                decision.node,
                decision.placement,
                planned.preempts,
                None,
                "",
                turn,
                decision.pvcs,
                planned.moved_from,
            )
            for watcher in self.watchers:
                watcher(pod, 1)
        elif isinstance(decision, Wait):
            results[pod.uid] = _unplaced(pod, planned, decision.reason, decision.message, turn)
        elif isinstance(decision, GaveUp) and planned.node:
            placement = structs.replace(planned.placement, warnings=(*planned.placement.warnings, decision.message))
            results[pod.uid] = structs.replace(planned, placement=placement)
        elif isinstance(decision, Preempt):
            # A victim that this very plan placed never ran, so it is only left without a node.
            evicted = tuple(victim.key for victim in decision.victims if victim.uid not in results)
            results[pod.uid] = structs.replace(planned, preempts=evicted)
            why = "whose queue is below its share" if decision.reclaims else "which has a higher priority"
            for victim in decision.victims:
                entry, message = results.get(victim.uid), f"its room goes to {pod.key}, {why}"
                victims.append((victim, victim.node or (entry and entry.node) or decision.node, message))
                if entry:
                    results[victim.uid] = _unplaced(victim, entry, Reason.PREEMPTING, message, turn)
        return victims


def _unplaced(pod: Pod, before: PlannedPod, reason: Reason, message: str, turn: int) -> PlannedPod:
    return PlannedPod(pod, reason=reason, message=message, turn=turn, moved_from=before.moved_from)
