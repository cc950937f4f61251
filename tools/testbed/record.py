#!/usr/bin/env python3
"""Record what a real kubelet answers to a seeded random sequence of pods.

Run it inside the testbed's namespace:  testbed host ./record.py OUT.json --policy restricted --scope pod
It deletes every pod and restarts the kubelet first. tests/data/kubelet-truth/README.md describes the output.
"""

import argparse
import http.client
import json
import os
import random
import ssl
import subprocess
import sys
import time
from pathlib import Path

from workload import DEFAULT_KINDS, NEVER_STARTS, NIC, WEIGHTS, Workload

TESTBED = Path(__file__).resolve().with_name("testbed")
PODS = "/api/v1/namespaces/default/pods"
NODE = "/api/v1/nodes/node0"


class Cluster:
    """The API server, and guest/observe.py for what only the node knows."""

    def __init__(self):
        self.run = Path(os.environ["TESTBED_DIR"], "run")
        self.tls = ssl.create_default_context(cafile=self.run / "ca.crt")
        self.tls.load_cert_chain(self.run / "admin.crt", self.run / "admin.key")
        command = [TESTBED, "exec", "python3", "/testbed/observe.py"]
        self.observer = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def api(self, method, path, body=None, allow=()):
        connection = http.client.HTTPSConnection("10.213.0.1", context=self.tls, timeout=120)
        connection.request(method, path, body and json.dumps(body), {"Content-Type": "application/json"})
        response = connection.getresponse()
        data = response.read()
        connection.close()
        if response.status in allow:
            return None
        if response.status >= 300:
            raise RuntimeError(f"{method} {path}: {response.status} {data.decode()}")
        return json.loads(data)

    def ask(self, command):
        print(command, file=self.observer.stdin, flush=True)
        return json.loads(self.observer.stdout.readline())

    def until(self, path, test):
        deadline = time.monotonic() + 600
        while not test(found := self.api("GET", path, allow=[404])):
            if time.monotonic() > deadline:
                raise TimeoutError(path)
            time.sleep(0.2)
        return found

    def restart_kubelet(self, fields):
        overlay = self.run / "record.yaml"
        overlay.write_text("".join(f"{key}: {json.dumps(value)}\n" for key, value in fields.items()))
        subprocess.run([TESTBED, "kubelet", overlay], check=True, stdin=subprocess.DEVNULL)


def holdings(state, names):
    """The kubelet's checkpoints, regrouped as pod name -> container -> what it holds."""
    held = {}

    def entry(uid, container):
        return held.setdefault(names[uid], {}).setdefault(container, {})

    for uid, containers in state["cpu"].get("entries", {}).items():
        for container, cpus in containers.items():
            entry(uid, container)["cpus"] = cpus
    for uid, containers in state["memory"].get("entries", {}).items():
        for container, blocks in containers.items():
            entry(uid, container)["memory"] = [
                {"type": block["type"], "bytes": block["size"], "numa": block["numaAffinity"]}
                for block in sorted(blocks, key=lambda block: block["type"])
            ]
    for found in state.get("devices", {}).get("Data", {}).get("PodDeviceEntries") or []:
        devices = entry(found["PodUID"], found["ContainerName"]).setdefault("devices", {})
        devices[found["ResourceName"]] = sorted(name for ids in found["DeviceIDs"].values() for name in ids)
    return held


def memory_tables(state):
    return {
        node: {
            "cells": tables["cells"],
            "assignments": tables["numberOfAssignments"],
            "free": {kind: table["free"] for kind, table in tables["memoryMap"].items()},
        }
        for node, tables in (state["memory"].get("machineState") or {}).items()
    }


def judged(pod):
    return pod["status"]["phase"] == "Failed" or "containerStatuses" in pod["status"]


def running(pod):
    return pod["status"]["phase"] == "Running" and all(c["ready"] for c in pod["status"]["containerStatuses"])


class Recorder:
    def __init__(self, cluster, start):
        self.cluster = cluster
        self.start = start
        self.names = {}  # pod UID -> name

    def snapshot(self, name=None):
        """What the named pod's containers hold, and the state of the whole node."""
        state = self.cluster.ask("state")
        held = holdings(state, self.names)
        node = {"shared_cpus": state["cpu"]["defaultCpuSet"], "memory": memory_tables(state), "holders": sorted(held)}
        return held.get(name, {}), node

    def create(self, name, kind, pod):
        self.names[self.cluster.api("POST", PODS, pod)["metadata"]["uid"]] = name
        status = self.cluster.until(f"{PODS}/{name}", judged)["status"]
        admitted = status["phase"] != "Failed"
        held, after = self.snapshot(name)
        step = {"op": "create", "name": name, "kind": kind, "pod": pod, "qos": status.get("qosClass")}
        step["admitted"] = admitted
        if not admitted:
            self.delete(name)
            return step | {"reason": status["reason"], "message": status["message"], "leftovers": held, "after": after}
        step |= {"containers": held, "after": after}
        if self.start:
            self.cluster.until(f"{PODS}/{name}", running)
            held, after = self.snapshot(name)
            step["running"] = {"containers": held, "after": after}
        return step

    def delete(self, name):
        # The kubelet sees API changes in order, so it drops this pod before it judges the next one.
        self.cluster.api("DELETE", f"{PODS}/{name}?gracePeriodSeconds={int(self.start)}")
        self.cluster.until(f"{PODS}/{name}", lambda pod: pod is None)
        return {"op": "delete", "name": name}

    def play(self, workload, count):
        """Create `count` pods with deletions between them, more often after a rejection."""
        rng, live, steps = workload.rng, [], []
        for index in range(count):
            rejected = bool(steps) and not steps[-1]["admitted"]
            while live and rng.random() < (0.6 if rejected else 0.04 * len(live)):
                steps.append(self.delete(live.pop(rng.randrange(len(live)))))
            name = f"p{index:03}"
            steps.append(step := self.create(name, *workload.pod(name)))
            if step["admitted"]:
                live.append(name)
            print(name, step["kind"], step.get("reason", "admitted"), file=sys.stderr)
        return steps, live


def kubelet_fields(args):
    fields = {
        "cpuManagerPolicy": "static",
        "cpuManagerPolicyOptions": dict(args.cpu_option),
        "memoryManagerPolicy": args.memory_policy,
        "topologyManagerPolicy": args.policy,
        "topologyManagerScope": args.scope,
        "topologyManagerPolicyOptions": dict(args.topology_option),
        "systemReserved": {"memory": "412Mi"},
        "evictionHard": {"memory.available": "100Mi"},
        "reservedMemory": [{"numaNode": 0, "limits": {"memory": "512Mi"}}],
        "featureGates": dict.fromkeys(args.gate, True),
    }
    if args.kube_reserved_cpu:
        return fields | {"kubeReserved": {"cpu": args.kube_reserved_cpu}}
    return fields | {"reservedSystemCPUs": args.reserved_cpus}


def prepare_node(cluster, args):
    """Restart the kubelet with the wanted settings, and describe the empty node."""
    fields = kubelet_fields(args)
    cluster.restart_kubelet(fields)
    runtime_class = {"metadata": {"name": NEVER_STARTS}, "handler": "missing"}
    cluster.api("POST", "/apis/node.k8s.io/v1/runtimeclasses", runtime_class, allow=[409])
    machine = cluster.ask("machine") | {"devices": cluster.ask("devices") if args.devices else []}
    devices = str(len(machine["devices"]))
    node = cluster.until(NODE, lambda node: node["status"]["allocatable"].get(NIC, "0") == devices)["status"]
    effective = cluster.api("GET", f"{NODE}/proxy/configz")["kubeletconfig"]
    return {
        "machine": machine,
        "kubelet": {key: effective[key] for key in fields if key in effective},
        "versions": {key: node["nodeInfo"][f"{key}Version"] for key in ("kubelet", "containerRuntime", "kernel")},
        "node": {"capacity": node["capacity"], "allocatable": node["allocatable"]},
        "podresources_allocatable": cluster.ask("podresources")["allocatable"],
    }


def workload_for(machine, args):
    return Workload(
        rng=random.Random(args.seed),
        node_cpus=len(machine["cpus"]) // len(machine["numa"]),
        node_mib=round(max(node["memory_bytes"] for node in machine["numa"]) / 2**28) * 256,
        kinds=args.kinds,
        sizes=args.sizes,
        mostly_even="full-pcpus-only" in dict(args.cpu_option),
        devices=args.devices,
        start=args.start,
    )


def record(cluster, args):
    recorder = Recorder(cluster, args.start)
    header = {"seed": args.seed, "started": args.start} | prepare_node(cluster, args)
    _, header["initial"] = recorder.snapshot()
    steps, live = recorder.play(workload_for(header["machine"], args), args.pods)
    header["podresources_final"] = cluster.ask("podresources")["pods"]
    for name in live:
        recorder.delete(name)
    return header, steps


def option(text):
    name, _, value = text.partition("=")
    return name, value or "true"


def arguments():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("out", type=Path)
    add("--policy", required=True, choices=["single-numa-node", "restricted", "best-effort", "none"])
    add("--scope", default="container", choices=["container", "pod"])
    add("--memory-policy", default="Static", choices=["Static", "None"])
    add("--cpu-option", action="append", default=[], type=option, metavar="NAME[=VALUE]")
    add("--topology-option", action="append", default=[], type=option, metavar="NAME[=VALUE]")
    add("--gate", action="append", default=[], help="a feature gate to turn on")
    reservation = parser.add_mutually_exclusive_group()
    reservation.add_argument("--reserved-cpus", default="0-1", help="reserve these CPU ids")
    reservation.add_argument("--kube-reserved-cpu", help="reserve this much CPU, and let the kubelet pick the ids")
    add("--seed", type=int, default=1)
    add("--pods", type=int, default=60)
    add("--kinds", nargs="+", default=DEFAULT_KINDS, choices=WEIGHTS, help="only these kinds of pod")
    add("--sizes", nargs="+", type=int, help="CPU counts for the kinds integer and bigmemory")
    add("--devices", action="store_true", help="add a fake device plugin and ask for its devices")
    add("--start", action="store_true", help="really run each pod (slow)")
    return parser.parse_args()


def main():
    args = arguments()
    cluster = Cluster()
    with cluster.observer:
        header, steps = record(cluster, args)
    # One step a line, so that a file can be searched and compared.
    lines = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in header.items()]
    lines.append('"steps": [\n' + ",\n".join(json.dumps(step, separators=(",", ":")) for step in steps) + "\n]")
    args.out.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
