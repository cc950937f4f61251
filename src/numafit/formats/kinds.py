"""From a manifest of any kind to the model."""

from collections.abc import Callable

from numafit.cycle.cache.cluster import ModelObject
from numafit.formats import dra, moves
from numafit.formats.core import batch, queues, storage
from numafit.formats.core.network import read_hypernode
from numafit.formats.core.node import read_node
from numafit.formats.core.pod import read_pod
from numafit.formats.parsing.schema import Document
from numafit.formats.reports.nodetopology import API_VERSION, KIND, read_nodetopology
from numafit.formats.reports.nrt import read_nrt
from numafit.formats.reports.numatopology import read_numatopology
from numafit.model.errors import InputError, shown

Kind = tuple[str, str]  # API group and kind

NODE_TOPOLOGY: Kind = (API_VERSION.partition("/")[0], KIND)

READERS: dict[Kind, Callable[[Document], ModelObject | None]] = {
    ("", "Pod"): read_pod,
    ("", "Node"): read_node,
    NODE_TOPOLOGY: read_nodetopology,
    (NODE_TOPOLOGY[0], moves.KIND): moves.read_move_order,
    ("topology.node.k8s.io", "NodeResourceTopology"): read_nrt,
    ("nodeinfo.volcano.sh", "Numatopology"): read_numatopology,
    ("scheduling.volcano.sh", "PodGroup"): batch.read_pod_group,
    ("scheduling.x-k8s.io", "PodGroup"): batch.read_pod_group,
    ("scheduling.sigs.k8s.io", "PodGroup"): batch.read_pod_group,
    ("scheduling.volcano.sh", "Queue"): queues.read_queue,
    ("scheduling.x-k8s.io", "ElasticQuota"): queues.read_elastic_quota,
    ("scheduling.sigs.k8s.io", "ElasticQuota"): queues.read_elastic_quota,
    ("topology.volcano.sh", "HyperNode"): read_hypernode,
    ("scheduling.k8s.io", "PriorityClass"): batch.read_priority_class,
    ("policy", "PodDisruptionBudget"): batch.read_disruption_budget,
    **storage.READERS,
    **dra.READERS,
}


def kind_of(document: Document) -> Kind:
    return str(document.get("apiVersion") or "").rpartition("/")[0], str(document.get("kind") or "")


def describe(document: Document) -> str:
    """How a message names the object: `Pod default/web`."""
    meta = document.get("metadata")
    parts = (meta.get("namespace"), meta.get("name") or meta.get("generateName")) if isinstance(meta, dict) else ()
    name = "/".join(str(part) for part in parts if part)
    text = f"{document.get('kind') or 'object'} {name}".strip()
    return text if text.isprintable() and len(text) < 400 else shown(text)


def read_object(document: Document, kind: Kind | None = None) -> ModelObject | None:
    """None for a kind that plays no part in scheduling. Pass `kind` for a list's item, which may not name its own."""
    reader = READERS.get(kind or kind_of(document))
    try:
        return reader(document) if reader else None
    except InputError as error:
        raise InputError(f"{describe(document)}: {error}") from None
