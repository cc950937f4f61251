"""The work that one decision may do. It is counted in steps, not seconds, so that plans stay repeatable."""

import math
from collections.abc import Iterator
from contextlib import contextmanager


class Budget:
    """A step is about one exact fit. A search that is refused a step returns what it has, or nothing."""

    def __init__(self, steps: float = math.inf) -> None:
        self.left = steps
        self.ran_out = False
        self.gave_up = False  # some search ended early, for lack of steps or because it was too large to begin
        self._floor = 0.0

    @property
    def spare(self) -> float:
        """What may be spent under the present limit."""
        return self.left - self._floor

    @contextmanager
    def limited(self, steps: float) -> Iterator[None]:
        """The searches inside may spend no more than this of what is left."""
        floor, self._floor = self._floor, max(self._floor, self.left - steps)
        yield
        self._floor = floor

    def spend(self, steps: float = 1) -> bool:
        if self.left - steps < self._floor:
            self.ran_out = self.gave_up = True
            return False
        self.left -= steps
        return True
