"""`numafit simulate`: replay a trace under several configurations."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from numafit.cli.output import Output, OutputOption, console, print_data
from numafit.model.errors import InputError, shown

if TYPE_CHECKING:
    from numafit.planner.simulation.comparison import Comparison, Report
    from numafit.planner.simulation.contenders import Contender

_DEMAND = 130


class Layout(StrEnum):
    EVEN = "even"
    SKEWED = "skewed"


class PolicyChoice(StrEnum):
    SINGLE_NUMA_NODE = "single-numa-node"
    RESTRICTED = "restricted"
    BEST_EFFORT = "best-effort"


class ModeChoice(StrEnum):
    PREDICT = "predict"
    PIN = "pin"


def command(
    trace: Annotated[
        str | None, typer.Option("--trace", "-f", metavar="CSV", help="Pods; - is standard input. Default: built in.")
    ] = None,
    nodes: Annotated[str | None, typer.Option(metavar="CSV", help="Nodes. Default: a built-in fleet.")] = None,
    thin: Annotated[int, typer.Option(min=1, metavar="N", help="Keep one node in N, evenly over all sizes.")] = 1,
    config: Annotated[
        list[Path] | None, typer.Option(help="A scheduler configuration to compare as well. Repeatable.")
    ] = None,
    only: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Run only this built-in configuration. Repeatable.")
    ] = None,
    layout: Annotated[Layout, typer.Option(help="Skewed: a node with up to 4 GPUs has all on one cell.")] = Layout.EVEN,
    policy: Annotated[
        PolicyChoice, typer.Option(help="Of every kubelet and every pod.")
    ] = PolicyChoice.SINGLE_NUMA_NODE,
    mode: Annotated[
        ModeChoice, typer.Option(help="Who picks CPUs: the kubelet (predict) or numafit (pin).")
    ] = ModeChoice.PREDICT,
    static_memory: Annotated[bool, typer.Option("--static-memory", help="Run the kubelet's memory manager.")] = False,
    demand: Annotated[
        int | None,
        typer.Option(min=1, metavar="PERCENT", help=f"Shuffle pods, and add them up to this load. Default: {_DEMAND}."),
    ] = None,
    orders: Annotated[int | None, typer.Option(min=1, max=100, help="Average so many shuffled orders.")] = None,
    seed: Annotated[int | None, typer.Option(min=0, help="The seed of the first shuffled order.")] = None,
    output: OutputOption = Output.TEXT,
) -> None:
    """Replay a trace of pods on a fleet, and compare how several schedulers fill it.

    A trace with deletion times is replayed as recorded, unless --demand, --orders or --seed asks for a shuffle.
    """
    from numafit.formats.trace import read_nodes, read_trace
    from numafit.host.files import STDIN, read_file
    from numafit.model import request
    from numafit.planner.simulation.arrivals import has_departures
    from numafit.planner.simulation.comparison import Comparison, Fill
    from numafit.planner.simulation.fleet import Fleet, Setup
    from numafit.planner.simulation.synthetic import synthetic_nodes, synthetic_trace
    from numafit.planner.simulation.view import draw_report

    if trace == nodes == STDIN:
        raise InputError("--trace and --nodes cannot both be standard input; give a file for one of them")
    contenders = _contenders(only or [], config or [])
    pods = synthetic_trace() if trace is None else read_trace(read_file(trace), trace)
    sizes = synthetic_nodes() if nodes is None else read_nodes(read_file(nodes), nodes)
    setup = Setup(request.Policy(policy), layout is Layout.SKEWED, mode is ModeChoice.PIN, static_memory)
    fill = None
    if not has_departures(pods) or (demand, orders, seed) != (None, None, None):
        fill = Fill((demand or _DEMAND) / 100, range(seed or 0, (seed or 0) + (orders or 1)))
    report = _run(Comparison(Fleet(sizes, setup, thin), pods, fill), contenders)
    if output is Output.TEXT:
        screen = console()
        screen.print(draw_report(report, screen.width, ascii_only=screen.options.ascii_only))
    else:
        print_data(report, output)


def _contenders(only: list[str], configs: list[Path]) -> "list[Contender]":
    from numafit.formats.config import parse_config
    from numafit.formats.parsing.schema import suggestion
    from numafit.host.files import read_file
    from numafit.planner.simulation.contenders import Contender, contenders

    built_in = {contender.name: contender for contender in contenders()}
    for name in only:
        if name not in built_in:
            raise InputError(f"--only {shown(name)} is unknown; {suggestion(name, built_in)}")
    chosen = [contender for name, contender in built_in.items() if name in only or not only]
    names = [*built_in, *(path.name for path in configs)]
    for path in configs:
        config = parse_config(read_file(path), str(path))
        for warning in config.warnings:
            print(f"warning: {path}: {warning}", file=sys.stderr)
        chosen.append(Contender(path.name if names.count(path.name) == 1 else str(path), config))
    return chosen


def _run(comparison: "Comparison", contenders: "list[Contender]") -> "Report":
    from rich.console import Console
    from rich.progress import Progress

    errors = Console(stderr=True)
    with Progress(console=errors, transient=True, disable=not errors.is_terminal) as progress:
        task = progress.add_task("Replaying", total=comparison.decisions * len(contenders))
        return comparison.run(contenders, lambda decisions: progress.advance(task, decisions))
