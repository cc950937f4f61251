"""The race on real API servers: from one base case, one factor at a time."""

import asyncio
import contextlib
import statistics
import sys
from collections import defaultdict
from dataclasses import astuple

from tests.support.controlplane import ControlPlane
from tools.bench import fleet as objects
from tools.bench.race import Result, Stage
from tools.bench.table import target

CASES = ("small", "base", "distinct", "unplaceable", "full")
# A fleet only grows. Cases on the same nodes take turns, so that a machine's changing speed falls on all alike.
_GROUPS = (("small",), ("unplaceable", "base", "distinct"), ("full",))
_PEERS = ("kube-scheduler", "ceiling")


def run(options):
    with contextlib.ExitStack() as stack:
        stages = [Stage(stack.enter_context(ControlPlane()), fleet) for fleet in options.fleets]
        runs = asyncio.run(_race_all(stages, options))
    medians = {
        key: Result(*map(statistics.median, zip(*map(astuple, results), strict=True))) for key, results in runs.items()
    }
    print("\n| Case | Scheduler | Pods/s | CPU ms/pod | Peak MiB | Start-up s | Faults, all runs | Events |")
    print("|---|---|---|---|---|---|---|---|")
    for (case, who), result in medians.items():
        faults = sum(each.faults for each in runs[case, who])
        figures = f"{result.rate:.0f} | {result.cpu_ms:.2f} | {result.peak_mib:.0f} | {result.start_up:.1f}"
        print(f"| {case} | {who} | {figures} | {faults} | {result.events:.0f} |")
    return list(_targets(medians, runs, options))


async def _race_all(stages, options):
    runs = defaultdict(list)
    for group in _GROUPS:
        if not (cases := [case for case in group if case in options.cases]):
            continue
        machines = objects.machines(options.nodes // (10 if "small" in cases else 1), full="full" in cases)
        for stage in stages:
            await stage.set_machines(machines)
        for repeat in range(options.repeats):
            # The peers read no report, so they take each fleet's control plane in turn.
            host = stages[repeat % len(stages)]
            peers = [(host, case, peer) for case in cases if case != "unplaceable" for peer in _PEERS]
            turns = _rotated(peers, repeat)
            turns += [(stage, case, "numafit") for stage in stages for case in _rotated(cases, repeat)]
            for stage, case, contender in turns:
                who = contender if contender in _PEERS else f"numafit, {stage.fleet}"
                unplaceable = options.pods // 2 * (case == "unplaceable")
                pods = objects.pending_pods(
                    options.pods, stage.fleet, distinct=case == "distinct", unplaceable=unplaceable
                )
                runs[case, who].append(await stage.race(contender, pods, options.pods))
                print(case, who, runs[case, who][-1], file=sys.stderr, flush=True)
    return dict(sorted(runs.items(), key=lambda item: CASES.index(item[0][0])))


def _rotated(turns, repeat):
    """So that it is not always the same turn that meets an API server which has stood idle."""
    first = repeat % len(turns) if turns else 0
    return turns[first:] + turns[:first]


def _targets(medians, runs, options):
    for fleet in options.fleets:
        ours = {case: result for (case, who), result in medians.items() if who == f"numafit, {fleet}"}
        for case in (case for case in ("base", "distinct", "full") if case in ours):
            peer, label = medians[case, "kube-scheduler"], f"{fleet}, {case}"
            yield target(f"{label}: rate against kube-scheduler", ours[case].rate / peer.rate, least=1.3)
            yield target(f"{label}: CPU against kube-scheduler", ours[case].cpu_ms / peer.cpu_ms, most=0.7)
            yield target(f"{label}: memory against kube-scheduler", ours[case].peak_mib / peer.peak_mib, most=2)
        if {"base", "small"} <= ours.keys():
            yield target(
                f"{fleet}: CPU against a tenth of the nodes", ours["base"].cpu_ms / ours["small"].cpu_ms, most=1.5
            )
        if {"base", "unplaceable"} <= ours.keys():
            yield target(
                f"{fleet}: rate with unplaceable pods", ours["unplaceable"].rate / ours["base"].rate, least=0.8
            )
        results = [result for case in ours for result in runs[case, f"numafit, {fleet}"]]
        yield target(f"{fleet}: pods rejected or CPUs pinned twice", sum(result.faults for result in results), most=0)
        yield target(f"{fleet}: Events not sent", sum(options.pods - result.events for result in results), most=0)
