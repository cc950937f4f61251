import json
from itertools import permutations

import pytest
from hypothesis import given

from numafit.cycle.decisions import Evict
from numafit.formats.annotations.placement import ANNOTATION
from numafit.formats.kinds import read_object
from tests.support.manifests import STATIC, container, cpus_of, machine, node, plan, pod, pod_group
from tests.support.simulated import Live
from tests.support.strategies import machines, pod_lists

ONE = "single-numa-node"
PIN = machine(reservedSystemCPUs="0,8")
PREDICT = machine(reservedSystemCPUs="0,8", **STATIC)
NODE = node(cpu=14)
BOTH = pytest.mark.parametrize("topology", [PIN, PREDICT], ids=["pin", "predict"])


def strict(name, cpu, **more):
    return pod(name, cpu, policy=ONE, **more)


def free(live):
    return live.cluster.ledger.entries["node"].state.exclusive_room()


def agent_on(topology, *manifests):
    live = Live(NODE)
    live.run(live.report(topology), *manifests)
    return live


@BOTH
def test_a_frozen_report_is_not_spent_twice(topology):  # kubernetes-sigs/scheduler-plugins#504
    live = agent_on(topology)
    assert live.bound(*(strict(name, 4) for name in "abc")) == ["a", "b"]
    assert live.bound(live.report(topology, "a", "b")) == []
    assert free(live) == [3, 3]


@pytest.mark.parametrize("kubelet", [{}, STATIC], ids=["pin", "predict"])
@pytest.mark.parametrize("order", list(permutations(("ends", "arrives", "report"))), ids="-".join)
def test_a_release_is_not_hidden_by_an_arrival(order, kubelet):  # volcano-sh/volcano#5500
    topology = machine(cpus=[25], reservedSystemCPUs="0", **kubelet)
    live = Live(node(cpu=24), topology)
    live.run(strict("old", 16))
    live.run(live.report(topology, "old"))
    events = {
        "ends": lambda: live.end("old"),
        "arrives": lambda: live.apply(strict("small", 8)),
        "report": lambda: live.apply(live.report(topology, *{"small"} & live.binds.keys())),
    }
    for name in order:
        events[name]()
        live.run()
    live.run(strict("last", 16))
    live.run(live.report(topology, "small"))
    assert "last" in live.binds
    assert free(live) == [0]


def test_new_nodes_and_settings_count_at_once():  # kubernetes-sigs/scheduler-plugins#967
    live = Live(NODE)
    assert live.bound(strict("early", 4)) == []
    assert live.bound(PREDICT, after=30) == ["early"]
    assert live.bound(pod("wide", 9)) == []
    assert live.bound(machine(reservedSystemCPUs="0,8", **STATIC | {"topologyManagerPolicy": "best-effort"})) == [
        "wide"
    ]


@BOTH
def test_ended_pods_hold_nothing_and_terminating_ones_do(topology):  # kubernetes/kubernetes#119423
    live = agent_on(topology, strict("a", 7), strict("b", 7))
    live.run(live.report(topology, "a", "b"), strict("next", 7))
    live.terminate("a")
    assert live.bound() == []
    assert live.bound(live.pods["b"] | {"status": {"phase": "Succeeded"}}) == ["next"]
    live.delete("b")
    live.run(live.report(topology, "a", "b", bootId="late"))
    assert live.cluster.ledger.entries["node"].holdings.keys() == {"default/a", "default/next"}


@BOTH
def test_a_force_deleted_pod_holds_its_cpus_until_the_report_drops_it(topology):
    live = agent_on(topology, strict("a", 7), strict("b", 7))
    live.run(live.report(topology, "a", "b"))
    live.delete("a")
    assert live.bound(strict("next", 7)) == []
    assert live.bound(live.report(topology, "b")) == ["next"]


def test_the_report_replaces_a_wrong_prediction_and_is_counted():
    live = agent_on(PREDICT, strict("a", 4))
    assert free(live) == [3, 7]
    report = live.report(PREDICT, "a")
    report["status"]["pods"]["default/a"]["containers"]["app"]["cpus"] = "9-12"
    live.run(report)
    assert (free(live), live.cluster.ledger.mispredictions) == ([7, 3], 1)


def test_another_schedulers_pod_counts_before_and_after_its_report():
    live = agent_on(PREDICT, pod("other", 6, nodeName="node"))
    assert free(live) == [1, 7]
    holding = {"containers": {"app": {"cpus": "9-14", "exclusive": True}}}
    live.run(live.report(PREDICT, pods={"default/other": holding}))
    assert (free(live), live.cluster.ledger.mispredictions) == ([7, 1], 0)


def test_a_pod_waits_for_the_report_if_another_order_would_get_one_rejected():
    live = agent_on(PREDICT)
    assert live.bound(strict("a", 5), strict("b", 3), strict("c", 2), strict("d", 4), pod("plain", None)) == [
        *"abc",
        "plain",
    ]
    assert "must first confirm" in live.message("d")
    assert live.bound(live.report(PREDICT, *"abc")) == ["d"]


def test_a_terminating_pod_may_leave_before_or_after_the_admission():
    topology = machine(reservedSystemCPUs="0,8", memory=["4Gi", "16Gi"], **STATIC)
    live = agent_on(topology, strict("old", 7))
    live.run(live.report(topology, "old"))
    live.terminate("old")
    assert live.bound(pod("plain", 2)) == ["plain"]
    live.run(live.report(topology, "old", "plain"))
    assert live.bound(strict("large", 2, memory="8Gi")) == []  # cell 0 would be too small


def test_a_gang_on_one_kubelet_goes_out_as_it_is_confirmed():
    live = agent_on(PREDICT, pod_group("job", 4))
    members = (strict(name, cpu, group="job") for name, cpu in zip("abcd", (5, 3, 2, 4), strict=True))
    assert live.bound(*members) == ["a", "b", "c"]
    assert live.bound(pod("other", 2)) == []
    assert live.bound(live.report(PREDICT, *"abc")) == ["d"]


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (lambda live: live.cluster.set_agent_down("node", True), "has stopped reporting"),
        (lambda live: live.apply(live.report(PIN, agent={"halted": "another writer"})), "another writer"),
        (
            lambda live: live.apply(
                live.report(PIN, bootId="old"), NODE | {"status": NODE["status"] | {"nodeInfo": {"bootID": "new"}}}
            ),
            "since the node rebooted",
        ),
    ],
    ids=["dead", "halted", "rebooted"],
)
def test_a_node_that_cannot_pin_takes_only_plain_pods(fault, cause):
    live = agent_on(PIN)
    fault(live)
    assert live.bound(strict("pinned", 2), pod("plain", 2)) == ["plain"]
    assert cause in live.message("pinned")


def test_a_lasting_overlap_evicts_the_newcomer():
    live = agent_on(PIN, strict("new", 2))
    conflict = {"uid": "default/new", "message": "CPUs 1-2 are taken", "incumbent": "old"}
    assert live.run(live.report(PIN, conflicts=[conflict])) == []
    assert live.run(after=30) == []
    assert [(type(each), each.pod.name) for each in live.run(after=31)] == [(Evict, "new")]


def test_a_failed_binding_frees_its_room_and_is_tried_again():
    live = Live(NODE, PIN, strict("a", 7))
    (bind,) = live.cycle.step(0)
    live.cluster.forget(bind.pod.uid)
    assert free(live) == [7, 7]
    assert live.bound() + live.bound() == ["a"]


def placed(name, cpus, **fields):
    document = {"version": 1, "cells": [0], "containers": {"app": {"cpus": cpus, "exclusive": True}}} | fields
    return pod(name, 2, annotations={ANNOTATION: json.dumps(document)}, nodeName="node")


ACK = json.dumps({"app": {"0": {"elems": {"1": {}, "2": {}}}}})
KOORDINATOR = {"scheduling.koordinator.sh/resource-status": '{"cpuset": "1-2"}'}
RUNNING = {
    "our placement": (placed("old", "1-2"), {3, 4}),
    "one copied from another pod": (placed("old", "1-2", uid="other"), {1, 2}),
    "one for another node": (placed("old", "1-2", node="other"), {1, 2}),
    "ACK's result": (pod("old", 2, annotations={"cpuset": ACK}, nodeName="node"), {3, 4}),
    "Koordinator's": (pod("old", 2, annotations=KOORDINATOR, nodeName="node"), {3, 4}),
    "one that has ended": (placed("old", "1-2") | {"status": {"phase": "Failed"}}, {1, 2}),
}


@pytest.mark.parametrize(("running", "expected"), RUNNING.values(), ids=list(RUNNING))
def test_what_a_running_pod_holds(running, expected):
    assert cpus_of(plan(running, machine(cells=1, reservedSystemCPUs="0"), strict("new", 2))["new"]) == expected


def test_a_pod_that_grows_in_place_counts_at_its_new_size():
    status = {"containerStatuses": [{"name": "app", "resources": {"requests": {"cpu": "12"}}}]}
    shrinking = pod("old", containers=[container("app", 2)], nodeName="node", status=status)
    assert "at most 2 free" in plan(NODE, shrinking, pod("new", 3))["new"]["message"]


@given(machines(), pod_lists(6))
def test_a_restart_rebuilds_the_same_state_from_the_annotations(topology, pods):
    allocatable = {"nvidia.com/gpu": len(topology["spec"]["devices"])}
    live = Live(node(cpu=64, memory="64Gi", **allocatable), topology)
    live.run(*pods)
    before = live.cluster.ledger.entries["node"]
    manifests = [live.pods[name] for name in live.binds]
    for order in ([topology, *manifests], [*manifests, topology]):
        restarted = Live()
        for manifest in order:
            restarted.cluster.apply(read_object(manifest))
        assert restarted.cluster.ledger.entries["node"].state == before.state
