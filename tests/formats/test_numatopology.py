import pytest

from numafit.formats.reports.numatopology import read_numatopology
from numafit.model.cpuset import format_list, parse_list
from numafit.model.errors import InputError
from numafit.model.request import Policy
from tests.support.foreign_reports import numatopology


def test_it_gives_real_ids_and_the_cpus_in_use():
    pods = [({"uid": "u"}, parse_list("2-3")), ({"namespace": "a", "name": "b"}, parse_list("8"))]
    report = read_numatopology(numatopology(parse_list("0-1,4-7,9-15"), reserved="1500m", pods=pods))
    assert [(format_list(cell.cpus), cell.memory) for cell in report.topology.cells] == [("0-7", None), ("8-15", None)]
    assert len(report.topology.cores) == 16  # core numbers repeat across sockets
    assert (report.kubelet.policy, report.kubelet.reserved) == (Policy.SINGLE_NUMA_NODE, (("cpu", 1500),))
    assert (report.counts_only, format_list(report.counts.cpus)) == (False, "2-3,8")
    assert [(pod.uid, pod.name, pod.containers[0].cpus) for pod in report.pods] == [
        ("u", "", 0b1100),
        ("", "b", 1 << 8),
    ]


def test_identical_machines_share_one_topology():
    assert read_numatopology(numatopology(1)).topology is read_numatopology(numatopology(3)).topology


def test_unquoted_ids_and_empty_entries_are_read_as_meant():
    document = numatopology(0b11)
    document["spec"]["cpuDetail"] = {0: None, 1: {"numa": 1}}
    assert [cell.cpus for cell in read_numatopology(document).topology.cells] == [1, 2]


def test_nothing_is_in_use_without_a_cpu_manager():
    document = numatopology(0)
    document["spec"]["policies"] = {"CPUManagerPolicy": "none"}
    report = read_numatopology(document)
    assert (report.kubelet.static_cpus, report.counts.cpus) == (False, 0)


BAD = {
    "no CPUs": ({"cpuDetail": {}}, "spec.cpuDetail: lists no CPU"),
    "an id past the limit": ({"cpuDetail": {"99999999": {}}}, "spec.cpuDetail"),
    "a free list": (
        {"numares": {"cpu": {"allocatable": "all"}}},
        "spec.numares.cpu.allocatable: 'all' is not a CPU list",
    ),
}


@pytest.mark.parametrize(("change", "message"), BAD.values(), ids=BAD)
def test_bad_input_names_the_field(change, message):
    document = numatopology(1)
    document["spec"] |= change
    with pytest.raises(InputError, match=message):
        read_numatopology(document)
