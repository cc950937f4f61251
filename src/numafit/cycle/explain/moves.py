"""Which pods would have to make way for a waiting one, and whether they are its own predecessors."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice, product

from msgspec import structs

from numafit.cycle.cache.cluster import Cluster
from numafit.cycle.explain.remedies import Case, Change, Move, Remedy, remedy
from numafit.cycle.explain.verdicts import closeness
from numafit.cycle.gangs.admission import Gang
from numafit.cycle.placement.gang import place_gang
from numafit.cycle.placement.state import Assignment, CycleState
from numafit.cycle.preemption.plan import PreemptionPlan, plan_preemption
from numafit.cycle.preemption.policy import EvictionPolicy, LowerPriority
from numafit.cycle.preemption.victim_search import fits_once_empty
from numafit.engine.nodes.node_info import NodeInfo
from numafit.engine.search.index.arrays import Bools
from numafit.model.pod import Phase, Pod
from numafit.model.refusal import Reason, Refusal

SET_LABEL = "leaderworkerset.sigs.k8s.io/name"  # a LeaderWorkerSet owns its pods through StatefulSets

_NODES_SEARCHED = 64  # the nearest misses, beside one for each member of a gang
_SETS_TRIED = 6
_NO_POD_CAUSES = frozenset((Reason.UNSCHEDULABLE, Reason.TAINT, Reason.NODE_AFFINITY, Reason.VOLUME, Reason.NO_DEVICES))
# A Job is not among them: it counts a deleted pod as failed, and may give up.
_REPLACING = ("Deployment/", "ReplicaSet/", "ReplicationController/", "StatefulSet/", "CloneSet/")
_HIGHEST_PRIORITY = 1_000_000_000  # that a user may define

Answers = list[tuple[NodeInfo, Refusal]]


def moving_others(case: Case, answers: Answers) -> Iterator[Remedy]:
    """Deleting pods if that is enough. Else with their nodes cordoned meanwhile, or else by preempting them."""
    tried: set[str] = set()
    fallbacks: list[Remedy] = []
    priorities: set[int] = set()
    for _ in range(_SETS_TRIED):
        if not (plan := _making_way(case, answers, lambda pod: _comes_back(pod) and pod.uid not in tried)):
            break
        if found := _by_deleting(case, plan.victims):
            yield found
            return
        if not fallbacks and (found := _by_cordoning(case, plan)):
            fallbacks.append(found)
        priorities.add(max(pod.priority or 0 for pod in plan.victims) + 1)
        tried.update(pod.uid for pod in plan.victims)
    yield from fallbacks or islice(filter(None, (_by_preempting(case, each) for each in sorted(priorities))), 1)


def stuck_rollout(case: Case, answers: Answers) -> Iterator[Remedy]:
    """A rolling update ends an old replica only once a new one runs, and the new one needs an old one's room."""
    pod = case.pod
    if not (name := deployment_of(pod.owner, pod.labels)):
        return

    def older(other: Pod) -> bool:
        sibling = other.namespace == pod.namespace and deployment_of(other.owner, other.labels) == name
        return sibling and other.owner != pod.owner and not other.terminating

    if plan := _making_way(case, answers, older):
        text = (
            f"It is the surge pod of a rolling update of Deployment {name}, whose old replicas hold the room that it "
            f"needs. Set maxSurge to 0 and maxUnavailable to at least {len(plan.victims)}, so that they end first"
        )
        yield remedy(Change.ROLLOUT, text, case.choice_among(plan.assignments))


def deployment_of(owner: str, labels: Mapping[str, str]) -> str:
    """A Deployment's ReplicaSets bear its name and a hash, which their pods have as a label."""
    suffix = f"-{labels.get('pod-template-hash')}"
    is_replica = owner.startswith("ReplicaSet/") and owner.endswith(suffix)
    return owner.removeprefix("ReplicaSet/").removesuffix(suffix) if is_replica else ""


def _comes_back(pod: Pod) -> bool:
    return pod.owner.startswith(_REPLACING) and pod.preemptable and not pod.terminating


def _making_way(case: Case, answers: Answers, may_go: Callable[[Pod], bool]) -> PreemptionPlan | None:
    ranked = sorted(answers, key=lambda answer: -closeness(answer[1]))
    movable = (
        entry
        for entry, refusal in ranked
        if refusal.reason not in _NO_POD_CAUSES and any(may_go(each.pod) for each in entry.pods.values())
        if fits_once_empty(case.cluster.ledger, entry, case.pod)
    )
    uids = {uid for entry in islice(movable, _NODES_SEARCHED + len(case.gang.members)) for uid in entry.pods}
    policy = partial(EvictionPolicy, case.cluster, case.pod, lambda pod: pod.uid in uids and may_go(pod))
    plan = plan_preemption(CycleState(case.cluster, case.gang), policy)
    return plan if plan and plan.victims else None


def _by_deleting(case: Case, victims: Sequence[Pod]) -> Remedy | None:
    """Nothing says whether the replacements or the waiting pod are decided first, so every order must work."""
    if _of_another_scheduler(case, victims) or not _played(case, victims, first=True):
        return None
    found = _in_any_order(case, victims)
    return found and structs.replace(found, text=f"Move {_names(victims)} by deleting {_them(victims)}")


def _by_cordoning(case: Case, plan: PreemptionPlan) -> Remedy | None:
    ledger, victims = case.cluster.ledger, plan.victims
    nodes = sorted(
        {each.choice.entry.name for each in plan.assignments} | {ledger.node_of[p.uid].name for p in victims}
    )
    others = ~ledger.constraints.table.named(nodes)
    found = _in_any_order(case, victims, others)
    text = (
        f"Move {_names(victims)}: cordon {', '.join(nodes)}, delete {_them(victims)}, "
        "and uncordon once each replacement has a node"
    )
    return found and structs.replace(found, text=text, cordon=tuple(nodes))


def _by_preempting(case: Case, priority: int) -> Remedy | None:
    """The room that a preemptor frees is kept for it, so no replacement can return there."""
    if not (
        case.config.rules.preempt and case.pod.may_preempt and (case.pod.priority or 0) < priority <= _HIGHEST_PRIORITY
    ):
        return None
    case = case.edited(lambda pod: structs.replace(pod, priority=priority))
    plan = plan_preemption(CycleState(case.cluster, case.gang), partial(LowerPriority, case.cluster, case.pod))
    if not (plan and plan.victims and all(map(_comes_back, plan.victims))) or _of_another_scheduler(case, plan.victims):
        return None
    found = _played(case, plan.victims, first=True)
    names, them = _names(plan.victims), _them(plan.victims)
    text = f"Move {names}: give the waiting pod a priority of {priority}, so that it preempts {them}"
    return found and structs.replace(found, text=text, priority=priority)


def _in_any_order(case: Case, victims: Sequence[Pod], within: Bools | None = None) -> Remedy | None:
    """With the replacements decided before the waiting pod. A ReplicaSet's come at once, so that outcome is given."""
    found = None
    for early, order in product((False, True), [victims[::-1], victims] if victims[1:] else [victims]):
        if not (found := _played(case, order, early=early, within=within)):
            return None
    return found


def _played(
    case: Case, victims: Sequence[Pod], *, first: bool = False, early: bool = False, within: Bools | None = None
) -> Remedy | None:
    """The outcome of deleting the victims, if everyone ends up with a node.

    The waiting pod is decided last, unless `first`. An `early` replacement is tried while its predecessor still runs.
    """
    cluster, ledger = case.cluster, case.cluster.ledger
    was = {pod.uid: (ledger.node_of[pod.uid].name, _cells(cluster, pod)) for pod in victims}

    def replace(pod: Pod) -> Assignment | None:
        successor = structs.replace(as_pending(pod), uid=f"{pod.uid} again")
        placed = place_gang(CycleState(cluster, Gang([successor]), within))
        return placed[0] if isinstance(placed, list) else None

    with ledger.overlay():
        successors = [replace(pod) if early else None for pod in victims]
        for pod in victims:
            ledger.remove(pod.uid)
        waiting = place_gang(CycleState(cluster, case.gang)) if first else None
        successors = [each or replace(pod) for pod, each in zip(victims, successors, strict=True)]
        waiting = waiting or place_gang(CycleState(cluster, case.gang))
    if not (isinstance(waiting, list) and all(successors)):
        return None
    moves = tuple(
        Move(pod.key, was[pod.uid][0], each.choice.entry.name, was[pod.uid][1], each.choice.fit.placement.cells)
        for pod, each in zip(victims, filter(None, successors), strict=True)
    )
    return structs.replace(remedy(Change.MOVE, "", case.choice_among(waiting)), moves=moves)


def _cells(cluster: Cluster, pod: Pod) -> tuple[int, ...]:
    holding = cluster.ledger.node_of[pod.uid].holdings.get(pod.uid)
    return holding.cells if holding else ()


def _of_another_scheduler(case: Case, victims: Sequence[Pod]) -> bool:
    """Then nobody knows where a replacement goes. A plan places the pods of every scheduler itself."""
    return any(pod.resource_version and pod.scheduler != case.pod.scheduler for pod in victims)


def _names(pods: Sequence[Pod]) -> str:
    return ", ".join(pod.name for pod in pods[:4]) + f" and {len(pods) - 4} more" * (len(pods) > 4)


def _them(pods: Sequence[Pod]) -> str:
    return "them" if pods[1:] else "it"


def as_pending(pod: Pod) -> Pod:
    return structs.replace(pod, node="", placement=None, phase=Phase.PENDING, admitted=False, unreadable="")
