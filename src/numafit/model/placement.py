"""What a pod holds on a node, whether planned, predicted or reported."""

from enum import StrEnum
from typing import TypeAlias

from msgspec import Struct

from numafit.model.cpuset import CpuSet, union
from numafit.model.dra import PlacedClaim

DeviceCells: TypeAlias = tuple[tuple[str, tuple[int, ...]], ...]  # (container, cells) for each device, sorted

# Exclusive CPUs that no container runs on are listed as an init container's, which every release holds and none
# applies. No container can have such a name.
LEAVING = "given up"
IDLE_SIBLINGS = "idle siblings"


class Mode(StrEnum):
    PIN = "pin"  # numafit picks the CPUs and its agent enforces them
    PREDICT = "predict"  # the kubelet picks them


class MemoryBlock(Struct, frozen=True):
    """One allocation of the kubelet's memory manager. It ties its cells together even at 0 bytes."""

    resource: str
    bytes: int
    cells: tuple[int, ...]


class Charge(Struct, frozen=True):
    """An amount that a pod takes from one cell. CPU is in millicores."""

    cell: int
    resource: str
    amount: int


class ContainerPlacement(Struct, frozen=True):
    name: str
    cpus: CpuSet = 0  # 0 is the shared pool
    exclusive: bool = False
    mems: tuple[int, ...] = ()  # empty is any memory
    follows_pool: bool = False  # a `cell` binding: `cpus` moves with the shared pool's part of `Placement.pool_cells`
    init: bool = False  # a plain init container, listed only for what the kubelet holds for it
    blocks: tuple[MemoryBlock, ...] = ()
    devices: tuple[tuple[str, str], ...] = ()  # (resource, id)


class Terms(Struct, frozen=True, omit_defaults=True):
    """Those of the pod's wishes that last while it runs, and that its node can keep."""

    lends: bool = False
    borrows: bool = False
    quiet: bool = False
    apart: str = ""


NO_TERMS = Terms()


class Placement(Struct, frozen=True):
    mode: Mode | None = None  # None on a node that has no report
    cells: tuple[int, ...] = ()
    containers: tuple[ContainerPlacement, ...] = ()
    charges: tuple[Charge, ...] = ()  # exclusive CPUs, memory, hugepages and devices
    pool_cells: tuple[tuple[int, int], ...] = ()  # a `cell` binding: (cell, millicores asked of its shared pool)
    guessed: tuple[str, ...] = ()  # device resources whose cells the kubelet picks at random
    warnings: tuple[str, ...] = ()
    foreign: bool = False  # ACK's or Koordinator's: it counts as held, and their agent enforces it
    # One plan for each way in which the kubelet may give it devices. The fields above then cover them all.
    alternatives: tuple["Placement", ...] = ()
    device_cells: DeviceCells = ()  # of an alternative: the devices that it is planned for
    claims: tuple[PlacedClaim, ...] = ()  # of a pod that this process placed; the annotation does not repeat them
    terms: Terms = NO_TERMS
    revision: int = 0  # how often it was changed while the pod ran
    leaving: tuple[Charge, ...] = ()  # memory in the cells that it has left, until its pages have followed
    unmet: str = ""  # why the pod's wishes have not held since it was resized
    home: tuple[int, ...] = ()  # with `unmet`: the cells in which they last held

    @property
    def unsettled(self) -> bool:
        """Whether it still holds what an earlier revision had."""
        return bool(self.revision) and (bool(self.leaving) or any(each.name == LEAVING for each in self.containers))

    @property
    def lent_cpus(self) -> CpuSet:
        lends = self.terms.lends and not self.alternatives
        return union(each.cpus for each in self.containers if each.exclusive and not each.init) if lends else 0

    @property
    def idle_siblings(self) -> CpuSet:
        return union(each.cpus for each in self.containers if each.name == IDLE_SIBLINGS)

    @property
    def ways(self) -> tuple["Placement", ...]:
        """Each way in which the pod may run."""
        return self.alternatives or (self,)

    @property
    def exclusive_cpus(self) -> CpuSet:
        cpus = 0
        for container in self.containers:
            if container.exclusive:
                cpus |= container.cpus
        return cpus
