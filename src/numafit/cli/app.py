"""The `numafit` and `kubectl numafit` entry point."""

import importlib
import pkgutil
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from numafit.cli import commands
from numafit.cli.kubectl import command_first, program_name
from numafit.model.errors import NumafitError


class _Subcommand(TyperCommand):
    def get_params(self, ctx: Any) -> list[Any]:
        return _with_bare_flags(super().get_params(ctx))


class _RootCommand(TyperGroup):
    def get_params(self, ctx: Any) -> list[Any]:
        return _with_bare_flags(super().get_params(ctx))


def _with_bare_flags(params: list[Any]) -> list[Any]:
    """Typer's help shows a type beside a flag, as if it took a value."""
    for param in params:
        if getattr(param, "is_flag", False):
            param.metavar = ""
    return params


app = typer.Typer(cls=_RootCommand, no_args_is_help=True, pretty_exceptions_enable=False)
for _found in pkgutil.iter_modules(commands.__path__):
    _module = importlib.import_module(f"{commands.__name__}.{_found.name}")
    # DETAILS ends the command's help, and its entry in the manual. The terminal wraps each paragraph anew.
    _details = "\n\n".join(" ".join(each.split()) for each in getattr(_module, "DETAILS", "").split("\n\n"))
    app.command(_found.name, cls=_Subcommand, epilog=_details)(_module.command)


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
