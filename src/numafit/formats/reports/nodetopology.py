"""The NodeTopology object: a machine, its kubelet's settings and the agent's report."""

from functools import lru_cache
from typing import Any

import msgspec
from msgspec import Struct, field, structs

from numafit.formats.annotations.placement import (
    Amount,
    CellId,
    ContainerEntry,
    read_charges,
    read_containers,
    write_charges,
    write_containers,
)
from numafit.formats.parsing.schema import Document, Metadata, convert, texts
from numafit.formats.reports.kubelet import read_kubelet
from numafit.formats.reports.topology import LinkEntry, PciPath, Spec, read_topology, write_topology
from numafit.model.cpuset import format_list
from numafit.model.errors import InputError
from numafit.model.kubelet import KubeletSettings, release_of
from numafit.model.report import AgentStatus, Conflict, MemoryCell, NodeReport, ReportedPod
from numafit.model.topology import Topology

API_VERSION = "numafit.io/v1alpha1"
KIND = "NodeTopology"


class _Agent(Struct, rename="camel"):
    version: str = ""
    enforcement: str = ""
    halted: str = ""
    warnings: list[str] = []
    follows_devices: bool = False
    features: list[str] = []


class _ReportedPod(Struct, rename="camel"):
    namespace: str = ""
    name: str = ""
    containers: dict[str, ContainerEntry] = {}
    init_containers: dict[str, ContainerEntry] = {}
    revision: Amount = 0


class _MemoryCell(Struct):
    group: list[CellId]
    free: dict[str, Amount]


class _Pcie(Struct):
    """Where an agent puts the paths, links and units' addresses, since release 0.1 refuses a spec that has them."""

    paths: dict[str, PciPath] = {}  # by address
    links: list[LinkEntry] = []
    addresses: dict[str, str] = {}  # by a unit's id


class _ReportStatus(Struct, rename="camel"):
    """Unknown fields are let through, so that an upgraded agent does not hide its node from an older scheduler."""

    boot_id: str = ""
    kubelet_version: str = ""
    agent: _Agent | None = None
    pods: dict[str, _ReportedPod] = {}
    conflicts: list[Conflict] = []
    memory_manager: dict[CellId, _MemoryCell] = {}
    unplanned: dict[CellId, dict[str, Amount]] = {}
    spare_millicores: Amount | None = None
    pcie: _Pcie = field(default_factory=_Pcie)


class _NodeTopology(Struct, rename="camel", forbid_unknown_fields=True):
    metadata: Metadata
    spec: dict[str, Any]
    api_version: str = API_VERSION
    kind: str = KIND
    status: _ReportStatus = field(default_factory=_ReportStatus)


def read_nodetopology(document: Document) -> NodeReport:
    found = convert(document, _NodeTopology)
    status, agent = found.status, found.status.agent
    topology, kubelet = _read_spec(msgspec.json.encode(found.spec, enc_hook=str), msgspec.json.encode(status.pcie))
    # An agent reports a machine whose reserved CPU went offline; a person has made a mistake.
    if agent is None and (missing := kubelet.reserved_cpus & ~topology.online):
        raise InputError(
            f"spec.kubelet.reservedSystemCPUs: names CPUs {format_list(missing)}, but the machine has "
            f"{format_list(topology.online)}; reserve only CPUs that are online"
        )
    return NodeReport(
        name=found.metadata.name,
        topology=topology,
        kubelet=structs.replace(kubelet, release=release_of(status.kubelet_version)),
        kubelet_version=status.kubelet_version,
        labels=texts(found.metadata.labels),
        agent=_read_agent(agent, status.boot_id) if agent else None,
        pods=tuple(
            ReportedPod(
                uid,
                pod.namespace,
                pod.name,
                read_containers(pod.init_containers, pod.containers, "status"),
                pod.revision,
            )
            for uid, pod in status.pods.items()
        ),
        conflicts=tuple(status.conflicts),
        memory_cells=tuple(
            MemoryCell(cell, tuple(sorted(books.group)), tuple(sorted(books.free.items())))
            for cell, books in sorted(status.memory_manager.items())
        ),
        unplanned=read_charges(status.unplanned),
        spare_cpu=status.spare_millicores,
    )


def write_nodetopology(name: str, topology: Topology, kubelet: Document | None = None) -> dict[str, Any]:
    """`kubelet` holds KubeletConfiguration's own keys."""
    spec = write_topology(topology) | ({"kubelet": dict(kubelet)} if kubelet else {})
    return {"apiVersion": API_VERSION, "kind": KIND, "metadata": {"name": name}, "spec": spec}


def write_published(report: NodeReport, kubelet: Document | None = None) -> dict[str, Any]:
    """The object as an agent publishes it, which every release can read."""
    document = write_nodetopology(report.name, report.topology, kubelet)
    spec = document["spec"]
    paths = {pci["address"]: pci.pop("path") for pci in spec.get("pci", ()) if "path" in pci}
    addresses = {unit["id"]: unit.pop("address") for unit in spec.get("devices", ()) if "address" in unit}
    moved = {"paths": paths, "links": spec.pop("links", None), "addresses": addresses}
    pcie = {key: value for key, value in moved.items() if value}
    return document | {"status": write_status(report) | ({"pcie": pcie} if pcie else {})}


def write_status(report: NodeReport) -> dict[str, Any]:
    status: dict[str, Any] = {
        "pods": {
            pod.uid: {"namespace": pod.namespace, "name": pod.name, **write_containers(pod.containers)}
            | ({"revision": pod.revision} if pod.revision else {})
            for pod in report.pods
        },
        "conflicts": msgspec.to_builtins(list(report.conflicts)),
        "memoryManager": {
            str(books.cell): {"group": list(books.group), "free": dict(books.free)} for books in report.memory_cells
        },
        "unplanned": write_charges(report.unplanned),
        "kubeletVersion": report.kubelet_version,
    }
    if agent := report.agent:
        status["bootId"] = agent.boot_id
        status["agent"] = msgspec.to_builtins(
            _Agent(
                agent.version,
                agent.enforcement,
                agent.halted,
                list(agent.warnings),
                agent.follows_devices,
                sorted(agent.features),
            )
        )
    spare = {} if report.spare_cpu is None else {"spareMillicores": report.spare_cpu}
    return {key: value for key, value in status.items() if value} | spare


def _read_agent(agent: _Agent, boot_id: str) -> AgentStatus:
    warnings, features = tuple(agent.warnings), frozenset(agent.features)
    return AgentStatus(
        agent.version, boot_id, agent.enforcement, agent.halted, warnings, agent.follows_devices, features
    )


@lru_cache(maxsize=256)
def _read_spec(encoded: bytes, encoded_pcie: bytes) -> tuple[Topology, KubeletSettings]:
    """Keyed on the bytes, so that identical machines are parsed once and share one topology."""
    spec = convert(msgspec.json.decode(encoded), Spec, "spec")
    pcie = msgspec.json.decode(encoded_pcie, type=_Pcie)
    spec.links = spec.links or pcie.links
    for pci in spec.pci:
        pci.path = pci.path or pcie.paths.get(pci.address, [])
    for unit in spec.devices:
        unit.address = unit.address or pcie.addresses.get(str(unit.id), "")
    topology = read_topology(spec)
    kubelet = read_kubelet(spec.kubelet, sum(cell.memory or 0 for cell in topology.cells))
    return topology, kubelet
