"""Invariants of the cluster's state, under random events."""

from hypothesis import given, settings
from hypothesis import strategies as st

from numafit.cycle.cycle import Cycle
from numafit.cycle.gangs.admission import Gang
from numafit.cycle.placement.gang import place_gang
from numafit.cycle.placement.state import CycleState
from numafit.formats.kinds import read_object
from tests.support.manifests import GPU, STATIC, budget, machine, node, plan, pod, pod_group, priority_class, queue
from tests.support.simulated import Live

ONE = "single-numa-node"
NODES, APPS = st.sampled_from("abc"), st.sampled_from(("db", "web"))


def term(kind, app, key="rack"):
    required = [{"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": key}]
    return {kind: {"requiredDuringSchedulingIgnoredDuringExecution": required}}


@st.composite
def pods(draw):
    return pod(
        f"pod-{draw(st.integers(0, 7))}",
        draw(st.integers(1, 7)),
        policy=draw(st.sampled_from((ONE, None))),
        group=draw(st.sampled_from((None, None, "job"))),
        labels={"app": draw(APPS)},
        annotations={"scheduling.volcano.sh/queue-name": draw(st.sampled_from(("", "team")))},
        priorityClassName=draw(st.sampled_from(("", "", "high"))),
        affinity=draw(st.sampled_from(({}, {}, {}, term("podAntiAffinity", "db"), term("podAffinity", "web")))),
        volumes=draw(st.sampled_from(([], [], [], [{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}]))),
    )


def storage(kind, name, **fields):
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, **fields}


OBJECTS = st.one_of(
    pods(),
    pods(),
    pods(),
    st.builds(
        lambda name, cpu, rack, gpus, off: node(
            name, cpu=cpu, labels={"rack": rack}, spec={"unschedulable": off}, **gpus
        ),
        NODES,
        st.sampled_from((6, 14)),
        st.sampled_from("xy"),
        st.sampled_from(({}, {GPU: 2})),
        st.sampled_from((False, False, True)),
    ),
    st.builds(lambda name, cells: machine(name, cells=cells, reservedSystemCPUs="0"), NODES, st.integers(1, 3)),
    st.builds(pod_group, st.just("job"), st.integers(1, 3), queue=st.sampled_from(("", "team"))),
    st.builds(queue, st.just("team"), cpu=st.sampled_from((4, 12))),
    st.builds(priority_class, st.just("high"), st.sampled_from((1, 9))),
    st.builds(budget, APPS, allowed=st.integers(0, 2)),
    st.builds(budget, APPS, minAvailable=st.integers(0, 2)),
    st.just(storage("PersistentVolumeClaim", "data", spec={"volumeName": "disk"})),
    st.just(storage("PersistentVolume", "disk", spec={})),
)
EVENTS = st.lists(st.tuples(st.sampled_from(("apply", "apply", "apply", "delete", "run")), OBJECTS), max_size=30)
FIRST = [node("a", cpu=14, labels={"rack": "x"}), machine("a", reservedSystemCPUs="0"), priority_class("high", 9)]


class World(Live):
    """Also remembers the objects that an API server would have."""

    def __init__(self, *manifests):
        self.objects = {}
        super().__init__(*manifests)

    def apply(self, *manifests):
        self.objects |= {(each["kind"], each["metadata"]["name"]): each for each in manifests}
        super().apply(*manifests)

    def play(self, events):
        for verb, manifest in events:
            key = manifest["kind"], manifest["metadata"]["name"]
            if key in self.objects and (verb == "delete" or "nodeName" in self.objects[key].get("spec", ())):
                self.cluster.delete(read_object(self.objects.pop(key)))
            elif verb != "delete":
                self.apply(manifest)
            if verb == "run":
                self.run()


def state_of(cluster):
    """All that a decision reads, and the answers of the indexes."""
    ledger, arrays = cluster.ledger, cluster.ledger.arrays
    probe = read_object(pod("probe", 3, policy=ONE, labels={"app": "db"}, affinity=term("podAntiAffinity", "web")))
    with ledger.overlay():
        answer = place_gang(CycleState(cluster, Gang([probe])), diagnosed=True)
    return {
        "pods": cluster.pods.copy(),
        "waiting": set(cluster.queue.pods),
        "nodes": {
            name: (entry.node, entry.state, entry.requested.copy(), set(entry.pods), set(entry.nominated))
            for name, entry in ledger.entries.items()
        },
        "grids": {key: grid.clip(0).sum(axis=0).tolist() for key, grid in arrays.grids.items() if (grid > 0).any()},
        "resources": set(arrays.allocatable) if arrays.entries else (),
        "queues": {
            name: (set(pods), cluster.quota.tree.use_of(name)) for name, pods in cluster.quota.pods.items() if pods
        },
        "priorities": +ledger.priorities,
        "mix": list(ledger.mix.kinds()),
        "gangs": {key: vars(cluster.min_member(group)) for key, group in cluster.groups.items()},
        "budgets": {key: cluster.disruptions.allowed(key) for key in cluster.disruptions.budgets},
        "masks": [
            [(refusal, nodes.tolist()) for refusal, nodes in ledger.constraints.refusals(cluster.pods[uid])]
            for uid in sorted(cluster.pods)
        ],
        "answer": (answer[0].choice.entry.name, answer[0].choice.fit) if isinstance(answer, list) else answer,
    }


@settings(max_examples=settings().max_examples * 2)
@given(EVENTS, st.randoms())
def test_after_any_events_the_state_equals_one_rebuilt_from_the_same_objects(events, rng):
    world = World(*FIRST)
    world.play(events)
    # What only this term knew is dropped, as when a leader stands down.
    for uid in list(world.cluster.ledger.nominated_to):
        world.cluster.drop_nomination(uid)
    world.cluster.expire_evictions(float("inf"))
    objects = list(world.objects.values())
    rng.shuffle(objects)
    assert state_of(world.cluster) == state_of(Live(*objects).cluster)


@given(EVENTS, EVENTS, EVENTS)
def test_an_overlay_leaves_no_trace(before, inside, after):
    worlds = World(*FIRST), World(*FIRST)
    for world in worlds:
        world.play(before)
    cluster = worlds[0].cluster
    with cluster.overlay():
        visitor = World()
        visitor.cluster, visitor.cycle = cluster, Cycle(cluster, live=True)
        visitor.objects, visitor.pods = worlds[0].objects.copy(), worlds[0].pods.copy()
        visitor.play(inside[::2])
        with cluster.overlay():
            visitor.play(inside[1::2])
    assert state_of(cluster) == state_of(worlds[1].cluster)
    assert list(cluster.queue.pods) == list(worlds[1].cluster.queue.pods)
    for world in worlds:
        world.play(after)
    assert worlds[0].run() == worlds[1].run()
    assert worlds[0].binds == worlds[1].binds


def test_a_deleted_pod_and_a_cordon_are_undone():
    live = Live(node(cpu=4), pod("old", 3, nodeName="node"))
    with live.cluster.overlay():
        live.cluster.delete(read_object(live.pods["old"]))
        live.cluster.apply(read_object(node(cpu=4, spec={"unschedulable": True})))
    assert live.bound(pod("large", 2), pod("small", 1)) == ["small"]
    live.end("old")
    assert live.bound() == ["large"]


def rack_machine(name, rack, cpus, static):
    manifest = machine(name, cpus=cpus, reservedSystemCPUs=f"0,{cpus}", **(STATIC if static else {}))
    return manifest | {"metadata": {"name": name, "labels": {"rack": rack}}}


MACHINES = st.tuples(st.sampled_from("xyz"), st.sampled_from((5, 8)), st.booleans())
TERMS = (
    {},
    term("podAffinity", "job"),
    term("podAntiAffinity", "job", "kubernetes.io/hostname"),
    term("podAffinity", "job") | term("podAntiAffinity", "job", "kubernetes.io/hostname"),
)


@settings(max_examples=settings().max_examples * 3)
@given(
    st.lists(MACHINES, min_size=1, max_size=3),
    MACHINES,
    st.lists(st.tuples(st.integers(0, 2), st.integers(1, 4), st.sampled_from((1, 1, 9))), max_size=8),
    st.lists(st.integers(1, 7), min_size=2, max_size=5),
    st.sampled_from(TERMS),
    st.sampled_from((None, 0, 1, 2)),
    st.data(),
)
def test_an_empty_node_never_makes_a_placed_gang_wait(fleet, extra, running, sizes, affinity, allowed, data):
    manifests = [rack_machine(f"n{n}", *each) for n, each in enumerate(fleet)]
    manifests += [budget("db", allowed=allowed)] * (allowed is not None)
    manifests += [
        pod(f"old-{n}", cpus, nodeName=f"n{at % len(fleet)}", priority=priority, labels={"app": "db"})
        for n, (at, cpus, priority) in enumerate(running)
    ]
    sizes = data.draw(st.sampled_from((sizes, [sizes[0]] * len(sizes))))
    marks = {"policy": ONE, "group": "job", "priority": 5, "labels": {"app": "job"}, "affinity": affinity}
    manifests += [pod_group("job", len(sizes)), *(pod(f"m{n}", cpus, **marks) for n, cpus in enumerate(sizes))]
    if plan(*manifests)["m0"]["node"]:
        entry = plan(rack_machine(data.draw(st.sampled_from("az")), *extra), *manifests)["m0"]
        assert entry["node"] or "gave up" in entry["message"]
