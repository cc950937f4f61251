"""Pods that are resized in place: what they are charged, and how they are planned again."""

import copy
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from numafit.cycle.decisions import Repin
from numafit.cycle.repins import is_stale, repin
from numafit.engine.fit.fit import fit
from numafit.formats.annotations.placement import ANNOTATION, write_containers
from numafit.model.cpuset import format_list, parse_list
from numafit.model.repin import settled
from tests.support.manifests import GPU, STATIC, container, cpus_of, machine, node, plan, pod
from tests.support.simulated import Live
from tests.support.strategies import machines, pod_lists

STRICT = "single-numa-node"
GI = 1 << 30
MACHINE = machine(threads=2, l3=4, reservedSystemCPUs="0,8")
NODE = node(cpu=64, memory="128Gi")


def resized(manifest, cpu, memory="64Mi", *, allocated=None, request=None, verdict=""):
    """`allocated` is the (cpu, memory) that the kubelet still has, if it has not carried the resize out."""
    spec = container("app", cpu, memory, request=request)
    real = container("app", *allocated)["resources"] if allocated else spec["resources"]
    conditions = [each for each in manifest["status"].get("conditions", ()) if each["type"] != "PodResizePending"]
    status = {
        "phase": "Running",
        "containerStatuses": [{"name": "app", "allocatedResources": real["requests"], "resources": real}],
        "conditions": conditions + [{"type": "PodResizePending", "reason": verdict}] * bool(verdict),
    }
    return manifest | {"spec": manifest["spec"] | {"containers": [spec]}, "status": status}


class Resizing(Live):
    def __init__(self, *pods, on=MACHINE):
        super().__init__(NODE, on)
        self.machine = on
        for each in pods:
            assert self.bound(each)

    def resize(self, name, *size, **how):
        self.change(name, resized(self.pods[name], *size, **how))
        return [each for each in self.run() if isinstance(each, Repin)]

    def placement(self, name):
        return json.loads(self.pods[name]["metadata"]["annotations"][ANNOTATION])

    def cpus(self, name):
        return self.placement(name)["containers"]["app"]["cpus"]

    def unmet(self, name):
        return self.cluster.pods[f"default/{name}"].unmet_message

    def agent(self, features=("repin",)):
        """An agent applies every placement, and says so."""
        pods = {
            uid: write_containers(settled(each.placement).containers) | {"revision": each.placement.revision}
            for uid, each in self.cluster.pods.items()
            if each.placement
        }
        self.machine = self.machine | {"status": {"agent": {"features": list(features)}, "pods": pods}}
        self.run(self.machine)
        self.run()

    @property
    def state(self):
        return self.cluster.ledger.entries["node"].state

    def restarted(self):
        return Live(*reversed(self.pods.values()), self.machine, NODE).cluster.ledger.entries["node"].state


def test_it_keeps_its_cpus_grows_beside_them_and_gives_some_back():
    live = Resizing(pod("db", 2, policy=STRICT))
    assert live.cpus("db") == "2-3"
    live.resize("db", 4, "4Gi")
    assert (live.cpus("db"), live.placement("db")["charges"]) == ("1-4", {"0": {"cpu": 4000, "memory": 4 * GI}})
    live.resize("db", 1)
    assert parse_list(live.cpus("db")) in (2, 4, 8, 16)
    assert (live.placement("db")["revision"], live.state.exclusive.bit_count(), live.unmet("db")) == (2, 1, "")


SHAPES = {
    "whole cores": ({"smt": "full"}, 2, 4, "2-5"),
    "one thread a core": ({"smt": "spread"}, 2, 3, "2,4,6"),
    "shareable CPUs": ({"bind": "cores", "request": "500m"}, 2, 3, "1-3"),
    "more caches": ({"bind": "cache"}, 4, 6, "1-7"),
    "fewer caches": ({"bind": "cache"}, 6, 4, "4-7"),
    "from a fraction to whole CPUs": ({"policy": STRICT}, "500m", 2, "2-3"),
    "best effort spills into another cell": ({"bind": "cores"}, 6, 9, "1-7,10-11"),
}


@pytest.mark.parametrize(("wishes", "before", "after", "cpus"), SHAPES.values(), ids=list(SHAPES))
def test_its_binding_holds(wishes, before, after, cpus):
    live = Resizing(pod("db", before, **wishes))
    live.resize("db", after, request=wishes.get("request"))
    assert (live.cpus("db"), live.unmet("db")) == (cpus, "")


def test_a_fraction_gives_its_cpus_back_and_is_told():
    live = Resizing(pod("db", 2, bind="cores"))
    live.resize("db", "1500m")
    assert (live.state.exclusive, live.placement("db")["pool"]) == (0, {"0": 1500})
    assert "no CPUs of its own" in live.placement("db")["warnings"][0]


@pytest.mark.parametrize("verdict", ["", "Deferred", "Infeasible"])
def test_nothing_changes_until_the_kubelet_has_allocated_it(verdict):
    live = Resizing(pod("db", 2, "1Gi", policy=STRICT))
    assert live.resize("db", 4, "8Gi", allocated=(2, "1Gi"), verdict=verdict) == []
    assert live.resize("db", 1, "512Mi", allocated=(2, "1Gi"), verdict=verdict) == []
    assert live.state.free_memory("memory")[0] == 15 * GI


def test_the_stale_limit_that_the_kubelet_reports_for_a_lifted_quota_is_passed_over():
    live = Resizing(pod("db", 1, policy=STRICT))
    refused = resized(live.pods["db"], 100, allocated=(1, "64Mi"), verdict="Infeasible")
    refused["status"]["containerStatuses"][0]["resources"]["limits"]["cpu"] = "4"
    live.change("db", refused)
    assert live.run() == []


def test_what_it_gives_up_is_held_until_the_agent_has_applied_the_change():
    live = Resizing(pod("db", 7, policy=STRICT), pod("full", 7, policy=STRICT))
    live.agent()
    live.resize("db", 1)
    assert live.bound(pod("next", 4, policy=STRICT)) == []
    assert live.restarted().exclusive == parse_list("1-7,9-15")
    live.agent()
    assert "initContainers" not in live.placement("db")
    assert not parse_list(live.cpus("next")) & parse_list(live.cpus("db"))


def test_a_write_that_loses_a_race_is_planned_again():
    live = Resizing(pod("db", 2, policy=STRICT))
    live.paused = True
    assert len(live.resize("db", 4)) == 1
    assert (live.state.exclusive.bit_count(), live.run()) == (4, [])
    assert live.resize("db", 2) == []
    assert format_list(live.state.exclusive) == "2-3"


def test_a_cell_that_is_too_small_widens_its_memory_until_there_is_room():
    live = Resizing(pod("db", 2, "7Gi", policy=STRICT), pod("other", 2, "8Gi", policy=STRICT))
    assert live.placement("other")["cells"] == [0]
    live.resize("db", 2, "15Gi")
    assert "does not fit cell 0" in live.unmet("db")
    assert live.placement("db")["containers"]["app"] == {"cpus": "2-3", "exclusive": True, "mems": ""}
    assert live.state.free_memory("memory") == (0, 9 * GI)
    assert live.run() == []
    live.end("other")
    live.run()
    assert (live.unmet("db"), live.placement("db")["containers"]["app"]["mems"]) == ("", "0")


def test_it_comes_home_when_it_shrinks_again():
    live = Resizing(pod("db", 2, policy=STRICT), pod("other", 4, policy=STRICT))
    live.resize("db", 8)
    assert (parse_list(live.cpus("db")).bit_count(), live.placement("db")["cells"]) == (8, [0, 1])
    live.resize("db", 3)
    assert (live.cpus("db"), live.unmet("db")) == ("1-3", "")


def test_it_gets_as_many_cpus_as_are_free():
    live = Resizing(pod("db", 2, bind="cores"), pod("other", 9, bind="cores"))
    live.resize("db", 8)
    assert parse_list(live.cpus("db")).bit_count() == 5
    assert "app has fewer CPUs of its own than its limit" in live.unmet("db")
    assert live.run() == live.run() == []


def test_an_agent_of_the_last_release_is_sent_no_change_but_the_cell_is_charged():
    live = Resizing(pod("db", 2, "7Gi", policy=STRICT))
    live.agent(features=())
    before = live.placement("db")
    live.resize("db", 4, "12Gi")
    assert (live.placement("db"), live.state.free_memory("memory")[0]) == (before, 4 * GI)
    assert "upgrade the agent" in live.unmet("db")
    live.agent()
    assert (live.cpus("db"), live.unmet("db")) == ("1-4", "")


@pytest.mark.parametrize("kubelet", [{}, STATIC], ids=["pin", "predict"])
@pytest.mark.parametrize("reported", [False, True])
def test_charges_follow_before_any_write_and_after_a_restart(kubelet, reported):
    live = Resizing(pod("db", 2, "7Gi", policy=STRICT), on=machine(reservedSystemCPUs="0,8", **kubelet))
    if reported:
        live.agent()
    live.change("db", resized(live.pods["db"], 2, "14Gi"))
    assert live.state.free_memory("memory") == live.restarted().free_memory("memory") == (2 * GI, 16 * GI)


def test_another_systems_pod_is_charged_but_not_rewritten():
    result = {"cpuset": "2-3", "numaNodeResources": [{"node": 0, "resources": {"memory": "7Gi"}}]}
    annotations = {"scheduling.koordinator.sh/resource-status": json.dumps(result)}
    live = Resizing()
    live.apply(pod("db", 2, "7Gi", labels={"koordinator.sh/qosClass": "LSE"}, annotations=annotations, nodeName="node"))
    assert live.resize("db", 2, "14Gi") == []
    assert live.state.free_memory("memory")[0] == 2 * GI


def test_a_plan_counts_the_cpus_that_a_resized_pod_will_get():
    live = Resizing(pod("db", 2, policy=STRICT))
    entries = plan(MACHINE, resized(live.pods["db"], 6), pod("next", 2, policy=STRICT))
    assert cpus_of(entries["next"]) == {10, 11}


def test_a_pod_that_moves_holds_both_cells_until_the_agent_has_followed():
    live = Resizing(pod("db", 6, "10Gi", policy=STRICT))
    live.agent()
    elsewhere = fit(live.state, live.cluster.pods["default/db"].request).placement
    live.write(repin(live.cluster, "default/db", elsewhere, live=True))
    assert live.run() == []
    assert live.state.free_memory("memory") == live.restarted().free_memory("memory") == (6 * GI, 6 * GI)
    assert live.state.exclusive.bit_count() == 12
    live.agent()
    assert (live.state.free_memory("memory"), format_list(live.state.exclusive)) == ((16 * GI, 6 * GI), "10-15")


WISHES = [{"policy": STRICT}, {"policy": "restricted"}, {"bind": "cores"}, {"smt": "spread"}, {"bind": "cell"}]
STEPS = st.tuples(st.integers(0, 3), st.integers(1, 9), st.integers(1, 7), st.booleans())


@settings(max_examples=40)
@given(st.lists(st.sampled_from(WISHES), min_size=4, max_size=4), st.lists(STEPS, max_size=8))
def test_no_cpu_has_two_owners_and_a_restart_changes_nothing(wishes, steps):
    live = Resizing(*(pod(f"p{number}", 2, "1Gi", **each) for number, each in enumerate(wishes)))
    live.agent()
    in_force = {
        name: parse_list(live.cpus(name))
        for name, each in zip(live.pods, wishes, strict=True)
        if "cell" not in each.values()
    }
    for number, cpus, gib, applied in steps:
        live.resize(f"p{number}", cpus, f"{gib}Gi")
        for _ in range(4 * applied):
            live.agent()
            in_force = {name: parse_list(live.cpus(name)) for name in in_force}
        owned = [had | parse_list(live.cpus(name)) for name, had in in_force.items()]
        assert sum(each.bit_count() for each in owned) == parse_list(",".join(map(format_list, owned))).bit_count()
        assert live.state.pool
        assert min(live.state.free_memory("memory")) >= 0 or any(map(live.unmet, live.pods))
        assert (live.state.exclusive, live.state.memory) == (live.restarted().exclusive, live.restarted().memory)
    for _ in range(8):
        live.agent()
    assert live.run() == []


@settings(max_examples=settings().max_examples // 2)
@given(machines(static=False), pod_lists(5), st.data())
def test_any_pod_on_any_machine_ends_with_its_size_or_a_cause(topology, pods, data):
    live = Resizing(on=topology)
    live.apply(node(cpu=64, memory="128Gi", **{GPU: len(topology["spec"]["devices"])}))
    names = [name for each in pods for name in live.bound(each)]
    for name in data.draw(st.lists(st.sampled_from(names), max_size=4)) if names else ():
        manifest = copy.deepcopy(live.pods[name])
        entry = data.draw(st.sampled_from(manifest["spec"]["containers"]))["resources"]
        cpu, memory = data.draw(st.sampled_from(("500m", "1", "2", "3", "6", "9"))), data.draw(st.sampled_from("137"))
        if "cpu" in entry["limits"]:
            entry["requests"] |= {"cpu": cpu if entry["requests"]["cpu"] != "100m" else "100m", "memory": f"{memory}Gi"}
            entry["limits"] |= {"cpu": cpu, "memory": f"{memory}Gi"}
        live.change(name, manifest)
        assert any(live.run() == [] for _ in range(4))
        entry = live.cluster.ledger.entries["node"]
        owned = [held.exclusive_cpus for held in entry.holdings.values()]
        assert sum(map(int.bit_count, owned)) == live.state.exclusive.bit_count()
        assert live.state.pool
        for uid, placed in entry.pods.items():
            held = entry.holdings[uid]
            assert not is_stale(entry, uid) or placed.pod.unmet_message or held.alternatives
            assert not (placed.pod.request.alignment.policy == STRICT and len(held.ways[0].cells) > 1) or held.unmet
