"""The real `numafit agent` and `numafit release` against a real API server, on a scratch node."""

import json
import subprocess
import sys
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import yaml

from numafit.formats.reports.nodetopology import read_nodetopology
from numafit.model.topology import Link
from tests.support.controlplane import NODETOPOLOGY_CRD, ControlPlane, free_port, schemaless_crd, wait_for
from tests.support.manifests import pod
from tests.support.node import NODE, ScratchNode, placed, pod_manifest
from tests.support.released import CRD, checkout, released_plan, run_released
from tests.support.runtime import Refused, Runtime
from tests.support.sysfs import add_pci, build_sysfs, write_files

NAMESPACE = "numafit-system"
REPORT = f"/apis/numafit.io/v1alpha1/nodetopologies/{NODE}"
NRT = f"/apis/topology.node.k8s.io/v1alpha2/noderesourcetopologies/{NODE}"
LEASE = f"/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases/numafit-agent-{NODE}"
WRITER = ["get", "list", "watch", "create", "update"]
RULES = [  # as docs/rights.md lists them
    {"apiGroups": [""], "resources": ["pods", "nodes"], "verbs": ["list", "watch"]},
    {"apiGroups": ["numafit.io"], "resources": ["nodetopologies"], "verbs": WRITER},
    {"apiGroups": ["topology.node.k8s.io"], "resources": ["noderesourcetopologies"], "verbs": WRITER},
    {"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "verbs": ["create", "patch"]},
]


@pytest.fixture(scope="module")
def plane():
    with ControlPlane() as plane:
        plane.install_crds()
        plane.install_crds(
            schemaless_crd("topology.node.k8s.io/v1alpha2", "NodeResourceTopology", "noderesourcetopologies")
        )
        rbac = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"name": "agent"}}
        account = {"name": "agent", "namespace": NAMESPACE}
        for manifest in (
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}},
            {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": account},
            rbac | {"kind": "ClusterRole", "rules": RULES},
            rbac
            | {
                "kind": "ClusterRoleBinding",
                "roleRef": {"kind": "ClusterRole", "name": "agent"},
                "subjects": [account | {"kind": "ServiceAccount"}],
            },
        ):
            plane.api.create(manifest)
        token = plane.service_account_token(NAMESPACE, "agent")
        plane.agent_kubeconfig = plane.write_kubeconfig("agent", {"token": token})
        yield plane


class Cluster:
    def __init__(self, plane, node):
        self.plane, self.api, self.node, self.port = plane, plane.api, node, free_port()
        self.node_object = self.api.create({"apiVersion": "v1", "kind": "Node", "metadata": {"name": NODE}})
        self.runtime = Runtime(node)

    def start_agent(self, *flags, kubeconfig=None):
        self.agent = self.plane.start_numafit(
            "agent",
            *self.node.agent_flags(),
            *("--interval", "0.3", "--listen", f"127.0.0.1:{self.port}", *flags),
            kubeconfig=kubeconfig or self.plane.agent_kubeconfig,
        )

    def until(self, condition):
        return wait_for(lambda: condition() or self.agent.check_running(), lambda: self.agent.log[-3000:])

    def status(self):
        return (self.api.find(REPORT) or {}).get("status", {})

    def bind(self, name, cpu=0, annotations=None):
        manifest = pod_manifest(name, cpu, annotations)
        del manifest["metadata"]["uid"]
        return self.api.create(manifest)["metadata"]["uid"]

    def mark_running(self, name):
        self.api.patch(pod_manifest(name), {"status": pod_manifest(name)["status"]}, "status")

    def run(self, name, cpu=0, annotations=None):
        uid = self.bind(name, cpu, annotations)
        self.runtime.run(name, cpu, annotations, uid=uid)
        self.mark_running(name)
        return uid

    def probe(self, path):
        try:
            with urllib.request.urlopen(f"http://127.0.0.1:{self.port}{path}", timeout=60) as response:
                return response.read().decode()
        except urllib.error.HTTPError as error:
            return f"{error.code} {error.read().decode()}"
        except OSError:
            return ""

    def release(self, *flags):
        command = [sys.executable, "-m", "numafit", "release", "--kubeconfig", self.plane.kubeconfig]
        return subprocess.run([*command, *self.node.flags(), *flags], capture_output=True, text=True, check=False)

    def release_with_runtime(self, *flags):
        with ThreadPoolExecutor() as pool:
            result = pool.submit(self.release, "--timeout", "45", *flags)
            self.runtime.accept()
            return result.result()


@pytest.fixture
def cluster(plane, tmp_path_factory):
    cluster = Cluster(plane, ScratchNode(tmp_path_factory.mktemp("node")))
    yield cluster
    cluster.agent.stop()
    cluster.runtime.close()
    plane.api.delete_all("v1", "Pod")
    for path in (REPORT, NRT, LEASE, cluster.node_object):
        if plane.api.find(path):
            plane.api.delete(path)


def test_a_strict_reservation_is_enforced_and_planned_for_by_either_release(cluster):
    cluster.node.configure(reservedSystemCPUs="0,8")
    cluster.api.patch(cluster.node_object, {"status": {"nodeInfo": {"kubeletVersion": "v1.38.1-eks-2"}}}, "status")
    cluster.start_agent("--strict-reservation")
    cluster.runtime.accept()
    cluster.run("web", 1)
    cluster.run("db", 2, placed("2-3"))
    assert cluster.node.get("cpus", "web") == "1,4-7,9-15"
    cluster.until(cluster.status)
    published = cluster.api.get(REPORT)
    settings = read_nodetopology(published).kubelet
    assert (settings.strict_cpu_reservation, settings.static_cpus, settings.release) == (True, False, (1, 38))
    script = "from numafit.formats.nodetopology import read_nodetopology as read\n"
    assert run_released(script + "answer = read(given).kubelet.strict_cpu_reservation", published) is True


def test_pins_through_nri_across_a_restart_and_releases(cluster):
    node, runtime = cluster.node, cluster.runtime
    cluster.start_agent()
    runtime.accept()
    cluster.run("web", 1)
    pinned = cluster.run("db", 4, placed("2-5", mems="0"))
    assert runtime.held["db", "app"] == {"shares": 4096, "cpus": "2-5", "mems": "0", "quota": -1}
    assert node.get("cpus", "web") == "0-1,6-15"
    cluster.until(lambda: node.get("quota", "db", None) == "max")
    held = cluster.until(lambda: cluster.status().get("pods", {}).get(pinned))
    assert held["containers"] == {"app": {"cpus": "2-5", "exclusive": True, "mems": "0"}}
    assert cluster.status()["agent"]["enforcement"] == "nri"
    assert 'numafit_pod_remote_memory_bytes{namespace="default",pod="db"}' in cluster.probe("/metrics")

    cluster.agent.stop()
    newcomer = cluster.bind("aaa", 2, placed("5-6"))
    cluster.start_agent()
    runtime.accept(split=True)
    with pytest.raises(Refused, match="CPUs 5 are held by pod default/db"):
        runtime.run("aaa", 2, placed("5-6"), uid=newcomer)
    (conflict,) = cluster.until(lambda: cluster.status().get("conflicts"))
    assert (conflict["uid"], conflict["incumbent"]) == (newcomer, pinned)

    template = {"metadata": {"labels": {"a": "b"}}, "spec": {"schedulerName": "numafit"}}
    template["spec"]["containers"] = [{"name": "app", "image": "app"}]
    spec = {"selector": {"matchLabels": {"a": "b"}}, "template": template}
    cluster.api.create({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "shop"}, "spec": spec})
    released = cluster.release_with_runtime("-o", "json")
    assert released.returncode == 0, released.stdout + released.stderr
    assert json.loads(released.stdout) == {
        "done": [NODE],
        "waiting": {},
        "workloads": ["Deployment default/shop has schedulerName numafit"],
    }
    runtime.resize("db", 4)  # brings back whatever the runtime still holds
    after = node.snapshot()
    assert after["db", "app"] == after["db", None] == ["0-15", "0-1", "400000"]
    assert after["web", "app"] == ["0-15", "0-1", "100000"]

    assert cluster.release_with_runtime("--resume").stdout == f"{NODE}: resumed\n"
    assert runtime.held["db", "app"]["cpus"] == "2-5"

    cluster.agent.terminate()
    assert cluster.agent.wait(60) == 0
    assert node.get("cpus", "db") == "2-5"
    unanswered = cluster.release("--timeout", "0")
    assert (unanswered.returncode, "--local" in unanswered.stdout) == (1, True)
    assert cluster.release_with_runtime("--local").returncode == 0
    assert node.snapshot() == after
    assert runtime.held["db", "app"] == {"shares": 4096, "cpus": "0-15", "mems": "0-1", "quota": 400000}


def test_keeps_the_report_true_and_is_otherwise_silent(cluster):
    api, node = cluster.api, cluster.node
    cluster.runtime.close()
    cluster.start_agent("--publish-nrt")
    cluster.until(lambda: cluster.probe("/readyz") == "ok\n")
    lease, report = cluster.until(lambda: api.find(LEASE)), api.get(REPORT)
    for owned in (lease, report, cluster.until(lambda: api.find(NRT))):
        assert owned["metadata"]["ownerReferences"][0]["uid"] == cluster.node_object["metadata"]["uid"]
    assert (lease["spec"]["holderIdentity"], lease["metadata"]["labels"]) == (NODE, {"numafit.io/agent": "true"})
    assert read_nodetopology(report).agent.boot_id == "first-boot"
    assert read_nodetopology(report).agent.enforcement == "cgroup"

    uid = cluster.run("db", 2, placed("2-3"))
    cluster.until(lambda: node.get("cpus", "db") == "2-3" and uid in cluster.status().get("pods", {}))
    counted = [line for line in cluster.probe("/metrics").splitlines() if "report_writes_total " in line]
    for _ in range(3):  # each repair proves that another pass has run
        node.set("cpus", "0-15", "db")
        cluster.until(lambda: node.get("cpus", "db") == "2-3")
    assert set(counted) < set(cluster.probe("/metrics").splitlines())

    api.delete(pod_manifest("db"))
    api.delete(REPORT)
    assert cluster.until(cluster.status)["pods"][uid]["containers"]["app"]["cpus"] == "2-3"
    node.stop("db")
    cluster.until(lambda: "pods" not in cluster.status())

    api.patch(REPORT, {"metadata": {"labels": {"rack": "7"}}})
    build_sysfs(node.root, ("0-7", "8-15"), offline="15", pages={0: 8})
    cells = [("0-7", {"2Mi": 8}), ("8-14", {"2Mi": 0})]
    cluster.until(lambda: [(cell["cpus"], cell.get("hugepages")) for cell in api.get(REPORT)["spec"]["cells"]] == cells)
    assert api.get(REPORT)["metadata"]["labels"] == {"rack": "7"}


def test_outlives_the_api_server_and_its_node_and_obeys_a_local_release(cluster):
    api, node = cluster.api, cluster.node
    cluster.runtime.close()
    cluster.start_agent()
    cluster.until(lambda: api.find(LEASE))
    cluster.plane.restart_apiserver()
    api.delete(cluster.node_object)
    cluster.until(lambda: "there is no Node" in cluster.probe("/readyz"))
    uid = api.create({"apiVersion": "v1", "kind": "Node", "metadata": {"name": NODE}})["metadata"]["uid"]
    for path in (REPORT, LEASE):
        cluster.until(lambda path=path: [o["uid"] for o in api.get(path)["metadata"]["ownerReferences"]] == [uid])

    cluster.run("db", 2, placed("2-3") | {"required-plugins.noderesource.dev": '["numafit"]'})
    cluster.until(lambda: node.get("cpus", "db") == "2-3")
    assert cluster.release("--local").stdout == "this node: released\n"
    assert (node.get("cpus", "db"), node.get("quota", "db", None)) == ("0-15", "200000")
    assert "Pod default/db requires the NRI plugin" in cluster.release("--node", NODE).stdout


def test_answers_the_runtime_while_the_api_server_is_away(cluster):
    nowhere = cluster.plane.write_kubeconfig("away", {"token": "none"}, f"https://127.0.0.1:{free_port()}")
    cluster.start_agent(kubeconfig=nowhere)
    cluster.runtime.accept()
    cluster.runtime.run("db", 2, placed("2-3"))
    assert cluster.node.get("cpus", "db") == "2-3"
    assert cluster.probe("/readyz").startswith("503 waiting for the API server")
    assert cluster.probe("/healthz") == "ok\n"


def test_is_not_ready_without_its_heartbeat_and_says_why(cluster):
    cluster.start_agent("--namespace", "later")
    cluster.until(lambda: 'namespaces "later" not found' in cluster.probe("/readyz"))
    cluster.api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "later"}})
    cluster.until(lambda: cluster.probe("/readyz") == "ok\n")
    assert cluster.api.find(LEASE.replace(NAMESPACE, "later"))


def test_the_pcie_tree_hides_no_node_from_the_last_release_whichever_crd_is_installed(cluster):
    def install(crd):
        ours = yaml.safe_load(Path(crd).read_text())
        cluster.api.patch(ours, {"spec": ours["spec"]})

    def published(*, upgraded):
        if cluster.api.find(REPORT):
            cluster.api.delete(REPORT)  # the agent writes it again, through the schema that is served by then
        found = cluster.until(lambda: cluster.api.find(REPORT))
        warned = any("CRD is older than the agent" in text for text in found["status"]["agent"]["warnings"])
        return ("pcie" in found["status"], warned) == (upgraded, not upgraded) and found

    gpus, switch = ("0000:18:00.0", "0000:19:00.0"), ("pci0000:15", "0000:15:01.0", "0000:16:00.0")
    for address in gpus:
        add_pci(cluster.node.root, address, 1, "/".join(switch), gpu=True)
    write_files(cluster.node.root, {"topo.txt": "GPU0 X NV2\nGPU1 NV2 X"})
    install(f"{checkout().name}/{CRD}")
    try:
        cluster.start_agent("--nvidia-topo", cluster.node.root / "topo.txt")
        before = cluster.until(lambda: published(upgraded=False))
    finally:
        install(NODETOPOLOGY_CRD)
    after = cluster.until(lambda: published(upgraded=True))

    for document in (before, after):
        assert released_plan(document, pod("db", 2, policy="single-numa-node"))["db"]["node"] == NODE
    old, new = read_nodetopology(before), read_nodetopology(after)
    assert (old.follows_devices, new.follows_devices) == (False, True)
    assert ([pci.path for pci in new.topology.pci], new.topology.links) == ([switch] * 2, (Link("nvlink", gpus),))
