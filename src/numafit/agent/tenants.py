"""The pods on this node, as the API server and the container runtime each describe them."""

import re
from collections.abc import Mapping

from msgspec import Struct, structs

from numafit.agent.decide import PodPlacement
from numafit.formats.annotations.dialects import read_alignment, read_foreign_placement
from numafit.formats.annotations.placement import ANNOTATION, read_placement
from numafit.formats.core.pod import read_pod
from numafit.formats.parsing.schema import Document
from numafit.host.nri import RuntimeContainer
from numafit.model.errors import InputError
from numafit.model.placement import Placement
from numafit.model.repin import settled
from numafit.model.request import Container, Qos, Request, Role
from numafit.model.resources import MEMORY

_MIRROR = "kubernetes.io/config.mirror"  # holds the UID by which the kubelet knows a static pod
_STATIC_UID = re.compile(r"[0-9a-f]{32}")
_STATUSES = ("initContainerStatuses", "containerStatuses", "ephemeralContainerStatuses")
_LONGEST_MESSAGE = 300
_OLD_NAMES = 64  # the API server hears of a new container later than we do


class Tenant(Struct, omit_defaults=True):
    claim: PodPlacement
    api_uid: str  # a static pod's differs from the kubelet's
    names: dict[str, str] = {}  # container names by id
    inits: tuple[str, ...] = ()
    admitted: bool = False
    ended: bool = False
    since: float = 0.0  # when it started, or else was created
    rank: int | None = None  # its place among the placements that were granted
    vetted: bool = False  # it was granted with the API server's view of its requests
    applied: int = 0  # the revision of its placement that was last found wholly in force

    @property
    def awaits_containers(self) -> bool:
        """Whether it follows its devices, and has a container that has yet to start."""
        claim = self.claim
        if not claim.alternatives or claim.unreadable or self.ended:
            return False
        return not {each.name for each in claim.alternatives[0].containers if not each.init} <= {*self.names.values()}

    @property
    def precedence(self) -> tuple[bool, int, bool, float, str]:
        return self.rank is None, self.rank or 0, not self.names, self.since, self.claim.uid


def tenant_from_api(document: Document, node: str) -> Tenant:
    pod = read_pod(document)
    annotations = document["metadata"].get("annotations") or {}
    status = document.get("status") or {}
    # Anyone can write the annotation, so it may name no ordinary pod and brings no placement.
    static = _STATIC_UID.fullmatch(annotations.get(_MIRROR, ""))
    claim = _claim(static[0] if static else pod.uid, pod.key, {} if static else annotations, node, pod.request)
    return Tenant(
        claim=structs.replace(claim, complete=True, memory=dict(pod.request.allocated.total).get(MEMORY, 0)),
        api_uid=pod.uid,
        names={
            entry["containerID"].rpartition("://")[2]: entry["name"]
            for key in _STATUSES
            for entry in status.get(key) or ()
            if entry.get("containerID")
        },
        inits=tuple(container.name for container in pod.request.containers if container.role is Role.INIT),
        admitted=pod.admitted,
        ended=pod.ended,
        since=pod.started or pod.created,
    )


def tenant_from_runtime(container: RuntimeContainer, node: str) -> Tenant:
    """All that one NRI call says. It knows of a single container."""
    pod, limit = container.pod, max(0, container.setting.quota or 0) // 100
    request = Request((Container(container.name, cpu=container.request, cpu_limit=limit),), Qos.BURSTABLE, ())
    return Tenant(_claim(pod.uid, f"{pod.namespace}/{pod.name}", pod.annotations, node, request), pod.uid)


def merge(known: Tenant | None, told: Tenant) -> Tenant:
    """The API server's word stands over the runtime's. A placement that is not revised but replaced loses its rank."""
    if known is None:
        return told
    if not told.claim.complete:
        if known.claim.complete:
            return known
        requests = {**known.claim.requests, **told.claim.requests}
        return structs.replace(known, claim=structs.replace(known.claim, requests=requests))
    if told.claim.alternatives and told.claim.alternatives == known.claim.alternatives:
        # The choice stands, since the scheduler has freed the other alternatives.
        kept = {key: getattr(known.claim, key) for key in ("placement", "unreadable", "astray")}
        told = structs.replace(told, claim=structs.replace(told.claim, **kept))
    old, new = known.claim.placement, told.claim.placement
    same, before, moving = old == new, known.claim.before, known.claim.moving
    if new.revision > old.revision and known.rank is not None:
        same, before = True, before or old
        moving = moving or not set(before.cells) <= set(new.cells)
    if same:
        told = structs.replace(
            told,
            claim=structs.replace(told.claim, before=before, moving=moving, idles=known.claim.idles),
            applied=known.applied,
        )
    names = dict(list(known.names.items())[-_OLD_NAMES:]) | told.names
    return structs.replace(told, names=names, rank=known.rank if same else None, vetted=known.vetted and same)


def _claim(uid: str, key: str, annotations: Mapping[str, str], node: str, request: Request) -> PodPlacement:
    requests = {container.name: container.cpu for container in request.containers if container.role is not Role.INIT}
    text = annotations.get(ANNOTATION)
    claim = PodPlacement(uid, key, requests=requests, strict=bool(text) and _strict(annotations, request.qos))
    try:
        placement = read_placement(text, uid, node) if text else read_foreign_placement(annotations, request)
    except InputError as error:  # another system's bad annotation is not ours to refuse
        return structs.replace(claim, unreadable=str(error)[:_LONGEST_MESSAGE] if text else "")
    if placement and placement.alternatives:
        return structs.replace(claim, alternatives=placement.alternatives)
    return structs.replace(claim, placement=settled(placement or Placement()))


def _strict(annotations: Mapping[str, str], qos: Qos) -> bool:
    try:
        return read_alignment(annotations, {}, qos)[0].strict
    except InputError:  # edited since it was bound
        return False
