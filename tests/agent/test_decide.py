import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import structs

from numafit.agent.decide import NodeCpus, PodPlacement, allot
from numafit.host.setting import UNLIMITED, Setting
from numafit.model.cpuset import parse_list as cpus
from numafit.model.cpuset import union
from numafit.model.placement import ContainerPlacement, Mode, Placement

M = NodeCpus(cpus("0-15"), {0: cpus("0-7"), 1: cpus("8-15")}, mems=0b11, reserved=cpus("0,8"))
STRICT = structs.replace(M, strict_reservation=True)


def claim(uid, text="", *, asks=None, exclusive=True, mems=(), follows=(), mode=Mode.PIN, foreign=False):
    entry = ContainerPlacement("app", cpus(text), exclusive and not follows, mems, follows_pool=bool(follows))
    placement = Placement(mode, containers=(entry,), pool_cells=tuple((cell, 0) for cell in follows), foreign=foreign)
    requests = {"app": (cpus(text).bit_count() if asks is None else asks) * 1000}
    return PodPlacement(uid, f"default/{uid}", placement, requests=requests, complete=True)


def on(text, mems=None, quota=None):
    return Setting(cpus(text), mems, quota)


SETTINGS = {
    "an exclusive container loses its quota": (M, [claim("a", "1-2", mems=(0,))], on("1-2", 1, UNLIMITED)),
    "a neighbour keeps the reserved CPUs": (M, [claim("b", "1-2")], on("0,3-15")),
    "strict reservation closes them": (STRICT, [claim("b", "1-2")], on("3-7,9-15")),
    "the pool has no isolated CPU": (structs.replace(M, isolated=cpus("12-15")), [claim("b", "1")], on("0,2-11")),
    "nothing while no pod is pinned": (structs.replace(M, isolated=cpus("15")), [claim("b")], Setting()),
    "a shareable container keeps its quota": (M, [claim("a", "1-4", exclusive=False)], on("1-4")),
    "shareable CPUs yield to exclusive": (M, [claim("a", "1-4", exclusive=False), claim("b", "4")], on("1-3")),
    "a cell binding follows the pool": (M, [claim("a", "0-7", follows=(0,)), claim("b", "2-3")], on("0-1,4-7")),
    "and grows with it": (M, [claim("a", "0-1", follows=(0,))], on("0-7")),
    "never a memoryless cell": (structs.replace(M, mems=1), [claim("a", "9", mems=(1,))], on("9", None, UNLIMITED)),
    "a Static memory manager keeps the mems": (
        structs.replace(M, static_memory=True),
        [claim("a", "1", mems=(0,))],
        on("1", None, UNLIMITED),
    ),
    "its own choice of cells pins nothing": (
        structs.replace(M, static_memory=True),
        [claim("a", mems=(0,))],
        Setting(),
    ),
    "another system's CPUs are held": (M, [claim("f", "1", foreign=True), claim("b", "2")], on("0,3-15")),
    "but its containers are left alone": (M, [claim("a", "1", foreign=True), claim("b", "2")], Setting()),
    "and alone it changes nothing": (M, [claim("f", "1", foreign=True)], Setting()),
    "a prediction is not enforced": (M, [claim("a", "1", mode=Mode.PREDICT)], Setting()),
    "a refused pod stays in the pool": (M, [claim("b", "1"), claim("a", "1-2")], on("0,2-15")),
}


@pytest.mark.parametrize(("machine", "claims", "expected"), SETTINGS.values(), ids=list(SETTINGS))
def test_container_setting(machine, claims, expected):
    assert allot(machine, claims).container("a", "app") == expected


REFUSALS = {
    "an overlap": (M, [claim("b", "1-2"), claim("a", "2-3")], "CPUs 2 are held by pod default/b", "b"),
    "with another system": (M, [claim("b", "1", foreign=True), claim("a", "1")], "held by pod default/b", "b"),
    "reserved CPUs": (M, [claim("a", "0-1")], "CPUs 0 are reserved", ""),
    "CPUs that are not there": (M, [claim("a", "15-16")], "offline or closed", ""),
    "more than was asked for": (M, [claim("a", "1-4", asks=2)], "asks for 2 CPUs but is placed on 4", ""),
    "a container that it lacks": (M, [structs.replace(claim("a", "1"), requests={})], "no container 'app'", ""),
    # k8s#141196
    "the last shared CPU": (STRICT, [claim("b", "1-7"), claim("a", "9-15")], "no CPU in the shared pool", ""),
    "a static kubelet": (structs.replace(M, static_cpus=True), [claim("a", "1")], "static CPU manager", ""),
}


@pytest.mark.parametrize(("machine", "claims", "words", "incumbent"), REFUSALS.values(), ids=list(REFUSALS))
def test_refusal(machine, claims, words, incumbent):
    (conflict,) = allot(machine, claims).refused.values()
    assert (conflict.uid, conflict.incumbent) == ("a", incumbent)
    assert words in conflict.message


def test_one_cpu_is_enough_for_the_shared_pool():
    allotment = allot(STRICT, [claim("b", "1-7"), claim("a", "9-14")])
    assert (allotment.refused, allotment.pool) == ({}, cpus("15"))


def test_an_incumbent_that_was_resized_down_keeps_its_cpus_but_not_its_lifted_quota():
    allotment = allot(M, [claim("a", "1-4", asks=2)], {"a"})
    assert (allotment.container("a", "app"), allotment.pod("a")) == (on("1-4"), Setting())
    assert [conflict.uid for conflict in allotment.outgrown] == ["a"]


masks = st.sets(st.integers(0, 17), max_size=5).map(lambda ids: sum(1 << id_ for id_ in ids))
entries = st.builds(
    ContainerPlacement,
    name=st.just(""),
    cpus=masks,
    exclusive=st.booleans(),
    mems=st.lists(st.integers(0, 2), max_size=2).map(tuple),
    follows_pool=st.sampled_from([False, False, False, True]),
)


@st.composite
def claims(draw):
    found = []
    for number in range(draw(st.integers(0, 8))):
        listed = [structs.replace(entry, name=f"c{n}") for n, entry in enumerate(draw(st.lists(entries, max_size=2)))]
        placement = Placement(Mode.PIN, (draw(st.integers(0, 2)),), tuple(listed), foreign=draw(st.integers(0, 6)) == 6)
        requests = {entry.name: draw(st.sampled_from([5000, 5000, 1000])) for entry in listed}
        found.append(PodPlacement(str(number), "", placement, requests=requests, complete=True))
    return found


@given(claims(), masks, masks, st.booleans(), st.sets(st.sampled_from("01234567")))
def test_exclusive_cpus_have_one_owner_and_no_neighbour(claims, reserved, isolated, strict, incumbents):
    machine = structs.replace(M, reserved=reserved, isolated=isolated, strict_reservation=strict, mems=0b01)
    allotment = allot(machine, claims, incumbents)
    owned, shared = [], [allotment.container("other", "app").cpus or 0]
    for one in claims:
        for entry in one.placement.containers:
            setting = allotment.container(one.uid, entry.name)
            owns = entry.exclusive and entry.cpus and one.uid in allotment.settings
            (owned if owns else shared).append(setting.cpus or 0)
            assert setting.cpus != 0 and setting.mems in (None, 0b01)
            assert owns or setting.quota is None
            assert not (owns and one.uid not in incumbents and setting.cpus & reserved)
    assert sum(map(int.bit_count, owned)) == union(owned).bit_count()
    assert not union(owned) & union(shared)
    assert not union([*owned, *shared]) & ~machine.cpus


@given(claims())
def test_a_newcomer_never_displaces_a_granted_placement(claims):
    assert allot(M, claims[:-1]).granted.keys() <= allot(M, claims).granted.keys()
