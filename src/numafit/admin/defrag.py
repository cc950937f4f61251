"""Hands moves to the scheduler, which alone carries them out."""

import asyncio
import time
from collections.abc import Sequence
from pathlib import Path

from numafit.cycle.defrag.proposal import Relief
from numafit.formats.moves import order_name, read_move_order, write_move_order
from numafit.kube.client import ApiError, Client, connect
from numafit.kube.resources import MOVE_ORDERS
from numafit.model.errors import NumafitError
from numafit.model.moves import MoveOrder, OrderPhase

_REMEDIES = {
    403: "ordering moves takes the rights to create moveorders and to evict pods in all namespaces",
    404: "the cluster lacks the kind MoveOrder; run kubectl apply --server-side -f deploy/chart/crds/",
}


async def order_moves(
    kubeconfig: Path | None, context: str | None, reliefs: Sequence[Relief], wait: float
) -> list[MoveOrder]:
    """The orders as they stand after at most `wait` seconds."""
    orders, now = list[MoveOrder](), time.time()
    async with connect(kubeconfig, context) as client:
        for turn, relief in enumerate(reliefs):
            manifest = write_move_order(order_name(relief.pods[0], now, turn), relief.pods[0], relief.plan)
            try:
                orders.append(read_move_order(await client.create(MOVE_ORDERS.path(), manifest)))
            except ApiError as error:
                remedy = _REMEDIES.get(error.status, "see `kubectl get moveorders` for what was ordered")
                raise NumafitError(f"cannot order the moves for {relief.pods[0].key}: {error}; {remedy}") from None
        return [await _outcome(client, order, now + wait) for order in orders]


async def _outcome(client: Client, order: MoveOrder, deadline: float) -> MoveOrder:
    while order.phase in (OrderPhase.PENDING, OrderPhase.MOVING) and time.time() < deadline:
        await asyncio.sleep(0.25)
        order = read_move_order(await client.get(MOVE_ORDERS.path(order.name)))
    return order
