"""`numafit simulate`: replay a trace under several configurations."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from numafit.cli.output import Output, OutputOption, console, print_data
from numafit.model.errors import InputError, shown

if TYPE_CHECKING:
    from numafit.cycle.cache.cluster import Cluster
    from numafit.formats.trace import TracePod
    from numafit.model.dra import DraObject
    from numafit.planner.simulation.comparison import Comparison, Report
    from numafit.planner.simulation.contenders import Contender
    from numafit.planner.simulation.fleet import AnyFleet, Setup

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
        str | None,
        typer.Option(
            "--trace", "-f", metavar="FILE", help="Pods as CSV, or a snapshot; - is standard input. Default: built in."
        ),
    ] = None,
    nodes: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Nodes as CSV, or a snapshot. Default: the pods' snapshot, or built in."),
    ] = None,
    thin: Annotated[int, typer.Option(min=1, metavar="N", help="Keep one node in N, evenly over all sizes.")] = 1,
    config: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="A scheduler configuration to compare as well. Repeatable."),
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
    """Replay a trace or a snapshot, and compare how several schedulers fill the fleet.

    A trace with deletion times is replayed as recorded, unless --demand, --orders or --seed asks for a shuffle.
    """
    from numafit.host.files import STDIN
    from numafit.model import request
    from numafit.planner.simulation.arrivals import has_departures
    from numafit.planner.simulation.comparison import Comparison, Fill
    from numafit.planner.simulation.fleet import Setup
    from numafit.planner.simulation.view import draw_report

    if trace == nodes == STDIN:
        raise InputError("--trace and --nodes cannot both be standard input; give a file for one of them")
    contenders = _contenders(only or [], config or [])
    setup = Setup(request.Policy(policy), layout is Layout.SKEWED, mode is ModeChoice.PIN, static_memory)
    fleet, pods = _inputs(trace, nodes, setup, thin)
    fill = None
    if not has_departures(pods) or (demand, orders, seed) != (None, None, None):
        repeat = bool(demand and pods and pods[0].pod)
        fill = Fill((demand or _DEMAND) / 100, range(seed or 0, (seed or 0) + (orders or 1)), repeat)
    report = _run(Comparison(fleet, pods, fill), contenders)
    if output is Output.TEXT:
        screen = console()
        screen.print(draw_report(report, screen.width, ascii_only=screen.options.ascii_only))
    else:
        print_data(report, output)


def _inputs(trace: str | None, nodes: str | None, setup: "Setup", thin: int) -> "tuple[AnyFleet, list[TracePod]]":
    from msgspec import structs

    from numafit.formats.trace import read_nodes, read_trace
    from numafit.planner.simulation.fleet import Fleet, Setup
    from numafit.planner.simulation.snapshot import SnapshotFleet
    from numafit.planner.simulation.synthetic import synthetic_nodes, synthetic_trace

    pods, machines = _source(trace), _source(nodes)
    if isinstance(pods, tuple) and nodes is None:
        machines = pods
    if not isinstance(machines, tuple):
        if isinstance(pods, tuple):
            raise InputError("a snapshot's pods need the labels and taints of real nodes; give --nodes a snapshot too")
        sizes = synthetic_nodes() if machines is None else read_nodes(machines, str(nodes))
        return Fleet(sizes, setup, thin), synthetic_trace() if pods is None else read_trace(pods, str(trace))
    if setup != (Setup() if isinstance(pods, tuple) else Setup(setup.policy)):
        flags = "--policy, " * isinstance(pods, tuple) + "--layout, --mode and --static-memory"
        raise InputError(f"a snapshot has its own settings; leave out {flags}, and change the file instead")
    fleet = SnapshotFleet(*machines, structs.replace(setup, snapshot=True), thin)
    if isinstance(pods, tuple):
        return fleet, fleet.trace_of(pods[0])
    return fleet, synthetic_trace() if pods is None else read_trace(pods, str(trace))


def _source(path: str | None) -> "bytes | tuple[Cluster, list[DraObject]] | None":
    """A CSV file's content, or what a snapshot holds."""
    from numafit.cli.inspecting import filled_from
    from numafit.formats.dra import READERS
    from numafit.formats.kinds import kind_of, read_object
    from numafit.formats.parsing.documents import is_manifest, parse_documents
    from numafit.host.files import read_documents, read_file
    from numafit.model.dra import DraObject

    if path is None:
        return None
    if Path(path).is_dir():
        documents = list(read_documents([path]))
    elif is_manifest(data := read_file(path)):
        documents = list(parse_documents(data, path))
    else:
        return data
    planner = filled_from(documents, None)
    planner.reconcile()  # so that each workload's pods count once
    devices = (read_object(each) for _, each in documents if kind_of(each) in READERS)
    return planner.cluster, [each for each in devices if isinstance(each, DraObject)]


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


DETAILS = """
Pods come one at a time, and one that is turned away does not return. Those that fit no empty node are left out and
counted. A snapshot's nodes are emptied first, and its pods lose their ties to other pods and to volumes.

Both CSV files have the columns `cpu_milli`, `memory_mib` and `gpu` (or `gpus`, `num_gpu`). Pods may have `created_s`
and `deleted_s` (or `creation_time`, `deletion_time`), in seconds from the start, and nodes a `count`. Other columns,
titles, empty rows and comments are ignored. Commas, semicolons, tabs or bars may separate the values. A number with a
unit, a decimal comma or a thousands separator is an error. The limits are 1,000,000 lines and 256 MiB a file, and
50,000 nodes.

From CSV, pods are Guaranteed and rounded up to whole CPUs. A node with 32 CPUs or more gets two cells, each with half
of its CPUs, memory and GPUs, and nothing reserved.

The built-in configurations are `topology-blind` (least requested and balanced use, by nodes' totals), `volcano` (its
default, with `nodeorder` and `numa-aware` at weight 10), `nova-pci` (Nova's CPU, RAM and PCI weighers), `best-fit`
(fewest cells, then `bestfit`) and `numafit`. The first three model those systems' scores, and are not their code. All
but the first share numafit's exact filter.

Devices and CPUs are the share allocated at the end or, where pods leave, the mean of 60 samples. First refusal counts
the pods placed before one was refused or rejected, and the LP bound those that come before demand exceeds the fleet's
total of some resource. Stranded devices are free, in cells with less CPU or memory than the median pod asks for with
one.
"""
