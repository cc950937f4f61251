"""The running agent: its tasks, and what each waits for."""

import asyncio
import gc
import logging
import signal
import time
from contextlib import suppress
from importlib.metadata import version

from msgspec import structs

from numafit.agent.audit.server import serve_audit
from numafit.agent.controller import Controller
from numafit.agent.gpus import Gpus
from numafit.agent.kubelet import KubeletSource
from numafit.agent.markers import NODE_ANNOTATION
from numafit.agent.meter import Meter
from numafit.agent.options import Options
from numafit.agent.publisher import Publisher
from numafit.agent.report import build_report
from numafit.agent.state import Store
from numafit.agent.survey import View
from numafit.formats.reports.nodetopology import write_published
from numafit.formats.reports.nrt import write_nrt
from numafit.kube.client import Client, Object, connect
from numafit.kube.leases import HEARTBEAT_SECONDS, renew_heartbeat
from numafit.kube.resources import NODE_TOPOLOGIES, NODES, NRTS, PODS
from numafit.kube.watch import Watch
from numafit.model.errors import NumafitError
from numafit.model.report import NodeReport
from numafit.service.probes import serve_probes

log = logging.getLogger(__name__)

DEFAULT_PORT = 9721
_LEAST_PAUSE = 0.05  # between two passes, so that a burst of events shares one


async def run_agent(options: Options) -> None:
    """Run until SIGTERM or SIGINT. Pins stay in force afterwards."""
    store = Store(options.paths.state)
    with store.lock():
        controller = Controller(options.node, options.paths, store, strict_reservation=options.strict_reservation)
        async with connect(options.kubeconfig, options.context) as client:
            gc.freeze()  # a full collection over the imported modules would hold up an NRI reply
            running = asyncio.create_task(Agent(options, controller, client).run())
            for number in (signal.SIGTERM, signal.SIGINT):
                asyncio.get_running_loop().add_signal_handler(number, running.cancel)
            with suppress(asyncio.CancelledError):
                await running
        controller.enforcer.save()


class Agent:
    def __init__(self, options: Options, controller: Controller, client: Client) -> None:
        self._options, self._controller, self._client = options, controller, client
        self._version = version("numafit")
        node, enforcer = options.node, controller.enforcer
        self._pods = Watch(
            client, PODS, enforcer.pod_changed, enforcer.pod_deleted, params={"fieldSelector": f"spec.nodeName={node}"}
        )
        self._nodes = Watch(
            client, NODES, self._node_changed, self._node_deleted, params={"fieldSelector": f"metadata.name={node}"}
        )
        self._kubelet = KubeletSource(options.paths, options.kubelet, client.credentials)
        self._topology = Publisher(client, NODE_TOPOLOGIES, node)
        self._nrt = Publisher(client, NRTS, node) if options.publish_nrt else None
        self._meter = Meter(controller)
        self._gpus = Gpus(options.paths.procfs, options.nvidia_topo)
        self._node: Object | None = None
        self._node_known = asyncio.Event()
        self._view: View | None = None
        self._viewed = asyncio.Event()
        self._problems = {"heartbeat": "the heartbeat is not renewed yet"}
        self._reported_at: float | None = None  # when the published report was last known to be true

    async def run(self) -> None:
        registry = self._controller.metrics.registry
        async with (
            serve_probes(self._options.listen, DEFAULT_PORT, registry, self._unready, self._sample),
            serve_audit(self._options.audit_port, self._controller, lambda: self._view),
            asyncio.TaskGroup() as tasks,
        ):
            for watch in (self._pods, self._nodes, self._topology.watch, *([self._nrt.watch] if self._nrt else [])):
                tasks.create_task(watch.run())
            for loop in (self._follow_kubelet, self._enforce, self._answer_runtime, self._report, self._heartbeat):
                tasks.create_task(loop())
            await self._pods.synced.wait()
            self._controller.enforcer.changed.set()

    async def _follow_kubelet(self) -> None:
        access = self._options.kubelet
        if not (access.config or access.url):
            await self._node_known.wait()
        while True:
            if await self._kubelet.refresh(self._node):
                if self._kubelet.config is not None:
                    self._controller.state.kubelet = self._kubelet.config
                self._controller.enforcer.changed.set()
            await asyncio.sleep(self._options.interval)

    async def _enforce(self) -> None:
        controller = self._controller
        while True:
            pods_known = self._pods.synced.is_set()
            if controller.state.kubelet is None:
                controller.enforcer.changed.clear()
            else:
                try:
                    view = await controller.step(pods_known)
                except NumafitError as error:
                    self._note("node", error)
                else:
                    self._note("node", None)
                    if pods_known and self._kubelet.asked:
                        self._view = view
                        self._viewed.set()
            await asyncio.sleep(_LEAST_PAUSE)
            with suppress(TimeoutError):
                async with asyncio.timeout(self._options.interval):
                    await controller.outdated(self._view)

    async def _answer_runtime(self) -> None:
        await self._controller.configured.wait()
        await self._controller.plugin.run(self._options.paths.nri_socket)

    async def _report(self) -> None:
        while True:
            await self._viewed.wait()
            self._viewed.clear()
            if not (self._view and self._node):
                continue
            view, node_uid = self._view, self._node["metadata"]["uid"]
            report = await self._build(view, self._node)
            document = write_published(report, view.hardware.config)
            if await self._publish("report", self._topology, document, node_uid):
                self._reported_at = time.monotonic()
            if self._nrt:
                await self._publish("nrt", self._nrt, write_nrt(report), node_uid)

    async def _build(self, view: View, node: Object) -> NodeReport:
        controller, kubelet = self._controller, self._kubelet
        unplanned = await self._meter.unplanned(view)
        problems = kubelet.config_problem, kubelet.devices_problem, self._problems.get("nrt", ""), self._old_crd()
        report = build_report(controller, view, kubelet.devices, unplanned, problems, self._version)
        metrics = controller.metrics
        metrics.pinned.set(len(controller.enforcer.allotment.settings) if controller.enforcer.enforcing else 0)
        metrics.conflicts.set(len(report.conflicts))
        metrics.halted.set(bool(report.agent and report.agent.halted))
        kubelet_version = node.get("status", {}).get("nodeInfo", {}).get("kubeletVersion", "")
        topology, warning = await asyncio.to_thread(self._gpus.describe, report.topology)
        agent = report.agent
        if agent and warning:
            agent = structs.replace(agent, warnings=(*agent.warnings, warning))
        spare = await self._meter.idle.spare(view)
        return structs.replace(report, topology=topology, agent=agent, kubelet_version=kubelet_version, spare_cpu=spare)

    def _old_crd(self) -> str:
        if not (dropped := self._topology.dropped):
            return ""
        return f"the NodeTopology CRD is older than the agent, and drops {', '.join(dropped)}; apply the chart's crds/"

    async def _publish(self, topic: str, publisher: Publisher, document: Object, node_uid: str) -> bool:
        try:
            self._controller.metrics.reports.inc(await publisher.publish(document, node_uid))
        except NumafitError as error:
            self._note(topic, f"cannot publish the {document['kind']}: {error}")
            return False
        self._note(topic, None)
        return True

    async def _heartbeat(self) -> None:
        """It vouches for the report, so it stops while the report cannot be kept true."""
        last_uid, due = "", 0.0
        while True:
            uid = self._vouches_for()
            if uid and (uid != last_uid or time.monotonic() >= due):
                pause = HEARTBEAT_SECONDS / (4 if await self._renew(uid) else 20)
                last_uid, due = uid, time.monotonic() + pause
            await asyncio.sleep(min(self._options.interval, due - time.monotonic()) if uid else 0.2)

    async def _renew(self, node_uid: str) -> bool:
        namespace = self._options.namespace
        try:
            await renew_heartbeat(self._client, namespace, self._options.node, node_uid)
        except (NumafitError, TimeoutError) as error:
            cause = f"cannot renew the heartbeat Lease in {namespace}: {str(error) or 'timed out'}"
            self._note("heartbeat", f"{cause}; the node takes no pinned pod without it, so check --namespace")
            return False
        self._note("heartbeat", None)
        return True

    def _vouches_for(self) -> str:
        """The Node's UID, while its report is fresh."""
        patience = HEARTBEAT_SECONDS + self._options.interval
        fresh = self._reported_at is not None and time.monotonic() - self._reported_at < patience
        return self._node["metadata"]["uid"] if self._node and fresh else ""

    def _node_changed(self, node: Object) -> None:
        self._node = node
        self._node_known.set()
        self._controller.state.node_released = NODE_ANNOTATION in (node["metadata"].get("annotations") or {})
        self._controller.enforcer.changed.set()

    def _node_deleted(self, _: Object) -> None:
        self._node = None

    def _note(self, topic: str, problem: object) -> None:
        if problem is None:
            self._problems.pop(topic, None)
        elif self._problems.get(topic) != str(problem):
            self._problems[topic] = str(problem)
            log.warning("cannot keep the report true", extra={"error": str(problem)})

    def _unready(self) -> str:
        if not (self._pods.synced.is_set() and self._nodes.synced.is_set()):
            return "waiting for the API server's pods and nodes"
        if self._node is None:
            return f"there is no Node named {self._options.node}; check --node-name"
        if self._controller.state.kubelet is None:
            return self._kubelet.config_problem
        waiting = self._problems.get("heartbeat", "") if self._vouches_for() else "the report is not published yet"
        return self._problems.get("node") or self._problems.get("report") or waiting

    async def _sample(self) -> None:
        metrics = self._controller.metrics
        metrics.connected.set(self._controller.plugin.connected)
        metrics.pods = await self._meter.samples(self._view) if self._view else ()
