"""`numafit nodes`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from numafit.cli.completion import node_names
from numafit.cli.inspecting import ConfigOption, FilesOrLive, check_one_source, configuration, live, planned, show, warn
from numafit.cli.options import Context, IgnoredNamespace, Kubeconfig
from numafit.cli.output import Output, OutputOption, console, print_data, print_text
from numafit.model.errors import InputError, shown

if TYPE_CHECKING:
    from numafit.cycle.cache.cluster import Cluster
    from numafit.model.constraints import Selector
    from numafit.render.fleet import NodeView

_PAUSE = 1.0  # seconds between two pictures


def command(
    name: Annotated[
        str | None, typer.Argument(metavar="[NAME]", help="Draw this node's cores.", autocompletion=node_names)
    ] = None,
    selector: Annotated[
        str,
        typer.Option(
            "--selector", "-l", metavar="SELECTOR", help="Only nodes with these labels, as in kubectl: pool=gpu,!spot."
        ),
    ] = "",
    files: FilesOrLive = None,
    config: ConfigOption = None,
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Print again after every change.")] = False,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    namespace: IgnoredNamespace = None,
    output: OutputOption = Output.TEXT,
) -> None:
    """Show what each cell of each node has free, or who holds one node's cores. With -f, after the plan."""
    import asyncio

    from numafit.formats.core.selectors import parse_selector

    check_one_source(files, kubeconfig, context)
    if name and selector:
        raise InputError("a name and --selector both choose nodes; give one of them")
    labels = parse_selector(selector)
    if watch and files:
        raise InputError("--watch follows a live cluster; leave out -f, or leave out --watch")
    if watch:
        asyncio.run(_watch(kubeconfig, context, name, labels, output))
    else:
        cluster = planned(files, config)[0] if files else live(kubeconfig, context).cluster(configuration(config))
        _print(_views(cluster, name, labels), name, labels, output)


async def _watch(
    kubeconfig: Path | None, context: str | None, name: str | None, labels: "Selector", output: Output
) -> None:
    import logging

    from numafit.admin.live import open_cluster

    logging.getLogger("numafit.kube.watch").setLevel(logging.ERROR)
    config, shown_before = configuration(None), None
    async with open_cluster(kubeconfig, context) as source:
        async for _ in source.changes(_PAUSE):
            views = _views(source.cluster(config), name, labels)
            warnings = source.warnings + ["the API server does not answer; trying again"] * (not source.connected)
            if shown_before != (views, warnings):
                if output is Output.TEXT and console().is_terminal:
                    console().clear()
                elif shown_before and output is not Output.JSON:
                    print_text("---\n")
                _print(views, name, labels, output)
                warn(warnings)
                shown_before = views, warnings


def _views(cluster: "Cluster", name: str | None, labels: "Selector") -> "list[NodeView]":
    from numafit.cycle.explain.pods import closest
    from numafit.render.fleet import node_view

    arrays = cluster.ledger.arrays
    entries = {entry.name: entry for entry in arrays.entries if entry.node and labels.matches(entry.node.labels)}
    name = name and name.removeprefix("node/")
    if name and name not in entries:
        close = closest(name, entries)
        remedy = f"did you mean {' or '.join(close)}?" if close else "leave out the name to list them all"
        raise InputError(f"there is no node {shown(name)}; {remedy}")
    return [node_view(cluster.ledger, entry) for entry in ([entries[name]] if name else entries.values())]


def _print(views: "list[NodeView]", name: str | None, labels: "Selector", output: Output) -> None:
    from numafit.render.fleet_text import draw_fleet, draw_node

    if output is Output.TEXT and labels.requirements and not views:
        print_text("No node matches the selector.\n")
    elif output is Output.TEXT:
        show(draw_node(views[0]) if name else draw_fleet(views))
    else:
        print_data({"nodes": [view.to_dict() for view in views]}, output)


DETAILS = """
Amounts are free/total. The row `all` counts every pod's requests, as kube-scheduler does. A cell's row counts what is
bound to that cell, so the cells may add up to more.

In a core map each thread is one mark. `A` is exclusive to that owner, and `a` is bound to it but shareable. `+` is
bound to several owners, `#` is reserved, `~` is isolated and free, and `.` is free. `!` is claimed as exclusive by two
owners.

The PCIe tree has GPUs, accelerators, NICs and NVMe drives, and only the bridges at which it forks. `nvlink 0` is the
first entry of the NodeTopology's `links`. With `-o json`, each of a pod's `devices` has `source`, `id`, `address` and
`cell`.
"""
