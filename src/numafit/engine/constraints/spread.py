"""Topology spread constraints."""

import math
from collections.abc import Iterator

import numpy as np

from numafit.engine.constraints.nodes import NodeVerdicts
from numafit.engine.constraints.selector_index import PodCounts, Query
from numafit.engine.constraints.table import MAX_SCORE, CountArray, FilterMask, Mask, NodeTable, Scores
from numafit.model.constraints import Spread
from numafit.model.pod import Pod
from numafit.model.refusal import Reason, Refusal

_HOSTNAME = "kubernetes.io/hostname"
_SKEWED = Refusal(Reason.TOPOLOGY_SPREAD, "didn't match pod topology spread constraints")
_UNLABELLED = "didn't match pod topology spread constraints (missing required label {resource})"


def spread_refusals(pod: Pod, table: NodeTable, verdicts: NodeVerdicts, pod_counts: PodCounts) -> Iterator[FilterMask]:
    spreads = pod.constraints.hard_spread
    labelled = _labelled(spreads, table)
    for spread in spreads:
        column, eligible = table.labels[spread.topology_key], _eligible(spread, labelled, verdicts)
        totals = column.totals(_matching(spread, table, pod_counts) * eligible)
        in_domains = totals[column.totals(eligible) > 0]
        fewest = in_domains.min() if len(in_domains) >= spread.min_domains else 0
        skewed = totals + spread.pods.labels.matches(pod.labels) - fewest > spread.max_skew
        yield Refusal(Reason.TOPOLOGY_SPREAD, _UNLABELLED, spread.topology_key), ~column.present
        yield _SKEWED, skewed[column.codes]


def spread_scores(pod: Pod, feasible: Mask, table: NodeTable, verdicts: NodeVerdicts, pod_counts: PodCounts) -> Scores:
    spreads = pod.constraints.soft_spread
    labelled = _labelled(spreads, table)
    ranked, crowding = feasible & labelled, np.zeros(table.size)
    if not ranked.any():
        return crowding
    for spread in spreads:
        column, counts = table.labels[spread.topology_key], _matching(spread, table, pod_counts)
        if spread.topology_key == _HOSTNAME:
            crowding += counts * math.log(np.count_nonzero(ranked) + 2)
        else:
            weight = math.log(np.count_nonzero(column.totals(ranked)) + 2)
            crowding += column.around(counts * _eligible(spread, labelled, verdicts)) * weight
        crowding += spread.max_skew - 1
    crowding = np.floor(crowding + 0.5)
    least, most = crowding[ranked].min(), crowding[ranked].max()
    scores = np.floor(MAX_SCORE * (most + least - crowding) / most) if most else np.full(table.size, float(MAX_SCORE))
    return np.where(labelled, scores.clip(0, MAX_SCORE), 0.0)


def _labelled(spreads: tuple[Spread, ...], table: NodeTable) -> Mask:
    """A node that lacks any of the keys counts for none of the constraints."""
    labelled: Mask = np.logical_and.reduce([table.labels[spread.topology_key].present for spread in spreads])
    return labelled


def _eligible(spread: Spread, labelled: Mask, verdicts: NodeVerdicts) -> Mask:
    eligible = labelled & verdicts.selected if spread.honor_affinity else labelled
    return eligible & verdicts.tolerated if spread.honor_taints else eligible


def _matching(spread: Spread, table: NodeTable, pod_counts: PodCounts) -> CountArray:
    if not spread.pods.labels.requirements:  # kube-scheduler counts no pod for an empty selector
        return np.zeros(table.size, np.int32)
    return pod_counts.by_node(Query((spread.pods,), terminating=False))
