"""`network-topology-aware`: how full a HyperNode counts as, and fuller ones rank higher for every pod."""

import numpy as np
from msgspec import structs

from numafit.engine.constraints.domains import Domains
from numafit.engine.plugins.base import Arguments, Plugin
from numafit.engine.plugins.binpack import resource_weights
from numafit.engine.plugins.rules import Rules
from numafit.engine.search.index.arrays import Arrays, Floats
from numafit.engine.search.index.sites import Sites
from numafit.model.request import Request

_MOST_TIERS = 30  # beyond which the weight of a tier changes no more, so that it stays finite


class NetworkTopologyAware(Plugin):
    lasting = False

    def __init__(self, arguments: Arguments) -> None:
        self._weight = arguments.number("weight", default=1)
        self._weights = resource_weights(arguments, "hypernode.binpack")
        self._fading = arguments.number("hypernode.binpack.normal-pod.fading", default=0.8)
        self._packs = arguments.flag("hypernode.binpack.normal-pod.enable") and arguments.flag("enableNodeOrder")
        self._compared = arguments.number("hypernode.gradient.evict.max-hypernodes", default=0)

    def adjust(self, rules: Rules) -> Rules:
        return structs.replace(
            rules,
            domain_weights=tuple(self._weights.items()),
            tier_fading=self._fading if self._packs and self._weight else None,
            eviction_domains=int(self._compared) or rules.eviction_domains,
        )

    def cost(self, sites: Sites) -> Floats | None:
        emptiness = sites.context.hypernode_emptiness
        return None if emptiness is None else self._weight * 100 * emptiness.take(sites.column)


def hypernode_emptiness(tree: Domains, arrays: Arrays, request: Request, rules: Rules) -> Floats | None:
    """For each node, the share of its HyperNodes that stays free, from 0 to 1. Where it has none they count as full."""
    weights = dict(rules.domain_weights or ())
    asked = [(name, amount) for name, amount in request.total if weights.get(name)]
    if rules.tier_fading is None or not (asked and tree.layers):
        return None
    free = np.zeros(len(tree.names))
    for name, amount in asked:
        capacity = tree.tracked(("capacity", name), arrays.capacity(name))
        free += (tree.tracked(("free", name), arrays.grid(name)[0]) - amount) * weights[name] / np.maximum(capacity, 1)
    free = free.clip(0)
    free[-1], lowest = 0, min(tree.layers)
    fading = [rules.tier_fading ** min(tier - lowest, _MOST_TIERS) for tier in (*tree.layers, tree.top)]
    free /= sum(fading) * sum(weights[name] for name, _ in asked)
    parts = [(free * weight).take(layer) for weight, layer in zip(fading, tree.layers.values(), strict=False)]
    return sum(parts[1:], parts[0])
