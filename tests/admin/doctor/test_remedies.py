"""Each remedy is read and carried out on a model installation, and its finding must then go.

The chart is the real one. The kubelet refuses to start on what the real one's validation refuses.
"""

import ast
import copy
import functools
import json
import re
import sys
from pathlib import Path

import pytest
from msgspec import structs

from numafit.admin import doctor
from numafit.admin.doctor.diagnose import diagnose
from numafit.admin.doctor.evidence import Leadership, OwnPod
from numafit.admin.doctor.findings import Finding
from numafit.model import kubelet as kubelet_model
from numafit.model.report import NO_DEVICE_CHECKPOINT
from numafit.model.resources import parse_quantity
from tests.admin.doctor.test_checks import NRT, evidence
from tests.support import dra
from tests.support.commands import prose
from tests.support.helm import rendered
from tests.support.manifests import GPU, machine, node, plan, pod
from tests.support.networks import hypernode
from tests.support.sharing import team

LINUX = {"kubernetes.io/os": "linux"}
STATIC = {"cpuManagerPolicy": "static", "reservedSystemCPUs": "0"}


@functools.cache
def chart(values):
    return {(each["kind"], each["metadata"]["name"]): each for each in rendered(**json.loads(values))}


class Installation:
    """One node, healthy but for what the keywords change."""

    def __init__(self, **changes):
        self.installed, self.values, self.has_crd, self.name = True, {}, True, "numafit"
        self.leases, self.trouble, self.unread = [Leadership("ns", "numafit", "s-0")], {}, ()
        self.hardware, self.labels, self.agent, self.status = {}, {}, {}, {}
        self.kubelet, self.others = {"reservedSystemCPUs": "0"}, []
        self.down, self.typed, self.drained = False, False, False
        vars(self).update(copy.deepcopy(changes))
        self.saved = {"cpu": self.policy("cpu"), "memory": self.policy("memory")}  # in the kubelet's state files

    def policy(self, manager):
        return self.kubelet.get(f"{manager}ManagerPolicy", "none").lower()

    def set_value(self, path, value):
        *parents, last = path.split(".")
        functools.reduce(lambda values, key: values.setdefault(key, {}), parents, self.values)[last] = value

    def start_kubelet(self):
        config, topology = self.kubelet, self.kubelet.get("topologyManagerPolicy", "none")
        for manager, saved in self.saved.items():
            assert saved in (None, self.policy(manager)), f"{manager}_manager_state names another policy"
            assert saved or self.drained, "running pods would lose their allocations"
        if self.policy("cpu") == "none":
            assert not config.get("cpuManagerPolicyOptions"), "the none policy takes no options"
        else:
            assert config.get("reservedSystemCPUs"), "the static policy needs a reservation"
        if self.policy("memory") == "static":
            placed = sum(parse_quantity(each["limits"]["memory"]) for each in config.get("reservedMemory", ()))
            assert placed == self.reserved_memory(), "reservedMemory does not add up"
        most = int(config.get("topologyManagerPolicyOptions", {}).get("max-allowable-numa-nodes", 8))
        assert topology == "none" or self.hardware.get("cells", 2) <= most, "too many cells to align"

    def reserved_memory(self, keys=("kubeReserved", "systemReserved", "evictionHard")):
        config = {"evictionHard": {"memory.available": "100Mi"}} | self.kubelet
        return sum(parse_quantity(amount) for key in keys for amount in config.get(key, {}).values())

    def objects(self):
        return chart(json.dumps(self.values)) if self.installed else {}

    def reports(self):
        daemons = self.objects().get(("DaemonSet", "numafit-agent"))
        spec = daemons["spec"]["template"]["spec"] if daemons else {}
        runs = daemons and self.has_crd and spec["nodeSelector"].items() <= (LINUX | self.labels).items()
        if not runs or "agent" in self.trouble:
            return [machine(**self.hardware, **self.kubelet)] * self.typed
        agent = {"version": "1", "enforcement": "nri", "followsDevices": True} | self.agent
        mounted = {each["name"]: each["hostPath"]["path"] for each in spec["volumes"] if "hostPath" in each}
        plugins = mounted.get("device-plugin-dir", f"{mounted['kubelet']}/device-plugins")
        if self.hardware.get("devices") and plugins != "/var/lib/kubelet/device-plugins":
            agent["warnings"] = [NO_DEVICE_CHECKPOINT]
        self.agent_flags = spec["containers"][0]["args"]
        return [machine(**self.hardware, **self.kubelet) | {"status": {"agent": agent, **self.status}}]

    def manifests(self):
        return [node(labels=self.labels, **{GPU: len(self.hardware.get("devices", ()))}), *self.reports(), *self.others]

    def findings(self):
        self.start_kubelet()
        objects = self.objects()
        replicas = objects["Deployment", "numafit-scheduler"]["spec"]["replicas"] if self.installed else 0
        own = [OwnPod("ns", f"s-{n}", "scheduler", trouble=self.trouble.get(f"s-{n}", "")) for n in range(replicas)]
        own += [OwnPod("ns", "agent", "agent", "node", self.trouble["agent"])] if "agent" in self.trouble else []
        found = evidence(*self.manifests(), down=["node"] * self.down)
        found = structs.replace(
            found,
            own_pods=tuple(own),
            has_crd=self.has_crd,
            leases=tuple(lease for lease in self.leases if lease.name == self.name),
            scheduler_names=(self.name,),
            admission_policies=frozenset(name for kind, name in objects if kind == "ValidatingAdmissionPolicyBinding"),
            has_webhook=any(kind == "MutatingWebhookConfiguration" for kind, _ in objects),
            unread=self.unread,
        )
        diagnosis = diagnose(found)
        return [each for each in (*diagnosis.cluster, *diagnosis.nodes[0].findings) if each.level != "ok"]


def change(**values):
    return lambda site, *_: vars(site).update(copy.deepcopy(values))


def recreate(site, *_):
    """Through numafit, if the pod names it or the webhook is on."""
    [old] = site.others
    site.others = []
    new = pod("p", bind="cores")
    routed = old["spec"].get("schedulerName") == "numafit" or site.values.get("webhook", {}).get("enabled")
    entry = plan(*site.manifests(), new)["p"]
    placement = {"version": 1, "uid": "default/p", "node": entry["node"], "mode": "pin"}
    placement |= {key: entry[key] for key in ("cells", "containers")}
    marks = {"numafit.io/placement": json.dumps(placement)} if routed else {}
    site.others = [pod("p", bind="cores", annotations=marks, nodeName="node")]


def explain(site, name):
    assert "cpu" in prose("explain", name, manifests=site.manifests()).lower()
    site.others = []


def reserve_memory(site, *keys):
    site.kubelet["reservedMemory"] = [{"numaNode": 0, "limits": {"memory": site.reserved_memory(keys)}}]


def upgrade(site):
    kubelet_model.NEWEST_RELEASE = (1, 99)


def move_order(name, phase):
    spec = {"pod": {"namespace": "default", "name": "p", "uid": "default/p"}}
    head = {"apiVersion": "numafit.io/v1alpha1", "kind": "MoveOrder", "metadata": {"name": name}}
    return head | {"spec": spec, "status": {"phase": phase}}


def gpu_slice(attributes, **details):
    return dra.resource_slice("node", [dra.device("gpu", attributes)], **details)


def resized(cpus, placed="1-2", **more):
    containers = {"app": {"cpus": placed, "exclusive": True}}
    placement = json.dumps({"version": 1, "mode": "pin", "containers": containers} | more)
    return pod("p", cpus, bind="cores", annotations={"numafit.io/placement": placement}, nodeName="node")


# What a person does on reading each phrase, in the order of the remedy. Where it only says where to look, the step
# mends the cause that they find there.
STEPS = {
    r"create the queue (\w+)": lambda site, name: site.others.append(team(name)),
    r"`numafit defrag \S+ --apply`": lambda site: site.others.append(move_order("later", "Pending")),
    r"drain the node": change(drained=True),
    r"set the kubelet's (\w+) to ([\w-]+)": lambda site, key, value: site.kubelet.update({key: value}),
    r"set the kubelet's reservedSystemCPUs": lambda site: site.kubelet.update(reservedSystemCPUs="0"),
    r"with ([\w-]+): (\d+) in its (\w+)": lambda site, name, value, key: site.kubelet.update({key: {name: value}}),
    r"remove any (\w+)": lambda site, key: site.kubelet.pop(key, None),
    r"remove the setting": lambda site: site.kubelet.pop("topologyManagerPolicyOptions"),
    r"a reservedMemory that adds up to the memory of its (\w+), (\w+) and (\w+)": reserve_memory,
    r"delete its (\w+)_manager_state": lambda site, manager: site.saved.update({manager: None}),
    r"the chart's ([\w.]+) to (\d+)": lambda site, path, count: site.set_value(path, int(count)),
    r"the chart's ([\w.]+\.(?:enabled|strictReservation))": lambda site, path: site.set_value(path, True),
    r"the chart's (agent.nodeSelector)": lambda site, path: site.set_value(path, {}),
    r"the chart's ([\w.]+) to (/[\w/-]+)": Installation.set_value,
    r"install the chart": change(installed=True, has_crd=True, leases=[Leadership("ns", "numafit", "s-0")]),
    r"uninstall all but one": lambda site: site.leases.pop(),
    r"a takeover lasts one lease duration": change(leases=[Leadership("ns", "numafit", "s-1")]),
    r"Pass --scheduler-name": change(name="numafit"),
    r"`kubectl describe pod -n ns (\S+)`": lambda site, name: site.trouble.pop(name),
    r"read the agent's log": change(trouble={}),
    r"check the agent's pod": change(down=False),
    r"run the numafit agent on it": lambda site: site.set_value("agent.enabled", True),
    r"or delete it|finish their rollout|delete the pod|correct the object": change(others=[], unread=()),
    r"does not exist; create it": lambda site: site.others.append(hypernode("rack", 1, "node")),
    r"recreate them": recreate,
    r"`numafit explain (\S+)`": explain,
    r"turn NRI on": lambda site: site.agent.update(enforcement="nri"),
    r"upgrade the agent": lambda site: site.agent.update(followsDevices=True),
    r"^upgrade numafit$": upgrade,
    r"fill their memory channels": lambda site: site.hardware.pop("memory"),
    r"check its numa_node": lambda site: site.hardware.update(devices=[0]),
    r"delete one claim's pods": lambda site: site.others.pop(),  # and the controller then frees the claim
    r"restart the driver|publishes numaNode": lambda site: site.others.append(gpu_slice({dra.CELL: 0})),
    r"claim them in place of a binding, or remove it": change(others=[]),
    r"make it smaller": lambda site: site.others.append(resized(2)),
    r"check the scheduler": lambda site: site.others.append(resized(4, "1-4")),
    r"free the disk": lambda site: site.agent.pop("warnings"),
}

NO_AGENT = {"values": {"agent": {"nodeSelector": {"pool": "other"}}}}
STRAY = [pod("p", bind="cores", nodeName="node")]
OPTIONS = {"cpuManagerPolicyOptions": {"full-pcpus-only": "true", "strict-cpu-reservation": "true"}}
OTHER_NODE = [node("b"), machine("b", reservedSystemCPUs="0") | {"status": {"agent": {"version": "0"}}}]
NO_CPU_MANAGER = copy.deepcopy(NRT)
for zone in NO_CPU_MANAGER["zones"]:
    zone["resources"][0] |= {"allocatable": "0", "available": "0"}
CASES = [
    ("scheduler", {"installed": False, "leases": []}),
    ("scheduler", {"name": "mistyped"}),
    ("scheduler", {"leases": [Leadership("ns", "numafit", "")]}),
    ("scheduler", {"leases": [Leadership("ns", "numafit", "a"), Leadership("old", "numafit", "b")]}),
    ("scheduler-pod", {"trouble": {"s-1": "Unschedulable"}}),
    ("standby", {"values": {"scheduler": {"replicas": 1}}}),
    ("reports", {"installed": False, "has_crd": False}),
    ("reports", {"values": {"agent": {"enabled": False}}}),
    ("orphans", {"others": [machine("gone")]}),
    ("versions", {"others": OTHER_NODE}),
    ("admission", {"values": {"admissionPolicies": {"enabled": False}}}),
    ("bypassed", {"others": STRAY}),
    ("bypassed", {"others": STRAY, "values": {"webhook": {"enabled": True}}}),
    ("two-owners", {"others": [dra.claim(name, status=dra.allocated("node", "gpu")) for name in "ab"]}),
    ("device-pools", {"others": [gpu_slice({dra.CELL: 0}, slices=2)]}),
    ("claimed-device-affinity", {"others": [gpu_slice({})]}),
    ("binding", {"others": [gpu_slice({}, driver="dra.cpu")]}),
    ("waiting", {"others": [pod("p", 100, schedulerName="numafit")]}),
    ("network", {"others": [hypernode("spine", 2, "rack")]}),
    ("unread", {"unread": ("Node x: bad; correct the object",)}),
    ("report", NO_AGENT),
    ("report", {"trouble": {"agent": "CrashLoopBackOff"}}),
    ("agent-pod", {"trouble": {"agent": "CrashLoopBackOff"}}),
    ("agent", NO_AGENT | {"typed": True}),
    ("foreign-report", NO_AGENT | {"others": [NRT]}),
    ("binding", {"down": True}),
    ("binding", {"values": {"agent": {"enabled": False}}, "others": [NO_CPU_MANAGER]}),
    ("conflict", {"others": STRAY, "status": {"conflicts": [{"uid": "default/p", "message": "it overlaps"}]}}),
    ("resized", {"others": [resized(4)]}),
    ("resized", {"others": [resized(20, unmet="app has fewer CPUs of its own than its limit; make it smaller")]}),
    ("queues", {"others": [team("vision", parent="lab")]}),
    ("dropped-moves", {"others": [pod("p", 100), move_order("first", "Dropped")]}),
    ("nri", {"agent": {"enforcement": "cgroup"}}),
    ("reserved", {"kubelet": {}}),
    ("devices", {"hardware": {"devices": [0, 1]}}),
    ("devices", {"hardware": {"devices": [0, 1], "cells": 12}, "agent": {"followsDevices": False}}),
    ("device-checkpoint", {"hardware": {"devices": [0]}, "values": {"agent": {"paths": {"devicePlugins": "/x"}}}}),
    ("device-affinity", {"hardware": {"devices": [[]]}}),
    ("memoryless", {"hardware": {"memory": ["16Gi", 0]}}),
    ("topology-manager", {"kubelet": STATIC}),
    ("topology-manager", {"kubelet": STATIC, "hardware": {"cells": 12}}),
    ("memory-manager", {"kubelet": STATIC | {"kubeReserved": {"memory": "1Gi"}, "systemReserved": {"memory": "2Gi"}}}),
    ("mode", {"kubelet": STATIC}),
    ("mode", {"kubelet": STATIC | OPTIONS}),
    ("kubevirt", {"labels": {"kubevirt.io/schedulable": "true"}}),
    ("kubevirt", {"labels": {"kubevirt.io/schedulable": "true"}, "kubelet": {}}),
    ("kubelet-version", {"status": {"kubeletVersion": "v1.99.0"}}),
    ("unknown-setting", {"kubelet": {"topologyManagerPolicyOptions": {"new": "true"}}}),
    ("agent-warning", {"agent": {"warnings": ["cannot write its state; free the disk"]}}),
]


def follow(site, check):
    [finding] = [each for each in site.findings() if each.check == check]
    advice = finding.remedy or finding.text
    found = [(match, step) for phrase, step in STEPS.items() for match in re.finditer(phrase, advice)]
    assert found, f"no step for: {advice}"
    for match, step in sorted(found, key=lambda pair: pair[0].start()):
        step(site, *match.groups())


@pytest.mark.parametrize(("check", "fault"), CASES, ids=[check for check, _ in CASES])
def test_the_remedy_ends_the_finding_and_brings_no_problem(check, fault, monkeypatch):
    monkeypatch.setattr(kubelet_model, "NEWEST_RELEASE", kubelet_model.NEWEST_RELEASE)
    site = Installation(**fault)
    before = {each.check for each in site.findings()}
    follow(site, check)
    after = site.findings()
    assert check not in {each.check for each in after}
    assert {each.check for each in after if each.level == "problem"} <= before


def test_a_healthy_installation_has_no_finding():
    assert Installation().findings() == []


def test_a_strict_reservation_survives_the_change_of_mode():
    follow(site := Installation(kubelet=STATIC | OPTIONS), "mode")
    assert site.findings() == [] and "--strict-reservation" in site.agent_flags


def test_the_advice_to_align_gets_no_pod_rejected():
    site = Installation(kubelet=STATIC, hardware={"devices": [0, 0, 1, 1]})
    follow(site, "topology-manager")
    assert plan(*site.manifests(), pod("p", 10, gpus=4))["p"]["node"] == "node"


def test_every_finding_that_asks_for_something_has_a_case(monkeypatch):
    """By the line that makes it, so a second finding under an old name needs its own case."""
    made, written = {}, set()

    def recording(*fields):
        caller = sys._getframe(1)
        made[finding := Finding(*fields)] = caller.f_globals["__name__"], caller.f_lineno
        return finding

    for file in Path(doctor.__file__).parent.glob("*.py"):
        module = f"{doctor.__name__}.{file.stem}"
        for call in ast.walk(ast.parse(file.read_text())):
            if isinstance(call, ast.Call) and ast.unparse(call.func) == "Finding":
                monkeypatch.setattr(f"{module}.Finding", recording)
                if len(call.args) > 3 or ast.unparse(call.args[0]) not in ("Severity.OK", "Severity.NOTE"):
                    written.add((module, call.lineno))
    covered = {made[each] for check, fault in CASES for each in Installation(**fault).findings() if each.check == check}
    assert len(written) > 20 and written - covered == set()
