"""Tells the owners of Queues, PodGroups, Nodes and the like which of their fields numafit does not follow."""

from numafit.formats.kinds import kind_of
from numafit.formats.unused_fields import unused_fields
from numafit.kube.client import Object
from numafit.scheduler.reporter import Reporter


class FieldEvents:
    """Changes only mark an object, since a replica that does not lead writes nothing."""

    def __init__(self, reporter: Reporter, controller: str) -> None:
        self._reporter, self._controller = reporter, controller
        self._notes: dict[str, str] = {}  # by UID
        self._unsent: dict[str, Object] = {}  # references

    def observe(self, document: Object, *, present: bool) -> None:
        meta = document["metadata"]
        uid = meta["uid"]
        if not (note := "; ".join(unused_fields(document, kind_of(document), live=True)) if present else ""):
            self._notes.pop(uid, None)
            self._unsent.pop(uid, None)
        elif self._notes.get(uid) != note:
            self._notes[uid] = note
            named = {key: meta[key] for key in ("namespace", "name", "uid") if key in meta}
            self._unsent[uid] = {"apiVersion": document["apiVersion"], "kind": document["kind"], **named}

    def flush(self) -> None:
        for uid, reference in self._unsent.items():
            self._reporter.not_honoured(reference, self._controller, self._notes[uid])
        self._unsent.clear()
