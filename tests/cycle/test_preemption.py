from itertools import combinations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from numafit.cycle.decisions import Preempt
from numafit.cycle.gangs.admission import Gang
from numafit.cycle.placement.state import CycleState
from numafit.cycle.preemption.policy import LowerPriority
from numafit.cycle.preemption.victim_search import VictimSearch
from numafit.engine.fit.result import Fit
from numafit.engine.search.filters import Filters
from numafit.formats.core.pod import read_pod
from tests.support.manifests import (
    STATIC,
    budget,
    machine,
    node,
    planner_with,
    pod,
    pod_group,
    priority_class,
    schedule,
)
from tests.support.simulated import Live
from tests.support.strategies import fleets, pod_lists

ONE = "single-numa-node"
M = machine(reservedSystemCPUs="0,8")


def at(priority, name, cpu, **more):
    return pod(name, cpu, policy=ONE, priority=priority, **more)


def with_port(manifest):
    manifest["spec"]["containers"][0]["ports"] = [{"containerPort": 80, "hostPort": 80}]
    return manifest


DB = {"app": "db"}
FULL = [at(1, "a", 7), at(2, "b", 7)]
GANG = [at(1, "a", 7, group="job"), at(1, "b", 7, group="job")]

# Each row has what runs, in the order in which it fills the cells; what arrives; and who is evicted, or None.
CASES = {
    "the lowest priority goes": (FULL, [at(9, "new", 7)], "a"),
    "equal priority stays": (FULL, [at(1, "new", 7)], None),
    "nobody goes for a pod that could not fit": (FULL, [at(9, "new", 8)], None),
    "nobody goes if there is room": (FULL[:1], [at(9, "new", 7)], ""),
    "victims share a cell": ([at(1, "a", 3), at(9, "b", 4), at(3, "c", 3), at(1, "d", 3)], [at(5, "new", 6)], "cd"),
    "one large rather than several small": (
        [at(1, "a", 2), at(1, "b", 2), at(1, "c", 3), at(1, "d", 7)],
        [at(9, "new", 6)],
        "d",
    ),
    "several low rather than one higher": ([at(1, "a", 4), at(1, "b", 3), at(2, "c", 7)], [at(9, "new", 7)], "ab"),
    "only as many as it takes": ([at(1, "a", 2), at(1, "b", 2), at(1, "c", 3), at(9, "d", 7)], [at(5, "new", 3)], "c"),
    "preemptionPolicy Never": (FULL, [at(9, "new", 7, preemptionPolicy="Never")], None),
    "a PriorityClass": (FULL, [at(None, "new", 7, priorityClassName="high"), priority_class("high", 9)], "a"),
    "a class that never preempts": (
        FULL,
        [at(None, "new", 7, priorityClassName="high"), priority_class("high", 9, preemptionPolicy="Never")],
        None,
    ),
    "the default class": (FULL, [at(None, "new", 7), priority_class("all", 9, globalDefault=True)], "a"),
    "a budget's status": ([at(1, "a", 7, labels=DB), FULL[1], budget("db", allowed=0)], [at(9, "new", 7)], "b"),
    "a budget's spec": ([at(1, "a", 7, labels=DB), FULL[1], budget("db", minAvailable=1)], [at(9, "new", 7)], "b"),
    "a budget is spent only once": (
        [at(1, "a", 7, labels=DB), at(1, "b", 7, labels=DB), budget("db", maxUnavailable="50%")],
        [pod_group("new", 2), at(9, "x", 7, group="new"), at(9, "y", 7, group="new")],
        None,
    ),
    "Volcano's preemptable": (
        [at(1, "a", 7, annotations={"volcano.sh/preemptable": "false"}), FULL[1]],
        [at(9, "new", 7)],
        "b",
    ),
    "a gang gives its spare member": ([pod_group("job", 1), *GANG], [at(9, "new", 7)], "b"),
    "a gang at its minimum goes whole": ([pod_group("job", 2), *GANG], [at(9, "new", 7)], "ab"),
    "unless a member outranks the preemptor": (
        [pod_group("job", 2), GANG[0], at(10, "b", 7, group="job")],
        [at(9, "new", 7)],
        None,
    ),
    "a single pod rather than a gang": (
        [pod_group("job", 2), at(1, "a", 4, group="job"), at(1, "b", 3, group="job"), at(1, "c", 7)],
        [at(9, "new", 3)],
        "c",
    ),
    "a whole gang preempts": (
        FULL,
        [pod_group("new", 2), at(9, "x", 7, group="new"), at(9, "y", 7, group="new")],
        "ab",
    ),
    "or nobody goes": (
        [FULL[0], at(10, "b", 7)],
        [pod_group("new", 2), at(9, "x", 7, group="new"), at(9, "y", 7, group="new")],
        None,
    ),
    "a gang has its class's priority": (
        FULL,
        [priority_class("high", 9), pod_group("new", 1, priorityClassName="high"), at(0, "x", 7, group="new")],
        "a",
    ),
    "the holder of a host port": ([at(1, "a", 1), with_port(at(2, "b", 1))], [with_port(at(9, "new", 1))], "b"),
    "a selector cannot be cured": (FULL, [at(9, "new", 7, nodeSelector={"zone": "none"})], None),
}


def evicted(entries):
    return sorted(victim.removeprefix("default/") for entry in entries.values() for victim in entry.get("preempts", ()))


@pytest.mark.parametrize("topology", [M, machine(reservedSystemCPUs="0,8", **STATIC)], ids=["pin", "predict"])
@pytest.mark.parametrize(("running", "arriving", "victims"), CASES.values(), ids=list(CASES))
def test_victims(topology, running, arriving, victims):
    planner = planner_with(topology, *(manifest for manifest in running if manifest["kind"] != "Pod"))
    for manifest in running:
        schedule(planner, manifest)
    entries = schedule(planner, *arriving)
    assert "".join(evicted(entries)) == (victims or "")
    assert all(bool(entry["node"]) == (victims is not None) for entry in entries.values())


@pytest.mark.parametrize(
    ("actions", "victims"), [("allocate, backfill", []), ("allocate, preempt", ["a"]), (None, ["a"])]
)
def test_actions_decide_whether_we_preempt(actions, victims):
    planner = planner_with(M, *FULL, config={"actions": actions, "tiers": [{"plugins": [{"name": "priority"}]}]})
    planner.schedule()
    assert evicted(schedule(planner, at(9, "new", 7))) == victims


def test_higher_priority_goes_first_then_the_older_then_the_earlier():
    pods = [at(0, "unstored", 3), at(0, "newer", 3), at(0, "older", 3), at(0, "also", 3), at(1, "urgent", 3)]
    for manifest, day in zip(pods[1:4], (2, 1, 1), strict=True):
        manifest["metadata"]["creationTimestamp"] = f"2026-01-0{day}T00:00:00Z"
    assert Live(node(), M).bound(*pods) == ["urgent", "older", "also", "newer"]


def test_the_room_is_kept_while_victims_end():
    live = Live(node(cpu=14), M, at(1, "a", 4), at(1, "b", 3), at(9, "c", 7))
    live.run()
    (preempt,) = (each for each in live.run(at(5, "new", 7)) if isinstance(each, Preempt))
    assert sorted(victim.name for victim in preempt.victims) == ["a", "b"]
    live.terminate("b")
    live.end("a")
    later = live.run(at(5, "rival", 4), at(1, "small", 2))
    assert [each.victims for each in later if isinstance(each, Preempt) and each.victims] == []
    assert live.binds.keys() == {"a", "b", "c"}
    live.end("b")
    assert live.bound() == ["new"]


def test_a_freed_host_port_is_kept_too():
    live = Live(node(cpu=14), M, with_port(at(1, "a", 3)), at(1, "b", 4), at(9, "c", 6))
    live.run()
    live.run(with_port(at(5, "new", 7)))
    live.end("a")
    assert live.bound(with_port(at(1, "thief", 1))) == []


def test_a_restarted_scheduler_waits_for_victims_that_are_already_going():
    live = Live(node(cpu=14), M, at(2, "a", 7), at(1, "b", 7))
    live.run()
    live.terminate("a")
    assert [each.victims for each in live.run(at(9, "new", 7)) if isinstance(each, Preempt)] == [()]


def test_a_refusal_does_not_answer_a_like_pod_once_room_has_appeared():
    live = Live(node(cpu=14), M, at(1, "a", 7), at(1, "b", 6))
    live.run()
    assert live.bound(at(1, "first", 7), at(1, "small", 1), at(1, "second", 7)) == ["small"]
    live.end("a")
    live.end("first")
    assert live.bound() == ["second"]


@st.composite
def batches(draw, prefix, priorities):
    """Pods, some of them in gangs."""
    manifests = []
    for index in range(draw(st.integers(1, 7 if prefix == "old" else 1))):
        name, priority, size = f"{prefix}{index}", draw(priorities), draw(st.sampled_from((1, 1, 2, 3)))
        if size > 1:
            manifests.append(pod_group(name, draw(st.integers(1, size))))
        for number in range(size):
            manifests.append(
                at(priority, f"{name}-{number}", draw(st.integers(1, 7)), group=name if size > 1 else None)
            )
    return manifests


def check_gangs(planner):
    cluster = planner.cluster
    for key, group in cluster.groups.items():
        assert not 0 < len(cluster.counted_members(key)) < group.min_member, f"a part of {key} is placed"


@settings(max_examples=settings().max_examples * 2)
@given(st.lists(st.booleans(), min_size=1, max_size=2), batches("old", st.integers(0, 3)), batches("new", st.just(3)))
def test_gangs_stay_whole_preemptors_fit_and_no_victim_could_be_spared(modes, running, arriving):
    fleet = [machine(f"n{n}", reservedSystemCPUs="0,8", **(STATIC if static else {})) for n, static in enumerate(modes)]

    def filled():
        planner = planner_with(*fleet)
        for name, entry in schedule(planner, *running).items():
            if entry["node"] is None:
                planner.delete(pod(name))
        check_gangs(planner)
        return planner

    planner = filled()
    priorities = {each.name: each.priority for each in planner.cluster.pods.values()}
    entries = schedule(planner, *arriving)
    check_gangs(planner)
    victims, placed = evicted(entries), [name for name, entry in entries.items() if entry["node"]]
    assert all(priorities[name] < 3 for name in victims)
    assert placed or not victims

    # Members above a gang's minimum preempt one by one, so each such step is minimal and their sum need not be.
    if victims and len(placed) == (arriving[0]["spec"].get("minMember") or 1):
        for spared in victims:
            again = filled()
            gang = again.cluster.groups.get(again.cluster.pods[f"default/{spared}"].group_key)
            for name in victims:
                if name != spared:
                    again.delete(pod(name))
            if gang and len(again.cluster.counted_members(gang.key)) < gang.min_member:
                continue  # it cannot stay without its fellows
            meek = [each | {"spec": each["spec"] | {"preemptionPolicy": "Never"}} for each in arriving]
            assert not any(entry["node"] for entry in schedule(again, *meek).values()), f"{spared} could have stayed"


@given(fleets(3), pod_lists(9), pod_lists(3), st.data())
def test_the_cheapest_eviction_equals_an_exhaustive_search(fleet, running, arriving, data):
    for index, manifest in enumerate(running):
        manifest["metadata"]["name"] = f"old-{index}"
        manifest["spec"] |= {"priority": data.draw(st.integers(-1, 3)), "preemptionPolicy": "Never"}
    planner = planner_with(*fleet)
    schedule(planner, *running)
    cluster = planner.cluster

    def fits_without(preemptor, entry, victims):
        with cluster.ledger.overlay():
            for victim in victims:
                cluster.ledger.remove(victim.uid)
            return isinstance(Filters(cluster.ledger, cluster.config, preemptor).check(entry), Fit)

    for manifest in arriving:
        preemptor = read_pod(manifest | {"spec": manifest["spec"] | {"priority": 3}})
        if any(fits_without(preemptor, entry, ()) for entry in cluster.ledger.arrays.entries):
            continue
        rules, costs = LowerPriority(cluster, preemptor), []
        for entry in cluster.ledger.arrays.entries:
            pods = [resident.pod for resident in entry.pods.values() if rules.may_go(resident.pod)]
            subsets = (subset for size in range(len(pods)) for subset in combinations(pods, size + 1))
            costs += [rules.cost(subset) for subset in subsets if fits_without(preemptor, entry, subset)]
        found = VictimSearch(CycleState(cluster, Gang([preemptor])), rules).cheapest(preemptor)
        assert (found and rules.cost(found)) == min(costs, default=None)
        for victim in found or ():
            cluster.end(victim.uid)
