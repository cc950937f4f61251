"""Plans the evictions that make room for a gang. It leaves the ledger as it was."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from operator import itemgetter

from msgspec import Struct, structs

from numafit.cycle.decisions import Places, Proposal
from numafit.cycle.network import choice
from numafit.cycle.placement.arrange import FEW_MEMBERS, may_fit
from numafit.cycle.placement.attempt import Attempt, Strategy, following
from numafit.cycle.placement.gang import other_strategies, place_gang
from numafit.cycle.placement.state import Assignment, CycleState, assume, fit_at, places_of
from numafit.cycle.preemption.attempt import EvictingAttempt
from numafit.cycle.preemption.policy import EvictionPolicy, units_of
from numafit.engine.nodes.node_info import NodeInfo
from numafit.model.placement import Placement
from numafit.model.pod import Pod

_NARROWER = 3  # domains
_COMPARING = 2500  # steps after which no more domains are compared with one that works


class PreemptionPlan(Struct, frozen=True):
    victims: list[Pod]
    assignments: list[Assignment]  # in an order in which they fit once the victims have gone


def plan_preemption(
    state: CycleState, policy: Callable[[], EvictionPolicy], earlier: Proposal | None = None
) -> PreemptionPlan | None:
    """An `earlier` plan is kept as far as it still holds."""
    with state.ledger.overlay():
        state.ledger.devices.expect_release()
        if state.unconfined:
            return _in_a_domain(state, policy, earlier or Proposal())
        planner = _Preemption(state, policy)
        return (planner.again(earlier) if earlier and earlier.places else None) or planner.anew()


def _in_a_domain(state: CycleState, policy: Callable[[], EvictionPolicy], earlier: Proposal) -> PreemptionPlan | None:
    """The cheapest victims count first. A narrower domain than the limits ask for is taken if it costs no more."""
    inside = choice.holding(state, earlier.places, widest=True) if earlier.places else None
    if inside and (plan := _Preemption(inside, policy).again(earlier)):
        return plan
    rules, budget, tried = policy(), state.budget, set[tuple[str, ...]]()
    reserve, found = max(budget.left / 2, budget.left - _COMPARING), list[tuple[object, PreemptionPlan]]()

    def compare(domains: Iterable[CycleState], most: int) -> None:
        for inside in domains:
            if (names := tuple(each.name for each in inside.confinements)) in tried:
                continue
            tried.add(names)
            if plan := _Preemption(inside, policy).anew():
                cost = rules.cost(plan.victims)
                found.append(((cost[:2], [each.width[1] for each in inside.confinements], cost), plan))
            if found and (len(found) >= most or budget.left < reserve):
                return

    compare(choice.for_eviction(state, rules, widest=True), state.config.rules.eviction_domains)
    if found and budget.left >= reserve:
        compare(islice(choice.for_eviction(state, rules, widest=False), _NARROWER), len(found) + _NARROWER)
    return min(found, key=itemgetter(0))[1] if found else None


class _Preemption:
    def __init__(self, state: CycleState, policy: Callable[[], EvictionPolicy]) -> None:
        self._state, self._ledger, self._policy = state, state.ledger, policy
        self._denied = False

    def again(self, earlier: Proposal) -> PreemptionPlan | None:
        cluster, ledger = self._state.cluster, self._ledger
        for entry in self._nodes(earlier.places):
            for uid in entry.confirmed - entry.pods.keys():  # deleted, so it is only a matter of time
                ledger.mark_ended(entry.name, uid)
        leaving = filter(cluster.disruptions.is_leaving, _pods_on(self._nodes(earlier.places)))
        victims = chain(leaving, filter(None, map(cluster.pods.get, earlier.victims)))
        if (attempt := self._attempt(following(self._state, earlier.places), victims)) is None:
            return None
        places = places_of(attempt.assignments)
        moved = {place[0] for _, place in places.items() ^ earlier.places.items()}
        return self._spared(attempt, lambda pod: ledger.node_of[pod.uid].name in moved)

    def anew(self) -> PreemptionPlan | None:
        state, members, cost = self._state, self._state.gang.members, self._policy().cost
        others = other_strategies(state, state.ledger.arrays.capacity)
        # Of unlike members the hardest go first at once, since a small one that comes first is cheap but in the way.
        strategies = chain([Strategy(members)], others) if state.uniform else others
        attempts = islice(
            filter(None, map(self._attempt, strategies)), 1 + (not state.uniform and len(members) <= FEW_MEMBERS)
        )
        if not (found := list(attempts)) and (not state.uniform or (self._denied and members[1:])):
            found = list(self._after_evicting_all())
        if (best := min(found, key=lambda attempt: cost(attempt.victims), default=None)) is None:
            return None
        plan = self._spared(best, lambda _: True)
        return self._rearranged(plan, best.policy) if plan and 1 < len(plan.assignments) <= FEW_MEMBERS else plan

    def _attempt(self, strategy: Strategy, first: Iterable[Pod] = ()) -> EvictingAttempt | None:
        attempt = EvictingAttempt(self._state, strategy, self._policy())
        with self._ledger.overlay():
            for pod in first:
                attempt.evict_if_allowed(pod)
            enough = attempt.run()
        self._denied |= attempt.policy.denied
        return attempt if enough else None

    def _after_evicting_all(self) -> Iterator[EvictingAttempt]:
        """Greedy evictions can miss a way. If the gang fits once all have gone who may, clear its nodes."""
        state, policy = self._state, self._policy()
        if not state.budget.spend(len(self._ledger.node_of) / 10):
            return
        with self._ledger.overlay():
            self._remove(filter(policy.may_go, _pods_on(state.ledger.arrays.entries)))
            found = place_gang(state)
        if isinstance(found, list):
            places = places_of(found)
            cheapest_first = sorted(_pods_on(self._nodes(places)), key=lambda pod: policy.cost([pod]))
            attempt = self._attempt(following(state, places), cheapest_first)
            state.budget.gave_up |= attempt is None
            yield from filter(None, [attempt])

    def _spared(self, attempt: EvictingAttempt, in_doubt: Callable[[Pod], bool]) -> PreemptionPlan | None:
        """Without the victims that can stay with each member on its node."""
        ledger, victims = self._ledger, {pod.uid: pod for pod in attempt.victims}
        units = _units(filter(in_doubt, attempt.victims), attempt.policy)
        was = {uid: (entry.name, _held(entry, uid)) for uid in victims if (entry := ledger.node_of[uid])}
        with ledger.overlay():
            # Early members were planned beside later victims, and a kubelet will choose otherwise once those are gone.
            if (whole := self._replay(attempt.victims, places_of(attempt.assignments))) is None:
                self._state.budget.gave_up = True
                return None
            members = {each.pod.uid: each for each in whole.assignments}
            for unit in units:
                nodes = filter(None, map(ledger.entries.get, dict.fromkeys(was[pod.uid][0] for pod in unit)))
                # With no member beside it, it went for the queue's sake, which any member puts to the test.
                near = [members[uid] for entry in nodes for uid in entry.pods if uid in members]
                near = near or [next(reversed(members.values()))]
                if self._state.budget.spend() and (moved := self._beside(unit, was, near)):
                    for pod in unit:
                        del victims[pod.uid]
                    members |= {each.pod.uid: each for each in moved}
        if len(victims) == len(whole.victims):
            return whole
        with ledger.overlay():
            return self._replay(list(victims.values()), places_of(members.values())) or whole

    def _beside(
        self, unit: list[Pod], was: dict[str, tuple[str, Placement | None]], near: list[Assignment]
    ) -> list[Assignment] | None:
        cluster, moved = self._state.cluster, []
        with self._ledger.overlay() as overlay:
            self._remove(each.pod for each in near)
            for pod in unit:
                self._ledger.place(structs.replace(pod, node=""), *was[pod.uid])  # as planned, so it holds what it held
            for each, place in zip(near, places_of(near).values(), strict=True):
                if cluster.quota.refusal(each.pod) or not (fit := fit_at(self._state.filters(each.pod), *place)):
                    return None
                moved.append(assume(cluster, each.pod, fit))
            overlay.keep()
        return moved

    def _rearranged(self, plan: PreemptionPlan, policy: EvictionPolicy) -> PreemptionPlan:
        """Without the victims that can stay if the gang is arranged in any other way."""
        units, budget = _units(plan.victims, policy), self._state.budget
        for turn, unit in enumerate(units):
            rest = [pod for pod in plan.victims if not any(pod is spared for spared in unit)]
            with self._ledger.overlay(), budget.limited(2 * budget.left / (len(units) - turn)):
                self._remove(rest)
                found = place_gang(self._state) if may_fit(self._state) else None
            if isinstance(found, list):
                return self._rearranged(PreemptionPlan(rest, found), policy)
        return plan

    def _replay(self, victims: list[Pod], places: Places) -> PreemptionPlan | None:
        self._remove(victims)
        attempt = Attempt(self._state, following(self._state, places))
        return PreemptionPlan(victims, attempt.assignments) if attempt.run() else None

    def _remove(self, pods: Iterable[Pod]) -> None:
        for pod in pods:
            self._ledger.remove(pod.uid)

    def _nodes(self, places: Places) -> list[NodeInfo]:
        return list(filter(None, map(self._ledger.entries.get, dict.fromkeys(node for node, _ in places.values()))))


def _held(entry: NodeInfo, uid: str) -> Placement | None:
    """With the claims that it has only by a plan."""
    holding, planned = entry.holdings.get(uid), entry.pods[uid].placement
    return structs.replace(holding or planned, claims=planned.claims) if planned and planned.claims else holding


def _pods_on(nodes: Iterable[NodeInfo]) -> list[Pod]:
    return [each.pod for entry in nodes for each in entry.pods.values()]


def _units(victims: Iterable[Pod], policy: EvictionPolicy) -> list[list[Pod]]:
    return sorted(units_of(victims, policy.whole), key=policy.cost, reverse=True)
