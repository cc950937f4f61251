"""Full clusters, and newcomers whose decision is hard. Each case gives what is there and what arrives."""

import json

from numafit.formats.annotations.placement import ANNOTATION
from tests.support.manifests import budget, machine, pod, pod_group, queue

ONE = "single-numa-node"
SEVEN = ((4, 4, 4, 4), (4, 4, 4))  # the CPUs of the pods in each cell of 16


def running(name, node, cell, first, cpus, priority=0, **more):
    entry = {"cpus": f"{first}-{first + cpus - 1}", "exclusive": True, "mems": str(cell)}
    charges = {cell: {"cpu": cpus * 1000, "memory": 64 << 20}}
    placement = {"version": 1, "mode": "pin", "cells": [cell], "containers": {"app": entry}, "charges": charges}
    annotations, status = {ANNOTATION: json.dumps(placement)}, {"phase": "Running"}
    return pod(name, cpus, policy=ONE, nodeName=node, priority=priority, annotations=annotations, status=status, **more)


def full_nodes(count, marks=lambda _: {}, layout=lambda: SEVEN):
    """`marks` gives further fields of the pod with that number."""
    pods, machines = [], [machine(f"n{index:04}", cpus=16, memory="64Gi") for index in range(count)]
    for name in (each["metadata"]["name"] for each in machines):
        for cell, sizes in enumerate(layout()):
            for index, cpus in enumerate(sizes):
                first = 16 * cell + sum(sizes[:index])
                pods.append(running(f"old-{len(pods)}", name, cell, first, cpus, **marks(len(pods))))
    return machines + pods


def gang(sizes, memory, **spec):
    members = (pod(f"new-{n}", cpus, memory, policy=ONE, priority=100, group="new") for n, cpus in enumerate(sizes))
    return [pod_group("new", len(sizes), **spec), *members]


def lone(memory):
    return [pod("new", 12, memory, policy=ONE, priority=100)]


def unlike_gang(nodes, _=None, memory="64Mi"):
    return full_nodes(nodes), gang([4 + index % 9 for index in range(16)], memory)


def victims_are_one_gang(nodes, _=None, memory="64Mi"):
    return [pod_group("old", 7 * nodes), *full_nodes(nodes, lambda _: {"group": "old"})], lone(memory)


def many_budgets(nodes, _=None, memory="64Mi", **fields):
    budgets = [budget(f"app-{index}", **(fields or {"allowed": 3})) for index in range(nodes // 2)]
    return [*budgets, *full_nodes(nodes, lambda index: {"labels": {"app": f"app-{index // 14}"}})], lone(memory)


def many_typed_budgets(nodes, _=None, memory="64Mi"):
    return many_budgets(nodes, memory=memory, maxUnavailable=3)


def like_gang(size, _=None, memory="64Mi"):
    return full_nodes(size * 5 // 8), gang([12] * size, memory)


def many_cells(cells, _=None, memory="64Mi"):
    return [machine(cells=cells, cpus=1)], [pod("new", cells * 1000 // 1024, memory, policy="restricted")]


def gang_on_unlike_nodes(size, rng, memory="64Mi"):
    def layout():
        for room in (16, 15):
            sizes = []
            while room - sum(sizes) >= 2:
                sizes.append(rng.randint(2, min(7, room - sum(sizes))))
            yield sizes

    nodes = full_nodes(2 * size, lambda _: {"priority": rng.randrange(5)}, layout)
    return nodes, gang([4 + index % 9 for index in range(size)], memory)


def gang_in_a_full_queue(size, _=None, memory="64Mi"):
    idle = [machine(f"idle-{index}", cpus=16, memory="64Gi") for index in range(size // 4)]
    team = [queue("team", cpu=28 * (size // 4)), pod_group("old", 1, queue="team")]
    return [*idle, *team, *full_nodes(size // 4, lambda _: {"group": "old"})], gang([6] * size, memory, queue="team")
