"""What the steps of one decision share: the gang, the nodes that it may use, and the budget."""

import copy
from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property

from msgspec import Struct

from numafit.cycle.cache.cluster import Cluster
from numafit.cycle.decisions import Places
from numafit.cycle.gangs.admission import Gang
from numafit.cycle.network.colocation import Colocation, Colocations, colocations_of
from numafit.engine.fit.pin.fit import CellPreference
from numafit.engine.fit.result import Fit
from numafit.engine.search.budget import Budget
from numafit.engine.search.filters import Filters
from numafit.engine.search.index.arrays import Bools, Ints
from numafit.engine.search.search import Choice, Search, ranking_steps
from numafit.model.pod import Pod, pod_signature
from numafit.model.refusal import Reason, Refusal

_STEPS, _STEPS_PER_NODE, _RANKINGS_PER_MEMBER = 1500, 3, 20


class Assignment(Struct, frozen=True):
    pod: Pod
    choice: Choice


class Confinement(Struct, frozen=True):
    """The network domain that is being tried for a colocation."""

    colocation: Colocation
    name: str
    uids: frozenset[str]  # the members that it holds for
    nodes: Bools
    fill_order: Ints | None
    width: tuple[float, int]  # lower is better


class CycleState:
    def __init__(self, cluster: Cluster, gang: Gang, within: Bools | None = None) -> None:
        self.cluster, self.ledger, self.config = cluster, cluster.ledger, cluster.config
        self.gang, self.within = gang, within
        self.confinements: tuple[Confinement, ...] = ()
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

    @cached_property
    def colocations(self) -> Colocations:
        return colocations_of(self.cluster, self.gang.members)

    @property
    def unconfined(self) -> Sequence[Colocation]:
        """Those that need a domain before any member is placed."""
        return self.colocations.outer[len(self.confinements) :] if self.gang.members[0].group else ()

    def confined(self, confinement: Confinement) -> "CycleState":
        """With a domain for the first that is unconfined. The budget is shared."""
        state = copy.copy(self)
        state.confinements = (*self.confinements, confinement)
        return state

    def filters(self, pod: Pod, within: Bools | None = None, *, any_order: bool = False) -> Filters:
        if self.within is not None:
            within = self.within if within is None else within & self.within
        filters = Filters(self.ledger, self.config, pod, within, any_order=any_order)
        for each in self.confinements:
            if each.name and pod.uid in each.uids:
                filters.masks.insert(
                    0, (Refusal(Reason.NETWORK, "were outside {detail}", detail=each.name), ~each.nodes)
                )
        return filters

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
