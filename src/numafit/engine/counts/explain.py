"""Reconcile a report's counts with the pods that we know, so that no pod is counted twice or lost.

Counts lag behind pod events in both directions. So a pod always holds its own share, whatever the report says, and the
report adds only the use that no pod, present or just gone, explains.
"""

from collections import Counter
from collections.abc import Sequence

from msgspec import Struct, structs

from numafit.engine.counts.attribute import Attribution, Attributions, Claim, attribute
from numafit.engine.counts.coverage import as_listed, by_fingerprint
from numafit.engine.counts.ids import make_up_ids
from numafit.engine.counts.tenant import CERTAIN, Tenant, Use, cpu_use, new_tenant
from numafit.engine.kubelet import Kubelet
from numafit.model.placement import Placement
from numafit.model.pod import Pod
from numafit.model.report import Counts, NodeReport

MAX_GONE = 256  # deleted pods remembered while a report does not change

_FEW_UNPLACED = 3


class Explanation(Struct, frozen=True):
    held: dict[str, Placement]  # by UID, for the pods that have not ended
    unexplained: Placement

    # What the next call starts from.
    kubelet: Kubelet
    report: NodeReport
    tenants: dict[str, Tenant]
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
    claims, found, strangers = _attribute(list(tenants.values()), used, exact, before)
    tenants, seen = _learn(tenants, claims, found, exact, fresh)
    doubt = _doubt(report, kubelet, claims, found)
    held, unexplained = make_up_ids(kubelet, report, list(tenants.values()), seen, strangers + doubt)
    return Explanation(held, unexplained, kubelet, report, tenants, strangers, before)


def _tenants(
    kubelet: Kubelet,
    report: NodeReport,
    residents: Sequence[tuple[Pod, Placement | None]],
    previous: Explanation | None,
    fresh: bool,
) -> dict[str, Tenant]:
    """Those that have left, then the residents."""
    known = dict(previous.tenants) if previous else {}
    if previous and previous.kubelet is not kubelet:  # new settings change what pods hold
        known = {
            uid: structs.replace(new_tenant(kubelet, report.topology, old.pod, old.placement), late=old.late)
            for uid, old in known.items()
        }
    if fresh:
        known = {uid: _after_a_report(tenant) for uid, tenant in known.items()}
    present = {}
    for pod, placement in residents:
        tenant = known.pop(pod.uid, None)
        if tenant is None or tenant.pod.request.containers != pod.request.containers:
            tenant = new_tenant(kubelet, report.topology, pod, placement)
            tenant = structs.replace(tenant, late=not fresh and placement is not None and not tenant.admitted)
        present[pod.uid] = structs.replace(tenant, pod=pod, gone=pod.ended)
    left = list(known.items())[-MAX_GONE:]
    return {uid: structs.replace(tenant, gone=True, deleted=True) for uid, tenant in left} | present


def _after_a_report(tenant: Tenant) -> Tenant:
    reports = CERTAIN if tenant.covered else tenant.reports + 1
    return structs.replace(tenant, late=False, reports=reports if tenant.admitted else 0)


def _attribute(
    tenants: Sequence[Tenant], used: Use, exact: set[str] | None, before: Use | None
) -> tuple[list[Claim], Attributions, Use]:
    """Who causes the counted use, and the part that is held for strangers."""
    holders = [tenant for tenant in tenants if tenant.parts and not tenant.late]
    if exact is not None:
        claims = [Claim(each, required=True, movable=not each.located) for each in holders if each.pod.uid in exact]
        claims, found = _search(claims, used)
        return claims, found, found.best[0].left

    if before is not None and before <= used:
        # Most likely the strangers are unchanged, and our own pods account for every difference.
        claims, found = _search([_claim(each, required=each.reports >= CERTAIN) for each in holders], used - before)
        if found.satisfied and not found.best[0].left:
            return claims, found, before
    claims, found = _search([_claim(each, required=each.admitted) for each in holders], used)
    best = found.best[0]
    # What only a pod in flight would explain may as well be a stranger's, unless they had less before.
    unsure = best.left.copy()
    for claim, share in zip(claims, best.shares, strict=True):
        if share and not claim.required and (before is not None or not claim.tenant.gone):
            unsure += share
    return claims, found, best.left | (unsure if before is None else unsure & before)


def _claim(tenant: Tenant, required: bool) -> Claim:
    alive = not tenant.gone
    return Claim(tenant, required and alive, movable=tenant.admitted and not tenant.located)


def _search(claims: list[Claim], pool: Use) -> tuple[list[Claim], Attributions]:
    def order(claim: Claim) -> tuple[bool, bool, bool, bool, int]:
        tenant = claim.tenant
        size = 0 if tenant.use is not None else -sum(tenant.running.values())
        return not tenant.located, tenant.use is None, not tenant.covered, not claim.required, size

    claims = sorted(claims, key=order)
    unplaced = sum(not claim.tenant.located for claim in claims)
    all_ways = unplaced <= _FEW_UNPLACED or any(claim.tenant.gone for claim in claims)
    return claims, attribute(claims, pool, all_ways=all_ways)


def _learn(
    tenants: dict[str, Tenant], claims: Sequence[Claim], found: Attributions, exact: set[str] | None, fresh: bool
) -> tuple[dict[str, Tenant], dict[str, Use]]:
    """The tenants to remember, and by UID the use that this report shows."""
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


def _doubt(report: NodeReport, kubelet: Kubelet, claims: Sequence[Claim], found: Attributions) -> Use:
    """What pods that have left stay charged for, because the counts do not show which cell they were in."""

    def freed(way: Attribution) -> Use:
        shares = (share for claim, share in zip(claims, way.shares, strict=True) if share and claim.tenant.gone)
        return sum(shares, Counter())

    chosen = freed(found.best[0])
    if not chosen:
        return chosen
    # Only ways that count the same pods: which pods are counted has no bearing on what the others hold.
    counted = [share is None for share in found.best[0].shares]
    ways = [way for way in found.best if [share is None for share in way.shares] == counted]
    if len({_rooms(report, kubelet, claims, way) for way in ways}) == 1:
        return Counter()  # the same room either way, only in other cells
    certain = chosen
    for way in ways:
        certain = certain & freed(way)
    return chosen - certain


def _rooms(report: NodeReport, kubelet: Kubelet, claims: Sequence[Claim], way: Attribution) -> tuple[object, ...]:
    """What each cell has free, whatever its id."""
    topology = report.topology
    free = cpu_use(topology, topology.online & ~kubelet.reserved_cpus)
    free.update((cell, device.resource) for device in topology.devices if device.healthy for cell in device.cells)
    for resource, amounts in kubelet.allocatable_memory.items():
        free.update({(cell.id, resource): amount for cell, amount in zip(topology.cells, amounts, strict=True)})
    for claim, share in zip(claims, way.shares, strict=True):
        if share and not claim.tenant.gone:
            free -= share
    free -= way.left
    rooms = [
        sorted((name, amount) for (id_, name), amount in free.items() if id_ == cell.id) for cell in topology.cells
    ]
    return tuple(map(tuple, sorted(rooms)))
