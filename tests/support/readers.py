"""The type into which each kind's reader converts a manifest."""

from numafit.formats import moves
from numafit.formats.admission import limit_range, resource_quota, runtime_class
from numafit.formats.core import batch, network, node, pod, queues, storage
from numafit.formats.dra import GROUP, claims, slices
from numafit.formats.reports import nodetopology, numatopology
from numafit.formats.reports.nrt import read as nrt
from numafit.formats.workloads import builtin, leader_worker_set, volcano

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
    ("apps", "Deployment"): builtin._Workload,
    ("apps", "ReplicaSet"): builtin._Workload,
    ("", "ReplicationController"): builtin._Workload,
    ("apps", "StatefulSet"): builtin._Workload,
    ("apps", "DaemonSet"): builtin._Workload,
    ("batch", "CronJob"): dict,  # described as data
    ("", "LimitRange"): limit_range._LimitRange,
    ("", "ResourceQuota"): resource_quota._ResourceQuota,
    ("batch", "Job"): builtin._Workload,
    ("batch.volcano.sh", "Job"): volcano._VolcanoJob,
    ("leaderworkerset.x-k8s.io", "LeaderWorkerSet"): leader_worker_set._LeaderWorkerSet,
}
