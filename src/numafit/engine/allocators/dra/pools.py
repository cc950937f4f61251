"""The drivers' pools, put together from their slices."""

from collections import Counter
from collections.abc import Iterable

from numafit.model.dra import CPU_DRIVER, Reach, ResourceSlice
from numafit.model.node import Node


class ResourcePool:
    """Only its newest generation counts. One that is incomplete or contradicts itself serves nothing."""

    def __init__(self, slices: Iterable[ResourceSlice]) -> None:
        every = sorted(slices, key=lambda each: (-each.generation, each.name))
        newest = [each for each in every if each.generation == every[0].generation]
        self.key = newest[0].driver, newest[0].pool
        self.devices = [device for each in newest for device in each.devices]
        self.counters = {
            (name, counter): amount
            for each in newest
            for name, counters in each.counter_sets
            for counter, amount in counters
        }
        reaches = {device.reach for device in self.devices} | {Reach(each.node) for each in newest if each.node}
        self.nodes = frozenset(reach.node for reach in reaches if reach.node)
        self.attached = any(not reach.node for reach in reaches)  # over a network, to nodes that it does not name
        self.pins_cpus = self.key[0] == CPU_DRIVER
        self.fault = self._fault(newest)

    def _fault(self, newest: list[ResourceSlice]) -> str:
        sets = Counter(name for each in newest for name, _ in each.counter_sets)
        if len(newest) != newest[0].slice_count:
            return f"has {len(newest)} of its {newest[0].slice_count} slices"
        if len({device.id for device in self.devices}) < len(self.devices) or sets.total() > len(sets):
            return "lists a name twice"
        if any(draw[:2] not in self.counters for device in self.devices for draw in device.counters):
            return "lacks a counter that its devices consume"
        return ""


def reaches(reach: Reach, node: Node) -> bool:
    if reach.node or reach.terms is None:
        return reach.node in ("", node.name)
    return any(
        term.labels.matches(node.labels) and all(each.accepts(node.name) for each in term.name) for term in reach.terms
    )
