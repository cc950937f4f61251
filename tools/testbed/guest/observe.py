"""The guest half of record.py: answers each command on stdin with one line of JSON."""

import json
import sys
from contextlib import ExitStack
from pathlib import Path

from device_plugin import DevicePlugin, call
from wire import every, get, packed

KUBELET = Path("/var/lib/kubelet")
SYSTEM = Path("/sys/devices/system")
CHECKPOINTS = {
    "cpu": KUBELET / "cpu_manager_state",
    "memory": KUBELET / "memory_manager_state",
    "devices": KUBELET / "device-plugins/kubelet_internal_checkpoint",
}


def numbered(folder, prefix):
    return sorted((int(path.name.removeprefix(prefix)), path) for path in folder.glob(f"{prefix}[0-9]*"))


def number(path):
    return int(path.read_text())


def machine():
    cpus = [
        {
            "cpu": cpu,
            "socket": number(path / "topology/physical_package_id"),
            "core": number(path / "topology/core_id"),
            "numa": numbered(path, "node")[0][0],
            "l3": number(path / "cache/index3/id"),
            "siblings": (path / "topology/thread_siblings_list").read_text().strip(),
        }
        for cpu, path in numbered(SYSTEM / "cpu", "cpu")
    ]
    nodes = [
        {
            "node": node,
            "memory_bytes": int((path / "meminfo").read_text().split("MemTotal:")[1].split()[0]) * 1024,
            "hugepages": {
                size.name.removeprefix("hugepages-"): number(size / "nr_hugepages") for size in path.glob("hugepages/*")
            },
            "distances": [int(word) for word in (path / "distance").read_text().split()],
        }
        for node, path in numbered(SYSTEM / "node", "node")
    ]
    return {"cpus": cpus, "numa": nodes}


def state():
    return {key: json.loads(path.read_text()) for key, path in CHECKPOINTS.items() if path.exists()}


def numa_nodes(entry):
    return [get(node, 1, default=0) for node in every(get(entry, 3), 1)]  # node 0 is an empty message


def resources(message, *, devices, cpus, memory):
    """Decode a PodResources message, given the numbers of its three fields."""
    return {
        "cpus": sorted(packed(get(message, cpus))),
        "memory": [
            {"type": get(block, 1).decode(), "bytes": get(block, 2, default=0), "numa": numa_nodes(block)}
            for block in every(message, memory)
        ],
        "devices": [
            {"resource": get(entry, 1).decode(), "id": name.decode(), "numa": numa_nodes(entry)}
            for entry in every(message, devices)
            for name in every(entry, 2)
        ],
    }


def podresources():
    def ask(method):
        return call(KUBELET / "pod-resources/kubelet.sock", f"/v1.PodResourcesLister/{method}")

    pods = {
        get(pod, 1).decode(): {get(c, 1).decode(): resources(c, devices=2, cpus=3, memory=4) for c in every(pod, 3)}
        for pod in every(ask("List"), 1)
    }
    return {"allocatable": resources(ask("GetAllocatableResources"), devices=1, cpus=2, memory=3), "pods": pods}


def serve_devices(cleanup):
    """Offer two devices on each NUMA node except the first."""
    plugin = DevicePlugin([node for node, _ in numbered(SYSTEM / "node", "node")[1:]])
    plugin.start()
    cleanup.callback(plugin.stop)
    return [{"resource": plugin.resource, "id": name, "numa": [node]} for name, node in plugin.devices.items()]


def main():
    with ExitStack() as cleanup:
        commands = {
            "machine": machine,
            "state": state,
            "podresources": podresources,
            "devices": lambda: serve_devices(cleanup),
        }
        for line in sys.stdin:
            print(json.dumps(commands[line.strip()]()), flush=True)


if __name__ == "__main__":
    main()
