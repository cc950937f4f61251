"""One node, with its pods and its reports."""

from collections import Counter
from collections.abc import Container, Iterable, Mapping
from functools import reduce
from itertools import filterfalse

from msgspec import structs

from numafit.engine.counts import Explanation, explain_counts
from numafit.engine.kubelet import MemoryBooks
from numafit.engine.nodes.holdings import PodInfo, expected_holding, mispredicted, once_started, settle
from numafit.engine.nodes.machine import machine_for
from numafit.engine.nodes.state import NodeState
from numafit.model.cpuset import union
from numafit.model.kubelet import UNKNOWN_RELEASE, KubeletSettings
from numafit.model.node import Node
from numafit.model.placement import Mode, Placement
from numafit.model.pod import Phase, Pod
from numafit.model.refusal import Reason, Refusal
from numafit.model.report import Feature, NodeReport, Source
from numafit.model.resources import PODS

UNEXPLAINED = ""  # the key among the holdings of what a count-only report shows and no pod explains

_AGENT_DOWN = Refusal(Reason.AGENT_DOWN, "its numafit agent has stopped reporting; check the agent's pod")
_REBOOTED = Refusal(Reason.AGENT_DOWN, "its numafit agent has not reported since the node rebooted")
_CPU_DRIVER = Refusal(
    Reason.CPU_DRIVER, "the driver dra.cpu pins CPUs there; claim them in place of a binding, or remove it"
)
_NO_AGENT = Refusal(Reason.NO_TOPOLOGY, "nothing there would enforce a binding; run the numafit agent on it")


class Nomination(PodInfo, frozen=True):
    placement: Placement
    turn: int  # a gang's members fit in the order in which they were nominated


class NodeInfo:
    """It exists as soon as anything names the node: pods and reports may come before their Node, or outlive it.

    Only the ledger changes it.
    """

    __slots__ = ("__dict__", "column")  # the index owns the column, so an overlay must not restore it

    def __init__(self, name: str) -> None:
        self.name, self.column = name, -1
        self.node: Node | None = None
        self.reports: dict[Source, NodeReport] = {}
        self.report: NodeReport | None = None  # the one in force
        self.agent_down = False
        self.cpu_driver = False  # a DRA driver pins CPUs there
        self.pods: dict[str, PodInfo] = {}  # by UID, in the order of binding
        self.nominated: dict[str, Nomination] = {}  # room kept for pods that wait; it may overlap what is held
        self.requested: dict[str, int] = {}  # by placed and nominated pods
        self.ended: dict[str, Pod | None] = {}  # pods that a late report may still list; None once deleted
        self.confirmed: frozenset[str] = frozenset()  # the UIDs in the report
        self.awaiting_report = False  # the order of the kubelet's admissions has come to matter
        self._holdings: dict[str, Placement] = {}
        self._state: NodeState | None = None
        self._settled = True
        self._explanation: Explanation | None = None
        self._books_after_release: MemoryBooks | None = None  # set while `_state` still counts pods that have left

    @property
    def holdings(self) -> Mapping[str, Placement]:
        """By UID. It includes pods that the report lists but the API no longer has."""
        self.settle()
        return self._holdings

    @property
    def state(self) -> NodeState | None:
        """What is really taken. None without a report."""
        self.settle()
        if self._state and self._books_after_release:
            self._state = self._state.holding_only(self._holdings.values(), self._books_after_release)
            self._books_after_release = None
        return self._state

    @property
    def state_with_nominated(self) -> NodeState | None:
        state = self.state
        for nomination in self.nominated.values():
            state = state and state.holding(expected_holding(state, nomination))
        return state

    @property
    def taken(self) -> Mapping[str, int]:
        """What counts against the totals. A nominated pod and those that hold its CPUs never run together."""
        if not self.nominated:
            return self.requested
        kept = union(each.placement.exclusive_cpus for each in self.nominated.values())
        holders = (
            self.pods[uid] for uid, held in self.holdings.items() if held.exclusive_cpus & kept and uid in self.pods
        )
        return Counter(self.requested) - (_requests(holders) & _requests(self.nominated.values()))

    @property
    def has_live_agent(self) -> bool:
        return self.report is not None and self.report.agent is not None and not self.agent_down

    @property
    def unused(self) -> bool:
        return not (
            self.node or self.reports or self.pods or self.nominated or self.ended or self.agent_down or self.cpu_driver
        )

    def shortage(self, pod: Pod, served: Container[str] = ()) -> Refusal | None:
        """The first of its totals that has no room for the pod. A claim gives what is `served` and not offered."""
        allocatable, taken = dict(self.node.allocatable) if self.node else {}, self.taken
        for resource, amount in ((PODS, 1), *pod.request.total):
            if resource in served and resource not in allocatable:
                continue
            if (free := allocatable.get(resource, 0) - taken.get(resource, 0)) < amount:
                return insufficient(resource, amount, free)
        return None

    def set_node(self, node: Node | None) -> None:
        self.node = node
        if self._state and self.report and self._kubelet(self.report) != self._state.machine.settings:
            self._settled = False
        self._restate()

    def set_agent_down(self, down: bool) -> None:
        self.agent_down, self.awaiting_report = down, False
        self._restate()

    def set_cpu_driver(self, present: bool) -> None:
        self.cpu_driver = present
        self._restate()

    def set_report(self, source: Source, report: NodeReport | None) -> int:
        """Returns how many predictions it proves wrong."""
        if report:
            self.reports[source] = report
        else:
            self.reports.pop(source, None)
        previous, self.report = self.report, self.reports[max(self.reports)] if self.reports else None
        if self.report is previous:
            return 0
        listed = {pod.uid: pod for pod in self.report.pods} if self.report else {}
        state, new = self._state, listed.keys() & self.pods.keys() - self.confirmed
        wrong = sum(mispredicted(state.machine, self.pods[uid].placement, listed[uid]) for uid in new) if state else 0
        self.confirmed = frozenset(listed)
        self.ended = {uid: pod for uid, pod in self.ended.items() if pod or uid in listed}
        self._settled = self.awaiting_report = False
        return wrong

    def add(self, placed: PodInfo) -> None:
        uid = placed.pod.uid
        self.pods[uid] = placed
        self.charge(placed.pod, 1)
        planned_here = placed.placement if not placed.pod.node else None
        if not planned_here and (uid in self.confirmed or self._has_counts):
            self._settled = False
        elif self._settled and (state := self.state):
            self._holdings[uid] = planned_here or expected_holding(state, placed)
            self._state = state.holding(self._holdings[uid])

    def update(self, pod: Pod) -> bool:
        """Take a newer copy of a placed pod, and say whether that changed what is free."""
        old = self.pods[pod.uid].pod
        if changed := (old.request, old.admitted, old.phase) != (pod.request, pod.admitted, pod.phase):
            self._explain(pod.uid)
        self.pods[pod.uid] = PodInfo(pod, self.pods[pod.uid].placement)
        if not changed:
            return False
        self.charge(old, -1)
        self.charge(pod, 1)
        if self._has_counts or old.request != pod.request:
            self._settled = False
        elif pod.phase is Phase.RUNNING and pod.uid not in self.confirmed and (state := self.state):
            holding = self._holdings[pod.uid]
            if (started := once_started(state, holding)) is not holding:
                self._release(pod.uid)
                self._holdings[pod.uid] = started
                self._books_after_release = state.books.release(holding.containers).hold(started.containers)
                return True
        return old.request != pod.request or self._has_counts

    def set_placement(self, uid: str, placement: Placement | None) -> None:
        self.pods[uid] = PodInfo(self.pods[uid].pod, placement)
        self._settled = False

    def remove(self, uid: str, *, may_run_on: bool) -> Pod:
        self._explain(uid)
        self.charge(pod := self.pods.pop(uid).pod, -1)
        self.awaiting_report = False
        if not (may_run_on and uid in self.confirmed) or self._has_counts:
            self._release(uid)
        return pod

    def mark_ended(self, uid: str, pod: Pod | None) -> None:
        if pod or uid in self.confirmed:
            self.ended[uid] = pod
        else:
            self.ended.pop(uid, None)
        if uid in self.confirmed or self._has_counts:
            self._release(uid)

    def charge(self, pod: Pod, sign: int) -> None:
        requested = self.requested
        for resource, amount in ((PODS, 1), *pod.request.total):
            requested[resource] = requested.get(resource, 0) + sign * amount
            if not requested[resource]:
                del requested[resource]

    @property
    def _has_counts(self) -> bool:
        return self.report is not None and self.report.counts is not None

    def _explain(self, uid: str) -> None:
        """Counts are told apart by their history, so the explanation must see a pod as it was before a change."""
        if self._explanation and uid not in self._explanation.tenants:
            self._settled = False
        self.settle()

    def _release(self, uid: str) -> None:
        if self._has_counts:
            self._settled = False
        elif self._settled and self._state and (holding := self._holdings.pop(uid, None)):
            self._books_after_release = (self._books_after_release or self._state.books).release(holding.containers)

    def settle(self) -> None:
        if self._settled:
            return
        self._settled, self._books_after_release = True, None
        report, previous, self._explanation = self.report, self._explanation, None
        if report is None:
            self._holdings, self._state = {}, None
            return
        lacks = frozenset(filterfalse(report.offers, [Feature.INTERRUPTS] if report.kubelet.static_cpus else Feature))
        empty = NodeState.empty(machine_for(report.topology, self._kubelet(report), report.counts_only))
        empty = structs.replace(
            empty,
            unplanned=report.unplanned,
            no_binding=self._no_binding(report),
            lacks=lacks,
            spare_cpu=report.spare_cpu,
        )
        if report.counts is None:
            self._holdings, self._state = settle(empty, report, self.pods, self.ended)
            return
        pods = [(pod, pod.placement) for pod in self.ended.values() if pod]
        pods += [(placed.pod, placed.placement) for placed in self.pods.values()]
        found = self._explanation = explain_counts(empty.machine.kubelet, report, pods, previous)
        self._holdings = found.held | {UNEXPLAINED: found.unexplained}
        self._state = reduce(NodeState.holding, self._holdings.values(), empty)

    def _kubelet(self, report: NodeReport) -> KubeletSettings:
        """The Node has the release first, and has it beside reports that do not."""
        release = self.node.kubelet_release if self.node else UNKNOWN_RELEASE
        known = release in (UNKNOWN_RELEASE, report.kubelet.release)
        return report.kubelet if known else structs.replace(report.kubelet, release=release)

    def _restate(self) -> None:
        if self._state and self.report:
            self._state = structs.replace(self._state, no_binding=self._no_binding(self.report))

    def _no_binding(self, report: NodeReport) -> Refusal | None:
        agent, mode = report.agent, Mode.PREDICT if report.kubelet.static_cpus else Mode.PIN
        if self.cpu_driver:
            return _CPU_DRIVER
        if agent is None:
            return _NO_AGENT if mode is Mode.PIN and report.source is not Source.NODE_TOPOLOGY else None
        if self.agent_down:
            return _AGENT_DOWN
        if self.node and self.node.boot_id and agent.boot_id and self.node.boot_id != agent.boot_id:
            return _REBOOTED
        if agent.halted and mode is Mode.PIN:
            return Refusal(Reason.AGENT_DOWN, "its numafit agent does not pin: {detail}", detail=agent.halted)
        return None


def insufficient(resource: str, needed: int, available: int) -> Refusal:
    if resource == PODS:
        return Refusal(Reason.NODE_RESOURCE, "Too many pods", resource)
    text = "Insufficient {resource} (needs {needed}; at most {available} free)"
    return Refusal(Reason.NODE_RESOURCE, text, resource, needed, available)


def _requests(pods: Iterable[PodInfo]) -> Counter[str]:
    return sum((Counter(dict(each.pod.request.total)) for each in pods), Counter())
