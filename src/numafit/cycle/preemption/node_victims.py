"""The sets of one node's pods whose eviction might make a pod fit there, the cheapest first."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import chain, combinations, islice

import numpy as np

from numafit.cycle.preemption.policy import Cost, EvictionPolicy, units_of
from numafit.engine.nodes.node_info import NodeInfo
from numafit.engine.search.index.arrays import Bools
from numafit.engine.search.index.evictable import Shortfall, gains_of
from numafit.model.pod import Pod

_MOST_SETS = 511  # all of them, for up to 9 pods


class NodeVictims:
    """It goes by amounts alone, so each set still needs an exact fit. Valid until a pod is evicted from the node."""

    def __init__(self, entry: NodeInfo, policy: EvictionPolicy, shortfall: Shortfall, paid: float) -> None:
        """Evictions up to the priority `paid` are as good as any, since one such is planned already."""
        self.entry, self._paid = entry, paid
        pods = [each.pod for each in reversed(entry.pods.values()) if policy.may_go(each.pod)]
        units = units_of(pods, {key for pod in pods if pod.group for key in policy.broken_gangs([pod])})
        costs = sorted((cost, turn) for turn, unit in enumerate(units) if (cost := policy.price(unit)))
        self._units = [units[turn] for _, turn in costs]
        self.pods = list(chain.from_iterable(self._units))
        self.complete = 1 << len(costs) <= _MOST_SETS + 1
        self._costs = np.array([cost for cost, _ in costs]).reshape(-1, 4)
        keys, self._ways = shortfall.ways(entry.column)
        gains = (
            [gains_of(entry, pod.uid, policy.cluster.ledger.devices.held_by(pod.uid)) for pod in unit]
            for unit in self._units
        )
        totals = [[sum([each.get(key, 0) for each in unit]) for key in keys] for unit in gains]
        self._gains = np.array(totals).reshape(len(costs), len(keys))

    def sets(self) -> Iterator[tuple[Cost, list[Pod]]]:
        sets = _small_sets(len(self._units))
        sets = sets if self.complete else np.vstack([sets, *self._spared(lambda _: True)])
        return self._by_cost(sets[self._enough(sets)])

    def greedy_sets(self, fits: Callable[[list[Pod]], bool]) -> Iterator[tuple[Cost, list[Pod]]]:
        """Those that are left when pods are spared one by one while the pod still `fits`."""
        return self._by_cost(np.array(list(self._spared(fits))))

    def _enough(self, sets: Bools) -> Bools:
        return np.asarray(((sets @ self._gains)[..., None, :] >= self._ways).all(axis=-1).any(axis=-1))

    def _spared(self, fits: Callable[[list[Pod]], bool]) -> Iterator[Bools]:
        """The dearest are spared first, and then for each cell those outside it first."""
        holdings, dearest = self.entry.holdings, range(len(self._units))[::-1]
        cells = [holdings[pod.uid].cells if pod.uid in holdings else () for pod, *_ in self._units]
        for cell in (None, *sorted(set(chain.from_iterable(cells)))):
            going = np.ones(len(self._units), np.bool_)
            for index in sorted(dearest, key=lambda at: cell is None or cell in cells[at] or not cells[at]):
                going[index] = False
                going[index] = not (going.any() and self._enough(going) and fits(self._pods_of(going)))
            yield going

    def _by_cost(self, sets: Bools) -> Iterator[tuple[Cost, list[Pod]]]:
        top, age = (np.where(sets, self._costs[:, at], -np.inf).max(axis=1, initial=-np.inf) for at in (0, 3))
        costs = np.array([np.maximum(top, self._paid), *(sets @ self._costs[:, 1:3]).T, age])
        for index in np.lexsort([*sets.T, *costs[::-1]]):  # among equals, the pods that came last go
            yield tuple(costs[:, index].tolist()), self._pods_of(sets[index])

    def _pods_of(self, going: Bools) -> list[Pod]:
        return [pod for index in going.nonzero()[0] for pod in self._units[index]]


@lru_cache(maxsize=256)
def _small_sets(count: int) -> Bools:
    chosen = list(islice(chain.from_iterable(combinations(range(count), n + 1) for n in range(count)), _MOST_SETS))
    sets = np.zeros((len(chosen), count), np.bool_)
    for row, indexes in zip(sets, chosen, strict=True):
        row[list(indexes)] = True
    return sets
