"""The fields of the workloads that make pods."""

from numafit.formats.annotations.dialects import volcano
from numafit.formats.fields.keys import JOB_KEYS, WORKLOAD_KEYS
from numafit.formats.fields.pods import TEMPLATE
from numafit.formats.fields.rules import FieldRule, Handling, Part, Unmet, each, keyed, metadata, whole_object
from numafit.formats.fields.storage import CLAIM, CLAIM_SPEC


def _workload(spec: Part, status: Part | None = None, keys: Part = WORKLOAD_KEYS) -> Part:
    """The pods that exist are counted, so a controller's own count of them adds nothing."""
    return whole_object("a workload", keys, spec=spec, **({"status": status} if status else {"harmless": "status"}))


_SPEC = "a workload's spec"
_OWN_MANAGERS = (
    *("kubernetes.io/job-controller", "jobset.sigs.k8s.io/jobset-controller", "ray.io/kuberay-operator"),
    *("trainer.kubeflow.org/trainjob-controller", "kubeflow.org/training-operator", "kubeflow.org/mpi-operator"),
)
_ELSEWHERE = Unmet(
    "its pods are planned here, although that controller may run them elsewhere",
    lambda value, _: value and value not in _OWN_MANAGERS,
)
_ROLLING = Part(read="type", rollingUpdate=Part(read="maxSurge maxUnavailable"))
DEPLOYMENT = _workload(
    Part(
        _SPEC,
        read="replicas paused",
        harmless="minReadySeconds progressDeadlineSeconds revisionHistoryLimit selector",
        template=TEMPLATE,
        strategy=_ROLLING,
    )
)
DAEMON_SET = _workload(
    Part(_SPEC, harmless="minReadySeconds revisionHistoryLimit selector", template=TEMPLATE, updateStrategy=_ROLLING),
    keys=keyed(),
)
REPLICA_SET = _workload(Part(_SPEC, read="replicas", harmless="minReadySeconds selector", template=TEMPLATE))
STATEFUL_SET = _workload(
    Part(
        _SPEC,
        read="replicas ordinals podManagementPolicy",
        harmless="minReadySeconds persistentVolumeClaimRetentionPolicy revisionHistoryLimit selector serviceName",
        updateStrategy=Part(read="type", rollingUpdate=Part(read="maxUnavailable partition")),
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
        managedBy=_ELSEWHERE,
        scheduling=Unmet("its pods are planned one by one; for a gang, use a PodGroup"),
    ),
    Part(
        read="succeeded completionTime",
        harmless="active completedIndexes failed failedIndexes ready startTime terminating uncountedTerminatedPods",
        conditions=Part(read="type status", harmless="lastProbeTime lastTransitionTime message reason"),
    ),
)
CRON_JOB = _workload(
    Part(
        _SPEC,
        read="suspend",
        harmless="concurrencyPolicy failedJobsHistoryLimit schedule startingDeadlineSeconds successfulJobsHistoryLimit "
        "timeZone",
        jobTemplate=Part(metadata=metadata(WORKLOAD_KEYS), spec=JOB.rules["spec"]),
    ),
    keys=keyed(),
)
NETWORK_TOPOLOGY = Part(read="mode highestTierAllowed highestTierName")
VOLCANO_JOB = _workload(
    Part(
        _SPEC,
        read="minAvailable queue schedulerName priorityClassName plugins",
        harmless="maxRetry minSuccess policies runningEstimate ttlSecondsAfterFinished",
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
# Its controller copies only the name and four fields.
_GROUP_CLAIM = whole_object(
    harmless="status",
    spec=Part(
        read="storageClassName accessModes volumeMode",
        harmless="dataSource dataSourceRef selector volumeAttributesClassName volumeName",
        resources=CLAIM_SPEC.rules["resources"],
    ),
)
LEADER_WORKER_SET = _workload(
    Part(
        _SPEC,
        read="replicas rolloutStrategy startupPolicy",
        harmless="networkConfig",
        leaderWorkerTemplate=Part(
            read="size subGroupPolicy",
            harmless="persistentVolumeClaimRetentionPolicy restartPolicy",
            leaderTemplate=TEMPLATE,
            workerTemplate=TEMPLATE,
            volumeClaimTemplates=_GROUP_CLAIM,
        ),
    ),
    keys=keyed(
        each(Handling.READ, "exclusive-topology subgroup-exclusive-topology", "leaderworkerset.sigs.k8s.io/"),
        {volcano.QUEUE: Handling.READ},
    ),
)


def _open(**rules: FieldRule) -> Part:
    return keyed(rules)


_MANAGED = _open(spec=_open(managedBy=_ELSEWHERE, runPolicy=_open(managedBy=_ELSEWHERE)))
_RAY_CLUSTER = _open(managedBy=_ELSEWHERE)
_BINDING = Unmet("any container or memory that the interface's plugin adds is not counted")
_GUEST_TEMPLATE = _open(spec=_open(domain=_open(devices=_open(interfaces=_open(binding=_BINDING)))))
_MACHINE = _open(spec=_open(template=_GUEST_TEMPLATE))

OPERATORS: dict[tuple[str, str], Part] = {
    ("jobset.x-k8s.io", "JobSet"): _MANAGED,
    ("trainer.kubeflow.org", "TrainJob"): _MANAGED,
    **{("kubeflow.org", f"{kind}Job"): _MANAGED for kind in ("PyTorch", "TF", "XGBoost", "Paddle", "JAX", "MPI")},
    ("ray.io", "RayCluster"): _open(spec=_RAY_CLUSTER),
    ("ray.io", "RayJob"): _open(spec=_open(managedBy=_ELSEWHERE, rayClusterSpec=_RAY_CLUSTER)),
    ("ray.io", "RayService"): _open(spec=_open(managedBy=_ELSEWHERE, rayClusterConfig=_RAY_CLUSTER)),
    ("kubevirt.io", "VirtualMachineInstance"): _GUEST_TEMPLATE,
    ("kubevirt.io", "VirtualMachine"): _MACHINE,
    ("kubevirt.io", "VirtualMachineInstanceReplicaSet"): _MACHINE,
    ("pool.kubevirt.io", "VirtualMachinePool"): _open(spec=_open(virtualMachineTemplate=_MACHINE)),
    ("batch.volcano.sh", "CronJob"): _open(spec=_open(jobTemplate=_open(spec=VOLCANO_JOB.rules["spec"]))),
}
"""Kinds of which only the fields that are not honoured are listed, since most of the rest are the operator's own."""
