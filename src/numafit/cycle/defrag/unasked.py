"""The action `defrag`: whom the scheduler orders moves for by itself."""

from numafit.cycle.cache.cluster import Cluster
from numafit.cycle.defrag.proposal import Relief, propose_moves
from numafit.cycle.defrag.search import MOST_MOVES
from numafit.model.pod import Pod
from numafit.model.refusal import Reason

_STEPS = 2000  # it searches again and again while pods wait


def overdue(cluster: Cluster) -> list[Pod]:
    """Those that have waited long enough, if the rate allows a move. One that preempts is about to have its room."""
    rules, disruptions = cluster.config.rules.defrag, cluster.disruptions
    if not rules.unasked or _allowance(cluster) <= 0 or disruptions.evicting:
        return []
    waiting = (
        cluster.pods[uid] for uid, wait in cluster.queue.unschedulable.items() if wait.reason is not Reason.PREEMPTING
    )
    return [pod for pod in waiting if not pod.problem and pod.created + rules.after <= cluster.moves.now]


def next_relief(cluster: Cluster) -> Relief | None:
    reliefs = propose_moves(
        cluster, overdue(cluster), min(MOST_MOVES, _allowance(cluster)), steps=_STEPS, first_only=True
    )
    return next((each for each in reliefs if each.plan.moves), None)


def _allowance(cluster: Cluster) -> int:
    return cluster.config.rules.defrag.moves_per_hour - cluster.moves.made_unasked()
