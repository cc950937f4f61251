"""The likeliest account of a report's counts."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct

from numafit.engine.counts.attribute import Attributions, Candidate, attribute
from numafit.engine.counts.tenant import CERTAIN, CountedPod, Use

_FEW_UNPLACED = 3


class Reading(Struct, frozen=True):
    claims: list[Candidate]
    found: Attributions
    unexplained: Use  # held beside the pods' own shares
    strangers: Use  # the part of it that no pod of ours can turn out to be


def read_counts(tenants: Sequence[CountedPod], used: Use, exact: set[str] | None, before: Use | None) -> Reading:
    """`exact` has the UIDs that the report counts, if it says. `before` is the strangers' use in the last report."""
    if exact is not None:
        return _search((Candidate(each, True, True) for each in tenants if each.pod.uid in exact), used)

    tenants = [tenant for tenant in tenants if not tenant.late]
    if before is not None:
        for claims, strangers in _accounts(tenants, before):
            if strangers <= used:
                reading = _search(claims, used - strangers)
                if reading.found.satisfied and not reading.unexplained:
                    return Reading(reading.claims, reading.found, strangers, strangers)

    claims = (
        Candidate(each, each.covered if each.gone else each.admitted, each.admitted and not each.located)
        for each in tenants
    )
    reading = _search(claims, used)
    # What is only guessed to be a pod's may as well be a stranger's, unless they had less before.
    guessed = reading.unexplained.copy()
    for claim, share in zip(reading.claims, reading.found.best[0].shares, strict=True):
        if share and _is_a_guess(claim, share, first_report=before is None):
            guessed += share
    if before is None:
        return Reading(reading.claims, reading.found, guessed, guessed)
    # New use may be a pod in flight that the kubelet put elsewhere. It is held, but not remembered as a stranger's.
    kept = guessed & before
    new = _search((Candidate(each, False, True) for each in tenants), used - kept).unexplained
    return Reading(reading.claims, reading.found, reading.unexplained | kept, reading.unexplained & (kept + new) | kept)


def _accounts(tenants: Sequence[CountedPod], before: Use) -> Iterator[tuple[Iterable[Candidate], Use]]:
    """Claims and strangers' use that might add up to the counts exactly, the likeliest first."""
    yield (Candidate(each, each.admitted, each.admitted) for each in tenants if not each.gone), before
    yield (Candidate(each, each.reports >= CERTAIN and not each.gone, each.admitted) for each in tenants), before
    if before:
        certain = [each for each in tenants if each.reports >= CERTAIN and not each.gone]
        yield (Candidate(each, True, not each.located) for each in certain), Counter()  # they were our pods after all
        yield (Candidate(each, False, each.admitted) for each in tenants), before  # the report is far behind


def _is_a_guess(claim: Candidate, share: Use, first_report: bool) -> bool:
    tenant = claim.tenant
    if first_report:
        # A manifest that names its node and was never stored stands for a pod that runs there.
        return not (tenant.admitted or (tenant.placement is None and not tenant.pod.created))
    in_place = tenant.use is not None and share <= tenant.use
    return not (claim.required and (in_place or tenant.reports >= CERTAIN))


def _search(claims: Iterable[Candidate], pool: Use) -> Reading:
    ordered = sorted((claim for claim in claims if claim.tenant.parts), key=_surest_first)
    unplaced = sum(not claim.tenant.located for claim in ordered)
    all_ways = 0 < unplaced <= _FEW_UNPLACED or (unplaced > 0 and any(claim.tenant.gone for claim in ordered))
    found = attribute(ordered, pool, all_ways=all_ways)
    return Reading(ordered, found, found.best[0].left, found.best[0].left)


def _surest_first(claim: Candidate) -> tuple[bool, bool, bool, bool, int]:
    tenant = claim.tenant
    size = 0 if tenant.use is not None else sum(tenant.running.values())
    return not tenant.located, tenant.use is None, not tenant.covered, not claim.required, -size
