"""`defrag --apply` with the real controllers, while the scheduler is killed. NUMAFIT_DEFRAG_ROUNDS sets how often."""

import json
import os
from collections import Counter
from itertools import count, islice

import pytest
import yaml

from tests.support.commands import deployment, invoke
from tests.support.fragmented import Fragmented, machines, running
from tests.support.live import given_twice, placement_of, pod
from tests.support.manifests import budget

ROUNDS = int(os.environ.get("NUMAFIT_DEFRAG_ROUNDS", "3"))
ORDERS = "numafit.io/v1alpha1", "MoveOrder"
# The write that the scheduler is killed at, and how many like it go through before.
KILLS = (("/eviction", 1), ("/binding", 0), ("/moveorders/", 0), ("/eviction", 0), ("/binding", 1), ("/moveorders/", 1))
READY = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}


@pytest.fixture(scope="module")
def controllers(plane):
    running = plane.start_controller_manager("replicaset", "disruption")
    yield running
    running.stop()


class Workloads:
    """Pods of one size are one ReplicaSet, with a budget that lets two go. This class plays the kubelets."""

    def __init__(self, live, nodes, tenants):
        self.live, self.sizes = live, Counter(cpus for _, cpus, *_ in tenants)
        live.create(*machines(*nodes))
        for name, cpus, place, first, *_ in tenants:
            self.first = live.create(running(name, cpus, place, first, how="bare", labels=_labels(cpus)))[0]
        for cpus, replicas in self.sizes.items():
            template, selector = pod("", cpus, labels=_labels(cpus)), {"matchLabels": _labels(cpus)}
            live.create(deployment(f"s{cpus}", replicas, template, "ReplicaSet", selector=selector))
            live.create(budget(f"s{cpus}", minAvailable=max(0, replicas - 2)))
        self.until(self._counted, "the controllers to adopt and count the pods")

    def until(self, check, what):
        return self.live.wait_for(lambda: check() or self._tend(), what)

    def whole(self):
        pods = [each for each in self.live.pods(labelSelector="app") if "deletionTimestamp" not in each["metadata"]]
        return Counter(_size(each) for each in pods if each["spec"].get("nodeName")) == self.sizes

    def faults(self):
        """By every change since the pods were made."""
        api, now, faults = self.live.api, {}, []
        self.live.create(pod("end", schedulerName="nobody"))
        for event in api.watch(api.path("v1", "Pod"), self.first["metadata"]["resourceVersion"]):
            stored, meta = event["object"], event["object"]["metadata"]
            if meta["name"] == "end":
                return faults
            now[meta["uid"]] = stored
            if event["type"] == "DELETED":
                del now[meta["uid"]]
            faults += given_twice(now.values())
            if "deletionTimestamp" in meta:
                serving = [it for it in now.values() if _serves(it) and it["metadata"]["labels"] == meta["labels"]]
                faults += [f"{meta['name']} overdraws its budget"] * (len(serving) < self.sizes[_size(stored)] - 2)
        raise AssertionError("the watch ended early")

    def _counted(self):
        budgets = self.live.api.list("policy/v1", "PodDisruptionBudget")
        owned = all(each["metadata"].get("ownerReferences") for each in self.live.pods())
        return owned and sum(each["status"]["currentHealthy"] for each in budgets) == self.sizes.total()

    def _tend(self):
        for each in self.live.pods(labelSelector="app"):
            if "deletionTimestamp" in each["metadata"]:
                self.live.api.delete(each)
            elif each["spec"].get("nodeName") and not _serves(each):
                self.live.api.patch(each, {"status": READY}, "status")


def _labels(cpus):
    return {"app": f"s{cpus}"}


def _size(stored):
    return int(stored["metadata"]["labels"]["app"][1:])


def _serves(stored):
    return stored["status"]["phase"] == "Running" and "deletionTimestamp" not in stored["metadata"]


def phases(live):
    return [each.get("status", {}).get("phase") for each in live.api.list(*ORDERS)]


@pytest.fixture
def cluster(live, controllers):
    yield live
    for kind in (("apps/v1", "ReplicaSet"), ORDERS):
        live.api.delete_all(*kind)


def solvable():
    for seed in count():
        case = Fragmented(seed, hows=("evict",))
        if (case.fewest_moves(3) in (2, 3) and case.fewest_moves(2)) or (seed % 8 == 0 and case.fewest_moves(1)):
            yield case


@pytest.mark.parametrize("number", range(ROUNDS))
def test_the_waiting_pod_starts_and_every_workload_stays_whole(cluster, proxy, number):
    case = next(islice(solvable(), number, None))
    workloads = Workloads(cluster, case.nodes, case.tenants)
    cluster.create(pod("p", case.waiting[0]))
    replica = cluster.start(kubeconfig=proxy.kubeconfig())
    cluster.refused("p")
    flags = "--kubeconfig", cluster.plane.kubeconfig, "-o", "json"
    planned = json.loads(invoke("defrag", *flags).stdout)
    assert (planned["unblocks"], phases(cluster)) == (["default/p"], [])

    write, before = KILLS[number % len(KILLS)]
    proxy.inject("pass", write, times=min(before, len(planned["moves"]) - (write == "/eviction")))
    fault = proxy.inject("hold", write)
    assert json.loads(invoke("defrag", "p", "--apply", *flags).stdout)["moves"] == planned["moves"]
    workloads.until(fault.hit.is_set, f"the write {write}")
    replica.process.stop()
    if number // len(KILLS) % 2 == 0:  # or else it arrives when the next leader is at work
        fault.release.set()
        cluster.wait_for(fault.done.is_set)
    cluster.start(kubeconfig=proxy.kubeconfig())
    fault.release.set()

    workloads.until(lambda: phases(cluster) == ["Done"], "the order to be done")
    assert placement_of(cluster.pod("p"))["cells"] and workloads.whole()
    names = {each["metadata"]["name"] for each in cluster.pods()}
    assert {it.name for it in case.tenants} - names == {move["name"] for move in planned["moves"]}
    assert workloads.faults() == []


def test_the_action_moves_pods_unasked_and_all_shows_it(cluster, tmp_path):
    arguments = {"afterSeconds": 0, "movesPerHour": 1}
    config = {"actions": "allocate, defrag", "configurations": [{"name": "defrag", "arguments": arguments}]}
    (path := tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
    workloads = Workloads(cluster, ["a"], [("small", 2, ("a", 0), 0), ("big", 5, ("a", 1), 0)])
    replica = cluster.start("--config", str(path))
    cluster.create(pod("p", 7))
    workloads.until(lambda: phases(cluster) == ["Done"], "the order to be done")
    (new,) = cluster.pods(labelSelector="app=s2")
    assert (placement_of(cluster.pod("p"))["cells"], placement_of(new)["cells"]) == ([0], [1])
    assert "defrag.numafit.io/moved" in new["metadata"]["annotations"]
    assert "to make room for default/p" in cluster.event("small", "Moved")["note"]
    assert replica.metric("numafit_removed_pods_total", cause="moved") == 1
    assert replica.metric("numafit_move_orders_total", result="done") == 1
