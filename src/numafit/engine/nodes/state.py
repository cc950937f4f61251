"""What is taken on one machine. Nodes in equal states share their fits."""

from collections.abc import Iterable, Sequence
from typing import Self

from msgspec import Struct, structs

from numafit.engine.kubelet import MemoryBooks
from numafit.engine.nodes.machine import Machine
from numafit.model.cpuset import CpuSet
from numafit.model.lending import borrowable
from numafit.model.placement import NO_TERMS, Charge, Placement
from numafit.model.refusal import Refusal
from numafit.model.report import Feature

_PerCell = tuple[int, ...]


class NodeState(Struct, frozen=True, cache_hash=True):
    machine: Machine
    books: MemoryBooks
    memory: tuple[_PerCell, ...]  # what is not charged, for each resource of `machine.memory`; below 0 if overdrawn
    unplanned: tuple[Charge, ...] = ()
    exclusive: CpuSet = 0
    bound: tuple[CpuSet, ...] = ()  # bound[n]: the CPUs that more than n shareable containers are bound to
    pool_load: tuple[tuple[int, int], ...] = ()  # (position, millicores) for the cells that have `cell` pods
    devices: frozenset[tuple[str, str]] = frozenset()
    guessed: frozenset[str] = frozenset()  # device resources of which we do not know which units are taken
    no_binding: Refusal | None = None  # why nothing would enforce or confirm a binding
    unsure: frozenset[tuple[str, str]] = frozenset()  # those of `devices` that only stand for the unknown units
    undecided: bool = False  # some pod holds all of its alternatives
    follows: bool = True  # its agent applies a placement's alternatives
    lacks: frozenset[Feature] = frozenset()  # what its agent cannot do, of all that a node in its mode could
    spare_cpu: int | None = None  # as its agent measures it
    lent: CpuSet = 0
    borrowers: int = 0
    apart: frozenset[tuple[str, int]] = frozenset()  # each name that pods keep apart by, with a cell that one is in

    @classmethod
    def empty(cls, machine: Machine) -> Self:
        return cls(machine, machine.kubelet.empty_books, tuple(machine.memory.values()))

    def holding(self, placement: Placement) -> "NodeState":
        return self.holding_all((placement,))

    def holding_all(self, placements: Sequence[Placement]) -> "NodeState":
        books = self.books
        for placement in placements if self.machine.settings.static_memory else ():
            books = books.hold(placement.containers)
        return self._adding(placements, books) if placements else self

    def holding_only(self, placements: Iterable[Placement], books: MemoryBooks) -> "NodeState":
        """The state rebuilt from its holders. Subtracting one would be wrong where two overlap."""
        empty = structs.replace(
            self.empty(self.machine),
            unplanned=self.unplanned,
            no_binding=self.no_binding,
            follows=self.follows,
            lacks=self.lacks,
            spare_cpu=self.spare_cpu,
        )
        return empty._adding(placements, books)

    def free_memory(self, resource: str, *, strict: bool = False) -> _PerCell:
        """A strict fit also leaves room for what the agent measured beyond the charges."""
        free = self.memory[self.machine.memory_kinds[resource]]
        if not (strict and self.unplanned):
            return free
        used = {charge.cell: charge.amount for charge in self.unplanned if charge.resource == resource}
        return tuple(room - used.get(id_, 0) for id_, room in zip(self.machine.ids, free, strict=True))

    @property
    def pool(self) -> CpuSet:
        return self.machine.pool & ~self.exclusive

    @property
    def borrowable(self) -> CpuSet:
        """The kernel balances no load over isolated CPUs, so those are not lent."""
        lent = 0 if Feature.LEND in self.lacks else self.lent & ~self.machine.isolated
        return borrowable(self.pool, self.exclusive, lent, self.machine.topology.cores)

    def cells_of(self, apart: str) -> set[int]:
        return {cell for name, cell in self.apart if name == apart}

    @property
    def bindable(self) -> CpuSet:
        """What a shareable container may be bound to."""
        return self.pool & ~self.machine.reserved

    @property
    def unassigned(self) -> CpuSet:
        """What may become exclusive, isolated CPUs included."""
        taken = self.exclusive | self.machine.reserved | (self.bound[0] if self.bound else 0)
        return (self.machine.pool | self.machine.isolated) & ~taken

    def pool_room(self) -> list[int]:
        """Millicores of each cell's part of the shared pool that its `cell` pods have not asked for."""
        pool = self.pool
        room = [(pool & cpus).bit_count() * 1000 for cpus in self.machine.cpus]
        for position, load in self.pool_load:
            room[position] -= load
        return room

    def exclusive_room(self) -> list[int]:
        """How many CPUs each cell can give up from the shared pool and still serve its `cell` pods."""
        free = self.unassigned & ~self.machine.isolated
        room = [(free & cpus).bit_count() for cpus in self.machine.cpus]
        for position, load in self.pool_load:
            spare = (self.pool & self.machine.cpus[position]).bit_count() - max(1, -(-load // 1000))
            room[position] = max(0, min(room[position], spare))
        return room

    def free_devices(self, resource: str) -> tuple[list[int], int]:
        """The free units that are local to each cell, and those with no affinity."""
        machine = self.machine
        local, anywhere = [0] * len(machine.ids), 0
        for device in machine.devices.get(resource, ()):
            if device.healthy and (key := (resource, device.id)) not in self.devices:
                anywhere += not machine.device_homes[key]
                for position in machine.device_homes[key]:
                    local[position] += 1
        return local, anywhere

    def _adding(self, placements: Iterable[Placement], books: MemoryBooks) -> "NodeState":
        machine = self.machine
        exclusive, bound, devices, guessed = self.exclusive, self.bound, self.devices, self.guessed
        unsure, undecided = self.unsure, self.undecided
        lent, borrowers, apart = self.lent, self.borrowers, self.apart
        memory, load = [list(cells) for cells in self.memory], dict(self.pool_load)
        for placement in placements:
            for container in placement.containers:
                if container.exclusive:
                    exclusive |= container.cpus
                elif container.cpus and not container.follows_pool:
                    bound = bind_once_more(bound, container.cpus)
                if container.devices:
                    if unsure or placement.guessed:
                        stand_ins = {unit for unit in container.devices if unit[0] in placement.guessed}
                        unsure = (unsure | (stand_ins - devices)) - (set(container.devices) - stand_ins)
                    devices = devices.union(container.devices)
            for charge in placement.charges + placement.leaving:
                if charge.resource in machine.memory_kinds and charge.cell in machine.position:
                    memory[machine.memory_kinds[charge.resource]][machine.position[charge.cell]] -= charge.amount
            for cell, millicores in placement.pool_cells:
                if (position := machine.position.get(cell)) is not None:
                    load[position] = load.get(position, 0) + millicores
            if placement.guessed:
                guessed = guessed.union(placement.guessed)
            if placement.alternatives:
                undecided = True
            if (terms := placement.terms) != NO_TERMS:
                lent, borrowers = lent | placement.lent_cpus, borrowers + terms.borrows
                apart = apart.union((terms.apart, cell) for cell in placement.cells if terms.apart)
        return NodeState(
            machine,
            books,
            tuple(map(tuple, memory)),
            self.unplanned,
            exclusive,
            bound,
            tuple(sorted(load.items())),
            devices,
            guessed,
            self.no_binding,
            unsure,
            undecided,
            self.follows,
            self.lacks,
            self.spare_cpu,
            lent,
            borrowers,
            apart,
        )


def bind_once_more(bound: tuple[CpuSet, ...], cpus: CpuSet) -> tuple[CpuSet, ...]:
    layers = []
    for layer in bound:
        layers.append(layer | cpus)
        cpus &= layer
    return (*layers, cpus) if cpus else tuple(layers)
