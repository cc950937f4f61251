import asyncio
import gc
import json
import shutil
import ssl
import subprocess
import sys
import time

import pytest
import uvloop

from numafit.kube import credentials, poster
from numafit.kube.client import ApiError, connect
from numafit.kube.credentials import load_credentials
from numafit.kube.resources import NAMESPACES
from numafit.model.errors import InputError

DEFAULT = NAMESPACES.path("default")
FRESH = {"metadata": {"generateName": "fresh-"}}
both_ways = pytest.mark.parametrize("verb", ["create", "post"])


@both_ways
async def test_a_refusal_is_typed(plane, verb):
    async with connect(plane.kubeconfig) as client:
        with pytest.raises(ApiError, match="already exists") as caught:
            await getattr(client, verb)(NAMESPACES.path(), {"metadata": {"name": "default"}})
        assert (caught.value.status, caught.value.reason, caught.value.uncertain) == (409, "AlreadyExists", False)
        assert await client.find(NAMESPACES.path("no/such?name")) is None


@both_ways
async def test_a_write_with_no_reply_is_uncertain_and_not_sent_again(proxy, verb):
    proxy.inject("lose-reply", "POST")
    async with connect(proxy.kubeconfig()) as client:
        with pytest.raises(ApiError) as caught:
            await getattr(client, verb)(NAMESPACES.path(), FRESH)
    assert (caught.value.uncertain, len(proxy.requests)) == (True, 1)


def test_a_connection_that_was_idle_too_long_is_freed_without_a_collection(plane, monkeypatch):
    def tls_sessions():
        return sum(type(each) is ssl.SSLObject for each in gc.get_objects())

    async def growth():
        async with connect(plane.kubeconfig) as client:
            before = tls_sessions()
            for _ in range(6):
                await client.post(NAMESPACES.path(), FRESH)
            return tls_sessions() - before

    monkeypatch.setattr(poster, "_LONGEST_IDLE", 0)
    gc.disable()
    try:
        assert uvloop.run(growth()) == 1
    finally:
        gc.enable()


async def test_waits_as_long_as_a_429_asks(proxy):
    proxy.inject("refuse", code=429)
    async with connect(proxy.kubeconfig()) as client:
        began = time.monotonic()
        assert await client.get(DEFAULT)
    assert time.monotonic() - began >= 1


async def test_a_post_waits_out_a_429_and_follows_a_rotated_token(proxy, tmp_path):
    token = tmp_path / "token"
    token.write_text("first")
    async with connect(proxy.kubeconfig({"tokenFile": str(token)})) as client:
        token.write_text("second")
        proxy.valid_tokens = {"second"}
        await client.post(NAMESPACES.path(), {"metadata": {"name": "rotated"}})
        proxy.inject("refuse", code=429)
        began = time.monotonic()
        await client.post(NAMESPACES.path(), {"metadata": {"name": "throttled"}})
        assert time.monotonic() - began >= 1
        assert await client.get(NAMESPACES.path("rotated")) and await client.get(NAMESPACES.path("throttled"))


async def test_the_reply_to_a_cancelled_post_is_not_taken_for_the_next_ones(plane):
    async with connect(plane.kubeconfig) as client:
        await client.post(NAMESPACES.path(), FRESH)  # leaves a connection to reuse
        cancelled = asyncio.create_task(client.post(NAMESPACES.path(), FRESH))
        await asyncio.sleep(0)
        cancelled.cancel()
        await asyncio.wait([cancelled])
        with pytest.raises(ApiError, match="already exists"):
            await client.post(NAMESPACES.path(), {"metadata": {"name": "default"}})


def plugin(token_file):
    reply = '{"apiVersion":"client.authentication.k8s.io/v1","kind":"ExecCredential","status":{"token":"%s"}}'
    arguments = ["-c", f"printf '{reply}' $(cat {token_file})"]
    return {"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "sh", "args": arguments}}


USERS = {"token file": lambda path: {"tokenFile": str(path)}, "exec plugin": plugin}


@pytest.mark.parametrize("user", USERS.values(), ids=list(USERS))
async def test_follows_a_rotated_token(proxy, tmp_path, user):
    token = tmp_path / "token"
    token.write_text("first\n")
    async with connect(proxy.kubeconfig(user(token))) as client:
        for valid in ("first", "second"):
            token.write_text(f"{valid}\n")
            proxy.valid_tokens = {valid}
            assert await client.get(DEFAULT)
        proxy.valid_tokens = set()
        with pytest.raises(ApiError, match="Unauthorized"):
            await client.get(DEFAULT)


async def test_uses_the_service_account_inside_a_pod(plane, tmp_path, monkeypatch):
    shutil.copy(plane.ca_file, tmp_path / "ca.crt")
    (tmp_path / "token").write_text(plane.token)
    (tmp_path / "namespace").write_text("numafit-system")
    monkeypatch.setattr(credentials, "SERVICE_ACCOUNT", tmp_path)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "absent"))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(plane.port))
    async with connect() as client:
        assert await client.get(DEFAULT)
        assert (client.credentials.namespace, client.credentials.in_cluster) == ("numafit-system", True)


def test_a_token_needs_no_kubernetes_library(plane):
    script = """if True:
        import asyncio, pathlib, sys
        from numafit.kube.client import connect
        async def main():
            async with connect(pathlib.Path(sys.argv[1])) as client:
                await client.get("/version")
        asyncio.run(main())
        assert "kubernetes_asyncio" not in sys.modules"""
    subprocess.run([sys.executable, "-c", script, plane.kubeconfig], check=True)


def kubeconfig(current="a", **user):
    return json.dumps(
        {
            "current-context": current,
            "clusters": [{"name": name, "cluster": {"server": f"https://{name}.invalid/"}} for name in "ab"],
            "contexts": [{"name": name, "context": {"cluster": name, "user": "u", "namespace": name}} for name in "ab"],
            "users": [{"name": "u", "user": user}],
        }
    )


async def test_reads_the_chosen_context_and_paths_relative_to_the_file(tmp_path):
    (tmp_path / "config").write_text(kubeconfig(tokenFile="token"))
    (tmp_path / "token").write_text("secret\n")
    found = load_credentials(tmp_path / "config", "b")
    assert (found.server, found.namespace) == ("https://b.invalid", "b")
    assert await found.headers() == (("Authorization", "Bearer secret"),)


BAD_KUBECONFIGS = {
    "unknown context": (kubeconfig("c"), "has no context 'c'; pass --context with one of: a, b"),
    "empty": ("", "has no current context"),
    "not a mapping": ("- a", "is not a kubeconfig"),
    "not YAML": ("{", "cannot load credentials"),
    "missing certificate": (kubeconfig(**{"client-certificate": "gone.crt"}), "gone.crt"),
    "groups to impersonate, but no user": (kubeconfig(**{"as-groups": ["x"]}), "but no `as`"),
    "a line break in a name": (kubeconfig(**{"as": "a\r\nb: c"}), "control character"),
    "a plugin with no version": (kubeconfig(exec={"command": "x"}), "missing required field `apiVersion`"),
    "a SOCKS proxy": (kubeconfig().replace('"server"', '"proxy-url": "socks5://127.0.0.1:1", "server"'), "SOCKS"),
}


@pytest.mark.parametrize(("text", "message"), BAD_KUBECONFIGS.values(), ids=list(BAD_KUBECONFIGS))
def test_a_bad_kubeconfig_is_explained(tmp_path, text, message):
    (tmp_path / "config").write_text(text)
    with pytest.raises(InputError, match=message):
        load_credentials(tmp_path / "config")


PROXIES = {
    "a name": ("https://a.invalid", "b.invalid", "http://proxy.invalid:3128"),
    "an exempt domain": ("https://api.a.invalid:6443", "x, .a.invalid", None),
    "an address": ("https://192.0.2.7:6443", "198.51.100.0/24", "http://proxy.invalid:3128"),
    "an exempt range": ("https://192.0.2.7:6443", "a.invalid,192.0.2.0/24", None),
    "loopback": ("https://127.0.0.1:6443", "", None),
    "localhost": ("https://localhost:6443", "", None),
}


@pytest.mark.parametrize(("server", "exempt", "expected"), PROXIES.values(), ids=list(PROXIES))
def test_chooses_the_environments_proxy_as_kubectl_does(tmp_path, monkeypatch, server, exempt, expected):
    monkeypatch.setenv("https_proxy", "proxy.invalid:3128")
    monkeypatch.setenv("no_proxy", exempt)
    (tmp_path / "config").write_text(kubeconfig().replace("https://a.invalid/", server))
    assert load_credentials(tmp_path / "config").proxy == expected
