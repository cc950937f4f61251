"""Which free volume a claim gets, and that no two claims get the same."""

import random

import pytest

from numafit.engine.nodes.ledger import Ledger
from numafit.formats.kinds import read_object
from numafit.model.placement import Placement
from numafit.model.storage import PersistentVolume
from tests.support.disks import LOCAL, claim, disk, mounts
from tests.support.manifests import node, pod

HOSTS = "abcd"
SSD = {"matchLabels": {"kind": "ssd"}}


def ledger_with(*manifests, hosts=HOSTS):
    ledger = Ledger()
    for name in hosts:
        ledger.set_node(name, read_object(node(name)))
    for manifest in (LOCAL, *manifests):
        ledger.set_object(read_object(manifest), present=True)
    return ledger


def user(*claims, **spec):
    return read_object(pod("-".join(claims), volumes=mounts(*claims), **spec))


def feasible(ledger, pending):
    masks, nodes = ledger.constraints.refusals(pending), ledger.constraints.table.nodes
    return [each.name for column, each in enumerate(nodes) if not any(mask[column] for _, mask in masks)]


def held(ledger, holder):
    return {pick.claim.name: pick.volume and pick.volume.name for pick in ledger.constraints.picks.of(holder.uid)}


def bound(manifest, volume):
    return manifest | {"spec": manifest["spec"] | {"volumeName": volume}}


def smallest_first(claims, volumes, host):
    """The rule, by a walk over all volumes."""
    chosen = {}
    for each in sorted(claims, key=lambda each: each.spec.size):
        left = [v for v in volumes if v.reaches(host) and v.suits(each.spec) and v.name not in chosen.values()]
        if not left:
            return None
        chosen[each.name] = min(left, key=lambda v: (v.size, v.name)).name
    return chosen


@pytest.mark.parametrize("seed", range(30))
def test_after_any_changes_the_answers_are_those_of_a_walk_over_all_volumes(seed):
    rng = random.Random(seed)
    claims = [claim(f"c{n}", rng.randint(1, 4), **rng.choice([{}, {}, {"selector": SSD}])) for n in range(9)]
    ledger, by_name = ledger_with(*claims), {each.name: each for each in map(read_object, claims)}
    pods = [user(*names) for names in (["c0"], ["c1"], ["c2", "c3"], ["c4", "c5"], ["c6", "c7", "c8"])]

    def expected(pending, host, volumes, holdings):
        taken = {name for picks in holdings.values() for name in picks.values()}
        free = [each for each in volumes.values() if each.name not in taken]
        wanted = [by_name[use.name] for use in pending.constraints.claims]
        return smallest_first(wanted, free, ledger.entries[host].node)

    def walk(steps, volumes, holdings):
        for _ in range(steps):
            name, some, host, draw = f"v{rng.randrange(14)}", rng.choice(pods), rng.choice(HOSTS), rng.random()
            if draw < 0.4:
                hosts, labels = rng.sample(HOSTS, rng.choice([0, 1, 1, 1, 1, 2])), {"kind": rng.choice(["ssd", "hdd"])}
                volumes[name] = read_object(disk(name, *hosts, size=rng.randint(1, 6), labels=labels))
                ledger.set_object(volumes[name], present=True)
            elif draw < 0.5 and name in volumes:
                ledger.set_object(volumes.pop(name), present=False)
            elif draw < 0.55:
                ledger.set_node(host, read_object(node(host, labels={"kubernetes.io/hostname": rng.choice(HOSTS)})))
            elif draw < 0.65:
                with ledger.overlay():
                    walk(steps // 10, dict(volumes), dict(holdings))
            elif holdings.pop(some.uid, None):
                ledger.remove(some.uid) if some.uid in ledger.node_of else ledger.drop_nomination(some.uid)
            elif picks := expected(some, host, volumes, holdings):
                rng.choice([ledger.place, ledger.nominate])(some, host, Placement())
                holdings[some.uid] = picks
            assert {each.uid: held(ledger, each) for each in pods if held(ledger, each)} == holdings
            if (asking := rng.choice(pods)).uid not in holdings:
                assert feasible(ledger, asking) == [h for h in HOSTS if expected(asking, h, volumes, holdings)]

    walk(80, {}, {})


def test_an_undone_removal_keeps_its_volume_although_a_smaller_one_has_appeared():
    ledger, first = ledger_with(claim("x"), disk("large", "a", size=20)), user("x")
    ledger.place(first, "a", Placement())
    ledger.set_object(read_object(disk("small", "a")), present=True)
    ledger.update(first)
    with ledger.overlay():
        ledger.remove(first.uid)
    assert held(ledger, first) == {"x": "large"}


def test_pods_that_share_a_claim_share_its_volume_until_the_last_has_gone():
    ledger = ledger_with(claim("x"), claim("y"), disk("ab", "a", "b"), disk("c", "c"))
    first, second = user("x"), user("x", "x")
    ledger.place(first, "a", Placement())
    assert feasible(ledger, second) == ["a", "b"]
    ledger.place(second, "b", Placement())
    ledger.remove(first.uid)
    assert (held(ledger, second), feasible(ledger, user("y"))) == ({"x": "ab"}, ["c"])
    ledger.remove(second.uid)
    assert feasible(ledger, user("y")) == ["a", "b", "c"]


def test_a_claim_that_is_bound_otherwise_frees_its_pick_and_takes_that_volume_before_its_claim_ref_is_seen():
    ledger = ledger_with(claim("x"), claim("y"), disk("a", "a"), disk("b", "b"))
    ledger.place(user("x"), "a", Placement())
    with ledger.overlay():
        ledger.set_object(read_object(bound(claim("x"), "b")), present=True)
        assert feasible(ledger, user("y")) == ["a"]
    assert feasible(ledger, user("y")) == ["b"]


def test_a_nominated_pod_takes_the_volume_that_is_kept_for_a_less_important_one():
    ledger = ledger_with(claim("x"), claim("y"), claim("z"), disk("a", "a"))
    pods = user("x", priority=1), user("y", priority=2), user("z", priority=2)
    for each in pods:
        ledger.nominate(each, "a", Placement())
    assert [held(ledger, each) for each in pods] == [{"x": None}, {"y": "a"}, {"z": None}]


def test_the_work_for_a_pod_does_not_grow_with_the_volumes(monkeypatch):
    hosts, count = [f"n{n}" for n in range(500)], 100
    disks = [disk(f"{h}-{k}", h, size=1000, labels={"id": f"{h}-{k}"}) for h in hosts for k in range(2)]
    own = [claim(f"own{n}", selector={"matchLabels": {"id": f"n{n}-1"}}) for n in range(count)]
    ledger = ledger_with(*disks, *own, *(claim(f"c{n}", size=1 + n) for n in range(count)), hosts=hosts)
    assert len(feasible(ledger, user("c0"))) == len(hosts)

    looks, suits = [], PersistentVolume.suits
    monkeypatch.setattr(PersistentVolume, "suits", lambda volume, spec: looks.append(volume) or suits(volume, spec))
    for n, host in enumerate(hosts[:count]):
        ledger.set_node(host, read_object(node(host, spec={"taints": [{"key": "k", "effect": "PreferNoSchedule"}]})))
        assert feasible(ledger, user(f"own{n}")) == [host]
        ledger.place(user(f"own{n}"), host, Placement())
        assert len(feasible(ledger, user(f"c{n}"))) == len(hosts) - n
        ledger.place(user(f"c{n}"), host, Placement())
    assert len(looks) < 20 * count
