"""The /healthz, /readyz and /metrics server."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest

from numafit.service.server import parse_address, serve

log = logging.getLogger(__name__)

LOOPBACK = "127.0.0.1"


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

    routes = [web.get("/healthz", healthz), web.get("/readyz", readyz), web.get("/metrics", metrics)]
    choices = [parse_address(address)] if address else [(LOOPBACK, default_port), (LOOPBACK, 0)]
    async with serve(routes, choices, "--listen") as (host, port):
        log.info("serving probes and metrics", extra={"host": host, "port": port})
        yield port
