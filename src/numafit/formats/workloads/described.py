"""A WorkloadKind says, as data, where a kind keeps its pod templates and their counts."""

import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from numafit.formats.annotations.dialects import volcano
from numafit.formats.annotations.gangs import group_of
from numafit.formats.core.selectors import Strict, one_of
from numafit.formats.kinds import NODE_TOPOLOGY, Kind
from numafit.formats.parsing.schema import Document, convert, text_of, texts
from numafit.formats.workloads import kubeflow, strategy
from numafit.formats.workloads.parts import (
    CannotExpand,
    Child,
    Manifest,
    OwningObject,
    PodTemplate,
    ReplicaCount,
    Surroundings,
    check_replicas,
    child,
    pod,
    pod_group,
)
from numafit.formats.workloads.strategy import ROLLING, UpdateStrategy
from numafit.model.errors import InputError, shown

WORKLOAD_KIND: Kind = (NODE_TOPOLOGY[0], "WorkloadKind")

_PLACEHOLDER = re.compile(r"\{([^{}]*)\}")
_Word = Annotated[str, Meta(min_length=1)]


class _PodSet(Strict):
    template: _Word
    each: str = ""  # a list or a mapping, from whose entries `template` and `replicas` then start
    replicas: str = ""
    default_replicas: ReplicaCount = 1
    name: str = ""
    labels: dict[str, str] = {}


class _Created(Strict):
    api_version: _Word
    kind: _Word
    spec: _Word
    metadata: str = ""


class _GangPaths(Strict):
    when: list[str] | None = None  # None is always
    min_member: str = ""
    min_resources: str = ""
    queue: str = ""
    priority_class_name: str = ""


class _RollingPaths(Strict):
    max_surge: str = ""
    max_unavailable: str = ""


class KindDescription(Strict):
    group: _Word
    kind: _Word
    idle_when: list[str] = []
    pod_sets: list[_PodSet] = []
    creates: _Created | None = None
    gang: _GangPaths | None = None
    rolling_update: _RollingPaths | None = None
    operator: Literal["kubeflow"] | None = None  # what it adds to the pods takes code

    def expand(self, document: Document, _: Surroundings) -> Iterator[Manifest | Child]:
        owner = convert(document, OwningObject)
        if any(_holds(document, condition) for condition in self.idle_when):
            return
        if made := self.creates:
            spec = convert(_at(document, made.spec), dict[str, Any], made.spec)
            template = {"metadata": _at(document, made.metadata), "spec": spec}
            yield Child(child(owner, made.api_version, made.kind, owner.metadata.name, template), suffixed=True)
        sets = [found for each in self.pod_sets for found in _sets(document, each)]
        if self.pod_sets and not sets:
            paths = " or ".join(shown(each.each or each.template) for each in self.pod_sets)
            raise CannotExpand(f"it has no pod template at {paths}; write one there, or describe its kind anew")
        check_replicas(sum(each.replicas for each in sets), "spec")
        gang = self._gang(document, owner, sets)
        pods = _pods(owner, sets, {volcano.GROUP: gang[0]["metadata"]["name"]} if gang else {})
        if self.operator:
            yield from kubeflow.as_its_operator_would(document, gang[0] if gang else None, list(pods))
        else:
            yield from gang
            yield from pods

    def strategy(self, document: Document) -> UpdateStrategy:
        if (paths := self.rolling_update) is None:
            return strategy.kept(document)
        surge, unavailable = (
            strategy.limit(_at(document, p), p, 0.25) for p in (paths.max_surge, paths.max_unavailable)
        )
        return UpdateStrategy(ROLLING, surge=surge, unavailable=unavailable, scales=True)

    def _gang(self, document: Document, owner: OwningObject, sets: list["_FoundSet"]) -> list[Manifest]:
        paths, templates = self.gang, [each.template for each in sets]
        if paths is None or any(group_of(texts(t.metadata.annotations), texts(t.metadata.labels)) for t in templates):
            return []
        asked = paths.when is None or any(_holds(document, condition) for condition in paths.when)
        if not (asked or any(each.spec.get("schedulerName") == "volcano" for each in templates)):
            return []
        minimum = _at(document, paths.min_member)
        group = pod_group(
            f"{owner.metadata.name}-{owner.kind.lower()}",
            owner.metadata.namespace,
            minMember=sum(each.replicas for each in sets) if minimum is None else minimum,
            minResources=_at(document, paths.min_resources),
            queue=_at(document, paths.queue) or owner.metadata.annotations.get(volcano.QUEUE),
            priorityClassName=_at(document, paths.priority_class_name),
        )
        return [group]


class _FoundSet(Struct):
    rules: _PodSet
    key: str
    template: PodTemplate
    replicas: int


def read_workload_kind(document: Document) -> KindDescription:
    found = convert(document.get("spec"), KindDescription, "spec")
    for index, each in enumerate(found.pod_sets):
        for word in _PLACEHOLDER.findall(" ".join((each.name, *each.labels.values()))):
            one_of(word, ("name", "set", "index"), f"spec.podSets[{index}]: a word in braces")
    return found


def _sets(document: Document, rules: _PodSet) -> Iterator[_FoundSet]:
    entries: dict[str, tuple[str, object]] = {"": ("", document)}
    if isinstance(listed := _at(document, rules.each), Mapping):
        entries = {f"{rules.each}.{key}.": (str(key), entry) for key, entry in listed.items()}
    elif rules.each:
        numbered = enumerate(convert(listed or [], list[dict[str, Any]], rules.each))
        entries = {f"{rules.each}[{i}].": (text_of(entry.get("name") or i), entry) for i, entry in numbered}
    for path, (key, entry) in entries.items():
        if (template := _at(entry, rules.template)) is None and not rules.each:
            continue
        if isinstance(template, Mapping) and "containers" in template:  # a bare pod spec
            template = {"spec": template}
        count = _at(entry, rules.replicas)
        replicas = rules.default_replicas if count is None else convert(count, int, path + rules.replicas)
        if replicas < 0:
            raise InputError(f"{path}{rules.replicas}: {replicas} is out of range; write at least 0")
        yield _FoundSet(rules, key.lower(), convert(template, PodTemplate, path + rules.template), replicas)


def _pods(owner: OwningObject, sets: list[_FoundSet], annotations: Document) -> Iterator[Manifest]:
    for each in sets:
        pattern = each.rules.name or ("{name}-{set}-{index}" if each.rules.each else "{name}-{index}")
        for index in range(each.replicas):
            words = {"name": owner.metadata.name, "set": each.key, "index": str(index)}
            labels = {key: _filled(text, words) for key, text in each.rules.labels.items()}
            yield pod(owner, _filled(pattern, words), each.template, labels, annotations)


def _at(value: Any, path: str) -> Any:
    """None if the path is empty, or leads nowhere."""
    for key in path.split("."):
        value = value.get(key) if isinstance(value, Mapping) else None
    return value


def _holds(document: Document, condition: str) -> bool:
    """`PATH` is set and not false, or `PATH=VALUE` has that value."""
    path, equals, wanted = condition.partition("=")
    value = _at(document, path)
    return text_of(value) == wanted if equals else bool(value) and text_of(value).lower() not in ("false", "no", "off")


def _filled(pattern: str, words: dict[str, str]) -> str:
    return _PLACEHOLDER.sub(lambda match: words[match[1]], pattern)
