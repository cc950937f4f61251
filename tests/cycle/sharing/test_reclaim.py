import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from numafit.cycle.decisions import Preempt
from tests.support.manifests import GPU, budget, machine, node, planner_with, pod, pod_group, schedule
from tests.support.sharing import CAPACITY, NESTED, PROPORTION, QUEUE, gpu_nodes, gpus_held, sharing, team, work
from tests.support.simulated import Live

ONE = "single-numa-node"
HALVES = [team("a", deserved=4), team("b", deserved=4)]
LEVEL_1 = sharing({"name": "capacity", "enableHierarchy": True, "arguments": {"ancestorReclaimLevel": 1}})
COUSINS = [team(name, deserved=8) for name in ("lab", "shop")]
COUSINS += [team("a", parent="lab", deserved=2), team("b", parent="shop", deserved=4)]

# Each row has a configuration, what runs on the node's 8 GPUs, what arrives, and who then holds them.
CASES = {
    "by weight": (PROPORTION, work("a", 8), work("b", 8), {"a": 4, "b": 4}),
    "by what each deserves": (CAPACITY, [*HALVES, *work("a", 8)], work("b", 8), {"a": 4, "b": 4}),
    "only as much as is asked for": (PROPORTION, work("a", 8), work("b", 1), {"a": 7, "b": 1}),
    "whatever the priorities": (PROPORTION, work("a", 8, priority=9), work("b", 8), {"a": 4, "b": 4}),
    "for a job's pods above its minimum too": (
        CAPACITY,
        [*HALVES, *work("a", 8)],
        [pod_group("job", 1, queue="b"), *work("b", 8, group="job")],
        {"a": 4, "b": 4},
    ),
    "not without the action": (sharing("proportion", actions="allocate"), work("a", 8), work("b", 8), {"a": 8}),
    "preempt stays inside a queue": (
        sharing("proportion", actions="allocate, preempt"),
        work("a", 8),
        work("b", 8, priority=9),
        {"a": 8},
    ),
    "not from a queue that is not reclaimable": (
        PROPORTION,
        [team("a", reclaimable=False), *work("a", 8)],
        work("b", 8),
        {"a": 8},
    ),
    "not for a queue that deserves nothing": (CAPACITY, [HALVES[0], *work("a", 8)], work("b", 8), {"a": 8}),
    "all from a queue that deserves nothing": (
        CAPACITY,
        [team("b", deserved=8), *work("a", 8)],
        work("b", 8),
        {"b": 8},
    ),
    "not for a pod that never preempts": (PROPORTION, work("a", 8), work("b", 8, preemptionPolicy="Never"), {"a": 8}),
    "not pods that are not preemptable": (
        PROPORTION,
        work("a", 8, annotations={"volcano.sh/preemptable": "false"}),
        work("b", 8),
        {"a": 8},
    ),
    "within a budget": (
        PROPORTION,
        [budget("db", allowed=1), *work("a", 8, labels={"app": "db"})],
        work("b", 8),
        {"a": 7, "b": 1},
    ),
    "not below a guarantee": (
        CAPACITY,
        [team("a", guarantee=3), team("b", deserved=5), *work("a", 2, 2), *work("c", 1, 4, priority=1)],
        work("b", 1, 2),
        {"a": 4, "b": 2},
    ),
    "a gang goes whole": (
        PROPORTION,
        [pod_group("job", 8, queue="a"), *work("a", 8, group="job")],
        work("b", 1),
        {"b": 1},
    ),
    "nobody goes unless the whole gang then fits": (
        PROPORTION,
        [budget("db", allowed=3), *work("a", 8, labels={"app": "db"})],
        [pod_group("job", 4, queue="b"), *work("b", 4, group="job")],
        {"a": 8},
    ),
    "nor for a gang above its share": (
        CAPACITY,
        [*HALVES, *work("a", 8)],
        [pod_group("job", 5, queue="b"), *work("b", 5, group="job")],
        {"a": 8},
    ),
    "from a sibling, where their parent is full": (
        NESTED,
        [team("lab", capability=4), *(team(name, parent="lab", deserved=2) for name in "ab"), *work("a", 4)],
        work("b", 4),
        {"a": 2, "b": 2},
    ),
    "from a cousin": (NESTED, [*COUSINS, *work("a", 8)], work("b", 4), {"a": 4, "b": 4}),
    "unless its parent must be over its share too": (LEVEL_1, [*COUSINS, *work("a", 8)], work("b", 4), {"a": 8}),
}


@pytest.mark.parametrize(("config", "running", "arriving", "held"), CASES.values(), ids=list(CASES))
def test_reclaim(config, running, arriving, held):
    planner = planner_with(*gpu_nodes(1), config=config)
    schedule(planner, *running)
    before = set(planner.cluster.pods)
    entries = schedule(planner, *arriving).values()
    assert gpus_held(planner.cluster) == held
    assert {name for entry in entries for name in entry.get("preempts", ())} == before - planner.cluster.pods.keys()


def test_reclaim_frees_one_cell_and_not_the_cheapest_pods():
    def of(queue, name, cpus, **more):
        return pod(name, cpus, policy=ONE, annotations={QUEUE: queue}, **more)

    planner = planner_with(machine(cpus=9, reservedSystemCPUs="0,9"), config=PROPORTION)
    for name, priority in zip("wxyz", (0, 2, 0, 1), strict=True):
        schedule(planner, of("a", name, 4, priority=priority))
    assert sorted(schedule(planner, of("b", "new", 8))["new"]["preempts"]) == ["default/y", "default/z"]


def test_pods_that_are_already_going_count_as_given_back():
    live = Live(*gpu_nodes(1), team("a", deserved=6), team("b", deserved=8), config=CAPACITY)
    live.run(*work("a", 8))
    assert len(live.victims(*work("b", 4))) == 2
    assert live.victims(after=5) == []


def test_room_is_kept_for_a_lone_pod_in_the_cell_that_needs_the_fewest_departures():
    config = {"tiers": [{"plugins": [{"name": "gang", "arguments": {"gang.reserveAfterSeconds": 10}}]}]}
    live = Live(node(cpu=14), machine(reservedSystemCPUs="0,8"), config=config)
    for name, cpus in (("a", 2), ("b", 2), ("c", 3), ("d", 4), ("e", 3)):
        live.run(pod(name, cpus, policy=ONE))
    live.run(pod("large", 7, policy=ONE))
    live.run(after=10)
    assert "Freed room is kept for it" in live.message("large")
    live.end("a", "d")
    assert live.bound(pod("wide", 3, policy=ONE), pod("narrow", 2, policy=ONE)) == ["narrow"]
    assert live.binds["narrow"].placement.cells == live.binds["a"].placement.cells
    live.end("e")
    assert live.bound() == ["large"]


@st.composite
def queue_trees(draw):
    def amounts(**most):
        return {key: draw(st.integers(1, limit)) for key, limit in most.items() if draw(st.booleans())}

    queues = [team("lab", **amounts(capability=12, deserved=12))]
    for name in "abc":
        parent = draw(st.sampled_from(("", "lab")))
        spec = amounts(capability=12, deserved=8, guarantee=4, weight=3)
        spec |= (
            {"deserved": {GPU: spec["deserved"], "cpu": draw(st.sampled_from(("200m", "8")))}}
            if "deserved" in spec
            else {}
        )
        queues.append(team(name, parent=parent, **spec))
    return queues


BATCHES = st.tuples(
    st.sampled_from("abc"), st.integers(1, 6), st.sampled_from((1, 1, 2, 3, 4)), st.integers(0, 2), st.booleans()
)


@settings(max_examples=settings().max_examples * 2)
@given(st.sampled_from((PROPORTION, CAPACITY, NESTED)), queue_trees(), st.lists(BATCHES, min_size=2, max_size=6))
def test_limits_and_guarantees_hold_and_a_steady_demand_ends_the_evictions(config, queues, batches):
    live, specs = (
        Live(*gpu_nodes(2), *queues, config=config),
        {each["metadata"]["name"]: each["spec"] for each in queues},
    )
    wanted = {}

    def settle(*manifests):
        """Each victim ends, and its controller makes it again."""
        before = gpus_held(live.cluster)
        evictions = [each for each in live.run(*manifests) if isinstance(each, Preempt) and each.victims]
        held = gpus_held(live.cluster)
        held["lab"] = sum(held.get(name, 0) for name in "abc" if specs[name]["parent"])
        assert all(held.get(name, 0) <= spec.get("capability", {GPU: 99})[GPU] for name, spec in specs.items())
        for victim in (victim for each in evictions if each.reclaims for victim in each.victims):
            held[victim.queue] -= dict(victim.request.total)[GPU]
            assert held[victim.queue] >= specs[victim.queue].get("guarantee", {}).get("resource", {}).get(GPU, 0), (
                before
            )
        victims = [victim.name for each in evictions for victim in each.victims]
        live.end(*victims)
        live.apply(*map(wanted.get, victims))
        return victims

    for number, (queue, count, gpus, priority, is_gang) in enumerate(batches):
        name = f"job{number}"
        pods = work(queue, count, gpus, prefix=name, priority=priority, group=name if is_gang else None)
        wanted |= {each["metadata"]["name"]: each for each in pods}
        settle(*[pod_group(name, count, queue=queue)] * is_gang, *pods)
    rounds = [settle() for _ in range(12)]
    assert rounds[-4:] == [[]] * 4
