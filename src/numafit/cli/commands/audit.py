"""`numafit audit`"""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from numafit.cli.inspecting import ConfigOption, FilesOrLive, check_one_source, configuration, filled, show
from numafit.cli.options import Context, IgnoredNamespace, Kubeconfig
from numafit.cli.output import OUTPUT, print_data, print_text


class AuditFormat(StrEnum):
    TEXT = "text"
    JSON = "json"
    YAML = "yaml"
    HTML = "html"


def command(
    files: FilesOrLive = None,
    since: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Show before and after, against this earlier -o json.")
    ] = None,
    window: Annotated[
        int, typer.Option(min=0, max=120, metavar="SECONDS", help="How long the agents measure. With 0 they do not.")
    ] = 5,
    config: ConfigOption = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    namespace: IgnoredNamespace = None,
    output: Annotated[AuditFormat, OUTPUT] = AuditFormat.TEXT,
) -> None:
    """Say what misplacement costs this cluster, and what to change. It changes nothing, and needs nothing installed."""
    import asyncio
    import gc
    from datetime import UTC, datetime

    from msgspec import structs

    from numafit.admin.audit.files import FileEvidence
    from numafit.admin.audit.report import audit
    from numafit.admin.audit.since import compare, read_earlier
    from numafit.admin.audit.text import audit_page, draw_audit
    from numafit.host.files import read_file

    check_one_source(files, kubeconfig, context)
    earlier = read_earlier(read_file(since), str(since)) if since else None
    if files:
        in_files = FileEvidence()
        evidence = in_files.beside(filled(files, config, in_files.notice).cluster)
    else:
        from numafit.admin.audit.gather import gather

        evidence = asyncio.run(gather(kubeconfig, context, configuration(config), window))
    gc.freeze()  # or each full collection walks the whole cluster again
    # Files are of no known time, and the same files give the same answer.
    result = audit(evidence, "" if files else f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}")
    comparison = compare(earlier, result, evidence) if earlier else None
    if output is AuditFormat.TEXT:
        show(draw_audit(result, comparison))
    elif output is AuditFormat.HTML:
        print_text(audit_page(result, comparison))
    else:
        print_data(structs.asdict(result) | ({"since": comparison} if comparison else {}), output)


DETAILS = """
The exit status is 0 whatever it finds. What it could not see is listed at the end, and is `null` in the JSON's
`totals`. A pod's CPUs count as known only if they were reported, measured or written on the pod, never by prediction.

Each finding has a `remedy`. If `tried` is true, the engine placed the pod with it, and `change` has it as data. A
workload's pods are changed one after another, on their own nodes first. Where no change to the pod is enough, one to
its kubelet is tried. For stranded room it tries moving other pods, a looser policy and a smaller request. Nothing is
tried on a node with no report. At most 20,000 pods and 32 shapes are tried, the costliest first.

A shape is the pods, running or waiting, that ask alike for at least one CPU or a GPU. It counts in proportion to its
share of all requests. It is listed as stranded if more of its pods wait than fit, or if it leaves 5 points more of the
free room unused than it would on the empty nodes. The 64 largest shapes of each resource are counted, and those that
wait.

`--since` compares by workload. A change of under 10% is `same`, and a finding on a node that is no longer measured is
`unseen`, not `gone`.

Agents measure on 200 nodes at a time, and nothing is stored in the cluster. For an agent outside the chart, save `curl
127.0.0.1:9723/audit?seconds=5` on its node, and pass that file with `-f` beside a snapshot.
"""
