"""What a pod's owner says: which workload it belongs to, and whether another pod would take its place."""

from collections.abc import Mapping
from enum import Enum, auto

from msgspec import structs

from numafit.model.moves import MovePolicy
from numafit.model.pod import Phase, Pod

SET_LABEL = "leaderworkerset.sigs.k8s.io/name"  # a LeaderWorkerSet owns its pods through StatefulSets
JOB_SET_LABEL = "jobset.sigs.k8s.io/jobset-name"  # and a JobSet through Jobs
TEMPLATE_HASH = "pod-template-hash"


class Comeback(Enum):
    """What follows when a pod is deleted."""

    REPLACED = auto()
    RETRIED = auto()  # its job makes another, but counts a failure and may give up
    UNKNOWN = auto()  # it has a controller that numafit does not know
    WITH_NODE = auto()  # a DaemonSet's or a static pod, which comes back only on its own node
    NEVER = auto()


_OWNERS = {
    Comeback.REPLACED: "Deployment ReplicaSet ReplicationController StatefulSet CloneSet Rollout LeaderWorkerSet "
    "RayCluster RayService VirtualMachine VirtualMachineInstanceReplicaSet VirtualMachinePool",
    Comeback.RETRIED: "Job CronJob JobFlow JobSet TrainJob PyTorchJob TFJob XGBoostJob PaddleJob JAXJob MPIJob RayJob",
    Comeback.WITH_NODE: "DaemonSet Node",
}
_BY_KIND = {kind: fate for fate, kinds in _OWNERS.items() for kind in kinds.split()} | {"": Comeback.NEVER}


def comeback(pod: Pod) -> Comeback:
    return _BY_KIND.get(pod.owner.partition("/")[0], Comeback.UNKNOWN)


def move_policy(pod: Pod) -> MovePolicy:
    """A Job counts an eviction as a failure and may give up, so its pods must say that they can bear it."""
    fate = comeback(pod)
    if pod.move is None:
        return MovePolicy.EVICT if fate is Comeback.REPLACED else MovePolicy.NEVER
    stays_away = fate in (Comeback.NEVER, Comeback.WITH_NODE)
    return MovePolicy.NEVER if pod.move is MovePolicy.EVICT and stays_away else pod.move


def deployment_of(owner: str, labels: Mapping[str, str]) -> str:
    """A Deployment's ReplicaSets bear its name and a hash, which their pods have as a label."""
    suffix = f"-{labels.get(TEMPLATE_HASH)}"
    is_replica = owner.startswith("ReplicaSet/") and owner.endswith(suffix)
    return owner.removeprefix("ReplicaSet/").removesuffix(suffix) if is_replica else ""


def workload_of(pod: Pod) -> str:
    """The topmost controller that the pod itself shows, as "Kind/name". Empty if it has none."""
    if name := deployment_of(pod.owner, pod.labels):
        return f"Deployment/{name}"
    if pod.owner.startswith("StatefulSet/") and (name := pod.labels.get(SET_LABEL, "")):
        return f"LeaderWorkerSet/{name}"
    if pod.owner.startswith("Job/") and (name := pod.labels.get(JOB_SET_LABEL, "")):
        return f"JobSet/{name}"
    return "" if pod.owner.startswith("Node/") else pod.owner


def successor(pod: Pod) -> Pod:
    """The pending pod that its controller would make. It keeps the name, and gets its own claims from templates."""
    constraints = pod.constraints
    if any(use.template for use in constraints.claims):
        uses = (structs.replace(use, name=f"{use.name}-again") if use.template else use for use in constraints.claims)
        constraints = structs.replace(constraints, claims=tuple(uses))
    return structs.replace(
        pod,
        uid=f"{pod.uid} again",
        constraints=constraints,
        claims=tuple(
            structs.replace(claim, claim="", foreseen=True) if claim.template else claim for claim in pod.claims
        ),
        created=0.0,
        resource_version="",
        node="",
        nominated_node="",
        placement=None,
        unreadable="",
        phase=Phase.PENDING,
        admitted=False,
        started=0.0,
        terminating=False,
        waiting_message="",
    )
