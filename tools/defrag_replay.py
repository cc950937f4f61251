"""Replays the openb and DLRM traces with departures on the live cycle, with the action defrag and without it.

    python tools/defrag_replay.py FOLDER [--load 0.9] [--pods 2500] [--seeds 2]

It takes two random samples of 2,500 pods from each trace. They arrive at random, ask for 90% of the busiest resource,
and run as long as recorded, at most two hours. The nodes are one in 32 of openb's, and 29 for DLRM. `afterSeconds` is
60, an eviction takes no time, and the replacement runs for the rest. The largest pods have at least four GPUs in openb,
and 96 CPUs in DLRM.

docs/packing.md says what FOLDER holds. The exit status is 1 if a target is missed on openb.
"""

import argparse
import heapq
import itertools
import math
import random
import statistics
import sys
from dataclasses import dataclass, field
from pathlib import Path

import yaml
from msgspec import structs

from numafit.cycle.cache.cluster import Cluster
from numafit.cycle.cycle import Cycle
from numafit.cycle.decisions import Bind, Defer, Evict
from numafit.cycle.defrag.review import review
from numafit.cycle.defrag.unasked import next_relief
from numafit.formats.config import default_config_text, read_config
from numafit.formats.trace import Size, read_nodes, read_trace
from numafit.model.moves import MoveOrder, OrderPhase
from numafit.model.node import Node
from numafit.model.pod import Pod
from numafit.model.report import NodeReport
from numafit.model.request import Policy
from numafit.planner.simulation.fleet import Fleet, Setup, request_for

TICK, LONGEST, START = 60, 7200, 1_000_000  # seconds
DLRM_NODES = [Size(192, 1 << 20, 8)] * 4 + [Size(192, 1 << 20, 0)] * 25


@dataclass
class Outcome:
    waits: list = field(default_factory=list)  # of the largest pods, in seconds
    gpu_seconds: float = 0
    moves: int = 0


class Replay:
    def __init__(self, fleet, *, defrag):
        config = yaml.safe_load(default_config_text()) | {"actions": "allocate" + ", defrag" * defrag}
        config["configurations"] = [{"name": "defrag", "arguments": {"afterSeconds": TICK}}]
        self.cluster, self.policy = Cluster(read_config(config)), fleet.setup.policy
        self.cycle, self.outcome, self.numbers = Cycle(self.cluster, live=True), Outcome(), itertools.count()
        self.work, self.ends, self.gpus = {}, [], 0  # by owner: its size, how long it runs, and its pod once it has
        for name, machine in fleet.machines.items():
            self.cluster.apply(Node(name, machine.implied_allocatable))
            self.cluster.apply(NodeReport(name, machine.topology, machine.settings))

    def run(self, arrivals, largest):
        self.largest, now, queue = largest, START, list(reversed(arrivals))
        while queue or self.cluster.queue.pods:
            now += TICK
            while self.ends and self.ends[0][0] <= now:
                size, _, uid = self.work.pop(heapq.heappop(self.ends)[1])
                self.cluster.end(uid)
                self.gpus -= size.gpus
            while queue and START + queue[-1][0] <= now:
                _, size, seconds = queue.pop()
                self.work[owner := f"ReplicaSet/{next(self.numbers)}"] = size, seconds, None
                self.submit(owner, now)
            self.settle(now)
            while (relief := next_relief(self.cluster)) and self.move(relief, now):
                pass
            self.outcome.gpu_seconds += self.gpus * TICK * bool(queue)
        return self.outcome

    def submit(self, owner, now):
        uid, request = str(next(self.numbers)), request_for(self.work[owner][0], self.policy)
        self.cluster.apply(Pod(uid=uid, namespace="trace", name=uid, request=request, owner=owner, created=now))

    def settle(self, now):
        """Every write succeeds at once, and an evicted pod's replacement runs for the rest of its time."""
        while True:
            for decision in self.cycle.step(now, 1024):
                if isinstance(decision, Bind):
                    self.bind(decision, now)
                elif isinstance(decision, Defer):
                    self.cycle.accept(decision, self.cycle.propose(decision, now))
                elif isinstance(decision, Evict):
                    self.cluster.end(decision.pod.uid)
                    self.submit(decision.pod.owner, now)
                    self.outcome.moves += 1
            if not self.cluster.queue.has_work:
                return

    def bind(self, bind, now):
        pod, moved = bind.pod, self.cluster.moves.replacements.get(bind.pod.uid, 0)
        self.cluster.apply(structs.replace(pod, node=bind.node, placement=bind.placement, moved=moved))
        size, seconds, earlier = self.work[pod.owner]
        self.work[pod.owner] = size, seconds, pod.uid
        if earlier is None:
            heapq.heappush(self.ends, (now + seconds, pod.owner))
            self.gpus += size.gpus
            self.outcome.waits += [now - pod.created] * self.largest(size)

    def move(self, relief, now):
        pod = relief.pods[0]
        name = str(next(self.numbers))
        order = MoveOrder(name=name, pod_key=pod.key, pod_uid=pod.uid, ordered=relief.plan, unasked=True)
        ruling = review(self.cluster, order)
        self.cluster.apply(order := structs.replace(order, phase=ruling.phase, plan=ruling.plan, started=now))
        for seconds in range(0, TICK, 5):
            self.settle(now + seconds)
            if ruling := self.cycle.moving.ruling:
                break
        assert order.phase is not OrderPhase.MOVING or (ruling and ruling.phase is OrderPhase.DONE), (order, ruling)
        self.cluster.apply(structs.replace(order, phase=OrderPhase.DONE))
        return order.phase is OrderPhase.MOVING


def arrivals_of(trace, fleet, load, count, seed):
    """(when, size, seconds) of a random sample, at a rate that asks for `load` of the busiest resource."""
    rng = random.Random(seed)
    sample = [(each.size, min(each.deleted - each.created, LONGEST)) for each in rng.sample(trace, count)]
    asked = (
        sum(getattr(size, key) * seconds for size, seconds in sample) / getattr(fleet.total, key)
        for key in ("cpus", "gpus", "memory_mib")
    )
    span = max(asked) / load
    return sorted((rng.uniform(0, span), size, seconds) for size, seconds in sample)


def compare(name, fleet, pods, largest, options):
    trace = [each for each in pods if each.deleted < math.inf and fleet.could_take(each.size)]
    runs, capacity = {False: [], True: []}, 0
    for seed in range(options.seeds):
        arrivals = arrivals_of(trace, fleet, options.load, options.pods, seed)
        capacity += fleet.total.gpus * arrivals[-1][0]
        for defrag, outcomes in runs.items():
            outcomes.append(Replay(fleet, defrag=defrag).run(arrivals, largest))
    waits, moved = {}, {}
    for defrag, outcomes in runs.items():
        waits[defrag] = statistics.mean(wait for each in outcomes for wait in each.waits) / 60
        moved[defrag] = sum(each.moves for each in outcomes) / options.pods / options.seeds
        allocated = sum(each.gpu_seconds for each in outcomes) / capacity
        print(
            f"| {name} | {'on' if defrag else 'off'} | {waits[defrag]:.1f} | {moved[defrag]:.1%} | {allocated:.1%} |",
            flush=True,
        )
    return waits[True] <= waits[False] / 2 and moved[True] < 0.05


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--traces", nargs="+", choices=("openb", "DLRM"), default=("openb", "DLRM"))
    parser.add_argument("--load", type=float, default=0.9)
    parser.add_argument("--pods", type=int, default=2500)
    parser.add_argument("--seeds", type=int, default=2)
    options, setup = parser.parse_args(), Setup(Policy.RESTRICTED, pin=True)

    def read(reader, name):
        return reader((options.folder / name).read_bytes(), name)

    print("| Trace | `defrag` | Mean wait of the largest pods, minutes | Pods moved | GPUs allocated |")
    print("|---|---|---|---|---|")
    openb = Fleet(read(read_nodes, "openb-nodes.csv"), setup, 32), read(read_trace, "openb-pods-default.csv")
    met = "openb" not in options.traces or compare("openb", *openb, lambda size: size.gpus >= 4, options)
    if "DLRM" in options.traces:
        dlrm = Fleet(DLRM_NODES, setup), read(read_trace, "dlrm-pods.csv")
        compare("DLRM", *dlrm, lambda size: size.cpus >= 96, options)
    return not met


if __name__ == "__main__":
    sys.exit(main())
