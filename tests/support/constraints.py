"""Builders for the tests of ordinary constraints, and a cluster that asks the constraint index directly."""

import numpy as np

from numafit.engine.constraints import ConstraintIndex
from numafit.formats.core.node import read_node
from numafit.formats.core.pod import read_pod
from numafit.formats.core.storage import READERS
from tests.support.constraint_cases import REQUIRED

_READERS = {kind: read for (_, kind), read in READERS.items()}


def node(name, labels=None, status=None, **spec):
    labels = {"host": name, **(labels or {})}
    return {"kind": "Node", "metadata": {"name": name, "labels": labels}, "spec": spec, "status": status or {}}


def pod(name="pending", labels=None, namespace="default", **spec):
    metadata = {"name": name, "namespace": namespace, "labels": labels or {}}
    return {"kind": "Pod", "metadata": metadata, "spec": {"containers": [{"name": "main"}], **spec}}


def pod_term(kind, key="host", labels=None, **fields):
    """A pod's `affinity` with one required term."""
    term = {"topologyKey": key, "labelSelector": {"matchLabels": labels or {}}, **fields}
    return {kind: {REQUIRED: [term]}}


def read_object(manifest):
    return _READERS[manifest["kind"]](manifest)


class Cluster:
    def __init__(self, *manifests):
        self.placed, self.walks = [], 0
        self.index = ConstraintIndex(self._walk)
        self.set_nodes([each for each in manifests if each["kind"] == "Node"])
        for manifest in manifests:
            if manifest["kind"] != "Node":
                self.add(manifest)

    def _walk(self):
        self.walks += 1
        return self.placed

    def set_nodes(self, manifests):
        self.nodes = [read_node(manifest) for manifest in manifests]
        self.index.set_nodes(self.nodes)

    def add(self, manifest):
        if manifest["kind"] != "Pod":
            self.index.set_object(read_object(manifest), present=True)
        elif (found := read_pod(manifest)).node:
            self.placed.append((found, found.node))
            self.index.count(found, found.node, 1)

    def remove(self, manifest):
        if manifest["kind"] != "Pod":
            self.index.set_object(read_object(manifest), present=False)
        elif (found := read_pod(manifest)).node:
            self.placed.remove((found, found.node))
            self.index.count(found, found.node, -1)

    def refusals(self, manifest):
        """The refused nodes' names by the text of the refusal."""
        return {str(refusal): self._names(mask) for refusal, mask in self.index.refusals(read_pod(manifest))}

    def feasible(self, manifest):
        refused = {name for names in self.refusals(manifest).values() for name in names}
        return [each.name for each in self.nodes if each.name not in refused]

    def preferences(self, manifest):
        found = self.index.preferences(read_pod(manifest), np.ones(len(self.nodes), bool))
        return {name: scores.tolist() for name, scores in found.items()}

    def _names(self, mask):
        return [self.nodes[i].name for i in np.flatnonzero(mask)]
