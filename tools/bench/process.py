"""What a process has used so far."""

import time
from pathlib import Path


def cpu_seconds(pid):
    return time.clock_gettime(~pid << 3 | 2)  # Linux's id of the process's own CPU clock


def peak_mib(pid):
    return _status_mib(pid, "VmHWM:")


def resident_mib(pid):
    return _status_mib(pid, "VmRSS:")


def _status_mib(pid, field):
    return int(Path(f"/proc/{pid}/status").read_text().split(field)[1].split()[0]) / 1024
