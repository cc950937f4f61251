"""Plans for pods with resource claims."""

import subprocess
import sys

import pytest
import yaml

from numafit.engine.allocators.dra import choose
from tests.support import dra
from tests.support.commands import deployment
from tests.support.dra import ask, claim, device, from_template, naming, resource_slice, template
from tests.support.manifests import (
    STATIC,
    container,
    cpus_of,
    machine,
    node,
    plan,
    planner_with,
    pod,
    pod_group,
    schedule,
)
from tests.support.paths import ROOT

STRICT = "single-numa-node"
PAIR = template(gpu=ask(), nic=ask("nic"))
ONE = template(gpu=ask())
MODEL = f"device.attributes['{dra.GPU_DRIVER}'].model"


def server(name="node", *, links=(), **settings):
    pci, slices = dra.gpu_server(name)
    addresses = {each["name"]: each["attributes"][dra.ADDRESS]["string"] for each in slices[0]["spec"]["devices"]}
    links = [{"kind": "nvlink", "addresses": [addresses[f"gpu-{n}"] for n in group]} for group in links]
    return [*dra.CLASSES, machine(name, spec={"pci": pci, "links": links}, **settings), *slices]


def gpus(*cells, name="node", **settings):
    listed = [device(f"gpu-{n}", {dra.CELL: cell}) for n, cell in enumerate(cells)]
    return [*dra.CLASSES, machine(name, **settings), resource_slice(name, listed)]


def user(name="pod", cpu=2, claims=None, **details):
    return pod(name, cpu, resourceClaims=claims or from_template(), **details)


def given(entry):
    return [each["device"] for results in entry.get("claims", {}).values() for each in results]


def holder(name, *devices, on="node", **details):
    """A running pod, and its claim."""
    status = dra.allocated(on, *devices, pods=[name])
    return claim(name, gpu=ask(), status=status), user(name, 1, naming(name), nodeName=on, **details)


def test_the_drivers_own_manifests():
    *cluster, trainer = yaml.safe_load_all((ROOT / "examples/manifests/dra-gpu-nic.yaml").read_text())
    *placed, fifth = plan(*cluster, *(trainer | {"metadata": {"name": f"t{n}"}} for n in range(5))).values()
    assert placed[0]["claims"]["devices"] == [
        {"request": "gpus", "driver": "gpu.nvidia.com", "pool": "gpu-node", "device": "gpu-0"},
        {"request": "gpus", "driver": "gpu.nvidia.com", "pool": "gpu-node", "device": "gpu-1"},
        {"request": "nic", "driver": "dra.net", "pool": "gpu-node", "device": "pci-0000-1a-00-0"},
    ]
    assert [each["cells"] for each in placed] == [[0], [0], [1], [1]]
    assert "has 0 free of the 2 device(s) that request gpus of claim devices needs" in fifth["message"]


def test_each_pod_gets_a_gpu_the_nic_under_its_switch_and_cores_in_their_cell():
    entries = plan(*server("a"), *server("b"), PAIR, *(user(f"p{n}", policy=STRICT) for n in range(8))).values()
    assert len({(each["node"], given(each)[1]) for each in entries}) == 8
    for entry in entries:
        gpu, nic = (int(name[-1]) for name in given(entry))
        assert gpu // 2 == nic
        assert {cpu // 8 for cpu in cpus_of(entry)} == {nic // 2} == set(entry["cells"])


def test_a_node_with_a_free_pair_beats_a_fuller_one_without():
    nics = claim("nics", status=dra.allocated("a", "nic-1", "nic-2", "nic-3", driver=dra.NIC_DRIVER))
    busy = nics, *holder("old", "gpu-0", "gpu-1", on="a")
    assert plan(*server("a"), *server("b"), *busy, PAIR, user())["pod"]["node"] == "b"


def test_the_devices_follow_the_cpus_that_are_free():
    entry = plan(*gpus(0, 1, reservedSystemCPUs="0-5"), ONE, user(cpu=4, policy=STRICT))["pod"]
    assert (given(entry), entry["cells"]) == (["gpu-1"], [1])


def test_a_link_group_beats_a_switch():
    entry = plan(*server(links=[(0, 3), (1, 2)]), template(gpu=ask(count=2)), user())["pod"]
    assert given(entry) == ["gpu-0", "gpu-3"]


def test_a_small_pod_leaves_whole_groups_free():
    assert given(plan(*server(), *holder("old", "gpu-6"), ONE, user(policy=STRICT))["pod"]) == ["gpu-7"]


ROOTED = {"pci": [{"address": "0000:3b:00.0", "cell": 1, "path": ["pci0000:3a"]}]}
SOURCES = {
    "the standard name": ({dra.CELL: 1}, [1]),
    "a list": ({dra.CELL: {"ints": [1, 0]}}, [1]),
    "the attribute before the address": ({"dra.net/numaNode": 0, dra.ADDRESS: "0000:3b:00.0"}, [0]),
    "an unknown cell": ({"dra.net/numaNode": -1, dra.ADDRESS: "0000:3b:00.0"}, [1]),
    "a driver's own address": ({"pciAddress": "00000000:3B:00.0"}, [1]),
    "the root": ({dra.ROOT: "pci0000:3a"}, [1]),
    "nothing": ({dra.ROOT: "pci0000:ff"}, []),
}


@pytest.mark.parametrize(("attributes", "cells"), SOURCES.values(), ids=list(SOURCES))
def test_a_device_s_cell(attributes, cells):
    objects = *dra.CLASSES, machine(spec=ROOTED), resource_slice("node", [device("gpu", attributes)]), ONE
    assert plan(*objects, user())["pod"]["cells"] == cells


POLICIES = {
    "one cell is not enough": (STRICT, 3, [], None),
    "restricted spans what it must": ("restricted", 3, [], [0, 1]),
    "restricted does not span for what is taken": ("restricted", 2, ["gpu-0", "gpu-2"], None),
    "best effort does": ("best-effort", 2, ["gpu-0", "gpu-2"], [0, 1]),
}


@pytest.mark.parametrize(("policy", "count", "taken", "cells"), POLICIES.values(), ids=list(POLICIES))
def test_the_policy_covers_claimed_devices(policy, count, taken, cells):
    objects = *gpus(0, 0, 1, 1), claim(status=dra.allocated("node", *taken)), template(gpu=ask(count=count))
    entry = plan(*objects, user(cpu=6, policy=policy))["pod"]
    assert entry.get("cells") == cells
    assert cells or "would span 2 cells, and its policy allows 1" in entry["message"]
    if count == 3 and cells:
        assert sorted(sum(cpu // 8 == cell for cpu in cpus_of(entry)) for cell in cells) == [2, 4]


def test_each_container_runs_beside_its_own_device():
    containers = [container(name, 2) for name in "ab"]
    for each, request in zip(containers, ("far", "near"), strict=True):
        each["resources"]["claims"] = [{"name": "accel", "request": request}]
    in_cell = "device.attributes['resource.kubernetes.io'].numaNode == {}".format
    claims = template(near=ask("gpu", 1, in_cell(0)), far=ask("gpu", 1, in_cell(1)))
    entry = plan(*gpus(0, 1), claims, user(policy="restricted", containers=containers))["pod"]
    assert [{cpu // 8 for cpu in cpus_of(entry, name)} for name in "ab"] == [{1}, {0}]


def test_on_a_predict_node_the_devices_follow_the_kubelet():
    planner = planner_with(*gpus(1, 0, 1, **STATIC, reservedSystemCPUs="0"), ONE)
    entries = schedule(planner, user("first", policy=STRICT), user("second", policy=STRICT), user("loose", 2))
    assert (given(entries["first"]), entries["first"]["cells"]) == (["gpu-1"], [0])
    assert "would span 2 cells" in entries["second"]["message"]  # the kubelet stays in cell 0
    assert entries["loose"]["cells"] == [0, 1]


def test_the_first_alternative_that_lets_the_whole_pod_fit():
    choices = template(gpu={"two": ask(count=2), "one": ask()})
    for policy, request in ((STRICT, "gpu/one"), ("best-effort", "gpu/two")):
        entry = plan(*gpus(0, 1), choices, user(policy=policy))["pod"]
        assert {each["request"] for each in entry["claims"]["accel"]} == {request}
    assert plan(*gpus(0, name="a"), *gpus(0, 0, name="b"), choices, user())["pod"]["node"] == "b"


def test_pods_that_share_a_claim_share_its_devices_until_the_last_has_gone():
    sharers = [user(name, claims=naming(), policy=STRICT) for name in "ab"]
    planner = planner_with(*gpus(1), *gpus(0, name="spare"), claim(gpu=ask()), ONE)
    a, b = schedule(planner, *sharers).values()
    assert (a["node"], a["claims"], a["cells"]) == (b["node"], b["claims"], b["cells"])
    other = user("other", nodeSelector={"kubernetes.io/hostname": a["node"]})
    for sharer in sharers:
        assert schedule(planner, other)["other"]["node"] is None
        planner.delete(sharer)
    assert schedule(planner)["other"]["node"] == a["node"]


def test_an_allocated_claim_decides_the_node_and_the_cell():
    objects = *gpus(0, name="a"), *gpus(0, 1, name="b"), claim(gpu=ask(), status=dra.allocated("b", "gpu-1"))
    entry = plan(*objects, user(claims=naming(), policy=STRICT))["pod"]
    assert (entry["node"], entry["cells"], given(entry)) == ("b", [1], ["gpu-1"])


def test_a_finished_pod_s_claim_is_free():
    assert given(plan(*gpus(0), *holder("old", "gpu-0", status={"phase": "Succeeded"}), ONE, user())["pod"]) == [
        "gpu-0"
    ]


def test_a_workload_s_pods_each_get_a_claim():
    workload = deployment("web", 3, user())
    assert [given(each) for each in plan(*gpus(0, 0), ONE, workload).values()] == [["gpu-0"], ["gpu-1"], []]


def test_a_network_attached_device_is_given_once():
    shelf = resource_slice("", [device("gpu")], allNodes=True)
    pods = (user(name, nodeSelector={"kubernetes.io/hostname": name}) for name in "ab")
    assert [each["node"] for each in plan(*dra.CLASSES, node("a"), node("b"), shelf, ONE, *pods).values()] == [
        "a",
        None,
    ]


def test_partitions_draw_on_counters_of_another_slice_and_fill_one_gpu_first():
    def part(name, gpu, size):
        return device(name, {"size": size}, consumesCounters=[{"counterSet": gpu, "counters": {"m": {"value": size}}}])

    sets = [{"name": name, "counters": {"m": {"value": 2}}} for name in "xy"]
    parts = [part(f"{gpu}{n}", gpu, size) for n, size in enumerate((1, 1, 2)) for gpu in "xy"]
    slices = (
        resource_slice("node", parts, slices=2),
        resource_slice("node", [], name="c", slices=2, sharedCounters=sets),
    )
    sizes = (template(f"t{n}", gpu=ask("gpu", 1, f"device.attributes['{dra.GPU_DRIVER}'].size == {n}")) for n in (1, 2))
    pods = (user(f"p{n}", claims=from_template(f"t{size}")) for n, size in enumerate((1, 1, 2, 1)))
    entries = plan(*dra.CLASSES, node(), *slices, *sizes, *pods).values()
    assert list(map(given, entries)) == [["x0"], ["x1"], ["y2"], []]


def test_shares_are_rounded_up_and_counted():
    policy = {"default": "1G", "validRange": {"min": "1G", "step": "2G"}}
    nic = device("nic", allowMultipleAllocations=True, capacity={"rate": {"value": "10G", "requestPolicy": policy}})
    objects = (
        *dra.CLASSES,
        node(),
        resource_slice("node", [nic]),
        template(gpu=ask(capacity={"requests": {"rate": "4G"}})),
    )
    a, b, c = plan(*objects, *map(user, "abc")).values()
    assert a["claims"]["accel"][0]["consumedCapacity"] == {"rate": "5000000000"}
    assert (b["node"], c["node"]) == ("node", None)


def test_a_class_serves_an_extended_resource_where_no_device_plugin_does():
    serving = dra.device_class("gpu", dra.GPU_DRIVER, extendedResourceName="nvidia.com/gpu")
    objects = *gpus(1, 1, name="a"), serving, machine("b", devices=[0])
    helper = [container("setup", gpus=2)]
    pods = pod("two", gpus=1, policy=STRICT, initContainers=helper), pod("one", gpus=1), pod("none", gpus=1)
    two, one, none = plan(*objects, *pods).values()
    assert (two["node"], two["cells"], list(two["claims"]), len(given(two))) == ("a", [1], ["nvidia.com/gpu"], 2)
    assert (one["node"], "claims" in one) == ("b", False)
    assert "1 Insufficient nvidia.com/gpu" in none["message"]
    assert "1 node(s) has 0 free of the 1 device(s) that nvidia.com/gpu needs" in none["message"]


def taint_rule(**selector):
    spec = {"deviceSelector": selector, "taint": {"key": "hot", "effect": "NoSchedule"}}
    return dra.dra_object("DeviceTaintRule", "rule", spec) | {"apiVersion": "resource.k8s.io/v1alpha3"}


DELETED = {"deletionTimestamp": "2026-01-01T00:00:00Z"}
CPU_DRIVER = resource_slice("node", [device("cpus")], "dra.cpu")
REFUSALS = {
    "no template": ([], "ResourceClaimTemplate template does not exist"),
    "no claim": ([user(claims=naming())], "ResourceClaim claim does not exist"),
    "a deleted claim": ([claim(meta=DELETED), user(claims=naming())], "is being deleted"),
    "a full claim": (
        [claim(status=dra.allocated("node", "gpu-0", pods=map(str, range(256)))), user(claims=naming())],
        "has its 256 pods already",
    ),
    "no class": ([template(gpu=ask("tpu"))], "DeviceClass tpu does not exist"),
    "no match": ([template(nic=ask("nic"))], "has no device that matches request nic of claim accel"),
    "too many": ([template(gpu=ask(count=33))], "asks for more than 32 devices"),
    "a failing selector": (
        [template(gpu=ask("gpu", 1, f"{MODEL} == 'a'"))],
        'a selector of request gpu of claim accel fails: Key not found in map : "model"',
    ),
    "a constraint": (
        [template(gpu=ask(count=2), constraints=[{"matchAttribute": dra.CELL}])],
        "too few free devices with the same resource.kubernetes.io/numaNode",
    ),
    "a claim's unknown field": (
        [template(gpu=ask(colour="red"))],
        "field spec.spec.devices.requests[0].exactly.colour",
    ),
    "a class's": ([ONE, dra.device_class("gpu", dra.GPU_DRIVER, newer=1)], "field spec.newer of DeviceClass gpu"),
    "a device's": (
        [ONE, resource_slice("node", [device("gpu", nodeAllocatableResourceMappings={"cpu": {}})])],
        "have the field spec.devices[].nodeAllocatableResourceMappings, which numafit does not support",
    ),
    "a taint rule": ([ONE, taint_rule(pool="node")], "have the untolerated taint hot"),
    "an incomplete pool": ([ONE, resource_slice("node", [device("gpu")], slices=2)], "has 1 of its 2 slices"),
    "a repeated name": ([ONE, resource_slice("node", [device("gpu")] * 2)], "lists a name twice"),
    "another driver pins CPUs": ([CPU_DRIVER, pod(bind="cores")], "the driver dra.cpu pins CPUs there"),
}


@pytest.mark.parametrize(("objects", "text"), REFUSALS.values(), ids=list(REFUSALS))
def test_a_refusal_names_its_cause(objects, text):
    assert text in plan(*gpus(0, 1), user(), *objects)["pod"]["message"]


def test_a_node_is_ours_to_pin_again_once_the_other_driver_has_gone():
    planner = planner_with(machine(), CPU_DRIVER)
    assert [each["node"] for each in schedule(planner, pod("pinned", bind="cores"), pod()).values()] == [None, "node"]
    planner.delete(CPU_DRIVER)
    assert schedule(planner)["pinned"]["node"] == "node"


def test_a_pod_without_devices_keeps_away_from_free_ones():
    assert plan(*gpus(0), pod(policy=STRICT))["pod"]["cells"] == [1]
    assert plan(*gpus(0, 1, name="a"), machine("b"), pod(policy=STRICT))["pod"]["node"] == "b"


@pytest.mark.parametrize(("members", "placed"), [(3, 3), (4, 0)])
def test_a_gang_counts_claims(members, placed):
    gang = pod_group("g", members), *(user(f"g{n}", group="g") for n in range(members))
    *entries, after = plan(*gpus(0, 1, name="a"), *gpus(0, name="b"), ONE, *gang, user("after")).values()
    assert len({(each["node"], *given(each)) for each in entries if each["node"]}) == placed
    assert bool(after["node"]) == (not placed)


def test_preemption_frees_the_fewest_claimed_devices_of_one_cell():
    running = [each for n in range(4) for each in holder(f"low{n}", f"gpu-{n}", priority=1 + (n == 0))]
    bystanders = [pod(f"web{n}", nodeName="node") for n in range(10)]
    objects = *gpus(0, 0, 1, 1), *running, *bystanders, template(gpu=ask(count=2))
    entry = plan(*objects, user(priority=9, policy=STRICT))["pod"]
    assert (sorted(entry["preempts"]), given(entry)) == (["default/low2", "default/low3"], ["gpu-2", "gpu-3"])


@pytest.mark.parametrize(("priority", "victims"), [(1, ["default/a", "default/b"]), (10, [])])
def test_a_shared_claim_is_freed_only_with_all_its_pods(priority, victims):
    shared = claim(gpu=ask(), status=dra.allocated("node", "gpu-0", pods="ab"))
    sharers = (user(n, 1, naming(), nodeName="node", priority=p) for n, p in (("a", 1), ("b", priority)))
    assert sorted(plan(*gpus(0), shared, *sharers, ONE, user(priority=9))["pod"].get("preempts", ())) == victims


def test_preemption_clears_a_whole_server_of_pods_that_an_earlier_plan_placed():
    planner = planner_with(
        *(each for n in range(40) for each in server(f"s{n}")), ONE, template("all", gpu=ask(count=8))
    )
    assert all(each["node"] for each in schedule(planner, *(user(f"low{n}", 1) for n in range(320))).values())
    entry = schedule(planner, user(claims=from_template("all"), priority=9))["pod"]
    assert (len(entry["preempts"]), len(given(entry))) == (8, 8)


def test_the_search_does_not_try_all_subsets(monkeypatch):
    steps, extend = [], choose.Chooser._extend
    monkeypatch.setattr(choose.Chooser, "_extend", lambda *a, **k: steps.append(1) or extend(*a, **k))
    pci, slices = dra.gpu_server(switches=14, gpus=8)
    objects = *dra.CLASSES, machine(spec={"pci": pci}), *slices, template(gpu=ask(count=24), nic=ask("nic", 3))
    names = given(plan(*objects, user(policy=STRICT))["pod"])
    assert {int(name[4:]) // 8 for name in names[:24]} == {int(name[4:]) for name in names[24:]}
    assert len(steps) < 5000  # of about 10**26 sets


def test_pods_without_claims_do_not_load_the_cel_library():
    script = """
import sys
from tests.engine.dra.test_plans import ONE, gpus, planner_with, pod, schedule, user
planner = planner_with(*gpus(0), ONE)
for each in (pod("plain", policy="restricted"), user()):
    schedule(planner, each)
    print("cel_expr_python" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True).split() == ["False", "True"]
