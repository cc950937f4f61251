"""A gang that pod affinity holds together follows its first member, whose best node may be in too small a domain."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice

from numafit.cycle.cache.cluster import Cluster
from numafit.cycle.gangs.min_member import MinMember
from numafit.engine.fit.result import Fit
from numafit.engine.search.search import Choice, Search
from numafit.model.pod import Pod

_MOST_DOMAINS = 16


def other_domains(cluster: Cluster, members: Sequence[Pod], minimum: MinMember) -> Iterator[tuple[Pod, Choice]]:
    """The first member with a place in each domain whose totals could hold the gang, the roomiest first."""
    keys = sorted({term.topology_key for pod in members for term in pod.constraints.affinity})
    if not keys:
        return
    needed = minimum.first_of(members)
    search = Search(cluster.ledger, cluster.config, needed[0])
    arrays, domains = search.arrays, defaultdict(list)
    for column, entry in enumerate(arrays.entries):
        domains[tuple(entry.node.labels.get(key) for key in keys if entry.node)].append(column)

    demand: defaultdict[str, int] = defaultdict(int)
    for pod in needed:
        for resource, amount in pod.request.total if pod.constraints.affinity else ():
            demand[resource] += amount
    if not demand.keys() <= set(arrays.allocatable):
        return
    free = {resource: arrays.grids[resource][0].clip(0).tolist() for resource in demand}

    def share_taken(columns: list[int]) -> float:
        shares = (amount / (sum(free[name][column] for column in columns) or 0.5) for name, amount in demand.items())
        return max(shares, default=0)

    roomy = sorted((columns for columns in domains.values() if share_taken(columns) <= 1), key=share_taken)
    firsts = (next(_places(search, columns), None) for columns in roomy)
    # Found before the first is tried, since a search does not outlive a change of the ledger.
    yield from [(needed[0], choice) for choice in islice(filter(None, firsts), _MOST_DOMAINS)]


def _places(search: Search, columns: list[int]) -> Iterator[Choice]:
    for column in columns:
        if search.feasible[column] and isinstance(fit := search.fit(column), Fit):
            yield Choice(search.arrays.entries[column], fit)
