"""What the pin fit and the predict fit share: their result, and how a pod's cells and charges are worked out."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from msgspec import Struct, structs

from numafit.engine.kubelet import Admission
from numafit.engine.nodes.machine import Machine
from numafit.engine.nodes.state import NodeState
from numafit.model.placement import Charge, ContainerPlacement, Placement
from numafit.model.refusal import Reason, Refusal
from numafit.model.request import Request, Role
from numafit.model.resources import CPU

MEMORYLESS_WARNING = "it uses CPUs of a cell that has no memory, so its memory is remote"


class Fit(Struct, frozen=True):
    """A placement, with what the ranking needs to know of it."""

    placement: Placement
    position: int | None = None  # of its one cell; None if it is judged by the node as a whole
    width: int = 1  # how many cells it counts as
    remote: bool = False  # it takes a memoryless cell's CPUs, which ranks below everything else


def admit(state: NodeState, request: Request) -> Admission | Refusal:
    return state.machine.kubelet.admit(request, state.exclusive, state.books, state.devices)


def unsure_devices(state: NodeState, request: Request, admission: Admission) -> tuple[str, ...]:
    """The device resources whose cells are a guess, be it this pod's or an earlier one's."""
    if not state.guessed:
        return admission.guessed
    return tuple(name for name, _ in request.total if name in admission.guessed or name in state.guessed)


def unknown_device_cell(resource: str) -> Refusal:
    return Refusal(Reason.DEVICE_CELL_UNKNOWN, "the kubelet may give it {resource} from any cell", resource)


def guess_warnings(guessed: Iterable[str]) -> tuple[str, ...]:
    return tuple(f"the kubelet may give it {resource} from another cell" for resource in guessed)


def unbound_containers(request: Request) -> tuple[ContainerPlacement, ...]:
    return tuple(ContainerPlacement(each.name) for each in request.containers if each.role is not Role.INIT)


def claimed_positions(machine: Machine, request: Request) -> list[int]:
    """One for each device of the pod's claims that has a cell."""
    return [machine.position[cell] for cell in request.claimed.cells]


def with_claimed_cells(placement: Placement, request: Request) -> Placement:
    if not request.claimed.cells:
        return placement
    return structs.replace(placement, cells=tuple(sorted({*placement.cells, *request.claimed.cells})))


def held_positions(machine: Machine, containers: Iterable[ContainerPlacement], skip: Sequence[str] = ()) -> list[int]:
    """The cells of the running containers' CPUs, memory and devices, but for the device resources in `skip`."""
    running = [container for container in containers if not container.init]
    positions: set[int] = set()
    for container in running:
        positions.update(machine.positions_of(container.cpus))
        positions.update(machine.position[cell] for cell in container.mems if cell in machine.position)
    for homes in sorted(device_homes(machine, running, skip), key=len):
        if positions.isdisjoint(homes):  # a device on several cells is local to any of them
            positions.add(homes[0])
    return sorted(positions)


def device_homes(
    machine: Machine, containers: Iterable[ContainerPlacement], skip: Sequence[str] = ()
) -> list[tuple[int, ...]]:
    """For each device of the running containers that has an affinity, the positions that it is local to."""
    return [
        homes
        for container in containers
        if not container.init
        for device in container.devices
        if device[0] not in skip and (homes := machine.device_homes.get(device))
    ]


def cpu_weights(machine: Machine, containers: Iterable[ContainerPlacement]) -> dict[int, int]:
    """How many of the running containers' CPUs lie in each cell."""
    cpus = 0
    for container in containers:
        if not container.init:
            cpus |= container.cpus
    return {position: (cpus & machine.cpus[position]).bit_count() for position in machine.positions_of(cpus)}


def split(amount: int, weights: Mapping[int, int], rooms: Sequence[int], order: Iterable[int]) -> dict[int, int]:
    """Share `amount` in proportion to `weights`. What a cell has no room for, and any remainder, follows `order`."""
    total = sum(weights.values()) or 1
    shares = {position: max(0, min(rooms[position], amount * weight // total)) for position, weight in weights.items()}
    left = amount - sum(shares.values())
    for position in order:
        if not left:
            break
        more = max(0, min(left, rooms[position] - shares.get(position, 0)))
        shares[position] = shares.get(position, 0) + more
        left -= more
    return {position: share for position, share in shares.items() if share}


def memory_charges(
    state: NodeState, request: Request, weights: Mapping[int, int], order: Sequence[int]
) -> list[Charge]:
    """Memory that the kubelet does not manage, charged beside the CPUs. Hugepages go in whole pages."""
    machine, strict, charges = state.machine, request.alignment.strict, []
    for resource, amount in request.total:
        if resource in machine.memory_kinds:
            unit = machine.page_sizes.get(resource, 1)
            rooms = [room // unit for room in state.free_memory(resource, strict=strict)]
            for position, share in split(-(-amount // unit), weights, rooms, order).items():
                charges.append(Charge(machine.ids[position], resource, share * unit))
    return charges


def all_charges(
    machine: Machine, containers: Sequence[ContainerPlacement], memory: Iterable[Charge]
) -> tuple[Charge, ...]:
    """The memory charges with those for exclusive CPUs and devices, one for each cell and resource."""
    totals: Counter[tuple[int, str]] = Counter()
    devices: set[tuple[str, str]] = set()
    exclusive = 0
    for container in containers:
        exclusive |= container.cpus if container.exclusive else 0
        devices.update(container.devices)
    for position in machine.positions_of(exclusive):
        totals[machine.ids[position], CPU] = (exclusive & machine.cpus[position]).bit_count() * 1000
    for device in devices:
        if homes := machine.device_homes.get(device):
            totals[machine.ids[homes[0]], device[0]] += 1
    for charge in memory:
        totals[charge.cell, charge.resource] += charge.amount
    return tuple(Charge(cell, resource, amount) for (cell, resource), amount in sorted(totals.items()) if amount)
