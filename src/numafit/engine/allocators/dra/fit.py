"""Devices and cells, chosen together."""

import math
from collections.abc import Iterable
from functools import cache, lru_cache

from msgspec import Struct, structs

from numafit.engine.allocators.dra.choose import Chooser
from numafit.engine.allocators.dra.options import Combination, DeviceOptions
from numafit.engine.allocators.dra.problem import DeviceChoice
from numafit.engine.fit.fit import NO_PREFERENCE, fit
from numafit.engine.fit.pin.fit import CellPreference
from numafit.engine.fit.result import Fit
from numafit.engine.nodes.state import NodeState
from numafit.model.cpuset import ids_of
from numafit.model.refusal import Refusal
from numafit.model.request import ClaimedCells, Policy, Request

_REMOTE = 1 << 16  # more than any count of cells


class DeviceFit(Struct, frozen=True):
    combination: Combination
    choice: DeviceChoice
    request: Request  # with the cells of those devices
    fit: Fit


@lru_cache(maxsize=4096)
def fit_devices(
    state: NodeState | None, request: Request, preference: CellPreference, options: DeviceOptions
) -> DeviceFit | Refusal:
    """With the first of the pod's alternatives that lets all of it fit."""
    first = options.refusal
    for combination in options.combinations:
        allowed = 0
        if state and request.alignment.policy is Policy.RESTRICTED:
            empty, unlimited = NodeState.empty(state.machine), len(state.machine.ids)
            alone = _fit(empty, request, NO_PREFERENCE, options.when_empty, combination, unlimited)
            allowed = alone.fit.width if isinstance(alone, DeviceFit) else 0
        if isinstance(found := _fit(state, request, preference, options, combination, allowed), DeviceFit):
            return found
        first = first or found
    assert first
    return first


@lru_cache(maxsize=4096)
def _fit(
    state: NodeState | None,
    request: Request,
    preference: CellPreference,
    options: DeviceOptions,
    combination: Combination,
    allowed: int,
) -> DeviceFit | Refusal:
    problem, layout = options.problem, options.problem.layout

    def beside(cells: Iterable[int | None]) -> Request:
        known = tuple(sorted(cell for cell in cells if cell is not None))
        return structs.replace(request, claimed=ClaimedCells(known, allowed))

    def with_devices(choice: DeviceChoice) -> DeviceFit | Refusal:
        own = beside(layout.places[i].cell for devices in (problem.fixed, *choice.picks) for i in devices)
        outcome = fit(state, own, preference)
        return DeviceFit(combination, choice, own, outcome) if isinstance(outcome, Fit) else outcome

    @cache
    def width_of(cells: int) -> float:
        outcome = fit(state, beside(ids_of(cells)), preference)
        return outcome.width + _REMOTE * outcome.remote if isinstance(outcome, Fit) else math.inf

    liked = [state.machine.ids[position] for position in preference.positions] if state else []
    cells = dict.fromkeys((*liked, *sorted(layout.in_cell)))
    narrow = sorted(filter(None, (options.in_cell(combination, cell) for cell in cells)), key=lambda each: each.cost)
    for choice in narrow:
        if isinstance(found := with_devices(choice), DeviceFit) and found.fit.width == 1 and not found.fit.remote:
            return found
    wide = None
    if request.alignment.policy is not Policy.SINGLE_NUMA_NODE and width_of(0) < math.inf:
        wide = Chooser(problem, options.use, combination.wants, width_of).best()
    return with_devices(wide or options.anywhere(combination))
