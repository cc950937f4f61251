"""The required pod affinity that controllers add to a template's own."""

from typing import Any

from numafit.formats.parsing.schema import Document, convert
from numafit.formats.workloads.parts import Manifest, appended

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def affinity_of(spec: Document) -> dict[str, Manifest]:
    return convert(spec.get("affinity") or {}, dict[str, dict[str, Any]], "template.spec.affinity")


def with_term(affinity: Manifest, key: str, selector: Manifest, topology_key: str, **more: object) -> Manifest:
    """`key` is podAffinity or podAntiAffinity."""
    own, term = affinity.get(key, {}), {"labelSelector": selector, "topologyKey": topology_key, **more}
    return affinity | {key: own | appended(own, REQUIRED, [term])}


def alone_in_domain(spec: Document, topology_key: str, label: str, value: str, *, everywhere: bool = False) -> Manifest:
    """The affinity that keeps the pods with this label in one domain, and those with another value out of it."""
    affinity = affinity_of(spec)
    scope: Manifest = {"namespaceSelector": {}} if everywhere else {}
    same = [{"key": label, "operator": "In", "values": [value]}]
    other = [{"key": label, "operator": "Exists"}, {"key": label, "operator": "NotIn", "values": [value]}]
    for key, expressions in (("podAffinity", same), ("podAntiAffinity", other)):
        affinity = with_term(affinity, key, {"matchExpressions": expressions}, topology_key, **scope)
    return {"affinity": affinity}
