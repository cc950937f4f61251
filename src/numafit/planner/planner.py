"""The library's entry point."""

import math
from collections.abc import Iterable, Mapping
from itertools import count

from msgspec import structs

from numafit.cycle.cache.cluster import Cluster, ModelObject
from numafit.cycle.cycle import Cycle
from numafit.cycle.decisions import Bind, Decision, GaveUp, Preempt, Wait
from numafit.cycle.explain.moves import as_pending
from numafit.engine.nodes.published import as_it_stands, published
from numafit.engine.plugins.config import Config
from numafit.formats.annotations.markers import is_agent_down
from numafit.formats.config import default_config, read_config
from numafit.formats.core.network import tree_faults
from numafit.formats.core.pod import DEFAULT_NAMESPACE
from numafit.formats.core.runtime_class import RUNTIME_CLASS
from numafit.formats.core.workloads import EXPANDERS
from numafit.formats.kinds import Kind, describe, read_object
from numafit.formats.parsing.schema import Document, Metadata, at, convert
from numafit.formats.unused_fields import FieldWarnings
from numafit.model.node import Node
from numafit.model.pod import Phase, Pod
from numafit.model.refusal import Reason
from numafit.model.report import NodeReport
from numafit.model.storage import PersistentVolumeClaim
from numafit.planner.implied import ImpliedClaims, ImpliedNodes
from numafit.planner.kinds import checked_kind
from numafit.planner.plan import Plan, PlannedPod
from numafit.planner.replicas import Replicas, WorkloadKey
from numafit.planner.runtime_classes import RuntimeClasses

_NOT_EXPANDED = (("apps", "DaemonSet"), ("batch", "CronJob"))


class Planner:
    """Places pods by the live scheduler's own cycle, whatever their `schedulerName`."""

    def __init__(self, config: Document | Config | None = None) -> None:
        """`config` is a parsed Volcano `tiers` file, or its ConfigMap."""
        if not isinstance(config, Config):
            config = default_config() if config is None else at("the configuration", read_config, config)
        self.cluster = Cluster(config)
        self.cluster.ledger.devices.simulated = True
        self.warnings = list(config.warnings)
        self._cycle = Cycle(self.cluster, live=False)
        self._uids: dict[str, str] = {}  # by namespace/name
        self._nodes = ImpliedNodes(self.cluster)
        self._claims = ImpliedClaims(self.cluster)
        self._replicas = Replicas()
        self._runtimes = RuntimeClasses()
        self._fields = FieldWarnings()
        self._generated = count(1)

    def apply(self, manifest: Document) -> None:
        """Add an object, or update it. A bad one raises InputError and changes nothing."""
        self._claims.bind()
        for given, kind in _items(manifest):
            item = self.named(given)
            self._runtimes.forget(item)
            if kind in EXPANDERS:
                self._apply_workload(item, kind)
            elif kind == RUNTIME_CLASS:
                for earlier in self._runtimes.add(item):
                    self.apply(earlier)
            elif kind in _NOT_EXPANDED:
                self.warnings.append(f"{describe(item)} is not planned; add its pods to count them")
            elif (obj := self._runtimes.read(item, item, kind)) is not None:
                self.apply_object(obj)
                if isinstance(obj, NodeReport) and obj.agent:
                    self.cluster.set_agent_down(obj.name, is_agent_down(item))
            self.warnings += self._fields.fresh(item, kind)

    def named(self, manifest: Document) -> Document:
        """An object with only a `generateName` is a new one each time, as for `kubectl create`."""
        meta = manifest.get("metadata")
        if not isinstance(meta, Mapping) or meta.get("name") or not isinstance(meta.get("generateName"), str):
            return manifest
        return {**manifest, "metadata": {**meta, "name": f"{meta['generateName']}new{next(self._generated)}"}}

    def apply_object(self, obj: ModelObject) -> None:
        """As `apply`, for an object that has already been read."""
        self._claims.bind()
        if isinstance(obj, Pod):
            self._replicas.notice(obj, present=True)
            if obj.unreadable and not obj.ended:
                self.warnings.append(f"Pod {obj.key}: {obj.unreadable}. Until then {obj.node} takes no pods")
            self._apply_pod(obj)
        elif isinstance(obj, Node | NodeReport):
            self._nodes.set(obj, present=True)
        else:
            self._claims.notice(obj)
            self.cluster.apply(obj)

    def delete(self, manifest: Document) -> None:
        """Remove an object. For a pod or a workload, the kind and the name are enough."""
        self._claims.bind()
        for item, kind in _items(manifest):
            self._runtimes.forget(item)
            if kind == RUNTIME_CLASS:
                self._runtimes.remove(_metadata(item).name)
            elif kind in EXPANDERS:
                self._drop(self._replicas.replace(_workload(item), ()))
            elif kind == ("", "Pod"):
                meta = _metadata(item)
                self._drop_pod(self._uids.get(f"{meta.namespace or DEFAULT_NAMESPACE}/{meta.name}", ""))
            elif isinstance(obj := read_object(item, kind), Node | NodeReport):
                self._nodes.set(obj, present=False)
                self._evacuate(obj.name)
            elif obj is not None:
                self.cluster.delete(obj)

    def schedule(self) -> Plan:
        """Try every pending pod. Those that are placed stay placed, and victims are removed at once."""
        cluster = self.cluster
        self._drop(pod for pod in self._replicas.surplus() if pod.uid in cluster.queue.pods)
        self._claims.create()
        self._runtimes.settle()
        self.warnings += [each for each in tree_faults(cluster.ledger.constraints.network) if each not in self.warnings]
        results = {uid: PlannedPod(cluster.pods[uid]) for uid in cluster.queue.pods}
        cluster.queue.retry(results)
        turns = count(1)
        while self._cycle.next_due < math.inf:
            for decision in self._cycle.step(now=0, limit=1024):
                _record(results, decision, next(turns))
        self._claims.picked(pick for planned in results.values() for pick in planned.pvcs)
        homes = cluster.ledger.node_of
        return Plan(
            tuple(
                structs.replace(planned, placement=as_it_stands(homes[uid], planned.placement))
                if planned.placement.pool_cells
                else planned
                for uid, planned in results.items()
            )
        )

    def _apply_workload(self, manifest: Document, kind: Kind) -> None:
        def expand() -> list[ModelObject]:
            return [
                obj for part in EXPANDERS[kind](manifest) if (obj := self._runtimes.read(part, manifest)) is not None
            ]

        workload = _workload(manifest)
        objects = [self._apart(obj) for obj in at(describe(manifest), expand)]
        owner = next((f"{ref.kind}/{ref.name}" for ref in _metadata(manifest).owner_references if ref.controller), "")
        kept = {obj.uid for obj in objects if isinstance(obj, Pod)}
        before = self._replicas.replace(workload, objects, owner)
        self._drop(obj for obj in before if isinstance(obj, Pod) and obj.uid not in kept)
        for obj in objects:
            if isinstance(obj, PersistentVolumeClaim):
                self._claims.want(obj)
            elif isinstance(obj, Pod) and obj.uid == obj.key:
                self._apply_pod(obj)
            else:
                self.cluster.apply(obj)

    def _apart(self, obj: ModelObject) -> ModelObject:
        """An expanded pod gets a UID of its own if its name is another pod's."""
        other = self.cluster.pods.get(self._uids.get(obj.key, "")) if isinstance(obj, Pod) else None
        if isinstance(obj, Pod) and other and (other.owner != obj.owner or other.uid != obj.uid):
            return structs.replace(obj, uid=f"{obj.owner}/{obj.key}")
        return obj

    def _apply_pod(self, pod: Pod) -> None:
        cluster = self.cluster
        if (uid := self._uids.get(pod.key, pod.uid)) != pod.uid:
            self._drop_pod(uid)
        self._uids[pod.key] = pod.uid
        home = cluster.ledger.node_of.get(pod.uid)
        if home and pod.node in ("", home.name) and pod.placement is None:
            old = home.pods[pod.uid]
            if not pod.node and _asks(old.pod) != _asks(pod):
                cluster.end(pod.uid)  # as its controller would replace it
            elif pod.node or pod.phase is not Phase.PENDING or old.pod.node:
                # The manifest tells how a pod that we placed is doing, and knows nothing of the placement.
                placement = old.pod.placement if old.pod.node else published(home, old.placement)
                pod = structs.replace(pod, node=home.name, placement=placement)
        cluster.apply(pod)

    def _evacuate(self, name: str) -> None:
        """Kubernetes deletes the pods of a node that is gone, and their controllers make new ones."""
        cluster, entry = self.cluster, self.cluster.ledger.entries.get(name)
        for uid in list(entry.pods) if entry and entry.node is None else ():
            pod = cluster.given[uid]
            if pod.terminating or pod.owner.startswith(("DaemonSet/", "Node/")):
                self._drop_pod(uid)
            elif pod.node and not pod.owner:
                self._drop_pod(uid)
                self.warnings.append(f"Pod {pod.key} is lost with its node {name}, since no controller brings it back")
            else:
                cluster.end(uid)
                cluster.apply(as_pending(pod))

    def _drop(self, objects: Iterable[ModelObject]) -> None:
        for obj in list(objects):
            if isinstance(obj, Pod):
                self._drop_pod(obj.uid)
            else:
                self.cluster.delete(obj)

    def _drop_pod(self, uid: str) -> None:
        if pod := self.cluster.pods.get(uid):
            self._replicas.notice(pod, present=False)
            self.cluster.end(uid)
            if self._uids.get(pod.key) == uid:
                del self._uids[pod.key]


def _asks(pod: Pod) -> tuple[object, ...]:
    return pod.request, pod.constraints, pod.claims


def _record(results: dict[str, PlannedPod], decision: Decision, turn: int) -> None:
    pod, planned = decision.pod, results[decision.pod.uid]
    if isinstance(decision, Bind):
        results[pod.uid] = PlannedPod(
            pod, decision.node, decision.placement, planned.preempts, turn=turn, pvcs=decision.pvcs
        )
    elif isinstance(decision, Wait):
        results[pod.uid] = PlannedPod(pod, reason=decision.reason, message=decision.message, turn=turn)
    elif isinstance(decision, GaveUp) and planned.node:
        placement = structs.replace(planned.placement, warnings=(*planned.placement.warnings, decision.message))
        results[pod.uid] = structs.replace(planned, placement=placement)
    elif isinstance(decision, Preempt):
        # A victim that this very plan placed never ran, so it is only left without a node.
        evicted = tuple(victim.key for victim in decision.victims if victim.uid not in results)
        results[pod.uid] = structs.replace(planned, preempts=evicted)
        why = "whose queue is below its share" if decision.reclaims else "which has a higher priority"
        for victim in decision.victims:
            if victim.uid in results:
                message = f"its room goes to {pod.key}, {why}"
                results[victim.uid] = PlannedPod(victim, reason=Reason.PREEMPTING, message=message, turn=turn)


def _items(manifest: Document) -> list[tuple[Document, Kind]]:
    kind = checked_kind(manifest)
    if kind[1] == "List":
        items = convert(manifest.get("items") or [], list[dict[str, object]], "items")
        return [pair for item in items for pair in _items(item)]
    return [(manifest, kind)]


def _metadata(manifest: Document) -> Metadata:
    return at(describe(manifest), lambda: convert(manifest["metadata"], Metadata, "metadata"))


def _workload(manifest: Document) -> WorkloadKey:
    meta = _metadata(manifest)
    return meta.namespace or DEFAULT_NAMESPACE, f"{manifest['kind']}/{meta.name}"
