"""Times one scheduler over one burst of pods on a real API server."""

import asyncio
import contextlib
import itertools
import sys
import time
from dataclasses import dataclass

import msgspec

from tests.support.controlplane import ROOT, schemaless_crd
from tools.bench import fleet as objects
from tools.bench.process import cpu_seconds, peak_mib
from tools.bench.session import call, connect, listing, post_all

_LISTED = "the first listing is complete"
_RUNNING = "/api/v1/namespaces/default/pods"
_STALLED_AFTER = 120
_namespaces = (f"race-{number}" for number in itertools.count())


@dataclass(frozen=True)
class Result:
    rate: float  # pods a second, from the first Binding to the last
    cpu_ms: float  # for each pod, until the process has gone quiet after its last Event
    peak_mib: float
    start_up: float  # seconds until the first Binding
    faults: int
    events: int


class Stage:
    """A control plane with one fleet on it."""

    def __init__(self, plane, fleet):
        self.plane, self.fleet, self.machines = plane, fleet, []
        plane.install_crds()
        nrt = schemaless_crd("topology.node.k8s.io/v1alpha2", "NodeResourceTopology", "noderesourcetopologies")
        plane.install_crds(nrt)

    def report(self, machine):
        return objects.report(machine, self.fleet)

    async def prepare(self, api, namespace, pods):
        """Before the pods are created."""

    async def clean_up(self, api, namespace, bound):
        """After they are deleted."""

    async def set_machines(self, machines):
        """Add to the fleet, or fill it. Nothing is taken away."""
        before = {machine.name: machine for machine in self.machines}
        new = [machine for machine in machines if machine.name not in before]
        filled = [machine for machine in machines if any(machine.used) and before.get(machine.name) != machine]
        sample = self.report(machines[0])
        reports = self.plane.api.path(sample["apiVersion"], sample["kind"])
        async with connect(self.plane.kubeconfig) as api:
            await post_all(api, (("/api/v1/nodes", objects.node(machine)) for machine in new))
            if filled and self.fleet == "nrt":
                await call(api, "DELETE", reports)
                new = machines
            await post_all(api, ((reports, self.report(machine)) for machine in new))
            running = [pod for machine in filled for pod in objects.running_pods(machine, self.fleet)]
            await post_all(api, ((_RUNNING, pod) for pod in running))
            # The API server drops the status of a new pod.
            await post_all(
                api, ((f"{_RUNNING}/{pod['metadata']['name']}/status", pod) for pod in running), method="PUT"
            )
        self.machines = machines

    async def race(self, contender, pods, expected):
        """`expected` of the pods can be bound."""
        namespace = next(_namespaces)
        path = f"/api/v1/namespaces/{namespace}/pods"
        async with connect(self.plane.kubeconfig) as api:
            await call(api, "POST", "/api/v1/namespaces", {"metadata": {"name": namespace}})
            await self.prepare(api, namespace, pods)
            await post_all(api, ((path, pod) for pod in pods))
            version = (await listing(api, path, limit=1))["metadata"]["resourceVersion"]
            await quiet(self.plane.apiserver.pid, below=0.1)
            began, process = time.monotonic(), start(self.plane, contender)
            try:
                # The others are given the time before their first Binding for free.
                listed = await _cpu_when_listed(process) if contender == "numafit" else None
                bound, first, last, first_cpu = await follow(api, path, version, expected, process)
                spent = await quiet(process.pid, below=0.03) - (first_cpu if listed is None else listed)
                peak = peak_mib(process.pid)
            finally:
                process.stop()
            events = await listing(api, f"/api/v1/namespaces/{namespace}/events", fieldSelector="reason=Scheduled")
            await call(api, "DELETE", path, {"gracePeriodSeconds": 0})
            await self.clean_up(api, namespace, bound)
        faults = objects.faults(self.machines, self.fleet, bound)
        rate = (expected - 1) / (last - first)
        return Result(rate, 1000 * spent / expected, peak, first - began, faults, len(events["items"]))


def start(plane, contender, *, lease=None):
    """With a `lease` of so many seconds, the schedulers compete for the Lease kube-system/bench."""
    if contender == "numafit":
        election = f"--lease-duration={lease}" if lease else "--no-leader-elect"
        return plane.start_numafit("scheduler", "--scheduler-name", objects.NAME, election)
    if contender == "kube-scheduler":
        election = {"leaderElect": bool(lease), "resourceName": objects.NAME}
        if lease:
            election |= {"leaseDuration": f"{lease}s", "renewDeadline": f"{lease * 2 // 3}s"}
        return plane.start_kube_scheduler(profiles=[{"schedulerName": objects.NAME}], leaderElection=election)
    return plane.spawn(sys.executable, "-m", "tools.bench.ceiling", plane.kubeconfig, env={"PYTHONPATH": str(ROOT)})


async def _cpu_when_listed(process):
    """The last reading from before it said so, so that no work after that goes uncounted."""
    before = 0.0
    while True:
        spent = cpu_seconds(process.pid)
        if _LISTED in process.log:
            return before
        process.check_running()
        before = spent
        await asyncio.sleep(0.01)


@contextlib.asynccontextmanager
async def _patience(process, bound):
    try:
        async with asyncio.timeout(_STALLED_AFTER) as timeout:
            yield timeout
    except TimeoutError:
        raise RuntimeError(f"stalled after {len(bound)} Bindings. The log ends:\n{process.log[-3000:]}") from None


async def follow(api, path, version, expected, process):
    """The pods in the order of binding, the times of the first and the last, and the process's CPU at the first."""
    lines, marks = [], []
    async with _patience(process, lines) as stalled:
        while len(lines) < expected:  # the API server closes a watch that falls behind
            params = {
                "watch": "1",
                "resourceVersion": version,
                "fieldSelector": "spec.nodeName!=",
                "labelSelector": "!bystander",
            }
            async with api.get(path, params=params) as watch:
                async for line in watch.content:
                    if not line.startswith(b'{"type":"ADDED"'):
                        raise RuntimeError(f"unexpected in the watch: {line[:300]!r}")
                    marks = marks or [time.monotonic(), cpu_seconds(process.pid)]
                    lines.append(line)
                    if len(lines) % 20 == 0:
                        stalled.reschedule(asyncio.get_running_loop().time() + _STALLED_AFTER)
                    if len(lines) == expected:
                        break
            if lines:
                version = msgspec.json.decode(lines[-1])["object"]["metadata"]["resourceVersion"]
    last = time.monotonic()
    return [msgspec.json.decode(line)["object"] for line in lines], marks[0], last, marks[1]


async def quiet(pid, below):
    """A process's CPU seconds, once it uses less than `below` of a core."""
    spent = cpu_seconds(pid)
    for _ in range(120):
        await asyncio.sleep(0.5)
        before, spent = spent, cpu_seconds(pid)
        if spent - before < below / 2:
            break
    return spent
