"""Each remedy of `explain` is carried out as a reader would, on the manifests, and the pod must then run."""

import ast
import copy
import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from numafit.planner.explain import explain_planned
from numafit.render.explanation import explanation_as_data
from tests.cycle.explain.test_advice import sentences
from tests.cycle.explain.test_explain import TAINTED, edited, replica, running, strict
from tests.support.commands import prose
from tests.support.manifests import container, machine, node, planner_with, pod, pod_group, schedule
from tests.support.networks import hard, network
from tests.support.paths import ROOT

HOSTNAME = "kubernetes.io/hostname"
CORDON = {"unschedulable": True, "taints": [{"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}]}


def remedies(manifests):
    planner = planner_with(*manifests)
    return explanation_as_data(explain_planned(planner.cluster, planner.schedule(), "p", None)).get("remedies", [])


def name_of(manifest):
    return manifest["metadata"]["name"]


def pods_in(manifests, *, pending):
    return [each for each in manifests if each["kind"] == "Pod" and ("nodeName" not in each["spec"]) is pending]


def dropping(*path, pending=(True,)):
    def drop(manifests, _):
        for holder in (each for which in pending for each in pods_in(manifests, pending=which)):
            for key in path[:-1]:
                holder = holder.get(key, {})
            for key in path[-1].split():
                holder.pop(key, None)

    return drop


def setting(kind, change):
    return lambda manifests, remedy: [change(each, remedy) for each in manifests if each["kind"] == kind]


def as_the_data_says(manifests, remedy):
    for each in pods_in(manifests, pending=True):
        each["spec"].setdefault("initContainers", [])
        each.update(edited(each, remedy))


def number_in(remedy):
    return int(re.findall(r"\d+", remedy["text"])[-1])


def ending_old_replicas(manifests, remedy):
    for each in pods_in(manifests, pending=False)[: number_in(remedy)]:
        manifests.remove(each)


def tolerating(manifests, _):
    taints = [taint for each in manifests if each["kind"] == "Node" for taint in each["spec"].get("taints", ())]
    for each in pods_in(manifests, pending=True):
        each["spec"]["tolerations"] = [{"key": taint["key"], "operator": "Exists"} for taint in taints]


def on_port(name, **spec):
    return pod(name, containers=[container() | {"ports": [{"containerPort": 80, "hostPort": 80}]}], **spec)


def near(kind, app):
    term = {"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": {"app": app}}}
    return {kind: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}


def owned(manifest, kind="ReplicaSet"):
    manifest["metadata"]["ownerReferences"] = [{"kind": kind, "name": "set", "controller": True}]
    return manifest


ANNOTATIONS = "metadata", "annotations"
SPREAD = [{"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule", "labelSelector": {}}]
ISOLATED = {"numafit.io/isolated": "required"}
X, AWAY = {"app": "x"}, near("podAntiAffinity", "x")

# How the remedy begins: files that call for it, and how it is carried out.
CASES = {
    "Ask for": ([machine(), strict(cpu=10)], as_the_data_says),
    "Set its policy to": ([machine(), strict(cpu=10)], as_the_data_says),
    "Drop its SMT choice": ([machine(threads=2), strict(cpu=3, smt="full")], dropping(*ANNOTATIONS, "numafit.io/smt")),
    "Do without isolated CPUs": ([machine(), strict(annotations=ISOLATED)], dropping(*ANNOTATIONS, *ISOLATED)),
    "Bind it to cores, not to whole L3 groups": (
        [machine(l3=4, cpuManagerPolicy="static", reservedSystemCPUs="0"), strict(cpu=2, bind="cache")],
        setting("Pod", lambda each, _: each["metadata"]["annotations"].update({"numafit.io/bind": "cores"})),
    ),
    "Remove its policy and its binding": ([node(), strict()], dropping(*ANNOTATIONS, "numafit.io/policy")),
    "Remove its policy and its binding, and its choice of SMT": (
        [node(), strict(smt="full")],
        dropping(*ANNOTATIONS, "numafit.io/policy numafit.io/smt"),
    ),
    "Uncordon the node": ([node(spec=CORDON), pod("p")], setting("Node", lambda each, _: each.update(spec={}))),
    "Tolerate the node's taints": ([node(spec=TAINTED), pod("p")], tolerating),
    "Drop its node selector and node affinity": ([node(), pod("p", nodeSelector=X)], dropping("spec", "nodeSelector")),
    "Use a free host port": (
        [node(), on_port("other", nodeName="node"), on_port("p")],
        lambda manifests, _: manifests[-1]["spec"]["containers"][0]["ports"][0].update(hostPort=81),
    ),
    "Drop its pod affinity": ([node(), pod("p", affinity=near("podAffinity", "x"))], dropping("spec", "affinity")),
    "Drop its topology spread constraints": (
        [node(), pod("p", topologySpreadConstraints=SPREAD)],
        dropping("spec", "topologySpreadConstraints"),
    ),
    "Drop its pod anti-affinity": (
        [node(), pod("other", labels=X, nodeName="node"), pod("p", affinity=AWAY)],
        dropping("spec", "affinity"),
    ),
    "Drop the running pods' anti-affinity": (
        [node(), pod("other", affinity=AWAY, nodeName="node"), pod("p", labels=X)],
        dropping("spec", "affinity", pending=(False,)),
    ),
    "Drop its own and the running pods' anti-affinity": (
        [node(), pod("other", labels=X, affinity=AWAY, nodeName="node"), pod("p", labels=X, affinity=AWAY)],
        dropping("spec", "affinity", pending=(True, False)),
    ),
    "Lower the minimum of its gang": (
        [machine(), pod_group("g", 3), *(strict(name, 5, group="g") for name in "pqr")],
        setting("PodGroup", lambda each, remedy: each["spec"].update(minMember=number_in(remedy))),
    ),
    "Raise the highestTierAllowed of its gang": (
        [*network("ab", a=1, b=1), pod_group("g", 2, networkTopology=hard(1)), *(pod(n, 4, group="g") for n in "qp")],
        setting("PodGroup", lambda each, remedy: each["spec"].update(networkTopology=hard(number_in(remedy)))),
    ),
    "Make its network limits soft": (
        [node(), pod("p", annotations={"numafit.io/within": "row"})],
        setting("Pod", lambda each, _: each["metadata"].update(annotations={"numafit.io/prefer-within": "row"})),
    ),
    "It is the surge pod of a rolling update": (
        [machine(cells=1), replica(running("old", "0-4", count=5), "old"), replica(strict(cpu=5), "new")],
        ending_old_replicas,
    ),
}


@pytest.mark.parametrize("start", CASES)
def test_the_pod_runs_once_the_remedy_is_carried_out(start):
    manifests, carry_out = copy.deepcopy(CASES[start][0]), CASES[start][1]
    (remedy,) = (each for each in remedies(manifests) if each["text"].startswith(start))
    carry_out(manifests, remedy)
    entry = schedule(planner_with(*manifests))["p"]
    assert entry["node"] == remedy["node"]


def test_no_rule_is_offered_that_the_edit_would_not_lift():
    windows = pod("p", os={"name": "windows"})
    assert remedies([node(labels={"kubernetes.io/os": "linux"}), windows]) == []


def successor(manifest):
    new = copy.deepcopy(manifest)
    new["metadata"]["name"] += "-new"
    del new["metadata"]["annotations"]["numafit.io/placement"], new["spec"]["nodeName"], new["status"]
    return new


def everyone_runs(manifests, remedy, order):
    """Carries out a move. `order` is that of the old pods' end, their replacements' turn and the waiting pod's."""
    *cluster, waiting = copy.deepcopy(manifests)
    planner, entries = planner_with(*cluster), {}
    moved = [each for each in cluster if f"default/{name_of(each)}" in [move["pod"] for move in remedy["moves"]]]
    if "priority" in remedy:
        waiting["spec"]["priority"] = remedy["priority"]
        entries = schedule(planner, waiting)
        assert sorted(entries["p"]["preempts"]) == sorted(move["pod"] for move in remedy["moves"])
        return all(each["node"] for each in schedule(planner, *map(successor, moved)).values())
    planner.apply(waiting | {"spec": waiting["spec"] | {"schedulingGates": [{"name": "turn"}]}})  # the ranking sees it
    closed = [node(name, spec={"unschedulable": True}) | {"status": {}} for name in remedy.get("cordon", ())]
    for step in ("cordon", *order):
        if step == "end":
            for each in moved:
                planner.delete(each)
        entries |= schedule(
            planner, *{"cordon": closed, "replace": map(successor, moved), "wait": [waiting]}.get(step, ())
        )
    entries |= schedule(planner, *(each | {"spec": {}} for each in closed))
    return len(entries) == len(moved) + 1 and all(each["node"] for each in entries.values())


ORDERS = [("replace", "end", "wait"), ("end", "replace", "wait"), ("end", "wait", "replace")]


MOVES = {
    "Move a by deleting it": [
        machine(),
        owned(running("a", "0-1", count=2)),
        running("b", "8-13", count=6),
        strict(cpu=7),
    ],
    "Move a: cordon node, delete it, and uncordon": [
        *(machine(cells=1), machine("spare", cpus=5, devices=[0, 1]), owned(running("a", "0-3", count=4))),
        *(running("b", "4", count=1), strict(cpu=6)),
    ],
    "Move a: give the waiting pod a priority of 1": [
        *(
            machine(cpus=[8, 12], memory=["16Gi", "1Gi"], devices=[1]),
            owned(running("a", "0-3")),
            strict(cpu=7, memory="2Gi"),
        ),
    ],
}


@pytest.mark.parametrize("start", MOVES)
def test_a_move_works_in_every_order(start):
    remedy = remedies(MOVES[start])[-1]
    assert remedy["text"].startswith(start)
    assert all(everyone_runs(MOVES[start], remedy, order) for order in ORDERS)
    if not start.endswith("deleting it"):
        assert not everyone_runs(MOVES[start], {"moves": remedy["moves"]}, ORDERS[1])


@pytest.mark.parametrize(("kind", "offered"), [("StatefulSet", True), ("Job", False), ("Workflow", False), ("", False)])
def test_only_a_pod_that_comes_back_is_moved(kind, offered):
    other = running("a", "0-1", count=2)
    manifests = [machine(), owned(other, kind) if kind else other, running("b", "8-13", count=6), strict(cpu=7)]
    assert any("moves" in each for each in remedies(manifests)) is offered


def test_a_pod_that_would_fit_nowhere_is_not_moved():
    assert not any("moves" in each for each in remedies([machine(cells=1), owned(running("a", "0-3")), strict(cpu=7)]))


def test_another_scheduler_s_pod_is_moved_only_behind_a_cordon():
    *cluster, waiting = copy.deepcopy(MOVES["Move a by deleting it"])
    cluster[1]["metadata"]["resourceVersion"], waiting["spec"]["schedulerName"] = "7", "numafit"
    assert not any("moves" in each for each in remedies([*cluster, waiting]))
    assert remedies([machine("spare", cpus=2), *cluster, waiting])[-1]["cordon"] == ("node",)


def test_a_move_within_a_node_names_the_cells():
    text = prose("explain", "p", manifests=MOVES["Move a by deleting it"])
    assert "a is on node, cell 0, and its replacement would go to node, cell 1." in text


@settings(max_examples=40)
@given(
    st.lists(st.lists(st.tuples(st.integers(1, 3), st.booleans()), min_size=1, max_size=2), min_size=4, max_size=4),
    st.integers(6, 8),
)
def test_every_move_that_is_offered_works(cells, cpus):
    manifests = [machine("a"), machine("b")]
    for index, held in enumerate(cells):
        first = index % 2 * 8
        for count, comes_back in held:
            each = running(f"r{len(manifests)}", f"{first}-{first + count - 1}", on="ab"[index // 2], count=count)
            manifests.append(owned(each) if comes_back else each)
            first += count
    manifests.append(strict(cpu=cpus))
    for remedy in (each for each in remedies(manifests) if "moves" in each):
        assert all(everyone_runs(manifests, remedy, order) for order in ORDERS), json.dumps(remedy)


def test_every_remedy_in_the_source_has_a_case():
    files = (ROOT / "src" / "numafit" / "cycle" / "explain").glob("*.py")
    texts = {
        text for file in files for text in sentences(ast.parse(file.read_text())) if re.match(r"[A-Z][a-z]+ ", text)
    }
    cases = [*(manifests for manifests, _ in CASES.values()), *MOVES.values()]
    tried = [
        each["text"] for manifests in cases for each in remedies(manifests) if each["text"].startswith((*CASES, *MOVES))
    ]
    patterns = {text: ".*".join(map(re.escape, text.split("\0"))) for text in texts}
    assert len(texts) > 15
    assert sorted(text for text in texts if not any(re.fullmatch(patterns[text], each) for each in tried)) == []
