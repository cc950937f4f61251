"""`numafit defrag`"""

from typing import TYPE_CHECKING, Annotated

import typer

from numafit.cli.completion import pod_names
from numafit.cli.inspecting import ConfigOption, FilesOrLive, check_one_source, configuration, live, planned, show
from numafit.cli.options import Context, Kubeconfig, NamespaceOption
from numafit.cli.output import Output, OutputOption, print_data
from numafit.model.errors import InputError

if TYPE_CHECKING:
    from numafit.cycle.cache.cluster import Cluster
    from numafit.model.pod import Pod

_POD = "NAME, NAMESPACE/NAME, or a workload such as deployment/NAME. By default every pod that waits."


def command(
    name: Annotated[str | None, typer.Argument(metavar="POD", help=_POD, autocompletion=pod_names)] = None,
    apply: Annotated[bool, typer.Option("--apply", help="Have the scheduler make the moves.")] = False,
    wait: Annotated[
        float, typer.Option("--wait", metavar="SECONDS", min=0, help="With --apply, wait this long for the outcome.")
    ] = 0,
    files: FilesOrLive = None,
    config: ConfigOption = None,
    namespace: NamespaceOption = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    output: OutputOption = Output.TEXT,
) -> None:
    """Find the fewest moves of running pods that let waiting ones start. Exits 1 if some would still wait."""
    import asyncio

    from numafit.cycle.defrag.proposal import propose_moves
    from numafit.cycle.explain.pods import find_pod
    from numafit.model.moves import OrderPhase
    from numafit.render.defrag import draw_moves, moves_as_data

    check_one_source(files, kubeconfig, context)
    if apply and files:
        raise InputError("--apply orders moves in a live cluster, and -f reads files; drop one of them")
    if files:
        cluster, usual = planned(files, config)[0], "default"
    else:
        ranking, source = configuration(config), live(kubeconfig, context)
        cluster, usual = source.cluster(ranking), source.namespace
    if name:
        pod = find_pod(cluster.pods.values(), name, namespace, usual, cluster.ledger.node_of)
        waiting = [pod] * (pod.uid in cluster.queue.pods)
    else:
        waiting = _waiting(cluster, namespace)
    reliefs, orders = propose_moves(cluster, waiting), None
    if apply:
        from numafit.admin.defrag import order_moves

        orders = asyncio.run(order_moves(kubeconfig, context, [each for each in reliefs if each.plan.moves], wait))
    if output is Output.TEXT:
        for part in draw_moves(reliefs, orders, live=not files):
            show(part)
    else:
        print_data(moves_as_data(reliefs, orders), output)
    dropped = any(order.phase is OrderPhase.DROPPED for order in orders or ())
    raise typer.Exit(int(dropped or not all(each.plan.places for each in reliefs)))


def _waiting(cluster: "Cluster", namespace: str | None) -> "list[Pod]":
    """kube-scheduler would not heed room that is kept for its pods."""
    pods = (cluster.pods[uid] for uid in cluster.queue.pods)
    ours = (pod for pod in pods if not (pod.resource_version and pod.scheduler == "default-scheduler"))
    return [pod for pod in ours if namespace in (None, pod.namespace)]


DETAILS = """
Among plans with equally few moves, it prefers repins, then lower priorities, then smaller pods. A plan has at most 64
moves. If the search gives up, it says that fewer may be enough. It always does for a gang of more than eight, or one
that is kept in a network domain.

`--apply` creates a MoveOrder for each waiting pod or gang. That takes the right to create `moveorders.numafit.io`, and
under the chart also the right to evict pods in all namespaces.
"""
