"""An HTTP or HTTPS server that lives as long as a block."""

from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager
from ssl import SSLContext

from aiohttp import web

from numafit.model.errors import InputError, shown

Address = tuple[str | None, int]

_LARGEST_REQUEST = 8 << 20  # the API server's largest object, and the names of more nodes than a cluster can have


def parse_address(text: str) -> Address:
    """HOST:PORT. With no host, as in ":9720", it is every interface."""
    host, colon, port = text.rpartition(":")
    if not (colon and port.isdecimal() and int(port) < 1 << 16):
        raise InputError(f"{shown(text)} is not an address to listen on; write HOST:PORT, or :PORT for every interface")
    return host.strip("[]") or None, int(port)


@asynccontextmanager
async def serve(
    routes: Iterable[web.RouteDef], choices: Sequence[Address], flag: str, tls: SSLContext | None = None
) -> AsyncIterator[tuple[str, int]]:
    """Listen on the first of `choices` that is free, and yield it. `flag` is how a user would pass another."""
    app = web.Application(client_max_size=_LARGEST_REQUEST)
    app.add_routes(routes)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        await _listen(runner, choices, flag, tls)
        yield runner.addresses[0][:2]
    finally:
        await runner.cleanup()


async def _listen(runner: web.AppRunner, choices: Sequence[Address], flag: str, tls: SSLContext | None) -> None:
    for host, port in choices:
        try:
            return await web.TCPSite(runner, host, port, ssl_context=tls).start()
        except OSError as error:
            cause = error
    raise InputError(f"cannot listen on {host or ''}:{port}: {cause.strerror}; pass another address to {flag}")
