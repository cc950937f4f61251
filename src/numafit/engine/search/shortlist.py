"""Remembers each node's best site for a request, so that a like pod scores only the nodes that have changed since.

It is exact: the nodes that it leaves out are beaten by one that it lists.
"""

from collections.abc import Hashable

import numpy as np

from numafit.engine.plugins.config import Config, Level
from numafit.engine.search.index.arrays import CLAIMABLE, Bools, Floats, Ints, moved
from numafit.engine.search.index.sites import ScoreContext, Sites, may_have_sites, sites_on

_MOST_REQUESTS = 64
_MOST_CHANGED = 128  # nodes, beyond which it pays to remember their scores too
_LEADERS = 192  # the best nodes that are kept in order; more, so that they outlast those changes
_ROUNDING = 1e-6  # points; the parts of a level are added in another order here
_NOWHERE = np.zeros(0, np.intp)


class Shortlists:
    def __init__(self) -> None:
        self._basis: Hashable = None
        self._known: dict[Hashable, _BestSites | None] = {}  # None for a request that has been seen only once

    def columns(self, config: Config, context: ScoreContext, feasible: Bools) -> Ints | None:
        """The feasible nodes that may have the best site. None for a request that is not known yet."""
        plugins = (plugin.basis(context) for level in config.levels for plugin in level.plugins.values())
        basis = (context.devices, CLAIMABLE in context.arrays.grids, *plugins)
        if basis != self._basis:
            self._basis, self._known = basis, dict.fromkeys(self._known)
        seen, known = context.request in self._known, self._known.pop(context.request, None)
        if len(self._known) >= _MOST_REQUESTS:
            del self._known[next(iter(self._known))]
        known = self._known[context.request] = known or (_BestSites(config, context) if seen else None)
        return known.columns(context, feasible) if known else None

    def rearrange(self, before: Ints) -> None:
        """`before` has each node's earlier column, or -1 for a new one."""
        for known in filter(None, self._known.values()):
            known.rearrange(before)


class _BestSites:
    def __init__(self, config: Config, context: ScoreContext) -> None:
        count = len(context.arrays.entries)
        self._levels = [(_part(level, lasting=True), _part(level, lasting=False)) for level in config.levels]
        self._costs: list[Floats | None] = [None] * len(self._levels)  # the lasting part, of each node's best site
        self._has_site: Bools = np.zeros(count, np.bool_)
        self._leaders: Ints | None = None  # the best few by their lasting costs, in order
        self._score(context, may_have_sites(context.arrays, context.request).nonzero()[0])

    def columns(self, context: ScoreContext, feasible: Bools) -> Ints:
        (again,) = (context.arrays.written > self._writes).nonzero()
        if len(again) > _MOST_CHANGED:
            self._score(context, again)
            again = again[:0]
        self._has_site[again] = False
        open_ = self._has_site & feasible
        best = self._first_leader(context, open_)
        if not len(best):
            best = self._best(context, open_.nonzero()[0])
        return np.sort(np.concatenate([best, again.compress(feasible.take(again))]))

    def rearrange(self, before: Ints) -> None:
        self._has_site, self._leaders = moved(self._has_site, before), None
        self._costs = [None if cost is None else moved(cost, before) for cost in self._costs]

    def _first_leader(self, context: ScoreContext, open_: Bools) -> Ints:
        """Empty if none is open, or if passing costs count for this pod."""
        nowhere = Sites(context, _NOWHERE, _NOWHERE, np.ones(0))
        if any(passing.cost(nowhere) is not None for _, passing in self._levels if passing):
            return _NOWHERE
        if self._leaders is None:
            self._leaders = _first_few([cost for cost in self._costs if cost is not None], self._has_site.nonzero()[0])
        return self._leaders.compress(open_.take(self._leaders))[:1]

    def _best(self, context: ScoreContext, best: Ints) -> Ints:
        for (_, passing), lasting in zip(self._levels, self._costs, strict=True):
            if len(best) < 2:
                break
            now = passing.cost(Sites(context, best, best * 0, np.ones(len(best)))) if passing else None
            if lasting is not None and now is not None:
                total = lasting.take(best) + now
                return best.compress(total <= total.min() + _ROUNDING)
            if (cost := now if lasting is None else lasting.take(best)) is not None:
                best = best.compress(cost == cost.min())
        return best[:1]

    def _score(self, context: ScoreContext, columns: Ints) -> None:
        self._writes, self._has_site[columns], self._leaders = context.arrays.writes, False, None
        if not (len(columns) and len(sites := sites_on(context, columns))):
            return
        self._has_site[sites.column] = True
        for at, (level, _) in enumerate(self._levels):
            if level and (cost := level.cost(sites)) is not None:
                if (least := self._costs[at]) is None:
                    least = self._costs[at] = np.zeros(len(self._has_site))
                least[columns] = np.inf
                np.minimum.at(least, sites.column, cost)
                if not (keep := cost == least.take(sites.column)).all():
                    sites = sites.only(keep.nonzero()[0])


def _first_few(costs: list[Floats], columns: Ints) -> Ints:
    """The start of the columns' order by these costs and then by number, without sorting them all."""
    for every in costs:
        if len(columns) <= _LEADERS:
            break
        cost = every.take(columns)
        if np.count_nonzero(keep := cost == cost.min()) < _LEADERS:
            columns = columns.compress(cost <= np.partition(cost, _LEADERS - 1)[_LEADERS - 1])
            break
        columns = columns.compress(keep)
    return columns.take(np.lexsort([columns, *(cost.take(columns) for cost in reversed(costs))])[:_LEADERS])


def _part(level: Level, *, lasting: bool) -> Level | None:
    plugins = {name: plugin for name, plugin in level.plugins.items() if plugin.lasting is lasting}
    return Level(plugins) if plugins else None
