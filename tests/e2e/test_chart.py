"""The chart's own pods in the guest, from the last release through an upgrade and restarts to their removal."""

import time

import pytest

from numafit.model.cpuset import parse_list
from tests.support.image import Image, run
from tests.support.live import STRICT
from tests.support.manual import code_under
from tests.support.paths import ROOT
from tests.support.released import COMMIT, CRD, checkout
from tests.support.site import (
    AGENT,
    ALL_CPUS,
    NAMESPACE,
    SCHEDULER,
    Limits,
    ack_nginx,
    container_id,
    cpus_of,
    evidence,
    neighbour,
    pool_without,
    sleeper,
)

pytestmark = pytest.mark.e2e

VALUES = {
    "scheduler": {"replicas": 1, "extraArgs": ["--lease-duration=120"]},
    "webhook": {"enabled": True, "timeoutSeconds": 30},
}


@pytest.fixture
def old_image():
    """Ask for it before `site`, whose network reaches no package index."""
    return Image.of_the_release()


def upgrade(site):
    """As the manual says. Returns every set of limits that a workload's cgroups had meanwhile."""
    guest, seen = site.guest, {}
    ids = {container_id(each): each["metadata"]["name"] for each in site.pods()}

    def look():
        for path, limits in site.cgroups().items():
            for name in (name for id_, name in ids.items() if id_ in path):
                seen.setdefault(name, set()).add(limits)
        images = [each["spec"]["containers"][0]["image"] for each in site.api.list("v1", "Pod", NAMESPACE)]
        time.sleep(2)
        return images == [guest.image.name] * 2 and "kubeletVersion" in site.report()["status"]  # new since then

    script = code_under("## Upgrading", ROOT / "docs/install.md").replace("NEW", guest.image.tag)
    run("bash", "-ec", script.removesuffix("numafit doctor\n"), cwd=ROOT, env=guest.env)
    site.wait_for(look, "the new pods to take over")
    for labels in (AGENT, SCHEDULER):
        site.ready_with(labels)
    site.registered()
    look()
    assert {container_id(each) for each in site.pods()} == ids.keys(), "a container was restarted"
    return seen


def test_pins_outlast_an_upgrade_restarts_and_a_reboot_until_they_are_released(old_image, site):
    guest, lines = site.guest, []
    before = site.limits(*site.run(neighbour()))
    guest.push(old_image)
    guest.kubectl("apply", "--server-side", "--force-conflicts", "-f", f"{checkout().name}/{CRD}")
    site.install(f"{checkout().name}/deploy/chart", old_image, **VALUES)
    for labels in (AGENT, SCHEDULER):
        site.ready_with(labels)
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
        assert "cannot set a cgroup" not in site.agent_log()

    def pins_a_new_container():
        assert site.born_with(site.restart_container(site.running("strict"))) == (cpus_of(strict), cell)

    site.wait_for(lambda: in_force() == pinned, "the pins")
    still_pinned(f"{COMMIT} installed")

    assert upgrade(site) == {name: {limits} for name, limits in pinned.items()}
    own_pods_keep_off()
    pins_a_new_container()
    still_pinned("upgraded")
    # The new scheduler knows what the old one gave out: nginx's and strict's CPUs are not given again.
    [late] = site.run(sleeper("late", 2, annotations=STRICT))
    assert not parse_list(cpus_of(late)) & ~parse_list(pinned["neighbour"].cpus)
    site.remove(late)
    site.wait_for(lambda: in_force() == pinned, "the pool to grow again")

    # A volume that a CSI driver stages while the agent runs.
    staged = "/var/lib/kubelet/plugins/kubernetes.io/csi/disk/globalmount"
    guest.exec("sh", "-c", f"mount --mkdir -t tmpfs none {staged} && touch {staged}/data")
    hidden = "/var/lib/kubelet/plugins", "/var/lib/kubelet/pods"
    inside = "exec", "--namespace", NAMESPACE, "daemonset/numafit-agent", "--"
    assert guest.kubectl(*inside, "find", *hidden, "-mindepth", "1") == ""

    times = site.registered()

    guest.exec("systemctl", "restart", "kubelet")
    site.wait_for(site.kubelet_answers, "the kubelet")
    pins_a_new_container()
    still_pinned("kubelet restarted")

    guest.exec("systemctl", "restart", "containerd")
    site.registered(times)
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

    with pytest.raises(RuntimeError, match="run `numafit release` first"):
        guest.helm("uninstall", "numafit", "--namespace", NAMESPACE)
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
