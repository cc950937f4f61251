"""Kubernetes deletes the pods of a node that is gone, and their controllers make new ones."""

from collections.abc import Collection, Iterator

from numafit.cycle.cache.cluster import Cluster
from numafit.model.outcomes import AffectedPod
from numafit.model.owners import Comeback, comeback, workload_of
from numafit.model.pod import Pod
from numafit.planner.controllers.daemons import home_of
from numafit.planner.pod_table import PodTable
from numafit.planner.run import affected, heir_of
from numafit.planner.whatif.drain import outlives


def evacuate(cluster: Cluster, pods: PodTable, node: str) -> tuple[dict[str, Pod], list[AffectedPod]]:
    """The new pods by their predecessors' UIDs, and the pods that are lost. Nothing happens if the Node is there."""
    heirs: dict[str, Pod] = {}
    lost, entry = [], cluster.ledger.entries.get(node)
    for pod in [cluster.given[uid] for uid in entry.pods] if entry and entry.node is None else ():
        stays_expanded = pod.uid in pods.expanded
        pods.drop(pod.uid)
        if comeback(pod) is Comeback.WITH_NODE or not outlives(pod):
            continue
        if not pod.node and stays_expanded:  # only a plan had put it there
            pods.apply_expanded(heirs.setdefault(pod.uid, pod))
        elif heir := heir_of(pod) if pod.node else pod:
            pods.apply_given(heirs.setdefault(pod.uid, heir))
        else:
            lost.append(affected(pod, node, "no controller brings it back"))
    return heirs, lost


def drop_waiting_daemons(cluster: Cluster, pods: PodTable, nodes: Collection[str]) -> None:
    for pod in [cluster.given[uid] for uid in cluster.queue.pods] if nodes else ():
        if comeback(pod) is Comeback.WITH_NODE and home_of(pod) in nodes:
            pods.drop(pod.uid)


def spread_warnings(cluster: Cluster, gone: Collection[str]) -> Iterator[str]:
    """A node that is only unreachable still counts as a domain, which the plan does not show."""
    entries, names = cluster.ledger.entries, set(gone)
    pods = [cluster.given[uid] for name in gone for uid in entries[name].pods]
    spread = {rule.topology_key: pod for pod in pods for rule in pod.constraints.hard_spread if not rule.honor_taints}
    for key, pod in spread.items():
        values = [(name in names, entry.node.labels.get(key)) for name, entry in entries.items() if entry.node]
        if {value for lost, value in values if lost} - {value for lost, value in values if not lost} - {None}:
            yield (
                f"{workload_of(pod) or pod.key} is spread by {key}, so its new pods may wait until the lost Node "
                "objects are deleted; --drain shows the cluster while they remain"
            )
