"""Completion of pod and node names, and `kubectl_complete-numafit`, which kubectl runs to complete its plugin."""

import os
import shlex
import sys
from pathlib import Path

import typer

from numafit.cli.kubectl import command_first
from numafit.model.errors import NumafitError

_PATIENCE = 3  # seconds that a key press may wait for the API server
_FILE_FLAGS = ("-f", "--filename", "--config", "--kubeconfig", "--sysfs", "--hwloc", "--capture")
_WITH_FILES, _NO_FILES = ":0", ":4"  # the last line tells kubectl whether to offer file names too


def pod_names(ctx: typer.Context, incomplete: str) -> list[str]:
    return _names(ctx, incomplete, of_pods=True)


def node_names(ctx: typer.Context, incomplete: str) -> list[str]:
    return _names(ctx, incomplete, of_pods=False)


def main() -> None:
    from numafit.cli.app import app

    *done, typing = sys.argv[1:] or [""]
    words = [*command_first(done), typing]
    if len(words) > 1 and words[-2] in _FILE_FLAGS:
        print(_WITH_FILES)
        return
    os.environ.update(
        _NUMAFIT_COMPLETE="complete_bash", COMP_WORDS=shlex.join(["numafit", *words]), COMP_CWORD=str(len(words))
    )
    try:
        app(prog_name="numafit")
    finally:
        print(_NO_FILES)


def _names(ctx: typer.Context, start: str, *, of_pods: bool) -> list[str]:
    import asyncio

    from numafit.kube.client import connect
    from numafit.kube.resources import NODES, PODS

    async def ask() -> list[str]:
        kubeconfig = ctx.params.get("kubeconfig")
        async with (
            asyncio.timeout(_PATIENCE),
            connect(kubeconfig and Path(kubeconfig), ctx.params.get("context")) as client,
        ):
            namespace = ctx.params.get("namespace") or client.credentials.namespace or "default"
            found = await (client.list(PODS, namespace) if of_pods else client.list(NODES))
        return [name for item in found if (name := item["metadata"]["name"]).startswith(start)]

    try:
        return [] if ctx.params.get("files") else asyncio.run(ask())
    except (NumafitError, TimeoutError):
        return []  # a message would land in the middle of the command line
