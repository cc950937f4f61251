"""`numafit snapshot`"""

from enum import StrEnum
from typing import Annotated, Any

from numafit.cli.inspecting import warn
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
    import asyncio

    from numafit.admin.live import open_cluster
    from numafit.admin.snapshot import admission_objects, snapshot

    async def take() -> tuple[dict[str, Any], list[str]]:
        async with open_cluster(kubeconfig, context) as live:
            document, warnings = snapshot(live, scheduler_name or [DEFAULT_SCHEDULER], await admission_objects(live))
            return document, live.warnings + warnings

    document, warnings = asyncio.run(take())
    warn(warnings)
    print_data(document, output)


DETAILS = """
It has no environment values, commands, arguments, probes, Secrets or ConfigMaps, and no annotations but those that
steer scheduling. It does have names, labels, image names and volume ids. Pods that wait for another scheduler are not
planned unless you name it with `--scheduler-name`.
"""
