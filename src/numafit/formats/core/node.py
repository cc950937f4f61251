"""The Node object."""

from msgspec import Struct, field

from numafit.formats.parsing.schema import Document, Metadata, convert, resource_list, text_of, texts
from numafit.model.kubelet import release_of
from numafit.model.node import Node, Taint
from numafit.model.resources import PODS, Quantity, amounts

DEFAULT_PODS = 110


class _Taint(Struct):
    key: str
    effect: str
    value: str | bool | int | float = ""


class _NodeSpec(Struct):
    unschedulable: bool = False
    taints: list[_Taint] = []


class _Info(Struct):
    boot_id: str = field(default="", name="bootID")
    kubelet_version: str = field(default="", name="kubeletVersion")


class _Image(Struct, rename="camel"):
    names: list[str] = []
    size_bytes: int = 0


class _NodeStatus(Struct, rename="camel"):
    capacity: dict[str, Quantity] = {}
    allocatable: dict[str, Quantity] = {}
    node_info: _Info = field(default_factory=_Info)
    declared_features: list[str] = []
    images: list[_Image] = []


class _Node(Struct):
    metadata: Metadata
    spec: _NodeSpec = field(default_factory=_NodeSpec)
    status: _NodeStatus = field(default_factory=_NodeStatus)


def read_node(document: Document) -> Node:
    node = convert(document, _Node)
    status = node.status
    if status.allocatable:
        allocatable = resource_list(status.allocatable, "status.allocatable")
    else:  # the API server's own default
        allocatable = resource_list(status.capacity, "status.capacity")
    if allocatable and not node.metadata.uid:
        allocatable.setdefault(PODS, DEFAULT_PODS)  # people who type a Node leave it out
    return Node(
        name=node.metadata.name,
        allocatable=amounts(allocatable),
        labels=texts(node.metadata.labels),
        taints=tuple(Taint(taint.key, taint.effect, text_of(taint.value)) for taint in node.spec.taints),
        unschedulable=node.spec.unschedulable,
        boot_id=status.node_info.boot_id,
        features=frozenset(status.declared_features),
        images=tuple((name, image.size_bytes) for image in status.images for name in image.names),
        kubelet_release=release_of(status.node_info.kubelet_version),
    )
