"""Read a NodeResourceTopology."""

from functools import lru_cache

from msgspec import Struct, structs

from numafit.formats.parsing.schema import Document, Metadata, convert, texts
from numafit.formats.reports.kubelet import read_kubelet
from numafit.formats.reports.nrt import koordinator
from numafit.formats.reports.nrt.zones import FINGERPRINT, POLICY, SCOPE, Zone, made_up_machine, read_zones
from numafit.model.kubelet import KubeletSettings
from numafit.model.report import Counts, NodeReport, Source
from numafit.model.request import Policy

_FINGERPRINT_ANNOTATION = "topology.node.k8s.io/fingerprint"
_FINGERPRINT_METHOD = "nodeTopologyPodsFingerprintMethod"
_OLD_POLICIES = {
    "None": Policy.NONE,
    "BestEffort": Policy.BEST_EFFORT,
    "Restricted": Policy.RESTRICTED,
    "SingleNUMANode": Policy.SINGLE_NUMA_NODE,
}


class _Attribute(Struct):
    name: str
    value: str = ""


class _Nrt(Struct, rename="camel"):
    metadata: Metadata
    zones: list[Zone]
    attributes: list[_Attribute] = []
    topology_policies: list[str] = []


def read_nrt(document: Document) -> NodeReport | None:
    """None if no zone is a NUMA node, as with the objects of the NRI resource policy plugins."""
    found = convert(document, _Nrt)
    stocks, used = read_zones(found.zones)
    if not stocks:
        return None
    attributes = {attribute.name: attribute.value for attribute in found.attributes}
    annotations = texts(found.metadata.annotations)
    policies = _policies(next(iter(found.topology_policies), ""), attributes.get(POLICY), attributes.get(SCOPE))
    cpu_topology = annotations.get(koordinator.CPU_TOPOLOGY)
    if cpu_topology:
        cpu_manager = annotations.get(koordinator.CPU_MANAGER) or "{}"
        topology, kubelet = koordinator.read_machine(cpu_topology, cpu_manager, stocks, policies)
    else:
        topology, kubelet = made_up_machine(stocks, policies)
    labels = texts(found.metadata.labels)
    report = NodeReport(found.metadata.name, topology, kubelet, Source.NODE_RESOURCE_TOPOLOGY, labels=labels)
    if cpu_topology:
        return structs.replace(report, pods=koordinator.read_pods(annotations))
    counts = Counts(
        used=used,
        fingerprint=attributes.get(FINGERPRINT) or annotations.get(_FINGERPRINT_ANNOTATION, ""),
        exclusive_only=attributes.get(_FINGERPRINT_METHOD) == "with-exclusive-resources",
    )
    return structs.replace(report, counts_only=True, counts=counts)


@lru_cache(maxsize=64)
def _policies(deprecated: str, policy: str | None, scope: str | None) -> KubeletSettings:
    """The attributes win over the deprecated `topologyPolicies`."""
    old_policy = deprecated.removesuffix("ContainerLevel").removesuffix("PodLevel")
    old_scope = "pod" if deprecated.endswith("PodLevel") else "container"
    config = {POLICY: policy or str(_OLD_POLICIES.get(old_policy, old_policy)), SCOPE: scope or old_scope}
    return read_kubelet(config, path="attributes")
