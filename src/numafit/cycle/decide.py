"""One gang's decision: place it, or else reclaim or preempt for it, or else keep room for it."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from msgspec import Struct

from numafit.cycle.decisions import FitError, Proposal
from numafit.cycle.placement.gang import place_gang
from numafit.cycle.placement.state import Assignment, CycleState
from numafit.cycle.preemption.plan import PreemptionPlan, plan_preemption
from numafit.cycle.preemption.policy import EvictionPolicy, GuardedPolicy, LowerPriority
from numafit.cycle.preemption.reclaim import Reclaim, may_reclaim
from numafit.engine.nodes.ledger import Ledger
from numafit.engine.nodes.node_info import NodeInfo
from numafit.model.pod import Pod

_LONGEST_PASS = 2500  # steps; up to here a gang that simply fits is placed in its turn, however short the slice


class ScheduleResult(Struct, frozen=True):
    """With neither victims nor an error, the assignments are in the ledger. Otherwise they are places to nominate."""

    assignments: list[Assignment] = []
    victims: list[Pod] | None = None
    error: FitError | None = None
    reclaims: bool = False  # the victims are of other queues


def decide(
    state: CycleState, earlier: Proposal, *, any_order: bool, diagnosed: bool, keep_room: bool, slice: float = math.inf
) -> ScheduleResult:
    """Each stage takes at most `slice` steps. An `earlier` error is taken as it is."""
    cluster, members, budget = state.cluster, state.gang.members, state.budget
    weakest = min(reversed(members), key=lambda pod: pod.priority or 0)
    once = bool(earlier.places) and not keep_room  # it has preempted, and each victim that ends brings it back here

    def place() -> list[Assignment] | FitError:
        with budget.limited(min(budget.left / 2, slice + min(state.pass_steps, _LONGEST_PASS))):
            return earlier.error or place_gang(
                state, earlier.places, any_order=any_order, diagnosed=diagnosed, only_once=once
            )

    def plan(policy: type[EvictionPolicy]) -> PreemptionPlan | None:
        with budget.limited(slice):
            return plan_preemption(state, partial(policy, cluster, weakest), earlier)

    if isinstance(placed := place(), list):
        return ScheduleResult(placed)
    with _without_lower_nominations(state.ledger, max(pod.priority or 0 for pod in members)) as lifted:
        if lifted and isinstance(placed := place(), list):
            return ScheduleResult(placed)
        for policy in () if earlier.error else _policies(state):
            found = plan(policy) if earlier.places or policy(cluster, weakest).highest > -math.inf else None
            if found and policy is Reclaim and not may_reclaim(cluster, [each.pod for each in found.assignments]):
                continue  # larger members than the first were the ones to find room
            # With no victim left, the room that it was promised is about to be reported free.
            if found and (found.victims or once):
                if not once and any(_frees_alternatives_soon(each.choice.entry) for each in found.assignments):
                    return ScheduleResult(error=placed)
                return ScheduleResult(found.assignments, found.victims, reclaims=policy is Reclaim)
    found = plan(EvictionPolicy) if keep_room and (earlier.places or not earlier.error) else None
    return ScheduleResult(found.assignments, found.victims, placed) if found else ScheduleResult(error=placed)


def _policies(state: CycleState) -> Iterator[type[GuardedPolicy]]:
    """Room that other queues have borrowed is taken back before the queue's own pods are touched."""
    members, rules, devices = state.gang.members, state.config.rules, state.ledger.devices
    # A live scheduler first frees what a crash left allocated, and the pod may then fit elsewhere.
    if not all(pod.may_preempt and (devices.simulated or not devices.reserved_for(pod.uid)) for pod in members):
        return
    if rules.reclaims and may_reclaim(state.cluster, state.gang.minimum.gather(members) or members):
        yield Reclaim
    elastic = rules.gangs and members[0].group and state.gang.group is None
    if rules.preempt and not (elastic and (rules.shared or members[0].scheduler == "volcano")):
        yield LowerPriority


def _frees_alternatives_soon(entry: NodeInfo) -> bool:
    """Its next report may make room without a victim."""
    unconfirmed = (holding for uid, holding in entry.holdings.items() if uid not in entry.confirmed)
    return entry.has_live_agent and any(holding.alternatives for holding in unconfirmed)


@contextmanager
def _without_lower_nominations(ledger: Ledger, priority: int) -> Iterator[bool]:
    """Room that is kept for one pod is not kept from a more important one."""
    every = ledger.nominations(ledger.nominated_to)
    lower = [(node, each) for node, each in every if (each.pod.priority or 0) < priority]
    for _, each in lower:
        ledger.drop_nomination(each.pod.uid)
    yield bool(lower)
    for node, each in lower:
        ledger.nominate(each.pod, node, each.placement)
