"""Plans one pod on a pin node, around what the kubelet decides by itself."""

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import lru_cache

from msgspec import Struct, structs

from numafit.engine.fit.cell_needs import (
    Need,
    device_needs,
    fewest_cells,
    memory_needs,
    short_in_one,
    short_in_total,
    too_many_cells,
)
from numafit.engine.fit.pin.assign import assign_cpus
from numafit.engine.fit.pin.cells import Positions, smallest_sets
from numafit.engine.fit.pin.cpus import Picker, cost_of_a_cpu
from numafit.engine.fit.pin.follow import follow_devices
from numafit.engine.fit.pin.keep import keep_cpus
from numafit.engine.fit.pin.wants import Wants, cpu_count, cpu_needs, wants_of, with_isolated_cpus
from numafit.engine.fit.result import (
    MEMORYLESS_WARNING,
    Fit,
    admit,
    all_charges,
    claimed_positions,
    cpu_weights,
    device_homes,
    guess_warnings,
    held_positions,
    memory_charges,
    split,
    unbound_containers,
    unsure_devices,
)
from numafit.engine.kubelet import Admission
from numafit.engine.nodes.machine import Machine
from numafit.engine.nodes.state import NodeState
from numafit.model.cpuset import CpuSet
from numafit.model.placement import IDLE_SIBLINGS, ContainerPlacement, Mode, Placement
from numafit.model.refusal import Reason, Refusal
from numafit.model.request import Policy, Request
from numafit.model.resources import CPU


class CellPreference(Struct, frozen=True):
    """How the ranking would choose among cells that are otherwise equal."""

    positions: tuple[int, ...] = ()  # best first; cells that it leaves out follow, the tightest first
    spare: tuple[str, ...] = ()  # the device resources whose free units the pod should stay away from


class Held(Struct, frozen=True):
    """What a running pod has."""

    placement: Placement
    positions: Positions  # the cells that it stays in
    cpus: Mapping[str, CpuSet]  # by container


def fit_pin(state: NodeState, request: Request, preference: CellPreference) -> Fit | Refusal:
    machine, alignment = state.machine, request.alignment
    admission = Admission(unbound_containers(request), (), ())
    if machine.settings.static_memory or any(resource in machine.devices for resource, _ in request.total):
        verdict = admit(state, request)
        if isinstance(verdict, Refusal):
            return verdict
        admission = structs.replace(verdict, guessed=unsure_devices(state, request, verdict))
    if alignment.bind is None:
        return _left_to_the_kubelet(machine, request, admission)
    wants = wants_of(request, machine.has_small_caches)
    if alignment.isolated and not wants.isolated:
        return Refusal(
            Reason.ISOLATED_CPUS, "isolated CPUs go only to a whole-number CPU request that equals its limit"
        )
    if admission.guessed:

        def plan(outcome: Admission) -> Fit | Refusal:
            return _Plan(state, request, outcome, CellPreference()).best_fit(wants)

        followed = follow_devices(state, request, admission.guessed, preference.positions, plan)
        if isinstance(followed, Fit) or alignment.strict:
            return followed
    return _Plan(state, request, admission, preference).best_fit(wants)


def fit_again(state: NodeState, request: Request, held: Held) -> Fit | Refusal:
    """For a running pod, which `state` leaves out. What the kubelet gave it stays."""
    machine, given = state.machine, {each.name: each for each in held.placement.containers}
    containers = tuple(
        ContainerPlacement(
            each.name, 0, False, each.mems if each.blocks else (), False, each.init, each.blocks, each.devices
        )
        for each in (given | {own.name: own for own in unbound_containers(request) if own.name not in given}).values()
        if not each.init or each.blocks or each.devices
    )
    memory = tuple(charge for charge in held.placement.charges if charge.resource in machine.memory)
    wants = wants_of(request, machine.has_small_caches)
    # A container's CPUs are isolated wholly or not at all, so it stays with the kind that it has.
    isolated = tuple(each for each in wants.exclusive if held.cpus.get(each.name, 0) & machine.isolated)
    exclusive = tuple(each for each in wants.exclusive if each not in isolated)
    wants = structs.replace(wants, exclusive=exclusive, isolated=wants.isolated + isolated)
    return _Plan(state, request, Admission(containers, memory, ()), CellPreference(), held).best_fit(wants)


def _left_to_the_kubelet(machine: Machine, request: Request, admission: Admission) -> Fit:
    held = held_positions(machine, admission.containers, skip=admission.guessed)
    positions = sorted({*held, *claimed_positions(machine, request)})
    placement = Placement(
        mode=Mode.PIN,
        cells=tuple(machine.ids[position] for position in positions),
        containers=admission.containers,
        charges=all_charges(machine, admission.containers, admission.memory),
        guessed=admission.guessed,
    )
    return Fit(placement, width=max(1, len(positions)))


class _Plan:
    def __init__(
        self,
        state: NodeState,
        request: Request,
        admission: Admission,
        preference: CellPreference,
        held: Held | None = None,
    ) -> None:
        self.held = held
        self.state, self.request, self.admission, self.preference = state, request, admission, preference
        self.machine = machine = state.machine
        homes = device_homes(machine, admission.containers, skip=admission.guessed)
        homes += ((position,) for position in claimed_positions(machine, request))
        managed = {machine.position[cell] for each in admission.containers if not each.init for cell in each.mems}
        self.managed = bool(managed)
        self.weights = dict(Counter(home[0] for home in homes if len(home) == 1)) or dict.fromkeys(managed, 1)
        self.anchors = tuple(sorted(managed.union(self.weights, held.positions if held else ())))
        self.beside = {
            each.name: machine.cpus_in({at for home in device_homes(machine, [each], admission.guessed) for at in home})
            for each in (admission.containers if len(self.weights) > 1 else ())
        }
        for name, cell in request.claimed.users:
            self.beside[name] = self.beside.get(name, 0) | machine.cpus[machine.position[cell]]
        self.other_needs = [] if managed and not request.alignment.strict else memory_needs(state, request)
        for home in {home for home in homes if len(home) > 1}:
            beside = [int(position in home) for position in range(len(machine.ids))]
            self.other_needs.append(Need("cell", 1, beside, kind=" beside its device"))

    def best_fit(self, wants: Wants) -> Fit | Refusal:
        fit = self.fit(wants)
        if wants.smt and not self.request.alignment.smt_required:  # a preference, which yields to alignment
            relaxed = self.fit(structs.replace(wants, smt=None))
            if isinstance(fit, Refusal) or (isinstance(relaxed, Fit) and relaxed.width < fit.width):
                return relaxed
        return fit

    def fit(self, wants: Wants) -> Fit | Refusal:
        state, machine = self.state, self.machine
        spare = (state.pool.bit_count() - 1) // cost_of_a_cpu(machine, wants.smt)
        ways = with_isolated_cpus(wants, 0 if self.held else (state.unassigned & machine.isolated).bit_count())
        possible = [way for way in ways if not way.exclusive or cpu_count(way.exclusive) <= spare]
        limit = self._limit(wants)
        for usable in self._usable_cpus():
            fits = [fit for way in possible if (fit := self._best(way, usable, limit))]
            if fits:
                return min(fits, key=lambda fit: (fit.width, self._preference_for(fit.position)))
        if refusal := self._shortage(wants, limit):
            return refusal
        if cpu_count(wants.exclusive) > spare:
            text = "needs {need}, and only {available} can be spared without emptying the shared pool"
            return Refusal(Reason.SHARED_POOL, text, CPU, cpu_count(wants.exclusive) * 1000, spare * 1000)
        return Refusal(Reason.SMT, "its containers' CPU counts cannot be made of the free cores")

    def _limit(self, wants: Wants) -> int:
        policy = self.request.alignment.policy
        if policy is Policy.RESTRICTED:
            return self.request.claimed.allowed or _cells_when_empty(self.machine, self.request, wants)
        return 1 if policy is Policy.SINGLE_NUMA_NODE else len(self.machine.ids)

    def _usable_cpus(self) -> Iterator[CpuSet]:
        yield self.machine.cpus_with_memory
        if not self.request.alignment.strict and self.machine.cpus_with_memory != sum(self.machine.cpus):
            yield sum(self.machine.cpus)

    def _best(self, wants: Wants, usable: CpuSet, limit: int) -> Fit | None:
        machine = self.machine
        needs = cpu_needs(self.state, wants, usable) + self.other_needs
        if usable != machine.cpus_with_memory:
            needs.append(Need("cell", 1, [int(room > 0) for room in machine.memory["memory"]]))
        if barred := self.state.cells_of(self.request.alignment.apart):
            needs = [
                structs.replace(
                    need,
                    rooms=[0 if id_ in barred else room for id_, room in zip(machine.ids, need.rooms, strict=True)],
                )
                for need in needs
            ]
        sort_key = _CellSetOrder(self.state, wants, self.preference, needs[0])
        for positions in smallest_sets(machine, needs, self.anchors, limit, sort_key):
            giving = [position for position in positions if machine.cpus[position] & usable]
            if self.held:
                assigned = keep_cpus(self.state, wants, giving, self.held.cpus)
            else:
                assigned = assign_cpus(self.state, wants, giving, self.weights, self.beside)
            if assigned is not None:
                return self._placed(wants, positions, giving, assigned)
        return None

    def _preference_for(self, position: int | None) -> int:
        order = self.preference.positions
        return order.index(position) if position in order else len(order)

    def _placed(self, wants: Wants, positions: Positions, giving: list[int], assigned: dict[str, CpuSet]) -> Fit:
        state, machine, admission = self.state, self.machine, self.admission
        with_memory = [position for position in positions if machine.has_memory[position]]
        mems = tuple(machine.ids[position] for position in with_memory) if self.request.alignment.strict else ()
        exclusive = {container.name for container in (*wants.exclusive, *wants.isolated)}
        pool: dict[int, int] = {}
        if wants.pool is not None:
            pool = {position: 0 for position in giving if state.pool & machine.cpus[position]}
            pool |= split(wants.pool, {at: self.weights.get(at, 0) for at in pool}, state.pool_room(), list(pool))
        containers = tuple(
            each
            if each.init
            else structs.replace(
                each,
                cpus=state.pool & machine.cpus_in(pool) if pool else assigned.get(each.name, 0),
                exclusive=each.name in exclusive,
                mems=each.mems or mems,
                follows_pool=bool(pool),
            )
            for each in admission.containers
        )
        if (
            idle := Picker(machine, giving, wants.smt).idle_siblings(sum(assigned[name] for name in exclusive))
            if wants.smt
            else 0
        ):
            containers = (ContainerPlacement(IDLE_SIBLINGS, idle, exclusive=True, init=True), *containers)
        used = cpu_weights(machine, containers)
        remote = not all(machine.has_memory[position] for position in used)
        order = [position for position in machine.nearest[next(iter(used))] if position in with_memory]
        memory = admission.memory if self.managed else memory_charges(state, self.request, self.weights or used, order)
        placement = Placement(
            mode=Mode.PIN,
            cells=tuple(machine.ids[position] for position in positions),
            containers=containers,
            charges=all_charges(machine, containers, memory),
            pool_cells=tuple((machine.ids[position], millicores) for position, millicores in pool.items()),
            guessed=admission.guessed,
            warnings=(MEMORYLESS_WARNING,) * remote + guess_warnings(admission.guessed),
        )
        if admission.guessed:  # it may well end up across cells
            return Fit(placement, None, max(2, len({*positions, *held_positions(machine, containers)})), remote)
        return Fit(placement, positions[0] if len(positions) == 1 else None, len(positions), remote)

    def _shortage(self, wants: Wants, limit: int) -> Refusal | None:
        machine, count = self.machine, len(self.machine.ids)
        *_, usable = self._usable_cpus()
        if not usable:
            return Refusal(Reason.MEMORYLESS_CELL, "no cell has both CPUs and memory, which a strict policy needs")
        needs = cpu_needs(self.state, wants, usable) + self.other_needs
        if len(self.anchors) > limit:
            return too_many_cells(len(self.anchors), limit)
        if limit == 1:
            whose = "of its devices" if self.request.claimed.cells else "that the kubelet picks"
            where = f" in the cell {whose}, which has {{available}}" if self.anchors else ""
            refusal = short_in_one(needs, self.anchors or range(count), where)
        else:
            refusal = short_in_total(needs, count)
            wider = None if refusal else next(smallest_sets(machine, needs, self.anchors, count, len), None)
            if wider and len(wider) > limit:
                refusal = too_many_cells(len(wider), limit)
        if refusal and refusal.resource == CPU and self.state.unassigned & sum(machine.cpus) & ~usable:
            return structs.replace(refusal, template=f"{refusal.template}, not counting cells that have no memory")
        return refusal


class _CellSetOrder:
    """The sort key among sets of cells that are equally few and equally close."""

    def __init__(self, state: NodeState, wants: Wants, preference: CellPreference, cpus: Need) -> None:
        self._state, self._cpus = state, cpus.rooms
        self._wants = wants
        self._shareable = cpu_count(wants.shareable) if state.bound else 0
        self._rank: dict[Positions, int] = {(position,): rank for rank, position in enumerate(preference.positions)}
        self._devices = [state.free_devices(name)[0] for name in preference.spare if name in state.machine.devices]

    def __call__(self, positions: Positions) -> tuple[int, float, int, int, Positions]:
        devices = sum(local[position] for local in self._devices for position in positions) if self._devices else 0
        overlap = self._overlap(positions) if self._shareable else 0
        room = sum(map(self._cpus.__getitem__, positions))
        return devices, overlap, self._rank.get(positions, len(self._rank)), room, positions

    def _overlap(self, positions: Positions) -> float:
        """How much the pod would share with the containers that are bound there already."""
        state = self._state
        free = state.bindable & state.machine.cpus_in(positions)
        if not self._wants.whole_caches:
            return sum(max(0, self._shareable - (free & ~layer).bit_count()) for layer in state.bound)
        # Unbound CPUs are of no use to it in a group that is too small or partly bound.
        cpus = Picker(state.machine, positions, self._wants.smt).pick_caches(free, self._shareable, state.bound) or free
        return sum((cpus & layer).bit_count() for layer in state.bound) / max(1, cpus.bit_count())


@lru_cache(maxsize=4096)
def _cells_when_empty(machine: Machine, request: Request, wants: Wants) -> int:
    empty = NodeState.empty(machine)
    others = memory_needs(empty, request) + device_needs(empty, request)
    return min(
        fewest_cells(cpu_needs(empty, way, machine.cpus_with_memory) + others, len(machine.ids))
        for way in with_isolated_cpus(wants, machine.isolated.bit_count())
    )
