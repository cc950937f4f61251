"""A configuration, ready to use."""

from msgspec import Struct, structs

from numafit.engine.plugins.base import Plugin
from numafit.engine.plugins.rules import Rules
from numafit.engine.search.index.arrays import Floats
from numafit.engine.search.index.sites import Sites
from numafit.model.refusal import Reason


class Level(Struct, frozen=True):
    """Plugins, by name, whose costs are added up."""

    plugins: dict[str, Plugin]

    def cost(self, sites: Sites) -> Floats | None:
        total = None
        for plugin in self.plugins.values():
            if (cost := plugin.cost(sites)) is not None:
                total = cost if total is None else total + cost
        return total


class Config(Struct, frozen=True):
    levels: tuple[Level, ...]  # each only breaks the ties of those before it
    rules: Rules
    preferences: frozenset[str] = frozenset()  # the preferred terms that some plugin weighs
    warnings: tuple[str, ...] = ()

    def ignoring(self, *reasons: Reason) -> "Config":
        return structs.replace(self, rules=structs.replace(self.rules, ignored=self.rules.ignored.union(reasons)))
