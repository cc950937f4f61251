"""A busy cluster as `numafit snapshot` prints it. `python -m tools.bench.snapshot 5000 > snapshot.json` writes one."""

import json
import random
import sys
import uuid

from tools.bench import fleet

ZONE = "topology.kubernetes.io/zone"
ZONES = 3
PODS_PER_NODE = 10  # one of them a DaemonSet's
_SHAPES = ((2, 4), (4, 8), (4, 16), (6, 12), (8, 16), (8, 32), (12, 24))  # CPUs and GiB
_REPLICAS = 20
_DAY = "2026-01-01T00:00:00Z"


def snapshot(nodes=5000, *, pending=0):
    """Ten running pods a node, in Deployments of 20 with a budget for each tenth. Two thirds of them have pinned CPUs.

    The `pending` pods each need a whole cell of 32 CPUs.
    """
    rng, items = random.Random(0), []
    machines = fleet.machines(nodes)
    for index, machine in enumerate(machines):
        node = fleet.node(machine)
        node["metadata"]["labels"] |= {ZONE: f"zone-{index % ZONES}", "rack": f"rack-{index // 40}"}
        items += [_stored(node, rng), _stored(fleet.report(machine, "pin"), rng)]
        daemon = _pod(f"logs-{index:05}", "DaemonSet/logs", "0.1", 1, {}, rng)
        items.append(_running(daemon, machine))
    used = {machine.name: [0] * machine.cells for machine in machines}
    slots = [(machine, turn) for machine in machines for turn in range(PODS_PER_NODE - 1)]
    rng.shuffle(slots)
    for number, start in enumerate(range(0, len(slots), _REPLICAS)):
        app, (cpus, gib), pinned = f"app-{number}", _SHAPES[number % len(_SHAPES)], number % 3 > 0
        members = slots[start : start + _REPLICAS]
        for replica, (machine, _) in enumerate(members):
            taken = used[machine.name]
            cell = taken.index(min(taken))
            fits = taken[cell] + cpus <= machine.cpus - 2  # what is left of each cell is for the shared pool
            size = (cpus, gib) if fits else ("0.1", 1)
            manifest = _replica(app if fits else f"{app}-small", replica, *size, pinned and fits, rng)
            if fits and pinned:
                _pin(manifest, machine, cell, machine.first_cpu(cell) + taken[cell], cpus, gib)
            taken[cell] += cpus * fits
            items.append(_running(manifest, machine))
        if number % 10 == 0:
            items.append(_stored(_budget(app), rng))
    items += [_replica("trainer", index, 32, 64, True, rng) for index in range(pending)]
    return {"apiVersion": "v1", "kind": "List", "items": items}


def _stored(manifest, rng):
    manifest["metadata"] |= {"uid": str(uuid.UUID(int=rng.getrandbits(128))), "creationTimestamp": _DAY}
    return manifest


def _pod(name, owner, cpus, gib, annotations, rng):
    manifest = _stored(fleet.pod(name, cpus, gib * 1024, dict(annotations)), rng)
    kind, _, owner_name = owner.partition("/")
    manifest["metadata"]["namespace"] = "default"
    manifest["metadata"]["ownerReferences"] = [{"kind": kind, "name": owner_name, "controller": True}]
    manifest["spec"]["schedulerName"] = "numafit"
    return manifest


def _replica(app, index, cpus, gib, pinned, rng):
    manifest = _pod(f"{app}-5d9c-{index}", f"ReplicaSet/{app}-5d9c", cpus, gib, fleet.STRICT if pinned else {}, rng)
    manifest["metadata"]["labels"] = {"app": app, "pod-template-hash": "5d9c"}
    return manifest


def _running(manifest, machine):
    manifest["spec"]["nodeName"] = machine.name
    return manifest | {"status": {"phase": "Running", "startTime": _DAY}}


def _pin(manifest, machine, cell, first, cpus, gib):
    placement = {
        "version": 1,
        "uid": manifest["metadata"]["uid"],
        "node": machine.name,
        "mode": "pin",
        "cells": [cell],
        "containers": {"main": {"cpus": f"{first}-{first + cpus - 1}", "exclusive": True, "mems": str(cell)}},
        "charges": {cell: {"cpu": cpus * 1000, "memory": gib << 30}},
    }
    manifest["metadata"]["annotations"][fleet.PLACEMENT] = json.dumps(placement)


def _budget(app):
    return {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": app, "namespace": "default"},
        "spec": {"selector": {"matchLabels": {"app": app}}, "maxUnavailable": 1},
        "status": {"disruptionsAllowed": 1, "observedGeneration": 1},
    }


if __name__ == "__main__":
    json.dump(snapshot(int(sys.argv[1]), pending=int(sys.argv[2]) if sys.argv[2:] else 0), sys.stdout)
