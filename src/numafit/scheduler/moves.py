"""Takes MoveOrders through their phases, one at a time. No pod is touched before its order's status lists it."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Callable
from functools import partial

import msgspec

from numafit.cycle.cache.cluster import Cluster
from numafit.cycle.cache.move_orders import HOUR
from numafit.cycle.defrag.progress import MoveProgress
from numafit.cycle.defrag.review import Ruling, review
from numafit.cycle.defrag.unasked import next_relief, overdue
from numafit.formats.moves import order_name, write_move_order
from numafit.kube.client import ApiError, Client, Object, timestamp
from numafit.kube.resources import MOVE_ORDERS
from numafit.model.errors import NumafitError
from numafit.model.moves import MoveOrder, OrderPhase
from numafit.scheduler.forked import forked

log = logging.getLogger(__name__)

_PERIOD, _AFTER_A_FAULT = 0.1, 2.0  # seconds
_UNASKED_PERIOD = 10.0  # and ten times as long as a search took, if that is longer


class Moves:
    def __init__(self, client: Client, cluster: Cluster) -> None:
        self._client, self._cluster = client, cluster
        self.results = Counter(dict.fromkeys(("done", "dropped"), 0))
        self._written: tuple[str, str] = "", ""  # an order's name, and its version before our last write
        self._next_unasked = 0.0

    async def run(self, progress: MoveProgress, leading: Callable[[], bool]) -> None:
        self._written = "", ""
        while True:
            await asyncio.sleep(_PERIOD)
            try:
                if leading() and self._has_seen_our_write():
                    await self._step(progress)
            except NumafitError as error:
                if not (isinstance(error, ApiError) and error.status == 409):
                    log.warning("cannot go on with moves", extra={"error": str(error)})
                    await asyncio.sleep(_AFTER_A_FAULT)

    def _has_seen_our_write(self) -> bool:
        order = self._cluster.moves.orders.get(self._written[0])
        return not self._written[0] or (order.resource_version if order else "") != self._written[1]

    async def _step(self, progress: MoveProgress) -> None:
        cluster, orders, now = self._cluster, self._cluster.moves, time.time()
        self._written, orders.now = ("", ""), now
        if order := orders.first(OrderPhase.MOVING):
            if progress.order == order and progress.ruling:
                await self._write(order, progress.ruling)
        elif order := orders.first(OrderPhase.PENDING):
            await self._write(order, await self._review(order))
        elif order := next((it for it in orders.orders.values() if max(it.started, it.created) < now - HOUR), None):
            await self._client.delete(MOVE_ORDERS.path(order.name))
            self._written = order.name, order.resource_version
        elif now >= self._next_unasked and overdue(cluster):
            self._next_unasked = now + _UNASKED_PERIOD
            if manifest := await forked(self._unasked, Object):
                await self._client.create(MOVE_ORDERS.path(), manifest)
                self._written = manifest["metadata"]["name"], ""
            self._next_unasked = max(self._next_unasked, now + 10 * (time.time() - now))

    async def _review(self, order: MoveOrder) -> Ruling:
        if order.created < time.time() - HOUR:
            return Ruling(OrderPhase.DROPPED, "its turn did not come within an hour")
        try:
            return await forked(partial(review, self._cluster, order), Ruling)
        except NumafitError as error:
            return Ruling(OrderPhase.DROPPED, f"numafit's search failed: {error}")

    def _unasked(self) -> Object:
        if (relief := next_relief(self._cluster)) is None:
            return {}
        return write_move_order(order_name(relief.pods[0], time.time()), relief.pods[0], relief.plan, unasked=True)

    async def _write(self, order: MoveOrder, ruling: Ruling) -> None:
        status = {"phase": ruling.phase, "message": ruling.message}
        if ruling.phase is OrderPhase.MOVING:
            status |= msgspec.to_builtins(ruling.plan) | {"started": timestamp()}
        patch = {"metadata": {"resourceVersion": order.resource_version}, "status": status}
        await self._client.patch(MOVE_ORDERS.path(order.name, subresource="status"), patch)
        log.info("a MoveOrder changed", extra={"order": order.name, "phase": ruling.phase, "detail": ruling.message})
        self._written = order.name, order.resource_version
        if ruling.phase is not OrderPhase.MOVING:
            self.results[ruling.phase.lower()] += 1
