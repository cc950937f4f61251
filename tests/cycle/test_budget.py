"""No decision stalls. Work is counted in steps and in fits here; the benchmark has the seconds."""

import random

import pytest

from numafit.cycle.decisions import Bind, Defer, Preempt
from numafit.engine.nodes.ledger import Ledger
from numafit.engine.search.budget import Budget
from tests.support import stalls
from tests.support.manifests import STATIC, machine, node, plan, planner_with, pod, pod_group, schedule
from tests.support.simulated import Live

ONE = "single-numa-node"


@pytest.fixture
def work(monkeypatch):
    """The steps that were spent, and the changes to the ledger, which are the work that a search could hide."""
    done, spend, edit = [], Budget.spend, Ledger._editing
    monkeypatch.setattr(Budget, "spend", lambda self, steps=1: spend(self, steps) and not done.append(steps))
    monkeypatch.setattr(Ledger, "_editing", lambda self, name: done.append(0.1) or edit(self, name))
    return done


# Each row has a size, how many pods go at that size, and the most work.
CASES = {
    "a gang of unlike pods": (stalls.unlike_gang, 20, 25, 3000),
    "victims that are one gang": (stalls.victims_are_one_gang, 150, 1050, 1000),
    "a budget for each 14 victims": (stalls.many_budgets, 200, 3, 100),
    "budgets that have no status": (stalls.many_typed_budgets, 200, 3, 100),
    "a gang of like pods": (stalls.like_gang, 80, 240, 1200),
    "a gang in a full queue": (stalls.gang_in_a_full_queue, 80, 120, 800),
}


@pytest.mark.parametrize(("case", "size", "victims", "most"), CASES.values(), ids=list(CASES))
def test_a_hard_decision_takes_little_work(work, case, size, victims, most):
    present, arriving = case(size)
    planner = planner_with(*present)
    work.clear()
    entries = schedule(planner, *arriving).values()
    assert all(entry["node"] for entry in entries)
    assert sum(len(entry.get("preempts", ())) for entry in entries) == victims
    assert sum(work) < most


def test_ten_times_the_gang_on_ten_times_the_unlike_nodes_is_at_most_fifteen_times_the_work(work):
    def work_for(size):
        present, arriving = stalls.gang_on_unlike_nodes(size, random.Random(0))
        planner = planner_with(*present)
        work.clear()
        assert all(entry["node"] and "warnings" not in entry for entry in schedule(planner, *arriving).values())
        return sum(work)

    assert work_for(200) < 15 * work_for(20)


@pytest.mark.parametrize("kubelet", [{}, {"reservedSystemCPUs": "0"}], ids=["all free", "the first is reserved"])
def test_a_pod_takes_a_thousand_cells(kubelet):
    entry = plan(machine(cells=1024, cpus=1, **kubelet), pod("wide", 1000, policy="restricted"))["wide"]
    assert len(entry["cells"]) == 1000


def hard_to_refute(count):
    """The totals suffice and each size fits, but no cell of 16 holds a 6 beside an 11, or three of 6."""
    machines = [machine(f"n{n}", cpus=17, reservedSystemCPUs="0,17") for n in range(3)]
    sizes = [11] * 4 + [6] * 5 + [4, 3, 2, 1] + ["100m"] * (count - 13)
    members = [pod(f"m{n}", cpus, policy=ONE, group="job") for n, cpus in enumerate(sizes)]
    return [*machines, pod_group("job", count), *members]


def test_a_search_that_gives_up_says_so():
    assert all("gave up" in entry["message"] for entry in plan(*hard_to_refute(20)).values())


def test_a_search_that_proves_its_refusal_does_not():
    members = [pod(f"m{n}", cpus, policy=ONE, group="job") for n, cpus in enumerate((5, 5, 4))]
    entries = plan(machine(reservedSystemCPUs="0,8", **STATIC), pod_group("job", 3), *members).values()
    assert not any(entry["node"] or "gave up" in entry["message"] for entry in entries)


def test_a_search_for_fewer_victims_that_gives_up_says_so():
    present, arriving = stalls.unlike_gang(20)
    warnings = [text for entry in plan(*present, *arriving).values() for text in entry.get("warnings", ())]
    assert len(warnings) == 1
    assert "fewer victims may have been enough" in warnings[0]


@pytest.fixture
def searching():
    """A gang whose search has been deferred."""
    present, arriving = stalls.unlike_gang(20)
    live = Live(*(node(each["metadata"]["name"], cpu=32) for each in present[:20]), *present)
    live.paused = True
    (deferred,) = live.run(*arriving)
    assert isinstance(deferred, Defer)
    assert (live.nominated(), live.cluster.disruptions.evicting) == ({}, {})
    return live, deferred, present, arriving


def test_other_pods_are_bound_during_a_long_search_whose_result_is_that_of_the_plan(searching):
    live, deferred, present, arriving = searching
    planned = plan(*present, *arriving)
    proposal = live.cycle.propose(deferred, live.now)
    assert live.bound(pod("unrelated", None)) == ["unrelated"]
    live.cycle.accept(deferred, proposal)
    victims = live.victims()
    assert {f"default/{name}" for name in victims} == {
        name for each in planned.values() for name in each.get("preempts", ())
    }
    for victim in victims[1:]:
        live.end(victim)
        assert not any(isinstance(each, Defer | Bind) or getattr(each, "victims", ()) for each in live.run())
    live.end(victims[0])
    assert len(live.bound()) == 16


def test_a_result_is_mended_where_the_cluster_has_changed_under_it(searching):
    live, deferred, *_ = searching
    proposal = live.cycle.propose(deferred, live.now)
    taken = live.cluster.pods[proposal.victims[0]].node
    live.apply(node(taken, cpu=32, spec={"unschedulable": True}))
    live.cycle.accept(deferred, proposal)
    victims = live.victims()
    assert victims
    assert all(live.pods[name]["spec"]["nodeName"] != taken for name in victims)
    live.end(*victims)
    assert len(live.bound()) == 16


def test_a_result_is_dropped_if_the_gang_has_started_meanwhile(searching):
    live, deferred, *_ = searching
    proposal = live.cycle.propose(deferred, live.now)
    roomy = [each for n in range(8) for each in (node(f"x{n}", cpu=32), machine(f"x{n}", cpus=16))]
    live.apply(*roomy, pod("late", 1, group="new", priority=100))
    assert len(live.bound()) == 17
    live.cycle.accept(deferred, proposal)
    assert not any(isinstance(each, Preempt | Bind) for each in live.run())


def test_a_refusal_is_not_the_last_word_if_room_appeared_during_the_search():
    *machines, group = hard_to_refute(13)[:4]
    live = Live(*(node(f"n{n}", cpu=32) for n in range(3)), *machines, group)
    live.paused = True
    (deferred,) = live.run(*hard_to_refute(13)[4:])
    proposal = live.cycle.propose(deferred, live.now)
    assert proposal.error
    assert live.bound(node("n3", cpu=32), machine("n3", cpus=17)) == []
    live.cycle.accept(deferred, proposal)
    assert len(live.bound()) == 13
