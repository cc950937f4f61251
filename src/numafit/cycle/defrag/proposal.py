"""The moves for some or all of a cluster's waiting pods, one gang after another."""

import math
from collections.abc import Hashable, Iterable

from msgspec import Struct

from numafit.cycle.cache.cluster import Cluster
from numafit.cycle.defrag.search import MOST_MOVES, SEARCH_STEPS, MoveSearch
from numafit.cycle.defrag.trial import Trial, try_moves
from numafit.cycle.gangs.admission import Gang, admit
from numafit.cycle.placement.gang import place_gang
from numafit.cycle.placement.state import CycleState
from numafit.engine.search.budget import Budget
from numafit.model.moves import MovePlan, MovePolicy
from numafit.model.pod import Pod, pod_signature

NO_WAY = "no moves that are allowed would make room for it"
_GAVE_UP = "the search gave up before it had tried every set of moves"
_LATER_STEPS = 1000  # for each gang, once the first ones have spent what one search may


class Relief(Struct, frozen=True):
    """For one gang. With no pods in the plan it stays waiting, and the message says why."""

    pods: tuple[Pod, ...]
    plan: MovePlan = MovePlan()
    message: str = ""


def propose_moves(
    cluster: Cluster,
    waiting: Iterable[Pod],
    most: int = MOST_MOVES,
    *,
    steps: float = SEARCH_STEPS,
    first_only: bool = False,
) -> list[Relief]:
    """Each plan builds on those before it, and has at most `most` moves. Pods that fit as it is are left out."""
    found, answered = list[Relief](), set[str]()
    refused: dict[Hashable, str] = {}
    with cluster.overlay():
        for pod in sorted(waiting, key=lambda pod: (-(pod.priority or 0), pod.created, cluster.queue.pods[pod.uid])):
            if pod.uid in answered or pod.uid in cluster.ledger.node_of:
                continue
            gang, error = admit(cluster, pod)
            key = gang.key if gang.group else pod_signature(pod)
            relief = Relief(tuple(gang.members) or (pod,), message=error.message if error else refused.get(key, ""))
            if not relief.message:
                left = max(steps, _LATER_STEPS)
                relief = _relieve(cluster, gang, budget := Budget(left), most)
                steps -= left - budget.left
            if not relief.plan.places:
                refused[key] = relief.message
                answered.update(each.uid for each in relief.pods)
            if relief.message or relief.plan.moves or any(each.plan.moves for each in found):
                found.append(relief)
            if first_only and relief.plan.moves:
                break
    return found


def _relieve(cluster: Cluster, gang: Gang, budget: Budget, most: int) -> Relief:
    for pod in gang.members:
        cluster.ledger.drop_nomination(pod.uid)
    if refusal := cluster.quota.refusal(gang.members[0]):
        return Relief(tuple(gang.members), message=str(refusal))
    if isinstance(placed := place_gang(CycleState(cluster, gang)), list):
        return Relief(tuple(each.pod for each in placed), Trial(placed, []).plan)
    if (trial := MoveSearch(cluster, gang, budget, most).best()) is None:
        return Relief(tuple(gang.members), message=_GAVE_UP if budget.gave_up else NO_WAY)
    plan, movers = trial.plan, [mover for mover, _ in trial.moved]
    for mover in movers:
        if mover.how is MovePolicy.EVICT:
            cluster.start_eviction(mover.pod, math.inf)
    try_moves(cluster, gang, movers, plan.destinations)
    pods = tuple(each.pod for each in trial.waiting or ())
    return Relief(pods, plan, f"{_GAVE_UP}, so fewer may be enough" * budget.gave_up)
