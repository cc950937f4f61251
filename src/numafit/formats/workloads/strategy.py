"""How each kind's controller replaces its pods when their template changes."""

import math
from collections.abc import Callable
from enum import Enum, auto
from typing import TypeAlias

from msgspec import Struct, field

from numafit.formats.core.batch import count_or_share
from numafit.formats.core.selectors import one_of
from numafit.formats.parsing.schema import Document, convert
from numafit.formats.workloads.parts import ReplicaCount
from numafit.model.errors import InputError

ROLLING, RECREATE, ON_DELETE = "RollingUpdate", "Recreate", "OnDelete"
GROUP_INDEX = "leaderworkerset.sigs.k8s.io/group-index"
ALL_PODS = "*"


class Identity(Enum):
    """What ties a new replica to the one that it replaces."""

    NONE = auto()
    ORDINAL = auto()
    NODE = auto()


class UpdateStrategy(Struct, frozen=True):
    name: str = ""
    identity: Identity = Identity.NONE
    surge: int | float = 0  # a float is a share of the replicas
    unavailable: int | float = 1
    partition: int = 0  # so many of the first replicas keep the old template
    in_order: bool = False  # no replica is made or replaced while an earlier one waits
    replica_label: str = ""  # the pods with one value of it are replaced together; ALL_PODS makes them all one
    scales: bool = False  # it ends the replicas that are beyond its count
    held: str = ""  # why it replaces no pod by itself
    renews: bool = False  # although it is held, a deleted pod comes back with the new template

    def limits(self, replicas: int) -> tuple[int, int]:
        """How many replicas there may be above the count, and how many below it may be available."""
        surge = _of(self.surge, replicas, math.ceil)
        unavailable = _of(self.unavailable, replicas, math.ceil if self.identity is Identity.NODE else math.floor)
        return surge, unavailable or int(not surge)


StrategyReader: TypeAlias = Callable[[Document], UpdateStrategy]


class _Rolling(Struct, rename="camel"):
    max_surge: int | str | None = None
    max_unavailable: int | str | None = None
    partition: ReplicaCount = 0


class _Update(Struct, rename="camel"):
    type: str = ""
    rolling_update: _Rolling = field(default_factory=_Rolling)
    rolling_update_configuration: _Rolling = field(default_factory=_Rolling)


class StrategySpec(Struct, rename="camel", kw_only=True):
    paused: bool = False
    pod_management_policy: str = ""
    strategy: _Update = field(default_factory=_Update)
    update_strategy: _Update = field(default_factory=_Update)
    rollout_strategy: _Update = field(default_factory=_Update)


_KEEPS = "its controller does not replace running pods; delete them, or the whole object, to change them"
_ON_DELETE = "its strategy is OnDelete, so each pod changes only when it is deleted"


def kept(_: Document) -> UpdateStrategy:
    return UpdateStrategy("None", held=_KEEPS)


def replica_set(_: Document) -> UpdateStrategy:
    return UpdateStrategy("None", scales=True, held=_KEEPS, renews=True)


def deployment(document: Document) -> UpdateStrategy:
    spec = _spec(document)
    name = one_of(spec.strategy.type or ROLLING, (ROLLING, RECREATE), "spec.strategy.type")
    surge, unavailable = _limits(spec.strategy.rolling_update, "spec.strategy.rollingUpdate", 0.25, 0.25)
    held = "it is paused; resume it to roll its pods" if spec.paused else ""
    return UpdateStrategy(name, surge=surge, unavailable=unavailable, scales=True, held=held)


def stateful_set(document: Document) -> UpdateStrategy:
    spec = _spec(document)
    policies, rolling = ("OrderedReady", "Parallel"), spec.update_strategy.rolling_update
    in_order = one_of(spec.pod_management_policy or policies[0], policies, "spec.podManagementPolicy") == policies[0]
    name, held = _update_type(spec)
    _, unavailable = _limits(rolling, "spec.updateStrategy.rollingUpdate", 0, 1)
    return UpdateStrategy(
        name, Identity.ORDINAL, 0, unavailable, rolling.partition, in_order, scales=True, held=held, renews=bool(held)
    )


def daemon_set(document: Document) -> UpdateStrategy:
    spec = _spec(document)
    name, held = _update_type(spec)
    surge, unavailable = _limits(spec.update_strategy.rolling_update, "spec.updateStrategy.rollingUpdate", 0, 1)
    return UpdateStrategy(name, Identity.NODE, surge, unavailable, scales=True, held=held)


def leader_worker_set(document: Document) -> UpdateStrategy:
    rolling = _spec(document).rollout_strategy.rolling_update_configuration
    surge, unavailable = _limits(rolling, "spec.rolloutStrategy.rollingUpdateConfiguration", 0, 1)
    partition = rolling.partition
    return UpdateStrategy(
        ROLLING, Identity.ORDINAL, surge, unavailable, partition, replica_label=GROUP_INDEX, scales=True
    )


def ray_service(document: Document) -> UpdateStrategy:
    """A whole new cluster starts beside the old one."""
    upgrade = convert(document["spec"].get("upgradeStrategy") or {}, _Update, "spec.upgradeStrategy")
    if upgrade.type == "None":
        return kept(document)
    return UpdateStrategy("NewCluster", surge=1, unavailable=0, replica_label=ALL_PODS)


def _spec(document: Document) -> StrategySpec:
    return convert(document.get("spec") or {}, StrategySpec, "spec")


def _update_type(spec: StrategySpec) -> tuple[str, str]:
    name = one_of(spec.update_strategy.type or ROLLING, (ROLLING, ON_DELETE), "spec.updateStrategy.type")
    return name, _ON_DELETE if name == ON_DELETE else ""


def _limits(rolling: _Rolling, path: str, surge: float, unavailable: float) -> tuple[int | float, int | float]:
    found = limit(rolling.max_surge, f"{path}.maxSurge", surge)
    other = limit(rolling.max_unavailable, f"{path}.maxUnavailable", unavailable)
    if not (found or other):
        raise InputError(f"{path}: maxSurge and maxUnavailable are both 0, so no pod could be replaced; raise one")
    return found, other


def limit(value: object, path: str, default: int | float) -> int | float:
    if value is None:
        return default
    return count_or_share(str(value), path) or 0


def _of(amount: int | float, replicas: int, rounded: Callable[[float], int]) -> int:
    return amount if isinstance(amount, int) else rounded(round(amount * replicas, 6))
