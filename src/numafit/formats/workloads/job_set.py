"""JobSet: several copies each of several Jobs."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from msgspec import Struct, field

from numafit.formats.annotations.markers import NOT_CREATED
from numafit.formats.core.pod import DEFAULT_NAMESPACE
from numafit.formats.parsing.schema import Document, Metadata, convert, texts
from numafit.formats.workloads.keys import sha1_key
from numafit.formats.workloads.parts import (
    Child,
    ClaimTemplate,
    Manifest,
    OwningObject,
    PodTemplate,
    ReplicaCount,
    Surroundings,
    appended,
    check_replicas,
    child,
    merged,
    own_claims,
    with_volumes,
)
from numafit.formats.workloads.pod_affinity import alone_in_domain
from numafit.model.errors import InputError, shown

API_VERSION = "jobset.x-k8s.io/v1alpha2"
PREFIX, _ALPHA = "jobset.sigs.k8s.io/", "alpha.jobset.sigs.k8s.io/"
EXCLUSIVE, BY_NODE_SELECTOR = f"{_ALPHA}exclusive-topology", f"{_ALPHA}node-selector"
JOB_KEY = f"{PREFIX}job-key"
_NO_LEADER = (
    "exclusive-topology lets a job's pods follow the one of index 0, and it has none; set completionMode: Indexed"
)


class _Prerequisite(Struct):
    name: str
    status: str = "Ready"


class _JobTemplate(Struct):
    spec: dict[str, Any]
    metadata: Metadata = field(default_factory=Metadata)


class _ReplicatedJob(Struct, rename="camel"):
    name: str
    template: _JobTemplate
    replicas: ReplicaCount = 1
    group_name: str = "default"
    depends_on: list[_Prerequisite] = []


class _ClaimPolicy(Struct):
    templates: list[ClaimTemplate] = []


class _Coordinator(Struct, rename="camel"):
    replicated_job: str
    job_index: int = 0
    pod_index: int = 0


class _Network(Struct):
    subdomain: str = ""


class _JobSetSpec(Struct, rename="camel"):
    replicated_jobs: list[_ReplicatedJob]
    suspend: bool = False
    volume_claim_policies: list[_ClaimPolicy] = []
    coordinator: _Coordinator | None = None
    network: _Network = field(default_factory=_Network)


class _JobSetStatus(Struct, rename="camel"):
    terminal_state: str = ""
    restarts: int = 0


class _JobSet(OwningObject):
    spec: _JobSetSpec
    status: _JobSetStatus = field(default_factory=_JobSetStatus)


def job_set(document: Document, _: Surroundings) -> Iterator[Manifest | Child]:
    found = convert(document, _JobSet)
    meta, spec = found.metadata, found.spec
    check_replicas(sum(job.replicas for job in spec.replicated_jobs), "spec.replicatedJobs")
    if spec.suspend or found.status.terminal_state:
        return
    templates = [template for policy in spec.volume_claim_policies for template in policy.templates]
    claims = yield from own_claims(meta, meta.name, templates)
    names: dict[str, list[str]] = {}
    waits_for: dict[str, tuple[str, ...]] = {}
    job_labels = _job_labels(found)
    for number, job in enumerate(spec.replicated_jobs):
        path, after = f"spec.replicatedJobs[{number}]", list[str]()
        if job.name in names:
            raise InputError(f"{path}: two replicated jobs have the same name; rename one")
        for earlier in job.depends_on:
            if earlier.name not in names:
                raise InputError(f"{path}.dependsOn: {shown(earlier.name)} is no earlier job; name one that is")
            after += names[earlier.name] if earlier.status == "Complete" else waits_for[earlier.name]
        names[job.name] = [f"{meta.name}-{job.name}-{index}" for index in range(job.replicas)]
        waits_for[job.name] = tuple(after)
        template = convert(job.template.spec.get("template"), PodTemplate, f"{path}.template.spec.template")
        for name in names[job.name]:
            # Only the set's own `suspend` counts.
            own = job.template.spec | {"completionMode": _completion_mode(job), "suspend": False}
            own["template"] = _pod_template(meta, job, name, template, claims, next(job_labels))
            marks = {"annotations": job.template.metadata.annotations}
            yield Child(child(found, "batch/v1", "Job", name, {"metadata": marks, "spec": own}), tuple(after))


def _completion_mode(job: _ReplicatedJob) -> object:
    return job.template.spec.get("completionMode") or "Indexed"


def _job_labels(owner: _JobSet) -> Iterator[dict[str, str]]:
    """Those of each Job's pods, in the order of the Jobs."""
    meta, spec = owner.metadata, owner.spec
    jobs = [(job, index) for job in spec.replicated_jobs for index in range(job.replicas)]
    sizes, seen = Counter(job.group_name for job, _ in jobs), Counter[str]()
    shared = {"jobset-name": meta.name, "restart-attempt": owner.status.restarts, "global-replicas": len(jobs)}
    if meta.uid:
        shared["jobset-uid"] = meta.uid
    if lead := spec.coordinator:
        host = f"{meta.name}-{lead.replicated_job}-{lead.job_index}-{lead.pod_index}"
        shared["coordinator"] = f"{host}.{spec.network.subdomain or meta.name}"
    for number, (job, index) in enumerate(jobs):
        own = {
            "replicatedjob-name": job.name,
            "replicatedjob-replicas": job.replicas,
            "job-index": index,
            "job-global-index": number,
            "job-key": sha1_key(meta.namespace, f"{meta.name}-{job.name}-{index}"),
            "group-name": job.group_name,
            "group-replicas": sizes[job.group_name],
            "job-group-index": seen[job.group_name],
        }
        seen[job.group_name] += 1
        yield {PREFIX + key: str(value) for key, value in (shared | own).items()}


def _pod_template(
    meta: Metadata, job: _ReplicatedJob, name: str, template: PodTemplate, claims: dict[str, str], labels: Manifest
) -> Manifest:
    containers = [template.spec.get("containers"), template.spec.get("initContainers")]
    mounted = {volume: claim for volume, claim in claims.items() if volume in _mounts(containers)}
    spec, annotations = template.spec | with_volumes(template, mounted), template.metadata.annotations
    passed_on: dict[str, str] = {}
    for wishes in map(texts, (meta.annotations, job.template.metadata.annotations)):
        if EXCLUSIVE in wishes:
            passed_on |= {key: wishes[key] for key in (EXCLUSIVE, BY_NODE_SELECTOR) if key in wishes}
    # The controller goes by the Job's annotations, and the webhook by the pod's.
    of_job, of_pod = texts(job.template.metadata.annotations) | passed_on, texts(annotations) | passed_on
    if EXCLUSIVE in of_job and BY_NODE_SELECTOR in of_job:
        selector = {f"{_ALPHA}namespaced-job": f"{meta.namespace or DEFAULT_NAMESPACE}_{name}"}
        toleration = {"key": f"{_ALPHA}no-schedule", "operator": "Exists", "effect": "NoSchedule"}
        spec = merged(spec, {"nodeSelector": selector}) | appended(spec, "tolerations", [toleration])
    if EXCLUSIVE in of_pod and BY_NODE_SELECTOR not in of_pod:
        # A job's pods are alike, so the first to get a node serves as the leader that the others follow.
        spec |= alone_in_domain(spec, of_pod[EXCLUSIVE], JOB_KEY, labels[JOB_KEY], everywhere=True)
        if _completion_mode(job) != "Indexed":
            annotations = annotations | {NOT_CREATED: _NO_LEADER}
    return {"metadata": {"labels": template.metadata.labels | labels, "annotations": annotations}, "spec": spec}


class _Mount(Struct):
    name: str = ""


class _Mounting(Struct, rename="camel"):
    volume_mounts: list[_Mount] = []


def _mounts(lists: list[Any]) -> set[str]:
    containers = (each for listed in lists for each in convert(listed or [], list[_Mounting], "containers"))
    return {mount.name for each in containers for mount in each.volume_mounts}
