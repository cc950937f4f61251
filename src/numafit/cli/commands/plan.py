import sys
from pathlib import Path
from typing import Annotated

import typer

from numafit.cli.output import Output, OutputOption, print_data


def command(
    files: Annotated[list[str], typer.Option("--filename", "-f", help="A file, a folder, or - for standard input.")],
    config: Annotated[Path | None, typer.Option(help="A scheduler configuration in Volcano's format.")] = None,
    output: OutputOption = Output.JSON,
) -> None:
    """Place every pending pod in the files. It needs no cluster, and exits 1 if some pod does not fit."""
    from numafit.planner.files import planner_from

    planner = planner_from(files, config)
    plan = planner.schedule()
    for warning in planner.warnings:
        print(f"warning: {warning}", file=sys.stderr)
    print_data(plan.to_dict(), output)
    raise typer.Exit(0 if plan.complete else 1)
