"""What time does to those who wait: a gang that is cut short is evicted, and the oldest pod or gang has room kept."""

import math
from collections.abc import Iterator

from numafit.cycle.cache.cluster import Cluster
from numafit.cycle.gangs.admission import Gang
from numafit.model.pod import Pod

_HOPELESS_FOR = 300.0  # seconds; thousands of pods that fit no empty node must not be searched for at every wake


class GangTimeouts:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._waiting: dict[str, tuple[float, Gang]] = {}  # by key, since when
        self._short_since: dict[str, float] = {}
        self._hopeless_until: dict[str, float] = {}
        self._favoured = ""  # the one whose turn it is to have room kept

    def forget(self, key: str) -> None:
        if self._waiting.pop(key, None):
            self._short_since.pop(key, None)
            self._hopeless_until.pop(key, None)
            self.favour(key, favoured=False)

    def forget_idle(self) -> None:
        """Drop those that no longer have a pod waiting."""
        for key, (_, gang) in list(self._waiting.items()):
            if not any(pod.uid in self._cluster.queue.pods for pod in gang.members):
                self.forget(key)

    def next_due(self, key: str, now: float) -> float:
        rules, since = self._cluster.config.rules, self._waiting[key][0] if key in self._waiting else math.inf
        times = (since + rules.reserve_after, self._short_since.get(key, math.inf) + rules.complete_within)
        return min((time for time in times if time > now), default=math.inf)

    def overdue(self, gang: Gang, now: float) -> Iterator[tuple[Pod, str]]:
        """Call when it has failed to reach its minimum. Gives the members to evict, and why."""
        self._waiting[gang.key] = self._since(gang.key, now), gang
        if gang.group is None:
            return
        running = [pod for pod in self._cluster.counted_members(gang.group.key) if not pod.ended]
        if not running:
            self._short_since.pop(gang.key, None)
        elif now >= self._short_since.setdefault(gang.key, now) + self._cluster.config.rules.complete_within:
            del self._short_since[gang.key]
            for pod in running:
                yield pod, f"its gang {gang.group.name} could not be completed to {gang.group.min_member} pods"

    def may_keep_room(self, key: str, now: float) -> bool:
        since = self._since(key, now)
        older = self._favoured not in ("", key) and self._since(self._favoured, now) <= since
        due = max(since + self._cluster.config.rules.reserve_after, self._hopeless_until.get(key, -math.inf))
        return not older and now >= due

    def note_hopeless(self, key: str, now: float) -> None:
        self._hopeless_until[key] = now + _HOPELESS_FOR

    def favour(self, key: str, *, favoured: bool) -> None:
        """Room is kept for one at a time."""
        if favoured and self._favoured not in ("", key):
            for pod in self._waiting[self._favoured][1].members:
                self._cluster.drop_nomination(pod.uid)
        if favoured or key == self._favoured:
            self._favoured = key if favoured else ""

    def _since(self, key: str, now: float) -> float:
        return self._waiting[key][0] if key in self._waiting else now
