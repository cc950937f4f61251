"""What each container, and the pod as a whole, asks of the kubelet's managers."""

from collections.abc import Iterable, Sequence
from functools import lru_cache

from msgspec import Struct

from numafit.model.request import Container, Qos, Request, Role
from numafit.model.resources import CPU, Amounts, amounts, is_memory


class Ask(Struct, frozen=True):
    name: str = ""
    role: Role = Role.APP
    cpus: int = 0  # exclusive ones
    memory: Amounts = ()
    devices: Amounts = ()


class Demand(Struct, frozen=True, cache_hash=True):
    containers: tuple[Ask, ...]
    pod: Ask  # what `pod` scope asks hints for
    pooled: bool = False  # pod-level resources, allocated once and divided among the containers


class Managers(Struct, frozen=True, cache_hash=True):
    """The settings that decide who takes part."""

    cpus: bool
    memory: bool
    pod_level: bool
    pod_scope: bool


@lru_cache(maxsize=4096)
def demand_of(request: Request, managers: Managers) -> Demand:
    managed = request.qos is Qos.GUARANTEED and (managers.pod_level or not request.pod_level)

    def ask(container: Container) -> Ask:
        takes_part = managed and (container.guaranteed or not request.pod_level)
        cpus = _whole(container.cpu) if takes_part and managers.cpus else 0
        memory = container.memory if takes_part and managers.memory else ()
        return Ask(container.name, container.role, cpus, memory, container.devices)

    asks = tuple(map(ask, request.containers))
    devices = _peak((ask.role, ask.devices) for ask in asks)
    if managed and request.pod_level and managers.pod_scope:
        cpus = _whole(dict(request.pod_level).get(CPU, 0)) if managers.cpus else 0
        memory = tuple(item for item in request.pod_level if is_memory(item[0]) and managers.memory)
        return Demand(asks, Ask(cpus=cpus, memory=memory, devices=devices), pooled=True)
    of_apps = {resource for ask in asks if ask.role is Role.APP for resource, _ in ask.memory}
    memory = tuple(item for item in _peak((ask.role, ask.memory) for ask in asks) if item[0] in of_apps)
    cpus = dict(_peak((ask.role, [(CPU, ask.cpus)]) for ask in asks)).get(CPU, 0)
    return Demand(asks, Ask(cpus=cpus, memory=memory, devices=devices))


def _whole(millicores: int) -> int:
    return 0 if millicores % 1000 else millicores // 1000


def _peak(containers: Iterable[tuple[Role, Sequence[tuple[str, int]]]]) -> Amounts:
    running: dict[str, int] = {}
    peak: dict[str, int] = {}
    for role, wanted in containers:
        for resource, amount in wanted:
            at_once = running.get(resource, 0) + amount
            peak[resource] = max(peak.get(resource, 0), at_once)
            if role is not Role.INIT:
                running[resource] = at_once
    return amounts(peak)
