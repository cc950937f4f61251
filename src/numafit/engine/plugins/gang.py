"""`gang`: a PodGroup starts whole or not at all."""

from msgspec import structs

from numafit.engine.plugins.base import Arguments, Plugin
from numafit.engine.plugins.rules import Rules


class GangPlugin(Plugin):
    def __init__(self, arguments: Arguments) -> None:
        self._enabled = arguments.flag("enableJobReady")
        self._reserve_after = arguments.number("gang.reserveAfterSeconds", default=Rules().reserve_after)
        self._complete_within = arguments.number("gang.completeWithinSeconds", default=Rules().complete_within)

    def adjust(self, rules: Rules) -> Rules:
        return structs.replace(
            rules, gangs=self._enabled, reserve_after=self._reserve_after, complete_within=self._complete_within
        )
