"""`numafit plan`"""

from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from numafit.cli.inspecting import (
    AddLikeOption,
    ConfigOption,
    DrainOption,
    Files,
    LoseOption,
    filled,
    planned,
    scheduled,
    show,
)
from numafit.cli.output import OUTPUT, print_data, print_text
from numafit.model.errors import InputError, shown


class PlanFormat(StrEnum):
    TEXT = "text"
    JSON = "json"
    YAML = "yaml"
    HTML = "html"


def command(
    files: Files,
    workload: Annotated[
        str | None, typer.Argument(metavar="[WORKLOAD]", help="For --how-many: NAME or KIND/NAME.")
    ] = None,
    config: ConfigOption = None,
    output: Annotated[PlanFormat, OUTPUT] = PlanFormat.TEXT,
    how_many: Annotated[
        bool, typer.Option("--how-many", help="Say how many more copies of WORKLOAD fit, or of the only one.")
    ] = False,
    namespace: Annotated[str | None, typer.Option("--namespace", "-n", help="WORKLOAD's namespace.")] = None,
    drain: DrainOption = None,
    lose: LoseOption = None,
    add_like: AddLikeOption = None,
) -> None:
    """Place every pending pod in the files. It needs no cluster, and exits 1 if some pod does not fit."""
    if how_many:
        raise typer.Exit(0 if _count(files, config, workload, namespace, output, (drain, lose, add_like)) else 1)
    if workload:
        raise InputError(f"{shown(workload)} stands alone; put -f before each file, or --how-many before a workload")
    if namespace:
        raise InputError("-n goes with --how-many: a plan covers every namespace; leave it out")
    cluster, plan = planned(files, config, drain, lose, add_like)
    if output is PlanFormat.TEXT:
        from numafit.render.plan_text import draw_plan

        show(draw_plan(plan.pods, cluster.ledger, plan.changes))
    elif output is PlanFormat.HTML:
        from numafit.planner.explain import explain_planned
        from numafit.render.page import plan_page

        explain = partial(explain_planned, cluster, plan)
        print_text(plan_page(plan.pods, cluster.ledger, plan.changes, lambda pod: explain(pod.name, pod.namespace)))
    else:
        print_data(plan.to_dict(), output)
    raise typer.Exit(0 if plan.complete else 1)


def _count(
    files: list[str],
    config: Path | None,
    name: str | None,
    namespace: str | None,
    output: PlanFormat,
    what_if: tuple[list[str] | None, list[str] | None, str | None],
) -> bool:
    """Says whether the files' own pods fit."""
    from numafit.formats.parsing.schema import Document
    from numafit.planner.copies import Workloads
    from numafit.planner.how_many import how_many
    from numafit.render.changes_text import draw_changes
    from numafit.render.plan_text import summary
    from numafit.render.text import Prose

    if output is PlanFormat.HTML:
        raise InputError("--how-many has no page; use -o text, json or yaml")
    manifests: list[Document] = []
    planner, workloads = filled(files, config, manifests.append), Workloads()
    for manifest in manifests:
        workloads.notice(manifest, is_workload=planner.is_workload(manifest))
    workload = workloads.find(name, namespace)
    plan = scheduled(planner, *what_if)
    count = how_many(planner, workload)
    if output is PlanFormat.TEXT:
        for section in draw_changes(plan.changes):
            show(section)
        show(Prose(summary(plan.pods)))
        show(Prose(count.headline, "bold"))
        if count.message:
            show(Prose(count.message, label="What stops the next: "))
    else:
        print_data(plan.to_dict() | {"howMany": count}, output)
    return plan.complete


DETAILS = """
It takes pods whatever their `schedulerName`. A later object replaces an earlier one of the same name. An object with
only a `generateName` is a new one each time. A report without a Node implies one, with its name and labels, 110 pods,
and all but the reservations allocatable. A pod with a `nodeName` holds its placement, or else what its kubelet would
give it.

For an object without a UID it fills in what Kubernetes would: a volume is available, a claim that names one is bound, a
claim without a class takes the default one, and an ephemeral volume gets its claim. If a claim's class is not in the
files, any node is taken to mount it.

`-o html` writes one page that loads nothing else. It has remedies for the 50 largest waiting workloads, or as few as 4
on a large fleet. Its search takes `db-7`, `prod/db-7`, `huge-*`, a label or a reason.

For `--how-many`, a copy is one more replica, or of a gang the whole gang.
"""
