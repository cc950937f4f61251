"""Affinity and anti-affinity between pods: the incoming pod's terms, and those of placed pods towards it."""

from collections.abc import Iterator

import numpy as np

from numafit.engine.constraints.node_counts import NodeCounts
from numafit.engine.constraints.selector_index import PodCounts, Query, SelectorIndex
from numafit.engine.constraints.table import MAX_SCORE, CountArray, FilterMask, Mask, NodeTable, Scores
from numafit.model.constraints import Constraints, PodTerm
from numafit.model.pod import Pod
from numafit.model.refusal import Reason, Refusal

_REQUIRED_WEIGHT = 1  # how much a placed pod's required affinity draws others: kube-scheduler's hardPodAffinityWeight

_NO_AFFINITY = Refusal(Reason.POD_AFFINITY, "didn't match pod affinity rules")
_REPELLED = Refusal(Reason.POD_ANTI_AFFINITY, "didn't match pod anti-affinity rules")
_UNWELCOME = Refusal(Reason.POD_ANTI_AFFINITY, "didn't satisfy existing pods anti-affinity rules", "existing")


class PlacedTerms:
    """The terms of placed pods, each with its summed weight by node."""

    def __init__(self, pod_counts: PodCounts) -> None:
        self._pod_counts = pod_counts
        self.weights: NodeCounts[PodTerm] = NodeCounts()
        self.index: SelectorIndex[PodTerm] = SelectorIndex()

    def add(self, term: PodTerm, node: str, weight: int) -> None:
        if term not in self.weights:
            self.index.add(term.pods, term)
        self.weights.add(term, node, weight)
        if term not in self.weights:
            self.index.remove(term.pods, term)

    def towards(self, pod: Pod, table: NodeTable) -> Iterator[Scores]:
        """For each topology key, the weight in every node's domain of the terms that match the pod."""
        by_key: dict[str, CountArray] = {}
        for term in self.index.candidates(pod):
            if self._pod_counts.matches(term.pods, pod):
                key, weights = term.topology_key, self.weights.arrays[term]
                by_key[key] = by_key[key] + weights if key in by_key else weights
        return (table.labels[key].around(weights) for key, weights in by_key.items())


class PodAffinities:
    def __init__(self, pod_counts: PodCounts) -> None:
        self._pod_counts = pod_counts
        self._table = NodeTable(())
        self.repelling = PlacedTerms(pod_counts)
        self.preferring = PlacedTerms(pod_counts)

    def set_table(self, table: NodeTable) -> None:
        self._table = table
        self.repelling.weights.set_table(table)
        self.preferring.weights.set_table(table)

    def count(self, constraints: Constraints, node: str, change: int) -> None:
        for term in constraints.anti_affinity:
            self.repelling.add(term, node, change)
        for term in constraints.affinity:
            self.preferring.add(term, node, change * _REQUIRED_WEIGHT)
        for weight, term in constraints.preferred_pods:
            self.preferring.add(term, node, change * weight)

    def refusals(self, pod: Pod) -> Iterator[FilterMask]:
        if pod.constraints.affinity:
            yield _NO_AFFINITY, ~self._attracted(pod)
        if terms := pod.constraints.anti_affinity:
            yield _REPELLED, np.logical_or.reduce([self._near(term) > 0 for term in terms])
        if weights := list(self.repelling.towards(pod, self._table)):
            yield _UNWELCOME, np.logical_or.reduce([weight > 0 for weight in weights])

    def preferences(self, pod: Pod, feasible: Mask) -> Iterator[tuple[str, Scores]]:
        parts = [weight * self._near(term) for weight, term in pod.constraints.preferred_pods]
        parts += self.preferring.towards(pod, self._table)
        if parts:
            total = sum(parts[1:], parts[0])
            worst, best = total[feasible].min(), total[feasible].max()
            if best > worst:
                yield "podaffinity", np.floor(MAX_SCORE * ((total - worst) / (best - worst))).clip(0, MAX_SCORE)

    def _near(self, term: PodTerm) -> Scores:
        """How many matching pods are in each node's domain."""
        return self._table.labels[term.topology_key].around(self._pod_counts.by_node(Query((term.pods,))))

    def _attracted(self, pod: Pod) -> Mask:
        terms = pod.constraints.affinity
        # As in kube-scheduler, only a pod that matches all of the terms counts for any of them.
        counts = self._pod_counts.by_node(Query(tuple(term.pods for term in terms)))
        columns = [self._table.labels[term.topology_key] for term in terms]
        near = [column.around(counts) > 0 for column in columns]
        first = not any(mask.any() for mask in near) and all(self._pod_counts.matches(term.pods, pod) for term in terms)
        attracted: Mask = np.logical_and.reduce([column.present for column in columns] if first else near)
        return attracted
