"""Which of a gang's members must share a network domain, and where their fellows already are."""

from collections.abc import Iterator, Sequence
from typing import TypeAlias

from msgspec import Struct

from numafit.cycle.cache.cluster import Cluster
from numafit.engine.constraints.table import FilterMask
from numafit.model.network import NetworkLimit, SubGroup
from numafit.model.pod import Pod
from numafit.model.refusal import Reason, Refusal


class Colocation(Struct, frozen=True):
    """It is worked out from the pods that hold room, so a restart loses nothing."""

    subject: str  # as in "its gang job"
    limit: NetworkLimit
    members: Sequence[Pod]  # those that are being decided
    hosts: Sequence[int]  # the columns of the nodes that have the others, or keep room for them
    waiting: int  # how many still need a node, with those that come after this decision


SubGroupKey: TypeAlias = tuple[str, SubGroup]  # with its group's key


class Colocations(Struct, frozen=True):
    outer: Sequence[Colocation] = ()  # one domain is chosen for each before any member is placed; the hard ones first
    subgroups: dict[SubGroupKey, Colocation] = {}  # and for each of these in its turn


NONE = Colocations()


def colocations_of(cluster: Cluster, members: Sequence[Pod]) -> Colocations:
    if not (members[0].group and cluster.ledger.arrays.entries):
        return NONE
    outer, subgroups = [], {}
    for key in dict.fromkeys(pod.group_key for pod in members):
        for subgroup, each in _of_group(cluster, key, [pod for pod in members if pod.group_key == key]):
            if subgroup and len(each.members) < len(members):
                subgroups[key, subgroup] = each
            else:
                outer.append(each)
    return Colocations(sorted(outer, key=lambda each: not each.limit.hard), subgroups)


def hard_limits(cluster: Cluster, pod: Pod) -> Iterator[FilterMask]:
    """The nodes that each refuses, for a pod whose node another scheduler chooses."""
    network = cluster.ledger.constraints.network
    for each in colocations_of(cluster, [pod]).outer:
        domains = network.domains(each.limit)
        allowed = (domains.tiers <= network.highest_tier(each.limit)) & domains.holding(each.hosts)
        refusal = Refusal(Reason.NETWORK, "would not keep {detail}", detail=f"{each.subject} within {each.limit}")
        yield refusal, ~domains.nodes_of(allowed)


def _of_group(cluster: Cluster, key: str, members: list[Pod]) -> Iterator[tuple[SubGroup, Colocation]]:
    group, subject = cluster.groups.get(key), f"its gang {members[0].group}"
    shared = group.network if group else None
    own = [limit for limit in dict.fromkeys(limit for pod in members for limit in pod.network) if limit != shared]
    policies = {policy.name: policy.network for policy in group.subgroups if policy.network} if group else {}
    if not (shared or own or policies):
        return
    deciding = {pod.uid for pod in members}
    others = [pod for pod in cluster.members(key) if pod.uid not in deciding]
    if shared:
        yield (), _colocation(cluster, subject, shared, members, others)
    for limit in own:
        asking, fellows = ([pod for pod in pods if limit in pod.network] for pods in (members, others))
        yield (), _colocation(cluster, subject, limit, asking, fellows)
    parts: dict[SubGroup, tuple[list[Pod], list[Pod]]] = {pod.subgroup: ([], []) for pod in members}
    for pod in (*members, *others) if policies else ():
        if pod.subgroup in parts:
            parts[pod.subgroup][pod.uid not in deciding].append(pod)
    for subgroup, (asking, fellows) in parts.items():
        if subgroup and subgroup[0] in policies:
            name = f"its subgroup {'/'.join(subgroup)}"
            yield subgroup, _colocation(cluster, name, policies[subgroup[0]], asking, fellows)


def _colocation(
    cluster: Cluster, subject: str, limit: NetworkLimit, members: list[Pod], others: list[Pod]
) -> Colocation:
    ledger, hosts, waiting = cluster.ledger, set(), len(members)
    for pod in others:
        if (entry := ledger.node_of.get(pod.uid) or ledger.nominated_to.get(pod.uid)) is None:
            waiting += pod.uid in cluster.queue.pods
        elif entry.node and entry.column not in hosts and not cluster.disruptions.is_leaving(pod):
            hosts.add(entry.column)
    return Colocation(subject, limit, members, sorted(hosts), waiting)
