"""Recent refusals, which also answer pods that are like the one refused."""

import math
from collections.abc import Hashable

from numafit.cycle.decisions import FitError
from numafit.model.pod import Pod, pod_signature
from numafit.model.refusal import OWN_CLAIM


class RejectionCache:
    def __init__(self) -> None:
        self._known: dict[Hashable, tuple[FitError, int, float]] = {}
        self._changes = 0

    def note(self, pod: Pod, error: FitError, lasts_until: float = -math.inf) -> None:
        """It holds until the next change, or else until the time given."""
        if error.reason not in OWN_CLAIM:
            self._known[pod_signature(pod)] = error, self._changes, lasts_until

    def find(self, pod: Pod, now: float) -> FitError | None:
        if not self._known or (found := self._known.get(pod_signature(pod))) is None:
            return None
        error, changes, lasts_until = found
        return error if changes == self._changes or now < lasts_until else None

    def changed(self, *, room_freed: bool = False) -> None:
        """No refusal outlasts new room."""
        self._changes += 1
        if room_freed:
            self._known.clear()
