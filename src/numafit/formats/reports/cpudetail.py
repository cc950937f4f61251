"""A machine from one row for each CPU, as Koordinator and Volcano describe it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from msgspec import structs

from numafit.formats.reports.topology import MAX_CELLS
from numafit.model.cpuset import CpuSet, lowest_id
from numafit.model.errors import InputError
from numafit.model.topology import Cell, Topology


class CpuRow(NamedTuple):
    id: int
    cell: int
    socket: int
    core: int  # unique only within its socket


def topology_of(rows: Iterable[CpuRow], known: Mapping[int, Cell], path: str) -> Topology:
    """`known` holds what else the report says of the cells."""
    cells: dict[int, CpuSet] = defaultdict(int, dict.fromkeys(known, 0))
    sockets: dict[int, CpuSet] = defaultdict(int)
    cores: dict[tuple[int, ...], CpuSet] = defaultdict(int)
    seen = 0
    for row in rows:
        cpu = 1 << row.id
        if seen & cpu:
            raise InputError(f"{path}: CPU {row.id} appears twice; list it once")
        seen |= cpu
        cells[row.cell] |= cpu
        sockets[row.socket] |= cpu
        cores[row.socket, row.cell, row.core] |= cpu
    if not seen:
        raise InputError(f"{path}: lists no CPU; check the program that publishes this object")
    if len(cells) > MAX_CELLS:
        raise InputError(f"{path}: names {len(cells)} cells, past the limit of {MAX_CELLS}; use the kernel's own ids")
    return Topology(
        cells=tuple(structs.replace(known.get(id_, Cell(id_)), cpus=cpus) for id_, cpus in sorted(cells.items())),
        cores=tuple(sorted(cores.values(), key=lowest_id)),
        sockets=tuple(sorted(sockets.values(), key=lowest_id)),
    )
