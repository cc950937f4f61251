"""The agent applies the alternative for the devices that the kubelet gave."""

import asyncio
import json

import pytest

from numafit.model.cpuset import format_list
from tests.support.node import id_of, placed, uid_of
from tests.support.runtime import Refused, Runtime

do = asyncio.to_thread
DEVICES = "device-plugins/kubelet_internal_checkpoint"


def alternative(cpus, *cells):
    entry = {"cpus": cpus, "exclusive": True, "mems": ",".join(map(str, sorted(set(cells))))}
    return {"cells": sorted(set(cells)), "containers": {"app": entry}, "deviceCells": {"app": [[at] for at in cells]}}


def following(*alternatives, policy="single-numa-node"):
    alternatives = alternatives or (alternative("2-3", 0), alternative("10-11", 1))
    placement = {"version": 1, "mode": "pin", **alternatives[0], "alternatives": alternatives}
    return {"numafit.io/placement": json.dumps(placement), "numafit.io/policy": policy}


def give(rig, *cells, init=None):
    """The kubelet gives the pod `job` a device in each of the cells, and its init container one in `init`."""
    entries = []
    for name, given in {"app": cells, **({} if init is None else {"setup": [init]})}.items():
        ids = {cell: [f"{name}{n}" for n, at in enumerate(given) if at == cell] for cell in given}
        entries.append({"PodUID": uid_of("job"), "ContainerName": name, "ResourceName": "x.io/gpu", "DeviceIDs": ids})
    rig.node.checkpoint(DEVICES, {"Data": {"PodDeviceEntries": entries}})


def outcomes(rig):
    return [rig.count("followed_total", outcome=outcome) for outcome in ("planned", "unplanned")]


@pytest.fixture
async def runtime(rig):
    runtime = Runtime(rig.node)
    await rig.connect(runtime)
    yield runtime
    rig.serving.cancel()
    runtime.close()


@pytest.mark.parametrize(("cell", "cpus", "pool"), [(0, "2-3", "0-1,4-15"), (1, "10-11", "0-9,12-15")])
async def test_with_nri_the_container_is_created_beside_its_device(rig, runtime, cell, cpus, pool):
    await do(runtime.run, "web", 1)
    give(rig, cell)
    assert await do(runtime.run, "job", 2, following()) == {("web", "app"): {"cpus": pool}}
    assert runtime.held["job", "app"] == {"shares": 2048, "cpus": cpus, "mems": str(cell), "quota": -1}
    rig.apply("job", 2, following())
    assert (await rig.step()).agent.follows_devices
    assert format_list(rig.holdings("job")["app"].cpus) == cpus
    assert outcomes(rig) == [1, 0]


async def test_without_nri_a_new_cgroup_is_moved_to_the_cell_before_it_has_a_name(rig):
    rig.run("web", 1)
    rig.apply("job", 2, following(), phase=None)
    await rig.step()
    assert (rig.node.get("cpus", "web"), rig.holdings("job"), rig.report.conflicts) == ("0-15", None, ())

    give(rig, 1)
    rig.node.start_pod("job", 2)
    await rig.step()
    assert format_list(rig.holdings("job")["app"].cpus) == "10-11"
    rig.controller.enforcer.changed.clear()
    waiting = asyncio.create_task(rig.controller.outdated(rig.view))
    await asyncio.sleep(0.05)
    assert not waiting.done()
    rig.node.start_container("job")
    await asyncio.wait_for(waiting, 5)
    await rig.step()
    assert (rig.node.get("cpus", "job"), rig.node.get("cpus", "web")) == ("8-15", "0-9,12-15")

    rig.apply("job", 2, following())
    await rig.step()
    assert (rig.node.get("cpus", "job"), rig.node.get("mems", "job")) == ("10-11", "1")
    assert not rig.controller.state.tenants[uid_of("job")].awaits_containers


SPLITS = (alternative("1-3,9", 0, 0, 1), alternative("1,9-11", 0, 1, 1), alternative("9-12", 1, 1, 1))
CELLS_ONLY = tuple({key: each[key] for key in ("cells", "containers")} for each in SPLITS)
MATCHES = {
    "counts the devices in each cell": (SPLITS, (1, 0, 1), None, "1,9-11"),
    "ignores an init container's": (SPLITS, (0, 1, 1), 0, "1,9-11"),
    "takes the narrowest cells that cover an unplanned outcome": (SPLITS[::2], (0, 1, 1), None, "1-3,9"),
    "needs nothing but cells and containers": (CELLS_ONLY, (1, 1, 1), None, "9-12"),
}


@pytest.mark.parametrize(("alternatives", "cells", "init", "cpus"), MATCHES.values(), ids=list(MATCHES))
async def test_matching(rig, alternatives, cells, init, cpus):
    give(rig, *cells, init=init)
    rig.run("job", 4, following(*alternatives, policy="restricted"))
    await rig.step()
    assert rig.node.get("cpus", "job") == cpus


async def test_the_choice_outlives_a_restart_and_the_checkpoint_and_frees_the_other_cpus(rig):
    give(rig, 1)
    rig.run("job", 2, following())
    await rig.step()
    rig.run("next", 2, placed("2-3"))
    (rig.node.paths.kubelet / DEVICES).unlink()
    rig.restart()
    assert (await rig.step()).conflicts == ()
    assert (rig.node.get("cpus", "job"), rig.node.get("cpus", "next")) == ("10-11", "2-3")
    assert rig.controller.state.tenants[uid_of("job")].names == {id_of("job"): "app"}


async def test_a_strict_pod_does_not_start_beside_no_plan(rig, runtime):
    give(rig, 0, 1)
    with pytest.raises(Refused, match="devices in cells 0-1, for which it has no plan"):
        await do(runtime.run, "job", 2, following())
    rig.apply("job", 2, following())
    assert [conflict.uid for conflict in (await rig.step()).conflicts] == [uid_of("job")]
    assert outcomes(rig) == [0, 1]


async def test_any_other_pod_takes_its_first_plan_with_a_warning(rig):
    give(rig, 0, 1)
    rig.run("job", 2, following(policy="best-effort"))
    [warning] = (await rig.step()).agent.warnings
    assert warning.startswith("pod default/job may run away from its devices")
    assert (rig.node.get("cpus", "job"), outcomes(rig)) == ("2-3", [0, 1])


async def test_a_container_waits_while_the_checkpoint_cannot_be_read(rig, runtime):
    rig.node.checkpoint(DEVICES, "torn")
    with pytest.raises(Refused, match="cannot read the kubelet's kubelet_internal_checkpoint"):
        await do(runtime.run, "job", 2, following())
    give(rig, 1)
    await do(runtime.run, "job", 2)
    assert runtime.held["job", "app"]["cpus"] == "10-11"
