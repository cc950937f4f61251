"""Small builders for the manifests that tests feed to the planner or an API server."""

from numafit import Planner
from numafit.model.cpuset import ids_of, parse_list

GPU = "nvidia.com/gpu"
STATIC = {"cpuManagerPolicy": "static", "topologyManagerPolicy": "single-numa-node"}


def machine(name="node", *, cells=2, cpus=8, memory="16Gi", threads=1, l3=0, devices=(), spec=None, **kubelet):
    """A NodeTopology of `cells` cells with `cpus` consecutive CPUs each, and siblings next to each other.

    `cpus` and `memory` may be lists with a value for each cell. `l3` is the size of an L3 group. `devices` has a cell
    id, or a list of them, for each GPU. Other keywords are the kubelet's settings.
    """
    counts = cpus if isinstance(cpus, list) else [cpus] * cells
    memories = memory if isinstance(memory, list) else [memory] * len(counts)
    starts = [sum(counts[:index]) for index in range(len(counts))]
    body = {
        "cells": [
            {"id": index, "cpus": f"{start}-{start + count - 1}" if count else "", "memory": size}
            for index, (start, count, size) in enumerate(zip(starts, counts, memories, strict=True))
        ],
        "devices": [
            {"resource": GPU, "id": f"gpu{index}", "cells": where if isinstance(where, list) else [where]}
            for index, where in enumerate(devices)
        ],
        "kubelet": kubelet,
    }
    for key, size in (("cores", threads if threads > 1 else 0), ("l3", l3)):
        if size:
            body[key] = [f"{first}-{first + size - 1}" for first in range(0, sum(counts), size)]
    body |= spec or {}
    return {"apiVersion": "numafit.io/v1alpha1", "kind": "NodeTopology", "metadata": {"name": name}, "spec": body}


def node(name="node", *, cpu=16, memory="32Gi", labels=None, spec=None, **more):
    allocatable = {"cpu": cpu, "memory": memory, "pods": 110, **more}
    metadata = {"name": name, "labels": {"kubernetes.io/hostname": name, **(labels or {})}}
    status = {"allocatable": allocatable}
    return {"apiVersion": "v1", "kind": "Node", "metadata": metadata, "spec": spec or {}, "status": status}


def container(name="app", cpu=1, memory="64Mi", *, request=None, gpus=0, sidecar=False, more=None):
    """Guaranteed, unless `request` gives a lower CPU request. With `cpu` None it asks for no CPU or memory."""
    limits = {} if cpu is None else {"cpu": str(cpu), "memory": memory}
    limits |= ({GPU: str(gpus)} if gpus else {}) | (more or {})
    requests = limits | ({} if request is None else {"cpu": str(request)})
    entry = {"name": name, "image": "app", "resources": {"limits": limits, "requests": requests}}
    return entry | ({"restartPolicy": "Always"} if sidecar else {})


def pod(
    name="pod",
    cpu=1,
    memory="64Mi",
    *,
    policy=None,
    bind=None,
    smt=None,
    annotations=None,
    labels=None,
    group=None,
    status=None,
    request=None,
    gpus=0,
    more=None,
    **spec,
):
    """Keywords that are not listed go into its spec, such as `priority`, `nodeName` and `containers`."""
    wishes = {"numafit.io/policy": policy, "numafit.io/bind": bind, "numafit.io/smt": smt}
    wishes["scheduling.k8s.io/group-name"] = group
    metadata = {
        "name": name,
        "labels": labels or {},
        "annotations": {key: value for key, value in wishes.items() if value} | (annotations or {}),
    }
    spec = {"containers": [container("app", cpu, memory, request=request, gpus=gpus, more=more)], **spec}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec, "status": status or {}}


def pod_group(name, min_member, **spec):
    return {
        "apiVersion": "scheduling.volcano.sh/v1beta1",
        "kind": "PodGroup",
        "metadata": {"name": name},
        "spec": {"minMember": min_member, **spec},
    }


def queue(name, state="Open", **capability):
    manifest = {"apiVersion": "scheduling.volcano.sh/v1beta1", "kind": "Queue", "metadata": {"name": name}}
    return manifest | {"spec": {"capability": capability}, "status": {"state": state}}


def budget(label, *, allowed=None, **spec):
    """A PodDisruptionBudget for the pods whose `app` is the label."""
    manifest = {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": label}}
    status = {} if allowed is None else {"disruptionsAllowed": allowed}
    return manifest | {"spec": {"selector": {"matchLabels": {"app": label}}, **spec}, "status": status}


def priority_class(name, value, **more):
    manifest = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": name}}
    return manifest | {"value": value, **more}


def planner_with(*manifests, config=None):
    planner = Planner(config)
    for manifest in manifests:
        planner.apply(manifest)
    return planner


def schedule(planner, *manifests):
    """Apply the manifests and plan. The entries of the plan's JSON, by pod name."""
    for manifest in manifests:
        planner.apply(manifest)
    return {entry["name"]: entry for entry in planner.schedule().to_dict()["pods"]}


def plan(*manifests, config=None):
    return schedule(Planner(config), *manifests)


def cpus_of(entry, name="app"):
    return set(ids_of(parse_list(entry["containers"][name]["cpus"])))
