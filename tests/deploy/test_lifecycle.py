"""The last release's chart on a real API server: its upgrade to ours, and `helm uninstall` under pins."""

import os
import subprocess

import pytest

from numafit.agent.markers import RELEASED, RELEASED_LOCALLY, RELEASING
from tests.support.chart import CHART, NAMESPACE, Release, denial
from tests.support.controlplane import KUBERNETES, ControlPlane, install, wait_for
from tests.support.helm import rendered
from tests.support.live import topology
from tests.support.manual import code_under
from tests.support.paths import ROOT
from tests.support.released import checkout

PINNED = {"containers": {"app": {"cpus": "2-3", "exclusive": True}}}


def report(name, pod=PINNED, **agent):
    return topology(name, status={"agent": {"enforcement": "nri"} | agent, "pods": {"uid": pod}})


HARMLESS = [
    topology("no-agent"),
    report("static-kubelet", enforcement=""),
    report("memory-manager", {"containers": {"app": {"cpus": "", "mems": "0"}}}),
    report("plain-pod", {}),
    report("released", halted=RELEASED),
    report("released-locally", halted=RELEASED_LOCALLY),
]
BLOCKING = [
    report("pinned"),
    report("sidecar", {"initContainers": PINNED["containers"]}, enforcement="cgroup"),
    report("halted", halted="another program writes cpusets"),
    report("releasing", halted=RELEASING),
]


@pytest.fixture(scope="module")
def release():
    with ControlPlane() as plane:
        yield Release(plane, f"{checkout().name}/deploy/chart", webhook={"enabled": True})


def test_the_manuals_commands_upgrade_the_last_release(release):
    certificates = release.get("v1", "Secret", "tls")["data"]
    tools = install("kubernetes-helm"), install(f"kubernetes-client={KUBERNETES}"), os.environ["PATH"]
    env = {
        "PATH": os.pathsep.join(map(str, tools)),
        "KUBECONFIG": release.plane.kubeconfig,
        "HOME": release.plane.folder,
    }
    script = code_under("## Upgrading", ROOT / "docs/install.md").removesuffix("numafit doctor\n")
    subprocess.run(["bash", "-ec", script], cwd=ROOT, env=env, check=True)

    [agent] = release.get("apps/v1", "DaemonSet", "agent")["spec"]["template"]["spec"]["containers"]
    assert agent["image"] == "numafit:NEW"
    assert release.get("v1", "Secret", "tls")["data"] == certificates
    newer = topology("newer", status={"kubeletVersion": "v1.34.3"})
    wait_for(lambda: release.api.create(newer, dryRun="All").get("status") == newer["status"], "the new CRD")


def test_uninstalling_under_pinned_pods_says_to_release_first(release):
    api = release.api
    release.helm("upgrade", "numafit", CHART, "--reuse-values")
    [hook] = [each for each in rendered(f"--namespace={NAMESPACE}") if "annotations" in each["metadata"]]

    def refused(name):
        return wait_for(lambda: f"node {name} has pinned pods" in denial(api.create, hook, dryRun="All"), name)

    api.create_all(HARMLESS)
    for each in BLOCKING:
        api.create(each)
        refused(each["metadata"]["name"])
        api.delete(each)

    api.create(report("last"))
    refused("last")
    assert not denial(api.create, hook, dryRun="All", fieldManager="kubectl-client-side-apply")
    assert "run `numafit release` first" in release.helm("uninstall", "numafit", fails=True)
    assert release.get("apps/v1", "DaemonSet", "agent")

    # One who thinks better of it can go on as the manual says.
    release.helm("rollback", "numafit", str(len(api.list("v1", "Secret", labelSelector="owner=helm"))))
    release.helm("upgrade", "numafit", CHART, "--reuse-values")

    api.replace(report("last", halted=RELEASED))
    wait_for(lambda: not denial(api.create, hook, dryRun="All"), "the release to be seen")
    release.helm("uninstall", "numafit")
    assert not api.list("apps/v1", "DaemonSet") + api.list("v1", "ConfigMap", NAMESPACE)
