"""What is amiss with one running pod."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache

from msgspec import Struct

from numafit.admin.audit.evidence import RunningPod
from numafit.admin.audit.findings import Measure, tidy
from numafit.engine.fit.cell_needs import cpu_need, device_needs, fewest_cells, memory_needs
from numafit.engine.nodes.ledger import Ledger
from numafit.engine.nodes.machine import Machine
from numafit.engine.nodes.state import NodeState
from numafit.formats.measurement import MeasuredContainer
from numafit.model.cpuset import union
from numafit.model.placement import Mode
from numafit.model.request import Policy, Qos, Request
from numafit.model.resources import CPU, MEMORY, describe_amount
from numafit.render.marks import short_list
from numafit.render.text import counted, joined, some_of

_LEAST_REMOTE_BYTES, _LEAST_REMOTE_SHARE = 16 << 20, 0.1
_LEAST_THROTTLED_SHARE = 0.05
_MOST_BUSY_SHARE = 0.25
_LEAST_ROAMING_CPUS = 0.5


class Symptom(Struct, frozen=True):
    measure: Measure
    amount: float
    message: str


def symptoms(ledger: Ledger, running: RunningPod) -> Iterator[Symptom]:
    if running.pod.request.alignment.borrows:
        return iter(())  # it runs wherever a CPU is idle
    found = [_throttled(running), _idle(running), _unpinned(running)]
    if (machine := running.machine) and len(machine.ids) > 1:
        found += (
            _spanning(running, machine),
            _remote_memory(running, machine),
            _remote_devices(ledger, running, machine),
        )
    return filter(None, found)


def cpus_in_use(running: RunningPod) -> float | None:
    """By its exclusive containers just now, or by the pod since it started, whichever is more."""
    if not (measured := running.measured):
        return None
    names = {each.name for each in running.held if each.exclusive}
    used = [each.cpu_seconds for each in measured.containers if each.name in names or not names]
    return None if None in used or not used else max(sum(filter(None, used)) / running.seconds, measured.mean_cpus)


def _spanning(running: RunningPod, machine: Machine) -> Symptom | None:
    request = running.pod.request
    if cpus := union(running.pinned.values()):
        counts = {machine.ids[at]: (cpus & machine.cpus[at]).bit_count() for at in machine.positions_of(cpus)}
        if len(counts) < 2 or len(counts) <= (needed := cells_needed(machine, request, cpus.bit_count())):
            return None
        text = f"its CPUs {short_list(cpus)} lie in cells {joined(counts)}"
        return Symptom(Measure.SPANNING, _beyond(counts, needed), f"{text}, where {needed} would do")
    if not running.measured:
        return None
    ran = _added(each.ran_on for each in running.measured.containers)
    needed = cells_needed(machine, request, math.ceil(ran.total() / running.seconds))
    if (astray := _beyond(ran, needed) / running.seconds) < _LEAST_ROAMING_CPUS:
        return None
    text = f"its threads ran in cells {joined(sorted(+ran))}, where {needed} would do"
    return Symptom(Measure.SPANNING, astray, text)


def _remote_memory(running: RunningPod, machine: Machine) -> Symptom | None:
    if not running.measured:
        return None
    pinned, remote, estimated, homes = running.pinned, 0.0, False, set[int]()
    containers = [each for each in running.measured.containers if each.memory and each.allowed]
    for each in containers:
        memory, home = Counter(each.memory), [machine.ids[at] for at in machine.positions_of(each.allowed)]
        local: float = sum(memory[cell] for cell in home)
        homes.update(home)
        # A container that could do with one cell, and may run in several, has only one of them near at a time.
        if home[1:] and each.name not in pinned and cells_needed(machine, running.pod.request, 0) == 1:
            if ran := +Counter(each.ran_on or {}):
                local = sum(memory[cell] * seconds for cell, seconds in ran.items()) / ran.total()
            else:
                local, estimated = max(memory[cell] for cell in home), True
        remote += memory.total() - local
    memory = +_added(each.memory for each in containers)
    if remote < max(_LEAST_REMOTE_BYTES, _LEAST_REMOTE_SHARE * memory.total()):
        return None
    share = f"{'at least ' * estimated}{describe_amount(MEMORY, int(remote))} ({remote / memory.total():.0%})"
    cells = [f"{describe_amount(MEMORY, amount)} in cell {cell}" for cell, amount in memory.most_common(4)]
    where = f"runs in cell {min(homes)}" if len(homes) == 1 else f"may run in cells {joined(sorted(homes))}"
    return Symptom(
        Measure.REMOTE_MEMORY, int(remote), f"{share} of its memory is remote: it {where}, and has {', '.join(cells)}"
    )


def _remote_devices(ledger: Ledger, running: RunningPod, machine: Machine) -> Symptom | None:
    devices = list(_devices(ledger, running, machine))
    if not devices:
        return None
    pinned = {each.name: each.cpus for each in running.held if each.cpus} | running.pinned
    if pinned:
        everywhere = union(pinned.values())
        far = [each for each in devices if not machine.cpus_in(each[2]) & pinned.get(each[0], everywhere)]
        own = f"its CPUs are in cell {joined(machine.ids[at] for at in machine.positions_of(everywhere))}"
    else:
        far, own = _far_from_its_work(running, machine, devices)
    if not far:
        return None
    names = [f"{name} is in cell {machine.ids[homes[0]]}" for _, name, homes in far]
    return Symptom(Measure.REMOTE_DEVICES, len(far), f"{some_of(names, 2)}, and {own}")


_HeldUnit = tuple[str, str, tuple[int, ...]]  # its container, its name, and the positions that it is local to


def _devices(ledger: Ledger, running: RunningPod, machine: Machine) -> Iterator[_HeldUnit]:
    for container in running.held:
        for unit in container.devices:
            if homes := machine.device_homes.get(unit):
                yield container.name, " ".join(unit), homes
    for claim in ledger.devices.claims_of(running.pod) if ledger.devices.claims else ():
        for id_ in (each.id for each in claim.allocation.devices if not each.admin):
            if (cell := ledger.devices.devices_of(running.entry).cell_of(id_)) in machine.position and cell is not None:
                yield "", f"{id_.driver} {id_.device}", (machine.home_of(cell),)


def _far_from_its_work(running: RunningPod, machine: Machine, devices: list[_HeldUnit]) -> tuple[list[_HeldUnit], str]:
    """For a pod of the shared pool: all its devices, if most of its CPU time, or else of its memory, is elsewhere."""
    containers: tuple[MeasuredContainer, ...] = running.measured.containers if running.measured else ()
    ran, memory = +_added(each.ran_on for each in containers), _added(each.memory for each in containers)
    if not ran and memory.total() < _LEAST_REMOTE_BYTES:
        return [], ""
    work, cells = ran or memory, {machine.ids[at] for _, _, homes in devices for at in homes}
    share = 1 - sum(work[cell] for cell in cells) / work.total()
    return devices * (share > 0.5), f"{share:.0%} of its {'CPU time' if ran else 'memory'} is in other cells"


def _throttled(running: RunningPod) -> Symptom | None:
    measured = running.measured
    if not measured or measured.throttled_share < _LEAST_THROTTLED_SHARE or not measured.throttled_seconds:
        return None
    text = (
        f"its CPU quota stopped it in {measured.throttled_share:.0%} of its periods, "
        f"for {measured.throttled_seconds:.2g} s in {running.seconds:.0f} s, counted over its CPUs"
    )
    return Symptom(Measure.THROTTLED, measured.throttled_seconds / running.seconds, text)


def _idle(running: RunningPod) -> Symptom | None:
    if not running.measured or ((placement := running.pod.placement) and placement.terms.lends):
        return None
    own = {each.name for each in running.held if each.exclusive} & running.pinned.keys()
    count = sum(each.bound_cpus for each in running.pod.request.containers if each.name in own)
    if not count or (used := cpus_in_use(running)) is None or used > _MOST_BUSY_SHARE * count:
        return None
    text = f"it has {counted(count, 'CPU')} to itself, and uses no more than {tidy(used)} on average"
    return Symptom(Measure.IDLE, count - used, f"{text}, over {running.seconds:.0f} s and since it started")


def _unpinned(running: RunningPod) -> Symptom | None:
    pod, state = running.pod, running.entry.state
    request = pod.request
    count = sum(each.bound_cpus for each in request.containers if each.exclusive)
    declines = request.alignment.policy is Policy.NONE and not request.alignment.bind
    if (
        not count
        or declines
        or pod.owner.startswith("Node/")
        or any(each.cpus or each.exclusive for each in running.held)
    ):
        return None
    if running.measured and running.pinned:
        return None
    if state is None:
        why = "nothing shows a pin: its node has no report, and a default kubelet pins no pod"
    elif state.machine.mode is Mode.PIN:
        why = "runs in the shared pool"
    elif request.qos is not Qos.GUARANTEED:
        why = "runs in the shared pool, since its kubelet pins only Guaranteed pods"
    elif running.reported:
        why = "its node reports no CPU as its own"
    else:
        return None  # the static CPU manager has pinned it
    asked = " and for a binding" * bool(request.alignment.bind)
    return Symptom(Measure.UNPINNED, count, f"it asks for {counted(count, 'whole CPU')}{asked}, and {why}")


@lru_cache(maxsize=4096)
def cells_needed(machine: Machine, request: Request, cpus: int) -> int:
    """On the empty machine, for so many CPUs. With 0, for those that it requests."""
    empty = NodeState.empty(machine)
    free = (empty.unassigned | machine.isolated) & machine.cpus_with_memory
    asked = cpus or math.ceil(dict(request.total).get(CPU, 0) / 1000)
    rooms = cpu_need(asked, ((free & own).bit_count() for own in machine.cpus))
    return fewest_cells([rooms, *memory_needs(empty, request), *device_needs(empty, request)], len(machine.ids))


def _beyond(by_cell: Mapping[int, float], cells: int) -> float:
    """What lies outside the fullest so many cells."""
    return sum(sorted(by_cell.values(), reverse=True)[cells:])


def _added(parts: Iterable[Mapping[int, float] | None]) -> Counter[int]:
    total: Counter[int] = Counter()
    for part in parts:
        total.update(part or {})
    return total
