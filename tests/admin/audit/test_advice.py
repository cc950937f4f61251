"""Each change is made to the pod's manifest, and a plan then shows that it does what the audit said."""

import copy

import pytest

from tests.support import foreign_reports
from tests.support.audit import audited, holding, measured, measurement, of_kind, rejected, running
from tests.support.manifests import cpus_of, machine, node, plan

STATIC = {"cpuManagerPolicy": "static", "reservedSystemCPUs": "0"}
PIN = machine(reservedSystemCPUs="0")
THROTTLED = measurement(measured("p", "0-15", throttledSeconds=4, throttledShare=0.5))


def changed(manifest, change):
    made = copy.deepcopy(manifest)
    del made["spec"]["nodeName"], made["status"]
    made["metadata"]["annotations"] |= change.get("annotations", {})
    for container in made["spec"]["containers"]:
        for key, values in change.get("resources", {}).get(container["name"], {}).items():
            merged = container["resources"][key] | values
            container["resources"][key] = {name: value for name, value in merged.items() if value}
    return made


def exclusive(count):
    return lambda entry: entry["containers"]["app"]["exclusive"] and len(cpus_of(entry)) == count


CASES = {
    "could-pin": (PIN, {}, running("p", 4), [], "numafit and numafit.io/bind: cores", exclusive(4)),
    "spans-cells": (
        machine(**STATIC),
        {"p": "5-8"},
        running("p", 4),
        [],
        "policy: single-numa-node",
        lambda entry: len(entry["cells"]) == 1,
    ),
    "spans-cells, for a pod of two cells": (
        machine(cells=4, cpus=4),
        {"p": "3-8"},
        running("p", 6),
        [],
        "policy: restricted",
        lambda entry: len(entry["cells"]) == 2,
    ),
    "remote-memory": (
        PIN,
        {},
        running("p", 2, request=1),
        [measurement(measured("p", "0-15", {0: 50, 1: 50}))],
        "policy: single-numa-node",
        lambda entry: entry["containers"]["app"]["mems"] == str(entry["cells"][0]),
    ),
    "remote-device": (
        machine(devices=[1]),
        {"p": ("2-3", ["gpu0"])},
        running("p", 2, gpus=1),
        [],
        "policy: single-numa-node",
        lambda entry: entry["cells"] == [1],
    ),
    "throttled": (PIN, {}, running("p", "1500m", request=1), [THROTTLED], "limit of 2", exclusive(2)),
    "throttled, below one CPU": (PIN, {}, running("p", "200m"), [THROTTLED], "it no CPU limit", lambda e: e["node"]),
    "idle-pinned": (
        machine(**STATIC),
        {"p": "8-15"},
        running("p", 8),
        [measurement(measured("p", "8-15", used=1.2))],
        "limit of 3 CPUs",
        exclusive(3),
    ),
    "idle-pinned, by numafit": (
        PIN,
        {"p": "8-15"},
        running("p", 8, bind="cores"),
        [measurement(measured("p", "8-15", used=1.2))],
        "numafit.io/lend: idle",
        exclusive(8),
    ),
    "rejected-by-kubelet": (machine(**STATIC), {}, rejected("p", 4), [], "schedulerName: numafit.", exclusive(4)),
}


@pytest.mark.parametrize("name", CASES)
def test_the_change_works(name):
    topology, held, pod, more, words, mended = CASES[name]
    found = of_kind(audited(holding(topology, held), pod, *more), name.partition(",")[0])["p"]
    assert found["tried"]
    assert words in found["remedy"]
    entry = plan(topology, changed(pod, found["change"]))["p"]
    assert mended(entry)
    assert f"fits on {entry['node']}" in found["remedy"]


def remedy(kind, *manifests):
    found = next(iter(of_kind(audited(*manifests), kind).values()))
    return found["remedy"], found["tried"]


def test_another_node_is_tried_where_its_own_has_no_room():
    full = holding(machine(**STATIC), {"a": "1-5", "p": "6-9", "b": "10-15"})
    pods = running("a", 5), running("p", 4), running("b", 6)
    text, tried = remedy("spans-cells", full, *pods)
    assert not tried
    assert text.startswith("No change to the pod was found that works now (node: ")
    assert "fits on spare" in remedy("spans-cells", full, machine("spare"), *pods)[0]


def test_replicas_are_tried_together():
    report = holding(machine(cpus=[8, 4, 4]), {"db-0": "1-2,8-10", "db-1": "3-4,12-14"})
    text, _ = remedy("spans-cells", report, *(running(f"db-{n}", 5, of="db") for n in range(2)))
    assert "Tried: 1 of 2 pods then fit" in text


def test_replicas_that_are_well_are_tried_too():
    report = holding(machine(), {"db-0": "6-9", "db-1": "0-3"})
    assert "all 2 pods" in remedy("spans-cells", report, *(running(f"db-{n}", 4, of="db") for n in range(2)))[0]


def test_no_replica_is_told_to_ask_for_less_than_a_busy_one_uses():
    report = holding(machine(**STATIC), {"db-0": "1-4", "db-1": "8-11"})
    use = measurement(measured("db-0", "1-4", used=0), measured("db-1", "8-11", used=3))
    text, _ = remedy("idle-pinned", report, use, *(running(f"db-{n}", 4, of="db") for n in range(2)))
    assert "request and limit" not in text


def test_a_change_to_the_node_is_tried_where_none_to_the_pod_is_enough():
    remote = measurement(measured("p", "2-3", {1: 100}))
    text, tried = remedy("remote-memory", holding(machine(**STATIC), {"p": "2-3"}), running("p", 2), remote)
    assert (tried, text.partition(" beside")[0]) == (
        True,
        "Drain node, and run its kubelet with cpuManagerPolicy: none",
    )
    text, tried = remedy("could-pin", foreign_reports.koordinator_nrt(policy="none"), running("p", 2, on="node-a"))
    assert (tried, text.partition(".")[0]) == (True, "Have a numafit agent pin on node-a")


def test_a_stricter_kubelet_is_tried_where_this_one_would_span_cells_again():
    text, _ = remedy("spans-cells", holding(machine(cpus=[8, 4], **STATIC), {"p": "1,8-11"}), running("p", 5))
    assert text.startswith("Set topologyManagerPolicy: single-numa-node on node")
    strict = machine(cpus=[8, 4], topologyManagerPolicy="single-numa-node", **STATIC)
    assert plan(strict, changed(running("p", 5), {}))["p"]["cells"] == [0]


def test_a_rejected_pod_that_fits_nowhere_would_wait():
    strict = machine(topologyManagerPolicy="single-numa-node", **STATIC)
    assert "it then waits for room and is not rejected" in remedy("rejected-by-kubelet", strict, rejected("p", 10))[0]


def test_past_its_limit_a_change_is_named_but_not_called_tried(monkeypatch):
    monkeypatch.setattr("numafit.admin.audit.report._TRIED_PODS", 1)
    found = audited(PIN, running("small", 1), running("large", 4))["findings"]
    assert [(each["name"], each["tried"], "Not tried" in each["remedy"]) for each in found] == [
        ("large", True, False),
        ("small", False, True),
    ]


def test_without_a_report_nothing_is_called_tried():
    text, tried = remedy("could-pin", node(), running("p", 2))
    assert not tried
    assert "Run the numafit agent" in text
