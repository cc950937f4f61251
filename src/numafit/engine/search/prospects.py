"""How much a node's refusal says about a waiting pod: most where the node could hold it, least where it never could."""

import numpy as np
from msgspec import structs

from numafit.engine.fit.fit import fit
from numafit.engine.fit.result import Fit
from numafit.engine.search.filters import OUTSIDE, Filters
from numafit.engine.search.index.arrays import Ints
from numafit.model.refusal import Reason

_OTHER_RULE, _TAINTED, _NOT_CHOSEN, _WRONG_CELLS, _TOO_SMALL = 1, 2, 4, 8, 16
_UNKNOWN_CELLS = _WRONG_CELLS | _TAINTED  # without a report, even a near miss cannot be told
_BARS = {Reason.TAINT: _TAINTED, Reason.NODE_AFFINITY: _NOT_CHOSEN, Reason.VOLUME: _NOT_CHOSEN}
_KINDS_FITTED = 16  # a fleet has few kinds of node; any more are taken to have the right cells


def remoteness(filters: Filters) -> Ints:
    """By column. It is 0 for a node that only lacks free room."""
    arrays, request = filters.ledger.arrays, filters.pod.request
    found = np.zeros(len(arrays.entries), np.intp)
    for refusal, nodes in filters.masks:
        found[nodes] |= _NOT_CHOSEN if refusal is OUTSIDE else _BARS.get(refusal.reason, _OTHER_RULE)
    for resource, amount in request.total:
        if resource not in filters.served:
            found[arrays.capacity(resource) < amount] |= _TOO_SMALL
    (large,) = (found < _TOO_SMALL).nonzero()
    _, firsts = np.unique(arrays.traits[large], return_index=True)
    for first in sorted(firsts.tolist())[:_KINDS_FITTED]:
        state, alike = arrays.entries[large[first]].state, arrays.traits == arrays.traits[large[first]]
        empty = state and structs.replace(state.empty(state.machine), follows=state.follows)
        if not isinstance(fit(empty, request), Fit):
            found[alike] |= _WRONG_CELLS if state else _UNKNOWN_CELLS
        elif state and state.no_binding and request.alignment.bind:
            found[alike] |= _OTHER_RULE
    return found
