"""Against a real API server. A stand-in for the kubelet gives the answers that no real agent would."""

import asyncio
import json
import ssl
from contextlib import suppress

import pytest
import yaml
from aiohttp import web

from numafit.admin.audit.gather import gather
from numafit.formats.config import default_config
from numafit.model.errors import NumafitError
from numafit.service.server import serve
from tests.support.audit import measured, measurement, of_kind
from tests.support.certificates import issue
from tests.support.chart import CHART
from tests.support.commands import data, invoke
from tests.support.controlplane import wait_for
from tests.support.live import heartbeat, manifest, node, pod

AGENT = {"app.kubernetes.io/name": "numafit", "app.kubernetes.io/component": "agent"}
RBAC = "rbac.authorization.k8s.io/v1"


def run_on(live, made, name, **status):
    made["spec"] |= {"nodeName": name, "schedulerName": "default-scheduler"}
    [stored] = live.create(made)
    return live.api.patch(stored, {"status": {"phase": "Running", **status}}, "status")


def test_with_nothing_installed_and_from_a_snapshot(live, at, tmp_path):
    live.create(node("m"))
    run_on(live, pod("db", 4, annotations={}), "m")
    run_on(live, pod("failed", 9, annotations={}), "m", phase="Failed", reason="TopologyAffinityError")
    about = {"kind": "Pod", "namespace": "default", "name": "deleted", "uid": "x"}
    live.create(manifest("v1", "Event", "e", reason="SMTAlignmentError", involvedObject=about, source={"host": "m"}))
    found = data("audit", *at)
    assert [(each["kind"], each["name"], each["node"]) for each in found["findings"]] == [
        ("rejected-by-kubelet", "failed", "m"),
        ("rejected-by-kubelet", "deleted", "m"),
        ("could-pin", "db", "m"),
    ]
    assert "no numafit agent runs there" in found["unseen"][-1]
    (snapshot := tmp_path / "snapshot.yaml").write_text(invoke("snapshot", *at).stdout)
    assert data("audit", "-f", snapshot)["findings"] == found["findings"][::2]


def reply(body, status="200 OK", length=None):
    return f"HTTP/1.0 {status}\r\nContent-Length: {length or len(body)}\r\n\r\n{body}".encode()


REMOTE = json.dumps(measurement(measured("db", "1-2", {1: 100}), node="another"))
ANSWERS = {  # by node: the channel, what comes on it, and what the audit then says
    "good": (0, reply(REMOTE), None),
    "old": (1, b"error forwarding port 9723: connect: connection refused", "nothing listens on its port 9723"),
    "busy": (0, reply("too many", "429 Too Many Requests"), "(too many)"),
    "cut": (0, reply(REMOTE[:50], length=500), "no whole reply"),
    "odd": (0, reply('{"seconds": -1}'), "cannot be read"),
}


@pytest.fixture
async def agents(live, tmp_path):
    async def forward(request):
        if request.headers["Accept"] != "*/*":
            raise web.HTTPNotAcceptable  # as the kubelet does
        socket = web.WebSocketResponse(protocols=["v4.channel.k8s.io"])
        await socket.prepare(request)
        for channel in (0, 1):
            await socket.send_bytes(bytes([channel]) + int(request.query["port"]).to_bytes(2, "little"))
        assert (await socket.receive_bytes()).startswith(b"\0GET /audit?seconds=")
        channel, answer, _ = ANSWERS[request.match_info["pod"]]
        for part in (answer[:40], answer[40:]):
            await socket.send_bytes(bytes([channel]) + part)
        await socket.close()
        return socket

    issued, tls = issue("CN=kubelet"), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    (tmp_path / "kubelet.pem").write_text(issued.pem + issued.key_pem)
    tls.load_cert_chain(tmp_path / "kubelet.pem")
    async with serve([web.get("/portForward/default/{pod}", forward)], [("127.0.0.1", 0)], "", tls) as (host, port):
        address = {"addresses": [{"type": "InternalIP", "address": host}]}
        for name in ANSWERS:
            live.add_machine(name)
            live.api.patch(
                node(name), {"status": address | {"daemonEndpoints": {"kubeletEndpoint": {"Port": port}}}}, "status"
            )
            run_on(live, pod(name, "100m", annotations={}, labels=AGENT), name)
        run_on(live, pod("db", 2, annotations={}), "good")
        yield


async def test_one_agent_s_fault_hides_no_other_s_measurement(live, plane, at, agents):
    assert not (await gather(plane.kubeconfig, None, default_config(), 1)).measurements  # no Lease vouches for them
    live.create(heartbeat("good"))
    found = await asyncio.to_thread(data, "audit", *at)
    assert of_kind(found, "remote-memory")["db"]["node"] == "good"
    for name, (_, _, words) in list(ANSWERS.items())[1:]:
        assert any(f" on {name}: " in text and words in text for text in found["unseen"]), found["unseen"]


async def test_measurements_need_the_right_that_the_chart_s_role_has(live, plane, agents):
    def grant(kind, rules):
        subjects = [{"kind": "ServiceAccount", "namespace": "default", "name": "auditor"}]
        binding = manifest(RBAC, f"{kind}Binding", "auditor", roleRef={"kind": kind, "name": "auditor"})
        for made in (manifest(RBAC, kind, "auditor", rules=rules), binding | {"subjects": subjects}):
            plane.api.create(made)

    def unseen(words):
        with suppress(NumafitError):  # a role takes a moment to have effect
            return any(words in text for text in data("audit", *as_auditor)["unseen"])

    live.create(heartbeat("good"), manifest("v1", "ServiceAccount", "auditor"))
    as_auditor = (
        "--kubeconfig",
        plane.write_kubeconfig("auditor", {"token": plane.service_account_token("default", "auditor")}),
    )
    grant("ClusterRole", [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["list"]}])
    await asyncio.to_thread(wait_for, lambda: unseen("you need the Role numafit-audit in default"), "a refusal")
    grant("Role", yaml.safe_load((CHART / "templates/audit-rbac.yaml").read_text().split("rules:")[1].split("{{")[0]))
    await asyncio.to_thread(wait_for, lambda: unseen("nothing listens"), "the agents' answers")
