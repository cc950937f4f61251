"""A pod is planned once for each way in which a default kubelet may give it devices."""

import re
from collections import Counter
from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from numafit.formats.annotations.placement import MAX_LENGTH, read_placement, write_placement
from tests.support.following import FOLLOWS, OLD_AGENT, TWO_AND_TWO, applied, bound, one, reporting
from tests.support.manifests import GPU, STATIC, container, cpus_of, machine, plan, planner_with, pod, schedule
from tests.support.released import released_plan

STRICT = "single-numa-node"
NIC = "example.com/nic"


def cells_of(entry):
    return sorted(way["cells"] for way in entry.get("alternatives", [entry]))


def test_the_top_level_repeats_the_first_alternative():
    entry = plan(TWO_AND_TWO, pod("job", 2, policy=STRICT, gpus=1))["job"]
    first = {"cells": [0], "containers": {"app": {"cpus": "0-1", "exclusive": True, "mems": "0"}}}
    second = {"cells": [1], "containers": {"app": {"cpus": "8-9", "exclusive": True, "mems": "1"}}}
    assert entry == {"namespace": "default", "name": "job", "node": "node", **first, "alternatives": [first, second]}


PAIR = [container("a", 2, gpus=1), container("b", 2, gpus=1)]
OUTCOMES = {
    "only cells that have a device": ([machine(cells=4, devices=[1, 3, 3]), one()], [[1], [3]]),
    "one cell needs no alternatives": ([machine(devices=[1, 1]), one()], [[1]]),
    "each split, not each subset": (
        [machine(devices=[0] * 32 + [1] * 32), one(4, "best-effort", 2)],
        [[0], [0, 1], [1]],
    ),
    "34 cells": ([machine(cells=34, devices=range(34)), one()], [[cell] for cell in range(34)]),
    "each container's own device": (
        [TWO_AND_TWO, one(policy="best-effort", containers=PAIR)],
        [[0], [0, 1], [0, 1], [1]],
    ),
    "a device that an init container passes on": (
        [TWO_AND_TWO, one(initContainers=[container("setup", gpus=1)])],
        [[0], [1]],
    ),
    "a cell binding": ([TWO_AND_TWO, one(request="500m")], [[0], [1]]),
    "an earlier pod may have taken either": (
        [machine(devices=[0, 1]), pod("earlier", gpus=1), one()],
        [[0], [1]],
    ),
    "a report says which it took": (
        [reporting(machine(devices=[0, 1]), earlier={"devices": {GPU: ["gpu1"]}}), one()],
        [[0]],
    ),
    "a kubelet that aligns": ([machine(devices=[0, 1], topologyManagerPolicy="best-effort"), one()], [[0]]),
    "best effort reaches into another cell": (
        [machine(cpus=[8, 2], devices=[0, 1]), one(4, "best-effort")],
        [[0], [0, 1]],
    ),
}


@pytest.mark.parametrize(("manifests", "expected"), OUTCOMES.values(), ids=list(OUTCOMES))
def test_outcomes(manifests, expected):
    entry = plan(*manifests)["job"]
    assert (cells_of(entry), "alternatives" in entry, entry.get("warnings")) == (expected, len(expected) > 1, None)


def test_a_pod_that_asks_for_no_binding_has_no_alternatives():
    assert "alternatives" not in plan(TWO_AND_TWO, one(policy=None))["job"]


@pytest.mark.parametrize(
    "node",
    [reporting(TWO_AND_TWO, OLD_AGENT), machine(cells=16, devices=list(range(16)) * 4)],
    ids=["an agent of the last release", "too many outcomes"],
)
def test_best_effort_is_warned_where_it_cannot_follow(node):
    entry = plan(node, one(4, "best-effort", 3))["job"]
    assert "alternatives" not in entry
    assert entry["warnings"] == [f"the kubelet may give it {GPU} from another cell"]


def test_the_largest_placement_can_be_read_back():
    long_named = [container(f"{name}{'x' * 62}", 2, gpus=1) for name in "ab"]
    node = machine(cells=11, cpus=64, devices=list(range(11)) * 2)
    [planned] = planner_with(node, one(policy="best-effort", containers=long_named)).schedule().pods
    text = write_placement(planned.placement, "uid", "node")
    assert (len(planned.placement.alternatives), len(text) < MAX_LENGTH) == (121, True)
    assert read_placement(text, "uid", "node") == planned.placement


def gpu_and_nic(**kubelet):
    node = machine(devices=[0, 1], **kubelet)
    node["spec"]["devices"] += [{"resource": NIC, "id": f"nic{cell}", "cells": [cell]} for cell in (0, 1)]
    return node


SIXTEEN = {"cells": 4, "devices": sorted(list(range(4)) * 4)}
PREDICT = STATIC | {"topologyManagerPolicy": "none", "reservedSystemCPUs": "0"}
ALL = ["single-numa-node", "restricted", "best-effort"]
REMEDIES = {
    "one cell has no room": (machine(cpus=[8, 2], devices=[0, 1]), one(4), ALL),
    "two devices may be split": (TWO_AND_TWO, one(gpus=2), ALL),
    "a GPU and a NIC may be split": (gpu_and_nic(), one(more={NIC: "1"}), ALL),
    "eight GPUs need two cells": (machine(**SIXTEEN), one(4, "restricted", 8), ALL[1:]),
    "its CPUs need fewer cells than its GPUs": (machine(**SIXTEEN, **PREDICT), one(4, "restricted", 8), ALL[2:]),
    "an agent of the last release": (reporting(TWO_AND_TWO, OLD_AGENT), one(), ALL),
    "only the pod's scope keeps it together": (machine(devices=[0, 1, 1]), one(containers=PAIR), ALL),
}


@pytest.mark.parametrize(("node", "manifest", "policies"), REMEDIES.values(), ids=list(REMEDIES))
def test_the_remedy_names_the_kubelet_policies_under_which_it_runs(node, manifest, policies):
    entry = plan(node, manifest)["job"]
    assert entry["reason"] == "device-cell-unknown"
    assert re.search(r"topologyManagerPolicy to ([a-z -]+)", entry["message"])[1].split(" or ") == policies
    assert ("upgrade its numafit agent" in entry["message"]) == ("status" in node)
    scope = "pod" if "topologyManagerScope pod" in entry["message"] else "container"
    for policy in ALL:
        kubelet = node["spec"]["kubelet"] | {"topologyManagerPolicy": policy, "topologyManagerScope": scope}
        changed = node | {"spec": node["spec"] | {"kubelet": kubelet}}
        assert bool(plan(changed, manifest)["job"]["node"]) == (policy in policies)


NO_SETTING_HELPS = {
    "it fits beside no device": (TWO_AND_TWO, one(9), "needs 9 CPUs in the cell that the kubelet picks"),
    "no cell has enough devices": (machine(**SIXTEEN), one(gpus=8), "would span 2 cells"),
    "the kubelet would take the full cell": (
        machine(cpus=[2, 8], devices=[0, 1]),
        one(4),
        "give the pod the policy best-effort",
    ),
}


@pytest.mark.parametrize(("node", "manifest", "text"), NO_SETTING_HELPS.values(), ids=list(NO_SETTING_HELPS))
def test_no_kubelet_policy_is_named_where_none_helps(node, manifest, text):
    message = plan(node, manifest)["job"]["message"]
    assert text in message
    assert "topologyManagerPolicy" not in message


def test_a_pod_is_told_that_alternatives_are_in_its_way():
    assert "hold room in several cells" in plan(TWO_AND_TWO, one(4), pod("next", 6, policy=STRICT))["next"]["message"]


def cells_with_room(planner, *manifests, cpu=6, memory="64Mi"):
    """Where further pods can go, each of which takes most of a cell."""
    entries = planner(*manifests, *(pod(name, cpu, memory, policy=STRICT) for name in ("next", "last")))
    return sorted(entry["cells"][0] for entry in entries.values() if entry["node"])


REPORTS = {
    "not yet reported": (FOLLOWS, None, []),
    "the first was applied": (FOLLOWS, applied("0-3", "gpu1"), [1]),
    "the second was applied": (FOLLOWS, applied("8-11", "gpu2"), [0]),
    "its devices are reported before its CPUs": (FOLLOWS, {"devices": {GPU: ["gpu3"]}}, [0]),
    "its CPUs are not beside its devices": (FOLLOWS, applied("0-3", "gpu3"), [1]),
    "the report tells nothing": (FOLLOWS, {}, []),
    "the agent was rolled back": (OLD_AGENT, applied("0-3", "gpu3"), []),
}


@pytest.mark.parametrize("asks", [{}, {"cpu": 1, "memory": "10Gi"}], ids=["CPUs", "memory"])
@pytest.mark.parametrize(("agent", "entry", "free"), REPORTS.values(), ids=list(REPORTS))
def test_all_are_held_until_the_report_frees_the_others(agent, entry, free, asks):
    job = bound(TWO_AND_TWO, one(4, memory="10Gi"))
    node = reporting(TWO_AND_TWO, agent, **({} if entry is None else {"job": entry}))
    assert cells_with_room(plan, node, job, **asks) == free


@pytest.mark.parametrize("bind", ["cores", "shareable"])
@pytest.mark.parametrize("entries", [{}, {"job": applied("8-11", "gpu2")}], ids=["before the report", "after it"])
def test_the_released_scheduler_gives_away_no_alternative(entries, bind):
    job = bound(TWO_AND_TWO, one(4, memory="10Gi", bind="cores", request="1" if bind == "shareable" else None))
    node = reporting(TWO_AND_TWO, **entries)
    assert cells_with_room(released_plan, node, job) == []
    assert cells_with_room(released_plan, node, job, cpu=1, memory="10Gi") == []
    small = released_plan(node, job, pod("small", 3, policy=STRICT))["small"]
    assert not cpus_of(small) & {*range(4), *range(8, 12)}


@given(
    st.lists(st.integers(0, 2), min_size=2, max_size=6),
    st.lists(st.tuples(st.integers(1, 5), st.integers(0, 2), st.sampled_from((STRICT, "best-effort"))), max_size=5),
    st.data(),
)
def test_whatever_the_kubelet_picks_a_plan_is_there_and_no_cpu_has_two_owners(homes, asks, data):
    """Against all subsets of the devices that are really free. A pod's choice is reported at once, or never."""
    node = machine(cells=3, devices=homes, reservedSystemCPUs="0")
    planner, free, owners, reported = planner_with(node), set(range(len(homes))), Counter(), {}
    for index, (cpu, gpus, policy) in enumerate(asks):
        manifest = pod(name := f"pod-{index}", cpu, policy=policy, gpus=gpus)
        manifest["metadata"]["uid"] = name
        if not (entry := schedule(planner, manifest)[name])["node"]:
            planner.delete(manifest)
            continue
        placement = planner.cluster.ledger.entries["node"].holdings[name]
        printed = dict(zip(placement.ways, entry.get("alternatives", [entry]), strict=True))
        choices = {}
        for chosen in combinations(sorted(free), gpus):
            cells = tuple(sorted(("app", (homes[unit],)) for unit in chosen))
            [way] = [way for way in placement.alternatives if way.device_cells == cells] or placement.ways
            assert {homes[unit] for unit in chosen} <= set(way.cells)
            assert policy != STRICT or {cpu // 8 for cpu in cpus_of(printed[way])} == set(way.cells) == {way.cells[0]}
            choices[chosen] = printed[way]
        chosen = data.draw(st.sampled_from(list(choices)))
        free -= set(chosen)
        owners.update(cpus_of(choices[chosen]))
        assert max(owners.values()) == 1
        if data.draw(st.booleans()):
            reported[name] = choices[chosen]["containers"]["app"] | {"devices": {GPU: [f"gpu{n}" for n in chosen]}}
            planner.apply(reporting(node, **reported))
            assert not planner.cluster.ledger.entries["node"].holdings[name].alternatives
