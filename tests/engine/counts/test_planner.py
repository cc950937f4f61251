"""Faults of schedulers that work from other systems' reports, through the planner."""

from itertools import permutations

import pytest

from tests.support.foreign_reports import NODE, koordinator_nrt, nrt, numatopology, zone
from tests.support.manifests import machine, node, planner_with, pod, schedule

RUNNING = {"phase": "Running"}


def as_nrt(used, pods=(), size=7, **more):
    return nrt(*(zone(cell, cpu=(size + 1, size, size - count)) for cell, count in enumerate(used)), **more)


def with_fingerprint(used, pods=(), size=7, **more):
    return nrt(*as_nrt(used, size=size)["zones"], pods=pods, **more)


def as_numatopology(used, pods=(), size=7, **more):
    free = sum((1 << size) - (1 << count) << cell * size for cell, count in enumerate(used))
    return numatopology(free, cells=len(used), size=size, **more)


every_kind = pytest.mark.parametrize("report", [as_nrt, with_fingerprint, as_numatopology])


def bound(entries):
    return {name: entry["cells"] for name, entry in entries.items() if entry["node"]}


@every_kind
def test_a_stale_report_is_not_spent_twice(report):  # plugins#504
    planner = planner_with(node(NODE, cpu=64), report([0, 0]))
    assert bound(schedule(planner, pod("a", 4), pod("b", 4), pod("c", 4))) == {"a": [0], "b": [1]}
    assert bound(schedule(planner, report([0, 0]))) == {}
    after = schedule(planner, report([4, 4], ["a", "b"]), pod("d", 3), pod("e", 3), pod("f", 1))
    assert bound(after) == {"d": [0], "e": [1]}


@every_kind
def test_a_release_is_not_hidden_by_an_arrival(report):  # volcano#5500
    reports = [report([24], ["old", "new"], 24), report([8], ["new"], 24)]
    for order in permutations(["delete", "start", "both reported", "one reported"]):
        if order.index("both reported") > order.index("one reported"):
            continue
        old = pod("old", 16, nodeName=NODE, status=RUNNING)
        planner = planner_with(node(NODE, cpu=64), report([16], ["old"], 24), old)
        assert bound(schedule(planner, pod("new", 8), pod("last", 16))) == {"new": [0]}
        placed = False
        for event in order:
            if event == "delete":
                planner.delete(old)
            else:
                started = pod("new", 8, nodeName=NODE, status=RUNNING)
                planner.apply(started if event == "start" else reports[event == "one reported"])
            placed = placed or "last" in bound(schedule(planner))
            assert placed == ("delete" in order[: order.index(event) + 1]), order
        assert bound(schedule(planner, pod("more", 1))) == {}, order


@every_kind
def test_new_nodes_and_new_settings_are_noticed(report):  # plugins#967
    planner = planner_with(node(NODE))
    assert bound(schedule(planner, pod("strict", 4, policy="single-numa-node"))) == {}
    assert bound(schedule(planner, report([0, 0]), pod("wide", 9))) == {"strict": [0]}
    assert bound(schedule(planner, report([0, 0], policy="best-effort"))) == {"wide": [0, 1]}


@every_kind
def test_finished_pods_hold_nothing_though_still_reported(report):  # k8s#119423
    jobs = [pod(name, 7, nodeName=NODE, status={"phase": "Succeeded"}) for name in ("x", "y")]
    assert bound(schedule(planner_with(node(NODE), report([7, 7], ["x", "y"]), *jobs), pod("new", 7))) == {"new": [0]}


@every_kind
def test_a_terminating_pod_keeps_its_cpus(report):
    leaving = pod("x", 7, nodeName=NODE, status=RUNNING)
    leaving["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z"
    planner = planner_with(node(NODE, cpu=64), report([7, 0], ["x"]), leaving)
    assert bound(schedule(planner, pod("a", 7), pod("b", 7))) == {"a": [1]}


@every_kind
def test_a_pod_that_starts_is_not_taken_for_use_that_was_there_before(report):
    planner = planner_with(node(NODE, cpu=64), report([3], ["unknown"]))
    assert bound(schedule(planner, pod("a", 3))) == {"a": [0]}
    assert bound(schedule(planner, pod("a", 3, nodeName=NODE, status=RUNNING), pod("b", 3))) == {}


def test_counts_give_cells_and_no_cpu_ids():
    entry = schedule(planner_with(node(NODE), as_nrt([5, 0])), pod("a", 4))["a"]
    assert (entry["cells"], entry["containers"]["app"]["cpus"]) == ([1], "")


def test_a_strict_pod_avoids_a_zone_without_memory():  # plugins#626
    zones = zone(0, cpu=(8, 8, 8)), zone(1, cpu=(8, 7, 7), memory=["8Gi"] * 3)
    entries = schedule(planner_with(node(NODE), nrt(*zones)), pod("a", 4), pod("b", 4))
    assert bound(entries) == {"a": [1]}


def test_without_a_cpu_manager_nothing_would_enforce_a_binding():
    planner = planner_with(node(NODE), nrt(zone(0, cpu=(8, 0, 0)), zone(1, cpu=(8, 0, 0))))
    entries = schedule(planner, pod("plain", 2), pod("pinned", 2, bind="cores"))
    assert list(bound(entries)) == ["plain"]
    assert "run the numafit agent" in entries["pinned"]["message"]


def test_koordinators_report_gives_cpu_ids_beside_its_holders():
    report = koordinator_nrt([{"uid": "other", "cpuset": "1,9"}])
    assert schedule(planner_with(node(NODE), report), pod("a", 2))["a"]["containers"]["app"]["cpus"] == "2,10"


def test_a_nodetopology_wins():
    planner = planner_with(node(NODE), as_nrt([7, 7]), machine(NODE))
    assert schedule(planner, pod("a", 2, bind="cores"))["a"]["containers"]["app"]["cpus"]


def test_a_typed_pod_that_names_its_node_is_in_the_counts():
    planner = planner_with(node(NODE), as_nrt([4]), pod("there", 4, nodeName=NODE))
    assert bound(schedule(planner, pod("a", 3), pod("b", 1))) == {"a": [0]}
