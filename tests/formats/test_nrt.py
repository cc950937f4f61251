import pytest
from msgspec import structs

from numafit.engine.counts import fingerprint
from numafit.engine.kubelet import UNKNOWN_MEMORY, Kubelet
from numafit.formats.reports.nrt import read_nrt, write_nrt
from numafit.model.cpuset import format_list, parse_list
from numafit.model.errors import InputError
from numafit.model.placement import Charge
from numafit.model.report import ReportedPod
from numafit.model.request import Policy
from tests.support.foreign_reports import koordinator_nrt, nrt, zone
from tests.support.recordings import Recording, held, memory_cells

GI = 1 << 30
CPUS = (8, 7, 7)


def allocatable_memory(report):
    return Kubelet(report.topology, report.kubelet).allocatable_memory


def test_counts_become_a_machine_with_made_up_ids():
    report = read_nrt(
        nrt(
            zone(2, cpu=(8, 8, 8), memory=("16Gi", "15Gi", "15Gi"), pages=("1Gi", "1Gi", "1Gi"), gpu=(2, 2, 1)),
            zone(0, cpu=(8, 6, 2), memory=("16Gi", "14Gi", "10Gi")),
            pods=["web"],
        )
    )
    assert report.counts_only
    assert [(cell.id, format_list(cell.cpus)) for cell in report.topology.cells] == [(0, "0-7"), (2, "8-15")]
    assert [device.cells for device in report.topology.devices] == [(2,), (2,)]
    assert (report.kubelet.static_cpus, report.kubelet.static_memory, report.kubelet.reserved_cpus) == (
        True,
        True,
        0b11,
    )
    assert allocatable_memory(report) == {"memory": (14 * GI, 15 * GI), "hugepages-2Mi": (0, GI)}
    assert report.counts.used == (Charge(0, "cpu", 4000), Charge(0, "memory", 4 * GI), Charge(2, "example.com/gpu", 1))
    assert report.counts.fingerprint == fingerprint([("default", "web")])


def test_a_zone_without_memory_beside_others_is_memoryless():  # plugins#626
    report = read_nrt(nrt(zone(0, cpu=CPUS, memory=[GI] * 3), zone(1, cpu=CPUS)))
    assert [cell.memory for cell in report.topology.cells] == [GI, 0]


def test_no_memory_anywhere_is_unknown_and_unmanaged():  # plugins#645
    report = read_nrt(nrt(zone(0, cpu=CPUS), zone(1, cpu=CPUS)))
    assert not report.kubelet.static_memory
    assert allocatable_memory(report) == {"memory": (UNKNOWN_MEMORY,) * 2}


@pytest.mark.parametrize("resources", [{"cpu": (8, 0, 0)}, {"gpu": (1, 1, 1)}], ids=["none allocatable", "not listed"])
def test_no_allocatable_cpu_means_no_cpu_manager(resources):
    kubelet = read_nrt(nrt(zone(0, **resources))).kubelet
    assert (kubelet.static_cpus, kubelet.reserved_cpus) == (False, 0)


POLICIES = {
    "neither": ([], {}, Policy.NONE, False),
    "the old list": (["RestrictedPodLevel"], {}, Policy.RESTRICTED, True),
    "the old list without a scope": (["BestEffort"], {}, Policy.BEST_EFFORT, False),
    "attributes win": (["SingleNUMANodePodLevel"], {"topologyManagerPolicy": "restricted"}, Policy.RESTRICTED, True),
}


@pytest.mark.parametrize(("old", "attributes", "policy", "pod_scope"), POLICIES.values(), ids=POLICIES)
def test_policy_and_scope(old, attributes, policy, pod_scope):
    listed = [{"name": name, "value": value} for name, value in attributes.items()]
    kubelet = read_nrt(nrt(zone(0, cpu=CPUS)) | {"topologyPolicies": old, "attributes": listed}).kubelet
    assert (kubelet.policy, kubelet.pod_scope, kubelet.unknown) == (policy, pod_scope, ())


def test_a_policy_from_the_future_is_reported():
    assert read_nrt(nrt(zone(0, cpu=CPUS), policy="quantum")).kubelet.unknown == ("topologyManagerPolicy=quantum",)


def test_an_object_with_no_numa_zone_is_not_a_report():
    assert read_nrt(nrt({"name": "socket #0", "type": "socket"})) is None


def test_identical_machines_share_one_topology_whatever_is_in_use():
    first, second = (read_nrt(nrt(zone(0, cpu=(8, 7, free)), name=f"n{free}")) for free in (1, 2))
    assert first.topology is second.topology


def test_amounts_may_be_numbers_and_overdrawn():
    document = nrt(zone(0))
    document["zones"][0]["resources"] = [{"name": "cpu", "capacity": 8, "allocatable": 7, "available": -1}]
    assert read_nrt(document).counts.used == (Charge(0, "cpu", 7000),)


BAD = {
    "a zone's name": (nrt(zone("a", cpu=CPUS)), r"zones\[0\].name: 'node-a' names no NUMA node"),
    "a zone twice": (nrt(zone(0, cpu=CPUS), zone(0, cpu=CPUS)), "node-0 appears twice"),
    "a quantity": (nrt(zone(0, cpu=(8, "lots", 7))), r"zones\[0\].resources: cpu: 'lots' is not a quantity"),
    "millicores as CPUs": (nrt(zone(0, cpu=[64000] * 3)), "more than the limit of 32767"),
    "a misspelt policy": (nrt(zone(0, cpu=CPUS), policy="single-numa"), "did you mean single-numa-node"),
    "no zones": ({"metadata": {"name": "n"}}, "zones is missing"),
}


@pytest.mark.parametrize(("document", "message"), BAD.values(), ids=BAD)
def test_bad_input_names_the_field(document, message):
    with pytest.raises(InputError, match=message):
        read_nrt(document)


def test_koordinator_gives_real_ids_and_holders():
    pods = [{"namespace": "a", "name": "b", "uid": "c", "cpuset": "1,9", "managedByKubelet": True}]
    report = read_nrt(koordinator_nrt(pods, **{"full-pcpus-only": "true"}))
    assert (report.counts_only, report.counts) == (False, None)
    cells = [(format_list(cell.cpus), cell.memory) for cell in report.topology.cells]
    assert cells == [("0-3,8-11", 16 * GI), ("4-7,12-15", 0)]
    assert [format_list(core) for core in report.topology.cores] == [f"{cpu},{cpu + 8}" for cpu in range(8)]
    kubelet = report.kubelet
    assert (kubelet.static_cpus, kubelet.full_pcpus_only, kubelet.static_memory) == (True, True, False)
    assert (kubelet.policy, kubelet.pod_scope, kubelet.reserved_cpus) == (Policy.SINGLE_NUMA_NODE, True, 0x101)
    assert [(pod.uid, pod.containers[0].cpus) for pod in report.pods] == [("c", parse_list("1,9"))]


def test_koordinator_without_a_cpu_manager_or_pods():
    report = read_nrt(koordinator_nrt(None, policy="none"))
    assert (report.kubelet.static_cpus, report.pods) == (False, ())


@pytest.mark.parametrize("name", ["memoryless-single-numa-node-container", "four-nodes-single-numa-node-pod-devices"])
def test_what_we_write_has_the_real_kubelets_amounts(name):
    recording = Recording(name)
    step = next(step for step in recording.steps if step.get("admitted"))
    pod = ReportedPod("uid", "default", step["name"], held(step))
    document = write_nrt(structs.replace(recording.report, pods=(pod,), memory_cells=memory_cells(step["after"])))

    free_cpus = parse_list(step["after"]["shared_cpus"]) & ~recording.report.kubelet.reserved_cpus
    for cell, written in zip(recording.report.topology.cells, document["zones"], strict=True):
        available = {
            entry["name"]: int(entry["available"]) for entry in written["resources"] if "/" not in entry["name"]
        }
        memory = step["after"]["memory"][str(cell.id)]["free"] if cell.memory else {}
        assert available == {"cpu": (cell.cpus & free_cpus).bit_count(), **memory}
        assert [cost["value"] for cost in written["costs"]] == [distance for _, distance in cell.distances]

    report = read_nrt(document)
    assert allocatable_memory(report) == allocatable_memory(recording.report)
    assert len(report.topology.devices) == len(recording.report.topology.devices)
    assert report.counts.fingerprint == fingerprint([("default", step["name"])])
    assert read_nrt(document | {"attributes": []}).kubelet == report.kubelet  # the deprecated list says the same
