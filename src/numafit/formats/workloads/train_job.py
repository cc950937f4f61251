"""Kubeflow's TrainJob: its runtime's JobSet, with the job's own sizes and patches."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct, field

from numafit.formats.annotations.dialects import volcano
from numafit.formats.core.pod import DEFAULT_NAMESPACE
from numafit.formats.kinds import Kind, describe
from numafit.formats.parsing.schema import Document, Metadata, at, convert
from numafit.formats.workloads import job_set
from numafit.formats.workloads.parts import (
    CannotExpand,
    Child,
    Manifest,
    OwningObject,
    PodTemplate,
    ReplicaCount,
    Surroundings,
    child,
    merged,
    pod_group,
)
from numafit.model.errors import shown

GROUP = "trainer.kubeflow.org"
RUNTIMES: tuple[Kind, Kind] = (GROUP, "ClusterTrainingRuntime"), (GROUP, "TrainingRuntime")
_STEP, _NODE = f"{GROUP}/trainjob-ancestor-step", "node"


class _RuntimeName(Struct):
    name: str
    kind: str = RUNTIMES[0][1]


class _Trainer(Struct, rename="camel"):
    image: str | None = None
    num_nodes: ReplicaCount | None = None
    resources_per_node: dict[str, Any] | None = None


class _Target(Struct):
    name: str


class _Override(Struct, rename="camel"):
    target_jobs: list[_Target] = []
    metadata: dict[str, Any] = {}
    spec: dict[str, Any] = {}


class _PatchedRuntime(Struct):
    template: dict[str, Any] = {}


class _RuntimePatch(Struct, rename="camel"):
    training_runtime_spec: _PatchedRuntime = field(default_factory=_PatchedRuntime)


class _TrainJobSpec(Struct, rename="camel"):
    runtime_ref: _RuntimeName
    trainer: _Trainer = field(default_factory=_Trainer)
    suspend: bool = False
    runtime_patches: list[_RuntimePatch] = []
    # The forms that patches had in Trainer 2.1 and 2.0.
    annotations: dict[str, Any] = {}
    pod_template_overrides: list[_Override] = []
    pod_spec_overrides: list[dict[str, Any]] = []


class _TrainCondition(Struct):
    type: str = ""
    status: str | bool = ""


class _TrainJobStatus(Struct):
    conditions: list[_TrainCondition] = []


class _TrainJob(OwningObject):
    spec: _TrainJobSpec
    status: _TrainJobStatus = field(default_factory=_TrainJobStatus)


class _Mpi(Struct, rename="camel"):
    run_launcher_as_node: bool = False


class _MlPolicy(Struct, rename="camel"):
    num_nodes: ReplicaCount = 1
    mpi: _Mpi | None = None


class _RuntimeSpec(Struct, rename="camel"):
    template: dict[str, Any]
    ml_policy: _MlPolicy | None = None
    pod_group_policy: dict[str, dict[str, Any]] = {}


class _StepSpec(Struct):
    template: PodTemplate
    parallelism: ReplicaCount = 1


class _StepTemplate(Struct):
    spec: _StepSpec
    metadata: Metadata = field(default_factory=Metadata)


class _Step(Struct):
    name: str
    template: _StepTemplate


class _Steps(Struct, rename="camel"):
    replicated_jobs: list[_Step]


class _SetTemplate(Struct):
    spec: _Steps
    metadata: Metadata = field(default_factory=Metadata)


def train_job(document: Document, surroundings: Surroundings) -> Iterator[Manifest | Child]:
    found = convert(document, _TrainJob)
    meta, spec, wanted = found.metadata, found.spec, found.spec.runtime_ref
    ended = (each.type in ("Complete", "Failed") for each in found.status.conditions if each.status in ("True", True))
    if spec.suspend or any(ended):
        return
    namespace = "" if wanted.kind == RUNTIMES[0][1] else meta.namespace or DEFAULT_NAMESPACE
    if (manifest := surroundings.find((GROUP, wanted.kind), namespace, wanted.name)) is None:
        raise CannotExpand(f"its {wanted.kind} {shown(wanted.name)} is not in the files; add it")
    runtime = at(describe(manifest), convert, manifest.get("spec"), _RuntimeSpec, "spec")
    template = merged(runtime.template, {"metadata": {"annotations": spec.annotations}})
    for patch in spec.runtime_patches:
        template = merged(template, patch.training_runtime_spec.template)
    parsed = at(describe(manifest), convert, template, _SetTemplate, "spec.template")
    steps = parsed.spec.replicated_jobs
    counts = [_count(step, spec.trainer, runtime.ml_policy) for step in steps]
    gang = {volcano.GROUP: meta.name} if runtime.pod_group_policy else {}
    if gang:
        yield pod_group(
            meta.name,
            meta.namespace,
            minMember=sum(counts),
            queue=parsed.metadata.annotations.get(volcano.QUEUE),
            networkTopology=runtime.pod_group_policy.get("volcano", {}).get("networkTopology"),
        )
    jobs = [_patch(step, count, spec, runtime.ml_policy, gang) for step, count in zip(steps, counts, strict=True)]
    template = merged(template, {"spec": {"replicatedJobs": jobs}})
    yield Child(child(found, job_set.API_VERSION, "JobSet", meta.name, template))


def _trains(step: _Step) -> bool:
    return step.template.metadata.labels.get(_STEP) == "trainer"


def _count(step: _Step, trainer: _Trainer, policy: _MlPolicy | None) -> int:
    own = policy.num_nodes if policy and _trains(step) else step.template.spec.parallelism
    if trainer.num_nodes is None:
        return own
    if not (policy and policy.mpi):
        return trainer.num_nodes if _trains(step) else own
    if step.name != _NODE:
        return own
    return max(trainer.num_nodes - 1, 1) if policy.mpi.run_launcher_as_node else trainer.num_nodes


def _patch(step: _Step, count: int, spec: _TrainJobSpec, policy: _MlPolicy | None, gang: Document) -> Manifest:
    pod: Manifest = {"metadata": {"annotations": gang}, "spec": {}}
    older = [{"targetJobs": each.get("targetJobs"), "spec": each} for each in spec.pod_spec_overrides]
    for override in (*convert(older, list[_Override], "spec.podSpecOverrides"), *spec.pod_template_overrides):
        if any(target.name == step.name for target in override.target_jobs):
            pod = merged(pod, {"metadata": override.metadata, "spec": override.spec})
    is_node = _trains(step) or (policy and policy.mpi and policy.mpi.run_launcher_as_node and step.name == _NODE)
    containers = convert(step.template.spec.template.spec.get("containers"), list[_Target], "containers")
    if is_node and _Target(_NODE) in containers:
        image = spec.trainer.image if _trains(step) else None
        sized = {"name": _NODE, "image": image, "resources": spec.trainer.resources_per_node}
        pod = merged(pod, {"spec": {"containers": [sized]}})
    job = {"spec": {"parallelism": count, "completions": count, "template": pod}}
    return {"name": step.name, "replicas": 1 if _trains(step) else None, "template": job}
