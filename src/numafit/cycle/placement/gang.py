"""Places a gang whole or not at all, by one strategy after another."""

from collections.abc import Callable, Iterator
from functools import partial

from msgspec import structs

from numafit.cycle.decisions import FitError, Places
from numafit.cycle.gangs.min_member import JointMinimum
from numafit.cycle.network import choice
from numafit.cycle.placement.arrange import arrange, may_fit
from numafit.cycle.placement.attempt import UNDIAGNOSED, Attempt, Strategy, following
from numafit.cycle.placement.domains import domains
from numafit.cycle.placement.state import Assignment, CycleState
from numafit.engine.search.index.arrays import Floats
from numafit.model.pod import Pod
from numafit.model.refusal import Reason
from numafit.model.resources import Amounts, is_extended


def place_gang(
    state: CycleState,
    places: Places | None = None,
    *,
    any_order: bool = False,
    diagnosed: bool = False,
    only_once: bool = False,
) -> list[Assignment] | FitError:
    """`places` are tried first."""
    if state.unconfined:
        place = partial(place_gang, any_order=any_order)
        return _in_a_domain(state, places or {}, place, diagnosed=diagnosed, only_once=only_once)
    first = Attempt(state, following(state, places or {}), any_order=any_order, diagnosed=diagnosed)
    if first.run():
        return first.assignments
    for strategy in _second_tries(state) if state.gang.members[1:] and not only_once and may_fit(state) else ():
        if (attempt := Attempt(state, strategy)).run():
            return attempt.assignments
    assert first.refused
    (pod, error), gang = first.refused, state.gang
    if gang.group is None:
        return error
    error, needed = FitError(Reason.GANG, error.message), gang.minimum.needed
    whose = (
        f"the gang group of {pod.group}" if isinstance(gang.minimum, JointMinimum) else f"its gang {gang.group.name}"
    )
    text = f"That stops {pod.name}, and {whose} needs {needed} more pods placed together."
    return error.adding(text) if needed > 1 else error


def _in_a_domain(
    state: CycleState,
    places: Places,
    place: Callable[..., list[Assignment] | FitError],
    *,
    diagnosed: bool,
    only_once: bool,
) -> list[Assignment] | FitError:
    if places and (inside := choice.holding(state, places, widest=only_once)):
        result = place(inside, places, diagnosed=diagnosed and only_once, only_once=True)
        if only_once or isinstance(result, list):
            return result
    for inside in choice.with_room(state):
        if isinstance(result := place(inside), list):
            return result
    if isinstance(nearest := choice.nearest_miss(state), FitError):
        return nearest
    if state.budget.ran_out and state.budget.spare < state.pass_steps:
        return choice.first_error(state)
    result = place(nearest, diagnosed=diagnosed, only_once=True)
    for each in nearest.confinements:
        if each.name and isinstance(result, FitError) and result is not UNDIAGNOSED:
            subject, limit = each.colocation.subject, each.colocation.limit
            result = result.adding(f"I{subject[1:]} must stay within {limit}, and {each.name} has the most room.")
    return result


def other_strategies(state: CycleState, room: Callable[[str], Floats]) -> Iterator[Strategy]:
    """Unlike members in other orders, and then each domain where `room`, by resource and node, may be enough."""
    members = state.gang.members
    if not state.uniform:
        yield from (Strategy(sorted(members, key=_difficulty, reverse=hardest)) for hardest in (True, False))
    yield from (Strategy(members, domain=domain) for domain in domains(state, room))


def _second_tries(state: CycleState) -> Iterator[Strategy]:
    if state.colocations.subgroups and any(each.fill_order is not None for each in state.confinements):
        yield Strategy(state.gang.members, close=False)  # then each subgroup takes the tightest domain
    yield from other_strategies(state, state.ledger.arrays.free)
    if not state.uniform and (places := arrange(state, sorted(state.gang.members, key=_difficulty, reverse=True))):
        yield following(state, places)
    # No report frees a member's alternatives before the whole gang is placed.
    if (plain := [without_alternatives(pod) for pod in state.gang.members]) != list(state.gang.members):
        yield Strategy(plain)


def without_alternatives(pod: Pod) -> Pod:
    """The pod, content with one plan that may miss its devices, if its policy allows that."""
    request, alignment = pod.request, pod.request.alignment
    if alignment.strict or not alignment.bind or not any(is_extended(name) for name, _ in request.total):
        return pod
    return structs.replace(pod, request=structs.replace(request, alignment=structs.replace(alignment, follows=False)))


def _difficulty(pod: Pod) -> tuple[int, bool, Amounts]:
    return len(pod.request.total), pod.request.alignment.strict, pod.request.total
