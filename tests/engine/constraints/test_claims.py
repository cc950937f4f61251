import pytest

from numafit.formats.core.pod import read_pod
from tests.support.constraints import Cluster, node, pod

NODES = node("a"), node("b")
ON_B = {"nodeSelectorTerms": [{"matchExpressions": [{"key": "host", "operator": "In", "values": ["b"]}]}]}
DEFAULT = {"storageclass.kubernetes.io/is-default-class": True}
ONLY_B = [{"matchLabelExpressions": [{"key": "host", "values": ["b"]}]}]


def storage_class(annotations=None, **fields):
    body = {"provisioner": "disk.test", "volumeBindingMode": "WaitForFirstConsumer", **fields}
    return {"kind": "StorageClass", "metadata": {"name": "fast", "annotations": annotations or {}}, **body}


def claim(name="data", storage_class="fast", **spec):
    spec["storageClassName"] = storage_class
    return {"kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": spec}


def volume(**spec):
    spec["csi"] = {"driver": "disk.test", "volumeHandle": "1"}
    return {"kind": "PersistentVolume", "metadata": {"name": "pv"}, "spec": spec}


def user(name="pending", of="data", **spec):
    return pod(name, volumes=[{"name": "v", "persistentVolumeClaim": {"claimName": of}}], **spec)


def limit(name, count):
    drivers = [{"name": "disk.test", "allocatable": {"count": count}}]
    return {"kind": "CSINode", "metadata": {"name": name}, "spec": {"drivers": drivers}}


def ephemeral(name="pending", **spec):
    template = {"volumeClaimTemplate": {"spec": {"storageClassName": "fast"}}}
    return pod(name, volumes=[{"name": "scratch", "ephemeral": template}], **spec)


CASES = {
    "a missing claim": ([], user(), {"couldn't mount persistentvolumeclaim data, which was not found": ["a", "b"]}),
    "a missing class": (
        [claim()],
        user(),
        {
            "couldn't mount persistentvolumeclaim data, which is unbound and names the missing storage class fast": [
                "a",
                "b",
            ]
        },
    ),
    "a typed claim that names its volume is bound": (
        [claim(volumeName="pv"), volume(nodeAffinity={"required": ON_B})],
        user(),
        {"didn't match the node affinity of persistentvolume pv": ["a"]},
    ),
    "a typed claim takes the default class": (
        [claim(storage_class=None), storage_class(DEFAULT, allowedTopologies=ONLY_B)],
        user(),
        {"weren't in the allowed topologies of storage class fast": ["a"]},
    ),
    "a typed pod's ephemeral volume needs no claim": (
        [storage_class(allowedTopologies=ONLY_B)],
        ephemeral(),
        {"weren't in the allowed topologies of storage class fast": ["a"]},
    ),
    "typed pods' ephemeral volumes count against the limit": (
        [ephemeral("old", nodeName="a"), storage_class(), limit("a", 1), limit("b", 1)],
        ephemeral(),
        {"would exceed the max volume count of disk.test": ["a"]},
    ),
}


@pytest.mark.parametrize(("objects", "pending", "expected"), CASES.values(), ids=list(CASES))
def test_refusals(objects, pending, expected):
    assert Cluster(*NODES, *objects).refusals(pending) == expected


def test_pods_that_share_a_claim_stay_together_until_its_volume_exists():
    cluster, first = Cluster(*NODES, claim(), storage_class()), user("first", nodeName="b")
    assert [pick.volume for pick in cluster.index.picks.choose(read_pod(first), cluster.nodes[1])] == [None]
    cluster.add(first)
    assert cluster.feasible(user()) == ["b"]
    cluster.remove(first)
    assert cluster.feasible(user()) == ["a", "b"]
    for manifest in (first, volume(), claim(volumeName="pv")):
        cluster.add(manifest)
    assert cluster.feasible(user()) == ["a", "b"]
    assert cluster.index.picks.choose(read_pod(user()), cluster.nodes[1]) == ()


def test_a_claim_counts_once_before_and_after_it_is_provisioned():
    cluster = Cluster(*NODES, limit("a", 2), storage_class(), claim(), claim("next"), user("old", nodeName="a"))
    for manifest in (claim(volumeName="pv"), volume()):
        cluster.add(manifest)
        assert cluster.feasible(user(of="next")) == ["a", "b"]
    cluster.add(limit("a", 1))
    assert cluster.feasible(user(of="next")) == ["b"]
    assert cluster.feasible(user()) == ["a", "b"]
