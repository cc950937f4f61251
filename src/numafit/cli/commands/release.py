"""`numafit release`"""

from typing import TYPE_CHECKING, Annotated

import typer

from numafit.cli import node_options as on_node
from numafit.cli.options import Context, Kubeconfig
from numafit.cli.output import Output, OutputOption, print_data
from numafit.model.errors import InputError

if TYPE_CHECKING:
    from numafit.agent.release import Released


def command(
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    node: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only this node. It may be repeated.")] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Let the agents pin again.")] = False,
    local: Annotated[
        bool, typer.Option("--local", help="Work on this machine alone, with or without its agent or a cluster.")
    ] = False,
    scheduler_name: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="List the workloads that name this scheduler. By default numafit."),
    ] = None,
    timeout: Annotated[float, typer.Option(min=0, help="Seconds to wait for the nodes.")] = 120,
    output: OutputOption = Output.TEXT,
    sysfs: on_node.Sysfs = on_node.SYSFS,
    procfs: on_node.Procfs = on_node.PROCFS,
    cgroup_root: on_node.CgroupRoot = on_node.CGROUP_ROOT,
    kubelet_root: on_node.KubeletRoot = on_node.KUBELET_ROOT,
    nri_socket: on_node.NriSocket = on_node.NRI_SOCKET,
    state_dir: on_node.StateDir = on_node.STATE_DIR,
) -> None:
    """Undo every pin, and list the workloads that still name numafit. Exits with 1 if a node is not done."""
    import asyncio

    from numafit.agent.options import Paths
    from numafit.agent.release import Released, list_workloads, release_nodes
    from numafit.kube.client import connect

    async def in_cluster() -> Released:
        async with connect(kubeconfig, context) as client:
            outcome = await release_nodes(client, node or [], resume, timeout)
            outcome.workloads = [] if resume else await list_workloads(client, scheduler_name or ["numafit"])
            return outcome

    async def here() -> Released:
        from numafit.agent.release_local import release_here

        paths = Paths(sysfs, procfs, cgroup_root, kubelet_root, nri_socket, state_dir)
        why = await release_here(paths, resume, timeout)
        return Released(waiting={"this node": why}) if why else Released(["this node"])

    if local and node:
        raise InputError("--local works on the machine that it runs on; leave out --node, or leave out --local")
    outcome = asyncio.run(here() if local else in_cluster())
    if output is Output.TEXT:
        _print(outcome, "resumed" if resume else "released")
    else:
        print_data(outcome, output)
    raise typer.Exit(1 if outcome.waiting else 0)


def _print(outcome: "Released", verb: str) -> None:
    if not (outcome.done or outcome.waiting):
        print("No agent reports on any node. Where one was removed before a release, run `numafit release --local`.")
    for name in outcome.done:
        print(f"{name}: {verb}")
    for name, why in outcome.waiting.items():
        print(f"{name}: not {verb}: {why}")
    if outcome.workloads:
        print("\nThese still name numafit:", *outcome.workloads, sep="\n  ")


DETAILS = """
It puts the annotation `numafit.io/released` on the Nodes, and waits for each agent to restore cpusets, quotas and
interrupts, in the runtime's records too. It needs `list` and `patch` on nodes, and `list` on nodetopologies, pods and
their controllers. Run `--local` as root. It leaves its marker in the state folder.

The kernel does not let a running container's cpuset be emptied again, so one that had none gets the list of all CPUs.
"""
