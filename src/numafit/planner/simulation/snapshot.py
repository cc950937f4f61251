"""A snapshot's machines, emptied, and its pods as a trace."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence

from msgspec import structs

from numafit.cycle.cache.cluster import Cluster, ModelObject
from numafit.engine.nodes.state import NodeState
from numafit.engine.plugins.rules import Rules, counted_devices
from numafit.formats.trace import Size, TracePod
from numafit.model.constraints import Constraints
from numafit.model.dra import DraObject, ResourceClaim
from numafit.model.errors import InputError
from numafit.model.node import Node
from numafit.model.owners import Comeback, comeback, successor
from numafit.model.pod import Pod
from numafit.model.report import NodeReport
from numafit.model.resources import CPU, MEMORY, PODS, Amounts, is_extended
from numafit.planner.planner import Planner
from numafit.planner.simulation.fleet import Setup, request_for
from numafit.planner.whatif.new_nodes import unused


class SnapshotFleet:
    """Its nodes keep their labels and taints, their kubelets' settings, and the pods that belong to a node."""

    def __init__(self, cluster: Cluster, device_objects: Iterable[DraObject], setup: Setup, thin: int = 1) -> None:
        entries = [(entry.node, entry) for entry in cluster.ledger.entries.values() if entry.node]
        kept = sorted(entries, key=lambda pair: (pair[0].allocatable, pair[0].name))[::thin]
        residents = [cluster.given[uid] for _, entry in kept for uid in entry.pods]
        daemons = [
            structs.replace(_plain(pod), node=cluster.ledger.node_of[pod.uid].name, preemptable=False)
            for pod in residents
            if comeback(pod) is Comeback.WITH_NODE
        ]
        self._nodes: list[Node] = [node for node, _ in kept]
        self._objects: list[ModelObject] = [
            *self._nodes,
            *(unused(entry.report) for _, entry in kept if entry.report),
            *(_unallocated(each) for each in device_objects),
            *daemons,
        ]
        offered = {name for node in self._nodes for name, _ in node.allocatable if is_extended(name)}
        self.setup, self.devices = setup, counted_devices(Rules(), tuple(sorted(offered)))
        sizes = [self._size(node.allocatable) for node in self._nodes]
        taken = [self._size(pod.request.total) for pod in daemons]
        self.total = Size(
            round(sum(each.cpus for each in sizes) - sum(each.cpus for each in taken), 3),
            sum(each.memory_mib for each in sizes) - sum(each.memory_mib for each in taken),
            sum(each.gpus for each in sizes) - sum(each.gpus for each in taken),
        )
        if min(self.total.cpus, self.total.memory_mib) <= 0:
            raise InputError("the files have no node with free CPUs and memory; pass what `numafit snapshot` prints")
        self._empty = Planner()
        for obj in self._objects:
            self._empty.apply_object(obj)
        states = {node.name: self._empty.cluster.ledger.entries[node.name].state for node in self._nodes}
        self.states: Mapping[str, NodeState | None] = states

    @property
    def pod_slots(self) -> int:
        return sum(dict(node.allocatable).get(PODS, 0) for node in self._nodes)

    def objects(self, *, blind: bool) -> Iterator[ModelObject]:
        return (obj for obj in self._objects if not (blind and isinstance(obj, NodeReport)))

    def trace_of(self, cluster: Cluster) -> list[TracePod]:
        pods = (pod for pod in cluster.given.values() if not (pod.ended or pod.terminating))
        return [
            TracePod(self._size(pod.request.total), pod=_plain(pod))
            for pod in pods
            if comeback(pod) is not Comeback.WITH_NODE
        ]

    def possible(self, trace: Sequence[TracePod]) -> list[TracePod]:
        answers: dict[Hashable, bool] = {}

        def fits(each: TracePod) -> bool:
            pod = each.pod or Pod(uid="", namespace="", name="", request=request_for(each.size, self.setup.policy))
            if (shape := (pod.request, pod.constraints, pod.claims, pod.claims and pod.namespace)) not in answers:
                self._empty.apply_object(structs.replace(pod, uid="trial", name="trial"))
                answers[shape] = self._empty.schedule().complete
                self._empty.cluster.end("trial")
            return answers[shape]

        return list(filter(fits, trace))

    def _size(self, amounts: Amounts) -> Size:
        of = dict(amounts)
        return Size(of.get(CPU, 0) / 1000, of.get(MEMORY, 0) >> 20, sum(of.get(name, 0) for name in self.devices))


def _plain(pod: Pod) -> Pod:
    """What it asks of a node. Its ties to other pods and to volumes would not hold in another order."""
    rules = Constraints(nodes=pod.constraints.nodes)
    claims = successor(pod).claims
    return Pod(
        uid=pod.uid, namespace=pod.namespace, name=pod.name, request=pod.request, constraints=rules, claims=claims
    )


def _unallocated(obj: DraObject) -> DraObject:
    return structs.replace(obj, allocation=None, consumers=()) if isinstance(obj, ResourceClaim) else obj
