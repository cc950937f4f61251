"""Whether one host cell can take one guest cell, by the rules of Nova's compute node."""

from msgspec import Struct

from numafit.engine.guests.values import CpuPolicy, GuestCell, Host, HostCell, Pages, PageWish, ThreadPolicy
from numafit.model.refusal import Reason, Refusal
from numafit.model.resources import CPU, MEMORY

_NO_THREADS = Refusal(Reason.SMT, "needs sibling threads, and the cell has too few cores with two or more free")
_HAS_THREADS = Refusal(Reason.SMT, "needs a host without SMT, for the isolate thread policy")
_NO_WHOLE_CORES = Refusal(Reason.SMT, "needs a whole core for each CPU, and the cell has too few free")
_NOTHING_TO_PIN = Refusal(Reason.UNSUPPORTED, "has a cell with no dedicated CPU, which its thread policies need")


class CellAttempt(Struct, frozen=True):
    """The compute node writes the page size and the pins into the request as it goes, even if a later check fails."""

    refusal: Refusal | None
    page_kib: int
    pinned: bool = False


def try_cell(host: Host, cell: HostCell, want: GuestCell) -> CellAttempt:
    page_kib = _choose_page_size(cell, want)
    if isinstance(page_kib, Refusal):
        return CellAttempt(page_kib, want.page_kib)
    shares = want.cpu_policy is not CpuPolicy.DEDICATED
    if shares and want.shared > cell.shared.bit_count():
        return CellAttempt(_short_of_cpus("shared", want.shared, cell.shared.bit_count()), page_kib)
    if want.is_pinned and (refusal := _check_pinning(cell, want)):
        return CellAttempt(refusal, page_kib)
    return CellAttempt(_check_ratios(host, cell, want) if shares else None, page_kib, want.is_pinned)


def emulator_core_is_busy(cell: HostCell, want: GuestCell) -> bool:
    """Under `isolate` the emulator gets the first spare thread, and the claim then fails unless its core is free."""
    if not want.emulator or want.thread_policy is not ThreadPolicy.ISOLATE:
        return False
    width = max(core.bit_count() for core in cell.cores)
    taken = [core for core in cell.cores if (core & cell.unpinned).bit_count() == width][: want.dedicated]
    spare = next(core for core in cell.cores if core & cell.unpinned and core not in taken)
    return bool(spare & ~cell.unpinned)


def _choose_page_size(cell: HostCell, want: GuestCell) -> int | Refusal:
    # Only a guest that neither pins CPUs nor names a page size may overcommit memory.
    overcommits = not (want.is_pinned or want.page_kib)
    need_kib = want.memory_mib << 10
    if not cell.pages and not want.page_kib:
        room = cell.memory_mib - (0 if overcommits else cell.used_mib)
        return PageWish.UNSET if want.memory_mib <= room else _short_of_memory("in all", want, room << 10)
    most_kib = 0
    for pages in reversed(_acceptable_pages(cell, want.page_kib)):
        if need_kib % pages.size_kib == 0:
            room_kib = (pages.total if overcommits else pages.free) * pages.size_kib
            if need_kib <= room_kib:
                return pages.size_kib if want.page_kib else PageWish.UNSET
            most_kib = max(most_kib, room_kib)
    return _short_of_memory("in pages of a usable size", want, most_kib)


def _acceptable_pages(cell: HostCell, wish: int) -> tuple[Pages, ...]:
    match wish:
        case PageWish.UNSET | PageWish.SMALL:
            return cell.pages[:1]
        case PageWish.LARGE:
            return cell.pages[1:]
        case PageWish.ANY:
            return cell.pages
    return tuple(pages for pages in cell.pages if pages.size_kib == wish)


def _check_pinning(cell: HostCell, want: GuestCell) -> Refusal | None:
    unpinned = cell.unpinned
    free = [threads for core in cell.cores if (threads := (core & unpinned).bit_count())]
    if not cell.cores or want.dedicated + want.emulator > sum(free):
        return _short_of_cpus("dedicated", want.dedicated + want.emulator, sum(free))
    if not want.dedicated and (want.emulator or want.thread_policy is ThreadPolicy.ISOLATE):
        return _NOTHING_TO_PIN
    if want.thread_policy is ThreadPolicy.PREFER:
        return None
    width = max(core.bit_count() for core in cell.cores)
    if want.thread_policy is ThreadPolicy.REQUIRE:
        # The guest takes the same number of threads, at least two, from each of its cores.
        room = max((each * sum(threads >= each for threads in free) for each in range(2, width + 1)), default=0)
        return None if room >= max(want.dedicated, 1) else _NO_THREADS
    # Idling the siblings is offered only by hosts that use one set of CPUs for both shared and dedicated guests.
    if width > 1 and cell.dedicated != cell.shared:
        return _HAS_THREADS
    return (
        None if free.count(width) >= want.dedicated and len(free) >= want.dedicated + want.emulator else _NO_WHOLE_CORES
    )


def _check_ratios(host: Host, cell: HostCell, want: GuestCell) -> Refusal | None:
    if host.cpu_ratio is not None and cell.shared_vcpus + want.shared > (
        most := cell.shared.bit_count() * host.cpu_ratio
    ):
        return _short_of_cpus("within the allocation ratio", want.shared, int(most) - cell.shared_vcpus)
    if host.ram_ratio is not None and cell.used_mib + want.memory_mib > (most := cell.memory_mib * host.ram_ratio):
        return _short_of_memory("within the allocation ratio", want, (int(most) - cell.used_mib) << 10)
    return None


_SHORT = "needs {need} in one cell; the best cell has {available} {detail}"


def _short_of_cpus(kind: str, needed: int, available: int) -> Refusal:
    return Refusal(Reason.FREE_CPUS, _SHORT, CPU, needed * 1000, available * 1000, kind)


def _short_of_memory(kind: str, want: GuestCell, available_kib: int) -> Refusal:
    return Refusal(Reason.CELL_RESOURCE, _SHORT, MEMORY, want.memory_mib << 20, available_kib << 10, kind)
