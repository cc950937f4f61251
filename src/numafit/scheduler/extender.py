"""The extender protocol, by which kube-scheduler filters, ranks and binds marked pods on numafit's ledger."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from functools import lru_cache, partial
from itertools import islice
from typing import TypeVar

import msgspec
from aiohttp import web
from msgspec import Struct, field

from numafit.cycle.extender import UNSEEN_CLAIMS, Offer, reserve_on
from numafit.formats.core.pod import read_pod
from numafit.kube.client import JSON, ApiError, Client, Object
from numafit.model.errors import InputError, NumafitError
from numafit.model.pod import Pod
from numafit.scheduler.binder import Outcome
from numafit.scheduler.fence import touch
from numafit.scheduler.marker import MARKER, has_marker
from numafit.scheduler.scheduler import Scheduler
from numafit.service.tls import caller

log = logging.getLogger(__name__)

T = TypeVar("T")

CALLER = "system:kube-scheduler"
_WATCH_LAG, _LOOKS = 2.0, 100  # how long a bind waits for our watch to show its pod, and how often it looks
_RECALL_PERIOD, _RECALLS = 1.0, 50  # seconds, and how many refused pods are looked at each time
_NOT_LEADING = "this numafit replica is not the leader"


class _Offered(Struct, rename="pascal"):
    pod: Object
    node_names: tuple[str, ...] | None = None


class _Chosen(Struct, rename="pascal"):
    node: str
    pod_uid: str = field(name="PodUID")


class Extender:
    def __init__(self, client: Client, scheduler: Scheduler) -> None:
        self._client, self._scheduler, self._cluster = client, scheduler, scheduler.cluster
        self._refused: dict[str, tuple[str, ...]] = {}  # by UID, the nodes that were offered; longest unchecked first

    def routes(self) -> list[web.RouteDef]:
        return [
            web.post("/filter", partial(self._handle, self._filter, _Offered)),
            web.post("/prioritize", partial(self._handle, self._prioritize, _Offered)),
            web.post("/bind", partial(self._handle, self._bind, _Chosen)),
        ]

    async def recall_refused_pods(self) -> None:
        """kube-scheduler does not watch reports, so it could take minutes to retry a pod that has come to fit."""
        while True:
            await asyncio.sleep(_RECALL_PERIOD)
            for uid in list(islice(self._refused, _RECALLS)):
                nodes, pod = self._refused.pop(uid, None), self._cluster.pods.get(uid)
                if nodes and pod and not pod.node and self._scheduler.leading() and not await self._recall(pod, nodes):
                    self._refused.setdefault(uid, nodes)
                await asyncio.sleep(0)

    async def _recall(self, pod: Pod, nodes: tuple[str, ...]) -> bool:
        """Whether the pod needs no further look."""
        try:
            if not Offer(self._cluster, pod, nodes).passing(1):
                return False
            await touch(self._client, pod.namespace, pod.name)  # a change to a pod puts it back in the queue
        except ApiError as error:
            log.warning("cannot have a pod tried again", extra={"pod": pod.key, "error": str(error)})
            return False
        except Exception:  # a pod that trips a bug must not end the process
            log.exception("cannot schedule a pod", extra={"pod": pod.key})
        return True

    async def _handle(
        self, verb: Callable[[T], Awaitable[object]], arguments: type[T], request: web.Request
    ) -> web.Response:
        if caller(request) != CALLER:
            raise web.HTTPForbidden(text=f"only a certificate with the common name {CALLER} may call the extender")
        try:
            asked = msgspec.json.decode(await request.read(), type=arguments)
        except (ValueError, RecursionError) as error:
            raise web.HTTPBadRequest(text=f"this is not a request of kube-scheduler's: {error}") from None
        try:
            self._check_leading()
            reply = await verb(asked)
        except NumafitError as error:
            reply = {"Error": f"numafit: {error}"}  # of any other status, kube-scheduler shows only the number
        response = web.Response(body=msgspec.json.encode(reply), content_type=JSON)
        if not self._scheduler.leading():
            response.force_close()  # or the Service would keep this connection from the new leader
        return response

    async def _filter(self, asked: _Offered) -> object:
        offer, nodes = self._offer(asked), asked.node_names or ()
        self._refused.pop(offer.pod.uid, None)
        if passing := offer.passing():
            return {"NodeNames": list(passing)}
        self._refused[offer.pod.uid] = _shared(nodes)
        self._scheduler.metrics.attempts["unschedulable"] += 1
        # Unresolvable, since its preemption finds no victim on a node that its own filters pass.
        reason = f"node(s) were refused by numafit ({offer.objection()})"
        return {"NodeNames": [], "FailedAndUnresolvableNodes": dict.fromkeys(nodes, reason)}

    async def _prioritize(self, asked: _Offered) -> object:
        return [{"Host": node, "Score": score} for node, score in self._offer(asked).scores().items()]

    async def _bind(self, asked: _Chosen) -> object:
        for _ in range(_LOOKS):
            self._check_leading()
            decision = reserve_on(self._cluster, asked.pod_uid, asked.node)
            if asked.pod_uid in self._cluster.pods and decision != UNSEEN_CLAIMS:
                break
            await asyncio.sleep(_WATCH_LAG / _LOOKS)
        if isinstance(decision, str):
            raise NumafitError(decision)
        binding = self._scheduler.bind(decision)
        await asyncio.wait([binding])  # unlike a plain await, neither side's cancellation reaches the other
        if binding.cancelled() or binding.result() is not Outcome.BOUND:
            raise NumafitError(f"the Binding to {asked.node} did not go through; numafit's log has the cause")
        return {"Error": ""}

    def _offer(self, asked: _Offered) -> Offer:
        if asked.node_names is None:
            raise InputError("it takes nodes by name; set nodeCacheCapable: true in kube-scheduler's configuration")
        pod = read_pod(asked.pod)
        if not has_marker(asked.pod):  # a new leader would not fence its Binding
            raise InputError(f"it takes only pods with {MARKER}; list that in kube-scheduler's managedResources")
        return Offer(self._cluster, pod, asked.node_names)

    def _check_leading(self) -> None:
        if not self._scheduler.leading():
            raise NumafitError(_NOT_LEADING)


@lru_cache(maxsize=64)
def _shared(nodes: tuple[str, ...]) -> tuple[str, ...]:
    """The first equal list seen, so that a thousand waiting replicas cost one."""
    return nodes
