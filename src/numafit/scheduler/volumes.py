"""Late-binding claims: reserves each one's volume or tells its provisioner the node, and waits until it is bound."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from numafit.formats.core.storage import read_claim, read_volume
from numafit.kube.client import ApiError, Client, Object, backoff
from numafit.kube.resources import CLAIMS, VOLUMES
from numafit.model.errors import NumafitError
from numafit.model.storage import SELECTED_NODE, PersistentVolume, PersistentVolumeClaim, VolumePick

_PATIENCE = 600  # seconds, as in kube-scheduler
_RECHECK = 30  # seconds, should the watch say nothing
_CONCURRENCY = 16
_BY_CONTROLLER = "pv.kubernetes.io/bound-by-controller"  # lets Kubernetes free it if the claim gets another volume

_Write = tuple[str, Object]  # a path and its patch


class VolumeBinder:
    """Every write names the version that was read, so of two claims that race for a volume only one gets it."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._slots = asyncio.Semaphore(_CONCURRENCY)
        self._waiting: dict[str, set[asyncio.Event]] = {}  # by claim

    def observe(self, obj: PersistentVolume | PersistentVolumeClaim) -> None:
        """It has changed. Pass a volume as it was, so that a claim hears of losing it."""
        for changed in self._waiting.get(obj.claim if isinstance(obj, PersistentVolume) else obj.key, ()):
            changed.set()

    async def bind(self, picks: Sequence[VolumePick]) -> None:
        """Return once every claim is bound. Raises NumafitError if the pod should be planned again."""
        unbound, changed = {pick.claim.key: pick for pick in picks}, asyncio.Event()
        for key in unbound:
            self._waiting.setdefault(key, set()).add(changed)
        try:
            async with asyncio.timeout(_PATIENCE):
                await self._pursue(unbound, changed)
        except TimeoutError:
            names = ", ".join(pick.claim.name for pick in unbound.values())
            culprit = "kube-controller-manager" if all(pick.volume for pick in unbound.values()) else "its provisioner"
            raise NumafitError(f"no volume for {names} after {_PATIENCE} s; check {culprit}") from None
        finally:
            for pick in picks:
                self._waiting[pick.claim.key].remove(changed)
                if not self._waiting[pick.claim.key]:
                    del self._waiting[pick.claim.key]

    async def _pursue(self, unbound: dict[str, VolumePick], changed: asyncio.Event) -> None:
        asked, pauses = set[str](), backoff(longest=2.0)
        while unbound:
            changed.clear()
            try:
                async with self._slots:
                    await self._advance(unbound, asked)
            except ApiError as error:
                if not (error.transient or error.status == 409):
                    raise
                await asyncio.sleep(next(pauses))
                continue
            with suppress(TimeoutError):
                async with asyncio.timeout(_RECHECK if unbound else 0):
                    await changed.wait()

    async def _advance(self, unbound: dict[str, VolumePick], asked: set[str]) -> None:
        """All are checked before any is written, since one bound local volume ties the pod to its node for good."""
        writes: dict[str, _Write | None] = {}
        for key, pick in list(unbound.items()):
            document = await self._client.get(CLAIMS.path(pick.claim.name, pick.claim.namespace))
            claim = read_claim(document)
            if claim.uid != pick.claim.uid or claim.terminating:
                raise NumafitError(f"persistentvolumeclaim {claim.name} was meanwhile deleted")
            if claim.bound:
                await self._check_reach(claim, pick)
                del unbound[key]
            elif pick.volume:
                writes[key] = await self._reservation(claim, pick.volume, key in asked)
            else:
                writes[key] = _selection(claim, document, pick.node.name, key in asked)
        for key, write in writes.items():
            if write:
                await self._client.patch(*write)
            asked.add(key)

    async def _check_reach(self, claim: PersistentVolumeClaim, pick: VolumePick) -> None:
        volume = read_volume(await self._client.get(VOLUMES.path(claim.spec.volume)))
        if not volume.reaches(pick.node):
            raise NumafitError(
                f"persistentvolumeclaim {claim.name} got the volume {volume.name}, "
                f"which does not reach {pick.node.name}"
            )

    async def _reservation(self, claim: PersistentVolumeClaim, picked: PersistentVolume, asked: bool) -> _Write | None:
        document = await self._client.get(path := VOLUMES.path(picked.name))
        volume = read_volume(document)
        if volume.is_reserved_for(claim) and volume.claim_uid:
            return None
        if claim.spec.volume not in ("", volume.name):
            raise NumafitError(f"persistentvolumeclaim {claim.name} was meanwhile given the volume {claim.spec.volume}")
        if asked or not (volume.is_reserved_for(claim) or volume == picked):
            raise NumafitError(f"persistentvolume {volume.name} was meanwhile taken or changed")
        meta = _version(document) | ({} if volume.claim else {"annotations": {_BY_CONTROLLER: "yes"}})
        owner = {"namespace": claim.namespace, "name": claim.name, "uid": claim.uid}
        return path, {"metadata": meta, "spec": {"claimRef": {"apiVersion": "v1", "kind": CLAIMS.kind, **owner}}}


def _selection(claim: PersistentVolumeClaim, document: Object, node: str, asked: bool) -> _Write | None:
    if claim.selected_node == node:
        return None
    if claim.selected_node or claim.spec.volume:
        raise NumafitError(f"persistentvolumeclaim {claim.name} was meanwhile given a volume that may not reach {node}")
    if asked:  # removing the annotation is how a provisioner asks for another node
        raise NumafitError(
            f"the provisioner could not create a volume for persistentvolumeclaim {claim.name} on {node}"
        )
    meta = _version(document) | {"annotations": {SELECTED_NODE: node}}
    return CLAIMS.path(claim.name, claim.namespace), {"metadata": meta}


def _version(document: Object) -> Object:
    return {"resourceVersion": document["metadata"]["resourceVersion"]}
