"""Decisions that could stall the cycle, by CPU time against placing 2,000 plain pods in the same run."""

import random
import statistics
import time

from tests.support import stalls
from tests.support.manifests import planner_with, pod
from tools.bench import fleet as objects
from tools.bench.offline import fleet_planner
from tools.bench.table import target

_PLAIN_PODS = 2000

# Each case with its two sizes, the second ten times the first, and how many times the plain pods that one may cost.
CASES = {
    "a gang of 16 unlike pods; nodes": (stalls.unlike_gang, (20, 200), 1),
    "one pod, whose victims are one gang; nodes": (stalls.victims_are_one_gang, (15, 150), 1),
    "one pod, a budget for each 14 victims; nodes": (stalls.many_budgets, (200, 2000), 1),
    "the same, budgets without a status; nodes": (stalls.many_typed_budgets, (200, 2000), 1),
    "a gang of 12-CPU pods, 8 for 5 nodes; pods": (stalls.like_gang, (40, 400), 1),
    "a restricted pod of nearly all CPUs; cells": (stalls.many_cells, (102, 1024), 1),
    "a preempting gang, on twice as many unlike nodes; pods": (stalls.gang_on_unlike_nodes, (100, 1000), 6),
    "a gang that preempts in a full queue; pods": (stalls.gang_in_a_full_queue, (40, 400), 1),
}


def run(options):
    plain, costs = [], {(name, size): [] for name, (_, sizes, _) in CASES.items() for size in sizes}
    for repeat in range(options.repeats):
        plain.append(seconds_to_place(fleet_planner(options.nodes, "pin"), objects.pending_pods(_PLAIN_PODS, "pin")))
        for (name, size), samples in costs.items():
            # Another amount of memory each time, so that no fit comes from an earlier run's cache.
            present, arriving = CASES[name][0](size, random.Random(repeat), f"{64 + repeat + size}Mi")
            samples.append(seconds_to_place(planner_with(*present), arriving))
    peer = statistics.median(plain)
    print(f"\n{_PLAIN_PODS:,} plain pods on {options.nodes:,} nodes take {peer:.2f} s.")
    print("\n| Decision | Size | Seconds | Size | Seconds |\n|---|---|---|---|---|")
    targets = []
    for name, (_, sizes, most) in CASES.items():
        small, large = (statistics.median(costs[name, size]) for size in sizes)
        print(f"| {name} | {sizes[0]:,} | {small:.3f} | {sizes[1]:,} | {large:.3f} |")
        targets.append(target(f"{name}: against the plain pods", max(small, large) / peer, most=most))
        targets.append(target(f"{name}: ten times the size", large / small, most=15))
    return targets


def seconds_to_place(planner, arriving):
    planner.apply(pod("unplaceable", nodeSelector={"no": "node"}))
    planner.schedule()  # builds the index
    planner.delete(pod("unplaceable"))
    for manifest in arriving:
        planner.apply(manifest)
    began = time.process_time()
    plan = planner.schedule()
    spent = time.process_time() - began
    if not plan.complete:
        raise RuntimeError(next(each.message for each in plan.pods if not each.node))
    return spent
