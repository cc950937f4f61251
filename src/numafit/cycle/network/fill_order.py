"""Inside a wide domain, members fill one small domain after another, so that they span as few as can be."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from numafit.engine.constraints.domains import Domains
from numafit.engine.search.index.arrays import Bools, Floats, Ints


def fill_order(domains: Domains, number: int, slots: Floats, wanted: float, hosts: Sequence[int]) -> Ints | None:
    """Each node's turn, or None if the domain has no smaller ones. `slots` is how many members each node takes.

    At each tier, the domains that already have members go first, then the roomiest, and last the tightest that takes
    the rest.
    """
    layers = [layer for tier, layer in domains.layers.items() if tier < domains.tiers[number]]
    if not layers:
        return None
    columns, count = domains.columns[number], len(domains.names)
    hosting, turns = np.zeros(domains.size), np.zeros(len(columns), np.intp)
    hosting[list(hosts)] = 1
    for layer in reversed(layers):
        parts, part_of = np.unique(turns * count + layer[columns], return_inverse=True)
        room, unused = np.bincount(part_of, slots[columns]), np.bincount(part_of, hosting[columns]) == 0
        rank = parts // count * 4 + (parts % count == count - 1) * 2 + unused  # nodes in no domain of the tier go last
        order = np.lexsort([-room, rank])
        if (last := int(room[order].cumsum().searchsorted(wanted))) < len(order):
            later, rest = order[last:], wanted - room[order[:last]].sum()
            enough = (rank[later] == rank[later[0]]) & (room[later] >= rest)
            tightest = last + int(np.where(enough, room[later], np.inf).argmin())
            order[last : tightest + 1] = np.roll(order[last : tightest + 1], 1)
        turns = order.argsort()[part_of]
    every = np.full(domains.size, turns.max() + 1)
    every[columns] = turns
    return every


class Filling:
    """How far each kind of member has come in a fill order."""

    def __init__(self, turns: Ints) -> None:
        self.turns = turns
        self._reached: dict[int, int] = {}

    def masks(self, kind: int, feasible: Callable[[], Bools]) -> Iterator[Bools]:
        """The nodes to try, more each time. It ends where only all of them are left."""
        yield self.turns <= (reached := self._reached.get(kind, 0))
        later, step = np.unique(self.turns[feasible() & (self.turns > reached)]), 1
        while step <= len(later):
            self._reached[kind] = int(later[step - 1])
            yield self.turns <= self._reached[kind]
            step *= 2
