"""Seeded random pods for record.py, sized relative to one NUMA node."""

import random
from dataclasses import dataclass

NIC = "example.com/nic"
NEVER_STARTS = "never-starts"
WEIGHTS = {
    "integer": 28,
    "fractional": 6,
    "burstable": 6,
    "besteffort": 1,
    "multi": 15,
    "init": 12,
    "sidecar": 10,
    "bigmemory": 8,
    "hugepages": 12,
    "podlevel": 40,
}
# Pod-level resources are opt-in: a new default kind would change the pods of every existing seed.
DEFAULT_KINDS = [kind for kind in WEIGHTS if kind != "podlevel"]


@dataclass
class Workload:
    rng: random.Random
    node_cpus: int
    node_mib: int
    kinds: list[str]
    sizes: list[int] | None  # CPU counts of the pods with one large container
    mostly_even: bool
    devices: bool
    start: bool

    def pod(self, name):
        """The next pod, as (kind, manifest)."""
        kind = self.rng.choices(self.kinds, [WEIGHTS[kind] for kind in self.kinds])[0]
        spec = {"nodeName": "node0", "automountServiceAccountToken": False, "terminationGracePeriodSeconds": 1}
        spec |= self._contents(kind)
        # A runtime handler that does not exist lets a pod be admitted and keep its share, yet never start.
        spec |= {"hostNetwork": True} if self.start else {"runtimeClassName": NEVER_STARTS}
        return kind, {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}

    @property
    def _small(self):
        return [1, 1, 2, 2, 2, 3, 4, self.node_cpus // 2]

    @property
    def _large(self):
        return self.sizes or self._small + [max(1, self.node_cpus + more) for more in (-3, -2, -1, 0, 1, 2, 4)]

    def _container(self, name, cpu, share=None, **more):
        share = share or self.rng.choice([0.03, 0.03, 0.06, 0.06, 0.12, 0.25, 0.45])
        if isinstance(cpu, int) and self.mostly_even and self.rng.random() < 0.7:
            cpu += cpu % 2
        limits = {"cpu": str(cpu), "memory": f"{int(self.node_mib * share)}Mi"}
        if self.devices and self.rng.random() < 0.35:
            limits[NIC] = str(self.rng.choice([1, 1, 1, 2, 2, 3]))
        return {
            "name": name,
            "image": "localhost/busybox:1",
            "command": ["true"] if name.startswith("init") else ["sleep", "inf"],
            "resources": {"limits": limits, "requests": dict(limits)},
            **more,
        }

    def _contents(self, kind):
        choice = self.rng.choice
        apps = [self._container("app0", choice(self._large if kind == "integer" else self._small))]
        resources = apps[0]["resources"]
        match kind:
            case "fractional":
                apps = [self._container("app0", choice(["250m", "1500m", "2500m"]))]
            case "burstable":
                resources["requests"]["memory"] = "32Mi"
            case "besteffort":
                resources.clear()
            case "multi":
                more = range(1, self.rng.randint(1, 2) + 1)
                apps += [self._container(f"app{i}", choice([*self._small, "500m"])) for i in more]
            case "init" | "sidecar":
                inits = self._init_containers(with_sidecar=kind == "sidecar")
                second = self._container("app1", choice(self._small))
                return {"containers": [*apps, second] if self.rng.random() < 0.3 else apps, "initContainers": inits}
            case "bigmemory":
                apps = [self._container("app0", choice(self._large), choice([0.7, 1.0, 1.1, 1.3]))]
            case "hugepages":
                amount = f"{choice([32, 64, 128, 192, 256, 320])}Mi"
                resources["limits"]["hugepages-2Mi"] = resources["requests"]["hugepages-2Mi"] = amount
            case "podlevel":
                return self._with_pod_level_resources(apps[0])
        return {"containers": apps}

    def _init_containers(self, with_sidecar):
        sizes = [*self._small, max(1, self.node_cpus - 2), "500m"]
        count = self.rng.randint(1, 2) - with_sidecar
        inits = [self._container(f"init{i}", self.rng.choice(sizes)) for i in range(count)]
        if with_sidecar:
            position = self.rng.randint(0, len(inits))
            inits.insert(position, self._container("side", self.rng.choice([1, 2, "200m"]), restartPolicy="Always"))
        return inits

    def _with_pod_level_resources(self, app):
        """A budget that covers `app`, which alone would get exclusive CPUs, and sometimes a container with none."""
        own = app["resources"]["limits"]
        budget = {"cpu": str(int(own["cpu"]) + self.rng.choice([0, 0, 1, self.node_cpus])), "memory": own["memory"]}
        named = self.rng.choice([["cpu", "memory"], ["cpu", "memory"], ["cpu"], ["memory"]])
        budget = {resource: budget[resource] for resource in named}
        sides = self.rng.choice([["limits", "requests"], ["limits", "requests"], ["limits"], ["requests"]])
        bare = {"name": "app1", "image": app["image"], "command": app["command"]}
        apps = [app, bare] if self.rng.random() < 0.4 else [app]
        return {"containers": apps, "resources": dict.fromkeys(sides, budget)}
