"""A pod's ordinary Kubernetes constraints."""

from msgspec import Struct


class Constraints(Struct, frozen=True, cache_hash=True):
    node_selector: tuple[tuple[str, str], ...] = ()
