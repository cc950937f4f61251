"""The labels, annotations and resources by which other schedulers are steered, by the object that carries them."""

from numafit.formats.annotations.dialects import ack, koordinator, native, volcano
from numafit.formats.annotations.gangs import COSCHEDULING_GROUP
from numafit.formats.annotations.markers import NOT_COUNTED, NOT_CREATED
from numafit.formats.annotations.moves import MOVED
from numafit.formats.annotations.placement import ANNOTATION as PLACEMENT
from numafit.formats.fields.rules import FieldRule, Handling, Part, Unmet, each, keyed
from numafit.formats.parsing.schema import text_of

READ = Handling.READ
MIRROR = "kubernetes.io/config.mirror"

_VOLCANO = "volcano.sh/"
_KOORDINATOR = "scheduling.koordinator.sh/"
_KOORDINATOR_NODE = "node.koordinator.sh/"
_GANG = "gang.scheduling.koordinator.sh/"

_NO_SHARING = "numafit counts devices but does not divide or choose them; leave such pods to their own scheduler"
_NO_NETWORK = Unmet(f"the gang may spread over the whole network; keep it together with {native.WITHIN}")
_CLOSE = (native.WITHIN, native.PREFER_WITHIN, volcano.NETWORK_MODE, volcano.HIGHEST_TIER)
_NO_RESERVATIONS = Unmet("Koordinator's Reservations are neither used nor kept free")
_NO_ZONES = Unmet("revocable nodes are used at any hour, and nobody is evicted when their time ends")

# Volcano's controllers copy these between a Job, its PodGroup and its pods.
_VOLCANO_PROTECTION: dict[str, FieldRule] = {
    f"{_VOLCANO}cooldown-time": Unmet(
        f'a new pod may be preempted at once; to forbid it, set {volcano.PREEMPTABLE}: "false"'
    ),
    f"{_VOLCANO}revocable-zone": _NO_ZONES,
    **each(
        Unmet("it does not limit preemption; use a PodDisruptionBudget"),
        "jdb-min-available jdb-max-unavailable",
        _VOLCANO,
    ),
}
_VOLCANO_GANG: dict[str, FieldRule] = {
    **dict.fromkeys(_CLOSE, Unmet("only a pod's own counts; set it on the pods")),
    **each(
        Unmet("a long wait gives no precedence; use a PriorityClass"), f"{_VOLCANO}sla-waiting-time sla-waiting-time"
    ),
    **each(
        Unmet("tasks are not drawn together, kept apart or ordered; use pod affinity"),
        "task-topology-affinity task-topology-anti-affinity task-topology-task-order",
        _VOLCANO,
    ),
}
_TOPOLOGY_SPEC = Part(
    read="numaTopologyPolicy",
    closed=False,
    singleNUMANodeExclusive=Unmet(
        "pods of one cell and pods of several may share a cell", lambda value, _: value == "Required"
    ),
)
_BIND_POLICY = Unmet(
    "ConstrainedBurst binds nothing; for one cell's shared CPUs, set numafit.io/bind: cell",
    lambda value, _: value == "ConstrainedBurst",
)

POD_KEYS = keyed(
    dict.fromkeys((native.POLICY, native.BIND, native.SMT, native.ISOLATED, PLACEMENT), READ),
    dict.fromkeys((NOT_CREATED, NOT_COUNTED), READ),
    dict.fromkeys((native.LEND, native.INTERRUPTS, native.APART), READ),
    dict.fromkeys((MIRROR, COSCHEDULING_GROUP, native.MOVE, MOVED), READ),
    dict.fromkeys((volcano.POLICY, volcano.GROUP, volcano.TASK, volcano.QUEUE, volcano.PREEMPTABLE), READ),
    _VOLCANO_PROTECTION,
    dict.fromkeys((*_CLOSE, volcano.PARTITION), READ),
    each(
        Unmet("the configuration ranks nodes for every pod alike"),
        "resource-strategy-scoring-type resource-strategy-weight",
        _VOLCANO,
    ),
    each(Unmet(_NO_SHARING), "vgpu-mode vgpu-use-gpuuuid vgpu-nouse-gpuuuid vgpu-podgroup-policy", _VOLCANO),
    {
        volcano.TASK_PRIORITY: READ,
        f"{_VOLCANO}topology-decision": Unmet("numafit chooses the cells itself"),
        "scheduling.volcano.sh/queue-allocation-gate": Unmet(
            "numafit does not lift the scheduling gate that Volcano's webhook adds for it; remove the annotation",
            lambda value, _: text_of(value) == "true",
        ),
        "scheduling.volcano.sh/group-name": Unmet(f"it joins no PodGroup, in Volcano either; use {volcano.GROUP}"),
    },
    dict.fromkeys((ack.SCHEDULER, ack.CPU_POLICY, ack.RESULT), READ),
    {
        ack.TOPOLOGY_SPEC: _TOPOLOGY_SPEC,
        "koordinator.sh/memoryLocality": Unmet(
            "pages move only with their pod; a strict policy keeps them in the pod's cells"
        ),
    },
    dict.fromkeys((koordinator.QOS_LABEL, koordinator.RESULT, koordinator.GROUP_LABEL), READ),
    dict.fromkeys((koordinator.NOT_PREEMPTIBLE, koordinator.QUOTA_PREEMPTIBLE, koordinator.PREEMPTION_POLICY), READ),
    {
        koordinator.TOPOLOGY_SPEC: _TOPOLOGY_SPEC,
        koordinator.RESOURCE_SPEC: Part(
            closed=False,
            requiredCPUBindPolicy=_BIND_POLICY,
            preferredCPUBindPolicy=_BIND_POLICY,
            preferredCPUExclusivePolicy=Unmet(
                f"like pods may share a core or a cell; set {native.SMT}: full, or {native.APART}",
                lambda value, _: value not in (None, "", "None"),
            ),
        ),
        f"{_KOORDINATOR}device-joint-allocate": Unmet(
            "the kubelet picks the devices, so their pairing on one PCIe switch is not guaranteed"
        ),
        f"{_KOORDINATOR}scheduler-name": Unmet("only spec.schedulerName says whose pod it is"),
        "koordinator.sh/priority": Unmet("pods of equal priority go by age; use a PriorityClass"),
        koordinator.QUOTA: READ,
        **dict.fromkeys((koordinator.GANG, koordinator.GANG_MIN, koordinator.GANG_GROUP), READ),
        **dict.fromkeys((koordinator.OLD_GANG_LABEL, koordinator.OLD_MIN_LABEL), READ),
        f"{_GANG}network-topology-spec": _NO_NETWORK,
        f"{_GANG}network-topology-index": _NO_NETWORK,
        f"{_KOORDINATOR}network-topology-selector": _NO_NETWORK,
    },
    each(Unmet(_NO_SHARING), "device-allocate-hint gpu-partition-spec", _KOORDINATOR),
    each(
        _NO_RESERVATIONS,
        "reservation-affinity exact-match-reservation operating-mode reservation-owners",
        _KOORDINATOR,
    ),
    each(
        Unmet("nodes are judged by requests, not by their load"),
        "load-estimated-scaling-factors load-estimated-seconds-after-pod-scheduled "
        "load-estimated-seconds-after-initialized",
        _KOORDINATOR,
    ),
    each(
        Unmet("every node is considered; use node affinity"),
        f"{_KOORDINATOR}scheduling-hint internal.{_KOORDINATOR}scheduling-hint",
    ),
)

RESOURCES = keyed(
    each(
        Unmet(_NO_SHARING), "gpu-memory gpu-number vgpu-number vgpu-memory vgpu-memory-percentage vgpu-cores", _VOLCANO
    ),
    each(Unmet(_NO_SHARING), "gpu gpu-core gpu-memory gpu-memory-ratio gpu.shared rdma fpga", "koordinator.sh/"),
    each(Unmet(_NO_SHARING), "aliyun.com/gpu-mem"),
)

GROUP_KEYS = keyed(
    _VOLCANO_PROTECTION,
    _VOLCANO_GANG,
    {
        volcano.PREEMPTABLE: Unmet(
            "only a pod's own protects it; set it on the pods",
            # A controller that made the group took the value from its pods, or gave it to them.
            lambda value, group: not volcano.is_true(text_of(value)) and not group["metadata"].get("ownerReferences"),
        ),
        koordinator.GANG_GROUP: READ,
        f"{_GANG}network-topology-spec": _NO_NETWORK,
    },
)
JOB_KEYS = keyed(_VOLCANO_PROTECTION, _VOLCANO_GANG, {volcano.PREEMPTABLE: READ})
WORKLOAD_KEYS = keyed(_VOLCANO_GANG, dict.fromkeys((volcano.MIN_MEMBER, volcano.QUEUE), READ))

QUEUE_KEYS = keyed(
    each(
        Unmet(
            "drf orders jobs only; nest the queues with spec.parent",
            lambda value, _: value not in ("root", "root/default", "1", "1/1"),
        ),
        "hierarchy hierarchy-weights",
        _VOLCANO,
    ),
    {f"{_VOLCANO}nodegroup-resource-limits": Unmet("only the capability limits the queue, over all nodes together")},
)

QUOTA_KEYS = keyed(
    dict.fromkeys((koordinator.QUOTA_PARENT, koordinator.QUOTA_NAMESPACES, koordinator.QUOTA_LENDS), READ),
    {f"quota.{_KOORDINATOR}tree-id": Unmet("its pods may use any node; give them node affinity")},
)

NODE_KEYS = keyed(
    {
        f"{_VOLCANO}revocable-zone": _NO_ZONES,
        f"{_VOLCANO}offline-job-evicting": Unmet(
            "offline pods are still placed there", lambda value, _: volcano.is_true(text_of(value))
        ),
        f"{_KOORDINATOR_NODE}cpu-bind-policy": Unmet(
            "only pods that ask for a binding get one; set numafit.io/smt on them", lambda value, _: value != "None"
        ),
        f"{_KOORDINATOR_NODE}numa-topology-policy": Unmet(
            "only the kubelet's policy and the pod's own count; set numafit.io/policy on the pods"
        ),
        f"{_KOORDINATOR_NODE}numa-allocate-strategy": Unmet(
            "bestfit.strategy in the configuration decides for all nodes"
        ),
        f"{_KOORDINATOR}usage-thresholds": Unmet("nodes are judged by requests, not by their load"),
        "ack.node.gpu.schedule": Unmet(_NO_SHARING, lambda value, _: value != "default"),
        "ack.node.gpu.placement": Unmet(_NO_SHARING),
    },
    each(Unmet("only the node's allocatable is given out"), "oversubscription-cpu oversubscription-memory", _VOLCANO),
    each(
        Unmet("pods may get these CPUs and this memory; reserve them in the kubelet's configuration"),
        "reservation system-qos-resource",
        _KOORDINATOR_NODE,
    ),
    each(
        Unmet("a bound CPU is charged as one CPU of the node's allocatable"),
        "resource-amplification-ratio cpu-normalization-ratio",
        _KOORDINATOR_NODE,
    ),
)

NAMESPACE_KEYS = keyed(
    each(
        Unmet("a plan does not pass it on to the pods; write it into them", plan_only=True),
        f"scheduler.alpha.kubernetes.io/node-selector scheduler.alpha.kubernetes.io/defaultTolerations {volcano.QUEUE}",
    )
)

HARMLESS_KEYS = frozenset(
    prefix + name
    for prefix, names in (
        # Records that a controller, an agent or a scheduler keeps for itself.
        (_VOLCANO, "job-name job-namespace job-retry-count job-type job-version queue-name task-index template-uid"),
        (_VOLCANO, "cronjob-scheduled-timestamp job-allocated-hypernode task-topology"),
        (_KOORDINATOR, "bind-gang-group-id bind-gang-member-count questioned-object-key topology-key-to-explain"),
        (f"internal.{_KOORDINATOR}", "bind-gang-group-id bind-gang-member-count original-scheduler-name"),
        (_GANG, "timeout"),
        (
            _KOORDINATOR_NODE,
            "cpu-basic-info cpu-shared-pools be-cpu-shared-pools raw-allocatable extended-resource-spec",
        ),
        (_KOORDINATOR_NODE, "gpu-driver-version gpu-model gpu-vendor"),
        # For their agents, webhooks and deschedulers, which work whoever schedules.
        (_VOLCANO, "qos-level"),
        ("koordinator.sh/", "eviction-enabled eviction-policy eviction-priority networkQOS priority-class"),
        ("koordinator.sh/", "oom-score-adj oom-score-adj-spec"),
        ("config.koordinator.sh/", "controller-managed skip-update-resources"),
        ("pod.koordinator.sh/", "mutating-update replace-resources skip-enhanced-validation"),
        (_KOORDINATOR, "eviction-cost soft-eviction"),
        (_KOORDINATOR_NODE, "colocation-strategy cpu-reclaim-ratio memory-reclaim-ratio network-bandwidth resctrl"),
        (_KOORDINATOR_NODE, "mid-static-cpu-reserved-ratio mid-static-memory-reserved-ratio cpu-normalization-enabled"),
        # Resources that are counted like any other.
        ("koordinator.sh/", "batch-cpu batch-memory"),
        # For work that is sent to another cluster.
        (_VOLCANO, "burst-name forward-cluster job-forwarding silo-resource"),
        # How long a gang holds room while it waits. Here it is placed in one step.
        (_GANG, "waiting-time mode match-policy total-number"),
        ("pod-group.scheduling.sigs.k8s.io/", "match-policy"),
        # Defined, but read by nothing.
        ("scheduling.volcano.sh/", "group-min-resources"),
        # These act only together with something that is warned of: node groups and oversubscription,
        (_VOLCANO, "nodegroup-name oversubscription"),
        # shared devices,
        (_VOLCANO, "bind-phase bind-time devices-to-allocate gpu-index gpu-unhealthy-ids node-vgpu-register"),
        (_VOLCANO, "predicate-time vgpu-ids-new vgpu-node vgpu-time"),
        ("koordinator.sh/", "gpu-isolation-provider"),
        (_KOORDINATOR, "device-allocated gpu-partitions"),
        (_KOORDINATOR_NODE, "gpu-partition-policy secondary-device-well-planned"),
        # Reservations,
        (_KOORDINATOR, "pre-allocation-required reservation-allocated reservation-current-owner reservation-ignored"),
        (_KOORDINATOR, "reservation-order reservation-restricted-options"),
        (_KOORDINATOR_NODE, "enable-numa-reservation"),
        ("pod.koordinator.sh/", "is-pre-allocatable pre-allocatable-priority"),
        # and Koordinator's own books on ElasticQuotas.
        (
            f"quota.{_KOORDINATOR}",
            "admission allocated allow-force-update child-request guaranteed",
        ),
        (f"quota.{_KOORDINATOR}", "ignore-default-tree is-parent is-root max-strict-check-resource-keys"),
        (f"quota.{_KOORDINATOR}", "non-preemptible-request non-preemptible-used profile request resource-keys"),
        (f"quota.{_KOORDINATOR}", "runtime shared-weight total-resource unschedulable-resource"),
    )
    for name in names.split()
)
"""Every other key that Volcano and Koordinator define."""
