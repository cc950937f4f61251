"""The options that say where things are on a node, for `agent` and `release --local`."""

from pathlib import Path
from typing import Annotated, Any

import typer


def _path(flag: str, text: str) -> Any:
    return typer.Option(flag, help=text, rich_help_panel="Paths on the node")


Sysfs = Annotated[Path, _path("--sysfs", "Where sysfs is mounted.")]
Procfs = Annotated[Path, _path("--procfs", "Where procfs is mounted, for the boot id and CPU times.")]
CgroupRoot = Annotated[Path, _path("--cgroup-root", "Where the node's cgroups are mounted.")]
KubeletRoot = Annotated[Path, _path("--kubelet-root", "The kubelet's --root-dir.")]
DevicePluginDir = Annotated[
    Path | None,
    _path("--device-plugin-dir", "The kubelet's device-plugins folder, which its --root-dir does not move."),
]
KubeletCertDir = Annotated[
    Path | None, _path("--kubelet-cert-dir", "The kubelet's --cert-dir, which its --root-dir does not move.")
]
IrqDir = Annotated[Path | None, _path("--irq-dir", "Where /proc/irq can be written, if not in --procfs.")]
NriSocket = Annotated[Path, _path("--nri-socket", "The container runtime's NRI socket.")]
StateDir = Annotated[Path, _path("--state-dir", "Where the agent records what it changed.")]

SYSFS = Path("/sys")
PROCFS = Path("/proc")
CGROUP_ROOT = Path("/sys/fs/cgroup")
KUBELET_ROOT = Path("/var/lib/kubelet")
NRI_SOCKET = Path("/run/nri/nri.sock")
STATE_DIR = Path("/var/lib/numafit")
