"""List and watch: keeps a consumer up to date with one kind of object, whatever happens to the connection."""

import asyncio
import logging
import random
import time
from collections.abc import Callable, Sequence
from contextlib import aclosing

import msgspec

from numafit.kube.client import ApiError, Client, Object, Params, backoff
from numafit.kube.resources import Resource
from numafit.kube.shapes import WatchEvent, event_decoder
from numafit.model.errors import NumafitError

log = logging.getLogger(__name__)

_ABSENT_POLL = 3.0  # seconds between looks for a CRD that is not installed
_SHORTEST_STREAM = 1.0  # a server that hangs up sooner is not asked again at once


class Watch:
    """Calls `on_change` for each new or changed object, and `on_delete` for each that is gone.

    An object that vanished while the stream was broken is passed with only its kind, name, namespace and UID. One that
    was recreated under its name is deleted first. `resource` may list versions in order of preference. An `optional`
    kind counts as empty while its CRD is absent. The server is asked to end each stream within `period` seconds, so
    one that stays silent for longer is dead.
    """

    def __init__(
        self,
        client: Client,
        resource: Resource | Sequence[Resource],
        on_change: Callable[[Object], None],
        on_delete: Callable[[Object], None],
        *,
        params: Params | None = None,
        optional: bool = False,
        period: int = 120,
    ) -> None:
        self._versions = [resource] if isinstance(resource, Resource) else list(resource)
        self._client, self._on_change, self._on_delete = client, on_change, on_delete
        self._params, self._optional, self._period = dict(params or {}), optional, period
        self.resource = self._versions[0]
        self.synced = asyncio.Event()  # set once the first listing is complete
        self.served = False  # whether the server has this kind
        self.connected = False  # false while changes may be going unseen
        self._known: dict[str, tuple[str, str]] = {}  # namespace/name: (UID, resourceVersion)
        self._version = ""
        self._attempt: asyncio.Task[None] | None = None
        self._relisted: list[asyncio.Event] = []
        self._complaint = ""

    async def run(self) -> None:
        """Runs until it is cancelled."""
        pauses = backoff()
        while True:
            began = time.monotonic()
            self._attempt = asyncio.create_task(self._list_and_follow())
            try:
                await asyncio.wait([self._attempt])
            finally:
                self._attempt.cancel()
            if self._attempt.cancelled():
                continue
            if error := self._attempt.exception():
                if not isinstance(error, NumafitError | msgspec.DecodeError):
                    raise error
                self._failed(error)
            if time.monotonic() - began < _SHORTEST_STREAM:
                await asyncio.sleep(next(pauses))
            else:
                pauses = backoff()

    async def relist(self) -> None:
        """Return once the consumer has seen a listing that began after this call."""
        done = asyncio.Event()
        self._relisted.append(done)
        self._version = ""
        if self._attempt:
            self._attempt.cancel()
        await done.wait()

    async def reaches(self, version: int, patience: float) -> bool:
        """Whether the consumer sees everything up to this version within so many seconds."""
        deadline = time.monotonic() + patience
        while not (self._version.isdecimal() and int(self._version) >= version):
            if time.monotonic() > deadline:
                return False
            await asyncio.sleep(0.005)
        return True

    async def _list_and_follow(self) -> None:
        if not self._version:
            await self._list()
            self.connected = True
            self.synced.set()
            while self._relisted:
                self._relisted.pop().set()
        if self._version:
            await self._follow()
        else:
            await asyncio.sleep(_ABSENT_POLL)

    async def _list(self) -> None:
        for resource in self._versions:
            try:
                await self._replace(resource)
                self.served = True
                return
            except ApiError as error:
                if not self._optional or error.status not in (403, 404):
                    raise
                if error.status == 403:  # RBAC answers first, so the CRD may or may not be there
                    if self.served:
                        raise
                    self._complain(error)
        self.served = False
        self._drop(set(self._known))

    async def _replace(self, resource: Resource) -> None:
        unseen = set(self._known)
        async for page in self._client.pages(resource, params=self._params):
            self.resource, version = resource, page["metadata"]["resourceVersion"]
            for item in page.pop("items"):
                unseen.discard(self._changed(item))
        self._drop(unseen)
        self._version = version

    async def _follow(self) -> None:
        lifetime = random.randint((self._period + 1) // 2, self._period)
        params: Params = {
            **self._params,
            "watch": "true",
            "resourceVersion": self._version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": lifetime,
        }
        silence = lifetime + min(self._period, 5)
        async with aclosing(self._client.stream(self.resource.path(), params, silence)) as stream:
            async for lines in stream:
                for event in event_decoder(self.resource).decode_lines(lines):
                    self._handle(event)
        self.connected = True

    def _handle(self, event: WatchEvent[Object]) -> None:
        if event.type == "ERROR":
            raise ApiError.from_status(event.object)
        self._version, self.connected, self._complaint = event.object["metadata"]["resourceVersion"], True, ""
        if event.type == "DELETED":
            self._known.pop(_key(event.object), None)
            self._tell(self._on_delete, event.object)
        elif event.type != "BOOKMARK":
            self._changed(event.object)

    def _changed(self, item: Object) -> str:
        key, meta = _key(item), item["metadata"]
        before, now = self._known.get(key), (meta["uid"], meta["resourceVersion"])
        if before != now:
            if before and before[0] != now[0]:
                self._drop({key})
            self._known[key] = now
            self._tell(self._on_change, item)
        return key

    def _drop(self, keys: set[str]) -> None:
        for key in sorted(keys):
            namespace, _, name = key.partition("/")
            meta = {"name": name, "uid": self._known.pop(key)[0]} | ({"namespace": namespace} if namespace else {})
            stub = {"apiVersion": self.resource.api_version, "kind": self.resource.kind, "metadata": meta}
            self._tell(self._on_delete, stub)

    def _tell(self, handler: Callable[[Object], None], item: Object) -> None:
        try:
            handler(item)
        except Exception:  # one bad object never stops the others
            log.exception("cannot handle an object", extra={"kind": self.resource.kind, "object": _key(item)})

    def _failed(self, error: Exception) -> None:
        self.connected = False
        status = error.status if isinstance(error, ApiError) else 0
        if status in (404, 410) or "too large resource version" in str(error).lower():
            self._version = ""
        if status != 410:
            self._complain(error)

    def _complain(self, error: Exception) -> None:
        if str(error) != self._complaint:
            self._complaint = str(error)
            log.warning("cannot watch; trying again", extra={"kind": self.resource.kind, "error": str(error)})


def _key(item: Object) -> str:
    meta = item["metadata"]
    return f"{meta.get('namespace', '')}/{meta['name']}"
