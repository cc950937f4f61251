"""The objects that order and protect batch work."""

from enum import StrEnum

from msgspec import Struct

from numafit.model.resources import Amounts


class GroupApi(StrEnum):
    VOLCANO = "scheduling.volcano.sh/v1beta1"
    COSCHEDULING = "scheduling.x-k8s.io/v1alpha1"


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

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"


class Queue(Struct, frozen=True):
    name: str
    capability: tuple[tuple[str, int], ...] = ()  # unlike Amounts it keeps zeros, which forbid a resource
    open: bool = True


class PriorityClass(Struct, frozen=True):
    name: str
    value: int
    global_default: bool = False
    may_preempt: bool = True
