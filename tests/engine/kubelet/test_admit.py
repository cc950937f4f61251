"""Rules that the recordings cannot tell apart, and faults that other schedulers had."""

import pytest

from numafit.engine.kubelet import UNKNOWN_MEMORY, Kubelet
from numafit.formats.core.pod import read_pod
from numafit.formats.reports.nodetopology import read_nodetopology
from numafit.model.cpuset import format_list, parse_list, union
from numafit.model.placement import Charge, ContainerPlacement, MemoryBlock
from numafit.model.refusal import Refusal
from numafit.model.report import MemoryCell

GI = 1 << 30
GPU = "example.com/gpu"
TOPOLOGY, ALLOCATION, SMT = "TopologyAffinityError", "UnexpectedAdmissionError", "SMTAlignmentError"
STATIC_MEMORY = {"memoryManagerPolicy": "Static"}

SMT_MACHINE = {
    "cells": [{"id": 0, "cpus": "0-7,16-23", "memory": "30Gi"}, {"id": 1, "cpus": "8-15,24-31", "memory": "30Gi"}],
    "cores": [f"{cpu},{cpu + 16}" for cpu in range(16)],
    "kubelet": {"reservedSystemCPUs": "0,8,16,24"},
}


def flat(count=2, size=8, *, gpus=(), memory="16Gi", ids=None, with_cpus=None):
    """Cells without SMT. Each entry of `gpus` is one device's cell, or its cells."""
    cells = [
        {"id": id_, "cpus": f"{n * size}-{n * size + size - 1}" if n < (with_cpus or count) else "", "memory": memory}
        for n, id_ in enumerate(ids or range(count))
    ]
    devices = [
        {"resource": GPU, "id": f"g{n}", "cells": at if isinstance(at, list) else [at]} for n, at in enumerate(gpus)
    ]
    return {"cells": cells, "devices": devices, "kubelet": {"reservedSystemCPUs": f"0,{size}"}}


def box(cpu=None, memory="64Mi", gpus=0, pages=None, sidecar=False):
    limits = {"cpu": cpu, "memory": cpu and memory, GPU: gpus, "hugepages-2Mi": pages}
    limits = {name: amount for name, amount in limits.items() if amount}
    return {"resources": {"limits": limits}} | ({"restartPolicy": "Always"} if sidecar else {})


def request(*apps, init=(), **spec):
    spec["containers"] = [{"name": f"app{n}"} | app for n, app in enumerate(apps)]
    spec["initContainers"] = [{"name": f"init{n}"} | each for n, each in enumerate(init)]
    return read_pod({"metadata": {"name": "pod"}, "spec": spec}).request


class Node:
    def __init__(self, spec, policy="single-numa-node", **config):
        config = {"cpuManagerPolicy": "static", "topologyManagerPolicy": policy} | spec["kubelet"] | config
        report = read_nodetopology({"metadata": {"name": "node"}, "spec": spec | {"kubelet": config}})
        self.kubelet = Kubelet(report.topology, report.kubelet)
        self.cpus, self.books, self.devices = 0, self.kubelet.empty_books, frozenset()

    def admit(self, *apps, **spec):
        outcome = self.kubelet.admit(request(*apps, **spec), self.cpus, self.books, self.devices)
        if not isinstance(outcome, Refusal):
            self.cpus |= union(each.cpus for each in outcome.containers)
            self.books = self.books.hold(outcome.containers)
            self.devices = self.devices.union(*(each.devices for each in outcome.containers))
        return outcome

    def answer(self, *apps, **spec):
        """The reason for rejecting it, or the CPUs of each container."""
        outcome = self.admit(*apps, **spec)
        return (
            outcome.reason if isinstance(outcome, Refusal) else [format_list(each.cpus) for each in outcome.containers]
        )


def options(*names):
    return {"cpuManagerPolicyOptions": dict.fromkeys(names, "true")}


ONE_CONTAINER = {
    "whole cores first": (SMT_MACHINE, "single-numa-node", {}, box(4), ["1-2,17-18"]),
    "then single threads": (SMT_MACHINE, "single-numa-node", {}, box(3), ["1-2,17"]),
    "reserved CPUs count towards the preferred width": (SMT_MACHINE, "restricted", {}, box(16), TOPOLOGY),
    "restricted spans cells when it must": (SMT_MACHINE, "restricted", {}, box(18), ["1-7,9-10,17-23,25-26"]),
    "CPUs wider than memory": (SMT_MACHINE, "restricted", STATIC_MEMORY, box(18, "1Gi"), TOPOLOGY),
    "memory wider than CPUs": (flat(memory="8Gi"), "restricted", STATIC_MEMORY, box(1, "9Gi"), TOPOLOGY),  # k8s#128669
    "a fractional CPU has no width": (flat(memory="8Gi"), "restricted", STATIC_MEMORY, box("200m", "9Gi"), [""]),
    "unmanaged memory is not aligned": (flat(), "single-numa-node", {}, box(2, "20Gi"), ["1-2"]),  # plugins#645
    "devices are aligned in any class": (flat(gpus=[0, 0, 1, 1]), "single-numa-node", {}, box(gpus=3), TOPOLOGY),
    "a resource with no devices is not ours to refuse": (flat(), "single-numa-node", {}, box(1, gpus=3), ["1"]),
    "a device with no cell fits any": (flat(gpus=[[]]), "single-numa-node", {}, box(2, gpus=1), ["1-2"]),
    "too few devices": (flat(gpus=[0]), "none", {}, box(1, gpus=2), ALLOCATION),
    "too few CPUs": (flat(), "best-effort", {}, box(15), ALLOCATION),
    "hugepages that the machine lacks": (flat(), "none", STATIC_MEMORY, box(1, pages="2Mi"), ALLOCATION),
    "an odd size on whole cores": (SMT_MACHINE, "none", options("full-pcpus-only"), box(3), SMT),
    "across cores": (SMT_MACHINE, "none", options("distribute-cpus-across-cores"), box(4), ["1-4"]),
    "across cells": (flat(), "none", options("distribute-cpus-across-numa"), box(10), ["1-5,9-13"]),
    "cell ids past 63": (flat(ids=[70, 250], gpus=[250]), "single-numa-node", STATIC_MEMORY, box(2, gpus=1), ["9-10"]),
    "more cells than any kubelet takes": (flat(300, 1), "best-effort", {}, box(290), "unsupported"),
    "sets compare by mask value": (flat(4, gpus=[0, 1, 2, 3]), "restricted", {}, box(15, gpus=2), ["1-7,16-23"]),
}


@pytest.mark.parametrize(("spec", "policy", "config", "app", "expected"), ONE_CONTAINER.values(), ids=ONE_CONTAINER)
def test_one_container_on_an_empty_node(spec, policy, config, app, expected):
    assert Node(spec, policy, **config).answer(app) == expected


def test_an_init_container_keeps_the_cpus_that_nobody_reuses():
    assert Node(SMT_MACHINE).answer(box(2), init=[box(8)]) == ["1-4,17-20", "1,17"]


def test_an_app_need_not_reuse_its_init_containers_cpu():  # k8s#112228
    spec = {"cells": [{"id": 0, "cpus": "0-7"}], "cores": [f"{n},{n + 4}" for n in range(4)], "kubelet": {}}
    node = Node(spec, reservedSystemCPUs="0")
    answers = [node.answer(box(2), init=[box(1)]) for _ in range(3)]
    assert answers[0] == ["4", "1,5"]
    assert node.cpus == parse_list("1-7")
    assert node.answer(box(1)) == TOPOLOGY


@pytest.mark.parametrize(("scope", "expected"), [("container", TOPOLOGY), ("pod", ["9,25", "9-13,25-29"])])
def test_a_small_init_container_fixes_the_cell_under_container_scope(scope, expected):
    node = Node(SMT_MACHINE, topologyManagerScope=scope)
    node.admit(box(10))
    assert node.answer(box(10), init=[box(2)]) == expected


def test_a_sidecars_cpus_are_not_reused_and_a_fractional_container_has_none():  # nfd#1978
    assert Node(flat()).answer(box(2), box("500m"), init=[box(1, sidecar=True)]) == ["1", "2-3", ""]


@pytest.mark.parametrize("policy", ["none", "best-effort", "restricted", "single-numa-node"])
def test_a_small_pod_keeps_its_cell_out_of_any_memory_group(policy):  # kai#2013
    node = Node(SMT_MACHINE, policy, **STATIC_MEMORY)
    node.admit(box(1, "1Gi"))
    assert node.answer(box(2, "40Gi")) == ALLOCATION


def test_a_memory_group_outlives_the_pod_that_made_it():
    node = Node(flat(), "best-effort", **STATIC_MEMORY)
    wide, small = node.admit(box(1, "20Gi")), node.admit(box(1, "1Gi"))
    assert wide.memory == (Charge(0, "memory", 16 * GI), Charge(1, "memory", 4 * GI))
    assert small.containers[0].mems == (0, 1)
    books = node.books.release(wide.containers)
    assert books.grouped
    assert books.release(small.containers) == node.kubelet.empty_books


def test_later_containers_reuse_an_init_containers_memory():
    outcome = Node(flat(), **STATIC_MEMORY).admit(box(1, "1Gi"), init=[box(1, "3Gi")])
    assert [each.blocks[0].bytes for each in outcome.containers] == [2 * GI, GI]
    assert outcome.memory == (Charge(0, "memory", 3 * GI),)


def test_pod_scope_asks_no_hint_for_memory_types_of_init_containers_alone():
    spec = flat()
    spec["cells"][1]["hugepages"] = {"2Mi": 8}
    node = Node(spec, topologyManagerScope="pod", **STATIC_MEMORY)
    assert node.answer(box(1), init=[box(1, pages="2Mi")]) == ALLOCATION


def test_whole_cores_leave_out_the_siblings_of_reserved_cpus():
    node = Node(SMT_MACHINE, "none", reservedSystemCPUs="0-1", **options("full-pcpus-only"))
    assert node.answer(box(30)) == SMT


def test_uneven_cores_make_the_kubelet_hand_out_a_reserved_cpu():  # k8s#140495
    spec = {"cells": [{"id": 0, "cpus": "0-27"}], "cores": [f"{n}-{n + 1}" for n in range(0, 16, 2)], "kubelet": {}}
    assert Node(spec, reservedSystemCPUs="0").answer(box(2)) == ["0-1"]


GUESSES = {
    "the hint is one cell": ([0, 0, 1, 1], "single-numa-node", [1], ()),
    "all share a cell": ([1, 1], "none", [1], ()),
    "it takes them all": ([0, 1], "none", [2], ()),
    "its containers take them all": ([0, 1], "none", [1, 1], ()),
    "no hint": ([0, 1], "none", [1], (GPU,)),
    "the split inside a wide hint": ([0, 0, 1, 1], "restricted", [3], (GPU,)),
}


@pytest.mark.parametrize(("gpus", "policy", "counts", "guessed"), GUESSES.values(), ids=GUESSES)
def test_when_the_cells_of_devices_are_a_guess(gpus, policy, counts, guessed):
    assert Node(flat(gpus=gpus), policy).admit(*(box(gpus=count) for count in counts)).guessed == guessed


def test_a_pod_is_refused_if_an_unlucky_choice_of_devices_gets_it_rejected():
    # The first container takes 4 of 3 + 3. That leaves 0 + 2 or 2 + 0, which do, or 1 + 1, which does not.
    node = Node(flat(gpus=[0, 0, 0, 1, 1, 1]), "restricted")
    assert "depending on which devices" in str(node.admit(box(gpus=4), box(gpus=2)))
    assert node.answer(box(gpus=4), box(gpus=1)) == ["", ""]


def pod_level(cpu, memory="2Gi"):
    return {"resources": {"limits": {"cpu": cpu, "memory": memory}}}


GATE = {"featureGates": {"PodLevelResourceManagers": True}}
POOL = GATE | {"topologyManagerScope": "pod"}
POD_LEVEL = {
    "skipped without the gate": ({"topologyManagerScope": "pod"}, [box(2), box()], pod_level(4), ["", ""]),
    "container scope aligns those with their own": (GATE, [box(2), box()], pod_level(4), ["1-2", ""]),
    "pod scope shares out one pool": (POOL, [box(1), box(), box()], pod_level(4), ["1", "2-4", "2-4"]),
    "what no container gets stays held": (POOL, [box(1)], pod_level(4), ["2-4", "1"]),
    "a fractional budget has no pool": (POOL, [box(1), box()], pod_level("3500m"), ["", ""]),
    "the pool must fit one cell": (POOL, [box()], pod_level(8), TOPOLOGY),
    "nothing left to share": (POOL, [box(2), box()], pod_level(2), TOPOLOGY),
    "nothing left, and no strict policy": (
        POOL | {"topologyManagerPolicy": "best-effort"},
        [box(2), box()],
        pod_level(2),
        "EmptyPodSharedPoolError",
    ),
}


@pytest.mark.parametrize(("config", "apps", "budget", "expected"), POD_LEVEL.values(), ids=POD_LEVEL)
def test_pod_level_resources(config, apps, budget, expected):
    budget = {"resources": budget["resources"] | {"requests": budget["resources"]["limits"]}}
    assert Node(flat(), **config).answer(*apps, **budget) == expected


def test_a_pod_level_pool_is_charged_once():
    outcome = Node(flat(), **POOL, **STATIC_MEMORY).admit(box(), box(), **pod_level(2, "3Gi"))
    assert outcome.memory == (Charge(0, "memory", 3 * GI),)
    assert [each.mems for each in outcome.containers] == [(0,), (0,)]


def test_a_gpu_that_also_names_cells_without_cpus():  # k8s#135541
    gpus = [[index // 2, *range(2 + 8 * index, 10 + 8 * index)] for index in range(4)]
    node = Node(flat(34, with_cpus=2, gpus=gpus), "restricted", **STATIC_MEMORY)
    assert [node.answer(box(3, gpus=1)) for _ in range(5)] == [["1-3"], ["4-6"], ["9-11"], ["12-14"], TOPOLOGY]


def test_best_effort_merges_many_cells_that_no_resource_prefers():  # k8s#131738; listing the subsets would never end
    spec = flat(64, gpus=list(range(64)))
    for cell in spec["cells"]:
        cell["hugepages"] = {"2Mi": 512}
    outcome = Node(spec, "best-effort", **STATIC_MEMORY).admit(box(100, "400Gi", gpus=20, pages="10Gi"))
    assert outcome.containers[0].mems == tuple(range(27))


MESSAGES = {
    "CPUs": ("single-numa-node", {}, [box(5), box(5)], box(3), "needs 3 CPUs in one cell; the best cell has 2"),
    "wide CPUs": ("restricted", {}, [box(5)], box(10), "needs 10 CPUs in 2 cells; the best 2 have 9"),
    "widths": (
        "restricted",
        STATIC_MEMORY,
        [],
        box(9),
        "its resources need different numbers of cells (cpu 2, memory 1)",
    ),
    "apart": ("single-numa-node", {}, [box(5)], box(3, gpus=1), f"no cell has its cpu and {GPU} free together"),
    "memory": (
        "single-numa-node",
        STATIC_MEMORY,
        [],
        box(1, "17Gi"),
        "needs 17Gi memory in one cell; the best cell has 16Gi",
    ),
}


@pytest.mark.parametrize(("policy", "config", "earlier", "app", "why"), MESSAGES.values(), ids=MESSAGES)
def test_a_refusal_says_what_is_short(policy, config, earlier, app, why):
    node = Node(flat(gpus=[0]), policy, **config)
    for each in earlier:
        node.admit(each)
    assert str(node.admit(app)) == f"the kubelet would reject it ({TOPOLOGY}): {why}"


@pytest.mark.parametrize("manager", ["static", "none"])
def test_a_reserved_count_is_picked_from_the_empty_machine(manager):
    config = {"reservedSystemCPUs": "", "kubeReserved": {"cpu": "1500m"}, "systemReserved": {"cpu": 1}}
    assert format_list(Node(SMT_MACHINE, cpuManagerPolicy=manager, **config).kubelet.reserved_cpus) == "0-1,16"


def test_allocatable_memory_leaves_out_hugepages_and_reservations():
    cells = [{"id": 0, "cpus": "0-1", "memory": "8Gi", "hugepages": {"1Gi": 2}}, {"id": 3, "cpus": "2-3"}]
    node = Node({"cells": cells, "kubelet": {"reservedMemory": [{"numaNode": 0, "limits": {"memory": "1Gi"}}]}})
    assert node.kubelet.allocatable_memory == {"memory": (5 * GI, UNKNOWN_MEMORY), "hugepages-1Gi": (2 * GI, 0)}


def test_the_books_take_any_reported_blocks():
    empty = Node(flat()).kubelet.empty_books
    blocks = (
        MemoryBlock("memory", 40 * GI, (0, 1)),
        MemoryBlock("hugepages-1Gi", GI, (1,)),
        MemoryBlock("memory", 1, (9,)),
    )
    containers = [ContainerPlacement("app", blocks=blocks)]
    assert empty.hold(containers).free("memory") == (0, 0)
    assert empty.hold(containers).release(containers) == empty
    assert empty.release(containers) == empty


def test_the_books_take_the_kubelets_own_split():
    books = Node(flat()).kubelet.empty_books.corrected(
        [MemoryCell(n, (0, 1), (("memory", n * GI),)) for n in (0, 1, 7)]
    )
    assert (books.free("memory"), books.grouped) == ((0, GI), True)
