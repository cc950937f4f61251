"""The volumes that no claim has, and the nodes where a pod's claims would find one."""

from bisect import bisect_left, insort
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import TypeAlias

import numpy as np
from msgspec import structs

from numafit.engine.constraints.table import Cache, Mask, NodeTable
from numafit.model.constraints import ClaimSpec, NodeTerm, Operator, Requirement, Selector
from numafit.model.node import Node
from numafit.model.storage import PersistentVolume

_Affinity: TypeAlias = tuple[NodeTerm, ...] | None
_Label: TypeAlias = tuple[str, str]
_Specs: TypeAlias = tuple[ClaimSpec, ...]  # of one pod, in the order in which they choose

_ANY: _Label = ("", "")  # which every node and every volume has
_KEPT_ANSWERS = 32


class _AffinityGroup:
    """The free volumes that have the same node affinity."""

    def __init__(self, sample: PersistentVolume) -> None:
        self.reaches = sample.reaches
        self.by_class: dict[str | None, list[PersistentVolume]] = {}  # the smallest first
        terms = (NodeTerm(),) if sample.affinity is None else sample.affinity
        self.anchors = {label for term in terms for label in _anchors(term.labels)}  # each of its nodes has one


class _Answer:
    def __init__(self, served: Mask, stale: set[_AffinityGroup]) -> None:
        self.served = served  # by claim and node
        self.stale = stale  # the groups that have changed since
        self.enough: set[_AffinityGroup] = set()  # those that serve all the claims by themselves


class _NodesByLabel:
    def __init__(self, nodes: Sequence[Node]) -> None:
        self.nodes = nodes
        self._columns: Cache[str, dict[str, list[int]]] = Cache(self._by_value)

    @cached_property
    def labels(self) -> list[dict[str, str]]:
        return [node.labels for node in self.nodes]

    def reached_by(self, group: _AffinityGroup) -> list[int]:
        near = (column for key, value in group.anchors for column in self._columns[key].get(value, ()))
        return [column for column in near if group.reaches(self.nodes[column])]

    def _by_value(self, key: str) -> dict[str, list[int]]:
        columns: dict[str, list[int]] = {}
        for column, labels in enumerate(self.labels):
            columns.setdefault(labels.get(key, ""), []).append(column)
        return columns


class FreeVolumes:
    """An answer is kept for all pods with like claims, and worked out again only for the nodes of changed volumes."""

    def __init__(self) -> None:
        self._table, self._nodes = NodeTable(()), _NodesByLabel(())
        self._groups: dict[_Affinity, _AffinityGroup] = {}
        self._by_anchor: dict[_Label, set[_AffinityGroup]] = {}
        self._by_label: dict[
            tuple[str | None, _Label], dict[str, _AffinityGroup]
        ] = {}  # by class and label, then by volume
        self._sizes: dict[str | None, list[int]] = {}  # by class, sorted; of taken volumes too, so that they last
        self._answers: Cache[_Specs, _Answer] = Cache(self._unanswered, _KEPT_ANSWERS)

    def set_table(self, table: NodeTable) -> None:
        self._table = table

    def count_size(self, volume: PersistentVolume, change: int) -> None:
        sizes = self._sizes.setdefault(volume.storage_class, [])
        if change > 0:
            insort(sizes, volume.size)
        else:
            del sizes[bisect_left(sizes, volume.size)]

    def set_free(self, volume: PersistentVolume, free: bool) -> None:
        if free != (volume.name in self._by_label.get((volume.storage_class, _ANY), ())):
            group = self._add(volume) if free else self._remove(volume)
            for answer in self._answers.values():
                answer.stale.add(group)
            # Groups come and go, and an answer that nobody asks for must not collect them for ever.
            for specs in [key for key, each in self._answers.items() if len(each.stale) > 2 * len(self._groups) + 64]:
                del self._answers[specs]

    def match(self, specs: _Specs, node: Node) -> list[PersistentVolume | None]:
        """The volume that each claim gets on this node."""
        near = {group for label in (_ANY, *node.labels.items()) for group in self._by_anchor.get(label, ())}
        return _match(specs, [group for group in near if group.reaches(node)])

    def served(self, specs: _Specs) -> Sequence[Mask | None]:
        """For each claim, the nodes where it gets a volume. The masks are read-only, and None is no node."""
        if not any((spec.storage_class, _ANY) in self._by_label for spec in specs):
            return [None] * len(specs)
        if self._nodes.nodes is not self._table.nodes:
            old, self._nodes = self._nodes, _NodesByLabel(self._table.nodes)
            if old.labels != self._nodes.labels:  # most changes to a node are to its images or taints
                self._answers.clear()
        specs = tuple(map(self._rounded, specs))
        answer, doubtful = self._answers[specs], set[int]()
        for group in answer.stale:
            if not all(_match(specs, [group])):
                answer.enough.discard(group)
                doubtful.update(self._nodes.reached_by(group))
            elif group not in answer.enough:  # more volumes beside these never leave a claim without one
                answer.enough.add(group)
                answer.served[:, self._nodes.reached_by(group)] = True
        answer.stale.clear()
        for column in doubtful:
            answer.served[:, column] = [each is not None for each in self.match(specs, self._nodes.nodes[column])]
        return list(answer.served)

    def _rounded(self, spec: ClaimSpec) -> ClaimSpec:
        """Up to the size of some volume, so that claims of many sizes share a few answers."""
        sizes = self._sizes.get(spec.storage_class, [])
        index = bisect_left(sizes, spec.size)
        return structs.replace(spec, size=sizes[index] if index < len(sizes) else 1 + max(sizes[-1:], default=0))

    def _unanswered(self, specs: _Specs) -> _Answer:
        keys = {(spec.storage_class, label) for spec in specs for label in _anchors(spec.selector)}
        groups = {group for key in keys for group in self._by_label.get(key, {}).values()}
        return _Answer(np.zeros((len(specs), self._table.size), np.bool_), groups)

    def _add(self, volume: PersistentVolume) -> _AffinityGroup:
        if (group := self._groups.get(volume.affinity)) is None:
            group = self._groups[volume.affinity] = _AffinityGroup(volume)
            for label in group.anchors:
                self._by_anchor.setdefault(label, set()).add(group)
        insort(group.by_class.setdefault(volume.storage_class, []), volume, key=_rank)
        for key in _keys(volume):
            self._by_label.setdefault(key, {})[volume.name] = group
        return group

    def _remove(self, volume: PersistentVolume) -> _AffinityGroup:
        group = self._groups[volume.affinity]
        for key in _keys(volume):
            del self._by_label[key][volume.name]
            if not self._by_label[key]:
                del self._by_label[key]
        volumes = group.by_class[volume.storage_class]
        del volumes[bisect_left(volumes, _rank(volume), key=_rank)]
        if not any(group.by_class.values()):
            del self._groups[volume.affinity]
            for label in group.anchors:
                self._by_anchor[label].remove(group)
                if not self._by_anchor[label]:
                    del self._by_anchor[label]
        return group


def _match(specs: _Specs, groups: Sequence[_AffinityGroup]) -> list[PersistentVolume | None]:
    """Each claim in turn takes the smallest that suits it. As in kube-scheduler, none goes back on its choice."""
    chosen: list[PersistentVolume | None] = []
    for spec in specs:
        firsts = (next(_suiting(spec, group, chosen), None) for group in groups)
        chosen.append(min(filter(None, firsts), key=_rank, default=None))
    return chosen


def _suiting(
    spec: ClaimSpec, group: _AffinityGroup, chosen: list[PersistentVolume | None]
) -> Iterator[PersistentVolume]:
    volumes = group.by_class.get(spec.storage_class, [])
    for index in range(bisect_left(volumes, (spec.size, ""), key=_rank), len(volumes)):
        if volumes[index].suits(spec) and volumes[index] not in chosen:
            yield volumes[index]


def _rank(volume: PersistentVolume) -> tuple[int, str]:
    return volume.size, volume.name


def _keys(volume: PersistentVolume) -> set[tuple[str, _Label]]:
    return {(volume.storage_class, label) for label in (_ANY, *volume.labels.items())}


def _anchors(selector: Selector) -> Iterable[_Label]:
    """Labels of which all that it matches have one."""
    listed = [each for each in selector.requirements if each.operator is Operator.IN]
    narrowest = min(listed, key=_breadth, default=None)
    return [(narrowest.key, value) for value in narrowest.values] if narrowest else [_ANY]


def _breadth(requirement: Requirement) -> tuple[bool, int]:
    """A guess from its key: a local volume's affinity may name its zone beside its node."""
    return not requirement.key.endswith(("hostname", "node")), len(requirement.values)
