"""The fewest and cheapest moves that let a gang start: a greedy plan first, and then a search for a better one."""

import math
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from functools import partial

import numpy as np

from numafit.cycle.cache.cluster import Cluster
from numafit.cycle.defrag.policy import Movable
from numafit.cycle.defrag.trial import Mover, Trial, place_of, stand_in, try_moves
from numafit.cycle.gangs.admission import Gang
from numafit.cycle.placement.state import Assignment, CycleState, assume
from numafit.cycle.preemption.node_victims import NodeVictims
from numafit.cycle.preemption.plan import plan_preemption
from numafit.cycle.preemption.policy import Cost
from numafit.cycle.preemption.victim_search import fewest_victims, shortfall_of
from numafit.engine.fit.fit import fit
from numafit.engine.fit.result import Fit
from numafit.engine.nodes.node_info import NodeInfo
from numafit.engine.search.budget import Budget
from numafit.engine.search.index.arrays import Bools
from numafit.engine.search.search import Choice, Search, ranking_steps
from numafit.model.moves import MovePolicy, Place
from numafit.model.pod import Pod, pod_signature
from numafit.model.resources import Amounts

MOST_MOVES = 64  # of one plan
SEARCH_STEPS = 20_000
_GREEDY_TRIES = 6
_CHEAPER_STEPS = 300  # for a plan of as many moves that costs less
_FEW_MEMBERS = 8  # a larger gang gets only the greedy plan


class MoveSearch:
    """It leaves the ledger as it was. If `budget.gave_up` afterwards, fewer moves may have been enough."""

    def __init__(self, cluster: Cluster, gang: Gang, budget: Budget, most: int = MOST_MOVES) -> None:
        self._cluster, self._ledger, self._gang, self._budget, self._most = cluster, cluster.ledger, gang, budget, most
        self._state = CycleState(cluster, gang)
        self._state.budget = budget
        self._policy = Movable(cluster, gang.members[0])
        self._best: tuple[Cost, Trial] | None = None
        self._has_room: dict[Hashable, bool] = {}
        self._limit, self._limited = 0, False  # of moves in this round, and whether that cut a branch off

    def best(self) -> Trial | None:
        members, budget = self._gang.minimum.gather(self._gang.members) or self._gang.members, self._budget
        with self._ledger.overlay():
            for pod in self._gang.members:
                self._ledger.drop_nomination(pod.uid)
            if self._cluster.quota.refusal(members[0]) or not self._totals_suffice(members):
                return None
            with budget.limited(budget.spare / 2):
                self._greedy()
            budget.gave_up = len(members) > _FEW_MEMBERS or bool(self._state.unconfined)
            if not budget.gave_up:
                self._deepen(sorted(members, key=_size, reverse=True))
        budget.gave_up &= not (self._best and self._best[0][1] == 1)
        return self._best[1] if self._best else None

    def _totals_suffice(self, members: Sequence[Pod]) -> bool:
        """A move frees nothing in the cluster as a whole."""
        asked, arrays = sum((Counter(dict(pod.request.total)) for pod in members), Counter[str]()), self._ledger.arrays
        counted = asked.keys() - self._ledger.devices.extended.keys()
        return all(arrays.free(resource).clip(0).sum() >= asked[resource] for resource in counted)

    def _greedy(self) -> None:
        """As a preemption would, among the pods that have somewhere to go."""
        stuck: set[str] = set()
        policy = partial(
            Movable, self._cluster, self._gang.members[0], lambda pod: pod.uid not in stuck and self._could_leave(pod)
        )
        for _ in range(_GREEDY_TRIES):
            plan = plan_preemption(self._state, policy)
            if not (plan and plan.victims and len(plan.victims) <= self._most):
                return
            movers = [Mover.of(self._ledger, pod) for pod in sorted(plan.victims, key=_size, reverse=True)]
            movers.sort(key=lambda mover: mover.how is not MovePolicy.REPIN)  # they have only their own node
            trial = self._consider(movers, {each.pod.uid: place_of(each.choice) for each in plan.assignments})
            if trial.works:
                return
            stuck.update([it.pod.uid for it, placed in trial.moved if not placed] or [movers[0].pod.uid])

    def _could_leave(self, pod: Pod) -> bool:
        if pod.move is MovePolicy.REPIN:
            entry = self._ledger.node_of.get(pod.uid)
            return entry is not None and isinstance(fit(entry.state_with_nominated, pod.request), Fit)
        key = pod_signature(pod, self._ledger.constraints.label_keys(pod))
        if key not in self._has_room:
            self._has_room[key] = self._state.search(stand_in(pod, pod.uid)).best() is not None
        return self._has_room[key]

    def _consider(self, movers: Sequence[Mover], places: dict[str, Place]) -> Trial:
        self._budget.spend(len(places) + len(movers))
        with self._ledger.overlay():
            trial = try_moves(self._cluster, self._gang, movers, places)
        cost = self._policy.cost(each.pod for each in movers)
        if trial.works and (self._best is None or cost < self._best[0]):
            self._best = cost, trial
        return trial

    def _deepen(self, members: list[Pod]) -> None:
        """A moved pod may itself need room made for it. Each round allows one more move, so the first plan is least."""
        budget = self._budget
        for limit in range(1, self._most + 1):
            self._limit, self._limited = limit, False
            with budget.limited(_CHEAPER_STEPS if self._found_within(limit) else math.inf):
                self._extend([(pod, None) for pod in members], [], [])
            if self._found_within(limit):
                budget.gave_up = False
                return
            if budget.gave_up or not self._limited:
                return

    def _found_within(self, limit: int) -> bool:
        return self._best is not None and self._best[0][1] <= limit

    def _extend(self, homeless: list[tuple[Pod, Mover | None]], movers: list[Mover], placed: list[Assignment]) -> None:
        """Give the first pod that has no place each place that it could have, with or without moving others."""
        ledger = self._ledger
        if not homeless:
            uids = {each.again.uid: each.pod.uid for each in movers}
            with ledger.overlay():
                for each in placed:
                    ledger.remove(each.pod.uid)
                self._consider(movers, {uids.get(it.pod.uid, it.pod.uid): place_of(it.choice) for it in placed})
            return
        (pod, mover), rest = homeless[0], homeless[1:]
        repins = mover and mover.how is MovePolicy.REPIN
        within = ledger.constraints.table.named([mover.source.node]) if mover and repins else None
        free = set[Place]()
        for choice in Search(self._state.filters(pod, within), self._budget).every():
            free.add(place_of(choice))
            if self._worth(movers) and (mover is None or mover.accepts(choice)):
                with ledger.overlay():
                    self._extend(rest, movers, [*placed, assume(self._cluster, pod, choice)])
            if not self._worth(movers):
                return
        for victims, choices in self._clearings(pod, mover, within, movers, free):
            more = [Mover.of(ledger, each) for each in sorted(victims, key=_size, reverse=True)]
            for choice in choices:
                with ledger.overlay():
                    for victim in victims:
                        ledger.remove(victim.uid)
                    assignment = assume(self._cluster, pod, choice)
                    self._extend([*rest, *((it.again, it) for it in more)], movers + more, [*placed, assignment])

    def _worth(self, movers: Sequence[Mover], more: Sequence[Pod] = ()) -> bool:
        cost = self._policy.price([*(each.pod for each in movers), *more])
        return cost is not None and (self._best is None or cost < self._best[0])

    def _clearings(
        self, pod: Pod, mover: Mover | None, within: Bools | None, movers: list[Mover], free: set[Place]
    ) -> Iterator[tuple[list[Pod], list[Choice]]]:
        """The least sets of pods whose leaving gives the pod a new place, with those places."""
        ledger, budget, most = self._ledger, self._budget, self._limit - len(movers)
        self._limited |= not most
        if not (most and budget.spend(ranking_steps(ledger.arrays))):
            return
        filters = self._state.filters(pod, within)
        fewest = fewest_victims(filters, shortfall := shortfall_of(filters), math.inf)
        self._limited |= bool((np.isfinite(fewest) & (fewest > most)).any())
        (columns,) = (fewest <= most).nonzero()
        for column in columns[fewest[columns].argsort(kind="stable")].tolist():
            if not budget.spend():
                return
            entry, enough, seen = ledger.arrays.entries[column], list[set[str]](), set[Hashable]()
            node = NodeVictims(entry, self._policy, shortfall, math.inf)
            for _, victims in node.sets():
                if len(victims) > most:
                    self._limited = True
                    break
                uids, alike = {each.uid for each in victims}, frozenset(Counter(map(self._kind, victims)).items())
                if alike in seen or any(each < uids for each in enough) or not self._worth(movers, victims):
                    continue
                seen.add(alike)
                if mover and any(_interchangeable(each, mover) for each in victims):
                    continue
                choices = [each for each in self._places_on(entry, pod, victims) if place_of(each) not in free]
                if choices := [each for each in choices if mover is None or mover.accepts(each)]:
                    enough.append(uids)
                    yield victims, choices

    def _kind(self, pod: Pod) -> Hashable:
        """Pods of one node that are equal in this make the same room, and are as easy to move."""
        held = self._ledger.node_of[pod.uid].holdings.get(pod.uid)
        where = held and (held.cells, pod.uid if self._gang.members[0].request.alignment.smt else "")
        return pod_signature(pod), pod.owner, pod.move, where

    def _places_on(self, entry: NodeInfo, pod: Pod, victims: Sequence[Pod]) -> list[Choice]:
        with self._ledger.overlay():
            for each in victims:
                self._ledger.remove(each.uid)
            here = self._ledger.constraints.table.named([entry.name])
            return list(Search(self._state.filters(pod, here), self._budget).every())


def _size(pod: Pod) -> tuple[int, Amounts]:
    return len(pod.request.total), pod.request.total


def _interchangeable(pod: Pod, mover: Mover) -> bool:
    """Then the mover could as well go wherever that pod would."""
    return mover.how is MovePolicy.EVICT and pod_signature(pod) == pod_signature(mover.pod)
