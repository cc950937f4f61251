"""A workload beside its running pods, which are as its real controller makes them."""

from copy import deepcopy

import pytest

from numafit.formats.workloads.catalog import WorkloadCatalog
from tests.planner.test_ray_and_sets import (
    ALPHA,
    BY_RACK,
    JOBS,
    LWS,
    REQUIRED,
    cluster,
    digest,
    exclusive,
    groups,
    job,
    job_set,
    racks,
    ray,
    ray_job,
)
from tests.planner.test_training_jobs import Only, kubeflow, mpi, volcano
from tests.planner.test_workload_kinds import runtime, step, train_job
from tests.support.manifests import container
from tests.support.workloads import ask, nodes, obj, stored_pod, template, workload

INDEX = "batch.kubernetes.io/job-completion-index"
HOST = "kubernetes.io/hostname"
RACKS = racks("a1", "a2", "b1", "b2", cpu=16)
BY_BOTH = BY_RACK | {f"{LWS}subgroup-exclusive-topology": HOST}
SSD = {"nodeSelector": {"disk": "ssd", "zone": "z"}}


def changes(*manifests):
    found = ask(*RACKS, *manifests)
    return [name for each in found.get("rollouts", ()) for name in each["changes"]] or list(found["at"])


def joined(*affinities):
    kinds = {kind for each in affinities for kind in each}
    return {k: {REQUIRED: [term for each in affinities if k in each for term in each[k][REQUIRED]]} for k in kinds}


def running_group(subgroups=False, workers=(0, 1), cpu=2, affinity=None, **details):
    key, pods = digest("default/x-0"), []
    for worker in workers:
        marks = {"name": "x", "group-index": "0", "worker-index": str(worker), "group-key": key}
        labels = {LWS + k: v for k, v in marks.items()} | {f"{LWS}template-revision-hash": "5d9c"}
        terms, own = [affinity or {}], dict(details)
        if worker:
            own["nodeSelector"] = own.get("nodeSelector", {}) | {"rack": "b"}
        else:
            terms.append(exclusive(f"{LWS}group-key", key))
        if subgroups:
            labels[f"{LWS}subgroup-key"] = digest(f"x-0/{worker}")
            terms.append(exclusive(f"{LWS}subgroup-key", digest(f"x-0/{worker}"), topologyKey=HOST))
        name, owner = (f"x-0-{worker}", "StatefulSet/x-0") if worker else ("x-0", "StatefulSet/x")
        pods.append(stored_pod(name, owner, f"b{worker % 2 + 1}", cpu, labels=labels, affinity=joined(*terms), **own))
    return pods


def running_job(**details):
    key, pods = digest("default/x-j-0"), []
    for index in (0, 1):
        marks = {"jobset-name": "x", "replicatedjob-name": "j", "job-index": "0", "job-key": key, "priority": "0"}
        labels, own = {JOBS + k: v for k, v in marks.items()} | {INDEX: str(index)}, dict(details)
        if index:
            own["nodeSelector"] = own.get("nodeSelector", {}) | {"rack": "b"}
        else:
            own["affinity"] = exclusive(f"{JOBS}job-key", key, namespaceSelector={})
            (term,) = own["affinity"]["podAntiAffinity"][REQUIRED]
            term["labelSelector"]["matchExpressions"] += [{"key": f"{JOBS}priority", "operator": "In", "values": ["0"]}]
        pods.append(stored_pod(f"x-j-0-{index}-k7x2p", "Job/x-j-0", "b1", 2, labels=labels, **own))
    return pods


def jobs(domain="rack", **details):
    wishes = {f"{ALPHA}exclusive-topology": domain} if domain else {}
    return job_set(job(spec={"parallelism": 2, "template": template(2, **details)}), meta={"annotations": wishes})


def group(wishes=BY_RACK, **details):
    more = {"subGroupPolicy": {"subGroupSize": 1}} if len(wishes) > 1 else {}
    return groups(wishes, workerTemplate=template(2, **details), **more)


OWN_TERMS = {"affinity": exclusive("team", "a", topologyKey="zone")}
WITHIN = {"annotations": {"numafit.io/within": "zone"}}
PLACEMENT = ["node selector", "pod affinity"]
EXCLUSIVE = {
    "a group": (running_group(), group(), []),
    "with its own selector": (running_group(**SSD), group(**SSD), []),
    "with its own terms": (running_group(**OWN_TERMS), group(**OWN_TERMS), []),
    "with subgroups": (running_group(subgroups=True), group(BY_BOTH), []),
    "and its own limit": (running_group(subgroups=True, **WITHIN), group(BY_BOTH, **WITHIN), []),
    "a job": (running_job(), jobs(), []),
    "a job with its own selector": (running_job(**SSD), jobs(**SSD), []),
    "the workers get a selector": (
        running_group(),
        groups(BY_RACK, leaderTemplate=template(2), workerTemplate=template(2, **SSD)),
        ["node selector"],
    ),
    "a group's domain changes": (running_group(), group({f"{LWS}exclusive-topology": HOST}), PLACEMENT),
    "that above subgroups changes": (
        running_group(subgroups=True),
        group(BY_BOTH | {f"{LWS}exclusive-topology": "zone"}),
        ["alignment", *PLACEMENT],
    ),
    "a group is no longer exclusive": (running_group(), group({}), PLACEMENT),
    "a job's domain changes": (running_job(), jobs(HOST), PLACEMENT),
    "a job is no longer exclusive": (running_job(), jobs(""), PLACEMENT),
}


@pytest.mark.parametrize(("running", "manifest", "changed"), EXCLUSIVE.values(), ids=list(EXCLUSIVE))
def test_exclusive_topology(running, manifest, changed):
    assert sorted(changes(*running, manifest)) == changed


def test_a_leader_s_selector_is_its_own():
    pinned = {"nodeSelector": {"rack": "b"}}
    leader = stored_pod("x-j-0-0-k7x2p", "Job/x-j-0", "b1", 2, labels={f"{JOBS}jobset-name": "x", INDEX: "0"}, **pinned)
    assert changes(leader, jobs(**pinned)) == ["pod affinity"]


def started(manifest, referred=None):
    """Its pods under an operator of another version, with the names, owners and labels that a cluster gives."""
    pods = []
    for made in WorkloadCatalog().expand(manifest, Only(referred)):
        if made.manifest["kind"] != "Pod":
            continue
        pod = deepcopy(made.manifest)
        meta, spec, labels = pod["metadata"], pod["spec"], pod["metadata"]["labels"]
        owner = made.through[-1].manifest if made.through else manifest
        kind, name = owner["kind"], owner["metadata"]["name"]
        name += "-b4n8q" * bool(made.through and made.through[-1].suffixed)
        if "job-name" in labels:
            kind, name = "Job", name if kind == "Job" else labels["job-name"]
            labels |= {"controller-uid": "u", "batch.kubernetes.io/controller-uid": "u", "job-name": name}
        if "ray.io/cluster" in labels:
            labels |= {"ray.io/cluster": name, "ray.io/identifier": f"{name}-{labels['ray.io/node-type']}"}
        if kind in ("Job", "RayCluster") and "volcano.sh/job-name" not in labels:
            meta["name"] += "-k7x2p"
        for each in spec.get("initContainers", ()):
            if each["name"] != "own":
                each |= container(each["name"], 3) | {"image": "mirror.example/helper:2"}
        for claim in (each["persistentVolumeClaim"] for each in spec.get("volumes", ())):
            random = {"x-gcs-pvc": f"{name}-gcs-pvc", "x-pvc-0": "x-pvc-a1b2c3d4e5f6"}
            claim["claimName"] = random.get(claim["claimName"], claim["claimName"])
        meta |= {"uid": f"uid-{meta['name']}", "ownerReferences": [{"kind": kind, "name": name, "controller": True}]}
        pods.append(pod | {"spec": spec | {"nodeName": "a1"}, "status": {"phase": "Running"}})
    return pods


def with_init(cpu=1, image="app"):
    return template(initContainers=[container("own", cpu) | {"image": image}])


def service(pods=None, backend="rocksdb", **storage):
    store = {"backend": backend, "storage": storage}
    spec = cluster(workers={"template": pods or with_init()}, tlsOptions={"enabled": True})
    return obj("ray.io/v1", "RayService", "x", rayClusterConfig=spec | {"gcsFaultToleranceOptions": store})


CLAIM = {"mountPath": "/data", "volumeClaim": {"resources": {"requests": {"storage": "1Gi"}}}}
FLUX = runtime(step("node", trains=True), mlPolicy={"numNodes": 1, "flux": {}})
KINDS = {
    "PyTorchJob": [kubeflow("PyTorchJob", {"Master": 1, "Worker": 2})],
    "TFJob": [kubeflow("TFJob", {"Chief": 1, "PS": 1, "Worker": 2})],
    "XGBoostJob": [kubeflow("XGBoostJob", {"Master": 1, "Worker": 2})],
    "PaddleJob": [kubeflow("PaddleJob", {"Master": 1, "Worker": 2})],
    "JAXJob": [kubeflow("JAXJob", {"Worker": 2})],
    "MPIJob v1": [mpi("v1")],
    "MPIJob v2": [mpi()],
    "TrainJob": [train_job(cpu=1), FLUX],
    "Volcano's Job": [volcano({"pytorch": ["--wait-master-enabled"]}, volumes=[CLAIM])],
    "RayCluster": [ray(enableInTreeAutoscaling=True, historyServerOptions={"collectorOptions": {"image": "c"}})],
    "RayJob": [ray_job()],
    "RayService": [service()],
    "JobSet": [job_set(job(replicas=2))],
    "CronJob": [obj("batch/v1", "CronJob", "x", jobTemplate={"spec": {"template": template()}})],
}


@pytest.mark.parametrize("manifests", KINDS.values(), ids=list(KINDS))
def test_nothing_changes_in_a_running(manifests):
    assert changes(*started(*manifests), *manifests) == []


@pytest.mark.parametrize(
    ("manifest", "name"),
    [
        (service(with_init(cpu=2)), "resources"),
        (service(with_init(image="other")), "image"),
        (service(claimName="mine"), "volumes"),
        (service(backend="redis"), "volumes"),
    ],
)
def test_a_change_beside_an_operator_s_additions_counts(manifest, name):
    assert changes(*started(service()), manifest) == [name]


def test_a_container_with_a_helper_s_name_counts_in_another_kind():
    old, new = ({"initContainers": [container("wait-gcs-ready", cpu)]} for cpu in (1, 2))
    running = stored_pod("web-0", "StatefulSet/web", "a1", **old)
    assert changes(running, workload("StatefulSet", 1, pods=new)) == ["resources"]


def test_a_resource_that_only_the_total_shows_counts():
    larger = workload("StatefulSet", 1)
    larger["spec"]["template"]["spec"]["containers"] = [container(more={"ephemeral-storage": "1Gi"})]
    assert changes(stored_pod("web-0", "StatefulSet/web", "a1"), larger) == ["resources"]


def test_a_job_may_spread_by_its_uid():
    def spread(**merged):
        rule = {"maxSkew": 1, "topologyKey": HOST, "whenUnsatisfiable": "DoNotSchedule"}
        rule |= {"labelSelector": {"matchLabels": {"app": "web", **merged}}, "matchLabelKeys": ["controller-uid"]}
        return {"topologySpreadConstraints": [rule]}

    uid = {"controller-uid": "u"}
    running = stored_pod("x-k7x2p", "Job/x", "a1", labels=uid, **spread(**uid))
    assert changes(running, obj("batch/v1", "Job", "x", template=template(**spread()))) == []


def test_a_stateful_set_s_claim_replaces_the_volume_of_its_name():
    def mounting(claim):
        return {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]}

    claims = [{"metadata": {"name": "data"}, "spec": CLAIM["volumeClaim"]}]
    manifest = workload("StatefulSet", 1, pods=mounting("data"), volumeClaimTemplates=claims)
    assert changes(stored_pod("web-0", "StatefulSet/web", "a1", **mounting("data-web-0")), manifest) == []


@pytest.mark.parametrize("cpu", [1, 2], ids=["unchanged", "changed"])
@pytest.mark.parametrize("missing", [0, 1, 2])
@pytest.mark.parametrize("kind", ["TFJob", "Job"])
def test_the_plan_names_the_pod_that_is_missing(kind, missing, cpu):
    def sized(cpu):
        if kind == "Job":
            return obj("batch/v1", "Job", "x-ps", template=template(cpu), parallelism=3, completionMode="Indexed")
        return kubeflow(kind, {"PS": 3}, template(cpu))

    running = started(sized(1))
    del running[missing]
    assert list(ask(*nodes(8, ["a1"]), *running, sized(cpu))["at"]) == [f"x-ps-{missing}"]


def test_and_the_worker_that_is_missing_below_a_partition():
    held = {"rolloutStrategy": {"rollingUpdateConfiguration": {"partition": 1}}}
    assert list(ask(*RACKS, *running_group(workers=(0, 2), cpu=1), groups(BY_RACK, held, size=3))["at"]) == ["x-0-1"]
