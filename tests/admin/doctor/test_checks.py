import pytest
from msgspec import structs

from numafit.admin.doctor.diagnose import diagnose
from numafit.admin.doctor.evidence import Evidence, Leadership, OwnPod
from numafit.admin.doctor.text import draw_diagnosis
from numafit.cli.inspecting import show
from numafit.cycle.cache.cluster import Cluster
from numafit.formats.config import default_config
from numafit.formats.core.network import tree_faults
from numafit.formats.kinds import read_object
from tests.support import foreign_reports
from tests.support.manifests import STATIC, machine, node, pod

REPLICAS = (OwnPod("ns", "s-1", "scheduler"), OwnPod("ns", "s-2", "scheduler"))
MEMORY = {"memoryManagerPolicy": "Static", "reservedMemory": [{"numaNode": 0, "limits": {"memory": "1Gi"}}]}


def reported(name="node", *, agent=None, status=None, **details):
    agent = {"version": "1", "enforcement": "nri"} | (agent or {})
    return machine(name, **{"reservedSystemCPUs": "0"} | details) | {"status": {"agent": agent, **(status or {})}}


def evidence(*manifests, down=(), **changes):
    """Of a healthy installation."""
    cluster = Cluster(default_config())
    for manifest in manifests:
        cluster.apply(read_object(manifest))
    for name in down:
        cluster.set_agent_down(name, True)
    healthy = Evidence(
        scheduler_names=("numafit",),
        entries=tuple(cluster.ledger.entries.values()),
        pods=tuple(cluster.pods.values()),
        devices=cluster.ledger.devices,
        queues=cluster.quota.queues,
        move_orders=tuple(cluster.moves.orders.values()),
        own_pods=REPLICAS,
        has_crd=True,
        leases=(Leadership("ns", "numafit", "s-1"),),
        admission_policies=frozenset(("numafit-placement", "numafit-own-node")),
        has_webhook=False,
        unread=(),
        network_faults=tuple(tree_faults(cluster.ledger.constraints.network)),
    )
    return structs.replace(healthy, **changes)


def levels(findings):
    return [f"{each.level} {each.check}" for each in findings if each.level != "ok"]


NRT = foreign_reports.nrt(*(foreign_reports.zone(cell, cpu=(8, 7, 5)) for cell in (0, 1)))
NRT["metadata"]["name"] = "node"
CONFLICT = {"conflicts": [{"uid": "default/p", "message": "it overlaps q"}]}
UNKNOWN = {"warnings": ["numafit does not know the kubelet setting new=true", "the disk is full"]}
NODES = {
    "healthy": ([reported()], {}, "pin", []),
    "no report": ([], {}, None, ["warning report"]),
    "its agent crashes": (
        [],
        {"own_pods": (OwnPod("ns", "a", "agent", "node", "CrashLoopBackOff"),)},
        None,
        ["problem agent-pod", "warning report"],
    ),
    "a dead agent": ([reported()], {"down": ["node"]}, "pin", ["problem binding"]),
    "a halted agent": ([reported(agent={"halted": "another writer"})], {}, "pin", ["problem binding"]),
    "a typed report": ([machine()], {}, "pin", ["warning agent", "note reserved"]),
    "no NRI": ([reported(agent={"enforcement": "cgroup"})], {}, "pin", ["warning nri"]),
    "a conflict": ([reported(status=CONFLICT), pod("p", nodeName="node")], {}, "pin", ["problem conflict"]),
    "the conflict of a pod that has gone": ([reported(status=CONFLICT)], {}, "pin", []),
    "devices in two cells": ([reported(devices=[0, 1])], {}, "pin", ["warning devices"]),
    "devices that the agent follows": (
        [reported(devices=[0, 1], agent={"followsDevices": True})],
        {},
        "pin",
        ["note devices"],
    ),
    "a kubelet of the model's release": ([reported(status={"kubeletVersion": "v1.37.9"})], {}, "pin", []),
    "a newer kubelet": ([reported(status={"kubeletVersion": "v1.38.0"})], {}, "pin", ["warning kubelet-version"]),
    "devices in one cell": ([reported(devices=[1, 1])], {}, "pin", []),
    "devices that the kubelet aligns": ([reported(devices=[0, 1], topologyManagerPolicy="restricted")], {}, "pin", []),
    "devices with no cell": ([reported(devices=[[]])], {}, "pin", ["note device-affinity"]),
    "a memoryless cell": ([reported(memory=["16Gi", 0])], {}, "pin", ["warning memoryless"]),
    "a kubelet that aligns everything": ([reported(**STATIC, **MEMORY)], {}, "predict", ["note mode"]),
    "a kubelet that aligns nothing": (
        [reported(cpuManagerPolicy="static")],
        {},
        "predict",
        ["warning topology-manager", "note memory-manager", "note mode"],
    ),
    "one cell needs no aligning": ([reported(cells=1, cpuManagerPolicy="static")], {}, "predict", ["note mode"]),
    "another system's report": ([NRT], {}, "predict", ["warning foreign-report", "note mode"]),
    "an unknown setting is named once": (
        [reported(agent=UNKNOWN, cpuManagerPolicyOptions={"new": "true"})],
        {},
        "pin",
        ["warning unknown-setting", "warning agent-warning"],
    ),
}


@pytest.mark.parametrize(("manifests", "changes", "mode", "expected"), NODES.values(), ids=list(NODES))
def test_a_node(manifests, changes, mode, expected):
    [found] = diagnose(evidence(node(), *manifests, **changes)).nodes
    assert (found.mode, levels(found.findings)) == (mode, expected)


ONE = [node(), reported()]
UNPINNED = pod("p", bind="cores", nodeName="node")
CLUSTERS = {
    "healthy": (ONE, {}, []),
    "no scheduler": (ONE, {"leases": (), "own_pods": ()}, ["problem scheduler"]),
    "a scheduler that cannot make its Lease": (ONE, {"leases": ()}, ["problem scheduler"]),
    "a stopped scheduler": (ONE, {"leases": (Leadership("ns", "numafit", ""),), "own_pods": ()}, ["problem scheduler"]),
    "a takeover": (ONE, {"leases": (Leadership("ns", "numafit", ""),)}, ["warning scheduler"]),
    "two leaders": (
        ONE,
        {"leases": (Leadership("a", "numafit", "x"), Leadership("b", "numafit", "y"))},
        ["problem scheduler"],
    ),
    "an old installation's Lease": (
        ONE,
        {"leases": (Leadership("a", "numafit", ""), Leadership("b", "numafit", "y"))},
        [],
    ),
    "one replica": (ONE, {"own_pods": REPLICAS[:1]}, ["note standby"]),
    "a standby that is not ready": (
        ONE,
        {"own_pods": (REPLICAS[0], OwnPod("ns", "s-2", "scheduler", trouble="Unschedulable"))},
        ["warning scheduler-pod"],
    ),
    "no CRD": ([node()], {"has_crd": False}, ["problem reports"]),
    "no CRD, but another system's reports": ([node(), NRT], {"has_crd": False}, ["warning reports"]),
    "no reports": ([node()], {}, ["problem reports"]),
    "a report without a Node": ([*ONE, reported("gone")], {}, ["warning orphans"]),
    "two versions": ([*ONE, node("b"), reported("b", agent={"version": "2"})], {}, ["warning versions"]),
    "a missing policy": (ONE, {"admission_policies": frozenset(["numafit-own-node"])}, ["warning admission"]),
    "what may not be read is not judged": (
        [node()],
        {"leases": None, "admission_policies": None, "has_crd": None, "unread": ("you may not list leases",)},
        ["warning unread"],
    ),
    "a pod that went round numafit": ([*ONE, UNPINNED], {}, ["warning bypassed"]),
    "a pod that the kubelet may have aligned": ([node(), reported(**STATIC), UNPINNED], {}, []),
    "a waiting pod": ([*ONE, pod("p", schedulerName="numafit")], {}, ["note waiting"]),
    "another scheduler's waiting pod": ([*ONE, pod("p")], {}, []),
}


@pytest.mark.parametrize(("manifests", "changes", "expected"), CLUSTERS.values(), ids=list(CLUSTERS))
def test_a_cluster(manifests, changes, expected):
    assert levels(diagnose(evidence(*manifests, **changes)).cluster) == expected


def test_a_finding_that_nodes_share_stands_once(capsys):
    names = [f"n{number}" for number in range(9)]
    fleet = [each for name in names for each in (node(name), reported(name, agent={"enforcement": "cgroup"}))]
    show(draw_diagnosis(diagnose(evidence(*fleet))))
    text = " ".join(capsys.readouterr().out.split())
    assert all(f"{name} pin NodeTopology cgroup warning" in text for name in names)
    assert text.count("turn NRI on") == 1
    assert "n0, n1, n2, n3 and 5 more: the agent has no NRI" in text
    assert text.endswith("0 problems, 9 warnings.")


@pytest.mark.parametrize("label", ["kubevirt.io/schedulable", "kubevirt.io/cpumanager"])
def test_a_kubevirt_node_is_not_told_to_give_up_the_static_cpu_manager(label):
    [found] = diagnose(evidence(node(labels={label: "true"}), reported(**STATIC, **MEMORY))).nodes
    assert [(each.check, "KubeVirt" in each.text, each.remedy) for each in found.findings] == [("mode", True, "")]
