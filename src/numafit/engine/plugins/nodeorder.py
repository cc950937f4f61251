"""`nodeorder`: kube-scheduler's own scores, with Volcano's weights."""

import numpy as np

from numafit.engine.plugins.base import Arguments, Plugin
from numafit.engine.search.index.arrays import Floats
from numafit.engine.search.index.sites import Sites
from numafit.model.resources import CPU, MEMORY

_PREFERENCES = {"nodeaffinity": 2, "podaffinity": 2, "tainttoleration": 3, "imagelocality": 1, "podtopologyspread": 2}


class NodeOrder(Plugin):
    lasting = False

    def __init__(self, arguments: Arguments) -> None:
        self._least = arguments.number("leastrequested.weight", default=1)
        self._most = arguments.number("mostrequested.weight", default=0)
        self._balanced = arguments.number("balancedresource.weight", default=1)
        weights = {name: arguments.number(f"{name}.weight", default=weight) for name, weight in _PREFERENCES.items()}
        self.preferences = {name: weight for name, weight in weights.items() if weight}

    def cost(self, sites: Sites) -> Floats | None:
        terms = [
            self.preferences[name] * (100 - scores.take(sites.column))
            for name, scores in sites.context.preferences.items()
            if name in self.preferences
        ]
        if self._least or self._most or self._balanced:
            total = dict(sites.context.request.total)
            cpu, memory = (sites.node_use(resource, total.get(resource, 0)) for resource in (CPU, MEMORY))
            used = (cpu + memory) * 50
            terms += [self._least * used, self._most * (100 - used), self._balanced * 50 * np.abs(cpu - memory)]
        return sum(terms[1:], terms[0]) if terms else None
