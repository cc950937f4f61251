import json

import pytest
import yaml

from tests.support.commands import invoke
from tests.support.controlplane import wait_for
from tests.support.helm import rendered
from tests.support.live import STATIC, heartbeat, manifest, node, pod

AGENT = {"agent": {"version": "1", "enforcement": "nri"}}


def doctor(at, *flags):
    result = invoke("doctor", *at, *flags, "-o", "json")
    found = json.loads(result.stdout)
    findings = [("", each) for each in found["cluster"]]
    findings += [(entry["name"], each) for entry in found["nodes"] for each in entry["findings"]]
    serious = {(name, each["check"]): each for name, each in findings if each["level"] in ("problem", "warning")}
    return result.exit_code, serious


@pytest.fixture
def guarded(live):
    """The chart's bindings without their policies, which would refuse the test's own scheduler."""
    live.create(*(each for each in rendered() if each["kind"] == "ValidatingAdmissionPolicyBinding"))


def chart_pod(component, **spec):
    [workload] = [
        each for each in rendered() if "template" in each.get("spec", {}) and component in each["metadata"]["name"]
    ]
    return pod(component, annotations={}, labels=workload["spec"]["template"]["metadata"]["labels"], **spec)


def test_an_empty_cluster_is_told_what_to_install(live, at):
    live.create(node("bare"))
    status, found = doctor(at)
    assert (status, set(found)) == (1, {("", "scheduler"), ("", "reports"), ("", "admission"), ("bare", "report")})
    assert "install the chart" in found["", "scheduler"]["remedy"]


def test_it_follows_an_installation_from_health_to_failure(live, at, guarded):
    live.add_machine("a", status=AGENT)
    live.add_machine("b", kubelet=STATIC, status={"agent": {"version": "1"}})
    agent = chart_pod("agent", nodeName="a")
    live.create(heartbeat("a", 3600), heartbeat("b", 3600), agent)
    live.api.patch(agent, {"status": {"conditions": [{"type": "Ready", "status": "True"}]}}, "status")
    scheduler = live.start(elect=True)
    wait_for(lambda: doctor(at) == (0, {}), lambda: doctor(at))
    nodes = yaml.safe_load(invoke("doctor", *at, "-o", "yaml").stdout)["nodes"]
    assert [(each["mode"], each["enforcement"]) for each in nodes] == [("pin", "nri"), ("predict", None)]
    assert invoke("doctor", *at).stdout.endswith("0 problems, 0 warnings.\n")
    assert set(doctor(at, "--scheduler-name", "volcano")[1]) == {("", "scheduler")}

    scheduler.process.stop()
    for lease in (heartbeat("a"), manifest("coordination.k8s.io/v1", "Lease", "numafit")):
        live.api.patch(lease, {"spec": {"renewTime": "2020-01-01T00:00:00.000000Z"}})
    crashing = [{"name": "app", "state": {"waiting": {"reason": "CrashLoopBackOff"}}}]
    live.api.patch(agent, {"status": {"conditions": None, "containerStatuses": crashing}}, "status")
    live.create(pod("stray", nodeName="a"))
    status, found = doctor(at)
    assert (status, set(found)) == (1, {("", "scheduler"), ("", "bypassed"), ("a", "agent-pod"), ("a", "binding")})
    assert "CrashLoopBackOff" in found["a", "agent-pod"]["text"]
    assert "default/stray" in found["", "bypassed"]["text"]


@pytest.mark.parametrize("names_from", ["its Lease", "its pod, as with release 0.1"])
def test_any_one_of_a_schedulers_names_finds_it(live, at, guarded, names_from):
    live.add_machine("a", status=AGENT)
    live.create(heartbeat("a", 3600), pod("huge", 1000, schedulerName="numafit"))
    if names_from == "its Lease":
        live.start("--scheduler-name=volcano", "--scheduler-name=numafit", elect=True)
    else:
        replica = chart_pod("scheduler", nodeName="a")
        replica["spec"]["containers"][0]["args"] = ["scheduler", "--scheduler-name=volcano", "--scheduler-name=numafit"]
        live.create(replica, manifest("coordination.k8s.io/v1", "Lease", "numafit", spec=heartbeat("x", 3600)["spec"]))
        live.api.patch(replica, {"status": {"conditions": [{"type": "Ready", "status": "True"}]}}, "status")
    wait_for(lambda: doctor(at) == (0, {}), lambda: doctor(at))
    assert doctor(at, "--scheduler-name", "volcano") == (0, {})
    text = invoke("doctor", *at, "--scheduler-name", "volcano").stdout
    assert "/numafit" in text and "default/huge" in text
    assert set(doctor(at, "--scheduler-name", "other")[1]) == {("", "scheduler")}
