"""The agent's Prometheus metrics."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Metric, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

_REPLY_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2)


class CpuTime(NamedTuple):
    """In seconds."""

    idle: float = 0
    lent: float = 0
    borrowed: float = 0


_CPU_TIME_TEXTS = (
    "Time that a pod's exclusive CPUs were used by nobody.",
    "Time that borrowers ran on a pod's exclusive CPUs.",
    "CPU time that a borrower used.",
)


class PodSample(NamedTuple):
    namespace: str
    name: str
    throttled_seconds: float
    local_bytes: int
    remote_bytes: int
    cpu_time: CpuTime | None = None


class AgentMetrics(Collector):
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        self.pods: Sequence[PodSample] = ()
        ProcessCollector(registry=registry)
        registry.register(self)

        def counter(name: str, text: str) -> Counter:
            return Counter(f"numafit_agent_{name}", text, registry=registry)

        def gauge(name: str, text: str) -> Gauge:
            return Gauge(f"numafit_agent_{name}", text, registry=registry)

        self.drift = counter("drift_repaired", "Cgroups that were set right after something else changed them.")
        self.unpinned = counter("started_unpinned", "Containers that ran before their pin; without NRI, all.")
        self.refusals = counter("refusals", "Containers that were kept from starting.")
        self.write_errors = counter("cgroup_errors", "Attempts to set a cgroup that failed or did not take effect.")
        self.reports = counter("report_writes", "Reports written to the API server.")
        self.followed = Counter(
            "numafit_agent_followed",
            "Pods with alternatives, by whether one was planned for the devices that the kubelet gave.",
            ["outcome"],
            registry=registry,
        )
        for outcome in ("planned", "unplanned"):
            self.followed.labels(outcome)
        self.pinned = gauge("pinned_pods", "Pods whose placement is enforced.")
        self.conflicts = gauge("conflicts", "Placements in conflict.")
        self.steered = gauge("steered_interrupts", "Interrupts that are kept off quiet CPUs.")
        self.halted = gauge("halted", "1 if the agent has stopped enforcing.")
        self.connected = gauge("nri_connected", "1 while the agent is registered with the container runtime.")
        self.reply_time = Histogram(
            "numafit_agent_nri_reply_seconds",
            "Time taken to answer the container runtime.",
            ["method"],
            buckets=_REPLY_BUCKETS,
            registry=registry,
        )

    def replied(self, method: str, seconds: float) -> None:
        self.reply_time.labels(method).observe(seconds)

    def collect(self) -> Iterator[Metric]:
        labels = ["namespace", "pod"]
        throttled = CounterMetricFamily(
            "numafit_pod_cpu_throttled_seconds", "Time that a pinned pod was held back by a CFS quota.", labels=labels
        )
        local = GaugeMetricFamily(
            "numafit_pod_local_memory_bytes", "A pinned pod's unreclaimable memory inside its cells.", labels=labels
        )
        remote = GaugeMetricFamily(
            "numafit_pod_remote_memory_bytes", "A pinned pod's unreclaimable memory outside its cells.", labels=labels
        )
        for pod in self.pods:
            throttled.add_metric([pod.namespace, pod.name], pod.throttled_seconds)
            local.add_metric([pod.namespace, pod.name], pod.local_bytes)
            remote.add_metric([pod.namespace, pod.name], pod.remote_bytes)
        yield from (throttled, local, remote)
        for at, (name, text) in enumerate(zip(CpuTime._fields, _CPU_TIME_TEXTS, strict=True)):
            family = CounterMetricFamily(f"numafit_pod_cpu_{name}_seconds", text, labels=labels)
            for pod in self.pods:
                if pod.cpu_time:
                    family.add_metric([pod.namespace, pod.name], pod.cpu_time[at])
            yield family
