"""What the checks are given."""

from msgspec import Struct

from numafit.engine.allocators.dra.books import DeviceBooks
from numafit.engine.nodes.node_info import NodeInfo
from numafit.model.batch import Queue
from numafit.model.moves import MoveOrder
from numafit.model.pod import Pod


class OwnPod(Struct, frozen=True):
    """One of the chart's pods."""

    namespace: str
    name: str
    component: str  # "scheduler" or "agent"
    node: str = ""
    trouble: str = ""  # why it is not ready


class Leadership(Struct, frozen=True):
    """A Lease that has one of the scheduler's names."""

    namespace: str
    name: str
    holder: str  # "" once it is released or has run out


class Evidence(Struct, frozen=True, kw_only=True):
    """None stands for what the user may not read."""

    scheduler_names: tuple[str, ...]  # those that were given, then that scheduler's others
    entries: tuple[NodeInfo, ...]
    pods: tuple[Pod, ...]
    devices: DeviceBooks
    queues: dict[str, Queue]
    own_pods: tuple[OwnPod, ...]
    has_crd: bool | None
    leases: tuple[Leadership, ...] | None
    admission_policies: frozenset[str] | None  # the names of their bindings
    has_webhook: bool | None
    unread: tuple[str, ...]  # objects that could not be read, and kinds that could not be listed
    move_orders: tuple[MoveOrder, ...] = ()
    network_faults: tuple[str, ...] = ()  # in the tree of HyperNodes
