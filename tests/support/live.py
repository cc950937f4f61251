"""Manifests and a driver for tests of the live scheduler."""

import json
import urllib.error
import urllib.request
from datetime import UTC, datetime

from prometheus_client.parser import text_string_to_metric_families

from numafit.model.cpuset import format_list, parse_list
from tests.support.controlplane import free_port, wait_for

PLACEMENT = "numafit.io/placement"
STRICT = {"numafit.io/policy": "single-numa-node"}
STATIC = {"cpuManagerPolicy": "static", "topologyManagerPolicy": "single-numa-node"}


def manifest(api_version, kind, name, *, meta=None, **fields):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, **(meta or {})}, **fields}


def node(name, *, cell_cpus=8):
    total = {"cpu": str(2 * cell_cpus - 2), "memory": "128Gi", "pods": "250"}
    labels = {"kubernetes.io/hostname": name}
    return manifest("v1", "Node", name, meta={"labels": labels}, status={"capacity": total, "allocatable": total})


def topology(name, *, cell_cpus=8, kubelet=None, status=None):
    """Two cells, whose first CPUs are reserved."""
    cells = [{"id": n, "cpus": f"{n * cell_cpus}-{(n + 1) * cell_cpus - 1}", "memory": "64Gi"} for n in (0, 1)]
    spec = {"cells": cells, "kubelet": {"reservedSystemCPUs": f"0,{cell_cpus}", **(kubelet or {})}}
    return manifest("numafit.io/v1alpha1", "NodeTopology", name, spec=spec, status=status or {})


def heartbeat(node_name, seconds=40):
    now = datetime.now(UTC).isoformat(timespec="microseconds")
    spec = {"holderIdentity": node_name, "leaseDurationSeconds": seconds, "renewTime": now}
    meta = {"labels": {"numafit.io/agent": "true"}}
    return manifest("coordination.k8s.io/v1", "Lease", f"agent-{node_name}", meta=meta, spec=spec)


def pod(name, cpus=1, *, annotations=STRICT, labels=None, **spec):
    size = {"cpu": str(cpus), "memory": "64Mi"}
    container = {"name": "app", "image": "app", "resources": {"requests": size, "limits": size}}
    meta = {"annotations": annotations, "labels": labels or {}}
    return manifest("v1", "Pod", name, meta=meta, spec={"schedulerName": "numafit", "containers": [container], **spec})


def placement_of(stored):
    return json.loads(stored["metadata"].get("annotations", {}).get(PLACEMENT, "{}"))


def exclusive_cpus(stored):
    containers = placement_of(stored).get("containers", {}).values()
    return sum(parse_list(container["cpus"]) for container in containers if container["exclusive"])


def reported(*pods):
    """The part of a report that says that these pods run where they were placed."""
    return {
        stored["metadata"]["uid"]: {
            "namespace": "default",
            "name": stored["metadata"]["name"],
            "containers": placement_of(stored)["containers"],
            "revision": placement_of(stored).get("revision", 0),
        }
        for stored in pods
    }


def resize(api, stored, cpus, memory=None):
    size = {"cpu": str(cpus)} | ({"memory": memory} if memory else {})
    container = {"name": stored["spec"]["containers"][0]["name"], "resources": {"requests": size, "limits": size}}
    body = {"spec": {"containers": [container]}}
    return api.request("PATCH", f"{api.path_of(stored)}/resize", body, "application/strategic-merge-patch+json")


def condition(stored, type_="PodScheduled"):
    return next((each for each in stored["status"].get("conditions", ()) if each["type"] == type_), {})


def given_twice(pods):
    """Each pod whose exclusive CPUs an earlier pod of its node has too."""
    taken, clashes = {}, []
    for stored in pods:
        name, cpus = stored["spec"].get("nodeName"), exclusive_cpus(stored)
        if shared := taken.get(name, 0) & cpus:
            clashes.append((stored["metadata"]["name"], name, format_list(shared)))
        taken[name] = taken.get(name, 0) | cpus
    return clashes


class Probes:
    """The probes and metrics of a program that listens on `address`."""

    def __init__(self, address):
        self.address = address

    def fetch(self, path):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://{self.address}{path}", timeout=30) as response:
            return response.read().decode()

    def ready(self):
        try:
            return self.fetch("/readyz")
        except urllib.error.URLError:
            return False

    def metric(self, name, **labels):
        """The sum of the samples that have these labels."""
        samples = (each for family in text_string_to_metric_families(self.fetch("/metrics")) for each in family.samples)
        return sum(each.value for each in samples if each.name == name and labels.items() <= each.labels.items())


class Replica(Probes):
    """One `numafit scheduler` process."""

    def __init__(self, plane, *flags, kubeconfig=None):
        self.port = free_port()
        super().__init__(f"127.0.0.1:{self.port}")
        self.process = plane.start_numafit("scheduler", f"--listen={self.address}", *flags, kubeconfig=kubeconfig)

    def fetch(self, path):
        self.process.check_running()
        return super().fetch(path)

    def leads(self):
        return self.metric("numafit_leader") == 1

    def errors(self):
        lines = (line for line in self.process.log.splitlines() if '"level":"error"' in line or line[:1] != "{")
        # That is how uvloop speaks of a request that was cancelled in its TLS handshake.
        return [line for line in lines if not ("Fatal error on SSL protocol" in line and "handler is closed" in line)]


class Live:
    """A cluster for one test, whose schedulers use `kubeconfig`. `close` ends them and deletes what it made."""

    def __init__(self, plane, kubeconfig=None):
        self.plane, self._kubeconfig = plane, kubeconfig
        self.replicas, self._kinds = [], {("v1", "Pod"), ("events.k8s.io/v1", "Event")}

    @property
    def api(self):
        return self.plane.api

    def close(self):
        for replica in self.replicas:
            replica.process.stop()
        for api_version, kind in self._kinds:
            self.api.delete_all(api_version, kind)

    def start(self, *flags, elect=False, kubeconfig=None, wait=True):
        election = ("--namespace=default",) if elect else ("--no-leader-elect",)
        self._kinds.add(("coordination.k8s.io/v1", "Lease"))
        return self.launch(*election, *flags, kubeconfig=kubeconfig, wait=wait)

    def launch(self, *flags, kubeconfig=None, wait=True):
        self.replicas.append(replica := Replica(self.plane, *flags, kubeconfig=kubeconfig or self._kubeconfig))
        if wait:
            self.wait_for(replica.ready, "the scheduler to be ready")
        return replica

    def create(self, *manifests):
        self._kinds.update((each["apiVersion"], each["kind"]) for each in manifests)
        return self.api.create_all(manifests) if len(manifests) > 20 else [self.api.create(m) for m in manifests]

    def add_machine(self, name="m", *, cell_cpus=8, **details):
        self.create(node(name, cell_cpus=cell_cpus), topology(name, cell_cpus=cell_cpus, **details))

    def pod(self, name):
        return self.api.find(pod(name))

    def pods(self, **params):
        return self.api.list("v1", "Pod", **params)

    def pending(self):
        return self.pods(fieldSelector="spec.nodeName=")

    def wait_for(self, check, what="the condition", timeout=60):
        def story():
            logs = "\n".join(replica.process.log[-2500:] for replica in self.replicas[-2:])
            waiting = [(each["metadata"]["name"], condition(each).get("message")) for each in self.pending()[:5]]
            return f"{what}\nwaiting: {waiting}\n{logs}"

        return wait_for(check, story, timeout)

    def bound(self, name):
        return self.wait_for(lambda: (now := self.pod(name))["spec"].get("nodeName") and now, f"{name} to be bound")

    def refused(self, name, text=""):
        """Wait until the pod's condition says `text`, and return the pod."""

        def check():
            stored = self.pod(name)
            assert "nodeName" not in stored["spec"], f"{name} was bound: {placement_of(stored)}"
            return text in condition(stored).get("message", "") and condition(stored) and stored

        return self.wait_for(check, f"{name} to be refused with {text!r}")

    def event(self, name, reason):
        selector = f"regarding.name={name},reason={reason}"
        found = self.wait_for(lambda: self.api.list("events.k8s.io/v1", "Event", fieldSelector=selector), selector)
        return found[-1]
