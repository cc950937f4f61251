"""The pods and gangs that each kind of workload stands for."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from numafit import InputError
from tests.support.commands import data, invoke
from tests.support.manifests import machine, node, planner_with, pod, schedule
from tests.support.workloads import ask, nodes, obj, pods_of, stored_pod, template, workload

MIB = 1 << 20


def job_spec(cpu=1, **spec):
    return {"template": template(cpu), **spec}


def job_set(*jobs, meta=None):
    listed = [{"name": name, "template": {"spec": spec}, **more} for name, spec, more in jobs]
    return obj("jobset.x-k8s.io/v1alpha2", "JobSet", "x", meta, replicatedJobs=listed)


def kubeflow(kind, key, sets, version="v1", **spec):
    specs = {name: {"replicas": count, "template": template(cpu)} for name, (count, cpu) in sets.items()}
    return obj(f"kubeflow.org/{version}", kind, "x", **{key: specs}, **spec)


def pytorch(**spec):
    return kubeflow("PyTorchJob", "pytorchReplicaSpecs", {"Master": (None, 1), "Worker": (2, 4)}, **spec)


def step(name, trains=False, **more):
    pods = template(1)
    pods["spec"]["containers"][0]["name"] = "node"
    labels = {"trainer.kubeflow.org/trainjob-ancestor-step": "trainer"} if trains else {}
    return {"name": name, "template": {"metadata": {"labels": labels}, "spec": {"template": pods}}, **more}


def runtime(*steps, **spec):
    jobs = {"spec": {"replicatedJobs": list(steps)}}
    return obj(
        "trainer.kubeflow.org/v1alpha1",
        "ClusterTrainingRuntime",
        "torch",
        template=jobs,
        **{"mlPolicy": {"numNodes": 1}} | spec,
    )


def train_job(count=2, cpu=4, **spec):
    trainer = {"numNodes": count, "resourcesPerNode": {"limits": {"cpu": cpu}, "requests": {"cpu": cpu}}}
    return obj("trainer.kubeflow.org/v1alpha1", "TrainJob", "x", runtimeRef={"name": "torch"}, trainer=trainer, **spec)


def ray(cpu=2, **workers):
    group = {"groupName": "gpu", "template": template(cpu), "replicas": 1, **workers}
    return {"headGroupSpec": {"template": template(1)}, "workerGroupSpecs": [group]}


def guest(**domain):
    return {"domain": {"devices": {}, "resources": {"requests": {"memory": "1Gi"}}, **domain}}


def vm(spec=None, **more):
    return obj(
        "kubevirt.io/v1", "VirtualMachine", "x", template={"spec": spec or guest()}, **{"runStrategy": "Always"} | more
    )


def volcano_spec(cpu=1, replicas=2):
    return {"tasks": [{"name": "t", "replicas": replicas, "template": template(cpu)}]}


def flow(first_cpu, second_cpu):
    flows = [{"name": "b", "dependsOn": {"targets": ["a"]}}, {"name": "a"}]
    templates = (
        obj("flow.volcano.sh/v1alpha1", "JobTemplate", name, **volcano_spec(cpu, 1))
        for name, cpu in (("a", first_cpu), ("b", second_cpu))
    )
    return [obj("flow.volcano.sh/v1alpha1", "JobFlow", "x", flows=flows), *templates]


def described(**spec):
    return obj("numafit.io/v1alpha1", "WorkloadKind", "things", group="example.com", kind="Thing", **spec)


def thing(**spec):
    return obj("example.com/v1", "Thing", "x", **spec)


HEAD, WORKER = {"x-head": 1}, "x-gpu-worker"
ROLES = described(podSets=[{"each": "spec.roles", "template": "pod", "replicas": "size"}], idleWhen=["spec.state=Off"])
SMALL = obj(
    "instancetype.kubevirt.io/v1beta1",
    "VirtualMachineClusterInstancetype",
    "small",
    cpu={"guest": 20},
    memory={"guest": "1Gi"},
)

# The CPUs that each pod asks for.
EXPANDED = {
    "a CronJob": (
        [obj("batch/v1", "CronJob", "x", jobTemplate={"spec": job_spec(2, parallelism=2)})],
        {"x-0": 2, "x-1": 2},
    ),
    "a suspended one": ([obj("batch/v1", "CronJob", "x", suspend=True, jobTemplate={"spec": job_spec()})], {}),
    "Volcano's CronJob": (
        [obj("batch.volcano.sh/v1alpha1", "CronJob", "x", jobTemplate={"spec": volcano_spec()})],
        {"x-t-0": 1, "x-t-1": 1},
    ),
    "a JobFlow": (flow(1, 2), {"x-a-t-0": 1, "x-b-t-0": 2}),
    "a JobSet": (
        [job_set(("a", job_spec(1), {}), ("b", job_spec(2, parallelism=2), {"replicas": 2}))],
        {"x-a-0-0": 1, "x-b-0-0": 2, "x-b-0-1": 2, "x-b-1-0": 2, "x-b-1-1": 2},
    ),
    "a PyTorchJob": ([pytorch()], {"x-master-0": 1, "x-worker-0": 4, "x-worker-1": 4}),
    "one that has ended": ([pytorch() | {"status": {"completionTime": "2026-01-01T00:00:00Z"}}], {}),
    "an MPIJob": (
        [kubeflow("MPIJob", "mpiReplicaSpecs", {"Launcher": (1, 1), "Worker": (1, 4)}, "v2beta1")],
        {"x-launcher": 1, "x-worker-0": 4},
    ),
    "a TrainJob": ([train_job(), runtime(step("node", True))], {"x-node-0-0": 4, "x-node-0-1": 4}),
    "one whose launcher is a node": (
        [train_job(), runtime(step("node"), step("launcher", True), mlPolicy={"mpi": {"runLauncherAsNode": True}})],
        {"x-node-0-0": 4, "x-launcher-0-0": 4},
    ),
    "a RayCluster": (
        [obj("ray.io/v1", "RayCluster", "x", **ray(replicas=5, maxReplicas=1, numOfHosts=2))],
        HEAD | {f"{WORKER}-0": 2, f"{WORKER}-1": 2},
    ),
    "its autoscaler": (
        [obj("ray.io/v1", "RayCluster", "x", enableInTreeAutoscaling=True, **ray(replicas=0, minReplicas=1))],
        {"x-head": 1.5, f"{WORKER}-0": 2},
    ),
    "a RayJob": ([obj("ray.io/v1", "RayJob", "x", rayClusterSpec=ray(replicas=0))], HEAD | {"x-0": 0.5}),
    "with a sidecar": (
        [obj("ray.io/v1", "RayJob", "x", submissionMode="SidecarMode", rayClusterSpec=ray(replicas=0))],
        {"x-head": 1.5},
    ),
    "a RayService": ([obj("ray.io/v1", "RayService", "x", rayClusterConfig=ray())], HEAD | {f"{WORKER}-0": 2}),
    "a VirtualMachine": ([vm(guest(cpu={"cores": 4}))], {"virt-launcher-x": 0.405}),
    "a stopped one": ([vm(runStrategy="Halted")], {}),
    "of an instance type": ([vm({"domain": {}}, instancetype={"name": "small"}), SMALL], {"virt-launcher-x": 2.005}),
    "a pool": (
        [
            obj(
                "pool.kubevirt.io/v1beta1",
                "VirtualMachinePool",
                "x",
                replicas=2,
                virtualMachineTemplate={"spec": vm()["spec"]},
            )
        ],
        {"virt-launcher-x-0": 0.105, "virt-launcher-x-1": 0.105},
    ),
    "a user's kind": (
        [thing(roles=[{"name": "A", "size": 2, "pod": template(3)}, {"pod": pod()["spec"]}]), ROLES],
        {"x-a-0": 3, "x-a-1": 3, "x-1-0": 1},
    ),
    "when it is idle": ([thing(state="Off", roles=[{"pod": template()}]), ROLES], {}),
    "one that makes another": (
        [thing(job=job_spec(2)), described(creates={"apiVersion": "batch/v1", "kind": "Job", "spec": "spec.job"})],
        {"x-0": 2},
    ),
    "one that makes no pods": ([thing(example=template()), described()], {}),
}


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(("manifests", "cpus"), EXPANDED.values(), ids=list(EXPANDED))
def test_the_pods_of(manifests, cpus, order):
    planner = planner_with(node(cpu=64), *manifests[::order])
    plan = planner.schedule()
    assert {each.pod.name: dict(each.pod.request.total)["cpu"] / 1000 for each in plan.pods} == cpus
    assert {each.workload for each in plan.pods} <= {f"{manifests[0]['kind']}/x"}
    assert (plan.complete, planner.warnings) == (True, [])


def leader_worker_set(meta=None, **pods):
    groups = {"size": 3, "workerTemplate": template(3, **pods)}
    return obj("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "x", meta, leaderWorkerTemplate=groups)


QUEUED = {"labels": {"volcano.sh/queue-name": "default"}}
# Each has three pods, of which two fit.
GANGS = {
    "a PyTorchJob alone": ([pytorch()], 2),
    "with a policy": ([pytorch(runPolicy={"schedulingPolicy": {"queue": "default"}})], 0),
    "with a minimum": ([pytorch(runPolicy={"schedulingPolicy": {"minAvailable": 2}})], 2),
    "a TrainJob alone": ([train_job(3), runtime(step("node", True))], 2),
    "with its runtime's policy": ([train_job(3), runtime(step("node", True), podGroupPolicy={"volcano": {}})], 0),
    "a RayCluster with a queue": ([obj("ray.io/v1", "RayCluster", "x", QUEUED, **ray(4, replicas=2))], 0),
    "one that scales": (
        [obj("ray.io/v1", "RayCluster", "x", QUEUED, enableInTreeAutoscaling=True, **ray(4, replicas=2))],
        2,
    ),
    "a LeaderWorkerSet alone": ([leader_worker_set()], 2),
    "under Volcano": ([leader_worker_set(schedulerName="volcano")], 0),
}


@pytest.mark.parametrize(("manifests", "placed"), GANGS.values(), ids=list(GANGS))
def test_the_gang_of(manifests, placed):
    at = ask(node(cpu=8), *manifests)["at"]
    assert (len(at), sum(map(bool, at.values()))) == (3, placed)


def test_an_exclusive_topology_gives_each_group_a_domain_of_its_own():
    racks = [node(name, cpu=6, labels={"rack": name[0]}) for name in ("a1", "a2", "b1", "b2")]
    groups = leader_worker_set({"annotations": {"leaderworkerset.sigs.k8s.io/exclusive-topology": "rack"}})
    groups["spec"]["replicas"] = 2
    jobs = job_set(
        ("j", job_spec(1), {"replicas": 3}),
        meta={"annotations": {"alpha.jobset.sigs.k8s.io/exclusive-topology": "rack"}},
    )
    assert {(name[:3], where[0]) for name, where in ask(*racks, groups)["at"].items()} == {("x-0", "a"), ("x-1", "b")}
    assert list(ask(*racks, jobs)["at"].values()) == ["a1", "b1", None]


def test_a_later_stage_gets_the_room_of_an_earlier_one_and_no_other_pod_does():
    found = ask(node(cpu=8), *flow(8, 6)[::-1], pod(cpu=2))
    assert found["at"] == {"x-a-t-0": "node", "pod": None, "x-b-t-0": "node"}
    assert [each["name"] for each in found["pods"] if each.get("completes")] == ["x-a-t-0"]
    assert ask(node(cpu=8), *flow(1, 9))["at"]["x-b-t-0"] is None
    assert ask(node(cpu=8), *flow(9, 1))["at"] == {"x-a-t-0": None}


@pytest.mark.parametrize(("status", "complete"), [("Complete", True), ("Ready", False)])
def test_a_job_set_s_jobs_share_room_only_if_one_waits_for_the_other_s_end(status, complete):
    later = {"dependsOn": [{"name": "a", "status": status}]}
    assert ask(node(cpu=8), job_set(("a", job_spec(8), {}), ("b", job_spec(8), later)))["complete"] == complete


def test_a_train_job_s_patches_reach_its_pods():
    pods = {"spec": {"nodeSelector": {"kubernetes.io/hostname": "b"}}}
    jobs = [{"name": "node", "template": {"spec": {"template": pods}}}]
    patch = {"runtimePatches": [{"trainingRuntimeSpec": {"template": {"spec": {"replicatedJobs": jobs}}}}]}
    for spec in (patch, {"podTemplateOverrides": [{"targetJobs": [{"name": "node"}], **pods}]}):
        assert set(ask(*nodes(8), runtime(step("node", True)), train_job(**spec))["at"].values()) == {"b"}


def test_a_machine_with_dedicated_cpus_is_guaranteed_and_has_its_overhead():
    cpu = {"cores": 2, "threads": 2, "dedicatedCpuPlacement": True, "isolateEmulatorThread": True}
    spec = guest(
        cpu=cpu, memory={"hugepages": {"pageSize": "1Gi"}}, devices={"gpus": [{"deviceName": "nvidia.com/a10"}]}
    )
    (planned,) = planner_with(vm(spec)).schedule().pods
    request, overhead = planned.pod.request, (240 + 4 * 8 + 8 + 32 + 1024 + 100) * MIB + 2_097_152
    compute = request.containers[-1]
    assert (request.qos, compute.cpu, compute.devices) == ("Guaranteed", 5000, (("nvidia.com/a10", 1),))
    assert dict(compute.memory) == {"memory": overhead, "hugepages-1Gi": 1024 * MIB}


def test_where_kubevirt_is_installed_a_machine_needs_its_nodes():
    devices = {f"devices.kubevirt.io/{name}": 110 for name in ("kvm", "tun", "vhost-net")} | {
        "ephemeral-storage": "1Gi"
    }
    labelled = {"labels": {"kubevirt.io/schedulable": "true"}}
    assert ask(vm(), node("a"), node("b", **labelled), node("c", **labelled, **devices))["at"] == {
        "virt-launcher-x": "c"
    }


def test_a_daemon_set_has_a_pod_on_each_node_that_it_selects_and_tolerates():
    fleet = [
        node(name, labels={"logs": "on"}, spec=spec)
        for name, spec in (
            ("a", {}),
            ("b", {"unschedulable": True}),
            ("c", {"taints": [{"key": "gpu", "effect": "NoSchedule"}]}),
            ("d", {}),
        )
    ]
    daemons = workload("DaemonSet", None, pods={"nodeSelector": {"logs": "on"}})
    planner = planner_with(daemons, *fleet, node("e"), *pods_of("DaemonSet", "d", nodeSelector={"logs": "on"}))
    assert [each["node"] for each in schedule(planner).values()] == ["a", "b"]
    assert [each["node"] for each in schedule(planner, node("f", labels={"logs": "on"})).values()] == ["f"]
    planner.delete(daemons)
    assert len(planner.cluster.pods) == 1


BY_KUBERAY = {"app.kubernetes.io/name": "kuberay", "app.kubernetes.io/created-by": "kuberay-operator"}
OWN_PODS = {
    "a CronJob's run": ("a CronJob", [("x-2901-a", "Job/x-2901", 2, {})], ["x-1"]),
    "a JobSet's jobs": (
        "a JobSet",
        [
            (
                f"p{i}",
                "Job/x-b-1",
                2,
                {"jobset.sigs.k8s.io/replicatedjob-name": "b", "jobset.sigs.k8s.io/job-index": "1"},
            )
            for i in (0, 1)
        ],
        ["x-a-0-0", "x-b-0-0", "x-b-0-1"],
    ),
    "a PyTorchJob's master": ("a PyTorchJob", [("x-master-0", "PyTorchJob/x", 1, {})], ["x-worker-0", "x-worker-1"]),
    "an MPIJob's launcher": (
        "an MPIJob",
        [("x-launcher-k", "Job/x-launcher", 1, {"training.kubeflow.org/job-role": "launcher"})],
        ["x-worker-0"],
    ),
    "a RayService's head": (
        "a RayService",
        [("x-k2-head", "RayCluster/x-k2", 1, {"ray.io/group": "headgroup"} | BY_KUBERAY)],
        [f"{WORKER}-0"],
    ),
    "a VirtualMachine's launcher": ("a VirtualMachine", [("virt-launcher-x-k", "VirtualMachineInstance/x", 1, {})], []),
}


@pytest.mark.parametrize(("case", "running", "left"), OWN_PODS.values(), ids=list(OWN_PODS))
def test_pods_that_the_files_have_count_once(case, running, left):
    pods = (stored_pod(name, owner, "node", cpu, labels=labels) for name, owner, cpu, labels in running)
    assert list(ask(node(cpu=64), *EXPANDED[case][0], *pods)["at"]) == left


UNPLANNED = {
    "an unknown kind": (thing(deep=[{"pods": template()}]), "describe it in a WorkloadKind"),
    "an old apiVersion": (
        workload("Deployment", 1) | {"apiVersion": "extensions/v1beta1"},
        "write apiVersion: apps/v1",
    ),
    "no runtime": (train_job(), "its ClusterTrainingRuntime 'torch' is not in the files"),
    "no template": (flow(1, 1)[0], "its JobTemplate 'a' is not in the files"),
    "no instance type": (vm(instancetype={"name": "small"}), "'small' is not in the files"),
    "no replica specs": (obj("kubeflow.org/v1", "PyTorchJob", "x"), "no pod template at 'spec.pytorchReplicaSpecs'"),
}


@pytest.mark.parametrize(("manifest", "cause"), UNPLANNED.values(), ids=list(UNPLANNED))
def test_what_cannot_be_expanded_makes_the_plan_incomplete(manifest, cause):
    result = invoke("plan", manifests=[machine(), manifest])
    assert (result.exit_code, cause in result.stderr, "1 workload is not planned" in result.stdout) == (1, True, True)
    (planner := planner_with(manifest)).delete(manifest)
    assert planner.schedule().complete


BAD = {
    "a misspelt key": (
        [described(podSet=[])],
        "WorkloadKind things: spec: unknown field 'podSet'; did you mean podSets",
    ),
    "a word in a name": ([described(podSets=[{"template": "spec", "name": "{nmae}"}])], "did you mean name"),
    "a kind without end": (
        [described(creates={"apiVersion": "example.com/v1", "kind": "Thing", "spec": "spec"}), thing()],
        "without end",
    ),
    "a count": ([ROLES, thing(roles=[{"size": "many", "pod": template()}])], r"Thing x: spec.roles\[0\].size: 'many'"),
    "too many in all": ([job_set(("a", job_spec(parallelism=1000), {"replicas": 1000}))], "past the limit of 200000"),
    "a flow in a circle": (
        [obj("flow.volcano.sh/v1alpha1", "JobFlow", "x", flows=[{"name": "a", "dependsOn": {"targets": ["a"]}}])],
        "depends on itself",
    ),
}


@pytest.mark.parametrize(("manifests", "message"), BAD.values(), ids=list(BAD))
def test_bad_input_is_named(manifests, message):
    with pytest.raises(InputError, match=message):
        invoke("plan", manifests=manifests)


def test_a_user_s_kind_can_roll():
    kind = described(
        podSets=[{"template": "spec.template"}], rollingUpdate={"maxSurge": "spec.surge", "maxUnavailable": "spec.down"}
    )
    running = stored_pod("x-77-a", "ReplicaSet/x-77", "node", 5)
    for limits, state in (({}, "sticks"), ({"surge": 0, "down": 1}, "finishes")):
        assert ask(node(cpu=8), kind, running, thing(template=template(4), **limits))["rollouts"][0]["state"] == state


def test_how_many_and_explain_know_the_kinds():
    assert data("plan", "--how-many", manifests=[node(cpu=30), pytorch()])["howMany"]["copies"] == 2
    assert data("explain", "pytorchjob/x", manifests=[node(cpu=8), pytorch()])["name"] == "x-worker-1"


def places(value, path=()):
    yield path
    items = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, item in items:
        yield from places(item, (*path, key))


def with_value(value, path, new):
    if not path:
        return new
    copy = value.copy()
    copy[path[0]] = with_value(value[path[0]], path[1:], new)
    return copy


@settings(max_examples=300)
@given(
    st.sampled_from(list(EXPANDED.values())),
    st.sampled_from([None, "", "x", -1, 1.5, True, [], [None], {}, [{}], {"x": 1}]),
    st.data(),
)
def test_a_damaged_manifest_gives_a_plan_or_an_input_error(case, new, draws):
    path = draws.draw(st.sampled_from([each for each in places(case[0]) if each[1:]]))
    try:
        planner = planner_with(node(), *with_value(case[0], path, new))
    except InputError:
        return
    assert "pods" in planner.schedule().to_dict()
