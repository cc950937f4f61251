"""The pods that a workload's controller would create."""

from collections.abc import Callable, Generator, Iterator
from itertools import product
from typing import Annotated, Any

from msgspec import Meta, Struct, field

from numafit.formats.annotations.dialects import volcano
from numafit.formats.annotations.markers import NOT_CREATED
from numafit.formats.core.network import GroupSize
from numafit.formats.core.pod import DEFAULT_NAMESPACE
from numafit.formats.kinds import Kind, describe, kind_of
from numafit.formats.parsing.schema import Document, Metadata, at, convert
from numafit.model.batch import GroupApi
from numafit.model.errors import InputError

MAX_REPLICAS = 200_000

_VOLCANO_ENDED = ("Aborting", "Aborted", "Completing", "Completed", "Terminating", "Terminated", "Failed")

_ReplicaCount = Annotated[int, Meta(ge=0)]
Manifest = dict[str, Any]


class _PodTemplate(Struct):
    spec: dict[str, Any]
    metadata: Metadata = field(default_factory=Metadata)


class _ClaimTemplate(Struct):
    metadata: Metadata
    spec: dict[str, Any] = {}


class _Ordinals(Struct):
    start: _ReplicaCount = 0


class _WorkloadSpec(Struct, rename="camel"):
    template: _PodTemplate
    replicas: _ReplicaCount = 1
    parallelism: _ReplicaCount = 1
    completions: _ReplicaCount | None = None
    suspend: bool = False
    completion_mode: str = ""
    ordinals: _Ordinals = field(default_factory=_Ordinals)
    volume_claim_templates: list[_ClaimTemplate] = []


class _JobCondition(Struct):
    type: str = ""
    status: str | bool = ""


class _WorkloadStatus(Struct, rename="camel"):
    succeeded: _ReplicaCount = 0
    completion_time: Any = None
    conditions: list[_JobCondition] = []

    @property
    def ended(self) -> bool:
        failed = (each for each in self.conditions if each.type == "Failed" and each.status in ("True", True))
        return bool(self.completion_time or any(failed))


class _Workload(Struct):
    kind: str
    metadata: Metadata
    spec: _WorkloadSpec
    status: _WorkloadStatus = field(default_factory=_WorkloadStatus)


class _Dependency(Struct):
    name: list[str] = []


class _Partitions(Struct, rename="camel"):
    total_partitions: GroupSize
    partition_size: GroupSize
    min_partitions: _ReplicaCount = 0
    network_topology: dict[str, Any] | None = None


class _Task(Struct, rename="camel"):
    template: _PodTemplate
    name: str = ""
    replicas: _ReplicaCount = 0
    min_available: _ReplicaCount | None = None
    topology_policy: str = ""
    depends_on: _Dependency = field(default_factory=_Dependency)
    partition_policy: _Partitions | None = None


class _JobVolume(Struct, rename="camel"):
    volume_claim_name: str = ""
    volume_claim: dict[str, Any] = {}


class _JobSpec(Struct, rename="camel"):
    tasks: list[_Task]
    scheduler_name: str = "volcano"
    queue: str = "default"
    min_available: _ReplicaCount = 0
    priority_class_name: str = ""
    network_topology: dict[str, Any] | None = None
    volumes: list[_JobVolume] = []


class _JobState(Struct):
    phase: str = ""


class _JobStatus(Struct):
    state: _JobState = field(default_factory=_JobState)


class _VolcanoJob(Struct):
    kind: str
    metadata: Metadata
    spec: _JobSpec
    status: _JobStatus = field(default_factory=_JobStatus)


class _GroupTemplate(Struct, rename="camel"):
    worker_template: _PodTemplate
    leader_template: _PodTemplate | None = None
    size: Annotated[int, Meta(ge=1)] = 1
    volume_claim_templates: list[_ClaimTemplate] = []


class _SetSpec(Struct, rename="camel"):
    leader_worker_template: _GroupTemplate
    replicas: _ReplicaCount = 1


class _LeaderWorkerSet(Struct):
    kind: str
    metadata: Metadata
    spec: _SetSpec


def _replicated(document: Document) -> Iterator[Manifest]:
    found = convert(document, _Workload)
    _check_replicas(found.spec.replicas, "spec.replicas")
    gang = yield from _own_group(found)
    for index in range(found.spec.replicas):
        yield _pod(found, f"{found.metadata.name}-{index}", found.spec.template, annotations=gang)


def _stateful(document: Document) -> Iterator[Manifest]:
    found = convert(document, _Workload)
    _check_replicas(found.spec.replicas, "spec.replicas")
    spec, gang = found.spec, (yield from _own_group(found))
    for index in range(spec.ordinals.start, spec.ordinals.start + spec.replicas):
        name = f"{found.metadata.name}-{index}"
        labels = {"statefulset.kubernetes.io/pod-name": name, "apps.kubernetes.io/pod-index": str(index)}
        volumes = yield from _own_claims(found.metadata, name, spec.volume_claim_templates)
        yield _pod(found, name, spec.template, labels, gang, _with_volumes(spec.template, volumes))


def _leaders_and_workers(document: Document) -> Iterator[Manifest]:
    found = convert(document, _LeaderWorkerSet)
    meta, group = found.metadata, found.spec.leader_worker_template
    _check_replicas(found.spec.replicas * group.size, "spec.replicas")
    for index, worker in product(range(found.spec.replicas), range(group.size)):
        name = f"{meta.name}-{index}" + f"-{worker}" * bool(worker)
        template = group.worker_template if worker else group.leader_template or group.worker_template
        marks = {"name": meta.name, "group-index": index, "worker-index": worker, "group-key": f"{meta.name}-{index}"}
        labels = {f"leaderworkerset.sigs.k8s.io/{key}": str(value) for key, value in marks.items()}
        volumes = yield from _own_claims(meta, name, group.volume_claim_templates)
        yield _pod(found, name, template, labels, spec=_with_volumes(template, volumes))


def _own_claims(owner: Metadata, pod: str, claims: list[_ClaimTemplate]) -> Generator[Manifest, None, dict[str, str]]:
    """A StatefulSet's claims for one pod. Returns their names, by volume."""
    names = {claim.metadata.name: f"{claim.metadata.name}-{pod}" for claim in claims}
    for claim in claims:
        yield _claim(names[claim.metadata.name], owner.namespace, claim.spec, claim.metadata.annotations)
    return names


def _claim(name: str, namespace: str, spec: Document, annotations: Document) -> Manifest:
    metadata = {"name": name, "namespace": namespace, "annotations": annotations}
    return {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": spec}


def _with_volumes(template: _PodTemplate, claims: dict[str, str]) -> Manifest:
    if not claims:
        return {}
    listed = convert(template.spec.get("volumes") or [], list[Any], "spec.template.spec.volumes")
    added = [{"name": name, "persistentVolumeClaim": {"claimName": claim}} for name, claim in claims.items()]
    return {"volumes": listed + added}


def _job(document: Document) -> Iterator[Manifest]:
    found = convert(document, _Workload)
    spec = found.spec
    left = spec.parallelism if spec.completions is None else spec.completions - found.status.succeeded
    count = 0 if spec.suspend or found.status.ended else min(spec.parallelism, left)
    _check_replicas(count, "spec.parallelism")
    labels = dict.fromkeys(("job-name", "batch.kubernetes.io/job-name"), found.metadata.name)
    gang = yield from _own_group(found)
    for index in range(count):
        indexed = {"batch.kubernetes.io/job-completion-index": str(index)} if spec.completion_mode == "Indexed" else {}
        yield _pod(found, f"{found.metadata.name}-{index}", spec.template, labels | indexed, gang)


def _own_group(workload: _Workload) -> Generator[Manifest, None, Document]:
    """The PodGroup that Volcano's controller makes for a workload that asks for one. Returns the pods' annotations."""
    meta = workload.metadata
    if (min_member := meta.annotations.get(volcano.MIN_MEMBER)) is None:
        return {}
    name = f"{meta.name}-{workload.kind.lower()}"
    yield _group(name, meta.namespace, minMember=min_member, queue=meta.annotations.get(volcano.QUEUE))
    return {volcano.GROUP: name}


def _group(name: str, namespace: str, **spec: object) -> Manifest:
    metadata = {"name": name, "namespace": namespace}
    return {"apiVersion": GroupApi.VOLCANO.value, "kind": "PodGroup", "metadata": metadata, "spec": spec}


def _volcano_job(document: Document) -> Iterator[Manifest]:
    found = convert(document, _VolcanoJob)
    job, meta = found.spec, found.metadata
    tasks = {task.name or f"default{index}": task for index, task in enumerate(job.tasks)}
    total = sum(task.replicas for task in job.tasks)
    _check_replicas(total, "spec.tasks")
    if len(tasks) < len(job.tasks):
        raise InputError("spec.tasks: two tasks have the same name; rename one")
    minimums = {name: _task_minimum(name, task) for name, task in tasks.items()}
    if job.min_available > total:
        raise InputError(f"spec.minAvailable: {job.min_available} is more than the {total} replicas; lower it")
    if found.status.state.phase in _VOLCANO_ENDED:
        return
    min_member = job.min_available or sum(minimums.values())
    yield _group(
        meta.name,
        meta.namespace,
        minMember=min_member,
        minTaskMember=minimums,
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
            yield _claim(claim, meta.namespace, volume.volume_claim, {})
    job_labels = _passed_on(meta.labels) | {"volcano.sh/job-name": meta.name, "volcano.sh/queue-name": job.queue}
    job_annotations = _passed_on(meta.annotations) | _deadlock(tasks, minimums, min_member)
    for name, task in tasks.items():
        labels = job_labels | {volcano.TASK: name}
        annotations = job_annotations | {volcano.GROUP: meta.name, volcano.TASK: name}
        if task.topology_policy:
            annotations[volcano.POLICY] = task.topology_policy
        defaults = {"schedulerName": job.scheduler_name, "priorityClassName": job.priority_class_name}
        spec = {key: task.template.spec.get(key) or value for key, value in defaults.items()}
        spec |= _with_volumes(task.template, claims)
        for index in range(task.replicas):
            numbered = labels | {"volcano.sh/task-index": str(index)}
            if task.partition_policy:
                numbered[volcano.PARTITION] = str(index // task.partition_policy.partition_size)
            yield _pod(found, f"{meta.name}-{name}-{index}", task.template, numbered, annotations, spec)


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


EXPANDERS: dict[Kind, Callable[[Document], Iterator[Manifest]]] = {
    ("apps", "Deployment"): _replicated,
    ("apps", "ReplicaSet"): _replicated,
    ("", "ReplicationController"): _replicated,
    ("apps", "StatefulSet"): _stateful,
    ("batch", "Job"): _job,
    ("batch.volcano.sh", "Job"): _volcano_job,
    ("leaderworkerset.x-k8s.io", "LeaderWorkerSet"): _leaders_and_workers,
}


def pod_count(document: Document) -> int:
    """How many pods a manifest stands for, without keeping them."""
    if (expand := EXPANDERS.get(kind_of(document))) is None:
        return int(kind_of(document) == ("", "Pod"))
    return at(describe(document), lambda: sum(part["kind"] == "Pod" for part in expand(document)))


def _pod(
    owner: _Workload | _VolcanoJob | _LeaderWorkerSet,
    name: str,
    template: _PodTemplate,
    labels: Document | None = None,
    annotations: Document | None = None,
    spec: Document | None = None,
) -> Manifest:
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": name,
            "namespace": owner.metadata.namespace or DEFAULT_NAMESPACE,
            "labels": {**template.metadata.labels, **(labels or {})},
            "annotations": {**template.metadata.annotations, **(annotations or {})},
            "ownerReferences": [{"kind": owner.kind, "name": owner.metadata.name, "controller": True}],
        },
        "spec": {**template.spec, **(spec or {})},
    }


def _check_replicas(count: int, path: str) -> None:
    if count > MAX_REPLICAS:
        raise InputError(f"{path}: {count} pods are past the limit of {MAX_REPLICAS} for one workload; plan fewer")
