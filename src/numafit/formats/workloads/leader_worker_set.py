"""LeaderWorkerSet: groups of a leader and its workers."""

from collections.abc import Iterator
from typing import Annotated, Any

from msgspec import Meta, Struct, field

from numafit.formats.annotations.dialects import native, volcano
from numafit.formats.annotations.markers import NOT_CREATED
from numafit.formats.parsing.schema import Document, Metadata, convert, texts
from numafit.formats.workloads.builtin import ordinal_labels
from numafit.formats.workloads.keys import sha1_key
from numafit.formats.workloads.min_resources import min_resources, requests_alone
from numafit.formats.workloads.parts import (
    ClaimTemplate,
    Manifest,
    OwningObject,
    PodTemplate,
    ReplicaCount,
    Surroundings,
    check_replicas,
    own_claims,
    pod,
    pod_group,
    with_volumes,
    without_volumes,
)
from numafit.formats.workloads.pod_affinity import REQUIRED, affinity_of, alone_in_domain, with_term
from numafit.formats.workloads.strategy import StrategySpec

PREFIX = "leaderworkerset.sigs.k8s.io/"
EXCLUSIVE, SUBGROUP_EXCLUSIVE = f"{PREFIX}exclusive-topology", f"{PREFIX}subgroup-exclusive-topology"
GROUP_KEY, _SUBGROUP_KEY, WORKER_INDEX = f"{PREFIX}group-key", f"{PREFIX}subgroup-key", f"{PREFIX}worker-index"
_CLAIM_FIELDS = ("accessModes", "storageClassName", "volumeMode", "resources")  # the controller copies no other
_DEADLOCK = (
    "its gang counts the workers, which exclusive-topology holds back until the leader has a node; "
    "set startupPolicy to LeaderReady, or remove the annotation"
)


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


class _TermDomain(Struct, rename="camel"):
    topology_key: str = ""


class _RequiredDomains(Struct):
    required: list[_TermDomain] = field(default_factory=list, name=REQUIRED)


class _AffinityDomains(Struct, rename="camel"):
    pod_affinity: _RequiredDomains = field(default_factory=_RequiredDomains)
    pod_anti_affinity: _RequiredDomains = field(default_factory=_RequiredDomains)


def leader_worker_set(document: Document, _: Surroundings) -> Iterator[Manifest]:
    found = convert(document, _LeaderWorkerSet)
    meta, group = found.metadata, found.spec.leader_worker_template
    check_replicas(found.spec.replicas * group.size, "spec.replicas")
    wishes, claims = texts(meta.annotations), list(map(_as_copied, group.volume_claim_templates))
    leading = without_volumes(group.leader_template or group.worker_template, claims)
    working = without_volumes(group.worker_template, claims)
    is_gang = working.spec.get("schedulerName") == "volcano"
    minimum = 1 if found.spec.startup_policy == "LeaderReady" else group.size
    sizes = (leading, 1), (working, group.size - 1)
    reserved = min_resources((requests_alone(each.spec), count) for each, count in sizes) if is_gang else {}
    for index in range(found.spec.replicas):
        leader = f"{meta.name}-{index}"
        gang = {volcano.GROUP: f"{leader}-lws"} if is_gang else {}
        if gang:
            queue = wishes.get(volcano.QUEUE)
            yield pod_group(gang[volcano.GROUP], meta.namespace, minMember=minimum, minResources=reserved, queue=queue)
            gang |= {NOT_CREATED: _DEADLOCK} if minimum > 1 and wishes.get(EXCLUSIVE) else {}
        if group.sub_group_policy and wishes.get(EXCLUSIVE) and wishes.get(SUBGROUP_EXCLUSIVE):
            # A term for the leader cannot stand beside one for the subgroup, since one pod must match both.
            if not is_gang:
                yield pod_group(f"{leader}-lws", meta.namespace, minMember=1)
            gang |= {volcano.GROUP: f"{leader}-lws", native.WITHIN: wishes[EXCLUSIVE]}
        for worker in range(group.size):
            name, template = (f"{leader}-{worker}", working) if worker else (leader, leading)
            ordinal = worker or index  # the leaders are one StatefulSet
            labels = _labels(meta, group, index, worker) | ordinal_labels(name, ordinal)
            volumes = yield from own_claims(meta, name, claims)
            spec: dict[str, Any] = template.spec | with_volumes(template, volumes)
            if (domain := wishes.get(EXCLUSIVE)) and not worker:
                spec |= _exclusive(spec, domain, GROUP_KEY, labels)
            elif domain and native.WITHIN not in gang:
                spec |= _beside_leader(spec, domain, labels[GROUP_KEY])
            if (domain := wishes.get(SUBGROUP_EXCLUSIVE)) and _SUBGROUP_KEY in labels:
                spec |= _exclusive(spec, domain, _SUBGROUP_KEY, labels)
            yield pod(found, name, template, labels, gang, spec)


def _labels(meta: Metadata, group: _GroupTemplate, index: int, worker: int) -> dict[str, str]:
    leader = f"{meta.name}-{index}"
    labels = {
        f"{PREFIX}name": meta.name,
        f"{PREFIX}group-index": str(index),
        WORKER_INDEX: str(worker),
        GROUP_KEY: sha1_key(meta.namespace, leader),
    }
    if (part := _subgroup(group, worker)) is not None:
        labels |= {f"{PREFIX}subgroup-index": str(part), _SUBGROUP_KEY: sha1_key(leader, str(part))}
    return labels


def _exclusive(spec: Document, domain: str, label: str, labels: dict[str, str]) -> Manifest:
    """The webhook leaves a pod alone that has both kinds of term for this domain already."""
    own = convert(spec.get("affinity") or {}, _AffinityDomains, "template.spec.affinity")
    if all(_TermDomain(domain) in terms.required for terms in (own.pod_affinity, own.pod_anti_affinity)):
        return {}
    return alone_in_domain(spec, domain, label, labels[label])


def _beside_leader(spec: Document, domain: str, key: str) -> Manifest:
    """The controller waits for the leader's node, and then selects that node's domain for the workers."""
    leader = {"matchLabels": {GROUP_KEY: key, WORKER_INDEX: "0"}}
    return {"affinity": with_term(affinity_of(spec), "podAffinity", leader, domain)}


def _as_copied(claim: ClaimTemplate) -> ClaimTemplate:
    spec = {key: claim.spec[key] for key in _CLAIM_FIELDS if key in claim.spec}
    return ClaimTemplate(Metadata(name=claim.metadata.name), spec)


def _subgroup(group: _GroupTemplate, worker: int) -> int | None:
    if (policy := group.sub_group_policy) is None:
        return None
    if not worker:
        return None if policy.sub_group_policy_type == "LeaderExcluded" else 0
    size = policy.sub_group_size
    leader_is_extra = group.size % size and not (group.size - 1) % size
    return (worker - 1 if leader_is_extra else worker) // size
