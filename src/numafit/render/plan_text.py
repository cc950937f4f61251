"""A plan for people: who went where, the core maps, and who waits."""

from collections.abc import Iterator, Sequence
from typing import Protocol

from rich.console import Group, RenderableType

from numafit.engine.nodes.ledger import Ledger
from numafit.model.outcomes import Changes
from numafit.model.owners import workload_of
from numafit.model.placement import Placement
from numafit.model.pod import Pod
from numafit.render.changes_text import draw_changes, verdict
from numafit.render.fleet import node_view
from numafit.render.pods import cells_held, claims_held, cpus_held, short_name
from numafit.render.terminal import draw_machine
from numafit.render.text import Columns, Prose, counted, some_of, spaced

_REPLICAS_IN_FULL, _REPLICAS_OF_MANY = 8, 3
_MOST_MAPS = 4
_MOST_REASONS = 50
_NO_CHANGES = Changes()


class PlanEntry(Protocol):
    """One pod of a plan."""

    @property
    def pod(self) -> Pod: ...
    @property
    def node(self) -> str | None: ...
    @property
    def placement(self) -> Placement: ...
    @property
    def preempts(self) -> tuple[str, ...]: ...
    @property
    def volumes(self) -> dict[str, str]: ...
    @property
    def message(self) -> str: ...
    @property
    def moved_from(self) -> str: ...


def draw_plan(outcomes: Sequence[PlanEntry], ledger: Ledger, changes: Changes = _NO_CHANGES) -> RenderableType:
    placed = [each for each in outcomes if each.node]
    waiting = [each for each in outcomes if not each.node]
    same = "files and options" if changes.nodes or changes.added else "files"
    sections = [*([_table(placed)] if placed else []), *_maps(placed, ledger), *_reasons(waiting, same)]
    return spaced([*sections, *draw_changes(changes), Prose(f"{summary(outcomes)} {verdict(changes)}".strip(), "bold")])


def summary(outcomes: Sequence[PlanEntry]) -> str:
    if not outcomes:
        return "No pod is pending."
    nodes = [each.node for each in outcomes if each.node]
    text = f"{len(nodes)} of {counted(len(outcomes), 'pod')} placed on {counted(len(set(nodes)), 'node')}"
    preempted = sum(len(each.preempts) for each in outcomes)
    return f"{text}, preempting {preempted}." if preempted else f"{text}."


def _table(placed: Sequence[PlanEntry]) -> Columns:
    workloads: dict[tuple[str, str], list[PlanEntry]] = {}
    for each in placed:
        workloads.setdefault((each.pod.namespace, workload_of(each.pod) or each.pod.uid), []).append(each)
    moves = any(each.moved_from for each in placed)
    table = Columns(("POD", *["FROM"] * moves, "NODE", "CELLS", "CPUS"))
    for (_, owner), replicas in workloads.items():
        shown = len(replicas) if len(replicas) <= _REPLICAS_IN_FULL else _REPLICAS_OF_MANY
        for each in replicas[:shown]:
            cells = cells_held(each.placement) or "-"
            origin = [each.moved_from or "-"] * moves
            table.add(short_name(each.pod.key), *origin, each.node or "", cells, cpus_held(each.placement))
            for remark in volume_remarks(each):
                table.remark(remark)
            for claim in claims_held(each.placement):
                table.remark(f"claim {claim}")
            _remarks(table, [each])
        if rest := replicas[shown:]:
            table.remark(f"and {len(rest)} more of {owner}, on {counted(len({each.node for each in rest}), 'node')}")
            _remarks(table, rest)
    return table


def volume_remarks(outcome: PlanEntry) -> list[str]:
    return [f"claim {claim} gets volume {volume}" for claim, volume in outcome.volumes.items()]


def _remarks(table: Columns, outcomes: Sequence[PlanEntry]) -> None:
    if victims := [short_name(key) for each in outcomes for key in each.preempts]:
        table.remark(f"preempts {some_of(victims, 8)}", "red")
    for warning in dict.fromkeys(warning for each in outcomes for warning in each.placement.warnings):
        table.remark(f"warning: {warning}", "yellow")


def _maps(placed: Sequence[PlanEntry], ledger: Ledger) -> Iterator[RenderableType]:
    pinned = sorted({each.node for each in placed if each.node and any(c.cpus for c in each.placement.containers)})
    for name in pinned[:_MOST_MAPS]:
        if core_map := node_view(ledger, ledger.entries[name]).core_map():
            yield draw_machine(core_map)
    if rest := pinned[_MOST_MAPS:]:
        yield Prose(f"Not drawn: {some_of(rest)}. See `numafit nodes NAME` with the same files, or -o html.", "dim")


def by_reason(waiting: Sequence[PlanEntry]) -> dict[str, list[Pod]]:
    reasons: dict[str, list[Pod]] = {}
    for each in waiting:
        reasons.setdefault(each.message, []).append(each.pod)
    return reasons


def _reasons(waiting: Sequence[PlanEntry], same: str) -> Iterator[RenderableType]:
    reasons = list(by_reason(waiting).items())
    for message, pods in reasons[:_MOST_REASONS]:
        names = some_of([short_name(pod.key) for pod in pods])
        yield Group(Prose(names, "bold red", label="Waiting: "), Prose(message, indent=2))
    if rest := sum(len(pods) for _, pods in reasons[_MOST_REASONS:]):
        yield Prose(f"{rest} more wait for other reasons; -o json lists them all.")
    if waiting:
        yield Prose(
            f"For what would help, run `numafit explain {short_name(waiting[0].pod.key)}` with the same {same}."
        )
