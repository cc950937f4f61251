"""Every node's own answer to a pod. The scheduler's diagnosis is cheaper, but names only one node of each group."""

from collections.abc import Iterable, Iterator

from msgspec import Struct

from numafit.engine.nodes.node_info import NodeInfo
from numafit.engine.search.filters import Filters
from numafit.engine.search.prospects import remoteness
from numafit.model.refusal import Refusal


class Refused(Struct, frozen=True):
    """The nodes that one rule refuses, the nearest miss first."""

    refusal: Refusal  # what was said of the first
    entries: tuple[NodeInfo, ...]


def refusals(filters: Filters) -> Iterator[tuple[NodeInfo, Refusal]]:
    for entry in filters.ledger.arrays.entries:
        if isinstance(outcome := filters.check(entry), Refusal):
            yield entry, outcome


def by_rule(answers: Iterable[tuple[NodeInfo, Refusal]], filters: Filters) -> list[Refused]:
    """In the order of the scheduler's message."""
    groups: dict[tuple[str, ...], list[tuple[NodeInfo, Refusal]]] = {}
    for entry, refusal in sorted(answers, key=lambda answer: -closeness(answer[1])):
        key = refusal.reason, refusal.resource, refusal.template, refusal.detail
        groups.setdefault(key, []).append((entry, refusal))
    found = (Refused(group[0][1], tuple(entry for entry, _ in group)) for group in groups.values())
    remote = remoteness(filters).tolist()
    return sorted(found, key=lambda group: (min(remote[each.column] for each in group.entries), -len(group.entries)))


def closeness(refusal: Refusal) -> float:
    """The share of the need that the node has; -1 for a rule that is not about amounts."""
    return max(0, refusal.available) / refusal.needed if refusal.needed else -1
