"""Remembers each node's best site for a request, so that a like pod scores only the nodes that have changed since.

It is exact: the nodes that it leaves out are beaten by one that it lists.
"""

from collections.abc import Hashable

import numpy as np

from numafit.engine.plugins.config import Config, Level
from numafit.engine.search.index.arrays import CLAIMABLE, Bools, Floats, Ints
from numafit.engine.search.index.sites import ScoreContext, Sites, may_have_sites, sites_on

_MOST_REQUESTS = 64
_MOST_CHANGED = 48  # nodes, beyond which it pays to remember their scores too
_ROUNDING = 1e-6  # points; the parts of a level are added in another order here


class Shortlists:
    def __init__(self) -> None:
        self._basis: Hashable = None
        self._known: dict[Hashable, _BestSites | None] = {}  # None for a request that has been seen only once

    def columns(self, config: Config, context: ScoreContext, feasible: Bools) -> Ints | None:
        """The feasible nodes that may have the best site. None for a request that is not known yet."""
        arrays = context.arrays
        plugins = (plugin.basis(context) for level in config.levels for plugin in level.plugins.values())
        basis = (arrays.layout, context.devices, CLAIMABLE in arrays.grids, *plugins)
        if basis != self._basis:
            self._basis, self._known = basis, dict.fromkeys(self._known)
        seen, known = context.request in self._known, self._known.pop(context.request, None)
        if len(self._known) >= _MOST_REQUESTS:
            del self._known[next(iter(self._known))]
        known = self._known[context.request] = known or (_BestSites(config, context) if seen else None)
        return known.columns(context, feasible) if known else None


class _BestSites:
    def __init__(self, config: Config, context: ScoreContext) -> None:
        count = len(context.arrays.entries)
        self._levels = [(_part(level, lasting=True), _part(level, lasting=False)) for level in config.levels]
        self._costs: list[Floats | None] = [None] * len(self._levels)  # the lasting part, of each node's best site
        self._has_site: Bools = np.zeros(count, np.bool_)
        self._score(context, may_have_sites(context.arrays, context.request).nonzero()[0])

    def columns(self, context: ScoreContext, feasible: Bools) -> Ints:
        changed = context.arrays.written > self._writes
        if len(again := changed.nonzero()[0]) > _MOST_CHANGED:
            self._score(context, again)
            again = again[:0]
        self._has_site[again] = False
        best = (self._has_site & feasible).nonzero()[0]
        for (_, passing), lasting in zip(self._levels, self._costs, strict=True):
            if len(best) < 2:
                break
            now = passing.cost(Sites(context, best, best * 0, np.ones(len(best)))) if passing else None
            if lasting is not None and now is not None:
                total = lasting.take(best) + now
                best = best.compress(total <= total.min() + _ROUNDING)
                break
            if (cost := now if lasting is None else lasting.take(best)) is not None:
                best = best.compress(cost == cost.min())
        else:
            best = best[:1]
        return np.sort(np.concatenate([best, again.compress(feasible.take(again))]))

    def _score(self, context: ScoreContext, columns: Ints) -> None:
        self._writes, self._has_site[columns] = context.arrays.writes, False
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


def _part(level: Level, *, lasting: bool) -> Level | None:
    plugins = {name: plugin for name, plugin in level.plugins.items() if plugin.lasting is lasting}
    return Level(plugins) if plugins else None
