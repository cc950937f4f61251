"""Answers for kube-scheduler, which has applied the ordinary constraints itself and offers the nodes that passed."""

from collections.abc import Sequence
from itertools import islice

from msgspec import structs

from numafit.cycle.cache.cluster import Cluster
from numafit.cycle.decisions import Bind
from numafit.cycle.network.colocation import hard_limits
from numafit.cycle.placement.bind_order import reserve
from numafit.cycle.placement.state import assume
from numafit.engine.fit.result import Fit
from numafit.engine.search.diagnosis import diagnose
from numafit.engine.search.filters import OUTSIDE, Filters
from numafit.engine.search.search import Search
from numafit.model.dra import PodClaim
from numafit.model.pod import Pod
from numafit.model.refusal import Reason

MOST_PASSED = 100  # each costs an exact fit, and kube-scheduler needs no more to choose from
BEST, AS_ALIGNED = 10, 8  # scores, of 10
UNSEEN_CLAIMS = "numafit has not seen the allocation of its resource claims yet"

_ORDINARY = set(Reason) - {Reason.INVALID}
_MOST_REASONS = 4


class Offer(Search):
    """Valid until the ledger changes."""

    def __init__(self, cluster: Cluster, pod: Pod, nodes: Sequence[str]) -> None:
        ledger, offered = cluster.ledger, cluster.ledger.constraints.table.named(nodes)
        # Its view of the ordinary constraints is the better one: it has pods and volumes that are not bound yet.
        config = cluster.config.ignoring(*_ORDINARY)
        filters = Filters(ledger, config, pod, offered, any_order=True)
        filters.masks += hard_limits(cluster, pod)
        super().__init__(filters)

    def passing(self, most: int = MOST_PASSED) -> dict[str, Fit]:
        """The most promising nodes that take the pod. It is empty only if no offered node does."""
        if not len(columns := self.filters.feasible.nonzero()[0]):
            return {}
        ranked = self._nodes_by_bound(self.sites_on(columns))
        fits = ((self.arrays.entries[column].name, self.fit(column, rows)) for _, column, rows in ranked)
        return dict(islice(((name, fit) for name, fit in fits if isinstance(fit, Fit)), most))

    def scores(self) -> dict[str, int]:
        """Nodes that are left out score 0."""
        if (best := self.best()) is None:
            return {}
        bar = best.fit.remote, best.fit.width
        aligned = (name for name, fit in self.passing().items() if (fit.remote, fit.width) <= bar)
        return dict.fromkeys(aligned, AS_ALIGNED) | {best.entry.name: BEST}

    def objection(self) -> str:
        """Why, once nothing has been found."""
        diagnosis = [each for each in diagnose(self) if each.refusal is not OUTSIDE]
        return "; ".join(map(str, diagnosis[:_MOST_REASONS])) or "it has not seen these nodes yet"


def reserve_on(cluster: Cluster, uid: str, node: str) -> Bind | str:
    """The protocol has no reserve step, so what the filter found may be gone. A text says why not."""
    pod = cluster.pods.get(uid)
    if pod is None or pod.terminating or pod.ended:
        return "the pod is gone, or numafit has not seen it yet"
    if pod.node or uid in cluster.assumed or uid in cluster.queue.pods:
        return "the pod is bound already, or numafit is about to bind it"
    offer = Offer(cluster, _with_extended_claim(cluster, pod), (node,))
    if (choice := offer.best()) is None:
        return f"{node} no longer takes the pod: {offer.objection()}"
    if any(claim.fresh for claim in choice.fit.placement.claims):
        return UNSEEN_CLAIMS
    bind = reserve(cluster, assume(cluster, pod, choice))
    # kube-scheduler has bound the volumes and written the claims.
    return structs.replace(bind, pvcs=(), placement=structs.replace(bind.placement, claims=()))


def _with_extended_claim(cluster: Cluster, pod: Pod) -> Pod:
    """With the claim that kube-scheduler has made for its extended resources in their place."""
    books = cluster.ledger.devices
    for claim in (each for each in books.reserved_for(pod.uid) if each.extended):
        classes = {request.device_class for (request,) in claim.spec.requests}
        served = {resource for resource, each in books.extended.items() if each.name in classes}
        request = structs.replace(pod.request, total=tuple(pair for pair in pod.request.total if pair[0] not in served))
        return structs.replace(pod, request=request, claims=(*pod.claims, PodClaim(claim.name, claim.name)))
    return pod
