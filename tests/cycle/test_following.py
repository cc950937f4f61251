"""Pods that follow their devices, in the live cycle."""

import pytest

from numafit.formats.annotations.placement import write_containers
from tests.support.manifests import GPU, machine, node, pod, pod_group
from tests.support.simulated import Live

HOMES = [0, 0, 1, 1]
MACHINE, NODE = machine(devices=HOMES), node(**{GPU: 4})
AGENT = {"version": "1", "followsDevices": True}


def jobs(policy, **more):
    return [pod(name, 3, policy=policy, gpus=1, **more) for name in "abcd"]


def started(live, units):
    """The report once the kubelet has given each bound pod the next of these units, and the agent has followed."""
    pods = {}
    for (name, bind), unit in zip(live.binds.items(), units, strict=False):
        way = next((way for way in bind.placement.ways if way.cells == (HOMES[unit],)), bind.placement)
        pods[f"default/{name}"] = entry = write_containers(way.containers)
        entry["containers"]["app"]["devices"] = {GPU: [f"gpu{unit}"]}
    return MACHINE | {"status": {"agent": AGENT, "pods": pods}}


def run_to_the_end(live, *manifests, units=(2, 0, 3, 1)):
    """The pods that are bound after each report."""
    return [live.bound(*manifests), *(live.bound(started(live, units)) for _ in units)]


@pytest.fixture
def live():
    return Live(NODE, MACHINE | {"status": {"agent": AGENT}})


def test_each_report_frees_the_room_for_the_next_pod_until_every_device_is_used(live):
    assert run_to_the_end(live, *jobs("single-numa-node")) == [["a"], ["b"], ["c"], ["d"], []]
    assert [len(bind.placement.ways) for bind in live.binds.values()] == [2, 2, 2, 1]
    holdings = live.cluster.ledger.entries["node"].holdings.values()
    assert [holding.cells for holding in holdings] == [(1,), (0,), (1,), (0,)]
    assert sum(holding.exclusive_cpus for holding in holdings).bit_count() == 12


def test_a_gang_with_room_for_all_its_alternatives_keeps_them(live):
    members = jobs("best-effort", group="job")[:2]
    assert run_to_the_end(live, pod_group("job", 2), *members)[:2] == [["a"], ["b"]]
    assert all(bind.placement.alternatives for bind in live.binds.values())


def test_a_gang_that_is_not_strict_does_without_alternatives_rather_than_wait(live):
    assert run_to_the_end(live, pod_group("job", 4), *jobs("best-effort", group="job")) == [
        ["a"],
        ["b"],
        ["c"],
        ["d"],
        [],
    ]
    assert live.binds["a"].placement.warnings == (f"the kubelet may give it {GPU} from another cell",)


def test_nobody_is_preempted_for_room_that_a_report_is_about_to_free(live):
    live.run(pod("low", 2, bind="cores"))
    live.run(pod("a", 5, policy="single-numa-node", gpus=1, priority=5))
    assert live.binds["a"].placement.alternatives
    assert live.victims(pod("b", 5, bind="cores", priority=5)) == []
    del live.binds["low"]
    assert live.bound(started(live, [0])) == ["b"]
