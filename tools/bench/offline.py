"""The measures that need no API server, by CPU time: many cells, a large gang, and a very large fleet."""

import multiprocessing
import os
import statistics
import time
from concurrent.futures import ProcessPoolExecutor

from numafit import Planner
from tests.support.manifests import STATIC, machine, planner_with, pod, pod_group
from tools.bench import fleet as objects
from tools.bench.process import peak_mib
from tools.bench.table import target

_DECISIONS = 200
_HEADING = "\n| Offline measure | Smaller | Larger |\n|---|---|---|"


def decisions(options):
    print(_HEADING)
    return [*_many_cells(options), *_gang(options)]


def scale(options):
    print(_HEADING)
    return list(_large_fleet(options))


def _timed(planner, count):
    began = time.process_time()
    plan = planner.schedule()
    spent = time.process_time() - began
    if not plan.complete or len(plan.pods) != count:
        raise RuntimeError(f"only {sum(bool(each.node) for each in plan.pods)} of {count} pods were placed")
    return spent / count


def _many_cells(options):
    """No two pods are alike, so that no fit comes from a cache. Each has CPUs, managed memory and a device."""
    kubelets = {
        "pin": {"topologyManagerPolicy": "best-effort"},
        "predict": STATIC | {"topologyManagerPolicy": "best-effort"},
    }
    for mode, kubelet in kubelets.items():
        for shape, cpus in (("one cell", 4), ("two cells", 20)):
            costs = {2: [], 34: []}
            for repeat in range(options.repeats):
                for cells, samples in costs.items():
                    settings = kubelet | {"reservedSystemCPUs": "0", "memoryManagerPolicy": "Static"}
                    node = machine(cells=cells, cpus=16, threads=2, devices=range(cells), **settings)
                    planner, spent = planner_with(node), 0
                    for index in range(_DECISIONS):
                        manifest = pod("pod", cpus, f"{100 + repeat * _DECISIONS + index}Mi", bind="cores", gpus=1)
                        planner.apply(manifest)
                        spent += _timed(planner, 1)
                        planner.delete(manifest)
                    samples.append(spent / _DECISIONS)
            few, many = (statistics.median(samples) for samples in costs.values())
            print(f"| {mode}, a pod of {shape}: ms a decision on 2 and 34 cells | {few * 1e3:.2f} | {many * 1e3:.2f} |")
            yield target(f"{mode}, a pod of {shape}: 34 cells against 2", many / few, most=5)


def fleet_planner(nodes, fleet):
    planner = Planner()
    for each in objects.machines(nodes):
        planner.apply(objects.node(each))
        planner.apply(objects.report(each, fleet))
    return planner


def _gang(options):
    costs = {"": [], "job": []}
    for _ in range(options.repeats):
        for group, samples in costs.items():
            planner = fleet_planner(options.nodes, "pin")
            planner.apply(pod("first", policy="single-numa-node"))
            planner.schedule()  # builds the index
            planner.apply(pod_group("job", 1000))
            for index in range(1000):
                planner.apply(pod(f"worker-{index}", 6, "8Gi", policy="single-numa-node", group=group))
            samples.append(_timed(planner, 1000))
    single, gang = (statistics.median(samples) for samples in costs.values())
    print(f"| ms a pod for 1,000 single pods and a gang of 1,000 | {single * 1e3:.2f} | {gang * 1e3:.2f} |")
    yield target("a gang against single pods", gang / single, most=2)


def _plan_at_size(nodes):
    """CPU seconds a pod from reading to planning, and the MiB that it took beyond the imports."""
    before, began = peak_mib(os.getpid()), time.process_time()
    planner = fleet_planner(nodes, "pin")
    for start in range(0, nodes * 10, 10_000):  # in parts, so that the manifests are not what takes the memory
        for manifest in objects.pending_pods(min(10_000, nodes * 10), "pin"):
            manifest["metadata"]["name"] += f"-{start}"
            planner.apply(manifest)
    _timed(planner, len(planner.cluster.pods))
    return (time.process_time() - began) / len(planner.cluster.pods), peak_mib(os.getpid()) - before


def _large_fleet(options):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        (small_time, small_mib), (large_time, large_mib) = pool.map(_plan_at_size, (options.nodes, options.nodes * 10))
    sizes = f"{options.nodes:,} and {options.nodes * 10:,} nodes, ten pods each"
    print(f"| {sizes}: ms a pod | {small_time * 1e3:.2f} | {large_time * 1e3:.2f} |")
    print(f"| {sizes}: MiB | {small_mib:.0f} | {large_mib:.0f} |")
    yield target("ten times the nodes and pods: time a pod", large_time / small_time, most=5)
    yield target("ten times the nodes and pods: memory", large_mib / small_mib, most=15)
