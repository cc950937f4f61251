"""A pod's request with one thing changed, and the edit to its manifest that would change it so."""

from collections.abc import Iterator, Sequence

from msgspec import structs

from numafit.model.request import Alignment, Container, CpuBindPolicy, Policy, Request, Role
from numafit.model.resources import CPU, HUGEPAGES, MEMORY, amounts, format_amount, parse_quantity

_MILLICORE_STEP, _MEMORY_STEP = 100, 1 << 20
_LOOSER = {Policy.SINGLE_NUMA_NODE: (Policy.RESTRICTED, Policy.BEST_EFFORT), Policy.RESTRICTED: (Policy.BEST_EFFORT,)}

ResourceEdits = dict[str, dict[str, dict[str, str]]]
"""By container: `requests` and `limits`, as in a manifest."""


def largest(request: Request, resource: str) -> int:
    return max(_size(request, container, resource) for container in request.containers)


def caps(request: Request, resource: str) -> range:
    """The amounts that its containers could be held to, ascending; none where the pod as a whole sets the amount."""
    step = _MEMORY_STEP if resource == MEMORY else 1
    most = largest(request, resource)
    if resource == CPU:  # a fraction of a CPU would lose its binding
        step = 1000 if most % 1000 == 0 and most > 1000 else _MILLICORE_STEP
    elif resource.startswith(HUGEPAGES):
        step = parse_quantity(resource.removeprefix(HUGEPAGES))
    return range(0) if resource in dict(request.pod_level) else range(step, most, step)


def capped(request: Request, resource: str, cap: int) -> Request:
    """No container asks for more than `cap`. Its QoS class stays, and what was exclusive stays so."""
    containers = tuple(
        _capped(each, resource, cap) if _size(request, each, resource) > cap else each for each in request.containers
    )
    total = dict(request.total)
    total[resource] += _at_once(containers, resource) - _at_once(request.containers, resource)
    return structs.replace(request, containers=containers, total=amounts(total))


def resource_edits(before: Request, after: Request) -> ResourceEdits:
    edits: ResourceEdits = {}
    for old, new in zip(before.containers, after.containers, strict=True):
        requests = {name: _asked(new, name) for name, _ in before.total if _asked(old, name) != _asked(new, name)}
        limits = {name: amount for name, amount in requests.items() if new.guaranteed or name not in (CPU, MEMORY)}
        if old.cpu_limit != new.cpu_limit:
            limits[CPU] = new.cpu_limit
        for key, values in (("requests", requests), ("limits", limits)):
            if values:
                written = {name: format_amount(name, amount) for name, amount in values.items()}
                edits.setdefault(new.name, {})[key] = written
    return edits


def looser_policies(alignment: Alignment) -> Iterator[Alignment]:
    """The strictest first."""
    for policy in _LOOSER.get(alignment.policy or Policy.NONE, ()):
        yield structs.replace(alignment, policy=policy)


def fewer_wishes(alignment: Alignment) -> Iterator[tuple[str, Alignment]]:
    """Each wish that could be dropped by itself, in words."""
    if alignment.smt and alignment.smt_required:
        yield f"Drop its SMT choice ({alignment.smt})", structs.replace(alignment, smt=None)
    if alignment.isolated:
        yield "Do without isolated CPUs", structs.replace(alignment, isolated=False)
    if alignment.quiet:
        yield "Let interrupts reach its CPUs", structs.replace(alignment, quiet=False)
    if alignment.apart:
        yield "Let it share a cell with its replicas", structs.replace(alignment, apart="")
    if alignment.bind is CpuBindPolicy.CACHE:
        yield "Bind it to cores, not to whole L3 groups", structs.replace(alignment, bind=CpuBindPolicy.CORES)


def _asked(container: Container, resource: str) -> int:
    return container.cpu if resource == CPU else dict(container.memory + container.devices).get(resource, 0)


def _size(request: Request, container: Container, resource: str) -> int:
    """A binding goes by the limit."""
    bound = resource == CPU and request.alignment.bind in (CpuBindPolicy.CORES, CpuBindPolicy.CACHE)
    return max(_asked(container, resource), container.bound_cpus * 1000 if bound else 0)


def _capped(container: Container, resource: str, cap: int) -> Container:
    if resource != CPU:
        memory, devices = (
            tuple((name, cap if name == resource else amount) for name, amount in listed)
            for listed in (container.memory, container.devices)
        )
        return structs.replace(container, memory=memory, devices=devices)
    if container.cpu == container.cpu_limit:
        return structs.replace(container, cpu=cap, cpu_limit=cap)
    if container.cpu > cap:
        return structs.replace(container, cpu=cap)
    return structs.replace(container, cpu=min(container.cpu, cap - _MILLICORE_STEP), cpu_limit=cap)


def _at_once(containers: Sequence[Container], resource: str) -> int:
    running = most = 0
    for container in containers:
        most = max(most, running + _asked(container, resource))
        running += 0 if container.role is Role.INIT else _asked(container, resource)
    return most
