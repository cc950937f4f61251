"""Every node's holdings, pod by pod, with a rollback that covers the index."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from msgspec import structs

from numafit.engine.constraints import ClusterObject, ConstraintIndex
from numafit.engine.nodes.holdings import PodInfo
from numafit.engine.nodes.node_info import NodeInfo
from numafit.engine.plugins.fragmentation.workload import WorkloadMix
from numafit.engine.search.index.arrays import Arrays
from numafit.engine.search.index.evictable import Evictable
from numafit.model.node import Node
from numafit.model.placement import Placement
from numafit.model.pod import Pod
from numafit.model.report import NodeReport, Source
from numafit.model.resources import PODS

_MOST_THRESHOLDS = 8  # priorities for which it is remembered what evictions could free


class Trial:
    """Changes made inside `Ledger.trial()` are undone at its end, unless it is kept."""

    kept = False

    def keep(self) -> None:
        self.kept = True


class Ledger:
    """Only `place`, `remove`, `claim` and `drop_claim` may be called inside a trial."""

    def __init__(self) -> None:
        self.entries: dict[str, NodeInfo] = {}
        self.node_of: dict[str, NodeInfo] = {}  # by the UID of each resident
        self.nominated_to: dict[str, NodeInfo] = {}  # by the UID of each claim
        self.queue_use: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self.priorities: Counter[int] = Counter()  # how many residents have each
        self.mix = WorkloadMix()
        self.mispredictions = 0
        self._constraints = ConstraintIndex(self._placed)
        self._arrays = Arrays()
        self._dirty: set[NodeInfo] = set()
        self._evictable: dict[float, Evictable] = {}
        self._members_changed = self._nodes_changed = False
        self._undo: list[Callable[[], None]] = []
        self._trials = 0

    @property
    def arrays(self) -> Arrays:
        """The index, brought up to date."""
        self._refresh_columns()
        for entry in self._dirty:
            if entry.node:
                self._arrays.write(entry)
                self._outdate_evictable(entry)
        self._dirty.clear()  # unlike popping, this shrinks a set that once held every node
        return self._arrays

    def evictable(self, highest: float) -> Evictable:
        """What evicting the residents of a priority up to `highest` could free, brought up to date."""
        arrays, found = self.arrays, self._evictable.pop(highest, None)
        if found is None or found.shape[0] != arrays.rows:
            found = Evictable(arrays, highest)
        if len(self._evictable) >= _MOST_THRESHOLDS:
            del self._evictable[next(iter(self._evictable))]
        self._evictable[highest] = found
        found.refresh()
        return found

    @property
    def constraints(self) -> ConstraintIndex:
        self._refresh_columns()
        return self._constraints

    def set_node(self, name: str, node: Node | None) -> bool:
        """None removes it. Says whether anything changed."""
        entry = self._entry(name)
        old = entry.node
        if node != old:
            self._members_changed |= (old is None) != (node is None)
            self._nodes_changed |= not (old and node) or structs.replace(old, allocatable=node.allocatable) != node
            entry.set_node(node)
        self._changed(entry)
        return node != old

    def set_report(self, name: str, source: Source, report: NodeReport | None) -> bool:
        entry = self._entry(name)
        if changed := entry.reports.get(source) != report:
            self.mispredictions -= entry.mispredictions
            entry.set_report(source, report)
            self.mispredictions += entry.mispredictions
        self._changed(entry)
        return changed

    def set_agent_down(self, name: str, down: bool) -> None:
        entry = self._entry(name)
        entry.set_agent_down(down)
        self._changed(entry)

    def set_object(self, obj: ClusterObject, *, present: bool) -> None:
        (self._constraints.apply if present else self._constraints.delete)(obj)

    def await_report(self, entry: NodeInfo) -> None:
        entry.awaiting_report = True
        self._dirty.add(entry)

    def place(self, pod: Pod, node: str, placement: Placement | None) -> None:
        entry = self._editing(self._entry(node))
        entry.add(PodInfo(pod, placement))
        self._count(pod, entry, 1)

    def update(self, pod: Pod) -> bool:
        """Take a newer copy of a placed pod, which keeps its placement. Says whether room may have changed."""
        entry = self.node_of[pod.uid]
        self._count(entry.pods[pod.uid].pod, entry, -1)
        if changed := entry.update(pod):
            self._dirty.add(entry)
        self._count(pod, entry, 1)
        self._outdate_evictable(entry)
        return changed

    def remove(self, uid: str, *, may_run_on: bool = False) -> None:
        """A pod that `may_run_on`, as a force-deleted one does, keeps its CPUs until the report drops it."""
        entry = self._editing(self.node_of[uid])
        self._count(entry.pods[uid].pod, entry, -1)
        entry.remove(uid, may_run_on=may_run_on)
        self._changed(entry)

    def mark_ended(self, pod: Pod, *, exists: bool) -> None:
        """Whatever its node's report says, this pod holds nothing."""
        entry = self._entry(pod.node)
        entry.mark_ended(pod, exists=exists)
        self._changed(entry)

    def nominate(self, pod: Pod, node: str, placement: Placement | None) -> None:
        """Keep room for a pod that cannot be bound yet."""
        self.drop_nomination(pod.uid)
        entry = self._editing(self._entry(node))
        entry.nominated[pod.uid] = PodInfo(pod, placement)
        entry.charge(pod, 1)
        self._count_nomination(pod, entry, 1)

    def drop_nomination(self, uid: str) -> PodInfo | None:
        if (entry := self.nominated_to.get(uid)) is None:
            return None
        nominate = self._editing(entry).nominated.pop(uid)
        entry.charge(nominate.pod, -1)
        self._count_nomination(nominate.pod, entry, -1)
        self._changed(entry)
        return nominate

    @contextmanager
    def trial(self) -> Iterator[Trial]:
        """A checkpoint. Trials nest."""
        trial, checkpoint = Trial(), len(self._undo)
        self._trials += 1
        try:
            yield trial
        finally:
            trials, self._trials = self._trials - 1, 0  # undoing is not itself recorded
            while not trial.kept and len(self._undo) > checkpoint:
                self._undo.pop()()
            self._trials = trials
            if not trials:
                self._undo.clear()

    def _entry(self, name: str) -> NodeInfo:
        return self.entries.get(name) or self.entries.setdefault(name, NodeInfo(name))

    def _changed(self, entry: NodeInfo) -> None:
        self._dirty.add(entry)
        if entry.unused and not self._trials:
            self.entries.pop(entry.name, None)

    def _outdate_evictable(self, entry: NodeInfo) -> None:
        for each in self._evictable.values():
            each.stale.add(entry)

    def _editing(self, entry: NodeInfo) -> NodeInfo:
        self._dirty.add(entry)
        if self._trials:
            self._undo.append(partial(self._restore, entry, entry.save()))
        return entry

    def _restore(self, entry: NodeInfo, saved: dict[str, object]) -> None:
        entry.restore(saved)
        self._dirty.add(entry)

    def _count(self, pod: Pod, entry: NodeInfo, sign: int) -> None:
        self._register(self.node_of, pod, entry, sign)
        self.priorities[pod.priority or 0] += sign
        if pod.queue:
            self.queue_use[pod.queue].update({name: sign * amount for name, amount in ((PODS, 1), *pod.request.total)})
        if self._trials:
            self._undo.append(partial(self._count, pod, entry, -sign))

    def _count_nomination(self, pod: Pod, entry: NodeInfo, sign: int) -> None:
        """A claim also keeps its host ports, volumes and anti-affinity."""
        self._register(self.nominated_to, pod, entry, sign)
        if self._trials:
            self._undo.append(partial(self._count_nomination, pod, entry, -sign))

    def _register(self, table: dict[str, NodeInfo], pod: Pod, entry: NodeInfo, sign: int) -> None:
        if sign > 0:
            table[pod.uid] = entry
            self._constraints.add_pod(pod, entry.name)
        else:
            del table[pod.uid]
            self._constraints.remove_pod(pod, entry.name)

    def _placed(self) -> Iterator[tuple[Pod, str]]:
        yield from ((entry.pods[uid].pod, entry.name) for uid, entry in self.node_of.items())
        yield from ((entry.nominated[uid].pod, entry.name) for uid, entry in self.nominated_to.items())

    def _refresh_columns(self) -> None:
        if self._members_changed:
            self._evictable.clear()
            self._arrays.rearrange([self.entries[name] for name in sorted(self.entries) if self.entries[name].node])
        if self._nodes_changed:
            self._constraints.set_nodes([entry.node for entry in self._arrays.entries if entry.node])
        self._members_changed = self._nodes_changed = False
