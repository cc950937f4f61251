"""Everything that scheduling knows of a cluster. Objects may come in any order."""

import math
from collections import Counter
from collections.abc import Collection, Iterable
from typing import TypeAlias, TypeVar

from msgspec import structs

from numafit.cycle.gangs.min_member import MinMember
from numafit.cycle.queue.scheduling_queue import Order, SchedulingQueue
from numafit.engine.constraints import ClusterObject
from numafit.engine.nodes.ledger import Ledger
from numafit.engine.nodes.published import published
from numafit.engine.plugins.config import Config
from numafit.model.batch import DisruptionBudget, PodGroup, PriorityClass, Queue
from numafit.model.node import Node
from numafit.model.pod import Phase, Pod
from numafit.model.report import NodeReport

T = TypeVar("T")
ModelObject: TypeAlias = Node | NodeReport | Pod | PodGroup | Queue | PriorityClass | DisruptionBudget | ClusterObject

DEFAULT_QUEUE = "default"
_BUILT_IN_CLASSES = (
    PriorityClass("system-cluster-critical", 2_000_000_000),
    PriorityClass("system-node-critical", 2_000_001_000),
)


class Cluster:
    def __init__(self, config: Config, scheduler_names: Collection[str] | None = None) -> None:
        """With no `scheduler_names`, every pending pod is ours to place."""
        self.config = config
        self.ledger = Ledger()
        self.queue = SchedulingQueue(self._order)
        self.pods: dict[str, Pod] = {}  # by UID, with priority and queue filled in
        self.groups: dict[str, PodGroup] = {}
        self.queues: dict[str, Queue] = {}
        self.budgets: dict[str, DisruptionBudget] = {}
        self.budgets_spent: Counter[str] = Counter()  # evictions that a budget's status does not show yet
        self.assumed: set[str] = set()  # pods that we placed, whose Binding we have not seen
        self.evicting: dict[str, float] = {}  # pods that we asked to have evicted, and when
        self.conflicted: set[str] = set()  # nodes whose report lists a placement that is not enforced
        self.room_changed = False  # since waiting pods were last tried
        self.pods_changed = False  # likewise: pods were added, which only some constraints care about
        self._names = scheduler_names
        self._classes = {each.name: each for each in _BUILT_IN_CLASSES}
        self._given: dict[str, Pod] = {}  # as they came
        self._members: dict[str, dict[str, None]] = {}
        self._short: dict[str, bool] = {}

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
            del self._given[obj.uid]
            self._leave(known)
        self._vacate(obj.uid, may_run_on=not obj.ended)
        self.evicting.pop(obj.uid, None)
        if obj.node and (obj.ended or (known and known.ended)):
            self.ledger.mark_ended(obj, exists=False)

    def end(self, uid: str) -> None:
        """Delete a pod that is known to have stopped."""
        home = self.ledger.node_of.get(uid)
        self.delete(
            structs.replace(self.pods[uid], phase=Phase.FAILED, node=home.name if home else self.pods[uid].node)
        )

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

    def members(self, group_key: str) -> list[Pod]:
        return [self.pods[uid] for uid in self._members.get(group_key, ())]

    def counted_members(self, group_key: str) -> list[Pod]:
        """The members that count towards its minimum."""
        node_of = self.ledger.node_of
        return [
            pod
            for pod in self.members(group_key)
            if pod.phase is Phase.SUCCEEDED or (pod.uid in node_of and not self.is_leaving(pod))
        ]

    def is_leaving(self, pod: Pod) -> bool:
        return pod.terminating or pod.uid in self.evicting

    def _set(self, obj: ModelObject, *, present: bool) -> None:
        changed = True
        if isinstance(obj, Node):
            changed = self.ledger.set_node(obj.name, obj if present else None)
        elif isinstance(obj, NodeReport):
            changed = self.ledger.set_report(obj.name, obj.source, obj if present else None)
            if present and obj.conflicts:
                self.conflicted.add(obj.name)
        elif isinstance(obj, PodGroup):
            if changed := _store(self.groups, obj.key, obj if present else None):
                self._reapply(self._members.get(obj.key, ()))
        elif isinstance(obj, PriorityClass):
            if changed := _store(self._classes, obj.name, obj if present else None):
                self._reapply(uid for uid, pod in self._given.items() if pod.priority is None or pod.group)
        elif isinstance(obj, Queue):
            changed = _store(self.queues, obj.name, obj if present else None)
        elif isinstance(obj, DisruptionBudget):
            if changed := _store(self.budgets, obj.key, obj if present else None):
                self.budgets_spent.pop(obj.key, None)
        elif not isinstance(obj, Pod):
            self.ledger.set_object(obj, present=present)
        self.room_changed |= changed

    def _reapply(self, uids: Iterable[str]) -> None:
        for uid in list(uids):
            self._apply_pod(self._given[uid])

    def _apply_pod(self, given: Pod) -> None:
        uid, pod = given.uid, self._resolved(given)
        old = self.pods.get(uid)
        self.pods[uid], self._given[uid] = pod, given
        if old is None or (old.request, old.ended, old.group) != (pod.request, pod.ended, pod.group):
            if old:
                self._leave(old)
            self._join(pod)
        self._short.pop(pod.group_key, None)

        home = self.ledger.node_of.get(uid)
        if pod.ended:
            self._vacate(uid)
            if pod.node:
                self.ledger.mark_ended(pod, exists=True)
                self.room_changed |= old is None or not old.ended
        elif old and home and self._stays(old, pod):
            self.room_changed |= self.ledger.update(pod) or (old.labels, old.terminating) != (
                pod.labels,
                pod.terminating,
            )
            if pod.node:
                self.assumed.discard(uid)
                self.queue.forget(uid)
        elif pod.node:
            self._vacate(uid)
            self.ledger.place(pod, pod.node, pod.placement)
            self.pods_changed = True
        elif not self._is_ours(pod):
            self._vacate(uid)
        elif home or old is None or uid not in self.queue.pods or _what_it_asks(old) != _what_it_asks(pod):
            if home:
                self._vacate(uid)
            self.queue.add(uid)

    def _stays(self, old: Pod, pod: Pod) -> bool:
        """Whether a placed pod keeps what the ledger has for it."""
        home = self.ledger.node_of[pod.uid]
        if pod.uid not in self.assumed:
            return (old.node, old.placement) == (pod.node, pod.placement)
        if not pod.node:
            return True  # its Binding may yet arrive
        return pod.node == home.name and pod.placement == published(home, home.pods[pod.uid].placement)

    def _vacate(self, uid: str, *, may_run_on: bool = False) -> None:
        if uid in self.ledger.node_of:
            self.ledger.remove(uid, may_run_on=may_run_on)
            self.room_changed = True
        self.room_changed |= self.ledger.drop_nomination(uid) is not None
        if uid not in self.assumed or uid not in self.pods or self.pods[uid].node:
            self.queue.forget(uid)
        self.assumed.discard(uid)
        self._short.clear()

    def _join(self, pod: Pod) -> None:
        if not pod.ended:
            self.ledger.mix.count(pod.request, 1)
        if pod.group:
            self._members.setdefault(pod.group_key, {})[pod.uid] = None

    def _leave(self, pod: Pod) -> None:
        if not pod.ended:
            self.ledger.mix.count(pod.request, -1)
        if pod.group:
            del self._members[pod.group_key][pod.uid]
            if not self._members[pod.group_key]:
                del self._members[pod.group_key]

    def _is_ours(self, pod: Pod) -> bool:
        return not pod.terminating and (self._names is None or pod.scheduler in self._names)

    def _resolved(self, pod: Pod) -> Pod:
        """With what the API server and Volcano would fill in from other objects."""
        group = self.groups.get(pod.group_key) if pod.group else None
        queue = (group and group.queue) or pod.queue or (DEFAULT_QUEUE if group or pod.scheduler == "volcano" else "")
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

    def _order(self, uid: str) -> Order:
        """A gang that was cut short goes first, since it holds room that it cannot use."""
        pod = self.pods[uid]
        group = self.groups.get(pod.group_key) if pod.group else None
        if group and group.key not in self._short:
            counted_members = self.counted_members(group.key)
            self._short[group.key] = bool(counted_members) and not MinMember(group, counted_members).met
        created = min(pod.created or math.inf, (group and group.created) or math.inf)
        priority = (pod.priority or 0) * self.config.rules.priority_order
        return not (group and self._short[group.key]), -priority, created


def _store(table: dict[str, T], key: str, value: T | None) -> bool:
    """None deletes. Says whether anything changed."""
    changed = table.get(key) != value
    if value is None:
        table.pop(key, None)
    else:
        table[key] = value
    return changed


def _what_it_asks(pod: Pod) -> tuple[object, ...]:
    return pod.request, pod.constraints, pod.labels, pod.problem, pod.priority, pod.group, pod.queue
