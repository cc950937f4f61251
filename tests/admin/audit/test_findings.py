import json

import pytest

from numafit.model.errors import InputError
from tests.support import dra, foreign_reports
from tests.support.audit import MIB, audited, holding, measured, measurement, of_kind, rejected, running
from tests.support.commands import prose
from tests.support.manifests import container, machine, node
from tests.support.node import placed

STATIC = {"cpuManagerPolicy": "static", "reservedSystemCPUs": "0"}
PIN, PREDICT = machine(), machine(**STATIC)
GPUS = machine(devices=[0, 1], **STATIC)
LENDING = placed("1-4", terms={"lends": True})
WITH_SIDECAR = [container("app", 2), container("log", "100m")]

# The objects, and the amounts that they give for one kind of finding, by pod.
CASES = {
    "rejected-by-kubelet": {
        "for its topology": ([node(), rejected("p")], {"p": 1}),
        "for want of CPUs": ([node(), rejected("p", reason="OutOfcpu")], {"p": 1}),
        "not an evicted pod": ([node(), rejected("p", reason="Evicted")], {}),
    },
    "could-pin": {
        "with nothing installed": ([node(), running("p", 4)], {"p": 4}),
        "in the shared pool": ([PIN, running("p", containers=WITH_SIDECAR)], {"p": 2}),
        "one that another scheduler took": ([PIN, running("p", 2, bind="cores")], {"p": 2}),
        "by another system's report": (
            [foreign_reports.koordinator_nrt(policy="none"), running("p", 2, on="node-a")],
            {"p": 2},
        ),
        "not a fraction": ([PIN, running("p", "1500m")], {}),
        "not a request below its limit": ([PIN, running("p", 4, request=2)], {}),
        "not one that declines": ([PIN, running("p", 4, policy="none")], {}),
        "not under a static kubelet": ([PREDICT, running("p", 4)], {}),
        "not one that ACK pinned": (
            [
                node(),
                running("p", 2, annotations={"cpuset": json.dumps({"app": {"0": {"elems": {"2": {}, "3": {}}}}})}),
            ],
            {},
        ),
        "not one that is seen pinned": ([PIN, running("p", 2), measurement(measured("p", "2-3"))], {}),
        "not one that has ended": ([PIN, running("p", 2, status={"phase": "Succeeded"})], {}),
    },
    "spans-cells": {
        "by the report": ([holding(PREDICT, {"p": "5-8"}), running("p", 4)], {"p": 1}),
        "by the measurement": ([PIN, running("p", 4), measurement(measured("p", "6-9"))], {"p": 2}),
        "threads that roam": (
            [PIN, running("p", 4, request=3), measurement(measured("p", "0-15", ran_on={0: 2, 1: 1.5}))],
            {"p": 1.5},
        ),
        "not in one cell": ([holding(PREDICT, {"p": "4-7"}), running("p", 4)], {}),
        "not one that no cell holds": ([holding(PREDICT, {"p": "1-10"}), running("p", 10)], {}),
        "not one whose memory no cell holds": ([holding(PREDICT, {"p": "5-8"}), running("p", 4, "20Gi")], {}),
        "not a mere prediction": ([PREDICT, running("a", 6), running("b", 6), running("p", 3)], {}),
    },
    "remote-memory": {
        "and not its twin": (
            [
                holding(PREDICT, {"p": "2-3", "twin": "4-5"}),
                running("p", 2),
                running("twin", 2),
                measurement(measured("p", "2-3", {0: 20, 1: 80}), measured("twin", "4-5", {0: 99, 1: 1})),
            ],
            {"p": 80 * MIB},
        ),
        "at least the smaller part, for an unpinned pod": (
            [PIN, running("p"), measurement(measured("p", "0-15", {0: 30, 1: 70}))],
            {"p": 30 * MIB},
        ),
        "by where its threads ran": (
            [PIN, running("p"), measurement(measured("p", "0-15", {1: 100}, ran_on={0: 0.75, 1: 0.25}))],
            {"p": 75 * MIB},
        ),
        "not a small share": ([PIN, running("p"), measurement(measured("p", "1", {0: 1000, 1: 50}))], {}),
        "not of a pod that needs both cells": (
            [PIN, running("p", 1, "20Gi"), measurement(measured("p", "0-15", {0: 500, 1: 500}))],
            {},
        ),
        "not of an earlier pod of that name": (
            [PIN, running("p"), measurement(measured("p", "1", {1: 100}, uid="old"))],
            {},
        ),
    },
    "remote-device": {
        "and not its twin": (
            [
                holding(GPUS, {"p": ("2-3", ["gpu1"]), "twin": ("4-5", ["gpu0"])}),
                running("p", 2, gpus=1),
                running("twin", 2, gpus=1),
            ],
            {"p": 1},
        ),
        "of an unpinned pod whose memory is elsewhere": (
            [
                holding(GPUS, {"p": ("", ["gpu1"])}),
                running("p", 2, request=1, gpus=1),
                measurement(measured("p", "0-15", {0: 100})),
            ],
            {"p": 1},
        ),
        "of a claim": (
            [
                holding(machine(spec={"pci": dra.gpu_server()[0]}, **STATIC), {"p": "2-3"}),
                *dra.gpu_server()[1],
                dra.claim(status=dra.allocated("node", "gpu-0", "gpu-7", pods=["p"]), gpu=dra.ask(count=2)),
                running("p", 2, resourceClaims=dra.naming()),
            ],
            {"p": 1},
        ),
    },
    "throttled": {
        "and not a rare case": (
            [
                PIN,
                running("p"),
                running("rarely"),
                measurement(
                    measured("p", "0-15", throttledSeconds=4, throttledShare=0.5),
                    measured("rarely", "0-15", throttledSeconds=0.1, throttledShare=0.01),
                ),
            ],
            {"p": 0.4},
        ),
    },
    "idle-pinned": {
        "and not a busy one, nor one that was busy": (
            [
                holding(PREDICT, {"p": "1-4", "busy": "8-11", "was": "12-15"}),
                *(running(name, 4) for name in ("p", "busy", "was")),
                measurement(
                    measured("p", "1-4", used=0.5),
                    measured("busy", "8-11", used=3),
                    measured("was", "12-15", used=0, meanCpus=2),
                ),
            ],
            {"p": 3.5},
        ),
        "not one that lends them": (
            [PIN, running("p", 4, annotations=LENDING), measurement(measured("p", "1-4", used=0))],
            {},
        ),
        "not in the shared pool": ([PIN, running("p", 4), measurement(measured("p", "0-15", used=0))], {}),
        "not without a count of CPU time": (
            [holding(PREDICT, {"p": "1-4"}), running("p", 4), measurement(measured("p", "1-4"))],
            {},
        ),
    },
}
ROWS = {f"{kind}: {name}": (kind, *case) for kind, cases in CASES.items() for name, case in cases.items()}


@pytest.mark.parametrize(("kind", "manifests", "amounts"), ROWS.values(), ids=list(ROWS))
def test_findings(kind, manifests, amounts):
    found = of_kind(audited(*manifests), kind)
    assert {name: each["amount"] for name, each in found.items()} == amounts
    assert all(each["node"] and each["message"] and each["remedy"] for each in found.values())


def test_a_rejected_pod_that_was_deleted_is_known_by_its_event():
    def event(name, uid):
        about = {"kind": "Pod", "namespace": "default", "name": name, "uid": uid}
        head = {"apiVersion": "v1", "kind": "Event", "metadata": {"name": uid}}
        return head | {"reason": "SMTAlignmentError", "involvedObject": about, "source": {"host": "node"}}

    manifests = PREDICT, rejected("p"), event("p", "p-uid"), running("db-0", 3, of="db"), event("db-0", "gone")
    found = audited(*manifests)
    assert [(each["workload"], each["cost"], each["tried"]) for each in found["findings"]] == [
        ("StatefulSet/db", 3, True),
        ("Pod/p", 1, True),
    ]


def test_findings_are_grouped_by_workload_and_ranked_by_cost():
    report = holding(
        machine(cpus=32, memory="64Gi", **STATIC), {"db-0": "30-33", "db-1": "28,29,34,35", "a": "25-27,36-38"}
    )
    found = audited(report, running("a", 6), *(running(f"db-{n}", 4, of="db") for n in range(2)))
    assert [(each["name"], each["cost"]) for each in found["findings"]] == [("a", 3), ("db-0", 2), ("db-1", 2)]
    assert [(each["workload"], each["cost"]) for each in found["workloads"]] == [("StatefulSet/db", 4), ("Pod/a", 3)]
    assert (found["totals"]["spanningCpus"], found["totals"]["cost"]) == (7, 7)


def test_what_it_could_not_see_is_said_and_is_no_zero():
    counts = foreign_reports.nrt(foreign_reports.zone(0, cpu=(8, 7, 5)), name="counted")
    manifests = node("bare"), counts, running("p", 2, on="counted")
    totals = audited(*manifests)["totals"]
    assert [totals[key] for key in ("spanningCpus", "remoteMemoryBytes", "throttledCpus", "rejectedPods")] == [
        *(None, None, None, 0)
    ]
    text = prose("audit", manifests=manifests)
    assert "Memory on remote cells not seen" in text
    assert "The cells of bare: no report" in text
    assert "Which pod has which CPUs and devices on counted" in text
    assert "idle CPUs on bare, counted: the files have no measurement" in text
    unseen = audited(PIN, running("p"), measurement(measured("p", "0-15")))["unseen"]
    assert [text.split(":")[0].split(",")[0] for text in unseen] == [
        "The memory of pods on node",
        "Where the threads of 1 unpinned pod run",
    ]


@pytest.mark.parametrize(
    ("change", "message"),
    [({"seconds": 0}, "seconds"), ({"pods": [measured("p", "3-1")]}, "node: p: cpus: .* runs backwards")],
    ids=["no time", "bad CPUs"],
)
def test_a_bad_measurement_is_named(change, message):
    with pytest.raises(InputError, match=f"NodeMeasurement.*{message}"):
        audited(PIN, measurement() | change)
