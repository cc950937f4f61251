"""`priority`: higher priority goes first, and may preempt lower."""

from msgspec import structs

from numafit.engine.plugins.base import Arguments, Plugin
from numafit.engine.plugins.rules import Rules


class Priority(Plugin):
    def __init__(self, arguments: Arguments) -> None:
        self._orders = arguments.flag("enableJobOrder") | arguments.flag("enableTaskOrder")
        self._preempts = arguments.flag("enablePreemptable")

    def adjust(self, rules: Rules) -> Rules:
        return structs.replace(rules, priority_order=self._orders, preempt=rules.preempt and self._preempts)
