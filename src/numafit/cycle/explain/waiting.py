"""Why a pod has no node."""

from collections import Counter

from msgspec import Struct, structs

from numafit.cycle.cache.cluster import Cluster
from numafit.cycle.decisions import MAY_FIT, FitError
from numafit.cycle.explain.moves import moving_others, stuck_rollout
from numafit.cycle.explain.network import widening
from numafit.cycle.explain.queues import QueueStanding, queue_standing
from numafit.cycle.explain.remedies import Case, Change, Remedy, asking_less, asking_loosely, remedy
from numafit.cycle.explain.rules import lifting_rules
from numafit.cycle.explain.stock import Stock, cell_stocks, node_stock
from numafit.cycle.explain.verdicts import Refused, by_rule, closeness, refusals
from numafit.cycle.gangs.admission import Gang, admit
from numafit.cycle.gangs.min_member import MinMember
from numafit.cycle.network.choice import nearest_miss
from numafit.cycle.placement.attempt import Attempt, Strategy
from numafit.cycle.placement.gang import place_gang
from numafit.cycle.placement.state import CycleState
from numafit.engine.search.search import Choice
from numafit.model.pod import Pod
from numafit.model.refusal import Refusal


class Group(Struct, frozen=True):
    """The nodes that one rule refuses, the nearest miss first. The refusal and the stocks are that node's."""

    refusal: Refusal
    nodes: tuple[str, ...]
    stock: Stock
    cells: dict[int, Stock]


class Waiting(Struct, frozen=True):
    pod: Pod
    error: FitError | None = None
    fits: Choice | None = None  # where it could go now, if nothing refuses it
    judged: Pod | None = None  # the member of its gang that finds no node, if that is another
    groups: tuple[Group, ...] = ()
    remedies: tuple[Remedy, ...] = ()
    standing: QueueStanding | None = None

    @property
    def nearest(self) -> Group | None:
        measured = [group for group in self.groups if group.refusal.needed]
        return max(measured, key=lambda group: closeness(group.refusal), default=None)


def explain_waiting(cluster: Cluster, pod: Pod) -> Waiting:
    return structs.replace(_refused(cluster, pod), standing=queue_standing(cluster, pod))


def _refused(cluster: Cluster, pod: Pod) -> Waiting:
    gang, error = admit(cluster, pod)
    if error:
        return Waiting(pod, error)
    case, state = Case(cluster, cluster.config, pod, gang), CycleState(cluster, gang)
    with cluster.ledger.overlay():
        outcome = place_gang(state, diagnosed=True)
        if isinstance(outcome, list):
            return Waiting(pod, fits=case.choice_among(outcome))
        nearest = nearest_miss(CycleState(cluster, gang))
    if isinstance(nearest, FitError):
        return Waiting(pod, outcome, remedies=tuple(widening(case)))
    with cluster.ledger.overlay():
        attempt = Attempt(nearest, Strategy(()))
        judged = next((each for each in gang.members if not attempt.place(each)), pod)
        filters = nearest.filters(judged)
        answers = [] if cluster.quota.refusal(judged) or filters.problem else list(refusals(filters))
        groups = tuple(_group(cluster, refused) for refused in by_rule(answers, nearest.filters(judged)))
    case, outcome = structs.replace(case, pod=judged), outcome.adding(MAY_FIT) if state.budget.gave_up else outcome
    remedies = (
        *stuck_rollout(case),
        *asking_less(case),
        *asking_loosely(case),
        *lifting_rules(case, [group.refusal.reason for group in groups]),
        *widening(case),
        *_smaller_gang(case, len(attempt.assignments)),
        *moving_others(case),
    )
    return Waiting(pod, outcome, None, None if judged.uid == pod.uid else judged, groups, remedies)


def _smaller_gang(case: Case, placed: int) -> list[Remedy]:
    if not (case.gang.group and 0 < placed < len(case.gang.members)):
        return []
    if case.gang.group.peers or case.gang.group.key != case.pod.group_key:  # its minimum is not one PodGroup's
        return []
    tasks = Counter(pod.role for pod in case.cluster.counted_members(case.pod.group_key))
    group = structs.replace(case.gang.group, min_member=tasks.total() + placed)
    found = structs.replace(case, gang=Gang(case.gang.members, MinMember(group, tasks), group)).attempt(
        case.pod.request
    )
    text = f"Lower the minimum of its gang {group.name} to {group.min_member}"
    return [remedy(Change.GANG, text, found.choice)] if found else []


def _group(cluster: Cluster, refused: Refused) -> Group:
    first = refused.entries[0]
    names = tuple(entry.name for entry in refused.entries)
    return Group(refused.refusal, names, node_stock(first), cell_stocks(cluster.ledger.arrays, first))
