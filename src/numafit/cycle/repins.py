"""Keeps the placements of running pods true: plans resized pods again, and frees what the agent has taken back."""

from collections.abc import Iterator

from msgspec import structs

from numafit.cycle.cache.cluster import Cluster
from numafit.cycle.decisions import Repin
from numafit.cycle.placement.warnings import placement_warnings
from numafit.engine.fit.pin.resize import outgrown, refit
from numafit.engine.nodes.node_info import NodeInfo
from numafit.model.placement import LEAVING, Mode, Placement
from numafit.model.pod import Pod
from numafit.model.repin import charged_memory, settled, succeeding
from numafit.model.report import Feature
from numafit.model.request import ClaimedCells

OLD_AGENT = (
    "it keeps the CPUs and memory cells of its old size, since the agent of its node cannot change a placement; "
    "upgrade the agent and the NodeTopology CRD, or recreate the pod"
)


def can_repin(entry: NodeInfo) -> bool:
    """Whether a changed placement would be applied there."""
    state, report = entry.state, entry.report
    return bool(state and report and state.machine.mode is Mode.PIN and not state.no_binding) and bool(
        report and report.offers(Feature.REPIN)
    )


def repin(cluster: Cluster, uid: str, placement: Placement, *, live: bool) -> Repin:
    """Give a running pod another placement on its node. It must fit beside what the node's other pods hold.

    Live, the pod holds both until the agent has applied the new one. The write may lose a race with any other write
    to the pod, and the ledger then goes back to what the pod says. Offline, the old one is freed at once.
    """
    entry, pod = cluster.ledger.node_of[uid], cluster.pods[uid]
    both = succeeding(entry.holdings[uid], placement)
    cluster.assume_placement(uid, both if live else settled(both), written=live)
    watched = entry.report is not None and (entry.report.agent is not None or uid in entry.confirmed)
    return Repin(pod, entry.name, both if live and watched else settled(both), placement.unmet)


class Repins:
    def __init__(self, cluster: Cluster, *, live: bool) -> None:
        self._cluster, self._live = cluster, live
        self._seen: dict[str, tuple[object, ...]] = {}  # what each open case was last judged on

    def review(self) -> Iterator[Repin]:
        cluster, before, self._seen = self._cluster, self._seen, {}
        for uid in list(cluster.to_review):
            entry = cluster.ledger.node_of.get(uid)
            if entry is None:
                del cluster.to_review[uid]
            elif uid not in cluster.repinning and (state := entry.state) and entry.report:
                self._seen[uid] = facts = entry.pods[uid], state, entry.report
                if not self._live or before.get(uid) != facts:
                    yield from self._review(entry, cluster.pods[uid])

    def _review(self, entry: NodeInfo, pod: Pod) -> Iterator[Repin]:
        cluster, placement = self._cluster, entry.pods[pod.uid].placement
        assert placement
        if pod.terminating or not is_stale(entry, pod.uid):
            if placement.unsettled and (not self._live or _applied(entry, pod.uid, placement)):
                yield self._keep(entry, pod, settled(placement), placement.unmet)
            elif pod.unmet_message and not pod.terminating:
                yield self._keep(entry, pod, None, "")
            elif not placement.unsettled:
                del cluster.to_review[pod.uid]
            return
        if not can_repin(entry):
            # An agent that is merely away takes the change when it is back.
            if entry.report and not entry.report.offers(Feature.REPIN) and pod.unmet_message != OLD_AGENT:
                yield self._keep(entry, pod, None, OLD_AGENT)
        elif (planned := self._replanned(entry, pod)) and _essence(planned) != _essence(settled(placement)):
            yield repin(cluster, pod.uid, planned, live=self._live)
        elif placement.unsettled and _applied(entry, pod.uid, placement):
            yield self._keep(entry, pod, settled(placement), placement.unmet)
        elif pod.unmet_message != placement.unmet:
            yield self._keep(entry, pod, None, placement.unmet)

    def _replanned(self, entry: NodeInfo, pod: Pod) -> Placement | None:
        """None while it is not known which of its alternatives it runs by."""
        state, held, own = entry.state, entry.holdings[pod.uid], entry.pods[pod.uid].placement
        if state is None or own is None or held.alternatives:
            return None
        others = (holding for uid, holding in entry.holdings.items() if uid != pod.uid)
        state, request = state.holding_only(others, state.books), pod.request.allocated
        if pod.claims:  # its devices stay in the cells that it has
            request = structs.replace(request, claimed=ClaimedCells(allowed=len(held.home or held.cells)))
        planned = refit(state, request, held, own.charges)
        said = placement_warnings(self._cluster, pod, state, planned)
        return structs.replace(planned, warnings=tuple(dict.fromkeys((*planned.warnings, *said))))

    def _keep(self, entry: NodeInfo, pod: Pod, placement: Placement | None, unmet: str) -> Repin:
        """A write that changes no cpuset. None leaves the annotation alone."""
        if placement or self._live:
            self._cluster.assume_placement(pod.uid, placement, written=self._live)
        return Repin(pod, entry.name, placement, unmet)


def is_stale(entry: NodeInfo, uid: str) -> bool:
    """Whether a pod's placement is not what its size asks for, or gives it CPUs that turn out to be another's."""
    pod, placement, state = entry.pods[uid].pod, entry.pods[uid].placement, entry.state
    if not (placement and state and pod.request.alignment.bind and placement.mode is state.machine.mode is Mode.PIN):
        return False
    if placement.foreign:
        return False
    if placement.unmet or outgrown(state.machine, placement, pod.request.allocated):
        return True
    if not placement.revision or _applied(entry, uid, placement):
        return False
    return any(
        other != uid and held.exclusive_cpus & placement.exclusive_cpus for other, held in entry.holdings.items()
    )


def _applied(entry: NodeInfo, uid: str, placement: Placement) -> bool:
    report = entry.report
    reported = next((each for each in report.pods if each.uid == uid), None) if report else None
    if report and report.agent:
        return reported is not None and reported.revision >= placement.revision
    left = sum(each.cpus for each in placement.containers if each.name == LEAVING)
    return reported is None or not any(each.cpus & left for each in reported.containers if each.exclusive)


def _essence(placement: Placement) -> object:
    """What is worth a write. The pool's CPUs, and how memory is split between the same cells, are not."""
    cpusets = {
        each.name: (0 if each.follows_pool else each.cpus, each.exclusive, each.mems) for each in placement.containers
    }
    pool = sum(load for _, load in placement.pool_cells)
    return (
        {name: one for name, one in cpusets.items() if any(one)},
        placement.cells,
        placement.unmet,
        charged_memory(placement),
        pool,
    )
