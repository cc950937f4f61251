"""Pods that have left, of which the counts do not show which cell they were in."""

from collections import Counter
from collections.abc import Sequence

from numafit.engine.counts.attribute import Attribution, Candidate
from numafit.engine.counts.reading import Reading
from numafit.engine.counts.tenant import Use, cpu_use
from numafit.engine.kubelet import Kubelet
from numafit.model.topology import Topology


def doubt(topology: Topology, kubelet: Kubelet, reading: Reading) -> Use:
    """What stays held for them until the next report."""
    claims, found = reading.claims, reading.found

    def freed(way: Attribution) -> Use:
        shares = (share for claim, share in zip(claims, way.shares, strict=True) if share and claim.tenant.gone)
        return sum(shares, Counter())

    chosen = freed(found.best[0])
    if not chosen:
        return chosen
    unplaced = [claim.tenant for claim in claims if not claim.tenant.located]
    if not found.exhaustive and len({each.gone for each in unplaced}) == 2 and len(topology.cells) > 1:
        return chosen
    # Only ways that count the same pods: which pods are counted has no bearing on what the others hold.
    counted = [share is None for share in found.best[0].shares]
    ways = [way for way in found.best if [share is None for share in way.shares] == counted]
    if len({_rooms(topology, kubelet, claims, way) for way in ways}) == 1:
        return Counter()  # the same room either way, only in other cells
    certain = chosen
    for way in ways:
        certain = certain & freed(way)
    return chosen - certain


def _rooms(topology: Topology, kubelet: Kubelet, claims: Sequence[Candidate], way: Attribution) -> tuple[object, ...]:
    """What each cell has free, whatever its id."""
    free = cpu_use(topology, topology.online & ~kubelet.reserved_cpus)
    free.update((cell, device.resource) for device in topology.devices if device.healthy for cell in device.cells)
    for resource, amounts in kubelet.allocatable_memory.items():
        free.update({(cell.id, resource): amount for cell, amount in zip(topology.cells, amounts, strict=True)})
    for claim, share in zip(claims, way.shares, strict=True):
        if share and not claim.tenant.gone:
            free -= share
    free -= way.left
    rooms = [
        sorted((name, amount) for (id_, name), amount in free.items() if id_ == cell.id) for cell in topology.cells
    ]
    return tuple(map(tuple, sorted(rooms)))
