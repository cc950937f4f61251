"""A gang that pod affinity holds together follows its first member, whose best node may be in too small a domain."""

from collections import Counter
from collections.abc import Callable, Iterator

import numpy as np

from numafit.cycle.placement.state import CycleState
from numafit.engine.constraints.table import Column
from numafit.engine.search.index.arrays import Bools, Floats


def domains(state: CycleState, room: Callable[[str], Floats]) -> Iterator[Bools]:
    """The nodes of each domain whose `room` could hold the gang, the one with most free first."""
    gang, arrays = state.gang, state.ledger.arrays
    tied = [pod for pod in gang.minimum.gather(gang.members) or () if pod.constraints.affinity]
    if not (tied and gang.members[1:]):
        return
    keys = sorted({term.topology_key for pod in tied for term in pod.constraints.affinity})
    column = Column(str([entry.node.labels.get(key) for key in keys if entry.node]) for entry in arrays.entries)
    demand = sum((Counter(dict(pod.request.total)) for pod in tied), Counter(pods=len(tied)))

    def share_taken(of: Callable[[str], Floats]) -> Floats:
        shares: Floats = np.max([amount / column.totals(of(name)).clip(0.5) for name, amount in demand.items()], axis=0)
        return shares

    order = share_taken(arrays.free).argsort(kind="stable")
    for number in order[share_taken(room)[order] <= 1]:
        if state.budget.spend():
            yield column.codes == number
