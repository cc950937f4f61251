"""A pod's affinity and topology spread constraints."""

from collections.abc import Mapping
from typing import Annotated, TypeAlias

from msgspec import Meta, field

from numafit.formats.core.selectors import (
    LabelSelector,
    NodeSelector,
    NodeSelectorTerm,
    Scalar,
    Strict,
    label_selector,
    node_term,
    node_terms,
    one_of,
)
from numafit.formats.parsing.schema import text_of
from numafit.model.constraints import NodeTerm, Operator, PodSelector, PodTerm, Requirement, Selector, Spread

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_POLICIES = ("Honor", "Ignore")

_Weight: TypeAlias = Annotated[int, Meta(ge=1, le=100)]
_Positive: TypeAlias = Annotated[int, Meta(ge=1, lt=1 << 31)]
_LabelKey: TypeAlias = Annotated[str, Meta(min_length=1)]


class _PreferredNodes(Strict):
    weight: _Weight
    preference: NodeSelectorTerm


class NodeAffinity(Strict):
    required: NodeSelector | None = field(default=None, name=_REQUIRED)
    preferred: list[_PreferredNodes] = field(default=[], name=_PREFERRED)


class _Term(Strict):
    topology_key: _LabelKey
    label_selector: LabelSelector | None = None
    namespaces: list[Scalar] = []
    namespace_selector: LabelSelector | None = None
    match_label_keys: list[str] = []
    mismatch_label_keys: list[str] = []


class _PreferredPods(Strict):
    weight: _Weight
    pod_affinity_term: _Term


class PodAffinity(Strict):
    required: list[_Term] = field(default=[], name=_REQUIRED)
    preferred: list[_PreferredPods] = field(default=[], name=_PREFERRED)


class Affinity(Strict):
    node_affinity: NodeAffinity = field(default_factory=NodeAffinity)
    pod_affinity: PodAffinity = field(default_factory=PodAffinity)
    pod_anti_affinity: PodAffinity = field(default_factory=PodAffinity)


class SpreadConstraint(Strict):
    max_skew: _Positive
    topology_key: _LabelKey
    when_unsatisfiable: str
    label_selector: LabelSelector | None = None
    match_label_keys: list[str] = []
    min_domains: _Positive = 1
    node_affinity_policy: str = "Honor"
    node_taints_policy: str = "Ignore"


def required_nodes(found: NodeAffinity) -> tuple[NodeTerm, ...] | None:
    return node_terms(found.required, f"spec.affinity.nodeAffinity.{_REQUIRED}")


def preferred_nodes(found: NodeAffinity) -> tuple[tuple[int, NodeTerm], ...]:
    return tuple(
        (item.weight, node_term(item.preference, f"spec.affinity.nodeAffinity.{_PREFERRED}[{i}].preference"))
        for i, item in enumerate(found.preferred)
    )


def required_pods(found: PodAffinity, kind: str, namespace: str, labels: Mapping[str, str]) -> tuple[PodTerm, ...]:
    return tuple(
        _pod_term(term, f"spec.affinity.{kind}.{_REQUIRED}[{i}]", namespace, labels)
        for i, term in enumerate(found.required)
    )


def preferred_pods(found: Affinity, namespace: str, labels: Mapping[str, str]) -> tuple[tuple[int, PodTerm], ...]:
    kinds = (("podAffinity", 1, found.pod_affinity), ("podAntiAffinity", -1, found.pod_anti_affinity))
    return tuple(
        (
            sign * item.weight,
            _pod_term(
                item.pod_affinity_term, f"spec.affinity.{kind}.{_PREFERRED}[{i}].podAffinityTerm", namespace, labels
            ),
        )
        for kind, sign, affinity in kinds
        for i, item in enumerate(affinity.preferred)
    )


def spreads(
    found: list[SpreadConstraint], namespace: str, labels: Mapping[str, str]
) -> tuple[tuple[Spread, ...], tuple[Spread, ...]]:
    """The hard constraints, then the soft ones."""
    by_action: dict[str, list[Spread]] = {"DoNotSchedule": [], "ScheduleAnyway": []}
    for i, item in enumerate(found):
        path = f"spec.topologySpreadConstraints[{i}]"
        written = label_selector(item.label_selector, f"{path}.labelSelector")
        selector = Selector(written.requirements + _own_labels(item.match_label_keys, Operator.IN, labels))
        by_action[one_of(item.when_unsatisfiable, by_action, f"{path}.whenUnsatisfiable")].append(
            Spread(
                PodSelector(selector, frozenset([namespace])),
                item.topology_key,
                item.max_skew,
                item.min_domains,
                honor_affinity=one_of(item.node_affinity_policy, _POLICIES, f"{path}.nodeAffinityPolicy") == "Honor",
                honor_taints=one_of(item.node_taints_policy, _POLICIES, f"{path}.nodeTaintsPolicy") == "Honor",
            )
        )
    hard, soft = by_action.values()
    return tuple(hard), tuple(soft)


def _pod_term(found: _Term, path: str, namespace: str, labels: Mapping[str, str]) -> PodTerm:
    written = label_selector(found.label_selector, f"{path}.labelSelector").requirements
    own = _own_labels(found.match_label_keys, Operator.IN, labels)
    own += _own_labels(found.mismatch_label_keys, Operator.NOT_IN, labels)
    # The API server merges these keys when it stores the pod, and its values stand if the pod is relabelled.
    merged = {(item.key, item.operator) for item in written if len(item.values) == 1}
    selector = Selector(written + tuple(item for item in own if (item.key, item.operator) not in merged))
    if not found.namespaces and found.namespace_selector is None:
        return PodTerm(PodSelector(selector, frozenset([namespace])), found.topology_key)
    by_label = label_selector(found.namespace_selector, f"{path}.namespaceSelector")
    return PodTerm(PodSelector(selector, frozenset(map(text_of, found.namespaces)), by_label), found.topology_key)


def _own_labels(keys: list[str], operator: Operator, labels: Mapping[str, str]) -> tuple[Requirement, ...]:
    return tuple(Requirement(key, operator, frozenset([labels[key]])) for key in keys if key in labels)
