"""What the planner does in the API server's and the controllers' stead, for objects that were never stored."""

import pytest

from tests.formats.test_fields import leader_worker_set, obj, placed, queue
from tests.support.commands import deployment
from tests.support.manifests import node, plan, planner_with, pod, schedule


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
