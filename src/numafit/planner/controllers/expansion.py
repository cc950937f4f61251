"""A workload of the files, with the pods that it stands for."""

from collections.abc import Iterator
from typing import TypeAlias

from msgspec import Struct

from numafit.formats.parsing.schema import Document, Metadata, texts
from numafit.formats.workloads.strategy import UpdateStrategy
from numafit.model.batch import PodGroup
from numafit.model.owners import workload_of
from numafit.model.pod import Pod
from numafit.planner.controllers.launchers import instance_of

WorkloadKey: TypeAlias = tuple[str, str]  # its namespace, and "Kind/name" as its pods name their owner

_DEEPEST_OWNER = 8
_RANDOM_LETTERS = 5
_POOLED = "kubevirt.io/vm-pool-revision-name"


class Expansion(Struct, kw_only=True):
    key: WorkloadKey
    manifest: Document
    owner: str = ""  # its own controller
    strategy: UpdateStrategy = UpdateStrategy()
    pods: list[Pod] = []
    groups: list[PodGroup] = []
    children: dict[str, bool] = {}  # the owners that its real pods name, and whether a suffix follows the name
    stages: dict[str, tuple[str, tuple[str, ...]]] = {}  # by a pod's name: its job, and those that it comes after
    daemon: Pod | None = None  # a DaemonSet's template
    instances: Metadata | None = None  # what those of a KubeVirt replica set are named and labelled by
    problem: str = ""  # why its pods are not known
    depends_on_nodes: bool = False


class Lineage:
    """Finds the topmost workload of the files that a pod or a workload belongs to."""

    def __init__(self, workloads: dict[WorkloadKey, Expansion]) -> None:
        self._workloads = workloads
        self._parents = {
            (key[0], child, suffixed): key
            for key, each in workloads.items()
            for child, suffixed in each.children.items()
        }
        self._machine_sets: dict[tuple[str, str], dict[WorkloadKey, Metadata]] = {}
        for key, each in workloads.items():
            if template := each.instances:
                self._machine_sets.setdefault((key[0], template.name), {})[key] = template

    def of_pod(self, pod: Pod) -> WorkloadKey | None:
        known = (key for key in self._candidates(pod) if key in self._workloads)
        return self.top(found) if (found := next(known, None)) else None

    def top(self, key: WorkloadKey) -> WorkloadKey:
        for _ in range(_DEEPEST_OWNER):
            if (above := (key[0], self._workloads[key].owner)) not in self._workloads:
                break
            key = above
        return key

    def _candidates(self, pod: Pod) -> Iterator[WorkloadKey | None]:
        namespace, stem = pod.namespace, pod.owner.rpartition("-")[0]
        yield namespace, workload_of(pod)
        yield namespace, pod.owner
        yield self._parents.get((namespace, pod.owner, False))
        yield self._parents.get((namespace, stem, True))
        yield self._parents.get((namespace, stem.removesuffix("-raycluster"), True))  # before KubeRay 1.4
        if _POOLED in pod.labels:  # a pool that has shrunk may have kept any of its indexes
            yield namespace, f"VirtualMachinePool/{instance_of(pod).rpartition('-')[0]}"
        # Sets may share their template's name, and then only the labels tell their instances apart.
        sets = self._machine_sets.get((namespace, instance_of(pod)[:-_RANDOM_LETTERS]), {})
        yield max(sets, key=lambda key: len(texts(sets[key].labels).items() & pod.labels.items()), default=None)
