"""`numafit explain`"""

from typing import Annotated

import typer

from numafit.cli.completion import pod_names
from numafit.cli.inspecting import (
    AddLikeOption,
    ConfigOption,
    DrainOption,
    FilesOrLive,
    LoseOption,
    check_one_source,
    configuration,
    live,
    planned,
    show,
)
from numafit.cli.options import Context, Kubeconfig, NamespaceOption
from numafit.cli.output import Output, OutputOption, print_data
from numafit.model.errors import InputError


def command(
    name: Annotated[
        str,
        typer.Argument(
            metavar="POD", help="NAME, NAMESPACE/NAME, or a workload such as deployment/NAME.", autocompletion=pod_names
        ),
    ],
    files: FilesOrLive = None,
    config: ConfigOption = None,
    namespace: NamespaceOption = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    output: OutputOption = Output.TEXT,
    drain: DrainOption = None,
    lose: LoseOption = None,
    add_like: AddLikeOption = None,
) -> None:
    """Say why a pod waits and what would help, or why it is where it is. Exits 1 if it fits nowhere."""
    from numafit.cycle.explain.pods import explain, find_pod
    from numafit.cycle.explain.waiting import Waiting
    from numafit.planner.explain import explain_planned
    from numafit.render.explanation import draw_explanation, explanation_as_data

    check_one_source(files, kubeconfig, context)
    if files:
        found = explain_planned(*planned(files, config, drain, lose, add_like), name, namespace)
    elif drain or lose or add_like:
        raise InputError("--drain, --lose and --add-like work on files; pass a `numafit snapshot` with -f")
    else:
        ranking, source = configuration(config), live(kubeconfig, context)
        cluster = source.cluster(ranking)
        found = explain(
            cluster, find_pod(cluster.pods.values(), name, namespace, source.namespace, cluster.ledger.node_of)
        )
    if output is Output.TEXT:
        show(draw_explanation(found))
    else:
        print_data(explanation_as_data(found), output)
    raise typer.Exit(1 if isinstance(found, Waiting) and not found.fits else 0)


DETAILS = """
For a pod that waits, nodes are grouped by the rule that refused them, and those that could hold it if they were empty
come first. It tries asking for less, a looser policy, lifting an ordinary constraint, a smaller gang, wider network
limits and moving other pods. For a rolling update that is stuck behind its own old replicas, it gives the `maxSurge`
and `maxUnavailable` to set. Each remedy is one change, so a pod with two unrelated obstacles on every node gets none. A
workload stands for its first waiting pod.

For a pod that numafit placed, it compares the node with the best other one as things stand now, so another may have
become better. If the scheduler has its own configuration, pass it with `--config`.

In JSON, `confirmation.state` is `confirmed` if the node's report has the planned CPUs, `awaited` if it lacks the pod,
`differs` if it has other CPUs, `refused` for a conflict, `unknown` if no numafit agent reports, and `planned` if the
pod was placed only in this plan.
"""
