"""Why a pod has no node."""

from msgspec import Struct, structs

from numafit.cycle.cache.cluster import Cluster
from numafit.cycle.explain.moves import moving_others, stuck_rollout
from numafit.cycle.explain.remedies import Case, Change, Remedy, asking_less, asking_loosely, lifting_rules, remedy
from numafit.cycle.explain.stock import Stock, cell_stocks, node_stock
from numafit.cycle.explain.verdicts import Refused, by_rule, closeness, refusals
from numafit.cycle.gangs.min_member import ALONE, MinMember
from numafit.cycle.gangs.timeouts import not_ready
from numafit.cycle.placement.pod import Assignment, FitError, pre_filter, schedule_gang, schedule_pod
from numafit.engine.search.search import Choice
from numafit.model.pod import Pod
from numafit.model.refusal import Reason, Refusal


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

    @property
    def nearest(self) -> Group | None:
        measured = [group for group in self.groups if group.refusal.needed]
        return max(measured, key=lambda group: closeness(group.refusal), default=None)


def explain_waiting(cluster: Cluster, pod: Pod) -> Waiting:
    case = _case(cluster, pod)
    if isinstance(case, FitError):
        return Waiting(pod, case)
    with cluster.ledger.trial():
        outcome = (
            schedule_gang(cluster, case.members, case.minimum, {})
            if case.members != [pod]
            else schedule_pod(cluster, pod)
        )
    if not isinstance(outcome, FitError):
        return Waiting(pod, fits=outcome.choice if isinstance(outcome, Assignment) else case.choice_among(outcome))
    with cluster.ledger.trial():
        seated, judged = _seat_until_refused(case)
        answers = [] if pre_filter(cluster, judged) else list(refusals(cluster, judged))
        groups = tuple(_group(cluster, refused) for refused in by_rule(answers))
    case = structs.replace(case, pod=judged)
    remedies = (
        *stuck_rollout(case, answers),
        *asking_less(case),
        *asking_loosely(case),
        *lifting_rules(case, [group.refusal.reason for group in groups]),
        *_smaller_gang(case, seated),
        *moving_others(case, answers),
    )
    return Waiting(pod, outcome, None, None if judged is pod else judged, groups, remedies)


def _case(cluster: Cluster, pod: Pod) -> Case | FitError:
    """A setback is what no node could cure."""
    if pod.problem:
        return FitError(pod.problem.reason, str(pod.problem))
    alone = Case(cluster, pod, [pod], MinMember(ALONE))
    if not (pod.group and cluster.config.rules.gangs):
        return alone
    if (group := cluster.groups.get(pod.group_key)) is None:
        return FitError(Reason.GANG, f"its PodGroup {pod.group} does not exist; create it")
    if group.unsupported:
        return FitError(Reason.UNSUPPORTED, f"numafit does not support the {group.unsupported} of its PodGroup")
    if (minimum := MinMember(group, cluster.counted_members(group.key))).met:
        return alone
    members = [each for each in cluster.members(group.key) if each.uid in cluster.queue.pods and not each.problem]
    members.sort(key=lambda each: -(each.priority or 0))
    return not_ready(cluster, group, members, minimum) or Case(cluster, pod, members, minimum)


def _seat_until_refused(case: Case) -> tuple[int, Pod]:
    """How many members are seated, and the one that is not."""
    for seated, member in enumerate(case.members if len(case.members) > 1 else ()):
        if isinstance(schedule_pod(case.cluster, member), FitError):
            return seated, member
    return 0, case.pod


def _smaller_gang(case: Case, seated: int) -> list[Remedy]:
    if not seated:
        return []
    cluster, key = case.cluster, case.pod.group_key
    counted_members = cluster.counted_members(key)
    group = structs.replace(cluster.groups[key], min_member=len(counted_members) + seated)
    seat = structs.replace(case, minimum=MinMember(group, counted_members)).attempt(case.pod.request)
    text = f"Lower the minimum of its gang {group.name} to {group.min_member}"
    return [remedy(Change.GANG, text, seat.choice)] if seat else []


def _group(cluster: Cluster, refused: Refused) -> Group:
    first = refused.entries[0]
    names = tuple(entry.name for entry in refused.entries)
    return Group(refused.refusal, names, node_stock(first), cell_stocks(cluster.ledger.arrays, first))
