"""A workload whose manifest differs from its running pods."""

import pytest

from numafit import InputError
from tests.support.manifests import node, planner_with, pod, schedule
from tests.support.workloads import ask, nodes, obj, pods_of, rolling, stored_pod, template, workload

D, S, DS = "Deployment", "StatefulSet", "DaemonSet"
SURGE, IN_PLACE = rolling(maxSurge=1, maxUnavailable=0), rolling(maxSurge=0, maxUnavailable=1)

# Three nodes of 8 CPUs with a pod of 5 on each. Then: the state, the replicas updated and old, and the pods that wait.
ENDS = {
    "a surge has no room": (workload(D, 3, 4), "sticks", 0, 3, 1),
    "a surge has room": (workload(D, 3, 3, strategy=SURGE), "finishes", 3, 0, 0),
    "old pods go first": (workload(D, 3, 8, strategy=IN_PLACE), "finishes", 3, 0, 0),
    "a share of unavailable pods rounds down": (
        workload(D, 3, 8, strategy=rolling(maxUnavailable="33%")),
        "sticks",
        0,
        3,
        1,
    ),
    "and may reach one": (workload(D, 3, 8, strategy=rolling(maxUnavailable="34%")), "finishes", 3, 0, 0),
    "a share of surge pods rounds up": (workload(D, 3, 9, strategy=rolling(maxSurge="34%")), "sticks", 0, 3, 2),
    "too large: one old pod is given up": (workload(D, 3, 40, strategy=IN_PLACE), "sticks", 0, 2, 1),
    "Recreate gives up all": (workload(D, 3, 40, strategy={"type": "Recreate"}), "sticks", 0, 0, 3),
    "fewer replicas leave room for the surge": (workload(D, 2, 8), "finishes", 2, 0, 0),
    "more replicas than fit": (workload(D, 4, 8, strategy=IN_PLACE), "sticks", 0, 3, 1),
    "no count keeps the running one": (workload(D, None, 3), "finishes", 3, 0, 0),
    "paused": (workload(D, 3, 40, paused=True), "held", 0, 3, 0),
    "a StatefulSet": (workload(S, 3, 8), "finishes", 3, 0, 0),
    "a StatefulSet that is too large": (workload(S, 3, 9), "sticks", 0, 2, 1),
    "two at a time": (workload(S, 3, 9, updateStrategy=rolling(maxUnavailable=2)), "sticks", 0, 1, 2),
    "a partition": (workload(S, 3, 8, updateStrategy=rolling(partition=2)), "finishes", 1, 2, 0),
    "a new ordinal comes first": (workload(S, 4, 8), "sticks", 0, 3, 1),
    "OnDelete": (workload(S, 3, 40, updateStrategy={"type": "OnDelete"}), "held", 0, 3, 0),
    "a DaemonSet": (workload(DS, None, 8), "finishes", 3, 0, 0),
    "a DaemonSet that is too large": (workload(DS, None, 9), "sticks", 0, 2, 1),
    "its share of unavailable pods rounds up": (
        workload(DS, None, 9, updateStrategy=rolling(maxUnavailable="34%")),
        "sticks",
        0,
        1,
        2,
    ),
    "its surge has room": (workload(DS, None, 3, updateStrategy=SURGE), "finishes", 3, 0, 0),
    "its surge has none": (workload(DS, None, 4, updateStrategy=SURGE), "sticks", 0, 3, 1),
}


@pytest.mark.parametrize("order", [1, -1], ids=["pods first", "workload first"])
@pytest.mark.parametrize(("changed", "state", "updated", "old", "waiting"), ENDS.values(), ids=list(ENDS))
def test_how_a_rollout_ends(changed, state, updated, old, waiting, order):
    planner = planner_with(*nodes(8), *[*pods_of(changed["kind"], "abc", 5), changed][::order])
    plan = planner.schedule()
    (rollout,) = plan.changes.rollouts
    assert (rollout.state, rollout.updated, rollout.old) == (state, updated, old)
    assert (sum(not each.node for each in plan.pods), plan.complete) == (waiting, state != "sticks")
    assert len(planner.cluster.ledger.node_of) == updated + old


def test_the_plan_says_where_it_sticks():
    found = ask(*nodes(8), *pods_of(S, "abc", 5), workload(S, 3, 9))
    assert [(each["name"], each["from"], each["workload"]) for each in found["pods"]] == [
        ("web-2", "c", "StatefulSet/web")
    ]
    assert found["rollouts"] == [
        {"namespace": "default", "workload": "StatefulSet/web", "strategy": "RollingUpdate", "state": "sticks"}
        | {"finishes": False, "replicas": 3, "updated": 0, "old": 2, "changes": ["resources"]}
        | {
            "message": "It sticks with 0 of 3 replicas updated: web-2 waits, "
            "and a maxUnavailable of 1 lets no more of the 2 old ones end."
        }
    ]


TERM = {"labelSelector": {"matchLabels": {"app": "db"}}, "topologyKey": "kubernetes.io/hostname"}
SPREAD = {"maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "DoNotSchedule"}
SPREAD |= {"labelSelector": {"matchLabels": {"app": "web"}}, "matchLabelKeys": ["pod-template-hash"]}
CHANGES = {
    "alignment": {"policy": "none"},
    "node selector": {"nodeSelector": {"kubernetes.io/hostname": "a"}},
    "tolerations": {"tolerations": [{"key": "gpu", "operator": "Exists"}]},
    "pod affinity": {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [TERM]}}},
    "topology spread": {"topologySpreadConstraints": [SPREAD]},
    "priority class": {"priorityClassName": "system-node-critical"},
    "scheduler": {"schedulerName": "numafit"},
}


@pytest.mark.parametrize(("name", "change"), CHANGES.items(), ids=list(CHANGES))
def test_each_field_that_scheduling_reads_starts_a_rollout(name, change):
    assert ask(*nodes(8), *pods_of(D, "a"), workload(D, 1, pods=change))["rollouts"][0]["changes"] == [name]
    assert ask(*nodes(8), *pods_of(D, "a", **change), workload(D, 1, pods=change))["pods"] == []


def test_what_a_cluster_adds_to_a_pod_starts_none():
    defaults = [{"key": "node.kubernetes.io/not-ready", "operator": "Exists", "effect": "NoExecute"}]
    running = pods_of(D, "a", tolerations=defaults, priority=7, priorityClassName="usual", schedulerName="numafit")
    assert ask(*nodes(8), *running, workload(D, 1, pods={"restartPolicy": "Always"})) == {
        "pods": [],
        "complete": True,
        "at": {},
    }


def test_new_pods_are_spread_among_their_own_revision():
    spread = {"topologySpreadConstraints": [SPREAD]}
    assert set(ask(*nodes(8), *pods_of(D, "ab", **spread), workload(D, 3, pods=spread))["at"].values()) == {"c"}
    # Counted with the old pod, a's share would be full, and b has no room.
    fleet = node("a", cpu=8), node("b", cpu=1)
    assert ask(*fleet, *pods_of(D, "a", **spread), workload(D, 1, 2, pods=spread))["at"] == {"web-0": "a"}


def test_a_rollout_that_is_under_way_goes_on():
    newer = stored_pod("web-77-0", "ReplicaSet/web-77", "c", 8, labels={"pod-template-hash": "77"})
    found = ask(*nodes(8), *pods_of(D, "ab", 5), newer, workload(D, 3, 8, strategy=IN_PLACE))
    assert (sorted(found["at"].values()), found["rollouts"][0]["updated"]) == (["a", "b"], 3)


def test_a_pending_old_pod_stops_an_ordered_stateful_set_only():
    running = pods_of(S, ["a", ""], 5)
    for policy, state in (("OrderedReady", "sticks"), ("Parallel", "finishes")):
        assert (
            ask(node("a", cpu=8), *running, workload(S, 2, 3, podManagementPolicy=policy))["rollouts"][0]["state"]
            == state
        )


@pytest.mark.parametrize("kind", [D, S])
def test_fewer_replicas_free_their_room(kind):
    found = ask(*nodes(8), *pods_of(kind, "abc", 5), workload(kind, 2, 5), pod("large", 8))
    assert (list(found["at"]), found["complete"], found["rollouts"][0]["changes"]) == (["large"], True, ["replicas"])


def test_a_stuck_rollout_goes_on_in_the_next_plan():
    planner = planner_with(*nodes(8), *pods_of(D, "abc", 5), workload(D, 3, 4))
    assert not planner.schedule().complete
    planner.apply(node("d", cpu=8))
    plan = planner.schedule()
    assert (plan.complete, plan.changes.rollouts[0].updated, len(planner.cluster.pods)) == (True, 3, 3)
    assert schedule(planner) == {}


def test_a_job_s_running_pods_are_not_replaced_and_the_plan_says_so():
    found = ask(*nodes(8), stored_pod("web-x", "Job/web", "a"), obj("batch/v1", "Job", "web", template=template(40)))
    assert (found["pods"], found["rollouts"][0]["state"]) == ([], "held")


def test_a_leader_worker_set_rolls_group_by_group():
    def member(group, worker, where):
        labels = {"name": "web", "group-index": str(group)}
        name = f"web-{group}" + "-1" * worker
        return stored_pod(
            name, "StatefulSet/web", where, 4, labels={f"leaderworkerset.sigs.k8s.io/{k}": v for k, v in labels.items()}
        )

    def rolled(cpu, **limits):
        groups = {"size": 2, "workerTemplate": template(cpu)}
        strategy = {"rollingUpdateConfiguration": limits}
        changed = obj(
            "leaderworkerset.x-k8s.io/v1",
            "LeaderWorkerSet",
            "web",
            replicas=2,
            leaderWorkerTemplate=groups,
            rolloutStrategy=strategy,
        )
        running = (member(group, worker, "ab"[group]) for group in (0, 1) for worker in (0, 1))
        return ask(*nodes(8, "ab"), *running, changed)

    assert rolled(3)["rollouts"][0]["updated"] == 2
    assert rolled(5)["at"] == {"web-1": "b", "web-1-1": None}
    assert rolled(3, maxSurge=1, maxUnavailable=0)["at"] == {"web-1": None, "web-1-1": None}


@pytest.mark.parametrize(
    ("strategy", "message"),
    [
        (rolling(maxSurge=0, maxUnavailable="0%"), "both 0"),
        (rolling(maxSurge="many"), r"spec.strategy.rollingUpdate.maxSurge: 'many' is not valid"),
        ({"type": "Rolling"}, "did you mean RollingUpdate"),
    ],
)
def test_a_bad_strategy_is_named(strategy, message):
    with pytest.raises(InputError, match=f"Deployment web: .*{message}"):
        planner_with(workload(D, 1, strategy=strategy))
