"""Puts pods into the ledger: one on its best node, or a gang whole."""

from collections.abc import Hashable, Iterator, Mapping, Sequence

from msgspec import Struct

from numafit.cycle.cache.cluster import Cluster
from numafit.cycle.gangs.min_member import MinMember
from numafit.cycle.placement.arrange import arrange, worth_arranging
from numafit.cycle.placement.domains import other_domains
from numafit.engine.fit.pin.fit import CellPreference
from numafit.engine.fit.result import Fit
from numafit.engine.nodes.node_info import NodeInfo
from numafit.engine.search.diagnosis import diagnose, message
from numafit.engine.search.search import Choice, Search, fit_on
from numafit.model.pod import Pod
from numafit.model.refusal import Reason, Refusal
from numafit.model.resources import PODS, Amounts

_FEW_MEMBERS = 16  # so few that their arrangements may be searched


class Assignment(Struct, frozen=True):
    pod: Pod
    choice: Choice


class FitError(Struct, frozen=True):
    reason: Reason
    message: str


UNDIAGNOSED = FitError(Reason.NO_NODES, "no node takes it")


def schedule_pod(
    cluster: Cluster, pod: Pod, *, any_order: bool = False, promised: Choice | None = None, diagnosed: bool = True
) -> Assignment | FitError:
    """Place the pod where it was `promised` if that has become possible, else on its best node.

    Unless `worded`, the nodes' reasons are not worked out, and the setback is `UNWORDED`.
    """
    if error := pre_filter(cluster, pod):
        return error
    if (
        promised
        and not (any_order and promised.entry.has_live_agent)
        and (seat := assume_again(cluster, pod, promised))
    ):
        return seat
    search = Search(cluster.ledger, cluster.config, pod, any_order=any_order)
    if choice := search.best():
        return assume(cluster, pod, choice)
    if not diagnosed:
        return UNDIAGNOSED
    diagnosis = diagnose(search)
    reason = diagnosis[0].refusal.reason if diagnosis else Reason.NO_NODES
    return FitError(reason, message(diagnosis, len(search.arrays.entries)))


def assume_again(cluster: Cluster, pod: Pod, earlier: Choice) -> Assignment | None:
    """Place the pod on the same node as in an earlier plan, and in the same cell if that can be."""
    position = earlier.fit.position
    fit = fit_here(cluster, pod, earlier.entry, CellPreference(() if position is None else (position,)))
    return assume(cluster, pod, Choice(earlier.entry, fit)) if isinstance(fit, Fit) else None


def assume(cluster: Cluster, pod: Pod, choice: Choice) -> Assignment:
    cluster.ledger.place(pod, choice.entry.name, choice.fit.placement)
    return Assignment(pod, choice)


def fit_here(cluster: Cluster, pod: Pod, entry: NodeInfo, preference: CellPreference) -> Fit | Refusal:
    """Every rule, for one node."""
    refusals = cluster.ledger.constraints.refusals(pod)
    if entry.node is None:
        return Refusal(Reason.NO_NODES, "no longer exists")
    for refusal, nodes in refusals:
        if nodes[entry.column] and refusal.reason not in cluster.config.rules.ignored:
            return refusal
    return entry.shortage(pod) or fit_on(entry, pod, preference)


def pre_filter(cluster: Cluster, pod: Pod) -> FitError | None:
    """What keeps the pod waiting whatever the nodes have free."""
    refusal = pod.problem or (_over_queue(cluster, pod) if pod.queue in cluster.queues else None)
    return FitError(refusal.reason, str(refusal)) if refusal else None


def schedule_gang(
    cluster: Cluster, members: Sequence[Pod], minimum: MinMember, promised: Mapping[str, Choice]
) -> list[Assignment] | FitError:
    """Seat just enough members to meet the quorum, or none."""
    error = None
    for order, places in _plans(cluster, members, minimum, promised):
        with cluster.ledger.trial() as trial:
            attempt = _Attempt(cluster, places)
            if minimum.gather(order, attempt.seat):
                trial.keep()
                return attempt.assignments
        error = error or attempt.error(minimum)
    assert error
    return error


def pod_signature(pod: Pod) -> Hashable:
    """Pods that are alike in this get the same answer from the same cluster."""
    labels = frozenset(pod.labels.items())
    return pod.request, pod.constraints, pod.namespace, labels, pod.problem, pod.queue, pod.priority, pod.may_preempt


class _Attempt:
    def __init__(self, cluster: Cluster, promised: Mapping[str, Choice]) -> None:
        self.assignments: list[Assignment] = []
        self._cluster, self._promised = cluster, promised
        self._refused: dict[Hashable, tuple[Pod, FitError]] = {}

    def seat(self, pod: Pod) -> bool:
        if self._refused and pod_signature(pod) in self._refused:
            return False
        result = schedule_pod(self._cluster, pod, promised=self._promised.get(pod.uid))
        if isinstance(result, FitError):
            self._refused[pod_signature(pod)] = pod, result
            return False
        self.assignments.append(result)
        return True

    def error(self, minimum: MinMember) -> FitError:
        pod, first = next(iter(self._refused.values()))
        needed = max(minimum.missing, minimum.missing_by_task.total())
        if needed == 1:
            return FitError(Reason.GANG, first.message)
        gang = f"That stops {pod.name}, and its gang {pod.group} needs {needed} more pods placed together."
        return FitError(Reason.GANG, f"{first.message.rstrip('.')}. {gang}")


def _plans(
    cluster: Cluster, members: Sequence[Pod], minimum: MinMember, promised: Mapping[str, Choice]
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
    for leader, choice in other_domains(cluster, members, minimum):
        yield members, {leader.uid: choice}
    if len(kinds) > 1 and len(members) <= _FEW_MEMBERS and worth_arranging(cluster, members, minimum):
        for first in kinds.values():
            yield sorted(hardest_first, key=lambda pod: pod is not first), {}
        if found := arrange(cluster, hardest_first, minimum, lambda pod: pre_filter(cluster, pod)):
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
