"""Isolated cores, lending, borrowing, quiet cores and replicas that keep apart, as they are planned."""

import json

import pytest

from numafit.formats.annotations.placement import ANNOTATION
from tests.cycle.test_resize import Resizing
from tests.support.manifests import STATIC, container, cpus_of, machine, node, plan, planner_with, pod, schedule
from tests.support.released import released_plan
from tests.support.simulated import Live

STRICT = "single-numa-node"
SMT = {"threads": 2, "reservedSystemCPUs": "0-1"}
LEND, QUIET, APART = {"numafit.io/lend": "idle"}, {"numafit.io/interrupts": "away"}, {"numafit.io/apart": "db"}
KOORDINATOR = "koordinator.sh/qosClass"


def with_agent(name="node", *features, kubelet=None, **status):
    return machine(name, **SMT, **kubelet or {}) | {"status": {"agent": {"features": list(features)}, **status}}


def borrower(name="batch", **more):
    return pod(name, None, bind="borrow", **more)


def test_isolate_holds_the_siblings_and_gives_them_to_nobody():
    entries = plan(
        machine(cells=1, **SMT), pod("a", 2, smt="isolate"), pod("b", 2, bind="cores"), pod("c", 1, bind="cores")
    )
    assert (cpus_of(entries["a"]), entries["a"]["idleSiblings"], cpus_of(entries["b"])) == ({2, 4}, "3,5", {6, 7})
    assert entries["c"]["node"] is None


def test_isolate_takes_no_core_that_is_split_and_leaves_a_shared_pool():
    entries = plan(
        machine(cells=1, **SMT), pod("a", 1, bind="cores"), pod("b", 3, smt="isolate"), pod("c", 2, smt="isolate")
    )
    assert "needs 3 CPUs on cores of their own" in entries["b"]["message"]
    assert cpus_of(entries["c"]) == {4, 6}
    assert "shared pool" in plan(machine(cells=1, threads=2), pod("p", 4, smt="isolate"))["p"]["message"]


def test_a_static_kubelet_isolates_only_without_smt():
    isolating = pod("p", 2, smt="isolate")
    assert "siblings left idle" in plan(machine(**SMT, **STATIC), isolating)["p"]["message"]
    assert plan(machine(reservedSystemCPUs="0", **STATIC), isolating)["p"]["node"] == "node"


def test_idle_siblings_follow_a_resize_and_the_last_release_holds_them():
    live = Resizing(pod("db", 1, smt="isolate"))
    live.resize("db", 3)
    assert (live.cpus("db"), live.placement("db")["initContainers"]["idle siblings"]["cpus"]) == ("2,4,6", "3,5,7")
    stored = live.pods["db"] | {"status": {}}
    assert cpus_of(released_plan(live.machine, stored, pod("p", 2, policy=STRICT))["p"]) <= set(range(9, 16))
    live.resize("db", 1)
    assert live.state.exclusive.bit_count() == 2


def test_a_borrower_gets_the_pool_and_lent_cpus_but_no_thread_of_anothers_core():
    owners = pod("lender", 3, annotations=LEND), pod("owner", 1, bind="cores"), pod("odd", 1, bind="cores")
    entries = plan(machine(cells=1, **SMT), *owners, borrower())
    assert [cpus_of(entries[name]) for name in ("lender", "owner", "odd")] == [{2, 3, 4}, {5}, {6}]
    assert (cpus_of(entries["batch"]), entries["batch"]["terms"]) == ({0, 1, 2, 3}, {"borrows": True})


def test_a_borrower_with_a_policy_stays_in_its_cell():
    entries = plan(machine(**SMT), pod("lender", 4, annotations=LEND), borrower(policy=STRICT))
    assert (entries["batch"]["cells"], cpus_of(entries["batch"])) == ([0], set(range(8)))


BATCH = {"kubernetes.io/batch-cpu": "1000"}
KOORDINATED = {
    "LSR lends": (pod("p", 2, labels={KOORDINATOR: "LSR"}), {"lends": True}),
    "LSE does not": (pod("p", 2, labels={KOORDINATOR: "LSE"}), None),
    "BE borrows": (pod("p", None, labels={KOORDINATOR: "BE"}), {"borrows": True}),
    "so does batch-cpu": (pod("p", None, more=BATCH), {"borrows": True}),
}


@pytest.mark.parametrize(("asking", "terms"), KOORDINATED.values(), ids=list(KOORDINATED))
def test_koordinators_classes(asking, terms):
    assert plan(node(**BATCH), machine(), asking)["p"].get("terms") == terms


@pytest.mark.parametrize("reports", [[], [with_agent()], [machine(**SMT, **STATIC)]], ids=["none", "old", "static"])
def test_only_an_explicit_borrower_waits_for_an_agent_that_knows_it(reports):
    entries = plan(node(), *reports, borrower(), pod("be", None, labels={KOORDINATOR: "BE"}))
    assert (entries["batch"]["node"], entries["be"]["node"], entries["be"].get("terms")) == (None, "node", None)


def test_borrowers_go_where_most_is_measured_idle_and_spread_before_the_next_report():
    nodes = [with_agent(name, "borrow", "lend", spareMillicores=spare) for name, spare in (("a", 3000), ("b", 8000))]
    entries = plan(*nodes, *(borrower(f"p{number}") for number in range(4)))
    assert [entry["node"] for entry in entries.values()] == ["b", "b", "a", "b"]


def test_without_a_measure_lent_cpus_count_as_idle():
    planner = planner_with(machine("a", **SMT), machine("b", **SMT))
    for name, annotations in (("a", {}), ("b", LEND)):
        here = {"kubernetes.io/hostname": name}
        schedule(planner, pod(name, 6, bind="cores", annotations=annotations, nodeSelector=here))
    assert schedule(planner, borrower())["batch"]["node"] == "b"


LOST = {
    "lends nothing, since the node's kernel cannot": (with_agent("node", "borrow"), pod("p", 2, annotations=LEND)),
    "shared pool alone, since the node's kernel cannot": (with_agent("node", "borrow"), borrower("p")),
    "lends nothing, since the node's agent is too old": (with_agent(), pod("p", 2, annotations=LEND)),
    "lends nothing, since the static CPU manager": (machine(**SMT, **STATIC), pod("p", 2, annotations=LEND)),
    "lends nothing, since it has no exclusive CPUs": (machine(), pod("p", 2, request=1, annotations=LEND)),
    "lends nothing, since its cores are to be left idle": (
        machine(**SMT),
        pod("p", 2, smt="isolate", annotations=LEND),
    ),
    "interrupts still reach it": (machine(), pod("p", 2, request=1, annotations=QUIET)),
    "siblings of its shareable CPUs": (machine(**SMT), pod("p", 2, request=1, smt="isolate")),
    "give setup CPU and memory limits": (
        machine(),
        pod("p", 2, policy=STRICT, initContainers=[container("setup", None)]),
    ),
}


@pytest.mark.parametrize("text", LOST)
def test_what_a_pod_does_not_get_is_said(text):
    [warning] = plan(*LOST[text])["p"]["warnings"]
    assert text in warning


@pytest.mark.parametrize("kubelet", [{}, STATIC], ids=["pin", "predict"])
def test_replicas_keep_out_of_each_others_cell_also_after_a_restart(kubelet):
    topology = machine(reservedSystemCPUs="0", **kubelet)
    live = Live(node(), topology)
    assert live.bound(pod("db-0", 4, annotations=APART)) == ["db-0"]
    assert json.loads(live.pods["db-0"]["metadata"]["annotations"][ANNOTATION])["cells"] == [0]
    elsewhere = pod("other", 1, annotations=APART)
    elsewhere["metadata"]["namespace"] = "team"
    waiting = [pod("db-1", 1, annotations=APART), pod("db-2", 4, annotations=APART), elsewhere]
    entries = plan(live.report(topology, "db-0"), live.pods["db-0"], *waiting)
    # The kubelet would put the small one in the lowest cell.
    assert [entry.get("cells") for entry in entries.values()] == ([None, [1], [0]] if kubelet else [[1], None, [0]])
    assert "keeps apart from" in entries["db-1" if kubelet else "db-2"]["message"]


def test_a_replica_preempts_the_one_in_its_way():
    planner = planner_with(machine(cells=1))
    schedule(planner, pod("low", 1, annotations=APART), pod("bystander", 1, bind="cores"))
    assert schedule(planner, pod("high", 1, annotations=APART, priority=9))["high"]["preempts"] == ["default/low"]
