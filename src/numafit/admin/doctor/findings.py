"""What the checks give."""

from collections.abc import Iterable
from enum import StrEnum

from msgspec import Struct

from numafit.admin.doctor.evidence import OwnPod
from numafit.model.placement import Mode

CHECKS = {
    "scheduler": "No scheduler leads, or several do.",
    "scheduler-pod": "A replica of the scheduler is not ready.",
    "standby": "The scheduler has only one replica.",
    "reports": "The NodeTopology CRD is missing, or no node reports.",
    "orphans": "A report has no Node.",
    "versions": "The agents' versions differ.",
    "admission": "The chart's admission policies are missing.",
    "queues": "Pods or queues name a queue that does not exist.",
    "bypassed": "Pods asked for alignment, but were placed without numafit. An extender that is never called shows so.",
    "two-owners": "Two claims hold one device.",
    "device-pools": "A driver's pool of devices is incomplete.",
    "claimed-device-affinity": "A driver's devices have no known cell.",
    "network": "The tree of HyperNodes is broken.",
    "moves": "A MoveOrder is under way.",
    "dropped-moves": "A MoveOrder was dropped, and its pod still waits.",
    "waiting": "Pods of numafit's have no node.",
    "unread": "Objects cannot be read, or you may not list their kind.",
    "report": "A node has no usable report.",
    "agent": "No agent published a node's report, so nothing enforces its placements.",
    "foreign-report": "A node's report is another system's, which leaves out settings.",
    "agent-pod": "A node's agent is not ready.",
    "binding": "A node takes no pinned pods: its agent is dead, halted or released, or `dra.cpu` pins CPUs there.",
    "conflict": "The agent refuses a placement, or it did not take effect.",
    "resized": "A resize has broken a pod's policy, or has not been followed yet.",
    "nri": "The agent enforces through cgroups alone.",
    "reserved": "A pin node has no reserved CPU.",
    "devices": "A pin node's kubelet picks devices from any cell.",
    "mode": "A node is a predict node. The remedy says how to make it a pin node.",
    "topology-manager": "A predict node's kubelet does not align CPUs.",
    "memory-manager": "A predict node's kubelet does not align memory.",
    "kubevirt": "A pin node runs KubeVirt, whose dedicated CPUs need the `static` CPU manager.",
    "device-checkpoint": "The kubelet's record of who holds the devices is missing, so none is given out.",
    "kubelet-version": "A kubelet is newer than numafit's model of it.",
    "memoryless": "A cell has CPUs but no memory.",
    "device-affinity": "A device plugin names no cell.",
    "unknown-setting": "A kubelet has a setting that numafit cannot predict.",
    "agent-warning": "Whatever else an agent reports.",
}
"""What each check finds, for the manual."""


class Severity(StrEnum):
    PROBLEM = "problem"  # pods cannot get what they ask for
    WARNING = "warning"  # it works, with weaker promises
    NOTE = "note"
    OK = "ok"


class Finding(Struct, frozen=True):
    level: Severity
    check: str  # a stable name, for scripts
    text: str
    remedy: str = ""  # empty if the text has it, or nothing is to be done


class NodeDiagnosis(Struct, frozen=True):
    name: str
    mode: Mode | None
    report: str | None  # the kind of object that describes the node
    enforcement: str | None
    findings: tuple[Finding, ...]


class Diagnosis(Struct, frozen=True):
    cluster: tuple[Finding, ...]
    nodes: tuple[NodeDiagnosis, ...]

    def count(self, level: Severity) -> int:
        findings = (*self.cluster, *(finding for node in self.nodes for finding in node.findings))
        return sum(finding.level is level for finding in findings)


def worst_first(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    return tuple(sorted(findings, key=lambda finding: list(Severity).index(finding.level)))


def not_ready(level: Severity, pod: OwnPod) -> Finding:
    where = f"-n {pod.namespace} {pod.name}"
    text = f"the {pod.component}'s pod is not ready: {pod.trouble}"
    return Finding(level, f"{pod.component}-pod", text, f"read `kubectl describe pod {where}` and its log")
