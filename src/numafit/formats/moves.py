"""The MoveOrder object, by which `defrag --apply` asks the scheduler for moves."""

from datetime import datetime
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct, field

from numafit.cycle.defrag.search import MOST_MOVES
from numafit.formats.parsing.schema import Document, Metadata, convert, epoch_seconds
from numafit.model.moves import MoveOrder, MovePlan, OrderPhase, Place, PodMove
from numafit.model.pod import Pod

API_VERSION, KIND = "numafit.io/v1alpha1", "MoveOrder"

_Moves = Annotated[tuple[PodMove, ...], Meta(max_length=MOST_MOVES)]


class _WaitingPod(Struct):
    namespace: str
    name: str
    uid: str


class _OrderSpec(Struct):
    pod: _WaitingPod
    moves: _Moves = ()
    places: dict[str, Place] = {}
    unasked: bool = False


class _OrderStatus(Struct):
    phase: OrderPhase = OrderPhase.PENDING
    message: str = ""
    started: datetime | None = None
    moves: _Moves = ()
    places: dict[str, Place] = {}


class _MoveOrder(Struct):
    metadata: Metadata
    spec: _OrderSpec
    status: _OrderStatus = field(default_factory=_OrderStatus)


def read_move_order(document: Document) -> MoveOrder:
    found = convert(document, _MoveOrder)
    meta, spec, status = found.metadata, found.spec, found.status
    return MoveOrder(
        name=meta.name,
        pod_key=f"{spec.pod.namespace}/{spec.pod.name}",
        pod_uid=spec.pod.uid,
        ordered=MovePlan(spec.moves, spec.places),
        unasked=spec.unasked,
        created=meta.created,
        resource_version=str(meta.resource_version),
        phase=status.phase,
        plan=MovePlan(status.moves, status.places),
        started=epoch_seconds(status.started),
        message=status.message,
    )


def write_move_order(name: str, pod: Pod, plan: MovePlan, *, unasked: bool = False) -> dict[str, Any]:
    spec = _OrderSpec(_WaitingPod(pod.namespace, pod.name, pod.uid), plan.moves, plan.places, unasked)
    return {"apiVersion": API_VERSION, "kind": KIND, "metadata": {"name": name}, "spec": msgspec.to_builtins(spec)}


def order_name(pod: Pod, now: float, turn: int = 0) -> str:
    """Orders of one second are carried out by name, so that begins with the time."""
    return f"{int(now)}-{turn:03}-{pod.name[:200].rstrip('.-')}"
