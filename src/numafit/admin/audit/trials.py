"""Tries each cure in an overlay of the ledger, and words the first that works."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
from msgspec import structs

from numafit.admin.audit.cures import Cure, cures, is_cured
from numafit.admin.audit.findings import Advice, Measure
from numafit.cycle.cache.cluster import Cluster
from numafit.cycle.gangs.admission import Gang
from numafit.cycle.placement.gang import place_gang
from numafit.cycle.placement.state import CycleState
from numafit.engine.fit.fit import fit
from numafit.engine.fit.result import Fit
from numafit.engine.nodes.machine import machine_for
from numafit.engine.nodes.node_info import NodeInfo
from numafit.engine.nodes.state import NodeState
from numafit.engine.search.filters import Filters
from numafit.engine.search.search import Choice
from numafit.model.kubelet import KubeletSettings
from numafit.model.owners import successor
from numafit.model.placement import Mode
from numafit.model.pod import Pod
from numafit.model.request import Request
from numafit.render.pods import cells_held

NO_CELLS = "Run the numafit agent on the nodes and audit again: until their cells are known, no change can be tried."
_MOST_SEARCHES = 2000  # of the whole fleet, for pods that their own node would not take


class Trials:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._ledger = cluster, cluster.ledger
        entries = cluster.ledger.arrays.entries
        self._reporting = np.array([entry.report is not None for entry in entries], np.bool_)
        self._searches = _MOST_SEARCHES * bool(self._reporting.any())
        ours = Counter(pod.scheduler for pod in cluster.pods.values() if pod.placement and not pod.placement.foreign)
        del ours["default-scheduler"]  # through the extender
        self._schedulers = [*(name for name, _ in ours.most_common()), "numafit"]

    def advice(self, measure: Measure, pods: Sequence[Pod], tried: int, most_used: float = 0) -> Advice:
        """For pods of one workload that ask alike. The first `tried` of them are changed together, if any."""
        candidates, sample = cures(measure, pods[0].request, most_used), pods[:tried]
        home = self._ledger.entries.get(pods[0].node)
        if not sample and candidates and home and home.report:
            return self._worded(pods[0], candidates[0], "")
        best: tuple[list[Choice], Cure] | None = None
        for cure in candidates if sample else ():
            choices = self._replace(measure, sample, cure)
            if len(choices) > (len(best[0]) if best else 0):
                best = choices, cure
            if len(choices) == len(sample):
                break
        if best:
            return self._worded(pods[0], best[1], _outcome(best[0], len(sample), len(pods)))
        return self._on_a_changed_node(measure, pods, candidates) or self._nothing(measure, pods[0], candidates)

    def _replace(self, measure: Measure, pods: Sequence[Pod], cure: Cure) -> list[Choice]:
        """One after another, as a rollout would. A pod that then fits nowhere keeps its room."""
        ledger, choices = self._ledger, []
        with ledger.overlay():
            for pod in pods:
                home = ledger.node_of.get(pod.uid)
                if home:
                    ledger.remove(pod.uid)
                changed = structs.replace(successor(pod), request=cure.request)
                if choice := self._place(measure, changed, ledger.entries.get(pod.node)):
                    choices.append(choice)
                    if pod is not pods[-1]:
                        ledger.place(changed, choice.entry.name, choice.fit.placement)
                elif home and pod is not pods[-1]:
                    ledger.place(pod, home.name, pod.placement)
        return choices

    def _place(self, measure: Measure, pod: Pod, home: NodeInfo | None) -> Choice | None:
        """Its own node is asked first, which costs far less than a search."""

        def cured(choice: Choice) -> bool:
            state = choice.entry.state
            return state is not None and is_cured(measure, state.machine, pod.request, choice.fit.placement)

        if home and home.node and home.report:
            outcome = Filters(self._ledger, self._cluster.config, pod).check(home)
            if isinstance(outcome, Fit) and cured(choice := Choice(home, outcome)):
                return choice
        if self._searches <= 0:
            return None
        self._searches -= 1
        with self._ledger.overlay():
            placed = place_gang(CycleState(self._cluster, Gang([pod]), self._reporting))
        return placed[0].choice if isinstance(placed, list) and cured(placed[0].choice) else None

    def _on_a_changed_node(self, measure: Measure, pods: Sequence[Pod], candidates: Sequence[Cure]) -> Advice | None:
        pod, home = pods[0], self._ledger.node_of.get(pods[0].uid)
        if home is None or pod.claims:
            return None
        with self._ledger.overlay():
            self._ledger.remove(pod.uid)
            state = home.state

        def cured_on(changed: NodeState, cure: Cure) -> Fit | None:
            outcome = fit(changed, cure.request)
            if isinstance(outcome, Fit) and is_cured(measure, changed.machine, cure.request, outcome.placement):
                return outcome
            return None

        for cure in candidates:
            for step, changed, unchanged in _node_changes(home.name, state, cure.request) if state else ():
                if not cured_on(unchanged, cure) and (outcome := cured_on(changed, cure)):
                    advice = self._worded(pod, cure, _outcome([Choice(home, outcome)], 1, len(pods)))
                    return structs.replace(advice, text=f"{step}. {advice.text}")
        return None

    def _nothing(self, measure: Measure, pod: Pod, candidates: Sequence[Cure]) -> Advice:
        home = self._ledger.entries.get(pod.node)
        if not (home and home.node and home.report):
            return Advice(NO_CELLS)
        if not candidates:
            return Advice("It cannot ask for less, or another of its replicas needs what it has. No change was found.")
        with self._ledger.overlay():
            if pod.uid in self._ledger.node_of:
                self._ledger.remove(pod.uid)
            changed = structs.replace(successor(pod), request=candidates[0].request)
            outcome = Filters(self._ledger, self._cluster.config, changed).check(home)
        why = "it would be no better off" if isinstance(outcome, Fit) else str(outcome)
        if measure is Measure.REJECTED and not isinstance(outcome, Fit):
            return self._worded(pod, candidates[0], f"it then waits for room and is not rejected ({home.name}: {why})")
        elsewhere = "" if self._searches > 0 else " Other nodes were not tried, since the audit had searched enough."
        return Advice(f"No change to the pod was found that works now ({home.name}: {why}).{elsewhere}")

    def _worded(self, pod: Pod, cure: Cure, outcome: str) -> Advice:
        ours = pod.scheduler in self._schedulers or (pod.placement and not pod.placement.foreign)
        route = (
            {}
            if ours or (cure.resources and not cure.request.alignment.bind)
            else {"schedulerName": self._schedulers[0]}
        )
        parts = [f"{key}: {value}" for key, value in (route | cure.annotations).items()]
        parts += [cure.resizing] * bool(cure.resizing)
        action = f"Give it {_listed(parts)}" if parts else "Recreate it, so that numafit places it anew"
        result = f"Tried: {outcome}" if outcome else "Not tried, since so many other findings cost more"
        return Advice(f"{action}. {result}.", bool(outcome), route | cure.change)


def _node_changes(name: str, state: NodeState, request: Request) -> Iterator[tuple[str, NodeState, NodeState]]:
    """The least first: each in words, the node with it, and the node without it but as empty."""
    machine, policy = state.machine, request.alignment.policy
    if machine.mode is Mode.PIN:
        if state.no_binding:
            yield f"Have a numafit agent pin on {name}", structs.replace(state, no_binding=None), state
        return
    if policy and request.alignment.strict and machine.settings.policy is not policy:
        stricter = machine_for(machine.topology, structs.replace(machine.settings, policy=policy), machine.counts_only)
        step = f"Set topologyManagerPolicy: {policy} on {name}, which then holds for all its new pods"
        yield step, structs.replace(state, machine=stricter), state
    settings = KubeletSettings(reserved_cpus=machine.reserved, policy=machine.settings.policy)
    step = f"Drain {name}, and run its kubelet with cpuManagerPolicy: none beside the numafit agent"
    yield step, NodeState.empty(machine_for(machine.topology, settings, machine.counts_only)), NodeState.empty(machine)


def _listed(parts: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(parts[:-1]), parts[-1])))


def _outcome(choices: Sequence[Choice], tried: int, of: int) -> str:
    cells = cells_held(choices[0].fit.placement)
    place = f"{choices[0].entry.name}{f', cell {cells}' * bool(cells)}"
    if of == 1:
        return f"it then fits on {place}"
    if len(choices) < tried:
        return f"{len(choices)} of {tried} pods then fit, as on {place}; the others would wait for room"
    if tried == 1:
        return f"the first of {of} pods then fits on {place}"
    return f"{f'all {of}' if tried == of else f'the first {tried} of {of}'} pods then fit, as on {place}"
