"""The smallest changes that would get a waiting pod a node. Each is tried in the ledger before it is offered."""

import copy
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from enum import StrEnum

from msgspec import Struct, structs

from numafit.cycle.cache.cluster import Cluster
from numafit.cycle.explain import variants
from numafit.cycle.gangs.min_member import MinMember
from numafit.cycle.placement.pod import Assignment, pre_filter, schedule_gang
from numafit.engine.search.search import Choice, Search
from numafit.model.pod import Pod
from numafit.model.refusal import Reason
from numafit.model.request import Alignment, Request
from numafit.model.resources import CPU, MEMORY, describe_amount

_THREADS = 8  # the most that a core has: whole cores make some counts fit although smaller ones do not
_RULES = {
    Reason.UNSCHEDULABLE: "Uncordon the node",
    Reason.TAINT: "Tolerate the node's taints",
    Reason.NODE_AFFINITY: "Drop its node selector and node affinity",
    Reason.HOST_PORT: "Use a free host port",
    Reason.POD_AFFINITY: "Drop its pod affinity",
    Reason.POD_ANTI_AFFINITY: "Drop the anti-affinity that keeps it away",
    Reason.TOPOLOGY_SPREAD: "Drop its topology spread constraints",
}


class Change(StrEnum):
    RESOURCES = "resources"
    POLICY = "policy"
    CONSTRAINT = "constraint"
    GANG = "gang"
    ROLLOUT = "rollout"
    MOVE = "move"


class Move(Struct, frozen=True):
    pod: str
    node: str
    to: str | None  # None if no node would take it afterwards


class Remedy(Struct, frozen=True, omit_defaults=True):
    change: Change
    text: str
    node: str  # where the pod would then go
    cells: tuple[int, ...]
    resources: variants.ResourceEdits = {}
    policy: str = ""
    moves: tuple[Move, ...] = ()


class Case(Struct, frozen=True):
    """A pod that finds no node, with the waiting members of its gang if it needs them to start."""

    cluster: Cluster
    pod: Pod
    members: Sequence[Pod]
    minimum: MinMember

    def attempt(self, request: Request) -> Assignment | None:
        """Where the pod goes if it, and the members like it, ask for this instead."""
        cluster = self.cluster
        members = [
            structs.replace(pod, request=request) if pod.request == self.pod.request else pod for pod in self.members
        ]
        if len(members) == 1:  # spares the wording of a refusal
            choice = (
                None if pre_filter(cluster, members[0]) else Search(cluster.ledger, cluster.config, members[0]).best()
            )
            return Assignment(members[0], choice) if choice else None
        with cluster.ledger.trial():
            assignments = schedule_gang(cluster, members, self.minimum, {})
        return (
            Assignment(structs.replace(self.pod, request=request), self.choice_among(assignments))
            if isinstance(assignments, list)
            else None
        )

    def choice_among(self, assignments: Sequence[Assignment]) -> Choice:
        return next((seat for seat in assignments if seat.pod.uid == self.pod.uid), assignments[-1]).choice


def remedy(change: Change, text: str, choice: Choice) -> Remedy:
    return Remedy(change, text, choice.entry.name, choice.fit.placement.cells)


def asking_less(case: Case) -> Iterator[Remedy]:
    """Less of one resource; or, if no one is enough, less of several."""
    request = case.pod.request
    resources = [resource for resource, _ in request.total if variants.caps(request, resource)]
    singly = [found for resource in resources if (found := _most_of(case, request, resource))]
    if not singly and len(resources) > 1:
        singly = list(_most_of_all(case, resources))
    for seat in singly:
        edits = variants.resource_edits(request, seat.pod.request)
        text = f"Ask for {_less(request, seat.pod.request, edits)}"
        yield structs.replace(remedy(Change.RESOURCES, text, seat.choice), resources=edits)


def asking_loosely(case: Case) -> Iterator[Remedy]:
    """The strictest policy that works, and each wish that stands in the way. No binding at all is the last resort."""
    request, found = case.pod.request, []

    def attempt(alignment: Alignment) -> Assignment | None:
        return case.attempt(structs.replace(request, alignment=alignment))

    for alignment in variants.looser_policies(request.alignment):
        if seat := attempt(alignment):
            looser = remedy(Change.POLICY, f"Set its policy to {alignment.policy}", seat.choice)
            found.append(structs.replace(looser, policy=str(alignment.policy)))
            break
    for text, alignment in variants.fewer_wishes(request.alignment):
        if seat := attempt(alignment):
            found.append(remedy(Change.POLICY, text, seat.choice))
    if not found and request.alignment.bind and (seat := attempt(Alignment())):
        found.append(remedy(Change.POLICY, "Remove its policy and its binding", seat.choice))
    yield from found


def lifting_rules(case: Case, reasons: Sequence[Reason]) -> Iterator[Remedy]:
    config = case.cluster.config
    for reason in dict.fromkeys(reason for reason in reasons if reason in _RULES):
        lenient = copy.copy(case.cluster)  # shares the ledger
        rules = structs.replace(config.rules, ignored=config.rules.ignored | {reason})
        lenient.config = structs.replace(config, rules=rules)
        if seat := structs.replace(case, cluster=lenient).attempt(case.pod.request):
            yield remedy(Change.CONSTRAINT, _RULES[reason], seat.choice)


def _most_of(case: Case, request: Request, resource: str) -> Assignment | None:
    """The seat for the largest cap that works."""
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
    request, seat = case.pod.request, None
    for index, resource in enumerate(resources):
        floor = request
        for later in resources[index + 1 :]:
            floor = variants.capped(floor, later, variants.caps(request, later)[0])
        if (seat := case.attempt(floor) or _most_of(case, floor, resource)) is None:
            return
        cap = variants.largest(seat.pod.request, resource)
        request = variants.capped(request, resource, cap)
    if seat:
        yield seat


def _less(before: Request, after: Request, edits: variants.ResourceEdits) -> str:
    old, parts = dict(before.total), []
    for resource, amount in after.total:
        if amount != old[resource]:
            unit = {CPU: " CPU" if amount == 1000 else " CPUs", MEMORY: " of memory"}.get(resource, f" {resource}")
            parts.append(f"{describe_amount(resource, amount)}{unit}, not {describe_amount(resource, old[resource])}")
    limit = describe_amount(CPU, variants.largest(after, CPU))
    where = f" (in {', '.join(edits)})" if len(before.containers) > 1 else ""
    return f"{', and '.join(parts) or f'a CPU limit of {limit}'}{where}"
