"""Kubernetes' own workloads."""

from collections.abc import Generator, Iterator
from typing import Any

from msgspec import Struct, field

from numafit.formats.annotations.dialects import volcano
from numafit.formats.parsing.schema import Document, convert
from numafit.formats.workloads.min_resources import min_resources
from numafit.formats.workloads.parts import (
    ClaimTemplate,
    Manifest,
    OwningObject,
    PodTemplate,
    ReplicaCount,
    Surroundings,
    appended,
    check_replicas,
    own_claims,
    pod,
    pod_group,
    with_volumes,
    without_volumes,
)
from numafit.formats.workloads.strategy import StrategySpec

JOB_INDEX = "batch.kubernetes.io/job-completion-index"

_DAEMONS_TOLERATE = {"not-ready": "NoExecute", "unreachable": "NoExecute"} | dict.fromkeys(
    ("disk-pressure", "memory-pressure", "pid-pressure", "unschedulable"), "NoSchedule"
)


class _Ordinals(Struct):
    start: ReplicaCount = 0


class _WorkloadSpec(StrategySpec, rename="camel", kw_only=True):
    template: PodTemplate
    replicas: ReplicaCount = 1
    parallelism: ReplicaCount = 1
    completions: ReplicaCount | None = None
    suspend: bool = False
    completion_mode: str = ""
    ordinals: _Ordinals = field(default_factory=_Ordinals)
    volume_claim_templates: list[ClaimTemplate] = []


class _JobCondition(Struct):
    type: str = ""
    status: str | bool = ""


class _WorkloadStatus(Struct, rename="camel"):
    succeeded: ReplicaCount = 0
    completion_time: Any = None
    conditions: list[_JobCondition] = []

    @property
    def ended(self) -> bool:
        failed = (each for each in self.conditions if each.type == "Failed" and each.status in ("True", True))
        return bool(self.completion_time or any(failed))


class _Workload(OwningObject):
    spec: _WorkloadSpec
    status: _WorkloadStatus = field(default_factory=_WorkloadStatus)


def replicated(document: Document, _: Surroundings) -> Iterator[Manifest]:
    found = convert(document, _Workload)
    check_replicas(found.spec.replicas, "spec.replicas")
    gang = yield from _own_group(found)
    for index in range(found.spec.replicas):
        yield pod(found, f"{found.metadata.name}-{index}", found.spec.template, annotations=gang)


def stateful_set(document: Document, _: Surroundings) -> Iterator[Manifest]:
    found = convert(document, _Workload)
    check_replicas(found.spec.replicas, "spec.replicas")
    spec, gang = found.spec, (yield from _own_group(found))
    template = without_volumes(spec.template, spec.volume_claim_templates)
    for index in range(spec.ordinals.start, spec.ordinals.start + spec.replicas):
        name = f"{found.metadata.name}-{index}"
        labels = ordinal_labels(name, index)
        volumes = yield from own_claims(found.metadata, name, spec.volume_claim_templates)
        yield pod(found, name, template, labels, gang, with_volumes(template, volumes))


def daemon_set(document: Document, _: Surroundings) -> Iterator[Manifest]:
    """One pod, of which each node that it selects gets a copy."""
    found = convert(document, _Workload)
    template = found.spec.template
    taints = _DAEMONS_TOLERATE | ({"network-unavailable": "NoSchedule"} if template.spec.get("hostNetwork") else {})
    added = [{"key": f"node.kubernetes.io/{key}", "operator": "Exists", "effect": how} for key, how in taints.items()]
    yield pod(found, found.metadata.name, template, spec=appended(template.spec, "tolerations", added))


def job(document: Document, _: Surroundings) -> Iterator[Manifest]:
    found = convert(document, _Workload)
    spec = found.spec
    left = spec.parallelism if spec.completions is None else spec.completions - found.status.succeeded
    count = 0 if spec.suspend or found.status.ended else min(spec.parallelism, left)
    check_replicas(count, "spec.parallelism")
    labels = job_labels(found.metadata.name)
    gang = yield from _own_group(found)
    for index in range(count):
        indexed = {JOB_INDEX: str(index)} if spec.completion_mode == "Indexed" else {}
        yield pod(found, f"{found.metadata.name}-{index}", spec.template, labels | indexed, gang)


def ordinal_labels(name: str, index: int) -> dict[str, str]:
    """What a StatefulSet gives each of its pods."""
    return {"statefulset.kubernetes.io/pod-name": name, "apps.kubernetes.io/pod-index": str(index)}


def job_labels(name: str) -> dict[str, str]:
    return dict.fromkeys(("job-name", "batch.kubernetes.io/job-name"), name)


def _own_group(workload: _Workload) -> Generator[Manifest, None, Document]:
    """The PodGroup that Volcano's controller makes for a workload that asks for one. Returns the pods' annotations."""
    meta = workload.metadata
    if (min_member := meta.annotations.get(volcano.MIN_MEMBER)) is None:
        return {}
    name = f"{meta.name}-{workload.kind.lower()}"
    members = convert(min_member, ReplicaCount, f"metadata.annotations: {volcano.MIN_MEMBER}")
    reserved, queue = min_resources([(workload.spec.template.spec, members)]), meta.annotations.get(volcano.QUEUE)
    yield pod_group(name, meta.namespace, minMember=members, minResources=reserved, queue=queue)
    return {volcano.GROUP: name}
