"""Which CPUs, once the cells are chosen: fewest L3 groups, whole cores, then the tightest fit."""

from collections.abc import Collection, Iterable, Sequence
from itertools import accumulate

from numafit.engine.fit.cell_cover import fewest_by_one
from numafit.engine.nodes.machine import Machine
from numafit.model.cpuset import CpuSet, lowest, lowest_id
from numafit.model.request import Smt


def capacity(cores: Iterable[CpuSet], free: CpuSet, smt: Smt | None) -> int:
    """How many of the free CPUs a container can use."""
    if smt is Smt.FULL:
        return whole_cores(cores, free).bit_count()
    if smt is Smt.SPREAD:
        return sum(1 for core in cores if core & free)
    if smt is Smt.ISOLATE:
        return sum(1 for core in cores if core & free == core)
    return free.bit_count()


def cost_of_a_cpu(machine: Machine, smt: Smt | None) -> int:
    """The most that the shared pool loses to each exclusive CPU."""
    return machine.threads_per_core if smt is Smt.ISOLATE else 1


def whole_cores(cores: Iterable[CpuSet], free: CpuSet) -> CpuSet:
    return sum(core for core in cores if core & free == core)


class Picker:
    """Picks within some cells of a machine. Each method returns no CPUs if it cannot give them all."""

    def __init__(self, machine: Machine, positions: Sequence[int], smt: Smt | None) -> None:
        self._isolates = smt is Smt.ISOLATE  # which is one thread a core, of what `open` leaves
        self._machine, self._smt = machine, Smt.SPREAD if self._isolates else smt
        self.packs_cores = self._smt is not Smt.SPREAD
        self.cost = cost_of_a_cpu(machine, smt)
        self._threads = machine.threads_per_core
        self._cores = [core for position in positions for core in machine.cores[position]]
        self._groups = [group for position in positions for group in machine.caches[position]]

    def open(self, free: CpuSet) -> CpuSet:
        """The free CPUs that an exclusive container can be given."""
        return sum(core & -core for core in self._cores if core & free == core) if self._isolates else free

    def idle_siblings(self, taken: CpuSet) -> CpuSet:
        return sum(core for core in self._cores if core & taken) & ~taken if self._isolates else 0

    def capacity(self, free: CpuSet) -> int:
        return capacity(self._cores, free, self._smt)

    def without(self, free: CpuSet, taken: CpuSet) -> CpuSet:
        """What is left to the same pod: one thread a core also rules out the siblings of what it has."""
        if self._smt is Smt.SPREAD:
            taken = sum(core for core in self._cores if core & taken)
        return free & ~taken

    def pick(self, free: CpuSet, count: int) -> CpuSet:
        groups = [group & free for group in self._groups if group & free]
        if len(groups) > 1 and (picked := self._take(self._best_groups(groups, count), count)):
            return picked
        return self._take(groups, count)

    def fewest_groups(self, free: CpuSet, count: int) -> CpuSet:
        """All that is free of the L3 groups which `pick` would use."""
        return sum(self._best_groups([group & free for group in self._groups if group & free], count))

    def groups_touched(self, cpus: CpuSet) -> int:
        return sum(1 for group in self._groups if group & cpus)

    def untidiness(self, containers: Collection[CpuSet]) -> tuple[int, int]:
        """The L3 groups of each container added up, then those of all together."""
        return sum(map(self.groups_touched, containers)), self.groups_touched(sum(containers))

    def pick_most(self, free: CpuSet, count: int) -> CpuSet:
        """As many as possible, up to `count`."""
        sizes = range(min(count, self.capacity(free)), 0, -1)
        return next((picked for size in sizes if (picked := self.pick(free, size))), 0)

    def pick_least_bound(self, free: CpuSet, count: int, bound: Sequence[CpuSet]) -> CpuSet:
        taken = 0
        for busier in (*bound, 0):
            taken |= self.pick_most(self.without(free & ~busier, taken), count - taken.bit_count())
        return taken if taken.bit_count() == count else self.pick(free, count)

    def pick_caches(self, free: CpuSet, count: int, bound: Sequence[CpuSet]) -> CpuSet:
        """The fewest whole L3 groups that cover `count`, least bound first."""
        groups = [part for group in self._groups if (part := self.pick_most(group & free, group.bit_count()))]
        groups.sort(key=lambda group: sum((group & layer).bit_count() for layer in bound) / group.bit_count())
        return sum(groups[index] for index in _first_cover([group.bit_count() for group in groups], count))

    def _best_groups(self, groups: list[CpuSet], count: int) -> list[CpuSet]:
        """Largest first, so that only the last is left partly free."""
        chosen = _tightest_cover([self.capacity(group) for group in groups], count)
        if self._smt is not Smt.FULL and self._threads > 1:
            tidy = _tightest_cover([self._tidy_capacity(group, count) for group in groups], count)
            chosen = tidy if len(tidy) == len(chosen) else chosen
        return sorted((groups[index] for index in chosen), key=int.bit_count, reverse=True)

    def _tidy_capacity(self, free: CpuSet, count: int) -> int:
        """The capacity without sharing a core with another pod, but for an odd remainder."""
        whole = whole_cores(self._cores, free)
        if self._smt is Smt.SPREAD:
            return self.capacity(whole)
        return whole.bit_count() + min((free & ~whole).bit_count(), count % self._threads)

    def _take(self, groups: Sequence[CpuSet], count: int) -> CpuSet:
        machine = self._machine
        cores = [(core, core & group) for group in groups for core in machine.cores[machine.cell_at[lowest_id(group)]]]
        whole = [core for core, free in cores if free == core]
        whole.sort(key=int.bit_count, reverse=True)
        if self._smt is Smt.FULL:
            return _exact_cores(whole, count)
        parts = [free for core, free in cores if 0 != free != core]
        if self._smt is Smt.SPREAD:
            threads = [core & -core for core in (*whole, *parts)]
            return sum(threads[:count]) if len(threads) >= count else 0
        taken = 0
        for core in whole:
            if core.bit_count() <= count:
                taken, count = taken | core, count - core.bit_count()
        # The rest comes from cores that are already split, before another is.
        parts.sort(key=lambda part: (part.bit_count() < count, abs(part.bit_count() - count)))
        for part in (*parts, *whole):
            if not count:
                break
            more = lowest(part & ~taken, count)
            taken, count = taken | more, count - more.bit_count()
        return 0 if count else taken


def _exact_cores(cores: Sequence[CpuSet], count: int) -> CpuSet:
    """Whole cores with exactly `count` threads, earlier ones first. Cores may differ in size."""
    # Bit n of reachable[i] says that the cores from i on can add up to n.
    reachable = list(accumulate(reversed(cores), lambda sums, core: sums | sums << core.bit_count(), initial=1))[::-1]
    taken = 0
    for core, later in zip(cores, reachable[1:], strict=True):
        rest = count - core.bit_count()
        if rest >= 0 and later >> rest & 1:
            taken, count = taken | core, rest
    return 0 if count else taken


def _tightest_cover(sizes: Sequence[int], count: int) -> list[int]:
    ascending = sorted(range(len(sizes)), key=sizes.__getitem__)
    return [ascending[index] for index in _first_cover([sizes[index] for index in ascending], count)]


def _first_cover(sizes: Sequence[int], count: int) -> list[int]:
    """The earliest of the smallest sets of indexes whose sizes reach `count`; empty if none does."""
    left, chosen = fewest_by_one(sizes, count) or 0, []
    for index, size in enumerate(sizes):
        if left and size + sum(sorted(sizes[index + 1 :], reverse=True)[: left - 1]) >= count:
            chosen.append(index)
            left, count = left - 1, count - size
    return chosen
