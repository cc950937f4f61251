"""Builders for what `numafit audit` reads."""

from tests.support.commands import data
from tests.support.manifests import GPU, pod

MIB = 1 << 20


def running(name, cpu=1, memory="1Gi", *, on="node", of=None, **more):
    """A pod of kube-scheduler's. `of` names its StatefulSet."""
    made = pod(name, cpu, memory, nodeName=on, **({"status": {"phase": "Running"}} | more))
    owners = [{"kind": "StatefulSet", "name": of, "controller": True}] if of else []
    made["metadata"] |= {"uid": f"{name}-uid", "ownerReferences": owners}
    return made


def rejected(name, cpu=1, reason="TopologyAffinityError", **more):
    status = {"phase": "Failed", "reason": reason, "message": "Pod was rejected: Resources cannot be allocated"}
    return running(name, cpu, status=status, **more)


def holding(topology, pods):
    """The report, with each pod's exclusive CPUs; or with (CPUs, GPU ids)."""
    entries = {}
    for name, held in pods.items():
        cpus, gpus = held if isinstance(held, tuple) else (held, [])
        entry = {"cpus": cpus, "exclusive": bool(cpus), "devices": {GPU: gpus} if gpus else {}}
        entries[f"{name}-uid"] = {"name": name, "namespace": "default", "containers": {"app": entry}}
    return topology | {"status": {"pods": entries}}


def measured(name, cpus, memory=None, *, used=None, ran_on=None, **fields):
    """`memory` is MiB by cell, and `used` and `ran_on` are in CPUs."""
    container = {
        "name": "app",
        "cpus": cpus,
        "memory": memory and {str(cell): size * MIB for cell, size in memory.items()},
        "cpuSeconds": None if used is None else used * 10,
        "ranOn": ran_on and {str(cell): share * 10 for cell, share in ran_on.items()},
    }
    return {"name": name, "containers": [container], **fields}


def measurement(*pods, node="node"):
    head = {"apiVersion": "numafit.io/v1alpha1", "kind": "NodeMeasurement", "metadata": {"name": node}}
    return head | {"seconds": 10, "pods": list(pods)}


def audited(*manifests, flags=()):
    return data("audit", *flags, manifests=manifests)


def of_kind(audit, kind):
    return {each["name"]: each for each in audit["findings"] if each["kind"] == kind}
