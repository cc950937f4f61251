"""What KubeRay, LeaderWorkerSet and JobSet add to their pods and gangs."""

from hashlib import sha1

import pytest

from numafit import InputError
from numafit.formats.workloads.catalog import WorkloadCatalog
from tests.planner.test_workload_kinds import places, with_value
from tests.support.manifests import container, node, planner_with
from tests.support.workloads import ask, obj, stored_pod, template

LWS, JOBS, ALPHA = "leaderworkerset.sigs.k8s.io/", "jobset.sigs.k8s.io/", "alpha.jobset.sigs.k8s.io/"
REQUIRED, GROUP = "requiredDuringSchedulingIgnoredDuringExecution", "scheduling.k8s.io/group-name"
QUEUED = {"labels": {"volcano.sh/queue-name": "default"}}
BY_RACK = {f"{LWS}exclusive-topology": "rack"}
MIB = 1 << 20


def made(manifest, kind="Pod", part=None):
    found = (each.manifest for each in WorkloadCatalog().expand(manifest, None))
    return {each["metadata"]["name"]: each[part] if part else each for each in found if each["kind"] == kind}


def labels_of(manifest):
    return {name: meta["labels"] for name, meta in made(manifest, part="metadata").items()}


def requests_of(manifest):
    return {each.pod.name: each.pod.request for each in planner_with(node(), manifest).schedule().pods}


def digest(text):
    return sha1(text.encode(), usedforsecurity=False).hexdigest()


def racks(*names, cpu=4):
    return [node(name, cpu=cpu, labels={"rack": name[0]}) for name in names]


def cluster(head=None, workers=None, **spec):
    group = {"groupName": "w", "template": template(2), "replicas": 1, **(workers or {})}
    return {"headGroupSpec": {"template": head or template(1)}, "workerGroupSpecs": [group], **spec}


def ray(meta=None, name="x", **details):
    return obj("ray.io/v1", "RayCluster", name, meta, **cluster(**details))


def ray_job(meta=None, of=None, **spec):
    return obj("ray.io/v1", "RayJob", "x", meta, rayClusterSpec=of or cluster(), **spec)


def ray_service(meta=None, **spec):
    return obj("ray.io/v1", "RayService", "x", meta, rayClusterConfig=cluster(), **spec)


def groups(annotations=None, spec=None, **group):
    group = {"size": 2, "workerTemplate": template(2), **group}
    meta = {"annotations": annotations or {}}
    return obj("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "x", meta, leaderWorkerTemplate=group, **spec or {})


def job(name="j", annotations=None, spec=None, **more):
    body = {"metadata": {"annotations": annotations or {}}, "spec": {"template": template(2), **(spec or {})}}
    return {"name": name, "template": body, **more}


def job_set(*jobs, meta=None, **spec):
    return obj("jobset.x-k8s.io/v1alpha2", "JobSet", "x", meta, replicatedJobs=list(jobs), **spec)


def test_a_ray_pod_s_labels():
    own = {"app.kubernetes.io/name": "mine", "ray.io/group": "other"}
    found = labels_of(ray(workers={"labels": own}))
    shared = {"app": "web", "app.kubernetes.io/created-by": "kuberay-operator", "ray.io/is-ray-node": "yes"}
    assert found["x-head"] == shared | {
        "app.kubernetes.io/name": "kuberay",
        "ray.io/cluster": "x",
        "ray.io/group": "headgroup",
        "ray.io/identifier": "x-head",
        "ray.io/node-type": "head",
    }
    assert found["x-w-worker-0"] == shared | {
        "app.kubernetes.io/name": "mine",
        "ray.io/cluster": "x",
        "ray.io/group": "w",
        "ray.io/identifier": "x-worker",
        "ray.io/node-type": "worker",
        "ray.io/worker-group-replica-index": "0",
    }


def test_a_long_identifier_loses_its_start():
    head, _ = labels_of(ray(name="ab-" + "c" * 57)).values()
    assert head["ray.io/identifier"] == "r" + "c" * 57 + "-head"


def test_the_hosts_of_one_replica_can_select_each_other():
    key = "ray.io/worker-group-replica-name"
    term = {"labelSelector": {"matchLabels": {"ray.io/group": "w"}}, "matchLabelKeys": [key], "topologyKey": "rack"}
    hosts = {"replicas": 2, "numOfHosts": 2, "template": template(4, affinity={"podAffinity": {REQUIRED: [term]}})}
    assert ask(*racks("a1", "a2", "b1", "b2", cpu=5), ray(workers=hosts))["complete"]
    _, *own = labels_of(ray(workers=hosts)).values()
    numbers = [each["ray.io/worker-group-replica-index"] + each["ray.io/replica-host-index"] for each in own]
    assert numbers == ["00", "01", "10", "11"]
    assert own[0][key] == own[1][key] != labels_of(ray(name="y", workers=hosts))["y-w-worker-0"][key]


def test_a_service_s_workers_serve():
    assert [each["ray.io/serve"] for each in labels_of(ray_service()).values()] == ["false", "true"]
    assert made(ray_service(suspend=True)) == {}


@pytest.mark.parametrize(
    ("options", "cpu", "qos"), [({}, 50, "Burstable"), ({"resources": container()["resources"]}, 1000, "Guaranteed")]
)
def test_the_history_collector_is_in_every_pod(options, cpu, qos):
    found = requests_of(ray(historyServerOptions={"collectorOptions": {"image": "c", **options}})).values()
    assert [(dict(each.total)["cpu"], each.qos) for each in found] == [(1000 + cpu, qos), (2000 + cpu, qos)]


def test_tls_puts_an_init_container_first():
    head, worker = requests_of(ray(head=template(None), tlsOptions={"enabled": True})).values()
    assert (dict(head.total), head.qos) == ({"cpu": 50, "memory": 64 * MIB}, "Burstable")
    assert [each.name for each in worker.containers] == ["wait-for-tls-ip-san", "wait-gcs-ready", "app"]
    own = template(initContainers=[container("wait-for-tls-ip-san")])
    assert len(requests_of(ray(head=own, tlsOptions={"enabled": True}))["x-head"].containers) == 2


def test_ray_pods_on_the_host_s_network_each_need_the_metrics_port():
    def placed(ports):
        pods = template(1, hostNetwork=True)
        pods["spec"]["containers"][0]["ports"] = ports
        return ask(node(), ray(head=pods, workers={"template": template(1, hostNetwork=True)}))["complete"]

    assert (placed([]), placed([{"name": "metrics", "containerPort": 9000}])) == (False, True)


@pytest.mark.parametrize(
    ("storage", "wanted"),
    [
        ({}, (["ReadWriteOnce"], None, "1Gi")),
        ({"size": "5Gi", "storageClassName": "s", "accessModes": ["ReadWriteMany"]}, (["ReadWriteMany"], "s", "5Gi")),
        ({"claimName": "mine"}, None),
    ],
)
def test_the_head_s_embedded_store_has_a_claim(storage, wanted):
    manifest = ray(gcsFaultToleranceOptions={"backend": "rocksdb", "storage": storage})
    head, worker = made(manifest, part="spec").values()
    assert head["volumes"][0]["persistentVolumeClaim"] == {"claimName": "x-gcs-pvc" if wanted else "mine"}
    assert "volumes" not in worker
    assert {
        name: (each["accessModes"], each["storageClassName"], each["resources"]["requests"]["storage"])
        for name, each in made(manifest, "PersistentVolumeClaim", "spec").items()
    } == ({"x-gcs-pvc": wanted} if wanted else {})


UNDER_VOLCANO = template(2, schedulerName="volcano")
OWN_SUBMITTER = {"submitterPodTemplate": template(3)}
ONLY_LIMITS = {"spec": {"containers": [{"name": "a", "resources": {"limits": {"cpu": 7}}}]}}
WITH_INIT = template(1, initContainers=[container("i", 5)])
# minMember, and the CPUs of minResources.
GANGS = {
    "a cluster": (ray(QUEUED, workers={"replicas": 2, "numOfHosts": 2}), 5, "9"),
    "replicas beyond the most": (ray(QUEUED, workers={"replicas": 3, "maxReplicas": 1}), 2, "7"),
    "one that scales": (ray(QUEUED, workers={"replicas": 3, "minReplicas": 1}, enableInTreeAutoscaling=True), 2, "3"),
    "a suspended group": (ray(QUEUED, workers={"suspend": True}), 1, "1"),
    "Ray counts limits": (ray(QUEUED, head=ONLY_LIMITS), 2, "9"),
    "but no init container": (ray(QUEUED, head=WITH_INIT), 2, "3"),
    "a network alone": (ray({"labels": {"volcano.sh/network-topology-mode": "soft"}}), 2, "3"),
    "a priority alone": (ray({"labels": {"ray.io/priority-class-name": "high"}}), 2, "3"),
    "Volcano by name": (ray({"labels": {"ray.io/scheduler-name": "volcano"}}), 2, "3"),
    "another scheduler's": (ray({"labels": {"ray.io/gang-scheduling-enabled": "true"}}), 2, None),
    "a service": (ray_service(QUEUED), 2, "3"),
    "a job": (ray_job(QUEUED), 2, "3500m"),
    "its own submitter": (ray_job(QUEUED, **OWN_SUBMITTER), 2, "6"),
    "a sidecar": (ray_job(QUEUED, submissionMode="SidecarMode", **OWN_SUBMITTER), 2, "3500m"),
    "no submitter": (ray_job(QUEUED, submissionMode="HTTPMode"), 2, "3"),
    "a leader and workers": (groups(size=3, workerTemplate=UNDER_VOLCANO), 3, "6"),
    "the leader first": (groups(spec={"startupPolicy": "LeaderReady"}, workerTemplate=UNDER_VOLCANO), 1, "4"),
    "a set counts init containers": (groups(leaderTemplate=WITH_INIT, workerTemplate=UNDER_VOLCANO), 2, "7"),
    "but no limit": (groups(leaderTemplate=ONLY_LIMITS, workerTemplate=UNDER_VOLCANO), 2, "2"),
}


@pytest.mark.parametrize(("manifest", "members", "cpus"), GANGS.values(), ids=list(GANGS))
def test_the_pod_group_of(manifest, members, cpus):
    ((name, group),) = made(manifest, "PodGroup", "spec").items()
    assert (group["minMember"], (group["minResources"] or {}).get("cpu")) == (members, cpus)
    assert {meta["annotations"][GROUP] for meta in made(manifest, part="metadata").values()} == {name}


@pytest.mark.parametrize(("capability", "placed"), [("3", 0), ("3500m", 3)])
def test_a_ray_job_s_queue_must_hold_its_submitter_too(capability, placed):
    queue = obj("scheduling.volcano.sh/v1beta1", "Queue", "q", capability={"cpu": capability})
    at = ask(node(), queue, ray_job({"labels": {"volcano.sh/queue-name": "q"}}))["at"]
    assert sum(map(bool, at.values())) == placed


def test_a_submitter_does_not_make_up_for_a_worker():
    assert set(ask(node(cpu=2), ray_job(QUEUED))["at"].values()) == {None}


def test_a_ray_job_s_labels():
    found = labels_of(ray_job(QUEUED))
    assert {each["volcano.sh/queue-name"] for each in found.values()} == {"default"}
    keys = "ray.io/originated-from-crd", "ray.io/originated-from-cr-name", "app.kubernetes.io/created-by"
    assert [found["x-0"][key] for key in keys] == ["RayJob", "x", "kuberay-operator"]


def test_a_job_s_stored_cluster_joins_the_job_s_gang():
    origin = {"ray.io/originated-from-crd": "RayJob", "ray.io/originated-from-cr-name": "train"}
    stored = ray({"labels": QUEUED["labels"] | origin})
    assert (made(stored, "PodGroup"), made(stored)["x-head"]["metadata"]["annotations"][GROUP]) == ({}, "ray-train-pg")


def test_no_submitter_starts_while_the_cluster_is_suspended():
    assert made(ray_job(of=cluster(suspend=True))) == {}


def test_a_ray_cron_job_s_labels_do_not_reach_its_jobs():
    cron = obj("ray.io/v1", "RayCronJob", "x", QUEUED, jobTemplate=ray_job()["spec"])
    assert (len(made(cron)), made(cron, "PodGroup")) == (3, {})


def test_a_group_s_labels():
    manifest = groups(spec={"replicas": 3}, subGroupPolicy={"subGroupSize": 1})
    manifest["metadata"]["namespace"] = "team"
    found = labels_of(manifest)
    keys = f"{LWS}group-key", f"{LWS}subgroup-key", "apps.kubernetes.io/pod-index", "statefulset.kubernetes.io/pod-name"
    assert [found["x-2"][key] for key in keys] == [digest("team/x-2"), digest("x-2/0"), "2", "x-2"]
    assert [found["x-2-1"][key] for key in keys] == [digest("team/x-2"), digest("x-2/1"), "1", "x-2-1"]


def exclusive(label, value, **scope):
    """The affinity that a webhook has given to a running leader."""
    same = [{"key": label, "operator": "In", "values": [value]}]
    other = [{"key": label, "operator": "Exists"}, {"key": label, "operator": "NotIn", "values": [value]}]
    return {
        kind: {REQUIRED: [{"labelSelector": {"matchExpressions": each}, "topologyKey": "rack", **scope}]}
        for kind, each in (("podAffinity", same), ("podAntiAffinity", other))
    }


def test_a_missing_worker_joins_its_running_leader():
    key = digest("default/x-0")
    labels = {f"{LWS}name": "x", f"{LWS}group-index": "0", f"{LWS}worker-index": "0", f"{LWS}group-key": key}
    leader = stored_pod("x-0", "StatefulSet/x", "b1", 2, labels=labels, affinity=exclusive(f"{LWS}group-key", key))
    assert ask(*racks("a1", "b1", "b2", cpu=2), leader, groups(BY_RACK))["at"] == {"x-0-1": "b2"}


def test_a_job_s_missing_pod_joins_its_running_leader():
    key = digest("default/x-j-0")
    marks = {"jobset-name": "x", "replicatedjob-name": "j", "job-index": "0", "job-key": key}
    affinity = exclusive(f"{JOBS}job-key", key, namespaceSelector={})
    leader = stored_pod("p", "Job/x-j-0", "b1", 2, labels={JOBS + k: v for k, v in marks.items()}, affinity=affinity)
    manifest = job_set(job(spec={"parallelism": 2}), meta={"annotations": {f"{ALPHA}exclusive-topology": "rack"}})
    assert list(ask(*racks("a1", "b1", "b2", cpu=2), leader, manifest)["at"].values()) == ["b2"]


def test_exclusive_workers_wait_for_their_leader():
    assert set(ask(*racks("a1"), groups(BY_RACK, leaderTemplate=template(9)))["at"].values()) == {None}


def test_they_follow_a_leader_of_lower_priority():
    assert ask(*racks("a1"), groups(BY_RACK, leaderTemplate=template(1, priority=-5)))["complete"]


@pytest.mark.parametrize(("names", "placed"), [(("a1", "b1"), 2), (("a1", "a2", "b1"), 4)])
def test_exclusive_subgroups_stay_in_their_group_s_domain(names, placed):
    wishes = BY_RACK | {f"{LWS}subgroup-exclusive-topology": "kubernetes.io/hostname"}
    at = ask(*racks(*names), groups(wishes, size=4, subGroupPolicy={"subGroupSize": 2}))["at"]
    used = list(filter(None, at.values()))
    assert (len(used), len({name[0] for name in used})) == (placed, 1)


@pytest.mark.parametrize(("kinds", "terms"), [(("podAffinity", "podAntiAffinity"), 1), (("podAffinity",), 2)])
def test_a_leader_s_own_terms_for_the_domain_replace_the_webhook_s(kinds, terms):
    own = template(affinity={kind: exclusive("team", "a")[kind] for kind in kinds})
    leader = made(groups(BY_RACK, leaderTemplate=own))["x-0"]
    assert len(leader["spec"]["affinity"]["podAffinity"][REQUIRED]) == terms


def test_a_gang_cannot_count_workers_that_wait_for_the_leader_s_node():
    stuck = ask(*racks("a1"), groups(BY_RACK, workerTemplate=UNDER_VOLCANO))["pods"]
    assert ["set startupPolicy to LeaderReady" in each["message"] for each in stuck] == [True, True]
    mended = groups(BY_RACK, {"startupPolicy": "LeaderReady"}, workerTemplate=UNDER_VOLCANO)
    assert ask(*racks("a1"), mended)["complete"]


def claiming():
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    claim = {"metadata": {"name": "data"}, "spec": spec | {"selector": {"matchLabels": {"a": "b"}}}}
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "old"}}, {"name": "tmp", "emptyDir": {}}]
    return groups(size=1, workerTemplate=template(volumes=volumes), volumeClaimTemplates=[claim])


def test_a_set_s_claim_replaces_its_volume_and_has_no_selector():
    assert made(claiming())["x-0"]["spec"]["volumes"] == [
        {"name": "tmp", "emptyDir": {}},
        {"name": "data", "persistentVolumeClaim": {"claimName": "data-x-0"}},
    ]
    assert set(made(claiming(), "PersistentVolumeClaim")["data-x-0"]["spec"]) == {"accessModes", "resources"}


def numbered():
    jobs = job("a", replicas=2, groupName="g"), job("b"), job("c", replicas=3, groupName="g")
    spec = {"coordinator": {"replicatedJob": "a", "jobIndex": 1}, "network": {"subdomain": "net"}}
    return job_set(*jobs, meta={"namespace": "team", "uid": "u"}, **spec) | {"status": {"restarts": 7}}


def test_a_job_set_s_labels():
    found = labels_of(numbered())
    assert {key.removeprefix(JOBS): value for key, value in found["x-c-1-0"].items() if key.startswith(JOBS)} == {
        "coordinator": "x-a-1-0.net",
        "global-replicas": "6",
        "group-name": "g",
        "group-replicas": "5",
        "job-global-index": "4",
        "job-group-index": "3",
        "job-index": "1",
        "job-key": digest("team/x-c-1"),
        "jobset-name": "x",
        "jobset-uid": "u",
        "replicatedjob-name": "c",
        "replicatedjob-replicas": "3",
        "restart-attempt": "7",
    }
    assert found["x-b-0-0"][f"{JOBS}group-name"] == "default"


def test_a_job_s_own_suspend_is_overruled():
    assert list(made(job_set(job(spec={"suspend": True})))) == ["x-j-0-0"]


@pytest.mark.parametrize(("effect", "where"), [("NoSchedule", "b"), ("NoExecute", None)])
def test_the_node_selector_strategy_reaches_a_job_with_its_own_topology(effect, where):
    wishes = {f"{ALPHA}exclusive-topology": "rack"}
    manifest = job_set(job(annotations=wishes), meta={"annotations": wishes | {f"{ALPHA}node-selector": "true"}})
    taints = {"taints": [{"key": f"{ALPHA}no-schedule", "effect": effect}]}
    kept = node("b", labels={f"{ALPHA}namespaced-job": "default_x-j-0"}, spec=taints)
    assert ask(*racks("a"), kept, manifest)["at"] == {"x-j-0-0": where}


def test_exclusive_topology_counts_on_a_pod_template_too():
    pods = template(annotations={f"{ALPHA}exclusive-topology": "rack"})
    assert list(ask(*racks("a1", "a2"), job_set(job(spec={"template": pods}, replicas=2)))["at"].values())[1] is None


def test_an_exclusive_job_needs_an_index():
    manifest = job_set(job(annotations={f"{ALPHA}exclusive-topology": "rack"}, spec={"completionMode": "NonIndexed"}))
    assert "set completionMode: Indexed" in ask(*racks("a1"), manifest)["pods"][0]["message"]


def every_option():
    head = template(hostNetwork=True)
    head["spec"]["containers"][0]["ports"] = [{"name": "p", "containerPort": 1}]
    store = {"backend": "rocksdb", "storage": {"size": "1Gi"}}
    history = {"collectorOptions": {"image": "c"}}
    return cluster(head, tlsOptions={"enabled": True}, historyServerOptions=history, gcsFaultToleranceOptions=store)


WHOLE = {
    "RayJob": ray_job(QUEUED, every_option(), **OWN_SUBMITTER),
    "gang": groups(BY_RACK, workerTemplate=template(schedulerName="volcano", affinity=exclusive("a", "b"))),
    "claims": claiming(),
    "JobSet": numbered(),
}


@pytest.mark.parametrize("manifest", WHOLE.values(), ids=list(WHOLE))
def test_a_damaged_field_is_accepted_or_named(manifest):
    for path in filter(None, places(manifest)):
        for value in (None, "x", [None], {"x": 1}):
            try:
                planner_with(with_value(manifest, path, value))
            except InputError:
                continue
