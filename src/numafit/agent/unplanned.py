"""Memory and hugepages that are in use in a cell beyond what the scheduler charges there."""

from collections import Counter
from collections.abc import Iterable, Sequence

from numafit.host.usage import Usage
from numafit.model.kubelet import KubeletSettings
from numafit.model.placement import Charge, ContainerPlacement, Placement
from numafit.model.resources import MEMORY, hugepages_resource, is_memory
from numafit.model.topology import Topology

_LEAST_STEP = 64 << 20
_STEPS_IN_A_CELL = 64


def charged(placement: Placement, held: Sequence[ContainerPlacement]) -> Usage:
    """What a pod may use in each cell: its blocks where the kubelet manages memory, otherwise its placement's."""
    usage: Usage = Counter()
    for block in (block for container in held for block in container.blocks):
        usage.update({(cell, block.resource): block.bytes for cell in block.cells})
    if not usage:
        for charge in placement.charges:
            if is_memory(charge.resource):
                usage[charge.cell, charge.resource] += charge.amount
    return usage


def unplanned(
    topology: Topology,
    settings: KubeletSettings,
    used: Usage,
    pods: Iterable[tuple[Usage, Usage]],
    before: Sequence[Charge],
) -> tuple[Charge, ...]:
    """`pods` has each pod's charge and measured use. A figure moves only by a whole step, so noise causes no write."""
    rest = used.copy()
    for cell_id, limits in settings.reserved_memory:
        rest.subtract({(cell_id, resource): amount for resource, amount in limits})
    for charge, use in pods:
        # A charge that its pod has not touched yet must not hide someone else's pages.
        rest.subtract({key: min(amount, use.get(key, amount)) for key, amount in charge.items()})
    published = {(charge.cell, charge.resource): charge.amount for charge in before}
    charges = []
    for cell in topology.cells:
        steps = {hugepages_resource(size): size for size, _ in cell.hugepages}
        steps[MEMORY] = max(1, (cell.memory or 0) // _STEPS_IN_A_CELL // _LEAST_STEP) * _LEAST_STEP
        for resource, step in sorted(steps.items()):
            measured, amount = max(0, rest[cell.id, resource]), published.get((cell.id, resource), 0)
            if abs(measured - amount) >= step:
                amount = round(measured / step) * step
            if amount:
                charges.append(Charge(cell.id, resource, amount))
    return tuple(charges)
