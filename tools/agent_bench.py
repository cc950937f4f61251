"""Measures the real agent with 250 pods on a scratch 256-CPU node: `python -m tools.agent_bench`.

The API server is real. The runtime is the tests' mock and the cgroups are plain files, so the kernel's own cost of a
cgroup read is not in the figures. Exits with 1 if a reply is too slow or the idle agent writes a report.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

from tests.support.controlplane import ControlPlane, free_port, wait_for
from tests.support.node import NODE, ScratchNode, placed, pod_manifest
from tests.support.runtime import Runtime
from tools.bench.process import cpu_seconds, peak_mib
from tools.bench.table import show, target

PODS, PINNED, CPUS, CELLS = 250, 100, 256, 8
IDLE_SECONDS = 60
DEADLINE_MS = 100  # a twentieth of the runtime's
REPORT = f"/apis/numafit.io/v1alpha1/nodetopologies/{NODE}"


class TimedRuntime(Runtime):
    def __init__(self, node):
        super().__init__(node)
        self.times = {}

    def call(self, method, payload=b""):
        reply = super().call(method, payload)
        self.times.setdefault(method, []).append(self.reply_seconds * 1000)
        return reply


def start_pod(api, runtime, name, cpus=""):
    annotations = placed(cpus, mems="0", cells=[0], charges={"0": {"memory": 64 << 20}}) if cpus else {}
    manifest = pod_manifest(name, 2, annotations)
    del manifest["metadata"]["uid"]
    runtime.run(name, 2, annotations, uid=api.create(manifest)["metadata"]["uid"])
    runtime.node.start_container(name, "sandbox")
    api.patch(manifest, {"status": manifest["status"]}, "status")


def writes(api):
    """The API server's own count, which includes writes that change nothing."""
    counts = dict.fromkeys(("nodetopologies", "leases"), 0)
    for line in api.get("/metrics").splitlines():
        if line.startswith("apiserver_request_total") and any(f'verb="{v}"' in line for v in ("POST", "PUT", "APPLY")):
            for resource in counts:
                # The API server renews a Lease of its own, by PUT.
                if f'resource="{resource}"' in line and (resource != "leases" or 'verb="APPLY"' in line):
                    counts[resource] += int(line.rpartition(" ")[2])
    return counts


def idle(api, pid, seconds):
    before, cpu = writes(api), cpu_seconds(pid)
    time.sleep(seconds)
    used, after = cpu_seconds(pid) - cpu, writes(api)
    return {
        "percent of a core": round(100 * used / seconds, 2),
        "report writes": after["nodetopologies"] - before["nodetopologies"],
        "heartbeats": after["leases"] - before["leases"],
    }


def measure(plane, node, seconds):
    api, runtime = plane.api, TimedRuntime(node)
    agent = plane.start_numafit("agent", *node.agent_flags(), "--listen", f"127.0.0.1:{free_port()}")
    runtime.accept()
    # Neighbours first, so that each pinned pod's reply has to move all of them.
    for number in range(PODS - PINNED):
        start_pod(api, runtime, f"shared-{number}")
    cores = [*range(1, CPUS // 2, 2), *range(2, CPUS // 2, 2)]  # every other one first, which splinters the pool
    for number in range(PINNED):
        start_pod(api, runtime, f"pinned-{number}", f"{cores[number]},{cores[number] + CPUS // 2}")
    for _ in range(5):
        runtime.hang_up()
        runtime.accept()
    wait_for(lambda: len(api.get(REPORT)["status"].get("pods", ())) == PODS, "every pod to be reported")
    wait_for(lambda: node.get("quota", f"pinned-{PINNED - 1}", None) == "max", "the last pod's quota")
    time.sleep(10)
    figures = {"idle": idle(api, agent.pid, seconds)}
    for number in range(10):
        runtime.stop(f"pinned-{number}")
        api.delete(pod_manifest(f"pinned-{number}"))
    figures["peak memory, MiB"] = round(peak_mib(agent.pid))
    figures["NRI reply, ms"] = {
        method: {"calls": len(times), "median": round(statistics.median(times), 1), "worst": round(max(times), 1)}
        for method, times in runtime.times.items()
    }
    return figures


def run(seconds=IDLE_SECONDS):
    half, width = CPUS // 2, CPUS // 2 // CELLS
    cells = [f"{n}-{n + width - 1},{n + half}-{n + half + width - 1}" for n in range(0, half, width)]
    with tempfile.TemporaryDirectory() as folder, ControlPlane() as plane:
        node = ScratchNode(Path(folder), cells, cores=[f"{cpu},{cpu + half}" for cpu in range(half)])
        plane.install_crds()
        for kind, name in (("Namespace", "numafit-system"), ("Node", NODE)):
            plane.api.create({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}})
        figures = measure(plane, node, seconds)
    print(json.dumps(figures | {"load average": round(os.getloadavg()[0], 1)}, indent=2))
    slowest = max(times["worst"] for times in figures["NRI reply, ms"].values())
    return [
        target("agent: slowest NRI reply, ms", slowest, most=DEADLINE_MS),
        target("agent: reports written while idle", figures["idle"]["report writes"], most=0),
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--idle-seconds", type=float, default=IDLE_SECONDS)
    sys.exit(show(run(parser.parse_args().idle_seconds)))
