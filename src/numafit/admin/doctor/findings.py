"""What the checks give."""

from collections.abc import Iterable
from enum import StrEnum

from msgspec import Struct

from numafit.admin.doctor.evidence import OwnPod
from numafit.model.placement import Mode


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
