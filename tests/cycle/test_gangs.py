import pytest

from numafit.cycle.decisions import Evict
from tests.support.manifests import machine, node, plan, pod, pod_group, queue
from tests.support.simulated import Live

ONE = "single-numa-node"
M = machine(reservedSystemCPUs="0,8")
IMPATIENT = {"gang.reserveAfterSeconds": 10, "gang.completeWithinSeconds": 20}
CONFIG = {"tiers": [{"plugins": [{"name": "gang", "arguments": IMPATIENT}]}]}


def member(name, cpu, task="", group="job", **more):
    return pod(name, cpu, policy=ONE, group=group, labels={"volcano.sh/task-spec": task}, **more)


def coscheduled(min_member, *cpus, **spec):
    group = pod_group("job", min_member, **spec) | {"apiVersion": "scheduling.x-k8s.io/v1alpha1"}
    label = {"scheduling.x-k8s.io/pod-group": "job"}
    return [group, *(pod(name, cpu, policy=ONE, labels=label) for name, cpu in zip("abc", cpus, strict=False))]


THREE = [member(name, 4) for name in "abc"]
TASKS = pod_group("job", 2, minTaskMember={"ps": 1, "worker": 1})

# Each row wants the pods that get a node, and a part of every other pod's message.
CASES = {
    "all fit": ([pod_group("job", 2), *THREE[:2]], "ab", ""),
    "the totals fit and the cells do not": ([pod_group("job", 3), *THREE], "", "needs 3 more pods placed together"),
    "the minimum is enough": ([pod_group("job", 2), *THREE], "ab", "needs 4 CPUs in one cell"),
    "members above it go on alone": ([pod_group("job", 1), *THREE[:2]], "ab", ""),
    "a gang that cannot run blocks nobody": ([pod_group("job", 3), *THREE, pod("z", 7, policy=ONE)], "z", "gang job"),
    "the group may come last": ([*THREE, pod_group("job", 3)], "", "gang job"),
    "the group is missing": (THREE[:1], "", "PodGroup job does not exist"),
    "members are missing": ([pod_group("job", 3), *THREE[:2]], "", "needs 3 more pods and has 2 ready"),
    "a gated member is not ready": (
        [pod_group("job", 2), THREE[0], member("b", 1, schedulingGates=[{"name": "gate"}])],
        "",
        "",
    ),
    "running members count": ([pod_group("job", 2), member("z", 1, nodeName="node"), THREE[0]], "a", ""),
    "each task gets its minimum": (
        [TASKS, member("a", 4, "worker"), member("b", 4, "worker"), member("c", 4, "ps")],
        "ac",
        "",
    ),
    "a task has no pods": ([TASKS, member("a", 1, "worker"), member("b", 1, "worker")], "", "more pods of task ps"),
    "unlike members fit in another order": (
        [pod_group("job", 4), *(member(name, cpu) for name, cpu in zip("abcd", (2, 2, 5, 5), strict=True))],
        "abcd",
        "",
    ),
    "a coscheduling group": (coscheduled(3, 4, 4, 4), "", "gang job"),
    "its minResources": (coscheduled(1, 1, minResources={"cpu": 20}), "", "minResources of 20 cpu; 14 is free"),
    "a queue's capability": (
        [queue("small", cpu=6), pod_group("job", 2, queue="small"), *THREE[:2]],
        "",
        "the capability of queue small has 2 left",
    ),
    "it counts running pods": (
        [queue("default", cpu=6), pod_group("job", 1), member("z", 4, nodeName="node"), THREE[0]],
        "",
        "has 2 left",
    ),
    "a closed queue": ([queue("shut", "Closed"), pod_group("job", 1, queue="shut"), THREE[0]], "", "shut is closed"),
    "a hard limit, and no HyperNode": (
        [pod_group("job", 1, networkTopology={"mode": "hard"}), THREE[0]],
        "",
        "must stay within one HyperNode",
    ),
}


@pytest.mark.parametrize(("manifests", "placed", "cause"), CASES.values(), ids=list(CASES))
def test_plan(manifests, placed, cause):
    entries = plan(M, *manifests)
    assert "".join(name for name, entry in entries.items() if entry["node"]) == placed
    assert all(cause in entry["message"] for entry in entries.values() if not entry["node"])


@pytest.mark.parametrize(
    "kubelet", [{}, {"cpuManagerPolicy": "static", "topologyManagerPolicy": ONE}], ids=["pin", "predict"]
)
def test_a_gang_that_fills_every_cell_is_arranged(kubelet):
    machines = [machine(name, cpus=13, reservedSystemCPUs="0,13", **kubelet) for name in "ab"]
    members = [member(f"m{index}", cpu) for index, cpu in enumerate((7, 6, 5, 5, 4, *[3] * 7))]
    assert all(entry["node"] for entry in plan(*machines, pod_group("job", len(members)), *members).values())


def test_a_gang_with_pod_affinity_goes_to_a_domain_that_holds_it():
    term = {"labelSelector": {"matchLabels": {"volcano.sh/task-spec": "worker"}}, "topologyKey": "rack"}
    affinity = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    racks = {"a": "small", "b": "large", "c": "large"}
    nodes = [each for name, rack in racks.items() for each in (node(name, labels={"rack": rack}), machine(name))]
    entries = plan(*nodes, pod_group("job", 3), *(member(name, 6, "worker", affinity=affinity) for name in "xyz"))
    assert {entry["node"] for entry in entries.values()} == {"b", "c"}


def test_a_gang_starts_when_its_last_member_arrives():
    live = Live(node(cpu=14), M, pod_group("job", 2))
    assert live.bound(THREE[0]) == []
    assert live.bound(THREE[1]) == ["a", "b"]


def test_a_gang_that_was_cut_short_is_completed_before_more_important_pods():
    live = Live(node(cpu=14), M, pod_group("job", 1), member("a", 7))
    live.run()
    urgent = pod("urgent", 7, policy=ONE, priority=10, preemptionPolicy="Never")
    assert live.bound(pod_group("job", 2), urgent, member("b", 7)) == ["b"]


def test_or_evicted_after_the_deadline():
    live = Live(node(cpu=14), M, pod_group("job", 1), member("a", 7), pod("other", 7, policy=ONE), config=CONFIG)
    live.run()
    live.run(pod_group("job", 2), member("b", 7))
    assert not any(isinstance(each, Evict) for each in live.run(after=15))
    assert [each.pod.name for each in live.run(after=6) if isinstance(each, Evict)] == ["a"]


def crowded(*gang):
    live = Live(node(cpu=14), M, *(pod(f"small-{n}", 3, policy=ONE) for n in range(4)), config=CONFIG)
    live.run()
    live.run(pod_group("job", len(gang)), *gang)
    return live


def test_freed_room_is_kept_for_a_gang_that_has_waited():
    live = crowded(member("a", 7), member("b", 7))
    live.end("small-0")
    assert live.bound(pod("early", 3, policy=ONE)) == ["early"]
    live.run(after=10)
    live.end("small-1", "small-2")
    assert live.bound(pod("late", 3, policy=ONE)) == []
    assert "Freed room is kept for it" in live.message("a")
    assert live.bound(pod("urgent", 3, policy=ONE, priority=1)) == ["urgent"]
    live.end("early", "small-3", "urgent")
    assert live.bound() == ["a", "b"]


def test_no_room_is_kept_for_a_gang_that_could_never_fit():
    live = crowded(*THREE)
    live.run(after=11)
    live.end("small-0")
    assert live.bound(pod("late", 3, policy=ONE)) == ["late"]


def test_kept_room_is_given_up_with_the_gang():
    live = crowded(member("a", 7), member("b", 7))
    live.run(after=11)
    live.end("small-0")
    assert live.bound(pod("late", 3, policy=ONE)) == []
    live.delete("a")
    assert live.bound() + live.bound(after=60) == ["late"]
