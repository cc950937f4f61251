"""Races numafit, kube-scheduler and a bind-only client, and measures the engine and the agent. A miss exits 1."""

import argparse
import sys

from tools import agent_bench
from tools.bench import busy, claims, live, networks, offline, questions, stalls
from tools.bench.fleet import FLEETS
from tools.bench.table import show
from tools.bench.workloads import WORKLOADS

PARTS = {
    "live": live.run,
    "busy": busy.run,
    "memory": busy.memory,
    "questions": questions.run,
    "claims": claims.run,
    "decisions": offline.decisions,
    "stalls": stalls.run,
    "networks": networks.run,
    "scale": offline.scale,
    "agent": lambda _: agent_bench.run(),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m tools.bench", description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--fleets", nargs="+", choices=FLEETS, default=FLEETS)
    parser.add_argument("--cases", nargs="+", choices=live.CASES, default=live.CASES)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--pods", type=int, default=2000)
    parser.add_argument("--claim-nodes", type=int, default=1000)
    parser.add_argument("--claim-pods", type=int, default=300)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    sys.exit(show([target for part in options.parts for target in PARTS[part](options)]))
