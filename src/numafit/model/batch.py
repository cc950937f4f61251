"""The objects that order and protect batch work."""

from enum import StrEnum

from msgspec import Struct

from numafit.model.constraints import Selector
from numafit.model.network import NetworkLimit, SubGroupPolicy
from numafit.model.resources import Amounts


class GroupApi(StrEnum):
    VOLCANO = "scheduling.volcano.sh/v1beta1"
    COSCHEDULING = "scheduling.x-k8s.io/v1alpha1"
    KOORDINATOR = "scheduling.sigs.k8s.io/v1alpha1"  # Coscheduling's former group, which ACK uses too


class PodGroup(Struct, frozen=True):
    namespace: str
    name: str
    api: GroupApi = GroupApi.VOLCANO
    min_member: int = 1
    min_task_member: tuple[tuple[str, int], ...] = ()
    min_resources: Amounts = ()
    queue: str = ""
    priority_class: str = ""
    created: float = 0.0
    network: NetworkLimit | None = None
    subgroups: tuple[SubGroupPolicy, ...] = ()  # a pod is in the first that takes it
    peers: tuple[str, ...] = ()  # the keys of the gangs that start together with it
    implied: bool = False  # by its pods' annotations; there is no such object
    enqueued: bool = False  # its phase is Inqueue

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"


ROOT_QUEUE = "root"


class Queue(Struct, frozen=True):
    name: str
    capability: tuple[tuple[str, int], ...] = ()  # unlike Amounts it keeps zeros, which forbid a device
    open: bool = True
    weight: int = 1
    deserved: Amounts = ()
    guarantee: Amounts = ()
    priority: int = 0
    parent: str = ""  # empty is the root
    reclaimable: bool = True
    namespaces: tuple[str, ...] = ()  # of an ElasticQuota: their pods are its own unless they name a queue


class PriorityClass(Struct, frozen=True):
    name: str
    value: int
    global_default: bool = False
    may_preempt: bool = True


class DisruptionBudget(Struct, frozen=True):
    namespace: str
    name: str
    selector: Selector
    allowed: int | None = None  # its controller's count; None in a manifest that was never stored
    min_available: int | float | None = None  # a float is a share of the pods
    max_unavailable: int | float | None = None

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"
