"""The rules that read only the Node: cordons, taints, selectors, node affinity and features."""

from collections.abc import Iterator

import numpy as np

from numafit.engine.constraints.table import MAX_SCORE, FilterMask, Mask, NodeTable, Scores
from numafit.model.constraints import NodeRules, Operator, Requirement
from numafit.model.node import Taint
from numafit.model.refusal import Reason, Refusal

_CORDON = Taint("node.kubernetes.io/unschedulable", "NoSchedule")
_PREFER = "PreferNoSchedule"
_OS_LABEL = "kubernetes.io/os"
_NAMED_TAINTS = 8  # an autoscaler gives every node its own taint, and each named one costs a mask


class NodeVerdicts:
    """What one `NodeRules` makes of every node."""

    def __init__(self, table: NodeTable, rules: NodeRules) -> None:
        self._table, self._rules = table, rules
        lists, self._codes = table.taints
        self._untolerated = [[taint for taint in taints if not rules.tolerates(taint)] for taints in lists]
        self.selected = table.selected(rules.selector) & table.matching(rules.required)
        tainted = list(self._tainted())
        self.tolerated = table.every()
        for _, mask in tainted:
            self.tolerated &= ~mask
        refused = (*self._cordoned(), *tainted, *self._unmatched())
        self.refusals = tuple((refusal, mask) for refusal, mask in refused if mask.any())
        self._liked = self._preferred()
        disliked = np.array([sum(taint.effect == _PREFER for taint in taints) for taints in self._untolerated])
        self._disliked = disliked[self._codes] if disliked.any() else None
        self.indifferent = self._liked is None and self._disliked is None

    def preferences(self, feasible: Mask) -> Iterator[tuple[str, Scores]]:
        if self._liked is not None:
            yield "nodeaffinity", _share_of_best(self._liked, feasible)
        if self._disliked is not None:
            yield "tainttoleration", MAX_SCORE - _share_of_best(self._disliked, feasible)

    def _cordoned(self) -> Iterator[FilterMask]:
        if not self._rules.tolerates(_CORDON):
            yield Refusal(Reason.UNSCHEDULABLE, "were unschedulable"), self._table.cordoned

    def _tainted(self) -> Iterator[FilterMask]:
        numbers: dict[str, int] = {}
        by_list = np.full(len(self._untolerated), -1)
        for index, taints in enumerate(self._untolerated):
            if first := next((taint for taint in taints if taint.effect != _PREFER), None):
                by_list[index] = numbers.setdefault(f"{{{first.key}: {first.value}}}", len(numbers))
        by_node = by_list[self._codes]
        for text, number in list(numbers.items())[:_NAMED_TAINTS]:
            yield Refusal(Reason.TAINT, "had untolerated taint {detail}", text, detail=text), by_node == number
        yield Refusal(Reason.TAINT, "had other untolerated taints"), by_node >= _NAMED_TAINTS

    def _unmatched(self) -> Iterator[FilterMask]:
        table, rules = self._table, self._rules
        yield Refusal(Reason.NODE_AFFINITY, "didn't match Pod's node affinity/selector"), ~self.selected
        if rules.os:  # kube-scheduler lets this through, and the kubelet then fails the pod
            column = table.labels[_OS_LABEL]
            other = column.present & column.accepted(Requirement(_OS_LABEL, Operator.NOT_IN, frozenset([rules.os])))
            yield Refusal(Reason.NODE_AFFINITY, "didn't run Pod's operating system {resource}", rules.os), other
        for feature in rules.features:
            yield (
                Refusal(Reason.NODE_AFFINITY, "didn't declare the feature {resource}", feature),
                table.lacking[feature],
            )

    def _preferred(self) -> Scores | None:
        if not self._rules.preferred:
            return None
        weights = np.zeros(self._table.size)
        for weight, term in self._rules.preferred:
            weights += weight * self._table.matching([term])
        return weights


def _share_of_best(amounts: Scores, feasible: Mask) -> Scores:
    best = max(amounts[feasible].max(initial=0), 1)
    return np.minimum(np.floor(MAX_SCORE * amounts / best), MAX_SCORE)
