"""A diagnosis for people."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from rich.console import Group, RenderableType

from numafit.admin.doctor.findings import Diagnosis, Finding, Severity, worst_first
from numafit.render.fleet import NO_REPORT
from numafit.render.text import Columns, Prose, counted, some_of, spaced

_STYLES = {Severity.PROBLEM: "red", Severity.WARNING: "yellow", Severity.NOTE: "", Severity.OK: "green"}
_LABEL = 2 + max(map(len, Severity))


def draw_diagnosis(diagnosis: Diagnosis) -> RenderableType:
    """Every node has a row, and a finding that nodes share stands once."""
    table = Columns(("NODE", "MODE", "REPORT", "ENFORCEMENT", "STATE"))
    nodes_with: dict[Finding, list[str]] = defaultdict(list)
    for node in diagnosis.nodes:
        worst = next((each.level for each in node.findings if each.level is not Severity.NOTE), Severity.OK)
        table.add(
            node.name, node.mode or NO_REPORT, node.report or "-", node.enforcement or "-", (worst, _STYLES[worst])
        )
        for finding in node.findings:
            nodes_with[finding].append(node.name)
    by_node = [(f"{some_of(nodes_with[each])}: ", each) for each in worst_first(nodes_with)]
    totals = ", ".join(counted(diagnosis.count(level), level) for level in (Severity.PROBLEM, Severity.WARNING))
    return spaced(
        [
            Group(*_lines(("", each) for each in diagnosis.cluster)),
            *[table] * bool(diagnosis.nodes),
            *[Group(*_lines(by_node))] * bool(by_node),
            Prose(f"{totals}.", "bold"),
        ]
    )


def _lines(findings: Iterable[tuple[str, Finding]]) -> Iterator[Prose]:
    for subject, finding in findings:
        yield Prose(subject + finding.text, _STYLES[finding.level], label=finding.level.ljust(_LABEL))
        if finding.remedy:
            yield Prose(finding.remedy, indent=_LABEL, label="-> ")
