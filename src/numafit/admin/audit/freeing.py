"""What would let one more pod of a shape use stranded room, tried in an overlay of the ledger."""

from collections.abc import Iterator, Sequence
from itertools import count, islice

from msgspec import structs

from numafit.admin.audit.findings import Advice
from numafit.admin.audit.stranded import FreeRoom, Stranding
from numafit.cycle.cache.cluster import Cluster
from numafit.cycle.defrag.policy import Movable
from numafit.cycle.explain import variants
from numafit.cycle.gangs.admission import Gang
from numafit.cycle.placement.gang import place_gang
from numafit.cycle.placement.state import CycleState
from numafit.engine.fit.result import Fit
from numafit.engine.nodes.node_info import NodeInfo
from numafit.engine.search.filters import Filters
from numafit.formats.annotations.dialects import native
from numafit.model.moves import MovePolicy
from numafit.model.owners import move_policy, successor
from numafit.model.pod import Pod
from numafit.model.request import Request
from numafit.model.resources import CPU, MEMORY, describe_amount
from numafit.render.pods import short_name
from numafit.render.text import some_of

_MOST_NODES, _MOST_SINGLES, _MOST_MOVED, _MOST_FILLED = 4, 16, 4, 64
_SMALLEST_SHARE = 0.5  # of its request; a pod that is smaller still is another pod


class Freeing:
    def __init__(self, cluster: Cluster, room: FreeRoom, stranding: Stranding) -> None:
        self._cluster, self._ledger, self._room, self._stranding = cluster, cluster.ledger, room, stranding
        self._serials, self._policy = count(), Movable(cluster, stranding.shape.pod)

    def advice(self) -> Advice:
        """Moving other pods costs the shape nothing, so that comes first."""
        entries = [self._ledger.entries[name] for name in self._stranding.nodes[:_MOST_NODES]]
        for way in (self._by_moving, self._by_loosening, self._by_shrinking):
            for entry in entries:
                with self._ledger.overlay():
                    if found := self._fill(entry) and way(entry):
                        return found
        return Advice("No move of other pods, and no small change to these, was found that would use the room.")

    def _fill(self, entry: NodeInfo) -> bool:
        """With such pods, until only the stranded room is left."""
        for _ in range(_MOST_FILLED):
            if not (fit := self._fit(entry, probe := self._probe())):
                return True
            self._ledger.place(probe, entry.name, fit.placement)
        return False

    def _by_moving(self, entry: NodeInfo) -> Advice | None:
        before = self._slots()
        for pods in self._sets_to_move(entry):
            if self._policy.price(pods) is None:
                continue
            with self._ledger.overlay():
                for pod in pods:
                    self._ledger.remove(pod.uid)
                if not (fit := self._fit(entry, probe := self._probe())):
                    continue
                self._ledger.place(probe, entry.name, fit.placement)
                homes = [home for pod in pods if (home := self._rehouse(pod, entry))]
                # The replacements must not take the room of another such pod.
                if len(homes) == len(pods) and self._slots() >= before:
                    names = some_of([short_name(pod.key) for pod in pods])
                    text = (
                        f"Move {names} off {entry.name}; `numafit defrag` plans such moves for a pod that waits. "
                        f"Tried: there is room on {some_of(list(dict.fromkeys(homes)))}, "
                        f"and one more such pod then fits on {entry.name}."
                    )
                    return Advice(text, True, {"move": [pod.key for pod in pods]})
        return None

    def _sets_to_move(self, entry: NodeInfo) -> Iterator[Sequence[Pod]]:
        """Single pods, the smallest first; then the first few of each cell."""
        pods = sorted(
            (each.pod for each in entry.pods.values() if self._may_evict(each.pod)),
            key=lambda pod: dict(pod.request.total).get(CPU, 0),
        )
        by_cell: dict[tuple[int, ...], list[Pod]] = {}
        for pod in pods:
            by_cell.setdefault(entry.holdings[pod.uid].cells if pod.uid in entry.holdings else (), []).append(pod)
        unlike = {(pod.request, cells): pod for cells, own in by_cell.items() for pod in own}
        yield from ([pod] for pod in islice(unlike.values(), _MOST_SINGLES))
        yield from (own[:size] for size in range(2, _MOST_MOVED + 1) for own in by_cell.values() if len(own) >= size)

    def _may_evict(self, pod: Pod) -> bool:
        return bool(pod.node) and move_policy(pod) is MovePolicy.EVICT and self._policy.may_go(pod)

    def _rehouse(self, pod: Pod, entry: NodeInfo) -> str:
        others = ~self._ledger.constraints.table.named([entry.name])
        placed = place_gang(CycleState(self._cluster, Gang([successor(pod)]), others))
        return placed[0].choice.entry.name if isinstance(placed, list) else ""

    def _by_loosening(self, entry: NodeInfo) -> Advice | None:
        request = self._stranding.shape.pod.request
        for alignment in variants.looser_policies(request.alignment):
            if self._fit(entry, self._probe(structs.replace(request, alignment=alignment))):
                text = f"If they can span cells, give them {native.POLICY}: {alignment.policy}. {_one_more(entry)}"
                return Advice(text, True, {"annotations": {native.POLICY: str(alignment.policy)}})
        return None

    def _by_shrinking(self, entry: NodeInfo) -> Advice | None:
        request = self._stranding.shape.pod.request
        for resource, size in request.total:
            caps = variants.caps(request, resource)[::-1]
            for cap in caps[:: max(1, len(caps) // 64)] if resource != MEMORY else _round_sizes(size):
                if cap < _SMALLEST_SHARE * size or cap not in caps:
                    break
                if self._fit(entry, self._probe(smaller := variants.capped(request, resource, cap))):
                    what = f"{resource}: {describe_amount(resource, cap)}"
                    text = f"If they can do with {what}, ask for that. {_one_more(entry)}"
                    return Advice(text, True, {"resources": variants.resource_edits(request, smaller)})
        return None

    def _probe(self, request: Request | None = None) -> Pod:
        pod = successor(self._stranding.shape.pod)
        return structs.replace(pod, uid=f"{pod.uid} {next(self._serials)}", request=request or pod.request)

    def _fit(self, entry: NodeInfo, pod: Pod) -> Fit | None:
        outcome = Filters(self._ledger, self._cluster.config, pod).check(entry)
        return outcome if isinstance(outcome, Fit) else None

    def _slots(self) -> float:
        return float(self._room.slots(self._stranding.shape)[1].sum())


def _round_sizes(size: int) -> list[int]:
    return [size * eighths // 8 >> 20 << 20 for eighths in range(7, 3, -1)]


def _one_more(entry: NodeInfo) -> str:
    return f"Tried: one more then fits on {entry.name}."
