"""The order of the queue, and objects that change under the cycle."""

import json
import random
import subprocess
import sys

import pytest
import yaml

from numafit.formats.annotations.placement import ANNOTATION
from tests.support import stalls
from tests.support.manifests import STATIC, machine, node, plan, planner_with, pod, pod_group, priority_class, schedule
from tests.support.simulated import Live

ONE = "single-numa-node"


@pytest.mark.parametrize(
    "change",
    [pod_group("job", 1, priorityClassName="high"), priority_class("own", 9), pod("last", 1, priority=9)],
    ids=["its group gains a class", "its class appears", "the pod changes"],
)
def test_a_queued_pod_moves_up_when(change):
    live = Live(node(cpu=2), priority_class("high", 9), pod_group("job", 1))
    last = pod("last", 1, group="job") if change["kind"] == "PodGroup" else pod("last", 1, priorityClassName="own")
    live.apply(*(pod(f"early-{n}", 1) for n in range(60)), last)
    assert [each.pod.name for each in live.cycle.step(0, limit=1)] == ["early-0"]
    assert live.bound(change) == ["last"]


def test_a_new_configuration_reorders_the_queue():
    live = Live(node(cpu=2))
    live.apply(pod("plain", 1), *(pod(f"urgent-{n}", 1, priority=1, preemptionPolicy="Never") for n in range(2)))
    live.cycle.step(0, limit=1)
    unordered = {"name": "priority", "enableJobOrder": False, "enableTaskOrder": False}
    live.cluster.set_config(Live(config={"tiers": [{"plugins": [unordered]}]}).cluster.config)
    assert live.bound() == ["plain"]


@pytest.mark.parametrize(
    ("before", "after"),
    [({"cpu": 9}, {"cpu": 1}), ({"nodeSelector": {"a": "b"}}, {}), ({"group": "missing"}, {})],
    ids=["request", "constraints", "group"],
)
def test_a_waiting_pod_is_tried_again_as_soon_as_it_changes(before, after):
    live = Live(node(cpu=2))
    assert live.bound(pod(**before)) == []
    assert live.bound(pod(**after), after=0) == ["pod"]


def test_a_running_pod_is_charged_for_what_it_asks_now():
    live = Live(node(cpu=8), pod("resized", 6, nodeName="node"))
    assert live.bound(pod("a", 4)) == []
    assert live.bound(pod("resized", 4, nodeName="node")) == ["a"]
    live.end("a")
    assert live.bound(pod("resized", 7, nodeName="node"), pod("b", 2)) == []


def deployment(replicas):
    template = {"metadata": {}, "spec": pod(cpu=6)["spec"]}
    spec = {"replicas": replicas, "template": template}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": spec}


@pytest.mark.parametrize("build", [node, machine], ids=["a Node", "the report that implies one"])
def test_the_pods_of_a_deleted_node_are_planned_again(build):
    planner = planner_with(build("a"), deployment(2))
    assert planner.schedule().complete
    planner.delete(build("a"))
    lost = planner.schedule()
    assert ([each.pod.name for each in lost.pods], lost.complete) == (["web-0", "web-1"], False)
    assert [entry["node"] for entry in schedule(planner, build("b")).values()] == ["b", "b"]


def test_only_pods_that_a_controller_replaces_come_back_from_a_deleted_node():
    def owned(name, kind):
        manifest = pod(name, nodeName="a")
        manifest["metadata"]["ownerReferences"] = [{"kind": kind, "name": name, "controller": True}]
        return manifest

    running = owned("web", "ReplicaSet"), owned("logs", "DaemonSet"), pod("bare", nodeName="a")
    planner = planner_with(node("a"), node("b"), *running)
    planner.delete(node("a"))
    assert {name: entry["node"] for name, entry in schedule(planner).items()} == {"web": "b"}
    assert planner.warnings == ["Pod default/bare is lost with its node a, since no controller brings it back"]


HELD = {"version": 1, "cells": [0], "containers": {"app": {"cpus": "0-3", "exclusive": True}}}


@pytest.mark.parametrize(
    "annotations",
    [
        {ANNOTATION: json.dumps(HELD)[:-9]},
        {ANNOTATION: json.dumps(HELD | {"warnings": ["x" * 200_000]})},
        {ANNOTATION: json.dumps(HELD | {"version": 2})},
        {"cpuset-scheduler": "true", "cpuset": '{"app": {"0": {"elems"'},
    ],
    ids=["cut short", "too long", "a later version", "ACK's"],
)
def test_a_placement_that_cannot_be_read_closes_its_node_until_the_pod_ends(annotations):
    old = pod("old", 4, nodeName="node", annotations=annotations)
    planner = planner_with(machine(), old)
    entries = schedule(planner, pod("pinned", 4, policy=ONE, priority=9), pod("plain"))
    assert all("ran a pod that numafit cannot read" in entry["message"] for entry in entries.values())
    assert sum(text.startswith("Pod default/old: ") and "node takes no pods" in text for text in planner.warnings) == 1
    assert all(entry["node"] for entry in schedule(planner, old | {"status": {"phase": "Succeeded"}}).values())


def mixed_fleet():
    return [machine("a", reservedSystemCPUs="0"), machine("b", reservedSystemCPUs="0", **STATIC)]


def test_a_refusal_does_not_depend_on_the_order_of_the_nodes():
    refused = pod("large", 9, policy=ONE)
    assert plan(*mixed_fleet(), refused) == plan(*mixed_fleet()[::-1], refused)


def test_the_same_input_gives_the_same_bytes_under_any_hash_seed(tmp_path):

    present, arriving = stalls.gang_on_unlike_nodes(6, random.Random(0))
    kinds = [
        machine(f"kind-{n}", cpus=4, memory=f"{9 + n}Gi", reservedSystemCPUs="0", **(STATIC if n % 2 else {}))
        for n in range(6)
    ]
    refused = [pod(f"large-{n}", 5 + n, policy=ONE) for n in range(3)]
    (tmp_path / "all.yaml").write_text(yaml.safe_dump_all([*present, *kinds, *arriving, *refused]))
    command = [sys.executable, "-m", "numafit", "plan", "-f", tmp_path / "all.yaml", "-o", "json"]
    runs = [subprocess.run(command, env={"PYTHONHASHSEED": str(seed)}, capture_output=True) for seed in range(3)]
    assert b'"preempts"' in runs[0].stdout
    assert b'"message"' in runs[0].stdout
    assert len({run.stdout for run in runs}) == 1
