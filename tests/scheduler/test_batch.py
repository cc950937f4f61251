import pytest
import yaml

from tests.support.live import condition, exclusive_cpus, given_twice, manifest, placement_of, pod
from tests.support.paths import MANIFESTS

VOLCANO = "scheduling.volcano.sh/v1beta1"
COSCHEDULING = "scheduling.x-k8s.io/v1alpha1"


def status_of(live, group):
    return live.api.get(group).get("status", {})


def reaches(live, group, phase):
    live.wait_for(lambda: status_of(live, group).get("phase") == phase, f"phase {phase}")
    return status_of(live, group)


def set_phase(live, name, phase):
    live.api.patch(pod(name), {"status": {"phase": phase}}, "status")


def group_of(job):
    """The PodGroup that Volcano's job controller makes."""
    meta, spec = job["metadata"], job["spec"]
    owner = {"apiVersion": job["apiVersion"], "kind": "Job", "name": meta["name"], "uid": meta["uid"]}
    members = {task["name"]: task["replicas"] for task in spec.get("tasks", ())}
    return manifest(
        VOLCANO,
        "PodGroup",
        f"{meta['name']}-{meta['uid']}",
        meta={"ownerReferences": [owner | {"controller": True}]},
        spec={"minMember": spec.get("minAvailable", 1), "minTaskMember": members, "queue": "default"},
        status={"phase": "Pending"},
    )


def pods_of(job, group):
    for task in job["spec"]["tasks"]:
        ours = {"scheduling.k8s.io/group-name": group["metadata"]["name"], "volcano.sh/task-spec": task["name"]}
        meta = {"annotations": task["template"]["metadata"]["annotations"] | ours}
        spec = task["template"]["spec"] | {"schedulerName": job["spec"]["schedulerName"]}
        for index in range(task["replicas"]):
            yield manifest("v1", "Pod", f"{job['metadata']['name']}-{task['name']}-{index}", meta=meta, spec=spec)


def test_takes_the_place_of_volcanos_scheduler(live):
    job, decoder = yaml.safe_load_all((MANIFESTS / "volcano-workloads.yaml").read_text())
    live.api.delete_all(VOLCANO, "Queue")
    live.add_machine(cell_cpus=16)
    live.start("--scheduler-name", "volcano")
    queues = live.wait_for(lambda: len(found := live.api.list(VOLCANO, "Queue")) == 2 and found)
    assert {queue["metadata"]["name"]: queue["spec"] for queue in queues} == {
        "default": {"weight": 1, "reclaimable": True},
        "root": {"weight": 1, "reclaimable": False},
    }

    (job,) = live.create(job)
    (group,) = live.create(group_of(job))
    reaches(live, group, "Inqueue")
    live.create(*pods_of(job, group), decoder)
    solver = live.bound("solver-compute-0")
    assert (len(placement_of(solver)["cells"]), exclusive_cpus(solver).bit_count()) == (1, 8)
    assert given_twice([solver, live.bound("decoder")]) == []
    assert [each["type"] for each in reaches(live, group, "Running")["conditions"]] == ["Scheduled"]
    set_phase(live, "solver-compute-0", "Succeeded")
    assert reaches(live, group, "Completed")["succeeded"] == 1


def test_beside_volcanos_scheduler_it_enqueues_only_the_groups_of_its_own_jobs(live):
    jobs = (
        manifest("batch.volcano.sh/v1alpha1", "Job", name, spec={"schedulerName": name})
        for name in ("volcano", "numafit")
    )
    theirs, ours = live.create(*map(group_of, live.create(*jobs)))
    live.start()
    reaches(live, ours, "Inqueue")
    assert status_of(live, theirs) == {"phase": "Pending"}


GANGS = {
    "volcano": (VOLCANO, {"annotations": {"scheduling.k8s.io/group-name": "g", "numafit.io/policy": "restricted"}}),
    "coscheduling": (COSCHEDULING, {"labels": {"scheduling.x-k8s.io/pod-group": "g"}}),
    "koordinator": ("scheduling.sigs.k8s.io/v1alpha1", {"labels": {"pod-group.scheduling.sigs.k8s.io": "g"}}),
}


@pytest.mark.parametrize(("api_version", "membership"), GANGS.values(), ids=list(GANGS))
def test_a_gang_is_bound_whole_or_not_at_all(live, api_version, membership):
    live.add_machine("m1")
    group, *_ = live.create(manifest(api_version, "PodGroup", "g", spec={"minMember": 3}))
    live.create(*(pod(name, 5, **membership) for name in "abc"))
    live.start()
    for name in "abc":
        live.refused(name)
    if api_version == VOLCANO:
        (said,) = live.wait_for(lambda: status_of(live, group).get("conditions"))
        assert (said["type"], said["reason"]) == ("Unschedulable", "NotEnoughResources")
    else:
        reaches(live, group, "Scheduling")

    live.add_machine("m2")
    assert given_twice([live.bound(name) for name in "abc"]) == []
    for name in "abc":
        set_phase(live, name, "Running")
    live.wait_for(lambda: status_of(live, group).get("running") == 3)
    assert status_of(live, group)["phase"] == "Running"


@pytest.fixture
def crowded(live):
    """Both cells are in use, and a pod of 7 CPUs needs only `small` to go."""
    urgent = manifest("scheduling.k8s.io/v1", "PriorityClass", "urgent", value=100)
    live.api.create(urgent)
    live.add_machine()
    live.create(pod("large-1", 4), pod("large-2", 3), pod("small", 2))
    yield
    live.api.delete(urgent)


def test_preempts_the_one_pod_in_the_way_and_keeps_its_room(live, crowded):
    live.start()
    victim = live.bound("small")
    (urgent,) = live.create(pod("urgent", 7, priorityClassName="urgent"))
    live.wait_for(lambda: "deletionTimestamp" in live.pod("small")["metadata"])
    assert condition(live.pod("small"), "DisruptionTarget")["reason"] == "PreemptionByScheduler"
    assert live.event("small", "Preempted")["related"]["uid"] == urgent["metadata"]["uid"]
    live.wait_for(lambda: live.refused("urgent")["status"].get("nominatedNodeName") == "m")

    live.create(pod("opportunist", 5))
    live.refused("opportunist")
    live.api.delete(victim)
    assert placement_of(live.bound("urgent"))["cells"] == placement_of(victim)["cells"]
    assert not any("deletionTimestamp" in each["metadata"] for each in live.pods())


def test_reloads_its_configuration_and_keeps_the_last_good_one(live, crowded, tmp_path):
    config = tmp_path / "scheduler.conf"
    tiers = "tiers: [{plugins: [{name: priority}, {name: binpack}, {name: numa-aware}]}]\n"
    config.write_text("actions: enqueue, allocate\n" + tiers)
    scheduler = live.start("--config", config)
    live.bound("small")

    config.write_text("tiers: [")
    live.wait_for(lambda: scheduler.metric("numafit_config_valid") == 0)
    live.create(pod("urgent", 7, priorityClassName="urgent"))
    live.refused("urgent")
    assert not any("deletionTimestamp" in each["metadata"] for each in live.pods())

    config.write_text("actions: enqueue, allocate, preempt\n" + tiers)
    live.wait_for(lambda: any("deletionTimestamp" in each["metadata"] for each in live.pods()))
    assert scheduler.metric("numafit_config_valid") == 1
