import json

import pytest
from msgspec import structs

from numafit.agent import options, survey
from numafit.formats.reports.nodetopology import read_nodetopology, write_nodetopology, write_status
from numafit.model.cpuset import parse_list, union
from numafit.model.placement import Charge, ContainerPlacement, MemoryBlock
from numafit.model.report import NO_DEVICE_CHECKPOINT, MemoryCell
from numafit.model.topology import Device
from tests.support.node import NODE, placed, uid_of
from tests.support.sysfs import CELLS, GI, write_files

MI = 1 << 20
STATIC = {"cpuManagerPolicy": "static", "reservedSystemCPUs": "0,8"}
DEVICES = "device-plugins/kubelet_internal_checkpoint"


def give_cpus(rig, **pods):
    entries = {uid_of(name): containers for name, containers in pods.items()}
    rig.node.checkpoint("cpu_manager_state", {"policyName": "static", "entries": entries})


def give_devices(rig, pod, ids):
    entry = {"PodUID": uid_of(pod), "ContainerName": "app", "ResourceName": "x.io/nic", "DeviceIDs": ids}
    rig.node.checkpoint(DEVICES, {"Data": {"PodDeviceEntries": [entry]}})


def free_cpus(report):
    held = union(entry.cpus for pod in report.pods for entry in pod.containers if entry.exclusive)
    return [(cell.cpus & ~held & ~report.kubelet.reserved_cpus).bit_count() for cell in report.topology.cells]


@pytest.fixture
def predict(rig):
    rig.node.configure(**STATIC)
    give_cpus(rig)
    return rig


# nfd#1978
async def test_a_fractional_container_does_not_hide_its_siblings_cpus(predict):
    give_cpus(predict, mixed={"whole": "1-2"})
    predict.apply("mixed", containers={"whole": 2, "part": "500m"})
    assert free_cpus(await predict.step()) == [5, 7]
    assert predict.holdings("mixed") == {"whole": ContainerPlacement("whole", 0b110, exclusive=True)}


async def test_init_containers_keep_their_cpus(predict):
    give_cpus(predict, db={"setup": "4", "app": "1,5"})
    predict.apply("db", 2, inits={"setup": 1})
    assert free_cpus(await predict.step()) == [4, 7]
    assert [entry.name for entry in predict.holdings("db").values() if entry.init] == ["setup"]


# k8s#119423
async def test_ended_pods_hold_nothing_and_terminating_ones_keep_theirs(predict):
    give_cpus(predict, done={"app": "1-3"}, deleted={"app": "4-7"}, leaving={"app": "9-15"})
    predict.apply("done", 3, phase="Succeeded")
    predict.apply("leaving", 7)
    predict.pods["leaving"]["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z"
    predict.restart()
    assert free_cpus(await predict.step()) == [7, 0]
    assert [pod.name for pod in predict.report.pods] == ["leaving"]


async def test_a_pod_is_listed_only_once_it_is_admitted(predict):
    predict.apply("db", 2, phase=None)
    give_cpus(predict, db={"app": "1-2"})
    assert (await predict.step()).pods == ()
    predict.node.start_pod("db")
    predict.apply("empty")
    await predict.step()
    assert (predict.holdings("db")["app"].cpus, predict.holdings("empty")) == (0b110, {})


async def test_a_pod_admitted_just_after_the_files_were_read_is_not_listed_empty(predict, monkeypatch):
    def read_then_admit(*files):
        found = read(*files)
        monkeypatch.setattr(survey, "read_checkpoints", read)
        give_cpus(predict, db={"app": "1-2"})
        predict.run("db", 2)
        return found

    read = survey.read_checkpoints
    predict.apply("db", 2, phase=None)
    monkeypatch.setattr(survey, "read_checkpoints", read_then_admit)
    assert (await predict.step()).pods == ()
    assert free_cpus(await predict.step()) == [5, 7]


@pytest.mark.parametrize("text", [None, "", '{"policyName": "static", "entries": {"u": {"app": "x"}}}'])
async def test_an_unreadable_checkpoint_keeps_the_last_holdings_and_confirms_nobody(predict, text):
    give_cpus(predict, old={"app": "1-2"})
    predict.apply("old", 2)
    await predict.step()
    file = predict.node.paths.kubelet / "cpu_manager_state"
    file.unlink() if text is None else file.write_text(text)
    predict.apply("new", 2)
    report = await predict.step()
    assert (free_cpus(report), predict.holdings("new")) == ([5, 7], None)
    assert "no new pod is reported" in report.agent.warnings[0]


async def test_a_static_pod_is_reported_under_its_mirrors_uid(predict):
    predict.node.checkpoint("cpu_manager_state", {"policyName": "static", "entries": {"ab" * 16: {"app": "1"}}})
    predict.node.start("etcd", 1, uid="ab" * 16)
    assert [pod.uid for pod in (await predict.step()).pods] == ["ab" * 16]
    predict.apply("etcd", 1, {"kubernetes.io/config.mirror": "ab" * 16})
    assert [pod.uid for pod in (await predict.step()).pods] == [uid_of("etcd")]
    assert predict.holdings("etcd")["app"].cpus == 0b10


def give_memory(rig, free, **pods):
    def books(amount):
        return {"numberOfAssignments": len(pods), "cells": [0, 1], "memoryMap": {"memory": {"free": amount}}}

    entries = {
        uid_of(name): {"app": [{"numaAffinity": [0, 1], "type": "memory", "size": size}]} for name, size in pods.items()
    }
    state = {"policyName": "Static", "machineState": dict(enumerate(map(books, free))), "entries": entries}
    rig.node.checkpoint("memory_manager_state", state)


async def test_a_pin_node_reports_its_cpus_with_the_kubelets_memory_and_devices(rig):
    rig.node.configure(memoryManagerPolicy="Static")
    give_memory(rig, (0, 11 * GI), db=GI, ended=20 * GI)
    give_devices(rig, "db", {"0": ["a"], "1": ["a"]})
    rig.run("db", 2, placed("2-3", mems="0"))
    report = await rig.step()
    assert rig.holdings("db")["app"] == ContainerPlacement(
        "app",
        parse_list("2-3"),
        True,
        (0, 1),
        blocks=(MemoryBlock("memory", GI, (0, 1)),),
        devices=(("x.io/nic", "a"),),
    )
    assert [(books.group, dict(books.free)["memory"]) for books in report.memory_cells] == [
        ((0, 1), 16 * GI),
        ((0, 1), 15 * GI),
    ]
    assert rig.node.get("mems", "db") == "0-1"
    assert report.topology.devices == (Device("x.io/nic", "a", (0, 1), healthy=False),)
    read = read_nodetopology(write_nodetopology(NODE, report.topology) | {"status": write_status(report)})
    assert (read.pods, read.agent) == (report.pods, report.agent)
    rig.apply("db", 2, phase="Failed")
    assert (await rig.step()).memory_cells[1] == MemoryCell(1, (1,), rig.report.memory_cells[0].free)


def in_two_parts(state):
    """As a newer kubelet writes its files: the whole as text, and beside it what an older one can read."""
    return {key: value for key, value in state.items() if key != "podEntries"} | {"data": json.dumps(state)}


@pytest.mark.parametrize("form", [dict, in_two_parts, lambda state: {"data": json.dumps(state)}])
async def test_a_pod_with_pod_level_resources_holds_its_whole_allocation_once(predict, form):
    def block(size):
        return [{"numaAffinity": [0], "type": "memory", "size": size}]

    uid, books = uid_of("db"), {"numberOfAssignments": 1, "cells": [0], "memoryMap": {"memory": {"free": 12 * GI}}}
    cpus = {"entries": {uid: {"app": "1-2"}}, "podEntries": {uid: {"cpuSet": "1-6"}}}
    memory = {"entries": {uid: {"app": block(GI), "a": block(3 * GI), "b": block(3 * GI)}}, "machineState": {0: books}}
    memory |= {"podEntries": {uid: {"memoryBlocks": block(4 * GI)}}}
    predict.node.checkpoint("cpu_manager_state", form({"policyName": "static"} | cpus))
    predict.node.checkpoint("memory_manager_state", form({"policyName": "Static"} | memory))
    predict.apply("db", 2)
    report = await predict.step()
    assert free_cpus(report) == [1, 7]
    held = predict.holdings("db").values()
    assert [block for each in held for block in each.blocks] == [MemoryBlock("memory", 4 * GI, (0,))]
    assert {each.name: each.mems for each in held if not each.init} == dict.fromkeys(("app", "a", "b"), (0,))
    read = read_nodetopology(write_nodetopology(NODE, report.topology) | {"status": write_status(report)})
    assert set(read.pods[0].containers) == set(held)


async def test_the_device_checkpoint_does_not_move_with_the_kubelets_root(rig, monkeypatch):
    usual, own = rig.node.root / "usual", rig.node.paths.kubelet
    monkeypatch.setattr(options, "USUAL_KUBELET_ROOT", usual)
    rig.node.paths = structs.replace(rig.node.paths, device_plugins=None)
    rig.restart()
    rig.run("db", 2)
    assert (await rig.step()).agent.warnings == ()
    rig.devices = (Device("x.io/nic", "a", (0,)), Device("x.io/nic", "b", (0,)))
    report = await rig.step()
    assert report.agent.warnings == (f"{NO_DEVICE_CHECKPOINT}: {usual / DEVICES}",)
    assert [device.healthy for device in report.topology.devices] == [False, False]

    give_devices(rig, "db", {"0": ["a"]})
    await rig.step()
    assert rig.holdings("db")["app"].devices == (("x.io/nic", "a"),)  # the usual root is mounted elsewhere
    write_files(usual, {DEVICES: (own / DEVICES).read_text().replace('"a"', '"b"')})
    report = await rig.step()
    assert rig.holdings("db")["app"].devices == (("x.io/nic", "b"),)  # the other is a copy that was left behind
    assert (report.topology.devices, report.agent.warnings) == (rig.devices, ())


async def test_a_strict_reservation_is_left_to_a_static_kubelet(predict):
    predict.restart(strict_reservation=True)
    assert not (await predict.step()).kubelet.strict_cpu_reservation


# sriov-network-device-plugin#160
async def test_warns_of_a_false_cell_and_an_unknown_setting(rig):
    rig.node.configure(topologyManagerPolicyOptions={"brand-new": "true"})
    rig.node.checkpoint(DEVICES, {})
    rig.devices = Device("x.io/gpu", "g", (5,)), Device("x.io/nic", "n")
    report = await rig.step()
    assert report.topology.devices == (Device("x.io/gpu", "g"), Device("x.io/nic", "n"))
    setting, device = report.agent.warnings
    assert "brand-new=true" in setting and "x.io/gpu device claims cell 5" in device


# kubevirt#6981
@pytest.mark.parametrize("v2", [False, True])
async def test_hugepages_that_nobody_was_charged_for_are_unplanned(make_rig, v2):
    rig = make_rig(pages={0: 1290, 1: 758}, v2=v2)
    rig.run("vm", 2, placed("2-3", charges={"0": {"hugepages-2Mi": 1000 * MI}}))
    line = "total" if v2 else "hierarchical_total"
    stat = {"hugetlb.2MB.numa_stat": f"{line}={200 * MI} N0={200 * MI} N1=0"}
    write_files(rig.node.folder("hugetlb", rig.node.groups["vm", None]), stat)
    for free, expected in ((1190, ()), (790, (Charge(0, "hugepages-2Mi", 800 * MI),)), (1190, ())):
        write_files(rig.node.root, {f"{CELLS}/node0/hugepages/hugepages-2048kB/free_hugepages": free})
        assert (await rig.step()).unplanned == expected


async def test_unplanned_memory_moves_in_steps_and_ignores_noise(rig, monkeypatch):
    monkeypatch.setattr("numafit.agent.meter._REMEASURE_SECONDS", 0)
    rig.node.configure(reservedMemory=[{"numaNode": 0, "limits": {"memory": "1Gi"}}])
    seen = []
    for used in (900, 2048, 2175, 2177, 1900, 2400, 1000):
        kib = {"MemTotal": 16 << 20, "Active(anon)": used << 10, "Active(file)": 8 << 20}
        write_files(rig.node.root, {f"{CELLS}/node0/meminfo": "\n".join(f"Node 0 {k}: {v} kB" for k, v in kib.items())})
        seen.append(sum(charge.amount for charge in (await rig.step()).unplanned) // MI)
    assert seen == [0, 1024, 1024, 1024, 1024, 1280, 0]


USAGE = {
    "v2": (True, "throttled_usec 1500000", "anon N0=1 N1=1\nactive_anon N0=8192 N1=4096\nfile N0=9 N1=9"),
    "v1": (False, "throttled_time 1500000000", "anon=0 N0=0 N1=0\nhierarchical_anon=3 N0=2 N1=1"),
}


@pytest.mark.parametrize(("v2", "cpu_stat", "numa_stat"), USAGE.values(), ids=list(USAGE))
async def test_measures_throttling_and_remote_memory_of_pinned_pods(make_rig, v2, cpu_stat, numa_stat):
    rig = make_rig(v2=v2)
    rig.run("web")
    rig.run("db", 2, placed("2-3", cells=[0]))
    write_files(rig.node.folder("cpu", rig.node.groups["db", "app"]), {"cpu.stat": f"nr_periods 4\n{cpu_stat}"})
    write_files(rig.node.folder("memory", rig.node.groups["db", None]), {"memory.numa_stat": numa_stat})
    await rig.step()
    (sample,) = await rig.meter.samples(rig.view)
    assert (sample.name, sample.throttled_seconds, sample.local_bytes / sample.remote_bytes) == ("db", 1.5, 2)


async def test_a_node_without_pod_cgroups_takes_no_pinned_pods(rig):
    rig.node.folder("cpuset", "kubepods.slice").rename(rig.node.root / "elsewhere")
    assert "--cgroup-root" in (await rig.step()).agent.halted
