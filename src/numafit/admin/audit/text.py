"""An audit for people, in a terminal or as a page."""

from collections import Counter
from collections.abc import Iterator

from rich.console import Group, RenderableType

from numafit.admin.audit.findings import MEANINGS, Measure, describe, tidy
from numafit.admin.audit.report import Audit, AuditedWorkload, Complaint
from numafit.admin.audit.since import AuditComparison, Difference, Trend
from numafit.render.page.shell import page
from numafit.render.pods import workload_name
from numafit.render.text import Columns, Prose, counted, spaced

_MOST_WORKLOADS, _MOST_COMPLAINTS, _MOST_DIFFERENCES = 15, 5, 15
_STYLES = {Trend.NEW: "red", Trend.WORSE: "red", Trend.BETTER: "green", Trend.GONE: "green"}


def draw_audit(audit: Audit, since: AuditComparison | None) -> RenderableType:
    totals = Columns(("", "BEFORE", "NOW") if since else ())
    for measure, meaning in MEANINGS.items():
        now = describe(measure, audit.totals[measure]), "bold" if audit.totals[measure] else ""
        totals.add(meaning.label, *([describe(measure, since.totals.get(measure))] if since else []), now)
    sections: list[RenderableType] = [Prose(_headline(audit), "bold"), totals]
    if since:
        sections.append(Group(*_differences(since)))
    sections += (Group(*_workload(each)) for each in audit.workloads[:_MOST_WORKLOADS])
    if rest := len(audit.workloads[_MOST_WORKLOADS:]):
        sections.append(Prose(f"{counted(rest, 'more workload')} cost less; -o html and -o json list them all."))
    if audit.unseen:
        sections.append(Group(Prose("Not seen:", "bold"), *(Prose(text, label="  - ") for text in audit.unseen)))
    return spaced(sections)


def audit_page(audit: Audit, since: AuditComparison | None) -> str:
    pods: dict[tuple[str, str, Measure, str], list[tuple[str, str, str]]] = {}
    for each in audit.findings:
        key = each.namespace, each.workload, each.measure, each.remedy
        pods.setdefault(key, []).append((each.name, each.node, each.message))
    data = {
        "headline": _headline(audit),
        "time": audit.time,
        "totals": [
            {
                "measure": measure,
                "label": meaning.label,
                "now": describe(measure, audit.totals[measure]),
                "found": bool(audit.totals[measure]),
                "before": since and describe(measure, since.totals.get(measure)),
            }
            for measure, meaning in MEANINGS.items()
        ],
        "workloads": [
            {
                "title": _title(workload),
                "namespace": workload.namespace,
                "workload": workload.workload,
                "cost": _cost(workload),
                "complaints": [
                    {
                        "kind": each.kind,
                        "measure": each.measure,
                        "sum": f"{MEANINGS[each.measure].label}: {describe(each.measure, each.amount)}",
                        "remedy": each.remedy,
                        "pods": pods[workload.namespace, workload.workload, each.measure, each.remedy]
                        if each.name
                        else [("", each.node, each.message)],
                    }
                    for each in workload.complaints
                ],
            }
            for workload in audit.workloads
        ],
        "unseen": audit.unseen,
        "since": since and {"headline": _trends(since), "rows": [_row(each) for each in _changed(since)]},
    }
    return page("audit", data, "search")


def _headline(audit: Audit) -> str:
    nodes, pods, reporting, measured, findings = (
        int(audit.totals[key] or 0) for key in ("nodes", "pods", "reportingNodes", "measuredNodes", "findings")
    )
    return (
        f"{counted(findings, 'finding')} for {counted(pods, 'running pod')} on {counted(nodes, 'node')} "
        f"({reporting} with a report, {measured} measured)."
    )


def _title(workload: AuditedWorkload | Difference) -> str:
    return workload_name(workload.namespace, workload.workload) if workload.workload else "The fleet's free room"


def _cost(workload: AuditedWorkload) -> str:
    return f"cost {tidy(workload.cost) or workload.cost:,}"


def _workload(workload: AuditedWorkload) -> Iterator[RenderableType]:
    yield Prose(f"{_title(workload)}: {_cost(workload)}", "bold")
    for each in workload.complaints[:_MOST_COMPLAINTS]:
        yield Prose(each.kind + f", {each.findings} pods" * (each.findings > 1), "yellow", indent=2)
        yield Prose(_example(each), indent=4)
        yield Prose(each.remedy, indent=4, label="-> ")
    if rest := len(workload.complaints[_MOST_COMPLAINTS:]):
        yield Prose(f"and {rest} more; -o json lists them all", indent=2)


def _example(complaint: Complaint) -> str:
    return f"{complaint.name} on {complaint.node or '?'}: " * bool(complaint.name) + f"{complaint.message}."


def _changed(since: AuditComparison) -> list[Difference]:
    return [each for each in since.workloads if each.trend is not Trend.SAME]


def _trends(since: AuditComparison) -> str:
    counts = Counter(each.trend for each in since.workloads)
    trends = ", ".join(f"{counts[trend]} {trend}" for trend in Trend if counts[trend])
    return f"Since {since.time or 'the earlier audit'}: {trends or 'no finding then or now'}."


def _row(each: Difference) -> tuple[str, ...]:
    amounts = (describe(each.measure, amount) for amount in (each.before, each.after))
    return _title(each), MEANINGS[each.measure].kind, *amounts, each.trend


def _differences(since: AuditComparison) -> Iterator[RenderableType]:
    yield Prose(_trends(since), "bold")
    if changed := _changed(since):
        table = Columns(("WORKLOAD", "FINDING", "BEFORE", "NOW", "TREND"))
        for each in changed[:_MOST_DIFFERENCES]:
            table.add(*_row(each)[:-1], (each.trend, _STYLES.get(each.trend, "")))
        if rest := len(changed[_MOST_DIFFERENCES:]):
            table.remark(f"and {rest} more; -o json lists them all")
        yield table
