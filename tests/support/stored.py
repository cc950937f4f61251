"""Runs a small cluster with either release's programs, and keeps everything that they store."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import yaml

from tests.support import live, released
from tests.support.controlplane import ControlPlane, free_port, wait_for
from tests.support.manifests import GPU, container, machine, node, pod
from tests.support.node import NODE, ScratchNode, pod_manifest
from tests.support.paths import ROOT
from tests.support.runtime import Runtime
from tools.testbed.guest.wire import field

RELEASE = ROOT / "tests/data/release-0.1"
TIERS = RELEASE / "tiers.yaml"
KUBELET = {"reservedSystemCPUs": "0,8", "evictionHard": {"memory.available": "100Mi"}}
PREDICT = {
    "cpuManagerPolicy": "static",
    "topologyManagerPolicy": "single-numa-node",
    "memoryManagerPolicy": "Static",
    "reservedSystemCPUs": "0",
    "reservedMemory": [{"numaNode": 0, "limits": {"memory": "100Mi"}}],
}


def on(node_name):
    return {"schedulerName": "numafit", "nodeSelector": {"kubernetes.io/hostname": node_name}}


PINNED = {  # name: (CPUs, annotations)
    "plain": (1, {}),
    "strict": (4, {"numafit.io/policy": "single-numa-node"}),
    "exclusive": (2, {"cpuset-scheduler": "true"}),
    "cell": (1, {"numafit.io/bind": "cell"}),
}
STEPS = [container("setup", 3), container("proxy", 1, sidecar=True)]
ELSEWHERE = [
    pod("predicted", 2, "1Gi", policy="single-numa-node", gpus=1, initContainers=STEPS, **on("predict")),
    pod("shareable", 2, request=1, bind="cores", **on("typed")),
    pod("cache", 2, bind="cache", **on("typed")),
    pod("whole-cores", 4, bind="cores", smt="full", gpus=1, **on("typed")),
]
WAITING = [
    pod("next", 3, policy="single-numa-node", **on(NODE)),
    pod("too-wide", 7, policy="single-numa-node", **on(NODE)),
    pod("next-predicted", 4, policy="single-numa-node", gpus=1, **on("predict")),
    pod("anywhere", "500m", schedulerName="numafit"),
]


def released_env():
    return {"PYTHONPATH": f"{released.checkout().name}/src"}


def numafit(*words, env=None):
    command = [sys.executable, "-m", "numafit", *map(str, words)]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | (env or {}))
    assert done.returncode in (0, 1) and done.stdout, done.stderr
    return done.stdout


def answers(snapshot, run):
    questions = {"plan": ["plan"], "plan with tiers": ["plan", "--config", TIERS], "nodes": ["nodes"]}
    return {name: json.loads(run(*words, "-f", snapshot, "-o", "json")) for name, words in questions.items()}


def serve_devices(scratch):
    """The kubelet's PodResources, with one NIC in cell 1 that nobody holds."""
    reply = field(1, field(1, "example.com/nic") + field(2, "nic0") + field(3, field(1, field(1, 1))))
    methods = {"GetAllocatableResources": grpc.unary_unary_rpc_method_handler(lambda *_: reply)}
    server = grpc.server(
        ThreadPoolExecutor(1), [grpc.method_handlers_generic_handler("v1.PodResourcesLister", methods)]
    )
    scratch.checkpoint("device-plugins/kubelet_internal_checkpoint", {})
    (scratch.paths.kubelet / "pod-resources").mkdir()
    server.add_insecure_port(f"unix://{scratch.paths.kubelet}/pod-resources/kubelet.sock")
    server.start()
    return server


def record(plane, scratch, folder, env=None):
    """`scratch` is a ScratchNode, and is left with the pods pinned. `env` chooses the code."""
    cluster, runtime, report = live.Live(plane), Runtime(scratch), live.topology(NODE)
    scratch.configure(**KUBELET)
    devices = serve_devices(scratch)
    cluster.create(
        node(NODE, cpu=14),
        *(node(name, **{GPU: 2}) for name in ("predict", "typed")),
        machine("predict", devices=[0, 1], **PREDICT),
        machine("typed", threads=2, l3=4, devices=[1, 1]),
    )

    def start(command, *flags):
        listen = f"--listen=127.0.0.1:{free_port()}"
        return plane.start_numafit(command, listen, *flags, env=env and os.environ | env)

    kubelet = "--node-name", NODE, "--kubelet-config", scratch.config_file
    agent = start("agent", *scratch.flags(), *kubelet, "--namespace=default", "--interval=0.2")
    scheduler = start("scheduler", "--no-leader-elect", "--config", TIERS)
    runtime.accept()
    wait_for(lambda: plane.api.list("coordination.k8s.io/v1", "Lease", labelSelector="numafit.io/agent"), "a heartbeat")
    for name, (cpus, annotations) in PINNED.items():
        cluster.create(pod(name, cpus, annotations=annotations, **on(NODE)))
        meta = cluster.bound(name)["metadata"]
        runtime.run(name, cpus, meta.get("annotations"), uid=meta["uid"])
        plane.api.patch(pod(name), {"status": pod_manifest(name)["status"]}, "status")
    for manifest in ELSEWHERE:
        cluster.create(manifest)
        cluster.bound(manifest["metadata"]["name"])

    def settled():
        reported = plane.api.find(report)["status"].get("pods", {}).values()
        lifted = all(scratch.get("quota", name, None) == "max" for name in ("strict", "exclusive"))
        return lifted and {each["name"] for each in reported} == PINNED.keys()

    wait_for(settled, lambda: agent.log[-3000:])
    scheduler.stop()
    cluster.create(*WAITING)
    (folder / "snapshot.yaml").write_text(numafit("snapshot", "--kubeconfig", plane.kubeconfig, env=env))
    agent.terminate()
    agent.wait()
    runtime.close()
    devices.stop(0).wait()
    objects = []
    for api_version, kind in (("v1", "Pod"), (report["apiVersion"], report["kind"])):
        for each in plane.api.list(api_version, kind):
            del each["metadata"]["managedFields"]
            objects.append({"apiVersion": api_version, "kind": kind} | each)
    cgroups = [[*group, *values] for group, values in scratch.snapshot().items()]
    for name, value in (("objects", objects), ("cgroups", cgroups)):
        (folder / f"{name}.json").write_text(json.dumps(value, indent=1) + "\n")
    shutil.copytree(scratch.paths.state, folder / "state", dirs_exist_ok=True)


def record_release():
    env = released_env()
    with ControlPlane() as plane, tempfile.TemporaryDirectory() as root:
        plane.install_crds(yaml.safe_load(Path(released.checkout().name, released.CRD).read_text()))
        record(plane, ScratchNode(Path(root)), RELEASE, env)
    found = answers(RELEASE / "snapshot.yaml", lambda *words: numafit(*words, env=env))
    (RELEASE / "answers.json").write_text(json.dumps(found, indent=1) + "\n")


if __name__ == "__main__":
    record_release()
