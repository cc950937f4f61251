"""The nodes as arrays, each built when it is first needed."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cached_property
from typing import TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from numafit.model.constraints import NodeTerm, Operator, Requirement, Selector
from numafit.model.node import Node, Taint
from numafit.model.refusal import Refusal

Mask: TypeAlias = NDArray[np.bool_]
CountArray: TypeAlias = NDArray[np.int32]
Scores: TypeAlias = NDArray[np.float64]
FilterMask: TypeAlias = tuple[Refusal, Mask]

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")

MAX_SCORE = 100
CACHED_ARRAYS = 128


class Cache(dict[K, V]):
    """Builds a missing value, and forgets the oldest when it is full. A hit costs one dictionary look-up."""

    def __init__(self, build: Callable[[K], V], size: int = CACHED_ARRAYS) -> None:
        self._build, self._size = build, size

    def __missing__(self, key: K) -> V:
        value = self._build(key)
        if len(self) >= self._size:
            del self[next(iter(self))]
        self[key] = value
        return value


class Column:
    """One text of every node as a number. Nodes with the same number form a domain; 0 stands for no text."""

    def __init__(self, values: Iterable[str | None]) -> None:
        numbers: dict[str | None, int] = {None: 0}
        self.codes = np.array([numbers.setdefault(value, len(numbers)) for value in values], np.intp)
        self.numbers = numbers
        self.present: Mask = self.codes != 0

    def accepted(self, requirement: Requirement) -> Mask:
        if requirement.operator in (Operator.GT, Operator.LT):
            return np.array([requirement.accepts(value) for value in self.numbers])[self.codes]
        if requirement.operator in (Operator.EXISTS, Operator.DOES_NOT_EXIST):
            return self.present if requirement.operator is Operator.EXISTS else ~self.present
        listed = np.zeros(len(self.numbers), np.bool_)
        listed[[self.numbers[value] for value in requirement.values if value in self.numbers]] = True
        return (listed if requirement.operator is Operator.IN else ~listed)[self.codes]

    def totals(self, amounts: CountArray | Mask | Scores) -> Scores:
        """The sum of `amounts` by domain number. Nodes without the text add to nothing."""
        totals = np.bincount(self.codes, amounts, len(self.numbers)).astype(np.float64, copy=False)
        totals[0] = 0
        return totals

    def around(self, amounts: CountArray) -> Scores:
        """For each node, the sum of `amounts` over its domain."""
        return self.totals(amounts)[self.codes]


class NodeTable:
    """Holds for one list of nodes. Any change to them makes a new table."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self.nodes = nodes
        self.size = len(nodes)
        self.labels: Cache[str, Column] = Cache(lambda key: Column(node.labels.get(key) for node in nodes))
        self.lacking: Cache[str, Mask] = Cache(lambda name: np.array([name not in n.features for n in nodes], np.bool_))

    @cached_property
    def positions(self) -> dict[str, int]:
        return {node.name: position for position, node in enumerate(self.nodes)}

    @cached_property
    def cordoned(self) -> Mask:
        return np.array([node.unschedulable for node in self.nodes], np.bool_)

    @cached_property
    def taints(self) -> tuple[list[tuple[Taint, ...]], NDArray[np.intp]]:
        """The distinct lists of taints, and each node's index into them."""
        numbers: dict[tuple[Taint, ...], int] = {}
        codes = np.array([numbers.setdefault(node.taints, len(numbers)) for node in self.nodes], np.intp)
        return list(numbers), codes

    def every(self, value: bool = True) -> Mask:
        return np.full(self.size, value)

    def named(self, names: Iterable[str]) -> Mask:
        mask, positions = self.every(False), self.positions
        mask[[positions[name] for name in names if name in positions]] = True
        return mask

    def selected(self, selector: Selector) -> Mask:
        mask = self.every()
        for requirement in selector.requirements:
            mask &= self.labels[requirement.key].accepted(requirement)
        return mask

    def matching(self, terms: Iterable[NodeTerm] | None) -> Mask:
        """The nodes that match any of the terms. None is every node."""
        mask = self.every(terms is None)
        for term in terms or ():
            matches = self.selected(term.labels)
            for requirement in term.name:
                matches &= self.named(requirement.values) == (requirement.operator is Operator.IN)
            mask |= matches
        return mask
