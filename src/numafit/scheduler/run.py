"""The life of a scheduler process: list, stand by, take over, schedule, drain."""

import asyncio
import gc
import logging
import signal
import socket
import time
from contextlib import AsyncExitStack
from uuid import uuid4

from numafit.formats.config import default_config
from numafit.kube.client import Client, connect
from numafit.kube.leases import Election
from numafit.kube.resources import PODS
from numafit.scheduler.configfile import ConfigFile
from numafit.scheduler.heap import trim_heap
from numafit.scheduler.hooks import start_hooks
from numafit.scheduler.scheduler import Scheduler
from numafit.scheduler.settings import Settings
from numafit.service.probes import serve_probes

log = logging.getLogger(__name__)

DEFAULT_PORT = 9720
_LEASE_NAMESPACE = "kube-system"
_CATCH_UP = 2.0  # seconds, after which the watch is taken to have stalled
_DRAIN_SECONDS = 20  # within a pod's default grace period
_ALLOCATIONS_PER_COLLECTION = 50_000  # decoded objects hold no cycles, so Python's 700 only wastes time


async def run(settings: Settings) -> None:
    """Returns after SIGTERM or SIGINT. A task that fails ends the process, and Kubernetes starts another."""
    gc.set_threshold(0)  # until the first listing is complete
    file = ConfigFile(settings.config) if settings.config else None
    config = file.load() if file else default_config()
    stopping = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)

    async with connect(settings.kubeconfig, settings.context, compressed=False) as client:
        identity = f"{socket.gethostname()}_{uuid4().hex[:8]}"
        namespace = settings.namespace or _own_namespace(client)
        names = settings.names
        election = Election(client, namespace, names, identity, settings.lease_duration) if settings.elect else None
        if election:
            await election.look()
        scheduler = Scheduler(client, config, names, identity, lambda: election is None or election.held)

        def unready() -> str:
            unlisted = scheduler.feed.unlisted()
            return "draining" if stopping.is_set() else f"listing {', '.join(unlisted)}" if unlisted else ""

        metrics = scheduler.metrics
        probes = serve_probes(settings.listen, DEFAULT_PORT, metrics.registry, unready, metrics.gather)
        async with probes, AsyncExitStack() as servers:
            chores = []
            if settings.hooks:
                chores += await start_hooks(settings.hooks, servers, client, scheduler, settings.names, namespace)
            chores += [scheduler.feed.run(), scheduler.keep_time(), trim_heap()]
            chores += [_reload(file, scheduler)] if file else []
            async with asyncio.TaskGroup() as tasks:
                running = [tasks.create_task(chore) for chore in (*chores, _serve(scheduler, election))]
                await stopping.wait()
                drained = await _drain(scheduler)
                for task in running:
                    task.cancel()
        if election and drained and scheduler.holds_office():
            await election.release()
        scheduler.stand_down()


def _own_namespace(client: Client) -> str:
    return client.credentials.namespace if client.credentials.in_cluster else _LEASE_NAMESPACE


async def _serve(scheduler: Scheduler, election: Election | None) -> None:
    began = time.monotonic()
    await scheduler.feed.synced()
    nodes, pods = len(scheduler.cluster.ledger.arrays.entries), len(scheduler.cluster.pods)
    gc.freeze()
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    seconds = round(time.monotonic() - began, 2)
    log.info("the first listing is complete", extra={"nodes": nodes, "pods": pods, "seconds": seconds})
    if election is None:
        return await scheduler.schedule()
    while True:
        if await election.acquire():
            scheduler.fence.doubt_all()
        async with asyncio.TaskGroup() as tasks:
            term = tasks.create_task(_take_over(scheduler, may_lag=not election.first_to_lead))
            await election.hold()
            term.cancel()
        scheduler.stand_down()
        log.warning("lost the Lease; standing by")


async def _take_over(scheduler: Scheduler, *, may_lag: bool) -> None:
    """A standby's watch `may_lag` behind the last leader's Bindings."""
    fenced = await scheduler.fence.close()
    if may_lag:
        await _catch_up(scheduler)
    if doubted := scheduler.may_be_repinned():
        scheduler.fence.doubt(doubted)
        fenced += await scheduler.fence.close()
        await _catch_up(scheduler)
    log.info("leading", extra={"fenced": fenced})
    await scheduler.schedule()


async def _catch_up(scheduler: Scheduler) -> None:
    """Once the watch has brought the fence's last write, it has brought all that the fence could not stop."""
    watch, version = scheduler.feed.watches[PODS], scheduler.fence.last_version
    if not (version and await watch.reaches(version, _CATCH_UP)):
        await watch.relist()


async def _reload(file: ConfigFile, scheduler: Scheduler) -> None:
    async for config in file.changes():
        scheduler.metrics.config_valid.set(config is not None)
        if config:
            scheduler.cluster.set_config(config)


async def _drain(scheduler: Scheduler) -> bool:
    """Whether every Binding's outcome is known. If not, the Lease is left to expire, so that the next leader fences."""
    log.info("draining", extra={"bindings": scheduler.binder.backlog})
    scheduler.stop_planning()
    settled = False
    try:
        async with asyncio.timeout(_DRAIN_SECONDS):
            await scheduler.binder.drain()
            await scheduler.repinner.drain()
            settled = True
            await scheduler.reporter.drain()
    except TimeoutError:
        log.warning("gave up draining", extra={"bindings": scheduler.binder.backlog})
    return settled
