"""Where a borrower may run. The scheduler and the agent must agree on it."""

from collections.abc import Iterable

from numafit.model.cpuset import CpuSet, union


def borrowable(pool: CpuSet, exclusive: CpuSet, lent: CpuSet, cores: Iterable[CpuSet]) -> CpuSet:
    """The shared pool and the lent CPUs, but no thread of a core that a pod keeps for itself.

    A cpuset cannot be empty, so the pool is the last resort.
    """
    kept = exclusive & ~lent
    return (pool | lent) & ~union(core for core in cores if core & kept) or pool
