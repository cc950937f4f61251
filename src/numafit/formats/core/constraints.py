"""A pod's ordinary Kubernetes constraints."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Annotated, Any, TypeAlias

from msgspec import Meta, Struct, field, structs

from numafit.formats.core import affinity, volumes
from numafit.formats.core.selectors import Scalar, Strict, equal_to, one_of, read_selector
from numafit.formats.parsing.schema import Document, convert, text_of
from numafit.model.constraints import ANY_ADDRESS, Constraints, HostPort, NodeRules, Selector, Toleration
from numafit.model.errors import InputError

__all__ = ["read_constraints", "read_selector"]

_STRICT_KEYS = frozenset({"affinity", "topologySpreadConstraints", "tolerations"})
_RARE_KEYS = frozenset({"nodeSelector", "affinity", "topologySpreadConstraints", "os", "hostNetwork"})
_DEFAULT_TOLERATIONS = [  # the API server adds these to every pod
    {"key": f"node.kubernetes.io/{state}", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}
    for state in ("not-ready", "unreachable")
]
_EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")

_PortNumber: TypeAlias = Annotated[int, Meta(ge=0, le=65535)]


class _Toleration(Strict):
    key: str = ""
    operator: str = ""
    value: Scalar = ""
    effect: str = ""
    toleration_seconds: int = 0


class _Port(Struct, rename="camel"):
    container_port: _PortNumber = 0
    host_port: _PortNumber = 0
    host_ip: str = field(default="", name="hostIP")
    protocol: str = ""


class _RestartRule(Struct):
    action: str = ""


class _Container(Struct, rename="camel"):
    image: Scalar = ""
    ports: list[_Port] = []
    restart_policy: str = ""
    restart_policy_rules: list[_RestartRule] = []


class _Os(Struct):
    name: str = ""


class _ConstraintSpec(Struct, rename="camel"):
    containers: list[_Container] = []
    init_containers: list[_Container] = []
    node_selector: dict[Any, Scalar | None] = {}
    affinities: affinity.Affinity = field(default_factory=affinity.Affinity, name="affinity")
    topology_spread_constraints: list[affinity.SpreadConstraint] = []
    tolerations: list[_Toleration] = []
    mounts: list[volumes.Volume] = field(default=[], name="volumes")
    os: _Os = field(default_factory=_Os)
    host_network: bool = False
    host_users: bool = True


def read_constraints(spec: Document, namespace: str, name: str, labels: Mapping[str, str]) -> Constraints:
    """Equal constraints share one object."""
    try:
        if (common := _read_common(spec)) is not None:
            return common
    except (TypeError, AttributeError):
        pass  # a value of the wrong shape, which the full reader names
    try:
        return _shared(_read(convert(spec, _ConstraintSpec, "spec"), namespace, name, labels))
    except InputError as error:
        if ": unknown field " not in str(error):
            raise
        # A newer API server may have stored it, and a pod that already runs must still count on its node.
        rest = {key: value for key, value in spec.items() if key not in _STRICT_KEYS}
        known = _read(convert(rest, _ConstraintSpec, "spec"), namespace, name, labels)
        return _shared(structs.replace(known, unknown=str(error), plain=False))


def _read_common(spec: Document) -> Constraints | None:
    """The constraints of a pod that has none of its own, or None for any other pod."""
    tolerations = spec.get("tolerations")
    if any(map(spec.get, _RARE_KEYS)) or (tolerations and tolerations != _DEFAULT_TOLERATIONS):
        return None
    for volume in spec.get("volumes", ()):
        if not volumes.VOLUME_KEYS.isdisjoint(volume.keys()):
            return None
    images: tuple[str, ...] = ()
    for container in (*spec.get("initContainers", ()), *spec.get("containers", ())):
        if "restartPolicyRules" in container:
            return None
        for port in container.get("ports", ()):
            if port.get("hostPort"):
                return None
        images += (container.get("image", ""),)
    return _common(images, bool(tolerations))


@lru_cache(maxsize=4096)
def _common(images: tuple[str, ...], tolerant: bool) -> Constraints:
    spec = {"containers": [{"image": image} for image in images], "tolerations": _DEFAULT_TOLERATIONS * tolerant}
    return _shared(_read(convert(spec, _ConstraintSpec, "spec"), "", "", {}))


@lru_cache(maxsize=4096)
def _shared(constraints: Constraints) -> Constraints:
    return constraints


@lru_cache(maxsize=4096)
def _shared_rules(rules: NodeRules) -> NodeRules:
    return rules


def _read(spec: _ConstraintSpec, namespace: str, name: str, labels: Mapping[str, str]) -> Constraints:
    hard_spread, soft_spread = affinity.spreads(spec.topology_spread_constraints, namespace, labels)
    found = Constraints(
        ports=tuple(dict.fromkeys(_ports(spec))),
        affinity=affinity.required_pods(spec.affinities.pod_affinity, "podAffinity", namespace, labels),
        anti_affinity=affinity.required_pods(spec.affinities.pod_anti_affinity, "podAntiAffinity", namespace, labels),
        preferred_pods=affinity.preferred_pods(spec.affinities, namespace, labels),
        hard_spread=hard_spread,
        soft_spread=soft_spread,
        claims=tuple(dict.fromkeys(volumes.claim_uses(spec.mounts, name))),
        disks=tuple(volumes.disks(spec.mounts)),
        inline_volumes=tuple(migrated for volume in spec.mounts if (migrated := volume.migrated)),
    )
    images = tuple(_tagged(text_of(each.image)) for each in spec.init_containers + spec.containers if each.image)
    return structs.replace(found, nodes=_shared_rules(_node_rules(spec)), images=images, plain=found == Constraints())


def _node_rules(spec: _ConstraintSpec) -> NodeRules:
    return NodeRules(
        selector=Selector(equal_to(spec.node_selector)),
        required=affinity.required_nodes(spec.affinities.node_affinity),
        preferred=affinity.preferred_nodes(spec.affinities.node_affinity),
        tolerations=tuple(_toleration(item, f"spec.tolerations[{i}]") for i, item in enumerate(spec.tolerations)),
        os=spec.os.name,
        features=tuple(_features(spec)),
    )


def _toleration(found: _Toleration, path: str) -> Toleration:
    operator = one_of(found.operator or "Equal", ("Equal", "Exists", "Lt", "Gt"), f"{path}.operator")
    if not found.key and operator != "Exists":
        raise InputError(f"{path}: key is missing; add it, or write operator: Exists to tolerate every taint")
    effect = found.effect and one_of(found.effect, _EFFECTS, f"{path}.effect")
    return Toleration(found.key, operator, text_of(found.value), effect)


def _ports(spec: _ConstraintSpec) -> Iterator[HostPort]:
    for kind, containers in (("initContainers", spec.init_containers), ("containers", spec.containers)):
        for i, container in enumerate(containers):
            if kind == "initContainers" and container.restart_policy != "Always":
                continue
            for j, port in enumerate(container.ports):
                if number := port.host_port or (port.container_port if spec.host_network else 0):
                    path = f"spec.{kind}[{i}].ports[{j}].protocol"
                    protocol = one_of(port.protocol or "TCP", ("TCP", "UDP", "SCTP"), path)
                    yield HostPort(number, protocol, port.host_ip or ANY_ADDRESS)


def _features(spec: _ConstraintSpec) -> Iterator[str]:
    rules = (rule for container in spec.init_containers + spec.containers for rule in container.restart_policy_rules)
    if any(rule.action == "RestartAllContainers" for rule in rules):
        yield "RestartAllContainersOnContainerExits"
    if spec.host_network and not spec.host_users:
        yield "UserNamespacesHostNetworkSupport"


def _tagged(image: str) -> str:
    return image if ":" in image.rpartition("/")[2] else f"{image}:latest"
