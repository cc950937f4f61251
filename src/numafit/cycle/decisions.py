"""What a cycle asks its shell to do."""

from typing import TypeAlias

from msgspec import Struct

from numafit.model.placement import Placement
from numafit.model.pod import Pod
from numafit.model.refusal import Reason


class Bind(Struct, frozen=True):
    """The ledger already holds the placement. If the Binding fails, call `Cluster.forget`."""

    pod: Pod
    node: str
    placement: Placement
    pvcs: tuple[str, ...] = ()  # late-binding volume claims that must name the node first


class Wait(Struct, frozen=True):
    pod: Pod
    reason: Reason  # the commonest one
    message: str


class Preempt(Struct, frozen=True):
    """Evict the victims, which may be none or on other nodes, and nominate the pod. Its room is kept meanwhile."""

    pod: Pod
    node: str
    victims: tuple[Pod, ...]


class Evict(Struct, frozen=True):
    pod: Pod
    message: str


Decision: TypeAlias = Bind | Wait | Preempt | Evict
