"""What the planner does in the API server's and the controllers' stead, for objects that were never stored."""

import pytest

from tests.formats.test_fields import leader_worker_set, obj, placed, queue
from tests.support.commands import data, deployment
from tests.support.manifests import node, plan, planner_with, pod, schedule
from tests.support.workloads import ask, pods_of, rolling, stored_pod, workload


def test_the_library_has_the_warning():
    assert planner_with(queue(dequeueStrategy="fifo")).warnings == [
        "Queue q: spec.dequeueStrategy is not honoured: a later job may pass one that does not fit"
    ]


def runtime_class(**fields):
    return obj("node.k8s.io/v1", "RuntimeClass", "vm", handler="vm", **fields)


@pytest.mark.parametrize("order", [1, -1], ids=["the class first", "the class last"])
@pytest.mark.parametrize("as_workload", [False, True], ids=["pods", "a workload"])
def test_a_runtime_class_s_overhead_counts(order, as_workload):
    pods = [pod(name, 7, runtimeClassName="vm") for name in "ab"]
    pods = [deployment("d", 2, pods[0])] if as_workload else pods
    entries = plan(node(cpu=14), *[runtime_class(overhead={"podFixed": {"cpu": 1}}), *pods][::order]).values()
    assert [(entry["node"], entry.get("warnings")) for entry in entries] == [("node", None), (None, None)]


def test_a_runtime_class_chooses_nodes_and_tolerates_their_taints():
    kata = node("z", labels={"kata": "true"}, spec={"taints": [{"key": "kata", "effect": "NoSchedule"}]})
    scheduling = {"nodeSelector": {"kata": "true"}, "tolerations": [{"key": "kata", "operator": "Exists"}]}
    assert plan(node(), kata, runtime_class(scheduling=scheduling), pod(runtimeClassName="vm"))["pod"]["node"] == "z"


def test_a_stored_pod_has_its_overhead_already():
    stored = pod(cpu=7, runtimeClassName="vm", overhead={"cpu": 1}) | {"metadata": {"name": "p", "uid": "1"}}
    assert placed(node(cpu=8), runtime_class(overhead={"podFixed": {"cpu": 2}}), stored) == ["p"]


def test_a_deleted_pod_does_not_return_with_its_class():
    planner = planner_with(node(), pod(runtimeClassName="vm"))
    planner.delete(pod())
    assert schedule(planner, runtime_class()) == {}


def test_a_leader_worker_set_s_own_pods_count_once():
    leader = pod("llm-0", labels={"leaderworkerset.sigs.k8s.io/name": "llm"}, nodeName="node")
    leader["metadata"]["labels"]["leaderworkerset.sigs.k8s.io/group-index"] = "0"
    leader["metadata"]["ownerReferences"] = [{"kind": "StatefulSet", "name": "llm", "controller": True}]
    assert placed(node(), leader_worker_set(1, 2, workerTemplate=1), leader) == ["llm-0-1"]


def limit_range(kind="Container", **item):
    return obj("v1", "LimitRange", "range", spec={"limits": [{"type": kind, **item}]})


def quota(used=None, **spec):
    return obj("v1", "ResourceQuota", "team", spec=spec, status={"used": used or {}})


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("as_workload", [False, True])
def test_a_limit_range_s_defaults_count(order, as_workload):
    pods = [deployment("p", 2, pod(cpu=None))] if as_workload else [pod(f"p-{index}", None) for index in (0, 1)]
    assert len(placed(node(cpu=8), *[limit_range(default={"cpu": 5}), *pods][::order])) == 1


REFUSED = {
    "above the maximum": (
        [limit_range(max={"cpu": 2}), pod(cpu=3)],
        "container app must have a limit of at most 2 of cpu",
    ),
    "a pod's minimum": (
        [limit_range("Pod", min={"memory": "1Gi"}), pod()],
        "a pod must request at least 1Gi of memory",
    ),
    "above the default limit": (
        [limit_range(default={"cpu": 1}), pod(containers=[{"name": "a", "resources": {"requests": {"cpu": 2}}}])],
        "requests more cpu than the limit of 1",
    ),
    "over a quota": (
        [quota(hard={"cpu": 4}), pod("a", 3), pod(cpu=2)],
        "it needs 2 of requests.cpu, and ResourceQuota team has 1 of 4 left",
    ),
    "what the files leave out counts": (
        [quota({"requests.nvidia.com/gpu": 2}, hard={"requests.nvidia.com/gpu": 2}), pod(gpus=1)],
        "has 0 of 2 left",
    ),
    "no limit is stated": (
        [quota(hard={"limits.memory": "1Gi"}), pod(cpu=None)],
        "wants limits.memory from every container",
    ),
}


@pytest.mark.parametrize(("manifests", "cause"), REFUSED.values(), ids=list(REFUSED))
def test_what_an_api_server_would_refuse_waits(manifests, cause):
    message = plan(node(**{"nvidia.com/gpu": 8}), *manifests)["pod"]["message"]
    assert message.startswith("the API server would refuse it: ")
    assert cause in message
    assert plan(node(**{"nvidia.com/gpu": 8}), *manifests[1:])["pod"]["node"]


def test_stored_pods_and_other_namespaces_are_not_judged():
    elsewhere = pod(cpu=3) | {"metadata": {"name": "other", "namespace": "other"}}
    rules = limit_range(max={"cpu": 1}), quota(hard={"pods": 0})
    assert placed(node(), *rules, stored_pod("stored", "", "", 3), elsewhere) == ["stored", "other"]


def test_a_quota_counts_the_claims_of_a_stateful_set():
    claims = [{"metadata": {"name": "data"}, "spec": {"resources": {"requests": {"storage": "4Gi"}}}}]
    assert placed(
        node(), quota(hard={"requests.storage": "10Gi"}), workload("StatefulSet", 3, volumeClaimTemplates=claims)
    ) == ["web-0", "web-1"]


@pytest.mark.parametrize(("unavailable", "state"), [(0, "sticks"), (1, "finishes")])
def test_a_full_quota_stops_a_surge_until_an_old_pod_ends(unavailable, state):
    changed = workload("Deployment", 2, 1, strategy=rolling(maxSurge=1, maxUnavailable=unavailable))
    found = ask(node("a"), quota({"pods": 2}, hard={"pods": 2}), *pods_of("Deployment", "aa", 2), changed)
    assert found["rollouts"][0]["state"] == state


def test_a_raised_quota_lets_the_pod_in_and_how_many_stops_at_it():
    planner = planner_with(node(), quota(hard={"pods": 0}), pod())
    assert not planner.schedule().complete
    assert schedule(planner, quota(hard={"pods": 1}))["pod"]["node"]
    assert data("plan", "--how-many", manifests=[node(), quota(hard={"pods": 4}), pod()])["howMany"]["copies"] == 3
