"""One seeded sequence of pods against a static, single-numa-node kubelet: through numafit, then kube-scheduler."""

import copy
import json
import random
import re
from collections import Counter

import pytest

from numafit.model.cpuset import format_list, mask_of
from tests.support.live import STATIC, condition, manifest, placement_of
from tests.support.site import NAMESPACE, NODE, PIN_KUBELET, evidence
from tools.testbed.workload import DEFAULT_KINDS, NEVER_STARTS, Workload

pytestmark = pytest.mark.e2e

PODS, SEED = 110, 1
KUBELET = (
    PIN_KUBELET
    | STATIC
    | {
        "memoryManagerPolicy": "Static",
        "systemReserved": {"memory": "412Mi"},
        "reservedMemory": [{"numaNode": 0, "limits": {"memory": "512Mi"}}],
    }
)


def sequence():
    """Steps of (names to delete, pods to create at once). No step depends on what became of an earlier one."""
    rng, alive, made = random.Random(SEED), [], 0
    workload = Workload(rng, 4, 2048, DEFAULT_KINDS, [1, 2, 2, 3, 3, 4], mostly_even=False, devices=True, start=False)
    while made < PODS:
        count = min(rng.choice([1, 1, 1, 3, 5]), PODS - made)
        leaving = rng.sample(alive, max(0, len(alive) + count - rng.randint(5, 7)))
        pods = [workload.pod(f"p{made + index:02}")[1] for index in range(count)]
        alive = [name for name in alive if name not in leaving] + [pod["metadata"]["name"] for pod in pods]
        made += count
        yield leaving, pods


def verdict(stored):
    """Empty until the kubelet has judged the pod."""
    status = stored["status"]
    return status["reason"] if status["phase"] == "Failed" else "admitted" if "containerStatuses" in status else ""


def predicted(stored):
    placement = placement_of(stored)
    containers = placement.get("initContainers", {}) | placement["containers"]
    return {name: found for name, each in containers.items() if any(found := (each["cpus"], each["mems"]))}


class Run:
    def __init__(self, site, scheduler):
        self.site, self.scheduler = site, scheduler
        self.verdicts, self.predictions = {}, {}  # by pod name; the second holds (predicted, given)
        self.calm = set()  # the pods that were judged with no other coming or going

    def play(self):
        site, before = self.site, self._kubelets_own_count()
        for leaving, pods in sequence():
            for name in leaving:
                if stored := site.pod(name):
                    site.api.delete(stored, grace=1)
            # A burst does not wait for the deletions, so its pods race the kubelet's clean-up and one another.
            if alone := len(pods) == 1:
                site.wait_for(self._reported, "the report to catch up")
                self._note()
            pods = copy.deepcopy(pods)
            for pod in pods:
                del pod["spec"]["nodeName"]
                pod["spec"]["schedulerName"] = self.scheduler
            site.api.create_all(pods)
            site.wait_for(self._settled, "every pod to be judged or refused")
            judged = self._note()
            if alone and judged == [pods[0]["metadata"]["name"]]:
                self.calm.update(judged)
        site.remove(*site.pods())
        self.rejections = self._kubelets_own_count() - before
        return self

    def summary(self):
        counts = ", ".join(f"{count} {name}" for name, count in Counter(self.verdicts.values()).most_common())
        waited = f"{PODS - len(self.verdicts)} found no room"
        return f"{self.scheduler}: {counts}, {waited}; rejections by the kubelet's own metric: {self.rejections}"

    def _settled(self):
        def done(stored):
            if "deletionTimestamp" in stored["metadata"]:
                return False
            return verdict(stored) if stored["spec"].get("nodeName") else condition(stored)

        return all(map(done, self.site.pods()))

    def _reported(self):
        if not self._settled():
            return False
        admitted = {each["metadata"]["uid"] for each in self.site.pods() if verdict(each) == "admitted"}
        reported = self.site.report()["status"].get("pods", {})
        return admitted == {uid for uid, each in reported.items() if each.get("namespace") != NAMESPACE}

    def _note(self):
        """Returns the names of the pods that were judged since the last call."""
        new = [each for each in self.site.pods() if verdict(each) and each["metadata"]["name"] not in self.verdicts]
        given = self._checkpoints()
        for stored in new:
            meta = stored["metadata"]
            self.verdicts[meta["name"]] = verdict(stored)
            if placement_of(stored):
                self.predictions[meta["name"]] = predicted(stored), given.get(meta["uid"], {})
        return [each["metadata"]["name"] for each in new]

    def _checkpoints(self):
        """(CPUs, memory cells) by pod UID and container, from the kubelet's own files."""
        script = "cd /var/lib/kubelet; cat cpu_manager_state; echo; cat memory_manager_state"
        lines = self.site.guest.exec("sh", "-c", script).splitlines()
        cpus, memory = (json.loads(line).get("entries", {}) for line in lines)
        return {
            uid: {
                name: (cpus.get(uid, {}).get(name, ""), format_list(mask_of(blocks[0]["numaAffinity"])))
                for name, blocks in containers.items()
            }
            for uid, containers in memory.items()
        }

    def _kubelets_own_count(self):
        metrics = self.site.api.get(f"/api/v1/nodes/{NODE}/proxy/metrics")
        return sum(map(int, re.findall(r"^kubelet_admission_rejections_total\S* (\d+)", metrics, re.MULTILINE)))


def test_the_kubelet_rejects_no_pod_that_numafit_bound(site):
    site.guest.reset_kubelet(KUBELET)
    site.ensure(manifest("node.k8s.io/v1", "RuntimeClass", NEVER_STARTS, handler="missing"))
    scheduler = site.start_both()
    site.offer_devices(1, 2, 3)

    ours, stock = Run(site, "numafit").play(), Run(site, "default-scheduler").play()

    wrong = {name: pair for name, pair in ours.predictions.items() if pair[0] != pair[1]}
    bursts = sum(len(pods) > 1 for _, pods in sequence())

    def exact(names):
        return f"{len(names - wrong.keys())} of {len(names)}"

    evidence(
        f"{PODS} mixed pods (seed {SEED}, {bursts} bursts) on a static, single-numa-node kubelet",
        ours.summary(),
        f"  CPU ids and memory cells as predicted: {exact(ours.calm)} that came alone,"
        f" {exact(ours.predictions.keys() - ours.calm)} that raced others",
        stock.summary(),
    )
    assert (set(ours.verdicts.values()), ours.rejections) == ({"admitted"}, 0)
    assert len(ours.verdicts) >= 60
    # In a race the kubelet's order is not known, only that no order ends in a rejection.
    assert len(ours.calm) >= 5
    assert {name: wrong[name] for name in ours.calm & wrong.keys()} == {}
    assert stock.rejections, "the sequence is too easy to show anything"
    assert not scheduler.errors()
