"""What each queue uses of its capability. Room that is kept for a pod counts as used."""

from collections import Counter, defaultdict

from numafit.model.batch import Queue
from numafit.model.pod import Pod
from numafit.model.refusal import Reason, Refusal
from numafit.model.resources import PODS

_OVER = "needs {need}, and the capability of queue {detail} has {available} left"


class Quota:
    def __init__(self) -> None:
        self.queues: dict[str, Queue] = {}
        self.pods: defaultdict[str, dict[str, Pod]] = defaultdict(dict)  # by queue and UID
        self._used: defaultdict[str, Counter[str]] = defaultdict(Counter)

    def count(self, pod: Pod, sign: int) -> None:
        """Only the ledger calls it."""
        if pod.queue:
            self._used[pod.queue].update({name: sign * amount for name, amount in charge_of(pod).items()})
            self.pods[pod.queue][pod.uid] = pod
            if sign < 0:
                del self.pods[pod.queue][pod.uid]

    def refusal(self, pod: Pod) -> Refusal | None:
        if (queue := self.queues.get(pod.queue)) is None:
            return None
        if not queue.open:
            return Refusal(Reason.QUEUE, "queue {detail} is closed; open it, or use another", detail=queue.name)
        asked, used = charge_of(pod), self._used[queue.name]
        for resource, capability in queue.capability:
            if asked.get(resource, 0) > max(0, left := capability - used[resource]):
                return Refusal(Reason.QUEUE, _OVER, resource, asked[resource], left, queue.name)
        return None


def charge_of(pod: Pod) -> dict[str, int]:
    return {PODS: 1, **dict(pod.request.total)}
