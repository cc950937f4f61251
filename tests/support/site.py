"""numafit on the emulated guest, and what the guest's kernel says about each container."""

import json
import re
from contextlib import suppress
from typing import NamedTuple

import yaml

from numafit.model.cpuset import format_list, ids_of, parse_list
from tests.support.api import ApiFailure
from tests.support.chart import CHART, NAMESPACE
from tests.support.controlplane import CRDS, wait_for
from tests.support.guest import GUEST_ADDRESS
from tests.support.image import REPOSITORY
from tests.support.live import Live, Probes, condition, manifest, placement_of, pod
from tests.support.paths import MANIFESTS
from tools.testbed.workload import NIC

NODE = "node0"
AGENT, SCHEDULER = (f"app.kubernetes.io/component={name}" for name in ("agent", "scheduler"))
PIN_KUBELET = {"reservedSystemCPUs": "0-1"}
MACHINES = {
    "v2-nri": {},
    "containerd-2": {},  # the same guest, once its containerd has been replaced
    "memoryless-no-nri": {"memoryless": 1, "nri": "off", "driver": "cgroupfs"},
    "v1": {"cgroup": "v1", "nri": "off"},
}
ALL_CPUS = "0-15"
PATIENCE = 1200  # seconds; emulation is slow, and far slower on a busy machine
REPORT = manifest("numafit.io/v1alpha1", "NodeTopology", NODE)
_FILES = {
    "cpuset.cpus.effective": "cpus",
    "cpuset.effective_cpus": "cpus",
    "cpuset.mems.effective": "mems",
    "cpuset.effective_mems": "mems",
    "cpu.max": "quota",
    "cpu.cfs_quota_us": "quota",
}


class Limits(NamedTuple):
    """What is in force in one cgroup."""

    cpus: str
    mems: str
    quota: str  # microseconds a period, or "max"


class Status(NamedTuple):
    """The cpuset lines of /proc/1/status."""

    cpus: str
    mems: str

    @classmethod
    def parse(cls, text):
        return cls(*re.findall(r"_allowed_list:\s+(\S+)", text))

    def __str__(self):
        return f"Cpus_allowed_list: {self.cpus}  Mems_allowed_list: {self.mems}"


def ack_nginx(**pod_spec):
    """The example, with as much memory as a cell of the guest can give."""
    deployment = yaml.safe_load((MANIFESTS / "ack-nginx.yaml").read_text())
    spec = deployment["spec"]["template"]["spec"]
    for amounts in spec["containers"][0]["resources"].values():
        amounts["memory"] = "512Mi"
    spec |= pod_spec
    return deployment


def neighbour():
    return sleeper("neighbour", "500m", scheduler="default-scheduler")


def sleeper(name, cpus=1, *, annotations=None, scheduler="numafit", more=None):
    """A pod that prints the CPUs that it was born with, and sleeps."""
    made = pod(name, cpus, annotations=annotations or {}, schedulerName=scheduler)
    made["spec"] |= {"hostNetwork": True, "automountServiceAccountToken": False, "terminationGracePeriodSeconds": 1}
    [container] = made["spec"]["containers"]
    script = "grep _allowed_list /proc/1/status; echo $DEVICE_IDS; trap exit TERM; sleep inf & wait"
    container |= {"image": "localhost/busybox:1", "command": ["sh", "-c", script]}
    container["resources"] = {"limits": container["resources"]["limits"] | (more or {})}
    return made


def pool_without(*cpu_lists):
    return format_list(parse_list(ALL_CPUS) & ~parse_list(",".join(cpu_lists)))


def cpus_of(stored):
    """Those of the pod's one container, by its placement."""
    [container] = placement_of(stored)["containers"].values()
    return container["cpus"]


def container_id(stored):
    return stored["status"]["containerStatuses"][0]["containerID"].rpartition("/")[2]


def evidence(heading, *lines):
    print(f"\n## {heading}", *lines, sep="\n", flush=True)


class Site(Live):
    def __init__(self, guest, machine):
        super().__init__(guest)
        self.guest, self.machine = guest, machine
        self.has_nri = MACHINES[machine].get("nri") != "off"
        self.agent = Probes(f"{GUEST_ADDRESS}:9721")

    def clear(self):
        """Remove whatever an earlier test left. It is done before a test, so that a failed one can be looked into."""
        guest = self.guest
        guest.remove_service("device-plugin")
        guest.helm("uninstall", "numafit", "--namespace", NAMESPACE, "--ignore-not-found", "--no-hooks")
        guest.kubectl("apply", "--server-side", "--force-conflicts", "-f", CRDS)
        guest.kubectl("delete", "deployments,replicasets,daemonsets", "--all", "--all-namespaces")
        self.remove(*self.api.list("v1", "Pod"))
        guest.kubectl("delete", "leases", "--selector=numafit.io/agent", "--all-namespaces")
        guest.exec("rm", "-rf", "/var/lib/numafit")
        guest.kubectl("delete", "nodetopologies", "--all")
        self.api.patch(manifest("v1", "Node", NODE), {"metadata": {"annotations": {"numafit.io/released": None}}})
        if yaml.safe_load(guest.kubelet_file.read_text()) != PIN_KUBELET:
            guest.reset_kubelet(PIN_KUBELET)

    def ensure(self, wanted):
        if not self.api.find(wanted):
            self.api.create(wanted)

    def wait_for(self, check, what="the condition", timeout=PATIENCE):
        return super().wait_for(check, what, timeout)

    def pods(self, **params):
        """numafit's own are listed only when they are asked for by label."""
        found = super().pods(**params)
        return [each for each in found if "labelSelector" in params or each["metadata"]["namespace"] != NAMESPACE]

    def install(self, chart=CHART, image=None, **values):
        values |= {"image": {"repository": REPOSITORY, "tag": (image or self.guest.image).tag}}
        where = "--namespace", NAMESPACE, "--create-namespace"
        self.guest.helm("install", "numafit", chart, *where, "--skip-crds", "--set-json", json.dumps(values))

    def start_both(self, **agent):
        """Install the chart with these values of `agent`. The scheduler has its account, but runs on the host."""
        # Without requests, the agent leaves the whole node to the test's pods.
        self.install(scheduler={"replicas": 0}, agent={"hostNetwork": True, "resources": None} | agent)
        scheduler = self.start_scheduler()
        wait_for(self.agent.ready, lambda: f"the agent:\n{self.agent_log()}", PATIENCE)
        return scheduler

    def start_scheduler(self):
        scheduler = self.start(kubeconfig=self.guest.kubeconfig_of(NAMESPACE, "numafit-scheduler"), wait=False)
        self.wait_for(scheduler.ready, "the scheduler to be ready")
        return scheduler

    def agent_log(self):
        return self.api.get(f"{self.api.path_of(self.running_with(AGENT))}/log")

    def registered(self, since=0):
        """Wait until the agent has registered with the runtime more than `since` times, and return how often."""

        def count():
            return (times := self.agent_log().count("registered with the runtime")) > since and times

        return self.wait_for(count, "the agent to register with the runtime")

    def offer_devices(self, *cells):
        """Wait until both the Node and the agent's report have them."""
        self.guest.start_device_plugin(*cells)

        def offered():
            allocatable = self.api.get(manifest("v1", "Node", NODE))["status"]["allocatable"].get(NIC, "0")
            return int(allocatable) == len(self.report()["spec"].get("devices", ())) == 2 * len(cells)

        self.wait_for(offered, "the devices")

    def report(self):
        return self.api.find(REPORT)

    def enforcement(self):
        return ((self.report() or {}).get("status", {}).get("agent") or {}).get("enforcement")

    def cell_of(self, cpus):
        """The one cell that has all of these CPUs, by the kernel's own word, or None."""
        listing = self.guest.exec("sh", "-c", "grep -H . /sys/devices/system/node/node*/cpulist")
        cells = re.findall(r"node(\d+)/cpulist:(.+)", listing)
        return next((int(cell) for cell, has in cells if not parse_list(cpus) & ~parse_list(has)), None)

    def cells_with_memory(self):
        return list(ids_of(parse_list(self.guest.exec("cat", "/sys/devices/system/node/has_memory").strip())))

    def running(self, target):
        """Wait until the container of a pod, given by name or manifest, runs. Returns the pod."""

        def check():
            stored = self.pod(target) if isinstance(target, str) else self.api.get(target)
            assert stored["status"]["phase"] != "Failed", stored["status"]
            states = stored["status"].get("containerStatuses", ())
            return states and all("running" in each["state"] for each in states) and stored

        return self.wait_for(check, f"{target if isinstance(target, str) else target['metadata']['name']} to run")

    def running_with(self, labels):
        """Wait until the one pod that has these labels, and is not being deleted, runs."""

        def found():
            return [each for each in self.pods(labelSelector=labels) if "deletionTimestamp" not in each["metadata"]]

        [stored] = self.wait_for(found, f"a pod with {labels}")
        return self.running(stored)

    def ready_with(self, labels):
        self.wait_for(
            lambda: condition(self.running_with(labels), "Ready")["status"] == "True", f"{labels} to be ready"
        )

    def kubelet_answers(self):
        with suppress(ApiFailure):
            return self.api.get(f"/api/v1/nodes/{NODE}/proxy/healthz")

    def restarted(self, stored):
        """Wait until another container runs in the place of this pod's. Returns the pod."""
        name = stored["metadata"]["name"]
        return self.wait_for(lambda: container_id(now := self.running(stored)) != container_id(stored) and now, name)

    def signal(self, stored, name):
        self.guest.exec("ctr", "--namespace", "k8s.io", "tasks", "kill", "--signal", name, container_id(stored))

    def cgroup_of(self, stored, controller):
        """The folder of the pod's container."""
        [path] = [path for path in self.cgroups() if container_id(stored) in path]
        return f"/sys/fs/cgroup/{path}" if self.guest.cgroup == "v2" else f"/sys/fs/cgroup/{controller}/{path}"

    def restart_container(self, stored):
        self.guest.exec("ctr", "--namespace", "k8s.io", "tasks", "kill", container_id(stored))
        return self.restarted(stored)

    def run(self, *manifests):
        self.create(*manifests)
        return [self.running(each["metadata"]["name"]) for each in manifests]

    def remove(self, *pods):
        """Delete them as a user would, and wait until the kubelet has let them go."""
        for stored in pods:
            if self.api.find(stored):
                self.api.delete(stored, grace=1)
        self.wait_for(lambda: not any(map(self.api.find, pods)), "the pods to go")

    def born_with(self, stored):
        """What a sleeper's first command saw."""
        return Status.parse(self._output(stored))

    def devices_of(self, stored):
        return self._output(stored).splitlines()[2]

    def _output(self, stored):
        path = f"{self.api.path_of(stored)}/log"
        return self.wait_for(lambda: (text := self.api.get(path)).count("\n") >= 3 and text, path)

    def status_of(self, stored):
        """Read inside the container."""
        return Status.parse(self.guest.kubectl("exec", stored["metadata"]["name"], "--", "cat", "/proc/1/status"))

    def cgroups(self):
        """Limits by path, for every cgroup of a pod or a container."""
        trees = "/sys/fs/cgroup/kubepods*" if self.guest.cgroup == "v2" else "/sys/fs/cgroup/{cpuset,cpu}/kubepods*"
        names = " ".join(f"--include={name}" for name in _FILES)
        found = {}
        # grep fails if a cgroup goes away under it.
        for line in self.guest.exec("bash", "-c", f"grep -rs . {names} {trees} || true").splitlines():
            path, file, value = re.fullmatch(r".*?/(kubepods.*)/([^/]+):(\S+).*", line).groups()
            found.setdefault(path, {})[_FILES[file]] = "max" if value == "-1" else value
        return {path: Limits(**values) for path, values in found.items() if len(values) == len(Limits._fields)}

    def write_cpus(self, stored, cpus):
        """Change the container's cpuset behind the agent's back."""
        self.guest.exec("tee", f"{self.cgroup_of(stored, 'cpuset')}/cpuset.cpus", stdin=cpus)

    def limits(self, stored):
        """Those of the pod's container, and of the pod itself."""
        cgroups = self.cgroups()
        [path] = [path for path in cgroups if container_id(stored) in path]
        return cgroups[path], cgroups[path.rpartition("/")[0]]

    def settles(self, stored, **wanted):
        """Wait until the pod's container has these limits."""
        seen = []

        def check():
            seen[:] = self.limits(stored)
            return seen[0] == seen[0]._replace(**wanted) and seen[0]

        return wait_for(check, lambda: f"{stored['metadata']['name']} to have {wanted}; it has {seen[0]}", PATIENCE / 2)
