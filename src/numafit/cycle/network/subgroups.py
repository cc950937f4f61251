"""The domains to try for each subgroup, as one pass over a gang comes to it."""

from collections.abc import Iterator, Sequence

from msgspec import structs

from numafit.cycle.decisions import FitError, Places
from numafit.cycle.network.candidates import DomainCandidates
from numafit.cycle.network.colocation import SubGroupKey
from numafit.cycle.placement.state import Confinement, CycleState
from numafit.cycle.preemption.policy import EvictionPolicy
from numafit.engine.search.index.arrays import Ints
from numafit.model.pod import Pod


class SubgroupDomains:
    def __init__(self, state: CycleState, places: Places, nearness: Ints | None) -> None:
        """`places` are those of an earlier plan, and `nearness` is the whole gang's fill order."""
        self._state, self._places, self._nearness = state, places, nearness
        self._hosts: dict[SubGroupKey, list[int]] = {}  # of the members that this pass has placed

    def tries(
        self, pods: Sequence[Pod], count: int, policy: EvictionPolicy | None
    ) -> Iterator[tuple[Confinement | None, bool]]:
        """Each with whether to evict there, which comes last. With no limit there is one try, on any node."""
        if (candidates := self._candidates(pods, count)) is None:
            yield None, policy is not None
            return
        for number, evicting in self._numbers(candidates, pods[0], policy):
            if not self._state.budget.spend():
                return
            yield candidates.confinement(number), evicting

    def placed(self, pods: Sequence[Pod]) -> None:
        self._hosts.setdefault(_key(pods), []).extend(self._state.ledger.node_of[pod.uid].column for pod in pods)

    def error(self, pods: Sequence[Pod], count: int) -> FitError | None:
        candidates = self._candidates(pods, count)
        return candidates.error() if candidates else None

    def _candidates(self, pods: Sequence[Pod], count: int) -> DomainCandidates | None:
        if (colocation := self._state.colocations.subgroups.get(_key(pods))) is None:
            return None
        hosts = [*colocation.hosts, *self._hosts.get(_key(pods), ())]
        colocation = structs.replace(colocation, members=pods, hosts=hosts, waiting=len(pods))
        return DomainCandidates(self._state, colocation, count)

    def _numbers(
        self, candidates: DomainCandidates, pod: Pod, policy: EvictionPolicy | None
    ) -> Iterator[tuple[int, bool]]:
        if not self._state.cluster.quota.refusal(pod):
            yield from ((number, False) for number in candidates.holding(self._places)[:1])
            yield from ((number, False) for number in candidates.with_room(self._nearness))
        if policy:
            yield from ((number, True) for number in candidates.for_eviction(policy))


def _key(pods: Sequence[Pod]) -> SubGroupKey:
    return pods[0].group_key, pods[0].subgroup
