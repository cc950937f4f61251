"""Sets of nodes that are close on the network: HyperNodes, or the nodes with one value of a label."""

from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from numafit.engine.constraints.table import Mask, NodeTable, Scores

NodeColumns = NDArray[np.intp]

_FEW_CHANGES = 16


class NetworkDomain(Struct, frozen=True):
    name: str
    tier: int
    columns: NodeColumns
    parent_tier: int | None = None  # the lowest, if it has several parents


class Domains:
    """They are numbered. The last is the whole cluster, at the tier `top`. The cluster must have a node."""

    def __init__(self, domains: Iterable[NetworkDomain], top: int, size: int) -> None:
        every = [*(each for each in domains if len(each.columns)), NetworkDomain("", top, np.arange(size))]
        self.top, self.size = top, size
        self.names, self.columns = [each.name for each in every], [each.columns for each in every]
        self.tiers = np.array([each.tier for each in every])
        self._parent_tiers = np.array([*(each.parent_tier or top for each in every[:-1]), np.inf])
        self._members = np.concatenate(self.columns)
        self._starts = np.cumsum([0, *map(len, self.columns[:-1])])
        self._tracked: dict[Hashable, tuple[Scores, Scores]] = {}

    @classmethod
    def of_label(cls, table: NodeTable, key: str) -> "Domains":
        label = table.labels[key]
        parts = np.split(label.codes.argsort(kind="stable"), np.bincount(label.codes).cumsum())
        values = sorted((value, number) for value, number in label.numbers.items() if value is not None)
        return cls((NetworkDomain(f"{key}={value}", 1, parts[number]) for value, number in values), 2, table.size)

    def totals(self, amounts: Scores) -> Scores:
        """By domain, from amounts by node. The nodes are the last axis."""
        totals: Scores = np.add.reduceat(amounts.take(self._members, axis=-1), self._starts, axis=-1)
        return totals

    def tracked(self, key: Hashable, amounts: Scores) -> Scores:
        """As `totals`, for amounts of which few have changed since the last call with this key. It is read-only."""
        if key not in self._tracked or len(changed := (self._tracked[key][0] != amounts).nonzero()[0]) > _FEW_CHANGES:
            self._tracked[key] = amounts.copy(), self.totals(amounts)
            return self._tracked[key][1]
        seen, totals = self._tracked[key]
        for column in changed.tolist():
            totals[self._domains_of[column]] += amounts[column] - seen[column]
            seen[column] = amounts[column]
        return totals

    @cached_property
    def _domains_of(self) -> list[NodeColumns]:
        numbers = np.repeat(np.arange(len(self.names)), list(map(len, self.columns)))
        return np.split(numbers[self._members.argsort()], np.bincount(self._members).cumsum())

    def lowest(self, values: NodeColumns) -> NodeColumns:
        lowest: NodeColumns = np.minimum.reduceat(values.take(self._members), self._starts)
        return lowest

    def nodes(self, number: int) -> Mask:
        mask = np.zeros(self.size, np.bool_)
        mask[self.columns[number]] = True
        return mask

    def nodes_of(self, domains: Mask) -> Mask:
        mask = np.zeros(self.size, np.bool_)
        mask[self._members[domains.repeat(np.diff(self._starts, append=len(self._members)))]] = True
        return mask

    def holding(self, columns: Sequence[int]) -> Mask:
        """The domains that have all these nodes."""
        if not columns:
            return np.ones(len(self.names), np.bool_)
        marked = np.zeros(self.size)
        marked[list(columns)] = 1
        holding: Mask = self.totals(marked) == marked.sum()
        return holding

    def widest(self, tier: int) -> Mask:
        """The domains up to this tier that are not part of another such."""
        widest: Mask = (self.tiers <= tier) & (self._parent_tiers > tier)
        return widest

    @cached_property
    def layers(self) -> dict[int, NodeColumns]:
        """For each tier below the top, ascending: each node's domain of that tier, or else the whole cluster."""
        layers: dict[int, NodeColumns] = {}
        for number in (-self.tiers[:-1]).argsort(kind="stable")[::-1].tolist():  # the first of a tier is written last
            if (tier := int(self.tiers[number])) not in layers:
                layers[tier] = np.full(self.size, len(self.names) - 1)
            layers[tier][self.columns[number]] = number
        return layers
