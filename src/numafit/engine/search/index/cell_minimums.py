"""What can come of a request on each kind of node, said in the terms of the grids.

Everything here must be optimistic: it may list an outcome that the exact fit then denies, but never miss one.
"""

import math
from collections.abc import Mapping
from functools import lru_cache

import numpy as np
from msgspec import Struct

from numafit.engine.fit.fit import ruled_out
from numafit.engine.fit.pin.wants import cpu_count, wants_of
from numafit.engine.kubelet import Demand, demand_of
from numafit.engine.nodes.traits import NodeTraits
from numafit.engine.search.index.arrays import BINDABLE, POOL, Floats
from numafit.engine.search.index.kubelet_cutoffs import Cutoffs, cutoffs_of, held_while_running
from numafit.model.placement import Mode
from numafit.model.request import Policy, Request, Role
from numafit.model.resources import CPU, MEMORY, is_memory


class CellMinimums(Struct, frozen=True):
    needs: dict[str, float] = {}  # by grid: what the pod's cells must have together; empty if it takes no cell
    whole: int = 0  # the least width if it is judged by the node as a whole: 1 unaligned, 2 spread, 0 never
    cutoffs: Cutoffs = Cutoffs()
    gathered: bool = False  # the kubelet picks devices blindly, so a cell is an outcome only if it has all free ones


class MinimumsTable(Struct, frozen=True):
    """The outlooks of all profiles as one table, with a column for each."""

    keys: tuple[str, ...]  # those that the kubelet goes by come first
    kubelet_keys: int
    cutoffs: tuple[tuple[int, ...], ...]  # for each stop, the indexes of its keys
    devices: tuple[int, ...]  # the indexes of the keys that `gathered` is about
    table: Floats  # a row for each of `keys`; `whole`, `complete` and `gathered`; a row for each key of each stop


@lru_cache(maxsize=512)
def least_cpus(request: Request, all_traits: tuple[NodeTraits, ...]) -> float:
    """What one cell must have, on every kind of node; -inf if some kind can do with none."""
    each = _on_each(request, all_traits)
    return min((-math.inf if one.whole else _cpus(one.needs) for one in each), default=math.inf)


@lru_cache(maxsize=512)
def minimums_table(request: Request, all_traits: tuple[NodeTraits, ...]) -> MinimumsTable:
    each = _on_each(request, all_traits)
    named = {CPU}.union(*(one.needs for one in each), *(cutoff for one in each for cutoff in one.cutoffs.needs))
    keys = sorted(named, key=lambda key: (is_memory(key), key != CPU, key))

    def rows_of(columns: list[Mapping[str, float]], indexes: tuple[int, ...]) -> list[list[float]]:
        cpus = [_cpus(needs) for needs in columns]
        return [cpus, *([needs.get(keys[index], -math.inf) for needs in columns] for index in indexes[1:])]

    rows = rows_of([one.needs for one in each], tuple(range(len(keys))))
    rows += [[one.whole for one in each], [one.cutoffs.complete for one in each], [one.gathered for one in each]]
    cutoffs = []
    for number in range(max(len(one.cutoffs.needs) for one in each)):
        columns: list[Mapping[str, float]] = [dict(enumerate(one.cutoffs.needs)).get(number, {}) for one in each]
        cutoffs.append(tuple(at for at, key in enumerate(keys) if not at or any(key in needs for needs in columns)))
        rows += rows_of(columns, cutoffs[-1])
    kinds = {name for one, traits in zip(each, all_traits, strict=True) if one.gathered for name in traits.device_kinds}
    devices = tuple(at for at, key in enumerate(keys) if key in kinds)
    kubelet_keys = sum(not is_memory(key) for key in keys)
    return MinimumsTable(tuple(keys), kubelet_keys, tuple(cutoffs), devices, np.array(rows, np.float64))


@lru_cache(maxsize=1)  # `outlooks` follows `least_cpus`
def _on_each(request: Request, all_traits: tuple[NodeTraits, ...]) -> tuple[CellMinimums, ...]:
    return tuple(cell_minimums(request, traits) for traits in all_traits)


def _cpus(needs: Mapping[str, float]) -> float:
    # Every real cell has at least 0 CPUs, which is what rules out the rows that a node lacks.
    return needs.get(CPU, 0) if needs else math.inf


def cell_minimums(request: Request, traits: NodeTraits) -> CellMinimums:
    if ruled_out(traits, request):
        return CellMinimums()
    if traits.mode is Mode.PREDICT:
        return _predicted(request, traits)
    return _pinned(request, traits) if request.alignment.bind else CellMinimums(whole=1)


def _pinned(request: Request, traits: NodeTraits) -> CellMinimums:
    wants, demand = wants_of(request, traits.small_caches), demand_of(request, traits.managers)
    needs: dict[str, float] = {CPU: cpu_count(wants.exclusive + wants.isolated) * 1000, MEMORY: 0}
    if wants.shareable:
        needs[BINDABLE] = wants.shareable[0].bound_cpus
    if wants.pool is not None:
        needs[POOL] = wants.pool
    if request.alignment.strict or not traits.managers.memory:
        needs |= {name: amount for name, amount in request.total if name in traits.memory_kinds}
    simple = not wants.shareable and wants.pool is None and not wants.smt and not traits.has_isolated
    whole = 0 if _one_cell_or_none(request, traits, needs[CPU], simple=simple) else 2
    if not (held := held_while_running(demand, traits)):
        return CellMinimums(needs, whole)
    # Never complete: the CPUs may have to come from other cells than the kubelet's.
    cutoffs = Cutoffs(cutoffs_of(demand, traits).needs)
    return CellMinimums({**needs, **held}, whole, cutoffs, not traits.follows and _gathered(demand, traits))


def _predicted(request: Request, traits: NodeTraits) -> CellMinimums:
    if request.pod_level and traits.managers.pod_level:
        return CellMinimums({CPU: 0}, whole=1)
    demand, strict = demand_of(request, traits.managers), request.alignment.strict
    if not (held := held_while_running(demand, traits)):
        return CellMinimums(whole=1)
    cutoffs, cpus = cutoffs_of(demand, traits), held.get(CPU, 0)
    whole = 2 if traits.simple_devices or held.keys() - traits.device_kinds else 1
    if cutoffs.one_cell or _one_cell_or_none(request, traits, cpus, simple=True):
        whole = 0
    needs: dict[str, float] = {**held, CPU: max(cpus, cutoffs.least_cpus * 1000)}
    if strict:
        needs |= {name: amount for name, amount in request.total if name in traits.memory_kinds}
    return CellMinimums(needs, whole, cutoffs, strict and _gathered(demand, traits))


def _gathered(demand: Demand, traits: NodeTraits) -> bool:
    roles = {ask.role for ask in demand.containers if ask.devices}
    return traits.policy is Policy.NONE and traits.simple_devices and bool(roles) and Role.INIT not in roles


def _one_cell_or_none(request: Request, traits: NodeTraits, cpus: float, *, simple: bool) -> bool:
    """Whether the pod's own policy rules out several cells."""
    if request.alignment.policy is not Policy.RESTRICTED:
        return request.alignment.policy is Policy.SINGLE_NUMA_NODE
    total = dict(request.total)
    cell_bound = total.keys() & (traits.memory_kinds | traits.device_kinds)
    fits_one = cpus <= traits.roomiest[0] * 1000 and total.get(MEMORY, 0) <= traits.roomiest[1]
    return simple and fits_one and cell_bound <= {MEMORY}
