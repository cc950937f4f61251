"""Plans the evictions that make room for a pod or a whole gang. It leaves the ledger as it was."""

from collections.abc import Sequence

from msgspec import Struct

from numafit.cycle.cache.cluster import Cluster
from numafit.cycle.gangs.min_member import MinMember
from numafit.cycle.placement.pod import (
    Assignment,
    assume,
    assume_again,
    difficulty,
    pod_signature,
    pre_filter,
    schedule_gang,
)
from numafit.cycle.preemption.node_victims import cheapest_eviction
from numafit.cycle.preemption.policy import EvictionPolicy
from numafit.engine.search.search import Search
from numafit.model.pod import Pod

_SMALL = 400  # members times victims, up to which a victim is also spared if the gang fits some other way


class PreemptionPlan(Struct, frozen=True):
    victims: list[Pod]
    assignments: list[Assignment]  # in an order in which they fit once the victims have gone


def plan_preemption(
    cluster: Cluster, members: Sequence[Pod], minimum: MinMember, rules: EvictionPolicy
) -> PreemptionPlan | None:
    largest_first = sorted(members, key=difficulty, reverse=True)
    orders = [members] if len({pod.request for pod in members}) == 1 else [largest_first, largest_first[::-1]]
    plans = filter(None, (_evict_greedily(cluster, order, minimum, rules) for order in orders))
    rooms = [_sparing(cluster, members, minimum, rules, room) for room in plans]
    return min(rooms, key=lambda room: rules.cost(room.victims), default=None)


def _evict_greedily(
    cluster: Cluster, members: Sequence[Pod], minimum: MinMember, rules: EvictionPolicy
) -> PreemptionPlan | None:
    ledger, room, hopeless = cluster.ledger, PreemptionPlan([], []), set()

    def seat(pod: Pod) -> bool:
        if pod_signature(pod) in hopeless or pre_filter(cluster, pod):
            return False
        choice = Search(ledger, cluster.config, pod).best()
        with ledger.trial() as trial:
            if choice is None and (eviction := cheapest_eviction(cluster, pod, rules, room.victims)):
                _remove(cluster, eviction.victims)
                choice = Search(ledger, cluster.config, pod).best()  # an evicted gang also frees other nodes
                room.victims[:] = eviction.victims if choice else room.victims
            if choice is None:
                hopeless.add(pod_signature(pod))
                return False
            trial.keep()
        room.assignments.append(assume(cluster, pod, choice))
        return True

    with ledger.trial():
        if not minimum.gather(members, seat):
            return None
    # Early members were planned beside later victims, and a kubelet will choose otherwise once those are gone.
    assignments = _replay(cluster, room.victims, room.assignments)
    return None if assignments is None else PreemptionPlan(room.victims, assignments)


def _sparing(
    cluster: Cluster, members: Sequence[Pod], minimum: MinMember, rules: EvictionPolicy, room: PreemptionPlan
) -> PreemptionPlan:
    """Without any victim, or whole gang of victims, that can stay."""
    small = len(room.assignments) * len(room.victims) <= _SMALL
    untried = sorted(room.victims, key=lambda pod: rules.cost([pod]))
    while untried:
        victim = untried.pop()
        rest = [pod for pod in room.victims if pod is not victim]
        if len(rules.with_gang_members(rest) or room.victims) > len(rest):
            rest = [pod for pod in rest if pod.group_key != victim.group_key or not pod.group]
            untried = [pod for pod in untried if pod.group_key != victim.group_key or not pod.group]
        if not small and _needed_where_it_is(cluster, room, rest):
            continue
        assignments = _replay(cluster, rest, room.assignments) or (
            _replan(cluster, rest, members, minimum) if small else None
        )
        if assignments:
            room = PreemptionPlan(rest, assignments)
            untried = sorted(rest, key=lambda pod: rules.cost([pod])) if small else untried
    return room


def _needed_where_it_is(cluster: Cluster, room: PreemptionPlan, rest: Sequence[Pod]) -> bool:
    """A cheap first test for a large gang, on the nodes of the spared pods alone."""
    node_of, going = cluster.ledger.node_of, {pod.uid for pod in rest}
    nodes = {node_of[pod.uid] for pod in room.victims if pod.uid not in going}
    assignments = [seat for seat in room.assignments if seat.choice.entry in nodes]
    return _replay(cluster, [pod for pod in rest if node_of[pod.uid] in nodes], assignments) is None


def _replay(cluster: Cluster, victims: Sequence[Pod], planned: Sequence[Assignment]) -> list[Assignment] | None:
    assignments = []
    with cluster.ledger.trial():
        _remove(cluster, victims)
        for earlier in planned:
            if (seat := assume_again(cluster, earlier.pod, earlier.choice)) is None:
                return None
            assignments.append(seat)
    return assignments


def _replan(
    cluster: Cluster, victims: Sequence[Pod], members: Sequence[Pod], minimum: MinMember
) -> list[Assignment] | None:
    with cluster.ledger.trial():
        _remove(cluster, victims)
        assignments = schedule_gang(cluster, members, minimum, {})
    return assignments if isinstance(assignments, list) else None


def _remove(cluster: Cluster, pods: Sequence[Pod]) -> None:
    for pod in pods:
        if pod.uid in cluster.ledger.node_of:
            cluster.ledger.remove(pod.uid)
