"""Objects that a real cluster would have, although the files leave them out."""

from collections.abc import Iterable

from msgspec import structs

from numafit.cycle.cache.cluster import Cluster, ModelObject
from numafit.engine.nodes.machine import machine_for
from numafit.model.dra import ResourceSlice
from numafit.model.node import Node
from numafit.model.report import NodeReport
from numafit.model.storage import CsiNode, PersistentVolume, PersistentVolumeClaim, StorageClass, VolumePick


class ImpliedNodes:
    """A report without a Node implies one. A Node typed without a status takes its sizes from its report."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._given: dict[str, Node] = {}
        self._parts: dict[tuple[type, str], ResourceSlice | CsiNode] = {}

    def notice(self, obj: ModelObject, *, present: bool) -> None:
        if isinstance(obj, ResourceSlice | CsiNode):
            self._parts.pop(key := (type(obj), obj.name), None)
            self._parts |= {key: obj} if present else {}

    def parts_of(self, name: str) -> list[ResourceSlice | CsiNode]:
        """The other objects that a node's drivers publish for it."""
        return [each for each in self._parts.values() if getattr(each, "node", each.name) == name]

    def cordon(self, name: str) -> None:
        if node := self._cluster.ledger.entries[name].node:
            self.set(structs.replace(node, unschedulable=True), present=True)

    def remove(self, name: str) -> None:
        self._given.pop(name, None)
        for obj in (*self._cluster.ledger.entries[name].reports.values(), Node(name), *self.parts_of(name)):
            self.notice(obj, present=False)
            self._cluster.delete(obj)

    def set(self, obj: Node | NodeReport, *, present: bool) -> None:
        cluster, name = self._cluster, obj.name
        if isinstance(obj, NodeReport):
            (cluster.apply if present else cluster.delete)(obj)
        elif present:
            self._given[name] = obj
        else:
            self._given.pop(name, None)
        entry, given = cluster.ledger.entries.get(name), self._given.get(name)
        report = entry.report if entry else None
        if given and (given.allocatable or not report):
            cluster.apply(given)
        elif report and (given or present or isinstance(obj, NodeReport)):
            allocatable = machine_for(report.topology, report.kubelet, report.counts_only).implied_allocatable
            node = given or Node(name, labels={"kubernetes.io/hostname": name, **report.labels})
            cluster.apply(structs.replace(node, allocatable=allocatable))
        else:
            cluster.delete(Node(name))


class ImpliedClaims:
    """A StatefulSet's claims. Unless the files have their late-binding class, any node can mount them."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._wanted: dict[str, PersistentVolumeClaim] = {}
        self._given: set[str] = set()
        self._late_classes: set[str] = set()
        self._picked: list[VolumePick] = []

    def want(self, claim: PersistentVolumeClaim) -> None:
        self._wanted[claim.key] = claim

    def notice(self, obj: ModelObject) -> None:
        if isinstance(obj, PersistentVolumeClaim):
            self._given.add(obj.key)
        elif isinstance(obj, StorageClass) and obj.late_binding:
            self._late_classes |= {obj.name, ""} if obj.default else {obj.name}

    def picked(self, picks: Iterable[VolumePick]) -> None:
        self._picked += picks

    def bind(self) -> None:
        """Claims keep their volumes when their pods go. It waits for the next change, since `explain` undoes a plan."""
        for pick in self._picked:
            if pick.volume:
                self._cluster.apply(structs.replace(pick.volume, claim=pick.claim.key, claim_uid=pick.claim.uid))
        self._picked.clear()

    def create(self) -> None:
        self.bind()
        for key, claim in self._wanted.items():
            if key not in self._given:
                self._given.add(key)
                if (claim.spec.storage_class or "") not in self._late_classes:
                    self._cluster.apply(PersistentVolume(key))
                    claim = structs.replace(claim, spec=structs.replace(claim.spec, volume=key))
                self._cluster.apply(claim)
        self._wanted.clear()
