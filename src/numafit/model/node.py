"""A Kubernetes Node, as far as scheduling reads it."""

from msgspec import Struct

from numafit.model.kubelet import UNKNOWN_RELEASE, KubeletRelease
from numafit.model.resources import Amounts


class Taint(Struct, frozen=True):
    key: str
    effect: str
    value: str = ""


class Node(Struct, frozen=True):
    name: str
    allocatable: Amounts = ()
    labels: dict[str, str] = {}
    taints: tuple[Taint, ...] = ()
    unschedulable: bool = False
    boot_id: str = ""
    features: frozenset[str] = frozenset()  # status.declaredFeatures
    images: tuple[tuple[str, int], ...] = ()  # (name, bytes)
    kubelet_release: KubeletRelease = UNKNOWN_RELEASE
