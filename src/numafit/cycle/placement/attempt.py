"""One greedy pass over a gang's members, which puts them into the ledger."""

from collections.abc import Sequence

from msgspec import Struct

from numafit.cycle.decisions import FitError, Places
from numafit.cycle.network.fill_order import Filling
from numafit.cycle.network.subgroups import SubgroupDomains
from numafit.cycle.placement.state import Assignment, CycleState, assume, fit_at
from numafit.cycle.preemption.policy import EvictionPolicy
from numafit.engine.search.diagnosis import diagnose, message
from numafit.engine.search.index.arrays import Bools
from numafit.engine.search.search import Choice, Search
from numafit.model.pod import Pod
from numafit.model.refusal import OWN_CLAIM, Reason

UNDIAGNOSED = FitError(Reason.NO_NODES, "no node takes it")


class Strategy(Struct, frozen=True):
    order: Sequence[Pod]
    places: Places = {}  # a member goes to its best node only if it cannot go there
    domain: Bools | None = None  # the nodes for the first member
    close: bool = True  # members fill the smaller network domains one after another


def following(state: CycleState, places: Places) -> Strategy:
    turn = {uid: index for index, uid in enumerate(places)}
    return Strategy(sorted(state.gang.members, key=lambda pod: turn.get(pod.uid, len(turn))), places)


class Attempt:
    def __init__(self, state: CycleState, strategy: Strategy, *, any_order: bool = False, diagnosed: bool = False):
        """Unless `diagnosed`, the nodes' reasons are not worked out."""
        self.state, self.assignments = state, list[Assignment]()
        self.refused: tuple[Pod, FitError] | None = None  # the first member that found no place
        self._strategy, self._any_order, self._diagnosed = strategy, any_order, diagnosed
        self._hopeless: set[int] = set()
        self.evicts: EvictionPolicy | None = None
        orders = [each.fill_order for each in state.confinements if each.fill_order is not None and strategy.close]
        self._filling = Filling(orders[-1]) if orders else None
        self._subgroups = SubgroupDomains(state, strategy.places, orders[-1] if orders else None)

    def run(self) -> bool:
        """Place just enough members for the gang's minimum, or none."""
        with self.state.ledger.overlay() as overlay:
            enough = self.state.gang.minimum.gather(self._strategy.order, self.place, self.place_some) is not None
            if enough or not self.assignments:  # a refusal may have found nodes that await a report
                overlay.keep()
        return enough

    def place(self, pod: Pod) -> bool:
        if self._hopeless and self.state.kinds[pod.uid] in self._hopeless:
            return False
        result = self._assign(pod, None if self.assignments else self._strategy.domain)
        if isinstance(result, Assignment):
            self.assignments.append(result)
            return True
        self.refused = self.refused or (pod, result)
        if result.reason not in OWN_CLAIM:
            self._hopeless.add(self.state.kinds[pod.uid] if self.state.gang.members[1:] else 0)
        return False

    def place_some(self, pods: Sequence[Pod], count: int) -> Sequence[Pod]:
        """So many pods of one subgroup, within its limit, or none."""
        filling, refused, placed = self._filling, self.refused, list[Pod]()
        for inside, evicting in self._subgroups.tries(pods, count, self.evicts):
            if inside:
                self._filling = None if inside.fill_order is None else Filling(inside.fill_order)
                self.refused = refused or (pods[0], UNDIAGNOSED)  # one domain's reasons are of no interest
            if placed := self._all_or_none(pods, count, inside.nodes if inside else None, evicting=evicting):
                self._subgroups.placed(placed)
                self.refused = refused
                break
        self._filling = filling
        if not (placed or refused) and (error := self._subgroups.error(pods, count)):
            self.refused = None
            with self.state.ledger.overlay():
                anywhere = self._assign(pods[0], None) if self._diagnosed else None
            self.refused = pods[0], anywhere if isinstance(anywhere, FitError) else error
        return placed

    def _all_or_none(self, pods: Sequence[Pod], count: int, within: Bools | None, *, evicting: bool) -> list[Pod]:
        ledger, placed, spare = self.state.ledger, list[Assignment](), len(pods) - count
        with ledger.overlay() as overlay:
            for pod in pods:
                nodes = self._strategy.domain if within is None and not (placed or self.assignments) else within
                result = self._assign(pod, nodes) if evicting else Attempt._assign(self, pod, nodes)
                if isinstance(result, Assignment):
                    placed.append(result)
                else:
                    self.refused, spare = self.refused or (pod, result), spare - 1
                if len(placed) == count or spare < 0:
                    break
            if spare >= 0:
                overlay.keep()
                self.assignments += placed
                return [each.pod for each in placed]
            if evicting:  # its victims stay gone, to be spared later if they can be
                overlay.keep()
                for each in placed:
                    ledger.remove(each.pod.uid)
        return []

    def _nearest(self, pod: Pod, within: Bools | None) -> Choice | None:
        state = self.state
        if self._filling:
            for near in self._filling.masks(state.kinds[pod.uid], lambda: state.filters(pod, within).feasible):
                filters = state.filters(pod, near if within is None else near & within, any_order=self._any_order)
                if choice := Search(filters, state.budget).best():
                    return choice
        return None

    def _assign(self, pod: Pod, within: Bools | None) -> Assignment | FitError:
        state, place = self.state, self._strategy.places.get(pod.uid)
        if error := FitError.of(state.cluster.quota.refusal(pod)):
            return error
        filters = state.filters(pod, within, any_order=self._any_order)
        if error := FitError.of(filters.problem):
            return error
        choice = (fit_at(filters, *place) if place else None) or self._nearest(pod, within)
        if choice := choice or (search := Search(filters, state.budget)).best():
            return assume(state.cluster, pod, choice)
        if self.refused or not self._diagnosed:
            return UNDIAGNOSED
        groups = diagnose(search)
        reason = max(groups, key=lambda group: group.count).refusal.reason if groups else Reason.NO_NODES
        return FitError(reason, message(groups, len(search.arrays.entries)))
