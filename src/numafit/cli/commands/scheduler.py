"""`numafit scheduler`."""

import re
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated

import typer

from numafit.cli.options import Context, Kubeconfig, Listen, LogLevel, Verbosity
from numafit.model.errors import InputError, shown
from numafit.scheduler.settings import Hooks, Settings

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
    tls_dir: Annotated[
        Path | None, typer.Option(help="A folder with tls.crt, tls.key and, for the extender's clients, ca.crt.")
    ] = None,
    webhook_listen: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Serve the webhook that brings annotated pods to numafit.")
    ] = None,
    webhook_require_plugin: Annotated[
        bool, typer.Option("--webhook-require-plugin", help="Make every strict pod require the agent's NRI plugin.")
    ] = False,
    extender_listen: Annotated[
        str | None,
        typer.Option(metavar="HOST:PORT", help="Serve kube-scheduler's extender. The webhook then only marks pods."),
    ] = None,
    extender_endpoints: Annotated[
        str | None, typer.Option(metavar="NAME", help="The EndpointSlice into which the leader writes its address.")
    ] = None,
    pod_ips: Annotated[
        str, typer.Option(envvar="POD_IPS", metavar="IP,IP", help="This replica's addresses, for that EndpointSlice.")
    ] = "",
    log_level: LogLevel = Verbosity.INFO,
) -> None:
    """Run the live scheduler: bind pods to nodes, with their cores, memory and devices."""
    names = tuple(scheduler_name or ["numafit"])
    for name in names:
        if not _NAME.fullmatch(name):
            raise InputError(
                f"--scheduler-name: {shown(name)} is not a name; use up to 63 lower-case letters, digits, dashes and "
                "dots, and repeat the flag for each name"
            )
    for flag, given, needed, present in (
        ("--webhook-listen", webhook_listen, "--tls-dir", tls_dir),
        ("--extender-listen", extender_listen, "--tls-dir", tls_dir),
        ("--webhook-require-plugin", webhook_require_plugin, "--webhook-listen", webhook_listen),
        ("--extender-endpoints", extender_endpoints, "--extender-listen", extender_listen),
        ("--extender-endpoints", extender_endpoints, "--pod-ips", pod_ips),
    ):
        if given and not present:
            raise InputError(f"{flag} does not work without {needed}; pass that too")
    hooks = None
    if tls_dir:
        hooks = Hooks(
            tls=tls_dir,
            webhook=webhook_listen,
            require_plugin=webhook_require_plugin,
            extender=extender_listen,
            endpoint_slice=extender_endpoints,
            pod_addresses=_addresses(pod_ips) if extender_endpoints else (),
        )
    settings = Settings(
        kubeconfig=kubeconfig,
        context=context,
        names=names,
        config=config,
        elect=leader_elect,
        namespace=namespace,
        lease_duration=lease_duration,
        listen=listen,
        hooks=hooks,
    )

    import uvloop

    from numafit.scheduler.run import run
    from numafit.service.logs import configure_logs

    configure_logs(log_level)
    uvloop.run(run(settings))


def _addresses(text: str) -> tuple[str, ...]:
    try:
        return tuple(str(ip_address(part.strip())) for part in text.split(","))
    except ValueError:
        raise InputError(f"--pod-ips: {shown(text)} is not a list of IP addresses; separate them with commas") from None


DETAILS = """
It needs only an API server. Every CRD is optional, and one that is installed or removed later is noticed within
seconds. The log line `the first listing is complete` marks the end of start-up.

A kubeconfig may use tokens, token files, client certificates, exec plugins, impersonation and an HTTP proxy, but no
SOCKS proxy. The Lease is named after the alphabetically first scheduler name. With `--no-leader-elect` nothing fences
an earlier process, so run only one.

Without `--listen` it serves on `127.0.0.1:9720`, or on a free port if that is taken. In a pod, pass `:9720`. The
webhook is at `/mutate`, and the extender at `/filter`, `/prioritize` and `/bind`.
"""
