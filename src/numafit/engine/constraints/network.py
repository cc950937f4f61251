"""The cluster's HyperNodes. A broken part of their tree is left out, and the rest goes on working."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from numafit.engine.constraints.domains import Domains, NetworkDomain, NodeColumns
from numafit.engine.constraints.name_patterns import matching
from numafit.engine.constraints.table import Cache, NodeTable
from numafit.model.network import HyperNode, NetworkLimit


class Network:
    """Everything is built when it is first needed."""

    def __init__(self) -> None:
        self.hypernodes: dict[str, HyperNode] = {}

    def set_table(self, table: NodeTable) -> None:
        self._table = table
        self._by_label: Cache[str, Domains] = Cache(lambda key: Domains.of_label(table, key))
        self._tree: Domains | None = None
        self._tier_numbers: dict[str, int] | None = None

    def set_object(self, hypernode: HyperNode, present: bool) -> None:
        if self.hypernodes.get(hypernode.name) != (hypernode if present else None):
            self._tree = self._tier_numbers = None
            self.hypernodes[hypernode.name] = hypernode
            if not present:
                del self.hypernodes[hypernode.name]

    @property
    def tree(self) -> Domains:
        if self._tree is None:
            top = 1 + max((each.tier for each in self.hypernodes.values()), default=0)
            self._tree = Domains(self._domains(), top, self._table.size)
        return self._tree

    @property
    def tier_numbers(self) -> dict[str, int]:
        """By name. One that several tiers have means the lowest."""
        if self._tier_numbers is None:
            self._tier_numbers = {each.tier_name: each.tier for each in self.ascending()[::-1] if each.tier_name}
        return self._tier_numbers

    def domains(self, limit: NetworkLimit) -> Domains:
        return self._by_label[limit.label] if limit.label else self.tree

    def highest_tier(self, limit: NetworkLimit) -> int:
        """Of the domains that meet the limit; -1 if none can."""
        top = self.domains(limit).top
        if not limit.hard:
            return top
        if limit.tier_name:
            return self.tier_numbers.get(limit.tier_name, -1)
        # As in Volcano, the whole cluster is one tier above the highest HyperNode.
        return top - 1 if limit.tier is None or not self.hypernodes else limit.tier

    def ascending(self) -> list[HyperNode]:
        return sorted(self.hypernodes.values(), key=lambda each: (each.tier, each.name))

    def _domains(self) -> Iterator[NetworkDomain]:
        table, ascending = self._table, self.ascending()
        patterns = list({pattern: None for each in ascending for pattern in each.patterns})
        matches = matching(patterns, table.positions)
        columns: dict[str, NodeColumns] = {}
        parent_tiers: defaultdict[str, list[int]] = defaultdict(list)
        for each in ascending:
            # Tiers that must fall on the way down also cut every cycle.
            children = [name for name in each.children if name in columns and self.hypernodes[name].tier < each.tier]
            own = {table.positions[name] for name in each.nodes if name in table.positions}
            own.update(*(matches[pattern] for pattern in each.patterns))
            own.update(*(table.selected(selector).nonzero()[0].tolist() for selector in each.selectors))
            own.update(*(columns[name].tolist() for name in children))
            columns[each.name] = np.array(sorted(own), np.intp)
            for name in children:
                parent_tiers[name].append(each.tier)
        for each in ascending:
            parent_tier = min(parent_tiers[each.name], default=None)
            yield NetworkDomain(f"HyperNode {each.name}", each.tier, columns[each.name], parent_tier)
