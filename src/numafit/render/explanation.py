"""A pod's explanation, for people and as data."""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import structs
from rich.console import Group, RenderableType

from numafit.cycle.explain import waiting
from numafit.cycle.explain.placed import Confirmation, Placed, placed_by_numafit
from numafit.cycle.explain.remedies import Change, Remedy
from numafit.cycle.explain.waiting import Waiting
from numafit.formats.dra.allocation import write_claims
from numafit.model.cpuset import format_list
from numafit.model.moves import MovePolicy
from numafit.model.placement import Placement
from numafit.model.pod import Pod
from numafit.render.device_tree import device_lines
from numafit.render.fleet import as_data, stocks_as_data
from numafit.render.fleet_text import STOCK_HEADINGS, stock_rows
from numafit.render.pods import asks, cells_held, claims_held, short_name
from numafit.render.terminal import draw_devices
from numafit.render.text import Columns, Prose, counted, joined, some_of

_MOST_GROUPS = 12
_MOST_MOVES = 8
_MOST_WAYS = 8
_TROUBLE = (Confirmation.DIFFERS, Confirmation.REFUSED)


def draw_explanation(found: Placed | Waiting) -> RenderableType:
    return Group(*(_placed(found) if isinstance(found, Placed) else _waiting(found)))


def explanation_as_data(found: Placed | Waiting) -> dict[str, Any]:
    head = {"namespace": found.pod.namespace, "name": found.pod.name}
    if isinstance(found, Placed):
        confirmation = {"state": str(found.confirmation), "text": found.confirmation_text}
        rest = {
            "ranking": msgspec.to_builtins(found.ranking),
            "confirmation": confirmation,
            "preempts": list(found.preempts),
            **({"claims": write_claims(found.placement.claims)} if found.placement.claims else {}),
        } | ({"volumes": found.volumes} if found.volumes else {})
        return head | {"node": found.node} | as_data(found.placement, found.devices) | rest
    return head | {
        "node": None,
        "reason": found.error and str(found.error.reason),
        "message": found.error and found.error.message,
        "fitsOn": found.fits and found.fits.entry.name,
        "judged": (found.judged or found.pod).name,
        "refusals": [_group_as_data(group) for group in found.groups],
        "nearestMiss": found.nearest and found.nearest.nodes[0],
        "remedies": msgspec.to_builtins(list(found.remedies)),
        "queue": msgspec.to_builtins(found.standing),
    }


def _group_as_data(group: waiting.Group) -> dict[str, Any]:
    nearest = {"name": group.nodes[0], **stocks_as_data(group.stock, group.cells)}
    refusal = group.refusal
    return {"reason": str(refusal.reason), "message": str(refusal), "nodes": list(group.nodes), "nearest": nearest}


def _heading(pod: Pod, state: str, style: str) -> Iterator[RenderableType]:
    yield Prose(f"{short_name(pod.key)} {state}", f"bold {style}")
    yield Prose(asks(pod.request), label="It asks for: ")


def _placed(found: Placed) -> Iterator[RenderableType]:
    pod, placement = found.pod, found.placement
    where = f", cell {cells_held(placement)}" if placement.alternatives else _cells(placement.cells)
    yield from _heading(pod, f"{'is' if pod.node else 'would be'} on {found.node}{where}.", "green")
    yield from ("", _cpusets(placement), "") if placement.containers else ("",)
    yield from _devices(found)
    if found.volumes:
        yield Prose(some_of([f"{volume} for {claim}" for claim, volume in found.volumes.items()], 8), label="Volumes: ")
    for claim in claims_held(placement):
        yield Prose(claim, label="Claim ")
    if found.preempts:
        yield Prose(some_of([short_name(key) for key in found.preempts], 8), "red", label="Preempts: ")
    for warning in placement.warnings:
        yield Prose(warning, "yellow", label="Warning: ")
    if placed_by_numafit(pod):
        when = "As of now, with the pod taken out" if pod.node else "With the pods ahead of it placed"
        yield Prose(f"{when}, {found.ranking.text}.", label="Why there: ")
    else:
        yield Prose(f"numafit did not place it; its scheduler is {pod.scheduler}.")
    yield Prose(f"{found.confirmation_text}.", "red" if found.confirmation in _TROUBLE else "", label="Confirmed: ")


def _cpusets(placement: Placement) -> Columns:
    several = bool(placement.alternatives)
    table = Columns((*["IF ITS DEVICES ARE IN"] * several, "CONTAINER", "CPUS", "MEMORY CELLS"), indent=2)
    for way in placement.ways[:_MOST_WAYS]:
        for each in (container for container in way.containers if not container.init):
            cells = [joined(cells) for name, cells in way.device_cells if name == each.name]
            case = f"cell{'s' * (len(cells) > 1)} {' and '.join(cells)}" if cells else "-"
            kind = "exclusive" if each.exclusive else "shared" if each.cpus else "shared pool"
            cpus = f"{format_list(each.cpus)} {kind}".strip()
            table.add(*[case] * several, each.name, cpus, joined(each.mems) or "any")
    if rest := len(placement.ways[_MOST_WAYS:]):
        table.remark(f"and {counted(rest, 'more alternative')}; -o json lists them all")
    return table


def _devices(found: Placed) -> Iterator[RenderableType]:
    if found.topology is None:
        if found.devices:
            yield Prose(some_of([f"{each.source} {each.id}" for each in found.devices], 16), label="Devices: ")
        return
    for cell, lines in device_lines(found.topology, found.devices, others=False).items():
        yield Prose("Devices in no known cell" if cell is None else f"Devices in cell {cell}", "bold")
        yield from (draw_devices(structs.replace(line, holders=()) for line in lines), "")


def _waiting(found: Waiting) -> Iterator[RenderableType]:
    pod = found.pod
    yield from _heading(pod, "has no node.", "red")
    if pod.nominated_node:
        yield Prose(f"It has preempted pods on {pod.nominated_node}, and goes there once they have ended.")
    if found.fits:
        where = f"{found.fits.entry.name}{_cells(found.fits.fit.placement.cells)}"
        yield Prose(
            f"As of now it fits on {where}. Check that its scheduler, {pod.scheduler}, runs and sees that node."
        )
        if pod.waiting_message:
            yield Prose(pod.waiting_message, label="Its scheduler last said: ")
        return
    if found.error and not found.groups:
        yield Prose(found.error.message, label="Why: ")
    for note in pod.notes:
        yield Prose(note, "yellow", label="Warning: ")
    if found.standing:
        ahead, label = found.standing.ahead, f"In queue {found.standing.queue}: "
        yield Prose(
            f"these get their turn first: {some_of(ahead, 6)}" if ahead else "no job is ahead of it", label=label
        )
        yield from (Prose(text, label="Over its share: ") for text in found.standing.over_share)
    if found.judged:
        yield Prose(
            f"Its gang {pod.group} starts whole, and with the members before it placed {found.judged.name} has no node."
        )
    for group in found.groups[:_MOST_GROUPS]:
        yield from _refused(group)
    if rest := sum(len(group.nodes) for group in found.groups[_MOST_GROUPS:]):
        yield Prose(f"Other rules refuse {counted(rest, 'more node')}; -o json lists them all.")
    if found.nearest:
        yield from ("", Prose(f"{found.nearest.nodes[0]}: {found.nearest.refusal}", label="Nearest miss: "))
    if found.remedies:
        yield from ("", Prose("Any one of these would work:", "bold"))
        yield from (part for remedy in found.remedies for part in _remedy(remedy))
    elif found.groups:
        yield from ("", Prose("No single change to the pod, and no move of other pods, was found that would work."))


def _refused(group: waiting.Group) -> Iterator[RenderableType]:
    yield ""
    yield Prose(str(group.refusal), label=f"{counted(len(group.nodes), 'node')}: ")
    yield Prose(some_of(group.nodes, 6), "cyan", indent=2)
    if group.refusal.resource or group.refusal.needed:
        table = Columns(("NODE", *STOCK_HEADINGS), indent=2)
        for index, row in enumerate(stock_rows(group.stock, group.cells)):
            table.add("" if index else group.nodes[0], *row)
        yield table


def _remedy(remedy: Remedy) -> Iterator[RenderableType]:
    text, *moves = remedy_lines(remedy)
    yield Prose(text, indent=2, label="- ")
    yield from (Prose(move, indent=4) for move in moves)


def remedy_lines(remedy: Remedy) -> list[str]:
    """The change with its outcome, and then each move."""
    result = "that many fit" if remedy.change is Change.GANG else f"it then fits on {remedy.node}{_cells(remedy.cells)}"
    lines = [f"{remedy.text}: {result}."]
    for move in remedy.moves[:_MOST_MOVES]:
        now, then = f"{move.node}{_cells(move.from_cells)}", f"{move.to}{_cells(move.to_cells)}"
        how = "would be repinned" if move.how is MovePolicy.REPIN else "its replacement would go"
        lines.append(f"{short_name(move.pod)} is on {now}, and {how} to {then}.")
    return lines


def _cells(cells: tuple[int, ...]) -> str:
    return f", cell{'s' * (len(cells) > 1)} {joined(cells)}" if cells else ""
