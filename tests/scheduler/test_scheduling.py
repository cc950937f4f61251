import json

import pytest

from numafit.host import nri
from tests.support.controlplane import schemaless_crd
from tests.support.live import (
    STATIC,
    STRICT,
    condition,
    exclusive_cpus,
    given_twice,
    heartbeat,
    manifest,
    node,
    placement_of,
    pod,
    reported,
    topology,
)

MODES = {"pin": None, "predict": STATIC}
both_modes = pytest.mark.parametrize("kubelet", MODES.values(), ids=list(MODES))
REQUIRED_PLUGINS = "required-plugins.noderesource.dev"


def test_binds_its_own_pods_with_their_placement_and_says_so(live):
    live.add_machine()
    live.create(pod("other", schedulerName="default-scheduler"), pod("gated", schedulingGates=[{"name": "a.io/b"}]))
    live.create(pod("web", 4), pod("ack", 2, annotations={"cpuset-scheduler": "true"}))
    live.create(pod("typo", annotations={"numafit.io/policy": "single"}))
    scheduler = live.start()

    web = live.bound("web")
    assert exclusive_cpus(web).bit_count() == 4
    assert (placement_of(web)["uid"], placement_of(web)["node"]) == (web["metadata"]["uid"], "m")
    assert REQUIRED_PLUGINS not in web["metadata"]["annotations"]
    assert list(json.loads(live.bound("ack")["metadata"]["annotations"]["cpuset"])) == ["app"]
    event = live.event("web", "Scheduled")
    assert (event["type"], event["note"]) == ("Normal", "Successfully assigned default/web to m")
    live.refused("typo", "single-numa-node")
    assert (condition(live.pod("other")), condition(live.pod("gated"))["reason"]) == ({}, "SchedulingGated")

    assert scheduler.metric("numafit_schedule_attempts_total", result="scheduled") == 2
    assert scheduler.metric("numafit_pod_scheduling_seconds_count") == 2
    assert scheduler.metric("numafit_pending_pods", reason="invalid") == 1
    assert scheduler.metric("numafit_cell_free_cpus", node="m") == 14 - 6
    live.api.patch(pod("gated"), {"spec": {"schedulingGates": None}})
    live.bound("gated")


@both_modes
def test_a_pod_that_fits_no_cell_waits_and_is_bound_when_room_appears(live, kubelet):  # k8s#84869
    live.add_machine(kubelet=kubelet)
    live.start()
    live.create(pod("a", 5), pod("b", 5))
    live.bound("a"), live.bound("b")
    (created,) = live.create(pod("c", 3))

    said = condition(live.refused("c", "needs 3 CPUs in one cell; the best cell has 2"))
    assert (said["status"], said["reason"]) == ("False", "Unschedulable")
    assert said["message"].startswith("0/1 nodes are available: ")
    assert live.event("c", "FailedScheduling")["note"] == said["message"]
    live.api.delete(pod("a"))
    assert live.bound("c")["metadata"]["uid"] == created["metadata"]["uid"]


@both_modes
def test_a_stale_report_is_not_spent_twice_nor_a_fresh_one_subtracted_twice(live, kubelet):  # plugins#504
    live.add_machine(kubelet=kubelet)
    live.create(pod("a", 4), pod("b", 4), pod("c", 4))
    live.start()
    running = [live.bound("a"), live.bound("b")]
    live.refused("c")
    live.api.patch(topology("m"), {"status": {"pods": reported(*running)}})
    live.create(pod("d", 3), pod("e", 3))
    assert given_twice([*running, live.bound("d"), live.bound("e")]) == []
    live.refused("c")


def test_a_new_node_and_a_new_kubelet_policy_need_no_restart(live):  # plugins#967
    live.start()
    live.create(node("m"), pod("strict", 4))
    live.refused("strict", "0/1 nodes")
    live.create(topology("m", kubelet=STATIC))
    live.bound("strict")
    live.create(pod("wide", 9, annotations={}))
    live.refused("wide")
    live.api.replace(topology("m", kubelet=STATIC | {"topologyManagerPolicy": "best-effort"}))
    assert placement_of(live.bound("wide"))["cells"] == [0, 1]


def test_reads_node_resource_topologies_whose_crd_arrives_later(live):
    live.start()
    live.create(node("m"), pod("strict", 4))
    live.refused("strict")
    api_version = "topology.node.k8s.io/v1alpha1"
    live.plane.install_crds(schemaless_crd(api_version, "NodeResourceTopology", "noderesourcetopologies"))
    zones = [
        {
            "name": f"node-{cell}",
            "type": "Node",
            "resources": [{"name": "cpu", "capacity": 8, "allocatable": 7, "available": free}],
        }
        for cell, free in enumerate((2, 7))
    ]
    policies = ["SingleNUMANodeContainerLevel"]
    live.create(manifest(api_version, "NodeResourceTopology", "m", zones=zones, topologyPolicies=policies))
    assert placement_of(live.bound("strict"))["cells"] == [1]


def test_a_node_takes_pinned_pods_only_while_its_agent_is_alive(live):
    live.add_machine(status={"agent": {"enforcement": "nri"}})
    scheduler = live.start()
    live.create(pod("strict"), pod("plain", annotations={}))
    live.create(pod("has-plugins", annotations=STRICT | {f"{REQUIRED_PLUGINS}/pod": "[other]"}))
    live.create(pod("lenient", annotations={"numafit.io/bind": "cores"}))
    live.bound("plain")
    live.refused("strict", "agent")

    live.create(heartbeat("m"))
    assert live.bound("strict")["metadata"]["annotations"][REQUIRED_PLUGINS] == f'["{nri.PLUGIN_NAME}"]'
    assert live.bound("has-plugins")["metadata"]["annotations"][f"{REQUIRED_PLUGINS}/pod"] == '["other","numafit"]'
    assert REQUIRED_PLUGINS not in live.bound("lenient")["metadata"]["annotations"]

    live.api.replace(heartbeat("m", seconds=1))
    live.wait_for(lambda: scheduler.metric("numafit_agents_down") == 1)
    live.create(pod("late"))
    live.refused("late", "agent")


def test_a_force_deleted_pod_holds_its_cpus_while_the_agent_reports_it(live):
    live.add_machine()
    live.create(pod("a", 7), pod("b", 7))
    first = live.start()
    live.api.patch(topology("m"), {"status": {"pods": reported(live.bound("a"), live.bound("b"))}})
    uid = live.pod("a")["metadata"]["uid"]
    first.process.stop()
    live.api.delete(pod("a"))
    live.create(pod("c", 7))
    live.start()
    live.refused("c")
    live.api.patch(topology("m"), {"status": {"pods": {uid: None}}})
    live.bound("c")


def test_an_unreadable_object_harms_only_itself_and_frees_nothing(live):
    for name in ("bad-report", "bad-pod", "sound"):
        live.add_machine(name)
    live.api.patch(topology("bad-report"), {"spec": {"cores": ["0-1", "1-2"]}})
    live.create(pod("huge", "1e30", nodeName="bad-pod"), pod("huge-and-waiting", "1e30"))
    live.create(pod("a", 7), pod("b", 7), pod("c", 7))
    scheduler = live.start()
    assert {live.bound(name)["spec"]["nodeName"] for name in "ab"} == {"sound"}
    live.refused("c")
    live.refused("huge-and-waiting", "too large")
    assert scheduler.metric("numafit_unreadable_objects") == 3
    live.api.delete(pod("huge"))
    assert live.bound("c")["spec"]["nodeName"] == "bad-pod"


def test_a_huge_annotation_harms_only_its_own_pod_or_node(live):
    live.add_machine()
    live.add_machine("closed")  # what "deep" holds there is unknown
    live.create(pod("deep", nodeName="closed", annotations={"numafit.io/placement": "[" * 100_000}))
    live.create(pod("wide", nodeName="m", annotations={"cpuset": '{"app": {"0": {"elems": {"99999999999": {}}}}}'}))
    live.create(pod("long", annotations={"numafit.io/policy": "x" * 200_000}), pod("sound", 4))
    live.start()
    assert len(condition(live.refused("long", "unknown value"))["message"]) < 1000
    sound = live.bound("sound")
    assert (sound["spec"]["nodeName"], exclusive_cpus(sound).bit_count()) == ("m", 4)


def test_metrics_show_a_misprediction_free_memory_and_stranded_devices(live):
    machine, gpu = topology("m", kubelet=STATIC), "example.com/gpu"
    machine["spec"]["devices"] = [{"resource": gpu, "id": f"gpu{cell}", "cells": [cell]} for cell in (0, 1)]
    live.create(node("m"), machine)
    scheduler = live.start()
    free = [scheduler.metric("numafit_cell_free_memory_bytes", cell=cell) for cell in "01"]
    assert scheduler.metric("numafit_stranded_devices") == 0
    live.create(pod("full", 7))
    full = live.bound("full")
    assert placement_of(full)["cells"] == [0]
    assert scheduler.metric("numafit_stranded_devices", resource=gpu) == 1
    assert [scheduler.metric("numafit_cell_free_memory_bytes", cell=cell) for cell in "01"] == [
        free[0] - (64 << 20),
        free[1],
    ]

    report = reported(full)
    report[full["metadata"]["uid"]]["containers"]["app"]["cpus"] = "9-15"
    live.api.patch(machine, {"status": {"pods": report}})
    live.wait_for(lambda: scheduler.metric("numafit_mispredictions_total") == 1)
    assert [scheduler.metric("numafit_cell_free_cpus", cell=cell) for cell in "01"] == [7, 0]


def test_a_late_binding_claim_is_provisioned_before_its_pod_is_bound(live):
    selected = "volume.kubernetes.io/selected-node"
    size = {"accessModes": ["ReadWriteOnce"], "storageClassName": "late"}
    claim = manifest("v1", "PersistentVolumeClaim", "data", spec=size | {"resources": {"requests": {"storage": "1Gi"}}})
    mode = {"provisioner": "csi.example.com", "volumeBindingMode": "WaitForFirstConsumer"}
    live.add_machine()
    live.create(manifest("storage.k8s.io/v1", "StorageClass", "late", **mode), claim)
    live.create(pod("db", volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]))
    live.start()

    def asked():
        return live.api.get(claim)["metadata"].get("annotations", {}).get(selected) == "m"

    live.wait_for(asked)
    live.api.patch(claim, {"metadata": {"annotations": {selected: None}}})  # the provisioner gives up once
    live.wait_for(asked)
    live.create(pod("neighbour"))
    live.bound("neighbour")
    assert "nodeName" not in live.pod("db")["spec"]

    source = {"capacity": {"storage": "1Gi"}, "csi": {"driver": "csi.example.com", "volumeHandle": "1"}}
    live.create(manifest("v1", "PersistentVolume", "pv", spec=size | source))
    done = {"pv.kubernetes.io/bind-completed": "yes"}
    live.api.patch(claim, {"metadata": {"annotations": done}, "spec": {"volumeName": "pv"}})
    live.bound("db")
