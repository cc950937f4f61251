"""LeaderWorkerSet: groups of a leader and its workers."""

from collections.abc import Iterator
from typing import Annotated, Any

from msgspec import Meta, Struct

from numafit.formats.annotations.dialects import volcano
from numafit.formats.parsing.schema import Document, convert, texts
from numafit.formats.workloads.parts import (
    ClaimTemplate,
    Manifest,
    OwningObject,
    PodTemplate,
    ReplicaCount,
    Surroundings,
    alone_in_domain,
    check_replicas,
    own_claims,
    pod,
    pod_group,
    with_volumes,
)
from numafit.formats.workloads.strategy import StrategySpec

PREFIX = "leaderworkerset.sigs.k8s.io/"
EXCLUSIVE = {"group-key": f"{PREFIX}exclusive-topology", "subgroup-key": f"{PREFIX}subgroup-exclusive-topology"}


class _SubGroups(Struct, rename="camel"):
    sub_group_size: Annotated[int, Meta(ge=1)]
    sub_group_policy_type: str = ""


class _GroupTemplate(Struct, rename="camel"):
    worker_template: PodTemplate
    leader_template: PodTemplate | None = None
    size: Annotated[int, Meta(ge=1)] = 1
    sub_group_policy: _SubGroups | None = None
    volume_claim_templates: list[ClaimTemplate] = []


class _SetSpec(StrategySpec, rename="camel", kw_only=True):
    leader_worker_template: _GroupTemplate
    replicas: ReplicaCount = 1
    startup_policy: str = ""


class _LeaderWorkerSet(OwningObject):
    spec: _SetSpec


def leader_worker_set(document: Document, _: Surroundings) -> Iterator[Manifest]:
    found = convert(document, _LeaderWorkerSet)
    meta, group = found.metadata, found.spec.leader_worker_template
    check_replicas(found.spec.replicas * group.size, "spec.replicas")
    wishes = texts(meta.annotations)
    is_gang = group.worker_template.spec.get("schedulerName") == "volcano"
    for index in range(found.spec.replicas):
        leader = f"{meta.name}-{index}"
        gang = {volcano.GROUP: f"{leader}-lws"} if is_gang else {}
        if gang:
            minimum = 1 if found.spec.startup_policy == "LeaderReady" else group.size
            yield pod_group(gang[volcano.GROUP], meta.namespace, minMember=minimum, queue=wishes.get(volcano.QUEUE))
        for worker in range(group.size):
            name = f"{leader}-{worker}" if worker else leader
            template = group.worker_template if worker else group.leader_template or group.worker_template
            marks = {"name": meta.name, "group-index": str(index), "worker-index": str(worker), "group-key": leader}
            if (part := _subgroup(group, worker)) is not None:
                marks |= {"subgroup-index": str(part), "subgroup-key": f"{leader}-{part}"}
            volumes = yield from own_claims(meta, name, group.volume_claim_templates)
            spec: dict[str, Any] = template.spec | with_volumes(template, volumes)
            for key, annotation in EXCLUSIVE.items():
                if key in marks and wishes.get(annotation):
                    spec |= alone_in_domain(spec, wishes[annotation], PREFIX + key, marks[key])
            yield pod(found, name, template, {PREFIX + key: value for key, value in marks.items()}, gang, spec)


def _subgroup(group: _GroupTemplate, worker: int) -> int | None:
    if (policy := group.sub_group_policy) is None:
        return None
    if not worker:
        return None if policy.sub_group_policy_type == "LeaderExcluded" else 0
    size = policy.sub_group_size
    leader_is_extra = group.size % size and not (group.size - 1) % size
    return (worker - 1 if leader_is_extra else worker) // size
