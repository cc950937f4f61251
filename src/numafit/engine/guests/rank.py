"""How much a guest's landing costs the work that needs PCI devices."""

from numafit.engine.guests.values import Host, Landing
from numafit.model.cpuset import mask_of
from numafit.model.refusal import Refusal

_NO_FIT = 3.0
_HALFWAY = 8  # devices; about one full GPU host, so that small counts stay well apart


def cost_of(host: Host, landing: Landing | Refusal, *, wants_devices: bool) -> float:
    """From 0 to 3, lower is better. The whole part is the class of host, and the fraction orders a class."""
    if isinstance(landing, Refusal):
        return _NO_FIT
    cells = mask_of(landing.cells)
    on_host = sum(pool.free for pool in host.pools)
    beside = host.free_devices(cells) if cells else on_host  # a guest without cells runs on all of them
    if wants_devices:
        sources = mask_of(
            pool.cell
            for pool, taken in zip(host.pools, landing.devices, strict=True)
            if taken and pool.cell is not None
        )
        if not any(landing.devices):
            return _NO_FIT
        return _ordered(1 if cells and sources & ~cells else 0, on_host, beside)
    if not on_host:
        return 0.0
    return _ordered(2, beside, on_host) if beside else _ordered(1, on_host, 0)


def _ordered(group: int, first: int, second: int) -> float:
    # Halved, so that the gap between two classes is wider than any gap inside one.
    return group + _below_one(first + _below_one(second)) / 2


def _below_one(count: float) -> float:
    return count / (count + _HALFWAY)
