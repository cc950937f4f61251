"""Finds a pod's node: the arrays rank every site optimistically, and exact fits run best first until none can win."""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np
from msgspec import Struct

from numafit.engine.fit.fit import NO_PREFERENCE
from numafit.engine.fit.pin.fit import CellPreference
from numafit.engine.fit.result import Fit
from numafit.engine.nodes.node_info import NodeInfo
from numafit.engine.plugins.network_topology import hypernode_emptiness
from numafit.engine.plugins.rules import counted_devices
from numafit.engine.search.budget import Budget
from numafit.engine.search.filters import Filters
from numafit.engine.search.index.arrays import SPARE, Arrays, Floats, Ints
from numafit.engine.search.index.sites import ScoreContext, Sites, may_have_sites, sites_on
from numafit.model.refusal import Refusal

Rank = tuple[float, ...]  # lower is better: remote memory, each level's cost, the column, the row

MANY_NODES = 200


class Choice(Struct, frozen=True):
    entry: NodeInfo
    fit: Fit


class Search:
    """Ranks the nodes that pass the filters, and is valid as long as they are."""

    def __init__(self, filters: Filters, budget: Budget | None = None) -> None:
        self.filters, self.config, self.pod, self.arrays = filters, filters.config, filters.pod, filters.ledger.arrays
        self.refused: dict[int, Refusal] = {}  # what the exact fit said, by column
        self._budget = budget or Budget()
        self._devices = counted_devices(self.config.rules, tuple(self.arrays.allocatable))
        self._claims = filters.claims
        self._levels: list[Callable[[Sites], Floats | None]] = [level.cost for level in self.config.levels]
        # What the pod itself calls for comes before the configured ranking. Each completes "it has ... there".
        self.own_levels: dict[str, Callable[[Sites], Floats]] = {**self._claims.levels()} if self._claims else {}
        if self.pod.request.alignment.borrows:
            self.own_levels["more idle CPU to borrow"] = lambda sites: -sites.node_free(SPARE)
        self._levels[:0] = self.own_levels.values()
        wants_none = not self._claims and not any(name in self._devices for name, _ in self.pod.request.total)
        self._spare = self._devices if self.config.rules.spare_devices and wants_none else ()

    def best(self) -> Choice | None:
        if not self._budget.spend(ranking_steps(self.arrays)):
            return None
        shortlist = self._shortlist()
        if not (sites := self._sites() if shortlist is None else self.sites_on(shortlist) if len(shortlist) else None):
            return None
        # Nearly always the most promising site is real, and then nothing can beat it.
        column, row, width = self._most_promising(sites)
        outcome = self.fit(column, (row,))
        if isinstance(outcome, Fit) and not outcome.remote and (_row(outcome), outcome.width) == (row, width):
            return Choice(self.arrays.entries[column], outcome)

        best: tuple[Rank, Choice] | None = None
        for bound, column, rows in self._nodes_by_bound((shortlist is not None and self._sites()) or sites):
            if (best and bound >= best[0]) or not self._budget.spend():
                break
            if isinstance(outcome := self.fit(column, rows), Fit):
                rank = self.rank(column, outcome)
                if best is None or rank < best[0]:
                    best = rank, Choice(self.arrays.entries[column], outcome)
        return best[1] if best else None

    def every(self) -> Iterator[Choice]:
        """Each node and set of cells that the pod could have, the best node first. The ledger may change and return."""
        sites = self._sites(alike_too=True) if self._budget.spend(ranking_steps(self.arrays)) else None
        for _, column, rows in self._nodes_by_bound(sites) if sites else ():
            seen = set()
            for row in rows:
                if not self._budget.spend():
                    return
                if isinstance(outcome := self.fit(column, (row,)), Fit) and outcome.placement.cells not in seen:
                    seen.add(outcome.placement.cells)
                    yield Choice(self.arrays.entries[column], outcome)

    def fit(self, column: int, rows: tuple[int, ...] = ()) -> Fit | Refusal:
        """The exact fit in a node's cells, preferring `rows` in that order."""
        entry = self.arrays.entries[column]
        chooses_cells = self.pod.request.alignment.bind and entry.report and not entry.report.kubelet.static_cpus
        preference = CellPreference(tuple(row - 1 for row in rows if row), self._spare)
        outcome = self.filters.check(entry, preference if chooses_cells else NO_PREFERENCE)
        if isinstance(outcome, Refusal):
            self.refused[column] = outcome
        return outcome

    def cell_order(self, column: int) -> tuple[int, ...]:
        """The rows of all of a node's cells, as the ranking orders them."""
        rows = np.arange(1, self.arrays.cell_count[column] + 1)
        sites = Sites(self.context, np.full(len(rows), column), rows, np.ones(len(rows)))
        return tuple(rows[np.lexsort([rows, *self._costs(sites)[::-1]])].tolist())

    def rank(self, column: int, outcome: Fit) -> Rank:
        costs = self._costs(self.site_of(column, outcome))
        return (outcome.remote, *(float(cost[0]) for cost in costs), column, _row(outcome))

    def site_of(self, column: int, outcome: Fit) -> Sites:
        return Sites(self.context, np.array([column]), np.array([_row(outcome)]), np.array([float(outcome.width)]))

    @cached_property
    def context(self) -> ScoreContext:
        weighed = self.config.preferences
        scores = self.filters.ledger.constraints.preferences(self.pod, self.filters.feasible) if weighed else {}
        preferences = {name: values for name, values in scores.items() if name in weighed}
        groups = self._claims.broken_groups if self._claims else None
        ledger, request, emptiness = self.filters.ledger, self.filters.site_request, None
        if self.config.rules.tier_fading is not None and ledger.constraints.network.hypernodes:
            emptiness = hypernode_emptiness(ledger.constraints.network.tree, self.arrays, request, self.config.rules)
        return ScoreContext(self.arrays, request, ledger.mix, self._devices, preferences, groups, emptiness)

    def _shortlist(self) -> Ints | None:
        """Only where the nodes are too unlike for one of each class to be few."""
        arrays = self.arrays
        if len(arrays.entries) < MANY_NODES or self.own_levels or self._claims:
            return None
        if arrays.class_count < MANY_NODES and not self.context.preferences:
            return None
        columns = self.filters.ledger.shortlists.columns(self.config, self.context, self.filters.feasible)
        return (
            columns
            if columns is None or len(columns) < MANY_NODES or self.context.preferences
            else self.representatives(self._fullest(columns))
        )

    def _sites(self, *, alike_too: bool = False) -> Sites | None:
        roomy = may_have_sites(self.arrays, self.filters.site_request)
        if not roomy.any() or not len(columns := (roomy & self.filters.feasible).nonzero()[0]):
            return None
        each_counts = alike_too or self.context.preferences
        return self.sites_on(columns if each_counts else self.representatives(self._fullest(columns)))

    def _fullest(self, columns: Ints) -> Ints:
        """Of nodes that are alike, only those in the fullest HyperNodes can win."""
        if (emptiness := self.context.hypernode_emptiness) is None:
            return columns
        classes, costs = self.classes.take(columns), emptiness.take(columns)
        least = np.full(len(self.classes) if self._claims else self.arrays.class_count, np.inf)
        np.minimum.at(least, classes, costs)
        return columns.compress(least.take(classes) == costs)

    def sites_on(self, columns: Ints) -> Sites:
        sites = sites_on(self.context, columns)
        return self._claims.sites(sites) if self._claims else sites

    @cached_property
    def classes(self) -> Ints:
        """Small numbers, equal for the nodes that this pod cannot tell apart."""
        classes = self.arrays.equivalence_class
        return np.unique(classes << 32 | self._claims.index.code, return_inverse=True)[1] if self._claims else classes

    def representatives(self, columns: Ints) -> Ints:
        """Of nodes that are alike, only the first by name can win."""
        classes = self.classes.take(columns)
        first = np.empty(len(self.classes) if self._claims else self.arrays.class_count, np.intp)
        first[classes[::-1]] = columns[::-1]  # the last assignment stays
        return columns.compress(first.take(classes) == columns)

    def _most_promising(self, sites: Sites) -> tuple[int, int, float]:
        for level in self._levels:
            if len(sites) > 1 and (cost := level(sites)) is not None:
                (keep,) = (cost == cost[cost.argmin()]).nonzero()
                sites = sites if len(keep) == len(sites) else sites.only(keep)
        first = (sites.column * self.arrays.rows + sites.row).argmin()
        return int(sites.column[first]), int(sites.row[first]), float(sites.width[first])

    def _nodes_by_bound(self, sites: Sites) -> Iterator[tuple[Rank, int, tuple[int, ...]]]:
        """Each node with the rank of its best site, and its sites' rows in order."""
        keys = [*self._costs(sites), sites.column, sites.row]
        order = np.lexsort(keys[::-1])
        columns, rows = sites.column[order], sites.row[order]
        for first in np.sort(np.unique(columns, return_index=True)[1]).tolist():
            column = int(columns[first])
            yield (False, *(float(key[order[first]]) for key in keys)), column, tuple(rows[columns == column].tolist())

    def _costs(self, sites: Sites) -> list[Floats]:
        return [cost for level in self._levels if (cost := level(sites)) is not None]


def ranking_steps(arrays: Arrays) -> int:
    """What it costs to rank all nodes and fit the best."""
    return 2 + len(arrays.entries) // 2000


def _row(outcome: Fit) -> int:
    return 0 if outcome.position is None else outcome.position + 1
