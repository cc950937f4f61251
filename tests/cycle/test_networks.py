from itertools import combinations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from numafit.cycle.decisions import Evict
from numafit.cycle.extender import Offer
from numafit.cycle.placement import state
from numafit.model.errors import InputError
from numafit.planner.explain import explain_planned
from tests.support.commands import data
from tests.support.manifests import budget, machine, node, plan, planner_with, pod, schedule
from tests.support.networks import (
    RACK,
    SOFT,
    ZONE,
    busy,
    by_labels,
    by_pattern,
    gang,
    hard,
    hypernode,
    network,
    parted,
    racks_of,
)
from tests.support.simulated import Live

TREE = network("ab", "cd", a=2, b=3, c=4, d=2)
NODES = [each for each in TREE if each["kind"] == "Node"]
WITHIN, PREFER = "numafit.io/within", "numafit.io/prefer-within"
TIER, MODE = "volcano.sh/network-topology-highest-tier", "volcano.sh/network-topology-mode"
ONE = "single-numa-node"
IMPATIENT = {"gang.reserveAfterSeconds": 10, "gang.completeWithinSeconds": 20}
CONFIG = {"tiers": [{"plugins": [{"name": "gang", "arguments": IMPATIENT}]}]}


def running(name, where, **more):
    return pod(name, 4, group="job", nodeName=where, **more)


def workload(kind, replicas, annotations, own=None):
    template = {"metadata": {"annotations": annotations}, "spec": pod(cpu=4)["spec"]}
    metadata = {"name": "job", "annotations": own or {}}
    return {
        "apiVersion": "apps/v1",
        "kind": kind,
        "metadata": metadata,
        "spec": {"replicas": replicas, "template": template},
    }


def volcano_job(replicas, partitions=None, **spec):
    task = {"name": "t", "replicas": replicas, "template": {"spec": pod(cpu=4)["spec"]}, "partitionPolicy": partitions}
    manifest = {"apiVersion": "batch.volcano.sh/v1alpha1", "kind": "Job", "metadata": {"name": "job"}}
    return manifest | {"spec": {"tasks": [task], **spec}}


PAIRS = {"totalPartitions": 3, "partitionSize": 2, "networkTopology": hard(1)}

# Each row wants the members' racks.
PLACED = {
    "the tightest rack": (gang(3, hard(1)), "bbb"),
    "the fullest rack": ([*busy("c0", "c1"), *busy("a0"), *busy("d0"), *gang(2, hard(1))], "cc"),
    "a rack before a zone": (gang(4, hard(2)), "cccc"),
    "a zone, its roomiest rack first": (gang(5, hard(2)), "bbbaa"),
    "no rack is large enough": (gang(5, hard(1)), "-----"),
    "no zone is large enough": (gang(7, hard(2)), "-------"),
    "the cluster is the tier above the highest": (gang(7, hard(3)), "ccccdda"),
    "by the tier's name": (gang(5, hard("zone")), "bbbaa"),
    "the name is a limit": (gang(5, hard("rack")), "-----"),
    "hard is the default mode": (gang(5, {"highestTierAllowed": 1}), "-----"),
    "with no tier, any one HyperNode": (gang(7, {"mode": "hard"}), "-------"),
    "soft stays in a rack if it can": (gang(3, SOFT), "bbb"),
    "soft goes past its tier": (gang(9, SOFT | {"highestTierAllowed": 1}), "ccccddbbb"),
    "members above the minimum stay": (gang(6, hard(1), minimum=2), "cccc--"),
    "and get a rack that holds them all": (gang(3, hard(1), minimum=1), "bbb"),
    "or else a zone": (gang(6, hard(2), minimum=1), "ccccdd"),
    "a replacement joins the others": ([running("x", "c3"), *gang(1, hard(1), minimum=2)], "c"),
    "or waits": ([running("x", "a0"), *busy("a1"), *gang(1, hard(1), minimum=2)], "-"),
    "or goes as far as it may": ([running("x", "a0"), *busy("a1"), *gang(1, hard(2), minimum=2)], "b"),
    "a member that has ended ties nobody": (
        [running("x", "a0", status={"phase": "Failed"}), *gang(3, hard(1))],
        "bbb",
    ),
    "the pods' own constraints count": (gang(2, hard(1), nodeSelector={ZONE: "cd"}), "dd"),
    "within a label": (gang(3, annotations={WITHIN: RACK}), "bbb"),
    "within is hard": (gang(5, annotations={WITHIN: RACK}), "-----"),
    "the fewest values": (gang(7, annotations={PREFER: RACK}), "ccccbbb"),
    "the last value is the tightest": (gang(6, annotations={PREFER: RACK}), "ccccaa"),
    "one rack in any zone comes first": (gang(4, annotations={WITHIN: ZONE, PREFER: RACK}), "cccc"),
    "both hold": (gang(6, annotations={WITHIN: ZONE, PREFER: RACK}), "ccccdd"),
    "a label and a HyperNode": (gang(5, hard(2), annotations={WITHIN: RACK}), "-----"),
    "a workload needs no PodGroup": ([workload("Deployment", 5, {WITHIN: RACK})], "cccc-"),
    "Volcano's annotations": ([workload("StatefulSet", 5, {TIER: "1"})], "cccc-"),
    "in soft mode": ([workload("Deployment", 5, {MODE: "Soft", TIER: "1"})], "bbbaa"),
    "with a minimum": ([workload("Deployment", 5, {TIER: 1}, {"scheduling.volcano.sh/group-min-member": 5})], "-----"),
    "each subgroup in a rack": (parted(2, 3, hard(1)), "bbbccc"),
    "all subgroups or none": (parted(3, 3, hard(1)), "---------"),
    "subgroups above the minimum start whole": (parted(3, 3, hard(1), minimum=1), "bbbccc---"),
    "also with no limit": (parted(4, 3, minimum=3), 9),
    "the fewest subgroups": (parted(3, 3, hard(1), minimum=1, min_parts=3), "---------"),
    "subgroups in one zone": (parted(3, 2, hard(1), outer=hard(2)), "ccccdd"),
    "the zone has the nodes, but not in pairs": ([*busy("c0"), *parted(3, 2, hard(1), outer=hard(2))], "------"),
    "a subgroup's replacement joins it": (
        [running("x", "c0", labels={"part": "0"}), *parted(1, 2, hard(1))[:2]],
        "c",
    ),
    "a Job": ([volcano_job(5, networkTopology=hard(1), minAvailable=2)], "cccc-"),
    "a Job's partitions": ([volcano_job(6, PAIRS, networkTopology=hard(2))], "ccccdd"),
    "its fewest partitions": (
        [*busy("c0"), volcano_job(6, PAIRS | {"minPartitions": 2}, networkTopology=hard(2))],
        4,
    ),
}


@pytest.mark.parametrize(("manifests", "expected"), PLACED.values(), ids=list(PLACED))
def test_where_a_gang_goes(manifests, expected):
    racks = racks_of(plan(*TREE, *manifests))
    assert (racks if isinstance(expected, str) else len(racks.replace("-", ""))) == expected


@pytest.mark.parametrize(("manifests", "expected"), list(PLACED.values())[::3], ids=list(PLACED)[::3])
def test_the_live_cycle_decides_alike(manifests, expected):
    if all(each["kind"] in ("Pod", "PodGroup") for each in manifests):
        live = Live(*TREE)
        live.run(*manifests)
        planned = {name: entry["node"] for name, entry in plan(*TREE, *manifests).items() if entry["node"]}
        assert {name: bind.node for name, bind in live.binds.items()} == planned


SPLIT = [running("x", "a0"), running("y", "c0")]
MESSAGES = {
    "no room": ([*TREE, *gang(5, hard(1))], "tier 1 or lower, and HyperNode c has the most room"),
    "the nodes' own reasons": ([*TREE, *gang(5, hard(1))], "7 node(s) were outside HyperNode c"),
    "no HyperNodes": ([*NODES, *gang(1, hard(1))], "no node is in such a HyperNode"),
    "too low a tier": ([*TREE, *gang(1, hard(0))], "no node is in such a HyperNode"),
    "an unknown name": ([*TREE, *gang(1, hard("row"))], "no HyperNode has that tierName"),
    "an unknown label": ([*TREE, *gang(1, annotations={WITHIN: "row"})], "no node has that label"),
    "already apart": ([*TREE, *SPLIT, *gang(1, hard(2))], "none has all of its running pods"),
    "a subgroup": ([*TREE, *parted(3, 3, hard(1))], "its subgroup part/2 must stay within one HyperNode of tier 1"),
    "a subgroup that fits nowhere": ([*TREE, *parted(2, 2, hard(1), cpu=5)], "needs 5;"),
    "half a subgroup": ([*TREE, *parted(2, 2, minimum=1, min_parts=2)[:-1]], "more whole subgroups of part"),
    "a value for a key": ([*TREE, *gang(1, annotations={WITHIN: "rack=a"})], "write the key of one node label"),
    "a bad tier": ([*TREE, *gang(1, annotations={TIER: "rack"})], "write a whole number"),
    "a bad mode": ([*TREE, *gang(1, annotations={MODE: "hrad"})], "did you mean hard"),
    "a misspelt key": ([*TREE, *gang(1, annotations={"numafit.io/whithin": RACK})], "did you mean numafit.io/within"),
}


@pytest.mark.parametrize(("manifests", "text"), MESSAGES.values(), ids=list(MESSAGES))
def test_why_a_gang_waits(manifests, text):
    entry = plan(*manifests)["job-0"]
    assert not entry["node"] and text in entry["message"]


@pytest.mark.parametrize("manifests", [gang(2, SOFT), gang(2, annotations={PREFER: "row"})])
def test_a_soft_limit_with_no_domains_is_warned_of(manifests):
    entry = plan(*NODES, *manifests)["job-0"]
    assert entry["node"] and "not kept close" in entry["warnings"][0]


def test_a_limit_holds_without_the_gang_plugin():
    config = {"tiers": [{"plugins": [{"name": "gang", "enableJobReady": False}]}]}
    assert racks_of(plan(*TREE, *gang(5, hard(1)), config=config)) == "cccc-"
    assert racks_of(plan(*TREE, *parted(2, 3, hard(1)), config=config)) == "bbbccc"


def test_within_holds_only_for_the_members_that_ask():
    launcher = pod("job-launcher", 1, group="job", nodeSelector={RACK: "a"})
    assert racks_of(plan(*TREE, *gang(4, minimum=5, annotations={WITHIN: RACK}), launcher)) == "cccca"


def test_the_cells_decide_between_racks():
    """Rack a is fuller and has the CPUs in each cell, but one cell lacks the memory."""
    machines = [machine("a0", cpus=6, memory=["16Gi", "1Gi"]), machine("b0", cpus=8)]
    racks = [hypernode("a", 1, "a0"), hypernode("b", 1, "b0")]
    entries = plan(*machines, *racks, *gang(2, hard(1), policy=ONE, memory="2Gi"))
    assert sorted((entry["node"], *entry["cells"]) for entry in entries.values()) == [("b0", 0)] * 2


def test_members_that_avoid_each_other_take_the_fewest_values():
    apart = {"labelSelector": {"matchLabels": {"app": "job"}}, "topologyKey": "kubernetes.io/hostname"}
    rule = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}}
    members = gang(7, cpu=1, annotations={PREFER: RACK}, labels={"app": "job"}, affinity=rule)
    assert len(set(racks_of(plan(*TREE, *members)))) == 2


def test_unlike_subgroups_go_largest_first():
    policies = [
        {"name": key, "subGroupSize": size, "matchLabelKeys": [key], "networkTopology": hard(1)}
        for key, size in (("s", 2), ("l", 3))
    ]
    group, *members = gang(7, group={"subGroupPolicy": policies})
    for member, (key, value) in zip(members, ("s0", "s0", "s1", "s1", "l0", "l0", "l0"), strict=True):
        member["metadata"]["labels"] = {key: value}
    assert racks_of(plan(*network(a=3, b=4), group, *members)) == "bbbbaaa"


SELECTORS = {
    "names": ["b0", "b1", "gone"],
    "a pattern, found anywhere": [by_pattern("b[01]")],
    "Go's syntax": [by_pattern(r"\Ab[[:digit:]]\z")],
    "labels": [by_labels({RACK: "b"})],
    "several kinds, which overlap": ["b0", by_pattern("^b[01]$")],
    "a pattern that would backtrack": [by_pattern("^(x+x+)+y|^b")],
}


@pytest.mark.parametrize("members", SELECTORS.values(), ids=list(SELECTORS))
def test_selectors(members):
    assert racks_of(plan(*NODES, node("x" * 60), hypernode("only", 1, *members), *gang(2, hard(1)))) == "bb"


BROKEN = {
    "a cycle": (hypernode("a", 1, "a0", "a1", hypernode("", 2, "ab")["spec"]["members"][0]), "member ab is left out"),
    "itself": (hypernode("ab", 2, "a", "b", "ab"), "member ab is left out"),
    "a missing member": (hypernode("ab", 2, "a", "b", "e"), "member e does not exist"),
    "two parents": (hypernode("more", 2, "a"), "belongs to ab too"),
    "a pattern for HyperNodes": (hypernode("more", 2, by_pattern(".", "HyperNode")), "selects nothing"),
    "an empty selector": (hypernode("more", 1, by_labels({})), "selects nothing"),
    "one name for two tiers": (hypernode("ab", 2, "a", "b", tier_name="rack"), "is taken to mean tier 1"),
}


@pytest.mark.parametrize(("broken", "warning"), BROKEN.values(), ids=list(BROKEN))
def test_a_broken_tree_loosens_no_limit_and_stops_no_gang(broken, warning):
    planner = planner_with(*TREE, broken)
    entries = schedule(planner, *gang(5, hard("rack"), name="wide"), *gang(5, hard(2)))
    assert (racks_of(entries, "wide"), racks_of(entries)) == ("-----", "bbbaa")
    assert [each for each in planner.warnings if warning in each]
    mended = planner_with(*TREE)
    assert mended.schedule().complete and not mended.warnings


INVALID = {
    "a pattern": (hypernode("a", 1, by_pattern("(?<=a)b")), "RE2's syntax"),
    "no selector": (hypernode("a", 1, {"type": "Node"}), "give exactly one"),
    "a type": (hypernode("a", 1, by_pattern("a", "node")), "did you mean Node"),
    "a tier": (hypernode("a", -1), "spec.tier"),
    "a tier and a name": (gang(1, hard(1) | hard("rack"))[0], "remove one"),
    "a mode": (gang(1, {"mode": "Hard"})[0], "did you mean hard"),
    "partitions that do not add up": (volcano_job(5, PAIRS), "6 pods in all"),
    "too many of them needed": (volcano_job(6, PAIRS | {"minPartitions": 4}), "more than its 6 replicas"),
}


@pytest.mark.parametrize(("manifest", "text"), INVALID.values(), ids=list(INVALID))
def test_invalid_objects(manifest, text):
    with pytest.raises(InputError, match=text):
        plan(manifest)


def test_a_gang_starts_when_the_tree_or_a_label_changes():
    live = Live(*network(a=2, b=1))
    assert not live.bound(*gang(3, hard(1)), *gang(3, name="next", cpu=0, annotations={WITHIN: "row"}))
    assert len(live.bound(hypernode("a", 1, by_pattern(".")))) == 3
    assert len(live.bound(node("c0", labels={"row": "1"}))) == 3


def test_a_restart_forgets_no_domain():
    first = Live(*TREE)
    group, *members = gang(3, hard(1), minimum=2)
    first.run(group, *members[:2])
    assert {bind.node[0] for bind in first.binds.values()} == {"a"}
    second = Live(members[2], *first.pods.values(), group, *TREE)
    assert not second.bound()
    second.end("job-0")
    assert second.bound() == ["job-2"] and second.binds["job-2"].node[0] == "a"


def test_a_job_that_restarts_whole_may_move():
    live = Live(*TREE, running("x", "a0"), running("y", "a1"))
    live.terminate("x"), live.terminate("y")
    assert len(live.bound(*gang(3, hard(1)))) == 3


def test_pods_stay_one_gang_while_volcanos_controller_marks_them():
    owner = [{"kind": "ReplicaSet", "name": "web", "uid": "7", "controller": True}]
    pods = [pod(f"job-{index}", 4, annotations={TIER: "1"}) for index in range(3)]
    for each in pods:
        each["metadata"]["ownerReferences"] = owner
    live = Live(*TREE)
    assert len(live.bound(*pods[:2])) == 2
    live.pods["job-0"]["metadata"]["annotations"]["scheduling.k8s.io/group-name"] = "podgroup-7"
    live.apply(gang(0, hard(1), name="podgroup-7", minimum=1)[0], live.pods["job-0"])
    assert not live.bound(pods[2])


def test_the_extender_keeps_a_hard_limit():
    live = Live(*TREE, running("x", "b0"), *gang(1, hard(1)))
    offer = Offer(live.cluster, live.cluster.pods["default/job-0"], ["a0", "b1", "c0"])
    assert list(offer.passing()) == ["b1"]


def test_explain_judges_the_nodes_of_the_roomiest_domain():
    planner = planner_with(*TREE, *gang(5, hard(1)))
    found = explain_planned(planner.cluster, planner.schedule(), "job-0", None)
    assert {group.refusal.reason: len(group.nodes) for group in found.groups} == {"network": 7, "node-resource": 4}
    assert {"Raise the highestTierAllowed of its gang to 2", "Lower the minimum of its gang job to 4"} <= {
        each.text for each in found.remedies
    }


def test_a_copy_is_the_whole_workload():
    found = data("plan", "--how-many", "job", manifests=[*TREE, workload("Deployment", 2, {WITHIN: RACK})])
    assert (found["howMany"]["copies"], found["howMany"]["podsPerCopy"]) == (4, 2)


def test_a_gang_that_fits_starts_although_its_search_runs_out(monkeypatch):
    """Each rack seems to have room, and only a zone has."""
    monkeypatch.setattr(state, "_STEPS", 0)
    monkeypatch.setattr(state, "_STEPS_PER_NODE", 0)
    racks = {chr(ord("a") + index): 2 for index in range(20)}
    job = {"app": "job"}
    rule = {"maxSkew": 1, "topologyKey": RACK, "whenUnsatisfiable": "DoNotSchedule"}
    spread = [rule | {"labelSelector": {"matchLabels": job}}]
    entries = plan(*network("ab", **racks), *gang(2, hard(2), labels=job, topologySpreadConstraints=spread))
    assert racks_of(entries) == "ab"


def everywhere(**priorities):
    names = [each["metadata"]["name"] for each in NODES]
    return [
        pod(f"on-{name}", 4, nodeName=name, priority=priorities[name[0]]) for name in names if name[0] in priorities
    ]


FULL = everywhere(a=1, b=1, c=1, d=1)
# Each row wants the members' racks and how many victims.
PREEMPTING = {
    "the rack that needs the fewest": ([*FULL[:7], *gang(3, hard(1), priority=9)], "ccc", 1),
    "the lowest priority before the fewest": (
        [*everywhere(b=1, c=5)[:-2], *gang(3, hard(1), priority=9)],
        "bbb",
        3,
    ),
    "nobody, if no rack would do": ([*FULL, *gang(5, hard(1), priority=9)], "-----", 0),
    "not where one may not go": ([*everywhere(b=9, c=1), *gang(3, hard(1), priority=9)], "ccc", 3),
    "beside the running members": (
        [running("x", "b0", priority=9), *FULL[3:5], *gang(1, hard(1), minimum=2, priority=9)],
        "b",
        1,
    ),
    "soft evicts nobody to be closer": ([*FULL[1:5], *FULL[6:], *gang(2, SOFT, priority=9)], "ac", 0),
    "soft is close where that costs no more": ([*FULL, *gang(4, SOFT, priority=9)], "cccc", 4),
    "for each subgroup": ([*FULL[:5], *FULL[8:9], *parted(2, 3, hard(1), priority=9)], "bbbccc", 3),
    "for subgroups in a zone": ([*FULL, *parted(3, 2, hard(1), outer=hard(2), priority=9)], "ccccdd", 6),
    "within the budgets, over all subgroups": (
        [
            budget("web", allowed=5),
            *(each | {"metadata": each["metadata"] | {"labels": {"app": "web"}}} for each in FULL),
            *parted(2, 3, hard(1), priority=9),
        ],
        "------",
        0,
    ),
}


@pytest.mark.parametrize(("manifests", "racks", "victims"), PREEMPTING.values(), ids=list(PREEMPTING))
def test_preemption(manifests, racks, victims):
    entries = plan(*TREE, *manifests)
    assert "".join(sorted(racks_of(entries))) == racks
    assert sum(len(entry.get("preempts", ())) for entry in entries.values()) == victims
    live = Live(*TREE)
    gone = live.victims(*manifests)
    assert len(gone) == victims
    for name in gone:
        live.end(name)
        assert not live.victims()
    assert "".join(sorted(bind.node[0] for bind in live.binds.values())) == racks.strip("-")


def test_a_victim_gang_keeps_its_fewest_subgroups_or_goes_whole():
    planner = planner_with(*network(a=2))
    schedule(planner, *parted(1, 2, minimum=1, min_parts=1, priority=1))
    assert len(schedule(planner, pod("urgent", 4, priority=9))["urgent"]["preempts"]) == 2


def test_room_is_kept_in_one_rack_only():
    live = Live(*TREE, *FULL, config=CONFIG)
    live.end("on-a0", "on-b0", "on-c0", "on-c1")
    live.run(*gang(3, hard(1)))
    live.run(after=11)
    assert {name[0] for name in live.nominated().values()} == {"c"}
    assert live.bound(*(pod(f"late-{index}", 4) for index in range(3))) == ["late-0", "late-1"]
    live.end(*(f"on-{name}" for name in live.nominated().values() if f"on-{name}" in live.pods))
    assert len(live.bound()) == 3


def test_a_subgroup_that_waits_above_the_minimum_costs_the_gang_nothing():
    live = Live(*TREE, config=CONFIG)
    assert len(live.bound(*parted(3, 3, hard(1), minimum=3))) == 6
    assert not [each for _ in range(4) for each in live.run(after=30) if isinstance(each, Evict)]


def packing(**arguments):
    return {"tiers": [{"plugins": [{"name": "network-topology-aware", "arguments": arguments}]}]}


def test_the_plugin_packs_plain_pods_into_hypernodes():
    manifests = [*TREE, *busy("c0", "c1"), *(pod(f"job-{index}", 4) for index in range(5))]
    assert racks_of(plan(*manifests, config=packing())) == "ccdda"
    assert racks_of(plan(*manifests, config=packing(**{"hypernode.binpack.normal-pod.enable": False}))) == "aabbb"
    assert plan(*manifests, node("z", cpu=4), config=packing())["job-0"]["node"] == "z"


@pytest.mark.parametrize(("resource", "racks"), [("cpu", "aa"), ("memory", "bb")])
def test_the_plugins_weights_say_which_domain_is_fullest(resource, racks):
    load = [pod("x", 3, nodeName="a0"), pod("y", 1, "8Gi", nodeName="b0")]
    config = packing(**{f"hypernode.binpack.{resource}": 10})
    assert racks_of(plan(*network(a=3, b=3), *load, *gang(2, hard(1)), config=config)) == racks


@settings(max_examples=120)
@given(
    sizes=st.lists(st.integers(1, 4), min_size=4, max_size=4),
    load=st.lists(st.sampled_from([None, None, 1, 9]), min_size=16, max_size=16),
    shape=st.tuples(st.integers(1, 3), st.integers(1, 3)),
    tiers=st.sampled_from([(1, 1), (1, 2), (1, 3), (2, 2), (2, 3)]),
)
def test_a_gang_starts_exactly_if_its_limits_can_be_met(sizes, load, shape, tiers):
    sizes, (parts, size) = dict(zip("abcd", sizes, strict=True)), shape
    names = [f"{rack}{index}" for rack, count in sizes.items() for index in range(count)]
    held = {name: priority for name, priority in zip(names, load, strict=False) if priority}
    others = [pod(f"on-{name}", 4, nodeName=name, priority=priority) for name, priority in held.items()]
    members = parted(parts, size, hard(tiers[0]), outer=hard(tiers[1]), priority=5)
    entries = plan(*network("ab", "cd", **sizes), *others, *members)
    inner, outer = ({1: "abcd", 2: ("ab", "cd"), 3: ("abcd",)}[tier] for tier in tiers)

    def fits(usable):
        room = {each: sum(name[0] in each for name in usable) // size for each in inner}
        return any(sum(count for each, count in room.items() if each in wide) >= parts for wide in outer)

    racks, victims = racks_of(entries), [name for entry in entries.values() for name in entry.get("preempts", ())]
    assert ("-" not in racks) == fits([name for name in names if held.get(name) != 9])
    assert bool(victims) == ("-" not in racks and not fits([name for name in names if name not in held]))
    if "-" not in racks:
        assert any(set(racks) <= set(each) for each in outer)
        for start in range(0, len(racks), size):
            assert any(set(racks[start : start + size]) <= set(each) for each in inner)


@settings(max_examples=60)
@given(sizes=st.lists(st.integers(1, 5), min_size=5, max_size=5), count=st.integers(1, 12))
def test_prefer_within_takes_the_fewest_values(sizes, count):
    racks = racks_of(plan(*network(**dict(zip("abcde", sizes, strict=True))), *gang(count, annotations={PREFER: RACK})))
    enough = [number for number in range(1, 6) for some in combinations(sizes, number) if sum(some) >= count]
    assert len(set(racks) - {"-"}) == min(enough, default=0)
