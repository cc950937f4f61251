"""Every node's own answer to a pod. The scheduler's tally is cheaper, but names only one node of each group."""

from collections.abc import Iterable, Iterator

from msgspec import Struct

from numafit.cycle.cache.cluster import Cluster
from numafit.engine.fit.fit import ruled_out
from numafit.engine.nodes.node_info import NodeInfo
from numafit.engine.nodes.traits import traits_of
from numafit.engine.search.search import Search, fit_on
from numafit.model.pod import Pod
from numafit.model.refusal import Refusal


class Refused(Struct, frozen=True):
    """The nodes that one rule refuses, the nearest miss first."""

    refusal: Refusal  # what was said of the first
    entries: tuple[NodeInfo, ...]


def barred(cluster: Cluster, pod: Pod) -> Iterator[tuple[NodeInfo, Refusal | None]]:
    """Each node, with the first rule that refuses it whatever resources it has free."""
    search = Search(cluster.ledger, cluster.config, pod)
    filter_masks = list(search.filter_masks())
    for column, entry in enumerate(search.arrays.entries):
        barrier = next((refusal for refusal, nodes in filter_masks if nodes[column]), None)
        yield entry, barrier or ruled_out(traits_of(entry.state), pod.request)


def refusals(cluster: Cluster, pod: Pod) -> Iterator[tuple[NodeInfo, Refusal]]:
    for entry, barrier in barred(cluster, pod):
        if isinstance(outcome := barrier or entry.shortage(pod) or fit_on(entry, pod), Refusal):
            yield entry, outcome


def by_rule(answers: Iterable[tuple[NodeInfo, Refusal]]) -> list[Refused]:
    """The largest group comes first."""
    groups: dict[tuple[str, ...], list[tuple[NodeInfo, Refusal]]] = {}
    for entry, refusal in sorted(answers, key=lambda answer: -closeness(answer[1])):
        key = refusal.reason, refusal.resource, refusal.template, refusal.detail
        groups.setdefault(key, []).append((entry, refusal))
    found = (Refused(group[0][1], tuple(entry for entry, _ in group)) for group in groups.values())
    return sorted(found, key=lambda group: -len(group.entries))


def closeness(refusal: Refusal) -> float:
    """The share of the need that the node has; -1 for a rule that is not about amounts."""
    return max(0, refusal.available) / refusal.needed if refusal.needed else -1
