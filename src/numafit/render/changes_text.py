"""For people: how a plan's rollouts and drains end, and what it loses, adds or leaves out."""

from collections.abc import Iterable, Iterator

from rich.console import Group, RenderableType

from numafit.model.outcomes import Added, AffectedPod, Changes, Removal, RolloutState
from numafit.render.pods import short_name
from numafit.render.text import Prose, counted, some_of

_STYLES = {RolloutState.FINISHES: "bold", RolloutState.STICKS: "bold red", RolloutState.HELD: "bold yellow"}


def draw_changes(changes: Changes) -> Iterator[RenderableType]:
    for rollout in changes.rollouts:
        name = f"{_named(rollout.namespace, rollout.workload)} ({', '.join(rollout.changes)})"
        yield Group(Prose(name, _STYLES[rollout.state], label="Rollout: "), Prose(rollout.message, indent=2))
    for label, change, finishes in (
        ("Lost: ", Removal.LOSE, True),
        ("Drained: ", Removal.DRAIN, True),
        ("Not drained: ", Removal.DRAIN, False),
    ):
        if nodes := [each for each in changes.nodes if (each.change, each.finishes) == (change, finishes)]:
            title = Prose(some_of([each.name for each in nodes]), "bold" if finishes else "bold red", label=label)
            yield Group(title, *_by_cause(pod for each in nodes for pod in each.blocked))
    if changes.lost:
        yield Group(
            Prose(counted(len(changes.lost), "pod"), "bold red", label="Gone for good: "), *_by_cause(changes.lost)
        )
    if changes.added:
        yield _added(changes.added)
    for each in changes.unplanned:
        title = Prose(_named(each.namespace, each.workload), "bold red", label="Not planned: ")
        yield Group(title, Prose(each.message, indent=2))


def verdict(changes: Changes) -> str:
    """What makes a plan incomplete, beside the pods that wait."""
    faults = (
        (sum(each.state is RolloutState.STICKS for each in changes.rollouts), "rollout", "stuck"),
        (sum(not each.finishes for each in changes.nodes), "node", "not drained"),
        (len(changes.unplanned), "workload", "not planned"),
    )
    return " ".join(
        f"{counted(count, noun)} {'is' if count == 1 else 'are'} {end}." for count, noun, end in faults if count
    )


def _added(added: Added) -> Prose:
    if added.count is None:
        return Prose(added.message, "bold red")
    if not added.count:
        return Prose(f"No copy of {added.like} is needed.", "bold")
    return Prose(
        f"{counted(added.count, 'node')} like {added.like}, the fewest with which every pod fits.",
        "bold",
        label="Add: ",
    )


def _by_cause(pods: Iterable[AffectedPod]) -> Iterator[Prose]:
    causes: dict[str, list[str]] = {}
    for pod in pods:
        causes.setdefault(pod.message, []).append(short_name(f"{pod.namespace}/{pod.name}"))
    return (Prose(f"{some_of(names, 8)}: {message}", indent=2) for message, names in causes.items())


def _named(namespace: str, workload: str) -> str:
    kind, _, name = workload.partition("/")
    return f"{kind} {short_name(f'{namespace}/{name}')}"
