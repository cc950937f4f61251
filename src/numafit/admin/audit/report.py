"""From the evidence to the audit: findings, grouped by workload and ranked by cost, with the totals."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence

from msgspec import Struct

from numafit.admin.audit.coverage import knows_holdings, unseen
from numafit.admin.audit.evidence import AuditEvidence, RunningPod, running_pods
from numafit.admin.audit.findings import DEVICE_COST, MEANINGS, Advice, AuditFinding, Measure, finding, tidy
from numafit.admin.audit.freeing import Freeing
from numafit.admin.audit.rejections import Rejection
from numafit.admin.audit.stranded import FreeRoom, Stranding
from numafit.admin.audit.symptoms import Symptom, cpus_in_use, symptoms
from numafit.admin.audit.trials import Trials
from numafit.cycle.cache.cluster import Cluster
from numafit.model.owners import workload_of
from numafit.model.pod import Pod
from numafit.model.resources import CPU, is_extended
from numafit.render.pods import asks, workload_name
from numafit.render.text import some_of

_TRIED_PODS = 20_000  # in all. One of each workload comes first, and then the others, the costliest first
_FREED_SHAPES = 32  # for the rest, no remedy is sought


class Complaint(Struct, frozen=True):
    """A workload's findings of one measure and with one remedy. The pod and the message are the costliest one's."""

    kind: str
    measure: Measure
    findings: int
    amount: float
    cost: float
    name: str
    node: str
    message: str
    remedy: str
    tried: bool


class AuditedWorkload(Struct, frozen=True):
    namespace: str
    workload: str  # empty for the fleet's free room
    cost: float
    complaints: tuple[Complaint, ...]


class Audit(Struct, frozen=True):
    time: str
    findings: tuple[AuditFinding, ...]
    workloads: tuple[AuditedWorkload, ...]
    totals: dict[str, float | None]  # None for what could not be seen on any node
    unseen: tuple[str, ...]


def audit(evidence: AuditEvidence, time: str) -> Audit:
    cluster, pods = evidence.cluster, list(running_pods(evidence))
    trials = Trials(cluster)
    found = [*_rejected(evidence, trials), *_running(cluster, pods, trials), *_stranded(cluster)]
    found.sort(key=lambda each: (-each.cost, each.namespace, each.name))
    return Audit(time, tuple(found), _by_workload(found), _totals(evidence, pods, found), tuple(unseen(evidence, pods)))


def _about(pod: Pod) -> tuple[str, str, str, str]:
    return pod.namespace, pod.name, pod.node, workload_of(pod) or f"Pod/{pod.name}"


def _peers(pod: Pod) -> Hashable:
    return pod.namespace, workload_of(pod) or pod.name, pod.request


def _running(cluster: Cluster, pods: Sequence[RunningPod], trials: Trials) -> Iterator[AuditFinding]:
    groups: dict[tuple[Hashable, Measure], list[tuple[Pod, Symptom]]] = {}
    most_used: dict[Hashable, float] = {}
    replicas: dict[Hashable, list[Pod]] = {}
    for each in pods:
        replicas.setdefault(peers := _peers(each.pod), []).append(each.pod)
        if (used := cpus_in_use(each)) is not None:
            most_used[peers] = max(used, most_used.get(peers, 0))
        for symptom in symptoms(cluster.ledger, each):
            groups.setdefault((peers, symptom.measure), []).append((each.pod, symptom))
    ranked = sorted(groups.items(), key=lambda item: -MEANINGS[item[0][1]].cost * sum(s.amount for _, s in item[1]))
    spare = _TRIED_PODS - len(groups)
    for rank, ((peers, measure), group) in enumerate(ranked):
        group.sort(key=lambda pair: -pair[1].amount)
        # The change is made to the template, so the replicas that are well must bear it too.
        changed = list({pod.uid: pod for pod in (*(pod for pod, _ in group), *replicas[peers])}.values())
        tried = min(len(changed), 1 + max(0, spare)) if rank < _TRIED_PODS else 0
        spare -= tried - 1
        advice = trials.advice(measure, changed, tried, most_used.get(peers, 0))
        yield from (finding(measure, symptom.amount, _about(pod), symptom.message, advice) for pod, symptom in group)


def _rejected(evidence: AuditEvidence, trials: Trials) -> Iterator[AuditFinding]:
    """A pod that is gone is judged by the one that has its name now, as a StatefulSet's does."""
    pods = evidence.cluster.pods
    by_key = {pod.key: pod for pod in pods.values()} if evidence.rejections else {}
    advised: dict[Hashable, Advice] = {}
    for each in evidence.rejections:
        cost, workload = 1.0, f"Pod/{each.name}"
        advice = Advice("The pod is gone, so no change could be tried. Audit again while a rejected one exists.")
        if pod := pods.get(each.uid) or by_key.get(f"{each.namespace}/{each.name}"):
            if _peers(pod) not in advised:  # a controller retries, so its rejected pods never need room together
                advised[_peers(pod)] = trials.advice(Measure.REJECTED, [pod], 1)
            advice, workload, total = advised[_peers(pod)], _about(pod)[3], dict(pod.request.total)
            devices = sum(amount for name, amount in total.items() if is_extended(name))
            cost = max(1, total.get(CPU, 0) / 1000 + DEVICE_COST * min(devices, DEVICE_COST))
        yield finding(
            Measure.REJECTED, 1, (each.namespace, each.name, each.node, workload), _verdict(each), advice, cost
        )


def _verdict(rejection: Rejection) -> str:
    return f"its kubelet rejected it with {rejection.reason}{f': {rejection.message}' * bool(rejection.message)}"


def _stranded(cluster: Cluster) -> Iterator[AuditFinding]:
    room = FreeRoom(cluster)
    found = sorted(room.strandings(), key=lambda each: -each.amount * each.share * MEANINGS[each.shape.measure].cost)
    for rank, each in enumerate(found):
        advice = Advice(f"No change was tried, since {_FREED_SHAPES} other shapes strand more.")
        if rank < _FREED_SHAPES or (each.shape.waiting and rank < 2 * _FREED_SHAPES):
            advice = Freeing(cluster, room, each).advice()
        yield finding(
            each.shape.measure, each.amount * each.share, ("", "", each.nodes[0], ""), _shortfall(each), advice
        )


def _shortfall(found: Stranding) -> str:
    shape, unit = found.shape, "CPUs" if found.shape.resource == CPU else "GPUs"
    names = some_of([workload_name(*key) for key, _ in shape.workloads.most_common()], 1)
    waiting = f" {shape.waiting} of them {'waits' if shape.waiting == 1 else 'wait'} now." * bool(shape.waiting)
    return (
        f"{tidy(found.amount):,} of {tidy(found.free):,} free {unit} are stranded for pods like those of {names} "
        f"({asks(shape.pod.request)}): they add up to {found.enough_for:,} more, but there is room for {found.fit:,}."
        f"{waiting} Such pods ask for {found.share:.0%} of the {unit}, and count for that share"
    )


def _by_workload(findings: Sequence[AuditFinding]) -> tuple[AuditedWorkload, ...]:
    groups: dict[tuple[str, str], dict[Hashable, list[AuditFinding]]] = {}
    for each in findings:
        key = each.measure, each.remedy, "" if each.name else each.message
        groups.setdefault((each.namespace, each.workload), {}).setdefault(key, []).append(each)
    workloads = []
    for (namespace, workload), alike in groups.items():
        complaints = sorted(map(_complaint, alike.values()), key=lambda each: -each.cost)
        workloads.append(AuditedWorkload(namespace, workload, _cost(complaints), tuple(complaints)))
    return tuple(sorted(workloads, key=lambda each: -each.cost))


def _complaint(alike: Sequence[AuditFinding]) -> Complaint:
    worst, amount = alike[0], tidy(sum(each.amount for each in alike))
    words = worst.name, worst.node, worst.message, worst.remedy, worst.tried
    return Complaint(worst.kind, worst.measure, len(alike), amount, _cost(alike), *words)


def _cost(parts: Sequence[AuditFinding | Complaint]) -> float:
    return round(sum(each.cost for each in parts), 4)


def _totals(
    evidence: AuditEvidence, pods: Sequence[RunningPod], found: Sequence[AuditFinding]
) -> dict[str, float | None]:
    entries = evidence.cluster.ledger.arrays.entries
    measured = sum(entry.name in evidence.measurements for entry in entries)
    amounts: Counter[Measure] = Counter()
    for each in found:
        amounts.update({each.measure: each.amount})

    def seen(measure: Measure) -> bool:
        if measure in (Measure.SPANNING, Measure.REMOTE_DEVICES):
            return any(map(knows_holdings, entries))
        return bool(measured) or not MEANINGS[measure].measured

    return {
        "nodes": len(entries),
        "reportingNodes": sum(entry.report is not None for entry in entries),
        "measuredNodes": measured,
        "pods": len(pods),
        "findings": len(found),
        "cost": tidy(_cost(found)),
        **{str(measure): tidy(amounts[measure]) if seen(measure) else None for measure in Measure},
    }
