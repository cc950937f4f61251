"""Bare HTTP/1.1 writes on kept connections. Through aiohttp, a pod's Binding and Event cost more than its decision."""

import asyncio
import ssl
import time
from typing import NamedTuple, cast

import httptools
from yarl import URL

from numafit.kube.credentials import Credentials, Headers

_LONGEST_IDLE = 15  # seconds; a load balancer may drop an older connection without a word


class Reply(NamedTuple):
    status: int
    body: bytes
    retry_after: str


class Poster:
    def __init__(self, credentials: Credentials) -> None:
        self._credentials, self._server = credentials, URL(credentials.server, encoded=True)
        self._idle: list[_Connection] = []

    async def send(self, method: str, path: str, data: bytes, content_type: str, identity: Headers) -> Reply:
        """Raises OSError if no reply comes."""
        server = self._server
        authorization = "".join([f"{name}: {value}\r\n" for name, value in identity])
        head = (
            f"{method} {server.raw_path.rstrip('/')}{path} HTTP/1.1\r\nHost: {server.raw_authority}\r\n{authorization}"
            f"User-Agent: numafit\r\nAccept: application/json\r\nContent-Type: {content_type}\r\n"
            f"Content-Length: {len(data)}\r\n\r\n"
        )
        connection = self._kept() or await self._connect()
        try:
            reply = await connection.ask(head.encode() + data)
        except BaseException:
            connection.transport.abort()  # its reply could still come, and be taken for the next request's
            raise
        self._idle.append(connection)
        return reply

    def close(self) -> None:
        while self._idle:
            self._idle.pop().transport.abort()

    def _kept(self) -> "_Connection | None":
        while self._idle:
            connection = self._idle.pop()
            fresh = connection.tls is self._credentials.tls and time.monotonic() < connection.answered + _LONGEST_IDLE
            if fresh and not connection.transport.is_closing():
                return connection
            connection.transport.abort()
        return None

    async def _connect(self) -> "_Connection":
        server, secure, tls = self._server, self._server.scheme == "https", self._credentials.tls
        _, connection = await asyncio.get_running_loop().create_connection(
            lambda: _Connection(tls),
            server.raw_host or "",
            server.port or 0,
            ssl=tls if secure else None,
            server_hostname=(self._credentials.tls_server_name or server.raw_host) if secure else None,
        )
        return connection


class _Connection(asyncio.Protocol):
    """One request at a time. The parser calls the `on_` methods."""

    transport: asyncio.Transport

    def __init__(self, tls: ssl.SSLContext) -> None:
        self.tls = tls
        self.answered = 0.0
        self._parser = httptools.HttpResponseParser(self)
        self._reply: asyncio.Future[Reply] | None = None
        self._body, self._retry_after = b"", ""

    def ask(self, request: bytes) -> asyncio.Future[Reply]:
        self._reply, self._body, self._retry_after = asyncio.get_running_loop().create_future(), b"", ""
        if self.transport.is_closing():
            self._fail(None)
        else:
            self.transport.write(request)
        return self._reply

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self._fail(exc)
        del self._parser  # it refers back, so the TLS buffers would stay until a full collection

    def _fail(self, exc: Exception | None) -> None:
        if self._reply and not self._reply.done():
            self._reply.set_exception(ConnectionError(str(exc or "the server closed the connection")))

    def data_received(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self._fail(error)
            self.transport.abort()

    def on_header(self, name: bytes, value: bytes) -> None:
        if name.lower() == b"retry-after":
            self._retry_after = value.decode(errors="replace")

    def on_body(self, body: bytes) -> None:
        self._body += body

    def on_message_complete(self) -> None:
        self.answered = time.monotonic() if self._parser.should_keep_alive() else -_LONGEST_IDLE
        if self._reply and not self._reply.done():
            self._reply.set_result(Reply(self._parser.get_status_code(), self._body, self._retry_after))
