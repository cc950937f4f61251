"""What Kubeflow's operators and Volcano's controller add to the pods and gangs of their jobs."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from numafit import InputError
from numafit.formats.workloads.catalog import WorkloadCatalog
from tests.planner.test_workload_kinds import places, runtime, step, train_job, with_value
from tests.support.manifests import container, node, planner_with
from tests.support.workloads import ask, nodes, obj, stored_pod, template

MIB = 1 << 20
PREFIX = "training.kubeflow.org/"
STEP = "trainer.kubeflow.org/trainjob-ancestor-step"
QUEUED = {"annotations": {"scheduling.volcano.sh/queue-name": "night"}}
GANG = {"schedulingPolicy": {"scheduleTimeoutSeconds": 60}}
KEYS = {"PyTorchJob": "pytorch", "TFJob": "tf", "XGBoostJob": "xgb", "PaddleJob": "paddle", "JAXJob": "jax"}


def kubeflow(kind, sets, pods=None, version="v1", meta=None, **spec):
    specs = {name: {"replicas": count, "template": pods or template()} for name, count in sets.items()}
    return obj(f"kubeflow.org/{version}", kind, "x", meta, **{f"{KEYS.get(kind, 'mpi')}ReplicaSpecs": specs}, **spec)


def mpi(version="v2beta1", sets=None, **details):
    return kubeflow("MPIJob", sets or {"Launcher": 1, "Worker": 2}, version=version, **details)


def volcano(plugins, names=("master", "worker"), pods=None, meta=None, **spec):
    tasks = [{"name": name, "replicas": 1, "template": pods or template()} for name in names]
    return obj("batch.volcano.sh/v1alpha1", "Job", "x", meta, tasks=tasks, plugins=plugins, **spec)


def on_host(*names, ports=()):
    """The last container has the ports."""
    *others, last = map(container, names or ["app"])
    return {"spec": {"hostNetwork": True, "containers": [*others, last | {"ports": list(ports)}]}}


def step_of(pods, name="node", role="trainer", **more):
    return {"name": name, "template": {"metadata": {"labels": {STEP: role}}, "spec": {"template": pods}}, **more}


def pods_of(*manifests):
    return {each.pod.name.removeprefix("x-"): each.pod for each in planner_with(*manifests).schedule().pods}


def labels_of(manifest, key):
    return {name: pod.labels[PREFIX + key] for name, pod in pods_of(manifest).items() if PREFIX + key in pod.labels}


def ports_of(*manifests):
    return {name: sorted(each.port for each in pod.constraints.ports) for name, pod in pods_of(*manifests).items()}


class Only:
    def __init__(self, found):
        self.find = lambda *_: found


def group_of(manifest, referred=None):
    made = (each.manifest for each in WorkloadCatalog().expand(manifest, Only(referred)))
    return next(each["spec"] for each in made if each["kind"] == "PodGroup")


def test_a_pytorch_worker_waits_for_its_master_in_a_container_that_makes_it_burstable():
    pods = pods_of(kubeflow("PyTorchJob", {"Master": 1, "Worker": 1}))
    assert {name: pod.request.qos for name, pod in pods.items()} == {"master-0": "Guaranteed", "worker-0": "Burstable"}
    bare = {"spec": {"containers": [container(cpu=None)]}}
    total = dict(pods_of(kubeflow("PyTorchJob", {"Master": 1, "Worker": 1}, bare))["worker-0"].request.total)
    assert (total["cpu"], total["memory"]) == (50, 10 * MIB)
    for job in (kubeflow("PyTorchJob", {"Worker": 1}), kubeflow("XGBoostJob", {"Master": 1, "Worker": 1})):
        assert pods_of(job)["worker-0"].request.qos == "Guaranteed"


def test_a_running_worker_with_that_container_counts_once():
    resources = {"requests": {"cpu": "50m", "memory": "10Mi"}, "limits": {"cpu": "100m", "memory": "20Mi"}}
    running = stored_pod("x-worker-1", "PyTorchJob/x", "node")
    running["spec"]["initContainers"] = [{"name": "init-pytorch", "image": "alpine:3.10", "resources": resources}]
    found = ask(node(), running, kubeflow("PyTorchJob", {"Master": 1, "Worker": 2}))
    assert list(found["at"]) == ["x-master-0", "x-worker-0"]


def test_only_the_training_operator_s_launcher_needs_room_for_kubectl():
    total = dict(pods_of(mpi("v1", pods=template("10m")))["launcher"].request.total)
    assert (total["cpu"], total["memory"], total["ephemeral-storage"]) == (100, 512 * MIB, 5120 * MIB)
    assert ask(node(), mpi("v1"))["at"] == {"x-launcher": None, "x-worker-0": "node", "x-worker-1": "node"}
    assert ask(node(), mpi())["complete"]


@pytest.mark.parametrize(
    ("kind", "sets", "master"),
    [
        ("PyTorchJob", {"Master": 1, "Worker": 2}, "master-0"),
        ("PyTorchJob", {"Worker": 2}, "worker-0"),
        ("TFJob", {"Chief": 1, "Worker": 2}, "chief-0"),
        ("TFJob", {"PS": 1, "Worker": 2}, "worker-0"),
        ("XGBoostJob", {"Master": 1, "Worker": 2}, "master-0"),
        ("PaddleJob", {"Worker": 2}, None),
        ("JAXJob", {"Worker": 2}, "worker-0"),
        ("MPIJob", {"Launcher": 1, "Worker": 2}, "launcher"),
    ],
)
def test_the_training_operator_marks_a_master(kind, sets, master):
    job = kubeflow(kind, sets)
    assert labels_of(job, "job-role") == ({master: "master"} if master else {})
    assert set(labels_of(job, "operator-name").values()) == {f"{kind.lower()}-controller"}
    assert set(labels_of(job, "replica-type").values()) == set(map(str.lower, sets))
    assert bool(labels_of(job, "replica-index")) == (kind != "MPIJob")


def test_the_mpi_operator_has_labels_of_its_own():
    assert labels_of(mpi(), "job-role") == {"launcher": "launcher", "worker-0": "worker", "worker-1": "worker"}
    assert labels_of(mpi(), "replica-type") == {}
    assert set(labels_of(mpi(), "operator-name").values()) == {"mpi-operator"}
    assert labels_of(mpi(), "replica-index") == {"worker-0": "0", "worker-1": "1"}
    ranks = labels_of(mpi(runLauncherAsWorker=True), "replica-index")
    assert ranks == {"launcher": "0", "worker-0": "1", "worker-1": "2"}
    assert pods_of(mpi())["launcher"].labels["batch.kubernetes.io/job-name"] == "x-launcher"


def test_only_the_mpi_operator_s_gang_takes_a_queue_and_a_priority_from_outside_the_policy():
    details = {"meta": QUEUED, "pods": template(priorityClassName="high"), "runPolicy": GANG}
    for version, queue, priority in (("v2beta1", "night", "high"), ("v1", "", None)):
        group = group_of(mpi(version, **details))
        assert (group["queue"], group["priorityClassName"]) == (queue, priority)
        group = group_of(
            mpi(version, **details | {"runPolicy": {"schedulingPolicy": {"queue": "q", "priorityClass": "p"}}})
        )
        assert (group["queue"], group["priorityClassName"]) == ("q", "p")


def test_a_missing_pod_joins_the_gang_of_those_that_run():
    running = stored_pod("x-worker-0", "JAXJob/x", "node", annotations={"scheduling.k8s.io/group-name": "x"})
    assert ask(node(), running, kubeflow("JAXJob", {"Worker": 2}, runPolicy=GANG))["at"] == {"x-worker-1": "node"}


@pytest.mark.parametrize(
    ("job", "cause"),
    [
        (mpi(sets={"Launcher": 1, "worker": 2}), "no pods for the replica type 'worker'"),
        (mpi(sets={"Worker": 2}), "exactly one launcher"),
        (mpi("v1", {"Launcher": 2}), "exactly one launcher"),
        (mpi(sets={"Launcher": 1, "Worker": None}), "a Worker without replicas"),
        (with_value(mpi(), ("spec", "mpiReplicaSpecs", "Worker", "template"), None), "no pod template"),
    ],
)
def test_an_mpi_job_that_its_operator_would_not_run_is_unplanned(job, cause):
    assert cause in str(ask(node(), job)["unplanned"])


WAITING = {"launcherCreationPolicy": "WaitForWorkersReady"}
STEPS = step("first"), step("node", True, dependsOn=[{"name": "first", "status": "Ready"}])
GROUPED = {"podGroupPolicy": {"coscheduling": {}}}
IN_ORDER = runtime(step("first"), step("node", True), **GROUPED)
IN_ORDER["spec"]["template"]["spec"]["startupPolicy"] = {"startupPolicyOrder": "InOrder"}
STARTS = {
    "a launcher that waits": ([mpi(**WAITING)], ""),
    "a launcher in a gang": ([mpi(runPolicy=GANG)], ""),
    "one that does both": ([mpi(runPolicy=GANG, **WAITING)], "minAvailable to 2"),
    "with a gang of the workers": ([mpi(runPolicy={"schedulingPolicy": {"minAvailable": 2}}, **WAITING)], ""),
    "with no worker to wait for": ([mpi(sets={"Launcher": 1}, runPolicy=GANG, **WAITING)], ""),
    "a job that waits": ([train_job(), runtime(*STEPS)], ""),
    "one in a gang": ([train_job(), runtime(*STEPS, **GROUPED)], "counts job node, whose pods dependsOn holds back"),
    "jobs in order": ([train_job(), IN_ORDER], "remove startupPolicy or podGroupPolicy"),
    "enough pods before it": ([train_job(), runtime(step("first", replicas=3), STEPS[1], **GROUPED)], ""),
}


@pytest.mark.parametrize(("manifests", "cause"), STARTS.values(), ids=list(STARTS))
def test_a_gang_never_starts_if_it_counts_pods_that_wait_for_it(manifests, cause):
    found = ask(node(), *manifests)
    assert set(found["at"].values()) == {None if cause else "node"}
    assert cause in str(found["pods"])


@pytest.mark.parametrize(("kind", "port"), list(zip(KEYS, (23456, 2222, 9999, 36543, 6666), strict=True)))
def test_on_the_host_s_network_the_framework_s_port_keeps_pods_apart(kind, port):
    job = kubeflow(kind, {"Worker": 3}, on_host("app", "other"))
    assert ports_of(job)["worker-0"] == [port]
    assert list(ask(*nodes(16, "ab"), job)["at"].values()) == ["a", "b", None]


def test_a_port_with_the_framework_s_name_replaces_the_default():
    pods = on_host("other", "jax", ports=[{"name": "jaxjob-port", "containerPort": 7}])
    assert ports_of(kubeflow("JAXJob", {"Worker": 1}, pods)) == {"worker-0": [7]}


@pytest.mark.parametrize(
    ("policy", "written", "ports"),
    [
        ("torch", [], [29500]),
        ("jax", [{"name": "web", "containerPort": 80}], [80, 29500]),
        ("xgboost", [{"containerPort": 80}], [29500]),
        ("mpi", [], []),
    ],
)
def test_the_port_of_a_train_job(policy, written, ports):
    found = runtime(step_of(on_host("node", ports=written)), mlPolicy={policy: {}})
    assert ports_of(train_job(1), found) == {"node-0-0": ports}


def test_flux_s_installer_makes_a_pod_burstable():
    job, found = train_job(1), runtime(step("other"), step("node", True), mlPolicy={"flux": {}})
    qos = {name: pod.request.qos for name, pod in pods_of(job, found).items()}
    assert qos == {"other-0-0": "Guaranteed", "node-0-0": "Burstable"}
    job["spec"]["trainer"]["env"] = [{"name": "FLUX_VIEW_IMAGE", "value": "view:1"}]
    assert "view:1" in pods_of(job, found)["node-0-0"].constraints.images


def test_a_runtime_without_a_policy_keeps_its_resources():
    pods = pods_of(train_job(2, cpu=4), runtime(step("node", True), mlPolicy=None))
    assert [dict(pod.request.total)["cpu"] for pod in pods.values()] == [1000, 1000]


def test_an_initializer_is_one_job_and_every_job_has_a_pod():
    empty = step("empty")
    empty["template"]["spec"]["parallelism"] = 0
    found = runtime(step_of(template(), "data", "dataset-initializer", replicas=2), empty)
    assert list(pods_of(train_job(), found)) == ["data-0-0", "empty-0-0"]


def test_only_a_volcano_gang_has_the_runtime_s_queue_and_last_priority():
    steps = [step_of(template(priorityClassName=name), name, "") for name in ("low", "high")]
    for policy, expected in (("volcano", ("night", "high")), ("coscheduling", (None, None))):
        found = runtime(*steps, step("node", True), podGroupPolicy={policy: {}})
        found["spec"]["template"]["metadata"] = QUEUED
        group = group_of(train_job(), found)
        assert (group.get("queue"), group.get("priorityClassName")) == expected


@pytest.mark.parametrize(
    ("arguments", "burstable"),
    [
        (None, []),
        (["--wait-master-enabled=false"], []),
        (["--wait-master-enabled=true"], ["worker-0"]),
        (["-wait-master-enabled", "--worker", "other"], ["other-0"]),
        (["--wait-master-enabled", "--master=absent"], []),
        (["word", "--wait-master-enabled"], []),
    ],
)
def test_volcano_s_wait_for_the_master_makes_a_worker_burstable(arguments, burstable):
    pods = pods_of(volcano({"pytorch": arguments}, ("master", "worker", "other")))
    assert [name for name, pod in pods.items() if pod.request.qos == "Burstable"] == burstable


def test_a_worker_s_own_wait_for_the_master_stays():
    pods = {"spec": {"containers": [container()], "initContainers": [container("wait-for-master")]}}
    assert pods_of(volcano({"pytorch": ["--wait-master-enabled"]}, pods=pods))["worker-0"].request.qos == "Guaranteed"


@pytest.mark.parametrize(
    ("plugins", "pods", "ports"),
    [
        ({"pytorch": []}, on_host(), {"master-0": [23456], "worker-0": [23456]}),
        ({"mpi": ["--port=2022"]}, on_host(), {"master-0": [2022], "worker-0": [2022]}),
        ({"mpi": []}, on_host(ports=[{"containerPort": 22}]), {"master-0": [22], "worker-0": [22]}),
        ({"mpi": []}, on_host(), {"master-0": []}),
        ({"ray": []}, on_host("log", "head"), {"head-0": [6379, 8265, 10001], "worker-0": []}),
        ({"ray": ["--headContainer=other"]}, on_host("head"), {"head-0": []}),
        ({"svc": [], "tensorflow": []}, on_host(), {"worker-0": []}),
    ],
)
def test_the_ports_that_volcano_s_plugins_open(plugins, pods, ports):
    assert ports_of(volcano(plugins, [name.removesuffix("-0") for name in ports], pods)) == ports


def test_a_volcano_job_s_pods_name_their_namespace_and_the_default_queue():
    pod = pods_of(volcano({}, meta={"namespace": "team"}, queue="", schedulerName=""))["master-0"]
    found = pod.labels["volcano.sh/job-namespace"], pod.labels["volcano.sh/queue-name"], pod.scheduler
    assert found == ("team", "default", "volcano")


HOST = on_host("node", ports=[{"name": "web", "containerPort": 80}])
WHOLE = [
    [mpi(runPolicy={"schedulingPolicy": {"minAvailable": 3}}, **WAITING)],
    [kubeflow("PyTorchJob", {"Master": 1, "Worker": 1}, HOST)],
    [volcano({"pytorch": ["--port=1", "--wait-master-enabled"]}, pods=HOST)],
    [train_job(), runtime(step_of(HOST), mlPolicy={"torch": {}, "flux": {}}, podGroupPolicy={"volcano": {}})],
]


@settings(max_examples=300)
@given(st.sampled_from(WHOLE), st.sampled_from([None, "", "x", -1, True, [], [None], {}, [{}]]), st.data())
def test_a_damaged_job_gives_a_plan_or_an_input_error(manifests, new, draws):
    path = draws.draw(st.sampled_from([each for each in places(manifests) if each[1:]]))
    try:
        planner = planner_with(node(), *with_value(manifests, path, new))
    except InputError:
        return
    assert "pods" in planner.schedule().to_dict()
