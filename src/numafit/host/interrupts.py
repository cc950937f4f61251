"""Which CPUs take each interrupt, in /proc/irq."""

import os
from contextlib import suppress
from pathlib import Path

from numafit.host.cgroups import read_value, write_value
from numafit.model.cpuset import CpuSet, format_list, parse_list

DEFAULT = "default"  # stands for the interrupts that are yet to be set up


class Interrupts:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def writable(self) -> bool:
        """A container's own /proc/irq is read-only."""
        return os.access(self._file(DEFAULT), os.W_OK)

    def read(self) -> dict[str, CpuSet]:
        """By number, after `DEFAULT`."""
        found = {DEFAULT: int(read_value(self._file(DEFAULT)).replace(",", ""), 16)}
        for name in sorted(filter(str.isdecimal, os.listdir(self.folder)), key=int):  # noqa: PTH208
            with suppress(FileNotFoundError):  # its driver has just let it go
                found[name] = parse_list(read_value(self._file(name)))
        return found

    def write(self, name: str, cpus: CpuSet) -> None:
        """The kernel refuses it for an interrupt that it manages itself, as it does those of NVMe queues."""
        words = (f"{cpus >> shift & 0xFFFFFFFF:x}" for shift in reversed(range(0, cpus.bit_length(), 32)))
        write_value(self._file(name), ",".join(words) if name == DEFAULT else format_list(cpus))

    def _file(self, name: str) -> str:
        return f"{self.folder}/default_smp_affinity" if name == DEFAULT else f"{self.folder}/{name}/smp_affinity_list"
