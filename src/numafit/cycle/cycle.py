"""The scheduling cycle. It has no clock and does no I/O: the shell passes the time and carries out the decisions."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from numafit.cycle.cache.cluster import Cluster
from numafit.cycle.decisions import Decision, Evict, Preempt, Wait
from numafit.cycle.gangs.min_member import ALONE, MinMember
from numafit.cycle.gangs.timeouts import GangTimeouts, not_ready
from numafit.cycle.placement.bind_order import BindOrder
from numafit.cycle.placement.pod import UNDIAGNOSED, Assignment, FitError, pre_filter, schedule_gang, schedule_pod
from numafit.cycle.preemption.cpu_conflicts import Conflicts
from numafit.cycle.preemption.plan import PreemptionPlan, plan_preemption
from numafit.cycle.preemption.policy import LowerPriority
from numafit.cycle.queue.diagnosis_delay import DiagnosisDelay
from numafit.cycle.queue.rejections import RejectionCache
from numafit.engine.search.search import Choice
from numafit.model.batch import PodGroup
from numafit.model.pod import Pod
from numafit.model.refusal import Reason

_RETRY_AFTER = 60.0  # seconds, even if nothing seems to have changed
_WAKE_SECONDS_PER_POD, _SLOWEST_WAKE = 0.004, 5.0  # so that churn cannot spend all our time on pods that wait
_SETBACK_LASTS = 1.0  # seconds for which a live refusal also answers like pods, unless room appears
_EVICTION_TAKES = 30.0  # seconds after which a pod that is still not terminating may be chosen again
_ALONE = MinMember(ALONE)


class Cycle:
    def __init__(self, cluster: Cluster, *, live: bool) -> None:
        """Offline, victims go at once and no report is waited for."""
        self.cluster = cluster
        self._live = live
        self._bind_order = BindOrder(cluster)
        self._conflicts = Conflicts(cluster)
        self._gangs = GangTimeouts(cluster)
        self._promised: dict[str, Choice] = {}  # where each pod that has a claim would go
        self._rejections = RejectionCache()
        self._delay = DiagnosisDelay()
        self._whole: set[str] = set()  # gangs found at their minimum in this step
        self._next_wake = -math.inf

    @property
    def next_due(self) -> float:
        """When `step` next has something to do, if no object changes first. It may be infinite, or in the past."""
        cluster = self.cluster
        if cluster.queue.has_work:
            return -math.inf
        wake = self._next_wake if cluster.room_changed or cluster.pods_changed else math.inf
        evicting = min(cluster.evicting.values(), default=math.inf) + _EVICTION_TAKES
        return min(wake, cluster.queue.next_alarm, self._conflicts.next_due, self._delay.next_due, evicting)

    def step(self, now: float, limit: int = 64) -> list[Decision]:
        """Try at most `limit` pods or gangs. Call it after every batch of changes, and at `next_due`."""
        cluster = self.cluster
        self._rejections.changed(room_freed=cluster.room_changed or not cluster.queue.has_work)
        self._whole.clear()
        decisions = list(self._wake(now))
        for _ in range(limit):
            if (uid := cluster.queue.peek()) is None:
                break
            decisions += self._try(cluster.pods[uid], now)
        return decisions

    def _wake(self, now: float) -> Iterator[Decision]:
        cluster, queue = self.cluster, self.cluster.queue
        queue.flush(now)
        queue.retry(self._delay.due(now))
        for uid in [uid for uid, since in cluster.evicting.items() if now >= since + _EVICTION_TAKES]:
            del cluster.evicting[uid]
        yield from self._doom(self._conflicts.evictions(now), now)
        if now < self._next_wake or not (cluster.room_changed or cluster.pods_changed):
            return
        room_changed, cluster.room_changed, cluster.pods_changed = cluster.room_changed, False, False
        if room_changed:
            self._gangs.forget_idle()
            self._promised = {
                uid: choice for uid, choice in self._promised.items() if uid in cluster.ledger.nominated_to
            }
            yield from self._bind_order.release()
            queue.retry((*queue.unschedulable, *self._delay.unanswered))
        else:
            queue.retry(uid for uid, wait in queue.unschedulable.items() if wait.pod.constraints.depends_on_pods)
        if self._live:
            refused = len(queue.unschedulable) + len(self._delay.unanswered)
            self._next_wake = now + min(_SLOWEST_WAKE, _WAKE_SECONDS_PER_POD * refused)

    def _try(self, pod: Pod, now: float) -> Iterator[Decision]:
        cluster = self.cluster
        if pod.problem or not (pod.group and cluster.config.rules.gangs):
            return self._try_alone(pod, now)
        if (group := cluster.groups.get(pod.group_key)) is None:
            missing = FitError(
                Reason.GANG, f"its PodGroup {pod.group} does not exist; create it, or drop the reference"
            )
            return self._wait([pod], missing, now)
        if group.unsupported:
            text = f"numafit does not support the {group.unsupported} of its PodGroup; remove it, or use Volcano"
            return self._wait([pod], FitError(Reason.UNSUPPORTED, text), now)
        if group.key not in self._whole:
            if not (minimum := MinMember(group, cluster.counted_members(group.key))).met:
                return self._try_gang(group, minimum, now)
            self._whole.add(group.key)
        return self._try_alone(pod, now)

    def _try_alone(self, pod: Pod, now: float) -> Iterator[Decision]:
        cluster = self.cluster
        promised = self._take_promises([pod]).get(pod.uid)
        # Only new room can help such a pod, so its refusal stays true while others are placed.
        lasts = self._live and not pod.constraints.depends_on_pods
        diagnosed = not (lasts and self._delay.hurries(pod.uid, cluster.queue.queued, now))
        error = None if promised else self._rejections.find(pod, now)
        if error is None or (diagnosed and error is UNDIAGNOSED):
            seat = partial(schedule_pod, cluster, pod, any_order=self._live, diagnosed=diagnosed)
            result = seat(promised=promised)
            if isinstance(result, FitError) and not pre_filter(cluster, pod):
                with self._without_lower_claims(pod) as lifted:
                    result = seat() if lifted else result
                    room = self._room_by_preemption([pod], _ALONE) if isinstance(result, FitError) else None
                if room:
                    yield from self._preempt([pod], _ALONE, room, now)
                    return
            if isinstance(result, Assignment):
                self._rejections.changed()
                self._delay.placed(now)
                yield self._bind_order.send(result)
                return
            error = result
            self._rejections.note(pod, error, now + _SETBACK_LASTS if lasts and not self._promised else -math.inf)
        if error is UNDIAGNOSED:
            cluster.queue.pass_over(pod.uid)
            self._delay.put_off(pod.uid, now)
        else:
            yield from self._wait([pod], error, now)

    def _try_gang(self, group: PodGroup, minimum: MinMember, now: float) -> Iterator[Decision]:
        cluster = self.cluster
        pending = cluster.queue.pods
        members = [pod for pod in cluster.members(group.key) if pod.uid in pending and not pod.problem]
        members.sort(key=lambda pod: (-(pod.priority or 0), pending[pod.uid]))
        promised = self._take_promises(members)
        unready = not_ready(cluster, group, members, minimum)
        result = unready or schedule_gang(cluster, members, minimum, promised)
        room = None
        if isinstance(result, FitError) and not unready:
            with self._without_lower_claims(members[0]) as lifted:
                result = schedule_gang(cluster, members, minimum, {}) if lifted else result
                room = self._room_by_preemption(members, minimum) if isinstance(result, FitError) else None
        if room:
            yield from self._preempt(members, minimum, room, now)
        elif not isinstance(result, FitError):
            yield from self._start(members, result)
        else:
            if self._live:
                yield from self._doom(self._gangs.overdue(group, now), now)
                if not unready and (kept := self._gangs.room_to_keep(group, members, minimum, now)):
                    self._promise(kept)
                    result = FitError(result.reason, f"{result.message} Freed room is kept for it.")
            yield from self._wait(members, result, now)

    def _start(self, members: Sequence[Pod], assignments: list[Assignment]) -> Iterator[Decision]:
        self._rejections.changed()
        self._gangs.started(members[0].group_key)
        yield from self._bind_order.send_gang(assignments) if self._live else map(self._bind_order.send, assignments)
        self.cluster.queue.retry(pod.uid for pod in members)  # those above the minimum go on alone

    def _room_by_preemption(self, members: Sequence[Pod], minimum: MinMember) -> PreemptionPlan | None:
        cluster = self.cluster
        if not (cluster.config.rules.preempt and all(pod.may_preempt for pod in members)):
            return None
        rules = LowerPriority(cluster, members[-1])
        room = plan_preemption(cluster, members, minimum, rules) if rules.highest > -math.inf else None
        return room if room and room.victims else None

    def _preempt(
        self, members: Sequence[Pod], minimum: MinMember, room: PreemptionPlan, now: float
    ) -> Iterator[Decision]:
        cluster = self.cluster
        self._rejections.changed(room_freed=True)
        self._whole.clear()
        victims = [pod for pod in room.victims if not (self._live and cluster.is_leaving(pod))]
        rules = LowerPriority(cluster, members[0])
        cluster.budgets_spent.update(budget.key for pod in victims for budget in rules.budgets_of(pod))
        # Each victim is laid to the first member on its node, or else to the first of all.
        heirs = {seat.choice.entry: seat.pod.uid for seat in reversed(room.assignments)}
        by_heir: dict[str, list[Pod]] = {}
        for pod in victims:
            by_heir.setdefault(heirs.get(cluster.ledger.node_of[pod.uid], room.assignments[0].pod.uid), []).append(pod)
        for seat in room.assignments:
            if seat.pod.uid in by_heir or (self._live and seat.pod.nominated_node != seat.choice.entry.name):
                yield Preempt(seat.pod, seat.choice.entry.name, tuple(by_heir.get(seat.pod.uid, ())))
        if self._live:
            cluster.evicting.update((pod.uid, now) for pod in victims)
            self._promise(room)
            yield from self._wait(members, FitError(Reason.PREEMPTING, "waiting for preempted pods to end"), now)
            return
        for pod in victims:
            cluster.end(pod.uid)
        assignments = schedule_gang(cluster, members, minimum, {seat.pod.uid: seat.choice for seat in room.assignments})
        yield from (
            self._wait(members, assignments, now)
            if isinstance(assignments, FitError)
            else self._start(members, assignments)
        )

    def _promise(self, room: PreemptionPlan) -> None:
        for seat in room.assignments:
            self.cluster.ledger.nominate(seat.pod, seat.choice.entry.name, seat.choice.fit.placement)
            self._promised[seat.pod.uid] = seat.choice
        self._rejections.changed()

    def _take_promises(self, members: Sequence[Pod]) -> dict[str, Choice]:
        """The members' own claims make way for their attempt, in the order in which they were planned."""
        if not self._promised:
            return {}
        uids = {pod.uid for pod in members}
        taken = {uid: self._promised.pop(uid) for uid in list(self._promised) if uid in uids}
        for uid in taken:
            self.cluster.ledger.drop_nomination(uid)
        return taken

    @contextmanager
    def _without_lower_claims(self, pod: Pod) -> Iterator[bool]:
        """Room that is kept for one pod is not kept from a more important one."""
        ledger = self.cluster.ledger
        claims = [(entry.name, entry.nominated[uid]) for uid, entry in ledger.nominated_to.items()]
        lower = [(node, claim) for node, claim in claims if (claim.pod.priority or 0) < (pod.priority or 0)]
        for _, claim in lower:
            ledger.drop_nomination(claim.pod.uid)
        yield bool(lower)
        for node, claim in lower:
            ledger.nominate(claim.pod, node, claim.placement)

    def _wait(self, pods: Iterable[Pod], error: FitError, now: float) -> Iterator[Decision]:
        for pod in pods:
            wait = Wait(pod, error.reason, error.message)
            retry_at = min(now + _RETRY_AFTER, self._gangs.next_due(pod.group_key, now)) if self._live else math.inf
            if self.cluster.queue.add_unschedulable(wait, retry_at):
                yield wait

    def _doom(self, evictions: Iterable[Evict], now: float) -> Iterator[Evict]:
        for eviction in list(evictions):
            self.cluster.evicting[eviction.pod.uid] = now
            yield eviction
