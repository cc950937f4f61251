"""Rewrites the placements of bound pods.

Each write names the pod's resourceVersion, so the next version that the watch brings either has it or rules it out.
"""

import asyncio
import logging
from collections.abc import Callable

from numafit.cycle.cache.cluster import Cluster
from numafit.cycle.decisions import Repin
from numafit.formats.annotations.moves import MOVED
from numafit.formats.annotations.placement import POLICY_MET
from numafit.kube.client import STRATEGIC_PATCH, ApiError, Client, Object, backoff, timestamp
from numafit.kube.resources import PODS
from numafit.model.cpuset import format_list, mask_of
from numafit.model.placement import Placement
from numafit.scheduler.annotations import placement_annotations
from numafit.scheduler.reporter import Reporter

log = logging.getLogger(__name__)

_AT_ONCE = 16


class Repinner:
    def __init__(self, client: Client, cluster: Cluster, reporter: Reporter, leading: Callable[[], bool]) -> None:
        self._client, self._cluster, self._reporter, self._leading = client, cluster, reporter, leading
        self._slots = asyncio.Semaphore(_AT_ONCE)
        self._tasks: set[asyncio.Task[None]] = set()
        self.results = dict.fromkeys(("met", "unmet"), 0)

    def submit(self, decision: Repin) -> None:
        self._tasks.add(task := asyncio.create_task(self._write(decision, self._patch(decision))))
        task.add_done_callback(self._tasks.discard)

    async def drain(self) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks)

    def abandon(self) -> None:
        """Outcomes stay unknown, so the next term must begin with a fence."""
        for task in self._tasks:
            task.cancel()

    def _patch(self, decision: Repin) -> Object:
        pod = decision.pod
        # The status subresource takes annotations too, so the condition and the placement change in one step.
        patch: Object = {"metadata": {"uid": pod.uid, "resourceVersion": pod.resource_version}}
        if decision.placement:
            report = self._cluster.ledger.entries[decision.node].report
            patch["metadata"]["annotations"] = placement_annotations(pod, decision.node, decision.placement, report)
            patch["metadata"]["annotations"] |= {MOVED: timestamp(decision.moved)} if decision.moved else {}
        if decision.unmet != pod.unmet_message:
            condition = {"type": POLICY_MET, "status": str(not decision.unmet), "reason": "Resized"}
            since = {} if decision.unmet and pod.unmet_message else {"lastTransitionTime": timestamp()}
            patch["status"] = {"conditions": [condition | since | {"message": decision.unmet or None}]}
        return patch

    async def _write(self, decision: Repin, patch: Object) -> None:
        pod, pauses = decision.pod, backoff()
        while self._cluster.repinning.get(pod.uid) == pod.resource_version:
            try:
                async with self._slots:
                    if not self._leading():
                        await asyncio.sleep(next(pauses))
                        continue
                    await self._client.send(
                        "PATCH", PODS.path(pod.name, pod.namespace, "status"), patch, STRATEGIC_PATCH
                    )
                return self._tell(decision)
            except ApiError as error:
                if error.status in (404, 409):
                    return None
                log.warning("cannot change a placement yet", extra={"pod": pod.key, "error": str(error)})
            await asyncio.sleep(next(pauses))
        return None

    def _tell(self, decision: Repin) -> None:
        pod, new, old = decision.pod, decision.placement, decision.pod.placement or Placement()
        if new and new.revision > old.revision:
            self.results["unmet" if decision.unmet else "met"] += 1
            cpus = (
                f"{each.name} has CPUs {format_list(each.cpus)}"
                for each in new.containers
                if each.cpus and not each.init
            )
            self._reporter.repinned(pod, "; ".join((f"Now in cells {format_list(mask_of(new.cells))}", *cpus)))
            if warnings := tuple(each for each in new.warnings if each not in old.warnings):
                self._reporter.warn(pod, warnings)
        if decision.unmet and decision.unmet != pod.unmet_message:
            self._reporter.policy_not_met(pod, decision.unmet)
