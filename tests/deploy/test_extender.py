"""The real kube-scheduler, configured as the chart says, with numafit as its extender."""

import http.client
import json
import random
import ssl

import pytest
import yaml

from tests.support.chart import Release
from tests.support.controlplane import ControlPlane, free_port
from tests.support.live import STRICT, Live, exclusive_cpus, given_twice, placement_of, pod, topology
from tests.support.paths import MANIFESTS

MARKER = "numafit.io/extender"
LEADER_IP, STANDBY_IP = "192.0.2.1", "192.0.2.2"  # only written down: an EndpointSlice takes no loopback address


@pytest.fixture(scope="module")
def release():
    with ControlPlane() as plane:
        yield Release(plane, extender={"enabled": True, "certificates": str(plane.folder / "extender-client")})


@pytest.fixture(scope="module")
def address():
    return f"127.0.0.1:{free_port()}"


@pytest.fixture(scope="module")
def kube_scheduler(release, address):
    release.secret_folder("extender-client")
    config = yaml.safe_load(release.get("v1", "ConfigMap", "extender")["data"]["kube-scheduler.yaml"])
    config["extenders"][0] |= {"urlPrefix": f"https://{address}", "httpTimeout": "60s"}
    return release.plane.start_kube_scheduler(**config)


@pytest.fixture
def live(release, address, kube_scheduler):
    live = Live(release.plane)
    live.leader = release.start_scheduler(live, f"--pod-ips={LEADER_IP}", extender=address)
    live.wait_for(live.leader.leads)
    yield live
    for replica in live.replicas:
        replica.process.terminate()  # which frees the Lease for the next test
        replica.process.wait(60)
    live.close()
    kube_scheduler.check_running()
    assert [line for replica in live.replicas for line in replica.errors()] == []
    assert not any("forbidden" in replica.process.log for replica in live.replicas)


def unnamed(name, cpus=1, **details):
    return pod(name, cpus, schedulerName="", **details)


def call(release, address, verb, body, secret="extender-client"):
    folder = release.secret_folder(secret or "tls")
    tls = ssl.create_default_context(cafile=folder / "ca.crt")
    if secret:
        tls.load_cert_chain(folder / "tls.crt", folder / "tls.key")
    connection = http.client.HTTPSConnection(address, context=tls, timeout=60)
    try:
        connection.request("POST", f"/{verb}", body if isinstance(body, bytes) else json.dumps(body))
        response = connection.getresponse()
        return response.status, response.read().decode(), response.will_close
    finally:
        connection.close()


def test_a_burst_of_500_pods_beside_numafits_own_gives_no_cpu_twice(live):
    rng = random.Random(1)
    for number in range(10):
        live.add_machine(f"m{number}", cell_cpus=64)
    pods = [unnamed(f"p{number}", rng.randint(1, 3)) for number in range(500)]
    pods += [pod(f"own{number}", 2) for number in range(50)]
    rng.shuffle(pods)
    live.create(*pods)
    live.wait_for(lambda: not live.pending(), "every pod to be bound", timeout=200)
    stored = live.pods(fieldSelector="metadata.namespace=default")
    assert sum(each["spec"]["schedulerName"] == "default-scheduler" for each in stored) == 500
    assert given_twice(stored) == []
    asked = [int(each["spec"]["containers"][0]["resources"]["limits"]["cpu"]) for each in stored]
    assert [exclusive_cpus(each).bit_count() for each in stored] == asked
    assert {len(placement_of(each)["cells"]) for each in stored} == {1}


def test_acks_pod_goes_where_it_needs_one_cell_although_kube_scheduler_likes_the_emptier_node(live):
    live.add_machine("narrow", cell_cpus=4)
    live.add_machine("wide", cell_cpus=8)
    live.create(pod("resident", 7, nodeName="wide", annotations={}))
    template = yaml.safe_load((MANIFESTS / "ack-nginx.yaml").read_text())["spec"]["template"]
    live.create({"apiVersion": "v1", "kind": "Pod", **template, "metadata": template["metadata"] | {"name": "nginx"}})
    nginx = live.bound("nginx")
    assert (nginx["spec"]["nodeName"], len(placement_of(nginx)["cells"])) == ("wide", 1)
    assert nginx["spec"]["containers"][0]["resources"]["limits"] == {"cpu": "4", "memory": "8Gi", MARKER: "0"}
    assert nginx["status"]["qosClass"] == "Guaranteed"
    assert "cpuset" in nginx["metadata"]["annotations"]


def test_a_pod_refused_on_topology_says_why_and_is_bound_when_only_a_report_changes(live):
    live.add_machine()
    live.create(unnamed("big", 9), unnamed("typo", annotations={"numafit.io/policy": "single"}))
    live.refused("big", "needs 9 CPUs in one cell; the best cell has 7")
    live.refused("typo", "single-numa-node")
    live.api.replace(topology("m", cell_cpus=16))
    assert exclusive_cpus(live.bound("big")).bit_count() == 9


def test_without_numafit_marked_pods_wait_and_all_others_are_bound(live):
    live.add_machine()
    gated = {"schedulingGates": [{"name": "example.com/later"}]}
    live.create(unnamed("marked", **gated))
    live.leader.process.terminate()
    live.leader.process.wait(60)
    live.api.patch(pod("marked"), {"spec": {"schedulingGates": None}})
    live.refused("marked", "connection refused")
    live.create(unnamed("plain", annotations={}))
    assert placement_of(live.bound("plain")) == {}


def test_only_the_leader_serves_and_the_service_follows_it(release, live):
    def endpoints():
        return [
            each["addresses"]
            for each in release.get("discovery.k8s.io/v1", "EndpointSlice", "extender")["endpoints"] or ()
        ]

    other = f"127.0.0.1:{free_port()}"
    standby = release.start_scheduler(
        live, f"--pod-ips=2001:db8::2,{STANDBY_IP}", webhook="127.0.0.1:0", extender=other
    )
    live.add_machine()
    (waiting,) = live.create(unnamed("waiting", nodeSelector={"no": "node"}))
    chosen = {"PodUID": waiting["metadata"]["uid"], "Node": "m"}
    _, text, closed = call(release, other, "bind", chosen)
    assert "not the leader" in json.loads(text)["Error"]
    assert closed
    live.wait_for(lambda: endpoints() == [[LEADER_IP]])

    live.leader.process.terminate()
    live.wait_for(lambda: endpoints() == [[STANDBY_IP]])
    assert json.loads(call(release, other, "bind", chosen)[1]) == {"Error": ""}
    assert exclusive_cpus(live.bound("waiting"))
    standby.process.terminate()
    live.wait_for(lambda: endpoints() == [])


def test_a_takeover_fences_marked_pods(release, address, live):
    live.create(unnamed("marked"), unnamed("plain", annotations={}))
    live.leader.process.stop()
    lease = release.api.path("coordination.k8s.io/v1", "Lease", "numafit", "numafit-system")
    live.api.patch(lease, {"spec": {"leaseDurationSeconds": 1}})
    live.wait_for(release.start_scheduler(live, f"--pod-ips={LEADER_IP}", extender=address).leads)
    fenced = [each for each in live.pending() if "numafit.io/fence" in each["metadata"].get("annotations", {})]
    assert [each["metadata"]["name"] for each in fenced] == ["marked"]


def test_other_callers_and_bad_requests_are_refused(release, address, live):
    live.add_machine()
    marked = live.api.create(unnamed("marked", annotations=STRICT), dryRun="All")
    offered = {"Pod": marked, "NodeNames": ["m", "unknown"]}
    live.wait_for(lambda: json.loads(call(release, address, "filter", offered)[1])["NodeNames"] == ["m"])
    with pytest.raises(OSError):
        call(release, address, "filter", offered, secret=None)
    assert call(release, address, "filter", offered, secret="tls")[0] == 403
    assert call(release, address, "filter", b"[1]")[0] == 400
    assert call(release, address, "filter", b" " * ((8 << 20) + 1))[0] == 413
    assert "nodeCacheCapable" in call(release, address, "filter", offered | {"NodeNames": None})[1]
    assert "managedResources" in call(release, address, "filter", offered | {"Pod": pod("unmarked")})[1]
    assert "Error" in json.loads(call(release, address, "filter", offered | {"Pod": {"spec": 1}})[1])
    assert call(release, release.webhook, "mutate", {"request": {"uid": "1", "object": {}}}, secret=None)[0] == 400
