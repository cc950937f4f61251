"""A live cluster as the scheduler sees it, for the commands that only look."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from msgspec import structs

from numafit.admin.snapshot_fields import reduced
from numafit.cycle.cache.cluster import Cluster, ModelObject
from numafit.engine.plugins.config import Config
from numafit.formats.annotations.markers import NOTE
from numafit.formats.core.pod import DEFAULT_NAMESPACE, read_pod
from numafit.formats.kinds import read_object
from numafit.kube import inventory, resources
from numafit.kube.client import ApiError, Client, Object, Params, connect
from numafit.kube.leases import AGENT_SELECTOR
from numafit.kube.resources import Resource
from numafit.kube.watch import Watch
from numafit.model.errors import InputError, NumafitError
from numafit.model.refusal import Reason, Refusal
from numafit.model.report import NodeReport

_ESSENTIAL = (resources.PODS, resources.NODES)
_KINDS: tuple[Sequence[Resource], ...] = (
    *((resource,) for resource in inventory.BUILT_IN),
    *inventory.CUSTOM,
    (resources.LEASES,),
)
_HEARTBEAT_CHECK = 5.0  # seconds; a Lease runs out without any event


class LiveCluster:
    """Only the fields that scheduling reads are kept. An object that cannot be read gives a warning."""

    def __init__(self, client: Client) -> None:
        self.namespace = client.credentials.namespace or DEFAULT_NAMESPACE
        self.connected = True
        self.forbidden: set[Resource] = set()
        self.unserved: set[Resource] = set()
        self.client = client
        self._objects: dict[str, tuple[Object, ModelObject]] = {}  # by UID
        self._leases: dict[str, Object] = {}
        self._complaints: dict[str, str] = {}  # by UID
        self._unreadable_reports: dict[str, tuple[str, str]] = {}  # the node and the complaint, by UID

    @property
    def warnings(self) -> list[str]:
        kinds = ", ".join(sorted({each.plural for each in self.forbidden}))
        return [f"you may not list {kinds}, so the answer may be incomplete"] * bool(kinds) + [
            *self._complaints.values()
        ]

    def objects(self) -> Iterator[tuple[Object, ModelObject]]:
        """Each as a manifest and as it was read."""
        return iter(self._objects.values())

    def dead_agents(self) -> set[str]:
        if resources.LEASES in self.forbidden:
            return set()
        leases = (lease for lease in self._leases.values() if not inventory.has_run_out(lease))
        alive = {lease.get("spec", {}).get("holderIdentity") for lease in leases}
        return {obj.name for _, obj in self.objects() if isinstance(obj, NodeReport) and obj.agent} - alive

    def cluster(self, config: Config) -> Cluster:
        cluster = Cluster(config)
        cluster.moves.now = time.time()
        cluster.ledger.unreadable_reports.update(self._unreadable_reports)
        for _, obj in self.objects():
            cluster.apply(obj)
        for node in self.dead_agents():
            cluster.set_agent_down(node, True)
        return cluster

    async def load(self) -> None:
        for versions in _KINDS:
            for resource in versions:
                if await self._list(resource, _params(resource), self._put):
                    break

    async def changes(self, pause: float) -> AsyncIterator[None]:
        """Yields whenever something may look different, at most once in `pause` seconds. Call `load` first."""
        changed = asyncio.Event()

        def put(document: Object) -> None:
            self._put(document)
            changed.set()

        def drop(document: Object) -> None:
            for table in (self._objects, self._leases, self._complaints, self._unreadable_reports):
                table.pop(document["metadata"]["uid"], None)
            changed.set()

        watches = [Watch(self.client, kind, put, drop, params=_params(kind[0]), optional=True) for kind in _KINDS]
        self._objects, self._leases = {}, {}  # a watch cannot tell of what went before its own listing
        tasks = [asyncio.create_task(watch.run()) for watch in watches]
        try:
            for watch in watches:
                await watch.synced.wait()
            while True:
                changed.clear()
                self.connected = all(watch.connected for watch in watches)
                began = time.monotonic()
                yield
                await asyncio.sleep(max(pause, time.monotonic() - began))  # a large fleet leaves the watches time
                with suppress(TimeoutError):
                    await asyncio.wait_for(changed.wait(), _HEARTBEAT_CHECK)
        finally:
            for task in tasks:
                task.cancel()

    async def ask(self, resource: Resource, params: Params) -> list[Object] | None:
        """Whole objects, which are not kept. None if the user may not list them."""
        found: list[Object] = []
        await self._list(resource, params, found.append)
        return None if resource in self.forbidden else found

    async def _list(self, resource: Resource, params: Params, take: Callable[[Object], None]) -> bool:
        """Whether the server has this kind, and lets us list it."""
        try:
            async for page in self.client.pages(resource, params=params):
                for document in page["items"]:
                    take(document)
        except ApiError as error:
            if resource in _ESSENTIAL or error.status not in (403, 404):
                raise _fault(self.client, resource, error) from None
            (self.forbidden if error.status == 403 else self.unserved).add(resource)
            return False
        return True

    def _put(self, document: Object) -> None:
        uid = document["metadata"]["uid"]
        if document["kind"] == resources.LEASES.kind:
            self._leases[uid] = document
            return
        self._complaints.pop(uid, None)
        self._unreadable_reports.pop(uid, None)
        try:
            obj = read_object(document := reduced(document))
        except InputError as error:
            self._complaints[uid], obj = f"{error} (it is set aside)", None
            if document["kind"] in resources.REPORT_KINDS:
                self._unreadable_reports[uid] = document["metadata"]["name"], str(error)
            if document["kind"] == resources.PODS.kind:
                document = reduced(inventory.stand_in(document))
                document["metadata"]["annotations"][NOTE] = f"stands for a pod that cannot be read: {error}"
                obj = structs.replace(
                    read_pod(document), problem=Refusal(Reason.INVALID, "{detail}", detail=str(error))
                )
        if obj is None:
            self._objects.pop(uid, None)
        else:
            self._objects[uid] = document, obj


@asynccontextmanager
async def open_cluster(kubeconfig: Path | None, context: str | None) -> AsyncIterator[LiveCluster]:
    async with connect(kubeconfig, context) as client:
        live = LiveCluster(client)
        await live.load()
        yield live


def load_cluster(kubeconfig: Path | None, context: str | None) -> LiveCluster:
    async def load() -> LiveCluster:
        async with open_cluster(kubeconfig, context) as live:
            return live

    return asyncio.run(load())


def _params(resource: Resource) -> Params:
    return {"labelSelector": AGENT_SELECTOR} if resource is resources.LEASES else {}


def _fault(client: Client, resource: Resource, error: ApiError) -> NumafitError:
    if not error.status:
        return error
    remedy = {
        401: "log in again, or pass another --kubeconfig or --context",
        403: f"ask for the right to list {resource.plural} in all namespaces, or pass another --context",
        404: "check that the kubeconfig's server is a Kubernetes API server",
    }.get(error.status, "try again, and check the API server if it lasts")
    return NumafitError(f"{client.credentials.server} does not list {resource.plural}: {error}; {remedy}")
