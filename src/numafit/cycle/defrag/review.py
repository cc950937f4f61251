"""Whether an order still holds when its turn comes."""

from msgspec import Struct

from numafit.cycle.cache.cluster import Cluster
from numafit.cycle.defrag.policy import Movable
from numafit.cycle.defrag.proposal import propose_moves
from numafit.cycle.defrag.trial import Mover, try_moves
from numafit.cycle.gangs.admission import admit
from numafit.cycle.placement.gang import place_gang
from numafit.cycle.placement.state import CycleState
from numafit.model.moves import MoveOrder, MovePlan, OrderPhase
from numafit.model.owners import move_policy
from numafit.model.pod import Pod


class Ruling(Struct, frozen=True):
    """An order's next status."""

    phase: OrderPhase
    message: str = ""
    plan: MovePlan = MovePlan()


def review(cluster: Cluster, order: MoveOrder) -> Ruling:
    """A stale order is planned again, with no more moves than were ordered."""
    pod = cluster.pods.get(order.pod_uid)
    if pod is None or pod.terminating:
        return Ruling(OrderPhase.DROPPED, f"{order.pod_key} is gone")
    if pod.uid in cluster.ledger.node_of or pod.node:
        return Ruling(OrderPhase.DONE, f"{order.pod_key} has a node already, so nothing was moved")
    if pod.uid not in cluster.queue.pods:
        return Ruling(OrderPhase.DROPPED, f"{order.pod_key} is for the scheduler {pod.scheduler}")
    if plan := _as_ordered(cluster, pod, order.ordered):
        return Ruling(OrderPhase.MOVING, "", plan)
    for relief in propose_moves(cluster, [pod], len(order.ordered.moves)):
        if relief.plan.moves:
            return Ruling(OrderPhase.MOVING, "the cluster had changed, so the moves were planned again", relief.plan)
        return Ruling(OrderPhase.DROPPED, f"the moves no longer work, and with as few, {relief.message}")
    return Ruling(OrderPhase.DONE, f"{order.pod_key} fits as it is, so nothing was moved")


def _as_ordered(cluster: Cluster, pod: Pod, plan: MovePlan) -> MovePlan | None:
    ledger, policy, (gang, error) = cluster.ledger, Movable(cluster, pod), admit(cluster, pod)
    pods = {move.uid: cluster.pods[move.uid] for move in plan.moves if move.uid in ledger.node_of}
    if error or not pods or len(pods) < len(plan.moves) or not all(map(policy.may_go, pods.values())):
        return None
    if not policy.price(list(pods.values())) or any(move_policy(pods[it.uid]) is not it.how for it in plan.moves):
        return None
    with ledger.overlay():
        for each in gang.members:
            ledger.drop_nomination(each.uid)
        if isinstance(place_gang(CycleState(cluster, gang)), list):
            return None
        trial = try_moves(cluster, gang, [Mover.of(ledger, each) for each in pods.values()], plan.destinations)
    return trial.plan if trial.works else None
