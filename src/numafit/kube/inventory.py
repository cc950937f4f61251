"""What the scheduler and the commands that inspect a cluster both read from it, so that they see the same."""

import time
from datetime import datetime

from numafit.formats.annotations.dialects import volcano
from numafit.formats.core import storage
from numafit.kube import resources
from numafit.kube.client import Object
from numafit.kube.leases import HEARTBEAT_SECONDS
from numafit.kube.resources import Resource
from numafit.model.resources import PODS

BUILT_IN = (
    resources.PODS,
    resources.NODES,
    resources.PRIORITY_CLASSES,
    resources.DISRUPTION_BUDGETS,
    *(
        Resource(f"{group}/v1".lstrip("/"), kind, path.rpartition("/")[2])
        for (group, kind), path in storage.RESOURCES.items()
    ),
)
CUSTOM = (  # each kind's versions, in order of preference
    (resources.NODE_TOPOLOGIES,),
    (resources.MOVE_ORDERS,),
    (resources.NRTS, resources.OLD_NRTS),
    (resources.NUMATOPOLOGIES,),
    (resources.VOLCANO_GROUPS,),
    (resources.VOLCANO_QUEUES,),
    (resources.HYPERNODES,),
    (resources.COSCHEDULING_GROUPS,),
    (resources.KOORDINATOR_GROUPS,),
    (resources.ELASTIC_QUOTAS,),
    (resources.KOORDINATOR_QUOTAS,),
    (resources.DEVICE_CLASSES,),  # these came with Kubernetes 1.34
    (resources.RESOURCE_SLICES,),
    (resources.RESOURCE_CLAIMS,),
    (resources.CLAIM_TEMPLATES,),
    resources.DEVICE_TAINT_RULES,
)

_EVERY_POD_SLOT = 1 << 20


def stand_in(pod: Object) -> Object:
    """A readable pod for one that is not. Nobody knows what it holds, so it closes its node."""
    meta, spec, status = pod["metadata"], pod["spec"], pod.get("status", {})
    names = ("name", "namespace", "uid", "resourceVersion", "deletionTimestamp")
    container = {"name": "unknown", "resources": {"requests": {PODS: _EVERY_POD_SLOT}}}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {key: meta.get(key) for key in names} | {"annotations": {volcano.PREEMPTABLE: "false"}},
        "spec": {"containers": [container]} | {key: spec.get(key) for key in ("nodeName", "schedulerName")},
        "status": {key: status.get(key) for key in ("phase", "conditions")},
    }


def has_run_out(lease: Object) -> bool:
    """By this machine's clock."""
    spec = lease.get("spec", {})
    age = time.time() - datetime.fromisoformat(spec["renewTime"]).timestamp() if spec.get("renewTime") else 0
    return bool(age > spec.get("leaseDurationSeconds", HEARTBEAT_SECONDS))
