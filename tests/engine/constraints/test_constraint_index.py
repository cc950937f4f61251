"""What the comparison with kube-scheduler cannot see: texts, manifests as typed, changes over time, and cost."""

import random
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from numafit.formats.core.pod import read_pod
from numafit.model.refusal import Reason
from tests.support.constraint_cases import Case
from tests.support.constraints import Cluster, node, pod, pod_term

WEB = {"app": "web"}
A, B = node("a", {"zone": "1"}), node("b", {"zone": "2"})


def listening(port, **fields):
    return [{"name": "main", "ports": [{"containerPort": port, **fields}]}]


def spreading(key, labels=WEB, **fields):
    constraint = {"topologyKey": key, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule", **fields}
    return [constraint | {"labelSelector": {"matchLabels": labels}}]


def tainted(name, key, value=""):
    return node(name, taints=[{"key": key, "value": value, "effect": "NoSchedule"}])


REFUSALS = {
    "a cordon and a taint, in kube-scheduler's order": (
        [tainted("a", "gpu", "yes"), node("b", unschedulable=True)],
        pod(),
        {"were unschedulable": ["b"], "had untolerated taint {gpu: yes}": ["a"]},
    ),
    "a numeric toleration": (
        [tainted("a", "sla", "900"), tainted("b", "sla", "990")],
        pod(tolerations=[{"key": "sla", "operator": "Gt", "value": "950"}]),
        {"had untolerated taint {sla: 900}": ["a"]},
    ),
    "an unquoted selector value": (
        [A, B],
        pod(nodeSelector={"zone": 2}),
        {"didn't match Pod's node affinity/selector": ["a"]},
    ),
    "another operating system, where the node names one": (
        [node("a", {"kubernetes.io/os": "linux"}), node("b", {"kubernetes.io/os": "windows"}), node("c")],
        pod(os={"name": "windows"}),
        {"didn't run Pod's operating system windows": ["a"]},
    ),
    "an undeclared feature": (
        [A, node("b", status={"declaredFeatures": ["UserNamespacesHostNetworkSupport"]})],
        pod(hostNetwork=True, hostUsers=False),
        {"didn't declare the feature UserNamespacesHostNetworkSupport": ["a"]},
    ),
    "a container port on the host's network": (
        [A, B, pod("old", nodeName="a", hostNetwork=True, containers=listening(80))],
        pod(containers=listening(8080, hostPort=80)),
        {"didn't have the requested host port 80/TCP free": ["a"]},
    ),
    "label keys that no API server has merged": (
        [A, B, pod("v1", WEB | {"v": "1"}, nodeName="a"), pod("v2", WEB | {"v": "2"}, nodeName="b")],
        pod(labels={"v": "2"}, affinity=pod_term("podAntiAffinity", labels=WEB, matchLabelKeys=["v"])),
        {"didn't match pod anti-affinity rules": ["b"]},
    ),
    "mismatched label keys that no API server has merged": (
        [A, B, pod("v1", WEB | {"v": "1"}, nodeName="a"), pod("v2", WEB | {"v": "2"}, nodeName="b")],
        pod(labels={"v": "2"}, affinity=pod_term("podAntiAffinity", labels=WEB, mismatchLabelKeys=["v"])),
        {"didn't match pod anti-affinity rules": ["a"]},
    ),
    "a namespace that has no object still has its name label": (
        [A, B, pod("old", WEB, "shop", nodeName="a")],
        pod(
            affinity=pod_term("podAffinity", namespaceSelector={"matchLabels": {"kubernetes.io/metadata.name": "shop"}})
        ),
        {"didn't match pod affinity rules": ["b"]},
    ),
    "a placed pod's anti-affinity against a plain pod": (
        [A, B, pod("old", nodeName="b", affinity=pod_term("podAntiAffinity", "zone", WEB))],
        pod(labels=WEB),
        {"didn't satisfy existing pods anti-affinity rules": ["b"]},
    ),
    "a pod on an unknown node counts nowhere": (
        [A, pod("old", WEB, nodeName="gone", affinity=pod_term("podAntiAffinity", labels=WEB))],
        pod(labels=WEB, affinity=pod_term("podAntiAffinity", labels=WEB)),
        {},
    ),
    "skew, and a node without the key": (
        [A, B, node("c"), pod("old", WEB, nodeName="a")],
        pod(labels=WEB, topologySpreadConstraints=spreading("zone")),
        {
            "didn't match pod topology spread constraints (missing required label zone)": ["c"],
            "didn't match pod topology spread constraints": ["a"],
        },
    ),
    "no nodes at all": ([], pod(affinity=pod_term("podAffinity"), topologySpreadConstraints=spreading("zone")), {}),
}


@pytest.mark.parametrize(("objects", "pending", "expected"), REFUSALS.values(), ids=list(REFUSALS))
def test_refusals(objects, pending, expected):
    assert list(Cluster(*objects).refusals(pending).items()) == list(expected.items())


def test_an_unknown_field_refuses_every_node_and_is_named():
    ((refusal, mask),) = Cluster(A, B).index.refusals(read_pod(pod(affinity={"nodeAfinity": {}})))
    assert refusal.reason is Reason.UNSUPPORTED
    assert "unknown field 'nodeAfinity'; did you mean nodeAffinity?" in str(refusal)
    assert mask.all()


def test_a_taint_for_each_node_gives_few_refusals():
    cluster = Cluster(*(tainted(f"n{i}", "ToBeDeleted", str(i)) for i in range(100)))
    assert len(cluster.refusals(pod())) < 10
    assert cluster.feasible(pod()) == []


def test_relabelling_a_namespace_changes_what_its_pods_match():
    cluster = Cluster(A, B, pod("old", WEB, "shop", nodeName="a"))
    pending = pod(affinity=pod_term("podAntiAffinity", namespaceSelector={"matchLabels": {"team": "x"}}))
    shop = {"kind": "Namespace", "metadata": {"name": "shop", "labels": {"team": "x"}}}
    assert cluster.feasible(pending) == ["a", "b"]
    cluster.add(shop)
    assert cluster.feasible(pending) == ["b"]
    cluster.remove(shop)
    assert cluster.feasible(pending) == ["a", "b"]


def test_image_scores_follow_the_nodes():
    has_it = {"images": [{"names": ["big:latest"], "sizeBytes": 2000 << 20}]}
    cluster, pending = Cluster(node("a", status=has_it), B), pod(containers=[{"name": "main", "image": "big"}])
    assert cluster.preferences(pending) == {"imagelocality": [100, 0]}
    cluster.set_nodes([A, node("b", status=has_it)])
    assert cluster.preferences(pending) == {"imagelocality": [0, 100]}
    cluster.set_nodes([A])
    assert cluster.preferences(pending) == {}


@settings(max_examples=150)
@given(st.integers(0, 1 << 20))
def test_any_history_gives_the_answers_of_a_fresh_index(seed):
    case, dice = Case(seed), random.Random(seed)
    others = [each for each in case.objects if each["kind"] != "Node"]
    cluster, nodes, present = Cluster(*case.nodes), case.nodes, []
    for manifest in dice.sample(others, len(others)) + dice.choices(others, k=10):
        if manifest in present and (manifest["kind"] == "Pod" or dice.random() < 0.7):
            present.remove(manifest)
            cluster.remove(manifest)
        else:
            present += [manifest] * (manifest not in present)
            cluster.add(manifest)
        if dice.random() < 0.15:
            cluster.set_nodes(nodes := dice.sample(case.nodes, len(case.nodes) - dice.randint(0, 1)))
        if dice.random() < 0.4:
            fresh = Cluster(*nodes, *present)
            assert cluster.refusals(case.pending) == fresh.refusals(case.pending)
            assert cluster.preferences(case.pending) == fresh.preferences(case.pending)


def test_many_selectors_share_a_few_walks_over_the_pods_and_stay_right():
    def member(job, on):
        return pod(f"{job}-{on}", {"job": job}, nodeName=on, affinity=pod_term("podAntiAffinity", labels={"x": job}))

    def apart(job):
        return pod(affinity=pod_term("podAntiAffinity", labels={"job": job}))

    cluster = Cluster(A, B)
    for job in map(str, range(600)):
        cluster.add(member(job, "a"))
        assert cluster.feasible(apart(job)) == ["b"]
    cluster.remove(member("0", "a"))
    cluster.add(member("0", "b"))
    assert cluster.feasible(apart("0")) == ["a"]
    assert cluster.walks < 10


def test_plain_pods_leave_nothing_behind():
    cluster = Cluster(A, B)
    cluster.feasible(pod(labels=WEB, topologySpreadConstraints=spreading("zone")))
    pods = [read_pod(pod(str(i), {"app": str(i)})) for i in range(2000)]
    tracemalloc.start()
    for each in pods:
        cluster.index.refusals(each)
        cluster.index.count(each, "a", 1)
    kept, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert kept < 8 * len(pods)
    assert cluster.walks == 1
