"""What-ifs, `audit` and `defrag` on a busy snapshot, by the whole command's CPU time against a plain `plan`."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from tools.bench import fleet
from tools.bench.snapshot import ZONE, snapshot
from tools.bench.table import target

_MODEL = "node-00000"


def _deployment(name, replicas, cpus, gib):
    template = fleet.pod("", cpus, gib * 1024, fleet.STRICT)
    template = {"metadata": {"labels": {"app": name}, "annotations": fleet.STRICT}, "spec": template["spec"]}
    spec = {"replicas": replicas, "template": template}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec}


_COMMANDS = {"audit": ("audit", []), "defrag for 4 pods": ("defrag", [_deployment("trainer", 4, 28, 64)])}


def cases(nodes):
    """Each with its flags, the manifests that it adds, and how many plain plans it may cost."""
    zone, racks = f"{ZONE}=zone-1", "rack in (rack-1,rack-2,rack-3)"
    changed = [_deployment(f"app-{number}", 20, 6, 8) for number in range(nodes // 50)]
    daemons = _deployment("logs", None, "0.2", 1) | {"kind": "DaemonSet"}
    daemons["spec"]["template"]["metadata"] = {}
    large = [_deployment("large", nodes // 5, 24, 64), _deployment("wide", nodes // 10, 32, 64)]
    return {
        "drain 120 nodes": (["--drain", racks], [], 2),
        "drain a zone of three": (["--drain", zone], [], 2),
        "lose a zone of three": (["--lose", zone], [], 2),
        "roll a Deployment for each 50 nodes": ([], changed, 2),
        "roll a DaemonSet, a node at a time": ([], [daemons], 2),
        "add nodes for new pods": (["--add-like", _MODEL], large, 4),
        "lose a rack, and add nodes for new pods": (["--lose", "rack=rack-1", "--add-like", _MODEL], large, 4),
        "lose a zone, and add nodes for new pods": (["--lose", zone, "--add-like", _MODEL], large, 4),
    }


def run(options):
    questions = {"a plain plan": ([], [], 1)} | cases(options.nodes)
    costs, answers = {name: [] for name in (*questions, *_COMMANDS)}, {}
    with tempfile.TemporaryDirectory() as folder:
        (cluster := Path(folder, "snapshot.json")).write_text(json.dumps(snapshot(options.nodes)))
        for _ in range(options.repeats):
            for name, (flags, manifests, _most) in questions.items():
                seconds, answers[name] = _run("plan", cluster, flags, manifests)
                costs[name].append(seconds)
            for name, (command, manifests) in _COMMANDS.items():
                costs[name].append(_run(command, cluster, [], manifests)[0])
    seconds = {name: statistics.median(samples) for name, samples in costs.items()}
    print(f"\n| On {options.nodes:,} nodes with ten pods each | Seconds | Pods planned | Waiting | Nodes added |")
    print("|---|---|---|---|---|")
    for name, answer in answers.items():
        waiting, added = sum(not each["node"] for each in answer["pods"]), answer.get("added", {}).get("count", "")
        print(f"| {name} | {seconds[name]:.1f} | {len(answer['pods']):,} | {waiting:,} | {added} |")
    plain, most = seconds.pop("a plain plan"), {name: each[2] for name, each in questions.items()}
    return [
        target(f"{name}: against a plain plan", cost / plain, most=most.get(name, 3)) for name, cost in seconds.items()
    ]


def _run(name, cluster, flags, manifests):
    command = [sys.executable, "-m", "numafit", name, "-f", cluster, "-f", "-", "-o", "json", *flags]
    given = json.dumps({"apiVersion": "v1", "kind": "List", "items": manifests})
    before = os.times()
    result = subprocess.run(command, input=given, capture_output=True, text=True)
    after = os.times()
    if result.returncode > 1 or not result.stdout:
        raise RuntimeError(result.stderr)
    spent = after.children_user + after.children_system - before.children_user - before.children_system
    return spent, json.loads(result.stdout)
