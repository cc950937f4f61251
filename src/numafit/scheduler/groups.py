"""Keeps PodGroups' status current."""

import time
from collections import defaultdict
from collections.abc import Collection
from functools import partial
from typing import NamedTuple

from numafit.cycle.cache.cluster import Cluster
from numafit.cycle.gangs.enqueue import enqueue_refusal
from numafit.kube.client import ApiError, Client, Object, timestamp
from numafit.kube.resources import COSCHEDULING_GROUPS, KOORDINATOR_GROUPS, VOLCANO_GROUPS, VOLCANO_JOBS
from numafit.model.batch import GroupApi, PodGroup
from numafit.model.pod import Pod
from numafit.scheduler.phases import Status, coscheduling_status, volcano_status
from numafit.scheduler.queues import VOLCANO
from numafit.scheduler.write_queue import WriteQueue

_REVIEW_PERIOD = 1.0  # seconds
_RESOURCES = {each.api_version: each for each in (VOLCANO_GROUPS, COSCHEDULING_GROUPS, KOORDINATOR_GROUPS)}


class _Group(NamedTuple):
    spec: PodGroup
    status: Status
    version: str
    job: str  # the Volcano Job that owns it


class Groups:
    """Changes only mark a group, and `flush` writes: a gang of a thousand pods costs a few writes."""

    def __init__(self, client: Client, cluster: Cluster, names: Collection[str], writes: WriteQueue) -> None:
        self._client, self._cluster, self._names, self._writes = client, cluster, names, writes
        self._groups: dict[tuple[GroupApi, str], _Group] = {}
        self._members: defaultdict[str, dict[str, Pod]] = defaultdict(dict)
        self._stale: set[str] = set()
        self._review_due = 0.0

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

    def review_all(self) -> None:
        """A new leader does not know which writes the last one left undone."""
        self._stale.update(key for _, key in self._groups)

    def flush(self, queues_served: bool) -> None:
        if (now := time.monotonic()) >= self._review_due:  # any change in the cluster may let a job in
            self._review_due = now + _REVIEW_PERIOD
            held = (each.spec for each in self._groups.values() if each.status.get("phase") == "Pending")
            self._stale.update(each.key for each in held if each.api is GroupApi.VOLCANO and self._admits(each))
        for key in sorted(self._stale, key=self._turn):
            for api in GroupApi:
                if (api, key) in self._groups:
                    self._writes.put((api, key), partial(self._update, api, key, queues_served))
        self._stale.clear()

    def _turn(self, key: str) -> tuple[object, ...]:
        cluster = self._cluster
        if (group := cluster.groups.get(key)) is None:
            return ()
        return cluster.quota.tree.rank(cluster.queue_of(group)), -cluster.priority_of(group), group.created, key

    async def _update(self, api: GroupApi, key: str, queues_served: bool) -> None:
        if (group := self._groups.get((api, key))) is None:
            return
        pods = list(self._members.get(key, {}).values())

        def wanted() -> Status:
            if api is not GroupApi.VOLCANO:
                return coscheduling_status(group.spec, pods, group.status)
            admissible = not queues_served or self._admits(group.spec)
            return volcano_status(group.spec, pods, group.status, admissible, timestamp())

        # Go leaves zeros out, so an absent count equals 0.
        if any(group.status.get(name, 0) != value for name, value in wanted().items()) and await self._ours(
            group, pods
        ):
            status = wanted()  # another job may have been let in meanwhile
            if status.get("phase") == "Inqueue":
                self._cluster.enqueued.add(key)
            try:
                await self._write(group, status)
            except BaseException:
                self._cluster.enqueued.discard(key)
                raise

    def _admits(self, group: PodGroup) -> bool:
        queue = self._cluster.quota.queues.get(self._cluster.queue_of(group))
        return queue is not None and queue.open and not enqueue_refusal(self._cluster, group)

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
