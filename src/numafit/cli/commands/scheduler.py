"""`numafit scheduler`."""

import re
from pathlib import Path
from typing import Annotated

import typer

from numafit.cli.options import Context, Kubeconfig, Level, Listen, LogLevel
from numafit.model.errors import InputError, shown

_NAME = re.compile(r"[a-z0-9]([-a-z0-9.]{0,61}[a-z0-9])?")


def command(
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    scheduler_name: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Take the pods that name this scheduler. Repeatable. By default numafit."),
    ] = None,
    config: Annotated[
        Path | None,
        typer.Option(help="A Volcano scheduler configuration, bare or in its ConfigMap. Reloaded on change."),
    ] = None,
    leader_elect: Annotated[bool, typer.Option(help="Schedule only while holding the Lease.")] = True,
    namespace: Annotated[
        str | None,
        typer.Option("--namespace", "-n", help="Where the Lease is kept. By default the pod's own, else kube-system."),
    ] = None,
    lease_duration: Annotated[
        int, typer.Option(min=2, metavar="SECONDS", help="How long a standby waits for a silent leader.")
    ] = 15,
    listen: Listen = None,
    log_level: LogLevel = Level.INFO,
) -> None:
    """Run the live scheduler: bind pods to nodes, with their cores, memory and devices."""
    names = tuple(scheduler_name or ["numafit"])
    for name in names:
        if not _NAME.fullmatch(name):
            raise InputError(
                f"--scheduler-name: {shown(name)} is not a name; use up to 63 lower-case letters, digits, dashes and "
                "dots, and repeat the flag for each name"
            )

    import uvloop

    from numafit.scheduler.run import Settings, run
    from numafit.service.logs import configure_logs

    configure_logs(log_level)
    uvloop.run(run(Settings(kubeconfig, context, names, config, leader_elect, namespace, lease_duration, listen)))
