"""The fields of a pod, and of the workloads that make pods."""

from numafit.formats.fields.keys import JOB_KEYS, POD_KEYS, WORKLOAD_KEYS
from numafit.formats.fields.rules import Part, Unmet, keyed, metadata, whole_object
from numafit.formats.fields.storage import CLAIM, CLAIM_SPEC, VOLUME

_RESOURCES = Part("resources", read="requests limits", harmless="claims")  # which only a container can have
_CONTAINER = Part(
    "a container",
    read="name image restartPolicy",
    harmless="args command env envFrom imagePullPolicy lifecycle livenessProbe readinessProbe resizePolicy "
    "securityContext startupProbe stdin stdinOnce terminationMessagePath terminationMessagePolicy tty volumeDevices "
    "volumeMounts workingDir",
    resources=Part("resources", read="requests limits claims"),
    ports=Part(read="containerPort hostPort hostIP protocol", harmless="name"),
    restartPolicyRules=Part(read="action", harmless="exitCodes"),
)
_POD_SPEC = Part(
    "a pod's spec",
    read="nodeName schedulerName priority priorityClassName preemptionPolicy schedulingGates overhead runtimeClassName "
    "nodeSelector affinity topologySpreadConstraints tolerations os hostNetwork hostUsers",
    harmless="activeDeadlineSeconds automountServiceAccountToken dnsConfig dnsPolicy enableServiceLinks "
    "ephemeralContainers evictionResponders hostAliases hostIPC hostPID hostname hostnameOverride imagePullSecrets "
    "readinessGates restartPolicy securityContext serviceAccount serviceAccountName setHostnameAsFQDN "
    "shareProcessNamespace subdomain terminationGracePeriodSeconds",
    containers=_CONTAINER,
    initContainers=_CONTAINER,
    resources=_RESOURCES,
    volumes=VOLUME,
    resourceClaims=Part(read="name resourceClaimName resourceClaimTemplateName"),
    schedulingGroup=Unmet("use a PodGroup", waits="spec.schedulingGroup"),
    workloadRef=Unmet("use a PodGroup", waits="spec.workloadRef"),
)
_CONTAINER_STATUS = Part(
    read="name allocatedResources",
    harmless="allocatedResourcesStatus containerID image imageID lastState ready restartCount started state stopSignal "
    "user volumeMounts",
    resources=_RESOURCES,
)
_POD_STATUS = Part(
    read="phase reason message nominatedNodeName startTime resize allocatedResources resourceClaimStatuses",
    harmless="ephemeralContainerStatuses hostIP hostIPs observedGeneration podIP podIPs qosClass "
    "volumeHealth extendedResourceClaimStatus",
    resources=_RESOURCES,
    conditions=Part(read="type status reason message", harmless="lastProbeTime lastTransitionTime observedGeneration"),
    containerStatuses=_CONTAINER_STATUS,
    initContainerStatuses=_CONTAINER_STATUS,
    nodeAllocatableResourceClaimStatuses=Unmet("the CPUs and memory of its claims are not charged to its node"),
)
_POD_METADATA = metadata(POD_KEYS, "a pod's metadata")
POD = whole_object("a pod", metadata=_POD_METADATA, spec=_POD_SPEC, status=_POD_STATUS)
TEMPLATE = Part("a pod", metadata=_POD_METADATA, spec=_POD_SPEC)


def _workload(spec: Part, status: Part | None = None, keys: Part = WORKLOAD_KEYS) -> Part:
    """The pods that exist are counted, so a controller's own count of them adds nothing."""
    return whole_object("a workload", keys, spec=spec, **({"status": status} if status else {"harmless": "status"}))


_SPEC = "a workload's spec"
DEPLOYMENT = _workload(
    Part(
        _SPEC,
        read="replicas",
        harmless="minReadySeconds progressDeadlineSeconds revisionHistoryLimit selector strategy",
        template=TEMPLATE,
        paused=Unmet("its pods are planned as if it were resumed"),
    )
)
REPLICA_SET = _workload(Part(_SPEC, read="replicas", harmless="minReadySeconds selector", template=TEMPLATE))
STATEFUL_SET = _workload(
    Part(
        _SPEC,
        read="replicas ordinals",
        harmless="minReadySeconds persistentVolumeClaimRetentionPolicy revisionHistoryLimit selector serviceName "
        "updateStrategy podManagementPolicy",
        template=TEMPLATE,
        volumeClaimTemplates=CLAIM,
    )
)
JOB = _workload(
    Part(
        _SPEC,
        read="parallelism completions suspend completionMode",
        harmless="activeDeadlineSeconds backoffLimit backoffLimitPerIndex manualSelector maxFailedIndexes "
        "podFailurePolicy podReplacementPolicy selector successPolicy ttlSecondsAfterFinished",
        template=TEMPLATE,
        managedBy=Unmet(
            "its pods are planned here, although that controller may run them elsewhere",
            lambda value, _: value and value != "kubernetes.io/job-controller",
        ),
        scheduling=Unmet("its pods are planned one by one; for a gang, use a PodGroup"),
    ),
    Part(
        read="succeeded completionTime",
        harmless="active completedIndexes failed failedIndexes ready startTime terminating uncountedTerminatedPods",
        conditions=Part(read="type status", harmless="lastProbeTime lastTransitionTime message reason"),
    ),
)
NETWORK_TOPOLOGY = Part(read="mode highestTierAllowed highestTierName")
VOLCANO_JOB = _workload(
    Part(
        _SPEC,
        read="minAvailable queue schedulerName priorityClassName",
        harmless="maxRetry minSuccess plugins policies runningEstimate ttlSecondsAfterFinished",
        networkTopology=NETWORK_TOPOLOGY,
        volumes=Part(read="volumeClaimName", harmless="mountPath", volumeClaim=CLAIM_SPEC),
        tasks=Part(
            "a task",
            read="name replicas minAvailable topologyPolicy",
            harmless="maxRetry policies",
            template=TEMPLATE,
            dependsOn=Part(read="name", harmless="iteration"),
            partitionPolicy=Part(read="totalPartitions partitionSize minPartitions", networkTopology=NETWORK_TOPOLOGY),
        ),
    ),
    Part(
        harmless="conditions controlledResources failed minAvailable pending retryCount running runningDuration "
        "succeeded taskStatusCount terminating unknown version",
        state=Part(read="phase", harmless="lastTransitionTime message reason"),
    ),
    JOB_KEYS,
)
_SHARED_DOMAINS = Unmet("groups may share a domain, or span several; write pod affinity into the templates")
LEADER_WORKER_SET = _workload(
    Part(
        _SPEC,
        read="replicas",
        harmless="networkConfig rolloutStrategy startupPolicy",
        leaderWorkerTemplate=Part(
            read="size",
            harmless="persistentVolumeClaimRetentionPolicy restartPolicy subGroupPolicy",
            leaderTemplate=TEMPLATE,
            workerTemplate=TEMPLATE,
            volumeClaimTemplates=CLAIM,
        ),
    ),
    keys=keyed(
        {
            "leaderworkerset.sigs.k8s.io/exclusive-topology": _SHARED_DOMAINS,
            "leaderworkerset.sigs.k8s.io/subgroup-exclusive-topology": _SHARED_DOMAINS,
        }
    ),
)
