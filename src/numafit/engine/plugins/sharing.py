"""`drf`, `proportion`, `capacity` and `overcommit`: how jobs and queues share the cluster."""

from msgspec import structs

from numafit.engine.plugins.base import Arguments, Plugin
from numafit.engine.plugins.rules import Rules, Sharing
from numafit.model.errors import InputError


class Drf(Plugin):
    def __init__(self, arguments: Arguments) -> None:
        self._orders = arguments.flag("enableJobOrder")
        if arguments.flag("enableHierarchy", default=False):
            arguments.warnings.append("enableHierarchy has no effect, since only the plugin capacity nests Queues")

    def adjust(self, rules: Rules) -> Rules:
        return structs.replace(rules, drf=self._orders)


class Proportion(Plugin):
    def __init__(self, arguments: Arguments) -> None:
        self._sharing = Sharing(
            by_weight=True,
            orders=arguments.flag("enableQueueOrder"),
            reclaims=arguments.flag("enableReclaimable"),
            caps=arguments.flag("enabledAllocatable"),
        )

    def adjust(self, rules: Rules) -> Rules:
        if rules.sharing:
            raise InputError("proportion and capacity both set the queues' shares; keep one of them")
        return structs.replace(rules, sharing=self._sharing)


class DeservedCapacity(Proportion):
    def __init__(self, arguments: Arguments) -> None:
        super().__init__(arguments)
        nested = arguments.flag("enableHierarchy", default=False)
        levels = int(arguments.number("ancestorReclaimLevel", default=0)) * nested
        self._sharing = structs.replace(self._sharing, by_weight=False, caps=False, nested=nested, levels=levels)


class Overcommit(Plugin):
    def __init__(self, arguments: Arguments) -> None:
        self._factor = arguments.number("overcommit-factor", default=1.2)
        if self._factor < 1:
            arguments.warnings.append("an overcommit-factor below 1 counts as 1.2, as in Volcano")
            self._factor = 1.2

    def adjust(self, rules: Rules) -> Rules:
        return structs.replace(rules, overcommit=self._factor)
