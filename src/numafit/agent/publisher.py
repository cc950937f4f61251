"""Keeps one of the node's objects on the API server as we want it, with one write for each change."""

from collections.abc import Iterator
from time import monotonic

from numafit.kube.client import ApiError, Client, Object
from numafit.kube.resources import Resource
from numafit.kube.watch import Watch

_SCHEMA_RETRY_SECONDS = 60.0  # nothing tells us when the CRD is upgraded


class Publisher:
    """Run `watch` beside it, so that an object that someone deletes or edits is written again."""

    def __init__(self, client: Client, resource: Resource, name: str) -> None:
        params = {"fieldSelector": f"metadata.name={name}"}
        self.watch = Watch(client, resource, self._seen, self._deleted, params=params)
        self._client, self._resource, self._name = client, resource, name
        self._sent: Object | None = None
        self._stored: Object = {}  # the metadata that the server gave our last write
        self.dropped: list[str] = []  # the fields of its status that the server's schema lacks
        self._retry_at = 0.0

    async def publish(self, document: Object, node_uid: str) -> bool:
        """True if it had to be written."""
        owner = {"apiVersion": "v1", "kind": "Node", "name": self._name, "uid": node_uid}
        document = document | {"metadata": document["metadata"] | {"ownerReferences": [owner]}}
        if document == self._sent and not (self.dropped and monotonic() >= self._retry_at):
            return False
        self._sent, self._retry_at = None, monotonic() + _SCHEMA_RETRY_SECONDS
        try:
            stored = await self._write(document, self._stored)
        except ApiError as error:
            if error.status not in (404, 409):
                raise
            current = await self._client.find(self._resource.path(self._name))
            stored = await self._write(document, current["metadata"] if current else {})
        self._sent, self._stored = document, stored["metadata"]
        self.dropped = list(_missing(document.get("status"), stored.get("status"), "status"))
        return True

    async def _write(self, document: Object, current: Object) -> Object:
        if not current:
            return await self._client.create(self._resource.path(), document)
        # Labels and annotations that others put on the object stay.
        kept = {key: current[key] for key in ("resourceVersion", "labels", "annotations") if key in current}
        body = document | {"metadata": kept | document["metadata"]}
        return await self._client.replace(self._resource.path(self._name), body)

    def _seen(self, found: Object) -> None:
        meta = found["metadata"]
        if meta["uid"] != self._stored.get("uid") or meta["generation"] > self._stored["generation"]:
            self._sent = None

    def _deleted(self, _: Object) -> None:
        self._sent = None


def _missing(sent: object, stored: object, path: str) -> Iterator[str]:
    if isinstance(sent, dict) and isinstance(stored, dict):
        for key, value in sent.items():
            yield from _missing(value, stored[key], f"{path}.{key}") if key in stored else [f"{path}.{key}"]
