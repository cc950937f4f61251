"""The objects that workloads refer to, such as a TrainJob's runtime."""

from copy import deepcopy

from numafit.cycle.cache.cluster import Cluster
from numafit.formats.kinds import Kind
from numafit.formats.parsing.schema import Document
from numafit.formats.workloads.catalog import CLUSTER_WIDE


class Definitions:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._objects: dict[tuple[Kind, str, str], Document] = {}
        self._label_keys: set[str] = set()
        self.asked_of_nodes = False  # since it was last cleared

    def set(self, kind: Kind, namespace: str, name: str, manifest: Document | None) -> None:
        key = kind, "" if kind in CLUSTER_WIDE else namespace, name
        self._objects.pop(key, None)
        if manifest:
            self._objects[key] = deepcopy(manifest)

    def find(self, kind: Kind, namespace: str, name: str) -> Document | None:
        return self._objects.get((kind, namespace, name))

    def has_label(self, prefix: str) -> bool:
        """As of the last `look_at_nodes`."""
        self.asked_of_nodes = True
        return any(key.startswith(prefix) for key in self._label_keys)

    def look_at_nodes(self) -> None:
        entries = self._cluster.ledger.entries.values()
        self._label_keys = {key for entry in entries if entry.node for key in entry.node.labels}
