"""The chart with its webhook, on a real API server with RBAC on."""

import json

import pytest
import yaml

from numafit.model.cpuset import format_list
from tests.support.api import Api
from tests.support.chart import CHART, NAMESPACE, Release, denial
from tests.support.controlplane import ControlPlane, free_port, schemaless_crd, wait_for
from tests.support.live import PLACEMENT, STRICT, Live, exclusive_cpus, heartbeat, manifest, node, pod, topology
from tests.support.manual import code_under
from tests.support.node import NODE, ScratchNode
from tests.support.paths import MANIFESTS, ROOT
from tests.support.runtime import Runtime

NRT = "topology.node.k8s.io/v1alpha2"
REQUIRED = "required-plugins.noderesource.dev"
KOORDINATOR_RESULT = "scheduling.koordinator.sh/resource-status"


@pytest.fixture(scope="module")
def release():
    with ControlPlane() as plane:
        plane.install_crds(schemaless_crd(NRT, "NodeResourceTopology", "noderesourcetopologies"))
        plane.api.create(node(NODE))
        yield Release(plane, webhook={"enabled": True, "requirePlugin": True}, agent={"publishNrt": True})


@pytest.fixture(scope="module")
def live(release):
    live = Live(release.plane)
    scheduler = release.start_scheduler(live)
    yield live
    assert scheduler.errors() == []
    assert "forbidden" not in scheduler.process.log


def admitted(live, annotations, labels=None, namespace="default", **spec):
    wanted = pod("asked", annotations=annotations, labels=labels, **{"schedulerName": "", **spec})
    wanted["metadata"]["namespace"] = namespace
    return live.api.create(wanted, dryRun="All")


def test_an_unchanged_ack_deployment_is_placed_and_pinned_under_the_charts_accounts(release, live, tmp_path_factory):
    machine = ScratchNode(tmp_path_factory.mktemp("node"))
    runtime = Runtime(machine)
    flags = [*release.flags("agent", without=["--listen", "--cgroup-root"]), f"--listen=127.0.0.1:{free_port()}"]
    agent = live.plane.start_numafit(
        "agent", *flags, *machine.agent_flags(), "--interval=0.3", kubeconfig=release.kubeconfig("agent", NODE)
    )
    controllers = live.plane.start_controller_manager("deployment", "replicaset")
    runtime.accept()
    runtime.run("neighbour", 1)
    live.api.create(yaml.safe_load((MANIFESTS / "ack-nginx.yaml").read_text()))
    (created,) = live.wait_for(lambda: live.pods(labelSelector="app=nginx"), "the Deployment's pod")
    name, uid = created["metadata"]["name"], created["metadata"]["uid"]
    nginx = live.bound(name)
    live.event(name, "Scheduled")
    assert (nginx["spec"]["schedulerName"], nginx["spec"]["nodeName"]) == ("numafit", NODE)
    assert exclusive_cpus(nginx).bit_count() == 4

    runtime.run(name, 4, nginx["metadata"]["annotations"], container="nginx", uid=uid)
    assert machine.get("cpus", name, "nginx") == format_list(exclusive_cpus(nginx))
    assert machine.get("cpus", "neighbour") == format_list(0xFFFF & ~exclusive_cpus(nginx))
    status = {"name": "nginx", "image": "nginx", "imageID": "", "ready": True}
    live.api.patch(nginx, {"status": {"phase": "Running", "containerStatuses": [status]}}, "status")
    live.wait_for(lambda: uid in live.api.get(topology(NODE))["status"].get("pods", {}), "the report to list it")
    assert live.api.find(manifest(NRT, "NodeResourceTopology", NODE))
    assert "forbidden" not in agent.log
    for process in (agent, controllers):
        process.stop()
    runtime.close()


SENT = {
    "our policy": (STRICT, None),
    "our binding": ({"numafit.io/bind": "cell"}, None),
    "our whole cores": ({"numafit.io/smt": "full"}, None),
    "a misspelling, so that it is told": ({"numafit.io/polcy": "restricted"}, None),
    "ACK's binding": ({"cpuset-scheduler": "true"}, None),
    "ACK's policy": ({"scheduling.alibabacloud.com/numa-topology-spec": '{"numaTopologyPolicy":"Restricted"}'}, None),
    "Volcano's policy": ({"volcano.sh/numa-topology-policy": "best-effort"}, None),
    "Koordinator's class": ({}, {"koordinator.sh/qosClass": "LSR"}),
    "Koordinator's policy": (
        {"scheduling.koordinator.sh/numa-topology-spec": '{"numaTopologyPolicy":"BestEffort"}'},
        None,
    ),
    "Koordinator's cores": ({"scheduling.koordinator.sh/resource-spec": '{"requiredCPUBindPolicy":"FullPCPUs"}'}, None),
}
LEFT = {
    "no annotation": {"annotations": {}},
    "binding turned off": {"annotations": {"cpuset-scheduler": "false"}},
    "an unpinned class": {"annotations": {}, "labels": {"koordinator.sh/qosClass": "LS"}},
    "another scheduler's": {"annotations": STRICT, "schedulerName": "volcano"},
    "one that has a node": {"annotations": STRICT, "nodeName": NODE},
    "the system's": {"annotations": STRICT, "namespace": "kube-system"},
    "numafit's own": {"annotations": STRICT, "namespace": NAMESPACE},
}


@pytest.mark.parametrize(("annotations", "labels"), SENT.values(), ids=list(SENT))
def test_the_webhook_sends_every_dialect_to_numafit(live, annotations, labels):
    assert admitted(live, annotations, labels)["spec"]["schedulerName"] == "numafit"


@pytest.mark.parametrize("details", LEFT.values(), ids=list(LEFT))
def test_the_webhook_leaves_other_pods_alone(live, details):
    stored = admitted(live, **details)
    assert stored["spec"]["schedulerName"] == details.get("schedulerName", "default-scheduler")
    assert stored["metadata"].get("annotations", {}) == details["annotations"]


def test_the_webhook_makes_strict_pods_require_the_plugin(live):
    annotations = admitted(live, STRICT | {f"{REQUIRED}/pod": "[other]"}, schedulerName="numafit")["metadata"]
    assert annotations["annotations"] == STRICT | {REQUIRED: '["numafit"]', f"{REQUIRED}/pod": '["other","numafit"]'}
    assert REQUIRED not in admitted(live, {"cpuset-scheduler": "true"})["metadata"]["annotations"]


FORGERIES = {
    "our placement": {PLACEMENT: '{"version": 1}'},
    "ACK's result": {"cpuset": '{"app": {"0": {"elems": {"1": {}}}}}'},
    "ACK's result behind a repeated key": {"cpuset": '{"app": 1, "app": {"0": {"elems": {"1": {}}}}}'},
    "Koordinator's result": {KOORDINATOR_RESULT: '{"cpuset": "1-3"}'},
}


@pytest.mark.parametrize("forged", FORGERIES.values(), ids=list(FORGERIES))
def test_not_even_an_administrator_can_forge_a_placement(release, forged):
    api, meta = release.api, {"annotations": forged}
    target = pod("target", annotations={}, schedulerName="nobody")
    path = api.path_of(api.find(target) or api.create(target))
    binding = manifest("v1", "Binding", "target", meta=meta, target={"kind": "Node", "name": NODE})
    attempts = [
        denial(api.create, pod("forged", annotations=forged, nodeName=NODE)),
        denial(api.patch, path, {"metadata": meta}),
        denial(api.patch, path, {"metadata": meta}, "status"),
        denial(api.request, "POST", f"{path}/binding", binding),
        denial(api.create, binding),
    ]
    assert ["may set or change the annotation" in text for text in attempts] == [True] * 5


def test_a_placed_pod_can_be_edited_but_for_its_placement(release):
    api = release.api
    placed = api.create(pod("placed", annotations={}, schedulerName="nobody"))
    meta = {"annotations": {PLACEMENT: '{"version": 1}'}}
    binding = manifest("v1", "Binding", "placed", meta=meta, target={"kind": "Node", "name": "elsewhere"})
    release.api_as("scheduler", "control").request("POST", f"{api.path_of(placed)}/binding", binding)
    assert not denial(api.patch, placed, {"metadata": {"labels": {"a": "b"}, "annotations": {"cpuset": "0-3"}}})
    assert not denial(api.patch, placed, {"status": {"phase": "Running"}}, "status")
    assert "leave it as it is" in denial(api.patch, placed, {"metadata": {"annotations": {PLACEMENT: None}}})


def lease_of(node_name, name=None, namespace=NAMESPACE):
    lease = heartbeat(node_name)
    lease["metadata"] |= {"name": name or f"numafit-agent-{node_name}", "namespace": namespace}
    return lease


def test_an_agent_writes_only_for_its_own_node(release):
    api = release.api
    api.create_all([node("mine"), node("theirs"), topology("theirs"), lease_of("theirs")])
    agent = release.api_as("agent", "mine")
    for kind in (topology, lease_of, lambda name: manifest(NRT, "NodeResourceTopology", name)):
        assert not denial(agent.create, kind("mine"))
        assert "agent of mine may write only" in denial(agent.create, kind("third"))
    for write, *arguments in (
        (agent.replace, topology("theirs", cell_cpus=64)),
        (agent.patch, lease_of("theirs"), {"spec": {"holderIdentity": "mine"}}),
        (agent.patch, lease_of("mine"), {"spec": {"holderIdentity": "theirs"}}),
        (agent.create, lease_of("mine", name="a-schedulers-lease")),
    ):
        assert "agent of mine may write only" in denial(write, *arguments)
    assert denial(agent.delete, topology("theirs"))

    unbound = release.plane.service_account_token(NAMESPACE, "numafit-agent")
    assert "names no node" in denial(
        Api(release.plane.server, unbound, release.plane.ca_file).create, topology("third")
    )
    for each in (node("mine"), node("theirs")):
        api.delete(each)


def test_a_heartbeat_in_another_namespace_is_denied(release):
    assert "heartbeats of numafit's agents" in denial(release.api.create, lease_of(NODE, namespace="default"))


def test_the_manual_lists_the_schedulers_rights(release):
    listed = code_under("## The scheduler", ROOT / "docs" / "rights.md")
    granted = release.get("rbac.authorization.k8s.io/v1", "ClusterRole", "scheduler")["rules"]
    assert granted == next(yaml.safe_load_all(listed))


def test_an_upgrade_keeps_the_certificates_and_a_webhook_that_is_away_blocks_nothing(release, live):
    before = release.get("v1", "Secret", "tls")["data"]
    nowhere = {"webhook": {"url": f"https://127.0.0.1:{free_port()}/mutate"}}
    release.helm("upgrade", "numafit", CHART, "--reuse-values", "--set-json", json.dumps(nowhere))
    assert release.get("v1", "Secret", "tls")["data"] == before
    live.wait_for(lambda: admitted(live, STRICT)["spec"]["schedulerName"] == "default-scheduler")
    release.helm("rollback", "numafit")
    live.wait_for(lambda: admitted(live, STRICT)["spec"]["schedulerName"] == "numafit")


def test_only_who_may_evict_everywhere_can_order_a_move(release):
    api, rbac = release.api, "rbac.authorization.k8s.io/v1"
    api.create(manifest("v1", "ServiceAccount", "tenant"))
    tenant = Api(release.plane.server, release.plane.service_account_token("default", "tenant"), release.plane.ca_file)
    spec = {"pod": {"namespace": "default", "name": "p", "uid": "u"}, "moves": []}
    order = manifest("numafit.io/v1alpha1", "MoveOrder", "o", spec=spec)

    def grant(kind, name, group, resource):
        rules = [{"apiGroups": [group], "resources": [resource], "verbs": ["create"]}]
        subjects = [{"kind": "ServiceAccount", "namespace": "default", "name": "tenant"}]
        api.create(manifest(rbac, kind, name, rules=rules))
        api.create(manifest(rbac, f"{kind}Binding", name, roleRef={"kind": kind, "name": name}, subjects=subjects))

    def refusal():
        return denial(tenant.create, order, dryRun="All")

    assert "cannot create resource" in refusal()
    grant("Role", "evicts-here", "", "pods/eviction")
    grant("ClusterRole", "orders", "numafit.io", "moveorders")
    wait_for(lambda: "who may evict pods in all namespaces" in refusal(), "the policy to refuse it")
    grant("ClusterRole", "evicts", "", "pods/eviction")
    wait_for(lambda: not refusal(), "it to be allowed")
