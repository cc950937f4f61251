"""What release 0.1 stored opens whole today, and that release opens what today's programs store."""

import json
import os
import shutil
import subprocess
import sys

import msgspec
import pytest

from numafit.formats.annotations.placement import ANNOTATION, read_placement, write_placement
from numafit.formats.reports.nodetopology import read_nodetopology, write_published
from tests.support import stored
from tests.support.commands import invoke
from tests.support.controlplane import ControlPlane
from tests.support.node import NODE, ScratchNode
from tests.support.released import run_released
from tests.support.rig import Rig
from tests.support.stored import PINNED, RELEASE


def load(name, folder=RELEASE):
    return json.loads((folder / name).read_text())


def of_kind(kind, folder=RELEASE):
    return {each["metadata"]["name"]: each for each in load("objects.json", folder) if each["kind"] == kind}


def placements(folder=RELEASE):
    """By pod, the arguments of `read_placement`."""
    return {
        name: (each["metadata"]["annotations"][ANNOTATION], each["metadata"]["uid"], each["spec"]["nodeName"])
        for name, each in of_kind("Pod", folder).items()
        if ANNOTATION in each["metadata"].get("annotations", {})
    }


def only(new, old):
    """`new` without the fields that `old` lacks, since a release may add some."""
    if isinstance(new, dict) and isinstance(old, dict):
        return {key: only(value, old[key]) for key, value in new.items() if key in old}
    if isinstance(new, list) and isinstance(old, list) and len(new) == len(old):
        return list(map(only, new, old))
    return new


def decisions(answers):
    """Messages are for people, and their wording may change."""
    for name in ("plan", "plan with tiers"):
        for entry in answers[name]["pods"]:
            entry.pop("message", None)
    return answers


def ours(*words):
    return invoke(*words).stdout


def assert_restored(node):
    for (name, _), values in node.snapshot().items():
        assert values == ["0-15", "0-1", str(PINNED[name][0] * 100_000)], name


@pytest.fixture(scope="module")
def plane():
    with ControlPlane() as plane:
        plane.install_crds()
        yield plane


@pytest.mark.parametrize("name", placements())
def test_a_placement_opens_whole(name):
    text, uid, node = placements()[name]
    old = json.loads(text)
    assert only(json.loads(write_placement(read_placement(text, uid, node), uid, node)), old) == old


def test_an_agents_report_opens_whole():
    old = of_kind("NodeTopology")[NODE]
    new = write_published(read_nodetopology(old), old["spec"]["kubelet"])
    assert len(old["status"]["pods"]) == len(PINNED)
    assert [only(new[part], old[part]) for part in ("spec", "status")] == [old["spec"], old["status"]]


@pytest.mark.parametrize("name", of_kind("NodeTopology"))
def test_the_crd_keeps_every_field_of_a_report(plane, name):
    old = of_kind("NodeTopology")[name] | {"metadata": {"name": f"old-{name}"}}
    kept = plane.api.create(old)
    plane.api.delete(kept)
    assert kept | {"metadata": old["metadata"]} == old


def test_a_snapshot_and_a_tiers_file_give_the_same_answers():
    old = decisions(load("answers.json"))
    assert old["plan"] != old["plan with tiers"]
    assert only(stored.answers(RELEASE / "snapshot.yaml", ours), old) == old


async def test_the_agent_takes_over_its_state_without_a_write_and_can_undo_the_pins(tmp_path, monkeypatch):
    rig, pods = Rig(tmp_path, monkeypatch), of_kind("Pod")
    node = rig.node
    node.configure(**stored.KUBELET)
    for name, container, *values in load("cgroups.json"):
        if container is None:
            node.start(name, uid=pods[name]["metadata"]["uid"])
        for kind, value in zip(("cpus", "mems", "quota"), values, strict=True):
            node.set(kind, f"{value} 100000" if kind == "quota" else value, name, container)
    shutil.copytree(RELEASE / "state", node.paths.state, dirs_exist_ok=True)
    rig.pods = {name: pods[name] for name in PINNED}
    rig.restart()
    report = await rig.step()
    assert (node.writes, report.conflicts) == ([], ())
    assert report.pods == tuple(sorted(read_nodetopology(of_kind("NodeTopology")[NODE]).pods, key=lambda pod: pod.uid))
    rig.controller.enforcer.save()
    old = load("state/state.json")
    assert only(load("state.json", node.paths.state), old) == old
    rig.controller.store.mark_released(True)
    await rig.step()
    assert_restored(node)


READ_BACK = """
import msgspec, pathlib
from numafit.agent.state import Store
from numafit.formats.nodetopology import read_nodetopology
from numafit.formats.placement import read_placement
answer = msgspec.to_builtins({
    "placements": {name: read_placement(*arguments) for name, arguments in given["placements"].items()},
    "holdings": {name: read_nodetopology(report).pods for name, report in given["reports"].items()},
    "records": Store(pathlib.Path(given["state"])).read().records,
})
"""


def test_the_release_opens_what_is_stored_today(plane, tmp_path_factory):
    folder, node = tmp_path_factory.mktemp("stored"), ScratchNode(tmp_path_factory.mktemp("node"))
    env = stored.released_env()
    stored.record(plane, node, folder)

    given = {"placements": placements(folder), "reports": of_kind("NodeTopology", folder), "state": f"{folder}/state"}
    theirs = run_released(READ_BACK, given)
    today = {
        "placements": {name: read_placement(*arguments) for name, arguments in given["placements"].items()},
        "holdings": {name: read_nodetopology(report).pods for name, report in given["reports"].items()},
        "records": load("state/state.json", folder)["records"],
    }
    assert theirs["placements"].keys() == placements().keys() and len(theirs["holdings"][NODE]) == len(PINNED)
    assert only(json.loads(msgspec.json.encode(today)), theirs) == theirs

    old = decisions(stored.answers(folder / "snapshot.yaml", lambda *words: stored.numafit(*words, env=env)))
    assert only(stored.answers(folder / "snapshot.yaml", ours), old) == old

    release = [sys.executable, "-m", "numafit", "release", "--local", "--timeout=1", *node.flags()]
    subprocess.run(release, env=os.environ | env, capture_output=True, check=False)  # it misses the runtime
    assert_restored(node)
