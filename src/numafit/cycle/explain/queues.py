"""Where each queue stands, and who is in a waiting pod's way."""

from collections import Counter

from msgspec import Struct

from numafit.cycle.cache.cluster import Cluster
from numafit.cycle.cache.quota import charge_of
from numafit.cycle.queue.order import QueueOrder
from numafit.model.batch import ROOT_QUEUE
from numafit.model.pod import Pod
from numafit.model.resources import PODS, describe_amount


class WaitingJob(Struct, frozen=True):
    namespace: str
    name: str  # of its PodGroup, or of a pod that has none
    pods: int


class QueueView(Struct, frozen=True):
    """Amounts are by resource, with CPU in millicores. Use includes the queues below it, and room that is kept."""

    name: str
    parent: str
    open: bool
    weight: int
    priority: int
    used: dict[str, int]
    share: dict[str, int]  # what it deserves; empty unless a sharing plugin is on
    limit: dict[str, int]
    over: tuple[str, ...]  # the resources of which it uses more than its share
    waiting: tuple[WaitingJob, ...]  # in their order


def queue_views(cluster: Cluster) -> list[QueueView]:
    """Each queue comes after its parent."""
    tree, order = cluster.quota.tree, QueueOrder(cluster)
    waiting: dict[str, Counter[tuple[str, str]]] = {name: Counter() for name in tree.queues}
    for uid in sorted((uid for uid in cluster.queue.pods if cluster.pods[uid].queue), key=order.job_order):
        pod = cluster.pods[uid]
        waiting.setdefault(pod.queue, Counter())[pod.namespace, pod.group or pod.name] += 1
    views = []
    for name in sorted(
        tree.queues.keys() - ({ROOT_QUEUE} - cluster.quota.queues.keys()), key=lambda n: tree.chain(n)[::-1]
    ):
        queue, used, share = tree.queues[name], dict(sorted(tree.use_of(name).items())), tree.deserved.get(name, {})
        over = tuple(key for key, amount in used.items() if key != PODS and amount > share.get(key, amount))
        jobs = tuple(WaitingJob(*key, count) for key, count in waiting[name].items())
        share, limit = dict(sorted(share.items())), dict(sorted(tree.limits[name].items()))
        views.append(
            QueueView(name, queue.parent, queue.open, queue.weight, queue.priority, used, share, limit, over, jobs)
        )
    return views


class QueueStanding(Struct, frozen=True, rename="camel"):
    queue: str
    ahead: tuple[str, ...]  # the waiting jobs that get their turn first, as NAMESPACE/NAME
    over_share: tuple[str, ...]  # for each such queue, a sentence


def queue_standing(cluster: Cluster, pod: Pod) -> QueueStanding | None:
    if not pod.queue or pod.uid not in cluster.queue.pods:
        return None
    order, shared = QueueOrder(cluster), cluster.config.rules.sharing

    def turn(each: Pod) -> tuple[object, ...]:
        return order.queue_order()(each.queue) if shared else (), order.job_order(each.uid)

    own, rivals = turn(pod), (cluster.pods[uid] for uid in cluster.queue.pods)
    ahead = sorted((turn(each), each.group_key or each.key) for each in rivals if not each.problem and turn(each) < own)
    over = (
        f"queue {view.name} uses {describe_amount(key, view.used[key])} {key}, and its share is "
        f"{describe_amount(key, view.share[key])}{_why_kept(cluster, view.name)}"
        for view in queue_views(cluster)
        for key in view.over
        if key in charge_of(pod)
    )
    return QueueStanding(pod.queue, tuple(dict.fromkeys(key for _, key in ahead if key != pod.group_key)), tuple(over))


def _why_kept(cluster: Cluster, queue: str) -> str:
    if not cluster.config.rules.reclaims:
        return "; the configuration does not reclaim"
    return "" if cluster.quota.tree.queues[queue].reclaimable else "; it is not reclaimable"
