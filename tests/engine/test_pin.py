from functools import partial

import pytest

from tests.support.manifests import container, cpus_of, machine, node, plan, planner_with, pod, schedule

# Without `fragmentation`, so that where a pod lands does not depend on the pods behind it.
plan = partial(plan, config={"tiers": [{"plugins": [{"name": "numa-aware"}]}]})

ONE = "single-numa-node"
SMT = machine(threads=2, reservedSystemCPUs="0-1")
CCX = machine(cpus=16, threads=2, l3=8, reservedSystemCPUs="0")
ISOLATED = machine(reservedSystemCPUs="0", spec={"isolated": "4-7"})
MEMORYLESS = machine(cpus=4, cells=4, memory=["8Gi", 0, "8Gi", "8Gi"])
HYBRID = machine(cells=1, cpus=8, reservedSystemCPUs="0", spec={"cores": ["0-1", "2-3", "4-5", "6", "7"]})
REQUIRED = {"numafit.io/isolated": "required"}


def taken(name, cpu, memory="64Mi", **wishes):
    return pod(name, cpu, memory, policy=ONE, **wishes)


def far_apart(manifest, *close):
    for cell in manifest["spec"]["cells"]:
        others = range(len(manifest["spec"]["cells"]))
        cell["distances"] = {o: 10 if o == cell["id"] else 12 if {o, cell["id"]} in close else 32 for o in others}
    return manifest


# Each row ends with the pod under test. It wants (cells, cpus, exclusive, mems) for the container "app".
PLACED = {
    "a strict pod gets one cell and its memory": ([machine(), pod(cpu=4, policy=ONE)], ([0], "0-3", True, "0")),
    "best effort leaves memory open": ([machine(), pod(cpu=4, policy="best-effort")], ([0], "0-3", True, "")),
    "a pod that asks nothing gets the shared pool": ([machine(), pod(cpu=4)], ([], "", False, "")),
    "policy none alone binds nothing": ([machine(), pod(cpu=4, policy="none")], ([], "", False, "")),
    "the tighter cell is filled": ([machine(reservedSystemCPUs="8-9"), taken("pod", 4)], ([1], "10-13", True, "1")),
    "memory picks the cell too": (
        [machine(memory=["2Gi", "16Gi"]), taken("pod", 2, "4Gi")],
        ([1], "8-9", True, "1"),
    ),
    "whole cores come first": ([SMT, taken("odd", 1), taken("pod", 2)], ([0], "4-5", True, "0")),
    "an odd CPU fills a split core": ([SMT, taken("odd", 1), taken("pod", 3)], ([0], "3-5", True, "0")),
    "spread takes one thread a core": ([SMT, taken("pod", 3, smt="spread")], ([0], "2,4,6", True, "0")),
    "full skips a split core": ([SMT, taken("odd", 3), taken("pod", 4, smt="full")], ([1], "8-11", True, "1")),
    "full makes an odd count with a small core": ([HYBRID, taken("pod", 3, smt="full")], ([0], "2-3,6", True, "0")),
    "one L3 group, the tighter": ([CCX, taken("pod", 4)], ([0], "2-5", True, "0")),
    "one L3 group rather than two": ([CCX, taken("pod", 8)], ([0], "8-15", True, "0")),
    "cache takes a whole group without the reserved CPU": (
        [CCX, pod(cpu=4, bind="cache")],
        ([0], "1-7", False, ""),
    ),
    "cache takes the least bound group": (
        [CCX, pod("first", 4, bind="cache"), pod(cpu=4, bind="cache")],
        ([0], "8-15", False, ""),
    ),
    "cache takes two groups for a larger limit": ([CCX, pod(cpu=10, bind="cache")], ([0], "1-15", False, "")),
    "cache acts as cores without small groups": ([machine(), pod(cpu=2, bind="cache")], ([0], "0-1", True, "")),
    "a limit above the request is shareable": (
        [machine(reservedSystemCPUs="0"), pod(cpu=4, request=1, bind="cores")],
        ([0], "1-4", False, ""),
    ),
    "shareable CPUs are the least bound": (
        [machine(), *(pod(name, 4, request=1, bind="cores") for name in ("a", "b", "pod"))],
        ([1], "8-11", False, ""),
    ),
    "they overlap only when all are bound": (
        [machine(cells=1), *(pod(name, 6, request=1, bind="cores") for name in ("a", "pod"))],
        ([0], "0-3,6-7", False, ""),
    ),
    "bound CPUs are not made exclusive": (
        [machine(cells=1), pod("shared", 4, request=1, bind="cores"), taken("pod", 3)],
        ([0], "4-6", True, "0"),
    ),
    "a BestEffort pod is bound to a cell": ([machine(), pod(cpu=None, policy=ONE)], ([0], "0-7", False, "0")),
    "cores acts as cell for a fraction": ([machine(), pod(cpu="500m", bind="cores")], ([0], "0-7", False, "")),
    "a cell's pool has reserved CPUs but no exclusive ones": (
        [machine(cells=1, reservedSystemCPUs="0"), taken("owner", 3), pod(cpu=2, bind="cell")],
        ([0], "0,4-7", False, ""),
    ),
    "strict reservation keeps them out": (
        [
            machine(cells=1, reservedSystemCPUs="0", cpuManagerPolicyOptions={"strict-cpu-reservation": "true"}),
            pod(cpu=2, bind="cell"),
        ],
        ([0], "1-7", False, ""),
    ),
    "exclusive CPUs leave a cell pod its request": (
        [machine(), pod("cell", 5, request=5, bind="cell"), taken("pod", 4)],
        ([1], "8-11", True, "1"),
    ),
    "isolated CPUs on demand": ([ISOLATED, taken("pod", 2, annotations=REQUIRED)], ([0], "4-5", True, "0")),
    "isolated CPUs are spared": ([ISOLATED, taken("pod", 2)], ([0], "1-2", True, "0")),
    "isolated CPUs go wholly if nothing else fits": (
        [ISOLATED, taken("large", 8), taken("pod", 4)],
        ([0], "4-7", True, "0"),
    ),
    "restricted spans what it must": ([machine(), pod(cpu=10, policy="restricted")], ([0, 1], "0-9", True, "0-1")),
    "restricted counts reservations": (
        [machine(reservedSystemCPUs="0,8"), pod(cpu=8, policy="restricted")],
        ([0, 1], "1-7,9", True, "0-1"),
    ),
    "the closest cells": (
        [far_apart(machine(cells=4, cpus=4), {1, 3}), pod(cpu=8, policy="best-effort")],
        ([1, 3], "4-7,12-15", True, ""),
    ),
    "the closest cells among many": (
        [far_apart(machine(cells=34, cpus=2), {20, 31}), pod(cpu=4, policy="restricted")],
        ([20, 31], "40-41,62-63", True, "20,31"),
    ),
    "a memoryless cell is passed over": (  # kubernetes-sigs/scheduler-plugins#626
        [MEMORYLESS, pod(cpu=8, memory="4Gi", policy="restricted")],
        ([0, 2], "0-3,8-11", True, "0,2"),
    ),
    "CPUs go to the device's cell": ([machine(devices=[1]), taken("pod", 2, gpus=1)], ([1], "8-9", True, "1")),
    "CPUs are split as the devices are": (
        [machine(devices=[0, 1, 1, 1]), pod(cpu=8, gpus=4, policy="restricted")],
        ([0, 1], "0-1,8-13", True, "0-1"),
    ),
    "CPUs follow the kubelet's memory": (
        [machine(memory=["2Gi", "16Gi"], memoryManagerPolicy="Static"), pod(cpu=2, memory="4Gi", bind="cores")],
        ([1], "8-9", True, "1"),
    ),
    "an offline CPU leaves a whole small core": (  # kubernetes/kubernetes#124066
        [
            machine(cpus=[7], reservedSystemCPUs="0-1", spec={"cores": ["0,4", "1,5", "2,6", "3"]}),
            taken("pod", 5),
        ],
        ([0], "2-6", True, "0"),
    ),
    "a reserved CPU is not given with its sibling": (  # kubernetes/kubernetes#140495
        [HYBRID, taken("pod", 2)],
        ([0], "2-3", True, "0"),
    ),
}


@pytest.mark.parametrize(("manifests", "expected"), PLACED.values(), ids=list(PLACED))
def test_placed(manifests, expected):
    entry = plan(*manifests)["pod"]
    assert entry["node"], entry["message"]
    assert (entry["cells"], *entry["containers"]["app"].values()) == expected


HALF_FULL = [machine(reservedSystemCPUs="0,8"), taken("a", 5), taken("b", 5)]
REFUSED = {
    "no cell has the CPUs": (
        [*HALF_FULL, taken("pod", 3)],
        "needs 3 CPUs in one cell; the best cell has 2 (free in the cells of node: 2, 2)",
    ),
    "no cell has the memory": (
        [machine(), taken("pod", 1, "20Gi")],
        "needs 20Gi memory in one cell; the best cell has 16Gi",
    ),
    "restricted would not need two": ([*HALF_FULL, pod(cpu=3, policy="restricted")], "needs 3 CPUs in one cell"),
    "restricted would not need three": (
        [machine(cells=3), *(taken(name, 5) for name in "abc"), pod(cpu=7, memory="20Gi", policy="restricted")],
        "would span 3 cells, and its policy allows 2",
    ),
    "the node's total is short": ([machine(), taken("pod", 20)], "1 Insufficient cpu (needs 20; at most 16 free)"),
    "only a memoryless cell is left": (
        [MEMORYLESS, *(taken(name, 4) for name in "abc"), taken("pod", 2)],
        "not counting cells that have no memory",
    ),
    "no cell has both": (
        [machine(cpus=[8, 0], memory=[0, "8Gi"]), taken("pod", 2)],
        "no cell has both CPUs and memory",
    ),
    "an odd count of whole cores": ([SMT, taken("pod", 3, smt="full")], "its CPU count, 3, is odd"),
    "too few cores to spread": ([SMT, taken("pod", 5, smt="spread")], "5 CPUs on separate cores in one cell"),
    "no isolated CPUs": ([machine(), taken("pod", 2, annotations=REQUIRED)], "has no isolated CPUs"),
    "isolated CPUs are not mixed with others": ([ISOLATED, taken("a", 8), taken("pod", 6)], "needs 6 CPUs in one cell"),
    "the shared pool would run dry": ([machine(), taken("a", 8), taken("pod", 8)], "without emptying the shared pool"),
    "the device's cell is unknown": ([machine(devices=[0, 0, 1]), taken("pod", 2, gpus=2)], "topologyManagerPolicy"),
    "the device's cell is full": (
        [machine(devices=[1], memory=["1Gi", "16Gi"]), taken("a", 7, "2Gi"), taken("pod", 2, gpus=1)],
        "needs 2 CPUs in the cell that the kubelet picks, which has 1",
    ),
    "the node has no report": ([node(), taken("pod", 2)], "has no topology report"),
    "memory without CPUs is not for pods": (
        [machine(cpus=[8, 0], memory=["4Gi", "64Gi"]), node(memory="68Gi"), pod(memory="8Gi", bind="cores")],
        "needs 8Gi memory; all cells together have 4Gi",
    ),
}


@pytest.mark.parametrize(("manifests", "expected"), REFUSED.values(), ids=list(REFUSED))
def test_refused(manifests, expected):
    *earlier, entry = plan(*manifests).values()
    assert all(each["node"] for each in earlier)
    assert entry["node"] is None
    assert entry["message"].startswith("0/1 nodes are available: ")
    assert expected in entry["message"]


def test_an_unbound_l3_group_that_is_too_small_does_not_draw_pods_to_its_cell():
    pods = (pod(f"p{index}", 4, request="100m", bind="cache") for index in range(6))
    entries = plan(machine(l3=4, reservedSystemCPUs="0"), *pods).values()
    assert sorted(min(cpus_of(entry)) for entry in entries) == [4, 4, 8, 8, 12, 12]


def test_containers_share_an_l3_group_that_holds_them_all():
    containers = [container("app", 3), container("proxy", 2)]
    entry = plan(machine(cells=1, cpus=16, l3=8, reservedSystemCPUs="0-4"), taken("pod", 1, containers=containers))
    assert cpus_of(entry["pod"]) | cpus_of(entry["pod"], "proxy") == {8, 9, 10, 11, 12}


@pytest.mark.parametrize("request_", [None, 1], ids=["exclusive", "shareable"])
def test_each_container_runs_beside_its_own_device(request_):
    containers = [container(name, cpu, gpus=1, request=request_) for name, cpu in (("app", 3), ("larger", 4))]
    two_cells = machine(devices=[0, 1], topologyManagerPolicy=ONE)
    entry = plan(two_cells, pod(policy="restricted", bind="cores", containers=containers))["pod"]
    assert cpus_of(entry) <= set(range(8))
    assert len(cpus_of(entry, "larger") & set(range(8, 16))) >= 3


def test_a_refusal_shows_no_free_amounts_that_it_did_not_count():
    entry = plan(
        machine(),
        pod("a", 6, request=1, bind="cores"),
        taken("b", 2),
        taken("c", 2),
        taken("d", 1),
        taken("pod", 9, request=1, bind="cores"),
    )["pod"]
    assert entry["message"].endswith("needs 9 CPUs to bind in one cell; the best cell has 6.")


def test_best_effort_takes_a_memoryless_cell_last_and_says_so():
    planner = planner_with(far_apart(machine(cpus=4, cells=3, memory=["8Gi", 0, "8Gi"]), {1, 2}))
    placed = schedule(planner, *(pod(name, cpu, "1Gi", bind="cores") for name, cpu in (("a", 4), ("b", 4), ("c", 3))))
    assert [entry["cells"] for entry in placed.values()] == [[0], [2], [1, 2]]
    assert cpus_of(placed["c"]) == {4, 5, 6}
    assert "no memory" in placed["c"]["warnings"][0]
    assert planner.cluster.ledger.entries["node"].state.free_memory("memory") == (7 << 30, 0, 6 << 30)


def test_any_other_node_beats_a_memoryless_cell():
    fleet = machine("a", cpus=[2, 8], memory=["8Gi", 0]), machine("b", cells=4, cpus=2)
    assert plan(*fleet, pod(cpu=6, bind="cores"))["pod"]["node"] == "b"


def test_only_whole_number_app_containers_and_sidecars_hold_cpus():
    inits = [container("setup", 6), container("proxy", 1, sidecar=True)]
    manifest = pod(policy=ONE, initContainers=inits, containers=[container("app", 2), container("logs", "500m")])
    assert plan(machine(), manifest)["pod"]["containers"] == {
        "proxy": {"cpus": "2", "exclusive": True, "mems": "0"},
        "app": {"cpus": "0-1", "exclusive": True, "mems": "0"},
        "logs": {"cpus": "", "exclusive": False, "mems": "0"},
    }


def test_a_cell_pod_is_shown_without_the_cpus_that_later_pods_took():
    placed = plan(machine(cells=1), pod("cell", None, bind="cell"), taken("owner", 3))
    assert cpus_of(placed["cell"]) == {3, 4, 5, 6, 7}


def test_the_pool_keeps_a_cpu_when_reserved_ones_are_closed():  # kubernetes/kubernetes#141196
    closed = machine(reservedSystemCPUs="0,8", cpuManagerPolicyOptions={"strict-cpu-reservation": "true"})
    placed = plan(closed, pod("shared", None), taken("first", 7), taken("second", 7), taken("smaller", 6))
    assert [bool(entry["node"]) for entry in placed.values()] == [True, True, False, True]


def test_a_gpu_on_a_cell_without_cpus_gets_the_nearest_cpus():  # kubernetes/kubernetes#135541
    memory = ["64Gi" if cell in (0, 1, 2, 10, 18, 26) else 0 for cell in range(34)]
    gb200 = far_apart(machine(cpus=[8, 8] + [0] * 32, memory=memory, devices=[18]), {1, 18})
    placed = plan(gb200, taken("pod", 4, gpus=1), pod("large", 1, "200Gi", bind="cores"))
    assert cpus_of(placed["pod"]) == {8, 9, 10, 11}
    assert placed["large"]["node"] is None


@pytest.mark.parametrize("cells", [8, 16])
def test_four_resources_share_one_cell(cells):  # kubernetes/kubernetes#131738
    many = machine(cells=cells, devices=range(cells), topologyManagerPolicy=ONE, memoryManagerPolicy="Static")
    for cell in many["spec"]["cells"][3:]:
        cell["hugepages"] = {"2Mi": 512}
    assert plan(many, taken("pod", 2, gpus=1, more={"hugepages-2Mi": "512Mi"}))["pod"]["cells"] == [3]


def test_cell_ids_with_gaps_and_cpus_in_no_cell():
    cells = [{"id": 3, "cpus": "2-3"}, {"id": 72, "cpus": "4-7"}]
    sparse = machine(spec={"cells": cells, "cores": ["0", "1"]})
    placed = plan(sparse, taken("a", 4), taken("b", 2), pod("c", 1, bind="cores"))
    assert [entry.get("cells") for entry in placed.values()] == [[72], [3], None]
