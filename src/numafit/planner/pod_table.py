"""The planner's pods by name, and which of them only stand for a workload."""

from msgspec import structs

from numafit.cycle.cache.cluster import Cluster
from numafit.engine.nodes.published import published
from numafit.model.pod import Phase, Pod


class PodTable:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._uids: dict[str, str] = {}  # by namespace/name
        self.expanded: set[str] = set()  # UIDs
        self.spare: set[str] = set()  # expanded pods that are out of the cluster, since another stands in their place

    def named(self, key: str) -> Pod | None:
        return self._cluster.given.get(self._uids.get(key, ""))

    def apply_given(self, pod: Pod) -> None:
        """A pod that the files have themselves."""
        if pod.owner and (uid := self._uids.get(pod.key, "")) in self.expanded:
            self.expanded.remove(uid)
            self.spare.add(uid)
        self._apply(pod)

    def apart(self, pod: Pod) -> Pod:
        """An expanded pod gets a UID of its own if its name is another pod's."""
        other = self.named(pod.key)
        is_earlier_self = other and other.uid in self.expanded and (other.uid, other.owner) == (pod.uid, pod.owner)
        taken = (other or pod.uid in self._cluster.pods) and not is_earlier_self
        return structs.replace(pod, uid=f"{pod.owner}/{pod.key}") if taken else pod

    def apply_expanded(self, pod: Pod) -> None:
        self.expanded.add(pod.uid)
        self.spare.discard(pod.uid)
        self._apply(pod, by_name=pod.uid == pod.key)

    def set_aside(self, uid: str) -> None:
        self.drop(uid)
        self.spare.add(uid)

    def adopt(self, pod: Pod, *, expanded: bool) -> None:
        """A plan has put it into the cluster."""
        if self.named(pod.key) is None:
            self._uids[pod.key] = pod.uid
        if expanded:
            self.expanded.add(pod.uid)
            self.spare.discard(pod.uid)

    def drop(self, uid: str) -> None:
        self.expanded.discard(uid)
        if pod := self._cluster.pods.get(uid):
            self._cluster.end(uid)
            if self._uids.get(pod.key) == uid:
                del self._uids[pod.key]

    def _apply(self, pod: Pod, *, by_name: bool = True) -> None:
        cluster = self._cluster
        if by_name:
            if (uid := self._uids.get(pod.key, pod.uid)) != pod.uid:
                self.drop(uid)
            self._uids[pod.key] = pod.uid
        home = cluster.ledger.node_of.get(pod.uid)
        if home and pod.node in ("", home.name) and pod.placement is None:
            old = home.pods[pod.uid]
            if not pod.node and _asks(old.pod) != _asks(pod):
                cluster.end(pod.uid)  # it never ran, so nothing is rolled
            elif pod.node or pod.phase is not Phase.PENDING or old.pod.node:
                # The manifest tells how a pod that we placed is doing, and knows nothing of the placement.
                placement = old.pod.placement if old.pod.node else published(home, old.placement)
                pod = structs.replace(pod, node=home.name, placement=placement)
        cluster.apply(pod)


def _asks(pod: Pod) -> tuple[object, ...]:
    return pod.request, pod.constraints, pod.claims
