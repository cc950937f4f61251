"""The kubelet settings that decide placement."""

from msgspec import Struct

from numafit.model.cpuset import CpuSet
from numafit.model.request import Policy
from numafit.model.resources import Amounts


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

    unknown: tuple[str, ...] = ()  # settings that numafit cannot model, as "key=value"; strict pods avoid the node
