"""Runs the webhook and the extender beside the scheduler."""

import logging
from collections.abc import Coroutine
from contextlib import AsyncExitStack

from aiohttp import web

from numafit.kube.client import Client
from numafit.scheduler.endpoints import Endpoints
from numafit.scheduler.extender import Extender
from numafit.scheduler.scheduler import Scheduler
from numafit.scheduler.settings import Hooks
from numafit.scheduler.webhook import Webhook
from numafit.service.server import parse_address, serve
from numafit.service.tls import server_context

log = logging.getLogger(__name__)


async def start_hooks(
    hooks: Hooks, servers: AsyncExitStack, client: Client, scheduler: Scheduler, names: tuple[str, ...], namespace: str
) -> list[Coroutine[None, None, None]]:
    """They listen until `servers` is closed. Returns the work that must go on beside them."""

    async def start(what: str, address: str, routes: list[web.RouteDef], *, verify_clients: bool) -> None:
        tls = server_context(hooks.tls, verify_clients=verify_clients)
        host, port = await servers.enter_async_context(serve(routes, [parse_address(address)], f"--{what}-listen", tls))
        log.info(f"serving the {what}", extra={"host": host, "port": port})

    if hooks.webhook:
        webhook = Webhook(names, for_extender=bool(hooks.extender), require_plugin=hooks.require_plugin)
        await start("webhook", hooks.webhook, webhook.routes(), verify_clients=False)
    if not hooks.extender:
        return []
    extender = Extender(client, scheduler)
    await start("extender", hooks.extender, extender.routes(), verify_clients=True)
    chores = [extender.recall_refused_pods()]
    if hooks.endpoint_slice:
        endpoints = Endpoints(client, namespace, hooks.endpoint_slice, hooks.pod_addresses)
        servers.push_async_callback(endpoints.withdraw)
        chores.append(endpoints.advertise(scheduler.leading))
    return chores
