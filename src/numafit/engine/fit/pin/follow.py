"""Plans a pod once for each way in which the kubelet may give it devices, so that the agent can follow its choice."""

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import islice

from msgspec import structs

from numafit.engine.fit.result import Fit, all_charges, unknown_device_cell
from numafit.engine.kubelet import Admission
from numafit.engine.nodes.machine import Machine
from numafit.engine.nodes.state import NodeState
from numafit.model.alternatives import device_cells, holding_all
from numafit.model.placement import Charge, DeviceCells, Placement
from numafit.model.refusal import Reason, Refusal
from numafit.model.request import Policy, Request

MAX_ALTERNATIVES = 128
_MOST_REPLAYS = 4 * MAX_ALTERNATIVES  # several ways of the kubelet's can come to the same cells
_MOST_ENTRIES = 512  # containers and cells, over all alternatives: the annotation must stay within its limit
_TOO_MANY = "the kubelet may give it {resource} in more ways than can be planned for"


def follow_devices(
    state: NodeState,
    request: Request,
    guessed: tuple[str, ...],
    preferred: Sequence[int],
    plan: Callable[[Admission], Fit | Refusal],
) -> Fit | Refusal:
    """`preferred` has positions, best first. The pod ranks as its first alternative, but as wide as its widest."""
    settings, resource = state.machine.settings, guessed[0]
    # Hints would depend on devices whose cells we do not know, and managed memory would follow those hints.
    unknowable = settings.static_memory and settings.policy is not Policy.NONE and state.guessed.intersection(guessed)
    if unknowable or not (state.follows and request.alignment.follows):
        return unknown_device_cell(resource)
    if (found := _outcomes(state, request)) is None:
        return Refusal(Reason.DEVICE_CELL_UNKNOWN, _TOO_MANY, resource)
    outcomes, bookable = found
    fits: list[Fit] = []
    refusal = None
    for cells, admission in outcomes.items():
        if isinstance(fit := plan(structs.replace(admission, guessed=())), Fit):
            fits.append(structs.replace(fit, placement=structs.replace(fit.placement, device_cells=cells)))
        else:
            refusal = refusal or fit
        if fits and refusal:
            text = "the kubelet may give it {resource} from any cell, and with one such choice the pod {detail}"
            return Refusal(Reason.DEVICE_CELL_UNKNOWN, text, resource, detail=str(refusal))
    if refusal:
        return refusal  # wherever its devices are
    if sum(len(fit.placement.containers) + len(fit.placement.cells) for fit in fits) > _MOST_ENTRIES:
        return Refusal(Reason.DEVICE_CELL_UNKNOWN, _TOO_MANY, resource)
    ranks: dict[int | None, int] = {position: rank for rank, position in enumerate(preferred)}
    width = max(fit.width for fit in fits)
    first = min(fits[:bookable], key=lambda fit: ranks.get(fit.position, len(ranks))) if width == 1 else fits[0]
    placement = _together(state.machine, [first.placement, *(fit.placement for fit in fits if fit is not first)])
    position, remote = first.position if width == 1 else None, any(fit.remote for fit in fits)
    return Fit(structs.replace(placement, guessed=guessed), position, width, remote)


def _outcomes(state: NodeState, request: Request) -> tuple[dict[DeviceCells, Admission], int] | None:
    """One admission for each set of cells, and how many of the first take only units that the ledger has free.

    The rest take units that are booked to pods whose real ones are not known yet. None if there are too many.
    """
    kubelet, counts = state.machine.kubelet, []
    outcomes: dict[DeviceCells, Admission] = {}
    runs = [kubelet.every_admission(request, state.books, state.devices)]
    if any(resource in state.guessed for resource, _ in request.total):
        runs.append(kubelet.every_admission(request, state.books, state.devices - state.unsure, hinted=False))
    for run in runs:
        for admission in islice(run, _MOST_REPLAYS):
            if isinstance(admission, Refusal):
                return None
            outcomes.setdefault(device_cells(admission.containers, state.machine.topology.devices), admission)
            if len(outcomes) > MAX_ALTERNATIVES:
                return None
        if next(run, None):
            return None
        counts.append(len(outcomes))
    return outcomes, counts[0]


def _together(machine: Machine, ways: Sequence[Placement]) -> Placement:
    """What is held until the agent reports: the most that any way takes of each cell, and the first one's devices."""
    first, *others = ways
    if not others:
        return structs.replace(first, device_cells=())
    memory: Counter[tuple[int, str]] = Counter()
    pool: dict[int, int] = {}
    for way in ways:
        memory |= Counter(
            {(one.cell, one.resource): one.amount for one in way.charges if one.resource in machine.memory}
        )
        pool |= {cell: max(load, pool.get(cell, 0)) for cell, load in way.pool_cells}
    others = [
        structs.replace(way, containers=tuple(structs.replace(each, devices=()) for each in way.containers))
        for way in others
    ]
    whole = holding_all([structs.replace(way, warnings=()) for way in (first, *others)])
    return structs.replace(
        whole,
        charges=all_charges(machine, whole.containers, (Charge(*key, amount) for key, amount in memory.items())),
        pool_cells=tuple(sorted(pool.items())),
        warnings=tuple(dict.fromkeys(warning for way in ways for warning in way.warnings)),
    )
