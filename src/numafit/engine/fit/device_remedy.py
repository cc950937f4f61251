"""What would let a pod run whose devices the kubelet may take from any cell. Each change is tried first."""

from collections.abc import Callable

from msgspec import structs

from numafit.engine.fit.result import Fit
from numafit.engine.nodes.machine import machine_for
from numafit.engine.nodes.state import NodeState
from numafit.model.placement import Mode
from numafit.model.refusal import Refusal
from numafit.model.request import Policy, Request

_POLICIES = (Policy.SINGLE_NUMA_NODE, Policy.RESTRICTED, Policy.BEST_EFFORT)
_MOST_CELLS = 8  # with more, a kubelet that has a topology policy does not start unless it is told to

_Fitter = Callable[[NodeState, Request], Fit | Refusal]


def with_remedy(refusal: Refusal, state: NodeState, request: Request, fit: _Fitter) -> Refusal:
    def works(state: NodeState, request: Request = request) -> bool:
        return isinstance(fit(state, request), Fit)

    remedies = []
    if state.machine.mode is Mode.PIN and not state.follows and works(structs.replace(state, follows=True)):
        remedies.append("upgrade its numafit agent and the NodeTopology CRD")
    known = structs.replace(state, guessed=frozenset(), unsure=frozenset())
    if state.guessed and works(known):
        remedies.append("wait until the node has reported its other pods' devices")
    if setting := _kubelet_setting(known, works):
        remedies.append(f"set the kubelet's {setting}")
    lenient = structs.replace(request, alignment=structs.replace(request.alignment, policy=Policy.BEST_EFFORT))
    if not remedies and works(state, lenient):
        remedies.append("no kubelet policy would align it now, so give the pod the policy best-effort")
    return structs.replace(refusal, template=f"{refusal.template}; {', or '.join(remedies)}") if remedies else refusal


def _kubelet_setting(state: NodeState, works: Callable[[NodeState], bool]) -> str:
    machine = state.machine
    settings = machine.settings

    def works_under(policy: Policy, pod_scope: bool) -> bool:
        changed = structs.replace(settings, policy=policy, pod_scope=pod_scope)
        if changed == settings or (settings.align_by_socket and policy is Policy.SINGLE_NUMA_NODE):
            return False  # no kubelet starts with the latter
        return works(structs.replace(state, machine=machine_for(machine.topology, changed, machine.counts_only)))

    for pod_scope in dict.fromkeys((settings.pod_scope, True)):
        if policies := [policy for policy in _POLICIES if works_under(policy, pod_scope)]:
            text = f"topologyManagerPolicy to {' or '.join(policies)}"
            if pod_scope != settings.pod_scope:
                text += ", with topologyManagerScope pod"
            if len(machine.ids) > _MOST_CELLS and settings.policy is Policy.NONE:
                text += f", with the option max-allowable-numa-nodes at {len(machine.ids)}"
            return text
    return ""
