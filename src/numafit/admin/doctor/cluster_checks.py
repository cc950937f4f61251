"""Checks of the installation as a whole."""

from collections import Counter
from collections.abc import Iterator

from numafit.admin.doctor.claim_checks import check_claims
from numafit.admin.doctor.evidence import Evidence
from numafit.admin.doctor.findings import Finding, Severity, not_ready, worst_first
from numafit.cycle.cache.cluster import DEFAULT_QUEUE
from numafit.kube.leases import election_name
from numafit.model.batch import ROOT_QUEUE
from numafit.model.moves import OrderPhase
from numafit.model.placement import Mode
from numafit.render.text import counted, some_of

_POLICIES = {
    "numafit-placement": "anyone who can create a pod can forge a placement",
    "numafit-own-node": "an agent can write another node's report",
}


def check_cluster(evidence: Evidence) -> tuple[Finding, ...]:
    checks = (_scheduler, _reports, _versions, _admission, _bypassed, check_claims, _queues, _waiting, _network)
    return worst_first(finding for check in (*checks, _moves, _unread) for finding in check(evidence))


def _scheduler(evidence: Evidence) -> Iterator[Finding]:
    replicas = [pod for pod in evidence.own_pods if pod.component == "scheduler"]
    ready = sum(not pod.trouble for pod in replicas)
    yield from (not_ready(Severity.WARNING, pod) for pod in replicas if pod.trouble)
    if evidence.leases is None:
        return
    name, held = election_name(evidence.scheduler_names), [lease for lease in evidence.leases if lease.holder]
    if len(held) > 1:
        text = f"{len(held)} schedulers lead at once, in {some_of([lease.namespace for lease in held])}"
        yield Finding(Severity.PROBLEM, "scheduler", f"{text}, and may give a CPU twice", "uninstall all but one")
    elif held:
        yield Finding(Severity.OK, "scheduler", f"{held[0].holder} holds the Lease {held[0].namespace}/{held[0].name}")
    elif ready and evidence.leases:
        remedy = "a takeover lasts one lease duration; if this lasts longer, read the scheduler's log"
        yield Finding(
            Severity.WARNING, "scheduler", f"a scheduler is ready, but does not hold the Lease {name}", remedy
        )
    else:
        start = "read the scheduler's log" if replicas else "install the chart, or run `numafit scheduler`"
        remedy = f"{start}. Pass --scheduler-name if it has another name. One run with --no-leader-elect is not seen"
        yield Finding(Severity.PROBLEM, "scheduler", f"no scheduler holds a Lease named {name}", remedy)
    if len(replicas) == 1:
        yield Finding(
            Severity.NOTE, "standby", "the scheduler has no standby", "set the chart's scheduler.replicas to 2"
        )


def _reports(evidence: Evidence) -> Iterator[Finding]:
    nodes = [entry for entry in evidence.entries if entry.node]
    reporting = sum(entry.report is not None for entry in nodes)
    if evidence.has_crd is False:
        level = Severity.WARNING if reporting else Severity.PROBLEM
        text = "the NodeTopology CRD is not installed, so no agent can report"
        yield Finding(level, "reports", text, "install the chart, or apply the file in its crds folder")
    elif reporting:
        yield Finding(Severity.OK, "reports", f"{reporting} of {counted(len(nodes), 'node')} report a topology")
    elif evidence.has_crd:
        text = "no node reports a topology, so no pod can be aligned"
        yield Finding(Severity.PROBLEM, "reports", text, "run the agent on the nodes: set the chart's agent.enabled")
    if orphans := sorted(entry.name for entry in evidence.entries if entry.report and not entry.node):
        text = f"there are reports, but no Nodes, named {some_of(orphans)}"
        yield Finding(Severity.WARNING, "orphans", text, "give each report its Node's name, or delete it")


def _versions(evidence: Evidence) -> Iterator[Finding]:
    versions = Counter(entry.report.agent.version for entry in evidence.entries if entry.report and entry.report.agent)
    if len(versions) > 1:
        spread = some_of([f"{version} on {counted(count, 'node')}" for version, count in sorted(versions.items())])
        yield Finding(Severity.WARNING, "versions", f"the agents' versions differ: {spread}", "finish their rollout")


def _admission(evidence: Evidence) -> Iterator[Finding]:
    if evidence.admission_policies is None:
        return
    if risks := [risk for name, risk in _POLICIES.items() if name not in evidence.admission_policies]:
        yield Finding(Severity.WARNING, "admission", ", and ".join(risks), "set the chart's admissionPolicies.enabled")
    else:
        yield Finding(Severity.OK, "admission", "admission policies guard the placements and the reports")


def _bypassed(evidence: Evidence) -> Iterator[Finding]:
    """On a predict node the kubelet may have aligned such a pod by itself."""
    pinning = {entry.name for entry in evidence.entries if entry.state and entry.state.machine.mode is Mode.PIN}
    unpinned = sorted(
        pod.key
        for pod in evidence.pods
        if pod.node in pinning and pod.request.alignment.bind and not (pod.placement or pod.ended or pod.terminating)
    )
    if unpinned:
        text = f"{counted(len(unpinned), 'pod')} asked for alignment, but did not pass through numafit"
        route = f"set `schedulerName: {evidence.scheduler_names[0]}` or the chart's webhook.enabled, then recreate them"
        remedy = "recreate them; the webhook misses pods made while it is away" if evidence.has_webhook else route
        yield Finding(Severity.WARNING, "bypassed", f"{text}: {some_of(unpinned)}", remedy)


def _queues(evidence: Evidence) -> Iterator[Finding]:
    """A misspelt name would escape the limits that were meant for it."""
    named = {pod.queue for pod in evidence.pods if not pod.ended} | {each.parent for each in evidence.queues.values()}
    if missing := sorted(named - evidence.queues.keys() - {"", ROOT_QUEUE, DEFAULT_QUEUE}):
        text = f"pods or queues name a queue that does not exist, and so has no limit: {some_of(missing)}"
        yield Finding(Severity.WARNING, "queues", text, f"create the queue {missing[0]}, or correct the name")


def _moves(evidence: Evidence) -> Iterator[Finding]:
    waiting = {pod.uid for pod in evidence.pods if not pod.node}
    latest = {order.pod_uid: order for order in sorted(evidence.move_orders, key=lambda order: order.created)}
    for order in (order for uid, order in latest.items() if uid in waiting):
        if order.phase is OrderPhase.DROPPED:
            text = f"the moves for {order.pod_key} were dropped: {order.message}"
            yield Finding(
                Severity.WARNING, "dropped-moves", text, f"run `numafit defrag {order.pod_key} --apply` again"
            )
        elif order.phase is not OrderPhase.DONE:
            yield Finding(Severity.NOTE, "moves", f"the MoveOrder {order.name} for {order.pod_key} is {order.phase}")


def _waiting(evidence: Evidence) -> Iterator[Finding]:
    ours = (pod for pod in evidence.pods if pod.scheduler in evidence.scheduler_names)
    if waiting := sorted(pod.key for pod in ours if not (pod.node or pod.ended or pod.terminating)):
        text = f"{counted(len(waiting), 'pod')} waiting: {some_of(waiting)}"
        yield Finding(Severity.NOTE, "waiting", text, f"run `numafit explain {waiting[0]}`")


def _network(evidence: Evidence) -> Iterator[Finding]:
    return (Finding(Severity.WARNING, "network", fault) for fault in evidence.network_faults)


def _unread(evidence: Evidence) -> Iterator[Finding]:
    yield from (Finding(Severity.WARNING, "unread", text) for text in evidence.unread)
