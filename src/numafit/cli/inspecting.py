"""What `plan`, `explain`, `nodes` and `snapshot` share: where a cluster comes from, and how the answer is printed."""

import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from numafit.cli.output import console
from numafit.model.errors import InputError

if TYPE_CHECKING:
    from rich.console import RenderableType

    from numafit.admin.live import LiveCluster
    from numafit.cycle.cache.cluster import Cluster
    from numafit.engine.plugins.config import Config
    from numafit.formats.parsing.schema import Document
    from numafit.planner import Plan, Planner

MAX_PODS = 500_000

_FILES = "A file, a folder, or - for standard input. It may be repeated."
Files = Annotated[list[str], typer.Option("--filename", "-f", metavar="FILE", help=_FILES)]
FilesOrLive = Annotated[
    list[str] | None, typer.Option("--filename", "-f", metavar="FILE", help=f"{_FILES} Without it, the live cluster.")
]
ConfigOption = Annotated[Path | None, typer.Option("--config", help="A scheduler configuration in Volcano's format.")]
_NODES = "a node's name or a label selector. It may be repeated."
DrainOption = Annotated[
    list[str] | None,
    typer.Option("--drain", metavar="NODES", help=f"Drain first, keeping disruption budgets: {_NODES}"),
]
LoseOption = Annotated[list[str] | None, typer.Option("--lose", metavar="NODES", help=f"Lose at once: {_NODES}")]
AddLikeOption = Annotated[
    str | None,
    typer.Option("--add-like", metavar="NODE", help="Add the fewest copies of this node with which every pod fits."),
]


def planned(
    files: list[str],
    config: Path | None,
    drain: list[str] | None = None,
    lose: list[str] | None = None,
    add_like: str | None = None,
) -> "tuple[Cluster, Plan]":
    planner = filled(files, config)
    return planner.cluster, scheduled(planner, drain, lose, add_like)


def scheduled(
    planner: "Planner", drain: list[str] | None = None, lose: list[str] | None = None, add_like: str | None = None
) -> "Plan":
    known = len(planner.warnings)
    plan = planner.schedule(drain=drain or (), lose=lose or (), add_like=add_like)
    warn(planner.warnings[known:])
    return plan


def filled(files: list[str], config: Path | None, notice: "Callable[[Document], None] | None" = None) -> "Planner":
    """`notice` is called with each manifest."""
    from numafit.host.files import read_documents

    return filled_from(read_documents(files), config, notice)


def filled_from(
    documents: "Iterable[tuple[str, Document]]", config: Path | None, notice: "Callable[[Document], None] | None" = None
) -> "Planner":
    """Each manifest comes with the place where it stands."""
    import logging

    from numafit.formats.kinds import kind_of
    from numafit.formats.parsing.schema import at
    from numafit.formats.unused_fields import gaps
    from numafit.planner import Planner
    from numafit.planner.kinds import DEFINITIONS

    def apply(where: str, manifest: "Document") -> None:
        known = len(planner.warnings)
        at(where, planner.apply, manifest)
        planner.warnings[known:] = [f"{where}: {text}" for text in planner.warnings[known:]]
        if notice:
            at(where, notice, manifest)

    logging.basicConfig(format="warning: %(message)s")
    planner, others, pods = Planner(_read_config(config)), [], 0
    planner.cluster.moves.now = time.time()
    for where, given in documents:
        if kind_of(given) in DEFINITIONS:  # first, so that a fault in what needs them is told with its place
            apply(where, given)
        else:
            others.append((where, planner.named(given)))
    for where, manifest in others:
        if (pods := pods + at(where, planner.pod_count, manifest)) > MAX_PODS:
            raise InputError(f"{where}: the pods pass the limit of {MAX_PODS:,} for one plan; plan fewer")
    for where, manifest in others:
        apply(where, manifest)
    warn([*planner.warnings, *gaps(planner.cluster)])
    return planner


def live(kubeconfig: Path | None, context: str | None) -> "LiveCluster":
    from numafit.admin.live import load_cluster

    found = load_cluster(kubeconfig, context)
    warn(found.warnings)
    return found


def configuration(path: Path | None) -> "Config":
    config = _read_config(path)
    warn(config.warnings)
    return config


def _read_config(path: Path | None) -> "Config":
    from numafit.formats.config import default_config, parse_config
    from numafit.host.files import read_file

    return parse_config(read_file(path), str(path)) if path else default_config()


def check_one_source(files: list[str] | None, kubeconfig: Path | None, context: str | None) -> None:
    if files and (kubeconfig or context):
        flag = "--kubeconfig" if kubeconfig else "--context"
        raise InputError(f"-f reads files and {flag} a live cluster; give one, or pass a `numafit snapshot` with -f")


def warn(warnings: Iterable[str]) -> None:
    from numafit.render.marks import printable

    for warning in warnings:
        print(f"warning: {printable(warning)}", file=sys.stderr)


def show(picture: "RenderableType") -> None:
    """A table that is wider than the terminal runs over, and loses nothing."""
    console().print(picture, crop=False)
