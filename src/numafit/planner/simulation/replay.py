"""One arrival order under one configuration."""

from collections.abc import Callable, Sequence
from statistics import fmean, median

from msgspec import Struct, structs

from numafit.engine.fit.fit import fit
from numafit.engine.fit.result import admit
from numafit.formats.trace import Size
from numafit.model.placement import Placement
from numafit.model.pod import Pod
from numafit.model.refusal import Refusal
from numafit.model.request import Alignment
from numafit.model.resources import MEMORY
from numafit.planner.planner import Planner
from numafit.planner.simulation.arrivals import Arrival, lp_bound
from numafit.planner.simulation.contenders import Contender
from numafit.planner.simulation.fleet import AnyFleet, request_for

_SAMPLES = 60


class Sample(Struct, frozen=True, rename="camel"):
    arrived: int
    devices_percent: float
    cpus_percent: float


class Run(Struct, frozen=True, rename="camel"):
    """With departures, what is allocated or stranded is the mean of the samples. Otherwise it is that at the end."""

    pods: int
    refused: int
    kubelet_rejections: int
    first_refusal: int  # pods placed before the first was refused or rejected; all of them if none was
    lp_bound: int
    devices_percent: float
    cpus_percent: float
    stranded_devices: float
    samples: tuple[Sample, ...]


def replay(fleet: AnyFleet, contender: Contender, arrivals: Sequence[Arrival], advance: Callable[[int], None]) -> Run:
    """Pods come one at a time, and one that is refused or rejected does not come back."""
    cluster = _Cluster(fleet, contender)
    sampled = {-(-len(arrivals) * step // _SAMPLES) for step in range(1, _SAMPLES + 1)}
    departures = any(arrival.departed for arrival in arrivals)
    beside = _beside_a_device(arrivals)
    first, stranded, samples = len(arrivals), [], [Sample(0, 0, 0)]
    for index, arrival in enumerate(arrivals):
        for earlier in arrival.departed:
            cluster.leave(str(earlier))
        if not cluster.arrive(str(index), arrival):
            first = min(first, index)
        if index + 1 in sampled:
            advance(index + 1 - samples[-1].arrived)
            shares = cluster.gpus / max(1, fleet.total.gpus), cluster.cpus / fleet.total.cpus
            samples.append(Sample(index + 1, *(round(100 * share, 3) for share in shares)))
            if departures or index + 1 == len(arrivals):
                stranded.append(cluster.stranded(*beside))
    counted = samples[1:] if departures else samples[-1:]
    return Run(
        pods=len(arrivals),
        refused=cluster.refused,
        kubelet_rejections=cluster.rejected,
        first_refusal=first,
        lp_bound=lp_bound(arrivals),
        devices_percent=fmean(sample.devices_percent for sample in counted),
        cpus_percent=fmean(sample.cpus_percent for sample in counted),
        stranded_devices=fmean(stranded),
        samples=tuple(samples[1:]),
    )


class _Cluster:
    """A planner, and beside it the nodes as their kubelets know them, which have the last word."""

    def __init__(self, fleet: AnyFleet, contender: Contender) -> None:
        self.cpus, self.gpus, self.refused, self.rejected = 0.0, 0, 0, 0
        self._blind, self._devices = contender.blind, fleet.devices
        self._policy = None if contender.blind else fleet.setup.policy
        self._planner = Planner(contender.config)
        self._states = {name: state for name, state in fleet.states.items() if state}
        self._held: dict[str, dict[str, Placement]] = {name: {} for name in fleet.states}
        self._running: dict[str, tuple[str, Size]] = {}
        for obj in fleet.objects(blind=contender.blind):
            self._planner.apply_object(obj)

    def arrive(self, uid: str, arrival: Arrival) -> bool:
        size = arrival.size
        pod = arrival.pod or Pod(uid=uid, namespace="trace", name=uid, request=request_for(size, self._policy))
        request = structs.replace(pod.request, alignment=Alignment()) if self._blind else pod.request
        self._planner.apply_object(structs.replace(pod, uid=uid, name=uid, request=request))
        (planned,) = self._planner.schedule().pods
        if (node := planned.node) is None:
            self.refused += 1
        elif (placement := self._admitted(node, planned.pod, planned.placement)) is None:
            self.rejected += 1
        else:
            if node in self._states:
                self._states[node] = self._states[node].holding(placement)
            self._held[node][uid], self._running[uid] = placement, (node, size)
            self.cpus, self.gpus = self.cpus + size.cpus, self.gpus + size.gpus
            return True
        self._planner.cluster.end(uid)
        return False

    def leave(self, uid: str) -> None:
        if uid not in self._running:
            return
        node, size = self._running.pop(uid)
        self._planner.cluster.end(uid)
        placement = self._held[node].pop(uid)
        if state := self._states.get(node):
            books = state.books.release(placement.containers)
            self._states[node] = state.holding_only(self._held[node].values(), books)
        self.cpus, self.gpus = self.cpus - size.cpus, self.gpus - size.gpus

    def stranded(self, cpus: float, memory: float) -> int:
        """The free devices in cells that lack this much CPU or memory."""
        return sum(
            devices
            for state in self._states.values()
            for resource in self._devices
            if resource in state.machine.devices
            for devices, free_cpus, free_memory in zip(
                state.free_devices(resource)[0], state.exclusive_room(), state.free_memory(MEMORY), strict=True
            )
            if free_cpus < cpus or free_memory < memory
        )

    def _admitted(self, node: str, pod: Pod, planned: Placement) -> Placement | None:
        if node not in self._states:
            return planned
        if not self._blind:
            return None if isinstance(admit(self._states[node], pod.request), Refusal) else planned
        outcome = fit(self._states[node], pod.request)
        return None if isinstance(outcome, Refusal) else outcome.placement


def _beside_a_device(arrivals: Sequence[Arrival]) -> tuple[float, float]:
    """The CPUs and bytes that the median pod with devices asks for with each."""
    sizes = [arrival.size for arrival in arrivals if arrival.size.gpus]
    if not sizes:
        return 0, 0
    return median(size.cpus / size.gpus for size in sizes), median(
        (size.memory_mib << 20) / size.gpus for size in sizes
    )
