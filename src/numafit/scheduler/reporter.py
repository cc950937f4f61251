"""Events and pod conditions, as kube-scheduler writes them."""

import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from numafit.kube.client import STRATEGIC_PATCH, ApiError, Client, Object, timestamp
from numafit.kube.resources import EVENTS, PODS
from numafit.model.pod import Pod
from numafit.scheduler.evictor import Evictor
from numafit.scheduler.write_queue import WriteQueue

_LONGEST_NOTE = 1024  # bytes
_LONGEST_PREFIX = 236  # of an Event's name, which has 253 characters at most


class _Verdict(NamedTuple):
    reason: str
    message: str
    nominated_node: str


class Reporter:
    """`still_waiting(uid)` gives the pod as last seen, or None once it is placed or gone."""

    def __init__(
        self,
        client: Client,
        identity: str,
        binding: Callable[[], bool],
        still_waiting: Callable[[str], Pod | None],
        eviction_failed: Callable[[Pod, str], None],
    ) -> None:
        self._client, self._identity, self._still_waiting = client, identity, still_waiting
        self.urgent = WriteQueue()
        self._evictor = Evictor(client, self.urgent, eviction_failed)
        self._routine = WriteQueue(gives_way=lambda: binding() or self.urgent.busy)
        # The numbers in a refusal move with every pod that comes or goes, and that must not flood the API server.
        self._rewording = WriteQueue(gives_way=lambda: True)
        self.write_queues = (self.urgent, self._routine, self._rewording)
        self._verdicts: dict[str, _Verdict] = {}  # not written yet

    async def drain(self) -> None:
        self._rewording.abandon()  # the next leader tries every pod anyway
        for writes in self.write_queues:
            await writes.drain()

    def stand_down(self) -> None:
        """What has happened is still reported, but nobody is removed and no verdict is written any more."""
        self.urgent.abandon()
        self._verdicts.clear()

    def forget(self, uid: str) -> None:
        self._verdicts.pop(uid, None)

    def scheduled(self, pod: Pod, node: str) -> None:
        self._event(pod, "Normal", "Scheduled", "Binding", f"Successfully assigned {pod.key} to {node}")

    def warn(self, pod: Pod, warnings: tuple[str, ...]) -> None:
        self._event(pod, "Warning", "PlacementWarning", "Binding", "; ".join(warnings))

    def repinned(self, pod: Pod, note: str) -> None:
        self._event(pod, "Normal", "Repinned", "Repinning", note)

    def policy_not_met(self, pod: Pod, note: str) -> None:
        self._event(pod, "Warning", "PolicyNotMet", "Repinning", note)

    def allocated_twice(self, pod: Pod, message: str) -> None:
        self._event(pod, "Warning", "DeviceAllocatedTwice", "Scheduling", message)

    def waiting(self, pod: Pod, message: str, nominated_node: str = "", reason: str = "Unschedulable") -> None:
        """Nothing is written if the pod says so already."""
        if pod.uid not in self._verdicts and (pod.waiting_message, pod.nominated_node) == (message, nominated_node):
            return
        self._verdicts[pod.uid] = _Verdict(reason, message, nominated_node)
        if nominated_node != pod.nominated_node:
            writes = self.urgent
        else:
            writes = self._rewording if pod.waiting_message else self._routine
        writes.put(("PodScheduled", pod.uid), partial(self._write_verdict, pod.uid))

    def preempt(self, victim: Pod, preemptor: Pod, node: str, has_budget: bool, *, reclaims: bool) -> None:
        cause = f"reclaiming the share of queue {preemptor.queue}" if reclaims else "a higher priority pod"
        message = f"{preemptor.scheduler}: {'' if reclaims else 'preempting to accommodate '}{cause}"
        note = f"Preempted by pod {preemptor.uid} on node {node}" + f", {cause}" * reclaims
        event = partial(self._event, victim, "Normal", "Preempted", "Preempting", note, preemptor)
        self._evictor.remove(victim, "PreemptionByScheduler", message, event, has_budget=has_budget)

    def evict(self, pod: Pod, message: str, has_budget: bool) -> None:
        event = partial(self._event, pod, "Warning", "Evicted", "Evicting", message)
        self._evictor.remove(pod, "EvictionByScheduler", message, event, has_budget=has_budget)

    def move(self, pod: Pod, message: str) -> None:
        event = partial(self._event, pod, "Normal", "Moved", "Evicting", message)
        self._evictor.remove(pod, "EvictionByScheduler", message, event, has_budget=True)

    async def _write_verdict(self, uid: str) -> None:
        pod, verdict = self._still_waiting(uid), self._verdicts.get(uid)
        if pod and verdict:
            condition = {
                "type": "PodScheduled",
                "status": "False",
                "reason": verdict.reason,
                "message": verdict.message,
            }
            if not pod.waiting_message:
                condition["lastTransitionTime"] = timestamp()
            patch = {
                # Without the version, a late write could mark a bound pod as unschedulable.
                "metadata": {"resourceVersion": pod.resource_version},
                "status": {"conditions": [condition], "nominatedNodeName": verdict.nominated_node or None},
            }
            await self._client.write("PATCH", PODS.path(pod.name, pod.namespace, "status"), patch, STRATEGIC_PATCH)
            if verdict.message != pod.waiting_message:
                self._event(pod, "Warning", "FailedScheduling", "Scheduling", verdict.message)
        if self._verdicts.get(uid) is verdict:
            self.forget(uid)

    def not_honoured(self, regarding: Object, controller: str, note: str) -> None:
        self._event_about(regarding, controller, "Warning", "FieldNotHonoured", "Scheduling", note)

    def _event(self, pod: Pod, type_: str, reason: str, action: str, note: str, related: Pod | None = None) -> None:
        controller = (related or pod).scheduler
        self._event_about(
            _reference(pod), controller, type_, reason, action, note, _reference(related) if related else None
        )

    def _event_about(
        self,
        regarding: Object,
        controller: str,
        type_: str,
        reason: str,
        action: str,
        note: str,
        related: Object | None = None,
    ) -> None:
        fields = {
            "reportingController": controller,
            "type": type_,
            "reason": reason,
            "action": action,
            "related": related,
        }
        self._routine.put(
            (reason, regarding["uid"]), partial(self._write_event, regarding, note, fields, time.time_ns())
        )

    async def _write_event(self, regarding: Object, note: str, fields: Object, nanoseconds: int) -> None:
        event = fields | {
            "metadata": {"name": f"{regarding['name'][:_LONGEST_PREFIX].rstrip('.-')}.{nanoseconds:x}"},
            "eventTime": timestamp(nanoseconds / 1e9),
            "reportingInstance": self._identity[-128:],
            "note": note.encode()[:_LONGEST_NOTE].decode(errors="ignore"),
            "regarding": regarding,
        }
        try:
            await self._client.post(EVENTS.path(namespace=regarding.get("namespace", "default")), event)
        except ApiError as error:
            if error.status != 409:  # an earlier try arrived after all
                raise


def _reference(pod: Pod) -> Object:
    return {"apiVersion": "v1", "kind": "Pod", "namespace": pod.namespace, "name": pod.name, "uid": pod.uid}
