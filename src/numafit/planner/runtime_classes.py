"""Gives new pods what an API server would add from their RuntimeClass, in whichever order the two come."""

from msgspec import structs

from numafit.cycle.cache.cluster import ModelObject
from numafit.formats.core.pod import DEFAULT_NAMESPACE
from numafit.formats.core.runtime_class import RuntimeClass, admitted, class_to_apply, read_runtime_class
from numafit.formats.kinds import Kind, describe, kind_of, read_object
from numafit.formats.parsing.schema import Document, at
from numafit.model.pod import Pod


class RuntimeClasses:
    def __init__(self) -> None:
        self._classes: dict[str, RuntimeClass] = {}
        self._lacking: dict[tuple[Kind, str, str], Document] = {}  # pods and workloads that came before their class

    def add(self, manifest: Document) -> list[Document]:
        """Returns the manifests to apply again."""
        found = at(describe(manifest), read_runtime_class, manifest)
        self._classes[found.metadata.name] = found
        return list(self._lacking.values())

    def remove(self, name: str) -> None:
        self._classes.pop(name, None)

    def read(self, manifest: Document, source: Document, kind: Kind | None = None) -> ModelObject | None:
        """As `read_object`. `source` is the manifest itself, or the workload that it stands for."""
        obj = read_object(manifest, kind)
        if not (isinstance(obj, Pod) and (name := class_to_apply(manifest))):
            return obj
        if name in self._classes:
            return read_object(at(describe(manifest), admitted, manifest, self._classes[name]), kind)
        self._lacking[_key(source)] = source
        note = f"its RuntimeClass {name} is missing, so the class's overhead and nodes are not counted; add the class"
        return structs.replace(obj, notes=(*obj.notes, note))

    def forget(self, source: Document) -> None:
        if self._lacking:
            self._lacking.pop(_key(source), None)

    def settle(self) -> None:
        """A class that comes after a plan changes none of its pods."""
        self._lacking.clear()


def _key(manifest: Document) -> tuple[Kind, str, str]:
    meta = manifest.get("metadata")
    meta = meta if isinstance(meta, dict) else {}
    return kind_of(manifest), str(meta.get("namespace") or DEFAULT_NAMESPACE), str(meta.get("name"))
