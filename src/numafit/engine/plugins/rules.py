"""What a configuration decides besides the ranking."""

from fnmatch import fnmatchcase
from functools import lru_cache

from msgspec import Struct

from numafit.model.refusal import Reason
from numafit.model.resources import is_extended

# Device plugins that hand out access to something plentiful, and counters that are no hardware at all.
VIRTUAL_DEVICES = (
    "devices.kubevirt.io/*",
    "*.network.kubevirt.io/*",
    "smarter-devices/*",
    "vpc.amazonaws.com/pod-eni",
    "numafit.io/*",
    "*/kvm",
    "*/tun",
    "*/fuse",
    "*/vhost-net",
    "*/vhost-vsock",
)


class Sharing(Struct, frozen=True):
    by_weight: bool  # as `proportion`; or else as each Queue says that it deserves, as `capacity`
    orders: bool = True
    reclaims: bool = True
    caps: bool = False  # no queue passes its share
    nested: bool = False
    levels: int = 0  # of a victim's ancestors that must be over their shares too


class Defrag(Struct, frozen=True):
    unasked: bool = False  # the action
    moves_per_hour: int = 20  # that it makes unasked
    after: float = 300  # seconds that a pod waits before others are moved for it unasked
    cooldown: float = 3600  # seconds before a pod, or its replacement, is moved again


class Rules(Struct, frozen=True):
    preempt: bool = True
    reclaim: bool = False  # the action
    sharing: Sharing | None = None
    drf: bool = False
    defrag: Defrag = Defrag()
    overcommit: float = 0  # the factor; 0 is off
    priority_order: bool = True
    gangs: bool = True
    reserve_after: float = 300  # seconds that a pod or gang waits before freed room is kept for it
    complete_within: float = 120  # seconds that a gang may stay cut short before its members are evicted
    ignored: frozenset[Reason] = frozenset()  # constraints that the configuration turns off
    spare_devices: bool = False  # pods without devices keep away from the cells that have some free
    device_patterns: tuple[str, ...] = ("*",)
    virtual_patterns: tuple[str, ...] = VIRTUAL_DEVICES
    domain_weights: tuple[tuple[str, float], ...] | None = None  # how full a network domain is; None weighs all alike
    tier_fading: float | None = None  # what a tier counts against the one below; None does not pack by HyperNode
    eviction_domains: int = 8  # network domains whose victims are compared

    @property
    def shared(self) -> bool:
        return self.sharing is not None or self.drf

    @property
    def reclaims(self) -> bool:
        return self.reclaim and self.sharing is not None and self.sharing.reclaims


@lru_cache(maxsize=64)
def counted_devices(rules: Rules, resources: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(
        resource
        for resource in sorted(resources)
        if is_extended(resource)
        and any(fnmatchcase(resource, pattern) for pattern in rules.device_patterns)
        and not any(fnmatchcase(resource, pattern) for pattern in rules.virtual_patterns)
    )
