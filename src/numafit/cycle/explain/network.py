"""The network limits that a waiting gang could loosen."""

from collections.abc import Iterator

from msgspec import structs

from numafit.cycle.explain.remedies import Case, Change, Remedy, remedy
from numafit.model.batch import PodGroup
from numafit.model.network import NetworkLimit
from numafit.model.pod import Pod


def widening(case: Case) -> Iterator[Remedy]:
    """The lowest tier that works, or else no hard limit at all."""
    cluster = case.cluster
    group, network = cluster.groups.get(case.pod.group_key), cluster.ledger.constraints.network
    if group is None or not cluster.ledger.arrays.entries:
        return
    if (limit := group.network) and limit.hard and limit.tier is not None:
        for tier in sorted({each.tier for each in network.hypernodes.values() if each.tier > limit.tier}):
            wider = structs.replace(group, network=NetworkLimit(tier=tier))
            if found := _tried(case, wider, f"Raise the highestTierAllowed of its gang to {tier}"):
                yield found
                return
    policies = tuple(structs.replace(each, network=each.network and _soft(each.network)) for each in group.subgroups)
    softer = structs.replace(group, network=limit and _soft(limit), subgroups=policies)
    edited = case.edited(_preferring)
    text = "Make its network limits soft: mode: soft, or numafit.io/prefer-within"
    if (softer, edited.gang.members) != (group, case.gang.members) and (found := _tried(edited, softer, text)):
        yield found


def _tried(case: Case, group: PodGroup, text: str) -> Remedy | None:
    with case.cluster.overlay():
        case.cluster.apply(group)
        placed = case.attempt(case.pod.request)
    return remedy(Change.GANG, text, placed.choice) if placed else None


def _soft(limit: NetworkLimit) -> NetworkLimit:
    return NetworkLimit(hard=False, label=limit.label)


def _preferring(pod: Pod) -> Pod:
    return structs.replace(pod, network=tuple(map(_soft, pod.network)))
