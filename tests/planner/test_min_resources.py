"""The minResources that the controllers of jobs work out for their PodGroups."""

import pytest

from tests.planner.test_ray_and_sets import ONLY_LIMITS, WITH_INIT
from tests.planner.test_training_jobs import group_of
from tests.planner.test_workload_kinds import runtime, step, train_job
from tests.support.manifests import node
from tests.support.workloads import ask, obj, template

ONLY_MEMORY_REQUESTED = {
    "spec": {"containers": [{"name": "a", "resources": {"limits": {"cpu": 7}, "requests": {"memory": "1Gi"}}}]}
}


def task(pods, replicas=1, **more):
    return {"template": pods, "replicas": replicas, **more}


def volcano(*tasks, **spec):
    return obj("batch.volcano.sh/v1alpha1", "Job", "x", tasks=list(tasks), **spec)


def pytorch(master, workers, **policy):
    sets = {"Master": task(master), "Worker": task(workers, 2)}
    return obj("kubeflow.org/v1", "PyTorchJob", "x", pytorchReplicaSpecs=sets, runPolicy=gang(policy))


def mpi(launcher, workers, **policy):
    sets = {"Launcher": task(launcher), "Worker": task(workers, 2)}
    return obj("kubeflow.org/v2beta1", "MPIJob", "x", mpiReplicaSpecs=sets, runPolicy=gang(policy))


def gang(policy):
    return {"schedulingPolicy": {"queue": "default", **policy}}


BIG, SMALL, URGENT = template(5), template(1), template(1, priorityClassName="high")
MIN_MEMBER = {"annotations": {"scheduling.volcano.sh/group-min-member": "2"}}
CPUS = {
    "all tasks": (volcano(task(BIG), task(SMALL, 2)), "7"),
    "the tasks' minimums": (volcano(task(BIG, 3, minAvailable=1), task(SMALL, 3, minAvailable=2)), "7"),
    "and then the first": (volcano(task(BIG, 3, minAvailable=1), task(SMALL, 3, minAvailable=1), minAvailable=3), "11"),
    "fewer than the minimums": (volcano(task(BIG, 2, minAvailable=1), task(SMALL, 2), minAvailable=2), "10"),
    "classes decide which": (volcano(task(BIG, 2), task(URGENT, 2), minAvailable=3), "7"),
    "classes decide nothing": (volcano(task(BIG, 2, minAvailable=1), task(URGENT, 2, minAvailable=1)), "6"),
    "Volcano counts init containers but no limit": (volcano(task(WITH_INIT), task(ONLY_LIMITS)), "5"),
    "a Deployment": (obj("apps/v1", "Deployment", "x", MIN_MEMBER, replicas=3, template=ONLY_LIMITS), "14"),
    "Kubeflow counts limits but no init container": (pytorch(WITH_INIT, ONLY_LIMITS), "15"),
    "nor a limit beside a request": (pytorch(ONLY_MEMORY_REQUESTED, SMALL), "2"),
    "chance decides which": (pytorch(BIG, SMALL, minAvailable=2), "2"),
    "its own": (pytorch(BIG, SMALL, minResources={"cpu": "3"}), "3"),
    "the launcher comes first": (mpi(BIG, SMALL, minAvailable=2), "6"),
    "MPI counts every limit": (mpi(WITH_INIT, ONLY_MEMORY_REQUESTED), "15"),
}


@pytest.mark.parametrize(("manifest", "cpus"), CPUS.values(), ids=list(CPUS))
def test_the_cpus_of(manifest, cpus):
    assert group_of(manifest)["minResources"]["cpu"] == cpus


def test_a_train_job_counts_its_own_sizes():
    steps = runtime(step("first"), step("node", trains=True), podGroupPolicy={"volcano": {}})
    assert group_of(train_job(2, 4), steps)["minResources"]["cpu"] == "9"


@pytest.mark.parametrize(("capability", "placed"), [(4, 0), (5, 1)])
def test_a_job_stays_out_of_a_queue_that_would_hold_only_its_later_task(capability, placed):
    queue = obj("scheduling.volcano.sh/v1beta1", "Queue", "q", capability={"cpu": capability})
    at = ask(node(), queue, volcano(task(BIG), task(SMALL), minAvailable=1, queue="q"))["at"]
    assert sum(map(bool, at.values())) == placed
