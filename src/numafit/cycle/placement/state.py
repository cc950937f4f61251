"""What the steps of one decision share: the gang, the nodes that it may use, and the budget."""

from collections.abc import Hashable, Iterable
from functools import cached_property

from msgspec import Struct

from numafit.cycle.cache.cluster import Cluster
from numafit.cycle.decisions import Places
from numafit.cycle.gangs.admission import Gang
from numafit.engine.fit.pin.fit import CellPreference
from numafit.engine.fit.result import Fit
from numafit.engine.search.budget import Budget
from numafit.engine.search.filters import Filters
from numafit.engine.search.index.arrays import Bools
from numafit.engine.search.search import Choice, Search, ranking_steps
from numafit.model.pod import Pod, pod_signature

_STEPS, _STEPS_PER_NODE, _RANKINGS_PER_MEMBER = 1500, 3, 20


class Assignment(Struct, frozen=True):
    pod: Pod
    choice: Choice


class CycleState:
    def __init__(self, cluster: Cluster, gang: Gang, within: Bools | None = None) -> None:
        self.cluster, self.ledger, self.config = cluster, cluster.ledger, cluster.config
        self.gang, self.within = gang, within
        arrays = cluster.ledger.arrays
        self.pass_steps = ranking_steps(arrays) * len(gang.members)  # what it costs to place each member once
        self.budget = Budget(_STEPS + _STEPS_PER_NODE * len(arrays.entries) + _RANKINGS_PER_MEMBER * self.pass_steps)

    @cached_property
    def kinds(self) -> dict[str, int]:
        """By UID. Members of one kind can swap places; the labels that only number them make no difference."""
        keys = {key for pod in self.gang.members for key in self.ledger.constraints.label_keys(pod)}
        numbers: dict[Hashable, int] = {}
        return {pod.uid: numbers.setdefault(pod_signature(pod, keys), len(numbers)) for pod in self.gang.members}

    @cached_property
    def uniform(self) -> bool:
        """Whether the members fit in any order if they fit in one, given the right domain."""
        members = self.gang.members
        return len(members) == 1 or not (any(self.kinds.values()) or members[0].constraints.pod_terms[1:])

    def filters(self, pod: Pod, within: Bools | None = None, *, any_order: bool = False) -> Filters:
        if self.within is not None:
            within = self.within if within is None else within & self.within
        return Filters(self.ledger, self.config, pod, within, any_order=any_order)

    def search(self, pod: Pod) -> Search:
        return Search(self.filters(pod), self.budget)


def fit_at(filters: Filters, node: str, cells: tuple[int, ...]) -> Choice | None:
    """On the node of an earlier plan, and in the same cell if that can be."""
    if (entry := filters.ledger.entries.get(node)) is None or entry.node is None:
        return None
    known = entry.state.machine.position if entry.state else {}
    fit = filters.check(entry, CellPreference(tuple(known[cell] for cell in cells if cell in known)))
    return Choice(entry, fit) if isinstance(fit, Fit) else None


def assume(cluster: Cluster, pod: Pod, choice: Choice) -> Assignment:
    cluster.ledger.place(pod, choice.entry.name, choice.fit.placement)
    return Assignment(pod, choice)


def places_of(assignments: Iterable[Assignment]) -> Places:
    return {each.pod.uid: (each.choice.entry.name, each.choice.fit.placement.cells) for each in assignments}
