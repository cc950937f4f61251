"""The kubelet's settings and devices, asked for again whenever its files say that it has changed."""

import asyncio
import logging
import ssl
import time
from contextlib import suppress
from typing import Any

import aiohttp
import msgspec

from numafit.agent.options import KubeletAccess, Paths
from numafit.formats.reports.kubelet import placement_keys, read_kubelet
from numafit.host import podresources
from numafit.host.files import read_documents
from numafit.kube.client import Object
from numafit.kube.credentials import Credentials, Headers
from numafit.model.errors import NumafitError
from numafit.model.topology import Device

log = logging.getLogger(__name__)

_REFRESH_SECONDS = 60.0
_EVICTION_DEFAULT = {"memory.available": "100Mi"}  # configz fills it in; a file does not
_REMEDIES = {
    401: "set the kubelet's authentication.webhook.enabled, or pass --kubelet-config",
    403: "let the agent `get` nodes/configz (before 1.33, nodes/proxy: the chart's agent.grantNodesProxy)",
}
_NO_CHECK_TIME = 0x200000  # OpenSSL's X509_V_FLAG_NO_CHECK_TIME, for which the ssl module has no name


class _Configz(msgspec.Struct):
    kubeletconfig: dict[str, Any]


class KubeletSource:
    def __init__(self, paths: Paths, access: KubeletAccess, credentials: Credentials) -> None:
        self.config: dict[str, Any] | None = None
        self.devices: tuple[Device, ...] = ()
        self.config_problem = "the kubelet's settings have not been read yet"
        self.devices_problem = ""
        self.asked = False  # a report before that would show no devices
        self._paths, self._access, self._credentials = paths, access, credentials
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
                self.devices = await asyncio.to_thread(podresources.read_devices, self._paths.kubelet)
                self.devices_problem = ""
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
        files = self._paths.kubelet / podresources.SOCKET, self._paths.device_checkpoint(), self._access.config
        for file in filter(None, files):
            with suppress(OSError):
                status = file.stat()
                stamps.append((status.st_ino, status.st_mtime_ns))
        return stamps

    async def _read_config(self, node: Object | None) -> dict[str, Any]:
        if self._access.config:
            for _, document in read_documents([str(self._access.config)]):
                return _with_defaults(document)
            raise NumafitError(f"{self._access.config} is empty; pass the kubelet's configuration file")
        url = f"{(self._access.url or _address(node)).rstrip('/')}/configz"
        headers = await self._credentials.headers()
        try:
            if own := self._own_trust():
                with suppress(aiohttp.ClientConnectorCertificateError):  # the file may be left from before a CSR
                    return await _get_configz(url, headers, own)
            return await _get_configz(url, headers, self._credentials.tls)
        except aiohttp.ClientConnectorCertificateError as error:
            cause = str(error.certificate_error)
            remedy = "check --kubelet-cert-dir, or pass --kubelet-insecure-tls or --kubelet-config"
        except aiohttp.ClientResponseError as error:
            cause, remedy = f"HTTP {error.status}", _REMEDIES.get(error.status, "pass --kubelet-config")
        except (aiohttp.ClientError, OSError, ValueError, msgspec.DecodeError) as error:
            cause, remedy = str(error) or "timed out", "check the kubelet, or pass --kubelet-url or --kubelet-config"
        raise NumafitError(f"cannot read {url}: {cause}; {remedy}")

    def _own_trust(self) -> ssl.SSLContext | None:
        """Accepts just the certificate in the kubelet's file, whatever its dates and names.

        A kubelet that signs its own names only its host in it, and does not renew it when its year is over.
        """
        tls, file = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), self._paths.kubelet_certificate()
        tls.check_hostname = False
        if self._access.insecure_tls:
            tls.verify_mode = ssl.CERT_NONE
        elif file.exists():
            leaf, end, _ = file.read_text().partition(ssl.PEM_FOOTER)
            tls.load_verify_locations(cadata=leaf + end)
            tls.verify_flags = ssl.VerifyFlags(ssl.VERIFY_X509_PARTIAL_CHAIN | _NO_CHECK_TIME)
        else:
            return None
        return self._credentials.present(tls)


def _with_defaults(config: dict[str, Any]) -> dict[str, Any]:
    given = config.get("evictionHard")
    if given is None or (config.get("mergeDefaultEvictionSettings") and isinstance(given, dict)):
        return config | {"evictionHard": _EVICTION_DEFAULT | (given or {})}
    return config


async def _get_configz(url: str, headers: Headers, tls: ssl.SSLContext) -> dict[str, Any]:
    async with (
        aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=15), raise_for_status=True) as session,
        session.get(url, headers=headers, ssl=tls, allow_redirects=False) as response,
    ):
        return msgspec.json.decode(await response.read(), type=_Configz).kubeletconfig


def _address(node: Object | None) -> str:
    status = (node or {}).get("status", {})
    port = status.get("daemonEndpoints", {}).get("kubeletEndpoint", {}).get("Port")
    hosts = [entry["address"] for entry in status.get("addresses", ()) if entry["type"] == "InternalIP"]
    if not (hosts and port):
        raise NumafitError("the Node has no kubelet address yet; check --node-name, or pass --kubelet-url")
    return f"https://[{hosts[0]}]:{port}" if ":" in hosts[0] else f"https://{hosts[0]}:{port}"
