"""Removes pods: through the Eviction API where a disruption budget covers them, and by deleting otherwise."""

from collections.abc import Callable
from functools import partial

from numafit.kube.client import STRATEGIC_PATCH, ApiError, Client, timestamp
from numafit.kube.resources import PODS
from numafit.model.pod import Pod
from numafit.scheduler.write_queue import WriteQueue


class Evictor:
    """`on_failure` gets a pod that was certainly not removed, with the cause."""

    def __init__(self, client: Client, writes: WriteQueue, on_failure: Callable[[Pod, str], None]) -> None:
        self._client, self._writes, self._on_failure = client, writes, on_failure

    def remove(self, pod: Pod, reason: str, message: str, on_done: Callable[[], None], *, has_budget: bool) -> None:
        self._writes.put(("remove", pod.uid), partial(self._remove, pod, reason, message, on_done, has_budget))

    async def _remove(self, pod: Pod, reason: str, message: str, on_done: Callable[[], None], has_budget: bool) -> None:
        try:
            await (self._evict(pod) if has_budget else self._delete(pod, reason, message))
        except ApiError as error:
            if error.status == 404 or (error.status in (409, 422) and "uid" in str(error).lower()):
                return  # it is gone, and its name may be another pod's by now
            if error.uncertain or error.status == 409:
                raise
            self._on_failure(pod, str(error))
        else:
            on_done()

    async def _evict(self, pod: Pod) -> None:
        """The API server checks the budget, charges it and marks the pod, all in this one request."""
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod.name, "namespace": pod.namespace},
            "deleteOptions": {"preconditions": {"uid": pod.uid}},
        }
        # Not `post`, which would wait out the 429 by which a budget refuses.
        await self._client.create(PODS.path(pod.name, pod.namespace, "eviction"), eviction)

    async def _delete(self, pod: Pod, reason: str, message: str) -> None:
        condition = {"type": "DisruptionTarget", "status": "True", "reason": reason, "message": message}
        patch = {
            "metadata": {"uid": pod.uid},
            "status": {"conditions": [condition | {"lastTransitionTime": timestamp()}]},
        }
        await self._client.write("PATCH", PODS.path(pod.name, pod.namespace, "status"), patch, STRATEGIC_PATCH)
        await self._client.delete(PODS.path(pod.name, pod.namespace), pod.uid)
