"""Alibaba ACK's CPU binding annotations."""

from collections.abc import Mapping

import msgspec

from numafit.formats.annotations.dialects.koordinator import read_topology_spec
from numafit.formats.annotations.dialects.wishes import Wishes, choose, json_value
from numafit.formats.annotations.placement import CellId
from numafit.model.cpuset import ids_of, mask_of
from numafit.model.placement import ContainerPlacement, Mode, Placement
from numafit.model.request import CpuBindPolicy, Policy, Request

SCHEDULER = "cpuset-scheduler"
CPU_POLICY = "cpu-policy"
TOPOLOGY_SPEC = "scheduling.alibabacloud.com/numa-topology-spec"
RESULT = "cpuset"

_MODES = {"true": "bind", "required": "with-devices", "false": None}
_CPU_POLICIES = {"static-burst": CpuBindPolicy.CACHE, "none": None}


class _CellCpus(msgspec.Struct):
    elems: dict[CellId, object] = {}


def read(annotations: Mapping[str, str], _labels: Mapping[str, str], wishes: Wishes) -> bool:
    wishes.policy = wishes.policy or read_topology_spec(annotations, TOPOLOGY_SPEC)
    mode = choose(SCHEDULER, annotations.get(SCHEDULER, "").lower(), _MODES)
    if mode is None:
        return False
    wishes.bind = wishes.bind or choose(CPU_POLICY, annotations.get(CPU_POLICY), _CPU_POLICIES) or CpuBindPolicy.CORES
    if mode == "with-devices":
        wishes.policy = wishes.policy or Policy.RESTRICTED
    return True


def read_result(annotations: Mapping[str, str], request: Request) -> Placement | None:
    result = json_value(annotations, RESULT, dict[str, dict[CellId, _CellCpus]])
    if not result:
        return None
    exclusive = {container.name: container.cpu == container.cpu_limit for container in request.containers}
    containers = tuple(
        ContainerPlacement(
            name, mask_of(cpu for cell in cells.values() for cpu in cell.elems), exclusive.get(name, True)
        )
        for name, cells in result.items()
    )
    return Placement(Mode.PIN, containers=containers, foreign=True)


def write_result(placement: Placement, cell_cpus: Mapping[int, int]) -> dict[str, str]:
    result: dict[str, object] = {
        container.name: {
            cell: {"elems": {cpu: {} for cpu in ids_of(container.cpus & cpus)}}
            for cell, cpus in cell_cpus.items()
            if container.cpus & cpus
        }
        for container in placement.containers
        if container.cpus and not container.init and not container.follows_pool
    }
    return {RESULT: msgspec.json.encode(result).decode()} if result else {}
