"""The ResourceQuota object, and what a pod or a claim counts for in one."""

from functools import lru_cache

from msgspec import Struct, field

from numafit.formats.core.pod import DEFAULT_NAMESPACE
from numafit.formats.core.request import pod_total
from numafit.formats.core.selectors import one_of
from numafit.formats.parsing.schema import Document, Metadata, convert, resource_list
from numafit.model.constraints import NOTHING, ClaimSpec, Operator, Requirement
from numafit.model.pod import Pod
from numafit.model.request import Qos
from numafit.model.resources import CPU, HUGEPAGES, MEMORY, PODS, Amounts, Quantity, amounts, parse_amount

RESOURCE_QUOTA = ("", "ResourceQuota")

_REQUESTS, _LIMITS = "requests.", "limits."
_SCOPES = "Terminating NotTerminating BestEffort NotBestEffort PriorityClass CrossNamespacePodAffinity"
_CLAIM_SCOPE = "VolumeAttributesClass"
_COMPUTE = (CPU, MEMORY)


class _Scope(Struct, rename="camel"):
    scope_name: str
    operator: Operator = Operator.EXISTS
    values: list[str] = []


class _ScopeSelector(Struct, rename="camel"):
    match_expressions: list[_Scope] = []


class _HardSpec(Struct, rename="camel"):
    hard: dict[str, Quantity] = {}
    scopes: list[str] = []
    scope_selector: _ScopeSelector = field(default_factory=_ScopeSelector)


class _UsedStatus(Struct):
    used: dict[str, Quantity] = {}


class _ResourceQuota(Struct):
    metadata: Metadata
    spec: _HardSpec = field(default_factory=_HardSpec)
    status: _UsedStatus = field(default_factory=_UsedStatus)


class NamespaceQuota(Struct, frozen=True):
    namespace: str
    name: str
    hard: dict[str, int]  # by the long name: `cpu` is `requests.cpu`
    used: dict[str, int]  # as its controller last counted
    scopes: tuple[Requirement, ...]

    def covers(self, traits: dict[str, str]) -> bool:
        return all(scope.accepts(traits.get(scope.key)) for scope in self.scopes)


class QuotaFacts(Struct, frozen=True):
    """What a quota reads of a pod, and scheduling does not."""

    limits: tuple[tuple[tuple[str, Quantity], ...], ...] = ()  # of each container, as written
    pod_limits: tuple[tuple[str, Quantity], ...] = ()
    has_deadline: bool = False
    stored: bool = False


def read_resource_quota(document: Document) -> NamespaceQuota:
    found = convert(document, _ResourceQuota)
    spec, meta = found.spec, found.metadata
    scopes = [*map(_Scope, spec.scopes), *spec.scope_selector.match_expressions]
    for scope in scopes:
        one_of(scope.scope_name, (*_SCOPES.split(), _CLAIM_SCOPE), "spec.scopes")
    return NamespaceQuota(
        meta.namespace or DEFAULT_NAMESPACE,
        meta.name,
        _by_long_name(spec.hard, "spec.hard"),
        _by_long_name(found.status.used, "status.used"),
        tuple(Requirement(each.scope_name, each.operator, frozenset(each.values)) for each in scopes),
    )


def _by_long_name(values: dict[str, Quantity], path: str) -> dict[str, int]:
    found: dict[str, int] = {}
    for key, value in values.items():
        prefix = next((each for each in (_REQUESTS, _LIMITS) if key.startswith(each)), "")
        ((name, amount),) = resource_list({key.removeprefix(prefix): value}, path).items()
        if not prefix and (name in (*_COMPUTE, "ephemeral-storage") or name.startswith(HUGEPAGES)):
            prefix = _REQUESTS
        name = prefix + name if prefix or name not in (f"count/{PODS}", "count/persistentvolumeclaims") else name[6:]
        found[name] = min(amount, found.get(name, amount))
    return found


def resource_of(name: str) -> str:
    """The resource in whose unit a quota's entry is counted."""
    return "storage" if name.endswith("requests.storage") else name.removeprefix(_REQUESTS).removeprefix(_LIMITS)


def quota_facts(pod: Document) -> QuotaFacts:
    """Of a manifest that has been read without an error. Each pod of a plan comes here, so nothing is parsed yet."""
    spec = pod["spec"]
    containers = (*(spec.get("initContainers") or ()), *spec["containers"])
    limits = tuple([_limits_of(each) for each in containers if each is not None])
    return _facts(
        limits, _limits_of(spec), spec.get("activeDeadlineSeconds") is not None, bool(pod["metadata"].get("uid"))
    )


def _limits_of(holder: Document) -> tuple[tuple[str, Quantity], ...]:
    resources = holder.get("resources")
    return tuple((resources.get("limits") or {}).items()) if resources else ()


_facts = lru_cache(maxsize=4096)(QuotaFacts)


def pod_traits(pod: Pod, facts: QuotaFacts) -> dict[str, str]:
    """The scopes that it is in, as labels."""
    rules = pod.constraints
    terms = (*rules.affinity, *rules.anti_affinity, *(term for _, term in rules.preferred_pods))
    crosses = any(t.pods.namespaces != {pod.namespace} or t.pods.namespace_labels != NOTHING for t in terms)
    traits = {
        "Terminating" if facts.has_deadline else "NotTerminating": "",
        "BestEffort" if pod.request.qos is Qos.BEST_EFFORT else "NotBestEffort": "",
    }
    traits |= {"PriorityClass": pod.priority_class} if pod.priority_class else {}
    return traits | ({"CrossNamespacePodAffinity": ""} if crosses else {})


def pod_usage(pod: Pod, facts: QuotaFacts) -> dict[str, int]:
    limits = [resource_list(dict(each), "limits") for each in facts.limits]
    total = pod_total(zip((each.role for each in pod.request.containers), limits, strict=False))
    total |= {name: parse_amount(name, value) for name, value in facts.pod_limits if value is not None}
    overhead = dict(pod.request.overhead)
    limited: Amounts = amounts({name: amount + overhead.get(name, 0) for name, amount in total.items()})
    asked = {_REQUESTS + name: amount for name, amount in pod.request.total}
    return {PODS: 1} | asked | {_LIMITS + name: amount for name, amount in limited}


def unstated(pod: Pod, facts: QuotaFacts) -> set[str]:
    """The entries that some container says nothing of. A quota that has one of them refuses the pod."""
    if pod.request.pod_level:
        return set()
    found = set()
    for container, limits in zip(pod.request.containers, map(dict, facts.limits), strict=False):
        requests = {CPU: container.cpu, MEMORY: dict(container.memory).get(MEMORY)}
        found |= {_LIMITS + name for name in _COMPUTE if name not in limits}
        found |= {_REQUESTS + name for name in _COMPUTE if not (requests[name] or name in limits)}
    return found


def claim_traits(claim: ClaimSpec) -> dict[str, str]:
    return {_CLAIM_SCOPE: claim.attributes_class} if claim.attributes_class else {}


def claim_usage(claim: ClaimSpec) -> dict[str, int]:
    usage = {"persistentvolumeclaims": 1, "requests.storage": claim.size}
    by_class = {f"{claim.storage_class}.storageclass.storage.k8s.io/{name}": amount for name, amount in usage.items()}
    return usage | by_class
