"""`pci`: a pod without devices keeps away from free ones, which are useless once the CPUs beside them are gone.

A pod with claims goes where it leaves the most whole groups of devices free.
"""

from functools import reduce
from operator import add

import numpy as np
from msgspec import structs

from numafit.engine.plugins.base import Arguments, Plugin
from numafit.engine.plugins.rules import Rules
from numafit.engine.search.index.arrays import CLAIMABLE, Floats
from numafit.engine.search.index.sites import Sites

# Each term is smaller than any step of the one before: the node has some, its cell's count, the node's count.
_ON_THE_NODE, _IN_THE_CELL, _NODE_COUNT = 30, 69.99, 0.01


class Pci(Plugin):
    def __init__(self, arguments: Arguments) -> None:
        self._weight = arguments.number("pci.weight", "weight", default=1)
        self._counted = arguments.words("pci.resources")
        self._ignored = arguments.words("pci.ignore")

    def adjust(self, rules: Rules) -> Rules:
        virtual = () if self._counted else rules.virtual_patterns
        return structs.replace(
            rules,
            spare_devices=self._weight > 0,
            device_patterns=self._counted or rules.device_patterns,
            virtual_patterns=virtual + self._ignored,
        )

    def cost(self, sites: Sites) -> Floats | None:
        if self._weight and (groups := sites.context.broken_groups) is not None:
            broken: Floats = groups[sites.row, sites.column]
            return self._weight * 100 * broken / (broken + 1)
        devices = sites.context.devices + (CLAIMABLE,) * (CLAIMABLE in sites.context.arrays.grids and not self._counted)
        if not (self._weight and devices) or any(name in devices for name, _ in sites.context.request.total):
            return None
        node: Floats = reduce(add, [np.maximum(sites.node_free(name), 0) for name in devices])
        if not node.any():
            return node
        cell = np.minimum(node, reduce(add, map(sites.free, devices)))
        points: Floats = _ON_THE_NODE * (node > 0) + _IN_THE_CELL * cell / (cell + 1) + _NODE_COUNT * node / (node + 1)
        return self._weight * points
