"""Which pods are decided together, and whether they may try at all."""

from collections import Counter
from collections.abc import Sequence

from msgspec import Struct

from numafit.cycle.cache.cluster import Cluster
from numafit.cycle.decisions import FitError
from numafit.cycle.gangs.enqueue import enqueue_refusal
from numafit.cycle.gangs.min_member import JointMinimum, MinMember
from numafit.cycle.gangs.units import absent_peer, short_peers, short_subgroup
from numafit.model.batch import GroupApi, PodGroup
from numafit.model.pod import Pod
from numafit.model.refusal import Reason
from numafit.model.resources import describe_amount


class Gang(Struct, frozen=True):
    """A pod with no group, or one whose group has its minimum, is a gang of one."""

    members: Sequence[Pod]  # the most important first
    minimum: MinMember = MinMember(PodGroup("", ""), Counter())
    group: PodGroup | None = None

    @property
    def key(self) -> str:
        return f"gang {self.group.key}" if self.group else self.members[0].uid


def admit(cluster: Cluster, pod: Pod) -> tuple[Gang, FitError | None]:
    """The pod's gang, and why it cannot start however much room there is."""
    if pod.problem or not (pod.group and cluster.config.rules.gangs):
        return Gang([pod]), FitError.of(pod.problem)
    if (group := cluster.groups.get(pod.group_key)) is None:
        text = f"its PodGroup {pod.group} does not exist; create it, or drop the reference"
        return Gang([pod]), FitError(Reason.GANG, text)
    if not (minimum := cluster.min_member(group)).met:
        return _admit_together(cluster, group) if group.peers else _admit(cluster, group, minimum)
    if subgroup := short_subgroup(cluster, group, pod):
        return _admit(
            cluster, *subgroup, [each for each in cluster.members(group.key) if each.subgroup == pod.subgroup]
        )
    return Gang([pod]), None


def _admit_together(cluster: Cluster, group: PodGroup) -> tuple[Gang, FitError | None]:
    groups = short_peers(cluster, group)
    gangs, errors = zip(*(_admit(cluster, each, cluster.min_member(each)) for each in groups), strict=True)
    members = sorted((pod for gang in gangs for pod in gang.members), key=lambda pod: -(pod.priority or 0))
    gang = Gang(members, JointMinimum({each.key: cluster.min_member(each) for each in groups}), groups[0])
    if absent := absent_peer(cluster, group):
        text = f"its gang starts with the gang {absent}, which does not exist; create it, or drop it from the group"
        return gang, FitError(Reason.GANG, text)
    return gang, next(filter(None, errors), None)


def _admit(
    cluster: Cluster, group: PodGroup, minimum: MinMember, pods: Sequence[Pod] = ()
) -> tuple[Gang, FitError | None]:
    pending = cluster.queue.pods
    members = [each for each in pods or cluster.members(group.key) if each.uid in pending and not each.problem]
    members.sort(key=lambda each: (-each.rank_in_job, pending[each.uid]))
    lack = _missing_members(group, members, minimum) or _missing_resources(cluster, group, minimum)
    if not lack and (full := enqueue_refusal(cluster, group)):
        return Gang(members, minimum, group), FitError(Reason.QUEUE, f"its gang {group.name} {full}")
    return Gang(members, minimum, group), FitError(Reason.GANG, f"its gang {group.name} {lack}") if lack else None


def _missing_members(group: PodGroup, members: Sequence[Pod], minimum: MinMember) -> str:
    if minimum.gather(members):
        return ""
    if minimum.missing_subgroups:
        return (
            f"needs more whole subgroups of {min(minimum.missing_subgroups)}; create their pods, or lower minSubGroups"
        )
    short = minimum.missing_by_task - Counter(pod.task for pod in members)
    count = f"{minimum.missing} more pod{'s' * (minimum.missing > 1)} and has {len(members)} ready"
    # Below the sum of the tasks' minimums, those do not hold.
    most = min(group.min_member - minimum.missing + len(members), group.min_member - 1)
    most = min(most, sum(count for _, count in group.min_task_member) - 1) if short else most
    lack = f"more pods of task {min(short)}" if short else count
    return f"needs {lack}; create the rest" + f", or lower minMember to {most}" * (most > 0)


def _missing_resources(cluster: Cluster, group: PodGroup, minimum: MinMember) -> str:
    for resource, amount in group.min_resources if group.api is not GroupApi.VOLCANO and not minimum.started else ():
        if (free := int(cluster.ledger.arrays.free(resource).sum())) < amount:
            needed, left = describe_amount(resource, amount), describe_amount(resource, free)
            return f"has minResources of {needed} {resource}; {left} is free"
    return ""
