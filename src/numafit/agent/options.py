"""Where the agent finds things."""

import os
from pathlib import Path

from msgspec import Struct

USUAL_KUBELET_ROOT = Path("/var/lib/kubelet")


class Paths(Struct, frozen=True):
    sysfs: Path
    procfs: Path
    cgroups: Path
    kubelet: Path
    nri_socket: Path
    state: Path
    device_plugins: Path | None = None
    kubelet_certificates: Path | None = None
    interrupts: Path | None = None  # by default in `procfs`

    def device_checkpoint(self) -> Path:
        return self._outside_root(self.device_plugins, "device-plugins", "kubelet_internal_checkpoint")

    def kubelet_certificate(self) -> Path:
        return self._outside_root(self.kubelet_certificates, "pki", "kubelet.crt")

    def _outside_root(self, given: Path | None, folder: str, name: str) -> Path:
        """These stay in the usual root whatever the kubelet's --root-dir, unless that root is mounted elsewhere."""
        if given:
            return given / name
        usual, mounted = USUAL_KUBELET_ROOT / folder / name, self.kubelet / folder / name
        return mounted if os.path.exists(mounted) and not os.path.exists(usual) else usual  # noqa: PTH110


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
    strict_reservation: bool
    listen: str | None
    kubeconfig: Path | None
    context: str | None
    nvidia_topo: Path | None = None
    audit_port: int = 0
