"""The kinds of pod that the cluster has, running and waiting."""

from collections import Counter

from numafit.model.request import Request
from numafit.model.resources import Amounts


class Mix:
    def __init__(self) -> None:
        self.kinds: Counter[Amounts] = Counter()
        self.changes = 0  # only grows, so that a plugin can tell how stale its weights are

    def count(self, request: Request, change: int) -> None:
        self.kinds[request.total] += change
        if not self.kinds[request.total]:
            del self.kinds[request.total]
        self.changes += 1
