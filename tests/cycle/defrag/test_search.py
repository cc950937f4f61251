"""Which moves `defrag` finds. NUMAFIT_DEFRAG_CASES sets how many clusters are compared with brute force."""

import os
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

from numafit import InputError
from tests.support import manifests
from tests.support.commands import data, invoke, prose
from tests.support.fragmented import MOVE, Fragmented, machines, running
from tests.support.live import STRICT, pod
from tests.support.manifests import budget, pod_group, queue
from tests.support.sharing import QUEUE

CASES = int(os.environ.get("NUMAFIT_DEFRAG_CASES", "60"))
GROUP = "scheduling.k8s.io/group-name"
A0, A1, B0, B1 = ("a", 0), ("a", 1), ("b", 0), ("b", 1)


def moves(*objects, flags=()):
    found = data("defrag", *flags, manifests=objects)
    return [(each["name"], each["how"], (each["to"]["node"], *each["to"]["cells"])) for each in found["moves"]]


def blocked(*more, **details):
    """`small` is the only pod whose move frees a cell."""
    fixed = running("big", 5, A1, how="never")
    return [*machines("a"), running("small", 2, A0, **details), fixed, *more, pod("p", 7)]


@pytest.mark.timeout(300 + CASES)
@pytest.mark.parametrize("members", [1, 2])
def test_the_number_of_moves_is_that_of_brute_force(members):
    counts = Counter()
    for seed in range(CASES // members):
        case = Fragmented(seed, members=members)
        marks = STRICT | ({GROUP: "g"} if members > 1 else {})
        waiting = [pod(f"p{n}", cpus, annotations=marks) for n, cpus in enumerate(case.waiting)]
        if (fewest := case.fewest_moves()) is None and seed % 4:
            continue
        found = data("defrag", manifests=[*case.manifests(), pod_group("g", members), *waiting])
        count = len(found["moves"]) if found["unblocks"] else None
        assert count == fewest or (fewest is None and count > 4), seed
        assert count is None or case.works(found["moves"]), seed
        counts[count] += 1
    print(f"\nclusters by their number of moves: {dict(counts)}")
    assert counts[2] and counts[3]


def test_the_answer_has_the_shape_of_the_contract():
    result = invoke("defrag", "-o", "json", manifests=blocked())
    place = {"from": {"node": "a", "cells": [0]}, "to": {"node": "a", "cells": [1]}}
    assert data("defrag", "p", manifests=blocked()) == {
        "moves": [{"namespace": "default", "name": "small", "how": "evict", **place}],
        "unblocks": ["default/p"],
        "waiting": [],
        "warnings": [],
    }
    assert result.exit_code == 0
    assert "small evict a, cell 0 a, cell 1 p 1 move would let p start." in prose("defrag", manifests=blocked())


def test_files_cannot_be_applied():
    with pytest.raises(InputError, match="drop one of them"):
        invoke("defrag", "--apply", manifests=blocked())


def ago(seconds):
    return {"defrag.numafit.io/moved": (datetime.now(UTC) - timedelta(seconds=seconds)).isoformat()}


DB = {"app": "db"}
STAYS = {
    "never": blocked(how="never"),
    "no controller": blocked(how="bare"),
    "no controller, though it says evict": blocked(how="bare", annotations={MOVE: "evict"}),
    "a DaemonSet's": blocked(owner="DaemonSet/d", annotations={MOVE: "evict"}),
    "a Job's": blocked(owner="Job/j"),
    "a misspelt wish": blocked(annotations={MOVE: "nver"}),
    "not preemptable": blocked(annotations={"volcano.sh/preemptable": "false"}),
    "a spent budget": blocked(budget("db", allowed=0), labels=DB),
    "two budgets": blocked(budget("db", allowed=5), budget("db", allowed=5) | {"metadata": {"name": "b"}}, labels=DB),
    "a gang at its minimum": blocked(pod_group("g", 1), annotations={GROUP: "g"}),
    "moved a minute ago": blocked(annotations=ago(60)),
    "no place to go": blocked(
        running("more", 1, A1, 5, how="never"),
        *machines("b"),
        *(running(f"b{cell}", 4, ("b", cell), how="never") for cell in (0, 1)),
        nodeSelector={"kubernetes.io/hostname": "a"},
    ),
    "its queue would not let it back": blocked(queue("q", "Closed"), annotations={QUEUE: "q"}),
}
MOVES = {
    "a StatefulSet's": (blocked(owner="StatefulSet/s"), "evict"),
    "a Job's that says evict": (blocked(owner="Job/j", annotations={MOVE: "evict"}), "evict"),
    "within a budget": (blocked(budget("db", allowed=1), labels=DB), "evict"),
    "moved two hours ago": (blocked(annotations=ago(7200)), "evict"),
    "repin, with no controller": (blocked(how="bare", annotations={MOVE: "repin"}), "repin"),
    "repin, under a spent budget": (blocked(budget("db", allowed=0), how="repin", labels=DB), "repin"),
    "repin, in a gang": (blocked(pod_group("g", 1), how="repin", annotations={GROUP: "g"}), "repin"),
}


@pytest.mark.parametrize("name", STAYS)
def test_a_pod_stays(name):
    result = invoke("defrag", manifests=STAYS[name])
    assert (result.exit_code, result.stdout.strip()) == (1, "p: no moves that are allowed would make room for it.")


@pytest.mark.parametrize("name", MOVES)
def test_a_pod_moves(name):
    assert moves(*MOVES[name][0]) == [("small", MOVES[name][1], A1)]


def test_another_schedulers_pod_stays():
    objects = blocked(schedulerName="default-scheduler")
    objects[2]["metadata"]["resourceVersion"] = "7"
    assert moves(*objects) == []


def test_a_gang_gives_only_what_is_above_its_minimum():
    members = [running(f"m{n}", 1, A0, n, annotations={GROUP: "g"}) for n in range(2)]
    cluster = [*machines("a"), *members, running("big", 4, A1, how="never"), pod_group("g", 1)]
    assert len(moves(*cluster, pod("p", 6))) == 1
    assert moves(*cluster, pod("p", 7)) == []


@pytest.mark.parametrize(
    ("cheap", "dear"),
    [({"how": "repin", "priority": 9}, {}), ({"priority": 1}, {"priority": 3}), ({"cpus": 1}, {"cpus": 2})],
    ids=["repin", "priority", "size"],
)
@pytest.mark.parametrize("places", [(A0, A1), (A1, A0)])
def test_of_as_many_moves_the_cheapest_is_taken(cheap, dear, places):
    pods = (
        running(name, place=at, **{"cpus": 2} | it) for name, at, it in zip("cd", places, (cheap, dear), strict=True)
    )
    assert [name for name, *_ in moves(*machines("a"), *pods, pod("p", 7))] == ["c"]


def test_a_repinned_pod_never_leaves_its_node():
    others = [running(f"x{n}", cpus, place, how="never") for n, (cpus, place) in enumerate(((6, A1), (3, B0), (3, B1)))]
    cluster = [*machines("a", "b"), *others, pod("p", 7)]
    assert moves(*cluster, running("small", 2, A0))[0][2][0] == "b"
    assert moves(*cluster, running("small", 2, A0, how="repin")) == []


@pytest.mark.parametrize("held", [{"hugepages-2Mi": "4Mi"}, {manifests.GPU: "1"}, {}], ids=str)
def test_a_pod_with_devices_or_hugepages_stays_in_its_cell(held):
    machine = manifests.machine(devices=[0, 1], topologyManagerPolicy="single-numa-node", reservedSystemCPUs="0,8-9")
    for cell in machine["spec"]["cells"]:
        cell["hugepages"] = {"2Mi": 8}
    small = running("small", 2, ("node", 0), how="repin", containers=[manifests.container(cpu=2, more=held)])
    found = data("defrag", manifests=[machine, small, pod("p", 7)])
    assert bool(found["moves"]) is not bool(held)


def test_a_moved_pod_may_need_room_made_for_it():
    fixed = [running("x", 6, A1, how="never"), running("y", 3, B0, how="never"), running("z", 6, B1, how="never")]
    cluster = [*machines("a", "b"), *fixed, running("four", 4, A0), running("one", 1, B0, 3)]
    assert [name for name, *_ in moves(*cluster, pod("p", 7))] == ["four", "one"]


def test_plans_build_on_each_other_and_share_a_budget():
    pods = [running(f"db-{n}", 1, place, labels=DB) for n, place in enumerate((A0, A1, B0, B1))]
    cluster = [*machines("a", "b"), *pods, pod("p", 7, priority=-1), pod("q", 7), pod("r", 7, priority=-1)]
    assert data("defrag", manifests=cluster)["unblocks"][0] == "default/q"
    assert len({name for name, *_ in moves(*cluster)}) == len(moves(*cluster)) >= 2
    found = data("defrag", manifests=[*cluster, budget("db", allowed=1)])
    assert (len(found["moves"]), [each["name"] for each in found["waiting"]]) == (1, ["p", "r"])
    assert len(moves(*cluster, flags=["r"])) == 1


def test_explain_offers_the_same_plan():
    case = next(case for case in map(Fragmented, range(50)) if case.fewest_moves() == 3)
    objects = [*case.manifests(), pod("p", case.waiting[0])]
    remedy = data("explain", "p", manifests=objects)["remedies"][-1]
    assert remedy["text"].endswith("by `numafit defrag default/p --apply`")
    assert [(it["pod"][8:], it["how"], (it["to"], *it["toCells"])) for it in remedy["moves"]] == moves(*objects)


@pytest.mark.parametrize("marks", [{MOVE: "evict"}, {MOVE: "repin"}])
def test_a_wish_that_cannot_hold_gets_a_warning(marks):
    (warning,) = manifests.plan(*machines("a"), pod("p", annotations=marks))["p"]["warnings"]
    assert warning.startswith("it will never be moved")
