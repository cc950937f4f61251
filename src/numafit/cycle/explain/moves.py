"""Which pods would have to make way for a waiting one, and whether they are its own predecessors."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import islice

from msgspec import structs

from numafit.cycle.explain.remedies import Case, Change, Move, Remedy, remedy
from numafit.cycle.explain.verdicts import closeness
from numafit.cycle.gangs.admission import Gang
from numafit.cycle.placement.gang import place_gang
from numafit.cycle.placement.state import CycleState, assume
from numafit.cycle.preemption.plan import plan_preemption
from numafit.cycle.preemption.policy import EvictionPolicy
from numafit.cycle.preemption.victim_search import fits_once_empty
from numafit.engine.nodes.node_info import NodeInfo
from numafit.model.pod import Phase, Pod
from numafit.model.refusal import Reason, Refusal

_NODES_SEARCHED = 64  # the nearest misses, beside one for each member of a gang
_NO_POD_CAUSES = frozenset((Reason.UNSCHEDULABLE, Reason.TAINT, Reason.NODE_AFFINITY, Reason.VOLUME, Reason.NO_DEVICES))

Answers = list[tuple[NodeInfo, Refusal]]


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
        entry
        for entry, refusal in ranked
        if refusal.reason not in _NO_POD_CAUSES and fits_once_empty(ledger, entry, case.pod)
        if any(may_go(each.pod) for each in entry.pods.values())
    )
    uids = {uid for entry in islice(movable, _NODES_SEARCHED + len(case.gang.members)) for uid in entry.pods}
    policy = partial(EvictionPolicy, cluster, case.pod, lambda pod: pod.uid in uids and may_go(pod))
    plan = plan_preemption(CycleState(cluster, case.gang), policy)
    if not (plan and plan.victims):
        return None
    hosts, moves = {pod.uid: ledger.node_of[pod.uid].name for pod in plan.victims}, []
    with ledger.overlay():
        for victim in plan.victims:
            ledger.remove(victim.uid)
        for each in plan.assignments:
            assume(cluster, each.pod, each.choice)
        for victim in plan.victims:
            placed = place_gang(CycleState(cluster, Gang([as_pending(victim)])))
            to = placed[0].choice.entry.name if isinstance(placed, list) else None
            moves.append(Move(victim.key, hosts[victim.uid], to))
    return structs.replace(remedy(Change.MOVE, "", case.choice_among(plan.assignments)), moves=tuple(moves))


def as_pending(pod: Pod) -> Pod:
    return structs.replace(pod, node="", placement=None, phase=Phase.PENDING, admitted=False, unreadable="")
