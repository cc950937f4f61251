"""Each remedy of `explain` is carried out as a reader would, on the manifests, and the pod must then run."""

import ast
import copy
import re

import pytest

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
QUIET, APART = {"numafit.io/interrupts": "away"}, {"numafit.io/apart": "db"}
X, AWAY = {"app": "x"}, near("podAntiAffinity", "x")

# How the remedy begins: files that call for it, and how it is carried out.
CASES = {
    "Ask for": ([machine(), strict(cpu=10)], as_the_data_says),
    "Set its policy to": ([machine(), strict(cpu=10)], as_the_data_says),
    "Drop its SMT choice": ([machine(threads=2), strict(cpu=3, smt="full")], dropping(*ANNOTATIONS, "numafit.io/smt")),
    "Do without isolated CPUs": ([machine(), strict(annotations=ISOLATED)], dropping(*ANNOTATIONS, *ISOLATED)),
    "Let interrupts reach its CPUs": (
        [machine() | {"status": {"agent": {"version": "0"}}}, strict(annotations=QUIET)],
        dropping(*ANNOTATIONS, *QUIET),
    ),
    "Let it share a cell with its replicas": (
        [machine(cells=1), strict("a", cpu=1, annotations=APART), strict(cpu=1, annotations=APART)],
        dropping(*ANNOTATIONS, *APART),
    ),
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


MOVES = {
    "Move a, by `numafit defrag": [
        machine(),
        owned(running("a", "0-1", count=2)),
        running("b", "8-13", count=6),
        strict(cpu=7),
    ]
}
"""tests/cycle/defrag and tests/scheduler/test_defrag.py carry such plans out."""


def test_a_move_within_a_node_names_the_cells():
    text = prose("explain", "p", manifests=next(iter(MOVES.values())))
    assert "a is on node, cell 0, and its replacement would go to node, cell 1." in text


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
