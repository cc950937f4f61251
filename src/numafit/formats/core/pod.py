"""The Pod object."""

import sys
from datetime import datetime
from typing import Any

from msgspec import Struct, field, structs

from numafit.formats.annotations import placement as placement_format
from numafit.formats.annotations.dialects import read_alignment, read_foreign_placement, volcano
from numafit.formats.core.constraints import read_constraints
from numafit.formats.core.request import ContainerStatus, ResourceSpec, read_request, shared
from numafit.formats.parsing.schema import Document, Metadata, convert, epoch_seconds, texts
from numafit.model.errors import InputError
from numafit.model.placement import Placement
from numafit.model.pod import Dialect, Phase, Pod
from numafit.model.refusal import Reason, Refusal
from numafit.model.request import Request

DEFAULT_NAMESPACE = "default"
GROUP_LABEL = "scheduling.x-k8s.io/pod-group"
_KOORDINATOR_GANG = "gang.scheduling.koordinator.sh/name"
_DEVICE_PAIRING = "scheduling.koordinator.sh/device-joint-allocate"
_MIRROR = "kubernetes.io/config.mirror"


class _Gate(Struct):
    name: str = ""


class _PodSpec(ResourceSpec, rename="camel"):
    node_name: str = ""
    scheduler_name: str = "default-scheduler"
    priority: int | None = None
    priority_class_name: str = ""
    preemption_policy: str = ""
    scheduling_gates: list[_Gate] = []
    resource_claims: list[Any] = []
    scheduling_group: Any = None


class _Condition(Struct):
    type: str = ""
    status: str | bool = ""
    reason: str = ""
    message: str = ""


class _PodStatus(Struct, rename="camel"):
    phase: Phase = Phase.PENDING
    nominated_node_name: str = ""
    start_time: datetime | None = None
    conditions: list[_Condition] = []
    container_statuses: list[ContainerStatus] = []
    init_container_statuses: list[ContainerStatus] = []


class _Pod(Struct):
    metadata: Metadata
    spec: _PodSpec
    status: _PodStatus = field(default_factory=_PodStatus)


def read_pod(document: Document) -> Pod:
    """A bad annotation does not raise: it becomes the pod's `problem`, so that the pod still counts on its node."""
    found = convert(document, _Pod)
    meta, spec, status = found.metadata, found.spec, found.status
    name, namespace = meta.name or meta.generate_name, sys.intern(meta.namespace or DEFAULT_NAMESPACE)
    if not name:
        raise InputError("metadata.name is missing; add it")
    uid = meta.uid or f"{namespace}/{name}"
    labels, annotations = texts(meta.labels), texts(meta.annotations)
    conditions = {condition.type: condition for condition in status.conditions}
    resize, scheduled = conditions.get("PodResizePending"), conditions.get("PodScheduled")
    request = read_request(
        spec,
        status.container_statuses + status.init_container_statuses,
        resize_infeasible=resize is not None and resize.reason == "Infeasible",
    )
    problem, dialect = _unschedulable(spec, annotations), Dialect.NONE
    try:
        alignment, dialect = read_alignment(annotations, labels, request.qos)
        request = structs.replace(request, alignment=alignment)
    except InputError as error:
        problem = Refusal(Reason.INVALID, "{detail}", detail=str(error))
    owner = next((f"{ref.kind}/{ref.name}" for ref in meta.owner_references if ref.controller), "")
    return Pod(
        uid=uid,
        namespace=namespace,
        name=name,
        request=shared(request),
        labels=labels,
        constraints=read_constraints(document["spec"], namespace, name, labels),
        dialect=dialect,
        problem=problem,
        notes=_notes(annotations),
        scheduler=sys.intern(spec.scheduler_name),
        priority=spec.priority,
        priority_class=spec.priority_class_name,
        may_preempt=spec.preemption_policy != "Never",
        preemptable=annotations.get(volcano.PREEMPTABLE, "").lower() != "false",
        created=meta.created,
        group=annotations.get(volcano.GROUP) or labels.get(GROUP_LABEL, ""),
        task=annotations.get(volcano.TASK) or labels.get(volcano.TASK, ""),
        queue=annotations.get(volcano.QUEUE, ""),
        owner=sys.intern(owner or ("Node/" if _MIRROR in annotations else "")),
        resource_version=str(meta.resource_version),
        node=sys.intern(spec.node_name),
        nominated_node=status.nominated_node_name,
        placement=_placement(annotations, uid, spec.node_name, request) if spec.node_name else None,
        phase=status.phase,
        admitted=bool(status.container_statuses) or status.phase is Phase.RUNNING,
        started=epoch_seconds(status.start_time),
        terminating=meta.deletion_timestamp is not None,
        waiting_message=scheduled.message if scheduled else "",
    )


def _unschedulable(spec: _PodSpec, annotations: dict[str, str]) -> Refusal | None:
    if spec.scheduling_gates:
        gates = ", ".join(gate.name for gate in spec.scheduling_gates)
        return Refusal(Reason.GATED, "waiting for scheduling gates: {detail}", detail=gates)
    for used, what, remedy in (
        (spec.resource_claims, "resource claims (DRA)", "ask for devices through a device plugin"),
        (spec.scheduling_group, "spec.schedulingGroup", "use a PodGroup"),
        (_KOORDINATOR_GANG in annotations, "Koordinator's gang annotations", "use a PodGroup"),
    ):
        if used:
            return Refusal(Reason.UNSUPPORTED, f"numafit does not support {what}; {remedy}, or another scheduler")
    return None


def _notes(annotations: dict[str, str]) -> tuple[str, ...]:
    if _DEVICE_PAIRING in annotations:
        return ("the kubelet picks the devices, so their pairing on one PCIe switch is not guaranteed",)
    return ()


def _placement(annotations: dict[str, str], uid: str, node: str, request: Request) -> Placement | None:
    try:
        if text := annotations.get(placement_format.ANNOTATION):
            return placement_format.read_placement(text, uid, node)
        return read_foreign_placement(annotations, request)
    except InputError:
        return None  # the agent refuses it and says why; here the pod counts like any other scheduler's
