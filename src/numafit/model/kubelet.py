"""The kubelet settings that decide placement."""

import re
from typing import TypeAlias

from msgspec import Struct

from numafit.model.cpuset import CpuSet
from numafit.model.request import Policy
from numafit.model.resources import Amounts

KubeletRelease: TypeAlias = tuple[int, int]  # major and minor
UNKNOWN_RELEASE: KubeletRelease = (0, 0)  # it is taken for an old one
NEWEST_RELEASE: KubeletRelease = (1, 37)  # the last whose source the model was checked against


def release_of(version: str) -> KubeletRelease:
    """Of a version such as v1.34.3-eks-1."""
    found = re.match(r"v?(\d{1,4})\.(\d{1,4})", version)
    return (int(found[1]), int(found[2])) if found else UNKNOWN_RELEASE


class KubeletSettings(Struct, frozen=True, cache_hash=True):
    static_cpus: bool = False  # cpuManagerPolicy: static
    static_memory: bool = False  # memoryManagerPolicy: Static
    policy: Policy = Policy.NONE  # topologyManagerPolicy
    pod_scope: bool = False  # topologyManagerScope: pod

    full_pcpus_only: bool = False
    distribute_cpus_across_numa: bool = False
    align_by_socket: bool = False
    distribute_cpus_across_cores: bool = False
    strict_cpu_reservation: bool = False
    prefer_align_cpus_by_uncorecache: bool = False
    prefer_closest_numa_nodes: bool = False
    pod_level_resource_managers: bool = False  # the feature gate

    reserved_cpus: CpuSet = 0  # reservedSystemCPUs
    reserved: Amounts = ()  # kubeReserved plus systemReserved
    reserved_memory: tuple[tuple[int, Amounts], ...] = ()  # reservedMemory, as (cell id, limits)
    eviction_memory: int = 0  # evictionHard's memory.available, in bytes
    max_pods: int = 110
    release: KubeletRelease = UNKNOWN_RELEASE

    unknown: tuple[str, ...] = ()  # settings that numafit cannot model, as "key=value"; strict pods avoid the node

    @property
    def has_cpu_options(self) -> bool:
        """Other than a strict reservation, which on a pin node is the agent's."""
        spreads = self.distribute_cpus_across_numa or self.distribute_cpus_across_cores
        return spreads or self.full_pcpus_only or self.align_by_socket or self.prefer_align_cpus_by_uncorecache

    @property
    def too_new(self) -> str:
        """Says so if the kubelet is newer than the model, and is empty otherwise."""
        if self.release <= NEWEST_RELEASE:
            return ""
        own, known = (".".join(map(str, release)) for release in (self.release, NEWEST_RELEASE))
        return f"kubelet {own} is newer than {known}, the last that numafit knows, and may not do as predicted"
