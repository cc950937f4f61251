"""The annotations with which Koordinator adds CPU ids to its NodeResourceTopology."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from msgspec import Struct, field, structs

from numafit.formats.annotations.dialects.wishes import json_value
from numafit.formats.annotations.placement import CellId
from numafit.formats.parsing.schema import ListText, cpu_list
from numafit.formats.reports.cpudetail import CpuRow, topology_of
from numafit.formats.reports.kubelet import read_kubelet
from numafit.formats.reports.nrt.zones import ZoneResource, cell_of, lists_memory
from numafit.model.kubelet import KubeletSettings
from numafit.model.placement import ContainerPlacement
from numafit.model.report import ReportedPod
from numafit.model.topology import Topology

CPU_TOPOLOGY = "node.koordinator.sh/cpu-topology"
CPU_MANAGER = "kubelet.koordinator.sh/cpu-manager-policy"
POD_CPUS = "node.koordinator.sh/pod-cpu-allocs"


class _KoordinatorCpu(Struct):
    id: CellId = 0
    core: int = 0
    socket: int = 0
    node: CellId = 0


class _CpuTopology(Struct):
    detail: list[_KoordinatorCpu] = []


class _CpuManager(Struct):
    policy: str = ""
    options: dict[str, Any] = {}
    reserved_cpus: ListText = field(default="", name="reservedCPUs")


class _KoordinatorPod(Struct):
    uid: str = ""
    namespace: str = ""
    name: str = ""
    cpuset: ListText = ""


@lru_cache(maxsize=1024)
def read_machine(
    cpu_topology: str, cpu_manager: str, stocks: tuple[ZoneResource, ...], policies: KubeletSettings
) -> tuple[Topology, KubeletSettings]:
    """Its zones list all memory whatever the memory manager, which is therefore taken to be off."""
    cells = {stock.cell: cell_of(stock, lists_memory(stocks)) for stock in stocks}
    topology = topology_of(_read_rows(cpu_topology), cells, CPU_TOPOLOGY)
    manager = json_value({CPU_MANAGER: cpu_manager}, CPU_MANAGER, _CpuManager) or _CpuManager()
    config = {
        "cpuManagerPolicy": manager.policy,
        "cpuManagerPolicyOptions": manager.options,
        "reservedSystemCPUs": manager.reserved_cpus,
    }
    cpus = read_kubelet(config, path=CPU_MANAGER)
    unknown = policies.unknown + cpus.unknown
    return topology, structs.replace(cpus, policy=policies.policy, pod_scope=policies.pod_scope, unknown=unknown)


@lru_cache(maxsize=64)
def _read_rows(text: str) -> list[CpuRow]:
    found = json_value({CPU_TOPOLOGY: text}, CPU_TOPOLOGY, _CpuTopology) or _CpuTopology()
    return [CpuRow(cpu.id, cpu.node, cpu.socket, cpu.core) for cpu in found.detail]


def read_pods(annotations: Mapping[str, str]) -> tuple[ReportedPod, ...]:
    """Only pods with exclusive CPUs are listed, each with one set for all its containers."""
    if annotations.get(POD_CPUS) == "null":
        return ()
    return tuple(
        ReportedPod(pod.uid, pod.namespace, pod.name, (ContainerPlacement("", cpu_list(pod.cpuset, POD_CPUS), True),))
        for pod in json_value(annotations, POD_CPUS, list[_KoordinatorPod]) or ()
    )
