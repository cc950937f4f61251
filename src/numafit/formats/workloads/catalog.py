"""Every kind of workload that numafit can expand, and the objects that they refer to."""

from collections.abc import Iterator, Mapping
from functools import cache
from importlib.resources import files

from msgspec import Struct

from numafit.formats.kinds import READERS, Kind, describe, kind_of
from numafit.formats.parsing.schema import Document, convert
from numafit.formats.parsing.yamltext import load_yaml
from numafit.formats.workloads import builtin, ray, strategy, virt_launcher, virtual_machine, volcano
from numafit.formats.workloads.described import KindDescription
from numafit.formats.workloads.job_set import job_set
from numafit.formats.workloads.leader_worker_set import leader_worker_set
from numafit.formats.workloads.parts import CannotExpand, Child, Expander, Manifest, Surroundings, check_replicas
from numafit.formats.workloads.strategy import StrategyReader, UpdateStrategy
from numafit.formats.workloads.train_job import RUNTIMES, train_job
from numafit.model.errors import InputError, shown

DAEMON_SET, DEPLOYMENT = ("apps", "DaemonSet"), ("apps", "Deployment")
REFERRED_TO = frozenset((*RUNTIMES, *virtual_machine.REFERRED_TO, volcano.JOB_TEMPLATE))
CLUSTER_WIDE = frozenset((RUNTIMES[0], *virtual_machine.CLUSTER_WIDE))

_DEEPEST = 8

EXPANDERS: dict[Kind, Expander] = {
    DEPLOYMENT: builtin.replicated,
    ("apps", "ReplicaSet"): builtin.replicated,
    ("", "ReplicationController"): builtin.replicated,
    ("apps", "StatefulSet"): builtin.stateful_set,
    DAEMON_SET: builtin.daemon_set,
    ("batch", "Job"): builtin.job,
    ("batch.volcano.sh", "Job"): volcano.volcano_job,
    ("flow.volcano.sh", "JobFlow"): volcano.job_flow,
    ("leaderworkerset.x-k8s.io", "LeaderWorkerSet"): leader_worker_set,
    ("jobset.x-k8s.io", "JobSet"): job_set,
    ("trainer.kubeflow.org", "TrainJob"): train_job,
    ("ray.io", "RayCluster"): ray.ray_cluster,
    ("ray.io", "RayJob"): ray.ray_job,
    ("ray.io", "RayService"): ray.ray_service,
    ("kubevirt.io", "VirtualMachineInstance"): virt_launcher.instance,
    ("kubevirt.io", "VirtualMachine"): virtual_machine.virtual_machine,
    virtual_machine.REPLICA_SET: virtual_machine.replica_set,
    ("pool.kubevirt.io", "VirtualMachinePool"): virtual_machine.pool,
}
_STRATEGIES: dict[Kind, StrategyReader] = {
    DEPLOYMENT: strategy.deployment,
    ("apps", "ReplicaSet"): strategy.replica_set,
    ("", "ReplicationController"): strategy.replica_set,
    ("apps", "StatefulSet"): strategy.stateful_set,
    DAEMON_SET: strategy.daemon_set,
    ("leaderworkerset.x-k8s.io", "LeaderWorkerSet"): strategy.leader_worker_set,
    ("ray.io", "RayService"): strategy.ray_service,
}


class Made(Struct, frozen=True):
    """A pod, a PodGroup or a claim, with the workloads between it and the one that was expanded."""

    manifest: Manifest
    through: tuple[Child, ...] = ()


@cache
def described_kinds() -> dict[Kind, KindDescription]:
    (entries,) = load_yaml(files(__package__).joinpath("kinds.yaml").read_text(encoding="utf-8"))
    return {(each.group, each.kind): each for each in convert(entries, list[KindDescription])}


class WorkloadCatalog:
    def __init__(self) -> None:
        self._described = dict(described_kinds())
        self._users: dict[str, KindDescription] = {}  # by the WorkloadKind's name

    def __contains__(self, kind: Kind) -> bool:
        return kind in self._described or kind in EXPANDERS

    def describe(self, name: str, description: KindDescription | None) -> None:
        """None removes it. A user's description goes before numafit's own."""
        if description and (description.group, description.kind) in READERS.keys() | REFERRED_TO:
            raise InputError(f"spec.kind: numafit reads {description.kind} as something else; name a workload's kind")
        self._users.pop(name, None)
        self._users |= {name: description} if description else {}
        self._described = described_kinds() | {(each.group, each.kind): each for each in self._users.values()}

    def strategy(self, document: Document) -> UpdateStrategy:
        described = self._described.get(kind := kind_of(document))
        if described and (described.rolling_update or kind not in _STRATEGIES):
            return described.strategy(document)
        return _STRATEGIES.get(kind, strategy.kept)(document)

    def expand(self, document: Document, surroundings: Surroundings) -> Iterator[Made]:
        """Each pod is owned by `document` itself, whatever stands between."""
        pods = 0
        for made in self._parts(document, surroundings, ()):
            if made.manifest["kind"] == "Pod":
                check_replicas(pods := pods + 1, "spec")
                if made.through:
                    # The UID keeps apart the gangs that the pods of each child imply.
                    meta, uid = made.manifest["metadata"], made.through[-1].manifest["metadata"]["name"]
                    owner = {"kind": document["kind"], "name": document["metadata"]["name"], "uid": uid}
                    meta["ownerReferences"] = [owner | {"controller": True}]
            yield made

    def _parts(self, document: Document, surroundings: Surroundings, through: tuple[Child, ...]) -> Iterator[Made]:
        if (kind := kind_of(document)) not in self or (through and kind == DAEMON_SET):
            raise CannotExpand(unknown_kind(document))
        if len(through) > _DEEPEST:
            raise InputError("its WorkloadKinds create each other without end; remove one of their `creates`")
        expand = self._described[kind].expand if kind in self._described else EXPANDERS[kind]
        for part in expand(document, surroundings):
            if not isinstance(part, Child):
                yield Made(part, through)
                continue
            try:
                yield from self._parts(part.manifest, surroundings, (*through, part))
            except InputError as error:
                raise InputError(f"its {describe(part.manifest)}: {error}") from None


def unknown_kind(document: Document) -> str:
    version = shown(document.get("apiVersion") or "")
    if kind_of(document)[0] == "extensions":
        return f"Kubernetes no longer serves {version}; write apiVersion: apps/v1"
    return f"numafit does not know which pods a {document['kind']} of {version} makes; describe it in a WorkloadKind"


def holds_containers(value: object) -> bool:
    """Whether a pod template stands anywhere in it. A CRD's schema has no list."""
    if isinstance(value, list):
        return any(map(holds_containers, value))
    if not isinstance(value, Mapping):
        return False
    return isinstance(value.get("containers"), list) or any(map(holds_containers, value.values()))
