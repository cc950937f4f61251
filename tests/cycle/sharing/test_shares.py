import pytest
from hypothesis import given
from hypothesis import strategies as st

from numafit import InputError, Planner
from numafit.cycle.cache.shares import by_weight
from numafit.formats.parsing.documents import parse_documents
from numafit.model.batch import Queue
from tests.support import dra
from tests.support.manifests import GPU, node, plan, planner_with, pod, pod_group, schedule
from tests.support.paths import DATA
from tests.support.sharing import CAPACITY, NESTED, PROPORTION, QUEUE, gpu_nodes, gpus_held, sharing, team, work
from tests.support.simulated import Live

# Each row has a configuration, the queues, how many GPUs each asks for, and how many of the 24 it then holds.
SHARES = {
    "equal weights": (PROPORTION, [team("a"), team("b")], {"a": 24, "b": 24}, {"a": 12, "b": 12}),
    "1, 2 and 3": (
        PROPORTION,
        [team("a"), team("b", weight=2), team("c", weight=3)],
        {"a": 24, "b": 24, "c": 24},
        {"a": 4, "b": 8, "c": 12},
    ),
    "what one does not ask for goes to the others": (
        PROPORTION,
        [team("a"), team("b", weight=2), team("c", weight=3)],
        {"a": 24, "b": 24, "c": 3},
        {"a": 7, "b": 14, "c": 3},
    ),
    "and so does what it may not have": (
        PROPORTION,
        [team("a", capability=2), team("b"), team("c")],
        {"a": 24, "b": 24, "c": 24},
        {"a": 2, "b": 11, "c": 11},
    ),
    "a guarantee above the weight's share": (
        PROPORTION,
        [team("a", guarantee=16), team("b"), team("c")],
        {"a": 24, "b": 24, "c": 24},
        {"a": 16, "b": 4, "c": 4},
    ),
    "an idle queue's guarantee stays free": (PROPORTION, [team("a", guarantee=6), team("b")], {"b": 24}, {"b": 18}),
    "no GPU is lost to rounding": (
        PROPORTION,
        [team("a", weight=2), team("b", weight=2), team("c", weight=3)],
        {"a": 24, "b": 24, "c": 24},
        {"a": 7, "b": 7, "c": 10},
    ),
    "a queue that is only named": (PROPORTION, [team("a", weight=2)], {"a": 24, "b": 24}, {"a": 16, "b": 8}),
    "deserved": (CAPACITY, [team("a", deserved=6), team("b", deserved=18)], {"a": 24, "b": 24}, {"a": 6, "b": 18}),
    "what is idle is borrowed": (CAPACITY, [team("a", deserved=6), team("b", deserved=18)], {"a": 24}, {"a": 24}),
    "in proportion to what each deserves": (
        CAPACITY,
        [team("a", deserved=2), team("b", deserved=4)],
        {"a": 24, "b": 24},
        {"a": 8, "b": 16},
    ),
    "but not a guarantee": (CAPACITY, [team("a", deserved=6), team("b", guarantee=4)], {"a": 24}, {"a": 20}),
    "a queue's priority goes first": (
        sharing("capacity", actions="allocate"),
        [team("a", deserved=20), team("b", deserved=4, priority=1)],
        {"a": 24, "b": 10},
        {"a": 14, "b": 10},
    ),
    "nested: a sibling's part stays in the family": (
        NESTED,
        [
            *(team(name, deserved=12) for name in ("lab", "shop")),
            *(team(name, parent="lab", deserved=6) for name in "ab"),
            team("c", parent="shop", deserved=12),
        ],
        {"a": 24, "c": 24},
        {"a": 12, "c": 12},
    ),
    "nested: a parent's capability": (
        NESTED,
        [team("lab", capability=9), team("a", parent="lab", deserved=1), team("b", parent="lab", deserved=2)],
        {"a": 24, "b": 24},
        {"a": 3, "b": 6},
    ),
    "nested: a sibling's guarantee": (
        NESTED,
        [team("lab", capability=10, guarantee=4), team("a", parent="lab"), team("b", parent="lab", guarantee=4)],
        {"a": 24},
        {"a": 6},
    ),
    "a grandparent's capability holds without sharing": (
        None,
        [team("firm", capability=5), team("lab", parent="firm"), team("a", parent="lab"), team("b", parent="firm")],
        {"a": 3, "b": 24},
        {"a": 3, "b": 2},
    ),
    "a circle of parents": (
        NESTED,
        [team("a", parent="b", capability=5), team("b", parent="a", capability=3)],
        {"a": 24},
        {"a": 3},
    ),
}


@pytest.mark.parametrize(("config", "queues", "asked", "held"), SHARES.values(), ids=list(SHARES))
def test_shares(config, queues, asked, held):
    planner = planner_with(*gpu_nodes(3), *queues, config=config)
    schedule(planner, *(each for name, count in asked.items() for each in work(name, count)))
    assert gpus_held(planner.cluster) == held


@given(
    st.lists(st.tuples(st.integers(1, 9), st.integers(0, 5), st.integers(0, 40)), min_size=1, max_size=6),
    st.integers(30, 99),
)
def test_shares_by_weight_use_the_cluster_and_no_queue_envies_another(rows, total):
    queues = {str(n): Queue(str(n), weight=row[0], guarantee=(("x", row[1]),)) for n, row in enumerate(rows)}
    demand = {str(n): {"x": row[2]} for n, row in enumerate(rows)}
    found = by_weight(queues, {name: {} for name in queues}, demand, {"x": total})
    shares = [(found[name].get("x", 0), *row) for name, row in zip(queues, rows, strict=True)]
    assert sum(share for share, *_ in shares) == min(total, sum(max(row[1:]) for row in rows))
    for share, weight, least, asked in shares:
        assert least <= share <= max(least, asked)
        rivals = [(other - 1) / its_weight for other, its_weight, its_least, _ in shares if other > its_least]
        assert share >= asked or all(level < (share + 1) / weight for level in rivals)


def test_jobs_of_one_queue_get_equal_dominant_shares():
    """The example of the paper that introduced DRF: 9 CPUs and 18Gi, for tasks of (1, 4Gi) and of (3, 1Gi)."""
    jobs = [pod_group(name, 1) for name in "ab"]
    pods = [
        pod(f"{job}{n}", *size, group=job) for job, size in (("a", (1, "4Gi")), ("b", (3, "1Gi"))) for n in range(9)
    ]
    entries = plan(node(cpu=9, memory="18Gi"), *jobs, *pods, config=sharing("drf"))
    assert [name for name, entry in entries.items() if entry["node"]] == ["a0", "a1", "a2", "b0", "b1"]


def test_task_priority_orders_the_pods_of_one_job_only():
    def task(name, priority, group):
        return pod(name, group=group, annotations={"volcano.sh/task-priority": str(priority)})

    groups = [pod_group(name, 1) for name in ("old", "new")]
    entries = plan(
        node(cpu=2), *groups, task("a", 1, "old"), task("b", 5, "old"), task("c", 3, "old"), task("d", 9, "new")
    )
    assert [name for name, entry in entries.items() if entry["node"]] == ["b", "c"]


def test_a_pod_above_its_share_is_told_so():
    entries = plan(
        *gpu_nodes(1), team("a"), team("b"), *work("a", 8), *work("b", 4, nodeSelector={"x": "y"}), config=PROPORTION
    )
    assert "the share of queue a has 0 left" in entries["a-7"]["message"]


def test_two_gangs_that_are_each_above_their_share_run_in_turn():
    gangs = [[pod_group(name, 6, queue=name), *work(name, 6, group=name)] for name in "ab"]
    live = Live(*gpu_nodes(1), team("a"), team("b"), config=PROPORTION)
    first = live.bound(*gangs[0], *gangs[1]) + live.bound()
    assert {name[0] for name in first} == {"a"}
    live.end(*first)
    assert len(live.bound()) == 6


def test_a_share_grows_when_a_rivals_waiting_pods_are_deleted():
    live = Live(*gpu_nodes(1), *work("b", 4, nodeSelector={"x": "y"}), config=PROPORTION)
    assert len(live.bound(*work("a", 8))) == 4
    for number in range(4):
        live.delete(f"b-{number}")
    assert len(live.bound()) == 4


def test_proportion_and_capacity_exclude_each_other():
    with pytest.raises(InputError, match="keep one of them"):
        Planner(sharing("proportion", "capacity"))


def fault(name, config=None):
    path = DATA / "faults" / f"{name}.yaml"
    return plan(*(document for _, document in parse_documents(path.read_bytes(), str(path))), config=config)


@pytest.mark.parametrize("config", [None, PROPORTION, NESTED], ids=["default", "proportion", "capacity"])
@pytest.mark.parametrize(
    ("name", "placed", "victims"),
    [
        ("parent-queue-limits-its-children", ["one-t-0"], 0),
        ("min-resources-are-kept-in-the-queue", ["a-driver"], 0),
        ("elastic-job-preempts-only-for-its-minimum", ["new-t-0"], 1),
        ("priority-preempts-inside-a-full-queue", ["rush-t-0"], 1),
    ],
)
def test_volcanos_queues(name, placed, victims, config):
    entries = fault(name, config)
    assert [key for key, entry in entries.items() if entry["node"]] == placed
    assert sum(len(entry.get("preempts", ())) for entry in entries.values()) == victims


def job(name, cpus, **spec):
    return [pod_group(name, 1, minResources={"cpu": cpus}, **spec), pod(name, 1, group=name)]


def test_overcommit_lets_in_a_fifth_more_than_the_cluster():
    entries = plan(node(cpu=10), *job("a", 8), *job("b", 5), *job("c", 4), config=sharing("overcommit"))
    assert [name for name, entry in entries.items() if entry["node"]] == ["a", "c"]
    assert "has minResources of 5 cpu, and an overcommit-factor of 1.2 leaves 4" in entries["b"]["message"]


def test_overcommit_does_not_keep_out_a_job_that_could_reclaim():
    planner = planner_with(node(cpu=4), config=sharing("overcommit", "proportion"))
    schedule(planner, *(pod(f"a{n}", annotations={QUEUE: "a"}) for n in range(4)))
    assert len(schedule(planner, *job("b", 1, queue="b"))["b"]["preempts"]) == 1


def elastic_quota(group, name, namespace, labels=None, annotations=None, **spec):
    metadata = {"name": name, "namespace": namespace, "labels": labels or {}, "annotations": annotations or {}}
    spec = {key: {GPU: amount} for key, amount in spec.items()}
    return {"apiVersion": f"{group}/v1alpha1", "kind": "ElasticQuota", "metadata": metadata, "spec": spec}


def in_namespace(namespace, count, **labels):
    pods = [pod(f"{namespace}-{n}", "100m", gpus=1, labels=labels, schedulerName="numafit") for n in range(count)]
    return [each | {"metadata": each["metadata"] | {"namespace": namespace}} for each in pods]


def test_an_elastic_quota_lends_its_min_and_takes_it_back():
    quotas = [elastic_quota("scheduling.x-k8s.io", "q", name, min=4, max=6) for name in "ab"]
    planner = planner_with(*gpu_nodes(1), *in_namespace("a", 8), *quotas, config=CAPACITY)
    planner.schedule()
    assert gpus_held(planner.cluster) == {"quota/a/q": 6}
    schedule(planner, *in_namespace("b", 8))
    assert gpus_held(planner.cluster) == {"quota/a/q": 4, "quota/b/q": 4}


def test_koordinators_quotas_take_pods_by_label_and_by_namespace_and_nest():
    prefix, group = "quota.scheduling.koordinator.sh", "scheduling.sigs.k8s.io"
    child = {f"{prefix}/parent": "all"}
    quotas = [
        elastic_quota(group, "all", "default", max=6),
        elastic_quota(group, "a", "a", child, max=1),
        elastic_quota(group, "listed", "default", child, {f"{prefix}/namespaces": '["b"]'}, max=2),
        elastic_quota(group, "named", "default", child, max=8),
    ]
    pods = *in_namespace("a", 4), *in_namespace("b", 4), *in_namespace("c", 4, **{f"{prefix}/name": "named"})
    planner = planner_with(*gpu_nodes(1), *quotas, *pods)
    planner.schedule()
    assert gpus_held(planner.cluster) == {"quota/a": 1, "quota/listed": 2, "quota/named": 3}


CLASS = "deviceclass/gpu"


def claimed_gpus(count):
    return [node("n0"), *dra.CLASSES, dra.resource_slice("n0", [dra.device(f"gpu-{n}") for n in range(count)])]


def test_claimed_devices_are_shared_and_reclaimed_by_class():
    planner = planner_with(*claimed_gpus(8), team("b", weight=3), config=PROPORTION)
    schedule(planner, *work("a", 8, 0, resourceClaims=dra.from_template()), dra.template(gpu=dra.ask()))
    assert planner.cluster.quota.tree.used("a", CLASS) == 8
    schedule(planner, *work("b", 8, 0, resourceClaims=dra.from_template()))
    assert [planner.cluster.quota.tree.used(name, CLASS) for name in "ab"] == [2, 6]


def test_a_claim_that_pods_share_counts_once():
    claims = [dra.claim(name, gpu=dra.ask(count=2)) for name in ("one", "two")]
    planner = planner_with(*claimed_gpus(8), team("a", capability={CLASS: 3}), *claims)
    sharers = work("a", 3, 0, resourceClaims=dra.naming("one"))
    found = schedule(planner, *sharers, *work("a", 1, 0, prefix="late", resourceClaims=dra.naming("two")))
    assert [entry["node"] for entry in found.values()] == ["n0", "n0", "n0", None]
    assert "capability of queue a has 1 left" in found["late-0"]["message"]
    for used, sharer in zip((2, 2, 0), sharers, strict=True):
        planner.delete(sharer)
        assert planner.cluster.quota.tree.used("a", CLASS) == used
