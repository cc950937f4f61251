"""The fields of a pod."""

from numafit.formats.fields.keys import POD_KEYS
from numafit.formats.fields.rules import Part, Unmet, metadata, whole_object
from numafit.formats.fields.storage import VOLUME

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
    "nodeSelector affinity topologySpreadConstraints tolerations os hostNetwork hostUsers activeDeadlineSeconds",
    harmless="automountServiceAccountToken dnsConfig dnsPolicy enableServiceLinks "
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
