"""The claims that a pod names."""

from msgspec import Struct, field

from numafit.formats.core.selectors import one_of
from numafit.formats.parsing.schema import Document, convert
from numafit.model.dra import PodClaim
from numafit.model.errors import InputError, shown


class _ClaimReference(Struct, rename="camel"):
    name: str
    resource_claim_name: str = ""
    resource_claim_template_name: str = ""


class _ContainerClaim(Struct):
    name: str
    request: str = ""


class _ContainerClaims(Struct):
    claims: list[_ContainerClaim] = []


class _ClaimingContainer(Struct):
    name: str
    resources: _ContainerClaims = field(default_factory=_ContainerClaims)


class _ClaimingSpec(Struct, rename="camel"):
    resource_claims: list[_ClaimReference] = []
    containers: list[_ClaimingContainer] = []
    init_containers: list[_ClaimingContainer] = []


class _ClaimingStatus(Struct, rename="camel"):
    resource_claim_statuses: list[_ClaimReference] = []


class _ClaimingPod(Struct):
    spec: _ClaimingSpec
    status: _ClaimingStatus = field(default_factory=_ClaimingStatus)


def read_pod_claims(document: Document) -> tuple[PodClaim, ...]:
    found = convert(document, _ClaimingPod)
    made = {each.name: each.resource_claim_name for each in found.status.resource_claim_statuses}
    users: dict[str, list[tuple[str, str]]] = {each.name: [] for each in found.spec.resource_claims}
    if len(users) < len(found.spec.resource_claims):
        raise InputError("spec.resourceClaims: two entries have the same name; rename one")
    for container in (*found.spec.init_containers, *found.spec.containers):
        for use in container.resources.claims:
            one_of(use.name, users, f"container {shown(container.name)}: resources.claims")
            users[use.name].append((container.name, use.request))
    claims = []
    for i, each in enumerate(found.spec.resource_claims):
        template = each.resource_claim_template_name
        if bool(each.resource_claim_name) == bool(template):
            raise InputError(f"spec.resourceClaims[{i}]: write either resourceClaimName or resourceClaimTemplateName")
        if not template or made.get(each.name) != "":  # a status without a name says that no claim is needed
            name = each.resource_claim_name or made.get(each.name, "")
            claims.append(PodClaim(each.name, name, template, tuple(users[each.name])))
    return tuple(claims)
