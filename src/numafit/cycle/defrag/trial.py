"""Tries a set of moves: the moved pods leave, the waiting ones are placed, and then the moved ones."""

from collections.abc import Iterable, Mapping, Sequence

from msgspec import Struct, structs

from numafit.cycle.cache.cluster import Cluster
from numafit.cycle.gangs.admission import Gang
from numafit.cycle.placement.gang import place_gang
from numafit.cycle.placement.state import Assignment, CycleState, assume, fit_at
from numafit.engine.nodes.ledger import Ledger
from numafit.engine.search.search import Choice
from numafit.model.moves import MovePlan, MovePolicy, Place, PodMove
from numafit.model.owners import move_policy, successor
from numafit.model.placement import Placement
from numafit.model.pod import Phase, Pod
from numafit.model.resources import CPU, MEMORY


class Mover(Struct, frozen=True):
    pod: Pod  # as it runs
    again: Pod  # what needs a place: its replacement, or itself under another UID
    how: MovePolicy
    source: Place
    held: Placement | None = None  # of one that is repinned
    anchored: bool = False  # it holds what no running container can give up: devices, hugepages or managed memory

    @classmethod
    def of(cls, ledger: Ledger, pod: Pod) -> "Mover":
        entry = ledger.node_of[pod.uid]
        held = entry.holdings.get(pod.uid, Placement())
        source = Place(entry.name, held.cells)
        if move_policy(pod) is not MovePolicy.REPIN:
            return cls(pod, stand_in(pod, pod.uid), MovePolicy.EVICT, source)
        again = structs.replace(pod, uid=f"{pod.uid} again", node="", placement=None, phase=Phase.PENDING)
        fixed = any(charge.resource not in (CPU, MEMORY) for charge in held.charges)
        fixed |= any(each.blocks or each.devices for each in held.containers)
        return cls(pod, again, MovePolicy.REPIN, source, held, fixed)

    def accepts(self, choice: Choice) -> bool:
        if self.how is MovePolicy.EVICT:
            return place_of(choice) != self.source
        if self.anchored:
            return place_of(choice) == self.source and not choice.fit.placement.alternatives
        return choice.entry.name == self.source.node


class Trial(Struct, frozen=True):
    waiting: list[Assignment] | None  # None if they find no place
    moved: list[tuple[Mover, Assignment | None]]
    repins_follow: bool = True  # they can be made one by one, each into room that is free by then

    @property
    def works(self) -> bool:
        return self.waiting is not None and all(placed for _, placed in self.moved) and self.repins_follow

    @property
    def assignments(self) -> list[Assignment]:
        return [*(self.waiting or ()), *(placed for _, placed in self.moved if placed)]

    @property
    def plan(self) -> MovePlan:
        moves = (
            PodMove(it.pod.namespace, it.pod.name, it.how, it.source, place_of(to.choice), it.pod.uid, it.pod.owner)
            for it, to in self.moved
            if to
        )
        return MovePlan(tuple(moves), {each.pod.uid: place_of(each.choice) for each in self.waiting or ()})


def stand_in(pod: Pod, uid: str) -> Pod:
    """For the replacement of the pod with that UID. Its claims must not bear the names of those still in use."""
    return structs.replace(successor(pod), uid=f"{uid} again", name=f"{uid} again")


def place_of(choice: Choice) -> Place:
    return Place(choice.entry.name, choice.fit.placement.cells)


def try_moves(cluster: Cluster, gang: Gang | None, movers: Sequence[Mover], places: Mapping[str, Place]) -> Trial:
    """It leaves the result in the ledger. `places` are tried first; they go by the UIDs of members and moved pods."""
    ledger = cluster.ledger
    ledger.devices.expect_release()
    for each in movers:
        if each.pod.uid in ledger.node_of:
            ledger.remove(each.pod.uid)
    for entry in filter(None, map(ledger.entries.get, dict.fromkeys(each.node for each in places.values()))):
        for uid in entry.confirmed - entry.pods.keys():  # deleted, so it is only a matter of time
            ledger.mark_ended(entry.name, uid)
    wanted = {uid: (place.node, place.cells) for uid, place in places.items()}
    waiting = place_gang(CycleState(cluster, gang), wanted, only_once=True) if gang else []
    moved = [(each, _place(cluster, each, places.get(each.pod.uid))) for each in movers]
    trial = Trial(waiting if isinstance(waiting, list) else None, moved)
    if trial.works and sum(each.how is MovePolicy.REPIN for each in movers) > 1:
        return structs.replace(trial, repins_follow=_one_by_one(ledger, trial))
    return trial


def is_free(ledger: Ledger, uid: str, placement: Placement) -> bool:
    """Whether a running pod could take this placement on its node now."""
    entry = ledger.node_of[uid]
    with ledger.overlay():
        ledger.remove(uid)
        if (state := entry.state) is None:
            return False
    bound = (each.cpus for each in placement.containers if not (each.exclusive or each.follows_pool))
    if placement.exclusive_cpus & ~state.unassigned or any(cpus & state.exclusive for cpus in bound):
        return False
    memory = (each for each in placement.charges if each.resource in state.machine.memory)
    return all(each.amount <= state.free_memory(each.resource)[state.machine.position[each.cell]] for each in memory)


def _place(cluster: Cluster, mover: Mover, wanted: Place | None) -> Assignment | None:
    state, pod = CycleState(cluster, Gang([mover.again])), mover.again
    if mover.how is MovePolicy.REPIN:
        choice = fit_at(state.filters(pod), mover.source.node, (wanted or mover.source).cells)
        return assume(cluster, pod, choice) if choice and mover.accepts(choice) else None
    with cluster.ledger.overlay() as overlay:
        placed = place_gang(state, {pod.uid: (wanted.node, wanted.cells)} if wanted else {})
        if isinstance(placed, list) and mover.accepts(placed[0].choice):
            overlay.keep()
            return placed[0]
    return None


def _one_by_one(ledger: Ledger, trial: Trial) -> bool:
    """Two pods cannot swap, since for a moment a CPU would have both as its owners."""
    left = [(it, to.choice.fit.placement) for it, to in trial.moved if to and it.how is MovePolicy.REPIN]

    def put(movers: Iterable[tuple[Mover, Placement | None]]) -> None:
        for mover, placement in movers:
            ledger.place(mover.again, mover.source.node, placement)

    with ledger.overlay():
        for each in trial.assignments:
            ledger.remove(each.pod.uid)
        put((mover, mover.held) for mover, _ in left)
        while ready := next((each for each in left if is_free(ledger, each[0].again.uid, each[1])), None):
            left.remove(ready)
            ledger.remove(ready[0].again.uid)
            put([ready])
    return not left
