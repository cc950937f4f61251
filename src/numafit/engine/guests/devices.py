"""Which PCI devices a guest on given cells gets. Requests are served in order, each from the first pools in reach."""

from collections import Counter
from collections.abc import Sequence

from numafit.engine.guests.values import DeviceAffinity, DeviceRequest, Host
from numafit.model.cpuset import CpuSet, mask_of


def take_devices(host: Host, requests: Sequence[DeviceRequest], cells: CpuSet) -> tuple[int, ...] | None:
    """How many come from each pool, or None if a request goes short. With no cells, affinity does not apply."""
    free = [pool.free for pool in host.pools]
    for request in requests:
        pools = [index for index in _in_reach(host, request, cells, free) if index not in request.withheld]
        take = _take_allocated if request.providers else _take_first
        if not take(host, request, pools, free):
            return None
    return tuple(pool.free - left for pool, left in zip(host.pools, free, strict=True))


def same_sockets(host: Host, cells: CpuSet) -> CpuSet:
    """The cells that share a socket with one of `cells`. A host that does not report every socket has no others."""
    if any(cell.socket is None for cell in host.cells):
        return cells
    sockets = {cell.socket for cell in host.cells if cells >> cell.id & 1}
    return mask_of(cell.id for cell in host.cells if cell.socket in sockets)


def _in_reach(host: Host, request: DeviceRequest, cells: CpuSet, free: list[int]) -> Sequence[int]:
    def on(mask: CpuSet, *, or_none: bool = False) -> list[int]:
        return [i for i in request.matching if (or_none if (cell := host.pools[i].cell) is None else mask >> cell & 1)]

    def suffice(pools: list[int]) -> bool:
        # Withheld devices count here, as they do on the compute node, so they can stop it from looking further.
        return sum(free[index] for index in pools) >= request.count

    if not cells:
        return request.matching
    local = on(cells)
    if request.affinity is DeviceAffinity.REQUIRED or suffice(local):
        return local
    if request.affinity is DeviceAffinity.SOCKET:
        return on(same_sockets(host, cells))
    near = on(cells, or_none=True)
    if request.affinity is DeviceAffinity.LEGACY or suffice(near):
        return near
    return near + [index for index in request.matching if index not in near]


def _take_first(_: Host, request: DeviceRequest, pools: list[int], free: list[int]) -> bool:
    missing = request.count
    for index in pools:
        taken = min(missing, free[index])
        free[index] -= taken
        missing -= taken
    return not missing


def _take_allocated(host: Host, request: DeviceRequest, pools: list[int], free: list[int]) -> bool:
    providers = [pool.provider for pool in host.pools if pool.provider]
    if len(providers) != len(set(providers)):
        return False  # Nova gives up on a host where a provider has several pools
    wanted: Counter[str | None] = Counter(request.providers)
    shares = {index: share for index in pools if 0 < (share := wanted[host.pools[index].provider]) <= free[index]}
    if sum(free[index] for index in shares) < request.count:
        return False
    for index, share in shares.items():
        free[index] -= share
    return True
