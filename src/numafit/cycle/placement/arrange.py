"""A bounded search for the arrangement of a small gang whose members do not fit when each takes its best place."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from numafit.cycle.cache.cluster import Cluster
from numafit.cycle.gangs.min_member import MinMember
from numafit.engine.fit.pin.fit import CellPreference
from numafit.engine.fit.result import Fit
from numafit.engine.search.search import Choice, Search, fit_on
from numafit.model.placement import Mode
from numafit.model.pod import Pod

_MOST_STEPS = 1000  # searches and exact fits together

Arrangement = list[tuple[Pod, Choice]]


def arrange(
    cluster: Cluster, members: Sequence[Pod], minimum: MinMember, barred: Callable[[Pod], object]
) -> Arrangement | None:
    """Give the hardest members first. The result is in an order in which they fit; the ledger is left as it was."""
    # Like members at the end need no search, so a kind that makes up most of the gang goes there.
    counts = Counter(pod.request for pod in members)
    order = sorted(members, key=lambda pod: 2 * counts[pod.request] > len(members))
    return _Backtracking(cluster, members, minimum, barred).extend([], order, ())


def worth_arranging(cluster: Cluster, members: Sequence[Pod], minimum: MinMember) -> bool:
    """Spares the search where the totals are too small, or where too few would fit even if each kind were alone."""
    return _totals_suffice(cluster, members, minimum) and _has_quorum(minimum, list(_fitting_apart(cluster, members)))


def _has_quorum(minimum: MinMember, pods: Sequence[Pod]) -> bool:
    return minimum.gather(pods, lambda _: True)


def _fitting_apart(cluster: Cluster, members: Sequence[Pod]) -> Iterator[Pod]:
    ledger = cluster.ledger
    for kind in dict.fromkeys((pod.request, pod.constraints, pod.task) for pod in members):
        with ledger.trial():
            for pod in (pod for pod in members if (pod.request, pod.constraints, pod.task) == kind):
                if choice := Search(ledger, cluster.config, pod).best():
                    ledger.place(pod, choice.entry.name, choice.fit.placement)
                if choice or not pod.constraints.plain:  # the other kinds may be what it needs
                    yield pod


def _totals_suffice(cluster: Cluster, members: Sequence[Pod], minimum: MinMember) -> bool:
    if any(pod.constraints.depends_on_pods for pod in members):  # a member can open a node to another
        return True
    usable = np.any([Search(cluster.ledger, cluster.config, pod).feasible for pod in members], axis=0)
    requests, arrays = [dict(pod.request.total) for pod in members], cluster.ledger.arrays
    for resource in {name for request in requests for name in request}:
        least = sum(sorted(request.get(resource, 0) for request in requests)[: max(0, minimum.missing)])
        if least > (arrays.grids[resource][0][usable].clip(0).sum() if resource in arrays.allocatable else 0):
            return False
    return True


class _Backtracking:
    def __init__(
        self, cluster: Cluster, members: Sequence[Pod], minimum: MinMember, barred: Callable[[Pod], object]
    ) -> None:
        self._cluster, self._minimum, self._barred = cluster, minimum, barred
        self._steps = 0
        self._seen: set[object] = set()
        kinds = [(pod.request, pod.constraints, pod.labels, pod.task) for pod in members]
        self._kind = {pod.uid: kinds.index(kind) for pod, kind in zip(members, kinds, strict=True)}
        rules = {pod.constraints.nodes for pod in members}
        self._names_matter = len(rules) > 1 or not all(pod.constraints.plain for pod in members)

    def extend(self, seated: Arrangement, waiting: Sequence[Pod], deferred: Sequence[Pod]) -> Arrangement | None:
        pods = [pod for pod, _ in seated]
        if _has_quorum(self._minimum, pods):
            return seated
        if self._steps > _MOST_STEPS or not _has_quorum(self._minimum, [*pods, *waiting, *deferred]):
            return None
        places = Counter((self._kind[pod.uid], choice.entry, choice.fit.placement.cells) for pod, choice in seated)
        key = frozenset(places.items()), len(waiting), tuple(self._kind[pod.uid] for pod in deferred)
        if key in self._seen:
            return None
        self._seen.add(key)

        pod, *rest = waiting or deferred
        later = (rest, deferred) if waiting else ((), rest)
        ledger, order_matters = self._cluster.ledger, bool(pod.constraints.depends_on_pods)
        greedy = pod.constraints.plain and len({self._kind[each.uid] for each in (*waiting, *deferred)}) == 1
        for choice in self._choices(pod):
            order_matters |= choice.fit.placement.mode is Mode.PREDICT  # a kubelet fills its lowest cell first
            with ledger.trial():
                ledger.place(pod, choice.entry.name, choice.fit.placement)
                if (found := self.extend([*seated, (pod, choice)], *later)) or greedy:
                    return found
        if waiting and order_matters:
            return self.extend(seated, rest, [*deferred, pod])
        return self.extend(seated, *later)

    def _choices(self, pod: Pod) -> Iterator[Choice]:
        """Each different place for the pod, the best first."""
        self._steps += 1
        search = Search(self._cluster.ledger, self._cluster.config, pod)
        if self._barred(pod) or (best := search.best()) is None:
            return
        yield best
        tried = {(best.entry, best.fit.placement.cells)}
        columns = search.feasible.nonzero()[0]
        for column in (columns if self._names_matter else search.representatives(columns)).tolist():
            entry = search.arrays.entries[column]
            chooses_cells = pod.request.alignment.bind and entry.state and entry.state.machine.mode is Mode.PIN
            for position in range(search.arrays.cell_count[column] if chooses_cells else 1):
                self._steps += 1
                if self._steps > _MOST_STEPS:
                    return
                if not isinstance(fit := fit_on(entry, pod, CellPreference((position,))), Fit):
                    break
                if (entry, fit.placement.cells) not in tried:
                    tried.add((entry, fit.placement.cells))
                    yield Choice(entry, fit)
