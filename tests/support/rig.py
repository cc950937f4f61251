"""The agent's node-local half, run in the test's own process on a scratch node."""

import asyncio

from numafit.agent.controller import Controller
from numafit.agent.meter import Meter
from numafit.agent.report import build_report
from numafit.agent.state import Store
from tests.support.node import NODE, ScratchNode, pod_manifest, uid_of


class Rig:
    def __init__(self, root, monkeypatch, **options):
        self.node, self.pods, self.devices = ScratchNode(root, **options), {}, ()
        self.node.enforce_kernel_rules(monkeypatch)
        self.restart()

    def restart(self, **settings):
        self.controller = Controller(NODE, self.node.paths, Store(self.node.paths.state), **settings)
        self.meter = Meter(self.controller)
        for manifest in self.pods.values():
            self.controller.enforcer.pod_changed(manifest)

    def apply(self, name, *arguments, **options):
        self.pods[name] = pod_manifest(name, *arguments, **options)
        self.controller.enforcer.pod_changed(self.pods[name])

    def run(self, name, cpu=0, annotations=None, **options):
        self.node.start(name, cpu, **options)
        self.apply(name, cpu, annotations)

    def delete(self, name):
        self.controller.enforcer.pod_deleted(self.pods.pop(name))

    async def step(self):
        """One pass. Returns the report."""
        self.controller.state.kubelet = self.node.config
        self.view = await self.controller.step(pods_known=True)
        self.report = build_report(
            self.controller, self.view, self.devices, await self.meter.unplanned(self.view), (), "1"
        )
        return self.report

    async def connect(self, runtime, **options):
        await self.step()
        self.serving = asyncio.create_task(self.controller.plugin.run(self.node.paths.nri_socket))
        return await asyncio.to_thread(runtime.accept, **options)

    def holdings(self, name):
        """What the last report says of a pod, by container; None if it is not listed."""
        pod = next((pod for pod in self.report.pods if pod.uid == uid_of(name)), None)
        return pod and {entry.name: entry for entry in pod.containers}

    def count(self, metric, **labels):
        return self.controller.metrics.registry.get_sample_value(f"numafit_agent_{metric}", labels)
