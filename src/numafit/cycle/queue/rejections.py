"""Recent refusals, which also answer pods that are like the one refused."""

import math
from collections.abc import Hashable

from numafit.cycle.placement.pod import Setback, likeness
from numafit.model.pod import Pod


class Setbacks:
    def __init__(self) -> None:
        self._known: dict[Hashable, tuple[Setback, int, float]] = {}
        self._changes = 0

    def note(self, pod: Pod, setback: Setback, lasts_until: float = -math.inf) -> None:
        """It holds until the next change, or else until the time given."""
        self._known[likeness(pod)] = setback, self._changes, lasts_until

    def find(self, pod: Pod, now: float) -> Setback | None:
        if not self._known or (found := self._known.get(likeness(pod))) is None:
            return None
        setback, changes, lasts_until = found
        return setback if changes == self._changes or now < lasts_until else None

    def changed(self, *, room_freed: bool = False) -> None:
        """No refusal outlasts new room."""
        self._changes += 1
        if room_freed:
            self._known.clear()
