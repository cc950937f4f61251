"""Everything that scheduling knows of a cluster. Objects may come in any order."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeAlias, TypeVar

from msgspec import structs

from numafit.cycle.cache.claimed import claimed_by, class_sizes, sources_of
from numafit.cycle.cache.disruptions import Disruptions
from numafit.cycle.cache.move_orders import MoveOrders
from numafit.cycle.cache.quota import Quota
from numafit.cycle.gangs.min_member import MinMember
from numafit.cycle.queue.order import QueueOrder
from numafit.cycle.queue.scheduling_queue import SchedulingQueue
from numafit.engine.constraints import ClusterObject
from numafit.engine.nodes.ledger import Ledger
from numafit.engine.nodes.node_info import NodeInfo
from numafit.engine.nodes.overlay import Overlay
from numafit.engine.nodes.published import published
from numafit.engine.plugins.config import Config
from numafit.model.batch import DisruptionBudget, PodGroup, PriorityClass, Queue
from numafit.model.dra import DraObject, ResourceClaim, ResourceClaimTemplate
from numafit.model.moves import MoveOrder
from numafit.model.node import Node
from numafit.model.placement import Mode, Placement
from numafit.model.pod import Phase, Pod, pod_signature
from numafit.model.report import NodeReport

T = TypeVar("T")
ModelObject: TypeAlias = (
    Node
    | NodeReport
    | Pod
    | PodGroup
    | Queue
    | PriorityClass
    | DisruptionBudget
    | MoveOrder
    | ClusterObject
    | DraObject
)

DEFAULT_QUEUE = "default"
_BUILT_IN_CLASSES = (
    PriorityClass("system-cluster-critical", 2_000_000_000),
    PriorityClass("system-node-critical", 2_000_001_000),
)


class Cluster:
    def __init__(self, config: Config, scheduler_names: Collection[str] | None = None) -> None:
        """With no `scheduler_names`, every pending pod is ours to place."""
        self.config = config
        self.quota = Quota(self._total)
        self.quota.sharing = config.rules.sharing
        self.ledger = Ledger(self.quota.count, self._count_member)
        self.queue = SchedulingQueue(QueueOrder(self))
        self.disruptions = Disruptions(
            lambda: self.pods.values(), lambda pod: bool(pod.node or pod.uid in self.assumed)
        )
        self.moves = MoveOrders()
        self.given: dict[str, Pod] = {}  # by UID, as they came
        self.pods: dict[str, Pod] = {}  # with priority and queue filled in
        self.groups: dict[str, PodGroup] = {}
        self.enqueued: set[str] = set()  # groups that we let in, whose new phase we have not seen
        self.assumed: set[str] = set()  # pods that we placed, whose Binding we have not seen
        self.repinning: dict[str, str] = {}  # bound pods that we are writing to, with the version that the write names
        self.to_review: dict[str, None] = {}  # pinned pods whose placement may have to change
        self.conflicted: set[str] = set()  # nodes whose report lists a placement that is not enforced
        self.room_changed = False  # since waiting pods were last tried
        self.pods_changed = False  # likewise: pods were added, which only some constraints care about
        self.names = scheduler_names
        self._classes = {each.name: each for each in _BUILT_IN_CLASSES}
        self._members: dict[str, dict[str, None]] = {}
        self._minimums: dict[str, MinMember] = {}  # a cache
        self._claimants: dict[
            str, dict[str, None]
        ] = {}  # the pods of queues, by the claims and templates that they name

    @contextmanager
    def overlay(self) -> Iterator[Overlay]:
        """Whatever is applied, deleted or scheduled inside is undone at its end."""
        with self.ledger.overlay() as overlay:
            for part in (self, self.queue, self.quota, self.disruptions, self.moves, self.ledger.mix):
                overlay.save(part)
            self.disruptions.reindex()
            self.quota.outdate()
            self.queue.reorder_all()
            yield overlay

    def apply(self, obj: ModelObject) -> None:
        """Add an object, or take a newer copy of it."""
        if isinstance(obj, Pod):
            self._apply_pod(obj)
        else:
            self._set(obj, present=True)

    def delete(self, obj: ModelObject) -> None:
        """For a pod, pass its last state: one that had not ended may run on until its node's report drops it."""
        if not isinstance(obj, Pod):
            self._set(obj, present=False)
            return
        if known := self.pods.pop(obj.uid, None):
            del self.given[obj.uid]
            self._count(known, None)
            self._drop_implied_group(known.group_key)
        self._vacate(obj.uid, may_run_on=not obj.ended)
        self.disruptions.finish(obj.uid)
        if obj.node and (obj.ended or (known and known.ended)):
            self.ledger.mark_ended(obj.node, obj.uid)

    def end(self, uid: str) -> None:
        """Delete a pod that is known to have stopped."""
        pod, host = self.pods[uid], self.ledger.node_of.get(uid)
        self.delete(structs.replace(pod, phase=Phase.FAILED, node=host.name if host else pod.node))

    def assume(self, uid: str) -> None:
        """The ledger has placed it, and its Binding is about to be sent."""
        self.assumed.add(uid)
        self.queue.remove(uid)
        self.pods_changed = True

    def assume_placement(self, uid: str, placement: Placement | None, *, written: bool) -> None:
        """Change what a bound pod holds; None does not. If it is `written`, the pod's next version decides."""
        if placement:
            self.ledger.set_placement(uid, placement)
            self.to_review[uid] = None
            self.room_changed = True
        if written:
            self.repinning[uid] = self.pods[uid].resource_version

    def forget_placement(self, uid: str) -> None:
        """Go back to what the pod says."""
        if self.repinning.pop(uid, None) is not None:
            self.assume_placement(uid, self.pods[uid].placement, written=False)

    def forget(self, uid: str) -> None:
        """Its Binding failed for certain: free its reservation, and try it again after a back-off."""
        if uid in self.assumed:
            self._vacate(uid)
            if self._is_ours(self.pods[uid]):
                self.queue.add_after_failure(uid)

    def set_agent_down(self, node: str, down: bool) -> None:
        self.ledger.set_agent_down(node, down)
        self.room_changed = True

    def set_config(self, config: Config) -> None:
        self.config, self.room_changed = config, True
        if self.quota.sharing != config.rules.sharing:
            self.quota.sharing = config.rules.sharing
            self._reapply(self.given)
        self.quota.outdate()
        self.queue.reorder_all()

    def drop_nomination(self, uid: str) -> None:
        self.room_changed |= uid in self.ledger.nominated_to
        self.ledger.drop_nomination(uid)

    def start_eviction(self, pod: Pod, now: float) -> None:
        self.disruptions.start(pod, now)
        self._outdate(pod.group_key)

    def fail_eviction(self, pod: Pod, now: float) -> None:
        self.disruptions.fail(pod.uid, now)
        self._outdate(pod.group_key)
        self.room_changed = True

    def expire_evictions(self, now: float) -> None:
        for pod in filter(None, map(self.pods.get, self.disruptions.evicting)):
            self._outdate(pod.group_key)
        self.disruptions.expire(now)
        self.room_changed = True

    def awaiting_evictions(self) -> set[NodeInfo]:
        """The nodes with an eviction that the API server has yet to answer. Any answer counts as a change of room."""
        asked = (uid for uid in self.disruptions.evicting if uid in self.pods and not self.pods[uid].terminating)
        return set(filter(None, map(self.ledger.node_of.get, asked)))

    def next_pod(self) -> Pod | None:
        return self.pods.get(self.queue.active.first() or "")

    def queue_of(self, group: PodGroup) -> str:
        member = next(map(self.pods.get, self._members.get(group.key, ())), None)
        return group.queue or (member and member.queue) or self.quota.by_namespace.get(group.namespace, DEFAULT_QUEUE)

    def priority_of(self, group: PodGroup) -> int:
        """That of its class, or else of its first pod."""
        if found := self._classes.get(group.priority_class):
            return found.value
        return next((self.pods[uid].priority or 0 for uid in self._members.get(group.key, ())), 0)

    def members(self, group_key: str) -> list[Pod]:
        return [self.pods[uid] for uid in self._members.get(group_key, ())]

    def counted_members(self, group_key: str) -> list[Pod]:
        """The members that count towards its minimum."""
        node_of = self.ledger.node_of
        return [
            pod
            for pod in self.members(group_key)
            if pod.phase is Phase.SUCCEEDED or (pod.uid in node_of and not self.disruptions.is_leaving(pod))
        ]

    def min_member(self, group: PodGroup) -> MinMember:
        if group.key not in self._minimums:
            self._minimums[group.key] = MinMember(group, Counter(pod.role for pod in self.counted_members(group.key)))
        return self._minimums[group.key]

    def _set(self, obj: ModelObject, *, present: bool) -> None:
        changed = True
        if isinstance(obj, Node):
            if changed := self.ledger.set_node(obj.name, obj if present else None):
                self.quota.outdate()
        elif isinstance(obj, NodeReport):
            changed = self.ledger.set_report(obj.name, obj.source, obj if present else None)
            if present and obj.conflicts:
                self.conflicted.add(obj.name)
        elif isinstance(obj, PodGroup):
            had = obj.key in self.groups
            if changed := _store(self.groups, obj.key, obj if present else None):
                self.enqueued.discard(obj.key)
                self._outdate(obj.key)
                self._reapply(() if obj.implied and had else self._members.get(obj.key, ()))
        elif isinstance(obj, PriorityClass):
            if changed := _store(self._classes, obj.name, obj if present else None):
                self._reapply(uid for uid, pod in self.given.items() if pod.priority is None or pod.group)
        elif isinstance(obj, Queue):
            by_namespace = self.quota.by_namespace
            changed = self.quota.set_queue(obj.name, obj if present else None)
            moved = {namespace for namespace, _ in by_namespace.items() ^ self.quota.by_namespace.items()}
            self._reapply([uid for uid, pod in self.given.items() if pod.namespace in moved] if moved else ())
        elif isinstance(obj, DisruptionBudget):
            changed = self.disruptions.set_budget(obj.key, obj if present else None)
        elif isinstance(obj, MoveOrder):
            changed = _store(self.moves.orders, obj.name, obj if present else None)
        elif isinstance(obj, DraObject):
            changed = self.ledger.set_device_object(obj, present=present)
            if isinstance(obj, ResourceClaim | ResourceClaimTemplate):
                self._reapply(self._claimants.get(obj.key, ()))
            elif changed:
                self.quota.outdate()
        elif not isinstance(obj, Pod):
            self.ledger.set_object(obj, present=present)
        self.room_changed |= changed

    def _reapply(self, uids: Iterable[str]) -> None:
        for uid in list(uids):
            self._apply_pod(self.given[uid])

    def _apply_pod(self, given: Pod) -> None:
        if given.implied_group:
            self._imply_group(given, given.implied_group)
        uid, pod = given.uid, self._resolved(given)
        old = self.pods.get(uid)
        self.pods[uid], self.given[uid] = pod, given
        self._count(old, pod)
        if old and old.group and old.group != pod.group:
            self._drop_implied_group(old.group_key)

        host = self.ledger.node_of.get(uid)
        if pod.ended:
            self._vacate(uid)
            if pod.node:
                self.ledger.mark_ended(pod.node, uid, pod)
                self.room_changed |= old is None or not old.ended
        elif old and host and self._stays(old, pod):
            relabelled = (old.labels, old.terminating) != (pod.labels, pod.terminating)
            self.room_changed |= self.ledger.update(pod) or relabelled
            if self.repinning.get(uid, pod.resource_version) != pod.resource_version:
                self.forget_placement(uid)
            if pod.node and (old.request, old.unmet_message) != (pod.request, pod.unmet_message):
                self._review(pod)
            if pod.node:
                self.assumed.discard(uid)
                self.queue.forget(uid)
        elif pod.node:
            if old or host:
                self._vacate(uid)
            self.ledger.place(pod, pod.node, pod.placement)
            self.pods_changed = True
            self._review(pod)
        elif not self._is_ours(pod):
            self._vacate(uid)
        elif host or old is None or uid not in self.queue.pods or pod_signature(old) != pod_signature(pod):
            if host:
                self._vacate(uid)
            self.queue.add(uid)
        if old:
            self.queue.reorder(uid)

    def _review(self, pod: Pod) -> None:
        placement = pod.placement
        if placement and placement.mode is Mode.PIN and (pod.request.alignment.bind or placement.revision):
            self.to_review[pod.uid] = None

    def _imply_group(self, pod: Pod, group: PodGroup) -> None:
        """Where the members disagree, the one that came or changed last counts."""
        known, old = self.groups.get(group.key), self.given.get(pod.uid)
        if known is None or (known.implied and not (old and old.implied_group == group)):
            self._set(group, present=True)

    def _drop_implied_group(self, key: str) -> None:
        if key not in self._members and (group := self.groups.get(key)) and group.implied:
            self._set(group, present=False)

    def _stays(self, old: Pod, pod: Pod) -> bool:
        """Whether a placed pod keeps what the ledger has for it."""
        host = self.ledger.node_of[pod.uid]
        if pod.uid not in self.assumed:
            return (old.node, old.placement, old.unreadable) == (pod.node, pod.placement, pod.unreadable)
        if not pod.node:
            return True  # its Binding may yet arrive
        planned = published(host, host.pods[pod.uid].placement)
        if planned.claims and pod.placement and not pod.placement.claims:
            planned = structs.replace(planned, claims=())  # they are on the ResourceClaims
        return pod.node == host.name and pod.placement == planned

    def _vacate(self, uid: str, *, may_run_on: bool = False) -> None:
        if uid in self.ledger.node_of:
            self.ledger.remove(uid, may_run_on=may_run_on)
            self.room_changed = True
        self.drop_nomination(uid)
        self.repinning.pop(uid, None)
        self.to_review.pop(uid, None)
        if uid not in self.assumed or uid not in self.pods or self.pods[uid].node:
            self.queue.forget(uid)
        self.assumed.discard(uid)

    def _count(self, old: Pod | None, new: Pod | None) -> None:
        same = old and new and (old.request, old.ended, old.group) == (new.request, new.ended, new.group)
        same_demand = old and new and _demand(old) == _demand(new)
        for pod, sign in ((old, -1), (new, 1)):
            if pod is None:
                continue
            if pod.queue and not same_demand:
                self.quota.count_demand(pod, sign)
                # Less demand leaves more for other queues.
                self.room_changed |= sign < 0 and bool(new or self.quota.sharing)
            for key in set(sources_of(pod)) if pod.claims and pod.queue else ():
                _index(self._claimants, key, pod.uid, sign)
            self.disruptions.labelled.count(pod, "", sign)
            self._outdate(pod.group_key)
            if not (same or pod.ended):
                self.ledger.mix.count(pod.request, sign)
            if pod.group and not same:
                _index(self._members, pod.group_key, pod.uid, sign)

    def _count_member(self, pod: Pod, sign: int) -> None:
        if pod.group and sign > 0 and (known := self._minimums.get(pod.group_key)) and known.met:
            self.queue.active.reorder_job(pod.group_key)  # its dominant share has grown
        else:
            self._outdate(pod.group_key)

    def _outdate(self, group_key: str) -> None:
        if group_key:
            self._minimums.pop(group_key, None)
            self.queue.active.reorder_job(group_key)

    def _is_ours(self, pod: Pod) -> bool:
        return not pod.terminating and (self.names is None or pod.scheduler in self.names)

    def _resolved(self, pod: Pod) -> Pod:
        """With what the API server and Volcano would fill in from other objects."""
        group = self.groups.get(pod.group_key) if pod.group else None
        if group and group.subgroups:
            subgroups = (policy.subgroup_of(pod.labels) for policy in group.subgroups)
            pod = structs.replace(pod, subgroup=next(filter(None, subgroups), ()))
        queue = (group and group.queue) or pod.queue or self.quota.by_namespace.get(pod.namespace, "")
        if not queue and (group or pod.scheduler == "volcano" or (self.quota.sharing and self._is_shared(pod))):
            queue = DEFAULT_QUEUE
        if queue and pod.claims:
            pod = structs.replace(pod, claimed=claimed_by(self.ledger.devices, pod))
        name = pod.priority_class or (group.priority_class if group else "")
        found = None
        if pod.priority is None or (name != pod.priority_class and not pod.priority):
            defaults = (each for each in self._classes.values() if each.global_default)
            found = self._classes.get(name) if name else next(defaults, None)
            if name and not found:
                pod = structs.replace(pod, notes=(*pod.notes, f"PriorityClass {name} is missing, so its priority is 0"))
        if found:
            pod = structs.replace(pod, priority=found.value, may_preempt=pod.may_preempt and found.may_preempt)
        return pod if queue == pod.queue else structs.replace(pod, queue=queue)

    def _is_shared(self, pod: Pod) -> bool:
        """Whether a pod that names no queue is in the default one. Other schedulers' pods are in none."""
        return pod.scheduler in (self.names or ("numafit",)) or (self.names is None and not pod.node)

    def _total(self) -> dict[str, int]:
        if not self.config.rules.shared:
            return {}
        sizes = {name: int(each.clip(0).sum()) for name, each in self.ledger.arrays.allocatable.items()}
        return {name: size for name, size in (sizes | class_sizes(self.ledger.devices)).items() if size}


def _demand(pod: Pod) -> object:
    return pod.queue, pod.request, pod.claimed, pod.ended or bool(pod.problem and not pod.node)


def _index(table: dict[str, dict[str, None]], key: str, uid: str, sign: int) -> None:
    table.setdefault(key, {})[uid] = None
    if sign < 0:
        del table[key][uid]
    if not table[key]:
        del table[key]


def _store(table: dict[str, T], key: str, value: T | None) -> bool:
    """None deletes. Says whether anything changed."""
    changed = table.get(key) != value
    if value is None:
        table.pop(key, None)
    else:
        table[key] = value
    return changed
