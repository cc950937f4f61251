"""What some members need, against what each node could give. It never rules out a domain in which they fit."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from numafit.cycle.placement.state import CycleState
from numafit.engine.search.index.arrays import Bools, Floats
from numafit.engine.search.index.cell_minimums import least_cpus
from numafit.engine.search.index.evictable import Evictable
from numafit.model.pod import Pod
from numafit.model.refusal import Reason
from numafit.model.resources import CPU, PODS

_MOST_KINDS = 8  # that are counted one by one; the totals cover all
_OPENED_BY_MEMBERS = (Reason.POD_AFFINITY, Reason.TOPOLOGY_SPREAD)
_LASTING = (Reason.UNSCHEDULABLE, Reason.TAINT, Reason.NODE_AFFINITY, Reason.NETWORK)


class GangDemand:
    """A row for each kind of member, the commonest first, and for unlike members one for each resource."""

    def __init__(self, state: CycleState, pods: Sequence[Pod], needed: int) -> None:
        """`needed` of the pods must be placed."""
        self._state, self._arrays = state, state.ledger.arrays
        self._uncounted = state.ledger.devices.extended  # a claim may give these
        samples = {state.kinds[pod.uid]: pod for pod in pods}
        counts = Counter(state.kinds[pod.uid] for pod in pods)
        self._kinds = [samples[kind] for kind, _ in counts.most_common(_MOST_KINDS)]
        requests = [dict(pod.request.total) for pod in pods] if len(counts) > 1 else []
        self._resources = sorted({name for each in requests for name in each if each[name]} - self._uncounted.keys())
        amounts = [sorted(each.get(name, 0) for each in requests) for name in self._resources]
        sizes = [size for _, size in counts.most_common(_MOST_KINDS)]
        least = [size - (len(pods) - needed) for size in sizes] + [sum(each[: max(0, needed)]) for each in amounts]
        self.least: Floats = np.array(least, np.float64).clip(0)
        self.whole: Floats = np.array(sizes + [sum(each) for each in amounts], np.float64)
        self.totals = Counter[str]()
        for kind, count in counts.items():
            self.totals.update({name: amount * count for name, amount in samples[kind].request.total if amount})
        self._all_kinds = len(counts) <= _MOST_KINDS

    def supply(self, evictable: Evictable | None = None) -> Floats:
        """By row and node: now, or once all the `evictable` pods have gone."""
        usable = [self._usable(pod, evicting=evictable is not None) for pod in self._kinds]
        rows = [self._slots(pod, evictable) * nodes for pod, nodes in zip(self._kinds, usable, strict=True)]
        by_any = np.any(usable, axis=0) | (not self._all_kinds)
        return np.array(rows + [self._room(name, 0, evictable) * by_any for name in self._resources])

    def _usable(self, pod: Pod, *, evicting: bool) -> Bools:
        usable = np.ones(len(self._arrays.entries), np.bool_)
        for refusal, nodes in self._state.filters(pod).masks:
            if refusal.reason in _LASTING or not (evicting or refusal.reason in _OPENED_BY_MEMBERS):
                usable &= ~nodes
        return usable

    def _slots(self, pod: Pod, evictable: Evictable | None) -> Floats:
        slots = self._room(PODS, 0, evictable)
        for name, amount in pod.request.total:
            if amount and name not in self._uncounted:
                slots = np.minimum(slots, np.floor(self._room(name, 0, evictable) / amount))
        if (cpus := least_cpus(pod.request, tuple(self._arrays.all_traits))) > 0:
            slots = np.minimum(slots, np.floor(self._room(CPU, slice(1, None), evictable) / cpus).sum(axis=0))
        return np.where(self._one_each(pod), np.minimum(slots, 1), slots)

    def _one_each(self, pod: Pod) -> Bools:
        """The nodes where it keeps its like away, as the workers of a training job often do."""
        table, ignored = self._state.ledger.constraints.table, self._state.config.rules.ignored
        nodes = table.every(bool(pod.constraints.ports) and Reason.HOST_PORT not in ignored)
        for term in pod.constraints.anti_affinity if Reason.POD_ANTI_AFFINITY not in ignored else ():
            if pod.namespace in term.pods.namespaces and term.pods.labels.matches(pod.labels):
                nodes |= table.labels[term.topology_key].present
        return nodes

    def _room(self, resource: str, rows: int | slice, evictable: Evictable | None) -> Floats:
        if resource not in self._arrays.grids:
            return np.zeros(len(self._arrays.entries))
        room = self._arrays.grids[resource][rows]
        clipped: Floats = np.maximum(room + evictable.gains(resource)[rows] if evictable else room, 0)
        return clipped
