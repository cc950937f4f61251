"""Volcano's Queues, and the ElasticQuotas of scheduler-plugins and Koordinator, which are read as queues."""

from typing import Annotated

import msgspec
from msgspec import Meta, Struct, field

from numafit.formats.annotations.dialects import koordinator
from numafit.formats.core.pod import DEFAULT_NAMESPACE
from numafit.formats.parsing.schema import Document, Metadata, convert, resource_list, texts
from numafit.model.batch import Queue
from numafit.model.errors import InputError
from numafit.model.resources import CPU, MEMORY, Quantity, amounts

_ROOT_QUOTA = "koordinator-root-quota"


class _Guarantee(Struct):
    resource: dict[str, Quantity] = {}


class _QueueSpec(Struct):
    weight: Annotated[int, Meta(ge=0, le=65535)] = 1
    capability: dict[str, Quantity] = {}
    deserved: dict[str, Quantity] = {}
    guarantee: _Guarantee = field(default_factory=_Guarantee)
    priority: int = 0
    parent: str = ""
    reclaimable: bool = True


class _QueueStatus(Struct):
    state: str = "Open"


class _Queue(Struct):
    metadata: Metadata
    spec: _QueueSpec = field(default_factory=_QueueSpec)
    status: _QueueStatus = field(default_factory=_QueueStatus)


def read_queue(document: Document) -> Queue:
    found = convert(document, _Queue)
    spec, limits = found.spec, resource_list(found.spec.capability, "spec.capability")
    return Queue(
        found.metadata.name,
        # Volcano cannot tell a CPU or memory limit of 0 from none.
        tuple(sorted((name, most) for name, most in limits.items() if most or name not in (CPU, MEMORY))),
        open=found.status.state not in ("Closed", "Closing"),
        weight=spec.weight or 1,  # as its webhook fills it in
        deserved=amounts(resource_list(spec.deserved, "spec.deserved")),
        guarantee=amounts(resource_list(spec.guarantee.resource, "spec.guarantee.resource")),
        priority=spec.priority,
        parent=spec.parent,
        reclaimable=spec.reclaimable,
    )


class _QuotaSpec(Struct):
    min: dict[str, Quantity] = {}
    max: dict[str, Quantity] = {}


class _ElasticQuota(Struct, rename="camel"):
    metadata: Metadata
    api_version: str = ""
    spec: _QuotaSpec = field(default_factory=_QuotaSpec)


def read_elastic_quota(document: Document) -> Queue:
    """`max` is its capability and `min` what it deserves. It takes the pods of its namespaces that name no queue."""
    found = convert(document, _ElasticQuota)
    meta, spec, labels = found.metadata, found.spec, texts(found.metadata.labels)
    namespace, least = meta.namespace or DEFAULT_NAMESPACE, amounts(resource_list(spec.min, "spec.min"))
    most = tuple(sorted(resource_list(spec.max, "spec.max").items()))
    if "x-k8s.io" in found.api_version:
        return Queue(koordinator.quota_queue(f"{namespace}/{meta.name}"), most, deserved=least, namespaces=(namespace,))
    try:
        namespaces = msgspec.json.decode(
            texts(meta.annotations).get(koordinator.QUOTA_NAMESPACES, "[]"), type=list[str]
        )
    except (msgspec.DecodeError, RecursionError):
        raise InputError(
            f'{koordinator.QUOTA_NAMESPACES} is not a list of names; write one such as ["team-a"]'
        ) from None
    parent = labels.get(koordinator.QUOTA_PARENT, _ROOT_QUOTA)
    return Queue(
        koordinator.quota_queue(meta.name),
        most,
        deserved=least,
        guarantee=least if labels.get(koordinator.QUOTA_LENDS) == "false" else (),
        parent="" if parent in ("", _ROOT_QUOTA) else koordinator.quota_queue(parent),
        namespaces=(*namespaces, *[namespace] * (namespace == meta.name)),
    )
