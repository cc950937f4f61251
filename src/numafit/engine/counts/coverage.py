"""Which pods a report counts, where it says so."""

from collections.abc import Sequence

from msgspec import structs

from numafit.engine.counts.fingerprint import fingerprinted
from numafit.engine.counts.tenant import CERTAIN, CountedPod, cpu_use, exclusive_cpus
from numafit.model.placement import Mode, Placement
from numafit.model.report import Counts, NodeReport


def by_fingerprint(counts: Counts, tenants: Sequence[CountedPod]) -> set[str] | None:
    """The UIDs behind the fingerprint, or None if no likely set of pods gives it."""
    if not counts.fingerprint:
        return None
    earlier = {tenant.pod.key for tenant in tenants if not tenant.late}
    candidates = [tenant for tenant in tenants if not (tenant.late and tenant.pod.key in earlier)]
    candidates = [tenant for tenant in candidates if tenant.peak or not counts.exclusive_only]
    candidates.sort(key=lambda tenant: (not tenant.admitted, tenant.gone, tenant.reports < CERTAIN))
    everyone = frozenset(range(len(candidates)))
    ended = frozenset(index for index in everyone if candidates[index].gone)
    waiting = sorted(index for index in everyone - ended if not candidates[index].admitted)
    # Pods arrive in the order of binding, and an older kubelet goes on listing those that have ended.
    guesses = [
        everyone.difference(waiting[arrived:], left_out)
        for left_out in (ended, frozenset[int]())
        for arrived in range(len(waiting) + 1)
    ]
    guesses.append(frozenset(index for index in everyone if candidates[index].covered))
    found = fingerprinted(counts.fingerprint, [(each.pod.namespace, each.pod.name) for each in candidates], guesses)
    if found is None:
        return None
    covered = {candidates[index].pod.key: candidates[index] for index in found}
    # A fingerprint has no UIDs: a pod that took over a name is the one meant only once it is admitted.
    for tenant in candidates:
        if (meant := covered.get(tenant.pod.key)) and tenant.gone and not meant.gone and not meant.admitted:
            covered[tenant.pod.key] = tenant
    return {tenant.pod.uid for tenant in covered.values()}


def as_listed(report: NodeReport, tenants: Sequence[CountedPod]) -> dict[str, CountedPod]:
    """The pods whose CPUs the report lists, by UID, where it puts them."""
    by_uid = {tenant.pod.uid: tenant for tenant in tenants}
    # Of two pods of one name, the newer is meant only once it is admitted.
    ranked = sorted(tenants, key=lambda tenant: (not tenant.late, tenant.admitted and not tenant.gone, tenant.gone))
    by_name = {tenant.pod.key: tenant for tenant in ranked}
    listed = {}
    for reported in report.pods:
        tenant = by_uid.get(reported.uid) if reported.uid else by_name.get(f"{reported.namespace}/{reported.name}")
        if tenant is None:
            continue
        containers, predicted = reported.containers, tenant.placement.containers if tenant.placement else ()
        if exclusive_cpus(containers) == exclusive_cpus(each for each in predicted if not each.init):
            containers = predicted  # which also has the init containers' CPUs
        use = cpu_use(report.topology, exclusive_cpus(containers))
        placement = Placement(Mode.PREDICT, containers=containers)
        listed[tenant.pod.uid] = structs.replace(tenant, placement=placement, use=use, located=True, late=False)
    return listed
