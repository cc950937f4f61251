"""What cells and cgroups really use: memory and hugepages by cell, and CPU throttling."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeAlias

from numafit.host.cgroups import Cgroups, read_value
from numafit.model.resources import MEMORY, hugepages_resource
from numafit.model.topology import Cell

Usage: TypeAlias = Counter[tuple[int, str]]  # bytes by (cell, resource)

_CELL_UNRECLAIMABLE = ("Active(anon)", "Inactive(anon)", "Unevictable", "SUnreclaim", "KernelStack", "PageTables")
_V2_UNRECLAIMABLE = ("active_anon", "inactive_anon", "unevictable", "slab_unreclaimable", "kernel_stack", "pagetables")
_V1_UNRECLAIMABLE = ("hierarchical_anon", "hierarchical_unevictable")
_MEMINFO = re.compile(r"(\S+):\s+(\d+) kB")
_CPU_LINE = re.compile(r"^cpu(\d+) \d+ \d+ \d+ (\d+) (\d+) (\d+) (\d+) (\d+)", re.MULTILINE)
_PER_CELL = re.compile(r"N(\d+)=(\d+)")


class CpuTicks(NamedTuple):
    """In seconds. Tasks had the rest: the kernel's own count of that is sampled, and loses ticks in a guest."""

    idle: float
    lost: float  # to interrupts and the hypervisor


def cpu_ticks(procfs: Path) -> dict[int, CpuTicks]:
    """By CPU, since the boot."""
    found, unit = {}, os.sysconf("SC_CLK_TCK")
    with suppress(OSError):
        for cpu, *fields in _CPU_LINE.findall((procfs / "stat").read_text()):
            idle, waiting, *lost = (int(field) / unit for field in fields)
            found[int(cpu)] = CpuTicks(idle + waiting, sum(lost))
    return found


def cell_usage(sysfs: Path, cells: Iterable[Cell]) -> Usage:
    """Memory that the kernel cannot reclaim, and hugepages in use, by anyone."""
    usage: Usage = Counter()
    for cell in cells:
        folder = f"{sysfs}/devices/system/node/node{cell.id}"
        with suppress(FileNotFoundError):  # a kernel without NUMA has no such folder
            kib = dict(_MEMINFO.findall(read_value(f"{folder}/meminfo")))
            usage[cell.id, MEMORY] = sum(int(kib.get(name, 0)) for name in _CELL_UNRECLAIMABLE) << 10
        for size, pages in cell.hugepages:
            with suppress(FileNotFoundError):
                free = int(read_value(f"{folder}/hugepages/hugepages-{size >> 10}kB/free_hugepages"))
                usage[cell.id, hugepages_resource(size)] = max(0, pages - free) * size
    return usage


def cgroup_usage(cgroups: Cgroups, path: str, page_sizes: Iterable[int]) -> Usage:
    """The same for one cgroup. It has no entry for what this kernel does not count by cell."""
    usage: Usage = Counter()
    names, unit = (_V2_UNRECLAIMABLE, 1) if cgroups.v2 else (_V1_UNRECLAIMABLE, os.sysconf("SC_PAGE_SIZE"))
    for cell, amount in _numa_stat(f"{cgroups.folder('memory', path)}/memory.numa_stat", names):
        usage[cell, MEMORY] += amount * unit
    for size in page_sizes:
        resource = hugepages_resource(size)
        name = resource.partition("-")[2].replace("i", "B")
        file = f"{cgroups.folder('hugetlb', path)}/hugetlb.{name}.numa_stat"
        for cell, amount in _numa_stat(file, ("total" if cgroups.v2 else "hierarchical_total",)):
            usage[cell, resource] += amount
    return usage


def throttled_seconds(cgroups: Cgroups, paths: Iterable[str]) -> float:
    key, unit = ("throttled_usec", 1e6) if cgroups.v2 else ("throttled_time", 1e9)
    total = 0
    for path in paths:
        with suppress(OSError):
            words = read_value(f"{cgroups.folder('cpu', path)}/cpu.stat").split()
            total += int(dict(zip(words[::2], words[1::2], strict=False)).get(key, 0))
    return total / unit


def _numa_stat(file: str, names: tuple[str, ...]) -> Iterator[tuple[int, int]]:
    with suppress(OSError):
        for line in read_value(file).splitlines():
            if line.partition(" ")[0].partition("=")[0] in names:
                yield from ((int(cell), int(amount)) for cell, amount in _PER_CELL.findall(line))
