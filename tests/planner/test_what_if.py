"""--drain, --lose and --add-like."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from numafit import InputError
from tests.support import dra
from tests.support.commands import data, invoke, prose
from tests.support.manifests import STATIC, budget, machine, node, planner_with, pod, pod_group
from tests.support.workloads import ask, nodes, pods_of, rolling, stored_pod, workload

D, ONE = "Deployment", "single-numa-node"


def zoned(name, zone, cpu=8):
    return node(name, cpu=cpu, labels={"zone": zone})


@pytest.mark.parametrize("how", ["drain", "lose"])
def test_controllers_replace_their_pods_and_the_others_are_named(how):
    owners = {"bare": "", "logs": "DaemonSet/logs", "db-0": "StatefulSet/db", "batch": "Job/batch", "odd": "Thing/odd"}
    found = ask(*nodes(8, "ab"), *(stored_pod(name, owner, "a") for name, owner in owners.items()), **{how: ["a"]})
    assert (found["at"], found["complete"]) == ({"db-0": "b", "batch": "b", "odd": "b"}, True)
    assert [(each["from"], len(each.get("warnings", ()))) for each in found["pods"]] == [("a", 0), ("a", 1), ("a", 1)]
    assert [(each["name"], each["node"]) for each in found["lost"]] == [("bare", "a")]
    assert found["nodes"] == [{"name": "a", "change": how, "finishes": True, "blocked": []}]


def test_selectors_and_names_combine():
    fleet = zoned("a", "x"), zoned("b", "x"), zoned("c", "y"), zoned("d", "y")
    found = ask(*fleet, *pods_of(D, "abc", 3), lose=["zone=x"], drain=["c", "node/a"])
    assert [(each["name"], each["change"]) for each in found["nodes"]] == [("a", "lose"), ("b", "lose"), ("c", "drain")]
    assert (list(found["at"].values()), found["complete"]) == (["d", "d", None], False)


@pytest.mark.parametrize(
    ("question", "message"),
    [
        ({"drain": ["node-1"]}, "--drain: no node has the name or the labels 'node-1'; did you mean node-a"),
        ({"lose": ["zone in"]}, "--lose: the selector 'zone in' cannot be read"),
        ({"lose": [" "]}, "--lose is empty"),
        ({"add_like": "zone=x"}, "--add-like: the files have no node 'zone=x'"),
    ],
)
def test_a_node_that_is_not_there_is_an_error(question, message):
    with pytest.raises(InputError, match=message):
        ask(node("node-a"), **question)


# Three pods of 2 CPUs on a, and room for so many on b. Then: the pods that stay on a, and those that wait.
BUDGETS = {
    "one at a time": (budget("web", maxUnavailable=1), 3, 0, 0),
    "it stops at the first that waits": (budget("web", maxUnavailable=1), 1, 1, 1),
    "a share rounds up": (budget("web", maxUnavailable="34%"), 0, 1, 2),
    "minAvailable": (budget("web", minAvailable=1), 0, 1, 2),
    "none may go": (budget("web", minAvailable="100%"), 3, 3, 0),
    "its status knows of pods that are not ready": (budget("web", allowed=0, maxUnavailable=1), 3, 3, 0),
    "a status is used up, and comes back": (budget("web", allowed=1, maxUnavailable=1), 1, 1, 1),
    "another's budget": (budget("db", minAvailable="100%"), 0, 0, 3),
}


@pytest.mark.parametrize(("rule", "room", "blocked", "waiting"), BUDGETS.values(), ids=list(BUDGETS))
def test_a_drain_keeps_budgets_and_a_loss_does_not(rule, room, blocked, waiting):
    cluster = node("a", cpu=8), node("b", cpu=2 * room + 1), *pods_of(D, "aaa", 2), rule
    found = ask(*cluster, drain=["a"])
    assert (len(found["nodes"][0]["blocked"]), list(found["at"].values()).count(None)) == (blocked, waiting)
    assert found["complete"] == (not blocked and not waiting)
    assert len(ask(*cluster, lose=["a"])["pods"]) == 3


def test_a_lost_pod_that_waits_uses_up_the_budget_of_a_drain():
    cluster = *nodes(5, "ab"), *pods_of(D, "ab", 5), budget("web", allowed=1, maxUnavailable=1)
    (blocked,) = ask(*cluster, lose=["a"], drain=["b"])["nodes"][1]["blocked"]
    assert blocked["message"] == "PodDisruptionBudget web allows no eviction while web-5d9c-0 waits"


def test_a_pod_under_two_budgets_cannot_be_evicted():
    second = budget("web", maxUnavailable=3) | {"metadata": {"name": "also"}}
    found = ask(*nodes(8), *pods_of(D, "a"), budget("web", maxUnavailable=3), second, drain=["a"])
    assert "two disruption budgets" in found["nodes"][0]["blocked"][0]["message"]


def test_a_replacement_s_victims_come_back_too():
    found = ask(*nodes(8, "ab"), *pods_of(D, "a", 8, priority=9), *pods_of(D, "b", 8, "low"), lose=["a"])
    assert (found["at"], found["complete"]) == ({"web-5d9c-0": "b", "low-5d9c-0": None}, False)


@pytest.mark.parametrize("how", ["drain", "lose"])
def test_a_pod_that_changes_only_when_deleted_comes_back_changed(how):
    changed = workload("StatefulSet", 2, 9, updateStrategy={"type": "OnDelete"})
    assert ask(*nodes(8), *pods_of("StatefulSet", "ab"), changed, **{how: ["a"]})["at"] == {"web-0": None}


def test_below_a_partition_a_pod_comes_back_as_it_was():
    changed = workload("StatefulSet", 2, 9, updateStrategy=rolling(partition=2))
    assert ask(*nodes(8, "ab"), *pods_of("StatefulSet", "ab"), changed, drain=["a"])["at"] == {"web-0": "b"}


def test_claimed_devices_move_with_a_pod_and_come_with_a_copy():
    gpus = [dra.device(f"gpu-{index}") for index in (0, 1)]
    cluster = (
        node("a"),
        dra.device_class("gpu", dra.GPU_DRIVER),
        dra.resource_slice("a", gpus),
        dra.template(gpu=dra.ask()),
    )
    running = stored_pod("old", "StatefulSet/old", "a", resourceClaims=dra.from_template())
    running["status"]["resourceClaimStatuses"] = [{"name": "accel", "resourceClaimName": "own"}]
    own = dra.claim("own", gpu=dra.ask(), status=dra.allocated("a", "gpu-0", pods=["old"]))
    more = workload(D, 2, pods={"resourceClaims": dra.from_template()})
    found = ask(*cluster, own, running, more, drain=["a"], add_like="a")
    assert found["added"]["count"] == 2
    assert [each["claims"]["accel"][0]["pool"] for each in found["pods"]] == list(found["at"].values())


def test_a_lost_zone_s_spread_gets_a_warning():
    rule = {
        "maxSkew": 1,
        "topologyKey": "zone",
        "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": {"matchLabels": {"app": "web"}},
    }
    cluster = zoned("a", "x"), zoned("b", "y"), *pods_of(D, "ab", topologySpreadConstraints=[rule])
    assert (planner := planner_with(*cluster)).schedule(lose=["zone=x"]).complete
    assert [text.partition(",")[0] for text in planner.warnings] == ["Deployment/web is spread by zone"]
    assert not ask(*cluster, drain=["zone=x"])["complete"]


def members(count, cpu):
    return pod_group("job", count), *(pod(f"w{index}", cpu, group="job") for index in range(count))


# The model has two cells of 8 CPUs, and is full.
COUNTS = {
    "nothing waits": ([], 0),
    "by totals": ([workload(D, 5, 5, "new")], 2),
    "by cells": ([workload(D, 5, 5, "new", pods={"policy": ONE})], 3),
    "a DaemonSet takes its share": ([workload(D, 5, 5, "new"), workload("DaemonSet", None, 2, "logs")], 3),
    "and so does one that only its pod shows": (
        [workload(D, 5, 5, "new"), stored_pod("logs-x", "DaemonSet/logs", "a", 2)],
        3,
    ),
    "but not one for other nodes": (
        [workload(D, 5, 5, "new"), workload("DaemonSet", None, 2, "logs", pods={"nodeSelector": {"gpu": "yes"}})],
        2,
    ),
    "a gang": (members(7, 9), 7),
    "a surge": ([workload(D, 1, 13)], 1),
    "too large": ([pod(cpu=17), pod("small", 9)], None),
    "a label that no copy has": ([pod(nodeSelector={"gpu": "yes"})], None),
}


@pytest.mark.parametrize(("more", "count"), COUNTS.values(), ids=list(COUNTS))
def test_the_copies_that_are_needed(more, count):
    planner = planner_with(machine("a"), *pods_of(D, "a", 14), *more)
    plan = planner.schedule(add_like="a")
    assert (plan.to_dict()["added"]["count"], plan.complete) == (count, count is not None)
    assert len(planner.cluster.ledger.entries) == 1 + (count or 0)


def test_a_copy_is_empty_and_well_and_has_its_own_name():
    taints = [{"key": "node.kubernetes.io/unreachable", "effect": "NoSchedule"}]
    held = {"pods": {"u": {"containers": {"app": {"cpus": "1-15", "exclusive": True}}}}}
    model = (
        node("a", spec={"taints": taints, "unschedulable": True}),
        machine("a", reservedSystemCPUs="0", **STATIC) | {"status": held},
    )
    apart = {"labelSelector": {"matchLabels": {"app": "web"}}, "topologyKey": "kubernetes.io/hostname"}
    wishes = {
        "policy": ONE,
        "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}},
    }
    found = ask(*model, workload(D, 3, 2, pods=wishes), add_like="a")
    assert found["added"] == {"like": "a", "count": 3, "nodes": ["a-copy1", "a-copy2", "a-copy3"]}


def test_a_lost_node_can_be_the_model_and_a_drain_goes_on_to_the_copies():
    cluster = *nodes(8, "ab"), *pods_of(D, "aabb", 4), budget("web", maxUnavailable=1)
    found = ask(*cluster, lose=["a"], drain=["b"], add_like="a")
    assert (found["added"]["count"], found["complete"], len(found["pods"])) == (2, True, 4)


def test_what_no_copy_helps_is_named_with_the_count_for_the_rest():
    message = ask(node("a", cpu=8), pod("huge", 9), workload(D, 3, 8), add_like="a")["added"]["message"]
    assert message == "No number of copies of a would do: default/huge would still wait. The other pods use 2 copies."


@settings(max_examples=25)
@given(
    st.lists(st.tuples(st.integers(1, 8), st.sampled_from([ONE, None]), st.integers(1, 6)), max_size=5), st.booleans()
)
def test_the_count_fits_and_one_fewer_does_not(shapes, spreads):
    """Checked by plain plans, with the nodes typed out."""
    config = {"tiers": [{"plugins": [{"name": "nodeorder"}]}]} if spreads else None
    pods = [workload(D, count, cpu, f"w{i}", pods={"policy": policy}) for i, (cpu, policy, count) in enumerate(shapes)]
    pods.append(workload("DaemonSet", None, 1, "logs"))

    def fits(copies):
        typed = (machine(f"a-copy{index + 1}") for index in range(copies))
        return planner_with(machine("a"), *typed, *pods, config=config).schedule().complete

    count = planner_with(machine("a"), *pods, config=config).schedule(add_like="a").changes.added.count
    assert fits(count)
    assert count == 0 or not fits(count - 1)


CLUSTER = [
    *nodes(8, "ab"),
    *pods_of(D, "aab", 4),
    stored_pod("debug", "", "a", None, "sh"),
    budget("web", maxUnavailable=1),
]


def test_the_text_tells_all_of_it():
    text = prose("plan", "--drain", "a", "--lose", "b", manifests=CLUSTER)
    assert "Lost: b Not drained: a web-5d9c-0, web-5d9c-1: PodDisruptionBudget web allows no eviction while" in text
    assert "Gone for good: 1 pod debug: no controller brings it back" in text
    assert text.endswith("1 node is not drained.")
    assert "Add: 1 node like a" in prose("plan", "--drain", "a", "--add-like", "a", manifests=CLUSTER)


def test_explain_and_how_many_take_the_same_question():
    assert invoke("explain", "web-5d9c-1", "--drain", "a", manifests=CLUSTER).exit_code == 1
    more = [*nodes(8), workload(D, 1, 4)]
    assert data("plan", "--how-many", "--lose", "a", manifests=more)["howMany"]["copies"] == 3
