"""The library's entry point."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import count

from msgspec import structs

from numafit.cycle.cache.cluster import Cluster, ModelObject
from numafit.engine.plugins.config import Config
from numafit.formats.admission.resource_quota import RESOURCE_QUOTA, read_resource_quota
from numafit.formats.annotations.markers import is_agent_down
from numafit.formats.config import default_config, read_config
from numafit.formats.core.network import tree_faults
from numafit.formats.core.pod import DEFAULT_NAMESPACE
from numafit.formats.kinds import READERS, Kind, describe, kind_of, read_object
from numafit.formats.parsing.schema import Document, Metadata, at, convert
from numafit.formats.unused_fields import FieldWarnings
from numafit.formats.workloads.catalog import holds_containers
from numafit.formats.workloads.described import WORKLOAD_KIND, read_workload_kind
from numafit.formats.workloads.parts import CannotExpand
from numafit.model.node import Node
from numafit.model.outcomes import AffectedPod, NodeChange, Removal
from numafit.model.pod import Pod
from numafit.model.report import NodeReport
from numafit.model.storage import PersistentVolumeClaim
from numafit.planner.admission import PodAdmission
from numafit.planner.controllers.expansion import WorkloadKey
from numafit.planner.controllers.manager import ControllerManager
from numafit.planner.implied import ImpliedClaims, ImpliedNodes
from numafit.planner.kinds import DEFINITIONS, checked_kind
from numafit.planner.plan import Plan
from numafit.planner.pod_table import PodTable
from numafit.planner.quotas import QuotaRules
from numafit.planner.run import PlanRun
from numafit.planner.scenario import Scenario
from numafit.planner.whatif.drain import status_offsets
from numafit.planner.whatif.fewest import fewest_copies
from numafit.planner.whatif.loss import drop_waiting_daemons, evacuate, spread_warnings
from numafit.planner.whatif.new_nodes import NodeModel
from numafit.planner.whatif.question import chosen_nodes, one_node

_POD = ("", "Pod")


class Planner:
    """Places pods by the live scheduler's own cycle, whatever their `schedulerName`."""

    def __init__(self, config: Document | Config | None = None) -> None:
        """`config` is a parsed Volcano `tiers` file, or its ConfigMap."""
        if not isinstance(config, Config):
            config = default_config() if config is None else at("the configuration", read_config, config)
        self.cluster = cluster = Cluster(config)
        cluster.ledger.devices.simulated = True
        self.warnings = list(config.warnings)
        self._pods, self._nodes, self._claims = PodTable(cluster), ImpliedNodes(cluster), ImpliedClaims(cluster)
        self._admission = PodAdmission()
        self.quotas = QuotaRules(self._admission.ranges)
        self._controllers = ControllerManager(cluster, self._pods, self._admission, self.quotas, self._claims)
        self._origins: dict[str, str] = {}  # by UID, the lost node of the pod that a pending one replaces
        self._fields = FieldWarnings()
        self._generated = count(1)

    def apply(self, manifest: Document) -> None:
        """Add an object, or update it. A bad one raises InputError and changes nothing."""
        self._claims.bind()
        for given, kind in _items(manifest):
            item = self.named(given)
            if kind == _POD:
                self._admission.remember(self._apply_pod(item).key, item)
            elif kind in DEFINITIONS:
                self._define(item, kind, item)
            elif self.is_workload(item):
                owner = next((f"{o.kind}/{o.name}" for o in _metadata(item).owner_references if o.controller), "")
                self._controllers.apply(_workload(item), item, owner)
            elif (obj := read_object(item, kind)) is not None:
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

    def is_workload(self, manifest: Document) -> bool:
        """Whether it stands for pods, be they known or not."""
        if (kind := kind_of(manifest)) in READERS or kind in DEFINITIONS:
            return False
        return kind in self._controllers.catalog or holds_containers(manifest.get("spec"))

    def pod_count(self, manifest: Document) -> int:
        """How many pods a manifest stands for, without keeping them."""
        controllers = self._controllers
        if kind_of(manifest) not in controllers.catalog:
            return int(kind_of(manifest) == _POD)
        checked_kind(manifest)
        parts = controllers.catalog.expand(manifest, controllers.definitions)
        try:
            return at(describe(manifest), sum, (made.manifest["kind"] == "Pod" for made in parts))
        except CannotExpand:
            return 0

    def apply_object(self, obj: ModelObject) -> None:
        """As `apply`, for an object that has already been read."""
        self._claims.bind()
        if isinstance(obj, Pod):
            self._controllers.changed |= bool(obj.owner)
            if obj.unreadable and not obj.ended:
                self.warnings.append(f"Pod {obj.key}: {obj.unreadable}. Until then {obj.node} takes no pods")
            self._pods.apply_given(obj)
        elif isinstance(obj, Node | NodeReport):
            self._controllers.changed = True
            self._nodes.set(obj, present=True)
        else:
            self._claims.notice(obj)
            self._nodes.notice(obj, present=True)
            if isinstance(obj, PersistentVolumeClaim):
                self.quotas.claims[obj.key] = obj
            self.cluster.apply(obj)

    def delete(self, manifest: Document) -> None:
        """Remove an object. For a pod or a workload, the kind and the name are enough."""
        self._claims.bind()
        for item, kind in _items(manifest):
            if kind == _POD:
                meta = _metadata(item)
                self._admission.remember(key := f"{meta.namespace or DEFAULT_NAMESPACE}/{meta.name}", None)
                if pod := self._pods.named(key):
                    self._controllers.changed |= bool(pod.owner)
                    self._pods.drop(pod.uid)
            elif kind in DEFINITIONS:
                self._define(item, kind, None)
            elif kind not in READERS:
                self._controllers.delete(_workload(item))
            elif isinstance(obj := read_object(item, kind), Node | NodeReport):
                self._nodes.set(obj, present=False)
                for lost in self._evacuate(obj.name):
                    key = f"{lost.namespace}/{lost.name}"
                    self.warnings.append(f"Pod {key} is lost with its node {lost.node}, since {lost.message}")
            elif obj is not None:
                self._nodes.notice(obj, present=False)
                if isinstance(obj, PersistentVolumeClaim):
                    self.quotas.claims.pop(obj.key, None)
                self.cluster.delete(obj)

    def schedule(self, *, drain: Iterable[str] = (), lose: Iterable[str] = (), add_like: str | None = None) -> Plan:
        """Try every pending pod. Those that are placed stay placed, and victims are removed at once.

        `drain` and `lose` hold nodes' names or label selectors. The planner keeps the changed cluster.
        """
        cluster, controllers = self.cluster, self._controllers
        gone = chosen_nodes(cluster.ledger, "--lose", lose)
        drained = sorted(set(chosen_nodes(cluster.ledger, "--drain", drain)) - set(gone))
        like = None if add_like is None else one_node(cluster.ledger, "--add-like", add_like)
        self._settle()
        model = like and NodeModel(cluster, like, self._nodes.parts_of(like), controllers.workloads, self.quotas)
        offsets = status_offsets(cluster) if drained else {}
        lost = self._remove(gone, drained)
        agenda = controllers.reconcile()
        self._claims.create()
        unplanned = controllers.unplanned
        self._warn(f"{each.workload} is not planned: {each.message}" for each in unplanned)
        self._warn(tree_faults(cluster.ledger.constraints.network))

        def begin() -> Scenario:
            run = PlanRun(cluster, self.quotas, self._origins, victims_return=bool(gone or drained or model))
            return Scenario(run, agenda, drained, offsets)

        if model:
            scenario, added = fewest_copies(cluster, model, begin)
        else:
            scenario, added = begin(), None
            scenario.play()
        changes = scenario.changes
        nodes = (*(NodeChange(name, Removal.LOSE) for name in gone), *changes.nodes)
        changes = structs.replace(changes, nodes=nodes, lost=(*lost, *changes.lost), added=added, unplanned=unplanned)
        plan = Plan(scenario.run.planned, changes)
        self._warn(_unmet_resizes(cluster))
        self._claims.picked(pick for planned in plan.pods for pick in planned.pvcs)
        controllers.take_in(scenario.run.made, unfinished=not plan.complete and bool(agenda.updates or agenda.flows))
        self._origins = {uid: node for uid, node in self._origins.items() if uid in cluster.queue.pods}
        return plan

    def reconcile(self) -> None:
        """Take out the pods of workloads that the files' own pods stand for, as `schedule` would, and place none."""
        self._settle()
        self._controllers.reconcile()
        self._controllers.changed = True

    def _warn(self, lines: Iterable[str]) -> None:
        self.warnings += [each for each in lines if each not in self.warnings]

    def _apply_pod(self, manifest: Document) -> Pod:
        pod, facts = self._admission.read(manifest)
        self.quotas.facts[pod.uid] = facts
        self.apply_object(pod)
        return pod

    def _define(self, item: Document, kind: Kind, manifest: Document | None) -> None:
        """None removes it."""
        meta, where = _metadata(item), describe(item)
        namespace = meta.namespace or DEFAULT_NAMESPACE
        if kind == RESOURCE_QUOTA:
            self.quotas.set(namespace, meta.name, at(where, read_resource_quota, manifest) if manifest else None)
            return
        if kind in PodAdmission.KINDS:
            at(where, self._admission.set, kind, namespace, meta.name, manifest)
        elif kind == WORKLOAD_KIND:
            description = at(where, read_workload_kind, manifest) if manifest else None
            at(where, self._controllers.catalog.describe, meta.name, description)
        else:
            self._controllers.definitions.set(kind, namespace, meta.name, manifest)
        self._controllers.outdate()

    def _settle(self) -> None:
        for manifest in self._admission.settle():
            self._apply_pod(manifest)
        self._controllers.settle()

    def _remove(self, gone: list[str], drained: list[str]) -> list[AffectedPod]:
        """Returns the pods that nothing brings back."""
        self.warnings += spread_warnings(self.cluster, gone)
        drop_waiting_daemons(self.cluster, self._pods, set(gone))
        for name in drained:
            self._nodes.cordon(name)
        for name in gone:
            self._nodes.remove(name)
        return [pod for name in gone for pod in self._evacuate(name)]

    def _evacuate(self, name: str) -> list[AffectedPod]:
        self._controllers.changed = True
        heirs, lost = evacuate(self.cluster, self._pods, name)
        for uid, heir in heirs.items():
            self.quotas.inherit(uid, heir.uid)
            self._origins[heir.uid] = name
        return lost


def _unmet_resizes(cluster: Cluster) -> Iterator[str]:
    for uid in cluster.to_review:
        placed = cluster.ledger.node_of[uid].pods[uid]
        if placed.placement and placed.placement.unmet:
            yield f"Pod {placed.pod.key} was resized, and {placed.placement.unmet}"


def _items(manifest: Document) -> list[tuple[Document, Kind]]:
    kind = checked_kind(manifest)
    if kind[1] == "List":
        items = convert(manifest.get("items") or [], list[dict[str, object]], "items")
        return [pair for item in items for pair in _items(item)]
    return [(manifest, kind)]


def _metadata(manifest: Document) -> Metadata:
    return at(describe(manifest), lambda: convert(manifest.get("metadata") or {}, Metadata, "metadata"))


def _workload(manifest: Document) -> WorkloadKey:
    meta = _metadata(manifest)
    return meta.namespace or DEFAULT_NAMESPACE, f"{manifest['kind']}/{meta.name}"
