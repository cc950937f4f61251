"""Compares the default ranking with plain best fit on the Alibaba traces, and checks the packing targets.

    python tools/packing_matrix.py FOLDER [--match cpu250] [--orders 5] [--seed 0]

docs/packing.md says what FOLDER holds. The exit status is 1 if a target is missed.
"""

import argparse
import itertools
import sys
from pathlib import Path

from numafit.formats.trace import Size, read_nodes, read_trace
from numafit.model.request import Policy
from numafit.planner.simulation.comparison import Comparison, Fill, Result
from numafit.planner.simulation.contenders import BEST_FIT, OURS, contenders
from numafit.planner.simulation.fleet import Fleet, Setup

TRACES = ("openb-pods-default", "openb-pods-cpu250", "openb-pods-multigpu50", "dlrm-pods")
DEMAND, MARGIN = 1.3, 0.5
HEADLINE = ("openb-pods-cpu250", Setup())
LEAST_DEVICES, LEAST_OF_BOUND = 99.5, 97
DEPARTURES, DEPARTURES_THIN = "openb-pods-cpu250", 128  # few of its pods run at once, so only a small fleet fills


def fleet_for(folder: Path, trace: str, setup: Setup, thin: int = 4) -> Fleet:
    if trace.startswith("openb"):
        return Fleet(read_nodes((folder / "openb-nodes.csv").read_bytes(), "openb-nodes.csv"), setup, thin)
    # DLRM has no list of nodes. These hold its largest pod, and have GPUs in its own ratio to CPUs.
    gpus = 4 if setup.skewed else 8
    return Fleet([Size(192, 1 << 20, gpus if index < 336 // gpus else 0) for index in range(300)], setup)


def compare(folder: Path, trace: str, fleet: Fleet, fill: Fill | None) -> tuple[Result, ...]:
    pods = read_trace((folder / f"{trace}.csv").read_bytes(), trace)
    pair = [contender for contender in contenders() if contender.name in (BEST_FIT, OURS)]
    return Comparison(fleet, pods, fill).run(pair, lambda _: None).results


def misses(trace: str, setup: Setup, plain: Result, ours: Result) -> list[str]:
    devices, bound = plain.devices_percent - MARGIN, plain.first_refusal_percent_of_bound - MARGIN
    if (trace, setup) == HEADLINE:
        devices, bound = max(devices, LEAST_DEVICES), max(bound, LEAST_OF_BOUND)
    missed = {"GPUs": ours.devices_percent < devices, "first refusal": ours.first_refusal_percent_of_bound < bound}
    return [figure for figure, is_missed in missed.items() if is_missed]


def row(label: str, plain: Result, ours: Result, verdict: str) -> str:
    return (
        f"| {label} | {ours.devices_percent:.2f} | {plain.devices_percent:.2f} "
        f"| {ours.first_refusal_percent_of_bound:.2f} | {plain.first_refusal_percent_of_bound:.2f} | {verdict} |"
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--match", default="", help="run only the rows whose label has this text")
    parser.add_argument("--orders", type=int, default=5)
    parser.add_argument("--seed", type=int, default=0, help="of the first order; tune only on 1000 and up")
    options = parser.parse_args()
    fill = Fill(DEMAND, range(options.seed, options.seed + options.orders))

    print("| Trace, policy, layout | GPUs % | best fit | First refusal, % of bound | best fit | Target |")
    print("|---|---|---|---|---|---|")
    failed = False
    for trace, policy, skewed in itertools.product(TRACES, (Policy.SINGLE_NUMA_NODE, Policy.RESTRICTED), (False, True)):
        label, setup = f"{trace}, {policy}, {'skewed' if skewed else 'even'}", Setup(policy, skewed)
        if options.match in label:
            plain, ours = compare(options.folder, trace, fleet_for(options.folder, trace, setup), fill)
            missed = misses(trace, setup, plain, ours)
            failed |= bool(missed)
            print(row(label, plain, ours, f"miss: {', '.join(missed)}" if missed else "pass"), flush=True)
    if options.match in (label := f"{DEPARTURES}, restricted, even, with departures"):
        fleet = fleet_for(options.folder, DEPARTURES, Setup(Policy.RESTRICTED), DEPARTURES_THIN)
        plain, ours = compare(options.folder, DEPARTURES, fleet, None)
        print(row(label, plain, ours, f"none; {ours.refused:.0f} pods refused, against {plain.refused:.0f}"))
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
