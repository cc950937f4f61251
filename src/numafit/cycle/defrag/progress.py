"""Carries out the order under way. All that it knows follows from the order and the pods, so a crash loses nothing."""

import math
from collections.abc import Iterator

from msgspec import structs

from numafit.cycle.cache.cluster import Cluster
from numafit.cycle.decisions import Decision, Evict
from numafit.cycle.defrag.policy import Movable
from numafit.cycle.defrag.review import Ruling
from numafit.cycle.defrag.trial import Mover, Trial, is_free, place_of, stand_in, try_moves
from numafit.cycle.gangs.admission import Gang, admit
from numafit.cycle.placement.gang import place_gang
from numafit.cycle.placement.state import Assignment, CycleState, places_of
from numafit.cycle.repins import repin
from numafit.model.moves import MoveOrder, MovePolicy, OrderPhase, PodMove
from numafit.model.pod import Pod
from numafit.model.repin import settled

_PERIOD = 0.2  # seconds between two looks
_TO_BEGIN, _TO_FINISH = 60.0, 900.0  # seconds


class MoveProgress:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._ledger = cluster, cluster.ledger
        self.order: MoveOrder | None = None
        self.ruling: Ruling | None = None  # once it is over; the shell writes that down
        self.kept: dict[str, Assignment] = {}  # by UID: the room of the waiting pods and of the moved ones
        self._heirs: dict[str, str] = {}  # the UID of each evicted pod's replacement
        self._likes: dict[str, Pod] = {}  # each evicted pod as it was, or else one of its kind
        self._works, self._since, self.next_due = False, 0.0, math.inf

    def step(self, now: float) -> Iterator[Decision]:
        orders = self._cluster.moves
        orders.now = now
        if (order := orders.first(OrderPhase.MOVING) if orders.orders else None) != self.order:
            self._take_up(order, now)
        lost = any(uid not in self._ledger.nominated_to for uid in self.kept)
        if order is None or self.ruling or not (lost or now >= self.next_due):
            return
        self.next_due, trial = now + _PERIOD, self._keep_room(order)
        if ruling := self._ruling(order, now):
            self.ruling, self.next_due = ruling, math.inf
            self._release()
        elif trial.works:
            yield from self._advance(order, trial, now)

    def serves(self, gang: Gang) -> bool:
        """Whether room is kept for it. A new pod is first taken for the replacement that it may be."""
        if self.order is None or self.ruling:
            return False
        if sum(self._adopt(self.order, pod) for pod in gang.members):
            self._keep_room(self.order)
        return self._works and bool(self.kept_for(gang))

    def kept_for(self, gang: Gang) -> list[Assignment]:
        return [self.kept[pod.uid] for pod in gang.members if pod.uid in self.kept]

    def place(self, gang: Gang) -> list[Assignment] | None:
        """Only if all the others then still have a place, which on a predict node depends on the order."""
        assert self.order
        places = places_of(self.kept_for(gang))
        with self._ledger.overlay() as overlay:
            for uid in self.kept:
                self._ledger.drop_nomination(uid)
            state = CycleState(self._cluster, gang)
            placed = place_gang(state, places, any_order=not gang.members[1:], only_once=True)
            if not (isinstance(placed, list) and self._trial(self.order).works):
                return None
            overlay.keep()
        self._keep_room(self.order)
        return placed

    def _take_up(self, order: MoveOrder | None, now: float) -> None:
        cluster, same = self._cluster, order and self.order and order.name == self.order.name
        self.order = order
        if same:
            return
        self._release()
        self._heirs, self._likes, self.ruling, self._since = {}, {}, None, now
        self.next_due = now if order else math.inf
        cluster.moves.replacements.clear()
        if order:
            owners = {(move.namespace, move.owner) for move in order.plan.moves}
            siblings = [pod for pod in cluster.pods.values() if pod.owner and (pod.namespace, pod.owner) in owners]
            for move in order.plan.moves:
                kin = (pod for pod in siblings if (pod.namespace, pod.owner) == (move.namespace, move.owner))
                if like := cluster.pods.get(move.uid) or next(kin, None):
                    self._likes[move.uid] = like
            for pod in siblings:
                if pod.node and pod.moved == order.started:
                    self._adopt(order, pod)
            cluster.queue.retry(order.plan.places)

    def _adopt(self, order: MoveOrder, pod: Pod) -> bool:
        if not pod.owner or pod.uid in order.plan.destinations or pod.uid in self._heirs.values():
            return False
        by_name = pod.owner.startswith("StatefulSet/")
        moves = [
            move
            for move in order.plan.moves
            if move.how is MovePolicy.EVICT and (move.namespace, move.owner) == (pod.namespace, pod.owner)
            if (move.name == pod.name or not by_name) and self._begun(order, move) and not self._heir(move)
        ]

        def unlike(move: PodMove) -> tuple[bool, bool]:
            return move.target.node != pod.node, self._likes.get(move.uid, pod).request != pod.request

        if move := min(moves, key=unlike, default=None):
            self._heirs[move.uid], self._cluster.moves.replacements[pod.uid] = pod.uid, order.started
        return move is not None

    def _heir(self, move: PodMove) -> Pod | None:
        return self._cluster.pods.get(self._heirs.get(move.uid, ""))

    def _begun(self, order: MoveOrder, move: PodMove) -> bool:
        cluster, pod = self._cluster, self._cluster.pods.get(move.uid)
        if pod is None or pod.ended or cluster.disruptions.is_leaving(pod):
            return True
        return move.how is MovePolicy.REPIN and (pod.moved == order.started or pod.uid in cluster.repinning)

    def _outstanding(self, order: MoveOrder, move: PodMove) -> bool:
        if move.how is MovePolicy.REPIN:
            return not self._begun(order, move)
        return not ((heir := self._heir(move)) and (heir.uid in self._ledger.node_of or heir.ended))

    def _trial(self, order: MoveOrder) -> Trial:
        """Of what is left to do."""
        cluster, ledger, movers, places = self._cluster, self._ledger, [], order.plan.destinations
        waiting = [cluster.pods[uid] for uid in places if uid in cluster.queue.pods and uid not in ledger.node_of]
        gang, error = admit(cluster, waiting[0]) if waiting else (None, None)
        with ledger.overlay():
            for move in order.plan.moves:
                if not self._begun(order, move) and move.uid in ledger.node_of:
                    movers.append(Mover.of(ledger, cluster.pods[move.uid]))
                elif move.how is MovePolicy.REPIN:
                    if (home := ledger.node_of.get(move.uid)) and (placement := home.pods[move.uid].placement):
                        ledger.set_placement(move.uid, settled(placement))
                elif move.uid in ledger.node_of:
                    ledger.remove(move.uid)
                like = self._heir(move) or self._likes.get(move.uid)
                if like and self._begun(order, move) and self._outstanding(order, move):
                    again = self._heir(move) or stand_in(like, move.uid)
                    movers.append(Mover(structs.replace(like, uid=move.uid), again, move.how, move.source))
            for pod in (*(gang.members if gang else ()), *(each.again for each in movers)):
                ledger.drop_nomination(pod.uid)
            sources = {f"from {move.uid}": move.source for move in order.plan.moves}
            trial = try_moves(cluster, None if error else gang, movers, places | sources)
        return structs.replace(trial, waiting=None) if error else trial

    def _keep_room(self, order: MoveOrder) -> Trial:
        before = {uid: place_of(each.choice) for uid, each in self.kept.items()}
        for uid in self.kept:
            self._ledger.drop_nomination(uid)
        trial = self._trial(order)
        self._works, self.kept = trial.works, {each.pod.uid: each for each in trial.assignments}
        for each in self.kept.values():
            self._ledger.drop_nomination(each.pod.uid)
            self._ledger.nominate(each.pod, each.choice.entry.name, each.choice.fit.placement)
        self._cluster.room_changed |= before != {uid: place_of(each.choice) for uid, each in self.kept.items()}
        return trial

    def _release(self) -> None:
        for uid in self.kept:
            self._cluster.drop_nomination(uid)
        self.kept, self._works = {}, False

    def _ruling(self, order: MoveOrder, now: float) -> Ruling | None:
        cluster, moves = self._cluster, order.plan.moves
        begun = [move for move in moves if self._begun(order, move)]
        waiting = [
            pod for uid in order.plan.places if (pod := cluster.pods.get(uid)) and not (pod.node or pod.terminating)
        ]
        heirs = [self._heir(move) for move in begun if move.how is MovePolicy.EVICT]
        at_rest = all(heir and heir.node for heir in heirs) and not any(it.uid in cluster.repinning for it in begun)
        count = f"{len(begun)} of {len(moves)} moves were made"
        if at_rest and not waiting and len(begun) in (0, len(moves)):
            return Ruling(OrderPhase.DONE, count, order.plan)
        if at_rest and not self._works:
            return Ruling(OrderPhase.DROPPED, f"the room has gone to other pods; {count}", order.plan)
        if not begun and now > self._since + _TO_BEGIN:
            return Ruling(OrderPhase.DROPPED, "a budget, a gang or an annotation no longer allows it", order.plan)
        if now > order.started + _TO_FINISH:
            return Ruling(
                OrderPhase.DROPPED, f"it did not finish in {_TO_FINISH / 60:.0f} minutes; {count}", order.plan
            )
        return None

    def _advance(self, order: MoveOrder, trial: Trial, now: float) -> Iterator[Decision]:
        """The evictions go out together, or not at all. A repin follows once its CPUs and memory are free."""
        cluster, hows = self._cluster, {move.uid: move.how for move in order.plan.moves if not self._begun(order, move)}
        due = [(mover, placed) for mover, placed in trial.moved if placed and mover.pod.uid in hows]
        if not due or (len(hows) == len(order.plan.moves) and not trial.waiting):
            return
        subject = cluster.pods.get(order.pod_uid, due[0][0].pod)
        policy, pods = Movable(cluster, subject), [mover.pod for mover, _ in due]
        if not (
            all(map(policy.may_go, pods)) and policy.price(pods) and all(it.how is hows[it.pod.uid] for it, _ in due)
        ):
            return
        message = f"moved to make room for {order.pod_key}, by the MoveOrder {order.name}"
        for mover, placed in due:
            if mover.how is MovePolicy.EVICT:
                cluster.start_eviction(mover.pod, now)
                yield Evict(mover.pod, message, moves=True)
            elif is_free(self._ledger, mover.pod.uid, placed.choice.fit.placement):
                decision = repin(cluster, mover.pod.uid, placed.choice.fit.placement, live=True)
                yield structs.replace(decision, moved=order.started)
