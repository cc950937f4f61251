import asyncio
import errno
from contextlib import nullcontext, suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from numafit.agent.reconciler import STRIKES
from numafit.host import ttrpc
from numafit.host.nri import Session
from tests.support.node import id_of, placed
from tests.support.runtime import Refused, Runtime, frame, request
from tools.testbed.guest.wire import field, get

do = asyncio.to_thread


@pytest.fixture
async def runtime(rig):
    runtime = Runtime(rig.node)
    yield runtime
    rig.serving.cancel()
    runtime.close()


async def test_pins_from_the_request_alone_and_moves_neighbours_in_the_same_reply(rig, runtime):
    await rig.connect(runtime)
    assert runtime.registration[0] == "numafit"
    assert await do(runtime.run, "web", 1) == {}
    assert runtime.held["web", "app"] == {"shares": 1024, "quota": 100_000}
    assert await do(runtime.run, "db", 2, placed("2-3", mems="0")) == {("web", "app"): {"cpus": "0-1,4-15"}}
    assert runtime.held["db", "app"] == {"shares": 2048, "cpus": "2-3", "mems": "0", "quota": -1}
    await do(runtime.run, "db", container="helper")
    assert runtime.held["db", "helper"]["cpus"] == "0-1,4-15"
    assert (rig.node.writes, rig.count("started_unpinned_total")) == ([], 0)
    assert rig.count("nri_reply_seconds_count", method="CreateContainer") == 3


async def test_moves_its_own_container_by_its_pod_since_the_kernel_refuses_a_write(rig, runtime):
    node = rig.node
    runtime.run("agent")
    own = node.file("cpus", "agent")
    own.write_text("")  # it inherits
    node.broken[own] = errno.EPERM
    (node.paths.sysfs / "fs").mkdir()
    (node.paths.sysfs / "fs/cgroup").symlink_to(own.parent)
    rig.restart()
    await rig.connect(runtime)
    assert await do(runtime.run, "db", 2, placed("2-3")) == {}
    assert (await rig.step()).agent.warnings == ()
    assert (node.get("cpus", "agent", None), node.get("cpus", "agent")) == ("0-1,4-15", "")
    node.paths.state.joinpath("released").touch()
    await rig.step()
    assert node.get("cpus", "agent", None) == "0-15"


async def test_long_messages_cross_in_chunks(rig, runtime):
    runtime.chunk = 7
    for number in range(80):
        runtime.run(f"web-{number}")
    await rig.connect(runtime, split=True)
    assert len(await do(runtime.run, "db", 2, placed("2-3"))) == 80


REFUSED = {
    "an overlap": (2, placed("3-4"), "held by pod default/db"),
    "reserved CPUs": (1, placed("0"), "reserved"),
    "more than its request": (1, placed("5-6"), "asks for 1 CPUs"),
    "an unreadable placement": (1, {"numafit.io/placement": "{"}, "not JSON"),
}


@pytest.mark.parametrize(("cpu", "annotations", "words"), REFUSED.values(), ids=list(REFUSED))
async def test_a_refused_container_does_not_start(rig, runtime, cpu, annotations, words):
    rig.node.configure(reservedSystemCPUs="0")
    await rig.connect(runtime)
    await do(runtime.run, "db", 2, placed("2-3"))
    with pytest.raises(Refused, match=words):
        await do(runtime.run, "bad", cpu, annotations)
    assert rig.count("refusals_total") == 1
    assert await do(runtime.run, "web") == {}
    assert runtime.held["web", "app"]["cpus"] == "0-1,4-15"


async def test_a_refused_container_starts_once_the_incumbent_has_gone(rig, runtime):
    await rig.connect(runtime)
    await do(runtime.run, "old", 2, placed("2-3"))
    with pytest.raises(Refused):
        await do(runtime.run, "new", 2, placed("2-3"))
    await do(runtime.stop, "old")
    await rig.step()
    await do(runtime.run, "new", 2)
    assert runtime.held["new", "app"]["cpus"] == "2-3"


async def test_repairs_and_counts_what_started_while_the_runtime_was_cut_off(rig, runtime):
    await rig.connect(runtime)
    runtime.hang_up()
    runtime.run("web")
    runtime.run("db", 2, placed("2-3"))
    updates = await do(runtime.accept, split=True)
    assert updates == {("web", "app"): {"cpus": "0-1,4-15"}, ("db", "app"): {"cpus": "2-3", "quota": -1}}
    assert rig.count("started_unpinned_total") == 1
    runtime.hang_up()
    assert await do(runtime.accept) == {}
    assert rig.count("started_unpinned_total") == 1


@pytest.mark.parametrize(("old", "new"), ["ab", "ba"])
async def test_the_runtime_names_the_incumbent_when_the_state_is_lost(rig, runtime, old, new):
    for name in (new, old):
        runtime.run(name, 2, placed("2-3"))
    runtime.held[old, "app"]["cpus"] = "2-3"
    await rig.connect(runtime)
    assert (runtime.held[old, "app"]["cpus"], runtime.held[new, "app"]["cpus"]) == ("2-3", "0-1,4-15")


async def test_a_resize_does_not_bring_back_an_old_pool(rig, runtime):
    await rig.connect(runtime)
    await do(runtime.run, "web", 1)
    await do(runtime.run, "db", 2, placed("2-3"))
    await do(runtime.stop, "db")
    await rig.step()
    assert (rig.node.get("cpus", "web"), runtime.held["web", "app"]["cpus"]) == ("0-15", "0-1,4-15")
    await do(runtime.resize, "web", 2)
    assert (rig.node.get("cpus", "web"), rig.node.get("quota", "web")) == ("0-15", "200000")
    await rig.step()
    assert rig.controller.state.records == {}


async def test_the_runtime_repeating_our_own_old_value_is_no_other_writer(rig, runtime):
    await rig.connect(runtime)
    await do(runtime.run, "web")
    await do(runtime.run, "db", 2, placed("2-3"))
    rig.apply("next", 2, placed("4-5"), phase=None)
    for _ in range(STRIKES + 2):
        assert (await rig.step()).agent.halted == ""
        assert rig.node.get("cpus", "web") == "0-1,6-15"
        rig.node.set("cpus", runtime.held["web", "app"]["cpus"], "web")


async def test_neither_adjusts_nor_refuses_on_a_predict_node(rig, runtime):
    rig.node.configure(cpuManagerPolicy="static", reservedSystemCPUs="0")
    await rig.connect(runtime)
    await do(runtime.run, "db", 2, placed("2-3"))
    assert runtime.held["db", "app"] == {"shares": 2048, "quota": 200_000}


async def test_leaves_koordinators_container_to_koordinator(rig, runtime):
    await rig.connect(runtime)
    await do(runtime.run, "db", 2, placed("2-3"))
    updates = await do(runtime.run, "theirs", 2, {"scheduling.koordinator.sh/resource-status": '{"cpuset": "4-5"}'})
    assert (updates, runtime.held["theirs", "app"]) == ({}, {"shares": 2048, "quota": 200_000})


async def test_gives_way_to_another_plugin_instead_of_failing_the_container(rig, runtime):
    await rig.connect(runtime)
    await do(runtime.run, "db", 2, placed("2-3"))
    container = field(1, id_of("web")) + field(11, field(3, field(2, field(6, "8-9"))))
    assert await do(runtime.call, "CreateContainer", field(1, field(3, "uid")) + field(2, container)) == b""
    assert "another program" in (await rig.step()).agent.halted


WHILE_HALTED = {
    "single-numa-node": ({"numafit.io/policy": "single-numa-node"}, True),
    "restricted, in Volcano's words": ({"volcano.sh/numa-topology-policy": "restricted"}, True),
    "best-effort": ({"numafit.io/policy": "best-effort"}, False),
    "a binding alone": ({"cpuset-scheduler": "true"}, False),
    "a policy that was edited into nonsense": ({"numafit.io/policy": "tight"}, False),
}


@pytest.mark.parametrize(("wishes", "refused"), WHILE_HALTED.values(), ids=list(WHILE_HALTED))
async def test_a_halted_agent_refuses_only_a_strict_pods_placed_container(rig, runtime, wishes, refused):
    await rig.connect(runtime)
    rig.controller.enforcer.give_way("another program keeps changing a cpuset")
    with pytest.raises(Refused, match="stopped pinning: another program") if refused else nullcontext():
        await do(runtime.run, "db", 2, placed("2-3") | wishes)
    await do(runtime.run, "db", container="helper")
    assert "cpus" not in runtime.held["db", "helper"]
    assert rig.count("refusals_total") == refused


async def test_a_release_lets_a_strict_pod_start_on_a_halted_node(rig, runtime):
    await rig.connect(runtime)
    enforcer = rig.controller.enforcer
    enforcer.give_way("another program keeps changing a cpuset")
    enforcer.configure(enforcer.machine, released=True)
    await do(runtime.run, "db", 2, placed("2-3") | {"numafit.io/policy": "single-numa-node"})
    assert runtime.held["db", "app"] == {"shares": 2048, "quota": 200_000}


NOTICES = {"StopPodSandbox": 2, "RemovePodSandbox": 3, "PostStartContainer": 7, "RemoveContainer": 11}


@pytest.mark.parametrize("own_call", [True, False], ids=["from NRI 0.12", "before"])
@pytest.mark.parametrize(("method", "event"), NOTICES.items())
async def test_every_event_that_it_subscribes_to_is_handled(rig, runtime, method, event, own_call):
    await rig.connect(runtime)
    await do(runtime.run, "web", 1)
    await do(runtime.run, "db", 1)
    with_a_reply = {4, 8, 10}
    assert {n for n in range(1, 32) if runtime.events >> n - 1 & 1} == {*NOTICES.values(), *with_a_reply}
    rig.controller.enforcer.changed.clear()
    pod, container = runtime.pods["web"], field(1, id_of("web", "app"))
    if own_call:
        await do(runtime.call, method, field(1, pod) + (field(2, container) if "Container" in method else b""))
    else:
        await do(runtime.call, "StateChange", field(1, event) + field(2, pod) + field(3, container))
    left = {"web", "db"} if method == "PostStartContainer" else {"db"}
    assert rig.controller.plugin.containers.keys() == {id_of(name, "app") for name in left}
    assert rig.controller.enforcer.changed.is_set()


async def test_an_unknown_method_is_unimplemented(rig, runtime):
    await rig.connect(runtime)
    with pytest.raises(Refused) as refusal:
        await do(runtime.call, "RunPodSandbox")
    assert refusal.value.code == 12


def feed(data):
    reader = asyncio.StreamReader()
    reader.feed_data(data)
    reader.feed_eof()
    return reader


@given(st.lists(st.tuples(st.sampled_from([1, 2]), st.binary(max_size=60), st.integers(1, 80)), max_size=6))
def test_frames_survive_any_chunking(sent):
    async def read():
        data = b"".join(frame(conn, 1, 1, body, chunk) for conn, body, chunk in sent)
        return [(found.conn, found.body) async for found in ttrpc.read_frames(feed(data))]

    assert asyncio.run(read()) == [(conn, body) for conn, body, _ in sent]


leaves = st.binary(max_size=8) | st.integers(0, (1 << 64) - 1) | st.sampled_from(["2-3", "9-1", "numafit.io/placement"])
messages = st.recursive(
    leaves,
    lambda inner: st.lists(st.builds(field, st.sampled_from([1, 2, 3, 6, 11]), inner), max_size=4).map(b"".join),
    max_leaves=20,
).filter(lambda value: isinstance(value, bytes))
methods = st.sampled_from(["Synchronize", "CreateContainer", "UpdateContainer", "StopContainer", "StateChange", "?"])


def test_every_call_is_answered_and_noise_only_ends_the_connection(rig):
    asyncio.run(rig.step())

    @given(st.lists(st.tuples(methods, messages), max_size=5), st.binary(max_size=40))
    def check(calls, noise):
        async def serve():
            data = b"".join(frame(1, 2 * n + 1, 1, request(*call)) for n, call in enumerate(calls))
            sent = bytearray()
            with suppress(ttrpc.ProtocolError):
                await Session(rig.controller.plugin, rig.controller.metrics.replied).serve(
                    feed(data + noise), sent.extend
                )
            return [found async for found in ttrpc.read_frames(feed(sent)) if found.conn == 1]

        replies = asyncio.run(serve())[: len(calls)]
        assert [reply.stream for reply in replies] == [2 * n + 1 for n in range(len(calls))]
        assert {get(reply.body, 1, 1) for reply in replies} <= {b"", 2, 12}

    check()


@pytest.mark.parametrize(
    "data", [b"\0\0\0\1\xff\xff\xff\xff", b"\0\0\0\1\0\0\0\x0a" + b"\xff" * 10, b"\0\0\0\3\0\0\0\0"]
)
async def test_an_impossible_header_is_refused_before_its_body_is_read(data):
    with pytest.raises(ttrpc.ProtocolError):
        await anext(ttrpc.read_frames(feed(data)))
