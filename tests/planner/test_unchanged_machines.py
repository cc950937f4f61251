"""KubeVirt's objects beside their running launchers."""

import pytest

from tests.planner.test_kubevirt import DEVICE, FEATURE, OBSOLETE, OFFERED, REQUIRED, USUAL, lun, pool, vm
from tests.support.manifests import node
from tests.support.workloads import ask, obj, stored_pod, workload

HOST = "kubernetes.io/hostname"
TPM = {"tpm": {"persistent": True}}


def helper(name, image, requests, limits):
    return {"name": name, "image": image, "resources": {"requests": requests, "limits": limits}}


def running(instance="x", mib=1312, claims=(), disk="", labels=None, selector=None, away=(), devices=()):
    """The launcher of a guest with 1 GiB."""
    scratch, image = {"ephemeral-storage": "50M"}, "registry.example/virt-launcher:v1"
    offered = {DEVICE + name: 1 for name in ("kvm", "tun", "vhost-net", *devices)}
    logs = helper("guest-console-log", image, {"cpu": "5m", "memory": "35M"}, {"cpu": "15m", "memory": "60M"})
    root = helper("volumeroot", disk, {"cpu": "1m", "memory": "1M"} | scratch, {"cpu": "10m", "memory": "40M"})
    current = {"matchExpressions": [{"key": OBSOLETE, "operator": "DoesNotExist"}]}
    own = {"kubevirt.io": "virt-launcher", "kubevirt.io/created-by": f"uid-{instance}", **(labels or {})}
    own |= {"vm.kubevirt.io/name": instance, "vmi.kubevirt.io/id": instance}
    made = stored_pod(f"virt-launcher-{instance}-k7x2p", f"VirtualMachineInstance/{instance}", "a", labels=own)
    made["spec"] = {
        "nodeName": "a",
        "containers": [helper("compute", image, {"cpu": "100m", "memory": f"{mib}Mi"} | scratch, offered)],
        "initContainers": [logs | {"restartPolicy": "Always"}, *[root] * bool(disk)],
        "nodeSelector": USUAL | (selector or {}),
        "affinity": {
            "nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [current]}},
            "podAntiAffinity": {REQUIRED: [{"labelSelector": each, "topologyKey": HOST} for each in away]},
        },
        "volumes": [{"name": name, "persistentVolumeClaim": {"claimName": name}} for name in claims],
    }
    return made


def outcome(*manifests):
    """What has changed, and the pods that are missing."""
    found = ask(node("a", labels=USUAL, **OFFERED), *manifests)
    assert not found.get("unplanned")
    return [name for each in found.get("rollouts", ()) for name in each["changes"]] + list(found["at"])


def booting(image):
    return vm({"volumes": [{"name": "root", "containerDisk": {"image": image}}]})


def mounting(claim, name="x"):
    return vm({"volumes": [{"name": "d", "persistentVolumeClaim": {"claimName": claim}}]}, name=name)


def replica_set(machine, name="x", replicas=1, **metadata):
    template = machine["spec"]["template"] | {"metadata": metadata}
    return obj("kubevirt.io/v1", "VirtualMachineInstanceReplicaSet", name, replicas=replicas, template=template)


def stateful_pool(replicas):
    shared = {"name": "iso", "persistentVolumeClaim": {"claimName": "iso-0"}}
    disks = {"dataVolumeTemplates": [{"metadata": {"name": "data"}}]}
    return pool(vm({"volumes": [{"name": "d", "dataVolume": {"name": "data"}}, shared]}, more=disks), replicas=replicas)


def members(*indexes):
    labels = {"kubevirt.io/vm-pool-revision-name": "x-1"}
    return [running(f"x-{index}", claims=[f"data-{index}", "iso-0"], labels=labels) for index in indexes]


RESERVED = running(
    claims=["lun"],
    labels={"pr.kubevirt.io/uid-lun": ""},
    away=[{"matchExpressions": [{"key": "pr.kubevirt.io/uid-lun", "operator": "Exists"}]}],
    devices=["pr-helper"],
)
LIKE_CPU = dict.fromkeys(
    (f"{FEATURE}vmx", "cpu-model-migration.node.kubevirt.io/EPYC", "cpu-vendor.node.kubevirt.io/AMD"), "true"
)
MOVED = {"labels": {"kubevirt.io/migrationJobUID": "u"}, "away": [{"matchLabels": {"kubevirt.io/created-by": "uid-x"}}]}
LONG = "x" * 60
UNCHANGED = {
    "a machine": [running(), vm()],
    "an instance": [
        running(),
        obj("kubevirt.io/v1", "VirtualMachineInstance", "x", **vm()["spec"]["template"]["spec"]),
    ],
    "under 1.9.0": [running(mib=1292), vm()],
    "a container disk": [running(disk="os:1"), booting("os:1")],
    "persistent state": [running(mib=1365, claims=["persistent-state-for-x-q9z4w"]), vm(devices=TPM)],
    "a reservation": [RESERVED, lun("lun")],
    "after a migration": [running(selector=LIKE_CPU, **MOVED), vm()],
    "a replica set": [running("xb4n8q"), running("xc5m7r"), replica_set(vm(), replicas=2)],
    "with state": [running("xb4n8q", 1365, ["persistent-state-for-xb4n8q-q9z4w"]), replica_set(vm(devices=TPM))],
    "with a generateName": [running("web-b4n8q"), replica_set(vm(), generateName="web-")],
    "with a long name": [running(f"{LONG[:58]}b4n8q"), replica_set(vm(), LONG)],
    "a pool": [*members(0, 1, 2), stateful_pool(3)],
    "that has skipped indexes": [*members(3, 7), stateful_pool(2)],
}
CHANGED = {
    "more memory": ([running(), vm(memory={"guest": "1040Mi"})], ["resources"]),
    "another disk": ([running(disk="os:1"), booting("os:2")], ["image"]),
    "another claim": ([running("x-1", claims=["data-1"]), mounting("data-2", "x-1")], ["volumes"]),
    "state is now kept": ([running(mib=1365), vm(devices=TPM)], ["volumes"]),
    "a feature is dropped": ([running(selector={f"{FEATURE}vmx": "true"}), vm()], ["node selector"]),
    "a selector is dropped after a migration": ([running(selector={"disk": "ssd"}, **MOVED), vm()], ["node selector"]),
    "and a term": ([running(**MOVED | {"away": [{"matchLabels": {"app": "db"}}]}), vm()], ["pod affinity"]),
    "a machine is only named like a pool's": ([running("x-3"), pool(vm())], ["virt-launcher-x-0"]),
    "a pool lacks a machine": ([*members(0, 2), stateful_pool(3)], ["virt-launcher-x-1"]),
}


@pytest.mark.parametrize("manifests", UNCHANGED.values(), ids=list(UNCHANGED))
def test_nothing_is_changed_or_missing(manifests):
    assert outcome(*manifests) == []


@pytest.mark.parametrize(("manifests", "expected"), CHANGED.values(), ids=list(CHANGED))
def test_a_real_difference_is_reported(manifests, expected):
    assert outcome(*manifests) == expected


def test_labels_tell_apart_the_sets_whose_templates_have_one_name():
    sets = [replica_set(vm(), tier, labels={"tier": tier}) for tier in ("a", "b")]
    for each in sets:
        each["spec"]["template"]["metadata"]["name"] = "guest"
    assert outcome(running("guestb4n8q", labels={"tier": "b"}), *sets) == ["virt-launcher-a-0"]


def test_20_mib_are_a_change_in_a_pod_that_is_no_launcher():
    old, new = stored_pod("web-0", "StatefulSet/web", "a"), workload("StatefulSet", 1)
    for spec, memory in ((old["spec"], "100Mi"), (new["spec"]["template"]["spec"], "120Mi")):
        spec["containers"] = [helper("compute", "app", {"memory": memory}, {})]
    assert outcome(old, new)[0] == "resources"
