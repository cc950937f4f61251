"""Which API server to talk to, and as whom: from a kubeconfig, or from the pod's service account."""

import asyncio
import base64
import math
import os
import ssl
import tempfile
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from functools import partial
from ipaddress import ip_address, ip_network
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit
from urllib.request import getproxies_environment, proxy_bypass_environment  # type: ignore[attr-defined]

import msgspec
import yaml

from numafit.kube.exec_plugin import ExecConfig, run_plugin
from numafit.model.errors import InputError, NumafitError, shown

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_TOKEN_LIFETIME = 60.0  # the kubelet rotates a token minutes before it expires
_FILE_KEYS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")
_STATIC_KEYS = ("token", "tokenFile", "username", "client-certificate", "client-certificate-data")
_TOLD_TO_PLUGINS = ("server", "tls-server-name", "insecure-skip-tls-verify", "proxy-url", "disable-compression")
_PLUGIN_EXTENSION = "client.authentication.k8s.io/exec"

Entry = dict[str, Any]
Headers = tuple[tuple[str, str], ...]


class Login(NamedTuple):
    token: str = ""
    certificate: bytes = b""  # with its key, as PEM
    seconds: float = _TOKEN_LIFETIME  # until it is asked for again


class _Identity(msgspec.Struct):
    """The part of a user that goes into every request's headers."""

    username: str = ""
    password: str = ""
    user: str = msgspec.field(default="", name="as")
    uid: str = msgspec.field(default="", name="as-uid")
    groups: list[str] | None = msgspec.field(default=None, name="as-groups")
    extra: dict[str, list[str]] | None = msgspec.field(default=None, name="as-user-extra")


class Credentials:
    def __init__(
        self,
        cluster: Entry,
        log_in: Callable[[], Awaitable[Login]],
        *,
        identity: Headers = (),
        namespace: str = "",
        in_cluster: bool = False,
    ) -> None:
        """`cluster` is a kubeconfig's entry."""
        self.server: str = cluster["server"].rstrip("/")
        self.tls_server_name: str | None = cluster.get("tls-server-name")
        self.proxy: str | None = cluster.get("proxy-url") or None
        self.tls = _trust(cluster)  # replaced with the client certificate, so that older connections are not reused
        self.namespace = namespace  # the context's, or the pod's own
        self.in_cluster = in_cluster
        self._cluster, self._log_in, self._identity = cluster, log_in, identity
        self._headers: Headers = ()
        self._certificate = b""
        self._expires = 0.0
        self._renewal: asyncio.Task[None] | None = None

    async def headers(self) -> Headers:
        """Callers share one renewal, and one that gives up does not end it."""
        if time.time() >= self._expires:
            if self._renewal is None or self._renewal.done():
                self._renewal = asyncio.create_task(self._renew())
                self._renewal.add_done_callback(lambda task: task.cancelled() or task.exception())
            await asyncio.shield(self._renewal)
        return self._headers

    def refused(self, headers: Headers) -> None:
        """After a 401. It may answer a request that was sent before the last renewal."""
        if headers is self._headers:
            self._expires = 0.0

    def present(self, tls: ssl.SSLContext) -> ssl.SSLContext:
        """Give a context the client certificate, if there is one."""
        return _with_certificate(tls, self._certificate)

    async def _renew(self) -> None:
        login = await self._log_in()
        if not login.token.isprintable():
            raise NumafitError("the token has a line break or a control character in it; store it on one line")
        if login.certificate != self._certificate:
            try:
                self.tls = _with_certificate(_trust(self._cluster), login.certificate)
            except OSError as error:
                raise NumafitError(f"cannot use the client certificate: {error}; check it and its key") from None
        bearer = [("Authorization", f"Bearer {login.token}")] if login.token else []
        self._headers, self._certificate = (*bearer, *self._identity), login.certificate
        self._expires = time.time() + login.seconds


def load_credentials(kubeconfig: Path | None = None, context: str | None = None) -> Credentials:
    """Looks where kubectl does: the given file, $KUBECONFIG, ~/.kube/config, then the pod's service account."""
    listed = os.environ.get("KUBECONFIG") or "~/.kube/config"
    found = [path for name in listed.split(os.pathsep) if (path := Path(name).expanduser()).is_file()]
    paths = [kubeconfig.expanduser()] if kubeconfig else found
    try:
        if paths:
            return _from_kubeconfig(paths, context)
        if "KUBERNETES_SERVICE_HOST" in os.environ and not context:
            return _from_service_account()
    except InputError:
        raise
    except (OSError, ValueError, yaml.YAMLError, msgspec.ValidationError) as error:
        source = paths[0] if paths else SERVICE_ACCOUNT
        raise InputError(f"cannot load credentials from {source}: {error}; pass a working --kubeconfig") from None
    except (AttributeError, KeyError, TypeError):
        raise InputError(f"{paths[0]} is not a kubeconfig; pass the file that kubectl uses") from None
    raise InputError(f"no cluster is configured: there is no {listed}, and this is not a pod; pass --kubeconfig")


def _from_service_account() -> Credentials:
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    return Credentials(
        {"server": server, "certificate-authority": SERVICE_ACCOUNT / "ca.crt"},
        partial(_stored, {"tokenFile": SERVICE_ACCOUNT / "token"}),
        namespace=(SERVICE_ACCOUNT / "namespace").read_text().strip(),
        in_cluster=True,
    )


def _from_kubeconfig(paths: list[Path], context_name: str | None) -> Credentials:
    documents = {path: yaml.safe_load(path.read_bytes()) or {} for path in paths}
    current = next(filter(None, (document.get("current-context") for document in documents.values())), "")
    context = _entry(documents, "context", context_name or current)
    cluster = _entry(documents, "cluster", context["cluster"])
    user = _entry(documents, "user", context["user"]) if context.get("user") else {}
    proxy = cluster.get("proxy-url") or _environment_proxy(cluster["server"])
    if proxy.startswith("socks"):
        raise InputError("numafit cannot use a SOCKS proxy; use an HTTP one, NO_PROXY, or `kubectl proxy`")
    _client_certificate(user)  # a missing file is the kubeconfig's fault, and is said so
    log_in = partial(_stored, user)
    if user.get("exec") and not any(map(user.get, _STATIC_KEYS)):  # kubectl runs no plugin for such a user
        log_in = partial(_from_plugin, msgspec.convert(user["exec"], ExecConfig), _cluster_info(cluster))
    elif user.get("auth-provider"):
        log_in = partial(_from_provider, user, cluster["server"])
    identity = tuple(_identity_headers(msgspec.convert(user, _Identity)))
    if not all(value.isprintable() for _, value in identity):
        raise ValueError("a name to impersonate has a control character in it")
    cluster |= {"proxy-url": proxy}
    return Credentials(cluster, log_in, identity=identity, namespace=context.get("namespace", ""))


def _environment_proxy(server: str) -> str:
    """Unlike Python, Go never sends loopback to a proxy, and takes address ranges in NO_PROXY."""
    url, proxies = urlsplit(server), getproxies_environment()
    proxy = proxies.get(url.scheme, "")
    if not proxy or url.hostname == "localhost" or proxy_bypass_environment(url.netloc, proxies):
        return ""
    for entry in ("127.0.0.0/8", "::1", *proxies.get("no", "").split(",")):
        with suppress(ValueError):
            if ip_address(url.hostname or "") in ip_network(entry.strip(), strict=False):
                return ""
    return proxy if "://" in proxy else f"http://{proxy}"


def _identity_headers(identity: _Identity) -> Iterator[tuple[str, str]]:
    if identity.username:
        yield "Authorization", f"Basic {base64.b64encode(f'{identity.username}:{identity.password}'.encode()).decode()}"
    if identity.user:
        yield "Impersonate-User", identity.user
    elif identity.uid or identity.groups or identity.extra:
        raise ValueError("its user has as-uid, as-groups or as-user-extra, but no `as`")
    if identity.uid:
        yield "Impersonate-Uid", identity.uid
    for group in identity.groups or ():
        yield "Impersonate-Group", group
    for key, values in (identity.extra or {}).items():
        yield from ((f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values)


def _cluster_info(cluster: Entry) -> Entry:
    extensions = {each["name"]: each.get("extension") for each in cluster.get("extensions") or ()}
    info = {key: cluster.get(key) for key in _TOLD_TO_PLUGINS}
    info["certificate-authority-data"] = base64.b64encode(_pem(cluster, "certificate-authority")).decode()
    info["config"] = extensions.get(_PLUGIN_EXTENSION)
    return {key: value for key, value in info.items() if value}


def _entry(documents: dict[Path, Entry], kind: str, name: str) -> Entry:
    """The first file that has the name wins, and paths are relative to that file."""
    names = []
    for path, document in documents.items():
        for item in document.get(f"{kind}s") or ():
            if item["name"] == name:
                entry: Entry = item.get(kind) or {}
                if os.sep in (command := (entry.get("exec") or {}).get("command", "")):  # else it is on the PATH
                    entry["exec"]["command"] = str(path.absolute().parent / command)
                return entry | {key: path.parent / entry[key] for key in _FILE_KEYS if entry.get(key)}
            names.append(str(item["name"]))
    missing = f"has no {kind} {shown(name)}" if name else "has no current context"
    remedy = "pass --context with one of" if kind == "context" else "make the context name one of"
    raise InputError(f"{next(iter(documents))} {missing}; {remedy}: {', '.join(names) or 'none is defined'}")


def _pem(entry: Entry, key: str) -> bytes:
    if data := entry.get(f"{key}-data"):
        return base64.b64decode(data)
    return Path(entry[key]).read_bytes() if entry.get(key) else b""


def _trust(cluster: Entry) -> ssl.SSLContext:
    tls = ssl.create_default_context(cadata=_pem(cluster, "certificate-authority").decode() or None)
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT  # Python 3.13's default refuses the authorities of older clusters
    if cluster.get("insecure-skip-tls-verify"):
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    return tls


def _client_certificate(user: Entry) -> bytes:
    certificate = _pem(user, "client-certificate")
    return certificate and certificate + b"\n" + _pem(user, "client-key")


def _with_certificate(tls: ssl.SSLContext, certificate: bytes) -> ssl.SSLContext:
    if certificate:
        with tempfile.NamedTemporaryFile() as chain:  # the ssl module reads keys from files only
            chain.write(certificate)
            chain.flush()
            tls.load_cert_chain(chain.name)
    return tls


async def _stored(user: Entry) -> Login:
    """Files are read again each time, since tokens and certificates are both rotated in place."""
    try:
        token = user["tokenFile"].read_text() if user.get("tokenFile") else user.get("token") or ""
        return Login(str(token).strip(), _client_certificate(user))
    except OSError as error:
        raise NumafitError(f"cannot read the credentials: {error}; check the file's path and permissions") from None


async def _from_plugin(config: ExecConfig, cluster: Entry) -> Login:
    """What has no time of expiry is kept until the server refuses it."""
    status = await run_plugin(config, cluster)
    expiry = status.expiration_timestamp
    certificate = f"{status.client_certificate_data}\n{status.client_key_data}".strip().encode()
    return Login(status.token.strip(), certificate, expiry.timestamp() - time.time() if expiry else math.inf)


async def _from_provider(user: Entry, server: str) -> Login:
    """kubernetes_asyncio is slow to import, so nothing else uses it."""
    from kubernetes_asyncio.client import Configuration
    from kubernetes_asyncio.config.kube_config import KubeConfigLoader

    document = {
        "current-context": "only",
        "contexts": [{"name": "only", "context": {"cluster": "only", "user": "only"}}],
        "clusters": [{"name": "only", "cluster": {"server": server}}],
        "users": [{"name": "only", "user": {"auth-provider": user["auth-provider"]}}],
    }
    loaded, remedy = Configuration(), "check that kubectl works with it, or use an exec plugin"
    try:
        await KubeConfigLoader(document).load_and_set(loaded)
    except Exception as error:  # the library lets through whatever its HTTP client and its parsers raise
        raise NumafitError(f"the kubeconfig's auth-provider failed: {error!r}; {remedy}") from None
    if not (header := next(iter(loaded.api_key.values()), "")):
        raise NumafitError(f"the kubeconfig's auth-provider gave no token; {remedy}")
    return Login(str(header).removeprefix("Bearer "), _client_certificate(user))
