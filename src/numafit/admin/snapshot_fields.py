"""The fields that scheduling reads. A snapshot has these and nothing else, so a new field cannot leak into it."""

from collections.abc import Callable
from typing import Any, TypeAlias

from numafit.formats.annotations.dialects import ack, koordinator, native, volcano
from numafit.formats.annotations.placement import ANNOTATION as PLACEMENT
from numafit.formats.core.volumes import VOLUME_KEYS
from numafit.formats.kinds import NODE_TOPOLOGY, Kind, kind_of
from numafit.formats.reports.nrt import koordinator as koordinator_nrt
from numafit.kube.client import Object
from numafit.model.storage import SELECTED_NODE

Shape: TypeAlias = "dict[str, Shape] | Callable[[Any], Any] | None"
"""The keys to keep of a mapping, or of each in a list; or a function that reduces the value; or None for all of it."""

_ANNOTATIONS = frozenset(
    (
        *(native.POLICY, native.BIND, native.SMT, native.ISOLATED, PLACEMENT),
        *(volcano.POLICY, volcano.GROUP, volcano.TASK, volcano.QUEUE, volcano.PREEMPTABLE),
        *(ack.SCHEDULER, ack.CPU_POLICY, ack.TOPOLOGY_SPEC, ack.RESULT),
        *(koordinator.RESOURCE_SPEC, koordinator.TOPOLOGY_SPEC, koordinator.RESULT),
        *(koordinator_nrt.CPU_TOPOLOGY, koordinator_nrt.CPU_MANAGER, koordinator_nrt.POD_CPUS),
        "gang.scheduling.koordinator.sh/name",
        "scheduling.koordinator.sh/device-joint-allocate",
        "kubernetes.io/config.mirror",
        "topology.node.k8s.io/fingerprint",
        SELECTED_NODE,
        "pv.kubernetes.io/bind-completed",
        "volume.beta.kubernetes.io/storage-class",
        "storageclass.kubernetes.io/is-default-class",
        "storageclass.beta.kubernetes.io/is-default-class",
    )
)


def reduced(document: Object) -> Object:
    kept: Object = _reduce(document, _HEAD | SHAPES[kind_of(document)])
    return kept


def _reduce(value: Any, shape: Shape) -> Any:
    if shape is None:
        return value
    if callable(shape):
        return shape(value)
    if isinstance(value, list):
        return [_reduce(item, shape) for item in value]
    if not isinstance(value, dict):
        return value  # of the wrong type, which its reader reports
    return {key: _reduce(item, shape[key]) for key, item in value.items() if key in shape and item is not None}


def _keys(names: str, **nested: Shape) -> dict[str, Shape]:
    return dict.fromkeys(names.split()) | nested


def _annotations(annotations: Object) -> Object:
    """A misspelt one of ours counts too, since it keeps its pod Pending."""
    return {key: text for key, text in annotations.items() if key in _ANNOTATIONS or key.startswith(native.PREFIX)}


def _volumes(volumes: list[Object]) -> list[Object]:
    return [_reduce(volume, _VOLUME) for volume in volumes if not VOLUME_KEYS.isdisjoint(volume)]


def _conditions(conditions: list[Object]) -> list[Object]:
    wanted = (each for each in conditions if each.get("type") in ("PodScheduled", "PodResizePending"))
    return [_reduce(each, _keys("type status reason message")) for each in wanted]


_METADATA = _keys(
    "name generateName namespace uid resourceVersion labels creationTimestamp deletionTimestamp",
    annotations=_annotations,
    ownerReferences=_keys("kind name uid controller"),
)
_HEAD = _keys("apiVersion kind", metadata=_METADATA)
_RESOURCES = _keys("requests limits")
_CLAIM = _keys("storageClassName accessModes volumeName selector", resources=_keys("requests"))
_CLOUD_DISKS: dict[str, Shape] = dict.fromkeys(
    ("awsElasticBlockStore", "gcePersistentDisk", "azureDisk", "cinder", "portworxVolume"),
    _keys("volumeID pdName diskURI readOnly"),
)
_VOLUME = _CLOUD_DISKS | _keys(
    "name",
    persistentVolumeClaim=_keys("claimName"),
    ephemeral={"volumeClaimTemplate": {"metadata": _METADATA, "spec": _CLAIM}},
    iscsi=_keys("iqn readOnly"),
    rbd=_keys("monitors image pool readOnly"),
)
_CONTAINER = _keys(
    "name image restartPolicy",
    resources=_RESOURCES,
    ports=_keys("containerPort hostPort hostIP protocol"),
    restartPolicyRules=_keys("action"),
)
_CONTAINER_STATUS = _keys("name allocatedResources", resources=_RESOURCES)
_POD_SPEC = _keys(
    "nodeName schedulerName priority priorityClassName preemptionPolicy schedulingGates schedulingGroup overhead "
    "nodeSelector affinity topologySpreadConstraints tolerations os hostNetwork hostUsers",
    containers=_CONTAINER,
    initContainers=_CONTAINER,
    resources=_RESOURCES,
    resourceClaims=_keys("name"),
    volumes=_volumes,
)
_POD_STATUS = _keys(
    "phase nominatedNodeName startTime",
    conditions=_conditions,
    containerStatuses=_CONTAINER_STATUS,
    initContainerStatuses=_CONTAINER_STATUS,
)
_GROUP: dict[str, Shape] = {
    "spec": _keys("minMember minTaskMember minResources queue priorityClassName networkTopology subGroupPolicy")
}
_STORAGE = "storage.k8s.io"

SHAPES: dict[Kind, dict[str, Shape]] = {
    ("", "Pod"): {"spec": _POD_SPEC, "status": _POD_STATUS},
    ("", "Node"): {
        "spec": _keys("unschedulable", taints=_keys("key value effect")),
        "status": _keys("capacity allocatable declaredFeatures images", nodeInfo=_keys("bootID")),
    },
    NODE_TOPOLOGY: _keys("spec status"),
    ("topology.node.k8s.io", "NodeResourceTopology"): _keys(
        "attributes topologyPolicies", zones=_keys("name type costs resources")
    ),
    ("nodeinfo.volcano.sh", "Numatopology"): {"spec": _keys("cpuDetail policies resReserved numares podAllocations")},
    ("scheduling.volcano.sh", "PodGroup"): _GROUP,
    ("scheduling.x-k8s.io", "PodGroup"): _GROUP,
    ("scheduling.volcano.sh", "Queue"): {"spec": _keys("capability"), "status": _keys("state")},
    ("scheduling.k8s.io", "PriorityClass"): _keys("value globalDefault preemptionPolicy"),
    ("policy", "PodDisruptionBudget"): {
        "spec": _keys("selector minAvailable maxUnavailable"),
        "status": _keys("disruptionsAllowed observedGeneration expectedPods"),
    },
    ("", "Namespace"): {},
    ("", "PersistentVolume"): {
        "spec": _CLOUD_DISKS
        | _keys("nodeAffinity", csi=_keys("driver volumeHandle"), claimRef=_keys("name namespace uid"))
    },
    ("", "PersistentVolumeClaim"): {"spec": _CLAIM, "status": _keys("phase")},
    (_STORAGE, "StorageClass"): _keys("provisioner volumeBindingMode allowedTopologies"),
    (_STORAGE, "CSINode"): {"spec": {"drivers": _keys("name allocatable")}},
    (_STORAGE, "CSIDriver"): {"spec": _keys("storageCapacity")},
    (_STORAGE, "CSIStorageCapacity"): _keys("storageClassName nodeTopology capacity maximumVolumeSize"),
    (_STORAGE, "VolumeAttachment"): {"spec": _keys("attacher nodeName", source=_keys("persistentVolumeName"))},
}
