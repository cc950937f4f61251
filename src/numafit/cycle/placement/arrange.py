"""A search for the arrangement of a small gang whose members do not fit when each takes its best place."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from numafit.cycle.decisions import Places
from numafit.cycle.placement.attempt import Attempt, Strategy
from numafit.cycle.placement.state import Assignment, CycleState, assume, fit_at, places_of
from numafit.engine.search.index.cell_minimums import least_cpus
from numafit.engine.search.search import Choice
from numafit.model.placement import Mode
from numafit.model.pod import Pod
from numafit.model.resources import CPU

FEW_MEMBERS = 16  # so few that their arrangements may be searched


def may_fit(state: CycleState) -> bool:
    """False where the nodes' totals are too small, or the cells too few for the members that need a large one."""
    gang, arrays = state.gang, state.ledger.arrays
    kinds = {state.kinds[pod.uid]: pod for pod in gang.members}.values()
    usable = np.any([state.filters(pod).feasible for pod in kinds], axis=0)
    usable |= any(pod.constraints.depends_on_pods for pod in kinds)  # a member can open a node to another
    needed, requests = max(0, gang.minimum.missing), [dict(pod.request.total) for pod in gang.members]
    for resource in {name for request in requests for name in request} - state.ledger.devices.extended.keys():
        if sum(sorted(each.get(resource, 0) for each in requests)[:needed]) > arrays.free(resource)[usable].sum():
            return False
    cells, traits = arrays.grid(CPU)[1:, usable].clip(0), tuple(arrays.all_traits)
    sizes = np.sort([least_cpus(pod.request, traits) for pod in gang.members])[:needed]
    return all(
        (sizes >= size).sum() <= (cells // size).sum() and sizes[sizes >= size].sum() <= cells[cells >= size].sum()
        for size in np.unique(sizes[sizes > 0])
    )


def arrange(state: CycleState, members: Sequence[Pod]) -> Places | None:
    """Give the hardest members first. The ledger is left as it was."""
    if not state.gang.minimum.gather(list(_fitting_apart(state))):
        return None
    if len(members) > FEW_MEMBERS:
        state.budget.gave_up = True
        return None
    # Like members at the end need no search, so a kind that makes up most of the gang goes there.
    counts = Counter(state.kinds.values())
    order = sorted(members, key=lambda pod: 2 * counts[state.kinds[pod.uid]] > len(members))
    return _Backtracking(state).extend([], order, ())


def _fitting_apart(state: CycleState) -> Iterator[Pod]:
    """The members that fit if no other kind is there, and those that the other kinds may help."""
    by_kind: dict[int, list[Pod]] = {}
    for pod in state.gang.members:
        by_kind.setdefault(state.kinds[pod.uid], []).append(pod)
    for pods in by_kind.values():
        rules = pods[0].constraints
        with state.ledger.overlay():
            attempt = Attempt(state, Strategy(pods))
            yield from (pod for pod in pods if rules.depends_on_pods or rules.pod_terms[1:] or attempt.place(pod))


class _Backtracking:
    def __init__(self, state: CycleState) -> None:
        self._state, self._kind, members = state, state.kinds, state.gang.members
        self._seen: set[object] = set()
        rules = {pod.constraints.nodes for pod in members}
        self._names_matter = len(rules) > 1 or not all(pod.constraints.plain for pod in members)

    def extend(self, placed: list[Assignment], waiting: Sequence[Pod], deferred: Sequence[Pod]) -> Places | None:
        state, pods = self._state, [each.pod for each in placed]
        if state.gang.minimum.gather(pods):
            return places_of(placed)
        places = Counter((self._kind[uid], place) for uid, place in places_of(placed).items())
        key = frozenset(places.items()), len(waiting), tuple(self._kind[pod.uid] for pod in deferred)
        if key in self._seen or not state.gang.minimum.gather([*pods, *waiting, *deferred]):
            return None
        self._seen.add(key)
        if not state.budget.spend(state.pass_steps // len(state.gang.members)):
            return None

        pod, *rest = waiting or deferred
        later = (rest, deferred) if waiting else ((), rest)
        order_matters = pod.constraints.depends_on_pods
        greedy = pod.constraints.plain and len({self._kind[each.uid] for each in (*waiting, *deferred)}) == 1
        for choice in self._choices(pod):
            order_matters |= choice.fit.placement.mode is Mode.PREDICT  # a kubelet fills its lowest cell first
            with state.ledger.overlay():
                if (found := self.extend([*placed, assume(state.cluster, pod, choice)], *later)) or greedy:
                    return found
        if waiting and order_matters:
            return self.extend(placed, rest, [*deferred, pod])
        return self.extend(placed, *later)

    def _choices(self, pod: Pod) -> Iterator[Choice]:
        """Each different place for the pod, the best first."""
        state, search = self._state, self._state.search(pod)
        if state.cluster.quota.refusal(pod) or (best := search.best()) is None:
            return
        tried, columns = {(best.entry, best.fit.placement.cells)}, search.filters.feasible.nonzero()[0]
        columns = columns if self._names_matter else search.representatives(columns)
        yield best
        for entry in map(search.arrays.entries.__getitem__, columns.tolist()):
            machine = entry.state.machine if entry.state and pod.request.alignment.bind else None
            for cell in machine.ids if machine and machine.mode is Mode.PIN else (0,):
                if not state.budget.spend():
                    return
                if (choice := fit_at(search.filters, entry.name, (cell,))) is None:
                    break
                if (entry, choice.fit.placement.cells) not in tried:
                    tried.add((entry, choice.fit.placement.cells))
                    yield choice
