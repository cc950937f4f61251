"""Which placed pods a selector matches, and which selectors match a pod, without a walk over all of either."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Generic, TypeAlias

from msgspec import Struct

from numafit.engine.constraints.node_counts import NodeCounts
from numafit.engine.constraints.table import Cache, CountArray, K, NodeTable
from numafit.model.constraints import NOTHING, Namespace, Operator, PodSelector
from numafit.model.pod import Pod

PlacedPods: TypeAlias = Callable[[], Iterable[tuple[Pod, str]]]

_NAME_LABEL = "kubernetes.io/metadata.name"
_NAMESPACE, _ANY_POD = " namespace", " any"  # used like label keys, which cannot have spaces
_KEPT_QUERIES = 512
_KEPT_KEYS = 16
_WALKS_BEFORE_FILING = 8


def _anchor(selector: PodSelector) -> tuple[str, frozenset[str]]:
    """A key, and the values of which every matching pod has one."""
    listed = [item for item in selector.labels.requirements if item.operator is Operator.IN]
    if listed:
        narrowest = min(listed, key=lambda item: len(item.values))
        return narrowest.key, narrowest.values
    if selector.namespace_labels == NOTHING:
        return _NAMESPACE, selector.namespaces
    return _ANY_POD, frozenset([""])


def _value(pod: Pod, key: str) -> str | None:
    return pod.namespace if key == _NAMESPACE else "" if key == _ANY_POD else pod.labels.get(key)


class SelectorIndex(Generic[K]):
    """Items filed under their selector's anchor, so that a pod meets only those that might match it."""

    def __init__(self) -> None:
        self.by_key: dict[str, dict[str | None, dict[K, None]]] = {}

    def add(self, selector: PodSelector, item: K) -> None:
        key, values = _anchor(selector)
        for value in values:
            self.by_key.setdefault(key, {}).setdefault(value, {})[item] = None

    def remove(self, selector: PodSelector, item: K) -> None:
        key, values = _anchor(selector)
        for value in values:
            _unfile(self.by_key[key], value, item)
            if not self.by_key[key]:
                del self.by_key[key]

    def candidates(self, pod: Pod) -> Iterator[K]:
        for key, by_value in self.by_key.items():
            yield from by_value.get(_value(pod, key), ())


def _unfile(shelves: dict[str | None, dict[K, None]], value: str | None, item: K) -> None:
    del shelves[value][item]
    if not shelves[value]:
        del shelves[value]


class Query(Struct, frozen=True, cache_hash=True):
    """The pods that match all of the selectors."""

    selectors: tuple[PodSelector, ...]
    terminating: bool = True  # whether pods that are being deleted count


class PodCounts:
    """Counts matching pods by node. It stores nothing until it is first asked."""

    def __init__(self, placed: PlacedPods) -> None:
        self._placed = placed
        self._namespaces: dict[str, dict[str, str]] = {}
        self._counts: NodeCounts[Query] = NodeCounts()
        self._queries: dict[Query, None] = {}  # oldest first
        self._index: SelectorIndex[Query] = SelectorIndex()
        self._walks: Cache[str, Iterator[int]] = Cache(lambda _: itertools.count())  # by label key
        self._pods: dict[str, dict[str, dict[tuple[str, str], Pod]]] = {}  # by label key, value, and UID with node
        self.active = False

    def set_table(self, table: NodeTable) -> None:
        self._counts.set_table(table)

    def set_namespace(self, namespace: Namespace) -> None:
        before = self._namespace_labels(namespace.name)
        after = namespace.labels | {_NAME_LABEL: namespace.name}
        if namespace.labels:
            self._namespaces[namespace.name] = after
        else:
            self._namespaces.pop(namespace.name, None)
        for query in list(self._queries):
            by_label = (selector.namespace_labels for selector in query.selectors)
            if any(selector.matches(before) != selector.matches(after) for selector in by_label):
                self._forget(query)

    def count(self, pod: Pod, node: str, change: int) -> None:
        for key, by_value in self._pods.items():
            if (value := _value(pod, key)) is None:
                continue
            pods = by_value.setdefault(value, {})
            if change > 0:
                pods[pod.uid, node] = pod
            else:
                pods.pop((pod.uid, node), None)
                if not pods:
                    del by_value[value]
        for query in self._index.candidates(pod):
            if self._counted(query, pod):
                self._counts.add(query, node, change)

    def matches(self, selector: PodSelector, pod: Pod) -> bool:
        return selector.labels.matches(pod.labels) and (
            pod.namespace in selector.namespaces
            or selector.namespace_labels.matches(self._namespace_labels(pod.namespace))
        )

    def by_node(self, query: Query) -> CountArray:
        if query not in self._queries:
            self._start(query)
        return self._counts.arrays[query]

    def _namespace_labels(self, name: str) -> dict[str, str]:
        return self._namespaces.get(name) or {_NAME_LABEL: name}

    def _counted(self, query: Query, pod: Pod) -> bool:
        return (query.terminating or not pod.terminating) and all(self.matches(each, pod) for each in query.selectors)

    def _start(self, query: Query) -> None:
        if len(self._queries) >= _KEPT_QUERIES:
            self._forget(next(iter(self._queries)))
        self.active = True
        self._queries[query] = None
        self._index.add(query.selectors[0], query)
        for pod, node in self.candidates(query.selectors[0]):
            if self._counted(query, pod):
                self._counts.add(query, node, 1)

    def _forget(self, query: Query) -> None:
        del self._queries[query]
        self._index.remove(query.selectors[0], query)
        self._counts.forget(query)

    def candidates(self, selector: PodSelector) -> Iterable[tuple[Pod, str]]:
        """A few selectors on a key each walk over all pods, which stores nothing. Many get the pods filed by it."""
        key, values = _anchor(selector)
        if not values:
            return ()
        if key not in self._pods:
            if next(self._walks[key]) < _WALKS_BEFORE_FILING:
                return ((pod, node) for pod, node in self._placed() if _value(pod, key) in values)
            self._file_by(key)
        by_value = self._pods[key]
        return ((pod, node) for value in values for (_, node), pod in by_value.get(value, {}).items())

    def _file_by(self, key: str) -> None:
        if len(self._pods) >= _KEPT_KEYS:
            del self._pods[next(iter(self._pods))]
        by_value = self._pods[key] = {}
        for pod, node in self._placed():
            if (value := _value(pod, key)) is not None:
                by_value.setdefault(value, {})[pod.uid, node] = pod
