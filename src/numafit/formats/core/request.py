"""A pod's resources, with the API server's defaults and the scheduler's arithmetic."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Annotated

from msgspec import Meta, Struct, field, structs

from numafit.formats.parsing.schema import resource_list
from numafit.model.errors import InputError
from numafit.model.request import Alignment, Container, Qos, Request, Role
from numafit.model.resources import CPU, MEMORY, Quantity, amounts, format_amount, is_extended, is_memory

MAX_CONTAINERS = 256

_Totals = dict[str, int]


class Resources(Struct):
    requests: dict[str, Quantity] = {}
    limits: dict[str, Quantity] = {}


class ContainerSpec(Struct, rename="camel"):
    name: str
    resources: Resources = field(default_factory=Resources)
    restart_policy: str = ""


class ContainerStatus(Struct, rename="camel"):
    name: str = ""
    allocated_resources: dict[str, Quantity] = {}
    resources: Resources | None = None


class ResourceSpec(Struct, rename="camel"):
    containers: Annotated[list[ContainerSpec], Meta(min_length=1, max_length=MAX_CONTAINERS)]
    init_containers: Annotated[list[ContainerSpec], Meta(max_length=MAX_CONTAINERS)] = []
    resources: Resources | None = None
    overhead: dict[str, Quantity] = {}


class ResourceStatus(Struct, rename="camel"):
    container_statuses: list[ContainerStatus] = []
    init_container_statuses: list[ContainerStatus] = []
    allocated_resources: dict[str, Quantity] = {}
    resources: Resources | None = None


def read_request(spec: ResourceSpec, status: ResourceStatus, resize: str = "") -> Request:
    """The request with no alignment. `resize` is the kubelet's verdict on a resize that it has not carried out.

    Containers have the size that the kubelet has allocated. The total also counts a larger one that it may yet grant.
    """
    resize_infeasible, put_off = resize == "Infeasible", resize in ("Infeasible", "Deferred")
    actual = {
        each.name: each
        for each in status.container_statuses + status.init_container_statuses
        if each.resources or each.allocated_resources
    }
    containers, charged, allocated = [], [], []
    asks_nothing = True
    for key, listed in (("initContainers", spec.init_containers), ("containers", spec.containers)):
        for index, entry in enumerate(listed):
            requests, limits = _defaulted(entry.resources, f"spec.{key}[{index}].resources")
            role = Role.APP if key == "containers" else Role.SIDECAR if entry.restart_policy == "Always" else Role.INIT
            asks_nothing = asks_nothing and not _names_compute(requests, limits)
            charge, container = requests, _container(entry.name, role, requests, limits)
            if role is not Role.INIT and entry.name in actual and _differs(actual[entry.name], entry.resources):
                asked, (requests, limits) = requests, _as_allocated(requests, limits, actual[entry.name], put_off)
                charge = _while_resizing(requests if resize_infeasible else asked, actual[entry.name])
                # A resize never changes the QoS class.
                container = structs.replace(
                    _container(entry.name, role, requests, limits), guaranteed=container.guaranteed
                )
            containers.append(container)
            charged.append((role, charge))
            allocated.append((role, requests))
    if len({container.name for container in containers}) < len(containers):
        raise InputError("spec.containers: two containers have the same name; rename one")

    total = pod_total(charged)
    pending = {name: total[name] - held for name, held in pod_total(allocated).items()} if allocated != charged else {}
    qos = _qos(asks_nothing, all(container.guaranteed for container in containers))
    overhead = resource_list(spec.overhead, "spec.overhead")
    pod_level: _Totals = {}
    if spec.resources and (spec.resources.requests or spec.resources.limits):
        pod_level, limits = _defaulted(spec.resources, "spec.resources")
        # A missing pod-level request defaults to the containers' total, and only then to the limit.
        pod_level |= {name: total[name] for name in (CPU, MEMORY) if name in total.keys() - spec.resources.requests}
        qos = _qos(not _names_compute(pod_level, limits), _guaranteed(pod_level, limits))
        if held := _while_resizing({}, status):
            # The pod's status includes the overhead, and resources that only containers can ask for.
            held = {name: amount - overhead.get(name, 0) for name, amount in held.items() if name in pod_level}
            pod_level |= {
                name: max(amount, 0 if resize_infeasible else pod_level[name]) for name, amount in held.items()
            }
        pending |= {name: amount - held.get(name, amount) for name, amount in pod_level.items()}
        total |= pod_level
    _add(total, overhead)
    return Request(
        tuple(containers),
        qos,
        amounts(total),
        Alignment(),
        amounts(pod_level),
        amounts(overhead),
        pending=amounts(pending),
    )


@lru_cache(maxsize=4096)
def shared(request: Request) -> Request:
    """The first equal request seen, so that replicas cost one object and compare by identity."""
    return request


def _defaulted(resources: Resources, path: str) -> tuple[_Totals, _Totals]:
    limits = resource_list(resources.limits, f"{path}.limits")
    if resources.requests == resources.limits:
        return limits.copy(), limits
    requests = limits | resource_list(resources.requests, f"{path}.requests")
    for name, limit in limits.items():
        if requests[name] > limit:
            raise InputError(
                f"{path}.requests.{name}: {format_amount(name, requests[name])} is above the limit of "
                f"{format_amount(name, limit)}; lower the request or raise the limit"
            )
    return requests, limits


def _container(name: str, role: Role, requests: _Totals, limits: _Totals) -> Container:
    return Container(
        name=name,
        role=role,
        cpu=requests.get(CPU, 0),
        cpu_limit=limits.get(CPU, 0),
        memory=amounts({resource: amount for resource, amount in requests.items() if is_memory(resource)}),
        devices=amounts({resource: amount for resource, amount in requests.items() if is_extended(resource)}),
        guaranteed=_guaranteed(requests, limits),
    )


def _names_compute(requests: _Totals, limits: _Totals) -> bool:
    return bool(requests.get(CPU) or requests.get(MEMORY) or limits.get(CPU) or limits.get(MEMORY))


def _guaranteed(requests: _Totals, limits: _Totals) -> bool:
    return 0 < limits.get(CPU, 0) == requests.get(CPU) and 0 < limits.get(MEMORY, 0) == requests.get(MEMORY)


def _qos(asks_nothing: bool, guaranteed: bool) -> Qos:
    return Qos.BEST_EFFORT if asks_nothing else Qos.GUARANTEED if guaranteed else Qos.BURSTABLE


def _differs(status: ContainerStatus, spec: Resources) -> bool:
    """Nearly every running pod has the size that it asks for, and its status need not be read."""
    return status.resources not in (spec, None) or status.allocated_resources not in (spec.requests, {})


def _as_allocated(
    requests: _Totals, limits: _Totals, status: ContainerStatus, put_off: bool
) -> tuple[_Totals, _Totals]:
    """A container that shrinks keeps its old size until the kubelet has carried that out."""
    held, sized, capped = _while_resizing({}, status), requests.copy(), limits.copy()
    for name in (CPU, MEMORY):
        if name not in held or (held[name] == requests.get(name) and not put_off):
            continue
        sized[name] = held[name]
        running = resource_list(status.resources.limits if status.resources else {}, "status: limits").get(name)
        # Once the agent has lifted a container's quota, the kubelet goes on reporting the limit that it last saw.
        if limits.get(name, -1) == requests.get(name) and not (running and name == CPU and held[name] % 1000):
            capped[name] = held[name]
        elif limit := running or limits.get(name):
            capped[name] = max(limit, held[name])
    return sized, capped


def _while_resizing(requests: _Totals, status: ContainerStatus | ResourceStatus) -> _Totals:
    largest = requests.copy()
    _raise_to(largest, resource_list(status.allocated_resources, "status: allocatedResources"))
    _raise_to(largest, resource_list(status.resources.requests if status.resources else {}, "status: requests"))
    return largest


def pod_total(containers: Iterable[tuple[Role, _Totals]]) -> _Totals:
    """What runs together, or the largest plain init container with the sidecars before it."""
    running: _Totals = {}
    peak: _Totals = {}
    for role, requests in containers:
        if role is Role.INIT:
            _raise_to(peak, {name: amount + running.get(name, 0) for name, amount in requests.items()})
        else:
            _add(running, requests)
    _raise_to(running, peak)
    return running


def _add(total: _Totals, more: Mapping[str, int]) -> None:
    for name, amount in more.items():
        total[name] = total.get(name, 0) + amount


def _raise_to(total: _Totals, floor: Mapping[str, int]) -> None:
    for name, amount in floor.items():
        total[name] = max(total.get(name, 0), amount)
