"""Writes a pod's allocations to its ResourceClaims before its Binding, and takes them back if it is not bound.

The API server does not check that a device has one owner. So a planned device stays held here until its write is known
to have happened or to be impossible, and every write names the claim's resourceVersion, which any later write outdates.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from uuid import uuid4
from weakref import WeakValueDictionary

from numafit.cycle.cache.cluster import Cluster
from numafit.formats.dra import allocation as written
from numafit.formats.dra.claims import read_resource_claim
from numafit.kube.client import ApiError, Client, Object, backoff, timestamp
from numafit.kube.resources import PODS, RESOURCE_CLAIMS
from numafit.model.dra import Allocation, Consumer, PlacedClaim, ResourceClaim
from numafit.model.errors import NumafitError
from numafit.model.pod import Pod
from numafit.scheduler.claim_metadata import edit_metadata
from numafit.scheduler.feed import Feed
from numafit.scheduler.fence import ANNOTATION, touch

log = logging.getLogger(__name__)

_TRIES = 8
_PATIENCE = 600  # seconds for a driver to attach a device, as in kube-scheduler


class ClaimWriter:
    """`leading` is asked before each write."""

    def __init__(self, client: Client, cluster: Cluster, feed: Feed, leading: Callable[[], bool]) -> None:
        self.results = dict.fromkeys(("allocated", "shared", "undone"), 0)
        self._client, self._cluster, self._feed, self._leading = client, cluster, feed, leading
        self._books = cluster.ledger.devices
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._planned_on: dict[str, dict[str, str]] = {}  # by pod: the UID that each of its claims had
        self._doubts: dict[str, dict[str, str]] = {}  # by pod and claim: a version that a lost write may yet match
        self._undoing: dict[str, asyncio.Task[None]] = {}

    def hold(self, pod: Pod, claims: tuple[PlacedClaim, ...]) -> None:
        """Until `let_go`, even if the pod is deleted."""
        known = self._books.claims
        self._planned_on[pod.uid] = {each.key: known[each.key].uid for each in claims if each.key in known}
        self._books.plan(f"writing {pod.uid}", claims)

    def let_go(self, uid: str) -> None:
        if self._planned_on.pop(uid, None) is not None:
            self._doubts.pop(uid, None)
            self._books.plan(f"writing {uid}", ())
            self._cluster.room_changed |= uid not in self._cluster.pods

    def stand_down(self) -> None:
        """Outcomes stay unknown, so the next term must begin with `fence`."""
        for task in self._undoing.values():
            task.cancel()
        for uid in list(self._planned_on):
            self.let_go(uid)

    async def fence(self) -> None:
        """Learn of every allocation that an earlier leader wrote, and outdate those that are still on their way."""
        await self._feed.watches[RESOURCE_CLAIMS].relist()
        claims = self._books.claims.values()
        # The finalizer is written first, so only a claim that has it can be about to get an allocation.
        doubtful = iter([each for each in claims if written.FINALIZER in each.finalizers and not each.allocation])
        await asyncio.gather(*(self._outdate(doubtful) for _ in range(_TRIES)))

    async def reserve(self, pod: Pod, claims: Sequence[PlacedClaim]) -> None:
        """Raises NumafitError if the pod should be planned again, after `undo`."""
        if task := self._undoing.get(pod.uid):
            await asyncio.wait([task])
        for placed in {each.key: each for each in claims}.values():
            if placed.spec:
                self._planned_on[pod.uid][placed.key] = await self._create(pod, placed)
            async with self._locks.setdefault(placed.key, asyncio.Lock()):
                await self._reserve(pod, placed)
            if placed.spec:
                await self._name_in_status(pod, placed)

    async def await_devices(self, claims: Sequence[PlacedClaim]) -> None:
        """Return once the drivers have met every binding condition."""
        began, pauses = time.time(), backoff(0.05, 1.0)
        while unmet := [(each.key, text) for each in claims for text in self._unmet(each)]:
            key, text = unmet[0]
            if time.time() > (self._books.claims[key].allocated_at or began) + _PATIENCE:
                raise NumafitError(f"{text} after {_PATIENCE} s; check its driver")
            await asyncio.sleep(next(pauses))

    async def undo(self, pod: Pod) -> None:
        """Take the pod out of its claims, and clear the allocation of each that it leaves without a pod."""
        doubts, pauses = self._doubts.get(pod.uid, {}), backoff()
        while self._leading() and (keys := {*doubts, *(each.key for each in self._books.reserved_for(pod.uid))}):
            try:
                bound = await self._is_bound(pod)
                for key in sorted(keys):
                    async with self._locks.setdefault(key, asyncio.Lock()):
                        await self._unreserve(pod, key, doubts.get(key, ""), keep=bound)
                    doubts.pop(key, None)
                return
            except ApiError as error:
                if error.status != 409:
                    log.warning("cannot take back a pod's devices", extra={"pod": pod.key, "error": str(error)})
                if not (error.transient or error.status == 409 or doubts):
                    return
            except NumafitError:
                return
            await asyncio.sleep(next(pauses))

    def sweep(self) -> None:
        """A pod that waits must not sit on the devices of an attempt that a crash cut short."""
        cluster = self._cluster
        for uid in self._books.reserving(cluster.queue.unschedulable) - self._undoing.keys():
            task = self._undoing[uid] = asyncio.create_task(self.undo(cluster.pods[uid]))
            task.add_done_callback(lambda _, uid=uid: self._undoing.pop(uid))  # type: ignore[misc]

    async def _reserve(self, pod: Pod, placed: PlacedClaim) -> None:
        claim, pauses = self._books.claims.get(placed.key), backoff()
        doubts = self._doubts.setdefault(pod.uid, {})
        for attempt in range(_TRIES):
            try:
                claim = _as_planned(
                    await self._get(placed.key) if attempt else claim, placed, self._planned_on[pod.uid]
                )
                if claim.is_reserved_for(pod.uid):
                    await self._patch(claim, _fenced())  # an earlier leader may be about to undo this
                else:
                    if not (claim.allocation or written.FINALIZER in claim.finalizers):
                        claim = await self._patch(claim, {"finalizers": [*claim.finalizers, written.FINALIZER]})
                    status: Object = {
                        "reservedFor": written.write_consumers([*claim.consumers, Consumer(pod.uid, pod.name)])
                    }
                    if not claim.allocation:
                        status["allocation"] = written.write_allocation(placed.allocation, timestamp())
                    await self._patch(claim, {}, status, doubts)
                    self.results["shared" if claim.allocation else "allocated"] += 1
                doubts.pop(placed.key, None)
                return
            except ApiError as error:
                if not (error.transient or error.status == 409) or attempt == _TRIES - 1:
                    raise
                await asyncio.sleep(next(pauses) * error.transient)

    async def _unreserve(self, pod: Pod, key: str, doubtful_version: str, *, keep: bool) -> None:
        claim = await self._get(key)
        if claim and claim.is_reserved_for(pod.uid) and not keep:
            others = [each for each in claim.consumers if each.uid != pod.uid]
            status: Object = {"reservedFor": written.write_consumers(others)}
            if not others and written.FINALIZER in claim.finalizers:  # as kube-controller-manager would
                status |= {"allocation": None, "devices": None}
            await self._patch(claim, {}, status)
            self.results["undone"] += 1
        elif claim and claim.resource_version == doubtful_version:
            await self._patch(claim, _fenced())

    async def _is_bound(self, pod: Pod) -> bool:
        """If not, no Binding that was sent before can still take effect."""
        try:
            found = await touch(self._client, pod.namespace, pod.name)
        except ApiError as error:
            if error.status != 404:
                raise
            return False
        return bool(found["metadata"]["uid"] == pod.uid and found["spec"].get("nodeName"))

    async def _create(self, pod: Pod, placed: PlacedClaim) -> str:
        """The UID of the claim for its extended resources, once the watch has shown it."""
        claim = await self._get(placed.key) if placed.key in self._books.claims else None
        if claim and (claim.owner_uid, claim.spec) != (pod.uid, placed.spec) and not claim.allocation:
            await self._patch(claim, {"finalizers": [each for each in claim.finalizers if each != written.FINALIZER]})
            await self._client.delete(_path(placed.key), claim.uid)
            claim = None
        if claim is None:
            body = written.write_extended_claim(placed, pod)
            claim = read_resource_claim(await self._client.create(RESOURCE_CLAIMS.path("", pod.namespace), body))
        for _, pause in zip(range(3 * _TRIES), backoff(0.005, 1.0), strict=False):
            if (seen := self._books.claims.get(placed.key)) and seen.uid == claim.uid:
                break
            await asyncio.sleep(pause)
        return claim.uid

    async def _name_in_status(self, pod: Pod, placed: PlacedClaim) -> None:
        field = "extendedResourceClaimStatus"
        body = {"metadata": {"uid": pod.uid}, "status": {field: written.write_extended_status(placed)}}
        if field not in (await self._client.patch(PODS.path(pod.name, pod.namespace, "status"), body))["status"]:
            raise NumafitError("the API server's DRAExtendedResource feature is off; turn it on, or use a claim")

    def _unmet(self, placed: PlacedClaim) -> Iterator[str]:
        claim = self._books.claims.get(placed.key)
        if not (claim and claim.allocation and _same_devices(claim.allocation, placed.allocation)):
            raise NumafitError(f"its claim {placed.name} lost its devices while they were being attached")
        for device in claim.allocation.devices:
            for condition in device.failure_conditions:
                if (device.id, condition) in claim.conditions:
                    raise NumafitError(f"the driver reports {condition} for the device {device.id}")
            for condition in device.binding_conditions:
                if (device.id, condition) not in claim.conditions:
                    yield f"the device {device.id} lacks the condition {condition}"

    async def _outdate(self, claims: Iterator[ResourceClaim]) -> None:
        for claim in claims:
            for pause in backoff():
                try:
                    self._feed.take(await self._edit(claim, _fenced()))
                    break
                except ApiError as error:
                    if error.status != 404:
                        log.warning("cannot fence a claim", extra={"claim": claim.key, "error": str(error)})
                    if not (error.transient or error.status == 409):
                        break
                await asyncio.sleep(pause)

    async def _get(self, key: str) -> ResourceClaim | None:
        document = await self._client.find(_path(key))
        return self._feed.take(document) if document else None

    async def _patch(
        self, claim: ResourceClaim, metadata: Object, status: Object | None = None, doubts: dict[str, str] | None = None
    ) -> ResourceClaim:
        # The version was read before this check, so a new leader's fence covers a pause that follows it.
        if not self._leading():
            raise NumafitError("this scheduler is no longer the leader")
        metadata = metadata | {"resourceVersion": claim.resource_version}
        try:
            if status is None:
                return self._feed.take(await self._edit(claim, metadata))
            body = {"metadata": metadata, "status": status}
            return self._feed.take(await self._client.patch(_path(claim.key, "status"), body))
        except ApiError as error:
            if error.uncertain and doubts is not None:
                doubts[claim.key] = claim.resource_version
            raise

    async def _edit(self, claim: ResourceClaim, metadata: Object) -> Object:
        if claim.spec.config:
            return await edit_metadata(self._client, _path(claim.key), metadata)
        return await self._client.patch(_path(claim.key), {"metadata": metadata})


def _as_planned(claim: ResourceClaim | None, placed: PlacedClaim, uids: dict[str, str]) -> ResourceClaim:
    if claim is None or claim.terminating or claim.uid != uids.get(claim.key):
        raise NumafitError(f"the ResourceClaim {placed.key} was deleted meanwhile")
    if not (_same_devices(claim.allocation, placed.allocation) if claim.allocation else placed.fresh):
        raise NumafitError(f"the allocation of the ResourceClaim {placed.key} changed meanwhile")
    return claim


def _same_devices(one: Allocation, other: Allocation) -> bool:
    return [(each.request, each.id) for each in one.devices] == [(each.request, each.id) for each in other.devices]


def _fenced() -> Object:
    return {"annotations": {ANNOTATION: uuid4().hex[:12]}}


def _path(key: str, subresource: str = "") -> str:
    namespace, _, name = key.partition("/")
    return RESOURCE_CLAIMS.path(name, namespace, subresource)
