"""What the files seem to say, but a plan does not read. kubectl would refuse or warn of most of these."""

import difflib
from collections.abc import Iterator, Mapping
from functools import lru_cache

from numafit.cycle.cache.cluster import Cluster
from numafit.formats.annotations.dialects import ack, native, volcano
from numafit.formats.core.workloads import EXPANDERS
from numafit.formats.kinds import NODE_TOPOLOGY, READERS, describe, kind_of
from numafit.formats.parsing.schema import Document, convert
from numafit.formats.reports.topology import Spec
from numafit.model.errors import shown

# For each part of a manifest: the fields that change a plan, and the part that each holds.
_PARTS: dict[str, dict[str, str]] = {
    "a pod": {"metadata": "a pod's metadata", "spec": "a pod's spec"},
    "a pod's metadata": dict.fromkeys(("namespace", "labels", "annotations"), ""),
    "a pod's spec": {"containers": "a container", "initContainers": "a container", "resources": "resources"}
    | dict.fromkeys(("nodeName", "nodeSelector", "affinity", "tolerations", "topologySpreadConstraints"), "")
    | dict.fromkeys(("priority", "priorityClassName", "schedulerName"), ""),
    "a container": {"resources": "resources"},
    "resources": {"requests": "", "limits": ""},
    "a workload": {"metadata": "", "spec": "a workload's spec"},
    "a workload's spec": {"template": "a pod", "tasks": "a task"}
    | dict.fromkeys(("replicas", "parallelism", "completions", "minAvailable", "priorityClassName"), "")
    | {"schedulerName": ""},
    "a task": {"template": "a pod"} | dict.fromkeys(("replicas", "minAvailable", "topologyPolicy"), ""),
}
_HOMES = {name: part for part, fields in reversed(_PARTS.items()) for name in fields}
_WISHES = (native.POLICY, native.BIND, native.SMT, native.ISOLATED, volcano.POLICY, ack.SCHEDULER, ack.CPU_POLICY)
_LEFT_TO_THE_PLANNER = (("apps", "DaemonSet"), ("batch", "CronJob"))  # it warns of these itself
_ALIKE = 0.85


def unused_fields(manifest: Document) -> Iterator[str]:
    """For a manifest that has been read without an error."""
    for text in _unused_fields(manifest):
        yield f"{describe(manifest)}: {text}"


def gaps(cluster: Cluster) -> Iterator[str]:
    """What shows only once every file has been read."""
    entries = cluster.ledger.entries.values()
    for setting in sorted({each for entry in entries if entry.report for each in entry.report.kubelet.unknown}):
        yield f"the kubelet setting {shown(setting)} is unknown, so strict pods avoid its nodes; check its spelling"
    if names := [entry.name for entry in entries if entry.pods and not entry.node]:
        nodes = shown(names[0]) + f" and {len(names) - 1} more" * (len(names) > 1)
        yield f"pods run on nodes that the files do not have ({nodes}); add the nodes, or check the pods' nodeName"


def _unused_fields(manifest: Document) -> Iterator[str]:
    kind, meta = kind_of(manifest), _mapping(manifest.get("metadata"))
    if kind == ("", "Pod"):
        if not meta.get("uid"):  # the API server has checked the others, and a dump has thousands
            yield from _fields(manifest, "a pod", "")
    elif kind in EXPANDERS:
        yield from _fields(manifest, "a workload", "")
        template = _mapping(_mapping(manifest.get("spec")).get("template"))
        passed_on = _mapping(_mapping(template.get("metadata")).get("annotations"))
        for key in _mapping(meta.get("annotations")):
            if key in _WISHES and key not in passed_on:
                yield f"the annotation {key} does not reach its pods; move it to the template's metadata.annotations"
    elif kind == NODE_TOPOLOGY:
        if not meta.get("uid"):
            yield from _lost_devices(convert(manifest["spec"], Spec))
    elif kind == ("", "LimitRange"):
        yield "its defaults are not applied; write them into the pods' resources"
    elif kind == ("", "Status"):
        yield f"is not an object, but the API server's answer {shown(manifest.get('message'))}; export the file again"
    elif kind not in READERS and kind not in _LEFT_TO_THE_PLANNER and _has_containers(manifest.get("spec")):
        version = shown(manifest.get("apiVersion"))
        yield f"the pods of this kind in {version} are not planned; write it as an apps/v1 Deployment to count them"


def _fields(value: object, part: str, path: str) -> Iterator[str]:
    fields = _mapping(value)
    if part == "a pod's metadata":
        yield from _wishes(fields, path)
    for key, item in fields.items():
        if key not in _PARTS[part]:
            if remedy := _remedy(key, part):
                yield f"{path}{key} is ignored; {remedy}"
        elif (child := _PARTS[part][key]) and isinstance(item, list):
            for index, each in enumerate(item):
                yield from _fields(each, child, f"{path}{key}[{index}].")
        elif child:
            yield from _fields(item, child, f"{path}{key}.")


@lru_cache(maxsize=1024)
def _remedy(key: str, part: str) -> str:
    if key in _HOMES:
        return f"it is a field of {_HOMES[key]}, so check its indentation"
    if part == "resources" and key in ("cpu", "memory"):
        return "put it under requests or limits"
    close = _closest(key, tuple(_PARTS[part]))
    return close and f"did you mean {close}?"


def _wishes(meta: Document, path: str) -> Iterator[str]:
    annotations = _mapping(meta.get("annotations"))
    for key in _mapping(meta.get("labels")):
        if key in _WISHES and key not in annotations:
            yield f"{path}labels has {key}, which is read only as an annotation; move it to {path}annotations"
    for key in annotations:
        if not key.startswith(native.PREFIX) and (close := _closest(key, _WISHES)) and close not in annotations:
            yield f"the annotation {shown(key)} is ignored; did you mean {close}?"


def _lost_devices(spec: Spec) -> Iterator[str]:
    known = {-1, *(cell.id for cell in spec.cells)}
    for cell in sorted({cell for device in spec.devices for cell in device.cells} - known):
        yield f"spec.devices names cell {cell}, which is not in spec.cells; write the id of one that is"


@lru_cache(maxsize=1024)
def _closest(word: str, valid: tuple[str, ...]) -> str:
    by_lower = {name.lower(): name for name in valid}
    return next((by_lower[each] for each in difflib.get_close_matches(word[:100].lower(), by_lower, 1, _ALIKE)), "")


def _has_containers(value: object) -> bool:
    """Whether a pod template stands anywhere in it, as in other projects' workloads. A CRD's schema has no list."""
    if isinstance(value, list):
        return any(map(_has_containers, value))
    fields = _mapping(value)
    return isinstance(fields.get("containers"), list) or any(map(_has_containers, fields.values()))


def _mapping(value: object) -> Document:
    return value if isinstance(value, Mapping) else {}
