"""Makes Bindings that may still be on their way harmless.

Every Binding names the pod's resourceVersion, so any write to the pod makes the earlier ones fail.
"""

import asyncio
import logging
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from uuid import uuid4

from numafit.kube.client import ApiError, Client, Object, backoff
from numafit.kube.resources import PODS
from numafit.model.pod import Pod

log = logging.getLogger(__name__)

ANNOTATION = "numafit.io/fence"
_TOUCHERS = 32
_TRIES = 5  # for one pod that the server keeps refusing; an outage is waited out


async def touch(client: Client, namespace: str, name: str) -> Object:
    """Change the pod's resourceVersion, and return the pod as it then is."""
    # The status subresource takes annotations too, so this needs no right to edit pods.
    patch = {"metadata": {"annotations": {ANNOTATION: uuid4().hex[:12]}}}
    return await client.patch(PODS.path(name, namespace, "status"), patch)


class Fence:
    """What is left to do outlives a term, or a long fence whose own load costs the Lease would never end."""

    def __init__(self, client: Client, wanted: Callable[[Object], bool]) -> None:
        self._client, self._wanted = client, wanted
        self._doubt_all = False
        self.last_version = 0  # of the writes of the last `close`; 0 if it made none, or one of them failed
        self._doubted: set[tuple[str, str]] = set()  # namespace and name

    def doubt_all(self) -> None:
        """Another leader may have a Binding on its way for any unbound pod that is `wanted`."""
        self._doubt_all = True

    def doubt(self, pods: Iterable[Pod]) -> None:
        self._doubted.update((pod.namespace, pod.name) for pod in pods)

    async def close(self) -> int:
        """Touch every pod that is in doubt, and return how many there were."""
        if self._doubt_all:
            self._doubted.update(await _pending(self._client, self._wanted))
            self._doubt_all = False
        pods = sorted(self._doubted)
        queue = iter(pods)
        versions = [*chain(*await asyncio.gather(*(self._touch_all(queue) for _ in range(_TOUCHERS))))]
        self.last_version = max(versions, default=0) if all(versions) else 0
        return len(pods)

    async def _touch_all(self, pods: Iterator[tuple[str, str]]) -> list[int]:
        versions = []
        for pod in pods:
            versions.append(await _insist(self._client, *pod))
            self._doubted.discard(pod)
        return versions


async def _pending(client: Client, wanted: Callable[[Object], bool]) -> list[tuple[str, str]]:
    pauses = backoff()
    while True:
        try:
            return [
                (pod["metadata"]["namespace"], pod["metadata"]["name"])
                async for page in client.pages(PODS, params={"fieldSelector": "spec.nodeName="})
                for pod in page["items"]
                if wanted(pod)
            ]
        except ApiError as error:
            log.warning("cannot list the pending pods; trying again", extra={"error": str(error)})
            await asyncio.sleep(next(pauses))


async def _insist(client: Client, namespace: str, name: str) -> int:
    """The version of the write, or 0."""
    tries, pauses = 0, backoff()
    while True:
        try:
            return int((await touch(client, namespace, name))["metadata"]["resourceVersion"])
        except ApiError as error:
            tries += error.status not in (0, 401, 429)
            if error.status == 404:
                return 0
            if tries == _TRIES:
                log.error("cannot fence a pod", extra={"pod": f"{namespace}/{name}", "error": str(error)})
                return 0
        await asyncio.sleep(next(pauses))
