"""The scheduling cycle. It has no clock and does no I/O: the shell passes the time and carries out the decisions."""

import math
from collections.abc import Iterable, Iterator, Sequence

from numafit.cycle.cache.cluster import Cluster
from numafit.cycle.decide import ScheduleResult, decide
from numafit.cycle.decisions import MAY_FIT, Decision, Defer, Evict, FitError, GaveUp, Preempt, Proposal, Wait
from numafit.cycle.defrag.progress import MoveProgress
from numafit.cycle.gangs.admission import Gang, admit
from numafit.cycle.gangs.timeouts import GangTimeouts
from numafit.cycle.placement.attempt import UNDIAGNOSED
from numafit.cycle.placement.bind_order import BindOrder
from numafit.cycle.placement.gang import place_gang
from numafit.cycle.placement.state import Assignment, CycleState, places_of
from numafit.cycle.preemption.cpu_conflicts import Conflicts
from numafit.cycle.queue.diagnosis_delay import DiagnosisDelay
from numafit.cycle.queue.rejections import RejectionCache
from numafit.cycle.repins import Repins
from numafit.model.pod import Pod
from numafit.model.refusal import Reason

_RETRY_AFTER = 60.0  # seconds, even if nothing seems to have changed
_WAKE_SECONDS_PER_POD, _SLOWEST_WAKE = 0.004, 5.0  # so that churn cannot spend all our time on pods that wait
_PASSED_OVER = 0.02  # of that, for a pod that is not tried
_REJECTION_LASTS = 1.0  # seconds for which a live refusal also answers like pods, unless room appears
_SLICE = 300  # steps after which a live search is deferred, so that other pods go on
_PREEMPTING = FitError(Reason.PREEMPTING, "waiting for preempted pods to end")
_MOVING = FitError(Reason.PREEMPTING, "waiting for other pods to move")
_MAY_SPARE = "the search gave up before it had tried every arrangement, so fewer victims may have been enough"


class Cycle:
    def __init__(self, cluster: Cluster, *, live: bool) -> None:
        """Offline, victims go at once, no report is waited for, and nothing is deferred."""
        self.cluster, self._live = cluster, live
        self._bind_order = BindOrder(cluster)
        self._conflicts = Conflicts(cluster)
        self._repins = Repins(cluster, live=live)
        self._timeouts = GangTimeouts(cluster)
        self.moving = MoveProgress(cluster)
        self._proposals: dict[str, Proposal | None] = {}  # by deferred gang; None while its search runs
        self._wakes = 0  # how often room has appeared
        self._rejections = RejectionCache()
        self._delay = DiagnosisDelay()
        self._next_wake = -math.inf
        self._steps = 0.0  # spent since `step` was called

    @property
    def next_due(self) -> float:
        """When `step` next has something to do, if no object changes first. It may be infinite, or in the past."""
        cluster = self.cluster
        if cluster.queue.has_work:
            return -math.inf
        wake = self._next_wake if cluster.room_changed or cluster.pods_changed else math.inf
        timers = cluster.queue, cluster.disruptions, self._conflicts, self._delay, self.moving
        return min(wake, *(each.next_due for each in timers))

    def step(self, now: float, limit: int = 64) -> list[Decision]:
        """Decide at most `limit` gangs. Call it after every batch of changes, and at `next_due`."""
        cluster = self.cluster
        # Running pods come first, or a newcomer could take the room that one has grown into.
        decisions: list[Decision] = [each for each in self._repins.review() if self._live]
        self._rejections.changed(room_freed=cluster.room_changed or not cluster.queue.has_work)
        decisions += self._wake(now)
        self._steps = 0.0
        for _ in range(limit):
            if (self._live and self._steps > _SLICE) or (pod := cluster.next_pod()) is None:
                break
            decisions += self._schedule(pod, now)
        return decisions

    def propose(self, deferred: Defer, now: float) -> Proposal:
        """The whole search for a deferred gang. It changes nothing but caches."""
        cluster = self.cluster
        for pod in [cluster.pods[uid] for uid in deferred.members if uid in cluster.queue.pods][:1]:
            gang, error = admit(cluster, pod)
            if error is None:
                with cluster.ledger.overlay():
                    result = self._decide(state := CycleState(cluster, gang), None, now, True, math.inf)
                victims = tuple(victim.uid for victim in result.victims or ())
                return Proposal(places_of(result.assignments), victims, result.error, state.budget.gave_up, self._wakes)
        return Proposal()

    def accept(self, deferred: Defer, proposal: Proposal) -> None:
        """It is of no use if the gang has been decided meanwhile."""
        pending = any(uid in self.cluster.queue.pods for uid in deferred.members)
        if self._proposals.pop(deferred.gang, proposal) is None and pending:
            self._proposals[deferred.gang] = proposal
        self.cluster.queue.retry(deferred.members)

    def _wake(self, now: float) -> Iterator[Decision]:
        cluster, queue = self.cluster, self.cluster.queue
        queue.flush(now)
        queue.retry(self._delay.due(now))
        if now >= cluster.disruptions.next_due:
            cluster.expire_evictions(now)
        yield from self._evict(self._conflicts.evictions(now), now)
        yield from self.moving.step(now) if self._live else ()
        if now < self._next_wake or not (cluster.room_changed or cluster.pods_changed):
            return
        room_changed, cluster.room_changed, cluster.pods_changed = cluster.room_changed, False, False
        refused: float = len(queue.unschedulable) + len(self._delay.unanswered)
        if room_changed:
            self._timeouts.forget_idle()
            self._wakes += 1
            yield from self._bind_order.release()
            # Otherwise each victim that goes has every other preemptor planned again.
            busy, nominated_to = cluster.awaiting_evictions(), cluster.ledger.nominated_to
            waiting = (*queue.unschedulable, *self._delay.unanswered)
            queue.retry(tried := [uid for uid in waiting if nominated_to.get(uid) not in busy])
            refused = len(tried) + _PASSED_OVER * (len(waiting) - len(tried))
        else:
            queue.retry(uid for uid, wait in queue.unschedulable.items() if wait.pod.constraints.depends_on_pods)
        if self._live:
            self._next_wake = now + min(_SLOWEST_WAKE, _WAKE_SECONDS_PER_POD * refused)

    def _schedule(self, pod: Pod, now: float) -> Iterator[Decision]:
        cluster = self.cluster
        gang, error = admit(cluster, pod)
        proposal = self._proposals.pop(gang.key, None)
        if not error and self.moving.serves(gang):
            yield from self._follow_moves(gang, now)
            return
        nominated = cluster.ledger.nominations(each.uid for each in gang.members)
        # Only new room can help such a pod, so its refusal stays true while others are placed.
        lasts = self._live and not (gang.group or pod.constraints.depends_on_pods)
        own_turn = nominated or proposal or self._keeps_room(gang, now)
        diagnosed = not (lasts and self._delay.hurries(pod.uid, cluster.queue.queued, now)) or bool(own_turn)
        if not (error or gang.group or own_turn or self._uncapped(gang)):
            known = self._rejections.find(pod, now)
            error = None if diagnosed and known is UNDIAGNOSED else known
        if error:
            yield from self._reject(gang, error, now)
            return

        state = CycleState(cluster, gang)
        with cluster.ledger.overlay() as overlay:
            budget, steps = state.budget, state.budget.left
            result = self._decide(state, proposal, now, diagnosed, _SLICE if self._live else math.inf)
            self._steps += steps - budget.left
            settled = proposal and (result.assignments or proposal.error)
            if self._live and budget.ran_out and not settled:
                cluster.queue.pass_over(uids := tuple(each.uid for each in gang.members))
                self._proposals[gang.key] = None
                yield Defer(pod, gang.key, uids)
                return
            overlay.keep()

        places = {each.pod.uid: (node, each.placement.cells) for node, each in nominated}
        cluster.room_changed |= bool(places) and places != places_of(result.assignments)
        gave_up = proposal.gave_up if proposal else budget.gave_up
        if error := result.error:
            if gave_up and error is not UNDIAGNOSED:
                yield GaveUp(pod, MAY_FIT)
                error = error.adding(MAY_FIT)
            lasts &= not cluster.ledger.nominated_to
            self._rejections.note(pod, error, now + _REJECTION_LASTS if lasts else -math.inf)
            yield from self._reject(gang, error, now, result.assignments)
            if proposal and proposal.wakes != self._wakes:
                cluster.queue.retry([pod.uid])
        elif result.victims is None:
            yield from self._start(gang, result.assignments, now)
        else:
            yield from self._preempt(gang, result, now)
            yield from [GaveUp(result.assignments[0].pod, _MAY_SPARE)] * gave_up

    def _follow_moves(self, gang: Gang, now: float) -> Iterator[Decision]:
        self._timeouts.forget(gang.key)
        if placed := self.moving.place(gang):
            yield from self._start(gang, placed, now)
        else:
            yield from self._wait(gang, _MOVING, now, self.moving.kept_for(gang))

    def _decide(
        self, state: CycleState, proposal: Proposal | None, now: float, diagnosed: bool, steps: float
    ) -> ScheduleResult:
        gang, ledger = state.gang, state.ledger
        nominated = ledger.nominations(pod.uid for pod in gang.members)
        for _, each in nominated:
            ledger.drop_nomination(each.pod.uid)
        earlier = proposal or Proposal({each.pod.uid: (node, each.placement.cells) for node, each in nominated})
        keep_room = self._keeps_room(gang, now)
        any_order = self._live and not gang.members[1:]
        with self.cluster.quota.uncapped(self._uncapped(gang)):
            return decide(state, earlier, any_order=any_order, diagnosed=diagnosed, keep_room=keep_room, slice=steps)

    def _keeps_room(self, gang: Gang, now: float) -> bool:
        """Not for a job's pods above its minimum, which can do without."""
        elastic = gang.members[0].group and gang.group is None and self.cluster.config.rules.gangs
        return self._live and not elastic and self._timeouts.may_keep_room(gang.key, now)

    def _uncapped(self, gang: Gang) -> frozenset[str]:
        """Jobs that are each larger than their queue's share would all wait for ever, so on a second try one may go."""
        pod = gang.members[0]
        return self.cluster.quota.idle(pod) if pod.uid in self.cluster.queue.unschedulable else frozenset()

    def _start(self, gang: Gang, placed: list[Assignment], now: float) -> Iterator[Decision]:
        self._rejections.changed()
        self._delay.placed(now)
        yield from self._bind_order.send(placed, any_order=not (self._live and gang.members[1:]))
        self._timeouts.forget(gang.key)
        if gang.group:
            self.cluster.queue.retry(pod.uid for pod in gang.members)  # those above the minimum go on alone

    def _preempt(self, gang: Gang, result: ScheduleResult, now: float) -> Iterator[Decision]:
        cluster, assignments = self.cluster, result.assignments
        self._rejections.changed(room_freed=True)
        victims = [pod for pod in result.victims or () if not (self._live and cluster.disruptions.is_leaving(pod))]
        # Each victim is laid to the first member on its node, or else to the first of all.
        heirs = {each.choice.entry: each.pod.uid for each in reversed(assignments)}
        by_heir: dict[str, list[Pod]] = {}
        for pod in victims:
            by_heir.setdefault(heirs.get(cluster.ledger.node_of[pod.uid], assignments[0].pod.uid), []).append(pod)
            cluster.start_eviction(pod, now if self._live else math.inf)
        for each in assignments:
            if each.pod.uid in by_heir or (self._live and each.pod.nominated_node != each.choice.entry.name):
                yield Preempt(each.pod, each.choice.entry.name, tuple(by_heir.get(each.pod.uid, ())), result.reclaims)
        if self._live:
            yield from self._wait(gang, _PREEMPTING, now, assignments)
            return
        for pod in victims:
            cluster.end(pod.uid)
        placed = place_gang(CycleState(cluster, gang), places_of(assignments), diagnosed=True)
        if isinstance(placed, FitError):
            yield from self._wait(gang, placed, now)
        else:
            yield from self._start(gang, placed, now)

    def _reject(self, gang: Gang, error: FitError, now: float, kept: Sequence[Assignment] = ()) -> Iterator[Decision]:
        if error is UNDIAGNOSED:
            self.cluster.queue.pass_over([gang.members[0].uid])
            self._delay.put_off(gang.members[0].uid, now)
            return
        first = gang.members[0]
        self.cluster.room_changed |= first.uid not in self.cluster.queue.unschedulable and bool(
            self.cluster.quota.idle(first)
        )
        if self._live:
            yield from self._evict(self._timeouts.overdue(gang, now), now)
            if not (kept or gang.group) and self._keeps_room(gang, now):
                self._timeouts.note_hopeless(gang.key, now)
            self._timeouts.favour(gang.key, favoured=bool(kept))
        yield from self._wait(gang, error.adding("Freed room is kept for it.") if kept else error, now, kept)

    def _wait(
        self, gang: Gang, error: FitError, now: float, nominated: Sequence[Assignment] = ()
    ) -> Iterator[Decision]:
        cluster, due = self.cluster, self._timeouts.next_due(gang.key, now)
        for pod in gang.members:
            cluster.drop_nomination(pod.uid)
        for each in nominated:
            cluster.ledger.nominate(each.pod, each.choice.entry.name, each.choice.fit.placement)
            self._rejections.changed()
        for pod in gang.members:
            wait = Wait(pod, error.reason, error.message)
            if cluster.queue.add_unschedulable(wait, min(now + _RETRY_AFTER, due) if self._live else math.inf):
                yield wait

    def _evict(self, evictions: Iterable[tuple[Pod, str]], now: float) -> Iterator[Evict]:
        for pod, message in list(evictions):
            self.cluster.start_eviction(pod, now)
            yield Evict(pod, message)
