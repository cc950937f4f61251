import errno
import itertools

import pytest

from numafit.agent.markers import RELEASED_LOCALLY
from numafit.agent.reconciler import STRIKES
from numafit.agent.release_local import release_here
from numafit.model.errors import NumafitError
from tests.support.node import placed, pod_manifest, uid_of
from tests.support.sysfs import build_sysfs

LAYOUTS = list(
    itertools.product(
        ["v1", "v2"], ["systemd", "cgroupfs"], ["containerd", "cri-o", "docker"], ["", "burstable", "besteffort"]
    )
)


def cpu_writes(node):
    return [(file, value) for file, value in node.writes if file.name == "cpuset.cpus"]


# tkestack/gpu-manager#158
@pytest.mark.parametrize(("version", "driver", "runtime", "qos"), LAYOUTS)
async def test_writes_exactly_the_containers_own_cgroup(make_rig, version, driver, runtime, qos):
    rig = make_rig(v2=version == "v2", driver=driver, runtime=runtime)
    rig.run("db", 0, placed("2-5", exclusive=False, mems="0"), qos=qos)
    await rig.step()
    assert (rig.node.get("cpus", "db"), rig.node.get("mems", "db")) == ("2-5", "0")
    assert {file.parent for file, _ in rig.node.writes} == {rig.node.file("cpus", "db").parent}


async def test_writes_nothing_until_a_pod_is_pinned(make_rig):
    rig = make_rig(isolated="14-15")
    rig.run("web", 1)
    rig.run("copy", 2, placed("2-3", uid="another pod's"))
    await rig.step()
    assert rig.node.writes == []


@pytest.mark.parametrize("v2", [False, True])
async def test_neighbours_leave_first_and_come_back(make_rig, v2):
    rig = make_rig(v2=v2)
    node = rig.node
    rig.run("web", 1)
    node.start_container("web", "sandbox")
    before = node.snapshot()
    rig.run("db", 4, placed("2-5"))
    await rig.step()
    assert [value for _, value in cpu_writes(node)] == ["0-1,6-15", "0-1,6-15", "2-5"]
    assert [node.get("quota", *group) for group in (("db", "app"), ("db", None), ("web", "app"))] == [
        "max",
        "max",
        "100000",
    ]
    assert rig.count("started_unpinned_total") == 1
    node.stop("db")
    rig.delete("db")
    await rig.step()
    assert (node.snapshot(), rig.controller.state.records) == (before, {})


# k8s#140989
async def test_restarts_change_nothing_and_a_new_reservation_is_reported(make_rig):
    rig = make_rig(cells=("0-5",))
    rig.node.configure(reservedSystemCPUs="0")
    rig.run("web")
    rig.run("db", 2, placed("1-2"))
    await rig.step()
    rig.node.writes.clear()
    for reserved, conflicts in (("0", 0), ("0", 0), ("0,2", 1)):
        rig.node.configure(reservedSystemCPUs=reserved)
        rig.restart()
        assert len((await rig.step()).conflicts) == conflicts
        assert (rig.node.get("cpus", "db"), rig.node.get("cpus", "web"), rig.node.writes) == ("1-2", "0,3-5", [])
    assert "CPUs 2 are reserved" in rig.report.conflicts[0].message


@pytest.mark.parametrize(("old", "new"), ["ab", "ba"])
async def test_the_incumbent_wins_across_a_reboot_and_the_newcomer_follows_it(rig, old, new):
    rig.run(old, 2, placed("2-3"))
    await rig.step()
    rig.run(new, 2, placed("3-4"))
    await rig.step()
    rig.node.boot("second-boot")
    for name in (new, old):
        rig.node.start(name, 2)
    rig.restart()
    report = await rig.step()
    assert [(c.uid, c.incumbent) for c in report.conflicts] == [(uid_of(new), uid_of(old))]
    assert (rig.node.get("cpus", old), rig.node.get("cpus", new)) == ("2-3", "0-1,4-15")
    assert report.agent.boot_id == "second-boot"
    rig.apply(old, 2, placed("2-3"), phase="Succeeded")
    assert (await rig.step()).conflicts == ()
    assert rig.node.get("cpus", new) == "3-4"


async def test_a_force_deleted_pod_holds_its_cpus_until_it_stops(rig):
    rig.run("db", 2, placed("2-3"))
    await rig.step()
    rig.delete("db")
    rig.restart()
    rig.run("next", 2, placed("2-3"))
    assert (await rig.step()).conflicts[0].incumbent == uid_of("db")
    assert rig.holdings("db")["app"].cpus == 0b1100
    (rig.node.file("cpus", "db", None).parent / "cgroup.events").write_text("populated 0\n")
    assert (await rig.step()).conflicts == ()
    assert rig.holdings("db") is None


# koordinator#1214
@pytest.mark.parametrize("config", [{"cpuManagerPolicy": "static"}, {}], ids=["configured", "by a flag"])
async def test_leaves_a_static_kubelet_alone(rig, config):
    rig.node.configure(reservedSystemCPUs="0", **config)
    rig.node.checkpoint("cpu_manager_state", {"policyName": "static"})
    rig.run("db", 4, placed("2-5"))
    report = await rig.step()
    assert (rig.node.writes, report.agent.enforcement, report.kubelet.static_cpus) == ([], "", True)
    assert "static CPU manager" in report.conflicts[0].message


async def test_lifts_the_pods_quota_again_after_systemd_and_counts_no_drift(rig):
    rig.run("db", 4, placed("2-5"))
    await rig.step()
    rig.node.set("quota", "400000", "db", None)
    await rig.step()
    assert (rig.node.get("quota", "db", None), rig.count("drift_repaired_total")) == ("max", 0)


async def test_repairs_drift_in_one_pass_but_gives_way_to_a_persistent_writer(rig):
    rig.run("db", 4, placed("2-5"))
    await rig.step()
    for repairs in range(1, STRIKES):
        rig.node.set("cpus", "0-15", "db")
        assert (await rig.step()).agent.halted == ""
        assert (rig.node.get("cpus", "db"), rig.count("drift_repaired_total")) == ("2-5", repairs)
    rig.node.set("cpus", "0-15", "db")
    await rig.step()
    assert "another program keeps changing" in (await rig.step()).agent.halted
    assert rig.node.get("cpus", "db") == "0-15"
    assert await release_here(rig.node.paths, resume=False, patience=30) == ""
    assert rig.node.get("quota", "db") == "400000"


async def test_a_pin_that_does_not_take_effect_is_not_reported_as_held(rig):
    rig.run("db", 4, placed("2-5"))
    effective = rig.node.file("cpus", "db").with_name("cpuset.cpus.effective")
    effective.unlink()
    effective.write_text("0-15\n")
    (conflict,) = (await rig.step()).conflicts
    assert "it has CPUs 0-15 after CPUs 2-5 was written" in conflict.message
    assert rig.holdings("db") == {}


# koordinator#395
@pytest.mark.parametrize("parent", ["pod", "container"])
async def test_v1_moves_a_parent_and_child_in_the_kernels_order(make_rig, parent):
    rig = make_rig(v2=False)
    node = rig.node
    rig.run("db", 4, placed("4-7"))
    node.set("cpus", "0-3", "db")
    if parent == "pod":
        node.set("cpus", "0-3", "db", None)
        upper, lower = node.file("cpus", "db", None), node.file("cpus", "db")
    else:
        node.add_group(f"{node.groups['db', 'app']}/inner", cpus="0-3")
        upper, lower = node.file("cpus", "db"), node.file("cpus", "db").parent / "inner/cpuset.cpus"
    assert (await rig.step()).conflicts == ()
    assert cpu_writes(node) == [(upper, "0-7"), (lower, "4-7"), (upper, "4-7")]


async def test_cruns_child_cgroup_moves_with_its_scope(rig):
    rig.run("db", 2, placed("2-3"))
    leaf = f"{rig.node.groups['db', 'app']}/container"
    rig.node.add_group(leaf, quota=200_000, cpus="3-9")
    rig.node.groups["db", "leaf"] = leaf
    await rig.step()
    assert (rig.node.get("cpus", "db", "leaf"), rig.node.get("quota", "db", "leaf")) == ("2-3", "max")


async def test_a_lasting_error_backs_off_and_blocks_no_other_pod(rig, monkeypatch):
    clock = [0.0]
    monkeypatch.setattr("numafit.agent.reconciler.monotonic", lambda: clock[0])
    for name in ("stuck", "web"):
        rig.run(name)
    rig.run("db", 2, placed("2-3"))
    stuck = rig.node.file("cpus", "stuck")
    rig.node.broken[stuck] = errno.EIO
    for clock[0] in range(20):
        await rig.step()
    assert [file for file, _ in rig.node.writes].count(stuck) == 5
    assert (rig.node.get("cpus", "web"), rig.node.get("cpus", "db")) == ("0-1,4-15", "2-3")
    assert "EIO" in rig.report.agent.warnings[0]
    rig.node.broken.clear()
    clock[0] = 100
    assert (await rig.step()).agent.warnings == ()
    assert rig.node.get("cpus", "stuck") == "0-1,4-15"


async def test_the_pool_stays_inside_what_the_kubelet_gives_to_pods(make_rig):
    rig = make_rig(v2=False)
    (rig.node.folder("cpuset", "kubepods.slice") / "cpuset.cpus").write_text("0-11\n")
    rig.node.cpus = "0-11"
    rig.run("web")
    rig.run("db", 2, placed("2-3"))
    assert (await rig.step()).agent.warnings == ()
    assert rig.node.get("cpus", "web") == "0-1,4-11"


async def test_a_cpu_that_goes_offline_leaves_the_pin_and_the_pool(rig):
    rig.run("web")
    rig.run("db", 2, placed("2-3"))
    await rig.step()
    build_sysfs(rig.node.root, ("0-7", "8-15"), offline="3,15")
    assert "offline" in (await rig.step()).conflicts[0].message
    assert (rig.node.get("cpus", "db"), rig.node.get("cpus", "web")) == ("2", "0-1,4-14")


BAD = {
    "not JSON": "{",
    "huge": " " * 200_000,
    "deep": "[" * 100_000,
    "a path for a CPU list": placed("../../x")["numafit.io/placement"],
    "a path for a container": placed("4", container="../../" * 9000)["numafit.io/placement"],
}


@pytest.mark.parametrize("text", BAD.values(), ids=list(BAD))
async def test_a_bad_annotation_harms_only_its_own_pod(rig, text):
    rig.run("bad", 1, {"numafit.io/placement": text})
    rig.run("db", 2, placed("2-3"))
    (conflict,) = (await rig.step()).conflicts
    assert (conflict.uid, len(conflict.message) <= 300) == (uid_of("bad"), True)
    assert (rig.node.get("cpus", "db"), rig.node.get("cpus", "bad")) == ("2-3", "0-1,4-15")


async def test_a_pod_cannot_pose_as_another(rig):
    rig.run("web", 2)
    rig.apply("fake", 2, placed("2-3") | {"kubernetes.io/config.mirror": uid_of("web")}, phase=None)
    await rig.step()
    assert rig.node.get("cpus", "web") == "0-1,4-15"


@pytest.mark.parametrize("v2", [False, True])
async def test_release_restores_everything_after_a_restart_and_resume_pins_again(make_rig, v2):
    rig = make_rig(v2=v2)
    rig.run("web", 1)
    rig.node.set("cpus", "0-9", "web")
    rig.run("db", 4, placed("2-5", mems="0"))
    before = rig.node.snapshot()
    await rig.step()
    rig.restart()
    await rig.step()
    pinned = rig.node.snapshot()
    assert await release_here(rig.node.paths, resume=False, patience=30) == ""
    assert rig.node.snapshot() == before != pinned
    rig.restart()
    assert (await rig.step()).agent.halted == RELEASED_LOCALLY
    assert rig.node.snapshot() == before
    await release_here(rig.node.paths, resume=True, patience=30)
    assert (await rig.step()).agent.halted == ""
    assert rig.node.snapshot() == pinned


async def test_release_restores_the_quota_of_the_latest_resize(rig):
    rig.run("db", 2, placed("2-3"))
    await rig.step()
    rig.controller.enforcer.pod_changed(pod_manifest("db", 3, placed("2-3")))
    rig.node.set("quota", "300000 100000", "db")
    await rig.step()
    assert rig.node.get("quota", "db") == "max"
    await release_here(rig.node.paths, resume=False, patience=30)
    assert rig.node.get("quota", "db") == "300000"


async def test_release_says_what_it_could_not_restore(rig):
    rig.run("db", 2, placed("2-3"))
    await rig.step()
    rig.node.broken[rig.node.file("cpus", "db")] = errno.EROFS
    assert "EROFS" in await release_here(rig.node.paths, resume=False, patience=0)


async def test_a_damaged_state_file_is_kept_and_pins_can_still_be_undone(rig):
    rig.run("db", 2, placed("2-3"))
    await rig.step()
    rig.controller.store.file.write_text('{"ten')
    rig.restart()
    await rig.step()
    await release_here(rig.node.paths, resume=False, patience=30)
    assert rig.node.get("cpus", "db") == "0-15"
    assert (rig.node.paths.state / "state.damaged").read_text() == '{"ten'


def test_one_agent_a_node(rig):
    with rig.controller.store.lock(), pytest.raises(NumafitError, match="run one agent"), rig.controller.store.lock():
        pytest.fail("locked twice")
