"""The one entry to every ordinary constraint."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TypeAlias

from numafit.engine.constraints.affinity import PodAffinities
from numafit.engine.constraints.catalog import StorageObject
from numafit.engine.constraints.exclusive import Exclusives
from numafit.engine.constraints.images import Images
from numafit.engine.constraints.network import Network
from numafit.engine.constraints.node_counts import NodeCounts
from numafit.engine.constraints.nodes import NodeVerdicts
from numafit.engine.constraints.selector_index import PlacedPods, PodCounts
from numafit.engine.constraints.spread import spread_refusals, spread_scores
from numafit.engine.constraints.table import Cache, FilterMask, Mask, NodeTable, Scores
from numafit.engine.constraints.volumes import Volumes
from numafit.model.constraints import Namespace, NodeRules
from numafit.model.network import HyperNode
from numafit.model.node import Node
from numafit.model.pod import Pod
from numafit.model.refusal import Reason, Refusal

ClusterObject: TypeAlias = Namespace | HyperNode | StorageObject

_CLOSED = Refusal(Reason.INVALID, "ran a pod that numafit cannot read, so what is free there is unknown")


class ConstraintIndex:
    """Answers for all nodes at once. A pod with no constraints costs a look-up and leaves nothing behind."""

    def __init__(self, placed: PlacedPods) -> None:
        """`placed` lists every pod that has been added and not removed, with its node. Only queries call it."""
        self._pod_counts = PodCounts(placed)
        self._affinities = PodAffinities(self._pod_counts)
        self._exclusives = Exclusives()
        self._volumes = Volumes()
        self.picks = self._volumes.picks
        self._images = Images()
        self.network = Network()
        self._closed: NodeCounts[Refusal] = NodeCounts()
        self.set_nodes(())

    def set_nodes(self, nodes: Sequence[Node]) -> None:
        """A node's position is its column in every array. Call this before the next query after any node changed."""
        table = self.table = NodeTable(nodes)
        self._verdicts: Cache[NodeRules, NodeVerdicts] = Cache(lambda rules: NodeVerdicts(table, rules))
        for part in (self._pod_counts, self._affinities, self._exclusives, self._volumes, self._images, self._closed):
            part.set_table(table)
        self.network.set_table(table)

    def count(self, pod: Pod, node: str, change: int) -> None:
        """A pod that is taken away must be as it was when it was added."""
        if self._pod_counts.active:
            self._pod_counts.count(pod, node, change)
        if not pod.constraints.plain:
            self._affinities.count(pod.constraints, node, change)
            self._exclusives.count(pod.constraints, node, change)
            self._volumes.usage.count(pod, node, change)
        if pod.unreadable:
            self._closed.add(_CLOSED, node, change)

    def set_object(self, obj: ClusterObject, present: bool) -> None:
        if isinstance(obj, Namespace):
            self._pod_counts.set_namespace(obj if present else Namespace(obj.name))
        elif isinstance(obj, HyperNode):
            self.network.set_object(obj, present)
        else:
            self._volumes.set_object(obj, present)

    def label_keys(self, pod: Pod) -> set[str]:
        """The labels that the pod's required terms look at, and those of placed pods that may apply to it."""
        own, placed = pod.constraints, self._affinities.repelling.index.candidates(pod)
        selectors = (term.pods for terms in (own.pod_terms, placed) for term in terms)
        return {requirement.key for selector in selectors for requirement in selector.labels.requirements}

    def refusals(self, pod: Pod) -> Sequence[FilterMask]:
        """Each rule that refuses some node, with those nodes, in kube-scheduler's order. The masks are read-only."""
        verdicts = self._verdicts[pod.constraints.nodes]
        if pod.constraints.plain and not self._affinities.repelling.index.by_key and _CLOSED not in self._closed:
            return verdicts.refusals
        closed = [(_CLOSED, self._closed.arrays[_CLOSED] > 0)] if _CLOSED in self._closed else []
        if refusal := self._pre_filter(pod):
            return [(refusal, self.table.every()), *closed] if self.table.size else []
        return [*verdicts.refusals, *closed, *(mask for mask in self._refusals(pod, verdicts) if mask[1].any())]

    def preferences(self, pod: Pod, feasible: Mask) -> Mapping[str, Scores]:
        """kube-scheduler's scores from 0 to 100, by plugin. One that gives all feasible nodes the same is left out."""
        constraints = pod.constraints
        verdicts, images = self._verdicts[constraints.nodes], self._images.scores[constraints.images]
        alone = constraints.plain and not self._affinities.preferring.index.by_key
        if (alone and verdicts.indifferent and images is None) or not feasible.any():
            return {}
        found = dict(verdicts.preferences(feasible))
        found.update(self._affinities.preferences(pod, feasible))
        if constraints.soft_spread:
            found["podtopologyspread"] = spread_scores(pod, feasible, self.table, verdicts, self._pod_counts)
        if images is not None:
            found["imagelocality"] = images
        first = feasible.argmax()
        return {name: scores for name, scores in found.items() if (feasible & (scores != scores[first])).any()}

    def _pre_filter(self, pod: Pod) -> Refusal | None:
        if unknown := pod.constraints.unknown:
            return Refusal(Reason.UNSUPPORTED, "couldn't be checked: {detail}", detail=unknown)
        return self._volumes.pre_filter(pod)

    def _refusals(self, pod: Pod, verdicts: NodeVerdicts) -> Iterator[FilterMask]:
        constraints = pod.constraints
        if not constraints.plain:
            yield from self._exclusives.port_refusals(constraints)
            yield from self._exclusives.disk_refusals(constraints)
            yield from self._volumes.refusals(pod)
        if constraints.hard_spread:
            yield from spread_refusals(pod, self.table, verdicts, self._pod_counts)
        yield from self._affinities.refusals(pod)
