"""The pods that are due for a try, in order of their queues, then of their jobs, and then within a job."""

import heapq
from collections.abc import Callable, Iterable
from typing import Any, Protocol

Order = tuple[Any, ...]


class Ordering(Protocol):
    def place_of(self, uid: str) -> tuple[str, str, Order]:
        """The pod's queue, its job, and its order in that job."""

    def job_order(self, uid: str) -> Order:
        """That of the job whose first pod this is."""

    def queue_order(self) -> Callable[[str], Order]: ...


class _Heap:
    """Its items' keys may change."""

    def __init__(self) -> None:
        self.keys: dict[str, Order] = {}
        self._heap: list[tuple[Order, str]] = []

    def set(self, item: str, key: Order | None) -> None:
        """None takes it out."""
        if key is None:
            self.keys.pop(item, None)
        elif self.keys.get(item) != key:
            self.keys[item] = key
            heapq.heappush(self._heap, (key, item))

    def first(self) -> tuple[Order, str]:
        while self.keys.get(self._heap[0][1]) != self._heap[0][0]:
            heapq.heappop(self._heap)
        return self._heap[0]


class ActiveQueue:
    def __init__(self, ordering: Ordering, uids: Iterable[str] = ()) -> None:
        """The order is asked for only when a pod is about to be taken, since its group or class may come after it."""
        self.pods: dict[str, tuple[str, str] | None] = dict.fromkeys(uids)  # each with its queue and job
        self._ordering = ordering
        self._unsorted = list(self.pods)
        self._jobs: dict[str, dict[str, _Heap]] = {}  # by job and queue, since a gang's pods may name several
        self._queues: dict[str, _Heap] = {}
        self._changed: set[str] = set()  # jobs

    def add(self, uid: str) -> None:
        """Also for one that is there, and whose order may have changed."""
        self.discard(uid)
        self.pods[uid] = None
        self._unsorted.append(uid)

    def discard(self, uid: str) -> None:
        if place := self.pods.pop(uid, None):
            self._jobs[place[1]][place[0]].set(uid, None)
            self._changed.add(place[1])

    def reorder_job(self, job: str) -> None:
        self._changed.add(job)

    def first(self) -> str | None:
        self._sort()
        if not self._queues:
            return None
        queues = list(self._queues)
        if len(queues) > 1:
            ranks = list(map(self._ordering.queue_order(), queues))
            best = min(ranks)
            queues = [queue for queue, rank in zip(queues, ranks, strict=True) if rank == best]
        (_, job), queue = min((self._queues[queue].first(), queue) for queue in queues)
        return self._jobs[job][queue].first()[1]

    def _sort(self) -> None:
        for uid in self._unsorted:
            if uid in self.pods and self.pods[uid] is None:
                queue, job, order = self._ordering.place_of(uid)
                self.pods[uid] = queue, job
                self._jobs.setdefault(job, {}).setdefault(queue, _Heap()).set(uid, order)
                self._changed.add(job)
        for job in self._changed:
            for queue, members in list(self._jobs.get(job, {}).items()):
                jobs = self._queues.get(queue) or self._queues.setdefault(queue, _Heap())
                jobs.set(job, self._ordering.job_order(members.first()[1]) if members.keys else None)
                if not jobs.keys:
                    del self._queues[queue]
                if not members.keys:
                    del self._jobs[job][queue]
            if not self._jobs.get(job):
                self._jobs.pop(job, None)
        self._unsorted, self._changed = [], set()
