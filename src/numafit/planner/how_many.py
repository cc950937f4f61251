"""How many more copies of a workload fit without preempting, and what stops the next."""

from itertools import islice

from msgspec import Struct, structs

from numafit.cycle.cache.cluster import Cluster
from numafit.cycle.cache.quota import charge_of
from numafit.cycle.explain.verdicts import by_rule
from numafit.engine.allocators.dra.resolve import resolve
from numafit.engine.fit.result import Fit
from numafit.engine.nodes.node_info import NodeInfo
from numafit.engine.search.diagnosis import NodeGroup, message
from numafit.engine.search.filters import Filters
from numafit.model.batch import ROOT_QUEUE
from numafit.model.pod import Pod
from numafit.model.refusal import Reason, Refusal
from numafit.planner.copies import Workload
from numafit.planner.planner import Planner

MOST_PODS = 10_000  # that are placed one by one


class Count(Struct, frozen=True, rename="camel"):
    workload: str
    copies: int
    pods_per_copy: int
    reason: Reason | None = None  # None if the counting stopped first
    message: str = ""

    @property
    def headline(self) -> str:
        what = f"{'copy' if self.copies == 1 else 'copies'} of {self.workload}"
        each = f" ({self.pods_per_copy} pods each)" if self.pods_per_copy > 1 else ""
        if self.reason is None:
            return f"At least {self.copies} more {what}{each} fit; the count stops at {MOST_PODS} pods."
        return f"{self.copies} more {what}{each} {'fits' if self.copies == 1 else 'fit'}."


def how_many(planner: Planner, workload: Workload) -> Count:
    """Call it after `planner.schedule()`. It fills the planner with copies."""
    cluster = planner.cluster
    cluster.set_config(
        structs.replace(cluster.config, rules=structs.replace(cluster.config.rules, preempt=False, reclaim=False))
    )
    for uid in list(cluster.queue.pods):  # they found no node, and would be tried again with every batch
        cluster.queue.forget(uid)
    batch = [_add_copy(planner, workload, 0)]
    size, copies = len(batch[0]), 0
    if not size:
        return Count(str(workload), 0, 0, Reason.INVALID, "it has no pods; give it replicas")
    pod = cluster.pods[batch[0][0]]
    if not (workload.gang or planner.quotas.quotas.get(pod.namespace)) and _nodes_are_independent(cluster, pod):
        return _node_by_node(cluster, pod, str(workload))
    while True:
        results = {planned.pod.uid: planned for planned in planner.schedule().pods}
        for uids in batch:
            if refused := next((results[uid] for uid in uids if uid in results and not results[uid].node), None):
                return Count(str(workload), copies, size, refused.reason, refused.message)
            copies += 1
        if (more := min(copies, MOST_PODS // size - copies)) <= 0:
            return Count(str(workload), copies, size)
        batch = [_add_copy(planner, workload, number) for number in range(copies, copies + more)]


def _add_copy(planner: Planner, workload: Workload, number: int) -> list[str]:
    """The UIDs of its pods."""
    pending = planner.cluster.queue.pods
    before = len(pending)
    for manifest in workload.copy(number):
        planner.apply(manifest)
    return list(islice(reversed(pending), len(pending) - before))[::-1]


def _nodes_are_independent(cluster: Cluster, pod: Pod) -> bool:
    """Whether a copy changes nothing for the next but the resources of its own node."""
    rules = pod.constraints
    bound_up = rules.depends_on_pods or rules.anti_affinity or rules.ports
    return not (
        bound_up
        or rules.claims
        or resolve(cluster.ledger.devices, pod)
        or rules.disks
        or rules.inline_volumes
        or pod.problem
        or pod.queue in cluster.quota.queues
        or (pod.queue and (cluster.quota.sharing or cluster.quota.tree.limits[ROOT_QUEUE]))
    )


def _node_by_node(cluster: Cluster, pod: Pod, workload: str) -> Count:
    """A fleet can take a million pods that ask for nothing, so each kind of node is filled once and by itself."""
    filters, classes = Filters(cluster.ledger, cluster.config, pod), cluster.ledger.arrays.equivalence_class
    filled: dict[int, tuple[int, Refusal]] = {}
    copies, answers = 0, []
    for entry in cluster.ledger.arrays.entries:
        if (refusal := filters.masked(entry)) is None:
            if (number := int(classes[entry.column])) not in filled:
                filled[number] = _fill(filters, entry)
            count, refusal = filled[number]
            copies += count
        answers.append((entry, refusal))
    diagnosis = [
        NodeGroup(group.refusal, len(group.entries), group.entries[0].name) for group in by_rule(answers, filters)
    ]
    reason = diagnosis[0].refusal.reason if diagnosis else Reason.NO_NODES
    return Count(workload, copies, 1, reason, message(diagnosis, len(answers)))


def _fill(filters: Filters, entry: NodeInfo) -> tuple[int, Refusal]:
    pod, count = filters.pod, 0
    with filters.ledger.overlay():
        while isinstance(outcome := filters.check(entry), Fit):
            before, times = entry.state, 1
            filters.ledger.place(structs.replace(pod, uid=f"copy {count}"), entry.name, outcome.placement)
            if entry.node and entry.state == before:  # it takes nothing from the cells, so the totals decide
                allocatable = dict(entry.node.allocatable)
                times += min((allocatable[name] - entry.requested[name]) // n for name, n in charge_of(pod).items())
                entry.charge(pod, times - 1)
            count += times
    return count, outcome
