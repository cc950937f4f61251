"""A live cluster as one List, on which the planner decides as the live scheduler does."""

from collections.abc import Collection, Iterable

from numafit.admin.live import LiveCluster
from numafit.admin.snapshot_fields import reduced
from numafit.formats.annotations.markers import AGENT_DOWN, NOTE
from numafit.kube.client import Object
from numafit.kube.resources import Resource
from numafit.model.node import Node
from numafit.model.pod import Pod
from numafit.model.report import NodeReport

_ADMISSION = (
    Resource("node.k8s.io/v1", "RuntimeClass", "runtimeclasses"),
    Resource("v1", "LimitRange", "limitranges"),
    Resource("v1", "ResourceQuota", "resourcequotas"),
)
_SET_ASIDE = "waits for another scheduler; it is marked as deleted here, so that a plan does not place it"


async def admission_objects(live: LiveCluster) -> list[Object]:
    """The scheduler has no use for them, but a plan applies them to the manifests that are added to a snapshot."""
    return [reduced(each) for resource in _ADMISSION for each in await live.ask(resource, {}) or ()]


def snapshot(
    live: LiveCluster, scheduler_names: Collection[str], more: Iterable[Object] = ()
) -> tuple[Object, list[str]]:
    """The List, and warnings."""
    dead, items, foreign = live.dead_agents(), list(more), []
    sized = {obj.name for _, obj in live.objects() if isinstance(obj, Node) and obj.allocatable}
    for document, obj in live.objects():
        if isinstance(obj, NodeReport) and obj.name not in sized:
            continue  # the planner would take it for a node
        if isinstance(obj, NodeReport) and obj.agent and obj.name in dead:
            document = _marked(document, {AGENT_DOWN: "true"})
        elif isinstance(obj, Pod) and not (
            obj.node or obj.ended or obj.terminating or obj.scheduler in scheduler_names
        ):
            # It stays, because the ranking weighs the kinds of pod that wait, whoever is to place them.
            document = _marked(document, {NOTE: _SET_ASIDE}, deletionTimestamp="1970-01-01T00:00:00Z")
            foreign.append(obj.scheduler)
        items.append(document)
    warnings = [
        f"a plan leaves out {foreign.count(name)} pending pod(s) of {name}; to place them, add --scheduler-name {name}"
        for name in sorted(set(foreign))
    ]
    return {"apiVersion": "v1", "kind": "List", "items": items}, warnings


def _marked(document: Object, annotations: dict[str, str], **fields: str) -> Object:
    meta = document["metadata"]
    return document | {"metadata": meta | fields | {"annotations": meta.get("annotations", {}) | annotations}}
