"""`numafit snapshot`"""

from enum import StrEnum
from typing import Annotated

from numafit.cli.inspecting import live, warn
from numafit.cli.options import DEFAULT_SCHEDULER, Context, IgnoredNamespace, Kubeconfig, SchedulerNames
from numafit.cli.output import OUTPUT, print_data


class SnapshotFormat(StrEnum):
    YAML = "yaml"
    JSON = "json"


def command(
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    namespace: IgnoredNamespace = None,
    scheduler_name: SchedulerNames = None,
    output: Annotated[SnapshotFormat, OUTPUT] = SnapshotFormat.YAML,
) -> None:
    """Print the whole live cluster as one file for `plan`, with only the fields that scheduling reads."""
    from numafit.admin.snapshot import snapshot

    document, warnings = snapshot(live(kubeconfig, context), scheduler_name or [DEFAULT_SCHEDULER])
    warn(warnings)
    print_data(document, output)
