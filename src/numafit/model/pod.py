"""A pod, as far as scheduling reads it."""

from collections.abc import Container, Hashable
from enum import Flag, StrEnum, auto
from operator import attrgetter
from typing import TypeAlias

from msgspec import Struct

from numafit.model.batch import PodGroup
from numafit.model.constraints import Constraints
from numafit.model.dra import PodClaim
from numafit.model.moves import MovePolicy
from numafit.model.network import NetworkLimit, SubGroup
from numafit.model.placement import Placement
from numafit.model.refusal import Refusal
from numafit.model.request import Request
from numafit.model.resources import Amounts

GangRole: TypeAlias = tuple[str, SubGroup]  # with its task


class Phase(StrEnum):
    PENDING = "Pending"
    RUNNING = "Running"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"
    UNKNOWN = "Unknown"


class Dialect(Flag):
    """The foreign annotations that a pod used, and so expects its result in."""

    NONE = 0
    ACK = auto()
    KOORDINATOR = auto()


class Pod(Struct, frozen=True, kw_only=True):
    uid: str
    namespace: str
    name: str
    request: Request
    labels: dict[str, str] = {}
    constraints: Constraints = Constraints()
    claims: tuple[PodClaim, ...] = ()
    dialect: Dialect = Dialect.NONE
    problem: Refusal | None = None  # keeps it Pending whatever the nodes: a bad annotation, a gate
    unreadable: str = ""  # why it is not known what a bound pod holds, which closes its node
    notes: tuple[str, ...] = ()  # wishes that cannot be promised; they join the placement's warnings

    scheduler: str = ""
    priority: int | None = None  # None takes the PriorityClass's value
    priority_class: str = ""
    may_preempt: bool = True
    preemptable: bool = True
    move: MovePolicy | None = None  # None leaves it to its controller
    moved: float = 0.0  # when it, or the pod that it replaces, was last moved
    created: float = 0.0  # seconds since the epoch; 0 in a manifest that was never stored
    group: str = ""  # the PodGroup in the same namespace
    task: str = ""  # its role in the group, for minTaskMember
    subgroup: SubGroup = ()  # filled in from its group's policies
    implied_group: PodGroup | None = None  # what its annotations declare, which holds while no such object exists
    network: tuple[NetworkLimit, ...] = ()  # each holds among the members of its group that have it
    task_priority: int | None = None  # its order in its job, in place of its priority
    queue: str = ""
    claimed: tuple[tuple[str, Amounts], ...] = ()  # what each claim counts for there, with its key if it is shared
    owner: str = ""  # the controller, as "Kind/name"

    resource_version: str = ""
    node: str = ""
    nominated_node: str = ""
    placement: Placement | None = None  # from its annotations, if they belong to this pod on this node
    phase: Phase = Phase.PENDING
    admitted: bool = False  # the kubelet has reported on its containers
    started: float = 0.0
    terminating: bool = False
    waiting_message: str = ""  # what its PodScheduled=False condition says now
    unmet_message: str = ""  # likewise, for the condition that its policy is not met

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def group_key(self) -> str:
        return f"{self.namespace}/{self.group}" if self.group else ""

    @property
    def role(self) -> GangRole:
        """What it counts as towards its gang's minimum."""
        return self.task, self.subgroup

    @property
    def rank_in_job(self) -> int:
        return (self.priority or 0) if self.task_priority is None else self.task_priority

    @property
    def ended(self) -> bool:
        return self.phase is Phase.SUCCEEDED or self.phase is Phase.FAILED


# Fields that name the pod, tell how it is doing, or matter only once it has a node. Any other makes two pods unlike.
_IDENTITY = {"uid", "name", "owner", "created", "resource_version", "scheduler", "priority_class", "task_priority"}
_STATUS = {"node", "nominated_node", "placement", "phase", "admitted", "started", "waiting_message", "unmet_message"}
_ONCE_PLACED = {"dialect", "notes", "preemptable", "move", "moved"}
_LEFT_OUT = {"labels", "subgroup", "claims"} | _IDENTITY | _STATUS | _ONCE_PLACED
_ASKED = attrgetter(*(name for name in Pod.__struct_fields__ if name not in _LEFT_OUT))


def pod_signature(pod: Pod, label_keys: Container[str] | None = None) -> Hashable:
    """Pods that are equal in this get the same answer from the same cluster. `label_keys` are those that matter."""
    labels = frozenset(label for label in pod.labels.items() if label_keys is None or label[0] in label_keys)
    # Each pod has its own claim from a template, but they all ask alike.
    claims = tuple((c.name, c.template, c.template or c.claim, bool(c.claim), c.users) for c in pod.claims)
    return _ASKED(pod), labels, claims
