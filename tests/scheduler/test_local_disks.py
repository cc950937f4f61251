"""Local volumes on a real API server. Where no controller runs, `finish` does what it would."""

import pytest

from tests.support.disks import LOCAL, claim, disk, mounts, stateful_set
from tests.support.live import pod

WRITE = "PATCH /api/v1/persistentvolumes/"


@pytest.fixture
def disks(live):
    """Adds available volumes to two machines."""

    def add(*volumes):
        for volume in live.create(*volumes):
            live.api.patch(volume, {"status": {"phase": "Available"}}, "status")

    live.add_machine("a")
    live.add_machine("b")
    live.create(LOCAL)
    return add


def owners(live):
    volumes = live.api.list("v1", "PersistentVolume")
    return {each["metadata"]["name"]: ref["name"] for each in volumes if (ref := each["spec"].get("claimRef"))}


def finish(live, name, volume):
    done = {"pv.kubernetes.io/bind-completed": "yes"}
    live.api.patch(claim(name), {"metadata": {"annotations": done}, "spec": {"volumeName": volume}})


def user(name, *claims):
    return pod(name, volumes=mounts(*claims))


def test_a_stateful_set_gets_its_disks_from_the_controller_manager(plane, live):
    controllers = plane.start_controller_manager("statefulset", "persistentvolume-binder")
    database = stateful_set(4, pod("db"), data=100, log=10)
    try:
        live.add_machine("a")
        live.add_machine("b")
        sizes = {"a-1": 10, "a-2": 100, "a-3": 20, "a-4": 200, "b-1": 10, "b-2": 100, "b-3": 10}
        live.create(LOCAL, *(disk(name, name[0], size=size) for name, size in sizes.items()), claim("unused"))
        live.start()
        live.create(database)
        live.wait_for(lambda: len(live.pods()) == 4 and len(live.pending()) == 1, "three replicas to be bound")
        last = live.pending()[0]["metadata"]["name"]
        live.refused(last, f"didn't have a free persistentvolume for claim data-{last}")
        live.create(disk("b-4", "b", size=100))
        live.bound(last)

        pairs = []
        for each in live.pods():
            stored = [live.api.get(claim(f"{kind}-{each['metadata']['name']}")) for kind in ("log", "data")]
            pairs.append((each["spec"]["nodeName"], *(found["spec"]["volumeName"] for found in stored)))
            assert all("pv.kubernetes.io/bind-completed" in found["metadata"]["annotations"] for found in stored)
        assert sorted(pairs) == [("a", "a-1", "a-2"), ("a", "a-3", "a-4"), ("b", "b-1", "b-2"), ("b", "b-3", "b-4")]
    finally:
        controllers.stop()
        live.api.delete_all("apps/v1", "ControllerRevision")


def test_a_volume_is_not_picked_again_before_its_write_arrives(live, disks, proxy):
    disks(disk("a1", "a"))
    held = proxy.inject("hold", WRITE)
    live.start(kubeconfig=proxy.kubeconfig())
    live.create(claim("x"), claim("y"), user("first", "x"))
    assert held.hit.wait(60)
    live.create(user("second", "y"))
    live.refused("second", "didn't have a free persistentvolume")
    held.release.set()
    live.wait_for(lambda: owners(live) == {"a1": "x"})
    assert "nodeName" not in live.pod("first")["spec"]
    finish(live, "x", "a1")
    assert live.bound("first")["spec"]["nodeName"] == "a"


def test_a_volume_that_another_scheduler_takes_first_is_left_to_it(live, disks, proxy):
    disks(disk("a1", "a"))
    held = proxy.inject("hold", WRITE)
    live.start(kubeconfig=proxy.kubeconfig())
    live.create(claim("x"), user("db", "x"))
    assert held.hit.wait(60)
    live.api.patch(disk("a1"), {"spec": {"claimRef": {"namespace": "default", "name": "theirs", "uid": "1"}}})
    disks(disk("b1", "b"))
    held.release.set()
    live.wait_for(lambda: owners(live) == {"a1": "theirs", "b1": "x"})
    finish(live, "x", "b1")
    assert live.bound("db")["spec"]["nodeName"] == "b"


def test_a_lost_reply_and_a_restart_leave_the_claim_with_one_volume(live, disks, proxy):
    disks(disk("b1", "b", size=20))
    lost = proxy.inject("lose-reply", WRITE)
    first = live.start(kubeconfig=proxy.kubeconfig())
    live.create(claim("x"), user("db", "x"))
    assert lost.done.wait(60)
    first.process.stop()
    disks(disk("a1", "a"))
    live.start()
    live.create(claim("y"), user("next", "y"))
    live.wait_for(lambda: owners(live) == {"b1": "x", "a1": "y"})
    assert "nodeName" not in live.pod("db")["spec"]
    finish(live, "x", "b1")
    assert live.bound("db")["spec"]["nodeName"] == "b"


def test_a_refused_write_frees_the_volume_and_a_pod_follows_its_claim_to_another_node(live, disks, proxy):
    disks(disk("a1", "a"))
    proxy.inject("refuse", WRITE, code=403)
    live.start(kubeconfig=proxy.kubeconfig())
    live.create(claim("x"), user("db", "x"))
    live.wait_for(lambda: owners(live) == {"a1": "x"})
    disks(disk("b1", "b"))
    finish(live, "x", "b1")
    assert live.bound("db")["spec"]["nodeName"] == "b"
