"""The evictions under way, and what they leave of each disruption budget."""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

from numafit.engine.constraints.selector_index import PodCounts, SelectorIndex
from numafit.model.batch import DisruptionBudget
from numafit.model.constraints import PodSelector
from numafit.model.pod import Pod

_EVICTION_TAKES = 30.0  # seconds after which a pod that is still not terminating may be chosen again
_REFUSAL_LASTS = 10.0  # seconds for which a pod that could not be evicted is left alone


class _Eviction(NamedTuple):
    expires: float
    allowed: dict[str, int]  # what the status of each budget that covers the pod said before


class Disruptions:
    def __init__(self, pods: Callable[[], Iterable[Pod]], is_bound: Callable[[Pod], bool]) -> None:
        self.budgets: dict[str, DisruptionBudget] = {}
        self.evicting: dict[str, _Eviction] = {}  # by UID
        self.refused: dict[str, float] = {}  # by UID, until when
        self._gone: list[_Eviction] = []  # done, but a budget's status may not show it yet
        self._pods, self._is_bound = pods, is_bound
        self.reindex()

    @property
    def next_due(self) -> float:
        evictions = (*self.evicting.values(), *self._gone)
        return min((*(each.expires for each in evictions), *self.refused.values()), default=math.inf)

    def reindex(self) -> None:
        self.labelled = PodCounts(lambda: ((pod, "") for pod in self._pods()))  # the cluster tells it of each pod
        self._index: SelectorIndex[str] = SelectorIndex()
        for key, budget in self.budgets.items():
            self._index.add(_selector(budget), key)

    def set_budget(self, key: str, budget: DisruptionBudget | None) -> bool:
        if old := self.budgets.pop(key, None):
            self._index.remove(_selector(old), key)
        if budget:
            self.budgets[key] = budget
            self._index.add(_selector(budget), key)
        if budget != old:
            self._drop_if_shown(key, or_uncounted=True)
        return budget != old

    def covering(self, pod: Pod) -> list[str]:
        return [key for key in self._index.candidates(pod) if self.labelled.matches(_selector(self.budgets[key]), pod)]

    def start(self, pod: Pod, now: float) -> None:
        allowed = {key: self.budgets[key].allowed or 0 for key in self.covering(pod)}
        self.evicting[pod.uid] = _Eviction(now + _EVICTION_TAKES, allowed)

    def fail(self, uid: str, now: float) -> None:
        if self.evicting.pop(uid, None):
            self.refused[uid] = now + _REFUSAL_LASTS

    def finish(self, uid: str) -> None:
        if (eviction := self.evicting.pop(uid, None)) and eviction.allowed:
            self._gone.append(eviction)
            for key in eviction.allowed:
                self._drop_if_shown(key)

    def expire(self, now: float) -> None:
        self.evicting = {uid: each for uid, each in self.evicting.items() if each.expires > now}
        self.refused = {uid: until for uid, until in self.refused.items() if until > now}
        self._gone = [each for each in self._gone if each.expires > now]

    def is_leaving(self, pod: Pod) -> bool:
        return pod.terminating or pod.uid in self.evicting

    def allowed(self, key: str) -> int:
        """A status may lag behind our evictions, so it shows only as many of them as it has fallen by."""
        budget, before = self.budgets[key], self._charged(key)
        if budget.allowed is not None:
            return min(budget.allowed, max([budget.allowed, *before]) - len(before))
        pods = (pod for pod, _ in self.labelled.candidates(_selector(budget)))
        staying = [pod for pod in pods if key in self.covering(pod) and not (pod.ended or self.is_leaving(pod))]
        # Evicted pods come back as replacements, so they still count as expected.
        healthy, expected = sum(map(self._is_bound, staying)), len(staying) + len(before)
        if budget.max_unavailable is not None:
            return healthy - expected + _pods(budget.max_unavailable, expected)
        return healthy - _pods(budget.min_available or 0, expected)

    def _charged(self, key: str) -> list[int]:
        return [each.allowed[key] for each in (*self.evicting.values(), *self._gone) if key in each.allowed]

    def _drop_if_shown(self, key: str, *, or_uncounted: bool = False) -> None:
        now, before = self.budgets[key].allowed if key in self.budgets else None, self._charged(key)
        shown = or_uncounted if now is None else now <= max(before, default=0) - len(before)
        if shown and not any(key in each.allowed for each in self.evicting.values()):
            rest = (_Eviction(at, {k: n for k, n in allowed.items() if k != key}) for at, allowed in self._gone)
            self._gone = [each for each in rest if each.allowed]


def _selector(budget: DisruptionBudget) -> PodSelector:
    return PodSelector(budget.selector, frozenset([budget.namespace]))


def _pods(amount: int | float, expected: int) -> int:
    return amount if isinstance(amount, int) else math.ceil(round(amount * expected, 6))
