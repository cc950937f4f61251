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
from numafit.engine.nodes.traits import Profile
from numafit.engine.search.index.arrays import BINDABLE, POOL, Floats
from numafit.engine.search.index.kubelet_cutoffs import Stops, held_while_running, stops_of
from numafit.model.placement import Mode
from numafit.model.request import Policy, Request, Role
from numafit.model.resources import CPU, MEMORY, is_memory


class Outlook(Struct, frozen=True):
    needs: dict[str, float] = {}  # by grid: what the pod's cells must have together; empty if it takes no cell
    whole: int = 0  # the least width if it is judged by the node as a whole: 1 unaligned, 2 spread, 0 never
    stops: Stops = Stops()
    gathered: bool = False  # the kubelet picks devices blindly, so a cell is an outcome only if it has all free ones


class Outlooks(Struct, frozen=True):
    """The outlooks of all profiles as one table, with a column for each."""

    keys: tuple[str, ...]  # those that the kubelet goes by come first
    kubelet_keys: int
    stops: tuple[tuple[int, ...], ...]  # for each stop, the indexes of its keys
    devices: tuple[int, ...]  # the indexes of the keys that `gathered` is about
    table: Floats  # a row for each of `keys`; `whole`, `complete` and `gathered`; a row for each key of each stop


@lru_cache(maxsize=512)
def least_cpus(request: Request, profiles: tuple[Profile, ...]) -> float:
    """What one cell must have, on every kind of node; -inf if some kind can do with none."""
    each = _on_each(request, profiles)
    return min((-math.inf if one.whole else _cpus(one.needs) for one in each), default=math.inf)


@lru_cache(maxsize=512)
def outlooks(request: Request, profiles: tuple[Profile, ...]) -> Outlooks:
    each = _on_each(request, profiles)
    named = {CPU}.union(*(one.needs for one in each), *(stop for one in each for stop in one.stops.needs))
    keys = sorted(named, key=lambda key: (is_memory(key), key != CPU, key))

    def rows_of(columns: list[Mapping[str, float]], indexes: tuple[int, ...]) -> list[list[float]]:
        cpus = [_cpus(needs) for needs in columns]
        return [cpus, *([needs.get(keys[index], -math.inf) for needs in columns] for index in indexes[1:])]

    rows = rows_of([one.needs for one in each], tuple(range(len(keys))))
    rows += [[one.whole for one in each], [one.stops.complete for one in each], [one.gathered for one in each]]
    stops = []
    for number in range(max(len(one.stops.needs) for one in each)):
        columns: list[Mapping[str, float]] = [dict(enumerate(one.stops.needs)).get(number, {}) for one in each]
        stops.append(tuple(at for at, key in enumerate(keys) if not at or any(key in needs for needs in columns)))
        rows += rows_of(columns, stops[-1])
    kinds = {name for one, profile in zip(each, profiles, strict=True) if one.gathered for name in profile.device_kinds}
    devices = tuple(at for at, key in enumerate(keys) if key in kinds)
    kubelet_keys = sum(not is_memory(key) for key in keys)
    return Outlooks(tuple(keys), kubelet_keys, tuple(stops), devices, np.array(rows, np.float64))


@lru_cache(maxsize=1)  # `outlooks` follows `least_cpus`
def _on_each(request: Request, profiles: tuple[Profile, ...]) -> tuple[Outlook, ...]:
    return tuple(outlook(request, profile) for profile in profiles)


def _cpus(needs: Mapping[str, float]) -> float:
    # Every real cell has at least 0 CPUs, which is what rules out the rows that a node lacks.
    return needs.get(CPU, 0) if needs else math.inf


def outlook(request: Request, profile: Profile) -> Outlook:
    if ruled_out(profile, request):
        return Outlook()
    if profile.mode is Mode.PREDICT:
        return _predicted(request, profile)
    return _pinned(request, profile) if request.alignment.bind else Outlook(whole=1)


def _pinned(request: Request, profile: Profile) -> Outlook:
    wants, demand = wants_of(request, profile.small_caches), demand_of(request, profile.managers)
    needs: dict[str, float] = {CPU: cpu_count(wants.exclusive + wants.isolated) * 1000, MEMORY: 0}
    if wants.shareable:
        needs[BINDABLE] = wants.shareable[0].bound_cpus
    if wants.pool is not None:
        needs[POOL] = wants.pool
    if request.alignment.strict or not profile.managers.memory:
        needs |= {name: amount for name, amount in request.total if name in profile.memory_kinds}
    simple = not wants.shareable and wants.pool is None and not wants.smt and not profile.has_isolated
    whole = 0 if _one_cell_or_none(request, profile, needs[CPU], simple=simple) else 2
    if not (held := held_while_running(demand, profile)):
        return Outlook(needs, whole)
    # Never complete: the CPUs may have to come from other cells than the kubelet's.
    return Outlook({**needs, **held}, whole, Stops(stops_of(demand, profile).needs), _gathered(demand, profile))


def _predicted(request: Request, profile: Profile) -> Outlook:
    if request.pod_level and profile.managers.pod_level:
        return Outlook({CPU: 0}, whole=1)
    demand, strict = demand_of(request, profile.managers), request.alignment.strict
    if not (held := held_while_running(demand, profile)):
        return Outlook(whole=1)
    stops, cpus = stops_of(demand, profile), held.get(CPU, 0)
    whole = 2 if profile.simple_devices or held.keys() - profile.device_kinds else 1
    if stops.one_cell or _one_cell_or_none(request, profile, cpus, simple=True):
        whole = 0
    needs: dict[str, float] = {**held, CPU: max(cpus, stops.least_cpus * 1000)}
    if strict:
        needs |= {name: amount for name, amount in request.total if name in profile.memory_kinds}
    return Outlook(needs, whole, stops, strict and _gathered(demand, profile))


def _gathered(demand: Demand, profile: Profile) -> bool:
    roles = {ask.role for ask in demand.containers if ask.devices}
    return profile.policy is Policy.NONE and profile.simple_devices and bool(roles) and Role.INIT not in roles


def _one_cell_or_none(request: Request, profile: Profile, cpus: float, *, simple: bool) -> bool:
    """Whether the pod's own policy rules out several cells."""
    if request.alignment.policy is not Policy.RESTRICTED:
        return request.alignment.policy is Policy.SINGLE_NUMA_NODE
    total = dict(request.total)
    cell_bound = total.keys() & (profile.memory_kinds | profile.device_kinds)
    fits_one = cpus <= profile.roomiest[0] * 1000 and total.get(MEMORY, 0) <= profile.roomiest[1]
    return simple and fits_one and cell_bound <= {MEMORY}
