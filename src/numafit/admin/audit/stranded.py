"""Free CPUs and GPUs that the fleet's own shapes of pod cannot use, counted on the index's arrays.

The arrays never show less room than the exact fit could use, so at least this much is stranded.
"""

from collections import Counter
from collections.abc import Hashable, Iterator

import numpy as np
from msgspec import Struct, field, structs

from numafit.admin.audit.findings import Measure
from numafit.cycle.cache.cluster import Cluster
from numafit.engine.nodes.ledger import Ledger
from numafit.engine.search.index.arrays import BINDABLE, Arrays, Bools, Floats
from numafit.engine.search.index.cell_minimums import cell_minimums
from numafit.model.constraints import Constraints
from numafit.model.owners import Comeback, comeback, workload_of
from numafit.model.pod import Pod
from numafit.model.resources import CPU, PODS
from numafit.render.gpus import claimable_gpus, is_gpu, is_gpu_driver

_CLAIMED = "GPUs of DRA drivers"
_MOST_SHAPES = 64  # of each measure, by what they ask for in all
_LEAST_EXCESS = 0.05  # over the share that the shape leaves unused even on the empty nodes


class PodShape(Struct):
    """Pods that ask for the same, on the same nodes."""

    pod: Pod  # one that waits, if any does
    resource: str
    size: int  # of one pod in that resource
    pods: int = 0
    waiting: int = 0
    workloads: Counter[tuple[str, str]] = field(default_factory=Counter)

    @property
    def measure(self) -> Measure:
        return Measure.STRANDED_CPUS if self.resource == CPU else Measure.STRANDED_GPUS

    @property
    def units(self) -> float:
        return self.size / 1000 if self.resource == CPU else self.size


class Stranding(Struct, frozen=True):
    shape: PodShape
    free: float  # CPUs or GPUs, on the nodes that it may use
    enough_for: int  # pods, if that were in one piece
    fit: int
    share: float  # the shape's, of what all pods ask for
    nodes: tuple[str, ...]  # those with the most stranded first

    @property
    def amount(self) -> float:
        return (self.enough_for - self.fit) * self.shape.units


class FreeRoom:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._ledger = cluster, cluster.ledger
        # One empty node for each kind stands for all of that kind.
        empty, names, kinds = Ledger(), [], dict[Hashable, str]()
        for entry in cluster.ledger.arrays.entries:
            assert entry.node
            state = entry.state
            names.append(kinds.setdefault((entry.node.allocatable, state and state.machine), entry.name))
            if names[-1] == entry.name:
                empty.set_node(entry.name, entry.node)
                if report := entry.report:
                    bare = structs.replace(report, pods=(), counts=None, memory_cells=(), unplanned=(), agent=None)
                    empty.set_report(entry.name, report.source, bare)
        self._empty = empty.arrays
        self._kind = np.array([empty.entries[name].column for name in names], np.intp)

    def strandings(self) -> Iterator[Stranding]:
        shapes, entries = list(self.shapes()), self._ledger.arrays.entries
        for measure in (Measure.STRANDED_CPUS, Measure.STRANDED_GPUS):
            own = sorted((each for each in shapes if each.measure is measure), key=lambda each: -each.pods * each.size)
            asked = sum(each.pods * each.size for each in own)
            for shape in own[:_MOST_SHAPES] + [each for each in own[_MOST_SHAPES:] if each.waiting][:_MOST_SHAPES]:
                (free, slots), (whole, places) = self.slots(shape), self.slots(shape, empty=True)
                if (enough := int(free.sum() // shape.size)) <= (fit := int(slots.sum())) or not places.any():
                    continue
                usual = 1 - places.sum() / max(1, whole.sum() // shape.size)
                if 1 - fit / enough >= usual + _LEAST_EXCESS or (shape.waiting > fit):
                    left = free - slots * shape.size
                    worst = tuple(entries[at].name for at in np.argsort(-left, kind="stable")[:8] if left[at] > 0)
                    amount = float(free.sum()) * shape.units / shape.size
                    yield Stranding(shape, amount, enough, fit, shape.pods * shape.size / asked, worst)

    def slots(self, shape: PodShape, *, empty: bool = False) -> tuple[Floats, Floats]:
        """By node: how much of the shape's resource is free, and how many more such pods fit."""
        live = self._ledger.arrays
        arrays, columns = (self._empty, self._kind) if empty else (live, slice(None))
        claimed = self._claimed_gpus(live, empty) if shape.resource == _CLAIMED else None

        def room(key: str) -> Floats:
            if key == _CLAIMED and claimed is not None:
                return claimed
            found: Floats = arrays.grids[key][:, columns].clip(0) if key in arrays.grids else np.zeros((1, 1))
            return found

        request, usable = shape.pod.request, self._allowed(shape.pod)
        extra = {shape.resource: shape.size} if claimed is not None else {}
        needs = {PODS: 1, **dict(request.total), **extra}
        slots = np.full(len(live.entries), np.inf)
        for key, need in needs.items():
            slots = np.minimum(slots, room(key)[0] // need)
        for number, traits in enumerate(live.all_traits):
            least, here = cell_minimums(request, traits), live.traits == number
            if not (least.whole or least.needs):
                usable &= ~here
            elif not least.whole and here.any():
                in_cells = [
                    room(key)[1:] // need for key, need in (least.needs | extra).items() if need and key != BINDABLE
                ]
                if in_cells := [each for each in in_cells if len(each)]:
                    rows = min(map(len, in_cells))
                    by_cell = np.minimum.reduce([each[:rows] for each in in_cells]).sum(axis=0)
                    slots = np.where(here, np.minimum(slots, by_cell), slots)
        return room(shape.resource)[0] * usable, slots * usable

    def _allowed(self, pod: Pod) -> Bools:
        """By the rules that no other pod has a part in."""
        index, alone = self._ledger.constraints, structs.replace(pod, constraints=Constraints(pod.constraints.nodes))
        allowed = index.table.every().copy()
        for _, nodes in index.refusals(structs.replace(alone, labels={})):
            allowed &= ~nodes
        return allowed

    def _claimed_gpus(self, arrays: Arrays, empty: bool) -> Floats:
        grid = np.zeros((arrays.rows, len(arrays.entries)))
        for entry in arrays.entries:
            rows = [left.total if empty else left.free for left in claimable_gpus(self._ledger, entry)]
            grid[: len(rows), entry.column] = rows
        return grid

    def shapes(self) -> Iterator[PodShape]:
        ledger, shapes = self._ledger, dict[Hashable, PodShape]()
        pods = [pod for pod in self._cluster.pods.values() if not (pod.ended or pod.terminating or pod.problem)]
        claimed = {_claims_key(pod): count for pod in pods if pod.claims and (count := _claimed(ledger, pod))}
        for pod in pods:
            if comeback(pod) is Comeback.WITH_NODE:
                continue
            count = claimed.get(_claims_key(pod), 0) if pod.claims else 0
            if (shape := shapes.get(key := (pod.request, pod.constraints.nodes, count))) is None:
                total = dict(pod.request.total)
                resource = _CLAIMED if count else next(filter(is_gpu, total), CPU)
                shape = shapes[key] = PodShape(pod, resource, count or total.get(resource, 0))
            shape.pods += 1
            shape.workloads[pod.namespace, workload_of(pod) or f"Pod/{pod.name}"] += 1
            if not pod.node:
                shape.pod, shape.waiting = pod if shape.pod.node else shape.pod, shape.waiting + 1
        return (each for each in shapes.values() if each.units >= 1)


def _claims_key(pod: Pod) -> Hashable:
    return pod.namespace, tuple(each.template or each.claim for each in pod.claims)


def _claimed(ledger: Ledger, pod: Pod) -> int:
    """The GPUs that its claims were given. A waiting pod is taken to need as many as one with the same templates."""
    claims = ledger.devices.claims_of(pod)
    return sum(is_gpu_driver(each.id.driver) for claim in claims for each in claim.allocation.devices)
