"""Which devices the pods of a node hold."""

from collections.abc import Iterator

from numafit.cycle.explain.placed import holding_of
from numafit.engine.nodes.node_info import NodeInfo
from numafit.render.device_tree import HeldDevice


def held_devices(entry: NodeInfo, uid: str, holder: str) -> Iterator[HeldDevice]:
    if entry.report is None:
        return
    topology, holding = entry.report.topology, holding_of(entry, uid)
    held = {device for container in holding.containers for device in container.devices}
    addresses = {pci.address for pci in topology.pci} if held else ()
    for unit in topology.devices if held else ():
        if (unit.resource, unit.id) in held:
            # The plugins for SR-IOV, AMD GPUs and KubeVirt name a unit by its address.
            address, cell = unit.id if unit.id in addresses else unit.address, unit.cells[0] if unit.cells else None
            yield HeldDevice(unit.resource, unit.id, holder, address, cell, unit.resource in holding.guessed)
