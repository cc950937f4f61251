"""The exact fit of one request on one machine in one state."""

from functools import lru_cache

from msgspec import structs

from numafit.engine.fit.device_remedy import with_remedy
from numafit.engine.fit.odd_count import odd_count
from numafit.engine.fit.pin.fit import CellPreference, fit_pin
from numafit.engine.fit.predict import cannot_bind, fit_predict
from numafit.engine.fit.result import Fit, unbound_containers, with_claimed_cells
from numafit.engine.fit.terms import BESIDE_A_REPLICA, unoffered, with_terms
from numafit.engine.kubelet import demand_of, odd_size
from numafit.engine.nodes.state import NodeState
from numafit.engine.nodes.traits import NodeTraits, traits_of
from numafit.model.placement import Mode, Placement
from numafit.model.refusal import Reason, Refusal
from numafit.model.request import Request

NO_PREFERENCE = CellPreference()
_ROOM = (Reason.CELL_RESOURCE, Reason.TOO_MANY_CELLS, Reason.SHARED_POOL, Reason.SMT, Reason.DEVICE_CELL_UNKNOWN)
_UNDECIDED = "(other pods hold room in several cells until the agent has seen their devices)"


@lru_cache(maxsize=4096)
def fit(state: NodeState | None, request: Request, preference: CellPreference = NO_PREFERENCE) -> Fit | Refusal:
    """A state of None is a node without a report."""
    if refusal := ruled_out(traits_of(state), request):
        return refusal
    if state is None:
        placement = with_claimed_cells(Placement(containers=unbound_containers(request)), request)
        return Fit(placement, width=max(1, len(placement.cells)))
    outcome = _fit_cells(state, request, preference)
    if isinstance(outcome, Fit):
        return outcome
    if state.cells_of(request.alignment.apart) and isinstance(
        _fit_cells(structs.replace(state, apart=frozenset()), request), Fit
    ):
        return BESIDE_A_REPLICA
    if outcome.reason is Reason.SMT and (odd := odd_count(state.machine, request)):
        return odd
    if state.undecided and outcome.reason in _ROOM:
        outcome = structs.replace(outcome, template=f"{outcome.template} {_UNDECIDED}")
    return with_remedy(outcome, state, request, _fit_cells) if outcome.reason is Reason.DEVICE_CELL_UNKNOWN else outcome


def _fit_cells(state: NodeState, request: Request, preference: CellPreference = NO_PREFERENCE) -> Fit | Refusal:
    outcome = fit_pin(state, request, preference) if state.machine.mode is Mode.PIN else fit_predict(state, request)
    return with_terms(state, request, outcome) if isinstance(outcome, Fit) else outcome


def ruled_out(traits: NodeTraits, request: Request) -> Refusal | None:
    """Why no node of this kind takes the pod, however empty. Evictions cannot cure it."""
    alignment = request.alignment
    if traits.cpu_step > 1 and not (demand := demand_of(request, traits.managers)).pooled:
        for ask in demand.containers:
            if refusal := odd_size(ask.cpus, traits.cpu_step):
                return refusal
    if alignment.bind is None and not alignment.bind_explicit:
        return None
    if traits.mode is None:
        return Refusal(Reason.NO_TOPOLOGY, "has no topology report; run the numafit agent there")
    if traits.no_binding:
        return traits.no_binding
    if refusal := unoffered(traits, alignment):
        return refusal
    if traits.unknown_setting and alignment.strict:
        text = "the kubelet has a setting that numafit cannot predict ({detail}); remove it, or use best-effort"
        return Refusal(Reason.UNKNOWN_KUBELET_SETTING, text, detail=traits.unknown_setting)
    if alignment.isolated and not traits.has_isolated:
        if traits.mode is Mode.PREDICT:  # its kubelet would not give them out
            return Refusal(
                Reason.ISOLATED_CPUS, "has no isolated CPUs; use a node in pin mode that was booted with isolcpus"
            )
        return Refusal(Reason.ISOLATED_CPUS, "has no isolated CPUs; boot it with isolcpus")
    return cannot_bind(request, traits.small_caches) if traits.mode is Mode.PREDICT else None
