"""Gangs that are less or more than one PodGroup: a subgroup above the minimum, and Koordinator's gang groups."""

from collections import Counter

from msgspec import structs

from numafit.cycle.cache.cluster import Cluster
from numafit.cycle.gangs.min_member import MinMember
from numafit.model.batch import PodGroup
from numafit.model.pod import Pod


def short_subgroup(cluster: Cluster, group: PodGroup, pod: Pod) -> tuple[PodGroup, MinMember] | None:
    """The pod's subgroup as a group of its own, if it is not yet whole. No pod names that group, so it evicts none."""
    policy = next((each for each in group.subgroups if pod.subgroup[:1] == (each.name,)), None)
    if policy is None or policy.size == 1:
        return None
    own = PodGroup(group.namespace, "/".join((group.name, *pod.subgroup)), min_member=policy.size)
    minimum = MinMember(
        own, Counter(each.role for each in cluster.counted_members(group.key) if each.subgroup == pod.subgroup)
    )
    return None if minimum.met else (structs.replace(own, queue=group.queue, created=group.created), minimum)


def short_peers(cluster: Cluster, group: PodGroup) -> list[PodGroup]:
    """The group and those of its gang group that lack their minimum. Each of them finds the same one first."""
    peers = (cluster.groups.get(key) for key in group.peers if key != group.key)
    short = [group, *(peer for peer in peers if peer and not cluster.min_member(peer).met)]
    return sorted(short, key=lambda each: (each.peers != group.peers, each.key))


def absent_peer(cluster: Cluster, group: PodGroup) -> str:
    """Once a gang has started, one that is gone is taken to have finished."""
    absent = [key for key in group.peers if key not in cluster.groups]
    return absent[0] if absent and not cluster.min_member(group).started else ""
