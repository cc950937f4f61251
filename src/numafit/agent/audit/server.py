"""Serves measurements on loopback only, so that reading them from afar needs the right to forward the pod's port."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager

import msgspec
from aiohttp import web

from numafit.agent.audit.window import MeasuringWindow
from numafit.agent.controller import Controller
from numafit.agent.report import active_pods
from numafit.agent.survey import View
from numafit.formats.measurement import AUDIT_ROUTE, LONGEST_WINDOW, NodeMeasurement
from numafit.model.errors import NumafitError
from numafit.service.probes import LOOPBACK
from numafit.service.server import serve

log = logging.getLogger(__name__)

_THREAD_SAMPLES = 5
_MOST_AT_ONCE = 4


@asynccontextmanager
async def serve_audit(port: int, controller: Controller, view: Callable[[], View | None]) -> AsyncIterator[None]:
    """Port 0 turns it off. A port that is taken is no reason to stop pinning."""
    turns = asyncio.Semaphore(_MOST_AT_ONCE)

    async def answer(request: web.Request) -> web.Response:
        seconds = request.query.get("seconds", "5")
        if not (len(seconds) < 9 and seconds.isdecimal() and 1 <= int(seconds) <= LONGEST_WINDOW):
            return web.Response(status=400, text=f"seconds must be a whole number from 1 to {LONGEST_WINDOW}\n")
        if (seen := view()) is None:
            return web.Response(status=503, text="the agent has not seen its node's pods yet\n")
        if turns.locked():
            return web.Response(status=429, text=f"{_MOST_AT_ONCE} measurements are under way already\n")
        async with turns:
            measurement = await measure(controller, seen, int(seconds))
        return web.Response(body=msgspec.json.encode(measurement), content_type="application/json")

    async with AsyncExitStack() as stack:
        try:
            if port:
                routes = [web.get(AUDIT_ROUTE, answer)]
                await stack.enter_async_context(serve(routes, [(LOOPBACK, port)], "--audit-port"))
        except NumafitError as error:
            log.warning("`numafit audit` cannot measure this node", extra={"error": str(error)})
        yield


async def measure(controller: Controller, view: View, seconds: float) -> NodeMeasurement:
    tenants = controller.state.tenants
    pods = {uid: tenants[uid] for uid in sorted(active_pods(view, tenants) & view.scan.pods.keys() & tenants.keys())}
    window = await asyncio.to_thread(MeasuringWindow, controller.survey.cgroups, controller.paths.procfs, view, pods)
    for _ in range(_THREAD_SAMPLES):
        await asyncio.sleep(seconds / _THREAD_SAMPLES)
        await asyncio.to_thread(window.sample_threads)
    return await asyncio.to_thread(window.close, controller.state.node)
