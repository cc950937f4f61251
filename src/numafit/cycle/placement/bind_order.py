"""Turns seats into Bindings. A gang's members that share a kubelet go out only as fast as it confirms them."""

from collections.abc import Iterator

from msgspec import structs

from numafit.cycle.cache.cluster import Cluster
from numafit.cycle.decisions import Bind
from numafit.cycle.placement.pod import Assignment, assume_again
from numafit.engine.fit.admission_order import safe_in_any_order
from numafit.engine.nodes.published import published


class BindOrder:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._held: dict[str, list[Assignment]] = {}  # by node, in order

    def send(self, seat: Assignment) -> Bind:
        self._reserve(seat)
        pod, entry = self._cluster.pods[seat.pod.uid], seat.choice.entry
        placement = published(entry, seat.choice.fit.placement)
        if pod.notes:
            placement = structs.replace(placement, warnings=placement.warnings + pod.notes)
        return Bind(pod, entry.name, placement, self._cluster.ledger.constraints.claims_to_provision(pod))

    def send_gang(self, assignments: list[Assignment]) -> Iterator[Bind]:
        for seat in assignments:
            if seat.choice.entry.has_live_agent:
                self._reserve(seat)
                self._held.setdefault(seat.choice.entry.name, []).append(seat)
            else:
                yield self.send(seat)
        yield from self.release()

    def release(self) -> Iterator[Bind]:
        """Plan the held members again on what their node has reported, and send those that are safe in any order."""
        cluster = self._cluster
        for node in list(self._held):
            assignments = [seat for seat in self._held.pop(node) if seat.pod.uid in cluster.assumed]
            for earlier in assignments:
                cluster.ledger.remove(earlier.pod.uid)
            for earlier in assignments:
                entry, pod = earlier.choice.entry, cluster.pods[earlier.pod.uid]
                before = entry.without(())
                if (seat := assume_again(cluster, pod, earlier.choice)) is None:
                    cluster.forget(pod.uid)
                elif entry.has_live_agent and (
                    node in self._held or not safe_in_any_order(before, pod.request, seat.choice.fit.placement)
                ):
                    self._held.setdefault(node, []).append(seat)
                else:
                    yield self.send(seat)

    def _reserve(self, seat: Assignment) -> None:
        cluster = self._cluster
        cluster.assumed.add(seat.pod.uid)
        cluster.queue.remove(seat.pod.uid)
        cluster.pods_changed = True
