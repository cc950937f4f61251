"""The /healthz, /readyz and /metrics server."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest

from numafit.model.errors import InputError, shown

log = logging.getLogger(__name__)

LOOPBACK = "127.0.0.1"


def parse_address(text: str) -> tuple[str | None, int]:
    """HOST:PORT. With no host, as in ":9720", it is every interface."""
    host, colon, port = text.rpartition(":")
    if not (colon and port.isdecimal() and int(port) < 1 << 16):
        raise InputError(f"{shown(text)} is not an address to listen on; write HOST:PORT, or :PORT for every interface")
    return host.strip("[]") or None, int(port)


@asynccontextmanager
async def serve_probes(
    address: str | None,
    default_port: int,
    registry: CollectorRegistry,
    unready: Callable[[], str],
    before_scrape: Callable[[], Awaitable[None]] | None = None,
) -> AsyncIterator[int]:
    """Serve while the block runs, and yield the port. `unready` says why the program is not ready, or returns "".

    With no `address` it listens on loopback, and takes a free port if another process has the default one. The registry
    is rendered in a thread, so a collector must not read what the event loop changes: gather it in `before_scrape`.
    """

    async def healthz(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")  # the loop answered; the programs exit when one of their tasks fails

    async def readyz(_: web.Request) -> web.Response:
        reason = unready()
        return web.Response(text=f"{reason or 'ok'}\n", status=503 if reason else 200)

    async def metrics(_: web.Request) -> web.Response:
        if before_scrape:
            await before_scrape()
        body = await asyncio.to_thread(generate_latest, registry)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})

    app = web.Application()
    app.add_routes([web.get("/healthz", healthz), web.get("/readyz", readyz), web.get("/metrics", metrics)])
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        await _listen(runner, [parse_address(address)] if address else [(LOOPBACK, default_port), (LOOPBACK, 0)])
        host, port = runner.addresses[0][:2]
        log.info("serving probes and metrics", extra={"host": host, "port": port})
        yield port
    finally:
        await runner.cleanup()


async def _listen(runner: web.AppRunner, choices: list[tuple[str | None, int]]) -> None:
    for host, port in choices:
        try:
            return await web.TCPSite(runner, host, port).start()
        except OSError as error:
            cause = error
    raise InputError(f"cannot listen on {host or ''}:{port}: {cause.strerror}; pass another address to --listen")
