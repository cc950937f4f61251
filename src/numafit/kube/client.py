"""Requests to the API server."""

import asyncio
import random
import time
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, closing
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeAlias

import aiohttp
import msgspec
from yarl import URL

from numafit.kube.credentials import Credentials, Headers, load_credentials
from numafit.kube.poster import Poster
from numafit.kube.resources import Resource
from numafit.kube.shapes import page_decoder
from numafit.model.errors import NumafitError

Object: TypeAlias = dict[str, Any]
Params: TypeAlias = Mapping[str, str | int]

JSON = "application/json"
MERGE_PATCH = "application/merge-patch+json"
STRATEGIC_PATCH = "application/strategic-merge-patch+json"
PROTOBUF = "application/vnd.kubernetes.protobuf"
PAGE_SIZE = 500
_TO_SEND = 0.001  # seconds; a request takes a few turns of the event loop to leave

_TIMEOUT = aiohttp.ClientTimeout(total=30)
_THROTTLED_TRIES = 10
_LONGEST_RETRY_AFTER = 30
_WHOLE = msgspec.json.Decoder(dict[str, Any])
_BROKEN = (aiohttp.ClientError, OSError, TimeoutError)


class ApiError(NumafitError):
    """A refusal by the API server. Status 0 means that no reply came."""

    def __init__(self, status: int, reason: str, message: str) -> None:
        super().__init__(message)
        self.status, self.reason = status, reason

    @classmethod
    def from_status(cls, status: Object) -> "ApiError":
        return cls(status.get("code", 500), status.get("reason", ""), status.get("message", "no message"))

    @property
    def uncertain(self) -> bool:
        """Whether a write may have happened all the same, or may yet."""
        return self.status == 0 or self.status >= 500

    @property
    def transient(self) -> bool:
        """Whether the same request may succeed later."""
        return self.uncertain or self.status in (401, 429)


class Client:
    """Every method raises `ApiError`. Throttling is waited out, and a 401 is retried once with a fresh token."""

    def __init__(self, session: aiohttp.ClientSession, poster: Poster, credentials: Credentials) -> None:
        self.credentials = credentials
        self._session, self._poster = session, poster

    async def get(self, path: str, params: Params | None = None) -> Object:
        return _decode(await self.send("GET", path, params=params))

    async def find(self, path: str) -> Object | None:
        """The object, or None if there is none."""
        try:
            return await self.get(path)
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    async def create(self, path: str, body: Object) -> Object:
        return _decode(await self.send("POST", path, body))

    async def post(self, path: str, body: Object) -> None:
        await self.write("POST", path, body)

    async def write(self, method: str, path: str, body: Object, content_type: str = JSON) -> None:
        """As `send`, at half the cost, for what is sent for every pod and whose reply is not needed."""
        if not self.credentials.proxy:
            identity = await self._identity()
            try:
                async with asyncio.timeout(_TIMEOUT.total):
                    reply = await self._poster.send(method, path, msgspec.json.encode(body), content_type, identity)
            except _BROKEN as error:
                raise self._no_reply(error) from None
            if reply.status < 300:
                return
            if reply.status not in (401, 429):  # those were not carried out, and `send` sees them through
                raise _refusal(reply.status, reply.body)
            if reply.status == 429:
                await _wait_out(reply.retry_after)
        await self.send(method, path, body, content_type)

    async def replace(self, path: str, body: Object | bytes, content_type: str = JSON) -> Object:
        return _decode(await self.send("PUT", path, body, content_type))

    async def patch(self, path: str, body: Object, content_type: str = MERGE_PATCH) -> Object:
        return _decode(await self.send("PATCH", path, body, content_type))

    async def apply(self, path: str, body: Object) -> Object:
        """Create or update in one request, by server-side apply."""
        params = {"fieldManager": "numafit", "force": "true"}
        return _decode(await self.send("PATCH", path, body, "application/apply-patch+yaml", params))

    async def delete(self, path: str, uid: str = "") -> None:
        """With a UID, a newer object of the same name is spared, and the reply is 409."""
        await self.write("DELETE", path, {"preconditions": {"uid": uid}} if uid else {})

    async def pages(
        self, resource: Resource, namespace: str = "", params: Params | None = None
    ) -> AsyncIterator[Object]:
        """The pages of one consistent listing. Items get the `apiVersion` and `kind` that the server leaves out."""
        query = {**(params or {}), "limit": PAGE_SIZE}
        path = resource.path(namespace=namespace)
        fetching = asyncio.create_task(self.send("GET", path, params=query))
        try:
            while True:
                page = _decode(await fetching, page_decoder(resource))
                if token := page["metadata"].get("continue"):  # the server prepares the next while this one is read
                    fetching = asyncio.create_task(self.send("GET", path, params=query | {"continue": token}))
                    await asyncio.sleep(_TO_SEND)
                page["items"] = page.get("items") or []
                for item in page["items"]:
                    item["apiVersion"], item["kind"] = resource.api_version, resource.kind
                yield page
                if not token:
                    return
        finally:
            if not fetching.cancel() and not fetching.cancelled():
                fetching.exception()  # or an error that nobody waited for would be logged

    async def list(self, resource: Resource, namespace: str = "", params: Params | None = None) -> list[Object]:
        return [item async for page in self.pages(resource, namespace, params) for item in page["items"]]

    async def send(
        self,
        method: str,
        path: str,
        body: Object | bytes | None = None,
        content_type: str = JSON,
        params: Params | None = None,
    ) -> bytes:
        """The reply as it came, for callers that do not need it decoded. A GET asks for `content_type`."""
        data = body if body is None or isinstance(body, bytes) else msgspec.json.encode(body)
        try:
            async with await self._open(method, path, data, content_type, params, _TIMEOUT) as response:
                return await response.read()
        except _BROKEN as error:
            raise self._no_reply(error) from None

    async def stream(self, path: str, params: Params, silence: float) -> AsyncGenerator[bytes, None]:
        """Runs of whole lines, until the server ends the reply. Fails after `silence` seconds without a byte."""
        timeout = aiohttp.ClientTimeout(connect=_TIMEOUT.total, sock_read=silence)
        try:
            async with await self._open("GET", path, None, JSON, params, timeout) as response:
                rest = b""
                async for chunk in response.content.iter_any():
                    lines, _, rest = (rest + chunk).rpartition(b"\n")
                    if lines:
                        yield lines
        except _BROKEN as error:
            raise self._no_reply(error) from None

    @asynccontextmanager
    async def websocket(
        self, path: str, params: Params, protocol: str
    ) -> AsyncIterator[aiohttp.ClientWebSocketResponse]:
        credentials = self.credentials
        try:
            async with self._session.ws_connect(
                URL(credentials.server + path, encoded=True),
                params=params,
                protocols=[protocol],
                headers=[("Accept", "*/*"), *await self._identity()],  # the kubelet answers 406 to any other
                ssl=credentials.tls,
                proxy=credentials.proxy,
                server_hostname=credentials.tls_server_name,
            ) as channel:
                yield channel
        except aiohttp.WSServerHandshakeError as error:
            raise ApiError(error.status, "", f"the API server answered HTTP {error.status}") from None
        except _BROKEN as error:
            raise self._no_reply(error) from None

    async def _open(
        self,
        method: str,
        path: str,
        data: bytes | None,
        content_type: str,
        params: Params | None,
        timeout: aiohttp.ClientTimeout,  # noqa: ASYNC109
    ) -> aiohttp.ClientResponse:
        credentials, refreshed, throttled = self.credentials, False, 0
        while True:
            identity = await self._identity()
            response = await self._session.request(
                method,
                URL(credentials.server + path, encoded=True),
                data=data,
                params=params,
                headers=[("Accept" if method == "GET" else "Content-Type", content_type), *identity],
                timeout=timeout,
                allow_redirects=False,
                ssl=credentials.tls,
                proxy=credentials.proxy,
                server_hostname=credentials.tls_server_name,
            )
            if response.status < 300:
                return response
            async with response:
                error = _refusal(response.status, await response.read())
            if error.status == 401 and not refreshed:
                credentials.refused(identity)
                refreshed = True
            elif error.status == 429 and throttled < _THROTTLED_TRIES and "disruption budget" not in str(error):
                throttled += 1
                await _wait_out(response.headers.get("Retry-After", ""))
            else:
                raise error

    async def _identity(self) -> Headers:
        try:
            return await self.credentials.headers()
        except NumafitError as error:  # nothing was sent, and a later try may work
            raise ApiError(401, "Unauthorized", str(error)) from None

    def _no_reply(self, error: Exception) -> ApiError:
        cause = str(error) or "timed out"
        return ApiError(0, "NoReply", f"no reply from {self.credentials.server}: {cause}; check that it is reachable")


@asynccontextmanager
async def connect(
    kubeconfig: Path | None = None, context: str | None = None, *, compressed: bool = True
) -> AsyncIterator[Client]:
    """Inside a cluster, compressing a listing takes longer than sending it."""
    credentials = load_credentials(kubeconfig, context)
    await credentials.headers()  # fail now if they cannot be had
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),  # callers bound their own concurrency
        headers={"User-Agent": "numafit", "Accept": JSON, "Accept-Encoding": "gzip" if compressed else "identity"},
        cookie_jar=aiohttp.DummyCookieJar(),
    ) as session:
        with closing(Poster(credentials)) as poster:
            yield Client(session, poster, credentials)


def backoff(first: float = 0.2, longest: float = 5.0) -> Iterator[float]:
    """Pauses between tries. They vary, so that a fleet does not return to a restarted server all at once."""
    while True:
        yield first * random.uniform(0.75, 1.25)
        first = min(2 * first, longest)


def timestamp(seconds: float | None = None) -> str:
    """A moment, by default now, as a Kubernetes MicroTime. Fields of type Time accept it too."""
    return datetime.fromtimestamp(seconds or time.time(), UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")


async def _wait_out(retry_after: str) -> None:
    await asyncio.sleep(min(int(retry_after), _LONGEST_RETRY_AFTER) if retry_after.isdecimal() else 1)


def _decode(data: bytes, decoder: msgspec.json.Decoder[Object] = _WHOLE) -> Object:
    try:
        return decoder.decode(data)
    except msgspec.DecodeError:
        raise ApiError(502, "", f"the reply {data[:80]!r} is not from Kubernetes; check the server's address") from None


def _refusal(status: int, data: bytes) -> ApiError:
    try:
        return ApiError.from_status(_decode(data) | {"code": status})
    except ApiError:
        return ApiError(status, "", f"HTTP {status}: {data[:200].decode(errors='replace').strip()}")
