"""The pods that need a node: which is next, and which wait for something to change."""

import math
from collections.abc import Iterable
from itertools import count

from numafit.cycle.decisions import Wait
from numafit.cycle.queue.active import ActiveQueue, Ordering

_FIRST_BACKOFF, _LONGEST_BACKOFF = 0.05, 10.0


class SchedulingQueue:
    def __init__(self, ordering: Ordering) -> None:
        self.pods: dict[str, int] = {}  # each UID with its place in the input
        self.unschedulable: dict[str, Wait] = {}  # those that were tried, with the last answer
        self.next_due = math.inf
        self._ordering, self.active = ordering, ActiveQueue(ordering)
        self._places: dict[str, int] = {}
        self._counter = count()
        self._alarms: dict[str, float] = {}
        self._failures: dict[str, int] = {}
        self._failed: list[str] = []

    @property
    def has_work(self) -> bool:
        return bool(self.active.pods or self._failed)

    @property
    def queued(self) -> int:
        return len(self.active.pods)

    def add(self, uid: str) -> None:
        self._admit(uid)
        self.retry((uid,))

    def add_after_failure(self, uid: str) -> None:
        self._admit(uid)
        self._failures[uid] = self._failures.get(uid, -1) + 1
        self._failed.append(uid)

    def retry(self, uids: Iterable[str]) -> None:
        for uid in uids:
            if uid in self.pods and uid not in self.active.pods:
                self.active.add(uid)

    def reorder(self, uid: str) -> None:
        if uid in self.active.pods:
            self.active.add(uid)

    def reorder_all(self) -> None:
        self.active = ActiveQueue(self._ordering, self.active.pods)

    def remove(self, uid: str) -> None:
        """It has a node for now, but keeps its place in case its Binding fails."""
        self.active.discard(uid)
        for table in (self.pods, self.unschedulable, self._alarms):
            table.pop(uid, None)

    def forget(self, uid: str) -> None:
        if self._places.pop(uid, None) is not None:
            self.remove(uid)
            self._failures.pop(uid, None)

    def add_unschedulable(self, wait: Wait, retry_at: float) -> bool:
        """Says whether the pod was due for an answer, and not only looked at along with its gang."""
        uid = wait.pod.uid
        due = uid in self.active.pods or uid not in self.unschedulable
        self.active.discard(uid)
        self.unschedulable[uid] = wait
        self._set_alarm(uid, retry_at)
        return due

    def pass_over(self, uids: Iterable[str]) -> None:
        """Out of the queue with no new answer, until the caller retries them."""
        for uid in uids:
            self.active.discard(uid)

    def flush(self, now: float) -> None:
        """Queue the pods whose time has come."""
        while self._failed:
            if (uid := self._failed.pop()) in self.pods:
                self._set_alarm(uid, now + min(_LONGEST_BACKOFF, _FIRST_BACKOFF * 2 ** min(20, self._failures[uid])))
        if now >= self.next_due:
            self.retry([uid for uid, due in self._alarms.items() if due <= now])
            self._alarms = {uid: due for uid, due in self._alarms.items() if due > now}
            self.next_due = min(self._alarms.values(), default=math.inf)

    def _admit(self, uid: str) -> None:
        self.pods[uid] = self._places.setdefault(uid, next(self._counter))

    def _set_alarm(self, uid: str, due: float) -> None:
        self._alarms[uid] = due
        self.next_due = min(self.next_due, due)
