"""The exact fit of one request on one machine in one state."""

from functools import lru_cache

from numafit.engine.fit.pin.fit import Leaning, fit_pin
from numafit.engine.fit.predict import cannot_bind, fit_predict
from numafit.engine.fit.result import Fit, unbound_containers
from numafit.engine.kubelet import demand_of, odd_size
from numafit.engine.nodes.state import NodeState
from numafit.engine.nodes.traits import Profile, profile_of
from numafit.model.placement import Mode, Placement
from numafit.model.refusal import Reason, Refusal
from numafit.model.request import Request

NO_LEANING = Leaning()


@lru_cache(maxsize=4096)
def fit(state: NodeState | None, request: Request, leaning: Leaning = NO_LEANING) -> Fit | Refusal:
    """A state of None is a node without a report."""
    if refusal := ruled_out(profile_of(state), request):
        return refusal
    if state is None:
        return Fit(Placement(containers=unbound_containers(request)))
    if state.machine.mode is Mode.PIN:
        return fit_pin(state, request, leaning)
    return fit_predict(state, request)


def ruled_out(profile: Profile, request: Request) -> Refusal | None:
    """Why no node of this kind takes the pod, however empty. Evictions cannot cure it."""
    alignment = request.alignment
    if profile.cpu_step > 1 and not (demand := demand_of(request, profile.managers)).pooled:
        for ask in demand.containers:
            if refusal := odd_size(ask.cpus, profile.cpu_step):
                return refusal
    if alignment.bind is None:
        return None
    if profile.mode is None:
        return Refusal(Reason.NO_TOPOLOGY, "has no topology report; run the numafit agent there")
    if profile.no_binding:
        return profile.no_binding
    if profile.unknown_setting and alignment.strict:
        text = "the kubelet has a setting that numafit cannot predict ({detail}); remove it, or use best-effort"
        return Refusal(Reason.UNKNOWN_KUBELET_SETTING, text, detail=profile.unknown_setting)
    if alignment.isolated and not profile.has_isolated:
        return Refusal(Reason.ISOLATED_CPUS, "has no isolated CPUs; boot it with isolcpus")
    return cannot_bind(request, profile.small_caches) if profile.mode is Mode.PREDICT else None
