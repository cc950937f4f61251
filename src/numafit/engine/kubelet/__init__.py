"""An exact model of the kubelet's admission: its topology, CPU, memory and device managers.

Inside this package a set of cells is a `CellMask`, in which bit n stands for `topology.cells[n]`. Cells are sorted by
id, so these masks compare as the kubelet's own do.
"""

from numafit.engine.kubelet.admission import Admission
from numafit.engine.kubelet.books import UNKNOWN_MEMORY, MemoryBooks
from numafit.engine.kubelet.cpus import odd_size
from numafit.engine.kubelet.demand import Ask, Demand, Managers, demand_of
from numafit.engine.kubelet.kubelet import Kubelet

__all__ = [
    "UNKNOWN_MEMORY",
    "Admission",
    "Ask",
    "Demand",
    "Kubelet",
    "Managers",
    "MemoryBooks",
    "demand_of",
    "odd_size",
]
