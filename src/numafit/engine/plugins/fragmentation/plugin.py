"""`fragmentation`: a site costs what the kinds of pod in the cluster lose if this pod goes there."""

from collections.abc import Hashable

from numafit.engine.plugins.base import Arguments, Plugin
from numafit.engine.plugins.fragmentation.prices import Prices, is_small
from numafit.engine.search.index.arrays import Floats
from numafit.engine.search.index.sites import ScoreContext, Sites
from numafit.model.resources import PODS

_SHORTEST_LIFE = 48  # changes that a large fleet's prices last for, so that working them out costs little


class Fragmentation(Plugin):
    def __init__(self, arguments: Arguments) -> None:
        self._weight = arguments.number("fragmentation.weight", "weight", default=1)

    def cost(self, sites: Sites) -> Floats | None:
        prices = self._prices(sites.context)
        return prices.points(sites) * self._weight if prices else None

    def basis(self, context: ScoreContext) -> object:
        return self, self._prices(context)

    def _prices(self, context: ScoreContext) -> Prices | None:
        if not self._weight or len(context.mix) < 2:  # a pod takes one slot of its own kind wherever it goes
            return None
        priced = context.mix.prices
        if not (isinstance(priced, _Priced) and priced.holds_for(context)):
            priced = context.mix.prices = _Priced(context)
        return priced.prices


class _Priced:
    """Prices, and what they were worked out from. Only a change in the cluster ages them, never a question."""

    def __init__(self, context: ScoreContext) -> None:
        self.prices = Prices(context)
        arrays, mix = context.arrays, context.mix
        self._basis = self._basis_of(context)
        self._changes, self._pod_room = mix.changes, arrays.grid(PODS)[0].sum()
        # The first few pods each tell much about the mix.
        self._life = min(1 + mix.pods // 2, max(_SHORTEST_LIFE, len(arrays.entries) // 8, len(mix) // 2))
        self._kinds = len(mix)
        self._checked: Hashable = None

    def holds_for(self, context: ScoreContext) -> bool:
        arrays, mix = context.arrays, context.mix
        if (now := (arrays.writes, mix.changes, len(mix), context.devices)) == self._checked:
            return True
        if self._basis != self._basis_of(context):
            return False
        placed = abs(arrays.grid(PODS)[0].sum() - self._pod_room)
        # A new kind is news too, and may need the very nodes that are about to be broken up.
        news = _SHORTEST_LIFE * (self._kinds < len(mix) <= 2 * _SHORTEST_LIFE)
        holds = bool(max(mix.changes - self._changes, placed) + news < self._life)
        self._checked = now if holds else None
        return holds

    def _basis_of(self, context: ScoreContext) -> Hashable:
        """What must not have changed at all. In a small fleet that is everything, so history plays no part."""
        arrays = context.arrays
        if not is_small(arrays):
            return context.devices
        rooms = (arrays.grid(resource).tobytes() for resource in self.prices.resources)
        return context.devices, context.mix.changes, *rooms
