import asyncio
import os
import time

import pytest

from numafit.model.errors import NumafitError
from numafit.scheduler.forked import forked
from tests.support import stalls
from tests.support.live import condition, given_twice, manifest, node, pod
from tests.support.manifests import budget

LEASE = manifest("coordination.k8s.io/v1", "Lease", "numafit")


@pytest.fixture
def urgent(live):
    priority = manifest("scheduling.k8s.io/v1", "PriorityClass", "urgent", value=100)
    live.api.create(priority)
    yield {"priorityClassName": "urgent"}
    live.api.delete(priority)


def terminating(live):
    return [each for each in live.pods() if "deletionTimestamp" in each["metadata"]]


def test_a_gang_that_preempts_stops_neither_the_lease_nor_other_pods(live, urgent):
    present, _ = stalls.unlike_gang(20)
    for each in present[20:]:
        del each["spec"]["priority"]
    nodes = [node(each["metadata"]["name"], cell_cpus=17) for each in present[:20]]
    live.create(*nodes, *present)
    live.create(
        *(pod(f"new-{n}", 4 + n % 9, labels={"scheduling.x-k8s.io/pod-group": "new"}, **urgent) for n in range(16))
    )
    scheduler = live.start(elect=True)
    live.wait_for(scheduler.leads)
    held = live.api.get(LEASE)["spec"]

    live.create(manifest("scheduling.x-k8s.io/v1alpha1", "PodGroup", "new", spec={"minMember": 16}))
    live.create(pod("unrelated", "10m", annotations={}))
    unrelated = live.bound("unrelated")
    live.wait_for(lambda: len(terminating(live)) == 25, "25 victims")
    victims = terminating(live)
    # Versions of one etcd are ordered: the pod was bound while the gang's search still ran.
    versions = [int(each["metadata"]["resourceVersion"]) for each in (unrelated, *victims)]
    assert versions[0] == min(versions)
    assert scheduler.metric("numafit_long_searches_total", result="deferred") >= 1

    for victim in victims:
        live.api.delete(victim)
    for number in range(16):
        live.bound(f"new-{number}")
    assert (given_twice(live.pods()), terminating(live)) == ([], [])
    assert live.api.get(LEASE)["spec"]["acquireTime"] == held["acquireTime"]
    assert "lost the Lease" not in scheduler.process.log


def guard(live, name, allowed, *, seen=True):
    """With no controller, the test writes the budget's status. Unless `seen`, the API server refuses every eviction."""
    (stored,) = live.create(budget("db", maxUnavailable=1) | {"metadata": {"name": name}})
    status = {"observedGeneration": int(seen), "disruptionsAllowed": allowed, "expectedPods": 2}
    live.api.patch(stored, {"status": status | {"currentHealthy": 2, "desiredHealthy": 1}}, "status")
    return stored


def run(live, *names):
    for name in names:
        live.bound(name)
        live.api.patch(
            pod(name), {"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}, "status"
        )


def test_victims_that_a_budget_covers_go_through_the_eviction_api(live, urgent):
    live.add_machine()
    stored = guard(live, "db", 1)
    live.create(*(pod(name, 7, labels={"app": "db"}) for name in "ab"))
    live.start()
    run(live, "a", "b")
    live.create(pod("x", 7, **urgent), pod("y", 7, **urgent))
    (victim,) = live.wait_for(lambda: terminating(live))
    assert condition(victim, "DisruptionTarget")["reason"] == "EvictionByEvictionAPI"
    assert live.api.get(stored)["status"]["disruptionsAllowed"] == 0
    live.event(victim["metadata"]["name"], "Preempted")
    live.api.delete(victim)
    live.bound("x")
    live.refused("y")
    assert terminating(live) == []


def test_an_eviction_that_the_api_server_refuses_is_followed_by_another_victim(live, urgent):
    live.add_machine()
    guard(live, "db", 1, seen=False)
    live.create(pod("plain", 7))
    scheduler = live.start()
    run(live, "plain")
    live.create(pod("guarded", 7, labels={"app": "db"}))
    run(live, "guarded")
    live.create(pod("x", 7, **urgent))
    assert [each["metadata"]["name"] for each in live.wait_for(lambda: terminating(live), timeout=20)] == ["plain"]
    assert "cannot evict" in scheduler.process.log


def test_a_pod_with_two_budgets_is_deleted_since_the_eviction_api_would_refuse(live, urgent):
    live.add_machine()
    guard(live, "one", 1), guard(live, "two", 1)
    live.create(*(pod(name, 7, labels={"app": "db"}) for name in "ab"))
    live.start()
    run(live, "a", "b")
    live.create(pod("x", 7, **urgent))
    (victim,) = live.wait_for(lambda: terminating(live))
    assert condition(victim, "DisruptionTarget")["reason"] == "PreemptionByScheduler"


def test_a_placement_that_cannot_be_read_is_logged_and_counted(live):
    live.add_machine()
    live.create(pod("old", 4, nodeName="m", annotations={"numafit.io/placement": '{"version": 2}'}), pod("new"))
    scheduler = live.start()
    live.refused("new", "ran a pod that numafit cannot read")
    assert scheduler.metric("numafit_unreadable_objects") == 1
    assert "has version 2" in scheduler.process.log


async def test_a_forked_search_changes_nothing_here():
    changed = []
    assert await forked(lambda: changed.append(1) or list(range(100_000)), list[int]) == list(range(100_000))
    assert changed == []


async def test_a_forked_search_that_dies_is_an_error():
    with pytest.raises(NumafitError, match="ended early"):
        await forked(lambda: os._exit(1), int)


async def test_a_forked_search_ends_with_its_caller(tmp_path):
    marker = tmp_path / "pid"
    search = asyncio.create_task(forked(lambda: (marker.write_text(f"{os.getpid()}\n"), time.sleep(60)), int))
    while not (marker.exists() and marker.read_text().endswith("\n")):  # noqa: ASYNC110
        await asyncio.sleep(0.01)
    search.cancel()
    await asyncio.wait([search])
    with pytest.raises(ProcessLookupError):
        os.kill(int(marker.read_text()), 0)
