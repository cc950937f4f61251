"""Runs the cycle and carries out what it decides."""

import asyncio
import logging
import time
from collections.abc import Callable, Collection

from msgspec import structs

from numafit.cycle.cache.cluster import Cluster, ModelObject
from numafit.cycle.cycle import Cycle
from numafit.cycle.decisions import Bind, Decision, Evict, Preempt, Wait
from numafit.engine.plugins.config import Config
from numafit.kube.client import Client, Object
from numafit.kube.resources import VOLCANO_QUEUES
from numafit.model.batch import PodGroup, Queue
from numafit.model.placement import Mode
from numafit.model.pod import Pod
from numafit.model.refusal import Reason, Refusal
from numafit.scheduler.annotations import binding_annotations, plugin_lists
from numafit.scheduler.binder import Binder, Binding, Outcome
from numafit.scheduler.feed import Feed
from numafit.scheduler.fence import Fence
from numafit.scheduler.groups import Groups
from numafit.scheduler.marker import has_marker
from numafit.scheduler.metrics import Metrics
from numafit.scheduler.reporter import Reporter

log = logging.getLogger(__name__)

_STEP = 32  # pods tried before the event loop gets a turn
_PLAN_AHEAD = 256  # Bindings; further ahead, an urgent pod would queue behind decisions already made
_TICK = 0.1
_CRASHED = Refusal(Reason.INVALID, "numafit failed on this pod; its log has the details, which belong in a bug report")


class Scheduler:
    """The extender shares `cluster`, asks `leading()`, and calls `bind`."""

    def __init__(
        self, client: Client, config: Config, names: Collection[str], identity: str, has_lease: Callable[[], bool]
    ) -> None:
        self._names, self._has_lease = names, has_lease
        self._in_office = self._draining = False
        self._wake = asyncio.Event()
        self._sent: set[str] = set()  # reserved pods that the binder was given
        self._first_seen: dict[str, float] = {}  # of unbound pods
        self._own_plugins: dict[str, dict[str, str]] = {}  # of the few unbound pods that require NRI plugins
        self.cluster = Cluster(config, names)
        self.feed = Feed(client, self.cluster, self._observe, self._wake.set)
        self.binder = Binder(client, self.holds_office, self._binding_done)
        self.fence = Fence(client, self._may_bind)
        self.reporter = Reporter(client, identity, lambda: self.binder.backlog > 0, self._still_waiting)
        self.metrics = Metrics(self.cluster, self.feed, self.reporter.write_queues, self.leading)
        self._groups = Groups(client, names, self.reporter.urgent)

    def leading(self) -> bool:
        """Whether this process may reserve and bind now."""
        return self.holds_office() and not self._draining

    def holds_office(self) -> bool:
        """Whether Bindings that are planned already may still go out."""
        return self._in_office and self._has_lease()

    def bind(self, decision: Bind) -> asyncio.Task[Outcome]:
        """The ledger must hold the placement, and `cluster.assumed` the pod. A failure frees both."""
        pod, node, placement = decision.pod, decision.node, decision.placement
        report = self.cluster.ledger.entries[node].report
        annotations = binding_annotations(pod, node, placement, report, self._own_plugins.get(pod.uid, {}))
        # On a pin node too, the kubelet hands out devices and managed memory in the order of arrival.
        in_order = placement.mode is Mode.PREDICT or any(each.blocks or each.devices for each in placement.containers)
        self._sent.add(pod.uid)
        return self.binder.submit(Binding(pod, node, annotations, in_order, decision.pvcs, placement.warnings))

    async def schedule(self) -> None:
        """One term as the leader, until cancelled. Bindings that are under way go on until `stand_down`."""
        cycle = Cycle(self.cluster, live=True)
        self._in_office = self.cluster.room_changed = True
        self._groups.review_all()
        while True:
            self._wake.clear()
            if self.leading() and self.binder.backlog <= _PLAN_AHEAD - _STEP:
                for decision in self._step(cycle):
                    self._carry_out(decision)
                if self.cluster.queue.has_work:
                    await asyncio.sleep(0)
                    continue
            await self._wake.wait()

    async def keep_time(self) -> None:
        while True:
            await asyncio.sleep(_TICK)
            self.feed.heartbeats.expire()
            if self.leading():
                self._groups.flush(self.feed.watches[VOLCANO_QUEUES].served)
                self._wake.set()

    def stop_planning(self) -> None:
        self._draining = True

    def stand_down(self) -> None:
        """Drop everything that only this term knew. The next one starts from a fence and a fresh listing."""
        self._in_office = False
        self.binder.abandon()
        self.reporter.stand_down()
        self.fence.doubt(self.cluster.pods[uid] for uid in self._sent & self.cluster.assumed)
        self._sent.clear()
        self._free_unsent()
        for uid in list(self.cluster.ledger.nominated_to):
            self.cluster.ledger.drop_nomination(uid)
        self.cluster.evicting.clear()

    def _may_bind(self, document: Object) -> bool:
        return document["spec"].get("schedulerName") in self._names or has_marker(document)

    def _step(self, cycle: Cycle) -> list[Decision]:
        try:
            return cycle.step(time.time(), _STEP)
        except Exception:
            # A pod that trips a bug is set aside. A failure that no pod explains ends the process.
            pod = self.cluster.pods.get(self.cluster.queue.peek() or "")
            if pod is None or pod.problem:
                raise
            log.exception("cannot schedule a pod", extra={"pod": pod.key})
            self._free_unsent()
            self.cluster.apply(structs.replace(pod, problem=_CRASHED))
            return []

    def _free_unsent(self) -> None:
        for uid in self.cluster.assumed - self._sent:
            self.cluster.forget(uid)

    def _carry_out(self, decision: Decision) -> None:
        match decision:
            case Bind():
                self.bind(decision)
            case Wait() if decision.reason is not Reason.GATED:  # the API server has said so itself
                self.metrics.attempts["unschedulable"] += 1
                self._report(decision)
            case Preempt(pod, node, victims):
                for victim in victims:
                    log.info("preempting", extra={"pod": victim.key, "preemptor": pod.key})
                    self.reporter.preempt(victim, pod, victim.node or node)
                self.metrics.removals["preempted"] += len(victims)
                if wait := self.cluster.queue.unschedulable.get(pod.uid):
                    self._report(wait)
            case Evict(pod, message):
                log.warning("evicting", extra={"pod": pod.key, "cause": message})
                self.reporter.evict(pod, message)
                self.metrics.removals["evicted"] += 1

    def _report(self, wait: Wait) -> None:
        kept = self.cluster.ledger.nominated_to.get(wait.pod.uid) if wait.reason is Reason.PREEMPTING else None
        self.reporter.waiting(wait.pod, wait.message, kept.name if kept else "")

    def _binding_done(self, binding: Binding, outcome: Outcome, cause: str) -> None:
        pod = binding.pod
        if outcome is Outcome.BOUND:
            log.debug("bound", extra={"pod": pod.key, "node": binding.node})
            self.metrics.attempts["scheduled"] += 1
            if pod.scheduler in self._names:  # else kube-scheduler says so itself
                self.reporter.scheduled(pod, binding.node)
            if binding.warnings:
                self.reporter.warn(pod, binding.warnings)
        elif outcome is Outcome.FAILED:
            log.warning("cannot bind", extra={"pod": pod.key, "node": binding.node, "error": cause})
            self.metrics.attempts["error"] += 1
            self._sent.discard(pod.uid)
            self.cluster.forget(pod.uid)
            if now := self._still_waiting(pod.uid):
                self.reporter.waiting(now, f"could not be bound to {binding.node}: {cause}", reason="SchedulerError")
        if outcome is Outcome.FAILED or self.cluster.queue.has_work:
            self._wake.set()

    def _still_waiting(self, uid: str) -> Pod | None:
        return self.cluster.pods[uid] if uid in self.cluster.queue.pods and self.holds_office() else None

    def _observe(self, old: ModelObject | None, new: ModelObject | None, document: Object) -> None:
        match new or old:
            case Pod() as pod:
                self._observe_pod(pod, document, present=new is not None)
                if isinstance(old, Pod) and old.group and (new is None or old.group != pod.group):
                    self._groups.set_member(old, present=False)
                if new and pod.group:
                    self._groups.set_member(pod, present=True)
            case PodGroup() as group:
                self._groups.set_group(group, document if new else None)
            case Queue() as queue:
                self._groups.set_queue(queue, present=new is not None)
        self._wake.set()

    def _observe_pod(self, pod: Pod, document: Object, *, present: bool) -> None:
        uid = pod.uid
        if present and not pod.node:
            self._first_seen.setdefault(uid, time.monotonic())
            if plugins := plugin_lists(document["metadata"].get("annotations", {})):
                self._own_plugins[uid] = plugins
        elif (first_seen := self._first_seen.pop(uid, None)) is not None:
            if present and uid in self._sent:
                self.metrics.latency.observe(time.monotonic() - first_seen)
            self._sent.discard(uid)
            self._own_plugins.pop(uid, None)
            self.binder.forget(uid)
            self.reporter.forget(uid)
