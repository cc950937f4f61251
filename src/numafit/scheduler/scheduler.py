"""Runs the cycle and carries out what it decides."""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Collection
from functools import partial
from itertools import count

from msgspec import structs

from numafit.cycle.cache.cluster import Cluster, ModelObject
from numafit.cycle.cycle import Cycle
from numafit.cycle.decisions import (
    MAY_FIT,
    Bind,
    Decision,
    Defer,
    Evict,
    FitError,
    GaveUp,
    Preempt,
    Proposal,
    Repin,
    Wait,
)
from numafit.cycle.repins import is_stale
from numafit.engine.plugins.config import Config
from numafit.formats.annotations.moves import MOVED
from numafit.kube.client import Client, Object, timestamp
from numafit.kube.resources import VOLCANO_QUEUES
from numafit.model.batch import PodGroup, Queue
from numafit.model.errors import NumafitError
from numafit.model.moves import MovePolicy, OrderPhase
from numafit.model.placement import Mode
from numafit.model.pod import Pod
from numafit.model.refusal import Reason, Refusal
from numafit.model.storage import PersistentVolume, PersistentVolumeClaim
from numafit.scheduler.annotations import binding_annotations, plugin_lists
from numafit.scheduler.binder import Binder, Binding, Outcome
from numafit.scheduler.claims import ClaimWriter
from numafit.scheduler.feed import Feed
from numafit.scheduler.fence import Fence
from numafit.scheduler.field_events import FieldEvents
from numafit.scheduler.forked import forked
from numafit.scheduler.groups import Groups
from numafit.scheduler.marker import has_marker
from numafit.scheduler.metrics import Metrics
from numafit.scheduler.moves import Moves
from numafit.scheduler.owners import DoubleOwners
from numafit.scheduler.queues import Queues
from numafit.scheduler.repinner import Repinner
from numafit.scheduler.reporter import Reporter

log = logging.getLogger(__name__)

_STEP = 32  # pods tried before the event loop gets a turn
_PLAN_AHEAD = 256  # Bindings; further ahead, an urgent pod would queue behind decisions already made
_TICK, _TICKS_PER_SWEEP = 0.1, 20
_CRASHED = Refusal(Reason.INVALID, "numafit failed on this pod; its log has the details, which belong in a bug report")


class Scheduler:
    """The extender shares `cluster`, asks `leading()`, and calls `bind`."""

    def __init__(
        self, client: Client, config: Config, names: Collection[str], identity: str, has_lease: Callable[[], bool]
    ) -> None:
        self._names, self._has_lease = names, has_lease
        self._in_office = self._draining = False
        self._wake = asyncio.Event()
        self._deferred: dict[str, Defer] = {}  # by gang, in order
        self._has_deferred = asyncio.Event()
        self._sent: set[str] = set()  # reserved pods that the binder was given
        self._first_seen: dict[str, float] = {}  # of unbound pods
        self._own_plugins: dict[str, dict[str, str]] = {}  # of the few unbound pods that require NRI plugins
        self.cluster = Cluster(config, names)
        self.feed = Feed(client, self.cluster, self._observe, self._wake.set)
        self.claims = ClaimWriter(client, self.cluster, self.feed, self.holds_office)
        self.binder = Binder(client, self.claims, self.holds_office, self._binding_done)
        self.fence = Fence(client, self._may_bind)
        self.reporter = Reporter(
            client, identity, lambda: self.binder.backlog > 0, self._still_waiting, self._eviction_failed
        )
        self.metrics = Metrics(self.cluster, self.feed, self.reporter.write_queues, self.leading)
        self.metrics.claim_writes = self.claims.results
        self.repinner = Repinner(client, self.cluster, self.reporter, self.holds_office)
        self.metrics.repins = self.repinner.results
        self._owners = DoubleOwners(self.cluster, self.reporter)
        self._groups = Groups(client, self.cluster, names, self.reporter.urgent)
        self._queues = Queues(client, self.cluster, names, self.reporter.urgent)
        self._moves = Moves(client, self.cluster)
        self.metrics.move_orders = self._moves.results
        self._field_events = FieldEvents(self.reporter, min(names))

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
        if moved := self.cluster.moves.replacements.get(pod.uid):
            annotations[MOVED] = timestamp(moved)
        # On a pin node too, the kubelet hands out devices and managed memory in the order of arrival.
        in_order = placement.mode is Mode.PREDICT or any(each.blocks or each.devices for each in placement.containers)
        self._sent.add(pod.uid)
        return self.binder.submit(
            Binding(
                self.cluster.given[pod.uid],
                node,
                annotations,
                in_order,
                decision.pvcs,
                placement.warnings,
                placement.claims,
            )
        )

    async def schedule(self) -> None:
        """One term as the leader, until cancelled. Bindings that are under way go on until `stand_down`."""
        await self.claims.fence()
        cycle = Cycle(self.cluster, live=True)
        self._deferred.clear()
        self._in_office = self.cluster.room_changed = True
        self.cluster.queue.retry(self.cluster.queue.pods)  # the last term may have left some with their search
        self._groups.review_all()
        self._queues.review_all()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._search_aside(cycle))
            tasks.create_task(self._moves.run(cycle.moving, self.leading))
            await self._run(cycle)

    async def _run(self, cycle: Cycle) -> None:
        while True:
            self._wake.clear()
            if self.leading() and self.binder.backlog <= _PLAN_AHEAD - _STEP:
                for decision in self._step(cycle):
                    self._carry_out(decision)
                if self.cluster.queue.has_work:
                    await asyncio.sleep(0)
                    continue
            await self._wake.wait()

    async def _search_aside(self, cycle: Cycle) -> None:
        """Long searches run one at a time in a copy of this process, so that nothing else waits for them."""
        while True:
            while not self._deferred:
                self._has_deferred.clear()
                await self._has_deferred.wait()
            deferred, began = self._deferred.pop(next(iter(self._deferred))), time.monotonic()
            try:
                proposal = await forked(partial(cycle.propose, deferred, time.time()), Proposal)
            except NumafitError as error:
                log.error("a search failed", extra={"pod": deferred.pod.key, "error": str(error)})
                proposal = Proposal(error=FitError(Reason.INVALID, f"numafit's search failed: {error}"))
            if again := self._deferred.pop(deferred.gang, None):  # it has changed, so a refusal is not the last word
                deferred, proposal = again, structs.replace(proposal, wakes=-1)
            cycle.accept(deferred, proposal)
            self._wake.set()
            # A gang that cannot start is searched again whenever room appears, and must not take a whole core.
            await asyncio.sleep((time.monotonic() - began) * (proposal.error is not None))

    async def keep_time(self) -> None:
        for tick in count():
            await asyncio.sleep(_TICK)
            self.feed.heartbeats.expire()
            if not self.feed.unlisted():  # or the next pod would wait for all that has changed since the last
                self.cluster.ledger.refresh()
            if self.leading():
                self._queues.flush(served := self.feed.watches[VOLCANO_QUEUES].served)
                self._groups.flush(served)
                self._field_events.flush()
                if tick % _TICKS_PER_SWEEP == 0:
                    self.claims.sweep()
                    self._owners.report()
                self._wake.set()

    def may_be_repinned(self) -> list[Pod]:
        """The bound pods for which an earlier leader's new placement may still be on its way."""
        cluster, order = self.cluster, self.cluster.moves.first(OrderPhase.MOVING)
        resized = (uid for uid in cluster.to_review if is_stale(cluster.ledger.node_of[uid], uid))
        moving = (move.uid for move in (order.plan.moves if order else ()) if move.how is MovePolicy.REPIN)
        return list(filter(None, map(cluster.pods.get, (*resized, *moving))))

    def stop_planning(self) -> None:
        self._draining = True

    def stand_down(self) -> None:
        """Drop everything that only this term knew. The next one starts from a fence and a fresh listing."""
        self._in_office = False
        self.binder.abandon()
        self.reporter.stand_down()
        self.fence.doubt(self.cluster.pods[uid] for uid in self._sent & self.cluster.assumed)
        self._sent.clear()
        self.repinner.abandon()
        self.fence.doubt(self.cluster.pods[uid] for uid in self.cluster.repinning)
        for uid in list(self.cluster.repinning):
            self.cluster.forget_placement(uid)
        self._free_unsent()
        for uid in list(self.cluster.ledger.nominated_to):
            self.cluster.drop_nomination(uid)
        self.cluster.expire_evictions(math.inf)

    def _may_bind(self, document: Object) -> bool:
        return document["spec"].get("schedulerName") in self._names or has_marker(document)

    def _step(self, cycle: Cycle) -> list[Decision]:
        try:
            return cycle.step(time.time(), _STEP)
        except Exception:
            # A pod that trips a bug is set aside. A failure that no pod explains ends the process.
            pod = self.cluster.next_pod()
            if pod is None or pod.problem:
                raise
            log.exception("cannot schedule a pod", extra={"pod": pod.key})
            self._free_unsent()
            self.cluster.apply(structs.replace(self.cluster.given[pod.uid], problem=_CRASHED))
            return []

    def _free_unsent(self) -> None:
        for uid in self.cluster.assumed - self._sent:
            self.cluster.forget(uid)

    def _carry_out(self, decision: Decision) -> None:
        match decision:
            case Bind():
                self.bind(decision)
            case Repin():
                self.repinner.submit(decision)
            case Wait() if decision.reason is not Reason.GATED:  # the API server has said so itself
                self.metrics.attempts["unschedulable"] += 1
                self._report(decision)
            case Preempt(pod, node, victims, reclaims):
                for victim in victims:
                    log.info("preempting", extra={"pod": victim.key, "preemptor": pod.key})
                    self.reporter.preempt(victim, pod, victim.node or node, self._has_budget(victim), reclaims=reclaims)
                self.metrics.removals["reclaimed" if reclaims else "preempted"] += len(victims)
                if wait := self.cluster.queue.unschedulable.get(pod.uid):
                    self._report(wait)
            case Evict(pod, message, moves=True):
                log.info("evicting", extra={"pod": pod.key, "cause": message})
                self.reporter.move(pod, message)
                self.metrics.removals["moved"] += 1
            case Evict(pod, message):
                log.warning("evicting", extra={"pod": pod.key, "cause": message})
                self.reporter.evict(pod, message, self._has_budget(pod))
                self.metrics.removals["evicted"] += 1
            case GaveUp(pod, message):
                log.warning("a search gave up", extra={"pod": pod.key, "detail": message})
                self.metrics.searches["gave-up"] += 1
                if pod.uid in self.cluster.ledger.nominated_to and message != MAY_FIT:  # which its condition says
                    self.reporter.warn(pod, (message,))
            case Defer():
                self.metrics.searches["deferred"] += 1
                self._deferred[decision.gang] = decision
                self._has_deferred.set()

    def _has_budget(self, pod: Pod) -> bool:
        """The Eviction API refuses every pod that has several budgets, so those are deleted on our own count."""
        return len(self.cluster.disruptions.covering(pod)) == 1

    def _eviction_failed(self, pod: Pod, cause: str) -> None:
        log.warning("cannot evict", extra={"pod": pod.key, "error": cause})
        self.cluster.fail_eviction(pod, time.time())
        self._wake.set()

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
        if not isinstance(new or old, Pod):  # a pod is told with its Binding
            self._field_events.observe(document, present=new is not None)
        match new or old:
            case Pod() as pod:
                self._observe_pod(pod, document, present=new is not None)
                if isinstance(old, Pod) and old.group and (new is None or old.group != pod.group):
                    self._groups.set_member(old, present=False)
                if pod.scheduler in self._names and pod.uid in self.cluster.pods:
                    self._queues.note_ours(self.cluster.pods[pod.uid].queue)
                if new and pod.group:
                    self._groups.set_member(pod, present=True)
            case PersistentVolume() | PersistentVolumeClaim() as stored:
                self.binder.volumes.observe(old if isinstance(old, PersistentVolume) else stored)
            case PodGroup() as group:
                self._groups.set_group(group, document if new else None)
            case Queue() as queue:
                self._queues.set_queue(queue, document if new else None)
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
