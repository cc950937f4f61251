import json
import os
import sys
from pathlib import Path

import pytest
import yaml

from numafit.formats.parsing.documents import parse_documents
from tests.support.commands import data, deployment, invoke, run
from tests.support.controlplane import free_port, install, wait_for
from tests.support.live import STATIC, heartbeat, manifest, placement_of, pod, reported, topology
from tests.support.manifests import plan

RBAC = "rbac.authorization.k8s.io/v1"
VOLCANO = "scheduling.volcano.sh/v1beta1"
AGENT = {"agent": {"version": "1"}}


def planned_on_snapshot(at, *flags):
    text = invoke("snapshot", *at, *flags).stdout
    return plan(*(document for _, document in parse_documents(text.encode(), "snapshot")))


def test_a_plan_on_a_snapshot_agrees_with_the_live_scheduler(live, at):
    live.add_machine("a-dead", cell_cpus=16, status=AGENT)
    live.add_machine("b-alive", status=AGENT)
    live.add_machine("c-static", kubelet=STATIC)
    live.add_machine("d-small", cell_cpus=6)
    stale = heartbeat("a-dead")
    stale["spec"]["renewTime"] = "2020-01-01T00:00:00.000000Z"
    live.create(stale, heartbeat("b-alive", seconds=3600), topology("e-gone", cell_cpus=32))
    first = live.start()
    live.create(pod("early-1", 3), pod("early-2", 4))
    live.bound("early-1"), live.bound("early-2")
    first.process.stop()

    apart = {"labelSelector": {"matchLabels": {"app": "apart"}}, "topologyKey": "kubernetes.io/hostname"}
    apart = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}}
    member = {"scheduling.k8s.io/group-name": "gang", "volcano.sh/numa-topology-policy": "restricted"}
    ours = [
        *(pod(f"apart-{n}", 2, labels={"app": "apart"}, affinity=apart) for n in range(4)),
        *(pod(f"member-{n}", 3, annotations=member) for n in range(2)),
        *(pod(f"size-{n}", cpus) for n, cpus in enumerate((5, 1, 12, 4, 7, 2))),
        pod("with-ack", 2, annotations={"cpuset-scheduler": "true"}),
    ]
    theirs = [pod(f"another-{n}", 7, schedulerName="default-scheduler") for n in range(3)]
    live.create(manifest(VOLCANO, "PodGroup", "gang", spec={"minMember": 2}), *theirs, *ours)
    planned = planned_on_snapshot(at)
    assert "another-0" in planned_on_snapshot(at, "--scheduler-name", "default-scheduler", "-o", "json")

    live.start()
    assert planned.keys() == {each["metadata"]["name"] for each in ours}
    assert {entry["node"] for entry in planned.values()} == {None, "b-alive", "c-static", "d-small"}
    for name, entry in planned.items():
        if entry["node"] is None:
            live.refused(name, "has stopped reporting")
            continue
        stored = live.bound(name)
        cpus = placement_of(stored)["containers"]["app"]["cpus"]
        assert (name, stored["spec"]["nodeName"], cpus) == (name, entry["node"], entry["containers"]["app"]["cpus"])


def test_a_snapshot_has_no_secrets(live, at):
    annotations = {"kubectl.kubernetes.io/last-applied-configuration": "SECRET", "token": "SECRET"}
    volumes = [
        {"name": "a", "secret": {"secretName": "secret"}},
        {"name": "b", "rbd": {"monitors": ["m"], "image": "i", "user": "SECRET", "secretRef": {"name": "secret"}}},
    ]
    secretive = pod("p", annotations=annotations, volumes=volumes, imagePullSecrets=[{"name": "secret"}])
    probe = {"exec": {"command": ["SECRET"]}}
    hidden = {"env": [{"name": "A", "value": "SECRET"}], "command": ["SECRET"], "args": ["SECRET"]}
    secretive["spec"]["containers"][0] |= hidden | {"livenessProbe": probe, "lifecycle": {"postStart": probe}}
    secretive["spec"]["initContainers"] = [{"name": "first", "image": "app"} | hidden]
    live.create(secretive)
    ended = {"name": "app", "state": {"terminated": {"exitCode": 1, "message": "SECRET"}}}
    status = {"containerStatuses": [ended], "conditions": [{"type": "Ready", "status": "False", "message": "SECRET"}]}
    live.api.patch(secretive, {"status": status}, "status")
    text = invoke("snapshot", *at).stdout
    assert "secret" not in text.lower()
    assert "managedFields" not in text
    assert [item["metadata"]["name"] for item in yaml.safe_load(text)["items"] if item["kind"] == "Pod"] == ["p"]


def test_explain_follows_a_pod_from_waiting_to_confirmed(live, at):
    live.add_machine(status=AGENT)
    live.create(heartbeat("m", seconds=3600), pod("small", 3), pod("wide", 9))
    assert data("explain", "small", *at)["fitsOn"] == "m"
    live.start()
    stored = live.bound("small")
    assert data("explain", "wide", *at)["remedies"][0]["text"] == "Ask for 7 CPUs, not 9"
    assert data("explain", "small", *at)["confirmation"]["state"] == "awaited"
    live.api.patch(topology("m"), {"status": {"pods": reported(stored)}})
    found = data("explain", "small", *at)
    assert found["confirmation"]["state"] == "confirmed"
    assert found["containers"]["app"]["cpus"] == placement_of(stored)["containers"]["app"]["cpus"]


def test_explain_recognises_the_surge_pod_of_a_real_rolling_update(plane, live, at):
    live.add_machine()
    live.start()
    controllers = plane.start_controller_manager("deployment", "replicaset")
    web = deployment("web", 2, pod("", 5, labels={"app": "web"}), selector={"matchLabels": {"app": "web"}})
    try:
        live.create(web)
        live.wait_for(lambda: len(live.pods()) == 2 and not live.pending(), "both replicas to be bound")
        live.api.patch(web, {"spec": {"template": {"metadata": {"annotations": {"restarted": "now"}}}}})
        [surge] = live.wait_for(live.pending, "the surge pod")
        remedy = data("explain", surge["metadata"]["name"], *at)["remedies"][0]
    finally:
        controllers.stop()
    assert remedy["change"] == "rollout"
    assert "Deployment web" in remedy["text"]


def test_one_bad_object_warns_and_the_others_are_shown(live, at):
    live.add_machine("good")
    live.add_machine("bad", kubelet={"reservedSystemCPUs": "99"})
    live.add_machine("closed")
    huge = {"containers": [{"name": f"c{n}", "image": "app"} for n in range(300)]}
    live.create(
        pod("odd", nodeName="closed", **huge),
        pod("p", annotations={}, nodeSelector={"kubernetes.io/hostname": "closed"}),
    )
    result = invoke("nodes", *at, "-o", "json")
    modes = {node["name"]: node["mode"] for node in json.loads(result.stdout)["nodes"]}
    assert (result.exit_code, modes) == (0, {"bad": None, "closed": "pin", "good": "pin"})
    assert "warning: NodeTopology bad: spec.kubelet.reservedSystemCPUs" in result.stderr
    assert "warning: Pod default/odd: spec.containers" in result.stderr
    assert "Too many pods" in planned_on_snapshot(at)["p"]["message"]


def test_watch_prints_again_after_a_change(live, plane):
    live.add_machine()
    watch = plane.start_numafit("nodes", "m", "--watch")
    try:
        watch.wait_for_log("14/14")
        live.create(pod("newcomer", 3, nodeName="m"))
        watch.wait_for_log("newcomer")
        live.api.delete(pod("newcomer"))
        wait_for(lambda: watch.log.count("14/14") == 2, lambda: watch.log)
    finally:
        watch.stop()


def account(plane, name, resources):
    plane.api.create(manifest("v1", "ServiceAccount", name))
    plane.api.create(
        manifest(RBAC, "ClusterRole", name, rules=[{"apiGroups": ["*"], "resources": resources, "verbs": ["list"]}])
    )
    subjects = [{"kind": "ServiceAccount", "namespace": "default", "name": name}]
    plane.api.create(
        manifest(RBAC, "ClusterRoleBinding", name, roleRef={"kind": "ClusterRole", "name": name}, subjects=subjects)
    )
    return plane.write_kubeconfig(name, {"token": plane.service_account_token("default", name)})


def test_a_user_with_few_rights_gets_an_answer_and_a_warning(live, plane):
    live.add_machine(status=AGENT)
    kubeconfig = account(plane, "viewer", ["pods", "nodes", "nodetopologies"])
    wait_for(lambda: run("nodes", "--kubeconfig", kubeconfig).returncode == 0, "the role to take effect")
    result = invoke("nodes", "--kubeconfig", kubeconfig, "-o", "json")
    assert "you may not list" in result.stderr
    assert "leases" in result.stderr
    assert json.loads(result.stdout)["nodes"][0]["notes"] == []
    findings = data("doctor", "--kubeconfig", kubeconfig)["cluster"]
    assert [(each["level"], each["check"]) for each in findings] == [("warning", "unread"), ("ok", "reports")]


FAULTS = {
    "nothing listens": (
        lambda plane: [
            "nodes",
            "--watch",
            "--kubeconfig",
            plane.write_kubeconfig("x", {}, f"https://127.0.0.1:{free_port()}"),
        ],
        "check that it is reachable",
    ),
    "a bad token": (
        lambda plane: ["snapshot", "--kubeconfig", plane.write_kubeconfig("x", {"token": "stale"})],
        "log in again",
    ),
    "no rights": (
        lambda plane: ["explain", "p", "--kubeconfig", account(plane, "nobody", ["configmaps"])],
        "ask for the right to list pods",
    ),
    "an unknown context": (
        lambda plane: ["nodes", "--kubeconfig", plane.kubeconfig, "--context", "prod"],
        "pass --context with one of: local",
    ),
}


@pytest.mark.parametrize(("arguments", "remedy"), FAULTS.values(), ids=list(FAULTS))
def test_a_connection_fault_exits_2_with_its_remedy(plane, arguments, remedy):
    result = run(*arguments(plane))
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert remedy in result.stderr


@pytest.fixture
def kubectl(plane):
    program = [install("kubernetes-client=1.34") / "kubectl"]
    env = {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "KUBECONFIG": str(plane.kubeconfig),
    }
    return lambda *arguments: run(*arguments, program=program, env=env)


def test_it_is_a_kubectl_plugin(live, kubectl):
    live.add_machine()
    live.create(pod("wide", 9))
    result = kubectl("numafit", "--context", "local", "-n", "default", "explain", "wide", "-o", "yaml")
    assert (result.returncode, yaml.safe_load(result.stdout)["nearestMiss"]) == (1, "m")
    assert "kubectl numafit" in kubectl("numafit", "--help").stdout


COMPLETIONS = {
    "a command": (["exp"], ["explain", ":4"]),
    "a flag": (["nodes", "--wat"], ["--watch", ":4"]),
    "a format": (["plan", "-o", "h"], ["html", ":4"]),
    "a pod": (["-n", "default", "explain", "w"], ["wide", ":4"]),
    "a node": (["nodes", ""], ["m", ":4"]),
    "a file is left to the shell": (["plan", "-f", ""], [":0"]),
}


@pytest.mark.parametrize(("words", "expected"), COMPLETIONS.values(), ids=list(COMPLETIONS))
def test_kubectl_completes_it(live, kubectl, words, expected):
    live.add_machine()
    live.create(pod("wide"), pod("other"))
    assert kubectl("__complete", "numafit", *words).stdout.split() == expected
