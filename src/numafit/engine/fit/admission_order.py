"""Whether the order in which a kubelet admits its new pods can matter.

The kubelet sorts pods that arrive together by creation time, and a terminating pod frees its CPUs at a moment that
we cannot know. So beside such pods a prediction holds only if it holds in every order.
"""

from functools import lru_cache

from numafit.engine.fit.fit import fit
from numafit.engine.nodes.node_info import NodeInfo
from numafit.engine.nodes.state import NodeState
from numafit.model.placement import Mode, Placement
from numafit.model.refusal import Refusal
from numafit.model.request import Request

_MOST_STEPS = 100  # with more orders to try than this, waiting for the report is cheaper


def kubelet_allocates(state: NodeState, placement: Placement) -> bool:
    cpus = state.machine.mode is Mode.PREDICT
    return any((cpus and each.cpus) or each.blocks or each.devices for each in placement.containers)


def safe_in_any_order(entry: NodeInfo, request: Request, planned: Placement) -> bool:
    state = entry.state
    if state is None or not kubelet_allocates(state, planned):
        return True
    arriving, leaving, staying, books = [request], [], [], state.books
    for uid, holding in entry.holdings.items():
        if not kubelet_allocates(state, holding) or _stays(entry, uid):
            staying.append(holding)
        elif uid in entry.confirmed:
            leaving.append(holding)
        elif holding.guessed or uid not in entry.pods or entry.pods[uid].pod.terminating:
            return False
        else:
            arriving.append(entry.pods[uid].pod.request)
            books = books.release(holding.containers)
    if len(arriving) == 1 and not leaving:
        return True
    # On a pin node each pod's CPUs are planned beside one outcome, so even equal pods must not swap.
    # The same goes for claimed devices on any node.
    tied = state.machine.mode is Mode.PIN or planned.claims or any(each.pod.claims for each in entry.pods.values())
    if planned.guessed or (tied and _cells_differ(entry, state, planned)):
        return False
    before = state.holding_only([*staying, *leaving], books)
    return _every_order_fits(before, tuple(staying), tuple(leaving), tuple(arriving))


def _cells_differ(entry: NodeInfo, state: NodeState, planned: Placement) -> bool:
    """Whether a pod that is arriving or leaving has the kubelet's resources in other cells than the planned ones."""
    return any(
        holding.cells != planned.cells and (holding.exclusive_cpus or planned.exclusive_cpus or planned.pool_cells)
        for uid, holding in entry.holdings.items()
        if kubelet_allocates(state, holding) and not _stays(entry, uid)
    )


def _stays(entry: NodeInfo, uid: str) -> bool:
    return uid in entry.confirmed and uid in entry.pods and not entry.pods[uid].pod.terminating


@lru_cache(maxsize=256)
def _every_order_fits(
    state: NodeState, staying: tuple[Placement, ...], leaving: tuple[Placement, ...], arriving: tuple[Request, ...]
) -> bool:
    paths, seen = [(state, staying, leaving, arriving)], set()
    while paths:
        state, staying, leaving, arriving = paths.pop()
        if not arriving or (state, leaving, arriving) in seen:
            continue
        seen.add((state, leaving, arriving))
        if len(seen) > _MOST_STEPS + len(staying):
            return False
        for index in {arriving.index(request) for request in arriving}:
            outcome = fit(state, arriving[index])
            if isinstance(outcome, Refusal) or outcome.placement.guessed:
                return False
            rest = arriving[:index] + arriving[index + 1 :]
            paths.append((state.holding(outcome.placement), (*staying, outcome.placement), leaving, rest))
        for index, gone in enumerate(leaving):
            others = leaving[:index] + leaving[index + 1 :]
            freed = state.holding_only((*staying, *others), state.books.release(gone.containers))
            paths.append((freed, staying, others, arriving))
    return True
