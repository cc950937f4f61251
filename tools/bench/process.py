"""What a process has used so far."""

import time
from pathlib import Path


def cpu_seconds(pid):
    return time.clock_gettime(~pid << 3 | 2)  # Linux's id of the process's own CPU clock


def peak_mib(pid):
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024
