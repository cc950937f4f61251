"""What a plan says beside its pods: how rollouts and drains end, and what is lost, added or left out."""

from enum import StrEnum
from typing import Any

import msgspec
from msgspec import Struct


class AffectedPod(Struct, frozen=True, omit_defaults=True):
    namespace: str
    name: str
    node: str
    message: str
    workload: str = ""


class Removal(StrEnum):
    DRAIN = "drain"
    LOSE = "lose"


class NodeChange(Struct, frozen=True):
    name: str
    change: Removal
    finishes: bool = True
    blocked: tuple[AffectedPod, ...] = ()  # the pods that cannot be evicted


class RolloutState(StrEnum):
    FINISHES = "finishes"
    STICKS = "sticks"
    HELD = "held"  # its controller replaces no pod by itself


class Rollout(Struct, frozen=True):
    namespace: str
    workload: str
    strategy: str
    state: RolloutState
    finishes: bool
    replicas: int
    updated: int  # replicas of the new template that have a node
    old: int
    changes: tuple[str, ...]  # what differs between the template and the running pods
    message: str


class Added(Struct, frozen=True, omit_defaults=True):
    like: str
    count: int | None  # None if no number would do
    nodes: tuple[str, ...] = ()
    message: str = ""


class Unplanned(Struct, frozen=True):
    namespace: str
    workload: str
    message: str


class Changes(Struct, frozen=True, omit_defaults=True):
    rollouts: tuple[Rollout, ...] = ()
    nodes: tuple[NodeChange, ...] = ()
    lost: tuple[AffectedPod, ...] = ()
    added: Added | None = None
    unplanned: tuple[Unplanned, ...] = ()

    @property
    def stuck(self) -> bool:
        return any(each.state is RolloutState.STICKS for each in self.rollouts) or not all(
            each.finishes for each in self.nodes
        )

    def to_dict(self) -> dict[str, Any]:
        data: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(self))
        return data
