"""Allocations as the API server and a plan's JSON have them."""

from collections.abc import Iterable
from typing import Any
from uuid import uuid4

import msgspec

from numafit.formats.dra.claims import EXTENDED_ANNOTATION
from numafit.formats.dra.common import format_nanos
from numafit.model.constraints import Requirement
from numafit.model.dra import AllocatedDevice, Allocation, Consumer, PlacedClaim, Reach
from numafit.model.pod import Pod

FINALIZER = "resource.kubernetes.io/delete-protection"


def write_claims(claims: Iterable[PlacedClaim]) -> dict[str, list[dict[str, Any]]]:
    """By the names that the pod gives them. Extended resources go by their own."""
    written: dict[str, list[dict[str, Any]]] = {}
    for claim in claims:
        resources = {request: resource for _, resource, request in claim.mappings}
        if not resources:
            written[claim.name] = []
        for device in claim.allocation.devices:
            written.setdefault(resources.get(device.request, claim.name), []).append(_result(device))
    return written


def write_allocation(allocation: Allocation, now: str) -> dict[str, Any]:
    results = []
    for device in allocation.devices:
        optional = {
            "shareID": device.share is not None and str(uuid4()),
            "tolerations": device.tolerations_json and msgspec.json.decode(device.tolerations_json),
            "bindingConditions": device.binding_conditions,
            "bindingFailureConditions": device.failure_conditions,
        }
        results.append(_result(device) | {key: value for key, value in optional.items() if value})
    config = [
        {
            "source": "FromClass" if each.from_class else "FromClaim",
            "requests": each.requests,
            "opaque": msgspec.json.decode(each.opaque),
        }
        for each in allocation.config
    ]
    written: dict[str, Any] = {"devices": {"results": results, "config": config}}
    if terms := _terms(allocation.reach):
        written["nodeSelector"] = {"nodeSelectorTerms": terms}
    if any(device.binding_conditions for device in allocation.devices):
        written["allocationTimestamp"] = now
    return written


def write_consumers(consumers: Iterable[Consumer]) -> list[dict[str, str]]:
    return [
        {"apiGroup": each.api_group, "resource": each.resource, "name": each.name, "uid": each.uid}
        for each in consumers
    ]


def write_extended_claim(claim: PlacedClaim, pod: Pod) -> dict[str, Any]:
    """The ResourceClaim that serves a pod's extended resources. It is deleted with the pod."""
    assert claim.spec
    owner = {"apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": pod.uid, "controller": True}
    requests = [
        {"name": each.name, "exactly": {"deviceClassName": each.device_class, "count": each.count}}
        for (each,) in claim.spec.requests
    ]
    return {
        "apiVersion": "resource.k8s.io/v1",
        "kind": "ResourceClaim",
        "metadata": {
            "name": claim.key.partition("/")[2],
            "annotations": {EXTENDED_ANNOTATION: "true"},
            "ownerReferences": [owner],
        },
        "spec": {"devices": {"requests": requests}},
    }


def write_extended_status(claim: PlacedClaim) -> dict[str, Any]:
    """What tells the kubelet which container gets which of that claim's devices."""
    mappings = [
        dict(zip(("containerName", "resourceName", "requestName"), each, strict=True)) for each in claim.mappings
    ]
    return {"resourceClaimName": claim.key.partition("/")[2], "requestMappings": mappings}


def _result(device: AllocatedDevice) -> dict[str, Any]:
    result: dict[str, Any] = {"request": device.request, **device.id._asdict()}
    if device.admin:
        result["adminAccess"] = True
    if device.share:
        result["consumedCapacity"] = {name: format_nanos(amount) for name, amount in device.share}
    return result


def _terms(reach: Reach) -> list[dict[str, Any]]:
    if reach.node:
        return [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [reach.node]}]}]
    return [
        {"matchExpressions": _expressions(term.labels.requirements), "matchFields": _expressions(term.name)}
        for term in reach.terms or ()
    ]


def _expressions(requirements: Iterable[Requirement]) -> list[dict[str, Any]]:
    return [{"key": each.key, "operator": each.operator, "values": sorted(each.values)} for each in requirements]
