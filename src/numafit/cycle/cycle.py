"""The scheduling cycle. It has no clock and does no I/O: the shell passes the time and carries out the decisions."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from numafit.cycle.cache.cluster import Cluster
from numafit.cycle.decisions import Decision, Evict, Preempt, Wait
from numafit.cycle.gangs.min_member import ALONE, Quorum
from numafit.cycle.gangs.timeouts import GangClock, not_ready
from numafit.cycle.placement.bind_order import Outbox
from numafit.cycle.placement.pod import UNWORDED, Seat, Setback, obstacle, seat_gang, seat_pod
from numafit.cycle.preemption.cpu_conflicts import Conflicts
from numafit.cycle.preemption.plan import Room, make_room
from numafit.cycle.preemption.policy import LowerPriority
from numafit.cycle.queue.diagnosis_delay import Burst
from numafit.cycle.queue.rejections import Setbacks
from numafit.engine.search.search import Choice
from numafit.model.batch import PodGroup
from numafit.model.pod import Pod
from numafit.model.refusal import Reason

_RETRY_AFTER = 60.0  # seconds, even if nothing seems to have changed
_WAKE_SECONDS_PER_POD, _SLOWEST_WAKE = 0.004, 5.0  # so that churn cannot spend all our time on pods that wait
_SETBACK_LASTS = 1.0  # seconds for which a live refusal also answers like pods, unless room appears
_EVICTION_TAKES = 30.0  # seconds after which a pod that is still not terminating may be chosen again
_ALONE = Quorum(ALONE)


class Cycle:
    def __init__(self, cluster: Cluster, *, live: bool) -> None:
        """Offline, victims go at once and no report is waited for."""
        self.cluster = cluster
        self._live = live
        self._outbox = Outbox(cluster)
        self._conflicts = Conflicts(cluster)
        self._gangs = GangClock(cluster)
        self._promised: dict[str, Choice] = {}  # where each pod that has a claim would go
        self._setbacks = Setbacks()
        self._burst = Burst()
        self._whole: set[str] = set()  # gangs found at their minimum in this step
        self._next_wake = -math.inf

    @property
    def next_due(self) -> float:
        """When `step` next has something to do, if no object changes first. It may be infinite, or in the past."""
        cluster = self.cluster
        if cluster.backlog.has_work:
            return -math.inf
        wake = self._next_wake if cluster.room_changed or cluster.pods_changed else math.inf
        doomed = min(cluster.doomed.values(), default=math.inf) + _EVICTION_TAKES
        return min(wake, cluster.backlog.next_alarm, self._conflicts.next_due, self._burst.next_due, doomed)

    def step(self, now: float, limit: int = 64) -> list[Decision]:
        """Try at most `limit` pods or gangs. Call it after every batch of changes, and at `next_due`."""
        cluster = self.cluster
        self._setbacks.changed(room_freed=cluster.room_changed or not cluster.backlog.has_work)
        self._whole.clear()
        decisions = list(self._wake(now))
        for _ in range(limit):
            if (uid := cluster.backlog.peek()) is None:
                break
            decisions += self._try(cluster.pods[uid], now)
        return decisions

    def _wake(self, now: float) -> Iterator[Decision]:
        cluster, backlog = self.cluster, self.cluster.backlog
        backlog.ring(now)
        backlog.retry(self._burst.due(now))
        for uid in [uid for uid, since in cluster.doomed.items() if now >= since + _EVICTION_TAKES]:
            del cluster.doomed[uid]
        yield from self._doom(self._conflicts.evictions(now), now)
        if now < self._next_wake or not (cluster.room_changed or cluster.pods_changed):
            return
        room_changed, cluster.room_changed, cluster.pods_changed = cluster.room_changed, False, False
        if room_changed:
            self._gangs.forget_idle()
            self._promised = {uid: choice for uid, choice in self._promised.items() if uid in cluster.ledger.claimed}
            yield from self._outbox.release()
            backlog.retry((*backlog.waiting, *self._burst.unanswered))
        else:
            backlog.retry(uid for uid, wait in backlog.waiting.items() if wait.pod.constraints.depends_on_pods)
        if self._live:
            refused = len(backlog.waiting) + len(self._burst.unanswered)
            self._next_wake = now + min(_SLOWEST_WAKE, _WAKE_SECONDS_PER_POD * refused)

    def _try(self, pod: Pod, now: float) -> Iterator[Decision]:
        cluster = self.cluster
        if pod.problem or not (pod.group and cluster.config.rules.gangs):
            return self._try_alone(pod, now)
        if (group := cluster.groups.get(pod.group_key)) is None:
            missing = Setback(Reason.GANG, f"its PodGroup {pod.group} does not exist; create it, or drop the reference")
            return self._wait([pod], missing, now)
        if group.unsupported:
            text = f"numafit does not support the {group.unsupported} of its PodGroup; remove it, or use Volcano"
            return self._wait([pod], Setback(Reason.UNSUPPORTED, text), now)
        if group.key not in self._whole:
            if not (quorum := Quorum(group, cluster.standing(group.key))).met:
                return self._try_gang(group, quorum, now)
            self._whole.add(group.key)
        return self._try_alone(pod, now)

    def _try_alone(self, pod: Pod, now: float) -> Iterator[Decision]:
        cluster = self.cluster
        promised = self._take_promises([pod]).get(pod.uid)
        # Only new room can help such a pod, so its refusal stays true while others are placed.
        lasts = self._live and not pod.constraints.depends_on_pods
        worded = not (lasts and self._burst.hurries(pod.uid, cluster.backlog.queued, now))
        setback = None if promised else self._setbacks.find(pod, now)
        if setback is None or (worded and setback is UNWORDED):
            seat = partial(seat_pod, cluster, pod, any_order=self._live, worded=worded)
            result = seat(promised=promised)
            if isinstance(result, Setback) and not obstacle(cluster, pod):
                with self._without_lower_claims(pod) as lifted:
                    result = seat() if lifted else result
                    room = self._room_by_preemption([pod], _ALONE) if isinstance(result, Setback) else None
                if room:
                    yield from self._preempt([pod], _ALONE, room, now)
                    return
            if isinstance(result, Seat):
                self._setbacks.changed()
                self._burst.placed(now)
                yield self._outbox.send(result)
                return
            setback = result
            self._setbacks.note(pod, setback, now + _SETBACK_LASTS if lasts and not self._promised else -math.inf)
        if setback is UNWORDED:
            cluster.backlog.pass_over(pod.uid)
            self._burst.put_off(pod.uid, now)
        else:
            yield from self._wait([pod], setback, now)

    def _try_gang(self, group: PodGroup, quorum: Quorum, now: float) -> Iterator[Decision]:
        cluster = self.cluster
        pending = cluster.backlog.pods
        members = [pod for pod in cluster.members(group.key) if pod.uid in pending and not pod.problem]
        members.sort(key=lambda pod: (-(pod.priority or 0), pending[pod.uid]))
        promised = self._take_promises(members)
        unready = not_ready(cluster, group, members, quorum)
        result = unready or seat_gang(cluster, members, quorum, promised)
        room = None
        if isinstance(result, Setback) and not unready:
            with self._without_lower_claims(members[0]) as lifted:
                result = seat_gang(cluster, members, quorum, {}) if lifted else result
                room = self._room_by_preemption(members, quorum) if isinstance(result, Setback) else None
        if room:
            yield from self._preempt(members, quorum, room, now)
        elif not isinstance(result, Setback):
            yield from self._start(members, result)
        else:
            if self._live:
                yield from self._doom(self._gangs.overdue(group, now), now)
                if not unready and (kept := self._gangs.room_to_keep(group, members, quorum, now)):
                    self._promise(kept)
                    result = Setback(result.reason, f"{result.message} Freed room is kept for it.")
            yield from self._wait(members, result, now)

    def _start(self, members: Sequence[Pod], seats: list[Seat]) -> Iterator[Decision]:
        self._setbacks.changed()
        self._gangs.started(members[0].group_key)
        yield from self._outbox.send_gang(seats) if self._live else map(self._outbox.send, seats)
        self.cluster.backlog.retry(pod.uid for pod in members)  # those above the minimum go on alone

    def _room_by_preemption(self, members: Sequence[Pod], quorum: Quorum) -> Room | None:
        cluster = self.cluster
        if not (cluster.config.rules.preempt and all(pod.may_preempt for pod in members)):
            return None
        rules = LowerPriority(cluster, members[-1])
        room = make_room(cluster, members, quorum, rules) if rules.highest > -math.inf else None
        return room if room and room.victims else None

    def _preempt(self, members: Sequence[Pod], quorum: Quorum, room: Room, now: float) -> Iterator[Decision]:
        cluster = self.cluster
        self._setbacks.changed(room_freed=True)
        self._whole.clear()
        victims = [pod for pod in room.victims if not (self._live and cluster.is_leaving(pod))]
        rules = LowerPriority(cluster, members[0])
        cluster.budgets_spent.update(budget.key for pod in victims for budget in rules.budgets_of(pod))
        # Each victim is laid to the first member on its node, or else to the first of all.
        heirs = {seat.choice.entry: seat.pod.uid for seat in reversed(room.seats)}
        by_heir: dict[str, list[Pod]] = {}
        for pod in victims:
            by_heir.setdefault(heirs.get(cluster.ledger.homes[pod.uid], room.seats[0].pod.uid), []).append(pod)
        for seat in room.seats:
            if seat.pod.uid in by_heir or (self._live and seat.pod.nominated_node != seat.choice.entry.name):
                yield Preempt(seat.pod, seat.choice.entry.name, tuple(by_heir.get(seat.pod.uid, ())))
        if self._live:
            cluster.doomed.update((pod.uid, now) for pod in victims)
            self._promise(room)
            yield from self._wait(members, Setback(Reason.PREEMPTING, "waiting for preempted pods to end"), now)
            return
        for pod in victims:
            cluster.end(pod.uid)
        seats = seat_gang(cluster, members, quorum, {seat.pod.uid: seat.choice for seat in room.seats})
        yield from self._wait(members, seats, now) if isinstance(seats, Setback) else self._start(members, seats)

    def _promise(self, room: Room) -> None:
        for seat in room.seats:
            self.cluster.ledger.claim(seat.pod, seat.choice.entry.name, seat.choice.fit.placement)
            self._promised[seat.pod.uid] = seat.choice
        self._setbacks.changed()

    def _take_promises(self, members: Sequence[Pod]) -> dict[str, Choice]:
        """The members' own claims make way for their attempt, in the order in which they were planned."""
        if not self._promised:
            return {}
        uids = {pod.uid for pod in members}
        taken = {uid: self._promised.pop(uid) for uid in list(self._promised) if uid in uids}
        for uid in taken:
            self.cluster.ledger.drop_claim(uid)
        return taken

    @contextmanager
    def _without_lower_claims(self, pod: Pod) -> Iterator[bool]:
        """Room that is kept for one pod is not kept from a more important one."""
        ledger = self.cluster.ledger
        claims = [(entry.name, entry.claims[uid]) for uid, entry in ledger.claimed.items()]
        lower = [(node, claim) for node, claim in claims if (claim.pod.priority or 0) < (pod.priority or 0)]
        for _, claim in lower:
            ledger.drop_claim(claim.pod.uid)
        yield bool(lower)
        for node, claim in lower:
            ledger.claim(claim.pod, node, claim.placement)

    def _wait(self, pods: Iterable[Pod], setback: Setback, now: float) -> Iterator[Decision]:
        for pod in pods:
            wait = Wait(pod, setback.reason, setback.message)
            retry_at = min(now + _RETRY_AFTER, self._gangs.next_due(pod.group_key, now)) if self._live else math.inf
            if self.cluster.backlog.park(wait, retry_at):
                yield wait

    def _doom(self, evictions: Iterable[Evict], now: float) -> Iterator[Evict]:
        for eviction in list(evictions):
            self.cluster.doomed[eviction.pod.uid] = now
            yield eviction
