import pytest

from numafit.formats.annotations.placement import write_containers
from numafit.model.cpuset import format_list, mask_of
from tests.support.manifests import STATIC, container, cpus_of, machine, node, plan, planner_with, pod, schedule
from tests.support.recordings import NAMES, NODE, Recording, held, memory_cells, pending_pod

ONE = "single-numa-node"


def m(policy=ONE, **more):
    """Two cells with 7 free CPUs and 16Gi each."""
    return machine(**STATIC | {"topologyManagerPolicy": policy, "reservedSystemCPUs": "0,8"} | more)


def with_pages(manifest, *pages):
    for cell, count in zip(manifest["spec"]["cells"], pages, strict=True):
        cell["hugepages"] = {"2Mi": count}
    return manifest


def reporting(manifest, **status):
    return manifest | {"status": status}


STATIC_MEMORY = {"memoryManagerPolicy": "Static"}
PAGES = {"hugepages-2Mi": "2Gi"}
GPUS = m(devices=[0, 0, 1, 1])
MEMORYLESS = m(memory=["16Gi", 0])
TWO = [container("app", 5), container("second", 5)]

# Each row ends with the pod under test, and wants its cells or a part of its message.
CASES = {
    "restricted needs equal widths": (  # kubernetes/kubernetes#128669
        [m("restricted", memory="8Gi", **STATIC_MEMORY), pod(cpu=1, memory="9Gi")],
        "TopologyAffinityError",
    ),
    "a fraction of a CPU has no width": (
        [m("restricted", memory="8Gi", **STATIC_MEMORY), pod(cpu="200m", memory="9Gi")],
        [0, 1],
    ),
    "unmanaged memory and storage are not aligned": (  # kubernetes-sigs/scheduler-plugins#645
        [GPUS, pod(cpu=2, memory="20Gi", more={"ephemeral-storage": "1Gi"})],
        [0],
    ),
    "a Burstable pod's CPUs are not aligned": ([GPUS, pod(cpu=12, request=10)], []),
    "its devices are": ([GPUS, pod(cpu=2, request=1, gpus=3)], "TopologyAffinityError"),
    "hugepages count by cell": (  # kubevirt/kubevirt#6981
        [with_pages(m(**STATIC_MEMORY), 1290, 758), pod(more=PAGES, policy=ONE)],
        [0],
    ),
    "pages that others use count too": (
        [
            reporting(with_pages(m(**STATIC_MEMORY), 1290, 758), unplanned={"0": {"hugepages-2Mi": 400 << 21}}),
            pod(more=PAGES, policy=ONE),
        ],
        "needs 2Gi hugepages-2Mi beside the CPUs that the kubelet picks, where 1.73Gi is free",
    ),
    "a device with no cell goes anywhere": (  # k8snetworkplumbingwg/sriov-network-device-plugin#160
        [m(devices=[[]]), pod("full", 7), pod(cpu=4, gpus=1, policy=ONE)],
        [1],
    ),
    "a pod's policy need not be the node's": ([m("best-effort"), pod(cpu=4, policy=ONE)], [0]),
    "a looser kubelet does not loosen the pod": (
        [m("best-effort"), pod("a", 5), pod("b", 5), pod(cpu=3, policy=ONE)],
        "would span 2 cells, and its policy allows 1",
    ),
    "containers may land apart": ([m(), pod(containers=TWO)], [0, 1]),
    "but not in a strict pod": ([m(), pod(containers=TWO, policy=ONE)], "would span 2 cells"),
    "restricted may span what it must": ([m("best-effort"), pod(cpu=8, policy="restricted")], [0, 1]),
    "strict memory must fit where the kubelet goes": (
        [m(memory=["2Gi", "16Gi"]), pod(cpu=2, memory="4Gi", policy=ONE)],
        "needs 4Gi memory beside the CPUs that the kubelet picks, where 2Gi is free",
    ),
    "the kubelet takes a memoryless cell": ([MEMORYLESS, pod("full", 7), pod(cpu=2)], [1]),
    "a strict pod refuses it": ([MEMORYLESS, pod("full", 7), pod(cpu=2, policy=ONE)], "a cell that has no memory"),
    "a Burstable pod cannot be strict": ([m(), pod(cpu=2, request=1, policy=ONE)], "only Guaranteed pods"),
    "nor bound": ([m(), pod(cpu=2, request=1, bind="cores")], "only Guaranteed pods"),
    "but it may wish": ([m(), pod(cpu=2, request=1, policy="best-effort")], []),
    "the kubelet has no cell binding": ([m(), pod(cpu=2, bind="cell")], "has no cell binding"),
    "it packs cores": ([m(threads=2), pod(cpu=2, smt="spread")], "would not give it one thread a core"),
    "pod-level resources switch the managers off": (
        [m(), pod(cpu=2, policy=ONE, resources={"limits": {"cpu": "2", "memory": "64Mi"}})],
        "skips pods that have pod-level resources",
    ),
    "a strict pod avoids an unknown option": (
        [m(cpuManagerPolicyOptions={"future-option": "true"}), pod(cpu=2, policy=ONE)],
        "future-option=true",
    ),
    "others do not": ([m(cpuManagerPolicyOptions={"future-option": "true"}), pod(cpu=2)], [0]),
}


@pytest.mark.parametrize(("manifests", "expected"), CASES.values(), ids=list(CASES))
def test_outcome(manifests, expected):
    *earlier, entry = plan(*manifests).values()
    assert all(each["node"] for each in earlier)
    if isinstance(expected, list):
        assert entry.get("cells") == expected, entry
    else:
        assert entry["node"] is None
        assert expected in entry["message"]


def test_a_pod_waits_until_one_cell_has_room():  # kubernetes/kubernetes#84869
    planner = planner_with(m())
    message = schedule(planner, pod("a", 5), pod("b", 5), pod("web", 3))["web"]["message"]
    assert "needs 3 CPUs in one cell; the best cell has 2 (free in the cells of node: 2, 2)" in message
    planner.delete(pod("b"))
    assert schedule(planner)["web"]["cells"] == [1]


def test_memory_groups_block_and_outlive_their_maker():  # kai-scheduler/KAI-Scheduler#2013
    planner = planner_with(m("best-effort", **STATIC_MEMORY))
    small, large = pod("small", 1, "1Gi"), pod("large", 1, "20Gi")
    assert schedule(planner, small, large)["large"]["node"] is None
    planner.delete(small)
    assert schedule(planner)["large"]["containers"]["app"]["mems"] == "0-1"
    assert schedule(planner, small)["small"]["containers"]["app"]["mems"] == "0-1"
    planner.delete(large)
    assert schedule(planner, pod("late", 1, "1Gi"))["late"]["containers"]["app"]["mems"] == "0-1"


@pytest.mark.parametrize(("kubelet", "held_by_first"), [(STATIC, 3), ({}, 2)])
def test_init_containers_leak_cpus_only_under_the_kubelet(kubelet, held_by_first):  # kubernetes/kubernetes#112228
    cores = {"cores": ["0,4", "1,5", "2,6", "3,7"]}
    planner = planner_with(machine(cells=1, spec=cores, reservedSystemCPUs="0", **kubelet))
    pods = [pod(name, 2, bind="cores", initContainers=[container("init", 1)]) for name in "abc"]
    placed = schedule(planner, *pods, pod("last", 1, bind="cores"))
    assert planner.cluster.ledger.entries["node"].holdings["default/a"].exclusive_cpus.bit_count() == held_by_first
    assert (placed["last"]["node"] is None) == bool(kubelet)


def test_starting_frees_an_init_containers_memory():
    planner = planner_with(m(cpus=[16], **STATIC_MEMORY), node(memory="64Gi"))
    first = pod("first", 1, "1Gi", initContainers=[container("init", 1, "12Gi")])
    assert schedule(planner, first, pod("next", 1, "8Gi"))["next"]["node"] is None
    assert schedule(planner, first | {"status": {"phase": "Running"}})["next"]["node"] == "node"


def test_a_gpu_on_one_of_34_cells():  # kubernetes/kubernetes#135541
    memory = ["64Gi" if cell in (0, 1, 2, 10, 18, 26) else 0 for cell in range(34)]
    gb200 = m("best-effort", cpus=[8, 8] + [0] * 32, memory=memory, devices=[2, 10, 18, 26], **STATIC_MEMORY)
    assert len(cpus_of(plan(gb200, pod(cpu=4, gpus=1))["pod"])) == 4


def report_of(recording, holders, state):
    books = {str(cell.cell): {"group": list(cell.group), "free": dict(cell.free)} for cell in memory_cells(state)}
    pods = {uid: write_containers(containers) for uid, containers in holders.items()}
    return reporting(recording.nodetopology, pods=pods, memoryManager=books)


@pytest.mark.parametrize("name", NAMES)
def test_the_planner_answers_as_the_real_kubelet_did(name):
    """The recorded state comes in as a report only where the kubelet's choice was arbitrary, or pods started."""
    recording, holders = Recording(name), {}
    planner = planner_with(recording.node, recording.nodetopology)
    for step in recording.steps:
        if step["op"] == "delete":
            planner.delete(pod(step["name"]))
            del holders[step["name"]]
            continue
        entry = schedule(planner, pending_pod(step))[step["name"]]
        # A verdict that hangs on the kubelet's arbitrary choice of devices is a refusal for us.
        assert bool(entry["node"]) == step["admitted"] or "may reject it" in entry.get("message", ""), step["name"]
        if not step["admitted"]:
            planner.delete(pod(step["name"]))
            continue
        holders[step["name"]] = held(step, running="running" in step)
        holding = planner.cluster.ledger.entries[NODE].holdings.get(step["name"])
        if holding is None:
            planner.apply(pending_pod(step) | {"spec": step["pod"]["spec"]})
        elif not (holding.guessed and len(holding.containers) > 1):
            assert {name: (got["cpus"], got["mems"]) for name, got in entry["containers"].items()} == {
                each.name: (format_list(each.cpus), format_list(mask_of(each.mems)))
                for each in held(step)
                if not each.init
            }, step["name"]
        if holding is None or holding.guessed or "running" in step:
            planner.apply(report_of(recording, holders, step.get("running", step)["after"]))


def test_a_node_whose_kubelet_picks_any_device_ranks_below_one_that_aligns_it():
    anywhere, aligned = m("none", name="a", devices=[0, 1]), m(name="b", devices=[0, 1])
    wanting = pod(cpu=2, gpus=1, policy="best-effort")
    assert plan(anywhere, aligned, wanting)["pod"]["node"] == "b"
    assert "from another cell" in plan(anywhere, wanting)["pod"]["warnings"][0]
