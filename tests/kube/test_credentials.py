"""Exec plugins and impersonation, against kube-apiserver and beside kubectl."""

import asyncio
import json
import subprocess
import time

import pytest

from numafit.kube.client import ApiError, connect, timestamp
from numafit.kube.resources import NAMESPACES
from numafit.kube.watch import Watch
from numafit.model.errors import NumafitError
from tests.support.certificates import issue
from tests.support.controlplane import install

V1 = "client.authentication.k8s.io/v1"
DEFAULT = NAMESPACES.path("default")
REVIEWS = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
REVIEW = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
SCRIPT = """#!/bin/sh
cd "$(dirname "$0")"
printf '%s' "$KUBERNETES_EXEC_INFO" | tr -d '\\n' >> runs
echo " $GREETING $*" >> runs
cat reply
"""


class Plugin:
    """A kubeconfig with its plugin in a folder beside it."""

    def __init__(self, plane, folder):
        self._plane, self._bin, self.kubeconfig = plane, folder / "bin", folder / "config"
        self._bin.mkdir()
        (self._bin / "login").write_text(SCRIPT)
        (self._bin / "login").chmod(0o755)
        (self._bin / "runs").touch()
        self.configure()
        self.answer(token=plane.token)

    def configure(self, user=(), cluster=(), **fields):
        fields = {"apiVersion": V1, "command": "bin/login", "interactiveMode": "Never"} | fields
        document = json.loads(self._plane.kubeconfig.read_text())
        document["users"][0]["user"] = {"exec": fields, **dict(user)}
        document["clusters"][0]["cluster"].update(cluster)
        self.kubeconfig.write_text(json.dumps(document))

    def answer(self, version=V1, **status):
        self.prints(json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": status}))

    def prints(self, text):
        (self._bin / "reply").write_text(text)

    def fail(self):
        (self._bin / "reply").unlink()

    @property
    def runs(self):
        return (self._bin / "runs").read_text().splitlines()


@pytest.fixture
def plugin(plane, tmp_path):
    return Plugin(plane, tmp_path)


def kubectl_user(kubeconfig, cache):
    kubectl = install("kubernetes-client=1.34") / "kubectl"
    command = [kubectl, "--kubeconfig", kubeconfig, "--cache-dir", cache, "auth", "whoami", "-o", "json"]
    return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)["status"]["userInfo"]


async def our_user(client):
    return (await client.create(REVIEWS, REVIEW))["status"]["userInfo"]


@pytest.mark.parametrize("told", [True, False])
async def test_a_plugin_is_found_and_called_as_by_kubectl(plugin, tmp_path, told):
    extensions = [{"name": "client.authentication.k8s.io/exec", "extension": {"audience": "x"}}]
    plugin.configure(
        cluster={"extensions": extensions, "tls-server-name": "127.0.0.1"},
        provideClusterInfo=told,
        args=["a b", "c"],
        env=[{"name": "GREETING", "value": "hello"}],
    )
    async with connect(plugin.kubeconfig) as client:
        assert await our_user(client) == kubectl_user(plugin.kubeconfig, tmp_path)
    ours, theirs = (json.JSONDecoder().raw_decode(run) for run in plugin.runs)
    assert ours[0] == theirs[0] and ("cluster" in ours[0]["spec"]) is told
    assert all(run.endswith(" hello a b c") for run in plugin.runs)


async def test_it_runs_once_for_all_who_find_it_expired_and_then_not_before_its_time(plane, plugin, monkeypatch):
    now = time.time()
    plugin.answer(token=plane.token, expirationTimestamp=timestamp(now + 900))
    async with connect(plugin.kubeconfig) as client:
        plugin.answer(token=plane.token)
        for later, runs in ((800, 1), (901, 2), (10**6, 2)):
            monkeypatch.setattr(time, "time", lambda later=later: now + later)
            await asyncio.gather(*(client.get(DEFAULT) for _ in range(32)))
            assert len(plugin.runs) == runs


async def test_it_runs_once_for_all_whose_token_is_refused(plane, plugin):
    plugin.answer(token="revoked")
    async with connect(plugin.kubeconfig) as client:
        plugin.answer(token=plane.token)
        await asyncio.gather(*(client.get(DEFAULT) for _ in range(32)))
    assert len(plugin.runs) == 2


async def test_it_is_not_run_for_a_user_who_has_a_token(plane, plugin):
    plugin.configure(user={"token": plane.token})
    async with connect(plugin.kubeconfig) as client:
        assert await client.get(DEFAULT)
    assert plugin.runs == []


async def test_a_watch_outlives_a_failing_plugin(plane, plugin):
    plugin.answer(token=plane.token, expirationTimestamp=timestamp(1))
    async with connect(plugin.kubeconfig) as client:
        plugin.fail()
        with pytest.raises(ApiError, match="exit status 1") as caught:
            await client.post(NAMESPACES.path(), {"metadata": {"name": "never"}})
        assert (caught.value.transient, caught.value.uncertain) == (True, False)
        watch = Watch(client, NAMESPACES, lambda _: None, lambda _: None)
        running = asyncio.create_task(watch.run())
        while len(plugin.runs) < 4 and not running.done():  # noqa: ASYNC110
            await asyncio.sleep(0.05)
        plugin.answer(token=plane.token)
        await asyncio.wait_for(watch.synced.wait(), 30)
        running.cancel()


async def test_a_new_certificate_replaces_the_old_on_every_connection(plugin, client_authority):
    def give(subject):
        issued = issue(subject, client_authority)
        plugin.answer(clientCertificateData=issued.pem, clientKeyData=issued.key_pem, expirationTimestamp=timestamp(1))

    give("CN=first,O=system:masters")
    async with connect(plugin.kubeconfig) as client:
        assert (await our_user(client))["username"] == "first"
        await client.post(NAMESPACES.path(), {"metadata": {"generateName": "a-"}})
        give("CN=second")
        assert (await our_user(client))["username"] == "second"
        with pytest.raises(ApiError, match='User "second" cannot create'):
            await client.post(NAMESPACES.path(), {"metadata": {"generateName": "a-"}})


FAULTS = {
    "it fails": (Plugin.fail, "bin/login failed with exit status 1; check that `kubectl"),
    "it is missing": (lambda p: p.configure(command="./no", installHint="Get it\nhere"), "cannot be run.*Get it here"),
    "it prints prose": (lambda p: p.prints("Please log in"), "printed no ExecCredential"),
    "another version": (lambda p: p.answer(f"{V1}beta1", token="t"), "answers in .*v1beta1"),
    "an empty answer": (Plugin.answer, "no token and no certificate"),
    "a key alone": (lambda p: p.answer(clientKeyData="k"), "only one of"),
    "a broken certificate": (lambda p: p.answer(clientKeyData="k", clientCertificateData="c"), "client certificate"),
    "two lines of token": (lambda p: p.answer(token="a\nb"), "line break"),
    "it needs a terminal": (lambda p: p.configure(interactiveMode="Always"), "needs a terminal"),
}


@pytest.mark.parametrize(("spoil", "message"), FAULTS.values(), ids=list(FAULTS))
async def test_a_plugins_fault_is_explained(plugin, spoil, message):
    spoil(plugin)
    with pytest.raises(NumafitError, match=message):
        async with connect(plugin.kubeconfig):
            pass


async def test_impersonates_as_kubectl_does(plane, tmp_path):
    extra = {"example.com/a b%": ["1", "2"]}
    user = {"token": plane.token, "as": "jo", "as-uid": "7", "as-groups": ["dev", "ops"], "as-user-extra": extra}
    kubeconfig = plane.write_kubeconfig("impersonating", user)
    async with connect(kubeconfig) as client:
        found = await our_user(client)
        assert found == kubectl_user(kubeconfig, tmp_path)
        assert (found["username"], found["uid"], found["groups"][:2], found["extra"]) == (
            "jo",
            "7",
            ["dev", "ops"],
            extra,
        )
        with pytest.raises(ApiError, match='User "jo" cannot create'):
            await client.post(NAMESPACES.path(), {"metadata": {"name": "never"}})
