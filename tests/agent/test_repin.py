"""A placement that changes while its pod runs."""

import errno

import pytest

from tests.support.node import placed, uid_of
from tests.support.rig import Rig

MI = 1 << 20


@pytest.fixture(params=[True, False], ids=["v2", "v1"])
def rig(request, tmp_path, monkeypatch):
    return Rig(tmp_path, monkeypatch, v2=request.param)


async def applied(rig, name="db"):
    return next(pod.revision for pod in (await rig.step()).pods if pod.uid == uid_of(name))


async def test_it_is_applied_with_the_neighbours_and_then_confirmed(rig):
    rig.run("web", 1)
    rig.run("db", 4, placed("1-4"))
    await rig.step()
    rig.apply("db", 1, placed("1", revision=1, initContainers={"given up": {"cpus": "2-4", "exclusive": True}}))
    rig.node.broken[rig.node.file("cpus", "db")] = errno.EIO
    assert await applied(rig) == 0
    rig.node.broken.clear()
    rig.restart()
    assert await applied(rig) == 1
    assert (rig.node.get("cpus", "db"), rig.node.get("cpus", "web"), rig.report.conflicts) == ("1", "0,2-15", ())


async def test_it_keeps_its_cpus_while_the_new_ones_are_taken(rig):
    rig.run("db", 2, placed("1-2"))
    rig.run("other", 2, placed("3-4"))
    await rig.step()
    rig.apply("db", 4, placed("1-4", revision=1))
    rig.restart()
    assert await applied(rig) == 0
    [conflict] = rig.report.conflicts
    assert (conflict.uid, conflict.incumbent) == (uid_of("db"), "")  # nobody is evicted over it
    assert (rig.node.get("cpus", "db"), rig.node.get("cpus", "other")) == ("1-2", "3-4")
    rig.delete("other")
    rig.node.stop("other")
    assert (await applied(rig), rig.node.get("cpus", "db")) == (1, "1-4")


@pytest.mark.parametrize(("old", "new", "final"), [("0", "1", "1"), ("", "", "0-1")], ids=["strict", "best-effort"])
async def test_its_pages_follow_it_to_another_cell(rig, old, new, final):
    rig.run("db", 2, placed("1-2", mems=old, cells=[0]))
    await rig.step()
    rig.node.writes.clear()
    rig.apply("db", 2, placed("9-10", mems=new, cells=[1], revision=1))
    assert (await applied(rig), rig.node.get("mems", "db")) == (0, "1")
    memory = [(file.name, value) for file, value in rig.node.writes if "mem" in file.name]
    assert rig.node.v2 or memory[:2] == [("cpuset.memory_migrate", "1"), ("cpuset.mems", "1")]
    rig.restart()
    assert (await applied(rig), rig.node.get("cpus", "db"), rig.node.get("mems", "db")) == (1, "9-10", final)


async def test_memory_beyond_its_charges_is_widened_without_the_scheduler(rig):
    rig.run("db", 2, placed("1-2", mems="0", charges={"0": {"memory": 64 * MI}}))
    await rig.step()
    assert rig.node.get("mems", "db") == "0"
    rig.pods["db"]["spec"]["containers"][0]["resources"]["limits"]["memory"] = "1Gi"
    rig.restart()
    await rig.step()
    assert rig.node.get("mems", "db") == "0-1"
