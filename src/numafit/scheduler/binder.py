"""Sends Bindings, and finds out what became of each."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from enum import StrEnum

from msgspec import Struct

from numafit.formats.core.pod import read_pod
from numafit.kube.client import ApiError, Client, Object, backoff
from numafit.kube.resources import PODS
from numafit.model.dra import PlacedClaim
from numafit.model.errors import InputError, NumafitError
from numafit.model.pod import Pod, pod_signature
from numafit.model.storage import VolumePick
from numafit.scheduler.claims import ClaimWriter
from numafit.scheduler.fence import touch
from numafit.scheduler.volumes import VolumeBinder

log = logging.getLogger(__name__)

CONCURRENCY = 32
_TRIES = 5
_NO_LINE = nullcontext()


class Binding(Struct, frozen=True):
    pod: Pod  # as it was read
    node: str
    annotations: dict[str, str]
    in_order: bool = False  # one at a time on its node, because the kubelet's choice depends on the order
    pvcs: tuple[VolumePick, ...] = ()  # to be bound first
    warnings: tuple[str, ...] = ()
    claims: tuple[PlacedClaim, ...] = ()  # to be allocated and reserved first


class Outcome(StrEnum):
    BOUND = "bound"
    OVERTAKEN = "overtaken"  # the pod is gone, or bound elsewhere; the watch will say which
    FAILED = "failed"  # certainly not bound, now or later


class Binder:
    """`leading` is asked before each Binding leaves. `on_done` gets every outcome, with the cause of a failure."""

    def __init__(
        self,
        client: Client,
        claims: ClaimWriter,
        leading: Callable[[], bool],
        on_done: Callable[[Binding, Outcome, str], None],
    ) -> None:
        self._client, self._leading, self._on_done = client, leading, on_done
        self._claims = claims
        self.volumes = VolumeBinder(client)
        self._slots = asyncio.Semaphore(CONCURRENCY)
        self._lines: dict[str, asyncio.Lock] = {}
        self._tasks: dict[str, asyncio.Task[Outcome]] = {}
        self._provisioning: set[str] = set()

    @property
    def backlog(self) -> int:
        """Bindings that are sent or ready to be."""
        return len(self._tasks) - len(self._provisioning)

    def submit(self, binding: Binding) -> asyncio.Task[Outcome]:
        """The placement must be reserved already."""
        if binding.claims:
            self._claims.hold(binding.pod, binding.claims)
        task = self._tasks[binding.pod.uid] = asyncio.create_task(self._carry_out(binding))
        return task

    def forget(self, uid: str) -> None:
        """The pod is deleted, so nobody needs its volumes or devices."""
        if uid in self._provisioning:
            self._tasks[uid].cancel()

    async def drain(self) -> None:
        """Return when no Binding can arrive any more. Pods that wait for drivers are left to the next leader."""
        for uid in self._provisioning:
            self._tasks[uid].cancel()
        if self._tasks:
            await asyncio.wait(self._tasks.values())

    def abandon(self) -> None:
        """Outcomes stay unknown, so the next term must begin with a fence."""
        for task in self._tasks.values():
            task.cancel()
        self._tasks.clear()
        self._provisioning.clear()
        self._claims.stand_down()

    async def _carry_out(self, binding: Binding) -> Outcome:
        pod, claims, cause = binding.pod, binding.claims, ""
        try:
            if binding.pvcs:
                await self._wait_aside(pod, self.volumes.bind(binding.pvcs))
            if any(device.binding_conditions for each in claims for device in each.allocation.devices):
                async with self._slots:
                    await self._claims.reserve(pod, claims)
                await self._wait_aside(pod, self._claims.await_devices(claims))
                claims = ()
            line = self._lines.setdefault(binding.node, asyncio.Lock()) if binding.in_order else _NO_LINE
            async with line, self._slots:
                if claims:
                    await self._claims.reserve(pod, claims)
                outcome = await self._bind(binding)
        except NumafitError as error:
            outcome, cause = Outcome.FAILED, str(error)
            if binding.claims:
                await self._claims.undo(pod)
        finally:
            self._tasks.pop(pod.uid, None)
            self._claims.let_go(pod.uid)
        self._on_done(binding, outcome, cause)
        return outcome

    async def _wait_aside(self, pod: Pod, driver: Awaitable[None]) -> None:
        self._provisioning.add(pod.uid)
        try:
            await driver
        finally:
            self._provisioning.discard(pod.uid)

    async def _bind(self, binding: Binding) -> Outcome:
        """Raises only when no Binding that it sent can still take effect."""
        pod, version, pauses = binding.pod, binding.pod.resource_version, backoff()
        for _ in range(_TRIES):
            # The version was read before this check, so a new leader's fence covers a pause that follows it.
            if not self._leading():
                raise NumafitError("this scheduler is no longer the leader")
            try:
                await self._client.post(PODS.path(pod.name, pod.namespace, "binding"), _body(binding, version))
                return Outcome.BOUND
            except ApiError as error:
                if not (error.transient or error.status in (404, 409)):
                    raise
                failure = error
            found = await self._settle(pod, version if failure.uncertain else "")
            if found is None:
                return Outcome.OVERTAKEN
            if node := found["spec"].get("nodeName"):
                ours = binding.annotations.items() <= found["metadata"].get("annotations", {}).items()
                return Outcome.BOUND if ours and node == binding.node else Outcome.OVERTAKEN
            if not _asks_the_same(found, pod):
                raise NumafitError("the pod changed while it was being bound")
            version = found["metadata"]["resourceVersion"]
            if failure.transient:
                await asyncio.sleep(next(pauses))
        raise failure

    async def _settle(self, pod: Pod, doubtful_version: str) -> Object | None:
        """The pod, once no Binding with `doubtful_version` is possible. None if it is gone."""
        pauses = backoff()
        while True:
            try:
                found = await self._client.get(PODS.path(pod.name, pod.namespace))
                if found["metadata"]["resourceVersion"] == doubtful_version:
                    found = await touch(self._client, pod.namespace, pod.name)
                if found["metadata"]["resourceVersion"] != doubtful_version:
                    return found if found["metadata"]["uid"] == pod.uid else None
            except ApiError as error:
                if error.status == 404:
                    return None
                log.warning("a Binding's outcome is not known yet", extra={"pod": pod.key, "error": str(error)})
            await asyncio.sleep(next(pauses))


def _body(binding: Binding, version: str) -> Object:
    pod = binding.pod
    return {
        "apiVersion": "v1",
        "kind": "Binding",
        "metadata": {"name": pod.name, "uid": pod.uid, "resourceVersion": version, "annotations": binding.annotations},
        "target": {"kind": "Node", "name": binding.node},
    }


def _asks_the_same(document: Object, planned: Pod) -> bool:
    """Whether the plan still holds. A status patch, ours or anyone's, must not cost a pod its turn."""
    try:
        return pod_signature(pod := read_pod(document)) == pod_signature(planned) and not pod.ended
    except InputError:
        return False
