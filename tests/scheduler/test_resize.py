"""Resizes through the API server's own subresource."""

import pytest

from tests.support.controlplane import kubernetes_from
from tests.support.live import condition, exclusive_cpus, heartbeat, placement_of, pod, reported, resize, topology

pytestmark = pytest.mark.skipif(not kubernetes_from("1.33"), reason="pods are resized in place from 1.33")

POLICY_MET = "numafit.io/PolicyMet"


def revised(live, name, revision):
    return live.wait_for(lambda: placement_of(now := live.pod(name)).get("revision") == revision and now, name)


def test_a_broken_policy_is_reported_and_mended(live):
    live.add_machine()
    live.create(pod("db", 2))
    scheduler = live.start()
    before = live.bound("db")
    resize(live.api, before, 9)
    grown = revised(live, "db", 1)
    assert (exclusive_cpus(grown).bit_count(), exclusive_cpus(before) & ~exclusive_cpus(grown)) == (9, 0)
    assert condition(grown, POLICY_MET)["status"] == "False"
    assert live.event("db", "PolicyNotMet")["note"] == condition(grown, POLICY_MET)["message"]
    live.wait_for(lambda: scheduler.metric("numafit_pods_with_unmet_policy") == 1)
    resize(live.api, before, 4)
    mended = revised(live, "db", 2)
    assert (condition(mended, POLICY_MET)["status"], placement_of(mended)["containers"]["app"]["mems"]) == ("True", "0")
    assert "message" not in condition(mended, POLICY_MET)
    assert "app has CPUs" in live.event("db", "Repinned")["note"]


def test_cpus_that_were_given_up_stay_held_through_a_kill_until_the_agent_confirms(live):
    live.add_machine(status={"agent": {"enforcement": "nri", "features": ["repin"]}})
    live.create(heartbeat("m", 600), pod("db", 7), pod("full", 7))
    scheduler = live.start()
    live.api.patch(topology("m"), {"status": {"pods": reported(live.bound("db"), live.bound("full"))}})
    resize(live.api, live.pod("db"), 1)
    shrunk = revised(live, "db", 1)
    scheduler.process.kill()
    live.create(pod("next", 6))
    live.start(elect=True)
    live.refused("next", "needs 6 CPUs")
    live.api.patch(topology("m"), {"status": {"pods": reported(shrunk)}})
    assert not exclusive_cpus(live.bound("next")) & exclusive_cpus(shrunk)
    assert "initContainers" not in placement_of(live.pod("db"))


def test_an_old_agent_is_sent_no_change_until_it_is_upgraded(live):
    live.add_machine(status={"agent": {"enforcement": "nri"}})
    live.create(heartbeat("m", 600), pod("db", 2))
    live.start()
    resize(live.api, before := live.bound("db"), 4)
    assert "upgrade the agent" in live.event("db", "PolicyNotMet")["note"]
    assert placement_of(live.pod("db")) == placement_of(before)
    live.api.patch(topology("m"), {"status": {"agent": {"features": ["repin"]}}})
    grown = revised(live, "db", 1)
    assert (exclusive_cpus(grown).bit_count(), condition(grown, POLICY_MET)["status"]) == (4, "True")
