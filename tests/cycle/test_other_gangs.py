"""Koordinator's gangs, and pods that Kueue admits."""

import json

import pytest

from tests.support.manifests import node, plan, planner_with, pod, pod_group, schedule
from tests.support.networks import GANG, RACK, annotated, network
from tests.support.simulated import Live

OLD = "pod-group.scheduling.sigs.k8s.io"
THREE = [node(name, cpu=4) for name in "abc"]
BOTH = ["default/x", "default/y"]


def with_object(name, count, minimum, peers=()):
    group = pod_group(name, minimum) | {"apiVersion": "scheduling.sigs.k8s.io/v1alpha1"}
    group["metadata"]["annotations"] = {f"{GANG}groups": json.dumps(peers)}
    return [group, *(pod(f"{name}{index}", 4, labels={OLD: name}) for index in range(count))]


def labelled(count, minimum):
    return [pod(f"x{i}", 4, labels={f"{OLD}/name": "x", f"{OLD}/min-available": str(minimum)}) for i in range(count)]


ACROSS = ["default/x", "other/y"]
# Each row wants how many pods get a node, and a part of the last pod's message.
CASES = {
    "all fit": (annotated("x", 3, 3), 3, ""),
    "none unless all": (annotated("x", 4, 4), 0, "needs 4 more pods placed together"),
    "the minimum is enough": (annotated("x", 4, 2), 3, "Insufficient cpu"),
    "members are missing": (annotated("x", 2, 3), 0, "needs 3 more pods and has 2 ready"),
    "a bad minimum": (annotated("x", 1, "two"), 0, "write a whole number"),
    "no minimum": ([pod(annotations={f"{GANG}name": "x"})], 0, "PodGroup x does not exist"),
    "the older labels": (labelled(4, 4), 0, "needs 4 more pods placed together"),
    "the older labels, with room": (labelled(3, 3), 3, ""),
    "an object": (with_object("x", 4, 4), 0, "needs 4 more pods placed together"),
    "an object counts before annotations": ([*annotated("x", 4, 4), with_object("x", 0, 2)[0]], 3, "Insufficient cpu"),
    "a gang group": ([*annotated("x", 1, 1, BOTH), *annotated("y", 2, 2, BOTH)], 3, ""),
    "neither gang unless both": ([*annotated("x", 2, 2, BOTH), *annotated("y", 2, 2, BOTH)], 0, "needs 4 more pods"),
    "each gets its minimum first": ([*annotated("x", 3, 1, BOTH), *annotated("y", 2, 2, BOTH)[::-1]], 3, ""),
    "a gang of the group is missing": (annotated("x", 1, 1, BOTH), 0, "default/y, which does not exist"),
    "or short of pods": ([*annotated("y", 1, 2, BOTH), *annotated("x", 1, 1, BOTH)], 0, "y needs 2 more pods"),
    "or has finished": ([*annotated("x", 1, 2, BOTH, nodeName="a"), annotated("x", 2, 2, BOTH)[1]], 1, ""),
    "or already runs": ([*annotated("y", 1, 1, BOTH, nodeName="a"), *annotated("x", 2, 2, BOTH)], 2, ""),
    "objects in a group": ([*with_object("x", 2, 2, BOTH), *with_object("y", 2, 2, BOTH)], 0, "needs 4 more pods"),
    "across namespaces": ([*annotated("x", 2, 2, ACROSS), *annotated("y", 2, 2, ACROSS, "other")], 0, "needs 4 more"),
    "a list that is not JSON": (
        [pod(annotations={f"{GANG}name": "x", f"{GANG}min-available": "1", f"{GANG}groups": "x,y"})],
        0,
        "is not JSON",
    ),
}


@pytest.mark.parametrize(("manifests", "placed", "text"), CASES.values(), ids=list(CASES))
def test_koordinators_gangs(manifests, placed, text):
    entries = list(plan(*THREE, *manifests).values())
    assert sum(bool(entry["node"]) for entry in entries) == placed
    assert text in entries[-1]["message"] if text else entries[-1]["node"]
    assert len(Live(*THREE).bound(*manifests)) == placed


def test_a_gang_group_starts_when_its_last_pod_comes():
    live, late = Live(*THREE), annotated("y", 2, 2, BOTH)
    assert not live.bound(*annotated("x", 1, 1, BOTH)) and not live.bound(late[0])
    assert sorted(live.bound(late[1])) == ["x0", "y0", "y1"]


def test_a_gang_group_preempts_for_all_or_for_none():
    low = [pod(f"on-{name}", 4, nodeName=name, priority=1) for name in "abc"]
    for size, victims in ((1, 2), (3, 0)):
        gangs = [*annotated("x", 1, 1, BOTH, priority=9), *annotated("y", size, size, BOTH, priority=9)]
        assert len(Live(*THREE, *low).victims(*gangs)) == victims


def test_an_annotated_gang_is_a_victim_as_a_whole_and_leaves_nothing_behind():
    planner = planner_with(*THREE)
    schedule(planner, *annotated("x", 3, 3, priority=1))
    assert len(schedule(planner, pod("urgent", 4, priority=9))["urgent"]["preempts"]) == 3
    assert not planner.cluster.groups


def test_a_changed_minimum_counts():
    live = Live(*THREE)
    assert not live.bound(*annotated("x", 4, 4))
    assert len(live.bound(*annotated("x", 4, 3))) == 3


def test_kueue_admits_a_pod_by_lifting_its_gates_and_choosing_its_nodes():
    marks = {
        "labels": {"kueue.x-k8s.io/queue-name": "team", "kueue.x-k8s.io/managed": "true"},
        "annotations": {"kueue.x-k8s.io/podset-required-topology": RACK, "kueue.x-k8s.io/workload": "pod-1"},
    }
    gates = [{"name": "kueue.x-k8s.io/admission"}, {"name": "kueue.x-k8s.io/topology"}]
    live = Live(*network(a=1, b=1))
    assert not live.bound(pod(schedulingGates=gates, **marks))
    assert not live.bound(pod(schedulingGates=gates[1:], **marks))
    assert live.bound(pod(nodeSelector={RACK: "b"}, **marks)) == ["pod"]
    assert (live.binds["pod"].node, live.binds["pod"].placement.warnings) == ("b0", ())


def test_a_job_that_kueue_holds_has_no_pods_until_it_is_admitted():
    job = {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": "j", "labels": {"kueue.x-k8s.io/queue-name": "q"}},
    }
    planner = planner_with(*network(a=1, b=1))
    assert not schedule(planner, job | {"spec": {"suspend": True, "template": {"spec": pod()["spec"]}}})
    admitted = {"suspend": False, "template": {"spec": pod(nodeSelector={RACK: "b"})["spec"]}}
    assert schedule(planner, job | {"spec": admitted})["j-0"]["node"] == "b0" and not planner.warnings
