"""The kernel's running totals for a cgroup and for its threads."""

import os
import re
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from numafit.host.cgroups import Cgroups, read_value
from numafit.model.cpuset import CpuSet, parse_list

_MOST_THREADS, _MOST_CGROUPS = 1024, 64  # of one container
_AFFINITY = re.compile(r"^Cpus_allowed_list:\s*(\S+)", re.MULTILINE)
_USER, _SYSTEM, _PROCESSOR = 11, 12, 36  # fields of a thread's stat, counted from the one after its name


class CpuTotals(NamedTuple):
    seconds: float | None
    periods: int
    throttled_periods: int
    throttled_seconds: float


def cpu_totals(cgroups: Cgroups, path: str) -> CpuTotals | None:
    """None once the cgroup is gone."""
    try:
        words = read_value(f"{cgroups.folder('cpu', path)}/cpu.stat").split()
    except OSError:
        return None
    stat = dict(zip(words[::2], map(int, words[1::2]), strict=False))
    seconds = stat["usage_usec"] / 1e6 if "usage_usec" in stat else None
    if not cgroups.v2:
        with suppress(OSError):
            seconds = int(read_value(f"{cgroups.folder('cpuacct', path)}/cpuacct.usage")) / 1e9
    throttled = stat.get("throttled_usec", 0) / 1e6 + stat.get("throttled_time", 0) / 1e9
    return CpuTotals(seconds, stat.get("nr_periods", 0), stat.get("nr_throttled", 0), throttled)


def threads_of(cgroups: Cgroups, path: str) -> list[str]:
    """Empty unless all can be seen, which needs the node's PID namespace: outside it v2 lists 0, and v1 nothing."""
    ids: list[str] = []
    for folder, _, _ in islice(os.walk(cgroups.folder("cpuset", path)), _MOST_CGROUPS):
        with suppress(OSError):
            ids += Path(folder, "cgroup.threads" if cgroups.v2 else "tasks").read_text().split()
    return [] if "0" in ids or len(ids) > _MOST_THREADS else ids


def thread_time(procfs: Path, thread: str) -> tuple[float, int] | None:
    """Its CPU seconds and the CPU that it last ran on; None once it has ended."""
    try:
        # A thread names itself, with any bytes.
        fields = (procfs / thread / "task" / thread / "stat").read_bytes().rpartition(b")")[2].split()
        return (int(fields[_USER]) + int(fields[_SYSTEM])) / os.sysconf("SC_CLK_TCK"), int(fields[_PROCESSOR])
    except (OSError, IndexError):
        return None


def thread_affinity(procfs: Path, thread: str) -> CpuSet:
    try:
        found = _AFFINITY.search((procfs / thread / "status").read_text(errors="replace"))
    except OSError:
        return 0
    return parse_list(found[1]) if found else 0
