"""Keeps PodGroups' status current, and creates the Queues that Volcano's controllers expect of a scheduler."""

from collections import defaultdict
from collections.abc import Collection
from functools import partial
from typing import NamedTuple

from numafit.kube.client import ApiError, Client, Object, timestamp
from numafit.kube.resources import COSCHEDULING_GROUPS, KOORDINATOR_GROUPS, VOLCANO_GROUPS, VOLCANO_JOBS, VOLCANO_QUEUES
from numafit.model.batch import GroupApi, PodGroup, Queue
from numafit.model.pod import Pod
from numafit.scheduler.phases import Status, coscheduling_status, volcano_status
from numafit.scheduler.write_queue import WriteQueue

VOLCANO = "volcano"
_DEFAULT_QUEUES = {"root": False, "default": True}  # whether each is reclaimable
_RESOURCES = {each.api_version: each for each in (VOLCANO_GROUPS, COSCHEDULING_GROUPS, KOORDINATOR_GROUPS)}


class _Group(NamedTuple):
    spec: PodGroup
    status: Status
    version: str
    job: str  # the Volcano Job that owns it


class Groups:
    """Changes only mark a group, and `flush` writes: a gang of a thousand pods costs a few writes."""

    def __init__(self, client: Client, names: Collection[str], writes: WriteQueue) -> None:
        self._client, self._names, self._writes = client, names, writes
        self._groups: dict[tuple[GroupApi, str], _Group] = {}
        self._members: defaultdict[str, dict[str, Pod]] = defaultdict(dict)
        self._queues: dict[str, Queue] = {}
        self._stale: set[str] = set()
        self._queues_requested = False

    def set_group(self, group: PodGroup, document: Object | None) -> None:
        """No document means that it is deleted."""
        if document is None:
            self._groups.pop((group.api, group.key), None)
            return
        meta = document["metadata"]
        owners = (ref for ref in meta.get("ownerReferences", ()) if ref["apiVersion"] == VOLCANO_JOBS.api_version)
        job = next((ref["name"] for ref in owners if ref["kind"] == VOLCANO_JOBS.kind), "")
        self._groups[group.api, group.key] = _Group(group, document.get("status") or {}, meta["resourceVersion"], job)
        self._stale.add(group.key)

    def set_member(self, pod: Pod, present: bool) -> None:
        key = f"{pod.namespace}/{pod.group}"
        self._members[key][pod.uid] = pod
        if not present:
            del self._members[key][pod.uid]
            if not self._members[key]:
                del self._members[key]
        if any((api, key) in self._groups for api in GroupApi):
            self._stale.add(key)

    def set_queue(self, queue: Queue, present: bool) -> None:
        self._queues[queue.name] = queue
        if not present:
            del self._queues[queue.name]
            self._queues_requested = False
        self._stale.update(key for (_, key), group in self._groups.items() if group.status.get("phase") == "Pending")

    def review_all(self) -> None:
        """A new leader does not know which writes the last one left undone."""
        self._stale.update(key for _, key in self._groups)
        self._queues_requested = False

    def flush(self, queues_served: bool) -> None:
        if queues_served and not self._queues_requested:
            for name in _DEFAULT_QUEUES.keys() - self._queues.keys():
                self._writes.put(("queue", name), partial(self._create_queue, name))
        self._queues_requested = queues_served
        for key in self._stale:
            for api in GroupApi:
                if (api, key) in self._groups:
                    self._writes.put((api, key), partial(self._update, api, key, queues_served))
        self._stale.clear()

    async def _create_queue(self, name: str) -> None:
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
                self._queues_requested = False  # Volcano's webhook may not be up yet
                raise

    async def _update(self, api: GroupApi, key: str, queues_served: bool) -> None:
        if (group := self._groups.get((api, key))) is None:
            return
        pods = list(self._members.get(key, {}).values())
        if api is GroupApi.VOLCANO:
            admissible = not queues_served or self._admits(group.spec)
            status = volcano_status(group.spec, pods, group.status, admissible, timestamp())
        else:
            status = coscheduling_status(group.spec, pods, group.status)
        # Go leaves zeros out, so an absent count equals 0.
        if any(group.status.get(field, 0) != value for field, value in status.items()) and await self._ours(
            group, pods
        ):
            await self._write(group, status)

    def _admits(self, group: PodGroup) -> bool:
        queue, needed = self._queues.get(group.queue or "default"), dict(group.min_resources)
        return queue is not None and queue.open and all(needed.get(name, 0) <= most for name, most in queue.capability)

    async def _ours(self, group: _Group, pods: list[Pod]) -> bool:
        """A PodGroup names no scheduler, and Volcano's own may be running beside us."""
        if pods:
            return any(pod.scheduler in self._names for pod in pods)
        if group.spec.api is not GroupApi.VOLCANO:
            return False
        if VOLCANO in self._names:
            return True
        job = await self._client.get(VOLCANO_JOBS.path(group.job, group.spec.namespace)) if group.job else {}
        return job.get("spec", {}).get("schedulerName") in self._names

    async def _write(self, group: _Group, status: Status) -> None:
        path = _RESOURCES[group.spec.api].path(group.spec.name, group.spec.namespace)
        patch = {"metadata": {"resourceVersion": group.version}, "status": status}
        try:
            await self._client.patch(f"{path}/status", patch)
        except ApiError as error:
            if error.status not in (403, 404):  # Volcano's CRD has no such subresource, and so its role has no right
                raise
            await self._client.patch(path, patch)
