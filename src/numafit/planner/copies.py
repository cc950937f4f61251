"""The workloads in the files, and further copies of one."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from numafit.cycle.explain.pods import closest, workload_kind
from numafit.formats.annotations.dialects import volcano
from numafit.formats.annotations.gangs import NETWORK_KEYS, group_of
from numafit.formats.core.pod import DEFAULT_NAMESPACE
from numafit.formats.kinds import kind_of
from numafit.formats.parsing.schema import Document, Metadata, convert, texts
from numafit.model.errors import InputError, shown
from numafit.model.owners import deployment_of

_POD, _DAEMON_SET = ("", "Pod"), ("apps", "DaemonSet")
_LEADER_WORKER_SET = ("leaderworkerset.x-k8s.io", "LeaderWorkerSet")
_OF_LIKE_PODS = (
    *(_POD, ("apps", "Deployment"), ("apps", "ReplicaSet"), ("", "ReplicationController")),
    *(("apps", "StatefulSet"), ("batch", "Job")),
)

_Key = tuple[str, str, str]  # namespace, kind, name


class Workload(Struct):
    """A copy is one more replica, or of a gang the whole gang."""

    namespace: str
    kind: str
    name: str
    manifests: list[Document]
    stored: bool  # it came from a cluster, as in a snapshot
    gang: bool

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}"

    def copy(self, number: int) -> Iterator[Document]:
        suffix = f"-copy{number}"
        for manifest in self.manifests if self.gang else self.manifests[:1]:
            meta, spec = _metadata(manifest), dict(manifest.get("spec") or {})
            named: dict[str, Any] = {"name": meta.name + suffix, "namespace": self.namespace}
            if kind_of(manifest) == _POD:
                named |= _marks(meta, suffix)
                spec.pop("nodeName", None)
            elif kind_of(manifest) in _OF_LIKE_PODS:
                spec["template"] = spec["template"] | {"metadata": _marks(_metadata(spec["template"]), suffix)}
                if not self.gang:
                    spec |= {"replicas": 1, "parallelism": 1, "completions": None, "suspend": False}
            elif kind_of(manifest) == _LEADER_WORKER_SET:
                spec["replicas"] = 1
            if kind_of(manifest) not in _OF_LIKE_PODS:  # its controller may read them
                named |= {"labels": meta.labels, "annotations": meta.annotations}
            yield {"apiVersion": manifest.get("apiVersion"), "kind": manifest["kind"], "metadata": named, "spec": spec}


class Workloads:
    def __init__(self) -> None:
        self._found: dict[_Key, Workload] = {}
        self._aliases: dict[_Key, Workload] = {}  # the members of a gang, and pods that have an owner

    def notice(self, manifest: Document, *, is_workload: bool) -> None:
        """The planner must have accepted it."""
        kind = kind_of(manifest)
        if kind == _DAEMON_SET or not (is_workload or kind == _POD or kind[1] == "PodGroup"):
            return
        meta = _metadata(manifest)
        template = (manifest.get("spec") or {}).get("template") if kind in _OF_LIKE_PODS else None
        group = meta.name if kind[1] == "PodGroup" else _group(_metadata(template) if template else meta)
        own = meta.namespace or DEFAULT_NAMESPACE, kind[1], meta.name
        controller = (kind == _POD and _controller(meta)) or own
        key = (own[0], "PodGroup", group) if group else controller
        gang = bool(group) or kind not in _OF_LIKE_PODS
        gang |= not NETWORK_KEYS.isdisjoint((_metadata(template) if template else meta).annotations)
        workload = self._found.setdefault(key, Workload(*key, [], bool(meta.uid), gang))
        # A workload's own manifest stands for its pods, and a later one for an earlier.
        if is_workload:
            kept = [each for each in workload.manifests if kind_of(each) != _POD]
            workload.manifests = [
                manifest,
                *(each for each in kept if (kind_of(each), _metadata(each).name) != (kind, meta.name)),
            ]
            workload.stored = bool(meta.uid)
        elif kind != _POD or not (workload.manifests and workload.manifests[0]["kind"] not in ("Pod", "PodGroup")):
            workload.manifests.append(manifest)
        self._aliases[own] = self._aliases[controller] = workload

    def find(self, text: str | None, namespace: str | None) -> Workload:
        """With no name, the one that was typed wins over those of a snapshot."""
        known = {key: each for key, each in (self._found | self._aliases).items() if namespace in (None, key[0])}
        if text:
            prefix, _, name = text.rpartition("/")
            kind = (workload_kind(prefix) or {"po": "pod"}.get(prefix, prefix)).lower()
            matches = [each for key, each in known.items() if key[2] == name and kind in ("", key[1].lower(), key[0])]
        else:
            name, matches = "", [each for each in known.values() if not each.stored] or list(known.values())
        unique = {str(each): each for each in matches if any(m["kind"] != "PodGroup" for m in each.manifests)}
        if len(unique) == 1:
            return unique.popitem()[1]
        if unique:
            listed = ", ".join(list(unique)[:8]) + ", ..." * (len(unique) > 8)
            raise InputError(f"--how-many could mean {listed}; name one, as NAME or KIND/NAME, and with -n if need be")
        close = closest(name, {key[2] for key in known})
        remedy = f"did you mean {' or '.join(close)}?" if close else "add a Pod, a Deployment or a Job with -f"
        raise InputError(f"--how-many: the files have no workload{f' {shown(text)}' if text else ''}; {remedy}")


def _metadata(manifest: Document) -> Metadata:
    return convert(manifest.get("metadata") or {}, Metadata, "metadata")


def _group(meta: Metadata) -> str:
    return group_of(texts(meta.annotations), texts(meta.labels))


def _marks(meta: Metadata, suffix: str) -> dict[str, Any]:
    """A pod's labels and annotations, with the copy of its PodGroup in place of the group."""
    group = {volcano.GROUP: _group(meta) + suffix} if _group(meta) else {}
    return {"labels": meta.labels, "annotations": meta.annotations | group}


def _controller(meta: Metadata) -> _Key | None:
    owner = next((each for each in meta.owner_references if each.controller), None)
    if owner is None:
        return None
    namespace, deployment = (
        meta.namespace or DEFAULT_NAMESPACE,
        deployment_of(f"{owner.kind}/{owner.name}", texts(meta.labels)),
    )
    return (namespace, "Deployment", deployment) if deployment else (namespace, owner.kind, owner.name)
