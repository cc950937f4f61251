"""The words for a pod: its name, what it asks for, and what it got."""

from collections.abc import Iterable

from numafit.formats.core.pod import DEFAULT_NAMESPACE
from numafit.formats.dra.allocation import write_claims
from numafit.model.cpuset import union
from numafit.model.placement import Placement, Terms
from numafit.model.request import Request
from numafit.model.resources import CPU, MEMORY, describe_amount
from numafit.render.marks import short_list
from numafit.render.text import joined, some_of

_MOST_WAYS = 4


def short_name(key: str) -> str:
    return key.removeprefix(f"{DEFAULT_NAMESPACE}/")


def workload_name(namespace: str, workload: str) -> str:
    """Such as "Deployment prod/web"."""
    kind, _, name = workload.partition("/")
    return f"{kind} {short_name(f'{namespace}/{name}')}"


def asks(request: Request) -> str:
    """Such as "4 CPUs, 8Gi, Guaranteed, policy restricted, bind cores"."""
    units, alignment = {CPU: " CPUs", MEMORY: ""}, request.alignment
    parts = [f"{describe_amount(name, amount)}{units.get(name, f' {name}')}" for name, amount in request.total]
    parts = ["1 CPU" if part == "1 CPUs" else part for part in parts]
    wishes = {"policy": alignment.policy, "bind": alignment.bind, "smt": alignment.smt}
    parts += [request.qos, *(f"{key} {value}" for key, value in wishes.items() if value)]
    extras = {
        "isolated CPUs": alignment.isolated,
        "lends": alignment.lends,
        "borrows": alignment.borrows,
        "no interrupts": alignment.quiet,
        "apart from its replicas": alignment.apart,
    }
    return ", ".join([*parts, *(text for text, wanted in extras.items() if wanted)])


def cells_held(placement: Placement) -> str:
    """Such as "0,1", or "0 or 1" while its devices are not known."""
    return _either(joined(way.cells) for way in placement.ways)


def claims_held(placement: Placement) -> list[str]:
    """Such as "accel: gpu-0, ib-1"."""
    claims = write_claims(placement.claims).items()
    return [f"{name}: {some_of([each['device'] for each in results], 16) or 'no device'}" for name, results in claims]


def cpus_held(placement: Placement) -> str:
    """Such as "2-5 exclusive"."""
    return _either(_cpus_of(way, placement.terms) for way in placement.ways)


def _either(texts: Iterable[str]) -> str:
    ways = list(dict.fromkeys(texts))
    return " or ".join(ways if len(ways) <= _MOST_WAYS else [*ways[:2], f"{len(ways) - 2} other ways"])


def _cpus_of(placement: Placement, terms: Terms) -> str:
    running = [container for container in placement.containers if not container.init]
    own, shared = (union(each.cpus for each in running if each.exclusive == wanted) for wanted in (True, False))
    kinds = {
        "exclusive and lent" if terms.lends else "exclusive": own,
        "borrowed" if terms.borrows else "shared": shared,
        "idle": placement.idle_siblings,
    }
    if parts := [f"{short_list(cpus)} {word}" for word, cpus in kinds.items() if cpus]:
        return ", ".join(parts)
    if any(container.exclusive for container in running):
        return "exclusive"
    return "shared pool and lent CPUs" if terms.borrows else "shared pool"
