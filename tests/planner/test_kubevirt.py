"""Launcher pods. The figures are those that KubeVirt's own code, of August 2026, renders for these manifests."""

import pytest

from numafit import InputError
from numafit.formats.kinds import kind_of
from numafit.formats.workloads.catalog import WorkloadCatalog
from numafit.formats.workloads.parts import CannotExpand
from numafit.model.resources import parse_amount
from tests.support.manifests import node, planner_with
from tests.support.workloads import ask, obj

MIB = 1 << 20
PLAIN = 288 * MIB  # the overhead of a guest with one CPU and a display
DEVICE, MACHINE = "devices.kubevirt.io/", "machine-type.node.kubevirt.io/"
FEATURE, OBSOLETE = "cpu-feature.node.kubevirt.io/", "node-labeller.kubevirt.io/obsolete-host-model"
ARCH, REQUIRED = "kubernetes.io/arch", "requiredDuringSchedulingIgnoredDuringExecution"
HOOKS, EVEN = "hooks.kubevirt.io/hookSidecars", "alpha.kubevirt.io/EmulatorThreadCompleteToEvenParity"
USUAL = {"kubevirt.io/schedulable": "true", ARCH: "amd64", f"{MACHINE}q35": "true"}
OFFERED = {DEVICE + name: 110 for name in ("kvm", "tun", "vhost-net", "pr-helper")} | {"ephemeral-storage": "1Gi"}


class Around:
    def __init__(self, manifests, labels):
        self.manifests, self.labels = manifests, labels

    def find(self, kind, namespace, name):
        named = {(kind_of(m), m["metadata"].get("namespace", ""), m["metadata"]["name"]): m for m in self.manifests}
        return named.get((kind, namespace, name))

    def has_label(self, prefix):
        return any(key.startswith(prefix) for key in self.labels)


def expanded(workload, *others, labels=USUAL):
    return [each.manifest for each in WorkloadCatalog().expand(workload, Around(others, labels))]


def launcher(*manifests, **around):
    return expanded(*manifests, **around)[-1]["spec"]


def amounts(container, key="requests"):
    return {name: parse_amount(name, value) for name, value in container["resources"][key].items()}


def compute(*manifests, key="requests"):
    return amounts(launcher(*manifests)["containers"][0], key)


def claims(spec):
    return [each["persistentVolumeClaim"]["claimName"] for each in spec["volumes"]]


def vm(spec=None, annotations=None, name="x", more=None, **domain):
    domain = {key: value for key, value in ({"devices": {}, "memory": {"guest": "1Gi"}} | domain).items() if value != 0}
    template = {"metadata": {"annotations": annotations or {}}, "spec": {"domain": domain, **(spec or {})}}
    return obj("kubevirt.io/v1", "VirtualMachine", name, runStrategy="Always", template=template, **(more or {}))


def typed(spec=None, domain=None, **its):
    its = {"cpu": {"guest": 1}, "memory": {"guest": "1Gi"}} | its
    kind = obj("instancetype.kubevirt.io/v1beta1", "VirtualMachineClusterInstancetype", "t", **its)
    return vm(spec, more={"instancetype": {"name": "t"}}, **{"memory": 0} | (domain or {})), kind


def preferring(machine, **its):
    machine["spec"]["preference"] = {"name": "p"}
    return machine, obj("instancetype.kubevirt.io/v1beta1", "VirtualMachineClusterPreference", "p", **its)


def pool(machine, **spec):
    template = {"spec": machine["spec"]}
    return obj("pool.kubevirt.io/v1beta1", "VirtualMachinePool", "x", virtualMachineTemplate=template, **spec)


def wired(networks=None, **interface):
    spec = {"networks": [{"name": "n", **(networks or {"pod": {}})}]}
    return vm(spec, devices={"interfaces": [{"name": "n", **interface}]})


def lun(claim, name="x"):
    volumes = [{"name": "d", "persistentVolumeClaim": {"claimName": claim}}]
    return vm({"volumes": volumes}, name=name, devices={"disks": [{"name": "d", "lun": {"reservation": True}}]})


RUN = {"exec": {"command": ["true"]}}
OVERHEADS = {
    "none": ([vm()], 0),
    "one probe": ([vm({"livenessProbe": RUN, "readinessProbe": {"tcpSocket": {"port": 22}}})], 110),
    "two probes": ([vm({"livenessProbe": RUN, "readinessProbe": RUN})], 120),
    "metrics": ([vm({"volumes": [{"name": "m", "downwardMetrics": {}}]})], 1),
    "SEV": ([vm(launchSecurity={"sev": {}})], 256),
    "TDX": ([vm(launchSecurity={"tdx": {}})], 0),
    "a TPM": ([vm(devices={"tpm": {}})], 53),
    "a TPM that is off": ([vm(devices={"tpm": {"enabled": False}})], 0),
    "passt": ([wired(passtBinding={})], 250),
    "reserved": ([vm(memory={"guest": "1Gi", "reservedOverhead": {"addedOverhead": "77Mi"}})], 77),
    "page tables of a request": ([vm(resources={"requests": {"memory": "1Gi"}})], 2),
    "none for a limit": ([vm(resources={"limits": {"memory": "1Gi"}})], 0),
    "a type's SEV": (typed(launchSecurity={"snp": {}}), 256),
    "a preferred TPM": (preferring(vm(), devices={"preferredTPM": {}}), 53),
    "its own TPM first": (preferring(vm(devices={"tpm": {"enabled": False}}), devices={"preferredTPM": {}}), 0),
    "no display preferred": (preferring(vm(), devices={"preferredAutoattachGraphicsDevice": False}), -32),
    "its own choice first": (
        preferring(
            vm(devices={"autoattachGraphicsDevice": False}), devices={"preferredAutoattachGraphicsDevice": True}
        ),
        -32,
    ),
    "arm64 preferred": (preferring(vm(), preferredArchitecture="arm64"), 128),
}


@pytest.mark.parametrize(("manifests", "mib"), OVERHEADS.values(), ids=list(OVERHEADS))
def test_memory_overhead(manifests, mib):
    assert compute(*manifests)["memory"] == 1024 * MIB + PLAIN + mib * MIB


def test_an_overcommitted_type_is_rounded_as_kubevirt_rounds_it():
    assert compute(*typed(memory={"guest": "1Gi", "overcommitPercent": 10}))["memory"] == 1_270_244_941


def test_hugepages_alone_give_a_guest_of_one_page():
    asked = compute(vm(memory={"hugepages": {"pageSize": "1Gi"}}))
    assert (asked["hugepages-1Gi"], asked["memory"]) == (1024 * MIB, PLAIN)


def test_a_limit_above_the_hugepages_keeps_the_difference():
    sizes = {"requests": {"memory": "1Gi"}, "limits": {"memory": "3Gi"}}
    machine = vm(memory={"hugepages": {"pageSize": "2Mi"}}, resources=sizes)
    assert compute(machine, key="limits")["memory"] == 2050 * MIB + PLAIN


@pytest.mark.parametrize(("policy", "cpus"), [("supplementalPool", 5), ("auto", 4)])
def test_even_parity_counts_a_pool_of_io_threads(policy, cpus):
    cpu = {"guest": 2, "dedicatedCPUPlacement": True, "isolateEmulatorThread": True}
    threads = {"ioThreads": {"supplementalPoolThreadCount": 1}, "ioThreadsPolicy": policy}
    assert compute(*typed(cpu=cpu, annotations={EVEN: ""}, **threads))["cpu"] == cpus * 1000


@pytest.mark.parametrize(
    ("dedicated", "qos", "cpu", "memory"),
    [(False, "Burstable", 115, 1312 * MIB + 36_000_000), (True, "Guaranteed", 1315, 1412 * MIB + 204_000_000)],
)
def test_hooks_and_filesystems_run_beside_the_guest_and_disks_before_it(dedicated, qos, cpu, memory):
    volumes = [{"name": "root", "containerDisk": {"image": "os"}}, {"name": "etc", "configMap": {"name": "etc"}}]
    machine = vm(
        {"volumes": volumes},
        {HOOKS: '[{"image": "hook"}]'},
        cpu={"dedicatedCpuPlacement": dedicated},
        devices={"filesystems": [{"name": "etc", "virtiofs": {}}]},
        firmware={"kernelBoot": {"container": {"image": "kernel", "kernelPath": "/k"}}},
    )
    spec = launcher(machine)
    assert [[each["name"] for each in spec[key]] for key in ("initContainers", "containers")] == [
        ["guest-console-log", "volumeroot", "volumekernel-boot-volume"],
        ["compute", "virtiofs-etc", "hook-sidecar-0"],
    ]
    (planned,) = planner_with(node(labels=USUAL, **OFFERED), machine).schedule().pods
    total = dict(planned.pod.request.total)
    assert (planned.pod.request.qos, total["cpu"], total["memory"]) == (qos, cpu, memory)
    assert total["ephemeral-storage"] == 50_000_000


def test_a_path_of_the_launcher_is_shared_with_no_further_container():
    volumes = [{"name": "token", "containerPath": {"path": "/run/token"}}]
    spec = launcher(vm({"volumes": volumes}, devices={"filesystems": [{"name": "token", "virtiofs": {}}]}))
    assert [each["name"] for each in spec["containers"]] == ["compute"]


def test_hooks_that_are_not_json_are_named():
    with pytest.raises(InputError, match="hookSidecars is not JSON"):
        planner_with(vm(annotations={HOOKS: "[{"}))


NET = "tun vhost-net"
DEVICES = {
    "vsock": ([vm(devices={"autoattachVSOCK": True})], f"{NET} vhost-vsock"),
    "SNP": ([vm(launchSecurity={"snp": {}})], f"{NET} sev"),
    "TDX": ([vm(launchSecurity={"tdx": {}})], f"{NET} tdx"),
    "a reservation": ([lun("shared")], f"{NET} pr-helper"),
    "a preferred card": (preferring(vm(), devices={"preferredInterfaceModel": "e1000"}), "tun"),
    "its own card": (preferring(wired(model="virtio"), devices={"preferredInterfaceModel": "e1000"}), NET),
    "no card": (
        preferring(vm(), devices={"preferredInterfaceModel": "virtio", "preferredAutoattachPodInterface": False}),
        "",
    ),
}


@pytest.mark.parametrize(("manifests", "names"), DEVICES.values(), ids=list(DEVICES))
def test_devices(manifests, names):
    assert compute(*manifests, key="limits") == {DEVICE + name: 1 for name in ("kvm", *names.split())}


@pytest.mark.parametrize(("written", "home"), [("fast", "default"), ("infra/fast", "infra")])
def test_a_network_s_resource_is_asked_for(written, home):
    meta = {"namespace": home, "annotations": {"k8s.v1.cni.cncf.io/resourceName": "example.com/vf"}}
    network = obj("k8s.cni.cncf.io/v1", "NetworkAttachmentDefinition", "fast", meta)
    machine = wired({"multus": {"networkName": written}}, sriov={})
    assert ask(node("a"), node("b", **{"example.com/vf": 1}), machine, network)["at"] == {"virt-launcher-x": "b"}
    assert compute(machine, network, key="limits")["example.com/vf"] == 1


def test_a_network_that_the_files_lack_draws_a_warning():
    machine = wired({"multus": {"networkName": "fast"}}, sriov={})
    network = obj("k8s.cni.cncf.io/v1", "NetworkAttachmentDefinition", "fast")
    (warning,) = ask(node("a"), machine)["pods"][0]["warnings"]
    assert "network 'fast' needs is not counted; add its NetworkAttachmentDefinition" in warning
    assert not ask(node("a"), machine, network)["pods"][0].get("warnings")


@pytest.mark.parametrize(("length", "label"), [(63, "a" * 63), (64, "a" * 54 + "-0098ba82")])
def test_the_launcher_is_labelled_with_its_instance(length, label):
    machine = vm() | {"metadata": {"name": "a" * length}}
    assert expanded(machine)[-1]["metadata"]["labels"]["vmi.kubevirt.io/id"] == label


def test_a_claimed_device_names_its_request():
    machine = wired({"resourceClaim": {"claimName": "nic", "requestName": "vf"}}, sriov={})
    machine["spec"]["template"]["spec"]["domain"]["devices"]["gpus"] = [
        {"name": "g", "claimName": "cards", "requestName": "big"}
    ]
    asked = launcher(machine)["containers"][0]["resources"]["claims"]
    assert asked == [{"name": "cards", "request": "big"}, {"name": "nic", "request": "vf"}]


SELECTED = {
    "nothing": ([vm()], []),
    "eVMCS that is off": ([vm(features={"hyperv": {"evmcs": {"enabled": False}}})], []),
    "SEV": ([vm(launchSecurity={"sev": {}})], ["sev"]),
    "SEV-ES": ([vm(launchSecurity={"sev": {"policy": {"encryptedState": True}}})], ["sev", "sev-es"]),
    "SNP": ([vm(launchSecurity={"snp": {}})], ["sev", "sev-snp"]),
    "TDX preferred": (preferring(vm(), preferredLaunchSecurity={"tdx": {}}), ["tdx"]),
}


@pytest.mark.parametrize(("manifests", "names"), SELECTED.values(), ids=list(SELECTED))
def test_node_labels_that_a_machine_needs(manifests, names):
    assert launcher(*manifests)["nodeSelector"] == USUAL | {f"kubevirt.io/{name}": "true" for name in names}


def test_the_architecture_has_its_machine_type():
    wanted = {"kubevirt.io/schedulable": "true", ARCH: "arm64", f"{MACHINE}virt": "true"}
    assert launcher(vm({"architecture": "arm64"}))["nodeSelector"] == wanted
    assert launcher(vm(), labels=wanted)["nodeSelector"] == wanted
    secure = launcher(vm({"architecture": "s390x"}, launchSecurity={}))["nodeSelector"]
    assert {f"{MACHINE}s390-ccw-virtio", "kubevirt.io/s390-pv"} <= secure.keys()


def test_a_written_architecture_counts_before_kubevirt_is_installed():
    fleet = node("a", labels={ARCH: "amd64"}), node("b", labels={ARCH: "arm64"}, cpu=2)
    assert launcher(vm({"architecture": "arm64"}), labels=[ARCH])["nodeSelector"] == {ARCH: "arm64"}
    assert ask(*fleet, vm({"architecture": "arm64"}))["at"] == {"virt-launcher-x": "b"}


def test_cpu_features_come_from_the_machine_its_preference_and_hyper_v():
    machine = vm(cpu={"features": [{"name": "avx"}, {"name": "pcid", "policy": "optional"}]})
    wishes = [{"name": "avx", "policy": "forbid"}, {"name": "pcid"}, {"name": "aes"}]
    manifests = preferring(machine, cpu={"preferredCPUFeatures": wishes}, features={"preferredHyperv": {"evmcs": {}}})
    assert launcher(*manifests)["nodeSelector"] == USUAL | {FEATURE + name: "true" for name in ("avx", "aes", "vmx")}


@pytest.mark.parametrize(
    ("arch", "model", "avoided"),
    [("amd64", "", [OBSOLETE]), ("arm64", "", []), ("amd64", "host-model", [OBSOLETE]), ("amd64", "EPYC", [])],
)
def test_each_node_term_avoids_obsolete_models_and_forbidden_features(arch, model, avoided):
    zones = [{"key": "zone", "operator": "In", "values": [zone]} for zone in "ab"]
    affinity = {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": [each]} for each in zones]}}}
    cpu = {"model": model, "features": [{"name": "mpx", "policy": "forbid"}]}
    made = launcher(vm({"affinity": affinity, "architecture": arch}, cpu=cpu))["affinity"]["nodeAffinity"][REQUIRED]
    absent = [{"key": key, "operator": "DoesNotExist"} for key in (*avoided, f"{FEATURE}mpx")]
    assert made["nodeSelectorTerms"] == [{"matchExpressions": [each, *absent]} for each in zones]


def test_a_machine_does_not_go_to_an_obsolete_cpu():
    assert not ask(node(labels=USUAL | {OBSOLETE: "true"}, **OFFERED), vm())["complete"]
    assert ask(node(labels=USUAL, **OFFERED), vm())["complete"]


STATE = ["persistent-state-for-x"]
CLAIMS = {
    "an overlay": (
        [vm({"volumes": [{"name": "d", "ephemeral": {"persistentVolumeClaim": {"claimName": "os"}}}]})],
        ["os"],
    ),
    "a hotplugged one": ([vm({"volumes": [{"name": "d", "dataVolume": {"name": "late", "hotpluggable": True}}]})], []),
    "a hook's": ([vm(annotations={HOOKS: '[{"pvc": {"name": "tools", "volumePath": "/t"}}]'})], ["tools"]),
    "a TPM's state": ([vm(devices={"tpm": {"persistent": True}})], STATE),
    "none if it is off": ([vm(devices={"tpm": {"persistent": True, "enabled": False}})], []),
    "preferred EFI state": (preferring(vm(), firmware={"preferredEfi": {"persistent": True}}), STATE),
    "none with a BIOS": (
        preferring(vm(firmware={"bootloader": {"bios": {}}}), firmware={"preferredEfi": {"persistent": True}}),
        [],
    ),
    "none with a preferred BIOS": (
        preferring(vm(), firmware={"preferredEfi": {"persistent": True}, "preferredUseBios": True}),
        [],
    ),
    "its own hooks first": (
        preferring(vm(annotations={HOOKS: "[]"}), annotations={HOOKS: '[{"pvc": {"name": "t"}}]'}),
        [],
    ),
    "a preferred hook's": (preferring(vm(), annotations={HOOKS: '[{"pvc": {"name": "tools"}}]'}), ["tools"]),
}


@pytest.mark.parametrize(("manifests", "names"), CLAIMS.values(), ids=list(CLAIMS))
def test_volume_claims(manifests, names):
    *made, pod = expanded(*manifests)
    assert claims(pod["spec"]) == names
    assert [each["metadata"]["name"] for each in made] == (names if names == STATE else [])


def test_machines_that_reserve_one_lun_keep_apart():
    pods = [expanded(lun(claim, name))[-1] for claim, name in (("one", "a"), ("one", "b"), ("two", "c"))]
    (term,) = pods[0]["spec"]["affinity"]["podAntiAffinity"][REQUIRED]
    (rule,) = term["labelSelector"]["matchExpressions"]
    assert (term["topologyKey"], rule["operator"]) == ("kubernetes.io/hostname", "Exists")
    assert [rule["key"] in each["metadata"]["labels"] for each in pods] == [True, True, False]


@pytest.mark.parametrize(("machine", "host"), [(vm(name="db.prod"), "db"), (vm({"hostname": "main"}), "main")])
def test_the_name_label_has_the_host_name(machine, host):
    assert expanded(machine)[-1]["metadata"]["labels"]["vm.kubevirt.io/name"] == host


def test_a_pool_numbers_its_data_volumes_and_nothing_else():
    volumes = [
        {"name": "a", "dataVolume": {"name": "db"}},
        {"name": "b", "persistentVolumeClaim": {"claimName": "log"}},
    ]
    sizes = {"db": {"storage": {}}, "log": {"pvc": {"storageClassName": "slow"}}}
    disks = [{"metadata": {"name": name}, "spec": spec} for name, spec in sizes.items()]
    machine = vm({"volumes": volumes, "nodeSelector": {"role": "db"}}, more={"dataVolumeTemplates": disks})
    machine, wishes = preferring(machine, volumes={"preferredStorageClassName": "fast"})
    *_, first, second, pod = expanded(pool(machine, replicas=2), wishes)
    made = {each["metadata"]["name"]: each["spec"]["storageClassName"] for each in (first, second)}
    assert made == {"db-1": "fast", "log-1": "slow"}
    assert (claims(pod["spec"]), pod["spec"]["nodeSelector"]["role"]) == (["db-1", "log-1"], "db")


def test_a_paused_pool_does_not_grow():
    paused = pool(vm(), replicas=3, paused=True)
    assert [len(expanded(paused | {"status": status})) for status in ({}, {"replicas": 2})] == [0, 2]


@pytest.mark.parametrize("kind", ["VirtualMachineClusterPreference", "VirtualMachinePreference"])
def test_a_plan_finds_the_preference_in_the_files(kind):
    machine, wishes = preferring(vm(), devices={"preferredAutoattachSerialConsole": False})
    machine["spec"]["preference"]["kind"] = kind
    (planned,) = planner_with(machine, wishes | {"kind": kind}).schedule().pods
    assert dict(planned.pod.request.total)["cpu"] == 100


REFUSED = {
    "memory twice": (typed(domain={"memory": {"guest": "2Gi"}}), r"refuses spec.template.spec.domain.memory.guest"),
    "cores beside a type": (typed(domain={"cpu": {"cores": 2}}), r"domain.cpu.cores beside its \w+ t; remove one"),
    "a limit beside a type": (typed(domain={"resources": {"limits": {"cpu": "2"}}}), "resources.limits.cpu"),
    "two selectors": (typed({"nodeSelector": {"a": "b"}}, nodeSelector={"c": "d"}), "spec.nodeSelector"),
    "no preference": (preferring(vm())[:1], "VirtualMachineClusterPreference 'p' is not in the files; add it"),
    "an inferred one": ([vm(more={"preference": {"inferFromVolume": "d"}})], "write spec.preference.name"),
}


@pytest.mark.parametrize(("manifests", "cause"), REFUSED.values(), ids=list(REFUSED))
def test_what_has_no_known_pod_is_named(manifests, cause):
    with pytest.raises(CannotExpand, match=cause):
        expanded(*manifests)
