import numpy as np
import pytest

from numafit.engine.plugins.fragmentation.slots import SlotValue, TabulatedSlotValue
from numafit.model.errors import InputError
from tests.support.manifests import STATIC, machine, node, plan, planner_with, pod, schedule

ONE = "single-numa-node"
GI = 1 << 30


def tiers(*names, **arguments):
    """One tier for each plugin, in order. `arguments` are those of the first."""
    plugins = [{"name": name, "arguments": {} if index else arguments} for index, name in enumerate(names)]
    return {"ranking": "ordered", "tiers": [{"plugins": [plugin]} for plugin in plugins]}


PACK, SPREAD = tiers("bestfit"), tiers("bestfit", **{"bestfit.strategy": "spread"})


@pytest.fixture(params=["pin", "predict"])
def cell(request):
    """Builds a node of one cell with so many free CPUs."""
    kubelet = STATIC if request.param == "predict" else {"topologyManagerPolicy": ONE}

    def build(name, cpus, memory="16Gi", gpus=0):
        return machine(name, cpus=[cpus + 1], memory=memory, devices=[0] * gpus, reservedSystemCPUs="0", **kubelet)

    return build


def strict(name, cpu, memory="64Mi", **more):
    return pod(name, cpu, memory, policy=ONE, **more)


def nodes_of(placed):
    return [entry["node"] for entry in placed.values()]


def refused(placed):
    return nodes_of(placed).count(None)


@pytest.mark.parametrize(
    ("config", "count"),
    [(None, 0), (PACK, 1), (tiers("fragmentation", weight=0), 1)],
    ids=["by default", "packing alone", "weight 0"],
)
def test_a_small_pod_takes_what_the_waiting_pods_could_not_use(cell, config, count):
    pods = strict("small", 2), strict("one", 8), strict("two", 8)
    assert refused(plan(cell("a", 8), cell("b", 10), *pods, config=config)) == count


def test_memory_and_hugepages_count_as_cpus_do(cell):
    pods = strict("small", 1, "2Gi"), strict("one", 1, "8Gi"), strict("two", 1, "8Gi")
    assert not refused(plan(cell("a", 8, "8Gi"), cell("b", 8, "10Gi"), *pods))
    nodes = [node(name, **{"hugepages-1Gi": size}) for name, size in (("a", "8Gi"), ("b", "10Gi"))]
    pods = [pod(f"pod-{index}", more={"hugepages-1Gi": size}) for index, size in enumerate(("2Gi", "8Gi", "8Gi"))]
    assert not refused(plan(*nodes, *pods))


def test_it_chooses_among_the_cells_of_a_pin_node():
    placed = plan(machine(cpus=[9, 10], reservedSystemCPUs="0"), strict("small", 2), strict("one", 8), strict("two", 8))
    assert placed["small"]["cells"] == [1] and not refused(placed)


def test_a_running_pod_counts_until_it_is_gone(cell):
    running, small = strict("running", 8, nodeSelector={"kubernetes.io/hostname": "c"}), strict("small", 2)
    planner = planner_with(cell("a", 8), cell("b", 10), cell("c", 8))
    schedule(planner, running)
    assert schedule(planner, small)["small"]["node"] == "b"
    planner.delete(small)
    planner.delete(running)
    assert schedule(planner, small)["small"]["node"] == "a"


def test_the_last_slot_of_a_kind_is_dearer_than_one_of_many(cell):
    # On a it takes one of several slots for much memory, and on b the only slot for many CPUs.
    nodes = [cell("b", 16, "4Gi"), *(cell(f"a{index}", 4, "64Gi") for index in range(4))]
    placed = plan(*nodes, strict("small", 2, "2Gi"), strict("cpus", 16), strict("memory", 1, "64Gi"))
    assert nodes_of(placed) == ["a0", "b", "a1"]


def test_a_pod_that_is_greedy_for_its_gpu_goes_where_no_large_pod_would_fit_anyway(cell):
    # With two usual GPU pods each, a has the 16 CPUs left that the large pod needs, and b has 14.
    nodes = cell("a", 24, "16Gi", gpus=2), cell("b", 22, "64Gi", gpus=2)
    pods = (
        strict("greedy", 6, gpus=1),
        *(strict(f"usual-{index}", 4, gpus=1) for index in range(3)),
        strict("large", 16),
    )
    placed = plan(*nodes, *pods)
    assert placed["greedy"]["node"] == "b" and not refused(placed)


def test_free_devices_outrank_it(cell):
    pods = strict("small", 2), strict("one", 8), strict("two", 8)
    assert plan(cell("a", 8), cell("b", 10, gpus=1), *pods)["small"]["node"] == "a"


@pytest.mark.parametrize("others", [40, 1100], ids=["exact", "tabulated"])
def test_in_a_large_fleet_too(others):
    fleet = node("a", cpu=8), node("b", cpu=10), *(node(f"tiny-{index}", cpu=1) for index in range(others))
    assert not refused(plan(*fleet, pod("small", 2), pod("one", 8), pod("two", 8)))


def test_the_largest_node_is_kept_whole_for_a_pod_that_has_not_come_yet():
    planner = planner_with(node("large", cpu=64), *(node(f"small-{index}", cpu=16) for index in range(40)))
    assert "large" not in nodes_of(schedule(planner, *(pod(f"pod-{index}", 7 + index % 2 * 3) for index in range(40))))
    assert schedule(planner, pod("whole", 57))["whole"]["node"] == "large"


def test_the_table_is_exact_on_its_grid():
    needs = np.array([[4000, 8000, 30000], [8 * GI, 32 * GI, 64 * GI], [1, 2, 0]], np.float64)
    weights, beside = np.array([500.0, 300, 700]), np.array([[0, 0, 4000], [0, 0, 8 * GI], [0, 0, 0]], np.float64)
    rooms = np.random.default_rng(0).integers(1, [[65], [65], [5]], (3, 500)) * np.array([[1000.0], [4 * GI], [1]])
    exact = SlotValue(needs, weights, beside).loss(rooms, needs[:, :1])
    table = TabulatedSlotValue(needs, weights, beside, np.array([64000.0, 256 * GI, 4]))
    assert len(set(exact)) > 3 and np.array_equal(table.loss(rooms, needs[:, :1]), exact)


@pytest.mark.parametrize(("config", "nodes"), [(PACK, "aaab"), (SPREAD, "abca")], ids=["pack", "spread"])
def test_users_can_pack_or_spread_instead(cell, config, nodes):
    pods = (strict(f"pod-{index}", 2) for index in range(4))
    assert "".join(nodes_of(plan(*(cell(name, 6) for name in "abc"), *pods, config=config))) == nodes


def test_an_unknown_strategy_is_refused():
    with pytest.raises(InputError, match=r"bestfit\.strategy is 'scatter'; write pack or spread"):
        plan(config=tiers("bestfit", **{"bestfit.strategy": "scatter"}))
