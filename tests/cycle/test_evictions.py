"""Evictions under way, the room that is kept meanwhile, and what both count against."""

import pytest

from numafit.formats.parsing.documents import parse_documents
from tests.support.manifests import budget, machine, node, plan, planner_with, pod, pod_group, queue, schedule
from tests.support.paths import DATA
from tests.support.simulated import Live

ONE = "single-numa-node"
DB = {"app": "db"}


def at(priority, name, cpu=7, **more):
    return pod(name, cpu, policy=ONE, priority=priority, **more)


def one_cell_nodes(count, cpus=7):
    pairs = ((node(f"n{n}", cpu=cpus), machine(f"n{n}", cpus=[cpus + 1], reservedSystemCPUs="0")) for n in range(count))
    return [each for pair in pairs for each in pair]


def guarded(allowed, count=4):
    live = Live(*one_cell_nodes(count), budget("db", allowed=allowed))
    live.run(*(at(1, f"db-{n}", labels=DB) for n in range(count)))
    return live


@pytest.mark.parametrize("gone", [False, True], ids=["still there", "gone"])
def test_a_status_that_lags_does_not_pay_for_a_third_victim(gone):
    live = guarded(2)
    victims = live.victims(*(at(9, name) for name in "xyz"))
    assert len(victims) == 2
    live.end(*victims * gone)
    assert live.victims(budget("db", allowed=1)) == []


def test_nor_does_it_in_a_plan():
    planner = planner_with(*one_cell_nodes(4), budget("db", allowed=2))
    schedule(planner, *(at(1, f"db-{n}", labels=DB) for n in range(4)))
    assert [bool(entry["node"]) for entry in schedule(planner, *(at(9, name) for name in "xyz")).values()] == [1, 1, 0]
    assert schedule(planner, budget("db", allowed=1))["z"]["node"] is None
    schedule(planner, budget("db", allowed=0))
    assert schedule(planner, budget("db", allowed=1))["z"]["node"]


def test_a_budget_that_has_shown_an_eviction_and_recovered_pays_again():
    live = guarded(1)
    (victim,) = live.victims(at(9, "x"), at(9, "y"))
    assert live.victims(budget("db", allowed=0)) == []
    live.end(victim)
    assert len(live.victims(budget("db", allowed=1))) == 1


def test_an_eviction_that_never_happens_gives_its_budget_back():
    live = guarded(1, count=1)
    assert live.victims(at(9, "x")) == ["db-0"]
    assert live.victims(after=20) == []
    assert live.victims(after=11) == ["db-0"]


def test_a_refused_eviction_is_followed_by_another_victim_at_once():
    live = guarded(1, count=2)
    (first,) = live.victims(at(9, "x"))
    live.cluster.fail_eviction(live.cluster.pods[f"default/{first}"], live.now)
    (second,) = live.victims()
    assert second != first
    assert live.nominated() == {"x": live.binds[second].node}


def test_kept_room_is_charged_to_its_queue():
    team = {"annotations": {"scheduling.volcano.sh/queue-name": "team"}}
    live = Live(*one_cell_nodes(1, cpus=8), node("small", cpu=2), queue("team", cpu=8))
    live.run(at(1, "victim", 8))
    assert live.victims(at(5, "large", 8, **team)) == ["victim"]
    assert live.bound(pod("small", 2, priority=5, **team)) == []
    live.end("victim")
    assert live.bound() == ["large"]


def test_a_pod_is_not_answered_for_by_a_like_one_of_the_victims_own_gang():
    groups = [pod_group(name, 1) for name in "AB"]
    running = at(1, "old", group="A"), pod("spare-a", None, group="A"), pod("spare-b", None, group="B")
    planner = planner_with(*one_cell_nodes(1), *groups)
    schedule(planner, *running)
    entries = schedule(planner, at(9, "a", group="A"), at(9, "b", group="B"))
    assert (entries["a"]["node"], entries["b"].get("preempts")) == (None, ["default/old"])


@pytest.mark.parametrize(
    "differs",
    [{"preemptionPolicy": "Never"}, {"annotations": {"scheduling.volcano.sh/queue-name": "shut"}}],
    ids=["it may not preempt", "its queue"],
)
def test_nor_by_one_that_differs_in(differs):
    planner = planner_with(*one_cell_nodes(1), queue("shut", "Closed"))
    schedule(planner, at(1, "old"))
    entries = schedule(planner, at(9, "a", **differs), at(9, "b"))
    assert (entries["a"]["node"], entries["b"].get("preempts")) == (None, ["default/old"])


def test_a_more_important_pod_that_looks_at_kept_room_leaves_it_kept():
    live = Live(*one_cell_nodes(1))
    live.run(at(1, "a", 4), at(1, "b", 3))
    assert live.victims(at(5, "new")) == ["a", "b"]
    live.end("a")
    live.run()
    live.apply(at(9, "hopeless", 8), at(1, "thief", 4))
    assert live.bound(after=0) == []
    assert live.nominated() == {"new": "n0"}


@pytest.mark.parametrize("priority", [0, 9], ids=["it has waited", "it has preempted"])
def test_room_stays_kept_while_a_report_still_lists_a_deleted_pod(priority):
    gpus = {"devices": [0] * 4 + [1] * 4, "topologyManagerPolicy": "best-effort"}
    machines = {name: machine(name, **gpus) for name in "ab"}
    config = {"tiers": [{"plugins": [{"name": "gang", "arguments": {"gang.reserveAfterSeconds": 10}}]}]}
    live = Live(*(node(name, **{"nvidia.com/gpu": 8}) for name in machines), *machines.values(), config=config)
    live.run(*(pod(f"on-{name}", gpus=8, nodeSelector={"kubernetes.io/hostname": name}) for name in machines))
    live.run(*(live.report(each, f"on-{name}") for name, each in machines.items()))
    live.run(pod_group("job", 2), *(pod(name, gpus=8, group="job", priority=priority) for name in "xy"))
    live.run(after=11)
    assert sorted(live.nominated().values()) == ["a", "b"]

    live.delete("on-a")
    assert live.victims() == []
    assert sorted(live.nominated().values()) == ["a", "b"]
    assert live.bound(live.report(machines["a"]), pod("small", gpus=1)) == []
    live.end("on-b")
    assert live.bound(live.report(machines["b"])) == ["x", "y"]


def planned(name):
    path = DATA / "faults" / f"{name}.yaml"
    return plan(*(document for _, document in parse_documents(path.read_bytes(), str(path))))


def test_a_gang_of_one_rack_preempts_in_the_rack_that_can_hold_it():
    entries = planned("one-rack-gang-preempts-in-the-rack-that-can-hold-it").values()
    assert {entry["node"]: entry["preempts"] for entry in entries} == {"b0": ["default/on-b0"], "b1": ["default/on-b1"]}


def test_priority_preempts_inside_a_full_queue():
    assert planned("priority-preempts-inside-a-full-queue")["rush-t-0"]["preempts"] == ["default/slow"]


def test_a_full_queue_and_a_full_node_cost_one_victim_if_one_will_do():
    team = {"annotations": {"scheduling.volcano.sh/queue-name": "team"}}
    planner = planner_with(*one_cell_nodes(1), node("small", cpu=6), queue("team", cpu=13))
    schedule(planner, at(2, "here", **team), pod("there", 6, priority=1, **team))
    assert schedule(planner, at(9, "new", 6, **team))["new"]["preempts"] == ["default/here"]


def test_nobody_goes_for_a_pod_that_is_larger_than_its_queue():
    team = {"annotations": {"scheduling.volcano.sh/queue-name": "team"}}
    planner = planner_with(*one_cell_nodes(2), queue("team", cpu=6))
    schedule(planner, at(1, "old", 6, **team))
    assert "capability of queue team" in schedule(planner, at(9, "new", **team))["new"]["message"]
    assert "default/old" in planner.cluster.pods


def test_victims_are_found_among_more_pods_than_can_be_combined():
    planner = planner_with(machine(cpus=25, reservedSystemCPUs="0,25"))
    schedule(planner, *(at(1 + (n % 5 == 0), f"old-{n}", 1) for n in range(48)))
    victims = schedule(planner, at(9, "new", 12, smt="spread"))["new"]["preempts"]
    assert len(victims) == 12
    assert not any(int(name.rpartition("-")[2]) % 5 == 0 for name in victims)


@pytest.mark.parametrize("answer", ["terminating", "refused", "none in time"])
def test_a_preemptor_looks_at_other_room_once_its_eviction_is_answered(answer):
    live = Live(*one_cell_nodes(2))
    live.run(at(1, "low"), at(9, "high"))
    assert live.victims(at(9, "new")) == ["low"]
    live.end("high")
    assert live.bound() == []
    if answer == "terminating":
        live.terminate("low")
    elif answer == "refused":
        live.cluster.fail_eviction(live.cluster.pods["default/low"], live.now)
    assert live.bound(after=30 if answer == "none in time" else 1) == ["new"]


def test_preemptors_that_await_their_evictions_do_not_hold_up_one_whose_victim_has_gone():
    live = Live(*one_cell_nodes(50))
    live.run(*(at(1, f"low-{number}") for number in range(50)))
    victims = live.victims(*(at(9, f"new-{number}") for number in range(50)))
    for victim in victims[:3]:
        live.end(victim)
        assert len(live.bound(after=0.05)) == 1
