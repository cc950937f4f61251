"""Where a kubelet stops looking: it takes the lowest cell that meets a hint, so no cell above it is an outcome."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache

from msgspec import Struct, structs

from numafit.engine.kubelet import Ask, Demand
from numafit.engine.nodes.traits import NodeTraits
from numafit.engine.search.index.arrays import MANAGED
from numafit.model.request import Policy, Role
from numafit.model.resources import CPU


class Cutoffs(Struct, frozen=True):
    needs: tuple[Counter[str], ...] = ()  # by grid; a pod of one cell lies no higher than the lowest cell meeting any
    complete: bool = False  # and if that cell holds all the running containers, they surely go there
    one_cell: bool = False  # the kubelet gives the running containers one cell, or rejects the pod
    least_cpus: int = 0  # that a pod's one cell must have free, for the sake of an init container


@lru_cache(maxsize=1024)
def held_while_running(demand: Demand, traits: NodeTraits) -> Mapping[str, int]:
    """What the managers hold for the app containers and sidecars."""
    needs = sum((_aligned(ask, traits) for ask in demand.containers if ask.role is not Role.INIT), Counter[str]())
    return {key: amount for key, amount in needs.items() if key in traits.device_kinds or not demand.pooled}


@lru_cache(maxsize=1024)
def cutoffs_of(demand: Demand, traits: NodeTraits) -> Cutoffs:
    running = [ask for ask in demand.containers if ask.role is not Role.INIT and _aligned(ask, traits)]
    if demand.pooled or not (running and traits.lowest_cell_first):
        return Cutoffs()
    if traits.policy is Policy.NONE:  # only the memory manager goes by cells
        return _by_container([Ask(role=ask.role, memory=ask.memory) for ask in demand.containers], traits)
    if not all(_counted_exactly(ask, traits) for ask in demand.containers):
        return Cutoffs()
    if traits.managers.pod_scope:
        hinted = dict(demand.pod.memory)
        complete = all(name in hinted for ask in demand.containers for name, _ in ask.memory)
        insists = _insists(demand.pod, traits)
        return Cutoffs((_aligned(demand.pod, traits),), complete, complete and insists, demand.pod.cpus * insists)
    complete = not any(ask.role is Role.INIT and _aligned(ask, traits) for ask in demand.containers)
    one_cell = len(running) == 1 and _insists(running[0], traits)
    return structs.replace(_by_container(demand.containers, traits), complete=complete, one_cell=one_cell)


def _by_container(asks: Sequence[Ask], traits: NodeTraits) -> Cutoffs:
    """Running containers that share a higher cell leave the lower ones untouched, but init containers do not."""
    cutoffs: list[Counter[str]] = []
    leaked: Counter[str] = Counter()
    for index, ask in enumerate(asks):
        if not (needs := _aligned(ask, traits)):
            continue
        if ask.role is not Role.INIT:
            cutoffs.append(needs + leaked)
        elif all(key.startswith(MANAGED) for key in needs):
            leaked += needs
        else:
            # Later hints must include the cell whose CPUs they can reuse.
            followed = any(later.cpus and later.role is not Role.INIT for later in asks[index + 1 :])
            if ask.cpus and followed and _insists(ask, traits):
                return Cutoffs((*cutoffs, needs + leaked), least_cpus=ask.cpus)
            break
    return Cutoffs(tuple(cutoffs))


def _aligned(ask: Ask, traits: NodeTraits) -> Counter[str]:
    """What the managers would hold for it, by grid."""
    needs = {CPU: ask.cpus * 1000}
    needs |= {MANAGED + name: amount for name, amount in ask.memory if name in traits.memory_kinds}
    needs |= {name: count for name, count in ask.devices if name in traits.device_kinds}
    return +Counter(needs)


def _counted_exactly(ask: Ask, traits: NodeTraits) -> bool:
    return traits.simple_devices or not any(name in traits.device_kinds for name, _ in ask.devices)


def _insists(ask: Ask, traits: NodeTraits) -> bool:
    return traits.policy is Policy.SINGLE_NUMA_NODE or (
        traits.policy is Policy.RESTRICTED and 0 < ask.cpus <= traits.largest_cell
    )
