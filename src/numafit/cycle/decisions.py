"""What a cycle asks its shell to do."""

from typing import TypeAlias

from msgspec import Struct

from numafit.model.placement import Placement
from numafit.model.pod import Pod
from numafit.model.refusal import Reason, Refusal
from numafit.model.storage import VolumePick

MAY_FIT = "The search gave up before it had tried every arrangement, so one may exist."

Places: TypeAlias = dict[str, tuple[str, tuple[int, ...]]]
"""By UID, each pod's node and cells, in an order in which they fit."""


class FitError(Struct, frozen=True):
    reason: Reason  # the commonest one
    message: str

    @classmethod
    def of(cls, refusal: Refusal | None) -> "FitError | None":
        return cls(refusal.reason, str(refusal)) if refusal else None

    def adding(self, sentence: str) -> "FitError":
        return FitError(self.reason, f"{self.message.rstrip('.')}. {sentence}")


class Bind(Struct, frozen=True):
    """The ledger already holds the placement. If the Binding fails, call `Cluster.forget`."""

    pod: Pod
    node: str
    placement: Placement
    pvcs: tuple[VolumePick, ...] = ()  # late-binding volume claims that must be bound first


class Repin(Struct, frozen=True):
    """Write this to a bound pod, unless the pod has changed. The ledger holds it already."""

    pod: Pod
    node: str
    placement: Placement | None  # None leaves the annotation as it is
    unmet: str = ""  # for its condition
    moved: float = 0.0  # the start of the MoveOrder that it is part of


class Wait(Struct, frozen=True):
    pod: Pod
    reason: Reason
    message: str


class Preempt(Struct, frozen=True):
    """Evict the victims, which may be none or on other nodes, and nominate the pod. Its room is kept meanwhile."""

    pod: Pod
    node: str
    victims: tuple[Pod, ...]
    reclaims: bool = False  # for its queue's share, not for its priority


class Evict(Struct, frozen=True):
    pod: Pod
    message: str
    moves: bool = False  # its replacement has room kept


class GaveUp(Struct, frozen=True):
    """The pod's decision stands, but its search ended early and may have missed a better one."""

    pod: Pod
    message: str


class Defer(Struct, frozen=True):
    """This gang's search is long. Call `Cycle.propose` on a copy of the cycle, and pass the result to `accept`."""

    pod: Pod
    gang: str
    members: tuple[str, ...]


class Proposal(Struct, frozen=True):
    """The result of a search, by names alone. It is checked against the cluster as it is when it is used."""

    places: Places = {}
    victims: tuple[str, ...] = ()
    error: FitError | None = None  # with places, room is kept there
    gave_up: bool = False
    wakes: int = 0  # if room has appeared since, a refusal is not the last word


Decision: TypeAlias = Bind | Repin | Wait | Preempt | Evict | GaveUp | Defer
