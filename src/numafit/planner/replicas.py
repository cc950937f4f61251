"""Keeps track of the pods that stand for workloads, so that files with both a workload and its pods count each once."""

from collections import Counter
from collections.abc import Iterator, Sequence

from numafit.cycle.cache.cluster import ModelObject
from numafit.model.batch import PodGroup
from numafit.model.owners import SET_LABEL
from numafit.model.pod import Pod

WorkloadKey = tuple[str, str]  # its namespace, and "Kind/name" as its pods name their owner


class Replicas:
    def __init__(self) -> None:
        self._expanded: dict[WorkloadKey, list[Pod | PodGroup]] = {}
        self._owners: dict[WorkloadKey, WorkloadKey] = {}  # of workloads that another controls
        self._real: dict[str, WorkloadKey] = {}  # pods that the files have themselves, by UID
        self._sets: dict[str, WorkloadKey] = {}  # likewise their LeaderWorkerSets, which own them through StatefulSets
        self._changed = False

    def replace(self, workload: WorkloadKey, objects: Sequence[ModelObject], owner: str = "") -> list[Pod | PodGroup]:
        """Returns what it stood for before."""
        before = self._expanded.pop(workload, [])
        self._owners.pop(workload, None)
        if objects:
            self._expanded[workload] = [obj for obj in objects if isinstance(obj, Pod | PodGroup)]
        if owner:
            self._owners[workload] = (workload[0], owner)
        self._changed = True
        return before

    def notice(self, pod: Pod, *, present: bool) -> None:
        self._real.pop(pod.uid, None)
        self._sets.pop(pod.uid, None)
        if present and pod.owner and not (pod.ended or pod.terminating):
            self._real[pod.uid] = (pod.namespace, pod.owner)
            if name := pod.labels.get(SET_LABEL):
                self._sets[pod.uid] = (pod.namespace, f"LeaderWorkerSet/{name}")
            self._changed = True

    def surplus(self) -> Iterator[Pod]:
        """Expanded pods that real ones, or those of a controlling workload, already stand for."""
        if not self._changed:
            return
        self._changed = False
        real = Counter(self._controller(workload) for workload in self._real.values())
        real.update(self._sets.values())
        for workload, objects in self._expanded.items():
            pods = [obj for obj in objects if isinstance(obj, Pod)]
            yield from pods if self._controller(workload) != workload else pods[: real[workload]]

    def _controller(self, workload: WorkloadKey) -> WorkloadKey:
        namespace, name = workload
        # A Deployment's pods name only their ReplicaSet, which is the Deployment's name and a hash.
        by_name = (namespace, name.replace("ReplicaSet/", "Deployment/", 1).rpartition("-")[0])
        owner = self._owners.get(workload, workload if workload in self._expanded else by_name)
        return owner if name.startswith("ReplicaSet/") and owner in self._expanded else workload
