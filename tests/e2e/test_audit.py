"""`numafit audit` against the guest's kernel, with memory that is put on a remote cell on purpose."""

import json

import pytest

from tests.support.audit import MIB, of_kind
from tests.support.chart import CHART, NAMESPACE
from tests.support.site import AGENT, container_id, cpus_of, evidence, sleeper

pytestmark = pytest.mark.e2e

SIZE = 40 * MIB


def roomy(name, cpus, **options):
    return sleeper(name, cpus, more={"memory": "128Mi"}, **options)


def allocate(site, stored, cell):
    """Shared memory, which stays charged to the container when its writer has left."""
    [path] = [path for path in site.cgroups() if container_id(stored) in path]
    write = (
        f"numactl --membind={cell} dd if=/dev/zero of=/dev/shm/audit-{container_id(stored)} bs=1M count={SIZE // MIB}"
    )
    site.guest.exec("sh", "-ec", f"echo $$ > /sys/fs/cgroup/{path}/cgroup.procs; exec {write}")


def audit(site, *flags):
    done = site.guest.numafit("audit", "--window=10", *flags)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_it_finds_the_pod_with_remote_memory_and_not_its_twin(site, tmp_path):
    guest = site.guest
    site.install(scheduler={"replicas": 0}, agent={"resources": None})  # on the pod network, which nothing here reaches
    scheduler = site.start(kubeconfig=guest.kubeconfig_of(NAMESPACE, "numafit-scheduler"))
    site.ready_with(AGENT)
    spinner = roomy("spinner", "100m", scheduler="default-scheduler")
    spinner["spec"]["containers"][0]["command"] = ["taskset", "-c", "15", "sh", "-c", "while :; do :; done"]
    bound = {"annotations": {"numafit.io/bind": "cores"}}
    remote, twin, spinner = site.run(roomy("remote", 2, **bound), roomy("twin", 2, **bound), spinner)
    scheduler.process.stop()
    try:
        allocate(site, remote, far := (site.cell_of(cpus_of(remote)) + 2) % 4)
        allocate(site, twin, site.cell_of(cpus_of(twin)))
        allocate(site, spinner, 0)
        site.wait_for(lambda: len(site.report()["status"]["pods"]) == 4, "the report")

        (before := tmp_path / "before.json").write_text(audit(site, "-o", "json"))
        found = json.loads(before.read_text())
        [(name, memory)] = of_kind(found, "remote-memory").items()
        assert name == "remote"
        assert memory["amount"] == pytest.approx(SIZE, rel=0.05)
        assert f"in cell {far}" in memory["message"]
        assert memory["change"] == {"annotations": {"numafit.io/policy": "single-numa-node"}}
        assert list(of_kind(found, "throttled")) == ["spinner"]
        assert set(of_kind(found, "idle-pinned")) == {"remote", "twin"}
        assert "agent.hostPID" in found["unseen"][-1]
        text = audit(site)

        # The spinner's cpuset has every cell. Only its thread tells that it runs far from its memory.
        old = site.running_with(AGENT)["metadata"]["uid"]
        guest.helm("upgrade", "numafit", CHART, "--namespace", NAMESPACE, "--reuse-values", "--set=agent.hostPID=true")
        site.wait_for(lambda: site.running_with(AGENT)["metadata"]["uid"] != old, "the new agent")
        site.ready_with(AGENT)
        guest.exec("rm", f"/dev/shm/audit-{container_id(remote)}")
        found = json.loads(audit(site, "-o", "json", "--since", before))
        # The agent is not pinned either, so it may be found too.
        assert [name for name in of_kind(found, "remote-memory") if "agent" not in name] == ["spinner"]
        trends = {
            each["workload"]: each["trend"]
            for each in found["since"]["workloads"]
            if "Memory" in each["measure"] and "agent" not in each["workload"]
        }
        assert trends == {"Pod/remote": "gone", "Pod/spinner": "new"}
        evidence(
            "numafit audit",
            text,
            "With agent.hostPID, spinner: " + of_kind(found, "remote-memory")["spinner"]["message"],
        )
    finally:
        guest.exec("sh", "-c", "rm -f /dev/shm/audit-*")
        site.remove(spinner)
