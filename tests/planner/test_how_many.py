import pytest
from hypothesis import given, settings

from numafit.model.errors import InputError
from numafit.planner import how_many
from tests.support import strategies
from tests.support.commands import data, deployment, invoke, prose
from tests.support.constraints import pod_term
from tests.support.manifests import machine, node, plan, pod, pod_group

ONE_CELL = "single-numa-node"
PORT = {"containers": [{"name": "app", "ports": [{"containerPort": 80, "hostPort": 80}]}]}
CLAIM = {"metadata": {"name": "data"}, "spec": {"accessModes": ["ReadWriteOncePod"]}}
QUEUE = {"apiVersion": "scheduling.volcano.sh/v1beta1", "kind": "Queue", "metadata": {"name": "q"}}


def strict(name="p", cpu=3, **more):
    return pod(name, cpu, policy=ONE_CELL, **more)


def count(*manifests, name=()):
    return data("plan", "--how-many", *name, manifests=manifests)["howMany"]


def volcano_job(replicas, template, **spec):
    task = {"name": "w", "replicas": replicas, "template": template}
    meta = {"name": "job"}
    return {
        "apiVersion": "batch.volcano.sh/v1alpha1",
        "kind": "Job",
        "metadata": meta,
        "spec": {"tasks": [task], **spec},
    }


FIVE = [machine(f"m{n}") for n in range(5)]  # room for twenty pods of 3 CPUs
COUNTS = {
    "beyond the replicas that it has": ([machine(), deployment("web", 1, strict())], 3, "cell-resource"),
    "a workload scaled to zero": ([machine(), deployment("web", 0, strict())], 4, "cell-resource"),
    "a pod that does not fit itself": ([machine(), strict(cpu=9)], 0, "cell-resource"),
    "no nodes": ([strict()], 0, "no-nodes"),
    "a host port": ([*FIVE, deployment("web", 1, pod(**PORT))], 4, "host-port"),
    "each replica has a claim of its own": (
        [machine(), deployment("db", 1, strict(), "StatefulSet", volumeClaimTemplates=[CLAIM])],
        3,
        "cell-resource",
    ),
    "a queue's capability": (
        [
            *FIVE,
            QUEUE | {"spec": {"capability": {"cpu": 10}}},
            strict(annotations={"scheduling.volcano.sh/queue-name": "q"}),
        ],
        2,
        "queue",
    ),
    "a Volcano Job": ([*FIVE, volcano_job(6, strict())], 2, "gang"),
    "a gang counts only with all its pods": ([*FIVE, volcano_job(6, strict(), minAvailable=1)], 2, "cell-resource"),
    "pods and their PodGroup": ([*FIVE, pod_group("g", 3), *(strict(f"p{n}", group="g") for n in range(3))], 5, "gang"),
    "a Deployment in a PodGroup": ([*FIVE, deployment("web", 7, strict(group="g")), pod_group("g", 7)], 1, "gang"),
}


@pytest.mark.parametrize(("manifests", "copies", "reason"), COUNTS.values(), ids=list(COUNTS))
def test_counts(manifests, copies, reason):
    found = count(*manifests)
    assert (found["copies"], found["reason"]) == (copies, reason)


def test_anti_affinity_counts_the_copies_themselves():
    term = pod_term("podAntiAffinity", "kubernetes.io/hostname", {"app": "web"})
    found = count(*FIVE, deployment("web", 2, pod(labels={"app": "web"}, affinity=term)))
    assert (found["copies"], found["reason"]) == (3, "pod-anti-affinity")


@pytest.mark.parametrize("spec", [{}, PORT], ids=["by node", "one by one"])
def test_copies_preempt_nobody(spec):
    low = [pod(f"low{n}", 4, nodeName=name) for n, name in enumerate("ab")]
    high = pod("p", 4, priority=9)
    high["spec"]["containers"][0] |= spec.get("containers", [{}])[0]
    assert count(node("a", cpu=4), node("b", cpu=4), *low, deployment("web", 0, high), name=["web"])["copies"] == 0


def test_a_pod_that_asks_for_nothing_is_counted_without_placing_each():
    text = prose("plan", "--how-many", manifests=[node("a", pods=10**9), machine("b"), pod(cpu=None)])
    assert f"{10**9 + 109} more copies of Pod default/pod fit." in text
    assert "2 Too many pods" in text


def test_a_count_that_goes_pod_by_pod_stops_at_its_limit(monkeypatch):
    monkeypatch.setattr(how_many, "MOST_PODS", 50)
    text = prose("plan", "--how-many", manifests=[node(pods=10**9), volcano_job(4, pod(cpu=None))])
    assert "At least 12 more copies of Job default/job (4 pods each) fit" in text


def stored(name, version="5d8f"):
    owner = {"kind": "ReplicaSet", "name": f"old-{version}", "controller": True}
    manifest = pod(name, 2, labels={"pod-template-hash": version}, nodeName="node")
    manifest["metadata"] |= {"uid": name, "ownerReferences": [owner]}
    return manifest


@pytest.mark.parametrize(
    ("name", "workload"),
    [((), "Deployment default/web"), (["deploy/web"], "Deployment default/web"), (["old"], "Deployment default/old")],
)
def test_which_workload_is_meant_beside_a_snapshot(name, workload):
    found = count(machine(), stored("old-a"), stored("old-b"), deployment("web", 1, pod(cpu=2)), name=name)
    assert (found["workload"], found["copies"]) == (workload, 5)


MISTAKES = {
    "several": (["--how-many"], "could mean Deployment default/web, Pod default/p"),
    "misspelt": (["--how-many", "webb"], "did you mean web"),
    "a name alone": (["web"], "put -f before each file"),
    "as a page": (["--how-many", "web", "-o", "html"], "has no page"),
}


@pytest.mark.parametrize(("words", "message"), MISTAKES.values(), ids=list(MISTAKES))
def test_mistakes(words, message):
    with pytest.raises(InputError, match=message):
        invoke("plan", *words, manifests=[machine(), deployment("web", 1, strict()), strict()])


@settings(max_examples=80)
@given(strategies.fleets(3), strategies.pods())
def test_the_count_is_what_a_plan_places(fleet, template):
    for each in fleet:
        each["spec"]["kubelet"]["maxPods"] = 12
    placed = sum(bool(entry["node"]) for entry in plan(*fleet, deployment("web", 37, template)).values())
    assert count(*fleet, deployment("web", 0, template))["copies"] == placed
