"""`numafit agent`"""

from pathlib import Path
from typing import Annotated

import typer

from numafit.cli import node_options as on_node
from numafit.cli.options import Context, Kubeconfig, Listen, LogLevel, Verbosity


def command(
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    node_name: Annotated[
        str | None, typer.Option(envvar="NODE_NAME", help="This node's name. By default its host name.")
    ] = None,
    namespace: Annotated[
        str, typer.Option("--namespace", "-n", help="Where the heartbeat Lease is kept.")
    ] = "numafit-system",
    publish_nrt: Annotated[
        bool, typer.Option("--publish-nrt", help="Also publish a standard NodeResourceTopology.")
    ] = False,
    strict_reservation: Annotated[
        bool,
        typer.Option("--strict-reservation", help="On a pin node, keep the reserved CPUs out of the shared pool too."),
    ] = False,
    interval: Annotated[
        float, typer.Option(min=0.05, max=30, help="Seconds between checks for drift and for changes to the machine.")
    ] = 5.0,
    kubelet_config: Annotated[
        Path | None,
        typer.Option(help="Read the kubelet's settings from this file, not /configz. It misses drop-ins and flags."),
    ] = None,
    kubelet_url: Annotated[
        str | None, typer.Option(help="The kubelet's address. By default the Node's InternalIP and port.")
    ] = None,
    kubelet_insecure_tls: Annotated[
        bool, typer.Option("--kubelet-insecure-tls", help="Do not verify the kubelet's certificate.")
    ] = False,
    nvidia_topo: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Report the NVLinks in this saved output of `nvidia-smi topo -m`."),
    ] = None,
    sysfs: on_node.Sysfs = on_node.SYSFS,
    procfs: on_node.Procfs = on_node.PROCFS,
    cgroup_root: on_node.CgroupRoot = on_node.CGROUP_ROOT,
    kubelet_root: on_node.KubeletRoot = on_node.KUBELET_ROOT,
    device_plugin_dir: on_node.DevicePluginDir = None,
    kubelet_cert_dir: on_node.KubeletCertDir = None,
    irq_dir: on_node.IrqDir = None,
    nri_socket: on_node.NriSocket = on_node.NRI_SOCKET,
    state_dir: on_node.StateDir = on_node.STATE_DIR,
    listen: Listen = None,
    audit_port: Annotated[
        int, typer.Option(min=0, max=65535, help="The loopback port on which `numafit audit` measures pods. 0 is off.")
    ] = 9723,
    log_level: LogLevel = Verbosity.INFO,
) -> None:
    """Report this node's topology and who holds what, and enforce placements on it."""
    import asyncio
    import socket

    from numafit.agent.main import run_agent
    from numafit.agent.options import KubeletAccess, Options, Paths
    from numafit.service.logs import configure_logs

    configure_logs(log_level)
    options = Options(
        node=node_name or socket.gethostname().lower(),
        namespace=namespace,
        paths=Paths(
            sysfs,
            procfs,
            cgroup_root,
            kubelet_root,
            nri_socket,
            state_dir,
            device_plugin_dir,
            kubelet_cert_dir,
            irq_dir,
        ),
        kubelet=KubeletAccess(kubelet_config, kubelet_url, kubelet_insecure_tls),
        interval=interval,
        publish_nrt=publish_nrt,
        strict_reservation=strict_reservation,
        listen=listen,
        kubeconfig=kubeconfig,
        context=context,
        nvidia_topo=nvidia_topo,
        audit_port=audit_port,
    )
    asyncio.run(run_agent(options))


DETAILS = """
Outside the chart, run it as user 0 with no capability and no host namespace, and give its own pod no placement and no
required NRI plugin. Under SELinux it needs a type that may write cgroups, such as `spc_t`. Pass `--listen :9721` for
the kubelet's probes.

Mount the cgroups read-write at a path such as `/host/cgroup`, and the state folder read-write from the node's disk,
since it holds the original settings. Mount the kubelet's folders read-only and whole, and the folder of the NRI socket,
since their owners replace those files. To steer interrupts, mount `/proc/irq` read-write at another path.

The device checkpoint and `kubelet.crt` are looked for in `/var/lib/kubelet`, then under `--kubelet-root`. Without the
checkpoint, all devices are reported as unhealthy, so that none is planned twice.

The kubelet's settings are read again when it restarts. Its certificate must be the one in its `kubelet.crt`, even if
that has expired, or one that the cluster's authority signed for the node's address.
"""
