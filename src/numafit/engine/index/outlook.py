"""What can come of a request on each kind of node, said in the terms of the grids.

Everything here must be optimistic: it may list an outcome that the exact fit then denies, but never miss one.
"""

import math
from collections import Counter
from functools import lru_cache

import numpy as np
from msgspec import Struct

from numafit.engine.fit import ruled_out
from numafit.engine.index.arrays import BINDABLE, MANAGED, POOL, Floats
from numafit.engine.pin.wants import cpu_count, wants_of
from numafit.engine.profile import Profile
from numafit.model.placement import Mode
from numafit.model.request import Policy, Qos, Request, Role
from numafit.model.resources import CPU, MEMORY, is_memory


class Outlook(Struct, frozen=True):
    needs: dict[str, float] = {}  # by grid: what the pod's cells must have together; empty if it takes no cell
    whole: int = 0  # the least width if it is judged by the node as a whole: 1 unaligned, 2 spread, 0 never
    lowest_first: bool = False  # the lowest cell that meets the kubelet's needs is the only outcome, if there is one


class Outlooks(Struct, frozen=True):
    """The outlooks of all profiles as one table, with a column for each and a row for each of `keys`."""

    keys: tuple[str, ...]  # those that the kubelet goes by come first
    kubelet_keys: int
    table: Floats  # then the rows `whole` and `lowest_first`


@lru_cache(maxsize=512)
def outlooks(request: Request, profiles: tuple[Profile, ...]) -> Outlooks:
    each = [outlook(request, profile) for profile in profiles]
    keys = sorted({CPU, *(key for one in each for key in one.needs)}, key=lambda key: (is_memory(key), key != CPU, key))
    # Every real cell has at least 0 CPUs, which is what rules out the rows that a node lacks.
    rows = [[one.needs.get(CPU, 0) if one.needs else math.inf for one in each]]
    rows += [[one.needs.get(key, -math.inf) for one in each] for key in keys[1:]]
    rows += [[one.whole for one in each], [one.lowest_first for one in each]]
    return Outlooks(tuple(keys), sum(not is_memory(key) for key in keys), np.array(rows, np.float64))


def outlook(request: Request, profile: Profile) -> Outlook:
    if ruled_out(profile, request):
        return Outlook()
    if profile.mode is Mode.PREDICT:
        return _predicted(request, profile)
    return _pinned(request, profile) if request.alignment.bind else Outlook(whole=1)


def _pinned(request: Request, profile: Profile) -> Outlook:
    wants = wants_of(request, profile.small_caches)
    needs: dict[str, float] = {CPU: cpu_count(wants.exclusive + wants.isolated) * 1000, MEMORY: 0}
    if wants.shareable:
        needs[BINDABLE] = wants.shareable[0].bound_cpus
    if wants.pool is not None:
        needs[POOL] = wants.pool
    if request.alignment.strict or not profile.static_memory:
        needs |= {name: amount for name, amount in request.total if name in profile.memory_kinds}
    needs |= _running_devices(request, profile)
    simple = not wants.shareable and wants.pool is None and not wants.smt and not profile.has_isolated
    return Outlook(needs, whole=0 if _one_cell_or_none(request, profile, needs[CPU], simple=simple) else 2)


def _predicted(request: Request, profile: Profile) -> Outlook:
    if request.pod_level and profile.pod_level_managers:
        return Outlook({CPU: 0}, whole=1)
    managed = request.qos is Qos.GUARANTEED and not request.pod_level
    running = [container for container in request.containers if container.role is not Role.INIT]
    cpus = sum(container.cpu for container in running if managed and container.cpu % 1000 == 0)
    needs: Counter[str] = Counter(_running_devices(request, profile))
    for container in running if managed and profile.static_memory else ():
        needs.update({MANAGED + name: amount for name, amount in container.memory if name in profile.memory_kinds})
    if not cpus and not needs:
        return Outlook(whole=1)

    devices_matter = any(name in profile.device_kinds for name, _ in request.total)
    exact_cells = profile.simple_devices or not devices_matter
    apps_only = all(container.role is Role.APP for container in request.containers)
    one_hint = apps_only and (profile.pod_scope or len(running) == 1)
    orderly = profile.lowest_cell_first and exact_cells and one_hint
    kubelet_insists = profile.policy is Policy.SINGLE_NUMA_NODE or (
        profile.policy is Policy.RESTRICTED and 0 < cpus <= profile.largest_cell * 1000
    )
    whole = 2 if cpus or exact_cells or any(key.startswith(MANAGED) for key in needs) else 1
    if (orderly and kubelet_insists) or _one_cell_or_none(request, profile, cpus, simple=True):
        whole = 0
    if request.alignment.strict:
        needs.update({name: amount for name, amount in request.total if name in profile.memory_kinds})
    return Outlook({CPU: cpus, **needs}, whole, orderly)


def _running_devices(request: Request, profile: Profile) -> dict[str, int]:
    devices: dict[str, int] = {}
    for container in request.containers if profile.device_kinds else ():
        for name, count in container.devices:
            if name in profile.device_kinds and container.role is not Role.INIT:
                devices[name] = devices.get(name, 0) + count
    return devices


def _one_cell_or_none(request: Request, profile: Profile, cpus: float, *, simple: bool) -> bool:
    """Whether the pod's own policy rules out several cells."""
    if request.alignment.policy is not Policy.RESTRICTED:
        return request.alignment.policy is Policy.SINGLE_NUMA_NODE
    total = dict(request.total)
    cell_bound = total.keys() & (profile.memory_kinds | profile.device_kinds)
    fits_one = cpus <= profile.roomiest[0] * 1000 and total.get(MEMORY, 0) <= profile.roomiest[1]
    return simple and fits_one and cell_bound <= {MEMORY}
