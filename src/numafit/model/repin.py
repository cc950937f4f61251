"""A running pod's change from one placement to the next."""

from msgspec import structs

from numafit.model.placement import LEAVING, Charge, ContainerPlacement, Placement
from numafit.model.resources import MEMORY, is_memory


def succeeding(old: Placement, new: Placement) -> Placement:
    """`new` as the next revision. It also holds what `old` gives up, which is in use until the agent has applied it."""
    new = settled(new)
    cpus = old.exclusive_cpus & ~new.exclusive_cpus
    memory: dict[tuple[int, str], int] = {}
    for charge in (*old.charges, *old.leaving):
        if is_memory(charge.resource) and charge.cell not in new.cells:
            memory[charge.cell, charge.resource] = memory.get((charge.cell, charge.resource), 0) + charge.amount
    return structs.replace(
        new,
        revision=old.revision + 1,
        containers=(ContainerPlacement(LEAVING, cpus, exclusive=True, init=True),) * bool(cpus) + new.containers,
        leaving=tuple(Charge(*key, amount) for key, amount in sorted(memory.items())),
    )


def settled(placement: Placement) -> Placement:
    """Without what it has given up."""
    if not placement.unsettled:
        return placement
    containers = tuple(each for each in placement.containers if each.name != LEAVING)
    return structs.replace(placement, containers=containers, leaving=())


def charged_memory(placement: Placement) -> int:
    """0 if it says nothing of memory, or the kubelet manages it."""
    way = placement.ways[0]
    if any(each.blocks for each in way.containers):
        return 0
    return sum(charge.amount for charge in way.charges if charge.resource == MEMORY)


def scaled(placement: Placement, cpu: int, memory: int) -> Placement:
    """With the charges of a pod of this size, in the same cells, even if that overdraws them.

    It does not look at what is free, so the result is the same in whichever order a node's pods are counted.
    """
    if (had := charged_memory(placement)) not in (0, memory):
        cells = _scale({each.cell: each.amount for each in placement.charges if each.resource == MEMORY}, had, memory)
        charges = (Charge(c.cell, MEMORY, cells[c.cell]) if c.resource == MEMORY else c for c in placement.charges)
        placement = structs.replace(placement, charges=tuple(charges))
    if placement.pool_cells and (had := sum(load for _, load in placement.ways[0].pool_cells)) != cpu:
        placement = structs.replace(placement, pool_cells=tuple(_scale(dict(placement.pool_cells), had, cpu).items()))
    return placement


def _scale(by_cell: dict[int, int], had: int, has: int) -> dict[int, int]:
    shares = {cell: amount * has // (had or 1) for cell, amount in by_cell.items()}
    shares[max(by_cell, key=by_cell.__getitem__)] += max(0, has - sum(shares.values()))
    return shares
