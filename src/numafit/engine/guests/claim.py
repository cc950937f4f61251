"""The search that the compute node runs when it claims a guest, followed to see where it ends.

It tries ordered selections of host cells and remembers each verdict under (host cell id, guest cell id). But it also
renames a guest cell after the host cell that it last fitted, so one guest cell can inherit another's verdict. It may
then miss a fit, or accept a cell that it never checked or pinned. A guest that fits is therefore not always claimed.
"""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from numafit.engine.guests.affinity import Affinities
from numafit.engine.guests.cell import CellAttempt, emulator_core_is_busy
from numafit.engine.guests.values import Guest, GuestCell, HostCell
from numafit.model.cpuset import lowest_id, mask_of
from numafit.model.refusal import Reason, Refusal

ALWAYS_FOLLOWED_CELLS = 8
MAX_SELECTIONS = 2000  # on larger hosts


def _refusal(template: str) -> Refusal:
    return Refusal(Reason.NOVA_CLAIM, template)


MISSED = _refusal("has room, but the compute node's own search would miss it")
BOTCHED = _refusal("has room, but the compute node would take a cell that it has not checked or pinned")
BUSY_EMULATOR_CORE = _refusal("has room, but the compute node would isolate the emulator on a core that is in use")
TOO_LONG = _refusal("may have room, but the compute node's own search is too long to follow")


class ComputeClaim:
    """The state of one search. `order` has the host's cells as the compute node tries them."""

    def __init__(
        self, order: Sequence[HostCell], guest: Guest, attempt: Callable[[int, GuestCell], CellAttempt]
    ) -> None:
        self._order = order
        self._attempt = attempt  # takes a position in `order`
        self._host_ids = [cell.id for cell in order]
        self._wants = list(guest.cells)
        self._names = list(guest.ids)
        self._pinned_on: list[int | None] = [None] * len(guest.cells)
        self._verdicts: dict[tuple[int, int], bool] = {}

    def follow(self, affinities: Affinities) -> tuple[int, ...] | Refusal:
        """The host cell that each guest cell ends on, if the guest can run there."""
        size, width = len(self._wants), len(self._order)
        selection = list(range(size))
        tried = 0
        while selection:
            tried += 1
            if width > ALWAYS_FOLLOWED_CELLS and tried > MAX_SELECTIONS:
                return TOO_LONG
            placed, changed = self._try(selection)
            if placed == size and affinities.devices_on(mask_of(self._names)) is not None:
                return self._audit(selection) or tuple(self._names)
            # A failure that changed nothing recurs in every selection that starts the same way.
            selection = _next_selection(selection, size - 1 if changed or placed == size else placed, width)
        return MISSED

    def _try(self, selection: list[int]) -> tuple[int, bool]:
        """How many guest cells were placed, and whether that changed the search's state."""
        changed = False
        names = self._names
        for index, position in enumerate(selection):
            host_id = self._host_ids[position]
            key = (host_id, names[index])
            fits = self._verdicts.get(key)
            if fits is None:
                fits = self._verdicts[key] = self._check(index, position)
                changed = True
            if not fits:
                return index, changed
            if names[index] != host_id:
                names[index] = host_id
                changed = True
        return len(selection), changed

    def _check(self, index: int, position: int) -> bool:
        attempt = self._attempt(position, self._wants[index])
        # A wish such as "large" becomes the first size that had room, and stays so for the cells tried later.
        if attempt.page_kib != self._wants[index].page_kib:
            self._wants[index] = replace(self._wants[index], page_kib=attempt.page_kib)
        if attempt.pinned:
            self._pinned_on[index] = position
            self._names[index] = self._host_ids[position]
        return attempt.refusal is None

    def _audit(self, selection: list[int]) -> Refusal | None:
        for want, position, pinned_on in zip(self._wants, selection, self._pinned_on, strict=True):
            attempt = self._attempt(position, want)
            if attempt.refusal or attempt.page_kib != want.page_kib or (want.dedicated and pinned_on != position):
                return BOTCHED
            if emulator_core_is_busy(self._order[position], want):
                return BUSY_EMULATOR_CORE
        return None


def _next_selection(selection: list[int], depth: int, width: int) -> list[int]:
    """The next in dictionary order that differs at `depth` or before it, or [] after the last."""
    unused = (1 << width) - 1 & ~mask_of(selection[: depth + 1])
    for index in range(depth, -1, -1):
        later = unused & -(2 << selection[index])
        unused |= 1 << selection[index]
        if later:
            following = selection[:index]
            while len(following) < len(selection):
                following.append(lowest_id(later))
                later = unused = unused ^ 1 << following[-1]
            return following
    return []
