"""Where the agent finds things."""

from pathlib import Path

from msgspec import Struct


class Paths(Struct, frozen=True):
    sysfs: Path
    procfs: Path
    cgroups: Path
    kubelet: Path
    nri_socket: Path
    state: Path


class KubeletAccess(Struct, frozen=True):
    config: Path | None = None  # a file that stands in for configz
    url: str | None = None
    insecure_tls: bool = False


class Options(Struct, frozen=True):
    node: str
    namespace: str
    paths: Paths
    kubelet: KubeletAccess
    interval: float
    publish_nrt: bool
    listen: str | None
    kubeconfig: Path | None
    context: str | None
