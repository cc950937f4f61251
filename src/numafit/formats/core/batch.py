"""PodGroups, PriorityClasses and PodDisruptionBudgets."""

from typing import Annotated, Any

from msgspec import Meta, Struct, field

from numafit.formats.annotations.gangs import gang_group
from numafit.formats.core.network import NetworkTopologySpec, SubGroupSpec, network_limit, subgroup_policies
from numafit.formats.core.pod import DEFAULT_NAMESPACE
from numafit.formats.core.selectors import read_selector
from numafit.formats.parsing.schema import Document, Metadata, convert, resource_list
from numafit.model.batch import DisruptionBudget, GroupApi, PodGroup, PriorityClass
from numafit.model.errors import InputError, shown
from numafit.model.resources import Quantity, amounts

_Count = Annotated[int, Meta(ge=0, le=(1 << 31) - 1)]
_APIS = {api.partition("/")[0]: api for api in GroupApi}


class _GroupSpec(Struct, rename="camel"):
    min_member: _Count = 1
    min_task_member: dict[str, _Count] = {}
    min_resources: dict[str, Quantity] = {}
    queue: str = ""
    priority_class_name: str = ""
    network_topology: NetworkTopologySpec | None = None
    sub_group_policy: list[SubGroupSpec] = []


class _GroupStatus(Struct):
    phase: str = ""


class _PodGroup(Struct, rename="camel"):
    api_version: str
    metadata: Metadata
    spec: _GroupSpec = field(default_factory=_GroupSpec)
    status: _GroupStatus = field(default_factory=_GroupStatus)


def read_pod_group(document: Document) -> PodGroup:
    found = convert(document, _PodGroup)
    meta, spec = found.metadata, found.spec
    return PodGroup(
        namespace=meta.namespace or DEFAULT_NAMESPACE,
        name=meta.name,
        api=_APIS[found.api_version.partition("/")[0]],
        min_member=spec.min_member,
        min_task_member=amounts(spec.min_task_member),
        min_resources=amounts(resource_list(spec.min_resources, "spec.minResources")),
        queue=spec.queue,
        priority_class=spec.priority_class_name,
        created=meta.created,
        network=network_limit(spec.network_topology, "spec.networkTopology"),
        subgroups=subgroup_policies(spec.sub_group_policy),
        peers=gang_group(meta.annotations, meta.namespace or DEFAULT_NAMESPACE),
        enqueued=found.status.phase == "Inqueue",
    )


class _PriorityClass(Struct, rename="camel"):
    metadata: Metadata
    value: int = 0
    global_default: bool = False
    preemption_policy: str = ""


def read_priority_class(document: Document) -> PriorityClass:
    found = convert(document, _PriorityClass)
    return PriorityClass(found.metadata.name, found.value, found.global_default, found.preemption_policy != "Never")


class _BudgetSpec(Struct, rename="camel"):
    selector: dict[str, Any] | None = None
    min_available: int | str | None = None
    max_unavailable: int | str | None = None


class _BudgetStatus(Struct, rename="camel"):
    disruptions_allowed: int | None = None
    observed_generation: int = 0
    expected_pods: int | None = None


class _Budget(Struct):
    metadata: Metadata
    spec: _BudgetSpec = field(default_factory=_BudgetSpec)
    status: _BudgetStatus = field(default_factory=_BudgetStatus)


def read_disruption_budget(document: Document) -> DisruptionBudget:
    found = convert(document, _Budget)
    spec, status = found.spec, found.status
    uncounted = status.expected_pods == 0 and not (status.observed_generation or status.disruptions_allowed)
    return DisruptionBudget(
        namespace=found.metadata.namespace or DEFAULT_NAMESPACE,
        name=found.metadata.name,
        selector=read_selector(spec.selector),
        allowed=None if uncounted else status.disruptions_allowed,
        min_available=count_or_share(spec.min_available, "spec.minAvailable"),
        max_unavailable=count_or_share(spec.max_unavailable, "spec.maxUnavailable"),
    )


def count_or_share(value: int | str | None, path: str) -> int | float | None:
    if not isinstance(value, str):
        return value
    digits = value.removesuffix("%")
    if not (digits.isascii() and digits.isdecimal() and len(digits) < 10):
        raise InputError(f"{path}: {shown(value)} is not valid here; write a whole number, or a percentage such as 50%")
    return int(digits) / 100 if value.endswith("%") else int(digits)
