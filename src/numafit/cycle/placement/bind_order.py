"""Turns assignments into Bindings. A gang's members that share a kubelet go out only as fast as it confirms them."""

from collections.abc import Iterator

from msgspec import structs

from numafit.cycle.cache.cluster import Cluster
from numafit.cycle.decisions import Bind, Places
from numafit.cycle.placement.gang import without_alternatives
from numafit.cycle.placement.state import Assignment, assume, fit_at, places_of
from numafit.cycle.placement.warnings import placement_warnings
from numafit.engine.fit.admission_order import safe_in_any_order
from numafit.engine.nodes.published import published
from numafit.engine.search.filters import Filters


def reserve(cluster: Cluster, assignment: Assignment) -> Bind:
    pod, entry = cluster.pods[assignment.pod.uid], assignment.choice.entry
    cluster.assume(pod.uid)
    placement = published(entry, assignment.choice.fit.placement)
    if warnings := tuple(placement_warnings(cluster, pod, entry.state, placement)):
        placement = structs.replace(placement, warnings=placement.warnings + warnings)
    return Bind(pod, entry.name, placement, cluster.ledger.constraints.picks.of(pod.uid))


class BindOrder:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._held: Places = {}
        self._plain: set[str] = set()  # the held members whose gang fitted only without alternatives

    def send(self, assignments: list[Assignment], *, any_order: bool) -> Iterator[Bind]:
        """`any_order` says that no order of admission can harm them."""
        for each in assignments:
            bind = reserve(self._cluster, each)
            if any_order or not each.choice.entry.has_live_agent:
                yield bind
            else:
                self._held |= places_of([each])
                if not each.pod.request.alignment.follows:
                    self._plain.add(each.pod.uid)
        yield from () if any_order else self.release()

    def release(self) -> Iterator[Bind]:
        """Plan the held members again on what their node has reported, and send those that are safe in any order."""
        cluster, blocked = self._cluster, set()
        held, self._held = {uid: place for uid, place in self._held.items() if uid in cluster.assumed}, {}
        self._plain &= held.keys()
        for uid in held:
            cluster.ledger.remove(uid)
        for uid, (node, cells) in held.items():
            pod = without_alternatives(cluster.pods[uid]) if uid in self._plain else cluster.pods[uid]
            if (choice := fit_at(Filters(cluster.ledger, cluster.config, pod), node, cells)) is None:
                cluster.forget(uid)
            elif choice.entry.has_live_agent and (
                node in blocked or not safe_in_any_order(choice.entry, pod.request, choice.fit.placement)
            ):
                blocked.add(node)
                self._held |= places_of([assume(cluster, pod, choice)])
            else:
                yield reserve(cluster, assume(cluster, pod, choice))
