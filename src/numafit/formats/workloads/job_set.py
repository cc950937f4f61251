"""JobSet: several copies each of several Jobs."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct, field

from numafit.formats.parsing.schema import Document, Metadata, convert, texts
from numafit.formats.workloads.parts import (
    Child,
    ClaimTemplate,
    Manifest,
    OwningObject,
    PodTemplate,
    ReplicaCount,
    Surroundings,
    alone_in_domain,
    appended,
    check_replicas,
    child,
    merged,
    own_claims,
    with_volumes,
)
from numafit.model.errors import InputError, shown

API_VERSION = "jobset.x-k8s.io/v1alpha2"
PREFIX, _ALPHA = "jobset.sigs.k8s.io/", "alpha.jobset.sigs.k8s.io/"
EXCLUSIVE, BY_NODE_SELECTOR = f"{_ALPHA}exclusive-topology", f"{_ALPHA}node-selector"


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
    depends_on: list[_Prerequisite] = []


class _ClaimPolicy(Struct):
    templates: list[ClaimTemplate] = []


class _JobSetSpec(Struct, rename="camel"):
    replicated_jobs: list[_ReplicatedJob]
    suspend: bool = False
    volume_claim_policies: list[_ClaimPolicy] = []


class _JobSetStatus(Struct, rename="camel"):
    terminal_state: str = ""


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
        for index, name in enumerate(names[job.name]):
            own = {"completionMode": "Indexed"} | job.template.spec
            own["template"] = _pod_template(found, job, index, template, claims)
            marks = {"annotations": job.template.metadata.annotations}
            yield Child(child(found, "batch/v1", "Job", name, {"metadata": marks, "spec": own}), tuple(after))


def _pod_template(
    owner: _JobSet, job: _ReplicatedJob, index: int, template: PodTemplate, claims: dict[str, str]
) -> Manifest:
    meta = owner.metadata
    key = f"{meta.namespace or 'default'}_{meta.name}-{job.name}-{index}"
    marks = {"jobset-name": meta.name, "replicatedjob-name": job.name, "job-index": str(index), "job-key": key}
    containers = [template.spec.get("containers"), template.spec.get("initContainers")]
    mounted = {name: claim for name, claim in claims.items() if name in _mounts(containers)}
    spec = template.spec | with_volumes(template, mounted)
    wishes = texts(job.template.metadata.annotations)
    wishes = wishes if EXCLUSIVE in wishes else texts(meta.annotations)
    if EXCLUSIVE in wishes and BY_NODE_SELECTOR in wishes:
        spec = merged(spec, {"nodeSelector": {f"{_ALPHA}namespaced-job": key}})
        spec |= appended(spec, "tolerations", [{"key": f"{_ALPHA}no-schedule", "operator": "Exists"}])
    elif EXCLUSIVE in wishes:
        spec |= alone_in_domain(spec, wishes[EXCLUSIVE], f"{PREFIX}job-key", key, everywhere=True)
    labels = template.metadata.labels | {PREFIX + name: value for name, value in marks.items()}
    return {"metadata": {"labels": labels, "annotations": template.metadata.annotations}, "spec": spec}


class _Mount(Struct):
    name: str = ""


class _Mounting(Struct, rename="camel"):
    volume_mounts: list[_Mount] = []


def _mounts(lists: list[Any]) -> set[str]:
    containers = (each for listed in lists for each in convert(listed or [], list[_Mounting], "containers"))
    return {mount.name for each in containers for mount in each.volume_mounts}
