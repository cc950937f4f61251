"""The plugins that a configuration can name."""

from numafit.engine.plugins.base import Plugin
from numafit.engine.plugins.bestfit import BestFit
from numafit.engine.plugins.binpack import Binpack
from numafit.engine.plugins.fragmentation.plugin import Fragmentation
from numafit.engine.plugins.gang import GangPlugin
from numafit.engine.plugins.network_topology import NetworkTopologyAware
from numafit.engine.plugins.nodeorder import NodeOrder
from numafit.engine.plugins.numa_aware import NumaAware
from numafit.engine.plugins.pci import Pci
from numafit.engine.plugins.predicates import Predicates
from numafit.engine.plugins.priority import Priority
from numafit.engine.plugins.sharing import DeservedCapacity, Drf, Overcommit, Proportion

PLUGINS: dict[str, type[Plugin]] = {
    "priority": Priority,
    "gang": GangPlugin,
    "drf": Drf,
    "proportion": Proportion,
    "capacity": DeservedCapacity,
    "overcommit": Overcommit,
    "predicates": Predicates,
    "nodeorder": NodeOrder,
    "binpack": Binpack,
    "network-topology-aware": NetworkTopologyAware,
    "numa-aware": NumaAware,
    "pci": Pci,
    "fragmentation": Fragmentation,
    "bestfit": BestFit,
}
