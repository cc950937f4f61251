"""NodeResourceTopology and Numatopology objects, as their own writers shape them."""

import json

from numafit.engine.counts import fingerprint
from numafit.model.cpuset import format_list

NODE = "node-a"


def zone(cell, **resources):
    """Each resource is (capacity, allocatable, available). `gpu` and `pages` stand for longer names."""
    names = {"gpu": "example.com/gpu", "pages": "hugepages-2Mi"}
    return {
        "name": f"node-{cell}",
        "type": "Node",
        "resources": [
            {
                "name": names.get(name, name),
                "capacity": str(capacity),
                "allocatable": str(offered),
                "available": str(free),
            }
            for name, (capacity, offered, free) in resources.items()
        ],
    }


def nrt(*zones, policy="single-numa-node", pods=None, name=NODE, **attributes):
    """node-feature-discovery's. `pods` are the names behind the fingerprint."""
    attributes = {"topologyManagerPolicy": policy, "topologyManagerScope": "container"} | attributes
    if pods:
        attributes["nodeTopologyPodsFingerprint"] = fingerprint(("default", pod) for pod in pods)
    return {
        "apiVersion": "topology.node.k8s.io/v1alpha2",
        "kind": "NodeResourceTopology",
        "metadata": {"name": name},
        "attributes": [{"name": key, "value": value} for key, value in attributes.items()],
        "zones": list(zones),
    }


def koordinator_nrt(allocations=None, policy="static", **options):
    """Two sockets of 4 cores with 2 threads; the second cell has no memory."""
    detail = [{"id": cpu, "core": cpu % 4, "socket": cpu // 4 % 2, "node": cpu // 4 % 2} for cpu in range(16)]
    annotations = {
        "node.koordinator.sh/cpu-topology": {"detail": detail},
        "kubelet.koordinator.sh/cpu-manager-policy": {"policy": policy, "options": options, "reservedCPUs": "0,8"},
        "node.koordinator.sh/pod-cpu-allocs": allocations,
    }
    return {
        "apiVersion": "topology.node.k8s.io/v1alpha1",
        "kind": "NodeResourceTopology",
        "metadata": {"name": NODE, "annotations": {key: json.dumps(value) for key, value in annotations.items()}},
        "topologyPolicies": ["SingleNUMANodePodLevel"],
        "zones": [
            zone(0, cpu=[8] * 3, memory=["15Gi"] * 3, pages=["1Gi"] * 3),
            zone(1, cpu=[8] * 3, memory=[0] * 3, pages=[0] * 3),
        ],
    }


def numatopology(free, *, cells=2, size=8, policy="single-numa-node", reserved="0", pods=()):
    """Volcano's, which omits zeros. `free` is a CPU set."""
    detail = {
        str(cpu): {key: n for key, n in (("numa", cpu // size), ("socket", cpu // size), ("core", cpu % size)) if n}
        for cpu in range(cells * size)
    }
    return {
        "apiVersion": "nodeinfo.volcano.sh/v1alpha1",
        "kind": "Numatopology",
        "metadata": {"name": NODE},
        "spec": {
            "policies": {"CPUManagerPolicy": "static", "TopologyManagerPolicy": policy},
            "resReserved": {"cpu": reserved},
            "numares": {"cpu": {"allocatable": format_list(free), "capacity": cells * size}},
            "cpuDetail": detail,
            "podAllocations": [
                identity | {"containerAllocations": [{"name": "app", "allocations": {"cpu": format_list(cpus)}}]}
                for identity, cpus in pods
            ],
        },
    }
