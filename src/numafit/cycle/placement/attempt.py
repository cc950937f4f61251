"""One greedy pass over a gang's members, which puts them into the ledger."""

from collections.abc import Sequence

from msgspec import Struct

from numafit.cycle.decisions import FitError, Places
from numafit.cycle.placement.state import Assignment, CycleState, assume, fit_at
from numafit.engine.search.diagnosis import diagnose, message
from numafit.engine.search.index.arrays import Bools
from numafit.engine.search.search import Search
from numafit.model.pod import Pod
from numafit.model.refusal import OWN_CLAIM, Reason

UNDIAGNOSED = FitError(Reason.NO_NODES, "no node takes it")


class Strategy(Struct, frozen=True):
    order: Sequence[Pod]
    places: Places = {}  # a member goes to its best node only if it cannot go there
    domain: Bools | None = None  # the nodes for the first member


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

    def run(self) -> bool:
        """Place just enough members for the gang's minimum, or none."""
        with self.state.ledger.overlay() as overlay:
            enough = self.state.gang.minimum.gather(self._strategy.order, self.place) is not None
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

    def _assign(self, pod: Pod, within: Bools | None) -> Assignment | FitError:
        state, place = self.state, self._strategy.places.get(pod.uid)
        if error := FitError.of(state.cluster.quota.refusal(pod)):
            return error
        filters = state.filters(pod, within, any_order=self._any_order)
        if error := FitError.of(filters.problem):
            return error
        if choice := (fit_at(filters, *place) if place else None) or (search := Search(filters, state.budget)).best():
            return assume(state.cluster, pod, choice)
        if self.refused or not self._diagnosed:
            return UNDIAGNOSED
        groups = diagnose(search)
        reason = groups[0].refusal.reason if groups else Reason.NO_NODES
        return FitError(reason, message(groups, len(search.arrays.entries)))
