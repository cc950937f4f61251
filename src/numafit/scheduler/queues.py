"""Writes each Queue's use into its status, and creates the Queues that Volcano's controllers expect of a scheduler."""

import time
from collections.abc import Collection
from functools import partial

from numafit.cycle.cache.cluster import Cluster
from numafit.kube.client import ApiError, Client, Object
from numafit.kube.resources import VOLCANO_QUEUES
from numafit.model.batch import Queue
from numafit.model.resources import format_amount
from numafit.scheduler.write_queue import WriteQueue

VOLCANO = "volcano"
_DEFAULT_QUEUES = {"root": False, "default": True}  # whether each is reclaimable
_PERIOD = 1.0  # seconds between two writes of one status


class Queues:
    def __init__(self, client: Client, cluster: Cluster, names: Collection[str], writes: WriteQueue) -> None:
        self._client, self._cluster, self._names, self._writes = client, cluster, names, writes
        self._allocated: dict[str, dict[str, str]] = {}  # as each Queue's status has it
        self._ours: set[str] = set()  # those that have had a pod of ours; Volcano's own scheduler may have the others
        self._requested, self._due = False, 0.0

    def set_queue(self, queue: Queue, document: Object | None) -> None:
        """No document means that it is deleted."""
        if document is None:
            self._allocated.pop(queue.name, None)
            self._requested = False
        elif document["kind"] == VOLCANO_QUEUES.kind:
            self._allocated[queue.name] = (document.get("status") or {}).get("allocated") or {}

    def note_ours(self, queue: str) -> None:
        self._ours.add(queue)

    def review_all(self) -> None:
        self._requested = False

    def flush(self, served: bool) -> None:
        if served and not self._requested:
            for name in _DEFAULT_QUEUES.keys() - self._allocated.keys():
                self._writes.put(("queue", name), partial(self._create, name))
        self._requested = served
        if self._allocated and (now := time.monotonic()) >= self._due:
            self._due, tree = now + _PERIOD, self._cluster.quota.tree
            ours = {name for queue in self._ours for name in tree.chain(queue)}
            for name in self._allocated if VOLCANO in self._names else ours & self._allocated.keys():
                used = {key: format_amount(key, amount) for key, amount in tree.use_of(name).items()}
                if used != self._allocated[name]:
                    self._writes.put(("queue status", name), partial(self._write, name, used))

    async def _create(self, name: str) -> None:
        queue = {
            "apiVersion": VOLCANO_QUEUES.api_version,
            "kind": VOLCANO_QUEUES.kind,
            "metadata": {"name": name},
            "spec": {"weight": 1, "reclaimable": _DEFAULT_QUEUES[name]},
        }
        try:
            await self._client.create(VOLCANO_QUEUES.path(), queue)
        except ApiError as error:
            if error.status != 409:
                self._requested = False  # Volcano's webhook may not be up yet
                raise

    async def _write(self, name: str, used: dict[str, str]) -> None:
        if name in self._allocated:
            # It counts as written even if it is refused, or a missing right would be met again every second.
            dropped, self._allocated[name] = dict.fromkeys(self._allocated[name]), used
            patch = {"status": {"allocated": dropped | used}}
            await self._client.patch(VOLCANO_QUEUES.path(name, subresource="status"), patch)
