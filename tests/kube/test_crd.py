import pytest
import yaml
from msgspec import inspect

from numafit.formats.reports import nodetopology, topology
from numafit.formats.reports.kubelet import KEYS
from numafit.formats.reports.nodetopology import read_nodetopology, write_published
from numafit.model.topology import Link
from tests.support.api import ApiFailure
from tests.support.controlplane import NODETOPOLOGY_CRD
from tests.support.released import run_released

EVERYTHING = """
spec:
  cells:
  - {id: 0, cpus: "0-3", memory: 64Gi, hugepages: {2Mi: 512}, distances: {"0": 10, "2": 21}}
  - {id: 2, cpus: 4, memory: 0}
  - {id: 3, memory: 68719476736}
  cores: ["0,1", "2, 3", 4]
  sockets: ["0-4"]
  l3: ["0-3", 4]
  isolated: 3
  coreTypes: [{name: performance, cpus: "0-3"}, {name: efficiency, cpus: 4}]
  pci:
  - {address: "0000:3b:00.0", cell: 0, vendor: 10de, device: 20b0, class: "0302", path: ["pci0000:3a", "0000:3a:00.0"]}
  - {address: "0000:00:01.0", cell: -1}
  links: [{kind: nvlink, addresses: ["0000:3b:00.0", "0000:00:01.0"]}]
  devices: [{resource: nvidia.com/gpu, id: 0, cells: [0], healthy: false, address: "0000:3b:00.0"}]
  kubelet:
    cpuManagerPolicy: static
    cpuManagerPolicyOptions: {full-pcpus-only: true, align-by-socket: "false"}
    memoryManagerPolicy: Static
    topologyManagerPolicy: restricted
    topologyManagerScope: pod
    topologyManagerPolicyOptions: {max-allowable-numa-nodes: 16}
    reservedSystemCPUs: 0
    reservedMemory: [{numaNode: 0, limits: {memory: 1Gi}}]
    kubeReserved: {cpu: 0.5}
    systemReserved: {cpu: 1, memory: 1Gi}
    evictionHard: {memory.available: 5%}
    featureGates: {PodLevelResourceManagers: true}
    maxPods: 250
    cgroupDriver: systemd
status:
  bootId: boot
  agent: {version: "1", enforcement: nri, halted: why, warnings: [careful]}
  pods:
    uid-1:
      namespace: default
      name: web
      initContainers: {setup: {cpus: "1", exclusive: true}}
      containers:
        app:
          cpus: "2-3"
          mems: "0"
          followsPool: true
          memory: [{resource: memory, bytes: 8589934592, cells: [0]}]
          devices: {nvidia.com/gpu: ["0"]}
        shared: {}
  conflicts: [{uid: uid-2, message: overlaps, incumbent: uid-1}]
  memoryManager: {"0": {group: [0], free: {memory: 8589934592}}}
  unplanned: {"0": {memory: 8589934592}}
"""


@pytest.fixture(scope="module")
def api(plane):
    plane.install_crds()
    return plane.api


def typed(name, text):
    return {"apiVersion": "numafit.io/v1alpha1", "kind": "NodeTopology", "metadata": {"name": name}} | yaml.safe_load(
        text
    )


def test_nothing_typed_or_written_is_pruned(api):
    by_hand = typed("typed", EVERYTHING)
    report = read_nodetopology(by_hand)
    by_agent = write_published(report, by_hand["spec"]["kubelet"]) | {"metadata": {"name": "written"}}
    for document in (by_hand, by_agent):
        stored = api.create(document)
        assert (stored["spec"], stored["status"]) == (document["spec"], document["status"])
        assert read_nodetopology(stored).topology == report.topology
    assert report.topology.pci[0].path == ("pci0000:3a", "0000:3a:00.0")
    assert (
        run_released(
            "from numafit.formats.nodetopology import read_nodetopology as read\nanswer = read(given).name", stored
        )
        == "written"
    )
    assert report.topology.links == (Link("nvlink", ("0000:00:01.0", "0000:3b:00.0")),)


def missing_fields(info, schema, path):
    if isinstance(info, inspect.UnionType):
        return [found for member in info.types for found in missing_fields(member, schema, path)]
    if isinstance(info, inspect.ListType):
        return missing_fields(info.item_type, schema["items"], path)
    if isinstance(info, inspect.DictType):
        return missing_fields(info.value_type, schema.get("additionalProperties"), path)
    missing = []
    for field in getattr(info, "fields", ()):
        name, listed = field.encode_name, schema["properties"]
        missing += missing_fields(field.type, listed[name], f"{path}.{name}") if name in listed else [f"{path}.{name}"]
    return missing


def test_the_schema_has_every_field_that_the_reader_has():
    schema = yaml.safe_load(NODETOPOLOGY_CRD.read_text())["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    spec, status = schema["properties"]["spec"], schema["properties"]["status"]
    assert missing_fields(inspect.type_info(topology.Spec), spec, "spec") == []
    assert missing_fields(inspect.type_info(nodetopology._ReportStatus), status, "status") == []
    assert set(spec["properties"]["kubelet"]["properties"]) == set(KEYS)


MISTAKES = {
    "no cells": "spec: {cells: []}",
    "a cell twice": "spec: {cells: [{id: 0}, {id: 0}]}",
    "not a CPU list": "spec: {cells: [{id: 0, cpus: '0..3'}]}",
}


@pytest.mark.parametrize("text", MISTAKES.values(), ids=list(MISTAKES))
def test_the_server_refuses_a_mistake(api, text):
    with pytest.raises(ApiFailure, match=r"422.*spec\.cells"):
        api.create(typed("mistake", text))
