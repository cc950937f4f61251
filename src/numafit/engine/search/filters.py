"""The one chain of rules by which a node takes or refuses a pod."""

from functools import cached_property

from numafit.engine.allocators.dra.allocator import ClaimAllocator
from numafit.engine.allocators.dra.resolve import resolve
from numafit.engine.fit.admission_order import safe_in_any_order
from numafit.engine.fit.fit import NO_PREFERENCE, fit, ruled_out
from numafit.engine.fit.pin.fit import CellPreference
from numafit.engine.fit.result import Fit
from numafit.engine.nodes.ledger import Ledger
from numafit.engine.nodes.node_info import NodeInfo
from numafit.engine.nodes.state import NodeState
from numafit.engine.nodes.traits import traits_of
from numafit.engine.plugins.config import Config
from numafit.engine.search.index.arrays import Bools
from numafit.model.placement import Mode
from numafit.model.pod import Pod
from numafit.model.refusal import Reason, Refusal
from numafit.model.request import Qos, Request
from numafit.model.resources import PODS, is_extended

OUTSIDE = Refusal(Reason.NO_NODES, "were not among the nodes to choose from")
_AWAITING_REPORT = Refusal(Reason.AWAITING_REPORT, "must first confirm the pods that are starting or ending there")
_NOMINATED = Refusal(Reason.PREEMPTING, "the cores that it would get are kept for a pod that has waited longer")
_UNREADABLE = "its topology report cannot be read ({detail}); correct it, or delete it so that its writer makes it anew"


def _unreadable(ledger: Ledger) -> list[tuple[Refusal, Bools]]:
    """Such a node would seem to have no report at all. The first of them speaks for all."""
    found = sorted(ledger.unreadable_reports.values())
    causes = {name: cause for name, cause in found if (entry := ledger.entries.get(name)) and entry.report is None}
    refusal = Refusal(Reason.NO_TOPOLOGY, _UNREADABLE, detail=next(iter(causes.values()), ""))
    return [(refusal, ledger.constraints.table.named(causes))] if causes else []


class Filters:
    """For one pod, and valid until the ledger changes. The nodes outside the mask `within` are refused.

    With `any_order`, a node whose agent reports takes the pod only if its kubelet admits its new pods in any order.
    """

    def __init__(
        self, ledger: Ledger, config: Config, pod: Pod, within: Bools | None = None, *, any_order: bool = False
    ) -> None:
        self.ledger, self.config, self.pod = ledger, config, pod
        self._any_order = any_order
        ignored = config.rules.ignored
        self.masks = [] if within is None else [(OUTSIDE, ~within)]  # each rule with the nodes that it refuses
        self.problem = pod.problem  # what keeps it waiting whatever the nodes
        self.masks += (mask for mask in ledger.constraints.refusals(pod) if mask[0].reason not in ignored)
        self.claims = self._claims() if (pod.claims or ledger.devices.extended) and not pod.problem else None
        if self.problem:
            self.masks.insert(0, (self.problem, ledger.constraints.table.every()))
        request = pod.request
        if ledger.unreadable_reports and request.alignment.bind:
            self.masks += _unreadable(ledger)
        if any_order and (request.qos is Qos.GUARANTEED or any(is_extended(name) for name, _ in request.total)):
            self.masks.append((_AWAITING_REPORT, ledger.arrays.awaiting_report))

    def _claims(self) -> ClaimAllocator | None:
        ledger = self.ledger
        if (own := resolve(ledger.devices, self.pod)) is None or isinstance(own, Refusal):
            self.problem = own
            return None
        claims = ClaimAllocator(ledger.devices, ledger.demand_index(own.demand), self.pod, own)
        self.problem = claims.error([nodes for refusal, nodes in self.masks if refusal is not OUTSIDE])
        self.masks += claims.index.refusals()
        return claims

    @property
    def served(self) -> frozenset[str]:
        """The extended resources that a claim gives where a node does not offer them."""
        return self.claims.served if self.claims else frozenset()

    @property
    def site_request(self) -> Request:
        return self.claims.widest_request() if self.claims else self.pod.request

    def check(self, entry: NodeInfo, preference: CellPreference = NO_PREFERENCE) -> Fit | Refusal:
        """The whole chain for one node: the masks, its kind, its totals, its cells, and the order of admission."""
        pod = self.pod
        if masked := self.masked(entry):
            return masked
        if shortage := entry.shortage(pod, self.served):
            return ruled_out(traits_of(entry.state), pod.request) or shortage
        outcome = self._fit(entry, entry.state_with_nominated, preference)
        if isinstance(outcome, Refusal):
            return outcome
        if entry.nominated and outcome.placement.mode is Mode.PREDICT:
            # A kubelet knows nothing of nominations, so its own choice must happen to avoid them.
            real = self._fit(entry, entry.state, preference)
            if isinstance(real, Refusal) or real.placement.containers != outcome.placement.containers:
                return _NOMINATED
        if self._any_order and entry.has_live_agent and not safe_in_any_order(entry, pod.request, outcome.placement):
            self.ledger.await_report(entry.name)
            return _AWAITING_REPORT
        return outcome

    def _fit(self, entry: NodeInfo, state: NodeState | None, preference: CellPreference) -> Fit | Refusal:
        return self.claims.fit(entry, state, preference) if self.claims else fit(state, self.pod.request, preference)

    def masked(self, entry: NodeInfo) -> Refusal | None:
        return next((refusal for refusal, nodes in self.masks if nodes[entry.column]), None)

    @cached_property
    def feasible(self) -> Bools:
        """The nodes that pass the masks and whose totals have room."""
        arrays = self.ledger.arrays
        feasible: Bools = arrays.grid(PODS)[0] >= 1
        for resource, amount in self.pod.request.total:
            enough = arrays.grids[resource][0] >= amount if resource in arrays.grids else False
            feasible &= enough | (arrays.capacity(resource) == 0) if self.claims and resource in self.served else enough
        for _, nodes in self.masks:
            feasible &= ~nodes
        return feasible
