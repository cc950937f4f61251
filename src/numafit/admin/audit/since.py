"""Before and after: an audit against the JSON or YAML of an earlier one."""

from collections import Counter
from collections.abc import Iterable
from enum import StrEnum
from typing import Annotated

from msgspec import Meta, Struct

from numafit.admin.audit.coverage import knows_holdings
from numafit.admin.audit.evidence import AuditEvidence
from numafit.admin.audit.findings import MEANINGS, AuditFinding, Measure, tidy
from numafit.admin.audit.report import Audit
from numafit.formats.parsing.documents import parse_documents
from numafit.formats.parsing.schema import at, convert
from numafit.model.errors import InputError

_NOISE = 0.1  # two measurements of the same thing differ
Figure = Annotated[float, Meta(ge=0, le=1e30)]


class Trend(StrEnum):
    NEW = "new"
    WORSE = "worse"
    SAME = "same"
    BETTER = "better"
    GONE = "gone"
    UNSEEN = "unseen"  # one of the two audits could not look


class EarlierFinding(Struct, frozen=True):
    measure: str  # a later release may have more
    amount: Figure
    namespace: str = ""
    workload: str = ""
    node: str = ""


class EarlierAudit(Struct, frozen=True):
    findings: list[EarlierFinding]
    totals: dict[str, Figure | None]
    time: str = ""


class Difference(Struct, frozen=True):
    namespace: str
    workload: str
    measure: Measure
    before: float | None
    after: float | None
    trend: Trend


class AuditComparison(Struct, frozen=True):
    time: str
    totals: dict[str, float | None]  # as they were
    workloads: tuple[Difference, ...]  # the largest change in cost first


def read_earlier(data: bytes, source: str) -> EarlierAudit:
    documents = [document for _, document in parse_documents(data, source)]
    if len(documents) != 1 or not {"findings", "totals"} <= documents[0].keys():
        raise InputError(f"{source}: is not an audit; pass what `numafit audit -o json` printed")
    earlier: EarlierAudit = at(source, convert, documents[0], EarlierAudit)
    return earlier


def compare(earlier: EarlierAudit, now: Audit, evidence: AuditEvidence) -> AuditComparison:
    """A finding is not gone just because its node could not be looked at."""
    known = [each for each in earlier.findings if each.measure in MEANINGS]
    before, after = _amounts(known), _amounts(now.findings)
    hidden = {_key(each) for each in known if _is_hidden(each, evidence)}
    differences = []
    for key in dict.fromkeys((*after, *before)):
        was = None if earlier.totals.get(key[2]) is None else tidy(before[key])
        is_now = None if key in hidden or now.totals[key[2]] is None else tidy(after[key])
        differences.append(Difference(*key, was, is_now, _trend(was, is_now)))
    differences.sort(key=lambda each: -_weight(each))
    totals = {key: value and tidy(value) for key, value in earlier.totals.items()}
    return AuditComparison(earlier.time, totals, tuple(differences))


def _key(finding: EarlierFinding | AuditFinding) -> tuple[str, str, Measure]:
    return finding.namespace, finding.workload, Measure(finding.measure)


def _amounts(findings: Iterable[EarlierFinding | AuditFinding]) -> Counter[tuple[str, str, Measure]]:
    amounts: Counter[tuple[str, str, Measure]] = Counter()
    for each in findings:
        amounts.update({_key(each): each.amount})
    return amounts


def _is_hidden(finding: EarlierFinding, evidence: AuditEvidence) -> bool:
    entry, measure = evidence.cluster.ledger.entries.get(finding.node), Measure(finding.measure)
    if not (entry and entry.node):
        return False
    if MEANINGS[measure].measured:
        return finding.node not in evidence.measurements
    return measure in (Measure.SPANNING, Measure.REMOTE_DEVICES) and not knows_holdings(entry)


def _trend(before: float | None, after: float | None) -> Trend:
    if before is None or after is None:
        return Trend.UNSEEN
    if abs(after - before) <= _NOISE * min(before, after):
        return Trend.SAME
    return Trend.NEW if not before else Trend.GONE if not after else Trend.WORSE if after > before else Trend.BETTER


def _weight(each: Difference) -> float:
    if each.before is None or each.after is None:
        return 0
    return abs(each.after - each.before) * MEANINGS[each.measure].cost
