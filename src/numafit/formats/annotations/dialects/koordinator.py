"""Koordinator's QoS label and scheduling annotations."""

from collections.abc import Mapping

import msgspec
from msgspec import Struct, field

from numafit.formats.annotations.dialects.wishes import Wishes, choose, json_value
from numafit.formats.annotations.placement import CellId
from numafit.formats.parsing.schema import cpu_list, resource_list
from numafit.model.cpuset import format_list, union
from numafit.model.placement import Charge, ContainerPlacement, Mode, Placement
from numafit.model.request import CpuBindPolicy, Policy, Request, Role, Smt
from numafit.model.resources import CPU, Quantity, format_amount, is_memory

QOS_LABEL = "koordinator.sh/qosClass"
BATCH_CPU = "kubernetes.io/batch-cpu"
RESOURCE_SPEC = "scheduling.koordinator.sh/resource-spec"
TOPOLOGY_SPEC = "scheduling.koordinator.sh/numa-topology-spec"
RESULT = "scheduling.koordinator.sh/resource-status"
GROUP_LABEL = "pod-group.scheduling.sigs.k8s.io"
GANG = "gang.scheduling.koordinator.sh/name"
GANG_MIN = "gang.scheduling.koordinator.sh/min-available"
GANG_GROUP = "gang.scheduling.koordinator.sh/groups"
OLD_GANG_LABEL = "pod-group.scheduling.sigs.k8s.io/name"
OLD_MIN_LABEL = "pod-group.scheduling.sigs.k8s.io/min-available"
NOT_PREEMPTIBLE = "scheduling.koordinator.sh/disable-preemptible"
QUOTA = "quota.scheduling.koordinator.sh/name"
QUOTA_PARENT = "quota.scheduling.koordinator.sh/parent"
QUOTA_NAMESPACES = "quota.scheduling.koordinator.sh/namespaces"
QUOTA_LENDS = "quota.scheduling.koordinator.sh/allow-lent-resource"
QUOTA_PREEMPTIBLE = "quota.scheduling.koordinator.sh/preemptible"
PREEMPTION_POLICY = "scheduling.koordinator.sh/preemption-policy"

_PINNED = {"LSE": True, "LSR": True, "LS": False, "BE": False, "SYSTEM": False}
_POLICIES = {
    "BestEffort": Policy.BEST_EFFORT,
    "Restricted": Policy.RESTRICTED,
    "SingleNUMANode": Policy.SINGLE_NUMA_NODE,
}
_BIND_POLICIES = {"Default": None, "FullPCPUs": Smt.FULL, "SpreadByPCPUs": Smt.SPREAD, "ConstrainedBurst": None}


class _TopologySpec(Struct, rename="camel"):
    numa_topology_policy: str = ""


class _ResourceSpec(Struct):
    required: str = field(default="", name="requiredCPUBindPolicy")
    preferred: str = field(default="", name="preferredCPUBindPolicy")


class _CellResources(Struct):
    node: CellId = 0
    resources: dict[str, Quantity] = {}


class _Result(Struct, rename="camel"):
    cpuset: str = ""
    numa_node_resources: list[_CellResources] = []


def read(annotations: Mapping[str, str], labels: Mapping[str, str], wishes: Wishes) -> bool:
    wishes.policy = wishes.policy or read_topology_spec(annotations, TOPOLOGY_SPEC)
    spec = json_value(annotations, RESOURCE_SPEC, _ResourceSpec) or _ResourceSpec()
    smt = choose(RESOURCE_SPEC, spec.required or spec.preferred, _BIND_POLICIES)
    pinned = choose(QOS_LABEL, labels.get(QOS_LABEL), _PINNED)
    if pinned:
        wishes.bind = wishes.bind or CpuBindPolicy.CORES
    wishes.lends |= labels.get(QOS_LABEL, "").strip() == "LSR"
    wishes.may_borrow = labels.get(QOS_LABEL, "").strip() == "BE"
    if smt and wishes.smt is None:
        wishes.smt, wishes.smt_required = smt, bool(spec.required)
    return bool(pinned) or TOPOLOGY_SPEC in annotations or RESOURCE_SPEC in annotations


def quota_queue(name: str) -> str:
    """The queue that stands for an ElasticQuota. No Queue can have a slash in its name."""
    return name and f"quota/{name}"


def is_preemptible(labels: Mapping[str, str]) -> bool:
    return labels.get(NOT_PREEMPTIBLE) != "true" and labels.get(QUOTA_PREEMPTIBLE) != "false"


def read_topology_spec(annotations: Mapping[str, str], key: str) -> Policy | None:
    spec = json_value(annotations, key, _TopologySpec)
    return choose(f"{key}: numaTopologyPolicy", spec.numa_topology_policy, _POLICIES) if spec else None


def read_result(annotations: Mapping[str, str], request: Request) -> Placement | None:
    result = json_value(annotations, RESULT, _Result)
    if result is None or not (result.cpuset or result.numa_node_resources):
        return None
    cpus = cpu_list(result.cpuset, f"{RESULT}: cpuset")
    charges = tuple(
        Charge(cell.node, resource, amount)
        for cell in result.numa_node_resources
        for resource, amount in resource_list(cell.resources, RESULT).items()
        if is_memory(resource)
    )
    containers = tuple(  # one cpuset for the whole pod
        ContainerPlacement(container.name, cpus, exclusive=bool(cpus))
        for container in request.containers
        if container.role is not Role.INIT
    )
    return Placement(Mode.PIN, containers=containers, charges=charges, foreign=True)


def write_result(placement: Placement) -> dict[str, str]:
    by_cell: dict[int, dict[str, str]] = {cell: {} for cell in placement.cells}
    for charge in (*placement.charges, *(Charge(cell, CPU, milli) for cell, milli in placement.pool_cells)):
        if charge.resource == CPU or is_memory(charge.resource):
            by_cell.setdefault(charge.cell, {})[charge.resource] = format_amount(charge.resource, charge.amount)
    cpus = union(c.cpus for c in placement.containers if not c.init and not c.follows_pool)
    result = {
        "cpuset": format_list(cpus),
        "numaNodeResources": [{"node": cell, "resources": by_cell[cell]} for cell in sorted(by_cell)],
    }
    return {RESULT: msgspec.json.encode({key: value for key, value in result.items() if value}).decode()}
