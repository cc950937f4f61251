"""One measurement: the counters at the start of a window, and what they have become at its end."""

import time
from collections import Counter, defaultdict
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from numafit.agent.audit.counters import cpu_totals, thread_affinity, thread_time, threads_of
from numafit.agent.survey import View
from numafit.agent.tenants import Tenant
from numafit.formats.measurement import MeasuredContainer, MeasuredNode, MeasuredPod, NodeMeasurement
from numafit.host.cgroups import Cgroups, PodCgroup
from numafit.host.setting import Setting
from numafit.host.usage import cgroup_usage
from numafit.model.cpuset import format_list, ids_of, union

_FEWEST_PERIODS = 10  # or one throttled burst of an idle pod would read as all of its time


class MeasuringWindow:
    """Every method blocks. `tenants` are the pods to measure, by the kubelet's UID."""

    def __init__(self, cgroups: Cgroups, procfs: Path, view: View, tenants: Mapping[str, Tenant]) -> None:
        self._cgroups, self._procfs = cgroups, procfs
        cells = view.hardware.topology.cells
        self._cell_of = {cpu: cell.id for cell in cells for cpu in ids_of(cell.cpus)}
        self._page_sizes = {size for cell in cells for size, pages in cell.hugepages if pages}
        self._pods = [(tenant, _without_sandbox(view.scan.pods[uid], tenant)) for uid, tenant in tenants.items()]
        self._containers = [path for _, pod in self._pods for path in pod.containers.values()]
        self._began = time.monotonic()
        paths = {*self._containers, *(pod.path for _, pod in self._pods)}
        self._start = {path: cpu_totals(cgroups, path) for path in paths}
        self._end = self._start
        self._thread_seconds: dict[str, float] = {}
        self._ran_on: dict[str, dict[int, float]] = {}
        self.sample_threads()

    def sample_threads(self) -> None:
        """The kernel keeps no CPU time by cell, so a thread's time since the last look goes to where it last ran."""
        for path in self._containers:
            for thread in threads_of(self._cgroups, path):
                if found := thread_time(self._procfs, thread):
                    (seconds, cpu), by_cell = found, self._ran_on.setdefault(path, defaultdict(float))
                    if (more := seconds - self._thread_seconds.get(thread, seconds)) > 0 and cpu in self._cell_of:
                        by_cell[self._cell_of[cpu]] += more
                    self._thread_seconds[thread] = seconds

    def close(self, node: str) -> NodeMeasurement:
        seconds = time.monotonic() - self._began
        self._end = {path: cpu_totals(self._cgroups, path) for path in self._start}
        pods = (self._pod(tenant, pod) for tenant, pod in self._pods)
        measured = tuple(pod for pod in pods if pod.containers)
        return NodeMeasurement(metadata=MeasuredNode(node), seconds=round(seconds, 3), pods=measured)

    def _pod(self, tenant: Tenant, pod: PodCgroup) -> MeasuredPod:
        held_back, share = {}, 0.0
        for path in (pod.path, *pod.containers.values()):
            if (start := self._start[path]) and (end := self._end[path]):
                held_back[path] = max(0, end.throttled_seconds - start.throttled_seconds)
                periods = max(_FEWEST_PERIODS, end.periods - start.periods)
                share = max(share, (end.throttled_periods - start.throttled_periods) / periods)
        # The pod's quota and a container's often stop it at the same time.
        throttled = max(held_back.pop(pod.path, 0), sum(held_back.values()))
        whole, age = self._end[pod.path], time.time() - tenant.since
        containers = (self._container(tenant.names[id_], path) for id_, path in pod.containers.items())
        namespace, _, name = tenant.claim.key.partition("/")
        return MeasuredPod(
            name,
            namespace,
            tenant.api_uid,
            tuple(filter(None, containers)),
            round(throttled, 3),
            round(min(1, share), 3),
            round(whole.seconds / age, 3) if whole and whole.seconds and age > 1 else 0.0,
        )

    def _container(self, name: str, path: str) -> MeasuredContainer | None:
        if not ((start := self._start[path]) and (end := self._end[path])):
            return None
        cpus = union(thread_affinity(self._procfs, thread) for thread in threads_of(self._cgroups, path))
        with suppress(OSError):
            cpuset = self._cgroups.read(path, Setting(cpus=0)).cpus or 0
            cpus = cpus & cpuset or cpuset
        memory: Counter[int] = Counter()
        for (cell, _), amount in cgroup_usage(self._cgroups, path, self._page_sizes).items():
            memory[cell] += amount
        used = None if start.seconds is None or end.seconds is None else round(max(0, end.seconds - start.seconds), 3)
        ran_on = {cell: round(each, 3) for cell, each in self._ran_on[path].items()} if path in self._ran_on else None
        return MeasuredContainer(name, format_list(cpus), dict(memory) or None, used, ran_on)


def _without_sandbox(pod: PodCgroup, tenant: Tenant) -> PodCgroup:
    return PodCgroup(pod.path, {id_: path for id_, path in pod.containers.items() if id_ in tenant.names})
