"""The devices that a pod holds, from device plugins and from claims, with their places in the machine."""

from collections.abc import Iterator

from msgspec import Struct

from numafit.engine.allocators.dra.locality import pci_address
from numafit.engine.nodes.ledger import Ledger
from numafit.engine.nodes.node_info import NodeInfo
from numafit.model.placement import Placement
from numafit.model.topology import Topology


class HeldDevice(Struct, frozen=True):
    """A device plugin's unit or a claimed device, and one pod that holds it."""

    source: str  # its resource, or its driver
    id: str
    holder: str
    address: str = ""  # empty where its place in the tree is unknown
    cell: int | None = None
    guessed: bool = False  # the kubelet picks the unit, and no report has said which


def held_devices(ledger: Ledger, entry: NodeInfo, holding: Placement, holder: str) -> tuple[HeldDevice, ...]:
    units = _units(entry.report.topology, holding, holder) if entry.report else ()
    return (*units, *_claimed(ledger, entry, holding, holder))


def _units(topology: Topology, holding: Placement, holder: str) -> Iterator[HeldDevice]:
    if not (held := {device for container in holding.containers for device in container.devices}):
        return
    addresses = {pci.address for pci in topology.pci}
    for unit in topology.devices:
        if (unit.resource, unit.id) in held:
            # The plugins for SR-IOV, AMD GPUs and KubeVirt name a unit by its address.
            address, cell = unit.id if unit.id in addresses else unit.address, unit.cells[0] if unit.cells else None
            yield HeldDevice(unit.resource, unit.id, holder, address, cell, unit.resource in holding.guessed)


def _claimed(ledger: Ledger, entry: NodeInfo, holding: Placement, holder: str) -> Iterator[HeldDevice]:
    if not (holding.claims and entry.node):
        return
    known = ledger.devices.devices_of(entry)
    for id_ in dict.fromkeys(each.id for claim in holding.claims for each in claim.allocation.devices):
        address = pci_address(known.devices[known.index[id_]]) if id_ in known.index else ""
        yield HeldDevice(id_.driver, id_.device, holder, address, known.cell_of(id_))
