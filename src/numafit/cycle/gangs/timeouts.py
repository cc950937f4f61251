"""What time does to a waiting gang: one that is cut short is evicted, and the oldest whole one has room kept."""

import math
from collections.abc import Iterator

from numafit.cycle.cache.cluster import Cluster
from numafit.model.batch import PodGroup
from numafit.model.pod import Pod


class GangTimeouts:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._waiting_since: dict[str, float] = {}
        self._short_since: dict[str, float] = {}
        self._favoured = ""  # the gang whose turn it is to have room kept

    def forget(self, key: str) -> None:
        self._waiting_since.pop(key, None)
        self._short_since.pop(key, None)
        self.favour(key, favoured=False)

    def forget_idle(self) -> None:
        """Drop the gangs that no longer have a pod waiting."""
        for key in list(self._waiting_since):
            if not any(pod.uid in self._cluster.queue.pods for pod in self._cluster.members(key)):
                self.forget(key)

    def next_due(self, key: str, now: float) -> float:
        rules = self._cluster.config.rules
        since = (self._waiting_since.get(key, math.inf), self._short_since.get(key, math.inf))
        times = (since[0] + rules.reserve_after, since[1] + rules.complete_within)
        return min((time for time in times if time > now), default=math.inf)

    def overdue(self, group: PodGroup, now: float) -> Iterator[tuple[Pod, str]]:
        """Call when the gang has failed to reach its minimum. Gives the members to evict, and why."""
        self._waiting_since.setdefault(group.key, now)
        running = [pod for pod in self._cluster.counted_members(group.key) if not pod.ended]
        if not running:
            self._short_since.pop(group.key, None)
        elif now >= self._short_since.setdefault(group.key, now) + self._cluster.config.rules.complete_within:
            del self._short_since[group.key]
            for pod in running:
                yield pod, f"its gang {group.name} could not be completed to {group.min_member} pods"

    def may_keep_room(self, key: str, now: float) -> bool:
        since = self._waiting_since.setdefault(key, now)
        older = self._favoured not in ("", key) and self._waiting_since[self._favoured] <= since
        return not older and now >= since + self._cluster.config.rules.reserve_after

    def favour(self, key: str, *, favoured: bool) -> None:
        """Room is kept for one gang at a time."""
        if favoured and key != self._favoured:
            for pod in self._cluster.members(self._favoured):
                self._cluster.drop_nomination(pod.uid)
        if favoured or key == self._favoured:
            self._favoured = key if favoured else ""
