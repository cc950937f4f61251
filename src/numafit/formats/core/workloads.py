"""The pods that a workload's controller would create."""

from collections.abc import Callable, Generator, Iterator
from typing import Annotated, Any

from msgspec import Meta, Struct, field

from numafit.formats.annotations.dialects import volcano
from numafit.formats.core.pod import DEFAULT_NAMESPACE
from numafit.formats.kinds import Kind, describe, kind_of
from numafit.formats.parsing.schema import Document, Metadata, at, convert
from numafit.model.batch import GroupApi
from numafit.model.errors import InputError

MAX_REPLICAS = 200_000

_ReplicaCount = Annotated[int, Meta(ge=0)]
Manifest = dict[str, Any]


class _PodTemplate(Struct):
    spec: dict[str, Any]
    metadata: Metadata = field(default_factory=Metadata)


class _ClaimTemplate(Struct):
    metadata: Metadata
    spec: dict[str, Any] = {}


class _WorkloadSpec(Struct, rename="camel"):
    template: _PodTemplate
    replicas: _ReplicaCount = 1
    parallelism: _ReplicaCount = 1
    completions: _ReplicaCount | None = None
    suspend: bool = False
    volume_claim_templates: list[_ClaimTemplate] = []


class _WorkloadStatus(Struct, rename="camel"):
    succeeded: _ReplicaCount = 0
    completion_time: Any = None


class _Workload(Struct):
    kind: str
    metadata: Metadata
    spec: _WorkloadSpec
    status: _WorkloadStatus = field(default_factory=_WorkloadStatus)


class _Task(Struct, rename="camel"):
    template: _PodTemplate
    name: str = ""
    replicas: _ReplicaCount = 0
    min_available: _ReplicaCount | None = None
    topology_policy: str = ""


class _JobSpec(Struct, rename="camel"):
    tasks: list[_Task]
    scheduler_name: str = "volcano"
    queue: str = "default"
    min_available: _ReplicaCount = 0
    priority_class_name: str = ""
    network_topology: dict[str, Any] = {}


class _VolcanoJob(Struct):
    kind: str
    metadata: Metadata
    spec: _JobSpec


def _replicated(document: Document) -> Iterator[Manifest]:
    found = convert(document, _Workload)
    _check_replicas(found.spec.replicas, "spec.replicas")
    gang = yield from _own_group(found)
    for index in range(found.spec.replicas):
        yield _pod(found, f"{found.metadata.name}-{index}", found.spec.template, annotations=gang)


def _stateful(document: Document) -> Iterator[Manifest]:
    found = convert(document, _Workload)
    _check_replicas(found.spec.replicas, "spec.replicas")
    template, gang = found.spec.template, (yield from _own_group(found))
    for index in range(found.spec.replicas):
        name = f"{found.metadata.name}-{index}"
        volumes = [
            {"name": claim.metadata.name, "persistentVolumeClaim": {"claimName": f"{claim.metadata.name}-{name}"}}
            for claim in found.spec.volume_claim_templates
        ]
        labels = {"statefulset.kubernetes.io/pod-name": name, "apps.kubernetes.io/pod-index": str(index)}
        listed = convert(template.spec.get("volumes") or [], list[Any], "spec.template.spec.volumes")
        for claim in found.spec.volume_claim_templates:
            meta = {"name": f"{claim.metadata.name}-{name}", "namespace": found.metadata.namespace}
            yield {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": meta, "spec": claim.spec}
        yield _pod(found, name, template, labels, gang, {"volumes": listed + volumes} if volumes else {})


def _job(document: Document) -> Iterator[Manifest]:
    found = convert(document, _Workload)
    spec = found.spec
    left = spec.parallelism if spec.completions is None else spec.completions - found.status.succeeded
    count = 0 if spec.suspend or found.status.completion_time else min(spec.parallelism, left)
    _check_replicas(count, "spec.parallelism")
    labels = dict.fromkeys(("job-name", "batch.kubernetes.io/job-name"), found.metadata.name)
    gang = yield from _own_group(found)
    for index in range(count):
        yield _pod(found, f"{found.metadata.name}-{index}", spec.template, labels, gang)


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
    if job.min_available > total:
        raise InputError(f"spec.minAvailable: {job.min_available} is more than the {total} replicas; lower it")
    minimums = {
        name: task.replicas if task.min_available is None else task.min_available for name, task in tasks.items()
    }
    yield _group(
        meta.name,
        meta.namespace,
        minMember=job.min_available or sum(minimums.values()),
        minTaskMember=minimums,
        queue=job.queue,
        priorityClassName=job.priority_class_name,
        networkTopology=job.network_topology,
    )
    for name, task in tasks.items():
        labels = {volcano.TASK: name, "volcano.sh/job-name": meta.name, "volcano.sh/queue-name": job.queue}
        annotations = {volcano.GROUP: meta.name, volcano.TASK: name}
        if task.topology_policy:
            annotations[volcano.POLICY] = task.topology_policy
        defaults = {"schedulerName": job.scheduler_name, "priorityClassName": job.priority_class_name}
        spec = {key: task.template.spec.get(key) or value for key, value in defaults.items()}
        for index in range(task.replicas):
            yield _pod(found, f"{meta.name}-{name}-{index}", task.template, labels, annotations, spec)


EXPANDERS: dict[Kind, Callable[[Document], Iterator[Manifest]]] = {
    ("apps", "Deployment"): _replicated,
    ("apps", "ReplicaSet"): _replicated,
    ("", "ReplicationController"): _replicated,
    ("apps", "StatefulSet"): _stateful,
    ("batch", "Job"): _job,
    ("batch.volcano.sh", "Job"): _volcano_job,
}


def pod_count(document: Document) -> int:
    """How many pods a manifest stands for, without keeping them."""
    if (expand := EXPANDERS.get(kind_of(document))) is None:
        return int(kind_of(document) == ("", "Pod"))
    return at(describe(document), lambda: sum(part["kind"] == "Pod" for part in expand(document)))


def _pod(
    owner: _Workload | _VolcanoJob,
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
