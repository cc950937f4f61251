"""Checks of one node: who picks its CPUs, whether that works, and what would make it better."""

from collections.abc import Iterator

from numafit.admin.doctor.evidence import OwnPod
from numafit.admin.doctor.findings import Finding, NodeDiagnosis, Severity, not_ready, worst_first
from numafit.engine.nodes.machine import Machine
from numafit.engine.nodes.node_info import NodeInfo
from numafit.model.placement import Mode
from numafit.model.report import NodeReport, Source
from numafit.model.request import Policy
from numafit.render.text import joined, some_of

_KINDS = {
    Source.NODE_TOPOLOGY: "NodeTopology",
    Source.NUMATOPOLOGY: "Numatopology",
    Source.NODE_RESOURCE_TOPOLOGY: "NodeResourceTopology",
}
_RUN_AGENT = "run the agent on it: see the chart's agent.nodeSelector and agent.tolerations"
_ALIGN = "set the kubelet's topologyManagerPolicy to single-numa-node"


def check_node(entry: NodeInfo, agent_pod: OwnPod | None) -> NodeDiagnosis:
    findings = [not_ready(Severity.PROBLEM, agent_pod)] if agent_pod and agent_pod.trouble else []
    report, state = entry.report, entry.state
    if report is None or state is None:
        remedy = "read the agent's log" if agent_pod else _RUN_AGENT
        text = "it has no usable report, so it takes only pods that ask for no alignment"
        return NodeDiagnosis(
            entry.name, None, None, None, (*findings, Finding(Severity.WARNING, "report", text, remedy))
        )
    machine = state.machine
    if state.no_binding:
        # A cluster may leave nodes without an agent on purpose. One whose agent has failed was meant to pin.
        level = Severity.PROBLEM if report.agent else Severity.WARNING
        findings.append(Finding(level, "binding", f"it takes no pinned pods: {state.no_binding}"))
    findings += _conflicts(entry, report)
    findings += _pinning(report, machine) if machine.mode is Mode.PIN else _predicting(report, machine)
    findings += _hardware(machine)
    findings += _warnings(report)
    enforcement = report.agent.enforcement if report.agent and not state.no_binding else None
    return NodeDiagnosis(entry.name, machine.mode, _KINDS[report.source], enforcement or None, worst_first(findings))


def _conflicts(entry: NodeInfo, report: NodeReport) -> Iterator[Finding]:
    for conflict in report.conflicts:
        if resident := entry.pods.get(conflict.uid):
            text = f"the placement of {resident.pod.key} is in conflict: {conflict.message}"
            yield Finding(Severity.PROBLEM, "conflict", text, "delete the pod, so that it is placed again")


def _pinning(report: NodeReport, machine: Machine) -> Iterator[Finding]:
    if report.source is not Source.NODE_TOPOLOGY:
        return
    if report.agent is None:
        text = "no agent published its NodeTopology, so placements are planned but not enforced"
        yield Finding(Severity.WARNING, "agent", text, _RUN_AGENT)
    elif report.agent.enforcement == "cgroup":
        text = "the agent has no NRI connection, so containers run unpinned for a moment after they start"
        remedy = "turn NRI on in the container runtime (containerd 1.7 or CRI-O 1.26, or later), and restart it"
        yield Finding(Severity.WARNING, "nri", text, remedy)
    if not machine.reserved:
        text = "no CPU is reserved, so a pod may be pinned to the ones that the system uses most"
        yield Finding(Severity.NOTE, "reserved", text, "set the kubelet's reservedSystemCPUs")
    scattered = [name for name, units in machine.devices.items() if len({unit.cells for unit in units}) > 1]
    if scattered and machine.settings.policy is Policy.NONE:
        text = f"the kubelet takes {some_of(scattered)} from any cell, so strict pods that need them may be refused"
        yield Finding(Severity.WARNING, "devices", text, _ALIGN)


def _predicting(report: NodeReport, machine: Machine) -> Iterator[Finding]:
    if report.source is not Source.NODE_TOPOLOGY:
        text = f"a {_KINDS[report.source]} leaves out settings, so the kubelet may still reject a pod"
        yield Finding(Severity.WARNING, "foreign-report", text, _RUN_AGENT)
    if len(machine.ids) > 1 and machine.settings.policy is Policy.NONE:
        text = "the kubelet aligns nothing, so a strict pod fits only where the kubelet's own choice happens to suit it"
        yield Finding(Severity.WARNING, "topology-manager", text, _ALIGN)
    if len(machine.ids) > 1 and not machine.settings.static_memory and report.source is Source.NODE_TOPOLOGY:
        remedy = "set the kubelet's memoryManagerPolicy to Static, with reservedMemory"
        yield Finding(Severity.NOTE, "memory-manager", "nothing keeps a pod's memory in the cells of its CPUs", remedy)
    remedy = (
        "to bind any pod, drain the node, set the kubelet's cpuManagerPolicy to none, "
        "delete its cpu_manager_state and restart it"
    )
    yield Finding(Severity.NOTE, "mode", "only Guaranteed pods with whole CPUs get cores of their own", remedy)


def _hardware(machine: Machine) -> Iterator[Finding]:
    if memoryless := [cell.id for cell in machine.topology.cells if cell.cpus and cell.memory == 0]:
        text = f"strict pods cannot use the CPUs of cells that have no memory: {joined(memoryless)}"
        remedy = "fill their memory channels, or have the firmware make fewer cells a socket"
        yield Finding(Severity.WARNING, "memoryless", text, remedy)
    unplaced = [name for name, units in machine.devices.items() if not any(unit.cells for unit in units)]
    if unplaced and len(machine.ids) > 1:
        text = f"{some_of(unplaced)} cannot be aligned: the device plugin names no cell"
        yield Finding(Severity.NOTE, "device-affinity", text, "for a PCI device, check its numa_node in sysfs")


def _warnings(report: NodeReport) -> Iterator[Finding]:
    unknown = report.kubelet.unknown
    if unknown:
        text = f"strict pods avoid it, since numafit cannot predict the kubelet's {', '.join(unknown)}"
        yield Finding(Severity.WARNING, "unknown-setting", text, "upgrade numafit, or remove the setting")
    for text in report.agent.warnings if report.agent else ():
        if not text.endswith(unknown):  # the agent names those too
            yield Finding(Severity.WARNING, "agent-warning", f"the agent says: {text}")
