"""Where each kind of object lives on the API server."""

from urllib.parse import quote

from msgspec import Struct


class Resource(Struct, frozen=True):
    api_version: str
    kind: str
    plural: str

    def path(self, name: str = "", namespace: str = "", subresource: str = "") -> str:
        """With no name it is the collection; with no namespace, the whole cluster's."""
        path = f"/apis/{self.api_version}" if "/" in self.api_version else f"/api/{self.api_version}"
        if namespace:
            path += f"/namespaces/{quote(namespace, safe='')}"
        path += f"/{self.plural}"
        if name:
            path += f"/{quote(name, safe='')}"
        return f"{path}/{subresource}" if subresource else path


PODS = Resource("v1", "Pod", "pods")
NODES = Resource("v1", "Node", "nodes")
NAMESPACES = Resource("v1", "Namespace", "namespaces")
CLAIMS = Resource("v1", "PersistentVolumeClaim", "persistentvolumeclaims")
VOLUMES = Resource("v1", "PersistentVolume", "persistentvolumes")
EVENTS = Resource("events.k8s.io/v1", "Event", "events")
LEASES = Resource("coordination.k8s.io/v1", "Lease", "leases")
ENDPOINT_SLICES = Resource("discovery.k8s.io/v1", "EndpointSlice", "endpointslices")
PRIORITY_CLASSES = Resource("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses")
DISRUPTION_BUDGETS = Resource("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets")
DEVICE_CLASSES = Resource("resource.k8s.io/v1", "DeviceClass", "deviceclasses")
RESOURCE_SLICES = Resource("resource.k8s.io/v1", "ResourceSlice", "resourceslices")
RESOURCE_CLAIMS = Resource("resource.k8s.io/v1", "ResourceClaim", "resourceclaims")
CLAIM_TEMPLATES = Resource("resource.k8s.io/v1", "ResourceClaimTemplate", "resourceclaimtemplates")
DEVICE_TAINT_RULES = tuple(
    Resource(f"resource.k8s.io/{version}", "DeviceTaintRule", "devicetaintrules")
    for version in ("v1", "v1beta2", "v1alpha3")
)

NODE_TOPOLOGIES = Resource("numafit.io/v1alpha1", "NodeTopology", "nodetopologies")
MOVE_ORDERS = Resource("numafit.io/v1alpha1", "MoveOrder", "moveorders")
NRTS = Resource("topology.node.k8s.io/v1alpha2", "NodeResourceTopology", "noderesourcetopologies")
OLD_NRTS = Resource("topology.node.k8s.io/v1alpha1", "NodeResourceTopology", "noderesourcetopologies")
NUMATOPOLOGIES = Resource("nodeinfo.volcano.sh/v1alpha1", "Numatopology", "numatopologies")
REPORT_KINDS = (NODE_TOPOLOGIES.kind, NRTS.kind, NUMATOPOLOGIES.kind)
VOLCANO_GROUPS = Resource("scheduling.volcano.sh/v1beta1", "PodGroup", "podgroups")
VOLCANO_QUEUES = Resource("scheduling.volcano.sh/v1beta1", "Queue", "queues")
HYPERNODES = Resource("topology.volcano.sh/v1alpha1", "HyperNode", "hypernodes")
VOLCANO_JOBS = Resource("batch.volcano.sh/v1alpha1", "Job", "jobs")
ELASTIC_QUOTAS = Resource("scheduling.x-k8s.io/v1alpha1", "ElasticQuota", "elasticquotas")
KOORDINATOR_QUOTAS = Resource("scheduling.sigs.k8s.io/v1alpha1", "ElasticQuota", "elasticquotas")
COSCHEDULING_GROUPS = Resource("scheduling.x-k8s.io/v1alpha1", "PodGroup", "podgroups")
KOORDINATOR_GROUPS = Resource("scheduling.sigs.k8s.io/v1alpha1", "PodGroup", "podgroups")
