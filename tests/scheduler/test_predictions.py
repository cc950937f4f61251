"""What `plan` predicts on a snapshot, against what the real controllers, API server and scheduler then do.

NUMAFIT_PREDICTIONS sets the number of cases. They run side by side, each on nodes of its own.
"""

import json
import os
import random
import time
from contextlib import suppress

import pytest

from tests.support.api import ApiFailure
from tests.support.commands import invoke
from tests.support.live import STRICT, condition, manifest, node, pod, topology
from tests.support.manifests import planner_with
from tests.support.workloads import rolling

CASES = int(os.environ.get("NUMAFIT_PREDICTIONS", "6"))
FIRST_SEED = int(os.environ.get("NUMAFIT_SEED", "0"))
KINDS = ("Deployment", "StatefulSet", "DaemonSet")
STILL_FOR = 3  # seconds without a change, after which whatever has not finished sticks


class Case:
    """Two to four nodes with two cells of 7 CPUs, a workload, and a rollout or a drain."""

    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.name, self.kind, self.drains = f"case{seed}", KINDS[seed % 3], seed // 3 % 2 == 1
        self.nodes = [f"{self.name}-node{index}" for index in range(rng.randint(2, 4))]
        self.annotations = rng.choice((STRICT, {}))
        cpus = rng.randint(3, 7)
        most = len(self.nodes) * (2 * (7 // cpus) if self.annotations else 14 // cpus)
        replicas = rng.randint(max(1, most - 4), most)
        self.workloads = [self.workload(self.kind, self.name, cpus, replicas)]
        if self.kind == "DaemonSet":  # with something to take the room, and to be drained
            self.beside = self.workload(
                "Deployment", f"{self.name}-other", 14 - cpus - rng.randint(0, 3), rng.randint(1, len(self.nodes)), {}
            )
        else:
            self.beside = None
        self.changed = self.workload(
            self.kind, self.name, max(1, cpus + rng.randint(-2, 2)), max(1, replicas + rng.choice((0, 0, -1, 1)))
        )
        self.changed["spec"]["template"]["spec"]["containers"][0]["image"] = "app:2"
        self.changed["spec"] |= self.strategy()
        if self.kind == "StatefulSet":
            policy = {"podManagementPolicy": rng.choice(("OrderedReady", "Parallel"))}
            self.workloads[0]["spec"] |= policy
            self.changed["spec"] |= policy
        covered = self.beside or self.workloads[0]
        limit = rng.choice(
            (
                {"maxUnavailable": 1},
                {"maxUnavailable": "30%"},
                {"minAvailable": "60%"},
                {"minAvailable": max(1, covered["spec"]["replicas"] - 2)},
            )
        )
        self.budget = manifest(
            "policy/v1", "PodDisruptionBudget", self.name, spec={"selector": covered["spec"]["selector"], **limit}
        )
        self.drained = rng.choice(self.nodes)

    def workload(self, kind, name, cpus, replicas, annotations=None):
        wishes = self.annotations if annotations is None else annotations
        made = pod(
            "", cpus, annotations=wishes, labels={"app": name, "case": self.name}, nodeSelector={"case": self.name}
        )
        template = {"metadata": {key: made["metadata"][key] for key in ("labels", "annotations")}, "spec": made["spec"]}
        spec = {"selector": {"matchLabels": {"app": name}}, "template": template}
        return manifest("apps/v1", kind, name, spec=spec | ({} if kind == "DaemonSet" else {"replicas": replicas}))

    def strategy(self):
        if self.kind == "StatefulSet":
            return {"updateStrategy": rolling(partition=self.rng.choice((0, 0, 1)))}
        limits = [(1, 0), (0, 1), (0, "50%"), ("50%", 0)] + [("25%", "25%"), (1, 1)] * (self.kind == "Deployment")
        surge, unavailable = self.rng.choice(limits)
        chosen = rolling(maxSurge=surge, maxUnavailable=unavailable)
        if self.kind == "DaemonSet":
            return {"updateStrategy": chosen}
        return {"strategy": {"type": "Recreate", "rollingUpdate": None} if self.rng.random() < 0.15 else chosen}

    def machines(self):
        for name in self.nodes:
            made = node(name)
            made["metadata"]["labels"]["case"] = self.name
            yield from (made, topology(name))

    def predicted(self, snapshot):
        """Whether it finishes."""
        if self.drains:
            (drain,) = planner_with(*snapshot).schedule(drain=[self.drained]).changes.nodes
            return drain.finishes
        (rollout,) = planner_with(*snapshot, self.changed).schedule().changes.rollouts
        return rollout.finishes

    def to_evict(self, pods):
        here = (each for each in pods if self.drains and each["spec"].get("nodeName") == self.drained)
        return [each for each in here if each["metadata"]["ownerReferences"][0]["kind"] != "DaemonSet"]

    def has_finished(self, live):
        """As `kubectl drain` and `kubectl rollout status` judge."""
        if self.drains:
            return not self.to_evict(live.pods())
        found = live.api.get(self.changed)
        spec, status = found["spec"], found["status"]
        assert status["observedGeneration"] == found["metadata"]["generation"]
        if self.kind == "DaemonSet":
            done = min(status.get("updatedNumberScheduled", 0), status.get("numberAvailable", 0))
            return done == status["desiredNumberScheduled"]
        kept = spec.get("updateStrategy", {}).get("rollingUpdate", {}).get("partition", 0)
        whole = status["replicas"] == status.get("readyReplicas") == spec["replicas"]
        return whole and status.get("updatedReplicas", 0) >= spec["replicas"] - kept


def play_kubelets(live, draining=()):
    """Start and end pods, and ask for evictions, until nothing changes."""
    seen, since, began = None, time.monotonic(), time.monotonic()
    while time.monotonic() - since < STILL_FOR:
        assert time.monotonic() - began < 600
        pods = live.pods()
        for each in pods:
            with suppress(ApiFailure):
                if "deletionTimestamp" in each["metadata"]:
                    options = {"gracePeriodSeconds": 0, "preconditions": {"uid": each["metadata"]["uid"]}}
                    live.api.request("DELETE", live.api.path_of(each), options)
                elif each["spec"].get("nodeName") and each["status"]["phase"] == "Pending":
                    ready = [
                        condition(each),
                        {"type": "Ready", "status": "True", "lastTransitionTime": "2026-01-01T00:00:00Z"},
                    ]
                    status = {"phase": "Running", "conditions": ready}
                    live.api.patch(each, {"metadata": {"uid": each["metadata"]["uid"]}, "status": status}, "status")
        for each in (each for case in draining for each in case.to_evict(pods)):
            with suppress(ApiFailure):
                options = {"preconditions": {"uid": each["metadata"]["uid"]}}
                eviction = manifest("policy/v1", "Eviction", each["metadata"]["name"], deleteOptions=options)
                live.api.request("POST", f"{live.api.path_of(each)}/eviction", eviction)
        versions = {each["metadata"]["resourceVersion"] for each in pods}
        if versions != seen or not all(map(condition, pods)):
            seen, since = versions, time.monotonic()
        time.sleep(0.1)


@pytest.fixture
def controllers(live):
    manager = live.plane.start_controller_manager("deployment", "replicaset", "statefulset", "daemonset", "disruption")
    yield
    manager.stop()
    for kind in ("ReplicaSet", "ControllerRevision"):
        live.api.delete_all("apps/v1", kind)


def test_rollouts_and_drains_end_as_predicted(live, controllers):
    cases = [Case(seed) for seed in range(FIRST_SEED, FIRST_SEED + CASES)]
    live.create(*(each for case in cases for each in case.machines()))
    live.start()
    live.create(*(case.workloads[0] for case in cases), *(case.budget for case in cases))
    live.wait_for(lambda: len({each["metadata"]["labels"]["case"] for each in live.pods()}) == len(cases))
    live.wait_for(
        lambda: all(each["spec"].get("nodeName") for each in live.pods(labelSelector="pod-template-generation"))
    )
    live.create(*(case.beside for case in cases if case.beside))
    play_kubelets(live)

    snapshot = json.loads(invoke("snapshot", "--kubeconfig", live.plane.kubeconfig, "-o", "json").stdout)["items"]
    predicted = {case.name: case.predicted(snapshot) for case in cases}
    for case in cases:
        if case.drains:
            live.api.patch(node(case.drained), {"spec": {"unschedulable": True}})
        else:
            live.api.replace(case.changed)
    play_kubelets(live, cases)

    print({name: "finishes" if finishes else "sticks" for name, finishes in predicted.items()})
    assert {case.name: case.has_finished(live) for case in cases} == predicted
    assert set(predicted.values()) == {True, False}
