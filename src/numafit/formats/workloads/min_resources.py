"""The `minResources` that operators write into a PodGroup, by which Volcano lets a gang into its queue."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from numafit.formats.core.request import Resources, ResourceSpec, ResourceStatus, read_request
from numafit.formats.parsing.schema import Document, convert
from numafit.formats.workloads.parts import Manifest
from numafit.model.resources import format_amount


def min_resources(pods: Iterable[tuple[Document, int]]) -> dict[str, str]:
    """`pods` has each pod spec with how many there are of it."""
    total: Counter[str] = Counter()
    for spec, count in pods:
        total.update({name: amount * count for name, amount in _total(spec).items()})
    return _formatted(total)


def least_resources(pods: Sequence[tuple[Document, int]], members: int) -> dict[str, str]:
    """The least that any `members` of the pods ask for, where it is not known which an operator would count."""
    sizes, total = [(_total(spec), count) for spec, count in pods], Counter[str]()
    for name in {name: None for size, _ in sizes for name in size}:
        ranked = sorted((size.get(name, 0), count) for size, count in sizes)
        taken = first([count for _, count in ranked], members)
        total[name] = sum(amount * count for (amount, _), count in zip(ranked, taken, strict=True))
    return _formatted(total)


def first(counts: Iterable[int], members: int) -> list[int]:
    """How many of each count are among the first `members`."""
    taken = []
    for count in counts:
        taken.append(max(0, min(count, members)))
        members -= count
    return taken


def requests_alone(spec: Document) -> Manifest:
    """For a controller that adds up templates, in which a limit does not yet stand for a missing request."""

    def requested(part: Document) -> Manifest:
        requests = convert(part.get("resources") or {}, Resources, "resources").requests
        return {**part, "resources": {"requests": requests, "limits": requests} if requests else None}

    lists = (
        (key, convert(spec.get(key) or [], list[dict[str, Any]], f"template.spec.{key}"))
        for key in ("containers", "initContainers")
    )
    return requested(spec) | {key: list(map(requested, containers)) for key, containers in lists}


def _total(spec: Document) -> dict[str, int]:
    return dict(read_request(convert(spec, ResourceSpec, "template.spec"), ResourceStatus()).total)


def _formatted(total: Counter[str]) -> dict[str, str]:
    return {name: format_amount(name, amount) for name, amount in total.items() if amount}
