"""Makes Bindings that may still be on their way harmless.

Every Binding names the pod's resourceVersion, so any write to the pod makes the earlier ones fail.
"""

import asyncio
import logging
from collections.abc import Callable, Iterator
from uuid import uuid4

from numafit.kube.client import ApiError, Client, Object, backoff
from numafit.kube.resources import PODS

log = logging.getLogger(__name__)

ANNOTATION = "numafit.io/fence"
_TOUCHERS = 32
_TRIES = 5  # for one pod that the server keeps refusing; an outage is waited out


async def touch(client: Client, namespace: str, name: str) -> Object:
    """Change the pod's resourceVersion, and return the pod as it then is."""
    # The status subresource takes annotations too, so this needs no right to edit pods.
    patch = {"metadata": {"annotations": {ANNOTATION: uuid4().hex[:12]}}}
    return await client.patch(PODS.path(name, namespace, "status"), patch)


async def fence_pending_pods(client: Client, wanted: Callable[[Object], bool]) -> int:
    """Touch every unbound pod that is `wanted`, and return how many there were."""
    pods = await _pending(client, wanted)
    queue = iter(pods)
    await asyncio.gather(*(_touch_all(client, queue) for _ in range(_TOUCHERS)))
    return len(pods)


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


async def _touch_all(client: Client, pods: Iterator[tuple[str, str]]) -> None:
    for namespace, name in pods:
        tries, pauses = 0, backoff()
        while True:
            try:
                await touch(client, namespace, name)
                break
            except ApiError as error:
                tries += error.status not in (0, 401, 429)
                if error.status == 404:
                    break
                if tries == _TRIES:
                    log.error("cannot fence a pod", extra={"pod": f"{namespace}/{name}", "error": str(error)})
                    break
            await asyncio.sleep(next(pauses))
