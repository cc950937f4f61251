"""Replays the openb trace with departures over three queues of weights 1, 2 and 3, and checks the sharing targets.

    python tools/share_replay.py FOLDER [--days 2] [--thin 16]

It replays the GPU pods for two days on one node in 16, in steps of half an hour. A pod runs as long as it did in the
trace, and at most a day. The pods are dealt in turn to the queues, which always have a backlog. The lightest starts
alone, and so must give most of the cluster back. "By totals" is the same scheduler without the nodes' topology, whose
pods the kubelet may then reject.

docs/packing.md says what FOLDER holds. The exit status is 1 if a target is missed.
"""

import argparse
import itertools
import sys
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from numafit import Planner
from numafit.engine.fit.fit import fit
from numafit.engine.nodes.state import NodeState
from numafit.formats.config import default_config_text
from numafit.formats.trace import read_nodes, read_trace
from numafit.model.batch import Queue
from numafit.model.node import Node
from numafit.model.pod import Pod
from numafit.model.refusal import Refusal
from numafit.model.report import NodeReport
from numafit.planner.simulation.fleet import Fleet, Setup, request_for

WEIGHTS = {"one": 1, "two": 2, "three": 3}
TICK, LONGEST = 1800, 86_400  # seconds; longer pods would leave nothing that departs
BACKLOG = 0.15  # of the fleet's GPUs, that each queue keeps waiting
WARM_UP = 4  # ticks before the measure begins; in the first two, the lightest queue has the fleet to itself


@dataclass
class Outcome:
    gpu_ticks: Counter = field(default_factory=Counter)  # by queue
    evictions: int = 0
    wasted: int = 0  # evictions for a pod that then did not start


def sharing_config():
    config = yaml.safe_load(default_config_text()) | {"actions": "enqueue, allocate, preempt, reclaim"}
    config["tiers"][0]["plugins"] += [{"name": "drf"}, {"name": "proportion"}]
    return config


class Replay:
    """A planner, and beside it the kubelets, which have the last word. A `blind` one sees only the nodes' totals."""

    def __init__(self, fleet, trace, *, shared, blind=False):
        self.fleet, self.blind, self.outcome = fleet, blind, Outcome()
        self.planner, self.numbers = Planner(sharing_config() if shared else None), itertools.count()
        self.work = {name: itertools.cycle(trace[index::3]) for index, name in enumerate(WEIGHTS)}
        self.waiting, self.running = {}, {}  # by UID: (queue, pod of the trace), and also (node, end) once it runs
        self.held = {name: {} for name in fleet.machines}
        for name, weight in WEIGHTS.items():
            self.planner.apply_object(Queue(name, weight=weight))
        for name, machine in fleet.machines.items():
            self.planner.apply_object(Node(name, machine.implied_allocatable))
            if not blind:
                self.planner.apply_object(NodeReport(name, machine.topology, machine.settings))

    def run(self, ticks):
        for tick in range(WARM_UP + ticks):
            for uid in [uid for uid, (*_, end) in self.running.items() if end <= tick]:
                self.planner.cluster.end(uid)
                self.leave(uid)
            for name in list(WEIGHTS)[: 1 if tick < 2 else 3]:
                self.top_up(name)
            self.schedule(tick)
            for name, each, *_ in self.running.values() if tick >= WARM_UP else ():
                self.outcome.gpu_ticks[name] += each.size.gpus
        return self.outcome

    def top_up(self, name):
        """Enough work to fill whatever is free, or its share, and a backlog beside that."""
        gpus, used = self.fleet.total.gpus, Counter()
        for queue, each, *_ in self.running.values():
            used[queue] += each.size.gpus
        room = max(gpus - used.total(), gpus * WEIGHTS[name] / sum(WEIGHTS.values()) - used[name])
        lacking = room + BACKLOG * gpus - sum(each.size.gpus for queue, each in self.waiting.values() if queue == name)
        while lacking > 0:
            lacking -= self.submit(name, next(self.work[name])).gpus

    def submit(self, name, each):
        uid, request = str(next(self.numbers)), request_for(each.size, None if self.blind else self.fleet.setup.policy)
        self.waiting[uid] = name, each
        self.planner.apply_object(Pod(uid=uid, namespace="trace", name=uid, request=request, queue=name))
        return each.size

    def schedule(self, tick):
        for planned in sorted(self.planner.schedule().pods, key=lambda each: each.turn):
            uid, victims = planned.pod.uid, [key.removeprefix("trace/") for key in planned.preempts]
            for victim in victims:
                self.submit(*self.leave(victim))
            started = planned.node and self.admit(planned, tick)
            self.outcome.evictions += len(victims)
            self.outcome.wasted += len(victims) * (not started)
            if not started and (planned.node or uid not in self.planner.cluster.pods):  # its controller tries again
                if planned.node:
                    self.planner.cluster.end(uid)
                self.submit(*self.waiting.pop(uid))

    def admit(self, planned, tick):
        held, empty = self.held[planned.node], NodeState.empty(self.fleet.machines[planned.node])
        verdict = fit(empty.holding_only(held.values(), empty.books), planned.pod.request)
        if isinstance(verdict, Refusal):
            return False
        name, each = self.waiting.pop(planned.pod.uid)
        held[planned.pod.uid] = verdict.placement if self.blind else planned.placement
        self.running[planned.pod.uid] = (
            name,
            each,
            planned.node,
            tick + min(each.deleted - each.created, LONGEST) / TICK,
        )
        return True

    def leave(self, uid):
        name, each, node, _ = self.running.pop(uid)
        del self.held[node][uid]
        return name, each


def compare(folder, days, thin):
    """The fleet's GPU ticks, and the outcomes with queues, without them, and with queues by totals alone."""
    fleet = Fleet(read_nodes((folder / "openb-nodes.csv").read_bytes(), "openb-nodes.csv"), Setup(), thin)
    pods = read_trace((folder / "openb-pods-default.csv").read_bytes(), "openb-pods-default.csv")
    trace, ticks = [each for each in pods if each.size.gpus and fleet.could_take(each.size)], int(days * 86_400 / TICK)
    kinds = ({"shared": True}, {"shared": False}, {"shared": True, "blind": True})
    return fleet.total.gpus * ticks, *(Replay(fleet, trace, **kind).run(ticks) for kind in kinds)


def misses(capacity, ours, plain):
    used = ours.gpu_ticks.total()
    off = [name for name, weight in WEIGHTS.items() if abs(ours.gpu_ticks[name] / used * 6 / weight - 1) > 0.05]
    return off + ["GPUs"] * (plain.gpu_ticks.total() - used > 0.02 * capacity) + ["evictions"] * bool(ours.wasted)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--days", type=float, default=2)
    parser.add_argument("--thin", type=int, default=16, help="keep one node in so many")
    options = parser.parse_args()
    capacity, *outcomes = compare(options.folder, options.days, options.thin)
    print("| Run | GPU-hours of the queues of weight 1, 2, 3 | GPUs allocated | Evictions | That started no job |")
    print("|---|---|---|---|---|")
    for name, each in zip(("numafit", "without queues", "reclaim by totals"), outcomes, strict=True):
        used = each.gpu_ticks.total()
        parts = ", ".join(f"{100 * each.gpu_ticks[queue] / used:.1f}%" for queue in WEIGHTS)
        print(f"| {name} | {parts} | {100 * used / capacity:.1f}% | {each.evictions} | {each.wasted} |")
    missed = misses(capacity, *outcomes[:2])
    print(f"missed: {', '.join(missed)}" if missed else "Every target is met.")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
