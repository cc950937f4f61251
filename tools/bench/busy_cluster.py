"""A real API server with ten pods on each node and no two nodes in one state, and what is measured on it."""

import asyncio
import contextlib
import itertools
import json
import signal
import statistics
import time
from collections import Counter

import msgspec

from numafit.kube.client import timestamp
from tests.support import dra
from tools.bench import claims, workloads
from tools.bench import fleet as objects
from tools.bench.process import cpu_seconds
from tools.bench.race import follow, quiet, start
from tools.bench.session import call, listing, post_all
from tools.bench.snapshot import snapshot

_LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases"
_LEASE_SECONDS = 15
_OUTLASTS_A_STOP = 600  # seconds; `burst` stops the leader for a while
_STEADY_RATE, _STEADY_PODS = 100, 1000
_namespaces = (f"load-{number}" for number in itertools.count())


def busy_objects(nodes):
    """The manifests, and the free GiB of each node of the pool that preemption is measured on."""
    items, used = snapshot(nodes)["items"], Counter()
    for number, each in enumerate(items):
        meta = each["metadata"]
        del meta["uid"], meta["creationTimestamp"]
        meta.pop("ownerReferences", None)
        if each["kind"] == "Pod":
            size = each["spec"]["containers"][0]["resources"]["limits"]
            used[each["spec"]["nodeName"]] += int(size["memory"].removesuffix("Mi")) // 1024
            if meta["name"].startswith("logs-"):
                size["memory"] = f"{(1 << 20) - number}Ki"
            if text := meta["annotations"].get(objects.PLACEMENT):
                placement = {key: value for key, value in json.loads(text).items() if key not in ("uid", "node")}
                meta["annotations"][objects.PLACEMENT] = json.dumps(placement)
    machines = [each for each in items if each["kind"] == "Node"]
    pool = {}
    for each in machines[-nodes // 10 :: 2]:  # all of one size
        each["metadata"]["labels"][workloads.POOL], name = "full", each["metadata"]["name"]
        pool[name] = int(each["status"]["allocatable"]["memory"].removesuffix("Gi")) - used[name]
    slices = [each for machine in machines[: nodes // 5] for each in claims.slices(machine["metadata"]["name"])]
    return [*items, *dra.CLASSES, *slices, workloads.LOW], pool


class BusyCluster:
    def __init__(self, plane, api):
        self.plane, self.api = plane, api

    async def fill(self, nodes):
        items, self.pool = busy_objects(nodes)
        await self._create(items, "default")

    @contextlib.asynccontextmanager
    async def load(self, load):
        """Makes its objects in a new namespace, and gives the path of its pods and a version from before them."""
        await call(self.api, "POST", "/api/v1/namespaces", {"metadata": {"name": (namespace := next(_namespaces))}})
        path = f"/api/v1/namespaces/{namespace}/pods"
        await self._create(load.before, namespace)
        version = (await listing(self.api, path, limit=1))["metadata"]["resourceVersion"]
        await self._create(load.pods, namespace)
        yield path, version
        await call(self.api, "DELETE", path, {"gracePeriodSeconds": 0})
        for collection in {self._path(each, namespace) for each in load.before} - {path}:
            held = [
                each for each in (await listing(self.api, collection))["items"] if each["metadata"].get("finalizers")
            ]
            freed = (
                (f"{collection}/{it['metadata']['name']}", it | {"metadata": it["metadata"] | {"finalizers": []}})
                for it in held
            )
            await post_all(self.api, freed, method="PUT")
            await call(self.api, "DELETE", collection)

    async def start_up(self, contender):
        """The process, and the seconds to its first Binding. Nobody holds the Lease."""
        async with self.load(workloads.Load(workloads.pods(10))) as (path, version):
            await self._set_lease("")
            await quiet(self.plane.apiserver.pid, below=0.1)
            began, process = time.monotonic(), start(self.plane, contender, lease=_OUTLASTS_A_STOP)
            return process, (await follow(self.api, path, version, 10, process))[1] - began

    async def takeover(self, contender):
        """The seconds from the end of a dead leader's Lease to a standby's first Binding."""
        async with self.load(workloads.Load(workloads.pods(10))) as (path, version):
            await self._set_lease("another")
            process = start(self.plane, contender, lease=_LEASE_SECONDS)
            ready = asyncio.create_task(self._ready(process))
            while not (await asyncio.wait([ready], timeout=2))[0]:
                await self._set_lease("another")
            await self._set_lease("another")
            ends = time.monotonic() + _LEASE_SECONDS
            first = (await follow(self.api, path, version, 10, process))[1]
            process.stop()
        return first - ends

    async def burst(self, process, load):
        """Pods a second, and CPU milliseconds a pod. The process is stopped while they are made."""
        await quiet(process.pid, below=0.1)
        process.send_signal(signal.SIGSTOP)
        async with self.load(load) as (path, version):
            await quiet(self.plane.apiserver.pid, below=0.2)
            churn = asyncio.create_task(self._churn() if load.churn else asyncio.sleep(0))
            before, began = cpu_seconds(process.pid), time.monotonic()
            process.send_signal(signal.SIGCONT)
            _, _, last, _ = await follow(self.api, path, version, len(load.pods), process)
            churn.cancel()
            spent = await quiet(process.pid, below=0.1) - before
        return len(load.pods) / (last - began), 1000 * spent / len(load.pods)

    async def ceiling(self, load):
        async with self.load(load) as (path, version):
            process = start(self.plane, "ceiling")
            _, first, last, _ = await follow(self.api, path, version, len(load.pods), process)
            process.stop()
        return (len(load.pods) - 1) / (last - first)

    async def latency(self, process):
        """The 99th percentile of the milliseconds from sending a pod to seeing it bound, at a steady rate."""
        await quiet(process.pid, below=0.1)
        sent, waits = {}, []
        async with self.load(workloads.Load([])) as (path, version), asyncio.TaskGroup() as tasks:

            async def send(pod, at):
                await asyncio.sleep(at)
                sent[pod["metadata"]["name"]] = time.monotonic()
                await call(self.api, "POST", path, pod)

            params = {"watch": "1", "resourceVersion": version, "fieldSelector": "spec.nodeName!="}
            async with self.api.get(path, params=params) as watch:
                for number, pod in enumerate(workloads.pods(_STEADY_PODS)):
                    tasks.create_task(send(pod, number / _STEADY_RATE))
                async for line in watch.content:
                    waits.append(time.monotonic() - sent[msgspec.json.decode(line)["object"]["metadata"]["name"]])
                    if len(waits) == _STEADY_PODS:
                        break
        return 1000 * statistics.quantiles(waits, n=100)[-1]

    async def _churn(self):
        """Each second a node, its report and 20 of another scheduler's pods come and go."""
        machine = objects.Machine("passing", 2, 32, "", (0, 0))
        node = objects.node(machine) | {"spec": {"unschedulable": True}}
        others = [objects.pod(f"passing-{n}", "0.01", 1, {}) for n in range(20)]
        for number, each in enumerate(others):
            each["spec"] |= {"nodeName": f"node-{number:05}", "terminationGracePeriodSeconds": 0}

        async def turn():
            passing = [node, objects.report(machine, "pin"), *others]
            await self._create(passing, "default")
            await asyncio.sleep(0.5)
            gone = ((f"{self._path(each, 'default')}/{each['metadata']['name']}", None) for each in passing)
            await post_all(self.api, gone, method="DELETE")
            await asyncio.sleep(0.5)

        while True:
            await asyncio.shield(turn())

    async def _ready(self, process):
        """Both list the cluster while they stand by."""
        while await quiet(process.pid, below=0.05) < 1:
            process.check_running()
        await quiet(self.plane.apiserver.pid, below=0.1)
        await quiet(process.pid, below=0.05)

    async def _set_lease(self, holder):
        spec = {"holderIdentity": holder, "leaseDurationSeconds": _LEASE_SECONDS, "renewTime": timestamp()}
        lease = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": objects.NAME}}
        self.plane.api.find(path := f"{_LEASES}/{objects.NAME}") or await call(self.api, "POST", _LEASES, lease)
        self.plane.api.patch(path, {"spec": spec})

    async def _create(self, manifests, namespace):
        await post_all(self.api, ((self._path(each, namespace), each) for each in manifests))

    def _path(self, manifest, namespace):
        return self.plane.api.path(manifest["apiVersion"], manifest["kind"], namespace=namespace)
