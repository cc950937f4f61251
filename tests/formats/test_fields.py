"""Fields that steer another scheduler: each changes the plan as its owner would have it, or gets a warning."""

import json

import pytest

from numafit.formats.core.pod import read_pod
from numafit.formats.fields.rules import Part, Unmet
from numafit.formats.fields.table import FIELDS
from numafit.formats.kinds import kind_of
from numafit.formats.unused_fields import FieldWarnings, unused_fields
from tests.support.commands import data, deployment, invoke
from tests.support.manifests import GPU, STATIC, container, machine, node, plan, planner_with, pod, pod_group, schedule

PREEMPTABLE = "volcano.sh/preemptable"
KOORDINATOR = "scheduling.koordinator.sh/"


def obj(api_version, kind, name="x", *, metadata=None, **fields):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, **(metadata or {})}, **fields}


def queue(name="q", **spec):
    return obj("scheduling.volcano.sh/v1beta1", "Queue", name, spec=spec)


def task(name, replicas, cpu=1, **fields):
    return {"name": name, "replicas": replicas, "template": {"spec": pod(cpu=cpu)["spec"]}, **fields}


def job(*tasks, metadata=None, status=None, **spec):
    spec = {"tasks": list(tasks), **spec}
    return obj("batch.volcano.sh/v1alpha1", "Job", "job", metadata=metadata, spec=spec, status=status or {})


def placed(*manifests):
    return [name for name, entry in plan(*manifests).items() if entry["node"]]


def warnings(manifest, **options):
    return list(unused_fields(manifest, kind_of(manifest), **options))


PROTECTIONS = {
    "a label": ({"labels": {PREEMPTABLE: "false"}}, True),
    "0": ({"annotations": {PREEMPTABLE: "0"}}, True),
    "an invalid value": ({"annotations": {PREEMPTABLE: "yes"}}, True),
    "an empty value": ({"annotations": {PREEMPTABLE: ""}}, True),
    "T": ({"annotations": {PREEMPTABLE: "T"}}, False),
    "the annotation wins": ({"annotations": {PREEMPTABLE: "1"}, "labels": {PREEMPTABLE: "false"}}, False),
    "Koordinator's": ({"labels": {f"{KOORDINATOR}disable-preemptible": "true"}}, True),
    "Koordinator's for quotas": ({"labels": {f"quota.{KOORDINATOR}preemptible": "false"}}, True),
    "none": ({}, False),
}


@pytest.mark.parametrize(("keys", "protected"), PROTECTIONS.values(), ids=list(PROTECTIONS))
def test_a_protected_pod_is_no_victim(keys, protected):
    running = pod("lead", 6, priority=1, nodeName="node", **keys), pod("hand", 6, priority=2, nodeName="node")
    entry = plan(machine(**STATIC), *running, pod("new", 6, priority=100))["new"]
    assert entry["preempts"] == ["default/hand" if protected else "default/lead"]


@pytest.mark.parametrize("where", ["labels", "annotations"])
def test_a_volcano_job_passes_its_protection_on(where):
    def victims(keys):
        planner = planner_with(node(cpu=4), job(task("t", 1, 4), metadata={where: keys}))
        planner.schedule()
        return schedule(planner, pod("new", 4, priority=9))["new"].get("preempts")

    assert (victims({}), victims({PREEMPTABLE: "false"})) == (["default/job-t-0"], None)


def test_koordinator_s_preemption_policy():
    never = pod("new", 4, priority=9, labels={f"{KOORDINATOR}preemption-policy": "Never"})
    assert placed(node(cpu=4), pod("old", 4, nodeName="node"), never) == []


@pytest.mark.parametrize(("min_member", "count"), [(3, 0), (2, 2)])
def test_koordinator_s_pod_group_is_a_gang(min_member, count):
    group = pod_group("g", min_member) | {"apiVersion": "scheduling.sigs.k8s.io/v1alpha1"}
    members = (pod(f"g{i}", 4, labels={"pod-group.scheduling.sigs.k8s.io": "g"}) for i in range(3))
    assert len(placed(node(cpu=8), group, *members)) == count


AFTER_HANDS = {"dependsOn": {"name": ["hand"]}}
DEPENDENCIES = {
    "the Job counts it": (job(task("lead", 1, **AFTER_HANDS), task("hand", 4), minAvailable=5), 0),
    "the default counts it": (job(task("lead", 1, **AFTER_HANDS), task("hand", 4)), 0),
    "only its task's minimum counts it": (job(task("lead", 1, **AFTER_HANDS), task("hand", 4, minAvailable=3)), 0),
    "as the message advises": (job(task("lead", 1, minAvailable=0, **AFTER_HANDS), task("hand", 4), minAvailable=4), 5),
    "without dependsOn": (job(task("lead", 1), task("hand", 4), minAvailable=5), 5),
}


@pytest.mark.parametrize(("manifest", "count"), DEPENDENCIES.values(), ids=list(DEPENDENCIES))
def test_a_gang_cannot_count_pods_that_are_created_after_it_runs(manifest, count):
    entries = plan(node(), manifest).values()
    assert sum(bool(entry["node"]) for entry in entries) == count
    assert all(
        "dependsOn" in entry["message"] and "to 4 in the Job" in entry["message"] for entry in entries if not count
    )


@pytest.mark.parametrize(
    ("capability", "fits"), [({"cpu": 0}, True), ({"memory": "0"}, True), ({"cpu": "500m"}, False), ({GPU: 0}, False)]
)
def test_a_capability_of_zero_is_unlimited_only_for_cpu_and_memory(capability, fits):
    member = pod(gpus=1, annotations={"scheduling.volcano.sh/queue-name": "q"})
    assert bool(placed(node(**{GPU: 1}), queue(capability=capability), member)) is fits


def resizing(spec, actual, reason="", overhead=None):
    """A running pod with pod-level resources."""
    wanted, held = {"cpu": spec}, {"cpu": actual, "ephemeral-storage": 1}
    status = {"phase": "Running", "resources": {"requests": held}, "allocatedResources": held}
    status["conditions"] = [{"type": "PodResizePending", "status": "True", "reason": reason}] * bool(reason)
    return pod("run", None, nodeName="node", resources={"requests": wanted}, overhead=overhead or {}, status=status)


RESIZES = {
    "shrinking": (resizing(1, 6), 6),
    "growing": (resizing(6, 1, "Deferred"), 6),
    "refused": (resizing(100, 1, "Infeasible"), 1),
    "the status has the overhead already": (resizing(2, 3, overhead={"cpu": 1}), 3),
}


@pytest.mark.parametrize(("running", "held"), RESIZES.values(), ids=list(RESIZES))
def test_a_pod_level_resize(running, held):
    assert placed(node(cpu=8), running, pod("too-big", 9 - held), pod("fits", 8 - held)) == ["fits"]


@pytest.mark.parametrize(
    "refusal", [{"conditions": [{"type": "PodResizePending", "reason": "Infeasible"}]}, {"resize": "Infeasible"}]
)
def test_a_refused_resize_keeps_the_old_cpus(refusal):
    old = container(cpu=6)["resources"]
    status = {"phase": "Running", "containerStatuses": [{"name": "app", "resources": old}], **refusal}
    running = pod("run", 2, nodeName="node", status=status)
    entries = plan(machine(reservedSystemCPUs="0,8", **STATIC), running, pod("a", 4), pod("b", 4))
    assert (entries["a"]["cells"], entries["b"]["node"]) == ([1], None)


def leader_worker_set(replicas, size, **templates):
    group = {"size": size, **{key: {"spec": pod(cpu=cpu)["spec"]} for key, cpu in templates.items()}}
    spec = {"replicas": replicas, "leaderWorkerTemplate": group}
    return obj("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "llm", spec=spec)


def batch_job(status=None, **spec):
    return obj("batch/v1", "Job", "job", spec={"template": {"spec": pod()["spec"]}, **spec}, status=status or {})


WORKLOADS = {
    "leaders and workers": (leader_worker_set(2, 2, workerTemplate=1), ["llm-0", "llm-0-1", "llm-1", "llm-1-1"]),
    "a leader of its own": (leader_worker_set(1, 3, workerTemplate=64, leaderTemplate=1), ["llm-0"]),
    "ordinals": (deployment("db", 2, pod(), "StatefulSet", ordinals={"start": 5}), ["db-5", "db-6"]),
    "a Job that runs": (batch_job({"conditions": [{"type": "Failed", "status": "False"}]}), ["job-0"]),
    "a Job that failed": (batch_job({"conditions": [{"type": "Failed", "status": "True"}]}), []),
    "a Volcano Job that ended": (job(task("t", 1), status={"state": {"phase": "Completed"}}), []),
    "a Volcano Job's own claim": (job(task("t", 1), volumes=[{"volumeClaim": {}}]), ["job-t-0"]),
    "a Volcano Job's missing claim": (job(task("t", 1), volumes=[{"volumeClaimName": "data"}]), []),
    "partitions": (
        job(task("t", 2, partitionPolicy={"totalPartitions": 2, "partitionSize": 1})),
        ["job-t-0", "job-t-1"],
    ),
}


@pytest.mark.parametrize(("manifest", "names"), WORKLOADS.values(), ids=list(WORKLOADS))
def test_a_workload_s_pods(manifest, names):
    assert placed(node(), manifest) == names


def test_how_many_more_groups_of_leader_and_workers_fit():
    answer = data("plan", "--how-many", manifests=[node(), leader_worker_set(2, 4, workerTemplate=1)])
    assert answer["howMany"]["copies"] == 2


def unmet_rows(part, path=()):
    for name, rule in part.watched.items():
        yield from unmet_rows(rule, (*path, name)) if isinstance(rule, Part) else [((*path, name), rule)]


def with_field(path, value):
    if len(path) > 1 and "/" in path[0]:  # a field of an annotation
        return {path[0]: json.dumps(with_field(path[1:], value))}
    return {path[0]: with_field(path[1:], value) if path[1:] else value}


@pytest.mark.parametrize("kind", FIELDS, ids="/".join)
def test_every_row_that_is_not_honoured_speaks(kind):
    for path, rule in unmet_rows(FIELDS[kind]):
        assert isinstance(rule, Unmet)
        values = ("true", False, "Required", "ConstrainedBurst", "fifo", "false")
        documents = [{"metadata": {}} | with_field(path, value) for value in values]
        if not rule.waits:
            found = [text for each in documents for text in unused_fields(each, kind)]
            assert any(path[-1] in text and rule.effect in text for text in found), path
        elif kind == ("", "Pod"):
            manifest, extra = pod(), documents[0]
            manifest[path[0]] |= extra[path[0]]
            assert rule.waits in str(read_pod(manifest).problem), path


QUIET = {
    "a Queue as the API server fills it in": queue(
        weight=1, reclaimable=True, dequeueStrategy="traverse", parent="root"
    ),
    "the root Queue": queue("root", reclaimable=False, guarantee={}),
    "a controller's PodGroup": pod_group("g", 1)
    | {"metadata": {"name": "g", "annotations": {PREEMPTABLE: "false"}, "ownerReferences": [{"kind": "Job"}]}},
    "Volcano's records": pod(annotations={"volcano.sh/job-name": "j"}, labels={"volcano.sh/queue-name": "q"}),
    "a bind policy that is honoured": pod(
        annotations={f"{KOORDINATOR}resource-spec": '{"requiredCPUBindPolicy": "FullPCPUs"}'}
    ),
    "fields of no consequence": pod(restartPolicy="Never", securityContext={"anything": 1}),
}


@pytest.mark.parametrize("manifest", QUIET.values(), ids=list(QUIET))
def test_what_changes_nothing_gets_no_warning(manifest):
    assert warnings(manifest) == []


def test_a_pod_s_warnings_are_in_its_entry():
    asks = pod(annotations={"volcano.sh/cooldown-time": "5m"}, more={"volcano.sh/vgpu-number": 1})
    entry = plan(node(**{"volcano.sh/vgpu-number": 1}), asks)["pod"]
    assert [text.partition(" ")[0] for text in entry["warnings"]] == [
        "volcano.sh/cooldown-time",
        "volcano.sh/vgpu-number",
    ]


def test_a_stored_object_s_new_field_gets_a_warning():
    stored = pod(gravity="high") | {"metadata": {"name": "p", "uid": "1"}}
    assert warnings(stored) == ["spec.gravity is ignored; numafit does not know this field"]


def test_what_a_cluster_sees_to_is_said_only_in_a_plan():
    namespace = obj("v1", "Namespace", metadata={"annotations": {"scheduler.alpha.kubernetes.io/node-selector": "a=b"}})
    assert (len(warnings(namespace)), warnings(namespace, live=True)) == (1, [])


def test_a_warning_is_given_once_for_an_object_and_four_times_in_all():
    said, queues = FieldWarnings(), [queue(f"q{i // 2}", affinity={"a": 1}) for i in range(20)]
    lines = [line for each in queues for line in said.fresh(each, kind_of(each))]
    assert [line.partition(":")[0] for line in lines] == [
        *("Queue q0", "Queue q1", "Queue q2", "Queue q3, and any more like it")
    ]


def test_plan_prints_the_warning():
    assert "Queue q: spec.affinity is not honoured" in invoke("plan", manifests=[queue(affinity={"a": 1})]).stderr
