"""Volcano's Numatopology: real CPU ids and the list of free ones, but no memory or devices."""

from functools import lru_cache
from typing import Any

import msgspec
from msgspec import Struct, field

from numafit.formats.annotations.placement import CellId
from numafit.formats.parsing.schema import Document, ListText, Metadata, convert, cpu_list, texts
from numafit.formats.reports.cpudetail import CpuRow, topology_of
from numafit.formats.reports.kubelet import read_kubelet
from numafit.model.kubelet import KubeletSettings
from numafit.model.placement import ContainerPlacement
from numafit.model.report import Counts, NodeReport, ReportedPod, Source
from numafit.model.resources import CPU, Quantity
from numafit.model.topology import Topology

API_VERSION = "nodeinfo.volcano.sh/v1alpha1"
KIND = "Numatopology"


class _VolcanoCpu(Struct):
    numa: CellId = 0  # Volcano omits zeros
    socket: int = 0
    core: int = 0


class _VolcanoResource(Struct):
    allocatable: ListText = ""  # the free CPUs, reserved ones included


class _VolcanoContainer(Struct):
    name: str = ""
    allocations: dict[str, ListText] = {}


class _VolcanoPod(Struct, rename="camel"):
    """From the kubelet's state file it has only a UID, and from PodResources only a name."""

    uid: str = ""
    namespace: str = ""
    name: str = ""
    container_allocations: list[_VolcanoContainer] = []


class _Policies(Struct):
    cpu: str = field(default="", name="CPUManagerPolicy")
    topology: str = field(default="", name="TopologyManagerPolicy")


class _VolcanoSpec(Struct, rename="camel"):
    cpu_detail: dict[Any, Any]
    policies: _Policies = field(default_factory=_Policies)
    res_reserved: dict[str, Quantity] = {}
    numares: dict[str, _VolcanoResource] = {}
    pod_allocations: list[_VolcanoPod] = []


class _Numatopology(Struct):
    metadata: Metadata
    spec: _VolcanoSpec


def read_numatopology(document: Document) -> NodeReport:
    found = convert(document, _Numatopology)
    spec = found.spec
    topology = _read_cpus(msgspec.json.encode(spec.cpu_detail, enc_hook=str))
    kubelet = _read_policies(spec.policies.cpu, spec.policies.topology, spec.res_reserved.get(CPU, 0))
    used = 0
    if kubelet.static_cpus and CPU in spec.numares:
        used = topology.online & ~cpu_list(spec.numares[CPU].allocatable, "spec.numares.cpu.allocatable")
    return NodeReport(
        name=found.metadata.name,
        topology=topology,
        kubelet=kubelet,
        source=Source.NUMATOPOLOGY,
        labels=texts(found.metadata.labels),
        pods=tuple(_read_pod(pod, f"spec.podAllocations[{index}]") for index, pod in enumerate(spec.pod_allocations)),
        counts=Counts(cpus=used),
    )


@lru_cache(maxsize=256)
def _read_cpus(encoded: bytes) -> Topology:
    """Keyed on the bytes, so that identical machines are parsed once and share one topology."""
    detail = {id_: cpu or {} for id_, cpu in msgspec.json.decode(encoded).items()}
    cpus = convert(detail, dict[CellId, _VolcanoCpu], "spec.cpuDetail")
    return topology_of((CpuRow(id_, cpu.numa, cpu.socket, cpu.core) for id_, cpu in cpus.items()), {}, "spec.cpuDetail")


@lru_cache(maxsize=256)
def _read_policies(cpu: str, topology: str, reserved: Quantity) -> KubeletSettings:
    config = {"cpuManagerPolicy": cpu, "topologyManagerPolicy": topology, "kubeReserved": {CPU: reserved or 0}}
    return read_kubelet(config, path="spec.policies")


def _read_pod(pod: _VolcanoPod, path: str) -> ReportedPod:
    held = [(entry.name, cpu_list(entry.allocations.get(CPU, ""), path)) for entry in pod.container_allocations]
    containers = tuple(ContainerPlacement(name, cpus, exclusive=cpus != 0) for name, cpus in held)
    return ReportedPod(pod.uid, pod.namespace, pod.name, containers)
