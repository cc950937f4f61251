import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from numafit.admin.audit.stranded import FreeRoom
from tests.support import dra, foreign_reports
from tests.support.audit import audited, holding, running
from tests.support.manifests import budget, machine, node, plan, planner_with, pod, schedule

STRICT = {"policy": "single-numa-node"}
STATIC = {"cpuManagerPolicy": "static", "topologyManagerPolicy": "single-numa-node", "reservedSystemCPUs": "0"}


def stranded(*manifests):
    return [each for each in audited(*manifests)["findings"] if each["kind"] == "stranded"]


def split_room():
    """Three CPUs are free in each cell."""
    pods = running("a", 4, **STRICT), running("b", 4, **STRICT)
    return [holding(machine(cpus=7), {"a": "0-3", "b": "7-10"}), *pods]


def test_cpus_that_add_up_to_a_pod_but_lie_in_two_cells():
    [found] = stranded(*split_room())
    assert (found["measure"], found["amount"], found["node"], found["name"]) == ("strandedCpus", 4, "node", "")
    assert "4 of 6 free CPUs are stranded" in found["message"]
    assert found["change"] == {"annotations": {"numafit.io/policy": "best-effort"}}
    assert plan(*split_room(), pod("more", 4, policy="best-effort"))["more"]["node"] == "node"


def test_a_move_is_preferred_and_works():
    held = holding(machine(cpus=7), {"a": "0-3", "b": "7-10", "small-0": "4"})
    pods = running("a", 4, **STRICT), running("b", 4, **STRICT), running("small-0", 1, of="small", **STRICT)
    manifests = [
        holding(machine(cpus=[8, 7]), {"a": "0-3", "b": "8-11", "small-0": "4"}),
        machine("tiny", cpus=1),
        *pods,
    ]
    [found] = stranded(*manifests)
    assert found["change"] == {"move": ["default/small-0"]}
    assert "room on tiny" in found["remedy"]
    assert "move" not in stranded(held, machine("tiny", cpus=1), *pods)[0]["change"]


@pytest.mark.parametrize(("move", "allowed"), [("never", 1), ("evict", 0)], ids=["by its word", "by its budget"])
def test_a_pod_that_may_not_move_stays(move, allowed):
    kept = running("small-0", 1, of="small", annotations={"numafit.io/move": move}, labels={"app": "small"}, **STRICT)
    report = holding(machine(cpus=[8, 7]), {"a": "0-3", "b": "8-11", "small-0": "4"})
    pods = running("a", 4, **STRICT), running("b", 4, **STRICT), kept
    [found] = stranded(
        report, machine("tiny", cpus=1), budget("small", allowed=allowed, minAvailable=1 - allowed), *pods
    )
    assert "move" not in found["change"]


def test_what_a_shape_leaves_over_on_empty_nodes_too_is_not_stranded():
    machines = [machine(f"m{n}", cpus=16) for n in range(30)]
    assert not stranded(holding(machine(cpus=16), {"a": "0-11"}), *machines, running("a", 12, **STRICT))


def test_nodes_that_a_shape_may_not_use_do_not_count():
    tainted = node(cpu=14, spec={"taints": [{"key": "kept", "effect": "NoSchedule"}]})
    assert not stranded(*split_room(), tainted)


def test_another_system_s_counts_and_a_strict_kubelet_are_enough():
    zones = (foreign_reports.zone(cell, cpu=(8, 7, 3)) for cell in (0, 1))
    [found] = stranded(foreign_reports.nrt(*zones), *(running(name, 4, on="node-a") for name in "ab"))
    assert (found["amount"], found["change"]["resources"]["app"]["limits"]) == (4, {"cpu": "3"})


def test_a_gpu_whose_cell_has_no_free_cpu():
    report = holding(machine(devices=[0, 1], **STATIC), {"train": ("1-4", ["gpu0"]), "web": "8-15"})
    found = audited(report, running("train", 4, gpus=1), running("web", 8))
    assert (found["totals"]["strandedGpus"], found["findings"][0]["cost"]) == (1, 8)


def test_a_gpu_whose_node_has_no_free_cpu_with_nothing_installed():
    pods = running("train", 4, request=3, gpus=1), running("web", 13, request=12)
    assert audited(node(**{"nvidia.com/gpu": 4}), *pods)["totals"]["strandedGpus"] == 3


def test_claimed_gpus():
    pci, slices = dra.gpu_server(switches=2, gpus=1)
    report = holding(machine(spec={"pci": pci}), {"train": "0-3", "web": "8-15"})
    claim = dra.claim(status=dra.allocated("node", "gpu-0", pods=["train"]), gpu=dra.ask())
    pods = running("train", 4, resourceClaims=dra.naming(), **STRICT), running("web", 8, **STRICT)
    assert audited(report, *slices, *dra.CLASSES, claim, *pods)["totals"]["strandedGpus"] == 1


@settings(max_examples=25)
@given(st.lists(st.integers(1, 7), min_size=1, max_size=8), st.integers(1, 7), st.booleans())
def test_the_count_of_pods_that_fit_is_the_planner_s(sizes, size, static):
    machines = [machine(name, **(STATIC if static else {"reservedSystemCPUs": "0"})) for name in "ab"]
    planner = planner_with(*machines)
    schedule(planner, *(pod(f"p{n}", cpus, **STRICT) for n, cpus in enumerate(sizes)))
    probes = [pod(f"probe{n}", size, "128Mi", **STRICT) for n in range(32)]
    for each in probes:
        planner.apply(each)
    room = FreeRoom(planner.cluster)
    [shape] = [each for each in room.shapes() if each.pod.name.startswith("probe")]
    counted = room.slots(shape)[1].sum()
    assert counted == sum(bool(each["node"]) for name, each in schedule(planner).items() if name.startswith("probe"))
