"""What only one pod on a node can have: host ports and inline disks."""

from collections.abc import Iterator

from numafit.engine.constraints.node_counts import NodeCounts
from numafit.engine.constraints.table import FilterMask, NodeTable
from numafit.model.constraints import ANY_ADDRESS, Constraints, Disk, HostPort
from numafit.model.refusal import Reason, Refusal

_SOME_ADDRESS = ""  # counts a port whatever its address


class Exclusives:
    def __init__(self) -> None:
        self._held: NodeCounts[HostPort | Disk] = NodeCounts()

    def set_table(self, table: NodeTable) -> None:
        self._held.set_table(table)

    def count(self, constraints: Constraints, node: str, change: int) -> None:
        for port in constraints.ports:
            self._held.add(port, node, change)
            self._held.add(HostPort(port.port, port.protocol, _SOME_ADDRESS), node, change)
        for disk in constraints.disks:
            self._held.add(disk, node, change)

    def port_refusals(self, constraints: Constraints) -> Iterator[FilterMask]:
        for port in constraints.ports:
            name = f"{port.port}/{port.protocol}"
            refusal = Refusal(Reason.HOST_PORT, "didn't have the requested host port {resource} free", name)
            rivals = (_SOME_ADDRESS,) if port.address == ANY_ADDRESS else (ANY_ADDRESS, port.address)
            yield from self._taken(refusal, [HostPort(port.port, port.protocol, address) for address in rivals])

    def disk_refusals(self, constraints: Constraints) -> Iterator[FilterMask]:
        for disk in constraints.disks:
            refusal = Refusal(Reason.VOLUME_CONFLICT, "had another pod using {resource}", disk.id)
            writers, readers = Disk(disk.id), Disk(disk.id, read_only=True)
            yield from self._taken(refusal, [writers] if disk.read_only else [writers, readers])

    def _taken(self, refusal: Refusal, rivals: list[HostPort | Disk]) -> Iterator[FilterMask]:
        if held := [self._held.arrays[rival] for rival in rivals if rival in self._held]:
            yield refusal, sum(held[1:], held[0]) > 0
