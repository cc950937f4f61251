"""One gang's decision: place it, or else preempt for it, or else keep room for it."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from msgspec import Struct

from numafit.cycle.decisions import FitError, Proposal
from numafit.cycle.placement.gang import place_gang
from numafit.cycle.placement.state import Assignment, CycleState
from numafit.cycle.preemption.plan import PreemptionPlan, plan_preemption
from numafit.cycle.preemption.policy import EvictionPolicy, LowerPriority
from numafit.engine.nodes.ledger import Ledger
from numafit.engine.nodes.node_info import NodeInfo
from numafit.model.pod import Pod

_LONGEST_PASS = 2500  # steps; up to here a gang that simply fits is placed in its turn, however short the slice


class ScheduleResult(Struct, frozen=True):
    """With neither victims nor an error, the assignments are in the ledger. Otherwise they are places to nominate."""

    assignments: list[Assignment] = []
    victims: list[Pod] | None = None
    error: FitError | None = None


def decide(
    state: CycleState, earlier: Proposal, *, any_order: bool, diagnosed: bool, keep_room: bool, slice: float = math.inf
) -> ScheduleResult:
    """Each stage takes at most `slice` steps. An `earlier` error is taken as it is."""
    cluster, members, budget = state.cluster, state.gang.members, state.budget
    once = bool(earlier.places) and not keep_room  # it has preempted, and each victim that ends brings it back here

    def place() -> list[Assignment] | FitError:
        with budget.limited(min(budget.left / 2, slice + min(state.pass_steps, _LONGEST_PASS))):
            return earlier.error or place_gang(
                state, earlier.places, any_order=any_order, diagnosed=diagnosed, only_once=once
            )

    def plan(policy: type[EvictionPolicy]) -> PreemptionPlan | None:
        with budget.limited(slice):
            return plan_preemption(state, partial(policy, cluster, members[-1]), earlier)

    if isinstance(placed := place(), list):
        return ScheduleResult(placed)
    with _without_lower_nominations(state.ledger, members[0]) as lifted:
        if lifted and isinstance(placed := place(), list):
            return ScheduleResult(placed)
        may_preempt = state.config.rules.preempt and all(pod.may_preempt for pod in members) and not earlier.error
        may_preempt &= bool(earlier.places) or LowerPriority(cluster, members[-1]).highest > -math.inf
        # With no victim left, the room that it was promised is about to be reported free.
        # A live scheduler first frees what a crash left allocated, and the pod may then fit elsewhere.
        devices = state.ledger.devices
        may_preempt &= devices.simulated or not any(devices.reserved_for(pod.uid) for pod in members)
        if may_preempt and (found := plan(LowerPriority)) and (found.victims or once):
            if not once and any(_frees_alternatives_soon(each.choice.entry) for each in found.assignments):
                return ScheduleResult(error=placed)
            return ScheduleResult(found.assignments, found.victims)
    found = plan(EvictionPolicy) if keep_room and (earlier.places or not earlier.error) else None
    return ScheduleResult(found.assignments, found.victims, placed) if found else ScheduleResult(error=placed)


def _frees_alternatives_soon(entry: NodeInfo) -> bool:
    """Its next report may make room without a victim."""
    unconfirmed = (holding for uid, holding in entry.holdings.items() if uid not in entry.confirmed)
    return entry.has_live_agent and any(holding.alternatives for holding in unconfirmed)


@contextmanager
def _without_lower_nominations(ledger: Ledger, pod: Pod) -> Iterator[bool]:
    """Room that is kept for one pod is not kept from a more important one."""
    every = ledger.nominations(ledger.nominated_to)
    lower = [(node, each) for node, each in every if (each.pod.priority or 0) < (pod.priority or 0)]
    for _, each in lower:
        ledger.drop_nomination(each.pod.uid)
    yield bool(lower)
    for node, each in lower:
        ledger.nominate(each.pod, node, each.placement)
