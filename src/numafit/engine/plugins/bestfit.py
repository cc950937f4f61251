"""`bestfit`: the cell with the least left over ranks highest, or with `spread` the one with the most."""

import numpy as np

from numafit.engine.kubelet import UNKNOWN_MEMORY
from numafit.engine.plugins.base import Arguments, Plugin
from numafit.engine.search.index.arrays import Floats
from numafit.engine.search.index.sites import ScoreContext, Sites
from numafit.model.errors import InputError, shown
from numafit.model.resources import CPU, MEMORY


class BestFit(Plugin):
    def __init__(self, arguments: Arguments) -> None:
        self._weight = arguments.number("bestfit.weight", "weight", default=1)
        strategy = arguments.text("bestfit.strategy", default="pack")
        if strategy not in ("pack", "spread"):
            raise InputError(f"bestfit.strategy is {shown(strategy)}; write pack or spread")
        self._spread = strategy == "spread"
        self._counts_devices = arguments.flag("bestfit.devices")

    def basis(self, context: ScoreContext) -> object:
        return self, *map(context.arrays.scale, (CPU, MEMORY, *context.devices))

    def cost(self, sites: Sites) -> Floats | None:
        if not self._weight:
            return None
        arrays, devices = sites.context.arrays, sites.context.devices if self._counts_devices else ()
        memory = sites.free(MEMORY)
        free = sites.free(CPU) / arrays.scale(CPU)
        free += np.where(memory < UNKNOWN_MEMORY / 2, memory, 0) / arrays.scale(MEMORY)
        for resource in devices:
            free += sites.free(resource) / arrays.scale(resource)
        points = free * (100 / (2 + len(devices)))
        return self._weight * (100 - points if self._spread else points)
