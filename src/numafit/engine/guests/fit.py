"""Where a guest lands on a host, or why it does not."""

from collections.abc import Sequence
from functools import cache

from numafit.engine.guests.affinity import Affinities
from numafit.engine.guests.cell import CellAttempt, emulator_core_is_busy, try_cell
from numafit.engine.guests.claim import TOO_LONG, ComputeClaim
from numafit.engine.guests.devices import take_devices
from numafit.engine.guests.values import DeviceRequest, Guest, GuestCell, Host, HostCell, Landing
from numafit.model.cpuset import ids_of, mask_of, union
from numafit.model.refusal import Reason, Refusal

_NO_TOPOLOGY = Refusal(Reason.NO_TOPOLOGY, "reports no NUMA topology")
_NO_DEVICES = Refusal(Reason.NODE_RESOURCE, "has too few free PCI devices of the kinds asked for")
_OUT_OF_REACH = Refusal(Reason.CELL_RESOURCE, "has no cells with room that are near the PCI devices and networks")


def fit_guest(host: Host, guest: Guest, requests: Sequence[DeviceRequest] = ()) -> Landing | Refusal:
    """What the compute node's claim would give the guest."""
    # The claim tests the devices on their own as well, whatever the cells.
    devices = take_devices(host, requests, 0)
    if devices is None:
        return _NO_DEVICES
    if not guest.cells:
        return Landing((), devices)
    if not host.cells:
        return _NO_TOPOLOGY
    affinities = Affinities(host, guest, requests)
    order = _search_order(host, guest, bool(requests))
    cells = _first_selection(host, order, guest, affinities) or _choose_cells(host, order, guest, affinities)
    if isinstance(cells, Refusal):
        return cells
    return Landing(cells, affinities.devices_on(mask_of(cells)) or ())


def _search_order(host: Host, guest: Guest, wants_devices: bool) -> Sequence[HostCell]:
    if len(host.cells) <= len(guest.cells):
        return host.cells
    pinned = guest.cells[0].is_pinned
    by_room = 1 if host.packs else -1
    by_devices = -1 if wants_devices else 1

    def rank(cell: HostCell) -> tuple[int, int, int]:
        cpus = cell.unpinned.bit_count() if pinned else -cell.shared_vcpus
        memory = cell.memory_mib - cell.used_mib
        return by_devices * host.free_devices(1 << cell.id), by_room * cpus, by_room * memory

    return sorted(host.cells, key=rank)


def _first_selection(host: Host, order: Sequence[HostCell], guest: Guest, affinities: Affinities) -> tuple[int, ...]:
    """The usual case: the first cells that the compute node tries will do, and it has no verdicts yet to mix up."""
    for cell, want in zip(order, guest.cells, strict=False):
        if try_cell(host, cell, want).refusal or emulator_core_is_busy(cell, want):
            return ()
    cells = tuple(cell.id for cell in order[: len(guest.cells)])
    return cells if len(cells) == len(guest.cells) and affinities.devices_on(mask_of(cells)) is not None else ()


def _choose_cells(
    host: Host, order: Sequence[HostCell], guest: Guest, affinities: Affinities
) -> tuple[int, ...] | Refusal:
    @cache
    def attempt(position: int, want: GuestCell) -> CellAttempt:
        return try_cell(host, order[position], want)

    attempts = {
        want: [attempt(position, want) for position in range(len(order))] for want in dict.fromkeys(guest.cells)
    }
    options = {want: mask_of(i for i, each in enumerate(row) if not each.refusal) for want, row in attempts.items()}
    for want, row in attempts.items():
        if not options[want]:
            return max((each.refusal for each in row if each.refusal), key=_nearness)
    size = len(guest.cells)
    if (matched := _largest_matching([options[want] for want in guest.cells])) < size:
        template = "needs {needed} cells with room, and has {available}"
        return Refusal(Reason.TOO_MANY_CELLS, template, needed=size, available=matched)
    first = affinities.first_set([order[position].id for position in ids_of(union(options.values()))], size)
    if first == ():
        return _OUT_OF_REACH
    cells = ComputeClaim(order, guest, attempt).follow(affinities)
    # Where every guest cell gets the same verdicts, mixing them up changes nothing: the first set that works wins.
    if cells is TOO_LONG and first and len(set(options.values())) == 1 and _have_one_page_size(attempts):
        return first
    return cells


def _nearness(refusal: Refusal) -> float:
    return refusal.available / refusal.needed if refusal.needed else 1.0


def _have_one_page_size(attempts: dict[GuestCell, list[CellAttempt]]) -> bool:
    return all(len({each.page_kib for each in row} - {want.page_kib}) <= 1 for want, row in attempts.items())


def _largest_matching(options: Sequence[int]) -> int:
    """How many guest cells can each have a host cell of their own, by augmenting paths."""
    owners: dict[int, int] = {}

    def seat(index: int, visited: set[int]) -> bool:
        for position in sorted(ids_of(options[index]), key=owners.__contains__):
            if position not in visited:
                visited.add(position)
                if position not in owners or seat(owners[position], visited):
                    owners[position] = index
                    return True
        return False

    return sum(seat(index, set()) for index in range(len(options)))
