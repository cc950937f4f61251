"""Where releases of the kubelet differ. The version comes from the Node, or else from the report."""

import pytest

from numafit.model.kubelet import release_of
from tests.support.manifests import cpus_of, machine, node, plan, planner_with, pod, schedule

GPU = "nvidia.com/gpu"


def static(*options, **settings):
    options = dict.fromkeys(options, "true")
    return {"cpuManagerPolicy": "static", "reservedSystemCPUs": "0", "cpuManagerPolicyOptions": options} | settings


def running(version, **allocatable):
    manifest = node(cpu=64, **allocatable)
    manifest["status"]["nodeInfo"] = {"kubeletVersion": version}
    return manifest


def half_reserved(reserved="0,16"):
    options = static("full-pcpus-only", "distribute-cpus-across-numa", reservedSystemCPUs=reserved)
    return machine(cells=4, cpus=16, threads=2, **options)


# k8s#140730
@pytest.mark.parametrize("version", ["", "v1.34.3", "v1.37.0"])
def test_a_pod_that_would_hang_the_kubelet_is_refused(version):
    entries = plan(running(version), half_reserved(), pod("odd", 54), pod("even", 56))
    assert entries["odd"]["node"] is None and entries["even"]["node"]
    assert "the kubelet would hang" in plan(running(version), half_reserved(), pod("odd", 54))["odd"]["message"]


def test_either_remedy_for_the_hang_works():
    for remedy in (running("v1.38.0"), half_reserved("0-1,16-17")):
        planner = planner_with(running("v1.37.0"), half_reserved())
        assert "reserve whole cores, or upgrade the kubelet to 1.38" in schedule(planner, pod("p", 54))["p"]["message"]
        assert len(cpus_of(schedule(planner, remedy)["p"])) == 54


# k8s#139430
@pytest.mark.parametrize(("version", "cells"), [("v1.37.0", 3), ("v1.38.0-alpha.1", 4)])
@pytest.mark.parametrize("source", ["Node", "report"])
def test_cpus_are_spread_over_every_cell_of_the_hint(version, cells, source):
    options = static("distribute-cpus-across-numa", topologyManagerPolicy="best-effort")
    report = machine(cells=4, cpus=16, devices=[0, 1, 2, 3], **options)
    report["status"] = {"kubeletVersion": version if source == "report" else "v1.20.0"}
    entry = plan(running(version if source == "Node" else "", **{GPU: 4}), report, pod("p", 44, gpus=4))["p"]
    assert len({cpu // 16 for cpu in cpus_of(entry)}) == cells


# k8s#140766
@pytest.mark.parametrize(("version", "cpus"), [("v1.37.0", {1, 2, 3, 4}), ("v1.38.0", {1, 2, 4, 6})])
def test_cpus_are_spread_over_cores_whose_threads_are_neighbours(version, cpus):
    report = machine(cells=1, threads=2, **static("distribute-cpus-across-cores"))
    assert cpus_of(plan(running(version), report, pod("p", 4))["p"]) == cpus


# k8s#139778
@pytest.mark.parametrize(("version", "sockets"), [("v1.36.2", 2), ("v1.37.0", 1)])
def test_spreading_keeps_to_one_socket(version, sockets):
    options = static("distribute-cpus-across-numa", "align-by-socket", reservedSystemCPUs="0,16")
    report = machine(cells=4, spec={"sockets": ["0-15", "16-31"]}, **options)
    assert len({cpu // 16 for cpu in cpus_of(plan(running(version), report, pod("p", 12))["p"])}) == sockets


@pytest.mark.parametrize(
    ("version", "release"), [("v1.34.3+k3s1", (1, 34)), ("1.9.0-gke.7", (1, 9)), ("", (0, 0)), ("latest", (0, 0))]
)
def test_a_version_is_read_as_distributions_write_it(version, release):
    assert release_of(version) == release
