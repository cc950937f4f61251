"""DeviceClasses, ResourceClaims and their templates."""

from datetime import datetime
from functools import lru_cache
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct, field

from numafit.formats.core.selectors import NodeSelector, Scalar, node_terms, one_of
from numafit.formats.dra.cel import CelSelector
from numafit.formats.dra.common import check_version, nano_amounts, unknown_field
from numafit.formats.parsing.schema import Document, Metadata, convert, epoch_seconds, text_of
from numafit.model.constraints import Operator, Toleration
from numafit.model.dra import (
    MOST_DEVICES,
    AllocatedDevice,
    Allocation,
    AttributeRule,
    ClaimRequest,
    Consumer,
    DeviceClaimSpec,
    DeviceClass,
    DeviceConfig,
    DeviceId,
    Reach,
    ResourceClaim,
    ResourceClaimTemplate,
)
from numafit.model.errors import InputError, shown
from numafit.model.resources import Quantity

EXTENDED_ANNOTATION = "resource.kubernetes.io/extended-resource-claim"
_NAMESPACE = "default"


class _CelText(Struct):
    expression: Annotated[str, Meta(max_length=10 * 1024)]


class _SelectorFields(Struct):
    cel: _CelText | None = None


class _ConfigFields(Struct):
    opaque: dict[str, Any] | None = None
    requests: tuple[str, ...] = ()


class _ClassSpec(Struct, rename="camel"):
    selectors: Annotated[list[_SelectorFields], Meta(max_length=32)] = []
    config: list[_ConfigFields] = []
    extended_resource_name: str = ""


class _ClassObject(Struct):
    metadata: Metadata
    spec: _ClassSpec = field(default_factory=_ClassSpec)


def read_device_class(document: Document) -> DeviceClass:
    check_version(document)
    found = convert(document, _ClassObject)
    return DeviceClass(
        found.metadata.name,
        _selectors(found.spec.selectors),
        tuple(DeviceConfig(_json(each.opaque), from_class=True) for each in found.spec.config),
        found.spec.extended_resource_name,
        found.metadata.created,
        unknown_field(document.get("spec") or {}, _ClassSpec, "spec"),
    )


class _DeviceToleration(Struct, rename="camel", omit_defaults=True):
    key: str = ""
    operator: str = "Equal"
    value: Scalar = ""
    effect: str = ""
    toleration_seconds: int | None = None


class _CapacityRequests(Struct):
    requests: dict[str, Quantity] = {}


class _Wanted(Struct, rename="camel", kw_only=True):
    device_class_name: str
    selectors: Annotated[list[_SelectorFields], Meta(max_length=32)] = []
    allocation_mode: str = "ExactCount"
    count: Annotated[int, Meta(ge=0)] = 1
    tolerations: list[_DeviceToleration] = []
    capacity: _CapacityRequests | None = None


class _Exactly(_Wanted, rename="camel"):
    admin_access: bool = False


class _SubRequest(_Wanted, rename="camel"):
    name: str


class _RequestFields(Struct, rename="camel"):
    name: str
    exactly: _Exactly | None = None
    first_available: Annotated[list[_SubRequest], Meta(max_length=8)] = []


class _RuleFields(Struct, rename="camel"):
    requests: tuple[str, ...] = ()
    match_attribute: str = ""
    distinct_attribute: str = ""


class _DevicesFields(Struct):
    requests: Annotated[list[_RequestFields], Meta(max_length=MOST_DEVICES)] = []
    constraints: Annotated[list[_RuleFields], Meta(max_length=32)] = []
    config: list[_ConfigFields] = []


class _ClaimSpecFields(Struct):
    devices: _DevicesFields = field(default_factory=_DevicesFields)


class _ResultFields(Struct, rename="camel"):
    request: str
    driver: str
    pool: str
    device: str
    admin_access: bool = False
    share_id: str = field(default="", name="shareID")
    consumed_capacity: dict[str, Quantity] = {}
    binding_conditions: tuple[str, ...] = ()
    binding_failure_conditions: tuple[str, ...] = ()


class _ResultList(Struct):
    results: list[_ResultFields] = []


class _AllocationFields(Struct, rename="camel"):
    devices: _ResultList = field(default_factory=_ResultList)
    node_selector: NodeSelector | None = None
    allocation_timestamp: datetime | None = None


class _ConsumerFields(Struct, rename="camel"):
    name: str
    resource: str = "pods"
    uid: str = ""
    api_group: str = ""


class _DeviceCondition(Struct):
    type: str = ""
    status: str | bool = ""


class _DeviceStatus(Struct):
    driver: str
    pool: str
    device: str
    conditions: list[_DeviceCondition] = []


class _AllocationStatus(Struct, rename="camel"):
    allocation: _AllocationFields | None = None
    reserved_for: list[_ConsumerFields] = []
    devices: list[_DeviceStatus] = []


class _ClaimMetadata(Metadata, rename="camel"):
    finalizers: tuple[str, ...] = ()


class _ResourceClaimObject(Struct):
    metadata: _ClaimMetadata
    spec: dict[str, Any] = {}
    status: _AllocationStatus = field(default_factory=_AllocationStatus)


def read_resource_claim(document: Document) -> ResourceClaim:
    check_version(document)
    found = convert(document, _ResourceClaimObject)
    meta, status = found.metadata, found.status
    namespace = meta.namespace or _NAMESPACE
    return ResourceClaim(
        namespace=namespace,
        name=meta.name,
        spec=_claim_spec(found),
        uid=meta.uid,
        resource_version=str(meta.resource_version),
        finalizers=meta.finalizers,
        owner_uid=next((ref.uid for ref in meta.owner_references if ref.controller and ref.kind == "Pod"), ""),
        extended=text_of(meta.annotations.get(EXTENDED_ANNOTATION)) == "true",
        terminating=meta.deletion_timestamp is not None,
        allocation=_allocation(status.allocation) if status.allocation else None,
        allocated_at=epoch_seconds(status.allocation.allocation_timestamp if status.allocation else None),
        consumers=tuple(  # a pod that was typed without a UID is known by its name
            Consumer(each.uid or f"{namespace}/{each.name}", each.name, each.resource, each.api_group)
            for each in status.reserved_for
        ),
        conditions=frozenset(
            (DeviceId(each.driver, each.pool, each.device), condition.type)
            for each in status.devices
            for condition in each.conditions
            if condition.status in ("True", True)
        ),
    )


def _claim_spec(found: _ResourceClaimObject) -> DeviceClaimSpec:
    try:
        return _spec(_json(found.spec), "spec")
    except InputError as error:
        if not found.metadata.uid:
            raise
        # A newer API server may accept what this reader does not, and the claim's devices must still count.
        return DeviceClaimSpec(unsupported=str(error).partition(":")[0])


class _TemplateSpec(Struct):
    spec: dict[str, Any]


class _TemplateObject(Struct):
    metadata: Metadata
    spec: _TemplateSpec


def read_template(document: Document) -> ResourceClaimTemplate:
    check_version(document)
    found = convert(document, _TemplateObject)
    meta = found.metadata
    return ResourceClaimTemplate(meta.namespace or _NAMESPACE, meta.name, _spec(_json(found.spec.spec), "spec.spec"))


@lru_cache(maxsize=1024)
def _spec(text: str, path: str) -> DeviceClaimSpec:
    """From its JSON, so that the claims of one template are read once and share one object."""
    raw = msgspec.json.decode(text)
    devices = convert(raw, _ClaimSpecFields, path).devices
    if unsupported := unknown_field(raw, _ClaimSpecFields, path):
        return DeviceClaimSpec(unsupported=unsupported)
    path = f"{path}.devices"
    requests = tuple(_alternatives(each, f"{path}.requests[{i}]") for i, each in enumerate(devices.requests))
    if len({each.name for each in devices.requests}) < len(requests):
        raise InputError(f"{path}.requests: two requests have the same name; rename one")
    names = [each.name for each in devices.requests] + [each.name for request in requests for each in request]
    rules = tuple(_rule(each, f"{path}.constraints[{i}]") for i, each in enumerate(devices.constraints))
    config = tuple(DeviceConfig(_json(each.opaque), each.requests) for each in devices.config)
    for key, named in (("constraints", [r.requests for r in rules]), ("config", [c.requests for c in config])):
        for i, own in enumerate(named):
            for name in own:
                one_of(name, dict.fromkeys(names), f"{path}.{key}[{i}].requests")
    return DeviceClaimSpec(requests, rules, config)


def _alternatives(found: _RequestFields, path: str) -> tuple[ClaimRequest, ...]:
    if bool(found.exactly) == bool(found.first_available):
        raise InputError(f"{path}: write either exactly or firstAvailable")
    if found.exactly:
        return (_request(found.name, found.exactly, f"{path}.exactly"),)
    return tuple(
        _request(f"{found.name}/{each.name}", each, f"{path}.firstAvailable[{i}]")
        for i, each in enumerate(found.first_available)
    )


def _request(name: str, found: _Wanted, path: str) -> ClaimRequest:
    every = one_of(found.allocation_mode, ("ExactCount", "All"), f"{path}.allocationMode") == "All"
    for i, each in enumerate(found.tolerations):
        one_of(each.operator, ("Equal", Operator.EXISTS), f"{path}.tolerations[{i}].operator")
        each.value = text_of(each.value)
    return ClaimRequest(
        name,
        found.device_class_name,
        _selectors(found.selectors),
        None if every else found.count or 1,
        isinstance(found, _Exactly) and found.admin_access,
        tuple(Toleration(each.key, each.operator, str(each.value), each.effect) for each in found.tolerations),
        nano_amounts(found.capacity.requests, f"{path}.capacity.requests") if found.capacity else (),
        _json(found.tolerations) if found.tolerations else "",
    )


def _rule(found: _RuleFields, path: str) -> AttributeRule:
    if bool(found.match_attribute) == bool(found.distinct_attribute):
        raise InputError(f"{path}: write either matchAttribute or distinctAttribute")
    if "/" not in (name := found.match_attribute or found.distinct_attribute):
        raise InputError(f"{path}: the attribute {shown(name)} has no domain; write it as DRIVER/NAME")
    return AttributeRule(name, bool(found.distinct_attribute), found.requests)


def _selectors(found: list[_SelectorFields]) -> tuple[CelSelector, ...]:
    return tuple(CelSelector(each.cel.expression if each.cel else "") for each in found)


def _allocation(found: _AllocationFields) -> Allocation:
    devices = tuple(
        AllocatedDevice(
            each.request,
            DeviceId(each.driver, each.pool, each.device),
            each.admin_access,
            nano_amounts(each.consumed_capacity, "status.allocation: consumedCapacity") if each.share_id else None,
            binding_conditions=each.binding_conditions,
            failure_conditions=each.binding_failure_conditions,
        )
        for each in found.devices.results
    )
    terms = node_terms(found.node_selector, "status.allocation.nodeSelector")
    if terms and len(terms) == 1 and len(names := terms[0].name) == 1 and not terms[0].labels.requirements:
        (name,) = names
        if name.operator is Operator.IN and len(name.values) == 1:
            return Allocation(devices, Reach(min(name.values)))
    return Allocation(devices, Reach(terms=terms))


def _json(value: object) -> str:
    return msgspec.json.encode(value, enc_hook=str).decode()
