"""The kubelet's settings and devices, asked for again whenever its files say that it has changed."""

import asyncio
import logging
import ssl
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import aiohttp
import msgspec

from numafit.agent.options import KubeletAccess
from numafit.formats.reports.kubelet import placement_keys, read_kubelet
from numafit.host import podresources
from numafit.host.checkpoints import DEVICE_FILE
from numafit.host.files import read_documents
from numafit.kube.client import Object
from numafit.kube.credentials import Credentials
from numafit.model.errors import NumafitError
from numafit.model.topology import Device

log = logging.getLogger(__name__)

_REFRESH_SECONDS = 60.0
_DEFAULTS = {"evictionHard": {"memory.available": "100Mi"}}  # configz fills these in; a file does not
_OWN_CERTIFICATE = "pki/kubelet.crt"


class _Configz(msgspec.Struct):
    kubeletconfig: dict[str, Any]


class KubeletSource:
    def __init__(self, root: Path, access: KubeletAccess, credentials: Credentials) -> None:
        """`credentials` must be its own copy: their trust is widened to the kubelet's certificate."""
        self.config: dict[str, Any] | None = None
        self.devices: tuple[Device, ...] = ()
        self.config_problem = "the kubelet's settings have not been read yet"
        self.devices_problem = ""
        self.asked = False  # a report before that would show no devices
        self._root, self._access, self._credentials = root, access, credentials
        self._stamps: list[object] = []
        self._due = 0.0

    async def refresh(self, node: Object | None) -> bool:
        """True if anything is new. What cannot be read keeps its last value."""
        stamps = self._read_stamps()
        due = stamps != self._stamps or time.monotonic() >= self._due
        before = self.config, self.devices, self.config_problem, self.devices_problem
        if due:
            self._stamps, self._due = stamps, time.monotonic() + _REFRESH_SECONDS
        if due or self.devices_problem:
            try:
                self.devices, self.devices_problem = await asyncio.to_thread(podresources.read_devices, self._root), ""
            except NumafitError as error:
                self.devices_problem = str(error)
        if due or self.config_problem:
            try:
                config = placement_keys(await self._read_config(node))
                read_kubelet(config, path="the kubelet's configuration")
                self.config, self.config_problem = config, ""
            except NumafitError as error:
                if str(error) != self.config_problem:
                    log.warning("cannot read the kubelet's settings", extra={"error": str(error)})
                self.config_problem = str(error)
        self.asked = True
        return before != (self.config, self.devices, self.config_problem, self.devices_problem)

    def _read_stamps(self) -> list[object]:
        """A kubelet that restarts makes a new socket, and a change of devices rewrites their checkpoint."""
        stamps: list[object] = []
        for file in filter(None, (self._root / podresources.SOCKET, self._root / DEVICE_FILE, self._access.config)):
            with suppress(OSError):
                status = file.stat()
                stamps.append((status.st_ino, status.st_mtime_ns))
        return stamps

    async def _read_config(self, node: Object | None) -> dict[str, Any]:
        if self._access.config:
            for _, document in read_documents([str(self._access.config)]):
                return _DEFAULTS | document
            raise NumafitError(f"{self._access.config} is empty; pass the kubelet's configuration file")
        url = f"{(self._access.url or _address(node)).rstrip('/')}/configz"
        token = await self._credentials.token()
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        try:
            async with (
                aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=15), raise_for_status=True) as session,
                session.get(url, headers=headers, ssl=self._trust(), allow_redirects=False) as response,
            ):
                return msgspec.json.decode(await response.read(), type=_Configz).kubeletconfig
        except aiohttp.ClientConnectorCertificateError as error:
            cause, remedy = str(error.certificate_error), "pass --kubelet-insecure-tls or --kubelet-config"
        except aiohttp.ClientResponseError as error:
            cause, remedy = f"HTTP {error.status}", "let the agent `get` nodes/configz (before 1.33, nodes/proxy)"
        except (aiohttp.ClientError, OSError, msgspec.DecodeError) as error:
            cause, remedy = str(error) or "timed out", "check the kubelet, or pass --kubelet-url or --kubelet-config"
        raise NumafitError(f"cannot read {url}: {cause}; {remedy}")

    def _trust(self) -> ssl.SSLContext:
        tls, own = self._credentials.tls, self._root / _OWN_CERTIFICATE
        if self._access.insecure_tls:
            tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
        elif own.exists():  # a kubelet that signs its own certificate names only its host name in it
            tls.load_verify_locations(own)
            tls.check_hostname = False
        return tls


def _address(node: Object | None) -> str:
    status = (node or {}).get("status", {})
    port = status.get("daemonEndpoints", {}).get("kubeletEndpoint", {}).get("Port")
    hosts = [entry["address"] for entry in status.get("addresses", ()) if entry["type"] == "InternalIP"]
    if not (hosts and port):
        raise NumafitError("the Node has no kubelet address yet; check --node-name, or pass --kubelet-url")
    return f"https://[{hosts[0]}]:{port}" if ":" in hosts[0] else f"https://{hosts[0]}:{port}"
