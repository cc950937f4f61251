"""What an audit could not see, and what would let it."""

from collections.abc import Iterator, Sequence

from numafit.admin.audit.evidence import AuditEvidence, RunningPod
from numafit.engine.nodes.node_info import NodeInfo
from numafit.model.placement import Mode
from numafit.render.text import counted, some_of

NO_AGENT = "no numafit agent runs there"


def unseen(evidence: AuditEvidence, pods: Sequence[RunningPod]) -> Iterator[str]:
    entries = evidence.cluster.ledger.arrays.entries
    yield from (f"{text[:1].upper()}{text[1:]}." for text in evidence.unread)
    if waiting := sum(not (pod.node or pod.ended or pod.terminating) for pod in evidence.cluster.pods.values()):
        yield f"Where {counted(waiting, 'waiting pod')} will run. `numafit plan` and `numafit explain` say that."
    if bare := [entry.name for entry in entries if entry.report is None]:
        yield f"The cells of {_nodes(bare)}: no report describes them. The numafit agent does, with no scheduler."
    if vague := [entry.name for entry in entries if _hides_its_pods(entry)]:
        yield f"Which pod has which CPUs and devices on {_nodes(vague)}: their reports do not say. The agent's do."
    causes: dict[str, list[str]] = {}
    for entry in entries:
        if entry.name not in evidence.measurements:
            causes.setdefault(evidence.unmeasured.get(entry.name, NO_AGENT), []).append(entry.name)
    for cause, names in sorted(causes.items(), key=lambda item: -len(item[1]))[:8]:
        yield f"Remote memory, throttling and idle CPUs on {_nodes(names)}: {cause}."
    if stray := sorted(evidence.measurements.keys() - {entry.name for entry in entries}):
        yield f"The measurements of {_nodes(stray)}: there is no such Node."
    wide = [(each, each.measured) for each in pods if each.measured and each.machine and each.machine.ids[1:]]
    if uncounted := {each.entry.name for each, seen in wide if all(one.memory is None for one in seen.containers)}:
        yield f"The memory of pods on {_nodes(sorted(uncounted))}: the kernel does not count it by cell."
    if roaming := sum(
        any(one.ran_on is None and len(each.machine.positions_of(one.allowed)) > 1 for one in seen.containers)
        for each, seen in wide
        if each.machine and not any(one.cpus for one in each.held)
    ):
        yield (
            f"Where the threads of {counted(roaming, 'unpinned pod')} run, so their remote memory is a lower bound. "
            "With the chart's agent.hostPID the agent sees them."
        )


def knows_holdings(entry: NodeInfo) -> bool:
    return entry.report is not None and not entry.report.counts_only


def _hides_its_pods(entry: NodeInfo) -> bool:
    report, state = entry.report, entry.state
    if not (report and state and entry.pods):
        return False
    return report.counts_only or (state.machine.mode is Mode.PREDICT and not (report.agent or report.pods))


def _nodes(names: Sequence[str]) -> str:
    return some_of(names, 2) if len(names) <= 3 else f"{counted(len(names), 'node')} ({some_of(names, 2)})"
