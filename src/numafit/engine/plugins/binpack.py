"""`binpack`: fuller nodes rank higher."""

import numpy as np

from numafit.engine.plugins.base import Arguments, Plugin
from numafit.engine.search.index.arrays import Floats
from numafit.engine.search.index.sites import Sites
from numafit.model.resources import CPU, MEMORY


def resource_weights(arguments: Arguments, prefix: str) -> dict[str, float]:
    keys = {CPU: f"{prefix}.cpu", MEMORY: f"{prefix}.memory"}
    keys |= {name: f"{prefix}.resources.{name}" for name in arguments.words(f"{prefix}.resources")}
    # Volcano reads a negative weight as 1.
    return {
        name: 1 if arguments.text(key).startswith("-") else arguments.number(key, default=1)
        for name, key in keys.items()
    }


class Binpack(Plugin):
    def __init__(self, arguments: Arguments) -> None:
        self._weight = arguments.number("binpack.weight", default=1)
        self._weights = resource_weights(arguments, "binpack")

    def cost(self, sites: Sites) -> Floats | None:
        asked = [(name, amount) for name, amount in sites.context.request.total if self._weights.get(name)]
        if not (asked and self._weight):
            return None
        used = sum((self._weights[name] * sites.node_use(name, amount) for name, amount in asked), np.zeros(len(sites)))
        return self._weight * 100 * (1 - used / sum(self._weights[name] for name, _ in asked))
