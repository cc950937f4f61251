"""`numa-aware`: fewer cells rank higher."""

from numafit.engine.plugins.base import Arguments, Plugin
from numafit.engine.search.index.arrays import Floats
from numafit.engine.search.index.sites import Sites
from numafit.model.request import Policy


class NumaAware(Plugin):
    def __init__(self, arguments: Arguments) -> None:
        self._weight = arguments.number("numa-aware.weight", "weight", default=1)

    def cost(self, sites: Sites) -> Floats | None:
        if not self._weight or sites.context.request.alignment.policy is Policy.NONE:
            return None
        # One cell against two is 50 points, as in Volcano, whose scale depends on the other candidates.
        return self._weight * 100 * (1 - 1 / sites.width)
