"""The network's switches, and how close together a gang asks to be."""

from collections.abc import Mapping
from typing import TypeAlias

from msgspec import Struct

from numafit.model.constraints import EVERYTHING, Selector

SubGroup: TypeAlias = tuple[str, ...]
"""Its policy's name, then its pods' values of that policy's label keys. Empty for a pod that is in none."""


class HyperNode(Struct, frozen=True):
    name: str
    tier: int
    tier_name: str = ""
    nodes: tuple[str, ...] = ()
    patterns: tuple[str, ...] = ()  # RE2, found anywhere in a node's name
    selectors: tuple[Selector, ...] = ()
    children: tuple[str, ...] = ()
    faults: tuple[str, ...] = ()  # members that select nothing


class NetworkLimit(Struct, frozen=True):
    """Pods stay within one HyperNode, or on nodes with one value of a label. A soft limit widens until they fit."""

    hard: bool = True
    tier: int | None = None  # the highest allowed
    tier_name: str = ""
    label: str = ""

    def __str__(self) -> str:
        if self.label:
            return f"one value of the label {self.label}"
        tier = self.tier_name or self.tier
        return "one HyperNode" if tier is None else f"one HyperNode of tier {tier} or lower"


class SubGroupPolicy(Struct, frozen=True):
    name: str
    keys: tuple[str, ...]
    selector: Selector = EVERYTHING
    size: int = 1
    min_count: int = 0  # how many of its subgroups the gang needs
    network: NetworkLimit | None = None

    def subgroup_of(self, labels: Mapping[str, str]) -> SubGroup:
        values = [labels.get(key, "") for key in self.keys]
        return (self.name, *values) if all(values) and self.selector.matches(labels) else ()
