"""Every kind that numafit reads, field by field. Warnings, snapshots and docs/fields.md all follow from it."""

from numafit.formats.fields import dra, keys, pods, storage, workloads
from numafit.formats.fields.rules import Handling, Part, Unmet, keyed, whole_object
from numafit.formats.reports.nrt import koordinator

_NODE = whole_object(
    keys=keys.NODE_KEYS,
    spec=Part(
        read="unschedulable",
        harmless="configSource externalID podCIDR podCIDRs providerID",
        taints=Part(read="key value effect", harmless="timeAdded"),
        podPreemptionPolicy=Unmet("numafit never preempts for a resize"),
    ),
    status=Part(
        read="capacity allocatable declaredFeatures images",
        # The node controller turns conditions into taints.
        harmless="addresses conditions config daemonEndpoints features phase runtimeHandlers "
        "volumesAttached volumesInUse",
        nodeInfo=Part(
            read="bootID kubeletVersion",
            harmless="architecture containerRuntimeVersion kernelVersion kubeProxyVersion machineID operatingSystem "
            "osImage swap systemUUID",
        ),
    ),
)
_BUDGET = whole_object(
    # The policy steers the Eviction API. kube-scheduler's preemption does not use it either.
    spec=Part(read="selector minAvailable maxUnavailable", harmless="unhealthyPodEvictionPolicy"),
    status=Part(
        read="disruptionsAllowed observedGeneration expectedPods",
        harmless="conditions currentHealthy desiredHealthy disruptedPods",
    ),
)
_NRT = whole_object(
    keys=keyed(
        dict.fromkeys((koordinator.CPU_TOPOLOGY, koordinator.CPU_MANAGER, koordinator.POD_CPUS), Handling.READ),
        {"topology.node.k8s.io/fingerprint": Handling.READ},
    ),
    read="attributes topologyPolicies",
    zones=Part(read="name type costs resources", harmless="attributes parent"),
)
_VOLCANO_GROUP = whole_object(
    keys=keys.GROUP_KEYS,
    status=Part(read="phase", harmless="conditions failed running succeeded"),
    spec=Part(
        read="minMember minTaskMember minResources queue priorityClassName",
        networkTopology=workloads.NETWORK_TOPOLOGY,
        subGroupPolicy=Part(
            read="name subGroupSize minSubGroups labelSelector matchLabelKeys",
            networkTopology=workloads.NETWORK_TOPOLOGY,
        ),
    ),
)
_COSCHEDULING_GROUP = whole_object(
    keys=keys.GROUP_KEYS,
    status=Part(read="phase", closed=False),
    spec=Part(read="minMember minResources", harmless="scheduleTimeoutSeconds"),  # no member waits holding room
)
_QUEUE = whole_object(
    keys=keys.QUEUE_KEYS,
    spec=Part(
        read="capability weight deserved guarantee priority parent reclaimable",
        harmless="extendClusters type",
        affinity=Unmet("its pods may run in any node group; give them node affinity"),
        dequeueStrategy=Unmet("a later job may pass one that does not fit", lambda value, _: value == "fifo"),
    ),
    status=Part(read="state", harmless="allocated completed inqueue pending reservation running unknown"),
)
_ELASTIC_QUOTA = whole_object(keys=keys.QUOTA_KEYS, spec=Part(read="min max"), harmless="status")
_STORAGE = "storage.k8s.io"

FIELDS: dict[tuple[str, str], Part] = {
    ("", "Pod"): pods.POD,
    ("", "Node"): _NODE,
    ("", "Namespace"): whole_object(keys=keys.NAMESPACE_KEYS, harmless="spec status"),
    ("numafit.io", "NodeTopology"): whole_object(read="spec status"),  # its reader refuses any other field
    ("numafit.io", "MoveOrder"): whole_object(read="spec status"),
    ("topology.node.k8s.io", "NodeResourceTopology"): _NRT,
    ("nodeinfo.volcano.sh", "Numatopology"): whole_object(
        spec=Part(read="cpuDetail policies resReserved numares podAllocations")
    ),
    ("scheduling.volcano.sh", "PodGroup"): _VOLCANO_GROUP,
    ("scheduling.x-k8s.io", "PodGroup"): _COSCHEDULING_GROUP,
    ("scheduling.sigs.k8s.io", "PodGroup"): _COSCHEDULING_GROUP,
    ("scheduling.volcano.sh", "Queue"): _QUEUE,
    ("scheduling.x-k8s.io", "ElasticQuota"): _ELASTIC_QUOTA,
    ("scheduling.sigs.k8s.io", "ElasticQuota"): _ELASTIC_QUOTA,
    ("topology.volcano.sh", "HyperNode"): whole_object(spec=Part(read="tier tierName members"), harmless="status"),
    ("scheduling.k8s.io", "PriorityClass"): whole_object(
        read="value globalDefault preemptionPolicy", harmless="description"
    ),
    ("policy", "PodDisruptionBudget"): _BUDGET,
    ("node.k8s.io", "RuntimeClass"): whole_object(read="overhead scheduling", harmless="handler"),
    ("", "LimitRange"): whole_object(
        spec=Part(limits=Part(read="type min max default defaultRequest maxLimitRequestRatio"))
    ),
    ("", "ResourceQuota"): whole_object(
        spec=Part(read="hard scopes scopeSelector"), status=Part(read="used", harmless="hard")
    ),
    ("", "PersistentVolume"): storage.PERSISTENT_VOLUME,
    ("", "PersistentVolumeClaim"): storage.CLAIM,
    (_STORAGE, "StorageClass"): storage.STORAGE_CLASS,
    (_STORAGE, "CSINode"): storage.CSI_NODE,
    (_STORAGE, "CSIDriver"): storage.CSI_DRIVER,
    (_STORAGE, "CSIStorageCapacity"): storage.STORAGE_CAPACITY,
    (_STORAGE, "VolumeAttachment"): storage.VOLUME_ATTACHMENT,
    **dra.FIELDS,
    ("apps", "Deployment"): workloads.DEPLOYMENT,
    ("apps", "ReplicaSet"): workloads.REPLICA_SET,
    ("", "ReplicationController"): workloads.REPLICA_SET,
    ("apps", "StatefulSet"): workloads.STATEFUL_SET,
    ("apps", "DaemonSet"): workloads.DAEMON_SET,
    ("batch", "CronJob"): workloads.CRON_JOB,
    ("batch", "Job"): workloads.JOB,
    ("batch.volcano.sh", "Job"): workloads.VOLCANO_JOB,
    ("leaderworkerset.x-k8s.io", "LeaderWorkerSet"): workloads.LEADER_WORKER_SET,
}
"""By API group and kind."""

UNREAD_KINDS: dict[tuple[str, str], str] = {
    ("scheduling.sigs.k8s.io", "ElasticQuotaTree"): "it limits no pod; use an ElasticQuota or a Queue",
    ("scheduling.koordinator.sh", "Reservation"): "no room is kept for it",
    ("config.koordinator.sh", "ClusterColocationProfile"): "a plan does not apply it; write its changes into the pods",
    ("scheduling.alibabacloud.com", "ResourcePolicy"): "nodes are not taken in its order; use preferred node affinity",
    ("kubevirt.io", "VirtualMachineInstancePreset"): "a plan does not apply it; write its settings into the machines",
}
"""Other kinds that steer their owner's scheduling, and what comes of passing over them."""
