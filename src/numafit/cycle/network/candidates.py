"""The domains in which one colocation may go, in the order in which they are tried."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np

from numafit.cycle.decisions import FitError, Places
from numafit.cycle.network.colocation import Colocation
from numafit.cycle.network.demand import GangDemand
from numafit.cycle.network.fill_order import fill_order
from numafit.cycle.placement.state import Confinement, CycleState
from numafit.cycle.preemption.policy import EvictionPolicy
from numafit.engine.search.index.arrays import Bools, Floats, Ints
from numafit.model.refusal import Reason

_MOST_PRIORITIES = 6  # that are told apart when domains are ranked for eviction


class DomainCandidates:
    """Domains go by their numbers. It is valid until the ledger changes."""

    def __init__(self, state: CycleState, colocation: Colocation, needed: int) -> None:
        """`needed` of its members must be placed."""
        self._state, self._colocation, self._network = state, colocation, state.ledger.constraints.network
        self._domains, tier = self._network.domains(colocation.limit), self._network.highest_tier(colocation.limit)
        self._in_tier: Bools = self._domains.tiers <= tier
        self._allowed = self._in_tier & self._domains.holding(colocation.hosts)
        self.widest = self._domains.widest(tier)
        self._demand = GangDemand(state, colocation.members, needed)
        self._wanted = self._demand.whole * colocation.waiting / len(colocation.members)

    def with_room(self, nearness: Ints | None = None) -> list[int]:
        """Those that also hold the members above the minimum come first; then the lowest tier; then the fullest.

        A node's `nearness`, the lower the better, comes before fullness.
        """
        keys = [-self._share, self._domains.tiers, -self._fullness]
        keys[2:2] = [] if nearness is None else [self._domains.lowest(nearness)]
        return _sorted(self._allowed & self._enough(self._free), keys)

    def widest_with_room(self) -> list[int]:
        """The highest tier first."""
        return _sorted(self._allowed & self.widest & self._enough(self._free), [-self._domains.tiers, -self._fullness])

    def for_eviction(self, policy: EvictionPolicy, *, narrowest_first: bool = False) -> list[int]:
        """Those that evictions could clear: by the priority that must go, then by how much they lack."""
        evictable = self._state.ledger.evictable(policy.highest)
        cleared, lowest = self._demand.supply(evictable), evictable.lowest_priority
        priorities = np.unique(lowest[np.isfinite(lowest)])
        steps = (np.where(lowest <= each, cleared, self._supply) for each in priorities[:-1][:_MOST_PRIORITIES])
        too_low = np.zeros(len(self._allowed))
        for each in steps:
            too_low += ~self._enough(self._domains.totals(each))
        least = self._demand.least[:, None]
        lack = (np.maximum(least - self._free, 0) / np.maximum(least, 1)).max(axis=0)
        possible = self._allowed & self._enough(self._domains.totals(cleared))
        return _sorted(possible, [too_low, self._domains.tiers * narrowest_first, lack, -self._fullness])

    def holding(self, places: Places) -> list[int]:
        """Those that have the members' places of an earlier plan, the narrowest first."""
        entries = self._state.ledger.entries
        nodes = (entries.get(places[pod.uid][0]) for pod in self._colocation.members if pod.uid in places)
        if not (columns := [entry.column for entry in nodes if entry and entry.node]):
            return []
        return _sorted(self._allowed & self._domains.holding(columns), [self._domains.tiers])

    def roomiest(self) -> list[int]:
        return _sorted(self._allowed & self.widest, [-self._share, -self._free[0]])[:1]

    def confinement(self, number: int) -> Confinement:
        domains, colocation = self._domains, self._colocation
        return Confinement(
            colocation,
            domains.names[number],
            frozenset(pod.uid for pod in colocation.members),
            domains.nodes(number),
            fill_order(domains, number, self._supply[0], self._wanted[0], colocation.hosts),
            (-float(self._share[number]), int(domains.tiers[number])),
        )

    def error(self) -> FitError:
        """Why no domain would do."""
        limit, network = self._colocation.limit, self._network
        if self._allowed.any():
            cause = "and none was found with room for it"
        elif self._in_tier.any():
            cause = "but none has all of its running pods; delete those that are outside"
        elif limit.label:
            cause = "but no node has that label; label the nodes"
        elif limit.tier_name and limit.tier_name not in network.tier_numbers:
            cause = "but no HyperNode has that tierName; give it to one, or name another"
        else:
            cause = "but no node is in such a HyperNode; create one, or use soft mode"
        text = f"{self._colocation.subject} must stay within {limit}, {cause}"
        return FitError(Reason.NETWORK, text if limit.hard else f"no room was found for {self._colocation.subject}")

    def _enough(self, totals: Floats) -> Bools:
        return np.asarray((totals >= self._demand.least[:, None]).all(axis=0))

    @cached_property
    def _supply(self) -> Floats:
        return self._demand.supply()

    @cached_property
    def _free(self) -> Floats:
        return self._domains.totals(self._supply)

    @cached_property
    def _share(self) -> Floats:
        """How much of what waits each domain could hold, up to all."""
        share: Floats = (self._free / self._wanted[:, None]).min(axis=0, initial=1)
        return share

    @cached_property
    def _fullness(self) -> Floats:
        arrays, weights = self._state.ledger.arrays, self._state.config.rules.domain_weights
        fullness = np.zeros(len(self._allowed))
        for name, amount in self._demand.totals.items():
            if weight := 1 if weights is None else dict(weights).get(name):
                capacity, free = self._domains.totals(np.array([arrays.capacity(name), arrays.free(name)]))
                fullness += weight * (capacity - free + amount) / np.maximum(capacity, 1)
        return fullness


def _sorted(among: Bools, keys: Iterable[Floats | Ints]) -> list[int]:
    (numbers,) = among.nonzero()
    order: list[int] = numbers[np.lexsort([key[numbers] for key in keys][::-1])].tolist()
    return order
