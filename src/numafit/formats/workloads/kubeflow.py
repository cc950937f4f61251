"""What Kubeflow's training and MPI operators do beyond the paths in their kinds' descriptions."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

from msgspec import Struct, field

from numafit.formats.annotations.dialects import volcano
from numafit.formats.annotations.markers import NOT_CREATED
from numafit.formats.core.request import Resources
from numafit.formats.parsing.schema import Document, convert
from numafit.formats.workloads.builtin import job_labels
from numafit.formats.workloads.min_resources import first, least_resources, min_resources
from numafit.formats.workloads.parts import (
    CannotExpand,
    Manifest,
    OwningObject,
    PodContainer,
    appended,
    container,
    containers_of,
    with_ports,
)
from numafit.model.errors import shown

TYPE_LABEL, _INDEX, ROLE_LABEL, OPERATOR_LABEL = (
    f"training.kubeflow.org/{name}" for name in ("replica-type", "replica-index", "job-role", "operator-name")
)

# The images are the operator's defaults.
_WAIT_FOR_MASTER = container(
    "init-pytorch", "alpine:3.10", {"cpu": "50m", "memory": "10Mi"}, {"cpu": "100m", "memory": "20Mi"}
)
_DELIVER_KUBECTL = container(
    "kubectl-delivery",
    "ghcr.io/kubeflow/training-v1/kubectl-delivery:latest",
    {"cpu": "100m", "memory": "512Mi", "ephemeral-storage": "5Gi"},
)
INIT_CONTAINERS = _WAIT_FOR_MASTER["name"], _DELIVER_KUBECTL["name"]


class _Framework(Struct, frozen=True):
    container: str
    port_name: str
    port: int
    masters: tuple[str, ...] = ("master",)
    worker_may_lead: bool = False


_FRAMEWORKS = {
    "PyTorchJob": _Framework("pytorch", "pytorchjob-port", 23456, worker_may_lead=True),
    "TFJob": _Framework("tensorflow", "tfjob-port", 2222, ("chief", "master"), worker_may_lead=True),
    "XGBoostJob": _Framework("xgboost", "xgboostjob-port", 9999),
    "PaddleJob": _Framework("paddle", "master", 36543),
    "JAXJob": _Framework("jax", "jaxjob-port", 6666, (), worker_may_lead=True),
}


class _Replicas(Struct):
    replicas: int | None = None


class _SchedulingPolicy(Struct):
    queue: str = ""


class _RunPolicy(Struct, rename="camel"):
    scheduling_policy: _SchedulingPolicy = field(default_factory=_SchedulingPolicy)


class _Spec(Struct, rename="camel"):
    run_policy: _RunPolicy = field(default_factory=_RunPolicy)
    mpi_replica_specs: dict[str, _Replicas] = {}
    run_launcher_as_worker: bool = False
    launcher_creation_policy: str = ""


class _KubeflowJob(OwningObject, rename="camel"):
    api_version: str = ""
    spec: _Spec = field(default_factory=_Spec)


def as_its_operator_would(document: Document, group: Manifest | None, pods: list[Manifest]) -> Iterator[Manifest]:
    """Changes the PodGroup and the pods that the description gives. An MPIJob's launcher comes first."""
    job = convert(document, _KubeflowJob)
    standalone = job.kind == "MPIJob" and "/v2" in job.api_version
    if job.kind == "MPIJob":
        _check_mpi(job.spec.mpi_replica_specs, pods, standalone=standalone)
    if group and group["spec"]["minResources"] is None:
        group["spec"]["minResources"] = _reserved(group, pods, standalone=standalone)
    if standalone:
        _mpi_operator(job, group, pods)
    else:
        _training_operator(job, group, pods)
    if group:
        # With the operator's own name for it, a missing pod joins the gang of those that run.
        group["metadata"]["name"] = job.metadata.name
        for each in pods:
            each["metadata"]["annotations"][volcano.GROUP] = job.metadata.name
        yield group
    yield from pods


def _reserved(group: Manifest, pods: list[Manifest], *, standalone: bool) -> dict[str, str]:
    """Both operators count only the templates' app containers."""
    members = convert(group["spec"]["minMember"], int, "spec.runPolicy.schedulingPolicy.minAvailable")
    alike = groupby(each["spec"].get("containers") for each in pods)
    sets = [(convert(own, list[dict[str, Any]], "template.spec.containers"), len(list(same))) for own, same in alike]
    if standalone:
        specs = ({"containers": own} for own, _ in sets)
        return min_resources(zip(specs, first((count for _, count in sets), members), strict=True))
    # The training operator takes replica types of one priority in a random order.
    return least_resources([({"containers": list(map(_as_counted, own))}, count) for own, count in sets], members)


def _as_counted(written: Document) -> Manifest:
    """Limits count only in a container that has no request at all."""
    resources = convert(written.get("resources") or {}, Resources, "resources")
    return {**written, "resources": {"requests": resources.requests or resources.limits}}


def _check_mpi(sets: dict[str, _Replicas], pods: list[Manifest], *, standalone: bool) -> None:
    for name in sets:
        if name not in ("Launcher", "Worker"):
            raise CannotExpand(
                f"its operator makes no pods for the replica type {shown(name)}; write Launcher or Worker"
            )
    if "Launcher" not in sets or sets["Launcher"].replicas not in (None, 1):
        raise CannotExpand("its operator refuses it without exactly one launcher; give it a Launcher with 1 replica")
    if len(pods) != 1 + (sets.get("Worker", _Replicas()).replicas or 0):
        raise CannotExpand("one of its replica types has no pod template; write one")
    if standalone and "Worker" in sets and not sets["Worker"].replicas:
        raise CannotExpand("its operator refuses a Worker without replicas; give it at least 1, or remove it")


def _training_operator(job: _KubeflowJob, group: Manifest | None, pods: list[Manifest]) -> None:
    if group:  # unlike the MPI operator, it reads no annotation
        group["spec"]["queue"] = job.spec.run_policy.scheduling_policy.queue
    framework = _FRAMEWORKS.get(job.kind)
    has_master = bool(
        framework and any(each["metadata"]["labels"].get(TYPE_LABEL) in framework.masters for each in pods)
    )
    for each in pods:
        labels, spec = each["metadata"]["labels"], each["spec"]
        kind = labels.get(TYPE_LABEL)
        labels[OPERATOR_LABEL] = f"{job.kind.lower()}-controller"
        if framework:
            first_worker = kind == "worker" and labels.get(_INDEX) == "0"
            if kind in framework.masters or (first_worker and framework.worker_may_lead and not has_master):
                labels[ROLE_LABEL] = "master"
            if job.kind == "PyTorchJob" and kind == "worker" and has_master:
                spec |= appended(spec, "initContainers", [_WAIT_FOR_MASTER])
            spec |= _default_port(spec, framework)
        elif kind == "launcher":
            labels[ROLE_LABEL] = "master"
            spec |= appended(spec, "initContainers", [_DELIVER_KUBECTL])


def _default_port(spec: Document, framework: _Framework) -> Manifest:
    listed = containers_of(spec)
    main = next((each for each in listed if each.name == framework.container), next(iter(listed), None))

    def ports(each: PodContainer) -> list[int]:
        missing = each == main and all(port.name != framework.port_name for port in each.ports)
        return [framework.port] * missing

    return with_ports(spec, ports)


def _mpi_operator(job: _KubeflowJob, group: Manifest | None, pods: list[Manifest]) -> None:
    launcher, *workers = pods
    for rank, each in enumerate(pods, 0 if job.spec.run_launcher_as_worker else -1):
        labels = each["metadata"]["labels"]
        labels |= {OPERATOR_LABEL: "mpi-operator", ROLE_LABEL: labels.pop(TYPE_LABEL, "")}
        if rank >= 0:
            labels[_INDEX] = str(rank)
    # A Job stands between the operator and its launcher.
    launcher["metadata"]["labels"] |= job_labels(launcher["metadata"]["name"])
    if group is None:
        return
    gang = group["spec"]
    classes = (gang["priorityClassName"], *(each["spec"].get("priorityClassName") for each in pods))
    gang["priorityClassName"] = next(filter(None, classes), None)
    minimum = convert(gang["minMember"], int, "spec.runPolicy.schedulingPolicy.minAvailable")
    if job.spec.launcher_creation_policy == "WaitForWorkersReady" and 0 < len(workers) < minimum:
        cause = "its gang counts the launcher, which WaitForWorkersReady holds back until the gang runs"
        remedy = f"set launcherCreationPolicy to AtStartup, or schedulingPolicy.minAvailable to {len(workers)}"
        for each in pods:
            each["metadata"]["annotations"][NOT_CREATED] = f"{cause}; {remedy}"
