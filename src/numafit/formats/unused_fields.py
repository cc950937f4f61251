"""What an object says, or seems to say, that numafit does not follow."""

import difflib
from collections.abc import Iterator, Mapping
from functools import lru_cache

from numafit.cycle.cache.cluster import Cluster
from numafit.formats.annotations.dialects import ack, koordinator, native, volcano
from numafit.formats.annotations.gangs import COSCHEDULING_GROUP
from numafit.formats.fields.check import unknown_fields, unmet_fields
from numafit.formats.fields.keys import HARMLESS_KEYS, POD_KEYS
from numafit.formats.fields.pods import TEMPLATE
from numafit.formats.fields.rules import Handling, Part
from numafit.formats.fields.table import FIELDS, UNREAD_KINDS
from numafit.formats.fields.workloads import OPERATORS
from numafit.formats.kinds import NODE_TOPOLOGY, Kind, describe
from numafit.formats.parsing.schema import Document, convert
from numafit.formats.reports.topology import Spec
from numafit.formats.workloads.catalog import EXPANDERS, described_kinds
from numafit.model.errors import shown

_WISHES = (
    *(native.POLICY, native.BIND, native.SMT, native.ISOLATED, volcano.POLICY, volcano.GROUP),
    *(ack.SCHEDULER, ack.CPU_POLICY, ack.TOPOLOGY_SPEC, koordinator.RESOURCE_SPEC, koordinator.TOPOLOGY_SPEC),
)
_LABELS = (
    *(COSCHEDULING_GROUP, koordinator.GROUP_LABEL, koordinator.QOS_LABEL),
    *(koordinator.NOT_PREEMPTIBLE, koordinator.QUOTA_PREEMPTIBLE, koordinator.PREEMPTION_POLICY),
)
_POD = ("", "Pod")
_NOTHING_UNMET = Part(closed=False)
_UNKNOWN = "numafit does not know this field"
_ALIKE = 0.85
_NAMED = 3  # objects with the same warning; a dump may have thousands


class FieldWarnings:
    """Words each object's warnings once."""

    def __init__(self, *, live: bool = False) -> None:
        self._live = live
        self._named: dict[tuple[Kind, str], set[str]] = {}

    def fresh(self, manifest: Document, kind: Kind) -> list[str]:
        """For a manifest that has been read without an error."""
        lines = []
        for text in unused_fields(manifest, kind, live=self._live):
            named = self._named.setdefault((kind, text), set())
            if len(named) <= _NAMED and (name := describe(manifest)) not in named:
                named.add(name)
                lines.append(f"{name}{', and any more like it' * (len(named) > _NAMED)}: {text}")
        return lines


def gaps(cluster: Cluster) -> Iterator[str]:
    """What shows only once every file has been read."""
    entries = cluster.ledger.entries.values()
    for setting in sorted({each for entry in entries if entry.report for each in entry.report.kubelet.unknown}):
        yield f"the kubelet setting {shown(setting)} is unknown, so strict pods avoid its nodes; check its spelling"
    kubelets = {entry.state.machine.settings for entry in entries if entry.state}
    yield from sorted({f"{each.too_new}; upgrade numafit" for each in kubelets if each.too_new})
    if any(each.has_cpu_options and not each.static_cpus for each in kubelets):
        yield "a kubelet with cpuManagerPolicyOptions does not start unless cpuManagerPolicy is static; set that too"
    books, running = cluster.ledger.devices, (pod for pod in cluster.pods.values() if pod.node and not pod.ended)
    if keys := [pod.key for pod in running if len(books.claims_of(pod)) < len(pod.claims)]:
        pods = shown(keys[0]) + f" and {len(keys) - 1} more" * (len(keys) > 1)
        yield f"running pods have claims with no allocation ({pods}), so their devices count as free; add the claims"
    if names := [entry.name for entry in entries if entry.pods and not entry.node]:
        nodes = shown(names[0]) + f" and {len(names) - 1} more" * (len(names) > 1)
        yield f"pods run on nodes that the files do not have ({nodes}); add the nodes, or check the pods' nodeName"


def unused_fields(manifest: Document, kind: Kind, *, live: bool = False) -> Iterator[str]:
    part = FIELDS.get(kind)
    for each in unmet_fields(manifest, part or OPERATORS.get(kind, _NOTHING_UNMET)):
        if not (each.rule.waits or (live and each.rule.plan_only)):  # a pod that waits says so itself
            yield str(each)
    if part is None:
        yield from _unlisted(manifest, kind)
        return
    meta, spec = _mapping(manifest.get("metadata")), _mapping(manifest.get("spec"))
    if meta.get("uid"):  # the API server has checked it, but may be newer than the table
        if isinstance(known := part.rules.get("spec"), Part) and not spec.keys() <= known.rules.keys():
            for key in sorted(map(str, spec.keys() - known.rules.keys())):
                yield f"spec.{key} is ignored; {_UNKNOWN}"
        return
    for path, key, home in unknown_fields(manifest, part):
        yield f"{path}{key} is ignored; {_remedy(key, home)}"
    if kind == _POD:
        yield from _wishes(meta, "metadata.")
    elif kind == NODE_TOPOLOGY:
        yield from _lost_devices(convert(manifest["spec"], Spec))
    elif kind in EXPANDERS or kind in described_kinds():
        yield from _wishes_of_workload(meta, dict(_templates(spec, "spec.")))


def _unlisted(manifest: Document, kind: Kind) -> Iterator[str]:
    """Of a kind that the table does not have, only the pod templates can be checked."""
    meta = _mapping(manifest.get("metadata"))
    if kind in UNREAD_KINDS:
        yield UNREAD_KINDS[kind]
    elif kind == ("", "Status"):
        yield f"is not an object, but the API server's answer {shown(manifest.get('message'))}; export the file again"
    elif not meta.get("uid"):
        templates = dict(_templates(manifest.get("spec"), "spec."))
        for above, template in templates.items():
            yield from map(str, (each for each in unmet_fields(template, TEMPLATE) if not each.rule.waits))
            for path, key, home in unknown_fields(template, TEMPLATE, above):
                yield f"{path}{key} is ignored; {_remedy(key, home)}"
        yield from _wishes_of_workload(meta, templates)


def _wishes_of_workload(meta: Document, templates: dict[str, Document]) -> Iterator[str]:
    passed_on: set[str] = set()
    for path, template in templates.items():
        own = _mapping(template.get("metadata"))
        passed_on.update(_mapping(own.get("annotations")))
        yield from _wishes(own, f"{path}metadata.")
    for key in _mapping(meta.get("annotations")) if templates else ():
        if key in _WISHES and key not in passed_on:
            yield f"the annotation {key} does not reach its pods; move it to the template's metadata.annotations"


def _templates(value: object, path: str) -> Iterator[tuple[str, Document]]:
    if isinstance(value, list):
        for index, each in enumerate(value):
            yield from _templates(each, f"{path[:-1]}[{index}].")
    elif isinstance(_mapping((fields := _mapping(value)).get("spec")).get("containers"), list):
        yield path, fields
    else:
        for key, item in fields.items():
            yield from _templates(item, f"{path}{key}.") if isinstance(item, dict | list) else ()


@lru_cache(maxsize=1024)
def _remedy(key: str, part: Part) -> str:
    if home := next(filter(None, (_home(key, each) for each in FIELDS.values())), ""):
        return f"it is a field of {home}, so check its indentation"
    if part.title == "resources" and key in ("cpu", "memory"):
        return "put it under requests or limits"
    close = _closest(key, tuple(part.rules))
    return f"did you mean {close}?" if close else _UNKNOWN


def _home(key: str, part: Part) -> str:
    """The title of the first part in which this field changes a plan."""
    if part.title and part.rules.get(key, Handling.HARMLESS) is not Handling.HARMLESS:
        return part.title
    return next(filter(None, (_home(key, each) for each in part.rules.values() if isinstance(each, Part))), "")


def _wishes(meta: Document, path: str) -> Iterator[str]:
    annotations, labels = _mapping(meta.get("annotations")), _mapping(meta.get("labels"))
    for key in labels:
        if key in _WISHES and key not in annotations:
            yield f"{path}labels has {key}, which is read only as an annotation; move it to {path}annotations"
    for key in map(str, annotations):
        if key in _LABELS and key not in labels:
            yield f"{path}annotations has {key}, which is read only as a label; move it to {path}labels"
        elif key in POD_KEYS.rules or key in HARMLESS_KEYS or key.startswith(native.PREFIX):
            continue
        elif (close := _closest(key, _WISHES)) and close not in annotations:
            yield f"the annotation {shown(key)} is ignored; did you mean {close}?"


def _lost_devices(spec: Spec) -> Iterator[str]:
    known = {-1, *(cell.id for cell in spec.cells)}
    for cell in sorted({cell for device in spec.devices for cell in device.cells} - known):
        yield f"spec.devices names cell {cell}, which is not in spec.cells; write the id of one that is"


@lru_cache(maxsize=1024)
def _closest(word: str, valid: tuple[str, ...]) -> str:
    by_lower = {name.lower(): name for name in valid}
    return next((by_lower[each] for each in difflib.get_close_matches(word[:100].lower(), by_lower, 1, _ALIKE)), "")


def _mapping(value: object) -> Document:
    return value if isinstance(value, Mapping) else {}
