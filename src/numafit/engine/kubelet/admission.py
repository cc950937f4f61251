"""One pass of the kubelet over a pod's containers: devices, then CPUs, then memory. It never backtracks."""

from collections.abc import Sequence
from itertools import islice

from msgspec import Struct, structs

from numafit.engine.kubelet.books import MemoryBooks
from numafit.engine.kubelet.cpus import CpuManager
from numafit.engine.kubelet.demand import Ask, Demand
from numafit.engine.kubelet.devices import DevicePool
from numafit.engine.kubelet.hints import Hint, Hints
from numafit.engine.kubelet.memory import choose_memory_cells, memory_hints
from numafit.engine.kubelet.merge import TopologyManager
from numafit.engine.kubelet.refusals import misaligned, no_memory, rejected
from numafit.engine.kubelet.search import CellMask
from numafit.model.cpuset import CpuSet, ids_of
from numafit.model.placement import Charge, ContainerPlacement, MemoryBlock
from numafit.model.refusal import Reason, Refusal
from numafit.model.request import Policy, Role

_NO_HINT = Hint(0, False)


class Admission(Struct, frozen=True):
    containers: tuple[ContainerPlacement, ...]  # plain init containers only if they hold something
    memory: tuple[Charge, ...]  # what the memory manager took from each cell
    guessed: tuple[str, ...]  # device resources whose cells the kubelet picks at random


class NodeManagers(Struct, frozen=True):
    policy: Policy
    pod_scope: bool
    topology: TopologyManager
    cpus: CpuManager
    devices: dict[str, DevicePool]


class AdmissionAttempt:
    """The managers' state while one pod is admitted.

    At each arbitrary choice of devices it takes the way that `script` numbers, or the first when that has run out, and
    notes in `forks` whether there is a further one. Without `every_choice`, only those count that decide a hint.
    """

    def __init__(
        self,
        machine: NodeManagers,
        free_cpus: CpuSet,
        books: MemoryBooks,
        taken_devices: frozenset[tuple[str, str]],
        script: Sequence[int],
        every_choice: bool = False,
    ) -> None:
        self.machine = machine
        self.free_cpus = free_cpus
        self.books = self.books_before = books
        self.taken_devices = taken_devices
        self.script = script
        self.every_choice = every_choice
        self.forks: list[bool] = []
        self.reusable_cpus = 0
        self.reusable_memory: dict[tuple[CellMask, str], int] = {}
        self.reusable_devices: dict[str, list[str]] = {}
        self.candidates: list[tuple[str, str]] = []  # of the arbitrary choices between cells
        self.placed: list[ContainerPlacement] = []

    def run(self, demand: Demand) -> Admission | Refusal:
        pod_hint = self.align(demand.pod) if self.machine.pod_scope else None
        for index, ask in enumerate(demand.containers):
            hint = pod_hint or self.align(ask)
            if isinstance(hint, Refusal):
                return hint
            if refusal := self.place(ask, hint, () if pod_hint else demand.containers[index + 1 :]):
                return refusal
        return self.admission()

    def align(self, ask: Ask) -> Hint | Refusal:
        machine = self.machine
        if machine.policy is Policy.NONE:
            return _NO_HINT
        resources: list[Hints] = []
        if ask.cpus:
            resources.append(machine.cpus.hints(ask.cpus, self.free_cpus, self.reusable_cpus))
        if ask.memory:
            memory = memory_hints(self.books, ask.memory, self.reusable_memory)
            if memory.exist():  # if not, the pod passes here and fails when its memory is allocated
                resources.append(memory)
        for resource, count in ask.devices:
            if pool := machine.devices.get(resource):
                hints = pool.hints(count, pool.free(self.taken_devices), self.reusable_devices.get(resource, ()))
                if hints:
                    resources.append(hints)
        return machine.topology.merge(resources) or misaligned(resources, machine.policy is Policy.SINGLE_NUMA_NODE)

    def place(self, ask: Ask, hint: Hint, later: Sequence[Ask]) -> Refusal | None:
        """`later` are the containers whose hints are still to be made."""
        devices: tuple[tuple[str, str], ...] = ()
        for resource, count in ask.devices:
            if pool := self.machine.devices.get(resource):
                matters = self.every_choice or any(name == resource for other in later for name, _ in other.devices)
                ids = self._take_devices(pool, count, ask.role, hint.cells, matters)
                if isinstance(ids, Refusal):
                    return ids
                devices += tuple([(resource, id_) for id_ in ids])
        taken = self.take(ask, hint)
        if isinstance(taken, Refusal):
            return taken
        cpus, blocks = taken
        init = ask.role is Role.INIT
        if cpus or blocks or devices or not init:
            mems = blocks[0].cells if blocks else ()
            self.placed.append(ContainerPlacement(ask.name, cpus, cpus != 0, mems, False, init, blocks, devices))
        return None

    def take(self, ask: Ask, hint: Hint) -> tuple[CpuSet, tuple[MemoryBlock, ...]] | Refusal:
        """Its CPUs and memory."""
        cpus = self._take_cpus(ask, hint.cells) if ask.cpus else 0
        if isinstance(cpus, Refusal):
            return cpus
        blocks = self._take_memory(ask, hint) if ask.memory else ()
        return blocks if isinstance(blocks, Refusal) else (cpus, blocks)

    def admission(self) -> Admission:
        guessed = {key[0] for key in self.candidates if key not in self.taken_devices}
        return Admission(tuple(self.placed), self.books.taken_since(self.books_before), tuple(sorted(guessed)))

    def _take_devices(
        self, pool: DevicePool, count: int, role: Role, cells: CellMask, matters: bool
    ) -> list[str] | Refusal:
        resource = pool.resource
        reusable, free = self.reusable_devices.get(resource, []), pool.free(self.taken_devices)
        if len(reusable) + len(free) < count:
            why = "needs {need}; {available} are free"
            return rejected(Reason.KUBELET_ALLOCATION, why, resource, count, len(reusable) + len(free))
        ids: list[str] = []
        for tier in (reusable, *pool.tiers(free, cells)):
            missing = count - len(ids)
            if len(tier) <= missing:
                ids += tier
            elif missing:
                if pool.scattered(tier, cells):
                    self.candidates += [(resource, id_) for id_ in tier]
                ids += self._choose(pool, tier, missing) if matters else tier[:missing]
        self.taken_devices |= {(resource, id_) for id_ in ids}
        unused = [id_ for id_ in reusable if id_ not in ids]
        self.reusable_devices[resource] = sorted(unused + ids, key=pool.order) if role is Role.INIT else unused
        return ids

    def _choose(self, pool: DevicePool, ids: Sequence[str], count: int) -> list[str]:
        way = self.script[len(self.forks)] if len(self.forks) < len(self.script) else 0
        chosen, *further = islice(pool.choices(ids, count), way, way + 2)
        self.forks.append(bool(further))
        return chosen

    def _take_cpus(self, ask: Ask, cells: CellMask) -> CpuSet | Refusal:
        cpus = self.machine.cpus.allocate(ask.cpus, self.free_cpus, self.reusable_cpus, cells)
        if not isinstance(cpus, Refusal):
            self.free_cpus &= ~cpus
            self.reusable_cpus = self.reusable_cpus | cpus if ask.role is Role.INIT else self.reusable_cpus & ~cpus
        return cpus

    def _take_memory(self, ask: Ask, hint: Hint) -> tuple[MemoryBlock, ...] | Refusal:
        cells = choose_memory_cells(self.books, ask.memory, self.reusable_memory, hint)
        if not cells:
            return no_memory(self.books, ask.memory, self.machine.policy is Policy.SINGLE_NUMA_NODE)
        ids = tuple([self.books.capacity.cell_ids[cell] for cell in ids_of(cells)])
        blocks = []
        for resource, size in ask.memory:
            reusable = self.reusable_memory.get((cells, resource), 0)
            self.books = self.books.charged(resource, max(0, size - reusable), cells)
            blocks.append(MemoryBlock(resource, size, ids))
            if reusable:
                self._shrink_init_blocks(blocks[-1])
            if ask.role is Role.INIT:
                self.reusable_memory[cells, resource] = max(reusable, size)
            elif reusable:
                self.reusable_memory[cells, resource] = max(0, reusable - size)
        return tuple(blocks)

    def _shrink_init_blocks(self, new: MemoryBlock) -> None:
        """Reused bytes move from the init containers' blocks to the new one."""
        missing = new.bytes
        for index, container in enumerate(self.placed):
            if container.init:
                blocks = []
                for block in container.blocks:
                    moved = (
                        min(missing, block.bytes) if (block.resource, block.cells) == (new.resource, new.cells) else 0
                    )
                    missing -= moved
                    blocks.append(structs.replace(block, bytes=block.bytes - moved))
                self.placed[index] = structs.replace(container, blocks=tuple(blocks))
