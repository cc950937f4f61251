"""A kubeconfig's `exec` user: a program that prints a token or a certificate. It is run as kubectl runs it."""

import asyncio
import os
import sys
from contextlib import suppress
from datetime import datetime
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from numafit.model.errors import NumafitError

_PATIENCE = 300  # seconds, enough to log in with a browser
_REMEDY = "check that `kubectl get nodes` works with this kubeconfig"


class _Variable(Struct):
    name: str
    value: str = ""


class ExecConfig(Struct, rename="camel"):
    command: Annotated[str, Meta(min_length=1)]
    api_version: Literal["client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1"]
    args: list[str] | None = None
    env: list[_Variable] | None = None
    install_hint: str = ""
    provide_cluster_info: bool = False
    interactive_mode: Literal["Never", "IfAvailable", "Always"] = "IfAvailable"


class ExecStatus(Struct, rename="camel"):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""
    expiration_timestamp: Annotated[datetime, Meta(tz=True)] | None = None


class _ExecCredential(Struct, rename="camel"):
    api_version: str
    status: ExecStatus


async def run_plugin(config: ExecConfig, cluster: dict[str, Any]) -> ExecStatus:
    """`cluster` is what a plugin with `provideClusterInfo` is told."""
    try:
        reply = msgspec.json.decode(await _output(config, cluster), type=_ExecCredential)
    except msgspec.DecodeError as error:
        raise _failed(config, f"printed no ExecCredential ({error})") from None
    status = reply.status
    if reply.api_version != config.api_version:
        raise _failed(config, f"answers in {reply.api_version}", "write that as the kubeconfig's exec.apiVersion")
    if bool(status.client_certificate_data) != bool(status.client_key_data):
        raise _failed(config, "gave only one of a certificate and its key")
    if not (status.token or status.client_certificate_data):
        raise _failed(config, "gave no token and no certificate")
    return status


async def _output(config: ExecConfig, cluster: dict[str, Any]) -> bytes:
    interactive = config.interactive_mode != "Never" and sys.stdin is not None and sys.stdin.isatty()
    if config.interactive_mode == "Always" and not interactive:
        raise _failed(config, "needs a terminal", "run this in one, or use a user that needs none")
    spec = {"interactive": interactive} | ({"cluster": cluster} if config.provide_cluster_info else {})
    request = msgspec.json.encode({"apiVersion": config.api_version, "kind": "ExecCredential", "spec": spec})
    own = {each.name: each.value for each in config.env or ()} | {"KUBERNETES_EXEC_INFO": request.decode()}
    try:
        # Its standard error stays ours, since plugins print their prompts and their causes there.
        process = await asyncio.create_subprocess_exec(
            config.command,
            *config.args or (),
            env=os.environ | own,
            stdin=None if interactive else asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
        )
    except (OSError, ValueError) as error:
        remedy = " ".join(config.install_hint.split()) or "install it, or correct the kubeconfig's exec.command"
        raise _failed(config, f"cannot be run ({error})", remedy) from None
    try:
        async with asyncio.timeout(_PATIENCE):
            output, _ = await process.communicate()
    except TimeoutError:
        raise _failed(config, f"gave no answer in {_PATIENCE} s") from None
    finally:
        if process.returncode is None:
            with suppress(ProcessLookupError):
                process.kill()
            await process.wait()
    if process.returncode:
        raise _failed(config, f"failed with exit status {process.returncode}")
    return output


def _failed(config: ExecConfig, cause: str, remedy: str = _REMEDY) -> NumafitError:
    return NumafitError(f"the kubeconfig's credential plugin {config.command} {cause}; {remedy}")
