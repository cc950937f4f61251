"""What a real kubelet answered (tests/data/kubelet-truth/), as manifests and model values."""

import json
from collections import defaultdict
from functools import cached_property

from numafit.formats.reports.nodetopology import read_nodetopology
from numafit.model.cpuset import format_list, mask_of, parse_list
from numafit.model.placement import ContainerPlacement, MemoryBlock
from numafit.model.report import MemoryCell
from tests.support.paths import DATA

FOLDER = DATA / "kubelet-truth"
NAMES = sorted(path.stem for path in FOLDER.glob("*.json"))
NODE = "node0"


class Recording:
    def __init__(self, name):
        self.document = json.loads((FOLDER / f"{name}.json").read_text())
        self.steps = self.document["steps"]

    @cached_property
    def node(self):
        """The Node manifest."""
        metadata = {"name": NODE, "labels": {"kubernetes.io/hostname": NODE}}
        return {"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": self.document["node"]}

    @cached_property
    def nodetopology(self):
        """The NodeTopology manifest, with no status."""
        machine = self.document["machine"]
        by_cell = self._cpus_by("numa")
        ids = [cell["node"] for cell in machine["numa"]]
        spec = {
            "cells": [
                {
                    "id": cell["node"],
                    "cpus": by_cell.get(cell["node"], ""),
                    "memory": cell["memory_bytes"],
                    "hugepages": {size.replace("kB", "Ki"): pages for size, pages in cell["hugepages"].items()},
                    "distances": dict(zip(map(str, ids), cell["distances"], strict=True)),
                }
                for cell in machine["numa"]
            ],
            "cores": list(self._cpus_by("siblings").values()),
            "sockets": list(self._cpus_by("socket").values()),
            "l3": list(self._cpus_by("l3").values()),
            "devices": [{"resource": d["resource"], "id": d["id"], "cells": d["numa"]} for d in machine["devices"]],
            "kubelet": self.document["kubelet"],
        }
        return {"apiVersion": "numafit.io/v1alpha1", "kind": "NodeTopology", "metadata": {"name": NODE}, "spec": spec}

    @cached_property
    def report(self):
        return read_nodetopology(self.nodetopology)

    def _cpus_by(self, key):
        groups = defaultdict(list)
        for cpu in self.document["machine"]["cpus"]:
            groups[cpu[key]].append(cpu["cpu"])
        return {value: format_list(mask_of(cpus)) for value, cpus in groups.items()}


def pending_pod(step):
    """The pod of a `create` step before it was bound. Its UID is its name."""
    pod = step["pod"]
    spec = {key: value for key, value in pod["spec"].items() if key != "nodeName"}
    return pod | {"metadata": {"name": step["name"], "namespace": "default", "uid": step["name"]}, "spec": spec}


def held(step, running=False):
    """What the kubelet gave the containers of an admitted pod, in the order of admission."""
    recorded = (step["running"] if running else step)["containers"]
    spec = step["pod"]["spec"]
    inits = spec.get("initContainers", [])
    containers = []
    for container in inits + spec["containers"]:
        init = container in inits and container.get("restartPolicy") != "Always"
        got = recorded.get(container["name"], {})
        if got or not init:
            cpus = parse_list(got.get("cpus", ""))
            blocks = [
                MemoryBlock(block["type"], block["bytes"], tuple(block["numa"])) for block in got.get("memory", [])
            ]
            containers.append(
                ContainerPlacement(
                    container["name"],
                    cpus,
                    exclusive=cpus != 0,
                    mems=blocks[0].cells if blocks else (),
                    init=init,
                    blocks=tuple(sorted(blocks, key=lambda block: block.resource)),
                    devices=tuple(sorted((name, id_) for name, ids in got.get("devices", {}).items() for id_ in ids)),
                )
            )
    return tuple(containers)


def memory_cells(state):
    """The memory manager's books in a step's `after`."""
    return tuple(
        MemoryCell(int(cell), tuple(books["cells"]), tuple(sorted(books["free"].items())))
        for cell, books in state.get("memory", {}).items()
    )
