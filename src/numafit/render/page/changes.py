"""What a what-if changed, as the cards of a plan's page. A line is a list of texts and of links to nodes."""

from collections.abc import Iterator, Sequence
from typing import Protocol, TypeAlias

from msgspec import Struct

from numafit.model.outcomes import Added, AffectedPod, Changes, NodeChange, Removal, Rollout, RolloutState
from numafit.render.plan_text import PlanEntry
from numafit.render.pods import short_name, workload_name
from numafit.render.text import counted


class MovedEntry(PlanEntry, Protocol):
    @property
    def moved_from(self) -> str: ...


class NodeLink(Struct, frozen=True, omit_defaults=True):
    node: str
    pod: str = ""  # to be marked there


CardLine: TypeAlias = list[str | NodeLink]


class Card(Struct, frozen=True):
    title: str
    lines: list[CardLine]
    bad: bool = False


def change_cards(changes: Changes, outcomes: Sequence[MovedEntry]) -> list[Card]:
    """Bad news first."""
    cards = [
        *_nodes(changes.nodes),
        *([_added(changes.added)] if changes.added else []),
        *_rollouts(changes.rollouts),
        Card(f"Nothing brings back {counted(len(changes.lost), 'pod')}", list(map(_affected, changes.lost)), True),
        Card(
            f"The plan leaves out {counted(len(changes.unplanned), 'workload')}",
            [[f"{workload_name(each.namespace, each.workload)}: {each.message}"] for each in changes.unplanned],
            True,
        ),
        *_pods(outcomes),
    ]
    return sorted((card for card in cards if card.lines), key=lambda card: not card.bad)


def _nodes(nodes: Sequence[NodeChange]) -> Iterator[Card]:
    stuck = [each for each in nodes if not each.finishes]
    blocked = [_affected(pod) for each in stuck for pod in each.blocked]
    yield Card(f"The drain of {counted(len(stuck), 'node')} sticks", blocked or _named(stuck), True)
    for removal, word in ((Removal.DRAIN, "drained"), (Removal.LOSE, "lost")):
        done = [each for each in nodes if each.finishes and each.change is removal]
        yield Card(f"{counted(len(done), 'node')} {word}", _named(done))


def _named(nodes: Sequence[NodeChange]) -> list[CardLine]:
    return [[NodeLink(each.name)] for each in nodes]


def _added(added: Added) -> Card:
    if added.count is None:
        return Card(f"No number of nodes like {added.like} would do", [[added.message]], True)
    lines: list[CardLine] = [[NodeLink(name)] for name in added.nodes]
    return Card(f"{counted(added.count, 'node')} like {added.like} added", lines or [["Every pod fits without one."]])


def _rollouts(rollouts: Sequence[Rollout]) -> Iterator[Card]:
    for state, one, several in (
        (RolloutState.STICKS, "sticks", "stick"),
        (RolloutState.HELD, "is held", "are held"),
        (RolloutState.FINISHES, "finishes", "finish"),
    ):
        lines: list[CardLine] = [
            [
                f"{workload_name(each.namespace, each.workload)} ({each.updated} of {each.replicas} updated, "
                f"{each.old} old; changed: {', '.join(each.changes)}): {each.message}"
            ]
            for each in rollouts
            if each.state is state
        ]
        title = f"{counted(len(lines), 'rollout')} {one if len(lines) == 1 else several}"
        yield Card(title, lines, state is RolloutState.STICKS)


def _pods(outcomes: Sequence[MovedEntry]) -> Iterator[Card]:
    homeless: list[CardLine] = []
    moved: list[CardLine] = []
    preempted: list[CardLine] = []
    for each in outcomes:
        name, there = short_name(each.pod.key), NodeLink(each.node or "", each.pod.key)
        if each.moved_from and not each.node:
            homeless.append([f"{name}, from {each.moved_from}"])
        elif each.moved_from not in ("", each.node):
            moved.append([f"{name}: from {each.moved_from} to ", there])
        preempted += ([f"{short_name(victim)}, for {name} on ", there] for victim in each.preempts)
    yield Card(f"No room for {counted(len(homeless), 'replacement')}", homeless, True)
    yield Card(f"{counted(len(moved), 'pod')} moved", moved)
    yield Card(f"{counted(len(preempted), 'pod')} preempted", preempted)


def _affected(pod: AffectedPod) -> CardLine:
    key = f"{pod.namespace}/{pod.name}"
    return [f"{short_name(key)} on ", NodeLink(pod.node, key), f": {pod.message}"]
