"""Keeps the cluster's state equal to the API server's."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from functools import partial

from msgspec import structs

from numafit.cycle.cache.cluster import Cluster, ModelObject
from numafit.formats.core.pod import read_pod
from numafit.formats.dra.claims import read_resource_claim
from numafit.formats.kinds import read_object
from numafit.formats.unused_fields import FieldWarnings
from numafit.kube import resources
from numafit.kube.client import Client, Object
from numafit.kube.inventory import BUILT_IN, CUSTOM, stand_in
from numafit.kube.leases import AGENT_SELECTOR
from numafit.kube.resources import Resource
from numafit.kube.watch import Watch
from numafit.model.dra import ResourceClaim
from numafit.model.errors import InputError
from numafit.model.pod import Pod
from numafit.model.refusal import Reason, Refusal
from numafit.model.report import NodeReport
from numafit.scheduler.heartbeats import Heartbeats

log = logging.getLogger(__name__)

_WATCH_PERIOD = 20  # seconds; a silent watch stalls scheduling for about this long

Observer = Callable[[ModelObject | None, ModelObject | None, Object], None]
"""Gets an object's old and new state, either of which may be None, and the document that it came from."""


class Feed:
    def __init__(self, client: Client, cluster: Cluster, observer: Observer, on_liveness: Callable[[], None]) -> None:
        self._client, self._cluster, self._observer, self._on_liveness = client, cluster, observer, on_liveness
        self._objects: dict[str, ModelObject] = {}  # by UID: a deletion may come with no more than that
        self._ahead: dict[str, int] = {}  # by UID: the versions of claims that we know of before their watch does
        self.unreadable: dict[str, str] = {}  # the complaint, by UID
        self._fields = FieldWarnings(live=True)
        self.heartbeats = Heartbeats(self._judge_agent)
        self.watches = {resource: self._watch([resource], optional=False) for resource in BUILT_IN}
        self.watches |= {versions[0]: self._watch(versions, optional=True) for versions in CUSTOM}
        self.watches[resources.LEASES] = Watch(
            client,
            resources.LEASES,
            self.heartbeats.observe,
            self.heartbeats.forget,
            params={"labelSelector": AGENT_SELECTOR},
            period=_WATCH_PERIOD,
        )

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for watch in self.watches.values():
                tasks.create_task(watch.run())

    async def synced(self) -> None:
        for watch in self.watches.values():
            await watch.synced.wait()

    def unlisted(self) -> list[str]:
        return [resource.plural for resource, watch in self.watches.items() if not watch.synced.is_set()]

    def take(self, document: Object) -> ResourceClaim:
        """Count a claim as a request has just returned it. The watch may yet bring older copies, or its deletion."""
        claim = read_resource_claim(document)
        known = self._objects.get(claim.uid)
        if isinstance(known, ResourceClaim) and int(claim.resource_version) > int(known.resource_version):
            self._ahead[claim.uid] = int(claim.resource_version)
            self._set(claim.uid, claim, document)
        return claim

    def _watch(self, versions: Sequence[Resource], *, optional: bool) -> Watch:
        kind = versions[0].api_version.rpartition("/")[0], versions[0].kind
        changed = partial(self._changed, kind)
        return Watch(self._client, versions, changed, self._deleted, optional=optional, period=_WATCH_PERIOD)

    def _changed(self, kind: tuple[str, str], document: Object) -> None:
        uid = document["metadata"]["uid"]
        if uid in self._ahead:
            if (lag := self._ahead[uid] - int(document["metadata"]["resourceVersion"])) <= 0:
                del self._ahead[uid]
            if lag >= 0:
                return
        self._cluster.ledger.unreadable_reports.pop(uid, None)
        try:
            new = read_object(document, kind)
            complaint = f"Pod {new.key}: {new.unreadable}" if isinstance(new, Pod) and new.unreadable else ""
            if not (isinstance(new, Pod) and (new.node or uid in self._objects)):  # it matters only before it is placed
                for warning in self._fields.fresh(document, kind):
                    log.warning("a field is not followed", extra={"warning": warning})
        except InputError as error:
            complaint = str(error)
            new = _stand_in(document, error) if document["kind"] == resources.PODS.kind else None
            if document["kind"] in resources.REPORT_KINDS:
                self._cluster.ledger.unreadable_reports[uid] = document["metadata"]["name"], complaint
        if complaint != self.unreadable.pop(uid, "") and complaint:
            log.warning("cannot read an object", extra={"error": complaint})
        if complaint:
            self.unreadable[uid] = complaint
        self._set(uid, new, document)

    def _deleted(self, document: Object) -> None:
        self.unreadable.pop(document["metadata"]["uid"], None)
        self._cluster.ledger.unreadable_reports.pop(document["metadata"]["uid"], None)
        self._ahead.pop(document["metadata"]["uid"], None)
        self._set(document["metadata"]["uid"], None, document)

    def _set(self, uid: str, new: ModelObject | None, document: Object) -> None:
        old = self._objects.pop(uid, None)
        if new is not None:
            self._objects[uid] = new
            self._cluster.apply(new)
        elif old is not None:
            self._cluster.delete(old)
        if isinstance(report := new or old, NodeReport):
            self._judge_agent(report.name)
        self._observer(old, new, document)

    def _judge_agent(self, node: str) -> None:
        """A heartbeat is expected only where an agent published the report."""
        if entry := self._cluster.ledger.entries.get(node):
            down = bool(entry.report and entry.report.agent) and not self.heartbeats.alive(node)
            if down != entry.agent_down:
                self._cluster.set_agent_down(node, down)
                self._on_liveness()


def _stand_in(document: Object, error: InputError) -> Pod:
    return structs.replace(read_pod(stand_in(document)), problem=Refusal(Reason.INVALID, "{detail}", detail=str(error)))
