"""Options that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer


class Verbosity(StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


Kubeconfig = Annotated[
    Path | None,
    typer.Option(
        "--kubeconfig",
        help="The kubeconfig file. By default $KUBECONFIG, ~/.kube/config, or the pod's service account.",
    ),
]
Context = Annotated[str | None, typer.Option("--context", help="The kubeconfig context. By default the current one.")]
NamespaceOption = Annotated[
    str | None, typer.Option("--namespace", "-n", help="The namespace. By default the context's.")
]
# For commands that cover the whole cluster. kubectl takes -n everywhere, and people keep it in their aliases.
IgnoredNamespace = Annotated[str | None, typer.Option("--namespace", "-n", hidden=True)]
DEFAULT_SCHEDULER = "numafit"
SchedulerNames = Annotated[
    list[str] | None,
    typer.Option(
        "--scheduler-name",
        metavar="NAME",
        help=f"A spec.schedulerName that numafit takes. Repeatable. By default {DEFAULT_SCHEDULER}.",
    ),
]
Listen = Annotated[
    str | None,
    typer.Option(
        "--listen", metavar="HOST:PORT", help="Where to serve /healthz, /readyz and /metrics. By default on loopback."
    ),
]
LogLevel = Annotated[
    Verbosity, typer.Option("--log-level", case_sensitive=False, help="The least level that is logged.")
]
