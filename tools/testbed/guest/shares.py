"""Keeps cgroups busy on the same CPUs, and prints the share of those CPUs' time that the kernel counted for each.

Usage: shares.py CPUS SECONDS FOLDER..., with each container's cgroup in the cpu hierarchy.
"""

import json
import os
import signal
import sys
import time
from pathlib import Path


def used(folder):
    if (folder / "cpuacct.usage").exists():
        return int((folder / "cpuacct.usage").read_text()) / 1e9
    return int((folder / "cpu.stat").read_text().split()[1]) / 1e6


def spin(folder, cpu):
    for group in {str(folder), str(folder).replace("/cgroup/cpu/", "/cgroup/cpuset/")}:
        Path(group, "cgroup.procs").write_text(str(os.getpid()))
    os.sched_setaffinity(0, {cpu})  # which fails unless the cgroup may run there
    while True:
        pass


cpus, seconds, folders = json.loads(sys.argv[1]), float(sys.argv[2]), list(map(Path, sys.argv[3:]))
children = [os.fork() or spin(folder, cpu) for folder in folders for cpu in cpus]
try:
    time.sleep(3)
    before, began = list(map(used, folders)), time.monotonic()
    time.sleep(seconds)
    after, whole = list(map(used, folders)), (time.monotonic() - began) * len(cpus)
    print(json.dumps([(b - a) / whole for a, b in zip(before, after, strict=True)]))
finally:
    for child in children:
        os.kill(child, signal.SIGKILL)
