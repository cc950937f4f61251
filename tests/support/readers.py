"""The type into which each kind's reader converts a manifest."""

from numafit.formats import moves
from numafit.formats.core import batch, network, node, pod, queues, runtime_class, storage, workloads
from numafit.formats.dra import GROUP, claims, slices
from numafit.formats.reports import nodetopology, numatopology
from numafit.formats.reports.nrt import read as nrt

STORAGE = "storage.k8s.io"
SCHEMAS = {
    ("", "Pod"): pod._Pod,
    ("", "Node"): node._Node,
    ("numafit.io", "NodeTopology"): nodetopology._NodeTopology,
    ("numafit.io", "MoveOrder"): moves._MoveOrder,
    ("topology.node.k8s.io", "NodeResourceTopology"): nrt._Nrt,
    ("nodeinfo.volcano.sh", "Numatopology"): numatopology._Numatopology,
    ("scheduling.volcano.sh", "PodGroup"): batch._PodGroup,
    ("scheduling.x-k8s.io", "PodGroup"): batch._PodGroup,
    ("scheduling.sigs.k8s.io", "PodGroup"): batch._PodGroup,
    ("scheduling.volcano.sh", "Queue"): queues._Queue,
    ("scheduling.x-k8s.io", "ElasticQuota"): queues._ElasticQuota,
    ("scheduling.sigs.k8s.io", "ElasticQuota"): queues._ElasticQuota,
    ("topology.volcano.sh", "HyperNode"): network._HyperNode,
    ("scheduling.k8s.io", "PriorityClass"): batch._PriorityClass,
    ("policy", "PodDisruptionBudget"): batch._Budget,
    ("node.k8s.io", "RuntimeClass"): runtime_class.RuntimeClass,
    ("", "Namespace"): storage._Object,
    ("", "PersistentVolume"): storage._Volume,
    ("", "PersistentVolumeClaim"): storage._Claim,
    (STORAGE, "StorageClass"): storage._StorageClass,
    (STORAGE, "CSINode"): storage._CsiNode,
    (STORAGE, "CSIDriver"): storage._Driver,
    (STORAGE, "CSIStorageCapacity"): storage._Capacity,
    (STORAGE, "VolumeAttachment"): storage._Attachment,
    (GROUP, "DeviceClass"): claims._ClassObject,
    (GROUP, "ResourceSlice"): slices._SliceObject,
    (GROUP, "DeviceTaintRule"): slices._RuleObject,
    (GROUP, "ResourceClaim"): claims._ResourceClaimObject,
    (GROUP, "ResourceClaimTemplate"): claims._TemplateObject,
    ("apps", "Deployment"): workloads._Workload,
    ("apps", "ReplicaSet"): workloads._Workload,
    ("", "ReplicationController"): workloads._Workload,
    ("apps", "StatefulSet"): workloads._Workload,
    ("batch", "Job"): workloads._Workload,
    ("batch.volcano.sh", "Job"): workloads._VolcanoJob,
    ("leaderworkerset.x-k8s.io", "LeaderWorkerSet"): workloads._LeaderWorkerSet,
}
