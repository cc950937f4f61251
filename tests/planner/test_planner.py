import pytest
import yaml

from numafit import InputError
from tests.support.manifests import GPU, cpus_of, machine, node, plan, planner_with, pod, schedule
from tests.support.paths import MANIFESTS

ONE = "single-numa-node"


def load(name):
    return list(yaml.safe_load_all((MANIFESTS / name).read_text()))


def workload(kind, name="web", api="apps/v1", cpu=2, owner=None, **spec):
    template = pod(cpu=cpu, policy=ONE)
    metadata = {"name": name} | owned_by(owner)
    spec = {"template": {"metadata": template["metadata"], "spec": template["spec"]}, **spec}
    return {"apiVersion": api, "kind": kind, "metadata": metadata, "spec": spec}


def owned_by(owner):
    kind, _, name = (owner or "").partition("/")
    return {"ownerReferences": [{"kind": kind, "name": name, "controller": True}]} if owner else {}


def running(name, owner):
    manifest = pod(name, 2, policy=ONE, nodeName="node")
    return manifest | {"metadata": manifest["metadata"] | owned_by(owner)}


def test_volcanos_files_plan_unchanged():
    (config,) = load("volcano-scheduler.conf")
    planner = planner_with(*load("volcano-node.yaml"), *load("volcano-workloads.yaml"), config=config)
    assert planner.warnings == []
    assert planner.schedule().to_dict() == {
        "pods": [
            {"namespace": "default", "name": name, "node": "two-cells", "cells": [0]}
            | ({"workload": "Job/solver"} if container == "compute" else {})
            | {"containers": {container: {"cpus": cpus, "exclusive": True, "mems": ""}}}
            for name, container, cpus in (("solver-compute-0", "compute", "1-8"), ("decoder", "app", "9-12"))
        ]
    }


def test_acks_deployment_gets_four_cpus_of_one_cell():
    entry = plan(machine(reservedSystemCPUs="0"), *load("ack-nginx.yaml"))["nginx-0"]
    assert (entry["cells"], entry["containers"]) == ([0], {"nginx": {"cpus": "1-4", "exclusive": True, "mems": ""}})


CLAIMS = [{"metadata": {"name": "data"}, "spec": {"resources": {"requests": {"storage": "1Gi"}}}}]
TASKS = [{"replicas": 1, "template": {"spec": pod()["spec"]}}, {"name": "ps", "replicas": 2, "template": pod()}]
EXPANDED = {
    "a Deployment": ([workload("Deployment", replicas=2)], ["web-0", "web-1"]),
    "one replica by default": ([workload("ReplicaSet")], ["web-0"]),
    "none": ([workload("Deployment", replicas=0)], []),
    "a StatefulSet with its claims": ([workload("StatefulSet", volumeClaimTemplates=CLAIMS)], ["web-0"]),
    "a Job's parallelism": ([workload("Job", api="batch/v1", parallelism=3, completions=2)], ["web-0", "web-1"]),
    "a suspended Job": ([workload("Job", api="batch/v1", suspend=True)], []),
    "a Volcano Job": (
        [workload("Job", api="batch.volcano.sh/v1alpha1", tasks=TASKS)],
        ["web-default0-0", "web-ps-0", "web-ps-1"],
    ),
    "what kubectl get all prints counts once": (
        [
            running("web-5d9c-abcde", "ReplicaSet/web-5d9c"),
            workload("Deployment", replicas=2),
            workload("ReplicaSet", "web-5d9c", owner="Deployment/web", replicas=2),
        ],
        ["web-1"],
    ),
    "a StatefulSet's own pod": ([workload("StatefulSet", replicas=2), running("web-0", "StatefulSet/web")], ["web-1"]),
    "a List": ([{"apiVersion": "v1", "kind": "List", "items": [pod("a"), pod("b")]}], ["a", "b"]),
    "other kinds": ([{"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}}], []),
}


@pytest.mark.parametrize(("manifests", "names"), EXPANDED.values(), ids=list(EXPANDED))
def test_pods_of(manifests, names):
    entries = plan(machine(), *manifests)
    assert list(entries) == names
    assert all(entry["node"] for entry in entries.values())


def test_a_workload_can_ask_volcano_to_make_it_a_gang():
    manifest = workload("Deployment", cpu=5, replicas=3)
    manifest["metadata"]["annotations"] = {"scheduling.volcano.sh/group-min-member": "3"}
    assert [entry["reason"] for entry in plan(machine(), manifest).values()] == ["gang"] * 3


def test_workloads_with_one_name_lose_no_pod():
    planner = planner_with(machine(), workload("Deployment"), workload("Job", api="batch/v1"))
    assert [entry["name"] for entry in planner.schedule().to_dict()["pods"]] == ["web-0", "web-0"]


def test_objects_with_a_generated_name_lose_no_pod():
    unnamed = {"metadata": {"generateName": "run-"}}
    job = {"apiVersion": "batch/v1", "kind": "Job", "spec": {"template": {"spec": pod()["spec"]}}} | unnamed
    assert list(plan(node(), pod() | unnamed, pod() | unnamed, job)) == ["run-new1", "run-new2", "run-new3-0"]


def test_applying_again_updates():
    planner = planner_with(machine(cells=1, reservedSystemCPUs="0"))
    assert list(schedule(planner, workload("Deployment", replicas=2))) == ["web-0", "web-1"]
    assert list(schedule(planner, workload("Deployment", replicas=3))) == ["web-2"]
    assert cpus_of(schedule(planner, workload("Deployment", cpu=7, replicas=1))["web-0"]) == set(range(1, 8))
    planner.delete(workload("Deployment"))
    assert schedule(planner, pod(cpu=7, policy=ONE))["pod"]["node"] == "node"


@pytest.mark.parametrize("update", [{"nodeName": "node"}, {"status": {"phase": "Running"}}, {}])
def test_a_placed_pod_keeps_its_cpus_when_its_manifest_comes_again(update):
    planner = planner_with(machine(cells=1))
    first = schedule(planner, pod("a", 2, policy=ONE))["a"]
    later = schedule(planner, pod("a", 2, policy=ONE, **update), pod("b", 2, policy=ONE))
    assert list(later) == ["b"]
    assert cpus_of(later["b"]).isdisjoint(cpus_of(first))


def test_a_report_implies_a_node_until_a_real_one_comes():
    topology = machine(reservedSystemCPUs="0", systemReserved={"memory": "2Gi"}, devices=[0])
    topology["metadata"]["labels"] = {"zone": "a"}
    planner = planner_with(topology)
    implied = planner.cluster.ledger.entries["node"].node
    assert implied.labels == {"kubernetes.io/hostname": "node", "zone": "a"}
    assert dict(implied.allocatable).items() >= {"cpu": 15000, "memory": 30 << 30, "pods": 110, GPU: 1}.items()
    assert schedule(planner, node(cpu=2), pod(cpu=3))["pod"]["node"] is None
    planner.delete(node())
    assert "there are no nodes" in schedule(planner)["pod"]["message"]


def test_fewest_cells_then_the_tightest_then_the_name():
    fleet = machine("d", cpus=8), machine("c", cpus=8), machine("b", cpus=16), machine("a", cpus=4)
    assert plan(*fleet, pod(cpu=6, bind="cores"))["pod"]["node"] == "c"
    assert plan(*fleet[::3], pod(cpu=6, bind="cores", policy="none"))["pod"]["cells"] == [0]


def test_a_pods_preferred_terms_outrank_packing():
    term = {"weight": 1, "preference": {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["b"]}]}}
    affinity = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [term]}}
    assert plan(machine("a"), machine("b", cpus=32), pod(policy=ONE, affinity=affinity))["pod"]["node"] == "b"


def test_a_pod_follows_the_one_it_has_affinity_to_within_one_plan():
    term = {"labelSelector": {"matchLabels": {"app": "db"}}, "topologyKey": "kubernetes.io/hostname"}
    follower = pod("follower", affinity={"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}})
    assert plan(machine(), follower, pod("db", labels={"app": "db"}))["follower"]["node"] == "node"


def test_refusals_are_counted_by_rule():
    taint = {"taints": [{"key": "gpu", "effect": "NoSchedule"}]}
    fleet = [machine("a", cpus=6), machine("b", cpus=5), machine("c", cpus=2), node("d"), node("e", spec=taint)]
    assert plan(*fleet, pod(cpu=7, policy=ONE))["pod"]["message"] == (
        "0/5 nodes are available: "
        "2 node(s) needs 7 CPUs in one cell; the best cell has 6 (free in the cells of a: 6, 6); "
        "1 node(s) had untolerated taint {gpu: }; "
        "1 node(s) has no topology report; run the numafit agent there; "
        "1 Insufficient cpu (needs 7; at most 4 free)."
    )


WAITING = {
    "an unknown value": (pod(policy="single"), "none, best-effort, restricted, single-numa-node"),
    "a misspelt annotation": (pod(annotations={"numafit.io/polcy": ONE}), "did you mean numafit.io/policy?"),
    "a gate": (pod(schedulingGates=[{"name": "example.com/quota"}]), "example.com/quota"),
}


@pytest.mark.parametrize(("manifest", "cause"), WAITING.values(), ids=list(WAITING))
def test_a_pod_with_a_problem_waits_alone(manifest, cause):
    entries = plan(machine(), manifest, pod("other"))
    assert cause in entries["pod"]["message"]
    assert entries["other"]["node"] == "node"


BAD = {
    "a quantity": (pod(cpu="4x"), r"Pod pod: spec.containers\[0\].resources.limits.cpu: '4x' is not a quantity"),
    "a request above its limit": (pod(cpu=1, request=2), "2 is above the limit of 1"),
    "in a template": (workload("Deployment", cpu="lots"), "Deployment web: .*'lots'"),
    "too many replicas": (workload("Deployment", replicas=10**9), "past the limit of 200000"),
    "a field of ours": (
        machine(spec={"socket": []}),
        "NodeTopology node: spec: unknown field 'socket'; did you mean sockets",
    ),
    "a reserved CPU that is not there": (machine(reservedSystemCPUs="0,99"), "names CPUs 99, but the machine has 0-15"),
    "a kubelet key": (machine(cpuManagerPolciy="static"), "did you mean cpuManagerPolicy"),
    "a kubelet value": (machine(cpuManagerPolicy="Static"), "did you mean static"),
    "a CPU in two cells": (
        machine(spec={"cells": [{"id": 0, "cpus": "0-3"}, {"id": 1, "cpus": "3"}]}),
        "CPUs 3 are in two",
    ),
    "a kind of ours": (machine() | {"kind": "NodeTopolgy"}, "did you mean NodeTopology"),
    "no apiVersion": (workload("Deployment", api=None), "write one of the group apps"),
    "no kind": ({"metadata": {"name": "x"}}, "kind is missing"),
    "no name": (pod(None), "metadata.name is missing"),
    "no mapping": ("text", "is not a manifest"),
}


@pytest.mark.parametrize(("manifest", "message"), BAD.values(), ids=list(BAD))
def test_bad_input_names_the_object_and_changes_nothing(manifest, message):
    planner = planner_with(machine(), workload("Deployment"))
    with pytest.raises(InputError, match=message):
        planner.apply(manifest)
    assert schedule(planner)["web-0"]["node"] == "node"
