"""Wording a refusal costs more than placing a pod, so in a burst it waits behind the pods that fit."""

import math

_SHORTEST_QUEUE = 64  # pods; fewer are soon dealt with anyway
_LULL = 1.0  # seconds without a placement that end a burst
_LONGEST_SILENCE = 10.0  # seconds; an autoscaler acts only on pods that say why they wait


class DiagnosisDelay:
    def __init__(self) -> None:
        self.unanswered: set[str] = set()  # pods that were refused and not told why
        self._owed: set[str] = set()  # those whose next refusal is worded, whatever else there is to do
        self._lull = self._deadline = -math.inf

    @property
    def next_due(self) -> float:
        return min(self._lull, self._deadline) if self.unanswered else math.inf

    def placed(self, now: float) -> None:
        self._lull = now + _LULL

    def hurries(self, uid: str, queued: int, now: float) -> bool:
        """Whether this try of a pod may go without its answer."""
        owed = uid in self._owed
        self._owed.discard(uid)
        return not owed and queued >= _SHORTEST_QUEUE and now < self._lull

    def put_off(self, uid: str, now: float) -> None:
        if not self.unanswered:
            self._deadline = now + _LONGEST_SILENCE
        self.unanswered.add(uid)

    def due(self, now: float) -> set[str]:
        """The pods to try again now, for their answer."""
        if now < self.next_due:
            return set()
        self._owed, self.unanswered = self.unanswered, set()
        return self._owed
