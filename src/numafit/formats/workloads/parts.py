"""What the expanders of all kinds are made of."""

from collections.abc import Callable, Generator, Iterator, Mapping
from typing import Annotated, Any, Protocol, TypeAlias

from msgspec import Meta, Struct, field, structs

from numafit.formats.core.pod import DEFAULT_NAMESPACE
from numafit.formats.kinds import Kind
from numafit.formats.parsing.schema import Document, Metadata, convert
from numafit.model.batch import GroupApi
from numafit.model.errors import InputError

MAX_REPLICAS = 200_000

ReplicaCount = Annotated[int, Meta(ge=0)]
Manifest: TypeAlias = dict[str, Any]


class CannotExpand(Exception):
    """The object is well formed, but its pods cannot be known. The text has the cause and the remedy."""


class Surroundings(Protocol):
    """What a controller would find in its cluster."""

    def find(self, kind: Kind, namespace: str, name: str) -> Document | None: ...

    def has_label(self, prefix: str) -> bool:
        """Whether some node has a label whose key starts so."""


class Child(Struct, frozen=True):
    """Another workload that a controller makes."""

    manifest: Manifest
    after: tuple[str, ...] = ()  # the names of the children that must complete first
    suffixed: bool = False  # in a cluster its name ends in a further, unforeseeable word


Expander: TypeAlias = Callable[[Document, Surroundings], Iterator[Manifest | Child]]


class PodTemplate(Struct):
    spec: dict[str, Any]
    metadata: Metadata = field(default_factory=Metadata)


class ClaimTemplate(Struct):
    metadata: Metadata
    spec: dict[str, Any] = {}


class ContainerPort(Struct, rename="camel"):
    name: str = ""
    container_port: int = 0


class PodContainer(Struct):
    name: str = ""
    image: Any = ""
    ports: list[ContainerPort] = []


class OwningObject(Struct):
    kind: str
    metadata: Metadata


def pod(
    owner: OwningObject,
    name: str,
    template: PodTemplate,
    labels: Document | None = None,
    annotations: Document | None = None,
    spec: Document | None = None,
) -> Manifest:
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": name,
            "namespace": owner.metadata.namespace or DEFAULT_NAMESPACE,
            "labels": {**template.metadata.labels, **(labels or {})},
            "annotations": {**template.metadata.annotations, **(annotations or {})},
            "ownerReferences": [{"kind": owner.kind, "name": owner.metadata.name, "controller": True}],
        },
        "spec": {**template.spec, **(spec or {})},
    }


def child(owner: OwningObject, api_version: str, kind: str, name: str, template: Document) -> Manifest:
    """`template` has the child's spec, and may have its labels and annotations."""
    meta = convert(template.get("metadata") or {}, Metadata, "metadata")
    named = {"name": name, "namespace": owner.metadata.namespace, "labels": meta.labels}
    metadata = named | {"annotations": meta.annotations}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": template.get("spec")}


def pod_group(name: str, namespace: str, **spec: object) -> Manifest:
    metadata = {"name": name, "namespace": namespace}
    return {"apiVersion": GroupApi.VOLCANO.value, "kind": "PodGroup", "metadata": metadata, "spec": spec}


def volume_claim(name: str, namespace: str, spec: Document, annotations: Document) -> Manifest:
    metadata = {"name": name, "namespace": namespace, "annotations": annotations}
    return {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": spec}


def own_claims(owner: Metadata, suffix: str, claims: list[ClaimTemplate]) -> Generator[Manifest, None, dict[str, str]]:
    """A claim from each template. Returns their names, by volume."""
    names = {claim.metadata.name: f"{claim.metadata.name}-{suffix}" for claim in claims}
    for claim in claims:
        yield volume_claim(names[claim.metadata.name], owner.namespace, claim.spec, claim.metadata.annotations)
    return names


def with_volumes(template: PodTemplate, claims: dict[str, str]) -> Manifest:
    added = [{"name": name, "persistentVolumeClaim": {"claimName": claim}} for name, claim in claims.items()]
    return appended(template.spec, "volumes", added) if claims else {}


def without_volumes(template: PodTemplate, claims: list[ClaimTemplate]) -> PodTemplate:
    """A StatefulSet's claim takes the place of the volume of its name."""
    volumes = convert(template.spec.get("volumes") or [], list[dict[str, Any]], "template.spec.volumes")
    taken = [claim.metadata.name for claim in claims]
    kept = [volume for volume in volumes if volume.get("name") not in taken]
    return template if len(kept) == len(volumes) else structs.replace(template, spec=template.spec | {"volumes": kept})


def appended(spec: Document, key: str, items: list[Any]) -> Manifest:
    """One list of a pod's spec, with more items."""
    return {key: convert(spec.get(key) or [], list[Any], f"template.spec.{key}") + items}


def container(name: str, image: object, requests: Document, limits: Document | None = None) -> Manifest:
    return {"name": name, "image": image or "", "resources": {"requests": requests, "limits": limits or requests}}


def containers_of(spec: Document, key: str = "containers") -> list[PodContainer]:
    return convert(spec.get(key) or [], list[PodContainer], f"template.spec.{key}")


def with_ports(spec: Document, added: Callable[[PodContainer], list[int]]) -> Manifest:
    """The containers, with the ports that a controller opens. These count only on the host's network."""
    if not spec.get("hostNetwork"):
        return {}
    written = convert(spec.get("containers") or [], list[dict[str, Any]], "template.spec.containers")
    ports = ([{"containerPort": number} for number in added(each)] for each in containers_of(spec))
    return {"containers": [each | appended(each, "ports", more) for each, more in zip(written, ports, strict=True)]}


def merged(base: Any, patch: Any) -> Any:
    """A strategic merge: mappings key by key, lists of named items by name, and anything else whole."""
    if isinstance(base, Mapping) and isinstance(patch, Mapping):
        return {**base, **{key: merged(base.get(key), value) for key, value in patch.items()}}
    if _is_named(base) and _is_named(patch):
        return list(merged({each["name"]: each for each in base}, {each["name"]: each for each in patch}).values())
    return base if patch is None else patch


def _is_named(items: object) -> bool:
    return isinstance(items, list) and all(isinstance(i, Mapping) and isinstance(i.get("name"), str) for i in items)


def check_replicas(count: int, path: str) -> None:
    if count > MAX_REPLICAS:
        raise InputError(f"{path}: {count} pods are past the limit of {MAX_REPLICAS} for one workload; plan fewer")
