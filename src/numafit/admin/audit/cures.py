"""The changes to a pod that might mend each symptom, the best first, and how to tell that one did."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from typing import Any

from msgspec import Struct, structs

from numafit.admin.audit.findings import Measure
from numafit.admin.audit.symptoms import cells_needed
from numafit.cycle.explain import variants
from numafit.engine.fit.result import device_homes
from numafit.engine.nodes.machine import Machine
from numafit.formats.annotations.dialects import native
from numafit.model.cpuset import union
from numafit.model.placement import Mode, Placement
from numafit.model.request import Container, CpuBindPolicy, Policy, Qos, Request, Role, Smt
from numafit.model.resources import CPU, amounts
from numafit.render.text import counted

_HEADROOM = 2  # times the most that a replica was seen to use
_LIFTS_QUOTA = (1, 33)  # the first kubelet that does so for exclusive CPUs


class Cure(Struct, frozen=True):
    request: Request
    annotations: dict[str, str] = {}
    resources: Mapping[str, Mapping[str, Mapping[str, str | None]]] = {}  # by container; None removes a value
    resizing: str = ""  # the edit of the resources, in words

    @property
    def change(self) -> dict[str, Any]:
        return {
            key: value for key, value in (("annotations", self.annotations), ("resources", self.resources)) if value
        }


def cures(measure: Measure, request: Request, most_used: float) -> tuple[Cure, ...]:
    return _listed(measure, request, max(1, math.ceil(_HEADROOM * most_used)) if measure is Measure.IDLE else 0)


@lru_cache(maxsize=4096)
def _listed(measure: Measure, request: Request, enough_cpus: int) -> tuple[Cure, ...]:
    return tuple(_cures(measure, request, enough_cpus))


def _cures(measure: Measure, request: Request, enough_cpus: int) -> Iterator[Cure]:
    if measure is Measure.REJECTED:
        yield Cure(request)
    elif measure is Measure.IDLE:
        # Lending keeps its CPUs for a burst, but a pod that the kubelet pinned would first have to change nodes.
        ways = [*_lending(request), *_smaller(request, enough_cpus)]
        yield from ways if request.alignment.bind else sorted(ways, key=lambda cure: cure.request.alignment.lends)
    elif measure is Measure.UNPINNED:
        yield _bound(Cure(request))
    elif measure is Measure.THROTTLED:
        if any(each.cpu_limit >= 1000 for each in request.containers):
            yield _bound(_whole_cpus(request))
        yield from _unlimited(request)
    else:
        yield from (_aligned(request, policy) for policy in (Policy.SINGLE_NUMA_NODE, Policy.RESTRICTED))


def _bound(cure: Cure) -> Cure:
    alignment = cure.request.alignment
    if alignment.bind is CpuBindPolicy.CORES:
        return cure
    policy = alignment.policy or Policy.BEST_EFFORT
    alignment = structs.replace(alignment, policy=policy, bind=CpuBindPolicy.CORES, bind_explicit=True)
    request = structs.replace(cure.request, alignment=alignment)
    return structs.replace(cure, request=request, annotations={native.BIND: str(CpuBindPolicy.CORES)})


def _aligned(request: Request, policy: Policy) -> Cure:
    alignment = request.alignment
    bind = alignment.bind or (CpuBindPolicy.CORES if request.qos is Qos.GUARANTEED else CpuBindPolicy.CELL)
    changed = structs.replace(request, alignment=structs.replace(alignment, policy=policy, bind=bind))
    return Cure(changed, {} if alignment.policy is policy else {native.POLICY: str(policy)})


def _whole_cpus(request: Request) -> Cure:
    """Each limit rounded up to whole CPUs, and requested in full."""

    def whole(each: Container) -> Container:
        cpus = math.ceil(each.cpu_limit / 1000) * 1000
        return structs.replace(each, cpu=cpus, cpu_limit=cpus) if cpus and each.role is not Role.INIT else each

    containers = tuple(map(whole, request.containers))
    if containers == request.containers:
        return Cure(request)
    total = dict(request.total)
    total[CPU] = total.get(CPU, 0) + sum(
        new.cpu - old.cpu for old, new in zip(request.containers, containers, strict=True)
    )
    edits = {
        new.name: {key: {CPU: str(new.cpu // 1000)} for key in ("requests", "limits")}
        for old, new in zip(request.containers, containers, strict=True)
        if new != old
    }
    sizes = ", ".join(f"{each['limits'][CPU]}{f' in {name}' * bool(containers[1:])}" for name, each in edits.items())
    changed = structs.replace(request, containers=containers, total=amounts(total))
    return Cure(changed, resources=edits, resizing=f"a CPU request and limit of {sizes}")


def _unlimited(request: Request) -> Iterator[Cure]:
    """Not for a pod that would lose its pinned CPUs by it."""
    pinned = request.alignment.bind or request.qos is Qos.GUARANTEED
    limited = [each.name for each in request.containers if each.cpu_limit]
    if limited and not (request.pod_level or (pinned and any(each.bound_cpus for each in request.containers))):
        containers = tuple(structs.replace(each, cpu_limit=0, guaranteed=False) for each in request.containers)
        changed = structs.replace(request, containers=containers, qos=Qos.BURSTABLE)
        yield Cure(changed, resources={name: {"limits": {CPU: None}} for name in limited}, resizing="no CPU limit")


def _lending(request: Request) -> Iterator[Cure]:
    alignment = request.alignment
    if alignment.bind in (None, CpuBindPolicy.CORES) and not alignment.isolated and alignment.smt is not Smt.ISOLATE:
        lending = structs.replace(_bound(Cure(request)).request.alignment, lends=True, bind_explicit=True)
        yield Cure(structs.replace(request, alignment=lending), {native.LEND: "idle"})


def _smaller(request: Request, least: int) -> Iterator[Cure]:
    """Whole cores may need an even count."""
    for cpus in (least, least + 1):
        if cpus * 1000 in variants.caps(request, CPU):
            changed = variants.capped(request, CPU, cpus * 1000)
            words = f"a request and limit of {counted(cpus, 'CPU')}, if it never needs more"
            yield Cure(changed, resources=variants.resource_edits(request, changed), resizing=words)


def _narrow(machine: Machine, request: Request, placement: Placement) -> bool:
    cpus = union(each.cpus for each in placement.containers if not each.follows_pool).bit_count()
    return 0 < len(placement.cells) <= cells_needed(machine, request, cpus)


def _memory_held(machine: Machine, request: Request, placement: Placement) -> bool:
    return _narrow(machine, request, placement) and all(each.mems for each in placement.containers if not each.init)


def _beside_devices(machine: Machine, request: Request, placement: Placement) -> bool:
    cpus = union(each.cpus for each in placement.containers)
    homes = device_homes(machine, placement.containers, placement.guessed)
    homes += ((machine.home_of(cell),) for cell in placement.cells if placement.claims)
    return bool(cpus) and all(machine.cpus_in(each) & cpus for each in homes)


def _exclusive(_: Machine, __: Request, placement: Placement) -> bool:
    return bool(placement.exclusive_cpus)


def _shared_out(_: Machine, request: Request, placement: Placement) -> bool:
    return bool(placement.terms.lends and placement.exclusive_cpus) or not request.alignment.lends


def _quota_lifted(machine: Machine, request: Request, placement: Placement) -> bool:
    if not any(each.cpu_limit for each in request.containers):
        return True
    return bool(placement.exclusive_cpus) and (machine.mode is Mode.PIN or machine.settings.release >= _LIFTS_QUOTA)


_TESTS: dict[Measure, Callable[[Machine, Request, Placement], bool]] = {
    Measure.SPANNING: _narrow,
    Measure.REMOTE_MEMORY: _memory_held,
    Measure.REMOTE_DEVICES: _beside_devices,
    Measure.THROTTLED: _quota_lifted,
    Measure.IDLE: _shared_out,
    Measure.UNPINNED: _exclusive,
}


def is_cured(measure: Measure, machine: Machine, request: Request, placement: Placement) -> bool:
    return measure not in _TESTS or all(
        _TESTS[measure](machine, request, structs.replace(way, terms=placement.terms)) for way in placement.ways
    )
