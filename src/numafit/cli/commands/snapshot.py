"""`numafit snapshot`"""

from enum import StrEnum
from typing import Annotated

import typer

from numafit.cli.inspecting import live, warn
from numafit.cli.options import Context, Kubeconfig
from numafit.cli.output import OUTPUT, print_data


class Format(StrEnum):
    YAML = "yaml"
    JSON = "json"


def command(
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    scheduler_name: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Have a plan place this scheduler's pods. Repeatable. By default numafit."),
    ] = None,
    output: Annotated[Format, OUTPUT] = Format.YAML,
) -> None:
    """Print the whole live cluster as one file for `plan`, with only the fields that scheduling reads."""
    from numafit.admin.snapshot import snapshot

    document, warnings = snapshot(live(kubeconfig, context), scheduler_name or ["numafit"])
    warn(warnings)
    print_data(document, output)
