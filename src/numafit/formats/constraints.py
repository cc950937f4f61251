"""A pod's ordinary Kubernetes constraints."""

from collections.abc import Mapping

from numafit.formats.schema import Document, texts
from numafit.model.constraints import Constraints


def read_constraints(spec: Document, namespace: str, name: str, labels: Mapping[str, str]) -> Constraints:
    return Constraints(node_selector=tuple(sorted(texts(spec.get("nodeSelector") or {}).items())))
