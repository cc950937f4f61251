"""Moves of running pods that make room for a waiting one, and the orders to carry them out."""

from enum import StrEnum

from msgspec import Struct, field


class MovePolicy(StrEnum):
    NEVER = "never"
    EVICT = "evict"
    REPIN = "repin"


class Place(Struct, frozen=True):
    node: str
    cells: tuple[int, ...] = ()


class PodMove(Struct, frozen=True):
    namespace: str
    name: str
    how: MovePolicy
    source: Place = field(name="from")
    target: Place = field(name="to")
    uid: str = ""
    owner: str = ""  # by which its replacement is known

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"


class MovePlan(Struct, frozen=True):
    """Once the moved pods have left, the waiting ones fit in the order given, and then the moved ones in theirs."""

    moves: tuple[PodMove, ...] = ()
    places: dict[str, Place] = {}  # of the waiting pods, by UID

    @property
    def destinations(self) -> dict[str, Place]:
        """Of the waiting and the moved pods, by UID."""
        return self.places | {move.uid: move.target for move in self.moves}


class OrderPhase(StrEnum):
    PENDING = "Pending"
    MOVING = "Moving"
    DONE = "Done"
    DROPPED = "Dropped"


class MoveOrder(Struct, frozen=True, kw_only=True):
    name: str
    pod_key: str  # the waiting pod, which stands for its gang
    pod_uid: str
    ordered: MovePlan
    unasked: bool = False  # the action `defrag` made it
    created: float = 0.0
    resource_version: str = ""
    phase: OrderPhase = OrderPhase.PENDING
    plan: MovePlan = MovePlan()  # the one that the scheduler carries out
    started: float = 0.0
    message: str = ""
