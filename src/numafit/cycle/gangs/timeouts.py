"""What time does to a waiting gang: one that is cut short is evicted, and the oldest whole one has room kept."""

import math
from collections.abc import Iterator, Sequence

from numafit.cycle.cache.cluster import Cluster
from numafit.cycle.decisions import Evict
from numafit.cycle.gangs.min_member import MinMember
from numafit.cycle.placement.pod import FitError
from numafit.cycle.preemption.plan import PreemptionPlan, plan_preemption
from numafit.cycle.preemption.policy import EvictionPolicy
from numafit.model.batch import GroupApi, PodGroup
from numafit.model.pod import Pod
from numafit.model.refusal import Reason
from numafit.model.resources import describe_amount

_REPLAN_SECONDS_PER_MEMBER = 0.02  # keeps a large gang's planning to a small share of the time


def not_ready(cluster: Cluster, group: PodGroup, members: Sequence[Pod], minimum: MinMember) -> FitError | None:
    """Why the gang cannot start, however much room there is."""
    if not minimum.gather(members, lambda _: True):
        short = [
            task for task, count in minimum.missing_by_task.items() if sum(p.task == task for p in members) < count
        ]
        count = f"{minimum.missing} more pod{'s' * (minimum.missing > 1)}"
        lack = f"more pods of task {short[0]}" if short else f"{count} and has {len(members)} ready"
        return FitError(Reason.GANG, f"its gang {group.name} needs {lack}; create the rest, or lower minMember")
    arrays = cluster.ledger.arrays
    for resource, amount in group.min_resources if group.api is GroupApi.COSCHEDULING else ():
        free = int(arrays.grids[resource][0].clip(0).sum()) if resource in arrays.allocatable else 0
        if free < amount and minimum.missing == group.min_member:
            needed, left = describe_amount(resource, amount), describe_amount(resource, free)
            return FitError(
                Reason.GANG, f"its gang {group.name} has minResources of {needed} {resource}; {left} is free"
            )
    return None


class GangTimeouts:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._waiting_since: dict[str, float] = {}
        self._short_since: dict[str, float] = {}
        self._favoured = ""  # the gang that has room kept for it
        self._kept: PreemptionPlan | None = None
        self._replan_at = 0.0

    def started(self, key: str) -> None:
        self._waiting_since.pop(key, None)
        self._short_since.pop(key, None)
        if key == self._favoured:
            self._let_go()

    def forget_idle(self) -> None:
        """Drop the gangs that no longer have a pod waiting."""
        pending = self._cluster.queue.pods
        for key in list(self._waiting_since):
            if not any(pod.uid in pending for pod in self._cluster.members(key)):
                self.started(key)

    def next_due(self, key: str, now: float) -> float:
        rules = self._cluster.config.rules
        since = (self._waiting_since.get(key, math.inf), self._short_since.get(key, math.inf))
        times = (since[0] + rules.reserve_after, since[1] + rules.complete_within)
        return min((time for time in times if time > now), default=math.inf)

    def overdue(self, group: PodGroup, now: float) -> Iterator[Evict]:
        """Call when the gang has failed to reach its minimum."""
        self._waiting_since.setdefault(group.key, now)
        running = [pod for pod in self._cluster.counted_members(group.key) if not pod.ended]
        if not running:
            self._short_since.pop(group.key, None)
        elif now >= self._short_since.setdefault(group.key, now) + self._cluster.config.rules.complete_within:
            del self._short_since[group.key]
            for pod in running:
                yield Evict(pod, f"its gang {group.name} could not be completed to {group.min_member} pods")

    def room_to_keep(
        self, group: PodGroup, members: Sequence[Pod], minimum: MinMember, now: float
    ) -> PreemptionPlan | None:
        """Where the gang would go once the fewest pods have ended, if it is the one to keep room for."""
        since = self._waiting_since[group.key]
        older = self._favoured not in ("", group.key) and self._waiting_since[self._favoured] <= since
        if older or now < since + self._cluster.config.rules.reserve_after:
            return None
        same = self._kept and {seat.pod.uid for seat in self._kept.assignments} <= {pod.uid for pod in members}
        if group.key == self._favoured and same and now < self._replan_at:
            return self._kept
        room = plan_preemption(self._cluster, members, minimum, EvictionPolicy(self._cluster, members[0]))
        if group.key != self._favoured and room:
            self._let_go()
        if room or group.key == self._favoured:
            self._favoured, self._kept = group.key if room else "", room
            self._replan_at = now + _REPLAN_SECONDS_PER_MEMBER * max(0, len(members) - 16)
        return room

    def _let_go(self) -> None:
        for seat in self._kept.assignments if self._kept else ():
            self._cluster.room_changed |= self._cluster.ledger.drop_nomination(seat.pod.uid) is not None
        self._favoured, self._kept = "", None
