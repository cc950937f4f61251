"""The ways to confine a whole gang: one domain for each of its outer colocations."""

import heapq
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

from numafit.cycle.decisions import FitError, Places
from numafit.cycle.network.candidates import DomainCandidates
from numafit.cycle.network.colocation import Colocation
from numafit.cycle.placement.state import CycleState
from numafit.cycle.preemption.policy import EvictionPolicy

_Pick = Callable[[DomainCandidates], Sequence[int]]
_COMPARED = 16  # domains of one limit whose insides are compared for the next limit


def with_room(state: CycleState) -> Iterator[CycleState]:
    """The best first. Once half of the steps are gone only the widest are tried, so that a gang that fits starts."""
    reserve = state.budget.spare / 2
    for each in _confined(state, DomainCandidates.with_room):
        yield each
        if state.budget.spare < reserve:
            state.budget.ran_out = state.budget.gave_up = True
            yield from _confined(state, DomainCandidates.widest_with_room)
            return


def for_eviction(state: CycleState, policy: EvictionPolicy, *, widest: bool) -> Iterator[CycleState]:
    """The widest domains that the limits allow, or else all of them from the narrowest on."""
    if widest:
        return _confined(state, lambda each: [number for number in each.for_eviction(policy) if each.widest[number]])
    return _confined(state, lambda each: each.for_eviction(policy, narrowest_first=True))


def holding(state: CycleState, places: Places, *, widest: bool) -> CycleState | None:
    """Around the places of an earlier plan, if they still meet the limits."""
    return next(_confined(state, lambda each: each.holding(places)[:: -1 if widest else 1][:1]), None)


def nearest_miss(state: CycleState) -> CycleState | FitError:
    """In the domains with the most room, or why a limit has no domain at all."""
    for colocation in state.unconfined:
        if not (numbers := (candidates := _candidates(state, colocation)).roomiest()):
            return candidates.error()
        state = state.confined(candidates.confinement(numbers[0]))
    return state


def first_error(state: CycleState) -> FitError:
    return _candidates(state, state.unconfined[0]).error()


def _confined(state: CycleState, pick: _Pick) -> Iterator[CycleState]:
    candidates = _candidates(state, state.unconfined[0])
    numbers = (number for number in pick(candidates) if state.budget.spend())
    choices = (state.confined(candidates.confinement(number)) for number in numbers)
    if not state.unconfined[1:]:
        yield from choices
    while some := [_confined(each, pick) for each in islice(choices, _COMPARED)]:
        yield from heapq.merge(*some, key=lambda each: each.confinements[-1].width)


def _candidates(state: CycleState, colocation: Colocation) -> DomainCandidates:
    spare = len(state.gang.members) - max(1, state.gang.minimum.needed)
    return DomainCandidates(state, colocation, len(colocation.members) - spare)
