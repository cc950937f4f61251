"""ResourceSlices, and the rules that taint their devices."""

import sys
from functools import lru_cache
from typing import Annotated, Any

from msgspec import Meta, Struct, field

from numafit.formats.core.selectors import NodeSelector, Scalar, node_terms
from numafit.formats.dra.common import check_version, nanos, unknown_field
from numafit.formats.parsing.schema import Document, Metadata, convert, text_of
from numafit.model.dra import (
    Attribute,
    CapacityPolicy,
    DeviceCapacity,
    DeviceId,
    DeviceTaintRule,
    Reach,
    ResourceSlice,
    SliceDevice,
)
from numafit.model.errors import InputError
from numafit.model.node import Taint
from numafit.model.resources import Quantity

MOST_IN_A_SLICE = 128


class _AttributeFields(Struct, frozen=True):
    text: str | None = field(default=None, name="string")
    number: int | None = field(default=None, name="int")
    flag: bool | None = field(default=None, name="bool")
    version: str | None = None
    strings: tuple[str, ...] = ()
    ints: tuple[int, ...] = ()
    bools: tuple[bool, ...] = ()
    versions: tuple[str, ...] = ()


class _ValidRange(Struct):
    min: Quantity = 0
    max: Quantity | None = None
    step: Quantity = 0


class _RequestPolicy(Struct, rename="camel"):
    default: Quantity | None = None
    valid_values: list[Quantity] = []
    valid_range: _ValidRange | None = None


class _CapacityFields(Struct, rename="camel"):
    value: Quantity
    request_policy: _RequestPolicy | None = None


class _CounterValue(Struct):
    value: Quantity


class _CounterSet(Struct):
    name: str
    counters: dict[str, _CounterValue] = {}


class _Consumption(Struct, rename="camel"):
    counter_set: str
    counters: dict[str, _CounterValue] = {}


class _DeviceTaint(Struct, rename="camel"):
    key: str
    effect: str
    value: Scalar = ""
    time_added: Any = None


class _NodeChoice(Struct, rename="camel", kw_only=True):
    node_name: str = ""
    node_selector: NodeSelector | None = None
    all_nodes: bool = False


class _DeviceFields(_NodeChoice, rename="camel"):
    name: str
    attributes: dict[str, _AttributeFields] = {}
    capacity: dict[str, _CapacityFields] = {}
    consumes_counters: list[_Consumption] = []
    taints: list[_DeviceTaint] = []
    allow_multiple_allocations: bool = False
    binds_to_node: bool = False
    binding_conditions: tuple[str, ...] = ()
    binding_failure_conditions: tuple[str, ...] = ()


class _PoolFields(Struct, rename="camel"):
    name: str
    generation: int = 0
    resource_slice_count: Annotated[int, Meta(ge=1)] = 1


class _SliceSpec(_NodeChoice, rename="camel"):
    driver: str
    pool: _PoolFields
    per_device_node_selection: bool = False
    devices: Annotated[list[dict[str, Any]], Meta(max_length=MOST_IN_A_SLICE)] = []
    shared_counters: list[_CounterSet] = []


class _SliceObject(Struct):
    metadata: Metadata
    spec: _SliceSpec


def read_slice(document: Document) -> ResourceSlice:
    check_version(document)
    found = convert(document, _SliceObject)
    spec = found.spec
    reach = None if spec.per_device_node_selection else _reach(spec, "spec")
    unsupported = unknown_field(document["spec"], _SliceSpec, "spec")
    return ResourceSlice(
        name=found.metadata.name,
        driver=spec.driver,
        pool=spec.pool.name,
        generation=spec.pool.generation,
        slice_count=spec.pool.resource_slice_count,
        node=spec.node_name,
        devices=tuple(_device(raw, spec, reach, unsupported, i) for i, raw in enumerate(spec.devices)),
        counter_sets=tuple(
            (each.name, _counters(each.counters, f"spec.sharedCounters[{i}]"))
            for i, each in enumerate(spec.shared_counters)
        ),
    )


def _device(raw: Document, spec: _SliceSpec, reach: Reach | None, unsupported: str, index: int) -> SliceDevice:
    path = f"spec.devices[{index}]"
    found = convert(raw, _DeviceFields, path)
    attributes = {}
    for name, value in found.attributes.items():
        if (attribute := _attribute(value)) is None:
            raise InputError(f"{path}.attributes.{name}: write exactly one of string, int, bool and version")
        attributes[sys.intern(name if "/" in name else f"{spec.driver}/{name}")] = attribute
    return SliceDevice(
        id=DeviceId(spec.driver, spec.pool.name, sys.intern(found.name)),
        reach=reach or _reach(found, path),
        attributes=attributes,
        capacities={name: _capacity(each, f"{path}.capacity.{name}") for name, each in found.capacity.items()},
        shared=found.allow_multiple_allocations,
        counters=tuple(
            (each.counter_set, *counter)
            for i, each in enumerate(found.consumes_counters)
            for counter in _counters(each.counters, f"{path}.consumesCounters[{i}]")
        ),
        taints=tuple(map(_taint, found.taints)),
        binds_to_node=found.binds_to_node,
        binding_conditions=found.binding_conditions,
        failure_conditions=found.binding_failure_conditions,
        unsupported=unsupported or unknown_field({**raw, "attributes": None}, _DeviceFields, "spec.devices[]"),
    )


@lru_cache(maxsize=4096)
def _attribute(found: _AttributeFields) -> Attribute | None:
    single: dict[str, Any] = {"string": found.text, "int": found.number, "bool": found.flag, "version": found.version}
    lists: Any = zip(single, (found.strings, found.ints, found.bools, found.versions), strict=True)
    given = [Attribute(kind, (value,)) for kind, value in single.items() if value is not None]
    given += [Attribute(kind, values, listed=True) for kind, values in lists if values]
    return given[0] if len(given) == 1 else None


def _capacity(found: _CapacityFields, path: str) -> DeviceCapacity:
    value = nanos(found.value, f"{path}.value")
    if (policy := found.request_policy) is None:
        return DeviceCapacity(value)

    def amount(quantity: Quantity | None) -> int | None:
        return None if quantity is None else nanos(quantity, f"{path}.requestPolicy")

    sizes = tuple(sorted(amount(size) or 0 for size in policy.valid_values))
    if (span := policy.valid_range) is None:
        return DeviceCapacity(value, CapacityPolicy(amount(policy.default), sizes))
    limits = amount(span.min), amount(span.max), amount(span.step) or 0
    return DeviceCapacity(value, CapacityPolicy(amount(policy.default), sizes, *limits))


def _counters(found: dict[str, _CounterValue], path: str) -> tuple[tuple[str, int], ...]:
    return tuple((name, nanos(each.value, f"{path}.counters.{name}")) for name, each in sorted(found.items()))


def _reach(found: _NodeChoice, path: str) -> Reach:
    if bool(found.node_name) + (found.node_selector is not None) + found.all_nodes != 1:
        raise InputError(
            f"{path}: it is unclear which nodes reach it; write one of nodeName, nodeSelector and allNodes"
        )
    return Reach(found.node_name, node_terms(found.node_selector, f"{path}.nodeSelector"))


def _taint(found: _DeviceTaint) -> Taint:
    return Taint(found.key, found.effect, text_of(found.value))


class _RuleSelector(Struct):
    driver: str = ""
    pool: str = ""
    device: str = ""


class _RuleSpec(Struct, rename="camel"):
    taint: _DeviceTaint
    device_selector: _RuleSelector | None = None


class _RuleObject(Struct):
    metadata: Metadata
    spec: _RuleSpec


def read_taint_rule(document: Document) -> DeviceTaintRule:
    found = convert(document, _RuleObject)
    selector = found.spec.device_selector
    selects = DeviceId(selector.driver, selector.pool, selector.device) if selector else None
    return DeviceTaintRule(found.metadata.name, _taint(found.spec.taint), selects)
