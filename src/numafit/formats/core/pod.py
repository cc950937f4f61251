"""The Pod object."""

import re
import sys
from datetime import datetime
from functools import lru_cache

import msgspec
from msgspec import Struct, field, structs

from numafit.formats.annotations import placement as placement_format
from numafit.formats.annotations.dialects import koordinator, native, read_alignment, read_foreign_placement, volcano
from numafit.formats.annotations.gangs import group_of, read_gang
from numafit.formats.annotations.markers import NOT_COUNTED, NOT_CREATED
from numafit.formats.annotations.moves import read_move_policy, read_moved
from numafit.formats.annotations.placement import POLICY_MET
from numafit.formats.core.constraints import read_constraints
from numafit.formats.core.request import ResourceSpec, ResourceStatus, read_request, shared
from numafit.formats.dra.pod_claims import read_pod_claims
from numafit.formats.fields.check import UnmetField, unmet_fields
from numafit.formats.fields.keys import MIRROR, POD_KEYS, RESOURCES
from numafit.formats.fields.pods import POD
from numafit.formats.parsing.schema import Document, Metadata, convert, epoch_seconds, text_of, texts
from numafit.model.errors import InputError
from numafit.model.moves import MovePolicy
from numafit.model.placement import Placement
from numafit.model.pod import Dialect, Phase, Pod
from numafit.model.refusal import Reason, Refusal
from numafit.model.request import Qos, Request

DEFAULT_NAMESPACE = "default"

_MOST_TEMPLATES = 1024
_TOKEN_VOLUME = re.compile(rb"kube-api-access-[a-z0-9]{5}")  # the API server gives each pod its own name for it


class _Gate(Struct):
    name: str = ""


class _PodSpec(ResourceSpec, rename="camel"):
    node_name: str = ""
    scheduler_name: str = "default-scheduler"
    priority: int | None = None
    priority_class_name: str = ""
    preemption_policy: str = ""
    scheduling_gates: list[_Gate] = []


class _Condition(Struct):
    type: str = ""
    status: str | bool = ""
    reason: str = ""
    message: str = ""


class _PodStatus(ResourceStatus, rename="camel"):
    phase: Phase = Phase.PENDING
    nominated_node_name: str = ""
    start_time: datetime | None = None
    conditions: list[_Condition] = []
    resize: str = ""  # before Kubernetes 1.33, which made it a condition


class _Pod(Struct):
    metadata: Metadata
    spec: _PodSpec
    status: _PodStatus = field(default_factory=_PodStatus)


class _Bound(Struct, rename="camel"):
    node_name: str = ""


class _Replica(Struct):
    """What tells a pod from its replicas."""

    metadata: Metadata
    spec: _Bound
    status: _PodStatus = field(default_factory=_PodStatus)


_templates: dict[bytes, Pod] = {}
_encode = msgspec.msgpack.Encoder(enc_hook=str).encode


def read_pod(document: Document) -> Pod:
    """A bad annotation does not raise: it becomes the pod's `problem`, so that the pod still counts on its node."""
    found = convert(document, _Replica)
    meta, node, status = found.metadata, found.spec.node_name, found.status
    name, namespace = meta.name or meta.generate_name, meta.namespace or DEFAULT_NAMESPACE
    if not name:
        raise InputError("metadata.name is missing; add it")
    uid = meta.uid or f"{namespace}/{name}"
    resize, waiting_message, unmet_message = status.resize, "", ""
    for condition in status.conditions:
        if condition.type == "PodScheduled":
            waiting_message = condition.message
        elif condition.type == "PodResizePending":
            resize = condition.reason
        elif condition.type == POLICY_MET:
            unmet_message = condition.message
    key = _template_key(document["spec"], meta, status, resize)
    if (pod := _templates.get(key)) is None:
        pod = _read_template(document, name, sys.intern(namespace), resize)
        if key and not (pod.claims or pod.constraints.claims or pod.implied_group):  # those bear the pod's own name
            if len(_templates) >= _MOST_TEMPLATES:
                _templates.clear()
            _templates[key] = pod
    placement, unreadable = _placement(meta.annotations, uid, node, pod) if node else (None, "")
    return structs.replace(
        pod,
        uid=uid,
        name=name,
        created=meta.created,
        resource_version=str(meta.resource_version),
        node=sys.intern(node),
        nominated_node=status.nominated_node_name,
        placement=placement,
        unreadable=unreadable,
        phase=status.phase,
        admitted=bool(status.container_statuses) or status.phase is Phase.RUNNING,
        started=epoch_seconds(status.start_time),
        terminating=meta.deletion_timestamp is not None,
        waiting_message=waiting_message,
        unmet_message=unmet_message,
    )


def _template_key(spec: Document, meta: Metadata, status: _PodStatus, resize: str) -> bytes:
    """Equal for replicas, which are then read once and share their parts. Empty for values that no server stores."""
    marks = [item for item in meta.annotations.items() if _steers(item[0])]
    sizes = status.container_statuses, status.init_container_statuses, status.allocated_resources, status.resources
    try:
        key = _encode(
            (meta.namespace, meta.labels, marks, meta.owner_references, {**spec, "nodeName": 0}, sizes, resize)
        )
    except (OverflowError, ValueError):
        return b""
    return _TOKEN_VOLUME.sub(b"kube-api-access-", key) if "volumes" in spec else key


@lru_cache(maxsize=1024)
def _steers(annotation: object) -> bool:
    key = text_of(annotation)
    return key != placement_format.ANNOTATION and (key in POD_KEYS.rules or key.startswith(native.PREFIX))


def _read_template(document: Document, name: str, namespace: str, resize: str) -> Pod:
    found = convert(document, _Pod)
    meta, spec, status = found.metadata, found.spec, found.status
    labels, annotations = texts(meta.labels), texts(meta.annotations)
    request = read_request(spec, status, resize)
    unmet = unmet_fields(document, POD)
    problem, dialect = _unschedulable(spec, annotations, unmet), Dialect.NONE
    try:
        request, dialect = _aligned(request, namespace, annotations, labels)
    except InputError as error:
        problem = Refusal(Reason.INVALID, "{detail}", detail=str(error))
    try:
        group, implied_group, network = read_gang(meta, namespace, annotations, labels)
    except InputError as error:
        group, implied_group, network = group_of(annotations, labels), None, ()
        problem = Refusal(Reason.INVALID, "{detail}", detail=str(error))
    try:
        move = read_move_policy(annotations)
    except InputError as error:
        move, problem = MovePolicy.NEVER, Refusal(Reason.INVALID, "{detail}", detail=str(error))
    request = shared(request)
    unmet += _unmet_resources(request)
    notes = (*(str(each) for each in unmet if not each.rule.waits), annotations.get(NOT_COUNTED))
    owner = next((f"{ref.kind}/{ref.name}" for ref in meta.owner_references if ref.controller), "")
    return Pod(
        uid="",
        namespace=namespace,
        name=name,
        request=request,
        labels=labels,
        constraints=read_constraints(document["spec"], namespace, name, labels),
        claims=read_pod_claims(document) if document["spec"].get("resourceClaims") else (),
        dialect=dialect,
        problem=problem,
        notes=tuple(dict.fromkeys(filter(None, notes))),
        scheduler=sys.intern(spec.scheduler_name),
        priority=spec.priority,
        priority_class=spec.priority_class_name,
        may_preempt="Never" not in (spec.preemption_policy, labels.get(koordinator.PREEMPTION_POLICY)),
        preemptable=volcano.is_preemptable(annotations, labels) and koordinator.is_preemptible(labels),
        move=move,
        moved=read_moved(annotations),
        group=group,
        implied_group=implied_group,
        network=network,
        task=annotations.get(volcano.TASK) or labels.get(volcano.TASK, ""),
        task_priority=volcano.task_priority(annotations),
        queue=annotations.get(volcano.QUEUE) or koordinator.quota_queue(labels.get(koordinator.QUOTA, "")),
        owner=sys.intern(owner or ("Node/" if MIRROR in annotations else "")),
    )


def _aligned(
    request: Request, namespace: str, annotations: dict[str, str], labels: dict[str, str]
) -> tuple[Request, Dialect]:
    batch = request.qos is Qos.BEST_EFFORT and koordinator.BATCH_CPU in dict(request.total)
    alignment, dialect = read_alignment(annotations, labels, request.qos, batch=batch)
    if alignment.borrows and request.qos is not Qos.BEST_EFFORT:
        # Any other class has a weight of its own against the lender, however low its pod's priority.
        raise InputError(
            f"only a BestEffort pod can borrow, not a {request.qos} one; remove its CPU and memory requests and limits"
        )
    if alignment.apart:
        alignment = structs.replace(alignment, apart=f"{namespace}/{alignment.apart}")
    return structs.replace(request, alignment=alignment), dialect


def _unschedulable(spec: _PodSpec, annotations: dict[str, str], unmet: list[UnmetField]) -> Refusal | None:
    if spec.scheduling_gates:
        gates = ", ".join(gate.name for gate in spec.scheduling_gates)
        return Refusal(Reason.GATED, "waiting for scheduling gates: {detail}", detail=gates)
    if NOT_CREATED in annotations:
        return Refusal(Reason.INVALID, "{detail}", detail=annotations[NOT_CREATED])
    for each in unmet:
        if each.rule.waits:
            return Refusal(Reason.UNSUPPORTED, "{detail}", detail=str(each))
    return None


@lru_cache(maxsize=4096)
def _unmet_resources(request: Request) -> list[UnmetField]:
    return unmet_fields(dict(request.total), RESOURCES)


def _placement(annotations: Document, uid: str, node: str, pod: Pod) -> tuple[Placement | None, str]:
    """Or else why it cannot be read."""
    text = text_of(annotations.get(placement_format.ANNOTATION))
    try:
        if text:
            return placement_format.read_placement(text, uid, node), ""
        return read_foreign_placement(texts(annotations), pod.request) if annotations else None, ""
    except InputError as error:
        # ACK's key is a bare word, which means something else on a pod that never asked ACK for CPUs.
        return None, str(error) if text or pod.dialect else ""
