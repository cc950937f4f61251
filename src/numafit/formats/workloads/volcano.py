"""Volcano's Job, and its flows of jobs."""

from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from typing import Any

from msgspec import Struct, field

from numafit.formats.annotations.dialects import volcano
from numafit.formats.annotations.markers import NOT_CREATED
from numafit.formats.core.network import GroupSize
from numafit.formats.core.pod import DEFAULT_NAMESPACE
from numafit.formats.parsing.schema import Document, convert
from numafit.formats.workloads.min_resources import first, least_resources, min_resources, requests_alone
from numafit.formats.workloads.parts import (
    CannotExpand,
    Child,
    Manifest,
    OwningObject,
    PodTemplate,
    ReplicaCount,
    Surroundings,
    check_replicas,
    child,
    pod,
    pod_group,
    volume_claim,
    with_volumes,
)
from numafit.formats.workloads.volcano_plugins import plugged_in
from numafit.model.errors import InputError, shown

JOB_LABEL = "volcano.sh/job-name"
JOB_TEMPLATE = ("flow.volcano.sh", "JobTemplate")

_VOLCANO_ENDED = ("Aborting", "Aborted", "Completing", "Completed", "Terminating", "Terminated", "Failed")
_FLOW_ENDED = ("Succeed", "Failed", "Terminating")


class _Dependency(Struct):
    name: list[str] = []


class _Partitions(Struct, rename="camel"):
    total_partitions: GroupSize
    partition_size: GroupSize
    min_partitions: ReplicaCount = 0
    network_topology: dict[str, Any] | None = None


class _Task(Struct, rename="camel"):
    template: PodTemplate
    name: str = ""
    replicas: ReplicaCount = 0
    min_available: ReplicaCount | None = None
    topology_policy: str = ""
    depends_on: _Dependency = field(default_factory=_Dependency)
    partition_policy: _Partitions | None = None


class _JobVolume(Struct, rename="camel"):
    volume_claim_name: str = ""
    volume_claim: dict[str, Any] = {}


class _JobSpec(Struct, rename="camel"):
    tasks: list[_Task]
    scheduler_name: str = ""
    queue: str = ""
    min_available: ReplicaCount = 0
    priority_class_name: str = ""
    network_topology: dict[str, Any] | None = None
    volumes: list[_JobVolume] = []
    plugins: dict[str, list[str]] = {}

    def __post_init__(self) -> None:
        # Volcano's webhook takes an empty name for none.
        self.queue, self.scheduler_name = self.queue or "default", self.scheduler_name or "volcano"


class _JobState(Struct):
    phase: str = ""


class _JobStatus(Struct):
    state: _JobState = field(default_factory=_JobState)


class _VolcanoJob(OwningObject):
    spec: _JobSpec
    status: _JobStatus = field(default_factory=_JobStatus)


class _Upstream(Struct):
    targets: list[str] = []


class _FlowStep(Struct, rename="camel"):
    name: str
    depends_on: _Upstream = field(default_factory=_Upstream)


class _FlowSpec(Struct):
    flows: list[_FlowStep] = []


class _FlowStatus(_JobStatus, rename="camel"):
    completed_jobs: list[str] = []


class _JobFlow(OwningObject):
    spec: _FlowSpec
    status: _FlowStatus = field(default_factory=_FlowStatus)


def volcano_job(document: Document, _: Surroundings) -> Iterator[Manifest]:
    found = convert(document, _VolcanoJob)
    job, meta = found.spec, found.metadata
    tasks = {task.name or f"default{index}": task for index, task in enumerate(job.tasks)}
    total = sum(task.replicas for task in job.tasks)
    check_replicas(total, "spec.tasks")
    if len(tasks) < len(job.tasks):
        raise InputError("spec.tasks: two tasks have the same name; rename one")
    minimums = {name: _task_minimum(name, task) for name, task in tasks.items()}
    if job.min_available > total:
        raise InputError(f"spec.minAvailable: {job.min_available} is more than the {total} replicas; lower it")
    if found.status.state.phase in _VOLCANO_ENDED:
        return
    min_member = job.min_available or sum(minimums.values())
    yield pod_group(
        meta.name,
        meta.namespace,
        minMember=min_member,
        minTaskMember=minimums,
        minResources=_reserved(job.tasks, list(minimums.values()), min_member),
        queue=job.queue,
        priorityClassName=job.priority_class_name,
        networkTopology=job.network_topology,
        subGroupPolicy=[
            _subgroups(name, task.partition_policy) for name, task in tasks.items() if task.partition_policy
        ],
    )
    claims = {}
    for index, volume in enumerate(job.volumes):
        claims[f"{meta.name}-{index}"] = claim = volume.volume_claim_name or f"{meta.name}-pvc-{index}"
        if not volume.volume_claim_name:
            yield volume_claim(claim, meta.namespace, volume.volume_claim, {})
    job_labels = _passed_on(meta.labels) | {JOB_LABEL: meta.name, "volcano.sh/queue-name": job.queue}
    job_labels["volcano.sh/job-namespace"] = meta.namespace or DEFAULT_NAMESPACE
    job_annotations = _passed_on(meta.annotations) | _deadlock(tasks, minimums, min_member)
    for name, task in tasks.items():
        labels = job_labels | {volcano.TASK: name}
        annotations = job_annotations | {volcano.GROUP: meta.name, volcano.TASK: name}
        if task.topology_policy:
            annotations[volcano.POLICY] = task.topology_policy
        defaults = {"schedulerName": job.scheduler_name, "priorityClassName": job.priority_class_name}
        spec = plugged_in(job.plugins, name, tasks, task.template.spec)
        spec |= {key: spec.get(key) or value for key, value in defaults.items()}
        spec |= with_volumes(task.template, claims)
        for index in range(task.replicas):
            numbered = labels | {"volcano.sh/task-index": str(index)}
            if task.partition_policy:
                numbered[volcano.PARTITION] = str(index // task.partition_policy.partition_size)
            yield pod(found, f"{meta.name}-{name}-{index}", task.template, numbered, annotations, spec)


def _task_minimum(name: str, task: _Task) -> int:
    minimum = task.min_available
    if parts := task.partition_policy:
        if (total := parts.total_partitions * parts.partition_size) != task.replicas:
            raise InputError(f"spec.tasks: the partitions of {name} have {total} pods in all; set its replicas to that")
        if (least := parts.min_partitions * parts.partition_size) and minimum not in (None, least):
            raise InputError(f"spec.tasks: the minPartitions of {name} have {least} pods; set its minAvailable to that")
        minimum = least or minimum
    if (minimum or 0) > task.replicas:
        raise InputError(f"spec.tasks: the minAvailable of {name} is more than its {task.replicas} replicas; lower it")
    return task.replicas if minimum is None else minimum


def _reserved(tasks: list[_Task], minimums: list[int], min_member: int) -> dict[str, str]:
    """Each task's minimum if the gang's covers them all, and then the first of the other pods."""
    specs = [requests_alone(task.template.spec) for task in tasks]
    sure = minimums if sum(minimums) <= min_member else [0] * len(tasks)
    others = [task.replicas - count for task, count in zip(tasks, sure, strict=True)]
    missing, classes = min_member - sum(sure), [spec.get("priorityClassName") for spec in specs]
    if missing and any(each != classes[0] for each in classes):  # it goes by the classes' values
        return least_resources([(spec, task.replicas) for spec, task in zip(specs, tasks, strict=True)], min_member)
    return min_resources(zip(specs * 2, sure + first(others, missing), strict=True))


def _subgroups(task: str, parts: _Partitions) -> Manifest:
    return {
        "name": task,
        "subGroupSize": parts.partition_size,
        "minSubGroups": parts.min_partitions,
        "labelSelector": {"matchLabels": {volcano.TASK: task}},
        "matchLabelKeys": [volcano.PARTITION],
        "networkTopology": parts.network_topology,
    }


def _passed_on(keys: Document) -> Manifest:
    return {volcano.PREEMPTABLE: keys[volcano.PREEMPTABLE]} if volcano.PREEMPTABLE in keys else {}


def _deadlock(tasks: dict[str, _Task], minimums: dict[str, int], min_member: int) -> Manifest:
    """Volcano creates a task's pods only once those that it depends on run, yet counts them in the gang."""
    later = [name for name, task in tasks.items() if task.depends_on.name and task.replicas]
    at_first = sum(task.replicas for name, task in tasks.items() if name not in later)
    by_task = sum(minimums.values()) <= min_member and any(minimums[name] for name in later)
    if min_member <= at_first and not by_task:
        return {}
    cause = f"its gang counts task {later[0]}, whose dependsOn holds its pods back until the gang runs"
    remedy = f"remove dependsOn, or set minAvailable to {at_first} in the Job and to 0 in each task that depends"
    return {NOT_CREATED: f"{cause}; {remedy}"}


def job_flow(document: Document, surroundings: Surroundings) -> Iterator[Child]:
    found = convert(document, _JobFlow)
    meta, flows = found.metadata, {flow.name: flow.depends_on.targets for flow in found.spec.flows}
    try:
        order = list(TopologicalSorter(flows).static_order())
    except CycleError as error:
        raise InputError(f"spec.flows: {shown(error.args[1][0])} depends on itself; remove one dependency") from None
    for name in order if found.status.state.phase not in _FLOW_ENDED else ():
        if name not in flows:
            raise InputError(f"spec.flows: dependsOn names {shown(name)}, which is no flow; add it, or name another")
        if (template := surroundings.find(JOB_TEMPLATE, meta.namespace or DEFAULT_NAMESPACE, name)) is None:
            raise CannotExpand(f"its JobTemplate {shown(name)} is not in the files; add it")
        if (job := f"{meta.name}-{name}") not in found.status.completed_jobs:
            made = child(found, "batch.volcano.sh/v1alpha1", "Job", job, {"spec": template.get("spec")})
            yield Child(made, tuple(f"{meta.name}-{target}" for target in flows[name]))
