"""The `numafit` and `kubectl numafit` entry point."""

import importlib
import pkgutil
import sys
from typing import Annotated

import typer

from numafit.cli import commands
from numafit.cli.kubectl import command_first, program_name
from numafit.model.errors import NumafitError

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False)
for _module in pkgutil.iter_modules(commands.__path__):
    app.command(_module.name)(importlib.import_module(f"{commands.__name__}.{_module.name}").command)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"numafit {version('numafit')}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Place workloads on the right node, and on the right cores, memory and devices inside it."""


def main() -> None:
    try:
        app(command_first(sys.argv[1:]), prog_name=program_name(sys.argv[0]))
    except NumafitError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
