"""A pod on a node whose report only counts, with what earlier reports taught about it."""

from collections import Counter
from collections.abc import Iterable
from typing import TypeAlias

from msgspec import Struct, structs

from numafit.engine.kubelet import Kubelet
from numafit.model.placement import ContainerPlacement, Placement
from numafit.model.pod import Phase, Pod
from numafit.model.report import NodeReport
from numafit.model.request import Policy, Role
from numafit.model.resources import CPU, is_memory
from numafit.model.topology import Topology

Use: TypeAlias = Counter[tuple[int, str]]
"""Amounts by (cell id, resource). Never changed once it is stored."""

CERTAIN = 2  # a report may have been taken just before an admission that we heard of first; the next one cannot


class CountedPod(Struct, frozen=True):
    pod: Pod
    placement: Placement | None
    parts: tuple[Counter[str], ...]  # what it holds while it runs, in pieces that the kubelet aligns separately
    running: Counter[str]  # their sum
    peak: Counter[str]  # with what its init containers leave behind
    may_span: bool  # the kubelet may spread one part over several cells
    use: Use | None  # where that is; None if unknown
    located: bool = False  # a report bore `use` out
    late: bool = False  # it was bound after the current report, which therefore cannot count it
    covered: bool = False  # the current report counts it
    reports: int = 0  # how many have come since it was admitted
    gone: bool = False  # ended or deleted: it holds nothing, but may still explain a count
    deleted: bool = False

    @property
    def admitted(self) -> bool:
        return self.pod.admitted or self.pod.phase is not Phase.PENDING

    @property
    def started(self) -> bool:
        return self.pod.phase is Phase.RUNNING

    def visible(self, use: Use) -> Use:
        """The part that a report shows: PodResources does not list init containers."""
        return use if self.running == self.peak else fill(self.running, use)

    def whole(self, visible: Use) -> Use:
        """What it holds if a report shows this."""
        if self.use is not None and self.visible(self.use) == visible:
            return self.use
        if not visible:
            return visible
        cell = min(visible)[0]
        return visible + Counter({(cell, resource): more for resource, more in (self.peak - self.running).items()})

    def once_started(self, use: Use) -> Use:
        """Starting frees the init containers' memory."""
        if not self.started or self.peak == self.running:
            return use
        return self.visible(use) | Counter({key: amount for key, amount in use.items() if not is_memory(key[1])})


def counted_pod(kubelet: Kubelet, report: NodeReport, pod: Pod, placement: Placement | None) -> CountedPod:
    demand = kubelet.demand(pod.request)
    peak = kubelet.aligned(demand.pod)
    parts = [kubelet.aligned(ask) for ask in demand.containers if ask.role is not Role.INIT]
    if demand.pooled:
        parts = [peak]
    use = None
    if placement is not None:
        use = Counter({(charge.cell, charge.resource): charge.amount for charge in placement.charges})
        use = Counter({key: amount for key, amount in use.items() if key[1] in peak})
        use |= cpu_use(report.topology, exclusive_cpus(placement.containers))
    may_span = report.kubelet.policy is not Policy.SINGLE_NUMA_NODE
    tenant = CountedPod(pod, placement, tuple(filter(None, parts)), sum(parts, Counter()), peak, may_span, use)
    # A placement made under other settings, or typed by hand, may not say where everything is.
    if use is not None and tenant.running - totals(use):
        return structs.replace(tenant, placement=None, use=None)
    return tenant


def exclusive_cpus(containers: Iterable[ContainerPlacement]) -> int:
    return Placement(containers=tuple(containers)).exclusive_cpus


def cpu_use(topology: Topology, cpus: int) -> Use:
    use: Use = Counter()
    for cell in topology.cells:
        if own := cell.cpus & cpus:
            use[cell.id, CPU] = own.bit_count() * 1000
    return use


def totals(use: Use) -> Counter[str]:
    found: Counter[str] = Counter()
    for (_, resource), amount in use.items():
        found[resource] += amount
    return found


def fill(wanted: Counter[str], pool: Use) -> Use:
    """As much of what is wanted as the pool has, from its largest amounts first."""
    missing, taken = wanted.copy(), Counter[tuple[int, str]]()
    for (cell, resource), amount in sorted(pool.items(), key=lambda item: (-item[1], item[0])):
        if part := min(amount, missing[resource]):
            taken[cell, resource] = part
            missing[resource] -= part
    return taken
