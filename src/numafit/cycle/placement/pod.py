"""Puts pods into the ledger: one on its best node, or a gang whole."""

from collections.abc import Hashable, Iterator, Mapping, Sequence

from msgspec import Struct

from numafit.cycle.cache.cluster import Cluster
from numafit.cycle.gangs.min_member import Quorum
from numafit.cycle.placement.arrange import arrange, worth_arranging
from numafit.cycle.placement.domains import other_domains
from numafit.engine.fit.pin.fit import Leaning
from numafit.engine.fit.result import Fit
from numafit.engine.nodes.node_info import NodeEntry
from numafit.engine.search.diagnosis import message, tally
from numafit.engine.search.search import Choice, Search, fit_on
from numafit.model.pod import Pod
from numafit.model.refusal import Reason, Refusal
from numafit.model.resources import PODS, Amounts

_FEW_MEMBERS = 16  # so few that their arrangements may be searched


class Seat(Struct, frozen=True):
    pod: Pod
    choice: Choice


class Setback(Struct, frozen=True):
    reason: Reason
    message: str


UNWORDED = Setback(Reason.NO_NODES, "no node takes it")


def seat_pod(
    cluster: Cluster, pod: Pod, *, any_order: bool = False, promised: Choice | None = None, worded: bool = True
) -> Seat | Setback:
    """Place the pod where it was `promised` if that has become possible, else on its best node.

    Unless `worded`, the nodes' reasons are not worked out, and the setback is `UNWORDED`.
    """
    if setback := obstacle(cluster, pod):
        return setback
    if promised and not (any_order and promised.entry.has_live_agent) and (seat := reseat(cluster, pod, promised)):
        return seat
    search = Search(cluster.ledger, cluster.config, pod, any_order=any_order)
    if choice := search.best():
        return take(cluster, pod, choice)
    if not worded:
        return UNWORDED
    tallies = tally(search)
    reason = tallies[0].refusal.reason if tallies else Reason.NO_NODES
    return Setback(reason, message(tallies, len(search.arrays.entries)))


def reseat(cluster: Cluster, pod: Pod, earlier: Choice) -> Seat | None:
    """Place the pod on the same node as in an earlier plan, and in the same cell if that can be."""
    position = earlier.fit.position
    fit = fit_here(cluster, pod, earlier.entry, Leaning(() if position is None else (position,)))
    return take(cluster, pod, Choice(earlier.entry, fit)) if isinstance(fit, Fit) else None


def take(cluster: Cluster, pod: Pod, choice: Choice) -> Seat:
    cluster.ledger.place(pod, choice.entry.name, choice.fit.placement)
    return Seat(pod, choice)


def fit_here(cluster: Cluster, pod: Pod, entry: NodeEntry, leaning: Leaning) -> Fit | Refusal:
    """Every rule, for one node."""
    refusals = cluster.ledger.constraints.refusals(pod)
    if entry.node is None:
        return Refusal(Reason.NO_NODES, "no longer exists")
    for refusal, nodes in refusals:
        if nodes[entry.column] and refusal.reason not in cluster.config.rules.ignored:
            return refusal
    return entry.shortage(pod) or fit_on(entry, pod, leaning)


def obstacle(cluster: Cluster, pod: Pod) -> Setback | None:
    """What keeps the pod waiting whatever the nodes have free."""
    refusal = pod.problem or (_over_queue(cluster, pod) if pod.queue in cluster.queues else None)
    return Setback(refusal.reason, str(refusal)) if refusal else None


def seat_gang(
    cluster: Cluster, members: Sequence[Pod], quorum: Quorum, promised: Mapping[str, Choice]
) -> list[Seat] | Setback:
    """Seat just enough members to meet the quorum, or none."""
    setback = None
    for order, places in _plans(cluster, members, quorum, promised):
        with cluster.ledger.trial() as trial:
            attempt = _Attempt(cluster, places)
            if quorum.gather(order, attempt.seat):
                trial.keep()
                return attempt.seats
        setback = setback or attempt.setback(quorum)
    assert setback
    return setback


def likeness(pod: Pod) -> Hashable:
    """Pods that are alike in this get the same answer from the same cluster."""
    labels = frozenset(pod.labels.items())
    return pod.request, pod.constraints, pod.namespace, labels, pod.problem, pod.queue, pod.priority, pod.may_preempt


class _Attempt:
    def __init__(self, cluster: Cluster, promised: Mapping[str, Choice]) -> None:
        self.seats: list[Seat] = []
        self._cluster, self._promised = cluster, promised
        self._refused: dict[Hashable, tuple[Pod, Setback]] = {}

    def seat(self, pod: Pod) -> bool:
        if self._refused and likeness(pod) in self._refused:
            return False
        result = seat_pod(self._cluster, pod, promised=self._promised.get(pod.uid))
        if isinstance(result, Setback):
            self._refused[likeness(pod)] = pod, result
            return False
        self.seats.append(result)
        return True

    def setback(self, quorum: Quorum) -> Setback:
        pod, first = next(iter(self._refused.values()))
        needed = max(quorum.missing, quorum.missing_by_task.total())
        if needed == 1:
            return Setback(Reason.GANG, first.message)
        gang = f"That stops {pod.name}, and its gang {pod.group} needs {needed} more pods placed together."
        return Setback(Reason.GANG, f"{first.message.rstrip('.')}. {gang}")


def _plans(
    cluster: Cluster, members: Sequence[Pod], quorum: Quorum, promised: Mapping[str, Choice]
) -> Iterator[tuple[Sequence[Pod], Mapping[str, Choice]]]:
    """Orders in which to place the members greedily, each with the places that some must take. The cheapest first."""
    if promised:
        turn = {uid: index for index, uid in enumerate(promised)}
        yield sorted(members, key=lambda pod: turn.get(pod.uid, len(turn))), promised
    yield members, {}
    kinds = {(pod.request, pod.constraints): pod for pod in members}
    hardest_first = sorted(members, key=difficulty, reverse=True)
    if len(kinds) > 1:
        yield from ((order, {}) for order in (hardest_first, hardest_first[::-1]))
    for leader, choice in other_domains(cluster, members, quorum):
        yield members, {leader.uid: choice}
    if len(kinds) > 1 and len(members) <= _FEW_MEMBERS and worth_arranging(cluster, members, quorum):
        for first in kinds.values():
            yield sorted(hardest_first, key=lambda pod: pod is not first), {}
        if found := arrange(cluster, hardest_first, quorum, lambda pod: obstacle(cluster, pod)):
            yield [pod for pod, _ in found], {pod.uid: choice for pod, choice in found}


def difficulty(pod: Pod) -> tuple[int, bool, Amounts]:
    request = pod.request
    return len(request.total), request.alignment.strict, request.total


def _over_queue(cluster: Cluster, pod: Pod) -> Refusal | None:
    queue = cluster.queues[pod.queue]
    if not queue.open:
        return Refusal(Reason.QUEUE, "queue {detail} is closed; open it, or use another", detail=queue.name)
    asked, used = {PODS: 1, **dict(pod.request.total)}, cluster.ledger.queue_use[queue.name]
    for resource, capability in queue.capability:
        if asked.get(resource, 0) > max(0, capability - used[resource]):
            text = "needs {need}, and the capability of queue {detail} has {available} left"
            return Refusal(Reason.QUEUE, text, resource, asked[resource], capability - used[resource], queue.name)
    return None
