"""Checks of one node: who picks its CPUs, whether that works, and what would make it better."""

from collections.abc import Iterator

from numafit.admin.doctor.evidence import OwnPod
from numafit.admin.doctor.findings import Finding, NodeDiagnosis, Severity, not_ready, worst_first
from numafit.cycle.repins import is_stale
from numafit.engine.nodes.machine import Machine
from numafit.engine.nodes.node_info import NodeInfo
from numafit.model.placement import Mode
from numafit.model.report import NO_DEVICE_CHECKPOINT, NodeReport, Source
from numafit.model.request import Policy
from numafit.render.text import joined, some_of

_KINDS = {
    Source.NODE_TOPOLOGY: "NodeTopology",
    Source.NUMATOPOLOGY: "Numatopology",
    Source.NODE_RESOURCE_TOPOLOGY: "NodeResourceTopology",
}
_RUN_AGENT = "run the agent on it: see the chart's agent.nodeSelector and agent.tolerations"
_KUBEVIRT = ("kubevirt.io/schedulable", "kubevirt.io/cpumanager")  # labels that its node agent writes
_MOST_ALIGNED_CELLS = 8  # with more, a kubelet that aligns does not start unless it is told to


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
        level = Severity.PROBLEM if report.agent and not entry.cpu_driver else Severity.WARNING
        findings.append(Finding(level, "binding", f"it takes no pinned pods: {state.no_binding}"))
    findings += _conflicts(entry, report)
    findings += _resized(entry)
    findings += _pinning(report, machine) if machine.mode is Mode.PIN else _predicting(report, machine)
    findings += _mode(entry, machine)
    findings += _hardware(machine)
    findings += _warnings(report, machine)
    enforcement = report.agent.enforcement if report.agent and not state.no_binding else None
    return NodeDiagnosis(entry.name, machine.mode, _KINDS[report.source], enforcement or None, worst_first(findings))


def _conflicts(entry: NodeInfo, report: NodeReport) -> Iterator[Finding]:
    for conflict in report.conflicts:
        if resident := entry.pods.get(conflict.uid):
            text = f"the placement of {resident.pod.key} is in conflict: {conflict.message}"
            yield Finding(Severity.PROBLEM, "conflict", text, "delete the pod, so that it is placed again")


def _resized(entry: NodeInfo) -> Iterator[Finding]:
    for uid, resident in entry.pods.items():
        pod, placement = resident.pod, resident.placement
        if unmet := pod.unmet_message or (placement and placement.unmet):
            cause, _, remedy = unmet.rpartition("; ")
            yield Finding(Severity.PROBLEM, "resized", f"{pod.key} was resized, and {cause}", remedy)
        elif not pod.terminating and is_stale(entry, uid):
            text = f"{pod.key} was resized, and still has the placement of its old size"
            yield Finding(Severity.WARNING, "resized", text, "if that lasts, check the scheduler and the node's agent")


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
        text = f"the kubelet takes {some_of(scattered)} from any cell, so strict pods that need"
        if report.follows_devices:
            text += " several may be refused, and a pod holds CPUs in each such cell until it starts"
            yield Finding(Severity.NOTE, "devices", text, _align(machine))
        else:
            remedy = f"upgrade the agent and the NodeTopology CRD, or {_align(machine)}"
            yield Finding(Severity.WARNING, "devices", f"{text} them may be refused", remedy)


def _predicting(report: NodeReport, machine: Machine) -> Iterator[Finding]:
    if report.source is not Source.NODE_TOPOLOGY:
        text = f"a {_KINDS[report.source]} leaves out settings, so the kubelet may still reject a pod"
        yield Finding(Severity.WARNING, "foreign-report", text, _RUN_AGENT)
    if len(machine.ids) > 1 and machine.settings.policy is Policy.NONE:
        text = "the kubelet aligns nothing, so a strict pod fits only where the kubelet's own choice happens to suit it"
        yield Finding(Severity.WARNING, "topology-manager", text, _align(machine))
    if len(machine.ids) > 1 and not machine.settings.static_memory and report.source is Source.NODE_TOPOLOGY:
        remedy = (
            "drain the node, set the kubelet's memoryManagerPolicy to Static, give it a reservedMemory that adds up to "
            "the memory of its kubeReserved, systemReserved and evictionHard, delete its memory_manager_state and "
            "restart it"
        )
        yield Finding(Severity.NOTE, "memory-manager", "nothing keeps a pod's memory in the cells of its CPUs", remedy)


def _align(machine: Machine) -> str:
    """Under a stricter policy the kubelet would reject pods that it admits today."""
    remedy = "set the kubelet's topologyManagerPolicy to best-effort"
    if (cells := len(machine.ids)) > _MOST_ALIGNED_CELLS:
        remedy += f", with max-allowable-numa-nodes: {cells} in its topologyManagerPolicyOptions"
    return remedy


def _mode(entry: NodeInfo, machine: Machine) -> Iterator[Finding]:
    runs_vms = entry.node is not None and any(label in entry.node.labels for label in _KUBEVIRT)
    restart = "delete its cpu_manager_state and restart it"
    if machine.mode is Mode.PIN:
        if runs_vms:
            text = "KubeVirt starts no virtual machine with dedicated CPUs on a pin node"
            reserve = "" if machine.reserved else "set the kubelet's reservedSystemCPUs, "
            remedy = f"for those, drain the node, set the kubelet's cpuManagerPolicy to static, {reserve}{restart}"
            yield Finding(Severity.NOTE, "kubevirt", text, remedy)
        return
    text = "only Guaranteed pods with whole CPUs get cores of their own"
    if runs_vms:
        yield Finding(Severity.NOTE, "mode", f"{text}; keep it so, as KubeVirt's dedicated CPUs need the static policy")
        return
    remedy = (
        "to bind any pod, drain the node, set the kubelet's cpuManagerPolicy to none, "
        f"remove any cpuManagerPolicyOptions, {restart}"
    )
    if machine.settings.strict_cpu_reservation:
        remedy += "; in place of strict-cpu-reservation, set the chart's agent.strictReservation"
    yield Finding(Severity.NOTE, "mode", text, remedy)


def _hardware(machine: Machine) -> Iterator[Finding]:
    if memoryless := [cell.id for cell in machine.topology.cells if cell.cpus and cell.memory == 0]:
        text = f"strict pods cannot use the CPUs of cells that have no memory: {joined(memoryless)}"
        remedy = "fill their memory channels, or have the firmware make fewer cells a socket"
        yield Finding(Severity.WARNING, "memoryless", text, remedy)
    unplaced = [name for name, units in machine.devices.items() if not any(unit.cells for unit in units)]
    if unplaced and len(machine.ids) > 1:
        text = f"{some_of(unplaced)} cannot be aligned: the device plugin names no cell"
        yield Finding(Severity.NOTE, "device-affinity", text, "for a PCI device, check its numa_node in sysfs")


def _warnings(report: NodeReport, machine: Machine) -> Iterator[Finding]:
    if machine.settings.too_new:
        yield Finding(Severity.WARNING, "kubelet-version", machine.settings.too_new, "upgrade numafit")
    unknown = report.kubelet.unknown
    if unknown:
        text = f"strict pods avoid it, since numafit cannot predict the kubelet's {', '.join(unknown)}"
        yield Finding(Severity.WARNING, "unknown-setting", text, "upgrade numafit, or remove the setting")
    for text in report.agent.warnings if report.agent else ():
        if text.startswith(NO_DEVICE_CHECKPOINT):
            remedy = (
                "set the chart's agent.paths.devicePlugins to /var/lib/kubelet/device-plugins, "
                "or the agent's --device-plugin-dir to where that folder is mounted"
            )
            yield Finding(Severity.PROBLEM, "device-checkpoint", text, remedy)
        elif not text.endswith(unknown):  # the agent names those too
            yield Finding(Severity.WARNING, "agent-warning", f"the agent says: {text}")
