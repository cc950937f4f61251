"""Workloads, and their pods as a snapshot has them."""

from tests.support.manifests import node, planner_with, pod


def template(cpu=1, app="web", **details):
    made = pod(cpu=cpu, labels={"app": app}, **details)
    return {"metadata": {key: made["metadata"][key] for key in ("labels", "annotations")}, "spec": made["spec"]}


def obj(api_version, kind, name, meta=None, /, **spec):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, **(meta or {})}, "spec": spec}


def workload(kind, replicas, cpu=1, name="web", pods=None, **spec):
    """A Deployment, a StatefulSet or a DaemonSet. `pods` has more keywords for its pods."""
    count = {} if replicas is None else {"replicas": replicas}
    return obj("apps/v1", kind, name, template=template(cpu, name, **(pods or {})), **count, **spec)


def rolling(**limits):
    return {"type": "RollingUpdate", "rollingUpdate": limits}


def stored_pod(name, owner, where, cpu=1, app="web", labels=None, **details):
    """It is pending if `where` is empty."""
    made = pod(name, cpu, labels={"app": app, **(labels or {})}, nodeName=where, **details)
    kind, _, owner_name = owner.partition("/")
    owners = [{"kind": kind, "name": owner_name, "controller": True}] if owner else []
    made["metadata"] |= {"uid": f"uid-{name}", "creationTimestamp": "2026-01-01T00:00:00Z", "ownerReferences": owners}
    return made | {"status": {"phase": "Running" if where else "Pending"}}


def pods_of(kind, nodes, cpu=1, name="web", **details):
    """One on each of the nodes."""
    if kind == "Deployment":
        owner, stem, labels = f"ReplicaSet/{name}-5d9c", f"{name}-5d9c", {"pod-template-hash": "5d9c"}
    else:
        owner, stem, labels = f"{kind}/{name}", f"{name}-x" if kind == "DaemonSet" else name, {}
    return [stored_pod(f"{stem}-{i}", owner, where, cpu, name, labels, **details) for i, where in enumerate(nodes)]


def nodes(cpus, names="abc", **details):
    return [node(name, cpu=cpus, **details) for name in names]


def ask(*manifests, **question):
    """The plan's JSON, with `complete`, and with `at`, each pod's node by its name."""
    plan = planner_with(*manifests).schedule(**question)
    return plan.to_dict() | {"complete": plan.complete, "at": {each.pod.name: each.node for each in plan.pods}}
