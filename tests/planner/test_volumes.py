import pytest

from numafit.admin.snapshot_fields import reduced
from tests.support.commands import data, prose
from tests.support.disks import LOCAL, claim, disk, mounts, stateful_set
from tests.support.manifests import node, plan, planner_with, pod, pod_group, schedule
from tests.support.simulated import Live

NODES = node("a"), node("b")
DYNAMIC = LOCAL | {"provisioner": "disk.test"}
NVME = {"kind": "nvme"}


def user(name, *claims, **fields):
    return pod(name, volumes=mounts(*claims), **fields)


def outcomes(entries):
    return {name: (entry["node"], entry.get("volumes")) for name, entry in entries.items()}


CHOICES = {
    "the smallest that fits": (
        [claim("x", 5), disk("v4", "b", size=4), disk("v9", "b", size=9), disk("v5", "b", size=5)],
        {"x": "v5"},
    ),
    "the smaller claim chooses first": (
        [claim("x", 6), claim("y", 5), disk("v6", "b", size=6), disk("v7", "b", size=7), disk("lone", "a")],
        {"x": "v7", "y": "v6"},
    ),
    "a reserved volume wins over a smaller one": (
        [claim("x"), disk("free", "b"), disk("kept", "b", size=99, claimRef={"name": "x"})],
        {"x": "kept"},
    ),
    "a volume that another claim names is taken": (
        [claim("x"), claim("old", volumeName="v1"), disk("v1", "b"), disk("v2", "b")],
        {"x": "v2"},
    ),
    "the provisioner makes what is missing": (
        [DYNAMIC, claim("x"), claim("y", 50), disk("v", "b"), node("a", spec={"unschedulable": True})],
        {"x": "v"},
    ),
}


@pytest.mark.parametrize(("objects", "volumes"), CHOICES.values(), ids=list(CHOICES))
def test_choice(objects, volumes):
    names = [name for each in objects if (name := each["metadata"]["name"]) in ("x", "y")]
    assert outcomes(plan(*NODES, LOCAL, *objects, user("p", *names))) == {"p": ("b", volumes)}


def test_a_refusal_says_what_the_claim_needs():
    wishes = {"volumeMode": "Block", "volumeAttributesClassName": "gold", "selector": {"matchLabels": NVME}}
    message = plan(*NODES, LOCAL, disk("v", "a"), claim("x", **wishes), user("p", "x"))["p"]["message"]
    assert (
        "2 node(s) didn't have a free persistentvolume for claim x (class local, at least 10Gi, ReadWriteOnce, "
        "volumeMode Block, attributes class gold, labels that match its selector)"
    ) in message


SET = (*NODES, LOCAL, disk("a1", "a"), disk("b1", "b"))


def test_a_stateful_set_gets_a_disk_for_each_replica_while_they_last():
    manifests = *SET, stateful_set(3, pod(), data=10)
    assert outcomes(plan(*manifests)) == {
        "db-0": ("a", {"data-db-0": "a1"}),
        "db-1": ("b", {"data-db-1": "b1"}),
        "db-2": (None, None),
    }
    assert "claim data-db-1 gets volume b1" in prose("plan", manifests=manifests)
    assert "claim data-db-1 gets volume b1" in prose("plan", "-o", "html", manifests=manifests)
    assert "Volumes: b1 for data-db-1" in prose("explain", "db-1", manifests=manifests)
    assert data("explain", "db-0", manifests=manifests)["volumes"] == {"data-db-0": "a1"}
    assert "volumes" not in data("explain", "db-0", manifests=(*NODES, manifests[-1]))
    assert "free persistentvolume for claim data-db-2" in prose("explain", "db-2", manifests=manifests)


def test_how_many_stops_at_the_last_disk():
    found = data("plan", "--how-many", "db", manifests=(*SET, stateful_set(0, pod(), data=10)))["howMany"]
    assert (found["copies"], found["reason"]) == (2, "volume")


def test_ephemeral_volumes_take_disks_too():
    scratch = [{"name": "tmp", "ephemeral": {"volumeClaimTemplate": {"spec": claim("")["spec"]}}}]
    entries = plan(*SET, *(pod(name, volumes=scratch) for name in "pqr"))
    assert outcomes(entries) == {"p": ("a", {"p-tmp": "a1"}), "q": ("b", {"q-tmp": "b1"}), "r": (None, None)}


def test_a_claim_keeps_its_volume_when_its_pod_goes():
    planner = planner_with(*SET, claim("x"), claim("y"), user("p", "x"))
    assert schedule(planner)["p"]["node"] == "a"
    planner.delete(user("p", "x"))
    entries = schedule(planner, user("q", "y"), user("p", "x"))
    assert outcomes(entries) == {"q": ("b", {"y": "b1"}), "p": ("a", {"x": "a1"})}


def test_a_gang_that_lacks_a_disk_leaves_the_others_free():
    members = [user(name, name, group="g") for name in "xyz"]
    entries = plan(*SET, *map(claim, "xyzw"), pod_group("g", 3), *members, user("w", "w"))
    assert [name for name, entry in entries.items() if entry["node"]] == ["w"]


def test_a_gang_is_rearranged_so_that_each_member_has_a_disk():
    members = pod_group("g", 2), user("x", "x", group="g"), user("y", "y", group="g")
    entries = plan(*NODES, LOCAL, disk("big", "a", size=50), disk("b1", "b"), claim("x"), claim("y", 50), *members)
    assert outcomes(entries) == {"x": ("b", {"x": "b1"}), "y": ("a", {"y": "big"})}


def test_a_preemptor_keeps_its_disk_while_its_victim_ends():
    live = Live(node("a"), LOCAL, disk("a1", "a"), claim("x"), claim("y"), pod("victim", 14, nodeName="a"))
    assert live.victims(user("urgent", "x", cpu=4, priority=9)) == ["victim"]
    live.terminate("victim")
    assert live.bound(user("small", "y", preemptionPolicy="Never")) == []
    assert "free persistentvolume" in live.message("small")
    live.end("victim")
    assert live.bound() == ["urgent"]
    assert [pick.volume.name for pick in live.binds["urgent"].pvcs] == ["a1"]


def test_a_snapshot_keeps_what_the_choice_rests_on():
    kind = {"volumeMode": "Block", "volumeAttributesClassName": "gold"}
    stored = disk("v", "b", labels=NVME, **kind) | {"status": {"phase": "Available"}}
    stored["metadata"]["uid"] = "1"
    manifests = *NODES, LOCAL, stored, claim("x", selector={"matchLabels": NVME}, **kind), user("p", "x")
    assert outcomes(plan(*map(reduced, manifests))) == {"p": ("b", {"x": "v"})}


def test_a_volume_in_an_old_snapshot_is_still_reserved_without_its_size_and_class():
    old, waiting = disk("v", "b", claimRef={"name": "x"}), claim("x")
    old["spec"] = {key: old["spec"][key] for key in ("claimRef", "nodeAffinity")}
    old["metadata"]["uid"], waiting["metadata"]["uid"] = "1", "2"
    assert plan(*NODES, LOCAL, old, waiting, user("p", "x"))["p"]["node"] == "b"
