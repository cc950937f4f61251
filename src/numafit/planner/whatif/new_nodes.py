"""Empty copies of a node, each with the pods that every such node runs."""

from collections.abc import Iterable, Iterator
from itertools import count, islice

from msgspec import structs

from numafit.cycle.cache.cluster import Cluster, ModelObject
from numafit.model.dra import Reach, ResourceSlice
from numafit.model.owners import Comeback, comeback, successor
from numafit.model.pod import Pod
from numafit.model.report import Counts, NodeReport
from numafit.model.storage import CsiNode
from numafit.planner.controllers import daemons
from numafit.planner.controllers.expansion import Expansion, WorkloadKey
from numafit.planner.quotas import QuotaRules
from numafit.planner.run import PlanRun

_STATE_TAINTS = (
    *("node.kubernetes.io/", "node.cloudprovider.kubernetes.io/", "karpenter.sh/disrupt"),
    *("ToBeDeletedByClusterAutoscaler", "DeletionCandidateOfClusterAutoscaler"),
)


class NodeModel:
    """The node as it is when this is made, so it may be lost afterwards."""

    def __init__(
        self,
        cluster: Cluster,
        name: str,
        parts: Iterable[ResourceSlice | CsiNode],
        workloads: dict[WorkloadKey, Expansion],
        quotas: QuotaRules,
    ) -> None:
        entry = cluster.ledger.entries[name]
        assert entry.node
        taints = tuple(taint for taint in entry.node.taints if not taint.key.startswith(_STATE_TAINTS))
        self.node = structs.replace(entry.node, taints=taints, unschedulable=False, images=())
        self._report, self._parts, self._quotas = entry.report and unused(entry.report), list(parts), quotas
        self._taken = set(cluster.ledger.entries)
        self._templates = [each.daemon for each in workloads.values() if each.daemon]
        own = (cluster.given[uid] for uid in (*entry.pods, *cluster.queue.pods))
        # Where the files lack a DaemonSet, its pod on the node shows what it runs.
        self._residents = {
            (pod.namespace, pod.name.removesuffix(f"-{name}") if _is_static(pod) else pod.owner.partition("/")[2]): pod
            for pod in own
            if comeback(pod) is Comeback.WITH_NODE and daemons.home_of(pod) == name
            if (pod.namespace, pod.owner) not in workloads
        }

    def names(self, number: int) -> list[str]:
        names = (f"{self.node.name}-copy{index}" for index in count(1))
        return list(islice((name for name in names if name not in self._taken), number))

    def add(self, cluster: Cluster, names: Iterable[str]) -> None:
        for name in names:
            for obj in self._objects(name):
                cluster.apply(obj)

    def start_daemons(self, run: PlanRun, names: Iterable[str]) -> None:
        for name in names:
            node = run.cluster.ledger.entries[name].node
            assert node
            pods = [(each, each.name) for each in self._templates if daemons.belongs_on(each, node)]
            for pod, stem in (*pods, *((pod, stem) for (_, stem), pod in self._residents.items())):
                copy = daemons.for_node(successor(pod), name, f"{stem}-{name}")
                self._quotas.inherit(pod.uid, copy.uid)
                run.create_first(copy)

    def _objects(self, name: str) -> Iterator[ModelObject]:
        def renamed(text: str) -> str:
            return name if text == self.node.name else text

        labels = {key: renamed(value) for key, value in self.node.labels.items()}
        yield structs.replace(self.node, name=name, labels=labels | {"kubernetes.io/hostname": name})
        if self._report:
            yield structs.replace(self._report, name=name)
        for part in self._parts:
            if isinstance(part, CsiNode):
                yield structs.replace(part, name=name)
                continue
            pool = name if part.pool == self.node.name else f"{part.pool}-{name}"
            devices = (structs.replace(d, id=d.id._replace(pool=pool), reach=Reach(name)) for d in part.devices)
            yield structs.replace(part, name=f"{part.name}-{name}", pool=pool, node=name, devices=tuple(devices))


def _is_static(pod: Pod) -> bool:
    return pod.owner.startswith("Node/")


def unused(report: NodeReport) -> NodeReport:
    """Its agent is new, and well."""
    agent = report.agent and structs.replace(report.agent, halted="", warnings=())
    counts = report.counts and Counts()
    return structs.replace(report, agent=agent, pods=(), conflicts=(), memory_cells=(), unplanned=(), counts=counts)
