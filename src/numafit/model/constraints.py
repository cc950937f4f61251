"""A pod's ordinary Kubernetes constraints."""

import re
from collections.abc import Mapping
from enum import StrEnum

from msgspec import Struct

from numafit.model.node import Taint

FILESYSTEM = "Filesystem"  # the default volumeMode
ANY_ADDRESS = "0.0.0.0"
_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")


class Operator(StrEnum):
    IN = "In"
    NOT_IN = "NotIn"
    EXISTS = "Exists"
    DOES_NOT_EXIST = "DoesNotExist"
    GT = "Gt"
    LT = "Lt"


def _exceeds(larger: str, smaller: str) -> bool:
    return bool(_INTEGER.fullmatch(larger) and _INTEGER.fullmatch(smaller)) and int(larger) > int(smaller)


class Requirement(Struct, frozen=True):
    key: str
    operator: Operator
    values: frozenset[str] = frozenset()

    def accepts(self, value: str | None) -> bool:
        """`value` is None where the label is absent."""
        match self.operator:
            case Operator.IN:
                return value in self.values
            case Operator.NOT_IN:
                return value not in self.values
            case Operator.EXISTS:
                return value is not None
            case Operator.DOES_NOT_EXIST:
                return value is None
            case Operator.GT:
                return value is not None and any(_exceeds(value, bound) for bound in self.values)
            case Operator.LT:
                return value is not None and any(_exceeds(bound, value) for bound in self.values)


class Selector(Struct, frozen=True, cache_hash=True):
    """A label selector. With no requirement it matches everything."""

    requirements: tuple[Requirement, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        return all(requirement.accepts(labels.get(requirement.key)) for requirement in self.requirements)


EVERYTHING = Selector()
NOTHING = Selector((Requirement("", Operator.IN),))


class Namespace(Struct, frozen=True):
    name: str
    labels: dict[str, str] = {}


class NodeTerm(Struct, frozen=True):
    labels: Selector = EVERYTHING
    name: tuple[Requirement, ...] = ()  # matchFields, which knows only metadata.name


class Toleration(Struct, frozen=True):
    key: str = ""  # empty is every key
    operator: str = "Equal"
    value: str = ""
    effect: str = ""  # empty is every effect

    def tolerates(self, taint: Taint) -> bool:
        if self.effect not in ("", taint.effect) or self.key not in ("", taint.key):
            return False
        if self.operator == Operator.GT:
            return _exceeds(taint.value, self.value)
        if self.operator == Operator.LT:
            return _exceeds(self.value, taint.value)
        return self.operator == Operator.EXISTS or self.value == taint.value


class NodeRules(Struct, frozen=True, cache_hash=True):
    """The constraints whose answer depends on the Node object alone."""

    selector: Selector = EVERYTHING
    required: tuple[NodeTerm, ...] | None = None  # any one must match; None is no node affinity
    preferred: tuple[tuple[int, NodeTerm], ...] = ()  # with weights
    tolerations: tuple[Toleration, ...] = ()
    os: str = ""
    features: tuple[str, ...] = ()  # what the node must declare

    def tolerates(self, taint: Taint) -> bool:
        return any(toleration.tolerates(taint) for toleration in self.tolerations)


class PodSelector(Struct, frozen=True, cache_hash=True):
    """Pods with matching labels, in a namespace that is listed or whose own labels match."""

    labels: Selector
    namespaces: frozenset[str] = frozenset()
    namespace_labels: Selector = NOTHING


class PodTerm(Struct, frozen=True, cache_hash=True):
    pods: PodSelector
    topology_key: str


class Spread(Struct, frozen=True):
    pods: PodSelector
    topology_key: str
    max_skew: int = 1
    min_domains: int = 1
    honor_affinity: bool = True
    honor_taints: bool = False


class HostPort(Struct, frozen=True):
    port: int
    protocol: str = "TCP"
    address: str = ANY_ADDRESS


class Disk(Struct, frozen=True):
    """An inline disk, which pods on one node can share only if none of them writes."""

    id: str
    read_only: bool = False


class VolumeId(Struct, frozen=True):
    """A volume as it counts against a node's limit for one CSI driver."""

    driver: str
    handle: str


class ClaimSpec(Struct, frozen=True):
    storage_class: str | None = None  # None takes the default class
    size: int = 0
    access_modes: frozenset[str] = frozenset()
    volume: str = ""
    selector: Selector = EVERYTHING
    volume_mode: str = FILESYSTEM
    attributes_class: str = ""

    @property
    def one_pod(self) -> bool:
        return "ReadWriteOncePod" in self.access_modes


class ClaimUse(Struct, frozen=True):
    name: str
    template: ClaimSpec | None = None  # of a generic ephemeral volume


class Constraints(Struct, frozen=True, cache_hash=True):
    nodes: NodeRules = NodeRules()
    images: tuple[str, ...] = ()  # one for each container
    ports: tuple[HostPort, ...] = ()
    affinity: tuple[PodTerm, ...] = ()
    anti_affinity: tuple[PodTerm, ...] = ()
    preferred_pods: tuple[tuple[int, PodTerm], ...] = ()  # anti-affinity has negative weights
    hard_spread: tuple[Spread, ...] = ()
    soft_spread: tuple[Spread, ...] = ()
    claims: tuple[ClaimUse, ...] = ()
    disks: tuple[Disk, ...] = ()
    inline_volumes: tuple[VolumeId, ...] = ()  # those that count against a CSI driver's limit
    unknown: str = ""  # a field that numafit cannot honour, as a message; it keeps the pod Pending
    plain: bool = True  # it has nothing but `nodes` and `images`, so no other pod or object matters

    @property
    def pod_terms(self) -> tuple[PodTerm | Spread, ...]:
        """The required ones."""
        return *self.affinity, *self.anti_affinity, *self.hard_spread

    @property
    def depends_on_pods(self) -> bool:
        """Whether a refused node can become feasible because a pod was added or relabelled."""
        return bool(self.affinity or self.hard_spread)
