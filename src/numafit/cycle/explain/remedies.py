"""The smallest changes that would get a waiting pod a node. Each is tried in an overlay before it is offered."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from enum import StrEnum

from msgspec import Struct, structs

from numafit.cycle.cache.cluster import Cluster
from numafit.cycle.explain import variants
from numafit.cycle.gangs.admission import Gang
from numafit.cycle.placement.gang import place_gang
from numafit.cycle.placement.state import Assignment, CycleState
from numafit.engine.plugins.config import Config
from numafit.engine.search.search import Choice
from numafit.model.moves import MovePolicy
from numafit.model.pod import Pod
from numafit.model.request import Alignment, Request
from numafit.model.resources import CPU, MEMORY, describe_amount

_THREADS = 8  # the most that a core has: whole cores make some counts fit although smaller ones do not


class Change(StrEnum):
    RESOURCES = "resources"
    POLICY = "policy"
    CONSTRAINT = "constraint"
    GANG = "gang"
    ROLLOUT = "rollout"
    MOVE = "move"


class Move(Struct, frozen=True, rename="camel"):
    pod: str
    node: str
    to: str  # where its replacement would go
    from_cells: tuple[int, ...]
    to_cells: tuple[int, ...]
    how: MovePolicy


class Remedy(Struct, frozen=True, omit_defaults=True):
    change: Change
    text: str
    node: str  # where the pod would then go
    cells: tuple[int, ...]
    resources: variants.ResourceEdits = {}
    policy: str = ""
    moves: tuple[Move, ...] = ()


class Case(Struct, frozen=True):
    """A pod that finds no node, with the gang that it needs in order to start."""

    cluster: Cluster
    config: Config
    pod: Pod
    gang: Gang

    def attempt(self, request: Request) -> Assignment | None:
        """Where the pod goes if it, and the members like it, ask for this instead."""
        pod, gang = structs.replace(self.pod, request=request), self.gang
        members = [structs.replace(p, request=request) if p.request == self.pod.request else p for p in gang.members]
        state = CycleState(self.cluster, structs.replace(gang, members=members))
        state.config = self.config
        with state.ledger.overlay():
            placed = place_gang(state)
        return Assignment(pod, self.choice_among(placed)) if isinstance(placed, list) else None

    def edited(self, edit: Callable[[Pod], Pod]) -> "Case":
        """With the edit made to every member."""
        gang = structs.replace(self.gang, members=[edit(pod) for pod in self.gang.members])
        return structs.replace(self, pod=edit(self.pod), gang=gang)

    def choice_among(self, placed: Sequence[Assignment]) -> Choice:
        return next((each for each in placed if each.pod.uid == self.pod.uid), placed[-1]).choice


def remedy(change: Change, text: str, choice: Choice) -> Remedy:
    return Remedy(change, text, choice.entry.name, choice.fit.placement.cells)


def asking_less(case: Case) -> Iterator[Remedy]:
    """Less of one resource; or, if no one is enough, less of several."""
    request = case.pod.request
    resources = [resource for resource, _ in request.total if variants.caps(request, resource)]
    singly = [found for resource in resources if (found := _most_of(case, request, resource))]
    if not singly and len(resources) > 1:
        singly = list(_most_of_all(case, resources))
    for placed in singly:
        edits = variants.resource_edits(request, placed.pod.request)
        text = f"Ask for {_less(request, placed.pod.request, edits)}"
        yield structs.replace(remedy(Change.RESOURCES, text, placed.choice), resources=edits)


def asking_loosely(case: Case) -> Iterator[Remedy]:
    """The strictest policy that works, and each wish that stands in the way. No binding at all is the last resort."""
    request, found = case.pod.request, []

    def attempt(alignment: Alignment) -> Assignment | None:
        return case.attempt(structs.replace(request, alignment=alignment))

    for alignment in variants.looser_policies(request.alignment):
        if placed := attempt(alignment):
            looser = remedy(Change.POLICY, f"Set its policy to {alignment.policy}", placed.choice)
            found.append(structs.replace(looser, policy=str(alignment.policy)))
            break
    for text, alignment in variants.fewer_wishes(request.alignment):
        if placed := attempt(alignment):
            found.append(remedy(Change.POLICY, text, placed.choice))
    if not found and request.alignment.bind and (placed := attempt(Alignment())):
        rest = ", and its choice of SMT or isolated CPUs" * bool(request.alignment.smt or request.alignment.isolated)
        found.append(remedy(Change.POLICY, f"Remove its policy and its binding{rest}", placed.choice))
    yield from found


def _most_of(case: Case, request: Request, resource: str) -> Assignment | None:
    """The place for the largest cap that works."""
    caps = variants.caps(case.pod.request, resource)

    def attempt(cap: int) -> Assignment | None:
        return case.attempt(variants.capped(request, resource, cap))

    whole_cores = resource == CPU and caps.step == 1000
    stride = _THREADS if whole_cores else 1

    def near(start: int) -> Assignment | None:
        """Counts that fill whole cores are tried first, since a failure can cost a fit of every node."""
        window = sorted(caps[start : start + stride], key=lambda cap: -((count := cap // caps.step) & -count))
        return next(filter(None, map(attempt, window)), None)

    if not near(0):
        return None
    starts = range(0, len(caps), stride)
    last = starts[bisect_left(starts, True, lo=1, key=lambda start: not near(start)) - 1]
    return next(filter(None, map(attempt, reversed(caps[last : last + stride]))))


def _most_of_all(case: Case, resources: Sequence[str]) -> Iterator[Assignment]:
    """Each in turn is raised as far as it goes, while those after it are still at their least."""
    request, placed = case.pod.request, None
    for index, resource in enumerate(resources):
        floor = request
        for later in resources[index + 1 :]:
            floor = variants.capped(floor, later, variants.caps(request, later)[0])
        if (placed := case.attempt(floor) or _most_of(case, floor, resource)) is None:
            return
        cap = variants.largest(placed.pod.request, resource)
        request = variants.capped(request, resource, cap)
    if placed:
        yield placed


def _less(before: Request, after: Request, edits: variants.ResourceEdits) -> str:
    old, parts = dict(before.total), []
    for resource, amount in after.total:
        if amount != old[resource]:
            unit = {CPU: " CPU" if amount == 1000 else " CPUs", MEMORY: " of memory"}.get(resource, f" {resource}")
            parts.append(f"{describe_amount(resource, amount)}{unit}, not {describe_amount(resource, old[resource])}")
    limit = describe_amount(CPU, variants.largest(after, CPU))
    where = f" (in {', '.join(edits)})" if len(before.containers) > 1 else ""
    return f"{', and '.join(parts) or f'a CPU limit of {limit}'}{where}"
