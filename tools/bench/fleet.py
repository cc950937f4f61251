"""The benchmark's nodes and pods, and a check of placements that shares no code with the engine."""

import json
import random
from dataclasses import dataclass

FLEETS = ("pin", "predict", "nrt")
NAME = "bench"  # the schedulerName
PLACEMENT = "numafit.io/placement"
STRICT = {"numafit.io/policy": "single-numa-node"}

_LAYOUTS = ((2, 32), (8, 16))  # cells, and CPUs in each
_POLICIES = ("single-numa-node", "restricted")
_POD_CPUS = (1, 2, 4, 6, 8, 10, 12, 14)  # each fits one empty cell
_GIB_PER_CPU = 8  # pods ask for at most 4, so CPUs run out first
_RESERVED = 2  # CPUs 0 and 1, on top of cell 0's


@dataclass(frozen=True)
class Machine:
    name: str
    cells: int
    cpus: int
    policy: str
    used: tuple[int, ...]  # CPUs that running pods hold in each cell, from its lowest up

    def first_cpu(self, cell):
        return _RESERVED + cell * self.cpus


def machines(count, *, full=False):
    """In a full fleet three cells in four are taken whole, and the fourth has 40% free on average."""
    rng = random.Random(0)
    fleet = []
    for index in range(count):
        cells, cpus = _LAYOUTS[index % 2]
        used = [cpus - rng.randint(0, round(cpus * 0.8)) * (rng.random() < 0.25) if full else 0 for _ in range(cells)]
        fleet.append(Machine(f"node-{index:05}", cells, cpus, _POLICIES[index // 2 % 2], tuple(used)))
    return fleet


def node(machine):
    cpus = machine.cells * machine.cpus
    total = {"cpu": str(cpus), "memory": f"{cpus * _GIB_PER_CPU}Gi", "pods": "250"}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": machine.name, "labels": {"kubernetes.io/hostname": machine.name}},
        "status": {"capacity": total, "allocatable": total, "conditions": [{"type": "Ready", "status": "True"}]},
    }


def report(machine, fleet):
    return _resource_topology(machine) if fleet == "nrt" else _node_topology(machine, fleet)


def _node_topology(machine, fleet):
    kubelet = {"reservedSystemCPUs": "0-1"}
    if fleet == "predict":
        kubelet |= {
            "cpuManagerPolicy": "static",
            "topologyManagerPolicy": machine.policy,
            "topologyManagerScope": "pod",
        }
    cells = [
        {
            "id": cell,
            "cpus": f"{machine.first_cpu(cell) if cell else 0}-{machine.first_cpu(cell + 1) - 1}",
            "memory": f"{machine.cpus * _GIB_PER_CPU}Gi",
            "distances": {str(other): 10 if other == cell else 21 for other in range(machine.cells)},
        }
        for cell in range(machine.cells)
    ]
    cores = [f"{cpu}-{cpu + 1}" for cpu in range(0, machine.first_cpu(machine.cells), 2)]
    return {
        "apiVersion": "numafit.io/v1alpha1",
        "kind": "NodeTopology",
        "metadata": {"name": machine.name},
        "spec": {"cells": cells, "cores": cores, "kubelet": kubelet},
    }


def _resource_topology(machine):
    def resource(name, total, used):
        return {"name": name, "capacity": str(total), "allocatable": str(total), "available": str(total - used)}

    zones = [
        {
            "name": f"node-{cell}",
            "type": "Node",
            "resources": [
                resource("cpu", machine.cpus, used),
                resource("memory", machine.cpus * _GIB_PER_CPU << 30, used << 30),
            ],
            "costs": [
                {"name": f"node-{other}", "value": 10 if other == cell else 21} for other in range(machine.cells)
            ],
        }
        for cell, used in enumerate(machine.used)
    ]
    attributes = {"topologyManagerPolicy": machine.policy, "topologyManagerScope": "pod"}
    return {
        "apiVersion": "topology.node.k8s.io/v1alpha2",
        "kind": "NodeResourceTopology",
        "metadata": {"name": machine.name},
        "attributes": [{"name": name, "value": value} for name, value in attributes.items()],
        "zones": zones,
    }


def pod(name, cpus, mib, annotations):
    size = {"cpu": str(cpus), "memory": f"{mib}Mi"}
    container = {"name": "main", "image": "example.invalid/pause", "resources": {"requests": size, "limits": size}}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "annotations": annotations},
        "spec": {"schedulerName": NAME, "containers": [container]},
    }


def pending_pods(count, fleet, *, distinct=False, unplaceable=0):
    """24 shapes, or nearly all different ones. Pods that no cell can hold, no two alike, are shuffled in among them."""
    rng, pods = random.Random(1), []
    for index in range(count):
        cpus = rng.choice(_POD_CPUS)
        mib = cpus * rng.choice((1, 2, 4)) * 1024 - (index % 1000 if distinct else 0)
        pods.append(pod(f"pod-{index:06}", cpus, mib, STRICT if fleet == "pin" else {}))
    for index in range(unplaceable):
        pods.insert(rng.randrange(len(pods)), pod(f"large-{index}", 34 + 2 * (index % 24), 1024 + index, STRICT))
    for index, manifest in enumerate(pods):  # a listing is by name, and names break ties in age
        manifest["metadata"]["name"] = f"{index:06}-{manifest['metadata']['name']}"
    return pods


def running_pods(machine, fleet):
    """One in each cell that has CPUs in use, as numafit would have left it."""
    for cell, used in enumerate(machine.used):
        if used:
            first = machine.first_cpu(cell)
            entry = {"cpus": "" if fleet == "nrt" else f"{first}-{first + used - 1}", "exclusive": True, "mems": ""}
            placement = {
                "version": 1,
                "mode": "pin" if fleet == "pin" else "predict",
                "cells": [cell],
                "containers": {"main": entry},
                "charges": {cell: {"cpu": used * 1000, "memory": used << 30}},
            }
            manifest = pod(f"{machine.name}-{cell}", used, used * 1024, {PLACEMENT: json.dumps(placement)})
            manifest["spec"]["nodeName"] = machine.name
            yield manifest | {"status": {"phase": "Running"}}


def faults(fleet_machines, fleet, bound):
    """How many of the pods, in the order of binding, a kubelet would reject or have a CPU that is not theirs alone."""
    by_name = {machine.name: machine for machine in fleet_machines}
    free = {}
    count = 0
    for manifest in bound:
        machine = by_name[manifest["spec"]["nodeName"]]
        if machine.name not in free:
            free[machine.name] = [
                set(range(machine.first_cpu(cell) + used, machine.first_cpu(cell + 1)))
                for cell, used in enumerate(machine.used)
            ]
        cells = free[machine.name]
        wanted = int(manifest["spec"]["containers"][0]["resources"]["limits"]["cpu"])
        placement = manifest["metadata"].get("annotations", {}).get(PLACEMENT)
        if fleet == "pin" and placement:
            cpus = _cpu_ids(json.loads(placement)["containers"]["main"]["cpus"])
            cell = next((cell for cell in cells if cpus <= cell and len(cpus) == wanted), None)
        else:  # both policies take the lowest cell that has room, since every pod fits an empty one
            cell = next((cell for cell in cells if len(cell) >= wanted), None)
            cpus = set(sorted(cell or ())[:wanted])
        if cell is None:
            count += 1
        else:
            cell -= cpus
    return count


def _cpu_ids(text):
    ranges = [[int(end) for end in part.split("-")] for part in text.split(",")]
    return {cpu for ends in ranges for cpu in range(ends[0], ends[-1] + 1)}
