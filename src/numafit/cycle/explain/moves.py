"""Which pods would have to make way for a waiting one, and whether they are its own predecessors."""

from collections.abc import Iterator

from msgspec import structs

from numafit.cycle.defrag.search import SEARCH_STEPS, MoveSearch
from numafit.cycle.explain.remedies import Case, Change, Move, Remedy, remedy
from numafit.cycle.placement.state import CycleState
from numafit.cycle.preemption.plan import plan_preemption
from numafit.cycle.preemption.policy import EvictionPolicy
from numafit.engine.search.budget import Budget
from numafit.model.owners import workload_of
from numafit.model.pod import Phase, Pod


def moving_others(case: Case) -> Iterator[Remedy]:
    """The plan of `defrag`. Deleting the pods would not do, since their replacements often return to the same room."""
    if trial := MoveSearch(case.cluster, case.gang, Budget(SEARCH_STEPS)).best():
        moves = tuple(
            Move(it.key, it.source.node, it.target.node, it.source.cells, it.target.cells, it.how)
            for it in trial.plan.moves
        )
        names = ", ".join(it.name for it in trial.plan.moves[:4]) + f" and {len(moves) - 4} more" * (len(moves) > 4)
        text = f"Move {names}, by `numafit defrag {case.pod.key} --apply`"
        yield structs.replace(remedy(Change.MOVE, text, case.choice_among(trial.waiting or ())), moves=moves)


def stuck_rollout(case: Case) -> Iterator[Remedy]:
    """A rolling update ends an old replica only once a new one runs, and the new one needs an old one's room."""
    cluster, pod = case.cluster, case.pod
    kind, _, name = (workload := workload_of(pod)).partition("/")
    if kind != "Deployment":
        return
    older = {
        other.uid
        for other in cluster.pods.values()
        if other.namespace == pod.namespace and other.owner != pod.owner and not other.terminating
        if other.uid in cluster.ledger.node_of and workload_of(other) == workload
    }

    def policy() -> EvictionPolicy:
        among = EvictionPolicy(cluster, pod, lambda other: other.uid in older)
        among.hosts = {cluster.ledger.node_of[uid] for uid in older}
        return among

    if older and (plan := plan_preemption(CycleState(cluster, case.gang), policy)) and plan.victims:
        text = (
            f"It is the surge pod of a rolling update of Deployment {name}, whose old replicas hold the room that it "
            f"needs. Set maxSurge to 0 and maxUnavailable to at least {len(plan.victims)}, so that they end first"
        )
        yield remedy(Change.ROLLOUT, text, case.choice_among(plan.assignments))


def as_pending(pod: Pod) -> Pod:
    return structs.replace(pod, node="", placement=None, phase=Phase.PENDING, admitted=False, unreadable="")
