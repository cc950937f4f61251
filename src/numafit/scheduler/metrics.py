"""What /metrics says. Counting costs a dict increment; everything else is worked out when somebody asks."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from prometheus_client import CollectorRegistry, Gauge, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from numafit.cycle.cache.cluster import Cluster
from numafit.cycle.explain.queues import queue_views
from numafit.engine.kubelet import UNKNOWN_MEMORY
from numafit.engine.nodes.state import NodeState
from numafit.model.refusal import Reason
from numafit.model.resources import CPU, MEMORY
from numafit.scheduler.feed import Feed
from numafit.scheduler.write_queue import WriteQueue

MOST_CELL_SERIES = 4000  # a fleet with more cells gets the totals only
_NODES_PER_TURN = 200
_LATENCY_BUCKETS = (0.005, 0.02, 0.1, 0.5, 2, 10, 60, 300, 1800)
_LEAST_USEFUL_MEMORY = 1 << 30


class _CellSample(NamedTuple):
    id: int
    cpus: int
    memory: int | None
    stranded: dict[str, int]


class Metrics(Collector):
    def __init__(
        self, cluster: Cluster, feed: Feed, write_queues: Sequence[WriteQueue], leading: Callable[[], bool]
    ) -> None:
        self._cluster, self._feed, self._write_queues, self._leading = cluster, feed, write_queues, leading
        self._gathered: list[Metric] = []
        self.attempts = dict.fromkeys(("scheduled", "unschedulable", "error"), 0)
        self.removals = dict.fromkeys(("preempted", "reclaimed", "evicted", "moved"), 0)
        self.searches = dict.fromkeys(("deferred", "gave-up"), 0)
        self.claim_writes: Mapping[str, int] = {}
        self.repins: Mapping[str, int] = {}
        self.move_orders: Mapping[str, int] = {}
        self.registry = registry = CollectorRegistry()
        self.latency = Histogram(
            "numafit_pod_scheduling_seconds",
            "From first seeing a pod to seeing it bound.",
            buckets=_LATENCY_BUCKETS,
            registry=registry,
        )
        self.config_valid = Gauge(
            "numafit_config_valid", "0 while the configuration file is refused.", registry=registry
        )
        self.config_valid.set(1)
        ProcessCollector(registry=registry)
        registry.register(self)

    def collect(self) -> Iterable[Metric]:
        return self._gathered

    async def gather(self) -> None:
        self._gathered = [*await self._capacity(), *self._activity(), *self._queues()]

    def _activity(self) -> Iterable[Metric]:
        cluster, feed, devices = self._cluster, self._feed, self._cluster.ledger.devices
        pending = Counter(dict.fromkeys(map(str, Reason), 0))
        pending.update(str(wait.reason) for wait in cluster.queue.unschedulable.values())
        pending["queued"] = len(cluster.queue.pods) - len(cluster.queue.unschedulable)
        unmet = sum(bool(cluster.pods[uid].unmet_message) for uid in cluster.to_review)
        broken = sum(not watch.connected for watch in feed.watches.values())
        yield _by(CounterMetricFamily, "schedule_attempts", "Attempts to place a pod.", "result", self.attempts)
        yield _by(CounterMetricFamily, "removed_pods", "Pods that the scheduler removed.", "cause", self.removals)
        yield _by(CounterMetricFamily, "long_searches", "Searches that ran aside or gave up.", "result", self.searches)
        yield _by(CounterMetricFamily, "claim_writes", "Changes to resource claims.", "result", self.claim_writes)
        yield _by(
            CounterMetricFamily, "repins", "Placements changed, by whether the policy holds.", "result", self.repins
        )
        yield _by(CounterMetricFamily, "move_orders", "MoveOrders that have ended.", "result", self.move_orders)
        yield _by(GaugeMetricFamily, "pending_pods", "Pods with no node, by commonest refusal.", "reason", pending)
        for name, text, value in (
            ("mispredictions", "Pods that a kubelet placed otherwise than predicted.", cluster.ledger.mispredictions),
            ("dropped_writes", "Events and status writes given up.", sum(each.dropped for each in self._write_queues)),
        ):
            yield CounterMetricFamily(f"numafit_{name}", text, value)
        for name, text, value in (
            ("leader", "1 in the replica that schedules.", self._leading()),
            ("bindings_in_flight", "Reservations whose Binding has not been seen yet.", len(cluster.assumed)),
            ("pods_with_unmet_policy", "Pods whose policy a resize has broken.", unmet),
            ("claimed_devices", "Devices that claims hold, wholly or in part.", len(devices.holders)),
            ("devices_with_two_owners", "Devices that several claims hold.", len(list(devices.double_owners()))),
            ("queued_writes", "Events and status writes not sent yet.", sum(map(len, self._write_queues))),
            ("broken_watches", "Kinds whose changes may be going unseen.", broken),
            ("unreadable_objects", "Objects that could not be read; the log names them.", len(feed.unreadable)),
        ):
            yield GaugeMetricFamily(f"numafit_{name}", text, value)

    def _queues(self) -> Iterable[Metric]:
        views = queue_views(self._cluster) if self._cluster.quota.demand or self._cluster.quota.queues else []
        for field, text in ("used", "uses"), ("share", "deserves"), ("limit", "may use at most"):
            metric = GaugeMetricFamily(
                f"numafit_queue_{field}", f"What a queue {text}. CPU is in cores.", labels=("queue", "resource")
            )
            for view in views:
                for resource, amount in getattr(view, field).items():
                    metric.add_metric((view.name, resource), amount / 1000 if resource == CPU else amount)
            yield metric
        waiting = {view.name: len(view.waiting) for view in views}
        yield _by(GaugeMetricFamily, "queue_waiting_jobs", "Jobs that have a pod with no node.", "queue", waiting)

    async def _capacity(self) -> Iterable[Metric]:
        cells: list[tuple[str, _CellSample]] = []
        modes, agents_down = Counter(dict.fromkeys(("pin", "predict", "unreported"), 0)), 0
        for number, entry in enumerate(list(self._cluster.ledger.entries.values())):
            if number % _NODES_PER_TURN == 0:
                await asyncio.sleep(0)
            if entry.node:
                state = entry.state
                modes[state.machine.mode if state else "unreported"] += 1
                agents_down += entry.agent_down
                cells += ((entry.name, cell) for cell in (_cells(state) if state else ()))
        stranded: Counter[str] = Counter()
        labels, most = ("node", "cell"), f"Left out in a fleet of more than {MOST_CELL_SERIES:,} cells."
        cpus = GaugeMetricFamily("numafit_cell_free_cpus", f"CPUs that can become exclusive. {most}", labels=labels)
        memory = GaugeMetricFamily("numafit_cell_free_memory_bytes", f"Memory not charged. {most}", labels=labels)
        for node, cell in cells:
            if cell.stranded:
                stranded.update(cell.stranded)
            if len(cells) <= MOST_CELL_SERIES:
                cpus.add_metric((node, str(cell.id)), cell.cpus)
                if cell.memory is not None:
                    memory.add_metric((node, str(cell.id)), cell.memory)
        sizes = [cell.cpus for _, cell in cells]
        no_room = "Free devices in cells with no free CPU, or under 1Gi of free memory."
        return (
            cpus,
            memory,
            GaugeMetricFamily("numafit_free_cpus", "CPUs that can become exclusive, in all cells.", sum(sizes)),
            GaugeMetricFamily("numafit_largest_cell_free_cpus", "Most free CPUs in one cell.", max(sizes, default=0)),
            GaugeMetricFamily("numafit_agents_down", "Nodes whose agent has no heartbeat.", agents_down),
            _by(GaugeMetricFamily, "nodes", "Nodes, by who picks the CPUs.", "mode", modes),
            _by(GaugeMetricFamily, "stranded_devices", no_room, "resource", stranded),
        )


def _by(
    family: type[CounterMetricFamily | GaugeMetricFamily], name: str, text: str, label: str, values: Mapping[str, int]
) -> Metric:
    metric = family(f"numafit_{name}", text, labels=(label,))
    for key, value in values.items():
        metric.add_metric((key,), value)
    return metric


@lru_cache(maxsize=1024)
def _cells(state: NodeState) -> list[_CellSample]:
    machine, cells = state.machine, []
    devices = {resource: state.free_devices(resource)[0] for resource in machine.devices}
    for position, free in enumerate(state.free_memory(MEMORY)):
        cpus = (state.unassigned & machine.cpus[position]).bit_count()
        no_room = not cpus or free < _LEAST_USEFUL_MEMORY
        stranded = {resource: local[position] * no_room for resource, local in devices.items()}
        cells.append(
            _CellSample(machine.ids[position], cpus, max(0, free) if free < UNKNOWN_MEMORY / 2 else None, stranded)
        )
    return cells
