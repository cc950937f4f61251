"""Write a NodeResourceTopology in the shape of node-feature-discovery's."""

from collections import Counter
from typing import Any

from numafit.engine.counts import fingerprint
from numafit.engine.kubelet import Kubelet
from numafit.formats.reports.nrt.zones import API_VERSION, CELL_ZONE, FINGERPRINT, KIND, POLICY, SCOPE, zone_name
from numafit.model.cpuset import union
from numafit.model.report import NodeReport
from numafit.model.resources import CPU, MEMORY, hugepages_resource


def write_nrt(report: NodeReport) -> dict[str, Any]:
    """Unlike node-feature-discovery's, its counts include what the kubelet still holds for init containers."""
    kubelet = Kubelet(report.topology, report.kubelet)
    resources = [_cpus(report, kubelet), _memory(report, kubelet), _devices(report)]
    attributes = {
        POLICY: str(report.kubelet.policy),
        SCOPE: "pod" if report.kubelet.pod_scope else "container",
        FINGERPRINT: fingerprint((pod.namespace, pod.name) for pod in report.pods),
    }
    return {
        "apiVersion": API_VERSION,
        "kind": KIND,
        "metadata": {"name": report.name},
        "topologyPolicies": [_deprecated_policy(attributes[POLICY], attributes[SCOPE])],
        "attributes": [{"name": name, "value": value} for name, value in attributes.items()],
        "zones": [
            {
                "name": zone_name(cell.id),
                "type": CELL_ZONE,
                "costs": [{"name": zone_name(other), "value": distance} for other, distance in cell.distances],
                "resources": [entry for by_cell in resources for entry in by_cell.get(cell.id, ())],
            }
            for cell in report.topology.cells
        ],
    }


def _deprecated_policy(policy: str, scope: str) -> str:
    name = policy.title().replace("-", "").replace("Numa", "NUMA")
    return name if policy == "none" else f"{name}{scope.title()}Level"


def _entry(name: str, capacity: int, allocatable: int, available: int) -> dict[str, str]:
    return {"name": name, "capacity": str(capacity), "allocatable": str(allocatable), "available": str(available)}


def _cpus(report: NodeReport, kubelet: Kubelet) -> dict[int, list[dict[str, str]]]:
    allocatable = report.topology.online & ~kubelet.reserved_cpus if report.kubelet.static_cpus else 0
    free = allocatable & ~union(c.cpus for pod in report.pods for c in pod.containers if c.exclusive)
    return {
        cell.id: [_entry(CPU, *((cell.cpus & cpus).bit_count() for cpus in (cell.cpus, allocatable, free)))]
        for cell in report.topology.cells
    }


def _memory(report: NodeReport, kubelet: Kubelet) -> dict[int, list[dict[str, str]]]:
    if not report.kubelet.static_memory:
        return {}
    books = kubelet.empty_books.hold(c for pod in report.pods for c in pod.containers).corrected(report.memory_cells)
    entries: dict[int, list[dict[str, str]]] = {}
    for index, cell in enumerate(report.topology.cells):
        capacity = {MEMORY: cell.memory or 0} | {
            hugepages_resource(size): size * pages for size, pages in cell.hugepages
        }
        entries[cell.id] = [
            _entry(resource, total, allocatable, books.free(resource)[index])
            for resource, total in capacity.items()
            if total and (allocatable := kubelet.allocatable_memory[resource][index])
        ]
    return entries


def _devices(report: NodeReport) -> dict[int, list[dict[str, str]]]:
    taken = {device for pod in report.pods for container in pod.containers for device in container.devices}
    healthy = [device for device in report.topology.devices if device.healthy]
    total = Counter((cell, device.resource) for device in healthy for cell in device.cells)
    used = Counter((cell, d.resource) for d in healthy if (d.resource, d.id) in taken for cell in d.cells)
    entries: dict[int, list[dict[str, str]]] = {}
    for (cell, resource), count in sorted(total.items()):
        entries.setdefault(cell, []).append(_entry(resource, count, count, count - used[cell, resource]))
    return entries
