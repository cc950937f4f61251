import asyncio
import os

import aiohttp
import pytest

from numafit.agent.audit.server import serve_audit
from numafit.agent.audit.window import MeasuringWindow
from numafit.formats.measurement import MeasuredContainer, read_measurement
from tests.support.controlplane import free_port
from tests.support.node import NODE, uid_of
from tests.support.sysfs import write_files


def count(node, container, *, used, periods=0, throttled=0):
    """Sets the cgroup's counters. A throttled period lasts 50 ms."""
    path, common = node.groups["p", container], f"nr_periods {periods}\nnr_throttled {throttled}\n"
    if node.v2:
        stat = f"usage_usec {used * 10**6}\n{common}throttled_usec {throttled * 50_000}"
    else:
        stat = f"{common}throttled_time {throttled * 50_000_000}"
        write_files(node.folder("cpuacct", path), {"cpuacct.usage": used * 10**9})
    write_files(node.folder("cpu", path), {"cpu.stat": stat})


def thread(node, number, ticks, cpu, allowed):
    fields = ["S", *[0] * 10, ticks, 0, *[0] * 23, cpu, 0]
    stat = f"{number} (a) b) {' '.join(map(str, fields))}"
    write_files(
        node.paths.procfs / str(number), {f"task/{number}/stat": stat, "status": f"Cpus_allowed_list:\t{allowed}"}
    )


async def opened(rig):
    await rig.step()
    tenants = {uid_of("p"): rig.controller.state.tenants[uid_of("p")]}
    return MeasuringWindow(rig.controller.survey.cgroups, rig.node.paths.procfs, rig.view, tenants)


@pytest.mark.parametrize("v2", [True, False], ids=["v2", "v1"])
async def test_it_measures_what_happened_in_the_window(make_rig, v2):
    rig, page = make_rig(v2=v2), os.sysconf("SC_PAGE_SIZE")
    node = rig.node
    rig.run("p", 2)
    node.start_container("p", "sandbox")
    for container in (None, "app", "sandbox"):
        count(node, container, used=100, periods=1000, throttled=900)
    stat = f"active_anon N0={3 * page} N1={page}" if v2 else "hierarchical_anon=4 N0=3 N1=1"
    write_files(node.folder("memory", node.groups["p", "app"]), {"memory.numa_stat": stat})
    window = await opened(rig)
    count(node, None, used=107, periods=1050, throttled=910)
    count(node, "app", used=107, periods=1050, throttled=920)
    [pod] = window.close(NODE).pods
    assert pod.containers == (MeasuredContainer("app", "0-15", {0: 3 * page, 1: page}, 7),)
    assert (pod.uid, pod.throttled_seconds, pod.throttled_share) == (uid_of("p"), 1, 0.4)
    assert not node.writes


@pytest.mark.parametrize(
    ("listed", "cpus", "ran_on"), [("41\n42", "1,8-9", {0: 1, 1: 3}), ("0\n0", "0-15", None)], ids=["seen", "hidden"]
)
async def test_threads_tell_where_it_ran(rig, listed, cpus, ran_on):
    node, second = rig.node, os.sysconf("SC_CLK_TCK")
    rig.run("p", 2)
    count(node, "app", used=0)
    write_files(node.folder("cpuset", node.groups["p", "app"]), {"cgroup.threads": listed})
    thread(node, 41, 500, 1, "1")
    thread(node, 42, 500, 8, "8-9")
    window = await opened(rig)
    thread(node, 41, 500 + second, 1, "1")
    thread(node, 42, 500 + 3 * second, 9, "8-9")
    window.sample_threads()
    [container] = window.close(NODE).pods[0].containers
    assert (container.cpus, container.ran_on, container.memory) == (cpus, ran_on, None)


async def test_a_pod_that_ends_meanwhile_is_left_out(rig):
    rig.run("p", 2)
    count(rig.node, "app", used=0)
    window = await opened(rig)
    rig.node.stop("p")
    assert window.close(NODE).pods == ()


async def test_it_is_served_on_loopback_and_a_taken_port_stops_nothing(rig, caplog):
    rig.run("p", 2)
    count(rig.node, "app", used=0)
    await rig.step()
    port = free_port()

    async def get(seconds):
        async with aiohttp.request("GET", f"http://127.0.0.1:{port}/audit?seconds={seconds}") as reply:
            return reply.status if reply.status != 200 else read_measurement(await reply.json()).pods[0].name

    async with serve_audit(port, rig.controller, lambda: rig.view), serve_audit(port, rig.controller, lambda: None):
        assert await asyncio.gather(*map(get, ("0", "x", "999", "9" * 5000))) == [400] * 4
        assert sorted(await asyncio.gather(*map(get, "11111")), key=str) == [429, "p", "p", "p", "p"]
    assert "cannot measure this node" in caplog.text
