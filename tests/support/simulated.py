"""The live cycle with no API server: tests feed it manifests and the time."""

from numafit.cycle.cache.cluster import Cluster
from numafit.cycle.cycle import Cycle
from numafit.cycle.decisions import Bind, Defer, Preempt, Repin
from numafit.formats.annotations.placement import ANNOTATION, POLICY_MET, write_containers, write_placement
from numafit.formats.config import default_config, read_config
from numafit.formats.kinds import read_object


class Live:
    def __init__(self, *manifests, config=None):
        self.cluster = Cluster(read_config(config) if config else default_config())
        self.cycle = Cycle(self.cluster, live=True)
        self.now = 0.0
        self.pods = {}  # the latest manifest of each, by name
        self.binds = {}
        self.paused = False  # deferred searches wait for `finish_search`, and repins for `write`
        self.apply(*manifests)

    def apply(self, *manifests):
        for manifest in manifests:
            if manifest["kind"] == "Pod":
                self.pods[manifest["metadata"]["name"]] = manifest
            self.cluster.apply(read_object(manifest))

    def delete(self, name):
        self.cluster.delete(read_object(self.pods.pop(name)))

    def end(self, *names):
        for name in names:
            self.apply(self.pods[name] | {"status": {"phase": "Succeeded"}})
            self.delete(name)

    def terminate(self, name):
        manifest = self.pods[name]
        self.apply(manifest | {"metadata": manifest["metadata"] | {"deletionTimestamp": "2026-01-01T00:00:00Z"}})

    def run(self, *manifests, after=1.0):
        """Apply, let time pass, and step until nothing is due. Every Binding succeeds."""
        self.apply(*manifests)
        self.now += after
        decisions = []
        while True:
            for decision in self.cycle.step(self.now):
                decisions.append(decision)
                if isinstance(decision, Bind):
                    self._bind(decision)
                elif isinstance(decision, Repin) and not self.paused:
                    self.write(decision)
                elif isinstance(decision, Defer) and not self.paused:
                    self.finish_search(decision)
            if self.cycle.next_due > self.now:
                return decisions

    def finish_search(self, deferred):
        self.cycle.accept(deferred, self.cycle.propose(deferred, self.now))

    def bound(self, *manifests, after=1.0):
        """The names of the pods that `run` binds."""
        return [each.pod.name for each in self.run(*manifests, after=after) if isinstance(each, Bind)]

    def victims(self, *manifests, after=1.0):
        """The names of the pods that `run` preempts."""
        preemptions = (each for each in self.run(*manifests, after=after) if isinstance(each, Preempt))
        return sorted(victim.name for each in preemptions for victim in each.victims)

    def nominated(self):
        return {uid.removeprefix("default/"): entry.name for uid, entry in self.cluster.ledger.nominated_to.items()}

    def message(self, name):
        return self.cluster.queue.unschedulable[f"default/{name}"].message

    def report(self, machine, *names, **status):
        """The agent's report, in which the named pods hold what was planned for them."""
        pods = {f"default/{name}": write_containers(self.binds[name].placement.containers) for name in names}
        return machine | {"status": {"agent": {"version": "1"}, "pods": pods} | status}

    def write(self, repin):
        manifest = self.pods[repin.pod.name]
        annotations = manifest["metadata"]["annotations"].copy()
        if repin.placement:
            annotations[ANNOTATION] = write_placement(repin.placement, repin.pod.uid, repin.node)
        status = manifest["status"] | {"conditions": [{"type": POLICY_MET, "message": repin.unmet}]}
        self.change(
            repin.pod.name,
            manifest | {"metadata": manifest["metadata"] | {"annotations": annotations}, "status": status},
        )

    def change(self, name, manifest):
        """Apply it as the pod's next version."""
        version = str(int(self.pods[name]["metadata"].get("resourceVersion", 0)) + 1)
        self.apply(manifest | {"metadata": manifest["metadata"] | {"resourceVersion": version}})

    def _bind(self, bind):
        manifest = self.pods[bind.pod.name]
        annotations = {ANNOTATION: write_placement(bind.placement, bind.pod.uid, bind.node)}
        metadata = manifest["metadata"] | {"annotations": manifest["metadata"]["annotations"] | annotations}
        self.binds[bind.pod.name] = bind
        self.apply(manifest | {"metadata": metadata, "spec": manifest["spec"] | {"nodeName": bind.node}})
