import copy
import json

import pytest
from hypothesis import given, settings

from numafit.cycle.explain.waiting import Waiting
from numafit.model.errors import InputError
from numafit.planner.explain import explain_planned
from numafit.render.explanation import explanation_as_data
from tests.support import strategies
from tests.support.commands import data, deployment, invoke, prose
from tests.support.manifests import GPU, STATIC, container, machine, node, plan, planner_with, pod, pod_group, schedule

ONE_CELL = "single-numa-node"
TAINTED = {"taints": [{"key": "dedicated", "effect": "NoSchedule"}]}


def strict(name="p", cpu=1, memory="64Mi", **more):
    return pod(name, cpu, memory, policy=ONE_CELL, **more)


def explain(*manifests, name="p"):
    return data("explain", name, manifests=manifests)


def remedies(*manifests, name="p"):
    return [each["text"] for each in explain(*manifests, name=name)["remedies"]]


def running(name, cpus, *, on="node", count=4, **metadata):
    manifest = strict(name, count, nodeName=on, status={"phase": "Running"})
    placement = {"version": 1, "mode": "pin", "containers": {"app": {"cpus": cpus, "exclusive": True}}}
    manifest["metadata"]["annotations"]["numafit.io/placement"] = json.dumps(placement)
    manifest["metadata"] |= metadata
    return manifest


def test_nodes_are_grouped_by_rule_with_the_nearest_miss_first():
    small = [machine(name, cpus=cpus) for name, cpus in (("a", [5, 6]), ("b", [7, 4]), ("c", [6, 6]))]
    found = explain(*small, machine("tainted"), node("tainted", spec=TAINTED), node("bare"), strict(cpu=8))
    assert [(group["reason"], group["nodes"]) for group in found["refusals"]] == [
        ("taint", ["tainted"]),  # the only one whose cells could hold it
        ("cell-resource", ["b", "a", "c"]),
        ("no-topology", ["bare"]),
    ]
    assert found["nearestMiss"] == "b"
    assert [cell["resources"]["cpu"]["free"] for cell in found["refusals"][1]["nearest"]["cells"]] == [7, 4]


def fleet(count, prefix, **details):
    return [node(f"{prefix}{i}", **details) for i in range(count)]


def busy(name, cpus=16):
    return pod(f"on-{name}", cpus, nodeName=name)


LEADS = {
    "a taint, where the others are too small": (
        [*fleet(3, "s", cpu=2), node("big", spec=TAINTED), pod("p", 8)],
        "1 node(s) had untolerated taint",
    ),
    "a full node, where the others are tainted": (
        [*fleet(3, "t", spec=TAINTED), node(), busy("node"), pod("p", 8)],
        "1 Insuff",
    ),
    "a full node, where the others are not chosen": (
        [*fleet(3, "o"), node(labels={"a": "b"}), busy("node"), pod("p", 8, nodeSelector={"a": "b"})],
        "1 Insufficient cpu",
    ),
    "a full node, where the others' cells are too small": (
        [*(machine(name) for name in "abc"), machine(cells=1, cpus=16), busy("node", 12), strict(cpu=10)],
        "1 Insufficient cpu",
    ),
    "the larger group, where none could hold it": (
        [*fleet(2, "s", cpu=2), node("big", cpu=2, spec=TAINTED), pod("p", 8)],
        "2 Insufficient cpu",
    ),
}


@pytest.mark.parametrize(("manifests", "lead"), LEADS.values(), ids=list(LEADS))
def test_the_message_leads_with_the_nodes_that_could_hold_the_pod(manifests, lead):
    entry, found = plan(*manifests)["p"], explain(*manifests)
    assert entry["message"].partition("available: ")[2].startswith(lead)
    assert max(found["refusals"], key=lambda each: len(each["nodes"]))["reason"] == entry["reason"]


SIDECAR = {"containers": [container("app", 9), container("proxy", 1)]}
REMEDIES = {
    "fewer CPUs or a looser policy": (
        [machine(), strict(cpu=10)],
        ["Ask for 8 CPUs, not 10", "Set its policy to restricted"],
    ),
    "less memory": ([machine(cells=1), strict(memory="20Gi")], ["Ask for 16Gi of memory, not 20Gi"]),
    "less of both": (
        [machine(cpus=[8, 1], memory=["16Gi", 0]), strict(cpu=12, memory="20Gi")],
        ["Ask for 8 CPUs, not 12, and 16Gi of memory, not 20Gi"],
    ),
    "fewer devices": ([machine(devices=[0, 0]), strict(gpus=3)], [f"Ask for 2 {GPU}, not 3"]),
    "only the large container shrinks": (
        [machine(cells=1, cpus=9), strict(**SIDECAR)],
        ["Ask for 8 CPUs, not 10 (in app)"],
    ),
    "whole cores": (
        [machine(cells=1, cpus=24, threads=4, reservedSystemCPUs="0"), strict(cpu=23, smt="full")],
        ["Ask for 20 CPUs, not 23", "Drop its SMT choice (full)"],
    ),
    "a fraction stays one": ([node(cpu="2350m"), pod("p", "3500m")], ["Ask for 2300m CPUs, not 3500m"]),
    "a policy does not move a strict kubelet": (
        [machine(reservedSystemCPUs="0", **STATIC), strict(cpu=10)],
        ["Ask for 8 CPUs, not 10"],
    ),
    "a taint": ([node(spec=TAINTED), pod("p")], ["Tolerate the node's taints"]),
    "no report": ([node(), strict()], ["Remove its policy and its binding"]),
    "two obstacles at once": ([node(spec=TAINTED), pod("p", nodeSelector={"disk": "ssd"})], []),
}


@pytest.mark.parametrize(("manifests", "expected"), REMEDIES.values(), ids=list(REMEDIES))
def test_remedies(manifests, expected):
    assert remedies(*manifests) == expected


def test_a_pod_that_would_return_to_its_cell_is_not_the_one_to_move():
    others = [running("a", "0-1", count=2), running("b", "2-3", count=2), running("c", "8-10", count=3)]
    found = explain(machine(), *(replica(each, "1") for each in others[:2]), others[2], strict(cpu=8))
    assert found["remedies"][-1]["moves"] == [
        {"pod": f"default/{name}", "node": "node", "to": "node", "fromCells": [0], "toCells": [1], "how": "evict"}
        for name in "ba"
    ]
    assert (found["remedies"][-1]["node"], found["remedies"][-1]["cells"]) == ("node", [0])


def replica(manifest, version):
    owner = {"kind": "ReplicaSet", "name": f"web-{version}", "controller": True}
    manifest["metadata"] |= {"ownerReferences": [owner], "labels": {"pod-template-hash": version}}
    return manifest


@pytest.mark.parametrize(("version", "recognised"), [("new", True), ("old", False)], ids=["an update", "a scale-up"])
def test_a_surge_pod_without_a_free_cell(version, recognised):
    old = [replica(running(f"web-{n}", cpus, count=5), "old") for n, cpus in enumerate(("0-4", "8-12"))]
    texts = remedies(machine(), *old, replica(strict(cpu=5), version))
    assert ("surge pod of a rolling update of Deployment web" in texts[0]) is recognised
    assert ("maxUnavailable to at least 1" in texts[0]) is recognised


def test_a_gang_is_judged_and_mended_whole():
    gang = [pod_group("g", 3), *(strict(f"m{n}", 5, group="g") for n in range(3))]
    found = explain(machine(), *gang, name="m0")
    assert (found["reason"], found["judged"]) == ("gang", "m2")
    texts = [each["text"] for each in found["remedies"]]
    assert texts == ["Ask for 4 CPUs, not 5", "Set its policy to best-effort", "Lower the minimum of its gang g to 2"]


HOPELESS = {
    "a bad annotation": ([pod("p", policy="single")], "unknown value 'single'"),
    "a gate": ([pod("p", schedulingGates=[{"name": "quota"}])], "scheduling gates: quota"),
    "a missing PodGroup": ([pod("p", group="g")], "PodGroup g does not exist"),
    "a short gang": ([pod_group("g", 2), pod("p", group="g")], "needs 2 more pods and has 1 ready"),
}


@pytest.mark.parametrize(("manifests", "text"), HOPELESS.values(), ids=list(HOPELESS))
def test_what_no_node_could_cure(manifests, text):
    assert text in prose("explain", "p", manifests=[machine(), *manifests])
    assert invoke("explain", "p", manifests=[machine(), *manifests]).exit_code == 1


def test_only_the_pods_ahead_of_it_are_placed_first():
    found = explain(machine(), strict("first", 3, priority=5), strict(cpu=9), strict("later", 8))
    assert [cell["resources"]["cpu"]["free"] for cell in found["refusals"][0]["nearest"]["cells"]] == [5, 8]


def test_a_preemption_shows_on_both_pods():
    manifests = [machine(cells=1), running("low", "0-5", count=6), strict(cpu=6, priority=9)]
    assert explain(*manifests)["preempts"] == ["default/low"]
    with pytest.raises(InputError, match="the plan preempts low to make room for default/p"):
        explain(*manifests, name="low")


RANKINGS = {
    "alone": ([machine("a"), strict()], {"wins": True, "text": "no other node can take it"}),
    "a tie": ([machine("a"), machine("b"), strict()], {"wins": True, "runnerUp": "b", "plugin": None}),
    "fewer cells": (
        [machine("a", cpus=4), machine("b"), pod("p", 6, bind="cores")],
        {"wins": True, "runnerUp": "a", "plugin": "numa-aware"},
    ),
    "devices": (
        [machine("a", devices=[0, 1]), machine("b"), strict()],
        {"wins": True, "runnerUp": "a", "plugin": "pci"},
    ),
    "it would go elsewhere now": (
        [machine("a", devices=[0, 1]), machine("b"), running("p", "0-3", on="a")],
        {"wins": False, "runnerUp": "b", "plugin": "pci"},
    ),
    "its node was tainted since": (
        [machine(), node(spec=TAINTED), running("p", "0-3")],
        {"wins": False, "runnerUp": None},
    ),
}


@pytest.mark.parametrize(("manifests", "expected"), RANKINGS.values(), ids=list(RANKINGS))
def test_why_that_node(manifests, expected):
    ranking = explain(*manifests)["ranking"]
    assert {key: ranking.get(key) for key in expected} == expected


def test_no_reason_is_made_up_for_another_scheduler_s_choice():
    manifests = [machine("a"), machine("b"), pod("p", nodeName="b", schedulerName="volcano")]
    text = prose("explain", "p", manifests=manifests)
    assert ("its scheduler is volcano" in text, "Why there" in text) == (True, False)
    assert explain(*manifests)["ranking"] == {"text": "numafit did not choose its node", "wins": False}


def holds(cpus):
    return {"agent": {}, "pods": {"default/p": {"containers": {"app": {"cpus": cpus, "exclusive": True}}}}}


CONFIRMATIONS = {
    "confirmed": holds("0-3"),
    "differs": holds("4-7"),
    "awaited": {"agent": {}},
    "refused": holds("") | {"conflicts": [{"uid": "default/p", "message": "it overlaps q"}]},
    "unknown": {},
}


@pytest.mark.parametrize(("state", "status"), CONFIRMATIONS.items(), ids=list(CONFIRMATIONS))
def test_whether_the_node_has_confirmed(state, status):
    found = explain(machine() | {"status": status}, running("p", "0-3"))
    assert (found["confirmation"]["state"], found["containers"]["app"]["cpus"]) == (state, "0-3")


def within(namespace, manifest):
    return manifest | {"metadata": manifest["metadata"] | {"namespace": namespace}}


NAMED = [machine(), pod("database"), pod("web-0"), within("prod", pod("cache"))]


@pytest.mark.parametrize("words", [["cache"], ["prod/cache"], ["pod/cache", "-n", "prod"]], ids=" ".join)
def test_ways_to_name_a_pod(words):
    assert data("explain", *words, manifests=NAMED)["namespace"] == "prod"


@pytest.mark.parametrize(
    ("words", "remedy"),
    [
        (["databse"], "did you mean default/database"),
        (["web"], "did you mean default/web-0"),
        (["cache", "-n", "dev"], "did you mean prod/cache"),
        (["zzz"], "check its name"),
    ],
)
def test_a_wrong_name_suggests_the_right_one(words, remedy):
    with pytest.raises(InputError, match=remedy):
        data("explain", *words, manifests=NAMED)


@pytest.mark.parametrize("word", ["deployment/cache", "deploy/cache", "deployments.apps/cache"])
def test_a_workload_stands_for_its_first_waiting_pod(word):
    assert explain(node(cpu=5), deployment("cache", 4, pod(cpu=2)), name=word)["name"] == "cache-2"


def test_a_deployment_is_found_through_its_replica_set():
    assert explain(machine(), replica(running("web-1-x", "0-3"), "1"), name="deployment/web")["name"] == "web-1-x"
    with pytest.raises(InputError, match="the StatefulSet 'web' has no pod"):
        explain(machine(), replica(running("web-1-x", "0-3"), "1"), name="sts/web")


def edited(manifest, remedy):
    manifest = copy.deepcopy(manifest)
    for each in manifest["spec"]["containers"] + manifest["spec"]["initContainers"]:
        for key, values in remedy.get("resources", {}).get(each["name"], {}).items():
            each["resources"][key] |= values
    if "policy" in remedy:
        manifest["metadata"]["annotations"]["numafit.io/policy"] = remedy["policy"]
    return manifest


@settings(max_examples=120)
@given(strategies.fleets(2), strategies.pod_lists(5), strategies.pods("p"))
def test_it_agrees_with_the_plan_and_each_remedy_works_in_the_manifest(fleet, others, asked):
    planner = planner_with(*fleet, *others)
    kept = [each for each, result in zip(others, planner.schedule().pods, strict=True) if result.node]
    planner.apply(asked)
    result = planner.schedule()
    before = {name: entry.state for name, entry in planner.cluster.ledger.entries.items()}
    found = explain_planned(planner.cluster, result, "p", None)
    assert {name: entry.state for name, entry in planner.cluster.ledger.entries.items()} == before
    if not isinstance(found, Waiting):
        assert found.ranking.wins
        return
    assert found.fits is None
    assert sorted(name for group in found.groups for name in group.nodes) == sorted(before)
    for remedy in explanation_as_data(found)["remedies"]:
        if remedy.keys() & {"resources", "policy", "moves"}:
            again = planner_with(*fleet, *others)
            again.schedule()
            for each in others:
                if each not in kept or f"default/{each['metadata']['name']}" in str(remedy.get("moves")):
                    again.delete(each)
            assert schedule(again, edited(asked, remedy))["p"]["node"], remedy


def test_a_remedy_is_the_largest_that_fits():
    fleet = [machine("a", cpus=[11, 3]), machine("b", cpus=[9, 40], memory=["16Gi", "32Mi"])]
    assert remedies(*fleet, strict(cpu=30))[0] == "Ask for 11 CPUs, not 30"
    assert plan(*fleet, strict(cpu=12))["p"]["node"] is None
