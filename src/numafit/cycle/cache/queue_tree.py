"""The hierarchy of queues, with each one's use, limit, share and turn."""

from collections.abc import Iterator, Mapping

from numafit.cycle.cache import shares
from numafit.cycle.cache.shares import ByQueue
from numafit.engine.constraints.node_counts import bump
from numafit.engine.plugins.rules import Sharing
from numafit.model.batch import ROOT_QUEUE, Queue

QueueRank = tuple[int, list[tuple[float, bool]]]


class QueueTree:
    """The queues with what follows from them. It is built again whenever one of them changes."""

    def __init__(
        self, queues: dict[str, Queue], own: ByQueue, demand: ByQueue, total: dict[str, int], sharing: Sharing | None
    ) -> None:
        self.queues, self.total, self._demand, self._sharing = queues, total, demand, sharing
        self._chains = {name: shares.ancestry(queues, name) for name in queues}
        self._used: ByQueue = {name: {} for name in queues}  # with its descendants
        for name, amounts in own.items():
            for ancestor in self._chains[name]:
                for resource, amount in amounts.items():
                    bump(self._used[ancestor], resource, amount)
        ceilings = shares.ceilings(queues, total, sharing) if sharing else {}
        self.limits: ByQueue = {name: dict(queue.capability) for name, queue in queues.items()}
        for name, ceiling in ceilings.items():
            lower = {
                key: most
                for key, most in ceiling.items()
                if most < min(total[key], self.limits[name].get(key, total[key]))
            }
            self.limits[name] |= lower
        self._deserved: ByQueue | None = None
        self._shares: dict[str, tuple[float, bool]] = {}
        self._ranks: dict[str, QueueRank] = {}

    def chain(self, name: str) -> tuple[str, ...]:
        return self._chains.get(name) or (name, ROOT_QUEUE)

    def used(self, name: str, resource: str) -> int:
        return self._used.get(name, {}).get(resource, 0)

    def use_of(self, name: str) -> Mapping[str, int]:
        return self._used.get(name, {})

    def count(self, queue: str, charge: Mapping[str, int], sign: int) -> None:
        for name in self._chains[queue]:
            for resource, amount in charge.items():
                bump(self._used[name], resource, sign * amount)
            self._shares.pop(name, None)
            self._ranks.pop(name, None)
        if self._sharing and self._sharing.nested:
            self._ranks.clear()

    def outdate_shares(self) -> None:
        if self._sharing and self._sharing.by_weight:
            self._deserved, self._shares, self._ranks = None, {}, {}

    @property
    def deserved(self) -> ByQueue:
        if self._deserved is None and self._sharing and self._sharing.by_weight:
            # A queue cannot use more than its ancestors may, so that goes to the others too.
            limits = {name: _least(map(self.limits.__getitem__, chain)) for name, chain in self._chains.items()}
            self._deserved = shares.by_weight(self.queues, limits, self._demand, self.total)
        elif self._deserved is None:
            self._deserved = shares.as_written(self.queues, self.limits) if self._sharing else {}
        return self._deserved

    def share(self, name: str) -> tuple[float, bool]:
        """The largest part of what it deserves that it uses, and whether it deserves nothing, which counts as 1."""
        if name not in self._shares:
            deserved, used = self.deserved.get(name, {}), self._used.get(name, {})
            parts = [used.get(key, 0) / amount for key, amount in deserved.items() if amount]
            self._shares[name] = max(parts, default=1), not parts
        return self._shares[name]

    def rank(self, name: str) -> QueueRank:
        """Lower goes first: by priority, and then by share, from the top of the hierarchy down."""
        return self._ranks.get(name) or self._ranks.setdefault(name, self._rank(name))

    def _rank(self, name: str) -> QueueRank:
        if not (self._sharing and self._sharing.orders and name in self.queues):
            return 0, []
        chain = self._chains[name][-2::-1] if self._sharing.nested else (name,)
        return -self.queues[name].priority, [self._shares.get(each) or self.share(each) for each in chain]


def _least(limits: Iterator[dict[str, int]]) -> dict[str, int]:
    return dict(sorted((item for each in limits for item in each.items()), reverse=True))
