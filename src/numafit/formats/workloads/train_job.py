"""Kubeflow's TrainJob: its runtime's JobSet, with the job's own sizes and patches."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct, field

from numafit.formats.annotations.dialects import volcano
from numafit.formats.annotations.markers import NOT_CREATED
from numafit.formats.core.pod import DEFAULT_NAMESPACE
from numafit.formats.kinds import Kind, describe
from numafit.formats.parsing.schema import Document, Metadata, at, convert
from numafit.formats.workloads import job_set
from numafit.formats.workloads.min_resources import min_resources, requests_alone
from numafit.formats.workloads.parts import (
    CannotExpand,
    Child,
    Manifest,
    OwningObject,
    PodTemplate,
    ReplicaCount,
    Surroundings,
    child,
    container,
    containers_of,
    merged,
    pod_group,
)
from numafit.model.errors import shown

GROUP = "trainer.kubeflow.org"
RUNTIMES: tuple[Kind, Kind] = (GROUP, "ClusterTrainingRuntime"), (GROUP, "TrainingRuntime")
_STEP, _NODE = f"{GROUP}/trainjob-ancestor-step", "node"
_SINGLE_STEPS = ("trainer", "dataset-initializer", "model-initializer")
_TRAINER_PORT = 29500
FLUX_INSTALLER = "flux-installer"
_FLUX_IMAGE = "ghcr.io/converged-computing/flux-view-ubuntu:tag-jammy"


class _RuntimeName(Struct):
    name: str
    kind: str = RUNTIMES[0][1]


class _EnvVar(Struct):
    name: str
    value: Any = None


class _Environment(Struct):
    name: str = ""
    env: list[_EnvVar] = []


class _Trainer(Struct, rename="camel"):
    env: list[_EnvVar] = []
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
    trainer: _Trainer | None = None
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
    torch: dict[str, Any] | None = None
    jax: dict[str, Any] | None = None
    xgboost: dict[str, Any] | None = None
    flux: dict[str, Any] | None = None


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


class _Step(Struct, rename="camel"):
    name: str
    template: _StepTemplate
    replicas: ReplicaCount = 1
    depends_on: list[_Target] = []


class _StartupPolicy(Struct, rename="camel"):
    startup_policy_order: str = ""


class _Steps(Struct, rename="camel"):
    replicated_jobs: list[_Step]
    startup_policy: _StartupPolicy = field(default_factory=_StartupPolicy)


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
    counts = [_count(step, spec.trainer or _Trainer(), runtime.ml_policy) for step in steps]
    gang = {volcano.GROUP: meta.name} if runtime.pod_group_policy else {}
    if gang:
        gang |= _deadlock(parsed.spec, counts)
    jobs = [_patch(step, count, spec, runtime.ml_policy, gang) for step, count in zip(steps, counts, strict=True)]
    template = merged(template, {"spec": {"replicatedJobs": jobs}})
    if gang:
        patched = convert(template, _SetTemplate, "spec.template")
        yield pod_group(meta.name, meta.namespace, minMember=sum(counts), **_for_volcano(runtime, patched, counts))
    yield Child(child(found, job_set.API_VERSION, "JobSet", meta.name, template))


def _for_volcano(runtime: _RuntimeSpec, template: _SetTemplate, counts: list[int]) -> Manifest:
    """A PodGroup for coscheduling has only minResources, which asks no more than that the whole gang fits."""
    if (policy := runtime.pod_group_policy.get("volcano")) is None:
        return {}
    specs = [step.template.spec.template.spec for step in template.spec.replicated_jobs]
    classes = (spec.get("priorityClassName") for spec in specs[::-1])
    return {
        "minResources": min_resources(zip(map(requests_alone, specs), counts, strict=False)),
        "queue": template.metadata.annotations.get(volcano.QUEUE),
        "priorityClassName": next(filter(None, classes), None),
        "networkTopology": policy.get("networkTopology"),
    }


def _deadlock(spec: _Steps, counts: list[int]) -> Manifest:
    """The gang counts the pods of every job, also of those that the JobSet makes only once others run."""
    steps, in_order = spec.replicated_jobs, spec.startup_policy.startup_policy_order == "InOrder"
    later = [step.name for index, step in enumerate(steps) if step.depends_on or (in_order and index)]
    at_first = sum(count * _replicas(step) for step, count in zip(steps, counts, strict=True) if step.name not in later)
    if not later or at_first >= sum(counts):
        return {}
    hold = "startupPolicy" if in_order else "dependsOn"
    cause = f"its gang counts job {later[0]}, whose pods {hold} holds back until the gang runs"
    return {NOT_CREATED: f"{cause}; remove {hold} or podGroupPolicy from its runtime"}


def _replicas(step: _Step) -> int:
    return 1 if step.template.metadata.labels.get(_STEP) in _SINGLE_STEPS else step.replicas


def _trains(step: _Step) -> bool:
    return step.template.metadata.labels.get(_STEP) == "trainer"


def _count(step: _Step, trainer: _Trainer, policy: _MlPolicy | None) -> int:
    own = max(policy.num_nodes if policy and _trains(step) else step.template.spec.parallelism, 1)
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
    if spec.trainer:
        pod = merged(pod, {"spec": _node_container(step, spec.trainer, policy)})
    if policy and policy.flux is not None and step.name == _NODE:
        pod = merged(pod, {"spec": {"initContainers": [_flux_installer(step, spec.trainer or _Trainer())]}})
    job = {"spec": {"parallelism": count, "completions": count, "template": pod}}
    return {"name": step.name, "replicas": _replicas(step), "template": job}


def _node_container(step: _Step, trainer: _Trainer, policy: _MlPolicy | None) -> Manifest:
    own = step.template.spec.template.spec
    names = [each.name for each in containers_of(own)]
    if _NODE not in names:
        return {}
    patch: Manifest = {"name": _NODE, "image": trainer.image if _trains(step) else None}
    # Without an mlPolicy the controller leaves the resources as the runtime has them.
    if policy and (_trains(step) or (policy.mpi and policy.mpi.run_launcher_as_node and step.name == _NODE)):
        patch["resources"] = trainer.resources_per_node
    if policy and _trains(step) and (policy.torch, policy.jax, policy.xgboost) != (None, None, None):
        patch["ports"] = _with_trainer_port(own["containers"][names.index(_NODE)].get("ports"))
    return {"containers": [patch]}


def _with_trainer_port(written: object) -> list[Manifest]:
    """The port has no name, so the controller takes any other without one for the same."""
    ports = list(convert(written or [], list[dict[str, Any]], "ports"))
    same = (i for i, port in enumerate(ports) if port.get("containerPort") == _TRAINER_PORT or not port.get("name"))
    index = next(same, len(ports))
    return [*ports[:index], {"containerPort": _TRAINER_PORT}, *ports[index + 1 :]]


def _flux_installer(step: _Step, trainer: _Trainer) -> Manifest:
    """It asks for nothing, so its pod is no longer Guaranteed."""
    listed = convert(step.template.spec.template.spec.get("containers") or [], list[_Environment], "containers")
    variables = [variable for each in listed if each.name == _NODE for variable in each.env] + trainer.env
    image = {each.name: each.value for each in variables}.get("FLUX_VIEW_IMAGE")
    return container(FLUX_INSTALLER, image or _FLUX_IMAGE, {})
