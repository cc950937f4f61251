"""Which pods would have to make way for a waiting one, and whether they are its own predecessors."""

from collections.abc import Callable, Iterator, Mapping
from itertools import islice

from msgspec import structs

from numafit.cycle.explain.remedies import Case, Change, Move, Remedy, remedy
from numafit.cycle.explain.verdicts import closeness
from numafit.cycle.placement.pod import assume, assume_again
from numafit.cycle.preemption.node_victims import fits_once_empty
from numafit.cycle.preemption.plan import plan_preemption
from numafit.cycle.preemption.policy import EvictionPolicy
from numafit.engine.nodes.node_info import NodeInfo
from numafit.engine.search.search import Search
from numafit.model.pod import Phase, Pod
from numafit.model.refusal import Reason, Refusal

_NODES_SEARCHED = 64  # the nearest misses, beside one for each member of a gang
_NO_POD_CAUSES = frozenset((Reason.UNSCHEDULABLE, Reason.TAINT, Reason.NODE_AFFINITY, Reason.VOLUME))

Answers = list[tuple[NodeInfo, Refusal]]


class _Among(EvictionPolicy):
    def __init__(self, case: Case, uids: set[str]) -> None:
        super().__init__(case.cluster, case.pod)
        self._uids = uids

    def may_go(self, pod: Pod) -> bool:
        return pod.uid in self._uids and super().may_go(pod)


def moving_others(case: Case, answers: Answers) -> Iterator[Remedy]:
    if found := _making_way(case, answers, lambda _: True):
        names = ", ".join(move.pod.partition("/")[2] for move in found.moves[:4])
        more = f" and {len(found.moves) - 4} more" if len(found.moves) > 4 else ""
        yield structs.replace(found, text=f"Move {names}{more}")


def stuck_rollout(case: Case, answers: Answers) -> Iterator[Remedy]:
    """A rolling update ends an old replica only once a new one runs, and the new one needs an old one's room."""
    pod = case.pod
    if not (name := deployment_of(pod.owner, pod.labels)):
        return

    def older(other: Pod) -> bool:
        sibling = other.namespace == pod.namespace and deployment_of(other.owner, other.labels) == name
        return sibling and other.owner != pod.owner and not other.terminating

    if found := _making_way(case, answers, older):
        text = (
            f"It is the surge pod of a rolling update of Deployment {name}, whose old replicas hold the room that it "
            f"needs. Set maxSurge to 0 and maxUnavailable to at least {len(found.moves)}, so that they end first"
        )
        yield structs.replace(found, change=Change.ROLLOUT, text=text, moves=())


def deployment_of(owner: str, labels: Mapping[str, str]) -> str:
    """A Deployment's ReplicaSets bear its name and a hash, which their pods have as a label."""
    suffix = f"-{labels.get('pod-template-hash')}"
    is_replica = owner.startswith("ReplicaSet/") and owner.endswith(suffix)
    return owner.removeprefix("ReplicaSet/").removesuffix(suffix) if is_replica else ""


def _making_way(case: Case, answers: Answers, may_go: Callable[[Pod], bool]) -> Remedy | None:
    cluster, ledger = case.cluster, case.cluster.ledger
    ranked = sorted(answers, key=lambda answer: -closeness(answer[1]))
    movable = (
        uids
        for entry, refusal in ranked
        if refusal.reason not in _NO_POD_CAUSES and fits_once_empty(entry, case.pod)
        if (uids := [uid for uid, resident in entry.pods.items() if may_go(resident.pod)])
    )
    rules = _Among(case, {uid for uids in islice(movable, _NODES_SEARCHED + len(case.members)) for uid in uids})
    room = plan_preemption(cluster, case.members, case.minimum, rules)
    if not (room and room.victims):
        return None
    node_of, moves = {pod.uid: ledger.node_of[pod.uid].name for pod in room.victims}, []
    with ledger.trial():
        for victim in room.victims:
            ledger.remove(victim.uid)
        for seat in room.assignments:
            assume_again(cluster, seat.pod, seat.choice)
        for victim in room.victims:
            anew = as_pending(victim)
            if choice := Search(ledger, cluster.config, anew).best():
                assume(cluster, anew, choice)
            moves.append(Move(victim.key, node_of[victim.uid], choice.entry.name if choice else None))
    return structs.replace(remedy(Change.MOVE, "", case.choice_among(room.assignments)), moves=tuple(moves))


def as_pending(pod: Pod) -> Pod:
    return structs.replace(pod, node="", placement=None, phase=Phase.PENDING, admitted=False)
