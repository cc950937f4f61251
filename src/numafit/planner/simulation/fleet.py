"""Machines and pods for sizes that come with no topology."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import Protocol

from msgspec import Struct

from numafit.cycle.cache.cluster import ModelObject
from numafit.engine.fit.fit import fit
from numafit.engine.fit.result import Fit
from numafit.engine.nodes.machine import Machine, machine_for
from numafit.engine.nodes.state import NodeState
from numafit.formats.trace import Size, TracePod
from numafit.model.kubelet import KubeletSettings
from numafit.model.node import Node
from numafit.model.report import NodeReport
from numafit.model.request import Alignment, Container, CpuBindPolicy, Policy, Qos, Request
from numafit.model.resources import CPU, MEMORY, amounts
from numafit.model.topology import Cell, Device, Topology

GPU = "nvidia.com/gpu"
_TWO_CELLS_FROM = 32  # CPUs
_MOST_SKEWED = 4  # GPUs


class Setup(Struct, frozen=True, rename="camel"):
    """What a list of nodes does not say."""

    policy: Policy = Policy.SINGLE_NUMA_NODE  # of every kubelet and every pod
    skewed: bool = False  # a node with few GPUs has them all on its first cell
    pin: bool = False
    static_memory: bool = False
    snapshot: bool = False  # the machines are a snapshot's, so only the policy of a trace's pods is left to say


class AnyFleet(Protocol):
    setup: Setup
    total: Size
    devices: tuple[str, ...]  # the resources that count as such
    states: Mapping[str, NodeState | None]  # of each node before any pod comes; None if it has no report

    @property
    def pod_slots(self) -> int: ...

    def objects(self, *, blind: bool) -> Iterable[ModelObject]:
        """The cluster as a scheduler sees it."""

    def possible(self, trace: Sequence[TracePod]) -> list[TracePod]:
        """The pods that some node takes when it is empty."""


class Fleet:
    def __init__(self, sizes: Sequence[Size], setup: Setup, thin: int = 1) -> None:
        """With `thin`, one node in so many is kept, evenly over all sizes."""
        self.setup = setup
        self.sizes = sorted(sizes)[::thin]
        self.total = Size(*(sum(getattr(size, name) for size in self.sizes) for name in Size.__struct_fields__))
        self._kinds = {size: _machine(size, setup) for size in self.sizes}
        self.machines = {f"node-{index:05}": self._kinds[size] for index, size in enumerate(self.sizes)}
        self.devices: tuple[str, ...] = (GPU,)
        self.states: Mapping[str, NodeState | None] = {name: NodeState.empty(m) for name, m in self.machines.items()}

    @property
    def pod_slots(self) -> int:
        return sum(machine.settings.max_pods for machine in self.machines.values())

    def objects(self, *, blind: bool) -> Iterator[ModelObject]:
        for name, machine in self.machines.items():
            yield Node(name, machine.implied_allocatable)
            if not blind:
                yield NodeReport(name, machine.topology, machine.settings)

    def possible(self, trace: Sequence[TracePod]) -> list[TracePod]:
        sizes = set(filter(self.could_take, {pod.size for pod in trace}))
        return [pod for pod in trace if pod.size in sizes]

    def could_take(self, size: Size) -> bool:
        """Whether some node takes such a pod when it is empty."""
        request = request_for(size, self.setup.policy)
        return any(
            isinstance(fit(NodeState.empty(machine), request), Fit)
            for node, machine in reversed(self._kinds.items())
            if size.cpus <= node.cpus and size.memory_mib <= node.memory_mib and size.gpus <= node.gpus
        )


@cache
def request_for(size: Size, policy: Policy | None) -> Request:
    """A Guaranteed pod of one container. With no policy it has no annotations."""
    cpu, memory, devices = int(size.cpus) * 1000, size.memory_mib << 20, amounts({GPU: size.gpus})
    container = Container("app", cpu=cpu, cpu_limit=cpu, memory=((MEMORY, memory),), devices=devices, guaranteed=True)
    total = amounts({CPU: cpu, MEMORY: memory, GPU: size.gpus})
    return Request(
        (container,), Qos.GUARANTEED, total, Alignment(policy, CpuBindPolicy.CORES) if policy else Alignment()
    )


def _machine(size: Size, setup: Setup) -> Machine:
    count = int(size.cpus)
    everything = (1 << count) - 1
    lower = (1 << (count + 1) // 2) - 1
    cpus = (lower, everything ^ lower) if count >= _TWO_CELLS_FROM else (everything,)
    together = len(cpus) == 1 or (setup.skewed and size.gpus <= _MOST_SKEWED)
    on_first = size.gpus if together else (size.gpus + 1) // 2
    topology = Topology(
        cells=tuple(Cell(id_, own, (size.memory_mib << 20) // len(cpus)) for id_, own in enumerate(cpus)),
        cores=tuple(1 << cpu for cpu in range(count)),
        sockets=cpus,
        devices=tuple(Device(GPU, f"gpu{index}", (int(index >= on_first),)) for index in range(size.gpus)),
    )
    settings = KubeletSettings(
        static_cpus=not setup.pin, static_memory=setup.static_memory, policy=setup.policy, max_pods=max(110, count)
    )
    return machine_for(topology, settings, False)
