"""Volcano's `enqueue`: a job is let in only if its queue, and with `overcommit` the cluster, has its minResources."""

from collections import Counter
from collections.abc import Iterator

from numafit.cycle.cache.cluster import Cluster
from numafit.model.batch import GroupApi, PodGroup
from numafit.model.resources import describe_amount


def enqueue_refusal(cluster: Cluster, group: PodGroup) -> str:
    """Completes "its gang NAME ...". It is empty if the job may go on."""
    if group.api is not GroupApi.VOLCANO or not group.min_resources or _holds(cluster, group):
        return ""
    rules, tree, queue = cluster.config.rules, cluster.quota.tree, cluster.queue_of(group)
    priority = cluster.priority_of(group)
    for name in tree.chain(queue):
        limits = {
            key: (amount, tree.limits[name][key])
            for key, amount in group.min_resources
            if key in tree.limits.get(name, ())
        }
        held: Counter[str] = Counter()
        for other in _holders(cluster) if limits else ():
            # A job that this one may evict is not in its way.
            yields = rules.preempt and cluster.priority_of(other) < priority
            yields |= rules.reclaims and cluster.queue_of(other) != queue and _within_share(cluster, group)
            if name in tree.chain(cluster.queue_of(other)) and not yields:
                held.update(dict(other.min_resources))
        for resource, (amount, most) in limits.items():
            if amount > most - held[resource]:
                return _lacking(resource, amount, most - held[resource], f"the other jobs of queue {name} leave")
    lower = any(count and each < priority for each, count in cluster.ledger.priorities.items())
    if not rules.overcommit or (rules.preempt and lower) or (rules.reclaims and _within_share(cluster, group)):
        return ""
    promised: Counter[str] = Counter()
    for other in _holders(cluster):
        promised += Counter(dict(other.min_resources)) - Counter(cluster.quota.jobs.get(other.key))
    for resource, amount in group.min_resources:
        if total := cluster.ledger.arrays.capacity(resource).sum():
            left = int(total * (rules.overcommit - 1) + cluster.ledger.arrays.free(resource).sum()) - promised[resource]
            if amount > left:
                return _lacking(resource, amount, left, f"an overcommit-factor of {rules.overcommit:g} leaves")
    return ""


def _holds(cluster: Cluster, group: PodGroup) -> bool:
    """Without sharing, a gang that has not started blocks nobody, whatever its phase."""
    rules = cluster.config.rules
    let_in = group.enqueued or group.key in cluster.enqueued
    return group.key in cluster.quota.jobs or (let_in and bool(rules.sharing or rules.overcommit))


def _holders(cluster: Cluster) -> Iterator[PodGroup]:
    return (group for group in cluster.groups.values() if group.min_resources and _holds(cluster, group))


def _within_share(cluster: Cluster, group: PodGroup) -> bool:
    tree, queue, sharing = cluster.quota.tree, cluster.queue_of(group), cluster.config.rules.sharing
    if sharing and sharing.by_weight and not cluster.members(group.key):
        return True  # its share follows from its pods, which are made only once it is let in
    deserved = tree.deserved.get(queue, {})
    needs = [(name, amount) for name, amount in group.min_resources if name in deserved]
    return bool(needs) and all(tree.used(queue, name) + amount <= deserved[name] for name, amount in needs)


def _lacking(resource: str, amount: int, left: int, who: str) -> str:
    needed, available = describe_amount(resource, amount), describe_amount(resource, max(0, left))
    return f"has minResources of {needed} {resource}, and {who} {available}"
