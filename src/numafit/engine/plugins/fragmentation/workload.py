"""The kinds of pod that the cluster has, running and waiting."""

from collections.abc import Iterator
from functools import lru_cache

from numafit.model.request import Request
from numafit.model.resources import Amounts

_SIGNIFICANT_BITS = 3


class WorkloadMix:
    """Pods whose amounts are within about a fifth of each other are one kind, so there are never very many."""

    def __init__(self) -> None:
        self.pods = 0
        self.changes = 0  # only grows, so that a plugin can tell how stale its weights are
        self.prices: object = None  # what the plugin has worked out from it
        self._sums: dict[Amounts, list[int]] = {}  # the number of pods, then their total of each resource

    def __len__(self) -> int:
        return len(self._sums)

    def count(self, request: Request, change: int) -> None:
        kind = _kind_of(request)
        sums = self._sums.get(kind) or self._sums.setdefault(kind, [0] * (1 + len(kind)))
        sums[0] += change
        for index, (_, amount) in enumerate(request.total, 1):
            sums[index] += change * amount
        if not sums[0]:
            del self._sums[kind]
        self.pods += change
        self.changes += 1

    def kinds(self) -> Iterator[tuple[int, dict[str, int]]]:
        """Each kind's number of pods and their mean request, in an order that does not depend on their history."""
        for kind in sorted(self._sums):
            count, *totals = self._sums[kind]
            yield count, {name: total // count for (name, _), total in zip(kind, totals, strict=True)}


@lru_cache(maxsize=4096)
def _kind_of(request: Request) -> Amounts:
    shifts = (max(0, amount.bit_length() - _SIGNIFICANT_BITS) for _, amount in request.total)
    return tuple((name, amount >> shift << shift) for (name, amount), shift in zip(request.total, shifts, strict=True))
