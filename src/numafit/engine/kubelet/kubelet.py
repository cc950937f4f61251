"""The kubelet of one kind of machine."""

from collections import Counter
from collections.abc import Iterator

from msgspec import structs

from numafit.engine.kubelet.admission import Admission, AdmissionAttempt, NodeManagers
from numafit.engine.kubelet.books import MemoryBooks
from numafit.engine.kubelet.cpus import CpuManager
from numafit.engine.kubelet.demand import Ask, Demand, Managers, demand_of
from numafit.engine.kubelet.devices import DevicePool
from numafit.engine.kubelet.memory import memory_capacity
from numafit.engine.kubelet.merge import TopologyManager
from numafit.engine.kubelet.pod_pool import admit_pooled
from numafit.model.cpuset import CpuSet
from numafit.model.kubelet import KubeletSettings
from numafit.model.refusal import Reason, Refusal
from numafit.model.request import Policy, Request
from numafit.model.resources import CPU
from numafit.model.topology import Topology

MAX_REPLAYS = 1024  # of containers, over one pod's arbitrary choices of devices; with more, the pod is refused
MAX_CELLS = 256  # a real kubelet stops at 64

_UNLUCKY = "the kubelet may reject it ({reason}), depending on which devices it gives to the pod's first containers"
_TOO_LARGE = Refusal(Reason.UNSUPPORTED, f"no kubelet aligns more than {MAX_CELLS} cells; correct the node's report")


class Kubelet:
    """Holds no state of a node, so identical machines share one."""

    def __init__(self, topology: Topology, settings: KubeletSettings) -> None:
        cpus = CpuManager(topology, settings)
        capacity = memory_capacity(topology, settings)
        self.reserved_cpus: CpuSet = cpus.reserved
        self.cpu_step = cpus.step
        self.allocatable_memory = dict(zip(capacity.resources, capacity.allocatable, strict=True))
        self.empty_books = MemoryBooks.empty(capacity)

        pod_scope = settings.pod_scope and settings.policy is not Policy.NONE
        pools = {resource: DevicePool(resource, topology) for resource in {d.resource for d in topology.devices}}
        self._machine = NodeManagers(settings.policy, pod_scope, TopologyManager(topology, settings), cpus, pools)
        self.managers = Managers(
            settings.static_cpus, settings.static_memory, settings.pod_level_resource_managers, pod_scope
        )
        self._too_large = len(topology.cells) > MAX_CELLS and (
            settings.policy is not Policy.NONE or settings.static_memory
        )
        # Otherwise only the number of free devices decides a verdict.
        self._cells_decide = settings.policy is not Policy.NONE and (
            settings.policy is not Policy.BEST_EFFORT or settings.static_memory
        )

    def demand(self, request: Request) -> Demand:
        return demand_of(request, self.managers)

    def aligned(self, ask: Ask) -> Counter[str]:
        """The amounts that the managers would hold for it. CPU is in millicores."""
        devices = [item for item in ask.devices if item[0] in self._machine.devices]
        return +Counter(dict([(CPU, ask.cpus * 1000), *ask.memory, *devices]))

    def admit(
        self, request: Request, taken_cpus: CpuSet, books: MemoryBooks, taken_devices: frozenset[tuple[str, str]]
    ) -> Admission | Refusal:
        """What the managers would give the pod. Its own annotations and the node's totals play no part."""
        if self._too_large:
            return _TOO_LARGE
        demand = demand_of(request, self.managers)
        free_cpus = self._machine.cpus.allocatable & ~taken_cpus
        attempt = AdmissionAttempt(self._machine, free_cpus, books, taken_devices, ())
        outcome = admit_pooled(attempt, demand) if demand.pooled else attempt.run(demand)
        if isinstance(outcome, Refusal) or not attempt.forks or not self._cells_decide:
            return outcome
        reason = Reason.KUBELET_ALLOCATION
        for _ in range(MAX_REPLAYS // len(demand.containers)):
            script = _next_script(attempt)
            if not script:
                return outcome
            attempt = AdmissionAttempt(self._machine, free_cpus, books, taken_devices, script)
            if isinstance(other := attempt.run(demand), Refusal):
                reason = other.reason
                break
        return Refusal(reason, _UNLUCKY.format(reason=reason))

    def every_admission(
        self, request: Request, books: MemoryBooks, taken_devices: frozenset[tuple[str, str]], *, hinted: bool = True
    ) -> Iterator[Admission | Refusal]:
        """Without a CPU manager, one for each split of each container's devices over the cells. `admit`'s comes first.

        With `hinted` off, the devices may come from any cell, whatever the policy.
        """
        demand, script = demand_of(request, self.managers), list[int]()
        machine = self._machine if hinted else structs.replace(self._machine, policy=Policy.NONE)
        while True:
            attempt = AdmissionAttempt(machine, machine.cpus.allocatable, books, taken_devices, script, True)
            yield admit_pooled(attempt, demand) if demand.pooled else attempt.run(demand)
            if not (script := _next_script(attempt)):
                return


def _next_script(attempt: AdmissionAttempt) -> list[int]:
    """The next way at the last choice that has one; empty when all were tried."""
    ways = [*attempt.script, *[0] * len(attempt.forks)]
    for depth in reversed(range(len(attempt.forks))):
        if attempt.forks[depth]:
            return [*ways[:depth], ways[depth] + 1]
    return []
