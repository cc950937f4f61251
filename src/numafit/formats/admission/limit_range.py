"""The LimitRange object: the defaults that it gives a new pod, and the pods that it refuses."""

from collections.abc import Iterator, Sequence

from msgspec import Struct, field

from numafit.formats.admission.refusal import refused
from numafit.formats.core.request import ContainerSpec, ResourceSpec, pod_total
from numafit.formats.parsing.schema import Document, Metadata, convert, resource_list
from numafit.model.request import Role
from numafit.model.resources import Quantity, format_amount, parse_quantity

LIMIT_RANGE = ("", "LimitRange")

_ByResource = dict[str, int]


class _RangeItem(Struct, rename="camel"):
    type: str
    min: dict[str, Quantity] = {}
    max: dict[str, Quantity] = {}
    default: dict[str, Quantity] = {}
    default_request: dict[str, Quantity] = {}
    max_limit_request_ratio: dict[str, Quantity] = {}


class _RangeSpec(Struct):
    limits: list[_RangeItem] = []


class _LimitRange(Struct):
    metadata: Metadata
    spec: _RangeSpec = field(default_factory=_RangeSpec)


class Bounds(Struct, frozen=True):
    """One entry of a LimitRange."""

    name: str  # the LimitRange's
    type: str
    least: _ByResource
    most: _ByResource
    limits: _ByResource
    requests: _ByResource
    ratios: _ByResource  # in thousandths

    def faults(self, requests: _ByResource, limits: _ByResource) -> Iterator[str]:
        for name, least in self.least.items():
            if requests.get(name, -1) < least:
                yield f"must request at least {format_amount(name, least)} of {name}"
        for name, most in self.most.items():
            if max(limits.get(name, most + 1), requests.get(name, 0)) > most:
                yield f"must have a limit of at most {format_amount(name, most)} of {name}"
        for name, ratio in self.ratios.items():
            if not 0 < limits.get(name, 0) * 1000 <= requests.get(name, 0) * ratio:
                yield f"must have a limit of {name} that is at most {ratio / 1000:g} times its request"


def read_limit_range(document: Document) -> list[Bounds]:
    found, entries = convert(document, _LimitRange), []
    for index, item in enumerate(found.spec.limits):
        given = {"min": item.min, "max": item.max, "default": item.default, "defaultRequest": item.default_request}
        least, most, limits, requests = (resource_list(v, f"spec.limits[{index}].{key}") for key, v in given.items())
        ratios = {name: parse_quantity(ratio, 1000) for name, ratio in item.max_limit_request_ratio.items()}
        limits = most | limits  # as the API server completes the object
        entries.append(Bounds(found.metadata.name, item.type, least, most, limits, least | limits | requests, ratios))
    return entries


def within_ranges(pod: Document, entries: Sequence[Bounds]) -> Document:
    """With the defaults, or marked as one that would be refused."""
    spec, written, sizes = convert(pod["spec"], ResourceSpec, "spec"), dict(pod["spec"]), []
    of_containers = [each for each in entries if each.type == "Container"]
    for key, containers in (("initContainers", spec.init_containers), ("containers", spec.containers)):
        written[key] = []
        for given, container in zip(filter(None, pod["spec"].get(key) or ()), containers, strict=True):
            requests, limits = _completed(container, of_containers)
            if fault := next(_container_faults(container.name, requests, limits, of_containers), ""):
                return refused(pod, fault)
            resources = {**(given.get("resources") or {}), "requests": _written(requests), "limits": _written(limits)}
            written[key].append({**given, "resources": resources})
            runs_on = key == "containers" or container.restart_policy == "Always"
            sizes.append((Role.APP if runs_on else Role.INIT, requests, limits))
    requests, limits = (
        pod_total((role, own) for role, own, _ in sizes),
        pod_total((role, own) for role, _, own in sizes),
    )
    if spec.resources:
        requests |= resource_list(spec.resources.requests, "spec.resources.requests")
        limits |= resource_list(spec.resources.limits, "spec.resources.limits")
    for bounds in entries:
        for fault in bounds.faults(requests, limits) if bounds.type == "Pod" else ():
            return refused(pod, f"by LimitRange {bounds.name}, a pod {fault}; change its resources, or the range")
    return {**pod, "spec": written}


def _completed(container: ContainerSpec, entries: Sequence[Bounds]) -> tuple[_ByResource, _ByResource]:
    limits = resource_list(container.resources.limits, "resources.limits")
    requests = limits | resource_list(container.resources.requests, "resources.requests")
    for bounds in entries:
        requests, limits = bounds.requests | requests, bounds.limits | limits
    return requests, limits


def _container_faults(name: str, requests: _ByResource, limits: _ByResource, entries: list[Bounds]) -> Iterator[str]:
    for bounds in entries:
        for fault in bounds.faults(requests, limits):
            yield f"by LimitRange {bounds.name}, container {name} {fault}; change its resources, or the range"
        for resource, limit in bounds.limits.items():
            if requests.get(resource, 0) > limits[resource] == limit:
                default = f"the limit of {format_amount(resource, limit)} that LimitRange {bounds.name} gives it"
                yield f"container {name} requests more {resource} than {default}; write its own limit"


def _written(amounts: _ByResource) -> dict[str, str]:
    return {name: format_amount(name, amount) for name, amount in amounts.items()}
