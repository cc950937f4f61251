"""Every node's holdings and nominations, pod by pod, with the indexes that follow from them."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import count

from msgspec import structs

from numafit.engine.allocators.dra.books import DeviceBooks
from numafit.engine.allocators.dra.demand import DeviceDemand
from numafit.engine.allocators.dra.index import DemandIndex
from numafit.engine.constraints import ClusterObject, ConstraintIndex
from numafit.engine.nodes.holdings import PodInfo
from numafit.engine.nodes.node_info import NodeInfo, Nomination
from numafit.engine.nodes.overlay import Overlay
from numafit.engine.plugins.fragmentation.workload import WorkloadMix
from numafit.engine.search.index.arrays import Arrays
from numafit.engine.search.index.evictable import Evictable
from numafit.engine.search.shortlist import Shortlists
from numafit.model.dra import CPU_DRIVER, DraObject, ResourceSlice
from numafit.model.node import Node
from numafit.model.placement import Placement
from numafit.model.pod import Pod
from numafit.model.report import NodeReport, Source

_MOST_THRESHOLDS = 8  # priorities for which it is remembered what evictions could free
_MOST_DEMANDS = 64  # for which it is remembered what each node's devices offer


class Ledger:
    def __init__(self, *counters: Callable[[Pod, int], None]) -> None:
        """`counters` get 1 for each pod that takes room, placed or nominated, and -1 when it gives it up."""
        self.entries: dict[str, NodeInfo] = {}
        self.node_of: dict[str, NodeInfo] = {}  # by the UID of each placed pod
        self.nominated_to: dict[str, NodeInfo] = {}
        self.priorities: Counter[int] = Counter()  # how many placed pods have each
        self.mix = WorkloadMix()
        self.shortlists = Shortlists()
        self.devices = DeviceBooks(self._on_undo, self._devices_changed)
        self.mispredictions = 0
        self.unreadable_reports: dict[str, tuple[str, str]] = {}  # the node and the cause, by the object's UID
        self._counters, self._turns = counters, count()
        self._objects: dict[tuple[type, str], ClusterObject] = {}
        self._constraints = ConstraintIndex(self._placed)
        self._arrays = Arrays(self.devices.free_by_cell)
        self._dirty: dict[NodeInfo, None] = {}  # in order, or the index would number its traits by chance
        self._evictable: dict[float, Evictable] = {}
        self._demands: dict[DeviceDemand, DemandIndex] = {}
        self._members_changed = self._nodes_changed = False
        self._overlays: list[Overlay] = []

    @property
    def arrays(self) -> Arrays:
        """The index, brought up to date."""
        self.refresh()
        return self._arrays

    def refresh(self) -> None:
        self._refresh_columns()
        if self._dirty:
            self._arrays.update(entry for entry in self._dirty if entry.node)
            for each in self._evictable.values():
                each.stale.update(self._dirty)
            for index in self._demands.values():
                index.stale.update(self._dirty)
            self._dirty.clear()

    def evictable(self, highest: float) -> Evictable:
        """What evicting the pods of a priority up to `highest` could free, brought up to date."""
        arrays, found = self.arrays, self._evictable.pop(highest, None)
        if found is None or found.shape[0] != arrays.rows:
            found = Evictable(arrays, highest, self.devices.held_by)
        if len(self._evictable) >= _MOST_THRESHOLDS:
            del self._evictable[next(iter(self._evictable))]
        self._evictable[highest] = found
        found.refresh()
        return found

    def demand_index(self, demand: DeviceDemand) -> DemandIndex:
        """What each node's devices offer a pod's claims, brought up to date."""
        arrays, found = self.arrays, self._demands.pop(demand, None)
        if found is None or not found.suits(arrays):
            found = DemandIndex(self.devices, demand, arrays)
        if len(self._demands) >= _MOST_DEMANDS:
            del self._demands[next(iter(self._demands))]
        self._demands[demand] = found
        found.refresh()
        return found

    @property
    def constraints(self) -> ConstraintIndex:
        self._refresh_columns()
        return self._constraints

    def overlay(self) -> Overlay:
        """Covers every change to the ledger, at a cost that grows only with the changes."""
        return Overlay(self._overlays)

    def set_node(self, name: str, node: Node | None) -> bool:
        """None removes it. Says whether anything changed."""
        entry = self._editing(name)
        if changed := node != entry.node:
            self._outdate_columns(entry.node, node)
            self._on_undo(self._outdate_columns, entry.node, node)
            entry.set_node(node)
        self._changed(entry)
        return changed

    def set_report(self, name: str, source: Source, report: NodeReport | None) -> bool:
        entry = self._editing(name)
        if changed := entry.reports.get(source) != report:
            self._on_undo(setattr, self, "mispredictions", self.mispredictions)
            self.mispredictions += entry.set_report(source, report)
        self._changed(entry)
        return changed

    def set_agent_down(self, name: str, down: bool) -> None:
        (entry := self._editing(name)).set_agent_down(down)
        self._changed(entry)

    def set_object(self, obj: ClusterObject, *, present: bool) -> None:
        key = type(obj), getattr(obj, "key", obj.name)
        self._on_undo(self._store, key, self._objects.get(key, obj), key in self._objects)
        self._store(key, obj, present)

    def set_device_object(self, obj: DraObject, *, present: bool) -> bool:
        """Says whether a waiting pod may now fit."""
        changed = self.devices.set_object(obj, present=present)
        if isinstance(obj, ResourceSlice) and obj.driver == CPU_DRIVER and obj.node:
            (entry := self._editing(obj.node)).set_cpu_driver(self.devices.pins_cpus(obj.node))
            self._changed(entry)
        return changed

    def await_report(self, name: str) -> None:
        (entry := self._editing(name)).awaiting_report = True
        self._changed(entry)

    def place(self, pod: Pod, node: str, placement: Placement | None) -> None:
        (entry := self._editing(node)).add(PodInfo(pod, placement))
        self._count(self.node_of, pod, entry, 1)
        if pod.constraints.claims and not pod.node:
            self._pick_volumes(pod, entry.node)
        self.devices.set_gone(pod, None)
        self.devices.plan(pod.uid, placement.claims if placement else (), placed=True)

    def update(self, pod: Pod) -> bool:
        """Take a newer copy of a placed pod, which keeps its placement. Says whether room may have changed."""
        entry = self._editing(self.node_of[pod.uid].name)
        old = entry.pods[pod.uid].pod
        changed = entry.update(pod)
        self._count(self.node_of, old, entry, -1, indexed=changed)
        self._count(self.node_of, pod, entry, 1, indexed=changed)
        for each in self._evictable.values():
            each.stale.add(entry)
        return changed

    def set_placement(self, uid: str, placement: Placement | None) -> None:
        """Of a pod that stays on its node."""
        (entry := self._editing(self.node_of[uid].name)).set_placement(uid, placement)
        self._changed(entry)

    def remove(self, uid: str, *, may_run_on: bool = False) -> None:
        """A pod that `may_run_on`, as a force-deleted one does, keeps its CPUs until the report drops it."""
        entry = self._editing(self.node_of[uid].name)
        if (pod := entry.pods[uid].pod).constraints.claims:
            self._pick_volumes(pod, None)
        self._count(self.node_of, pod := entry.remove(uid, may_run_on=may_run_on), entry, -1)
        self.devices.plan(uid, ())
        if pod.node:  # inside an overlay, the question is what its end would free
            self.devices.set_gone(pod, self.devices.simulated or bool(self._overlays))

    def mark_ended(self, node: str, uid: str, pod: Pod | None = None) -> None:
        """Whatever its node's report says, this pod holds nothing. Pass it if its object still exists."""
        (entry := self._editing(node)).mark_ended(uid, pod)
        if pod:
            self.devices.set_gone(pod, self.devices.simulated)
        self._changed(entry)

    def nominate(self, pod: Pod, node: str, placement: Placement) -> None:
        """Keep room for a pod that cannot be bound yet, with its host ports, volumes and anti-affinity."""
        entry = self._editing(node)
        entry.nominated[pod.uid] = Nomination(pod, placement, next(self._turns))
        entry.charge(pod, 1)
        self._count(self.nominated_to, pod, entry, 1)
        if pod.constraints.claims:
            self._pick_by_priority(pod, entry)
        self.devices.plan(pod.uid, placement.claims)

    def drop_nomination(self, uid: str) -> None:
        if entry := self.nominated_to.get(uid):
            pod = self._editing(entry.name).nominated.pop(uid).pod
            entry.charge(pod, -1)
            self._count(self.nominated_to, pod, entry, -1)
            if pod.constraints.claims:
                self._pick_volumes(pod, None)
            self.devices.plan(uid, ())

    def nominations(self, uids: Iterable[str]) -> list[tuple[str, Nomination]]:
        """With their nodes, in the order in which they were made."""
        found = [(entry.name, entry.nominated[uid]) for uid in uids if (entry := self.nominated_to.get(uid))]
        return sorted(found, key=lambda pair: pair[1].turn)

    def _pick_volumes(self, pod: Pod, node: Node | None) -> None:
        """None gives them up. An undo brings back the very same ones, since their writes may be under way."""
        picks = self._constraints.picks
        self._on_undo(picks.hold, pod.uid, picks.of(pod.uid))
        picks.hold(pod.uid, picks.choose(pod, node) if node else ())

    def _pick_by_priority(self, pod: Pod, entry: NodeInfo) -> None:
        """Volumes that are kept for one nominated pod are not kept from a more important one."""
        self._pick_volumes(pod, entry.node)
        if all(pick.volume for pick in self._constraints.picks.of(pod.uid)):
            return
        nominated = ((home.nominated[uid].pod, home.node) for uid, home in self.nominated_to.items())
        lower = [pair for pair in nominated if (pair[0].priority or 0) < (pod.priority or 0)]
        for each, _ in (*lower, (pod, entry.node)):
            self._pick_volumes(each, None)
        for each, node in ((pod, entry.node), *lower):
            self._pick_volumes(each, node)

    def _editing(self, name: str) -> NodeInfo:
        entry = self.entries.get(name) or self.entries.setdefault(name, NodeInfo(name))
        if self._overlays and entry not in self._overlays[-1].saved:
            entry.settle()
            self._on_undo(self._changed, entry)
            self._overlays[-1].save(entry)
        return entry

    def _on_undo(self, undo: Callable[..., object], *arguments: object) -> None:
        if self._overlays:
            self._overlays[-1].undo.append(partial(undo, *arguments))

    def _changed(self, entry: NodeInfo) -> None:
        self._dirty[entry] = None
        self.entries[entry.name] = entry
        if entry.unused:
            del self.entries[entry.name]
            self.devices.forget_node(entry.name)

    def _devices_changed(self, nodes: Iterable[str], everywhere: bool) -> None:
        self._dirty.update((self.entries[name], None) for name in sorted(nodes) if name in self.entries)
        for index in self._demands.values() if everywhere else ():
            index.stale.update(index.entries)

    def _store(self, key: tuple[type, str], obj: ClusterObject, present: bool) -> None:
        self._objects[key] = obj
        self._constraints.set_object(obj, present)
        if not present:
            del self._objects[key]

    def _count(self, table: dict[str, NodeInfo], pod: Pod, entry: NodeInfo, sign: int, indexed: bool = True) -> None:
        self._register(table, pod, entry, sign)
        self._on_undo(self._register, table, pod, entry, -sign)
        if indexed:
            self._changed(entry)

    def _register(self, table: dict[str, NodeInfo], pod: Pod, entry: NodeInfo, sign: int) -> None:
        table[pod.uid] = entry
        if sign < 0:
            del table[pod.uid]
        self.priorities[pod.priority or 0] += sign * (table is self.node_of)
        self._constraints.count(pod, entry.name, sign)
        for counter in self._counters:
            counter(pod, sign)

    def _placed(self) -> Iterator[tuple[Pod, str]]:
        yield from ((entry.pods[uid].pod, entry.name) for uid, entry in self.node_of.items())
        yield from ((entry.nominated[uid].pod, entry.name) for uid, entry in self.nominated_to.items())

    def _outdate_columns(self, old: Node | None, new: Node | None) -> None:
        self._members_changed |= not (old and new)
        self._nodes_changed |= not (old and new) or structs.replace(old, allocatable=new.allocatable) != new

    def _refresh_columns(self) -> None:
        if self._members_changed:
            self._evictable.clear()
            nodes = [self.entries[name] for name in sorted(self.entries) if self.entries[name].node]
            self.shortlists.rearrange(self._arrays.rearrange(nodes))
        if self._nodes_changed:
            self._constraints.set_nodes([entry.node for entry in self._arrays.entries if entry.node])
        self._members_changed = self._nodes_changed = False
