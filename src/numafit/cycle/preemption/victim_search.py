"""The cheapest eviction on any node that makes one pod fit. What it learns also serves the like members after it."""

import heapq
import math
from collections.abc import Iterator
from itertools import chain, count

import numpy as np
from msgspec import structs

from numafit.cycle.placement.state import CycleState
from numafit.cycle.preemption.node_victims import NodeVictims
from numafit.cycle.preemption.policy import FREE, Cost, EvictionPolicy
from numafit.engine.fit.fit import fit
from numafit.engine.fit.result import Fit
from numafit.engine.nodes.ledger import Ledger
from numafit.engine.nodes.node_info import NodeInfo
from numafit.engine.search.filters import Filters
from numafit.engine.search.index.arrays import Bools, Floats
from numafit.engine.search.index.evictable import Shortfall
from numafit.model.pod import Pod
from numafit.model.refusal import Reason

_CURABLE = frozenset(
    (Reason.HOST_PORT, Reason.POD_ANTI_AFFINITY, Reason.TOPOLOGY_SPREAD, Reason.VOLUME_LIMIT, Reason.VOLUME_CONFLICT)
) | {Reason.DEVICES_TAKEN}
# Nodes that are still opened once one may work: as in kube-scheduler before a higher priority goes, and a few a member.
_RIVALS, _RIVALS_PER_MEMBER = 100, 3
_LONG_SHOTS = 8  # nodes where evicting everyone fails, and fewer are tried in case the kubelet then chooses better

_Sets = Iterator[tuple[Cost, list[Pod]]]


class VictimSearch:
    """For one kind of pod. Nodes are opened in the order of the least that they could cost, and sets tried likewise."""

    def __init__(self, state: CycleState, policy: EvictionPolicy, paid: float = -math.inf) -> None:
        self._state, self._policy, self._paid = state, policy, paid
        self._opened: dict[int, NodeVictims | None] = {}  # by column; None where it is of no use
        self._heap: list[tuple[Cost, int, int, list[Pod], NodeVictims, _Sets]] = []
        self._failed: set[NodeVictims] = set()  # where some set has failed its exact fit
        self._serial, self._long_shots, self._rivals = count(), 0, 0

    def evicted_from(self, entry: NodeInfo) -> None:
        self._opened.pop(entry.column, None)

    def cheapest(self, pod: Pod, within: Bools | None = None) -> list[Pod] | None:
        state, heap = self._state, self._heap
        if not state.ledger.arrays.entries:
            return None
        self._rivals += _RIVALS_PER_MEMBER
        filters = state.filters(pod, within)
        shortfall = shortfall_of(filters)
        unopened = self._nodes_by_bound(filters, shortfall)
        closed = next(unopened, None)
        while (heap or closed) and state.budget.spend(0.25):
            rivals = self._rivals + _RIVALS * bool(heap and heap[0][0][0] > self._paid)
            if closed and (not heap or (closed < heap[0][:2] and rivals > 0)):
                self._rivals -= bool(heap)
                self._open(pod, closed[1], shortfall)
                closed = next(unopened, None)
                continue
            bound, column, _, pods, node, rest = heapq.heappop(heap)
            if self._opened.get(column) is not node:
                continue
            self._push(node, rest)
            if (cost := self._policy.price(pods)) is None:
                state.budget.gave_up |= not node.complete
            elif (cost := (max(cost[0], self._paid), *cost[1:])) > bound:  # it drags a gang along
                self._push(node, iter([(cost, pods)]))
            elif self._fits(pod, node.entry, pods):
                return pods
            elif node not in self._failed:
                self._first_failure(pod, node)
        return None

    def _nodes_by_bound(self, filters: Filters, shortfall: Shortfall) -> Iterator[tuple[Cost, int]]:
        state = self._state
        evictable = state.ledger.evictable(self._policy.highest)
        fewest, leaving = fewest_victims(filters, shortfall, self._policy.highest), evictable.terminating.copy()
        fewest[list(self._opened)] = np.inf
        if self._policy.hosts is not None:
            # A node with room enough may need no victim of its own, when a queue or a gang is what is in the way.
            others = fewest > 0
            others[[entry.column for entry in self._policy.hosts if entry.node]] = False
            fewest[others] = np.inf
        hosts = filter(None, map(state.ledger.node_of.get, state.cluster.disruptions.evicting))
        leaving[[entry.column for entry in hosts if entry.node]] = True

        (columns,) = np.isfinite(fewest).nonzero()
        count, lowest = np.maximum(fewest[columns], 1), evictable.lowest_priority[columns]
        bounds = np.array([lowest, count, count * lowest, -evictable.latest_start[columns]])
        bounds[:, leaving[columns]] = np.array(FREE)[:, None]
        bounds[0] = np.maximum(bounds[0], self._paid)
        order = np.lexsort(bounds[::-1])
        # Many equivalent nodes must not use up the rivals before a different one has had its turn.
        late = np.arange(len(order)) >= _RIVALS // 2
        late[np.unique(state.ledger.arrays.equivalence_class[columns[order]], return_index=True)[1]] = False
        return ((tuple(bounds[:, at].tolist()), int(columns[at])) for at in chain(order[~late], order[late]))

    def _open(self, pod: Pod, column: int, shortfall: Shortfall) -> None:
        arrays = self._state.ledger.arrays
        self._opened[column] = None
        if self._long_shots < _LONG_SHOTS or fits_once_empty(self._state.ledger, arrays.entries[column], pod):
            self._state.budget.spend(0.75)
            node = self._opened[column] = NodeVictims(arrays.entries[column], self._policy, shortfall, self._paid)
            self._push(node, node.sets())

    def _push(self, node: NodeVictims, sets: _Sets) -> None:
        if found := next(sets, None):
            heapq.heappush(self._heap, (found[0], node.entry.column, next(self._serial), found[1], node, sets))

    def _first_failure(self, pod: Pod, node: NodeVictims) -> None:
        """Amounts do not tell what stands in the way here, so see whether evictions can help at all."""
        self._failed.add(node)
        if not self._fits(pod, node.entry, node.pods):
            self._long_shots += 1
            if self._long_shots > _LONG_SHOTS or not node.complete:
                self._opened[node.entry.column] = None
        elif not node.complete:
            self._push(node, node.greedy_sets(lambda pods: self._fits(pod, node.entry, pods)))

    def _fits(self, pod: Pod, entry: NodeInfo, victims: list[Pod]) -> bool:
        state = self._state
        with state.ledger.overlay():
            for victim in victims:
                state.ledger.remove(victim.uid)
            return state.budget.spend() and isinstance(state.filters(pod).check(entry), Fit)


def shortfall_of(filters: Filters) -> Shortfall:
    lacking = filters.claims.index.lacking if filters.claims else 0
    return Shortfall(filters.ledger.arrays, filters.site_request, filters.served, lacking)


def fewest_victims(filters: Filters, shortfall: Shortfall, highest: float) -> Floats:
    """For each node, how many pods of a priority up to `highest` must go at least. Infinite where none would help."""
    fewest = filters.ledger.evictable(highest).fewest(shortfall)
    for refusal, nodes in filters.masks:
        fewest[nodes & (refusal.reason not in _CURABLE)] = np.inf
    return fewest


def fits_once_empty(ledger: Ledger, entry: NodeInfo, pod: Pod) -> bool:
    """Keeps a search off nodes where it would try every set of pods in vain."""
    allocatable, state = dict(entry.node.allocatable if entry.node else ()), entry.state
    claimed = ledger.devices.extended.keys() - allocatable.keys()
    if any(allocatable.get(name, 0) < amount for name, amount in pod.request.total if name not in claimed):
        return False
    empty = state and structs.replace(state.empty(state.machine), no_binding=state.no_binding)
    return isinstance(fit(empty, pod.request), Fit)
