"""KubeletConfiguration, in its own keys and with its own defaults."""

import difflib
from collections import Counter
from typing import Any

from msgspec import Struct, field, structs

from numafit.formats.parsing.schema import Document, ListText, at, convert, cpu_list, resource_list, text_of
from numafit.model.errors import InputError, shown
from numafit.model.kubelet import KubeletSettings
from numafit.model.request import Policy
from numafit.model.resources import Quantity, amounts, parse_quantity

_CPU_OPTIONS = (
    "full-pcpus-only",
    "distribute-cpus-across-numa",
    "align-by-socket",
    "distribute-cpus-across-cores",
    "strict-cpu-reservation",
    "prefer-align-cpus-by-uncorecache",
)
_TOPOLOGY_OPTIONS = ("prefer-closest-numa-nodes",)
_HARMLESS_OPTIONS = ("max-allowable-numa-nodes",)  # only decides whether the kubelet starts
_GATES = ("PodLevelResourceManagers",)
_BOOLEANS = dict.fromkeys(("true", "t", "1"), True) | dict.fromkeys(("false", "f", "0"), False)


class _ReservedMemory(Struct, rename="camel"):
    numa_node: int = 0
    limits: dict[str, Quantity] = {}


class _Config(Struct, rename="camel"):
    cpu_manager_policy: str = ""
    cpu_manager_policy_options: dict[str, Any] = {}
    memory_manager_policy: str = ""
    topology_manager_policy: str = ""
    topology_manager_scope: str = ""
    topology_manager_policy_options: dict[str, Any] = {}
    reserved_system_cpus: ListText = field(default="", name="reservedSystemCPUs")
    reserved_memory: list[_ReservedMemory] = []
    kube_reserved: dict[str, Quantity] = {}
    system_reserved: dict[str, Quantity] = {}
    eviction_hard: dict[str, Quantity] | None = None
    feature_gates: dict[str, bool] = {}
    max_pods: int = 110


KEYS = tuple(key.encode_name for key in structs.fields(_Config))


def placement_keys(config: Document) -> dict[str, Any]:
    """The part of a whole KubeletConfiguration that belongs in a NodeTopology."""
    kept = {key: config[key] for key in KEYS if config.get(key) not in (None, "", [], {})}
    convert(kept, _Config)
    gates = {name: on for name, on in kept.pop("featureGates", {}).items() if name in _GATES}
    return kept | ({"featureGates": gates} if gates else {})


def read_kubelet(document: Document, total_memory: int = 0, path: str = "spec.kubelet") -> KubeletSettings:
    """Other KubeletConfiguration keys are ignored. `total_memory` resolves a threshold given in percent."""
    for key in document.keys() - set(KEYS):
        for close in difflib.get_close_matches(str(key).lower(), [known.lower() for known in KEYS], 1, 0.88):
            right = next(known for known in KEYS if known.lower() == close)
            raise InputError(f"{path}: unknown field {shown(key)}; did you mean {right}?")
    config = convert(document, _Config, path)
    unknown: list[str] = []

    def choice(key: str, value: str, *valid: str) -> str:
        if value in valid or not value:
            return value or valid[0]
        for right in difflib.get_close_matches(value.lower(), valid, 1, 0.7):
            raise InputError(f"{path}.{key}: the kubelet has no value {shown(value)}; did you mean {right}?")
        unknown.append(f"{key}={value}")
        return value

    def options(given: dict[str, Any], known: tuple[str, ...]) -> dict[str, Any]:
        flags = {name: _BOOLEANS.get(text_of(on).lower()) for name, on in given.items()}
        unknown.extend(
            f"{name}={text_of(given[name])}"
            for name, on in flags.items()
            if name not in _HARMLESS_OPTIONS and (on is None or (on and name not in known))
        )
        return {name.replace("-", "_"): bool(flags.get(name)) for name in known}

    policy = choice("topologyManagerPolicy", config.topology_manager_policy, *Policy)
    reserved = Counter(resource_list(config.kube_reserved, f"{path}.kubeReserved"))
    reserved.update(resource_list(config.system_reserved, f"{path}.systemReserved"))
    return KubeletSettings(
        # A CPU manager that we do not know writes cpusets too, so the node is not ours to pin.
        static_cpus=choice("cpuManagerPolicy", config.cpu_manager_policy, "none", "static") != "none",
        static_memory=choice("memoryManagerPolicy", config.memory_manager_policy, "None", "Static") == "Static",
        policy=Policy(policy) if policy in list(Policy) else Policy.RESTRICTED,
        pod_scope=choice("topologyManagerScope", config.topology_manager_scope, "container", "pod") == "pod",
        **options(config.cpu_manager_policy_options, _CPU_OPTIONS),
        **options(config.topology_manager_policy_options, _TOPOLOGY_OPTIONS),
        pod_level_resource_managers=config.feature_gates.get("PodLevelResourceManagers", False),
        reserved_cpus=cpu_list(config.reserved_system_cpus, f"{path}.reservedSystemCPUs"),
        reserved=amounts(reserved),
        reserved_memory=tuple(
            (entry.numa_node, amounts(resource_list(entry.limits, f"{path}.reservedMemory[{index}].limits")))
            for index, entry in enumerate(config.reserved_memory)
        ),
        eviction_memory=at(f"{path}.evictionHard", _eviction_memory, config.eviction_hard, total_memory),
        max_pods=config.max_pods or 110,
        unknown=tuple(unknown),
    )


def _eviction_memory(thresholds: dict[str, Quantity] | None, total_memory: int) -> int:
    threshold = str((thresholds or {}).get("memory.available", 0))
    if threshold == "100%":  # the kubelet's way to turn a threshold off, in just this spelling
        return 0
    if threshold.endswith("%"):
        return total_memory * parse_quantity(threshold[:-1], 1000) // 100_000
    return parse_quantity(threshold)
