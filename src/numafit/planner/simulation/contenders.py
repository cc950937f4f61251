"""The configurations that are compared. Those of other systems model their scores, and share our exact filter."""

import numpy as np
from msgspec import Struct

from numafit.engine.plugins.base import Arguments, Plugin
from numafit.engine.plugins.config import Config, Level
from numafit.engine.plugins.rules import Rules
from numafit.engine.search.index.arrays import Floats
from numafit.engine.search.index.sites import Sites
from numafit.formats.config import default_config, read_config
from numafit.model.resources import CPU, MEMORY

OURS, BEST_FIT = "numafit", "best-fit"


class Contender(Struct, frozen=True):
    name: str
    config: Config
    blind: bool = False  # it sees the nodes' totals and no cells


def contenders() -> list[Contender]:
    return [
        Contender("topology-blind", _summed(nodeorder={}), blind=True),
        Contender("volcano", _summed(nodeorder={}, numa_aware={"weight": 10})),
        Contender("nova-pci", Config((Level({"nova": _NovaWeighers(Arguments({}))}),), Rules())),
        Contender(BEST_FIT, _summed(numa_aware={"weight": 1000}, bestfit={})),
        Contender(OURS, default_config()),
    ]


def _summed(**arguments: dict[str, int]) -> Config:
    """These plugins alone: the two that a configuration gets unasked are turned off."""
    every = {"pci": {"weight": 0}, "bestfit": {"weight": 0}} | arguments
    plugins = [{"name": name.replace("_", "-"), "arguments": given} for name, given in every.items()]
    return read_config({"tiers": [{"plugins": plugins}]})


class _NovaWeighers(Plugin):
    """Nova's default CPU, RAM and PCI weighers: most free CPU and memory, and fewest free devices, by host.

    Nova scales each by the best candidate. A site's cost may not depend on others, so this takes the largest host.
    """

    def cost(self, sites: Sites) -> Floats:
        def free(resource: str) -> Floats:
            return sites.node_free(resource) / max(1.0, float(sites.context.arrays.allocatable[resource].max()))

        devices = sum(map(free, sites.context.devices), np.zeros(len(sites)))
        return (2 - free(CPU) - free(MEMORY) + devices) * (100 / 3)
