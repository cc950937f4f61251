"""The chart's own pods in the guest, through restarts, a reboot and a release."""

import json

import pytest

from tests.support.live import STRICT
from tests.support.paths import ROOT
from tests.support.site import (
    ALL_CPUS,
    NAMESPACE,
    Limits,
    ack_nginx,
    cpus_of,
    evidence,
    neighbour,
    pool_without,
    sleeper,
)

pytestmark = pytest.mark.e2e

AGENT, SCHEDULER = (f"app.kubernetes.io/component={name}" for name in ("agent", "scheduler"))


def install(site):
    repository, _, tag = site.guest.import_image().rpartition(":")
    values = {
        "image": {"repository": repository, "tag": tag},
        "scheduler": {"replicas": 1, "extraArgs": ["--lease-duration=60"]},
        "webhook": {"enabled": True, "timeoutSeconds": 30},
    }
    chart, where = ROOT / "deploy" / "chart", ("--namespace", NAMESPACE, "--create-namespace")
    site.guest.helm("install", "numafit", chart, *where, "--skip-crds", "--set-json", json.dumps(values))
    for labels in (AGENT, SCHEDULER):
        site.ready_with(labels)


def agent_log(site):
    return site.api.get(f"{site.api.path_of(site.running_with(AGENT))}/log")


def registered(site, since):
    """Wait until the agent has registered with the runtime more than `since` times, and return how often."""

    def count():
        return (times := agent_log(site).count("registered with the runtime")) > since and times

    return site.wait_for(count, "the agent to register with the runtime")


def test_the_daemonset_keeps_its_pins_through_restarts_and_a_reboot_and_releases_them(site):
    guest, lines = site.guest, []
    before = site.limits(*site.run(neighbour()))
    install(site)
    site.create(ack_nginx())  # it names no scheduler: the webhook sends it to numafit
    nginx, [strict] = site.running_with("app=nginx"), site.run(sleeper("strict", 2, annotations=STRICT))
    cell = str(site.cell_of(cpus_of(strict)))
    pinned = {
        nginx["metadata"]["name"]: Limits(cpus_of(nginx), before[0].mems, "max"),
        "strict": Limits(cpus_of(strict), cell, "max"),
        "neighbour": before[0]._replace(cpus=pool_without(cpus_of(nginx), cpus_of(strict))),
    }

    def in_force():
        return {name: site.limits(site.running(name))[0] for name in pinned}

    def still_pinned(when):
        assert in_force() == pinned, when
        lines.append(f"{when}: " + ", ".join(f"{name[:9]} {site.status_of(site.pod(name)).cpus}" for name in pinned))

    def own_pods_keep_off():
        for labels in (AGENT, SCHEDULER):
            site.settles(site.running_with(labels), cpus=pinned["neighbour"].cpus)
        assert "cannot set a cgroup" not in agent_log(site)

    def pins_a_new_container():
        assert site.born_with(site.restart_container(site.running("strict"))) == (cpus_of(strict), cell)

    site.wait_for(lambda: in_force() == pinned, "the pins")
    own_pods_keep_off()
    still_pinned("installed")

    site.remove(site.running_with(AGENT))
    still_pinned("agent deleted")
    site.ready_with(AGENT)
    times = registered(site, 0)
    pins_a_new_container()
    still_pinned("agent back")

    guest.exec("systemctl", "restart", "kubelet")
    site.wait_for(site.kubelet_answers, "the kubelet")
    pins_a_new_container()
    still_pinned("kubelet restarted")

    guest.exec("systemctl", "restart", "containerd")
    registered(site, times)
    pins_a_new_container()
    still_pinned("containerd restarted")

    old = [*map(site.running, pinned), site.running_with(AGENT), site.running_with(SCHEDULER)]
    guest.reboot()
    for stored in old:
        site.restarted(stored)
    site.ready_with(AGENT)
    site.wait_for(lambda: in_force() == pinned, "the pins to be back")
    still_pinned("rebooted")

    site.ready_with(SCHEDULER)
    own_pods_keep_off()
    doctor = guest.numafit("doctor")
    assert doctor.returncode == 0, doctor.stdout + doctor.stderr

    released = guest.numafit("release", "--timeout=300")
    assert released.returncode == 0, released.stdout + released.stderr
    assert "Pod default/strict has schedulerName numafit" in released.stdout

    def as_before():
        assert {(each.cpus, each.mems) for each in site.cgroups().values()} == {(ALL_CPUS, before[0].mems)}
        assert site.limits(site.pod("neighbour")) == before
        for stored, quota in ((nginx, "400000"), (strict, "200000")):
            assert [each.quota for each in site.limits(site.api.get(stored))] == [quota, quota]

    as_before()
    # With the agent gone, systemd writes its own records to the cgroups again: none of them may hold a pin.
    guest.helm("uninstall", "numafit", "--namespace", NAMESPACE)
    site.wait_for(lambda: not site.pods(labelSelector=AGENT), "the agent to go")
    guest.exec("systemctl", "daemon-reload")
    as_before()
    evidence(
        "the chart's pods in the guest; Cpus_allowed_list of /proc/1/status",
        *lines,
        f"released and uninstalled: all {len(site.cgroups())} cgroups have CPUs {ALL_CPUS}, and the quotas are back",
        "$ numafit doctor",
        doctor.stdout.rstrip(),
    )
