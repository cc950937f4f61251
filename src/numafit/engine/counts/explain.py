"""Reconcile a report's counts with the pods that we know, so that no pod is counted twice or lost.

Counts lag behind pod events in both directions. So a pod always holds its own share, whatever the report says, and the
report adds only the use that no pod, present or just gone, explains.
"""

from collections import Counter
from collections.abc import Sequence

from msgspec import Struct, structs

from numafit.engine.counts.coverage import as_listed, by_fingerprint
from numafit.engine.counts.doubt import doubt
from numafit.engine.counts.ids import make_up_ids
from numafit.engine.counts.reading import Reading, read_counts
from numafit.engine.counts.tenant import CERTAIN, CountedPod, Use, counted_pod, cpu_use
from numafit.engine.kubelet import Kubelet
from numafit.model.placement import Placement
from numafit.model.pod import Pod
from numafit.model.report import Counts, NodeReport

MAX_GONE = 256  # deleted pods remembered while a report does not change


class Explanation(Struct, frozen=True):
    held: dict[str, Placement]  # by UID, for the pods that have not ended
    unexplained: Placement

    # What the next call starts from.
    kubelet: Kubelet
    report: NodeReport
    tenants: dict[str, CountedPod]
    strangers: Use  # use in this report by pods that we never saw
    strangers_before: Use | None  # the same in the report before; None if there was none


def explain_counts(
    kubelet: Kubelet,
    report: NodeReport,
    residents: Sequence[tuple[Pod, Placement | None]],
    previous: Explanation | None,
) -> Explanation:
    """`residents` are in the order of binding, ended ones included, each with our placement if it has one.

    `previous` is the last result for this node. Call again after every change to the node's pods or report.
    """
    counts = report.counts or Counts()
    fresh = previous is None or (previous.report.counts, previous.report.pods) != (report.counts, report.pods)
    before = None if previous is None else previous.strangers if fresh else previous.strangers_before
    tenants = _tenants(kubelet, report, residents, previous, fresh)
    used = Counter({(charge.cell, charge.resource): charge.amount for charge in counts.used})
    used += cpu_use(report.topology, counts.cpus & ~kubelet.reserved_cpus)

    listed = as_listed(report, list(tenants.values()))
    tenants |= listed
    exact = set(listed) if report.pods else by_fingerprint(counts, list(tenants.values()))
    reading = read_counts(list(tenants.values()), used, exact, before)
    tenants, seen = _learn(tenants, reading, exact, fresh)
    rest = reading.unexplained + doubt(report.topology, kubelet, reading)
    held, unexplained = make_up_ids(kubelet, report, list(tenants.values()), seen, rest)
    return Explanation(held, unexplained, kubelet, report, tenants, reading.strangers, before)


def _tenants(
    kubelet: Kubelet,
    report: NodeReport,
    residents: Sequence[tuple[Pod, Placement | None]],
    previous: Explanation | None,
    fresh: bool,
) -> dict[str, CountedPod]:
    """Those that have left, then the residents."""
    known = dict(previous.tenants) if previous else {}
    if previous and previous.kubelet is not kubelet:  # new settings change what pods hold
        known = {
            uid: structs.replace(counted_pod(kubelet, report, old.pod, old.placement), late=old.late)
            for uid, old in known.items()
        }
    if fresh:
        known = {uid: _after_a_report(tenant) for uid, tenant in known.items()}
    present = {}
    for pod, placement in residents:
        tenant = known.pop(pod.uid, None)
        if tenant is None or tenant.pod.request.containers != pod.request.containers:
            tenant = counted_pod(kubelet, report, pod, placement)
            # Another scheduler's pod may reach us after the report that counts it, which its growth then shows.
            if previous and not fresh and (placement is not None or previous.strangers_before is None):
                tenant = structs.replace(tenant, late=not tenant.admitted)
        present[pod.uid] = structs.replace(tenant, pod=pod, gone=pod.ended)
    left = list(known.items())[-MAX_GONE:]
    return {uid: structs.replace(tenant, gone=True, deleted=True) for uid, tenant in left} | present


def _after_a_report(tenant: CountedPod) -> CountedPod:
    reports = CERTAIN if tenant.covered else tenant.reports + 1
    return structs.replace(tenant, late=False, covered=False, reports=reports if tenant.admitted or tenant.gone else 0)


def _learn(
    tenants: dict[str, CountedPod], reading: Reading, exact: set[str] | None, fresh: bool
) -> tuple[dict[str, CountedPod], dict[str, Use]]:
    """The tenants to remember, and by UID the use that this report shows."""
    claims, found = reading.claims, reading.found
    seen, learned = {}, {}
    for index, (claim, share) in enumerate(zip(claims, found.best[0].shares, strict=True)):
        if share is not None:
            tenant = claim.tenant
            seen[tenant.pod.uid] = use = tenant.whole(share)
            alone = found.exhaustive and all(other.shares[index] == share for other in found.best)
            if claim.required and found.satisfied and not found.best[0].left and (alone or use is tenant.use):
                learned[tenant.pod.uid] = structs.replace(tenant, use=use, located=True)
    kept = {}
    for uid, tenant in (tenants | learned).items():
        covered = uid in seen or uid in (exact or ())
        # A new report that has lost a deleted pod never finds it again; but it may not have found it yet.
        if covered or not (tenant.deleted and fresh and tenant.reports >= CERTAIN):
            kept[uid] = structs.replace(tenant, covered=covered)
    return kept, seen
