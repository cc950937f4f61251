"""How much of a listed or watched object is decoded. Its `managedFields` are half of a pod, and nothing reads them."""

from functools import cache
from typing import Any, Generic, TypedDict, TypeVar

import msgspec

from numafit.kube import resources
from numafit.kube.resources import Resource

T = TypeVar("T")
_NUMEROUS = (resources.PODS, resources.NODES, resources.NODE_TOPOLOGIES, resources.RESOURCE_SLICES)


class _ObjectMeta(TypedDict, total=False):
    name: Any
    generateName: Any
    namespace: Any
    uid: Any
    resourceVersion: Any
    generation: Any
    creationTimestamp: Any
    deletionTimestamp: Any
    deletionGracePeriodSeconds: Any
    labels: Any
    annotations: Any
    ownerReferences: Any
    finalizers: Any


class _Unmanaged(TypedDict, total=False):
    apiVersion: Any
    kind: Any
    metadata: _ObjectMeta
    spec: Any
    status: Any
    # A watch ends with a Status in the place of an object.
    code: Any
    reason: Any
    message: Any


class _Page(TypedDict, Generic[T], total=False):
    metadata: Any
    items: list[T] | None


class WatchEvent(msgspec.Struct, Generic[T]):
    type: str
    object: T


@cache
def page_decoder(resource: Resource) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(_Page[_Unmanaged] if resource in _NUMEROUS else dict)


@cache
def event_decoder(resource: Resource) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(WatchEvent[_Unmanaged] if resource in _NUMEROUS else WatchEvent[dict[str, Any]])
