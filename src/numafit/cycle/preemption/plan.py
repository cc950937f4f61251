"""Plans the evictions that make room for a pod or a whole gang. It leaves the ledger as it was."""

from collections.abc import Sequence

from msgspec import Struct

from numafit.cycle.cache.cluster import Cluster
from numafit.cycle.gangs.min_member import Quorum
from numafit.cycle.placement.pod import Seat, difficulty, likeness, obstacle, reseat, seat_gang, take
from numafit.cycle.preemption.node_victims import cheapest_eviction
from numafit.cycle.preemption.policy import Victims
from numafit.engine.search.search import Search
from numafit.model.pod import Pod

_SMALL = 400  # members times victims, up to which a victim is also spared if the gang fits some other way


class Room(Struct, frozen=True):
    victims: list[Pod]
    seats: list[Seat]  # in an order in which they fit once the victims have gone


def make_room(cluster: Cluster, members: Sequence[Pod], quorum: Quorum, rules: Victims) -> Room | None:
    largest_first = sorted(members, key=difficulty, reverse=True)
    orders = [members] if len({pod.request for pod in members}) == 1 else [largest_first, largest_first[::-1]]
    plans = filter(None, (_evict_greedily(cluster, order, quorum, rules) for order in orders))
    rooms = [_sparing(cluster, members, quorum, rules, room) for room in plans]
    return min(rooms, key=lambda room: rules.cost(room.victims), default=None)


def _evict_greedily(cluster: Cluster, members: Sequence[Pod], quorum: Quorum, rules: Victims) -> Room | None:
    ledger, room, hopeless = cluster.ledger, Room([], []), set()

    def seat(pod: Pod) -> bool:
        if likeness(pod) in hopeless or obstacle(cluster, pod):
            return False
        choice = Search(ledger, cluster.config, pod).best()
        with ledger.trial() as trial:
            if choice is None and (eviction := cheapest_eviction(cluster, pod, rules, room.victims)):
                _remove(cluster, eviction.victims)
                choice = Search(ledger, cluster.config, pod).best()  # an evicted gang also frees other nodes
                room.victims[:] = eviction.victims if choice else room.victims
            if choice is None:
                hopeless.add(likeness(pod))
                return False
            trial.keep()
        room.seats.append(take(cluster, pod, choice))
        return True

    with ledger.trial():
        if not quorum.gather(members, seat):
            return None
    # Early members were planned beside later victims, and a kubelet will choose otherwise once those are gone.
    seats = _replay(cluster, room.victims, room.seats)
    return None if seats is None else Room(room.victims, seats)


def _sparing(cluster: Cluster, members: Sequence[Pod], quorum: Quorum, rules: Victims, room: Room) -> Room:
    """Without any victim, or whole gang of victims, that can stay."""
    small = len(room.seats) * len(room.victims) <= _SMALL
    untried = sorted(room.victims, key=lambda pod: rules.cost([pod]))
    while untried:
        victim = untried.pop()
        rest = [pod for pod in room.victims if pod is not victim]
        if len(rules.closure(rest) or room.victims) > len(rest):
            rest = [pod for pod in rest if pod.group_key != victim.group_key or not pod.group]
            untried = [pod for pod in untried if pod.group_key != victim.group_key or not pod.group]
        if not small and _needed_where_it_is(cluster, room, rest):
            continue
        seats = _replay(cluster, rest, room.seats) or (_replan(cluster, rest, members, quorum) if small else None)
        if seats:
            room = Room(rest, seats)
            untried = sorted(rest, key=lambda pod: rules.cost([pod])) if small else untried
    return room


def _needed_where_it_is(cluster: Cluster, room: Room, rest: Sequence[Pod]) -> bool:
    """A cheap first test for a large gang, on the nodes of the spared pods alone."""
    homes, going = cluster.ledger.homes, {pod.uid for pod in rest}
    nodes = {homes[pod.uid] for pod in room.victims if pod.uid not in going}
    seats = [seat for seat in room.seats if seat.choice.entry in nodes]
    return _replay(cluster, [pod for pod in rest if homes[pod.uid] in nodes], seats) is None


def _replay(cluster: Cluster, victims: Sequence[Pod], planned: Sequence[Seat]) -> list[Seat] | None:
    seats = []
    with cluster.ledger.trial():
        _remove(cluster, victims)
        for earlier in planned:
            if (seat := reseat(cluster, earlier.pod, earlier.choice)) is None:
                return None
            seats.append(seat)
    return seats


def _replan(cluster: Cluster, victims: Sequence[Pod], members: Sequence[Pod], quorum: Quorum) -> list[Seat] | None:
    with cluster.ledger.trial():
        _remove(cluster, victims)
        seats = seat_gang(cluster, members, quorum, {})
    return seats if isinstance(seats, list) else None


def _remove(cluster: Cluster, pods: Sequence[Pod]) -> None:
    for pod in pods:
        if pod.uid in cluster.ledger.homes:
            cluster.ledger.remove(pod.uid)
