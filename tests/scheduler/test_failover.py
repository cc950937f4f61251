import json
import random
import signal

import pytest

from tests.support.controlplane import ControlPlane
from tests.support.live import STATIC, Live, condition, exclusive_cpus, given_twice, manifest, node, placement_of, pod

SHORT_LEASE = "--lease-duration=5"


@pytest.mark.parametrize("kubelet", [None, STATIC], ids=["pin", "predict"])
def test_the_next_leader_counts_a_binding_that_no_report_shows(live, kubelet):  # koordinator#1289
    live.add_machine(kubelet=kubelet)
    old = live.start(SHORT_LEASE, elect=True)
    live.wait_for(old.leads)
    live.start(SHORT_LEASE, elect=True)
    live.create(pod("first", 6))
    first = live.bound("first")
    old.process.stop()
    live.create(pod("a", 6), pod("b", 6))
    live.refused("b")
    second = live.bound("a")
    assert sorted(placement_of(first)["cells"] + placement_of(second)["cells"]) == [0, 1]
    assert given_twice([first, second]) == []


@pytest.mark.parametrize("kubelet", [None, STATIC], ids=["pin", "predict"])
def test_a_paused_leaders_binding_cannot_land_after_the_takeover(live, proxy, kubelet):  # koordinator#1289
    live.add_machine(kubelet=kubelet)
    live.create(pod("first", 6))
    old = live.start(SHORT_LEASE, elect=True, kubeconfig=proxy.kubeconfig())
    first = live.bound("first")
    new = live.start(SHORT_LEASE, elect=True)
    delayed = proxy.inject("hold", "/binding", times=100)
    live.create(pod("stale", 6))
    live.wait_for(delayed.hit.is_set)
    assert not new.leads()

    # By the time that the Binding arrives, its CPUs are another pod's.
    held = {"cpus": "9-14" if placement_of(first)["cells"] == [0] else "1-6", "exclusive": True}
    taken = json.dumps({"version": 1, "mode": placement_of(first)["mode"], "containers": {"app": held}})
    live.create(pod("rival", 6, nodeName="m", annotations={"numafit.io/placement": taken}))
    old.process.send_signal(signal.SIGSTOP)
    live.wait_for(new.leads)
    delayed.release.set()
    live.wait_for(delayed.done.is_set)
    assert delayed.upstream_status == 409

    old.process.send_signal(signal.SIGCONT)
    live.refused("stale")
    live.create(pod("waiting", 6))
    live.api.delete(pod("rival"))
    live.wait_for(lambda: len(live.pending()) == 1 and condition(live.pending()[0]))
    assert given_twice(live.pods()) == []
    assert not old.leads()
    assert sum("/binding" in line for line in proxy.requests) == 2


def test_a_leader_that_wins_its_lease_back_fences_only_its_own_bindings(live, proxy):
    live.add_machine()
    live.create(pod("too-big", 8))
    scheduler = live.start(SHORT_LEASE, elect=True, kubeconfig=proxy.kubeconfig())
    delayed = proxy.inject("hold", "/pods/stale/binding")
    live.create(pod("stale", 6))
    live.wait_for(delayed.hit.is_set)
    outage = proxy.inject("refuse", "/leases/numafit", times=1000, code=503)
    scheduler.process.wait_for_log("lost the Lease")
    outage.times = 0
    assert "numafit.io/fence" in live.bound("stale")["metadata"]["annotations"]
    assert "numafit.io/fence" not in live.refused("too-big")["metadata"]["annotations"]


def test_the_first_leader_lists_the_pods_only_once(live, proxy):
    live.add_machine()
    live.create(pod("a"))
    live.start(elect=True, kubeconfig=proxy.kubeconfig())
    live.bound("a")
    assert sum("/api/v1/pods?" in line and "watch" not in line for line in proxy.requests) == 1


def test_a_fence_that_outlasts_the_lease_goes_on_where_it_stopped(live, proxy):
    silent = {"holderIdentity": "another", "leaseDurationSeconds": 1}
    live.create(manifest("coordination.k8s.io/v1", "Lease", "numafit", spec=silent), pod("quick"), pod("slow"))
    proxy.inject("hold", "/pods/slow/status")
    scheduler = live.start(SHORT_LEASE, elect=True, kubeconfig=proxy.kubeconfig())
    touched = live.wait_for(lambda: live.pod("quick")["metadata"]["annotations"].get("numafit.io/fence"))
    outage = proxy.inject("refuse", "/leases/numafit", times=1000, code=503)
    scheduler.process.wait_for_log("lost the Lease")
    outage.times = 0
    live.wait_for(scheduler.leads)
    assert "numafit.io/fence" in live.pod("slow")["metadata"]["annotations"]
    assert live.pod("quick")["metadata"]["annotations"]["numafit.io/fence"] == touched


def test_sigterm_finishes_its_bindings_and_events_and_hands_over_at_once(live, proxy):
    live.add_machine()
    old = live.start("--lease-duration=600", elect=True, kubeconfig=proxy.kubeconfig())
    delayed = proxy.inject("hold", "/binding")
    live.create(pod("a"))
    live.wait_for(delayed.hit.is_set)
    old.process.terminate()
    old.process.wait_for_log("draining")
    delayed.release.set()
    assert old.process.wait(60) == 0
    live.event("a", "Scheduled")

    live.create(pod("b"))
    live.start(elect=True)
    assert "numafit.io/fence" not in live.bound("b")["metadata"]["annotations"]


@pytest.mark.parametrize("fault", ["lose-reply", "lose-request", "late"])
def test_a_binding_without_a_reply_keeps_its_cpus_until_the_outcome_is_known(live, proxy, fault):
    live.add_machine()
    live.start(kubeconfig=proxy.kubeconfig())
    lost = proxy.inject(fault, "/pods/a/binding")
    inquiry = proxy.inject("hold", "GET /api/v1/namespaces/default/pods/a")
    live.create(pod("a", 7))
    live.wait_for(inquiry.hit.is_set)
    live.create(pod("b", 7), pod("c", 7))
    live.bound("b")
    live.refused("c")
    inquiry.release.set()
    live.event("a", "Scheduled")
    lost.release.set()
    if fault == "late":
        live.wait_for(lost.done.is_set)
        assert lost.upstream_status == 409
    assert given_twice([live.bound("a"), live.bound("b")]) == []


def test_a_pod_that_changes_under_its_binding(live, proxy):
    live.add_machine()
    scheduler = live.start(kubeconfig=proxy.kubeconfig())
    delayed = proxy.inject("hold", "/binding", times=3)
    live.create(pod("patched", 2), pod("recreated", 7), pod("rebound", 2))
    live.wait_for(lambda: not delayed.times)
    live.api.patch(pod("patched"), {"status": {"message": "hello"}}, "status")
    live.api.delete(pod("recreated"))
    (again,) = live.create(pod("recreated", 3))
    live.api.patch(pod("rebound"), {"metadata": {"annotations": {"numafit.io/bind": "cell"}}})
    delayed.release.set()

    assert exclusive_cpus(live.bound("patched")).bit_count() == 2
    assert placement_of(live.bound("recreated"))["uid"] == again["metadata"]["uid"]
    assert exclusive_cpus(live.bound("recreated")).bit_count() == 3
    assert exclusive_cpus(live.bound("rebound")) == 0
    live.wait_for(lambda: scheduler.metric("numafit_cell_free_cpus") == 14 - 5)
    assert scheduler.metric("numafit_schedule_attempts_total", result="error") == 1


def test_a_refused_binding_is_reported_and_tried_again(live, proxy):
    live.add_machine()
    live.start(kubeconfig=proxy.kubeconfig())
    proxy.inject("refuse", "/binding", times=1000, code=403)
    live.create(pod("a"))
    assert condition(live.refused("a", "could not be bound"))["reason"] == "SchedulerError"
    proxy.clear()
    live.bound("a")


def test_bindings_to_one_predict_node_go_one_at_a_time(live, proxy):
    live.add_machine(kubelet=STATIC)
    live.create(*(pod(name, 2) for name in "abcd"))
    delayed = proxy.inject("hold", "/pods/a/binding")
    scheduler = live.start(kubeconfig=proxy.kubeconfig())
    live.wait_for(lambda: delayed.hit.is_set() and scheduler.metric("numafit_bindings_in_flight") == 4)
    assert len(live.pending()) == 4
    delayed.release.set()
    versions = [int(live.bound(name)["metadata"]["resourceVersion"]) for name in "abcd"]
    assert versions == sorted(versions)


@pytest.mark.timeout(900)  # eleven starts of the scheduler
def test_ten_kills_during_a_burst_give_no_cpu_twice(live):
    rng = random.Random(1)
    for number in range(20):
        live.add_machine(f"m{number}", cell_cpus=64)
    live.create(*(pod(f"p{number}", rng.randint(1, 3)) for number in range(1000)))
    path = live.api.path("v1", "Pod")
    for _ in range(10):
        version = live.api.get(path, limit=1)["metadata"]["resourceVersion"]
        bindings = live.api.watch(path, version, fieldSelector="spec.nodeName!=", timeoutSeconds=60)
        scheduler = live.start(wait=False)
        for _ in range(rng.randint(1, 30)):
            next(bindings)
        scheduler.process.stop()
        bindings.close()
    assert live.pending(), "the burst ended before the last kill"
    live.start()
    live.wait_for(lambda: not live.pending())
    pods = live.pods()
    assert given_twice(pods) == []
    asked = [int(each["spec"]["containers"][0]["resources"]["limits"]["cpu"]) for each in pods]
    assert [exclusive_cpus(each).bit_count() for each in pods] == asked
    assert len(pods) == 1000


def test_needs_only_a_kubeconfig_on_a_bare_api_server():
    with ControlPlane() as plane:
        live = Live(plane)
        live.create(node("m"), pod("plain", annotations={}))
        schedulers = [plane.start_numafit("scheduler") for _ in range(2)]
        live.bound("plain")
        for scheduler in schedulers:
            scheduler.wait_for_log("first listing is complete")
        assert plane.api.get(plane.api.path("coordination.k8s.io/v1", "Lease", "numafit", "kube-system"))
