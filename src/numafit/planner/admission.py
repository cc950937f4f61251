"""Gives new pods what an API server would add from their RuntimeClass and their namespace's LimitRanges."""

import pickle
from collections.abc import Iterator
from typing import cast

from msgspec import structs

from numafit.formats.admission.limit_range import LIMIT_RANGE, Bounds, read_limit_range, within_ranges
from numafit.formats.admission.resource_quota import QuotaFacts, quota_facts
from numafit.formats.admission.runtime_class import RUNTIME_CLASS, RuntimeClass, admitted, read_runtime_class
from numafit.formats.kinds import Kind, describe, read_object
from numafit.formats.parsing.schema import Document, at, text_of
from numafit.model.pod import Pod

_POD = ("", "Pod")


class PodAdmission:
    KINDS = (RUNTIME_CLASS, LIMIT_RANGE)

    def __init__(self) -> None:
        self.ranges: dict[str, dict[str, list[Bounds]]] = {}  # by namespace and name
        self._classes: dict[str, RuntimeClass] = {}
        self._recent: dict[str, bytes] = {}  # by namespace/name; packed, since there may be half a million
        self._outdated = False

    def set(self, kind: Kind, namespace: str, name: str, manifest: Document | None) -> None:
        """None removes it."""
        if manifest is None:
            (self._classes if kind == RUNTIME_CLASS else self.ranges.get(namespace, {})).pop(name, None)
        elif kind == RUNTIME_CLASS:
            self._classes[name] = read_runtime_class(manifest)
        else:
            self.ranges.setdefault(namespace, {})[name] = read_limit_range(manifest)
        self._outdated |= bool(self._recent)

    def read(self, manifest: Document) -> tuple[Pod, QuotaFacts]:
        """A pod with a UID has been admitted already."""
        pod = cast(Pod, read_object(manifest, _POD))
        if manifest["metadata"].get("uid"):
            return pod, quota_facts(manifest)
        given, runtime = manifest, text_of(manifest["spec"].get("runtimeClassName"))
        if ranges := self.ranges.get(pod.namespace):
            manifest = at(describe(given), within_ranges, manifest, [b for each in ranges.values() for b in each])
        if runtime in self._classes:
            manifest = at(describe(given), admitted, manifest, self._classes[runtime])
        if manifest is not given:
            pod = cast(Pod, read_object(manifest, _POD))
        if runtime and runtime not in self._classes:
            note = f"its RuntimeClass {runtime} is missing, so the class's overhead and nodes are not counted"
            pod = structs.replace(pod, notes=(*pod.notes, f"{note}; add the class"))
        return pod, quota_facts(manifest)

    def remember(self, key: str, manifest: Document | None) -> None:
        """Until the next plan, since its class or range may still come. None forgets it."""
        self._recent.pop(key, None)
        if manifest and not manifest["metadata"].get("uid"):
            self._recent[key] = pickle.dumps(dict(manifest))

    def settle(self) -> Iterator[Document]:
        """The pods to read again. What comes after a plan changes none of its pods."""
        recent = self._recent.values() if self._outdated else ()
        self._recent, self._outdated = {}, False
        return map(pickle.loads, recent)
