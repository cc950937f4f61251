"""The orders to move pods, and what follows from them."""

from numafit.model.moves import MoveOrder, OrderPhase

HOUR = 3600.0


class MoveOrders:
    def __init__(self) -> None:
        self.orders: dict[str, MoveOrder] = {}
        self.now = 0.0  # the time, as the shell last gave it; without one, every move counts as recent
        self.replacements: dict[str, float] = {}  # by the UID of a pod that replaces a moved one: its order's start

    def first(self, phase: OrderPhase) -> MoveOrder | None:
        found = (order for order in self.orders.values() if order.phase is phase)
        return min(found, key=lambda order: (order.created, order.name), default=None)

    def made_unasked(self) -> int:
        """The moves of the last hour. Orders are kept that long, so a restart changes nothing."""
        recent = (each for each in self.orders.values() if each.unasked and each.started > self.now - HOUR)
        return sum(len(order.plan.moves) for order in recent)
