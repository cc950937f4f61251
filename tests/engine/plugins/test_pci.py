import pytest

from numafit.model.errors import InputError
from tests.support.manifests import GPU, STATIC, cpus_of, machine, node, plan, pod

ONE = "single-numa-node"
NIC, KVM = "intel.com/sriov_netdevice", "devices.kubevirt.io/kvm"


@pytest.fixture(params=["pin", "predict"])
def kubelet(request):
    return STATIC if request.param == "predict" else {"topologyManagerPolicy": ONE}


def having(*devices):
    """A NodeTopology's `spec` for devices given as a resource followed by its cells."""
    listed = [{"resource": name, "id": f"d{at}", "cells": cells} for at, (name, *cells) in enumerate(devices)]
    return {"devices": listed}


def strict(name="pod", cpu=2, memory="64Mi", **more):
    return pod(name, cpu, memory, policy=ONE, **more)


def tiers(**plugins):
    return {"tiers": [{"plugins": [{"name": name, "arguments": given} for name, given in plugins.items()]}]}


def where(entry):
    return entry["node"], entry.get("cells")


@pytest.mark.parametrize("resource", [GPU, NIC, "example.org/fpga"])
def test_a_pod_with_a_device_runs_on_its_cell(kubelet, resource):
    placed = plan(machine(spec=having((resource, 1)), **kubelet), strict(more={resource: 1}))["pod"]
    assert placed["cells"] == [1] and cpus_of(placed) == {8, 9}


# Node a wins every tie, and it is the tighter fit too. Each row has the devices of a, those of b, and the winner.
NODES = {
    "no devices anywhere": ([], [], "a"),
    "a node with none": ([(GPU, 0)], [], "b"),
    "a node with none beats a cell with none": ([(GPU, 1)], [], "b"),
    "a cell with none beats a node with fewer": ([(GPU, 0), (GPU, 1)], [(GPU, 1)] * 8, "b"),
    "fewer in the cell": ([(GPU, 0), (GPU, 1)] * 2, [(GPU, 0), *[(GPU, 1)] * 7], "b"),
    "then fewer on the node": ([(GPU, 1)] * 3, [(GPU, 1)] * 2, "b"),
    "kinds of device add up": ([(GPU, 1), (NIC, 1)], [(GPU, 1)], "b"),
    "kvm is no hardware": ([(KVM,)] * 100, [], "a"),
    "a device with no affinity counts for its node": ([(NIC,)], [], "b"),
    "and for each of its cells": ([(NIC,)], [(NIC, 1)], "b"),
    "a device on both cells counts for both": ([(NIC, 0, 1)], [(NIC, 1)] * 2, "b"),
}


@pytest.mark.parametrize(("on_a", "on_b", "winner"), NODES.values(), ids=list(NODES))
def test_a_pod_without_devices_prefers(kubelet, on_a, on_b, winner):
    a, b = machine("a", spec=having(*on_a), **kubelet), machine("b", cpus=16, spec=having(*on_b), **kubelet)
    assert where(plan(a, b, strict())["pod"]) == (winner, [0])


@pytest.mark.parametrize("unbound", [pod(cpu=None), pod(cpu=2, request=1)], ids=["BestEffort", "Burstable"])
def test_a_pod_that_takes_no_cell_prefers_a_node_without_devices(kubelet, unbound):
    nodes = machine("a", devices=[1], **kubelet), machine("b", cpus=16, **kubelet)
    assert plan(*nodes, unbound)["pod"]["node"] == "b"


def test_devices_count_on_a_node_without_a_report():
    assert plan(node("a", **{GPU: 1}), node("b", cpu=64), pod())["pod"]["node"] == "b"


def test_a_device_that_is_taken_no_longer_counts(kubelet):
    nodes = machine("a", devices=[0, 0], **kubelet), machine("b", cpus=16, devices=[1], **kubelet)
    user = strict("user", gpus=2, nodeSelector={"kubernetes.io/hostname": "a"})
    assert plan(*nodes, strict())["pod"]["node"] == "b"
    assert plan(*nodes, user, strict())["pod"]["node"] == "a"


def test_a_pod_that_asks_only_for_kvm_keeps_away_from_gpus(kubelet):
    a = machine("a", spec=having((KVM,), (GPU, 0)), **kubelet)
    b = machine("b", cpus=16, spec=having((KVM,)), **kubelet)
    assert plan(a, b, strict(more={KVM: 1}))["pod"]["node"] == "b"


def test_no_pod_is_refused_to_spare_a_device(kubelet):
    crowded = machine(devices=[0, 1], reservedSystemCPUs="0", **kubelet)
    placed = plan(crowded, strict("first", 8), strict("second", 7))
    assert [where(entry) for entry in placed.values()] == [("node", [1]), ("node", [0])]


def test_a_predict_node_is_ranked_by_the_cell_that_its_kubelet_takes():
    a, b = machine("a", devices=[0], **STATIC), machine("b", devices=[1, 1], **STATIC)
    assert where(plan(a, b, strict())["pod"]) == ("b", [0])
    # Too large for what is left of cell 0, it now lands beside the GPUs of b and away from that of a.
    held = [strict(f"on-{name}", 7, nodeSelector={"kubernetes.io/hostname": name}) for name in "ab"]
    assert where(plan(a, b, *held, strict())["pod"]) == ("a", [1])


CELLS = {
    "the cell with none": ({"devices": [0]}, [1]),
    "the cell with fewer": ({"devices": [0, 0, 1]}, [1]),
    "even if it is the looser fit": ({"devices": [0], "cpus": [4, 16]}, [1]),
    "the cell that a device on several does not touch": ({"devices": [[0, 1]], "cells": 3}, [2]),
    "any cell, if the device has no affinity": ({"devices": [[]]}, [0]),
    "the cell that is not nearest to a device's cell without CPUs": ({"devices": [2], "cpus": [8, 8, 0]}, [1]),
}


@pytest.mark.parametrize(("shape", "cells"), CELLS.values(), ids=list(CELLS))
def test_on_a_pin_node_a_pod_without_devices_takes(shape, cells):
    assert plan(machine(**shape), strict())["pod"]["cells"] == cells


def test_a_pod_of_two_cells_takes_the_two_without_devices():
    assert plan(machine(cells=4, devices=[0, 2]), pod(cpu=12, policy="restricted"))["pod"]["cells"] == [1, 3]


def test_a_device_on_several_cells_is_local_to_each(kubelet):
    shared = machine(cells=3, cpus=[8, 4, 8], devices=[[1, 2]], **kubelet)
    placed = plan(shared, strict(cpu=6, gpus=1))["pod"]
    assert placed["cells"] == [2] and cpus_of(placed) == set(range(12, 18))


ARGUMENTS = {
    "it is on where it is not listed": (tiers(priority={}), GPU, "b"),
    "weight 0 turns it off": (tiers(pci={"weight": 0}), GPU, "a"),
    "another plugin can outweigh it": (tiers(pci={"pci.weight": 1}, bestfit={"weight": 10}), GPU, "a"),
    "or be outweighed": (tiers(pci={"pci.weight": 10}, bestfit={"weight": 10}), GPU, "b"),
    "a listed resource counts": (tiers(pci={"pci.resources": f"{NIC}, nvidia.com/*"}), GPU, "b"),
    "an unlisted one does not": (tiers(pci={"pci.resources": NIC}), GPU, "a"),
    "a virtual one counts if it is listed": (tiers(pci={"pci.resources": KVM}), KVM, "b"),
    "an ignored one does not": (tiers(pci={"pci.ignore": "nvidia.com/*"}), GPU, "a"),
    "ignoring one leaves kvm ignored": (tiers(pci={"pci.ignore": NIC}), KVM, "a"),
}


@pytest.mark.parametrize(("config", "resource", "winner"), ARGUMENTS.values(), ids=list(ARGUMENTS))
def test_arguments(kubelet, config, resource, winner):
    a = machine("a", spec=having((resource, 0), (resource, 1)), **kubelet)
    b = machine("b", cpus=64, memory="128Gi", **kubelet)
    assert plan(a, b, strict(), config=config)["pod"]["node"] == winner


def test_weight_0_frees_the_choice_of_cell_too():
    tight = machine(cpus=[4, 64], memory=["1Gi", "16Gi"], devices=[0])
    assert plan(tight, strict(), config=tiers(pci={"weight": 0}))["pod"]["cells"] == [0]


def test_with_weight_0_the_last_tie_break_ignores_devices():
    config = {"tiers": [{"plugins": [{"name": "pci", "arguments": {"weight": 0}}, {"name": "binpack"}]}]}
    assert plan(machine(devices=[0]), pod(cpu=2, policy="single-numa-node"), config=config)["pod"]["cells"] == [0]


def test_a_negative_weight_is_refused():
    with pytest.raises(InputError, match=r"pci\.weight is '-1'; write a number from 0"):
        plan(config=tiers(pci={"weight": -1}))


def gb200(name, gpu_cell, **kubelet):
    """CPUs are in cells 0 and 1 of 34. The GPU names its own memory's cell: 2 is near cell 0, and 18 near cell 1."""
    memory = ["64Gi" if cell in (0, 1, 2, 10, 18, 26) else 0 for cell in range(34)]
    manifest = machine(name, cpus=[8, 8] + [0] * 32, memory=memory, devices=[gpu_cell], **kubelet)
    for cell in manifest["spec"]["cells"]:
        near = {other: 40 if {other, cell["id"]} in ({0, 2}, {1, 18}) else 80 for other in range(34)}
        cell["distances"] = near | {cell["id"]: 10}
    return manifest


def test_the_cpus_nearest_to_a_gpu_without_cpus_are_kept_for_it():  # kubernetes/kubernetes#135541
    placed = plan(gb200("node", 2), strict("plain", 6), strict("user", 4, gpus=1))
    assert cpus_of(placed["plain"]) <= set(range(8, 16)) and cpus_of(placed["user"]) <= set(range(8))


def test_a_kubelet_that_would_take_the_cpus_nearest_to_a_gpu_ranks_lower():  # kubernetes/kubernetes#135541
    settings = STATIC | {"topologyManagerPolicy": "best-effort"}
    assert where(plan(gb200("a", 2, **settings), gb200("b", 18, **settings), strict())["pod"]) == ("b", [0])


def test_a_device_with_no_cell_or_a_false_one_has_no_affinity(kubelet):  # sriov-network-device-plugin#160
    host = machine(spec=having((NIC,), (GPU, 5)), reservedSystemCPUs="0,8", **kubelet)
    placed = plan(host, strict("full", 7), strict("nic", 4, more={NIC: 1}), strict("gpu", 2, gpus=1))
    assert [entry["cells"] for entry in placed.values()] == [[0], [1], [1]]


def test_pairing_on_one_switch_is_said_not_to_be_guaranteed(kubelet):  # sriov-network-operator#736
    host = machine(cells=1, spec=having((GPU, 0), (GPU, 0), (NIC, 0), (NIC, 0)), **kubelet)
    joint = {"scheduling.koordinator.sh/device-joint-allocate": '{"deviceTypes": ["gpu", "rdma"]}'}
    placed = plan(host, strict("first", more={NIC: 1}), strict("pair", gpus=1, more={NIC: 1}, annotations=joint))
    assert placed["pair"]["cells"] == [0] and "warnings" not in placed["first"]
    assert "pairing on one PCIe switch is not guaranteed" in placed["pair"]["warnings"][0]


def test_the_cell_of_the_only_nic_is_left_for_the_pod_that_needs_it():  # LP#1940668
    host = machine(cpus=9, spec=having((NIC, 0)), reservedSystemCPUs="0,9")
    placed = plan(host, strict("plain", 8), strict("user", 8, more={NIC: 1}))
    assert [entry["cells"] for entry in placed.values()] == [[1], [0]]


def test_a_kubelet_that_fills_cell_0_first_is_steered_around():  # LP#1940668
    a, b = (
        machine(name, cpus=9, spec=having((NIC, cell)), reservedSystemCPUs="0,9", **STATIC)
        for name, cell in (("a", 0), ("b", 1))
    )
    placed = plan(a, b, strict("plain", 8), strict("one", 8, more={NIC: 1}), strict("two", 8, more={NIC: 1}))
    assert where(placed["plain"]) == ("b", [0])
    assert sorted(where(placed[name]) for name in ("one", "two")) == [("a", [0]), ("b", [1])]


@pytest.mark.parametrize(("strategy", "cells"), [("pack", [[0], [0], [1]]), ("spread", [[0], [1], [0, 1]])])
def test_spreading_leaves_room_in_both_cells(strategy, cells):  # LP#1940668
    config = tiers(bestfit={"bestfit.strategy": strategy})
    pods = strict("a", 4), strict("b", 4), pod("wide", 8, policy="best-effort")
    placed = plan(machine(cpus=9, reservedSystemCPUs="0,9"), *pods, config=config)
    assert [entry["cells"] for entry in placed.values()] == cells
