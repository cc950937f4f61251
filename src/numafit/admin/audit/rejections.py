"""Pods that a kubelet turned away after they were bound: by their own status, or by an Event once they are deleted."""

from collections.abc import Iterable

from msgspec import Struct, field

from numafit.formats.core.pod import DEFAULT_NAMESPACE
from numafit.formats.parsing.schema import Document, Metadata, convert
from numafit.model.refusal import Reason

REJECTION_REASONS = (
    *(str(reason) for reason in Reason if reason.name.startswith("KUBELET_") and reason.endswith("Error")),
    "OutOfcpu",
    "OutOfmemory",
)
_OUT_OF = "OutOf"  # and any resource's name
_LONGEST_MESSAGE = 300


class Rejection(Struct, frozen=True):
    namespace: str
    name: str
    uid: str
    node: str
    reason: str
    message: str
    deleted: bool = False


class _Involved(Struct):
    kind: str = ""
    namespace: str = DEFAULT_NAMESPACE
    name: str = ""
    uid: str = ""


class _EventSource(Struct):
    host: str = ""


class _KubeletEvent(Struct, rename="camel"):
    """In the core API's spelling and in that of events.k8s.io."""

    involved_object: _Involved | None = None
    regarding: _Involved = field(default_factory=_Involved)
    message: str = ""
    note: str = ""
    source: _EventSource = field(default_factory=_EventSource)
    reporting_instance: str = ""


def rejection_in(document: Document) -> Rejection | None:
    """Of any manifest."""
    status = document.get("status")
    if document.get("kind") == "Pod" and isinstance(status, dict):
        if status.get("phase") != "Failed" or not _rejects(reason := status.get("reason")):
            return None
        meta, node = convert(document["metadata"], Metadata), str(document["spec"].get("nodeName") or "")
        message = _brief(str(status.get("message") or ""))
        return Rejection(meta.namespace or DEFAULT_NAMESPACE, meta.name, meta.uid, node, str(reason), message)
    if document.get("kind") != "Event" or not _rejects(document.get("reason")):
        return None
    event = convert(document, _KubeletEvent)
    if (pod := event.involved_object or event.regarding).kind != "Pod":
        return None
    node, message = event.source.host or event.reporting_instance, _brief(event.message or event.note)
    return Rejection(pod.namespace, pod.name, pod.uid, node, document["reason"], message, deleted=True)


def distinct(rejections: Iterable[Rejection]) -> tuple[Rejection, ...]:
    """One for each pod. Its own status stands over an Event."""
    ordered = sorted(rejections, key=lambda each: not each.deleted)
    return tuple({(each.namespace, each.name, each.uid): each for each in ordered}.values())


def _rejects(reason: object) -> bool:
    return isinstance(reason, str) and (reason in REJECTION_REASONS or reason.startswith(_OUT_OF))


def _brief(message: str) -> str:
    return message.removeprefix("Pod was rejected: ").rstrip(". ")[:_LONGEST_MESSAGE]
