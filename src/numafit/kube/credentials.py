"""Which API server to talk to, and as whom: from a kubeconfig, or from the pod's service account."""

import base64
import os
import ssl
import tempfile
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import yaml

from numafit.model.errors import InputError, NumafitError, shown

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_TOKEN_LIFETIME = 60.0  # the kubelet rotates a token minutes before it expires
_FILE_KEYS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")

Entry = dict[str, Any]


@dataclass
class Credentials:
    server: str
    tls: ssl.SSLContext
    read_token: Callable[[], Awaitable[str]]
    namespace: str = ""  # the context's, or the pod's own
    in_cluster: bool = False
    tls_server_name: str | None = None
    proxy: str | None = None
    _token: str = ""
    _expires: float = 0.0

    async def token(self) -> str:
        if time.monotonic() >= self._expires:
            self._token = await self.read_token()
            self._expires = time.monotonic() + _TOKEN_LIFETIME
        return self._token

    def forget_token(self) -> None:
        self._expires = 0.0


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
    except (OSError, ValueError, yaml.YAMLError) as error:
        source = paths[0] if paths else SERVICE_ACCOUNT
        raise InputError(f"cannot load credentials from {source}: {error}; pass a working --kubeconfig") from None
    except (AttributeError, KeyError, TypeError):
        raise InputError(f"{paths[0]} is not a kubeconfig; pass the file that kubectl uses") from None
    raise InputError(f"no cluster is configured: there is no {listed}, and this is not a pod; pass --kubeconfig")


def _from_service_account() -> Credentials:
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    return Credentials(
        server=f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}",
        tls=_trust({"certificate-authority": SERVICE_ACCOUNT / "ca.crt"}),
        read_token=partial(_stored_token, {"tokenFile": SERVICE_ACCOUNT / "token"}),
        namespace=(SERVICE_ACCOUNT / "namespace").read_text().strip(),
        in_cluster=True,
    )


def _from_kubeconfig(paths: list[Path], context_name: str | None) -> Credentials:
    documents = {path: yaml.safe_load(path.read_bytes()) or {} for path in paths}
    current = next(filter(None, (document.get("current-context") for document in documents.values())), "")
    context = _entry(documents, "context", context_name or current)
    cluster = _entry(documents, "cluster", context["cluster"])
    user = _entry(documents, "user", context["user"]) if context.get("user") else {}
    if user.get("as"):
        raise InputError(f"{paths[0]}: numafit does not impersonate; use a context whose user has no `as`")
    tls = _trust(cluster)
    _load_certificate(tls, _pem(user, "client-certificate"), _pem(user, "client-key"))
    uses_plugin = user.get("exec") or user.get("auth-provider")
    return Credentials(
        server=cluster["server"].rstrip("/"),
        tls=tls,
        read_token=_Plugin(user, cluster, tls).token if uses_plugin else partial(_stored_token, user),
        namespace=context.get("namespace", ""),
        tls_server_name=cluster.get("tls-server-name"),
        proxy=cluster.get("proxy-url"),
    )


def _entry(documents: dict[Path, Entry], kind: str, name: str) -> Entry:
    """The first file that has the name wins, and paths are relative to that file."""
    names = []
    for path, document in documents.items():
        for item in document.get(f"{kind}s") or ():
            if item["name"] == name:
                entry: Entry = item.get(kind) or {}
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


def _load_certificate(tls: ssl.SSLContext, certificate: bytes, key: bytes) -> None:
    if certificate:
        with tempfile.NamedTemporaryFile() as chain:  # the ssl module reads keys from files only
            chain.write(certificate + b"\n" + key)
            chain.flush()
            tls.load_cert_chain(chain.name)


async def _stored_token(user: Entry) -> str:
    try:
        return str(user["tokenFile"].read_text() if user.get("tokenFile") else user.get("token") or "").strip()
    except OSError as error:
        raise NumafitError(f"cannot read the token: {error}; check the file's path and permissions") from None


@dataclass
class _Plugin:
    """An exec or auth-provider user. kubernetes_asyncio is slow to import, so nothing else uses it."""

    user: Entry
    cluster: Entry
    tls: ssl.SSLContext

    async def token(self) -> str:
        from kubernetes_asyncio.client import Configuration
        from kubernetes_asyncio.config.kube_config import KubeConfigLoader

        document = {
            "current-context": "only",
            "contexts": [{"name": "only", "context": {"cluster": "only", "user": "only"}}],
            "clusters": [{"name": "only", "cluster": {"server": self.cluster["server"]}}],
            "users": [{"name": "only", "user": {key: self.user[key] for key in self.user.keys() - set(_FILE_KEYS)}}],
        }
        loaded = Configuration()
        await KubeConfigLoader(document).load_and_set(loaded)
        if loaded.cert_file:
            self.tls.load_cert_chain(loaded.cert_file, loaded.key_file)
        header = next(iter(loaded.api_key.values()), "")
        if not header and not loaded.cert_file:
            raise NumafitError("the kubeconfig's credential plugin gave no token; check that kubectl works with it")
        return str(header).removeprefix("Bearer ")
