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
