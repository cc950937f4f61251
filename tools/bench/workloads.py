"""The kinds of workload that Kubernetes measures its own scheduler on, for the busy cluster."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field

from tests.support import dra
from tools.bench import claims
from tools.bench import fleet as objects
from tools.bench.snapshot import ZONE

HOST = "kubernetes.io/hostname"
POOL = "example.com/pool"  # a label of the nodes that victims fill
LOW = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "low"}, "value": -10}
_OWN = {"matchLabels": {"workload": "measured"}}


@dataclass
class Load:
    pods: list  # all of them must be bound
    before: list = field(default_factory=list)  # other objects, which are made first and deleted afterwards
    churn: bool = False  # nodes and running pods come and go meanwhile


@dataclass(frozen=True)
class Workload:
    build: Callable  # from a count, and the free GiB of each node of the pool
    share: float = 0.25  # of the base case's pods; kube-scheduler needs minutes for more
    hard: bool = False  # it has affinity, spread or preemption


def pods(count, prefix="pod", **spec):
    made = [objects.pod(f"{prefix}-{n:05}", 1 + n % 4, 1024 << n % 3, dict(objects.STRICT)) for n in range(count)]
    for each in made:
        each["metadata"]["labels"] = dict(_OWN["matchLabels"])
        each["spec"] |= copy.deepcopy(spec)
    return made


def _with(**spec):
    return lambda count, _: Load(pods(count, **spec))


def _pod_affinity(kind, key, *, required):
    term = {"labelSelector": _OWN, "topologyKey": key}
    rule = [term] if required else [{"weight": 1, "podAffinityTerm": term}]
    name = f"{'required' if required else 'preferred'}DuringSchedulingIgnoredDuringExecution"
    return _with(affinity={kind: {name: rule}})


def _spread(key, when):
    return _with(
        topologySpreadConstraints=[{"maxSkew": 1, "topologyKey": key, "whenUnsatisfiable": when, "labelSelector": _OWN}]
    )


def _in_zones(*zones):
    return {"nodeSelectorTerms": [{"matchExpressions": [{"key": ZONE, "operator": "In", "values": list(zones)}]}]}


def _preemption(count, pool):
    """Four victims take the memory that each node of the pool has left, and each pod needs that of two."""
    victims = []
    for node, gib in pool.items():
        for number in range(4):
            victim = objects.pod(f"victim-{node}-{number}", "0.01", gib * 256, {})
            victim["spec"] |= {"nodeName": node, "priorityClassName": "low", "terminationGracePeriodSeconds": 0}
            victim["metadata"]["labels"] = {"bystander": "true"}
            victims.append(victim)
    preemptors = [objects.pod(f"pod-{n:05}", "0.01", min(pool.values()) * 384, {}) for n in range(count)]
    for each in preemptors:
        each["spec"]["nodeSelector"] = {POOL: "full"}
    return Load(preemptors, victims)


def _volumes(count, _):
    """Each pod has a bound claim, whose CSI volume is in one zone."""
    load, size = Load(pods(count)), {"storage": "1Gi"}
    for number, each in enumerate(load.pods):
        name, access = each["metadata"]["name"], {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
        each["spec"]["volumes"] = [{"name": "data", "persistentVolumeClaim": {"claimName": name}}]
        volume = access | {"capacity": size, "csi": {"driver": "disk.example.com", "volumeHandle": name}}
        volume["nodeAffinity"] = {"required": _in_zones(f"zone-{number % 3}")}
        claim = access | {"volumeName": name, "resources": {"requests": size}}
        bound = {"name": name, "annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
        load.before.append({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": volume})
        load.before.append({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": bound, "spec": claim})
    return load


def _claims(count, _):
    load = Load(pods(count))
    claims.give_claims(load.pods)
    load.before = [dra.dra_object("ResourceClaim", each["metadata"]["name"], claims.SPEC) for each in load.pods]
    return load


def _gated(count, _):
    return Load(pods(count), pods(2 * count, "gated", schedulingGates=[{"name": "example.com/later"}]))


def _unschedulable(count, _):
    """They are older, and so are tried first."""
    return Load(pods(count), [objects.pod(f"large-{n}", 900, 1024 + n, {}) for n in range(count // 5)])


_ZONES = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": _in_zones("zone-0", "zone-1")}}
WORKLOADS = {
    "base": Workload(_with(), share=1),
    "node affinity": Workload(_with(affinity=_ZONES), share=0.5, hard=True),
    "pod affinity": Workload(_pod_affinity("podAffinity", ZONE, required=True), hard=True),
    "preferred pod affinity": Workload(_pod_affinity("podAffinity", HOST, required=False), hard=True),
    "anti-affinity": Workload(_pod_affinity("podAntiAffinity", HOST, required=True), hard=True),
    "preferred anti-affinity": Workload(_pod_affinity("podAntiAffinity", HOST, required=False), hard=True),
    "spread": Workload(_spread(ZONE, "DoNotSchedule"), hard=True),
    "preferred spread": Workload(_spread(HOST, "ScheduleAnyway"), hard=True),
    "preemption": Workload(_preemption, share=0.1, hard=True),
    "volumes": Workload(_volumes),
    "claims": Workload(_claims, share=0.05),
    "gated": Workload(_gated),
    "unschedulable": Workload(_unschedulable),
    "churn": Workload(lambda count, _: Load(pods(count), churn=True), share=0.5),
}
