"""A pod that is planned once for each way in which the kubelet may give it devices."""

from collections.abc import Iterable, Sequence

from msgspec import structs

from numafit.model.cpuset import union
from numafit.model.placement import ContainerPlacement, DeviceCells, Placement
from numafit.model.topology import Device


def device_cells(containers: Iterable[ContainerPlacement], units: Iterable[Device]) -> DeviceCells:
    """All that a plan depends on in the kubelet's choice."""
    cells_of = {(unit.resource, unit.id): unit.cells for unit in units}
    running = (container for container in containers if not container.init)
    return tuple(
        sorted((each.name, cells) for each in running for device in each.devices if (cells := cells_of.get(device)))
    )


def matching(alternatives: Sequence[Placement], given: DeviceCells) -> Placement | None:
    """The one that was planned for these devices, or else the narrowest whose cells they are all local to."""
    planned = [each for each in alternatives if each.device_cells == given]
    local = (each for each in alternatives if given and all(set(cells) & set(each.cells) for _, cells in given))
    return min(planned or local, key=lambda each: len(each.cells), default=None)


def holding_all(alternatives: Sequence[Placement]) -> Placement:
    """The first alternative, widened to the cells and CPUs of all."""
    first = alternatives[0]
    containers = []
    for container in first.containers:
        ways = [other for each in alternatives for other in each.containers if other.name == container.name]
        mems = tuple(sorted({cell for way in ways for cell in way.mems}))
        containers.append(structs.replace(container, cpus=union(way.cpus for way in ways), mems=mems))
    cells = tuple(sorted({cell for each in alternatives for cell in each.cells}))
    return structs.replace(
        first, cells=cells, containers=tuple(containers), alternatives=tuple(alternatives), device_cells=()
    )
