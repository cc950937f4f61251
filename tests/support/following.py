"""Builders for a pod that follows its devices, and for the reports about it."""

from numafit.formats.annotations.placement import ANNOTATION, write_placement
from tests.support.manifests import GPU, machine, planner_with, pod

TWO_AND_TWO = machine(devices=[0, 0, 1, 1])
FOLLOWS, OLD_AGENT = {"enforcement": "nri", "followsDevices": True}, {"enforcement": "nri"}


def reporting(node, agent=FOLLOWS, **pods):
    """Each keyword is a pod's UID, with its container's entry."""
    listed = {uid: {"namespace": "default", "name": uid, "containers": {"app": entry}} for uid, entry in pods.items()}
    return node | {"status": {"agent": agent, "pods": listed}}


def bound(node, manifest):
    """The pod as it is after its Binding. Its UID is its name."""
    [planned] = planner_with(node, manifest).schedule().pods
    name = manifest["metadata"]["name"]
    annotations = manifest["metadata"]["annotations"] | {ANNOTATION: write_placement(planned.placement, name, "node")}
    metadata = manifest["metadata"] | {"uid": name, "annotations": annotations}
    return manifest | {"metadata": metadata, "spec": manifest["spec"] | {"nodeName": "node"}}


def one(cpu=2, policy="single-numa-node", gpus=1, **more):
    return pod("job", cpu, policy=policy, gpus=gpus, **more)


def applied(cpus, gpu):
    return {"cpus": cpus, "exclusive": True, "devices": {GPU: [gpu]}}
